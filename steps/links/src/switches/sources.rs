//! Finds each NIC's leaf switch in the fabric's cabling, or in the nodes' labels.

use std::collections::{BTreeMap, HashMap};

use flow_cabling::{Cabling, Format, HostCable};
use flow_rdma::Inventory;

use super::Leaves;

/// Labels that name one NIC's leaf, each as the text before and after the device's name.
const NIC_LABELS: [(&str, &str); 2] = [
    ("flow/leaf.", ""),
    ("ib.coreweave.cloud/neighbors.current.", ".device"),
];

/// Labels that name a node's leaf, or the smallest block of nodes that a cloud reveals.
const NODE_LABELS: [&str; 7] = [
    flow_cluster::LEAF_LABEL,
    "network.topology.nvidia.com/leaf",
    "topology.k8s.aws/network-node-layer-4",
    "topology.k8s.aws/network-node-layer-3",
    "cloud.google.com/gce-topology-subblock",
    "cloud.google.com/gce-topology-block",
    "oci.oraclecloud.com/rdma.local_block_id",
];

/// Each node's labels.
pub(crate) type Labels = BTreeMap<String, BTreeMap<String, String>>;

/// The leaves under the cluster's own names for its nodes and NICs.
pub(crate) fn from_cabling(cabling: &Cabling, inventory: &[Inventory]) -> Leaves {
    match cabling.format {
        Format::Ibnetdiscover => from_cables(&cabling.host_cables, inventory),
        Format::TopologyConf | Format::Leaves => cabling.leaves(),
    }
}

/// Matches cables to NICs by GUID, or else by the host and device in their description.
fn from_cables(cables: &[HostCable], inventory: &[Inventory]) -> Leaves {
    let by_guid: HashMap<_, _> = cables
        .iter()
        .filter_map(|cable| Some((cable.guid.zip(cable.port)?, cable)))
        .collect();
    let by_name: HashMap<_, _> = cables
        .iter()
        .filter_map(|cable| Some(((cable.host.as_str(), cable.device.as_deref()?), cable)))
        .collect();
    by_nic(inventory, |node, rail| {
        let guid = rail
            .guid
            .as_ref()
            .and_then(|guid| u64::from_str_radix(guid.trim_start_matches("0x"), 16).ok());
        let host = node.split('.').next().unwrap_or(node);
        let cable = guid.and_then(|guid| by_guid.get(&(guid, rail.port)));
        Some(
            cable
                .or_else(|| by_name.get(&(host, rail.device.as_str())))?
                .switch
                .clone(),
        )
    })
}

pub(crate) fn from_nic_labels(labels: &Labels, inventory: &[Inventory]) -> Leaves {
    by_nic(inventory, |node, rail| {
        let labels = labels.get(node)?;
        NIC_LABELS
            .iter()
            .find_map(|(before, after)| labels.get(&format!("{before}{}{after}", rail.device)))
            .cloned()
    })
}

/// Reads the label `chosen`, or else the first that the cluster is known to use.
pub(crate) fn from_node_labels<'a>(
    labels: &Labels,
    chosen: Option<&'a str>,
) -> Option<(&'a str, Leaves)> {
    let keys = chosen.map_or(NODE_LABELS.to_vec(), |key| vec![key]);
    let key = keys
        .into_iter()
        .find(|key| labels.values().any(|labels| labels.contains_key(*key)))?;
    let mut leaves = Leaves::new();
    for (node, leaf) in labels
        .iter()
        .filter_map(|(node, labels)| Some((node, labels.get(key)?)))
    {
        leaves.entry(leaf.clone()).or_default().push(node.clone());
    }
    Some((key, leaves))
}

/// A node whose NICs share a leaf is listed whole, which also places it for tests of whole nodes.
fn by_nic<'a>(
    inventory: &'a [Inventory],
    leaf_of: impl Fn(&'a str, &'a flow_rdma::Rail) -> Option<String>,
) -> Leaves {
    let mut leaves = Leaves::new();
    for Inventory { node, rails, .. } in inventory {
        let found: Vec<_> = rails
            .iter()
            .filter_map(|rail| Some((leaf_of(node, rail)?, &rail.device)))
            .collect();
        let live = rails.iter().filter(|rail| !rail.dead).count();
        match found.first() {
            Some((first, _))
                if found.len() >= live && found.iter().all(|(leaf, _)| leaf == first) =>
            {
                leaves.entry(first.clone()).or_default().push(node.clone());
            }
            _ => {
                for (leaf, device) in found {
                    leaves
                        .entry(leaf)
                        .or_default()
                        .push(format!("{node}/{device}"));
                }
            }
        }
    }
    leaves
}
