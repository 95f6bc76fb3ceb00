//! The places that tell of switches: a file, `ibnetdiscover`, and labels.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use flow_engine::document::Document;
use flow_engine::{Diagnostics, Problem, Source};
use flow_rdma::Inventory;
use flow_rdma::pair::ibnetdiscover::{self, Cable};
use flow_slurm_client::hostlist;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Leaves;

/// Labels that name one NIC's leaf, as what stands before and after the device's name.
const NIC_LABELS: [(&str, &str); 2] = [
    ("flow/leaf.", ""),
    ("ib.coreweave.cloud/neighbors.current.", ".device"),
];

/// Labels that name a node's leaf, or the smallest block that a cloud admits to.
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

/// A file that names the switches.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    switches: u32,
    leaves: IndexMap<String, Vec<String>>,
}

/// Reads the output of `ibnetdiscover`, Slurm's `topology.conf`, or a list of leaves.
pub(crate) fn from_file(source: &Arc<Source>, inventory: &[Inventory]) -> Result<Leaves, Problem> {
    let text = source.text();
    if ibnetdiscover::recognises(text) {
        Ok(from_cables(&ibnetdiscover::parse(text).cables, inventory))
    } else if text.lines().any(|line| field(line, "SwitchName").is_some()) {
        from_slurm(source)
    } else {
        Ok(from_list(source)?)
    }
}

fn from_list(source: &Arc<Source>) -> Result<Leaves, Diagnostics> {
    let document = Document::parse(source)?;
    let file: File = document.read()?;
    if file.switches != 1 {
        return Err(document
            .mistake(&["switches"], "this `flow` reads `switches: 1`")
            .into());
    }
    let mut homes = HashMap::new();
    let mut leaves = Leaves::new();
    for (leaf, entries) in &file.leaves {
        let mistake = |message: String| document.mistake(&["leaves", leaf], message);
        for entry in entries {
            let (nodes, device) = entry.split_at(entry.find('/').unwrap_or(entry.len()));
            for node in hostlist::expand(nodes).map_err(|error| mistake(error.to_string()))? {
                let member = node + device;
                if let Some(other) = homes
                    .insert(member.clone(), leaf)
                    .filter(|other| *other != leaf)
                {
                    return Err(mistake(format!("`{member}` already hangs on `{other}`")).into());
                }
                leaves.entry(leaf.clone()).or_default().push(member);
            }
        }
    }
    Ok(leaves)
}

/// The value of `name=` on a line of `topology.conf`, whose keys have no case.
fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = line
        .split('#')
        .next()?
        .split_whitespace()
        .filter_map(|word| word.split_once('='));
    fields
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

fn from_slurm(source: &Source) -> Result<Leaves, Problem> {
    let mut leaves = Leaves::new();
    for (number, line) in (1..).zip(source.text().lines()) {
        if let (Some(name), Some(nodes), None) = (
            field(line, "SwitchName"),
            field(line, "Nodes"),
            field(line, "Switches"),
        ) {
            let invalid = |error| {
                Problem::error(
                    "invalid_switches",
                    format!("{}:{number}: {error}", source.name()),
                )
            };
            leaves.insert(name.to_owned(), hostlist::expand(nodes).map_err(invalid)?);
        }
    }
    Ok(leaves)
}

/// Matches cables to NICs by GUID, or else by the host and device in their description.
pub(crate) fn from_cables(cables: &[Cable], inventory: &[Inventory]) -> Leaves {
    let by_guid: HashMap<_, _> = cables
        .iter()
        .map(|cable| ((cable.guid, cable.port), cable))
        .collect();
    let by_name: HashMap<_, _> = cables
        .iter()
        .filter_map(|cable| Some((cable.host_and_device()?, cable)))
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
