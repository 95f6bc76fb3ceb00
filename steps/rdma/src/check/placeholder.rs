//! The inventory that a plan assumes, so that the tests of links can show their pods.

use std::collections::BTreeMap;

use flow_checks::hardware_of;
use flow_cluster::Node;
use flow_engine::{Files, Problem};
use flow_hardware::{Hardware, Vendor};

use super::rails::{RailInputs, layer_of};
use crate::{Inventory, LinkLayer, PairedGpu, Pairing, Rail};

/// The rate of a NIC whose node has no known type, in Gb/s.
const USUAL_GBPS: f64 = 400.0;

/// Where most RoCE NICs have their RoCE v2 GID for IPv4.
const USUAL_GID_INDEX: u32 = 3;

/// The NICs that each node would have if it were healthy, as far as its type and the inputs tell.
/// A node whose type has no RDMA is left out.
pub(super) fn inventory(
    nodes: &[(&Node, Option<Vendor>)],
    inputs: &RailInputs,
    files: &Files,
) -> Result<Vec<Inventory>, Problem> {
    let mut types = BTreeMap::new();
    let mut all = Vec::new();
    for (node, vendor) in nodes {
        if !types.contains_key(&node.hardware) {
            types.insert(&node.hardware, hardware_of(node, files)?);
        }
        all.extend(of_node(
            node,
            *vendor,
            types[&node.hardware].as_ref(),
            inputs,
        ));
    }
    Ok(all)
}

/// A node's GPUs, with placeholders for their PCI addresses.
pub(super) fn gpus(node: &Node, amd: bool) -> Vec<PairedGpu> {
    let gpu = |index| PairedGpu {
        index,
        bus_id: format!("<gpu{index}-address>"),
        amd,
        ..PairedGpu::default()
    };
    (0..node.gpus as usize).map(gpu).collect()
}

fn of_node(
    node: &Node,
    vendor: Option<Vendor>,
    hardware: Option<&Hardware>,
    inputs: &RailInputs,
) -> Option<Inventory> {
    let nics = hardware.map(|hardware| &hardware.nics);
    let of_type = nics.map_or(Some(LinkLayer::Ib), |nics| layer_of(nics.fabric));
    let link_layer = inputs.layer.or(of_type)?;
    let gbps = (inputs.gbps).or(nics.map(|nics| nics.gbps));
    let gbps = Some(gbps.unwrap_or(USUAL_GBPS));
    let names: Vec<String> = match nics {
        _ if !inputs.devices.is_empty() => inputs.devices.clone(),
        Some(nics) => nics.names().collect(),
        None => vec!["<nic-0>".to_owned()],
    };
    let (count, gpus) = (names.len(), gpus(node, vendor == Some(Vendor::Amd)));
    let rail = |(rail, device)| Rail {
        rail,
        device,
        port: 1,
        state: "Active/LinkUp".to_owned(),
        gbps,
        link_layer,
        gid_index: (link_layer == LinkLayer::Roce).then_some(USUAL_GID_INDEX),
        gpu: gpus.get(rail * gpus.len() / count).cloned(),
        ..Rail::default()
    };
    Some(Inventory {
        node: node.name.clone(),
        pairing: Pairing::PcieDistance,
        flat: false,
        peermem: false,
        expected_rails: Some(count),
        expected_gbps: gbps,
        rails: names.into_iter().enumerate().map(rail).collect(),
    })
}
