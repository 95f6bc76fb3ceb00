//! Groups nodes of no known type by their model of server, so that a node which is built
//! differently is not mistaken for a faulty one.
//!
//! A node with 7 NICs is compared with a peer that has 8, and one with 8 NICs at 200 Gb/s with a
//! peer that has 8 at 400: the peer has everything that the node has, so the node may have lost
//! something. But 8 NICs at 400 Gb/s and 16 at 200 are two different models.

use super::collect::NodePorts;
use super::pairing::GpuLayout;
use super::rails::RailInputs;
use crate::family::PortFamily;
use crate::port::Port;

/// The NICs and GPUs of one node, as far as they tell its model.
struct ServerModel<'a> {
    /// Its ports that the inputs do not rule out.
    ports: Vec<&'a Port>,
    family: Option<PortFamily<'a>>,
    /// Those of its family that are up at the family's rate.
    working: Vec<&'a Port>,
    /// Whether nothing in the node itself hints at a lost or slow part.
    looks_healthy: bool,
    /// Whether it shows no RDMA port, and no input asks for a kind of network. It may have no such
    /// NICs, or may only lack their driver, so it neither fails nor passes.
    has_no_rdma: bool,
    /// Its GPUs' PCI addresses. Empty for a virtual machine, whose addresses are arbitrary.
    gpus: Vec<&'a str>,
}

/// Splits `nodes` into groups of the same model. Each node is given by its position in `nodes`.
pub(super) fn group(nodes: &[NodePorts], inputs: &RailInputs) -> Vec<Vec<usize>> {
    let models: Vec<ServerModel> = nodes
        .iter()
        .map(|host| ServerModel::of(host, inputs))
        .collect();
    let mut order: Vec<usize> = (0..models.len()).collect();
    order.sort_by(|a, b| {
        let (a, b) = (&models[*a], &models[*b]);
        (b.gbps().total_cmp(&a.gbps())).then(b.gpus.len().cmp(&a.gpus.len()))
    });
    // The nodes are now sorted by bandwidth, so the best node of each group comes first.
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for node in order {
        let nearest = groups
            .iter_mut()
            .rev()
            .filter(|group| models[group[0]].covers(&models[node]))
            .max_by_key(|group| models[group[0]].shared_slots(&models[node]));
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

impl<'a> ServerModel<'a> {
    fn of(host: &'a NodePorts, inputs: &RailInputs) -> Self {
        let ports: Vec<&Port> = host
            .ports
            .iter()
            .filter(|port| inputs.allows(port))
            .collect();
        let family = PortFamily::of(&ports, None);
        let members = || {
            let is_member = move |port: &&Port| family.is_some_and(|family| family.has(port));
            ports.iter().copied().filter(is_member)
        };
        let works = |port: &&Port| family.is_some_and(|family| family.class.is_met_by(port));
        let working: Vec<&Port> = members().filter(works).collect();
        let layout = GpuLayout::of(host);
        let gpus = layout.gpus.iter().filter(|_| !layout.flat);
        Self {
            looks_healthy: working.len() == members().count()
                && working.len().count_ones() <= 1
                && layout.gpus.len().is_power_of_two(),
            has_no_rdma: host.ports.is_empty() && inputs.layer.is_none(),
            gpus: gpus.map(|gpu| gpu.address.as_str()).collect(),
            ports,
            family,
            working,
        }
    }

    /// The total rate of its working rails.
    fn gbps(&self) -> f64 {
        self.working.iter().filter_map(|port| port.gbps).sum()
    }

    /// Whether `other` could be the same model as this node, perhaps with parts that are lost or slow.
    fn covers(&self, other: &Self) -> bool {
        if other.has_no_rdma {
            return self.has_no_rdma;
        }
        let has_less =
            other.working.len() < self.working.len() || other.gpus.len() < self.gpus.len();
        if other.looks_healthy && has_less && self.is_other_server_than(other) {
            return false;
        }
        let Some(family) = other.family else {
            return true;
        };
        // A node that has lost all its rails shows only its storage ports. The same ports may be
        // down on this node, so for them the state does not matter.
        let is_spare = |port: &Port| self.family.is_none_or(|own| !own.has(port));
        let is_same_card = |port: &Port| {
            !other.looks_healthy || other.working.iter().any(|its| its.board == port.board)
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

    /// How similar the two nodes' NIC slots are. More ports in common is better, then fewer that differ.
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
