//! The cluster that a run tested, put together from the outputs of its steps.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use flow_cabling::{Leaves, Trunk};
use flow_engine::{Files, Report};
use flow_sim::{Cluster, NodeType};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cluster::{found_cabling, node_type};

/// NVLink's rate on a node of unknown type, in GB/s. It is so high that only the NICs count.
const UNLIMITED: f64 = 1e6;

/// The part of a `cluster.nodes` record that matters here.
#[derive(Deserialize)]
struct Node {
    name: String,
    gpus: u32,
    hardware: Option<String>,
}

/// The part of an `rdma.check` inventory that matters here.
#[derive(Deserialize)]
struct Inventory {
    node: String,
    expected_gbps: Option<f64>,
    rails: Vec<Nic>,
}

#[derive(Deserialize)]
struct Nic {
    rail: usize,
    device: String,
    gbps: Option<f64>,
}

/// What a run knows of its nodes and their cabling.
pub(super) struct Site {
    nodes: Vec<Node>,
    inventories: HashMap<String, Inventory>,
    /// The leaf of each `NODE` and `NODE/DEVICE`.
    homes: HashMap<String, String>,
    trunks: Vec<Trunk>,
}

/// An output of every step of one type that has it.
fn outputs<T: DeserializeOwned>(report: &Report, uses: &str, key: &str) -> Vec<T> {
    let steps = report.steps.iter();
    let own = steps.filter(|step| step.uses.as_deref() == Some(uses));
    let read = own.map(|step| T::deserialize(step.outputs.get(key)?).ok());
    read.flatten().collect()
}

impl Site {
    /// `None` if the run does not know the cabling.
    pub(super) fn of(report: &Report) -> Option<Self> {
        let leaves = outputs::<Leaves>(report, "fabric.switches", "leaves");
        let members = leaves.into_iter().flatten().flat_map(|(leaf, members)| {
            let members = members.into_iter();
            members.map(move |member| (member, leaf.clone()))
        });
        let homes: HashMap<_, _> = members.collect();
        let trunks = outputs::<Vec<Trunk>>(report, "fabric.switches", "trunks");
        let nodes = outputs::<Vec<Node>>(report, "cluster.nodes", "selected");
        let nodes = nodes
            .into_iter()
            .flatten()
            .map(|own| (own.name.clone(), own));
        let inventories = outputs::<Vec<Inventory>>(report, "rdma.check", "inventory");
        let inventories = inventories.into_iter().flatten();
        (!homes.is_empty()).then(|| Self {
            nodes: nodes.collect::<BTreeMap<_, _>>().into_values().collect(),
            inventories: inventories.map(|own| (own.node.clone(), own)).collect(),
            homes,
            trunks: trunks.into_iter().max_by_key(Vec::len).unwrap_or_default(),
        })
    }

    /// The type of a node, or else of a node on a switch, or else of the first node. A job runs on
    /// nodes of one type, so those are the ones that a fault slows.
    pub(super) fn type_near(&self, node: Option<&str>, switch: Option<&str>) -> Option<&str> {
        let on_switch = self.homes.iter().filter(|home| Some(&**home.1) == switch);
        let on_switch = on_switch.filter_map(|home| home.0.split('/').next()).min();
        let name = node.or(on_switch);
        let found = self.nodes.iter().find(|own| Some(&*own.name) == name);
        found.or(self.nodes.first())?.hardware.as_deref()
    }

    /// The rail of a node's NIC. One that the node has lost is in the first rail that is empty.
    pub(super) fn rail_of(&self, node: &str, device: Option<&str>) -> Option<usize> {
        let rails = &self.inventories.get(node)?.rails;
        let found = rails.iter().find(|own| Some(&*own.device) == device);
        let is_empty = |rail: &usize| rails.iter().all(|own| own.rail != *rail);
        (found.map(|own| own.rail)).or_else(|| (0..=rails.len()).find(is_empty))
    }

    /// The nodes of one type with every link healthy. Each NIC is named by its rail's number.
    pub(super) fn healthy(&self, hardware: Option<&str>, files: &Files) -> Option<Cluster> {
        let nodes = self.nodes.iter();
        let nodes: Vec<_> = nodes
            .filter(|own| own.hardware.as_deref() == hardware)
            .collect();
        let inventories = nodes
            .iter()
            .filter_map(|own| self.inventories.get(&own.name));
        let nics = inventories.clone().flat_map(|own| &own.rails);
        let rails = nics.clone().map(|nic| nic.rail + 1).max()?;
        let expected = inventories.clone().filter_map(|own| own.expected_gbps);
        let gbps = expected.chain(nics.filter_map(|nic| nic.gbps));
        let known = hardware.and_then(|name| node_type(files, name).ok());
        let kind = NodeType {
            nics: (0..rails).map(|rail| rail.to_string()).collect(),
            nic_rate: gbps.reduce(f64::max)? / 8.0,
            ..known.unwrap_or(NodeType {
                gpus: nodes.first()?.gpus.max(1),
                nics: Vec::new(),
                nic_rate: 0.0,
                nvlink_peak: UNLIMITED,
                nvlink_ring: UNLIMITED,
                nvlink_alltoall: UNLIMITED,
                nvlink_sharp: None,
                nvlink_nodes: 1,
                rack_uplink: None,
            })
        };
        let placed = inventories.map(|own| (&*own.node, self.leaves_of(own, rails)));
        let leaves = with_gaps_filled(&placed.collect::<Vec<_>>());
        Some(Cluster {
            node: Some(kind),
            cabling: Some(found_cabling(&leaves, &self.trunks)),
            ..Cluster::default()
        })
    }

    /// The leaf of each rail of a node, where that is known.
    fn leaves_of(&self, inventory: &Inventory, rails: usize) -> Vec<Option<&String>> {
        let mut leaves = vec![self.homes.get(&inventory.node); rails];
        for nic in &inventory.rails {
            let own = self
                .homes
                .get(&format!("{}/{}", inventory.node, nic.device));
            leaves[nic.rail] = own.or(leaves[nic.rail]);
        }
        leaves
    }
}

/// No switch sees a NIC that is down. It is taken to belong on the leaf that this rail has on a
/// neighbour: a node that shares another leaf with it.
fn with_gaps_filled(nodes: &[(&str, Vec<Option<&String>>)]) -> Leaves {
    let patterns: BTreeSet<_> = nodes.iter().map(|(_, leaves)| leaves).collect();
    let mut all = Leaves::new();
    for (node, own) in nodes {
        let shares_a_leaf = |other: &&&Vec<Option<&String>>| {
            own.iter()
                .zip(other.iter())
                .any(|(a, b)| a.is_some() && a == b)
        };
        for (rail, leaf) in own.iter().enumerate() {
            let neighbours = || {
                patterns
                    .iter()
                    .filter(shares_a_leaf)
                    .find_map(|other| other[rail])
            };
            if let Some(leaf) = leaf.or_else(neighbours) {
                let members = all.entry(leaf.clone()).or_default();
                members.push(format!("{node}/{rail}"));
            }
        }
    }
    all
}
