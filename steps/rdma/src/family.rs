//! Guesses which of a node's ports are its rails, when no input or hardware type says.

use std::collections::BTreeMap;

use flow_checks::majority;

use crate::LinkLayer;
use crate::port::{Port, PortClass};

/// The rails of most GPU nodes.
pub(crate) const USUAL_RAILS: usize = 8;

/// Identical ports that are all down count as dead rails from this many on. Fewer are spares.
const FEWEST_DEAD_RAILS: usize = 4;

/// The ports of one network and one model of NIC, and the rate that they should have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PortFamily<'a> {
    pub(crate) class: PortClass,
    /// `None` if the listing does not tell.
    pub(crate) model: Option<&'a str>,
}

impl<'a> PortFamily<'a> {
    /// The rails are the ports with the most bandwidth together, unless the real rails are down or
    /// slow. `rails` is how many there should be, if that is known.
    pub(crate) fn of(ports: &[&'a Port], rails: Option<usize>) -> Option<Self> {
        let class = PortClass::of(ports.iter().copied())?;
        let counts = |port: &&&Port| match class.gbps {
            Some(_) => class.is_met_by(port),
            None => port.link_layer == class.layer,
        };
        let models = ports
            .iter()
            .filter(counts)
            .map(|port| port.model.as_deref());
        let busiest = Self {
            class,
            model: majority(models).flatten(),
        };
        let family = busiest.mostly_down(ports, rails).unwrap_or(busiest);
        Some(family.at_full_rate(ports, rails))
    }

    /// Whether `port` is of this network and model, whatever its state.
    pub(crate) fn has(self, port: &Port) -> bool {
        port.link_layer == self.class.layer
            && (self.model.is_none() || port.model.as_deref() == self.model)
    }

    /// Looks for a larger set of identical ports that are the real rails: either all of them are
    /// down, or those that are up are faster than this family's.
    fn mostly_down(self, ports: &[&'a Port], rails: Option<usize>) -> Option<Self> {
        let (own, others): (Vec<&Port>, Vec<&Port>) = ports.iter().partition(|port| self.has(port));
        if own.len() >= rails.unwrap_or(USUAL_RAILS) {
            return None;
        }
        let mut sets: BTreeMap<_, Vec<&Port>> = BTreeMap::new();
        for port in others
            .into_iter()
            .filter(|port| !port.is_virtual_function())
        {
            let kind = (port.link_layer, port.model.as_deref());
            sets.entry(kind).or_default().push(port);
        }
        let could_be_rails = |((layer, model), set): ((_, Option<&'a str>), Vec<&Port>)| {
            let gbps = fastest(set.iter().copied());
            let is_dead = set.iter().all(|port| !port.is_active());
            // Servers often have a few Ethernet ports that nobody plugged in.
            let fewest = rails.unwrap_or(if is_dead && layer != Some(LinkLayer::Ib) {
                USUAL_RAILS
            } else {
                FEWEST_DEAD_RAILS
            });
            // Without a model, idle Ethernet ports may as well be virtual functions.
            let is_known = model.is_some() || layer == Some(LinkLayer::Ib);
            let is_larger = is_known && set.len() >= fewest && set.len() > own.len();
            let class = PortClass { layer, gbps };
            (is_larger && (is_dead || gbps > self.class.gbps))
                .then_some((set.len(), Self { class, model }))
        };
        let largest = sets.into_iter().filter_map(could_be_rails);
        Some(largest.max_by_key(|(size, _)| *size)?.1)
    }

    /// Six ports at 200 Gb/s beside two identical ones at 400 are slow, so the rate becomes 400. A
    /// full set of eight at 200 is not slow: the two faster ports then serve something else.
    fn at_full_rate(self, ports: &[&Port], rails: Option<usize>) -> Self {
        let members = || ports.iter().copied().filter(|port| self.has(port));
        let at_rate = members().filter(|port| port.is_active() && port.gbps == self.class.gbps);
        let gbps = if at_rate.count() < rails.unwrap_or_else(|| full_set(members().count())) {
            fastest(members()).or(self.class.gbps)
        } else {
            self.class.gbps
        };
        Self {
            class: PortClass { gbps, ..self.class },
            ..self
        }
    }
}

/// How many rails a node with this many identical ports should have: all of them if there are
/// fewer than 7, and otherwise 8, 16 or 32.
pub(crate) fn full_set(ports: usize) -> usize {
    match ports {
        _ if ports + 1 == USUAL_RAILS => USUAL_RAILS,
        _ if ports < USUAL_RAILS => ports,
        _ => 1 << ports.ilog2(),
    }
}

fn fastest<'a>(ports: impl Iterator<Item = &'a Port>) -> Option<f64> {
    let active = ports.filter(|port| port.is_active());
    active.filter_map(|port| port.gbps).reduce(f64::max)
}
