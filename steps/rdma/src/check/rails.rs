//! Finds the rails among each node's ports, and what is missing from them.

use flow_checks::{given, majority};
use flow_hardware::{Fabric, Hardware};

use super::collect::Seen;
use super::pairing::{Layout, assign};
use crate::LinkLayer;
use crate::family::Family;
use crate::port::{Class, Port};

/// What a workflow says of the rails. Zero and empty mean that it says nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Asked {
    pub(crate) rails: usize,
    pub(crate) gbps: f64,
    pub(crate) layer: Option<LinkLayer>,
    pub(crate) devices: Vec<String>,
}

impl Asked {
    /// Whether a port may be a rail, as far as the network and the names go.
    pub(super) fn allows(&self, port: &Port) -> bool {
        (self.layer.is_none() || port.link_layer == self.layer)
            && (self.devices.is_empty() || self.devices.contains(&port.device))
    }
}

/// What each node of a group should have.
#[derive(Debug)]
pub(crate) struct Expected {
    pub(crate) count: usize,
    /// Who says so.
    pub(super) basis: String,
    /// Whether an input or the nodes' type gave the count.
    pub(super) declared: bool,
    pub(super) class: Class,
    /// Whether an input or the nodes' type gave the rate.
    pub(super) rate_declared: bool,
    /// On EFA, the type's rate, if it is below the one that was asked for.
    pub(super) efa_shortfall: Option<f64>,
    /// The rate that an EFA device really has. It shows one rate on every type of node.
    pub(super) efa_gbps: Option<f64>,
    model: Option<String>,
    devices: Vec<String>,
}

/// One rail of one node.
#[derive(Clone, Debug)]
pub(crate) enum Slot<'a> {
    Filled(&'a Port),
    /// Its NIC is gone. Other nodes have this one in its place.
    Empty(&'a Port),
}

impl Expected {
    /// `None` if nothing says that these nodes have RDMA, and none of them shows any.
    pub(crate) fn of<'a>(
        group: &[&'a Seen],
        hardware: Option<&Hardware>,
        asked: &Asked,
    ) -> Option<Self> {
        let nics = hardware.map(|hardware| &hardware.nics);
        let layer_of_type = nics.and_then(|nics| match nics.fabric {
            Fabric::Ib => Some(LinkLayer::Ib),
            Fabric::Roce => Some(LinkLayer::Roce),
            Fabric::Efa => Some(LinkLayer::Efa),
            Fabric::Tcpxo | Fabric::Tcpx | Fabric::Other => None,
        });
        let nics = nics.filter(|_| layer_of_type.is_some());
        let declared = match (
            given(asked.rails).or(given(asked.devices.len())),
            hardware.zip(nics),
        ) {
            (Some(count), _) => Some((count, "as asked".to_owned())),
            (None, Some((hardware, nics))) => {
                Some((nics.count.get().into(), format!("as {} has", hardware.name)))
            }
            (None, None) => None,
        };
        let stated_layer = asked.layer.or(layer_of_type);
        let family_of = |seen: &&'a Seen| {
            let may_be_rail = |port: &&Port| {
                asked.allows(port) && (stated_layer.is_none() || port.link_layer == stated_layer)
            };
            let ports: Vec<&Port> = seen.ports.iter().filter(may_be_rail).collect();
            let family = Family::of(&ports, declared.as_ref().map(|(count, _)| *count))?;
            let working = ports.iter().filter(|port| family.class.is_met_by(port));
            let carried: f64 = working.map(|port| port.gbps.unwrap_or(1.0)).sum();
            Some((family, carried))
        };
        let families: Vec<(Family, f64)> = group.iter().filter_map(family_of).collect();
        // The node whose rails carry the most tells the network and the model, and any like node
        // whose rails are faster tells the rate.
        let best = families.iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let (layer, best_model) = (
            stated_layer.or(best.and_then(|(family, _)| family.class.layer)),
            best.and_then(|(family, _)| family.model),
        );
        let shown = families
            .iter()
            .filter(|(family, _)| (family.class.layer, family.model) == (layer, best_model))
            .filter_map(|(family, _)| family.class.gbps)
            .reduce(f64::max);
        let stated = given(asked.gbps).or(nics.map(|nics| nics.gbps));
        let is_efa = layer == Some(LinkLayer::Efa);
        let class = Class {
            layer,
            gbps: if is_efa { shown } else { stated.or(shown) },
        };
        let healthy = group
            .iter()
            .flat_map(|seen| &seen.ports)
            .filter(|port| class.is_met_by(port));
        // A stated rate may point to other ports than those that carry the most.
        let model = majority(healthy.filter_map(|port| port.model.as_deref()))
            .filter(|_| stated.is_some())
            .or(best_model);
        let is_declared = declared.is_some();
        let (count, basis) = declared.or_else(|| shown_count(group, Family { class, model }))?;
        Some(Self {
            count,
            basis,
            declared: is_declared,
            class,
            rate_declared: stated.is_some(),
            efa_shortfall: nics
                .map(|nics| nics.gbps)
                .filter(|gbps| is_efa && *gbps < asked.gbps),
            efa_gbps: stated.filter(|_| is_efa),
            model: model.map(str::to_owned),
            devices: asked.devices.clone(),
        })
    }

    /// Whether a port is a rail, or could be one that is dead or slow.
    pub(super) fn admits(&self, port: &Port) -> bool {
        if !self.devices.is_empty() {
            return self.devices.contains(&port.device);
        }
        self.class.is_met_by(port)
            || (port.link_layer == self.class.layer
                && (self.model.is_none() || port.model == self.model))
    }

    /// Whether a port in a rail's place is on another kind of network, and was not asked for by name.
    pub(super) fn is_foreign(&self, port: &Port) -> bool {
        self.devices.is_empty() && port.link_layer != self.class.layer
    }

    /// Whether a port works as a rail should, and no list of `devices` rules it out.
    pub(super) fn could_use(&self, port: &Port) -> bool {
        self.devices.is_empty() && self.class.is_met_by(port)
    }

    fn healthy(&self, seen: &Seen) -> usize {
        seen.ports
            .iter()
            .filter(|port| self.class.is_met_by(port))
            .count()
    }

    /// The ports nearest to the GPUs. One that is down displaces a healthy one only by being nearer.
    fn nearest<'a>(&self, seen: &'a Seen) -> Vec<&'a Port> {
        let layout = Layout::of(seen);
        let ports: Vec<&Port> = seen.ports.iter().filter(|port| self.admits(port)).collect();
        let is_second = |port: &Port| {
            port.number > 1
                || port
                    .bus_id
                    .as_ref()
                    .is_some_and(|bus_id| !bus_id.ends_with(".0"))
        };
        let cost = |nic: usize, gpu| {
            (
                layout.distance(ports[nic], gpu),
                !self.class.is_met_by(ports[nic]),
                is_second(ports[nic]),
            )
        };
        assign(ports.len(), layout.gpus.len().max(1), self.count, cost)
            .iter()
            .map(|(nic, _)| ports[*nic])
            .collect()
    }

    /// Each node's rails, in order. A node with a flaw is held against the commonest whole node, so
    /// that no rail shifts and no spare port stands in for a dead one.
    pub(crate) fn rails<'a>(&self, group: &[&'a Seen]) -> Vec<Vec<Slot<'a>>> {
        let own: Vec<Vec<&Port>> = group.iter().map(|seen| self.nearest(seen)).collect();
        let is_whole = |ports: &[&Port]| {
            ports.len() == self.count && ports.iter().all(|port| self.class.is_met_by(port))
        };
        let whole = || group.iter().zip(&own).filter(|(_, ports)| is_whole(ports));
        let rank = |seen: &Seen, ports: &[&Port]| {
            (
                self.healthy(seen),
                ports
                    .iter()
                    .map(|port| (port.bus_id.clone(), port.name()))
                    .collect::<Vec<_>>(),
            )
        };
        let usual = majority(whole().map(|(seen, ports)| rank(seen, ports)));
        let model = whole().find(|(seen, ports)| Some(rank(seen, ports)) == usual);
        let rails = |(seen, ports): (&&'a Seen, &Vec<&'a Port>)| {
            let doubted = model
                .filter(|(model, _)| !is_whole(ports) || self.healthy(seen) < self.healthy(model));
            doubted
                .and_then(|(_, model)| align(seen, model))
                .unwrap_or_else(|| ports.iter().copied().map(Slot::Filled).collect())
        };
        group.iter().zip(&own).map(rails).collect()
    }
}

/// The node's ports in the places of another node's rails: by address or, where each virtual
/// machine has addresses of its own, by name. `None` if the two are not built alike.
fn align<'a>(seen: &'a Seen, model: &[&'a Port]) -> Option<Vec<Slot<'a>>> {
    let by = |same: fn(&Port, &Port) -> bool| {
        let slot = |usual: &&'a Port| {
            seen.ports
                .iter()
                .find(|port| same(port, usual) && port.number == usual.number)
                .map_or(Slot::Empty(usual), Slot::Filled)
        };
        let slots: Vec<Slot> = model.iter().map(slot).collect();
        let filled = slots
            .iter()
            .filter(|slot| matches!(slot, Slot::Filled(_)))
            .count();
        (2 * filled >= model.len()).then_some(slots)
    };
    by(|a, b| a.bus_id.is_some() && a.bus_id == b.bus_id)
        .or_else(|| by(|a, b| a.device == b.device))
}

/// How many rails the nodes themselves show. Rails come one for each GPU, one for several or
/// several for one, so the majority's count is fitted to the GPUs: the same rail may be down on
/// every node. A node that has a larger whole set overrules the majority.
fn shown_count(group: &[&Seen], family: Family) -> Option<(usize, String)> {
    let counts = |counts: &dyn Fn(&Port) -> bool| -> Vec<usize> {
        let of_node = |seen: &&Seen| seen.ports.iter().filter(|port| counts(port)).count();
        group
            .iter()
            .map(of_node)
            .filter(|count| *count > 0)
            .collect()
    };
    let up = counts(&|port| family.class.is_met_by(port));
    let usual = majority(up).or_else(|| majority(counts(&|port| family.has(port))))?;
    let working = counts(&|port| family.class.is_met_by(port) && family.has(port));
    let most = working.into_iter().max().unwrap_or(1);
    let gpus = group.iter().map(|seen| seen.bus.gpus().len()).max();
    let (fitted, largest_set) = match gpus.unwrap_or(0) {
        gpus if !gpus.is_power_of_two() => (usual, most),
        gpus => (
            if usual <= gpus {
                usual.next_power_of_two()
            } else {
                (usual + (gpus - 1) / 2) / gpus * gpus
            },
            if most < gpus {
                1 << most.ilog2()
            } else {
                most / gpus * gpus
            },
        ),
    };
    let (count, basis) = if fitted == usual && usual >= largest_set {
        (usual, "as most nodes have")
    } else if largest_set >= fitted {
        (largest_set, "as a like node has")
    } else {
        (fitted, "as its GPUs call for")
    };
    Some((count, basis.to_owned()))
}
