//! A cluster of GPU nodes, or a site's own cabling, as the caller describes it.

mod cabled;
mod designed;
#[cfg(test)]
mod tests;

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::designed::plain_tree;
use crate::error::Error;
use crate::graph::{Graph, Tree};

/// What is known of a cluster beyond the settings of a config.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// The type of every node. Without it, each NIC is one rank.
    pub node: Option<NodeType>,
    /// How many nodes there are, or how many of those in `cabling` are used.
    pub nodes: Option<u32>,
    /// How the nodes are cabled, where `cabling` does not say.
    pub layout: Option<Layout>,
    /// The real switches and cables. Without them, a fat tree is designed for the nodes.
    pub cabling: Option<Cabling>,
}

/// A type of GPU node. Every rate is in GB/s.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeType {
    /// How many GPUs it has.
    pub gpus: u32,
    /// The names of its NICs, one for each rail.
    pub nics: Vec<String>,
    /// The line rate of one NIC.
    pub nic_rate: f64,
    /// The rate of one GPU's NVLinks together.
    pub nvlink_peak: f64,
    /// The bus bandwidth of a ring over NVLink alone.
    pub nvlink_ring: f64,
    /// The bus bandwidth of an all-to-all over NVLink alone.
    pub nvlink_alltoall: f64,
    /// The bus bandwidth of an all-reduce with NVLink SHARP, if the GPUs have that.
    pub nvlink_sharp: Option<f64>,
    /// How many nodes NVLink joins: 1, or those of a rack.
    pub nvlink_nodes: u32,
    /// How much of a rack's NICs the rings and trees of one job put to use.
    pub rack_uplink: Option<f64>,
}

/// Which leaf each NIC of a node is cabled to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Each NIC goes to the leaf of its own rail, and all leaves share the spines.
    #[default]
    Rail,
    /// All NICs of a node go to the same leaf.
    Flat,
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "rail" => Ok(Self::Rail),
            "flat" => Ok(Self::Flat),
            _ => Err(Error::new("the layouts are rail and flat")),
        }
    }
}

/// A site's switches and cables.
#[derive(Clone, Debug)]
pub struct Cabling {
    /// The file that it came from, for messages.
    pub source: String,
    /// How much of the fabric it describes.
    pub extent: Extent,
    /// The name of each switch, and its GUID.
    pub switches: Vec<(String, Option<u64>)>,
    /// The cables to nodes.
    pub nics: Vec<NicCable>,
    /// The cables between switches.
    pub trunks: Vec<SwitchCable>,
}

/// How much of a fabric a file describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Every cable.
    Cables,
    /// Which switch is above which. The number of cables between them is assumed.
    Hierarchy,
    /// The leaves alone. The switches above them are assumed.
    Leaves,
}

/// A cable from a NIC to a switch.
#[derive(Clone, Debug, Default)]
pub struct NicCable {
    /// The node.
    pub node: String,
    /// The NIC. Where not every cable is described, `None` stands for all NICs of the node.
    pub device: Option<String>,
    /// The GUID of the NIC's port.
    pub guid: Option<u64>,
    /// The switch, as an index into the switches, and the number of its port.
    pub at: (usize, Option<u32>),
    /// In GB/s.
    pub rate: Option<f64>,
}

/// A cable between two switches.
#[derive(Clone, Debug)]
pub struct SwitchCable {
    /// Each switch, as an index, and the number of its port. In a hierarchy, the lower one is first.
    pub ends: [(usize, Option<u32>); 2],
    /// In GB/s.
    pub rate: Option<f64>,
}

/// The GPU nodes of a fabric.
#[derive(Debug)]
pub(crate) struct Nodes {
    pub(crate) kind: NodeType,
    /// In the order of their names. Consecutive nodes share a rack.
    pub(crate) each: Vec<Node>,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) name: String,
    /// The terminal on each rail, unless that cable is missing.
    pub(crate) rails: Vec<Option<u32>>,
}

/// The settings that shape a cluster's fabric.
#[derive(Clone, Copy)]
pub(crate) struct Design {
    pub(crate) radix: Option<u32>,
    pub(crate) tapering: Option<f64>,
    /// The speed of a NIC's link in GB/s, in place of what the node type or the cabling says.
    pub(crate) rate: Option<f64>,
}

impl Cluster {
    pub(crate) fn is_empty(&self) -> bool {
        self.node.is_none() && self.cabling.is_none()
    }

    /// Refuses parts of the description that would be ignored.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.node.is_none() && (self.nodes.is_some() || self.layout.is_some()) {
            let error = Error::new("`nodes` and `layout` need `hardware`, the type of the nodes");
            Err(error.hint("for example, `hgx-h100-ib`"))
        } else if self.cabling.is_some() && self.layout.is_some() {
            Err(Error::new(
                "`layout` does not apply to real cabling, which says where each NIC is",
            ))
        } else {
            Ok(())
        }
    }

    /// Adds to `notes` what it had to assume.
    pub(crate) fn build(
        &self,
        design: Design,
        notes: &mut Vec<Error>,
    ) -> Result<(Graph, Option<Nodes>), Error> {
        match (&self.cabling, &self.node, self.nodes) {
            (Some(cabling), kind, _) => {
                let in_file = |error: Error| Error {
                    message: format!("{}: {error}", cabling.source),
                    ..error
                };
                let mut remarks = Vec::new();
                let built = cabled::build(cabling, kind.as_ref(), self.nodes, design, &mut remarks);
                notes.extend(remarks.into_iter().map(in_file));
                built.map_err(in_file)
            }
            (None, Some(kind), Some(count)) => {
                let layout = self.layout.unwrap_or_default();
                let (graph, nodes) = designed::build(kind, count, layout, design, notes)?;
                Ok((graph, Some(nodes)))
            }
            _ => Err(Error::new(
                "`hardware` needs the number of `nodes`, or a file of the real cabling",
            )),
        }
    }
}

/// Says so if whole cables cannot give the oversubscription that was asked for.
fn note_slower_uplinks(tree: &Tree, notes: &mut Vec<Error>) {
    let (uplinks, share) = tree.uplinks();
    if share < 1.0 && tree.leaf.count > 1 {
        notes.push(Error::new(format!(
            "whole cables cannot give this oversubscription on a leaf of {} NICs, so it gets {uplinks} to the spines, at {:.0}% of their speed",
            tree.leaf.terminals,
            share * 100.0
        )));
    }
}
