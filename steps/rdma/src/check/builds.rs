//! Tells nodes of another model from nodes with a fault, where no type is known.
//!
//! A node is held against a peer that shows all that it shows: 7 NICs against 8, or 8 at 200 Gb/s
//! against 8 at 400. Of 8 NICs at 400 and 16 at 200, neither covers the other, so those are two models.

use super::collect::Seen;
use super::pairing::Layout;
use super::rails::Asked;
use crate::family::Family;
use crate::port::Port;

/// What one node shows.
struct Build<'a> {
    /// Its ports that the inputs do not rule out.
    ports: Vec<&'a Port>,
    family: Option<Family<'a>>,
    /// Those of its family that are up at the family's rate.
    working: Vec<&'a Port>,
    /// Whether nothing in the node itself hints at a lost or slow part.
    is_whole: bool,
    /// Whether it shows no RDMA port, and no input asks for a kind of network. It may have no such
    /// NICs, or only lack their driver, so it is blamed for nothing and does not pass.
    is_bare: bool,
    /// Its GPUs' PCI addresses. None are kept of a virtual machine, whose addresses tell nothing.
    gpus: Vec<&'a str>,
}

/// The positions of `nodes`, in groups that are built alike.
pub(super) fn sort(nodes: &[Seen], asked: &Asked) -> Vec<Vec<usize>> {
    let builds: Vec<Build> = nodes.iter().map(|seen| Build::of(seen, asked)).collect();
    let mut order: Vec<usize> = (0..builds.len()).collect();
    order.sort_by(|a, b| {
        let (a, b) = (&builds[*a], &builds[*b]);
        (b.gbps().total_cmp(&a.gbps())).then(b.gpus.len().cmp(&a.gpus.len()))
    });
    // The first node of each group is the one that shows the most.
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for node in order {
        let nearest = groups
            .iter_mut()
            .rev()
            .filter(|group| builds[group[0]].covers(&builds[node]))
            .max_by_key(|group| builds[group[0]].shared_slots(&builds[node]));
        match nearest {
            Some(group) => group.push(node),
            None => groups.push(vec![node]),
        }
    }
    for group in &mut groups {
        group.sort_unstable();
    }
    groups.sort_unstable();
    groups
}

impl<'a> Build<'a> {
    fn of(seen: &'a Seen, asked: &Asked) -> Self {
        let ports: Vec<&Port> = seen
            .ports
            .iter()
            .filter(|port| asked.allows(port))
            .collect();
        let family = Family::of(&ports, None);
        let members = || {
            let is_member = move |port: &&Port| family.is_some_and(|family| family.has(port));
            ports.iter().copied().filter(is_member)
        };
        let works = |port: &&Port| family.is_some_and(|family| family.class.is_met_by(port));
        let working: Vec<&Port> = members().filter(works).collect();
        let layout = Layout::of(seen);
        let gpus = layout.gpus.iter().filter(|_| !layout.flat);
        Self {
            is_whole: working.len() == members().count()
                && working.len().count_ones() <= 1
                && layout.gpus.len().is_power_of_two(),
            is_bare: seen.ports.is_empty() && asked.layer.is_none(),
            gpus: gpus.map(|gpu| gpu.address.as_str()).collect(),
            ports,
            family,
            working,
        }
    }

    /// What its rails carry together.
    fn gbps(&self) -> f64 {
        self.working.iter().filter_map(|port| port.gbps).sum()
    }

    /// Whether `other` could be a node like this one, at most with parts that are lost or slow.
    fn covers(&self, other: &Self) -> bool {
        if other.is_bare {
            return self.is_bare;
        }
        let has_less =
            other.working.len() < self.working.len() || other.gpus.len() < self.gpus.len();
        if other.is_whole && has_less && self.is_other_server_than(other) {
            return false;
        }
        let Some(family) = other.family else {
            return true;
        };
        // A node that has lost its rails shows only its storage ports, and ours may be down.
        let is_spare = |port: &Port| self.family.is_none_or(|own| !own.has(port));
        let is_same_card = |port: &Port| {
            !other.is_whole || other.working.iter().any(|its| its.board == port.board)
        };
        let matching = self.ports.iter().filter(|port| {
            family.has(port)
                && is_same_card(port)
                && (family.class.is_met_by(port) || is_spare(port))
        });
        matching.count() >= other.working.len()
    }

    /// A lost device may shift the addresses of some GPUs, but not of most.
    fn is_other_server_than(&self, other: &Self) -> bool {
        let shared = other.gpus.iter().filter(|gpu| self.gpus.contains(gpu));
        !self.gpus.is_empty() && 2 * shared.count() < other.gpus.len()
    }

    /// How alike the two nodes' NICs are seated: the ports in common, then the fewest that differ.
    fn shared_slots(&self, other: &Self) -> (usize, std::cmp::Reverse<usize>) {
        let is_shared = |port: &&&Port| {
            self.ports.iter().any(|own| {
                (&own.bus_id, own.link_layer, &own.model)
                    == (&port.bus_id, port.link_layer, &port.model)
            })
        };
        let shared = other.ports.iter().filter(is_shared).count();
        (
            shared,
            std::cmp::Reverse(self.ports.len().saturating_sub(shared)),
        )
    }
}
