//! Makes one node's [`Inventory`], and checks that each of its NICs has a GPU nearby.

use flow_checks::{Part, majority};
use flow_engine::{Finding, Problem};

use super::pairing::{GpuLayout, assign};
use super::verdict::{NodeRails, PeerValues};
use crate::port::{Port, check};
use crate::{Inventory, LinkLayer, PairedGpu, Pairing, Rail};

impl NodeRails<'_> {
    /// Lists every rail, dead ones too, and pairs each with the nearest GPU.
    pub(crate) fn inventory(&self, node: &str) -> Inventory {
        let layout = GpuLayout::of(self.host);
        let ports: Vec<&Port> = self.ports().collect();
        let mut rails: Vec<Rail> = self
            .numbered()
            .map(|(rail, port)| self.rail(rail, port))
            .collect();
        for (nic, gpu) in assign(ports.len(), layout.gpus.len(), ports.len(), |nic, gpu| {
            layout.distance(ports[nic], gpu)
        }) {
            let pcie_hops = layout
                .distance(ports[nic], gpu)
                .hops
                .filter(|_| ports[nic].bus_id.is_some());
            rails[nic].gpu = Some(PairedGpu {
                pcie_hops,
                ..paired(&layout, gpu)
            });
        }
        let pairing = match (layout.gpus.is_empty(), layout.flat) {
            (true, _) => Pairing::None,
            (false, true) => Pairing::NumaAffinity,
            (false, false) => Pairing::PcieDistance,
        };
        Inventory {
            node: node.to_owned(),
            pairing,
            flat: layout.flat,
            peermem: self.host.peermem,
            expected_rails: Some(self.expected.count),
            expected_gbps: self.expected.efa_gbps.or(self.expected.class.gbps),
            rails,
        }
    }

    fn rail(&self, rail: usize, port: &Port) -> Rail {
        let link_layer = port.link_layer.unwrap_or_default();
        Rail {
            rail,
            device: port.device.clone(),
            port: port.number,
            state: port.states(),
            dead: !port.is_active(),
            gbps: self
                .expected
                .efa_gbps
                .or(port.gbps)
                .filter(|_| port.is_active()),
            link_layer,
            gid_index: port.best_gid().filter(|_| link_layer == LinkLayer::Roce),
            bus_id: port.bus_id.clone(),
            guid: port.guid.clone(),
            numa: self
                .host
                .device_of(port)
                .and_then(flow_checks::pci::Device::numa),
            gpu: None,
        }
    }

    /// If a GPU is missing, its NIC is paired with another GPU, and the link tests would pass
    /// without showing the gap.
    pub(super) fn missing_gpus(&self, peers: &PeerValues) -> Option<Finding> {
        let (found, usual) = (self.host.bus.gpus().len(), peers.gpus);
        let summary = format!("its PCI bus shows {found} of {usual} GPUs, so a NIC lacks its own");
        let problem = Problem::fail("gpu_missing", summary)
            .with_fix("run the playbook `gpu`, which names the one that is gone");
        (found < usual).then(|| Part::node().finding(check::PAIRING, problem, ""))
    }

    /// Warns of NICs that are further from their GPUs than the node's others. If a GPU is missing,
    /// one NIC has to be, so nothing is said.
    pub(super) fn far_nics(&self, inventory: &Inventory) -> Vec<Finding> {
        let gpus = self.host.bus.gpus().len();
        let usual = majority(
            inventory
                .rails
                .iter()
                .filter_map(|rail| rail.gpu.as_ref()?.pcie_hops),
        );
        let far = |(rail, port): (&Rail, &Port)| {
            let gpu = rail
                .gpu
                .as_ref()
                .filter(|_| gpus.is_power_of_two() && self.expected.count <= gpus)?;
            let how = match rail.numa.zip(gpu.numa) {
                Some((own, its)) if own != its => {
                    format!("it is on NUMA node {own}, and gpu{} on {its}", gpu.index)
                }
                _ => format!(
                    "it is {} PCIe hops from gpu{}, and most are {} from theirs",
                    gpu.pcie_hops.filter(|hops| Some(*hops) > usual)?,
                    gpu.index,
                    usual?
                ),
            };
            Some(
                port.part().finding(
                    check::PAIRING,
                    Problem::warn("nic_far", how)
                        .with_fix("check that each GPU's own NIC is there, and in its slot"),
                    "",
                ),
            )
        };
        inventory
            .rails
            .iter()
            .zip(self.ports())
            .filter_map(far)
            .collect()
    }
}

/// The node's GPUs, in the order of their indexes.
pub(super) fn gpus(layout: &GpuLayout) -> Vec<PairedGpu> {
    (0..layout.gpus.len())
        .map(|index| paired(layout, index))
        .collect()
}

fn paired(layout: &GpuLayout, index: usize) -> PairedGpu {
    let gpu = layout.gpus[index];
    PairedGpu {
        index,
        bus_id: gpu.address.clone(),
        amd: gpu.is_amd(),
        numa: gpu.numa(),
        pcie_hops: None,
        loopback_gbps: None,
    }
}
