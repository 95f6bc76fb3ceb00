//! Stands in for the nodes' NICs in a plan, which is made before `rdma.check` has listed them.

use flow_cluster::Node;
use flow_engine::Files;
use flow_hardware::{Fabric, Hardware, Vendor};
use flow_rdma::{Inventory, LinkLayer, PairedGpu, Pairing, Rail};
use indexmap::IndexMap;

/// The NICs that each node's type should have. A node of an unknown type gets one InfiniBand NIC.
pub(super) fn placeholder_inventory(nodes: &[Node], files: &Files) -> Vec<Inventory> {
    let mut by_type: IndexMap<Option<&str>, Vec<Rail>> = IndexMap::new();
    let inventory = nodes.iter().map(|node| {
        let name = node.hardware.as_deref();
        let rails = by_type.entry(name).or_insert_with(|| {
            match name.and_then(|name| flow_hardware::find(files, name).ok()) {
                Some(hardware) => rails_of(&hardware),
                None => vec![rail(0, "<nic-0>".to_owned(), 400.0, LinkLayer::Ib, false)],
            }
        });
        Inventory {
            node: node.name.clone(),
            pairing: Pairing::PcieDistance,
            flat: false,
            peermem: false,
            expected_rails: None,
            expected_gbps: None,
            rails: rails.clone(),
        }
    });
    inventory.collect()
}

fn rails_of(hardware: &Hardware) -> Vec<Rail> {
    let link_layer = match hardware.nics.fabric {
        Fabric::Ib => LinkLayer::Ib,
        Fabric::Roce => LinkLayer::Roce,
        Fabric::Efa => LinkLayer::Efa,
        Fabric::Tcpxo | Fabric::Tcpx | Fabric::Other => return Vec::new(),
    };
    let amd = hardware.gpus.vendor == Vendor::Amd;
    let devices = hardware.nics.names().enumerate();
    devices
        .map(|(number, device)| rail(number, device, hardware.nics.gbps, link_layer, amd))
        .collect()
}

fn rail(number: usize, device: String, gbps: f64, link_layer: LinkLayer, amd: bool) -> Rail {
    Rail {
        rail: number,
        port: 1,
        gbps: Some(gbps),
        link_layer,
        gpu: Some(PairedGpu {
            index: number,
            bus_id: format!("<gpu-of-{device}>"),
            amd,
            ..PairedGpu::default()
        }),
        device,
        ..Rail::default()
    }
}
