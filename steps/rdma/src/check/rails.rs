//! Finds the rails among each node's ports, and what is missing from them.

use flow_checks::majority;
use flow_hardware::{Fabric, Hardware};

use super::collect::NodePorts;
use super::pairing::{GpuLayout, assign};
use crate::LinkLayer;
use crate::family::PortFamily;
use crate::port::{Port, PortClass};

/// What the step's parameters say about the rails.
#[derive(Clone, Debug, Default)]
pub(crate) struct RailInputs {
    pub(crate) rails: Option<usize>,
    pub(crate) gbps: Option<f64>,
    pub(crate) layer: Option<LinkLayer>,
    pub(crate) devices: Vec<String>,
}

impl RailInputs {
    /// Whether a port may be a rail, as far as the network and the names go.
    pub(super) fn allows(&self, port: &Port) -> bool {
        (self.layer.is_none() || port.link_layer == self.layer)
            && (self.devices.is_empty() || self.devices.contains(&port.device))
    }
}

/// The kind of port that a fabric has, if it uses RDMA at all.
pub(super) fn layer_of(fabric: Fabric) -> Option<LinkLayer> {
    match fabric {
        Fabric::Ib => Some(LinkLayer::Ib),
        Fabric::Roce => Some(LinkLayer::Roce),
        Fabric::Efa => Some(LinkLayer::Efa),
        Fabric::Tcpxo | Fabric::Tcpx | Fabric::Other => None,
    }
}

/// What each node of a group should have.
#[derive(Debug)]
pub(crate) struct ExpectedRails {
    pub(crate) count: usize,
    /// Where the count comes from, such as "as p5.48xlarge has".
    pub(super) basis: String,
    /// Whether an input or the nodes' type gave the count.
    pub(super) declared: bool,
    pub(super) class: PortClass,
    /// Whether an input or the nodes' type gave the rate.
    pub(super) rate_declared: bool,
    /// On EFA, the type's rate, if it is below the one that was asked for.
    pub(super) efa_shortfall: Option<f64>,
    /// The real rate of an EFA device. Its port shows the same rate on every type of node.
    pub(super) efa_gbps: Option<f64>,
    model: Option<String>,
    devices: Vec<String>,
}

/// One rail of one node.
#[derive(Clone, Debug)]
pub(crate) enum Slot<'a> {
    Filled(&'a Port),
    /// The rail's NIC is missing. This is the port that a healthy node has in its place.
    Empty(&'a Port),
}

impl ExpectedRails {
    /// `None` if nothing says that these nodes have RDMA, and none of them shows any.
    pub(crate) fn of<'a>(
        group: &[&'a NodePorts],
        hardware: Option<&Hardware>,
        inputs: &RailInputs,
    ) -> Option<Self> {
        let nics = hardware.map(|hardware| &hardware.nics);
        let layer_of_type = nics.and_then(|nics| layer_of(nics.fabric));
        let nics = nics.filter(|_| layer_of_type.is_some());
        let named = Some(inputs.devices.len()).filter(|count| *count > 0);
        let declared = match (inputs.rails.or(named), hardware.zip(nics)) {
            (Some(count), _) => Some((count, "as asked".to_owned())),
            (None, Some((hardware, nics))) => {
                Some((nics.count.get().into(), format!("as {} has", hardware.name)))
            }
            (None, None) => None,
        };
        let stated_layer = inputs.layer.or(layer_of_type);
        let family_of = |host: &&'a NodePorts| {
            let may_be_rail = |port: &&Port| {
                inputs.allows(port) && (stated_layer.is_none() || port.link_layer == stated_layer)
            };
            let ports: Vec<&Port> = host.ports.iter().filter(may_be_rail).collect();
            let family = PortFamily::of(&ports, declared.as_ref().map(|(count, _)| *count))?;
            let working = ports.iter().filter(|port| family.class.is_met_by(port));
            let carried: f64 = working.map(|port| port.gbps.unwrap_or(1.0)).sum();
            Some((family, carried))
        };
        let families: Vec<(PortFamily, f64)> = group.iter().filter_map(family_of).collect();
        // The kind of network and the model of NIC come from the node with the most bandwidth. The
        // rate is the highest that any node with that network and model has.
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
        let stated = inputs.gbps.or(nics.map(|nics| nics.gbps));
        let is_efa = layer == Some(LinkLayer::Efa);
        let class = PortClass {
            layer,
            gbps: if is_efa { shown } else { stated.or(shown) },
        };
        let healthy = group
            .iter()
            .flat_map(|host| &host.ports)
            .filter(|port| class.is_met_by(port));
        // If a rate is given, the ports that meet it may not be those with the most bandwidth.
        let model = majority(healthy.filter_map(|port| port.model.as_deref()))
            .filter(|_| stated.is_some())
            .or(best_model);
        let is_declared = declared.is_some();
        let (count, basis) =
            declared.or_else(|| shown_count(group, PortFamily { class, model }))?;
        Some(Self {
            count,
            basis,
            declared: is_declared,
            class,
            rate_declared: stated.is_some(),
            efa_shortfall: nics
                .map(|nics| nics.gbps)
                .filter(|gbps| is_efa && Some(*gbps) < inputs.gbps),
            efa_gbps: stated.filter(|_| is_efa),
            model: model.map(str::to_owned),
            devices: inputs.devices.clone(),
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

    fn working_ports(&self, host: &NodePorts) -> usize {
        host.ports
            .iter()
            .filter(|port| self.class.is_met_by(port))
            .count()
    }

    /// The ports nearest to the GPUs. A port that is down is chosen over a healthy one only if it
    /// is nearer.
    fn nearest<'a>(&self, host: &'a NodePorts) -> Vec<&'a Port> {
        let layout = GpuLayout::of(host);
        let ports: Vec<&Port> = host.ports.iter().filter(|port| self.admits(port)).collect();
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

    /// Each node's rails, in PCI order. If a node has a dead or missing NIC, the numbering is taken
    /// from a healthy node of the group. Its other NICs then keep their rail numbers, and a spare
    /// port is never counted in place of the dead one.
    pub(crate) fn rails<'a>(&self, group: &[&'a NodePorts]) -> Vec<Vec<Slot<'a>>> {
        let own: Vec<Vec<&Port>> = group.iter().map(|host| self.nearest(host)).collect();
        let looks_healthy = |ports: &[&Port]| {
            ports.len() == self.count && ports.iter().all(|port| self.class.is_met_by(port))
        };
        let healthy_nodes = || {
            group
                .iter()
                .zip(&own)
                .filter(|(_, ports)| looks_healthy(ports))
        };
        let rank = |host: &NodePorts, ports: &[&Port]| {
            (
                self.working_ports(host),
                ports
                    .iter()
                    .map(|port| (port.bus_id.clone(), port.name()))
                    .collect::<Vec<_>>(),
            )
        };
        let usual = majority(healthy_nodes().map(|(host, ports)| rank(host, ports)));
        let model = healthy_nodes().find(|(host, ports)| Some(rank(host, ports)) == usual);
        let rails = |(host, ports): (&&'a NodePorts, &Vec<&'a Port>)| {
            let reference = model.filter(|(model, _)| {
                !looks_healthy(ports) || self.working_ports(host) < self.working_ports(model)
            });
            reference
                .and_then(|(_, model)| align(host, model))
                .unwrap_or_else(|| ports.iter().copied().map(Slot::Filled).collect())
        };
        group.iter().zip(&own).map(rails).collect()
    }
}

/// Matches a node's ports to the rails of a healthy node, by PCI address. Virtual machines each
/// have their own addresses, so they are matched by name. `None` if fewer than half match.
fn align<'a>(host: &'a NodePorts, model: &[&'a Port]) -> Option<Vec<Slot<'a>>> {
    let by = |same: fn(&Port, &Port) -> bool| {
        let slot = |usual: &&'a Port| {
            host.ports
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

/// How many rails a node should have, judged only from the nodes themselves.
///
/// If every node has 7 rails for 8 GPUs, the answer is 8, because the same rail may be down
/// everywhere. Servers have one rail for each GPU, one for several, or several for each, so the
/// commonest count is rounded to fit the GPUs. One node with a larger full set overrules the rest.
fn shown_count(group: &[&NodePorts], family: PortFamily) -> Option<(usize, String)> {
    let counts = |counts: &dyn Fn(&Port) -> bool| -> Vec<usize> {
        let of_node = |host: &&NodePorts| host.ports.iter().filter(|port| counts(port)).count();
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
    let gpus = group.iter().map(|host| host.bus.gpus().len()).max();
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
        (largest_set, "as a similar node has")
    } else {
        (fitted, "as its GPUs call for")
    };
    Some((count, basis.to_owned()))
}
