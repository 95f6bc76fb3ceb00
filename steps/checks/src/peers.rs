//! What kind of machine each node is, and which nodes can be compared with each other.

use std::collections::BTreeMap;

use flow_cluster::{Node, Site};
use flow_engine::{Files, Problem};
use flow_hardware::{Hardware, LookupError, Vendor};

use crate::Answer;

/// Splits answers into groups of nodes of one type. Nodes of no known type are grouped by their
/// kind of GPU.
pub fn peers(answers: Vec<Answer<'_>>) -> Vec<Vec<Answer<'_>>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for answer in answers {
        let node = answer.node;
        let kind = node
            .hardware
            .as_ref()
            .or(node.accelerator.as_ref())
            .or(node.product.as_ref());
        groups.entry(kind).or_default().push(answer);
    }
    groups.into_values().collect()
}

/// The hardware file of a node's type, if there is one. This parses the file, so call it once for
/// each group of [`peers`].
pub fn hardware_of(node: &Node, files: &Files) -> Result<Option<Hardware>, Problem> {
    match node
        .hardware
        .as_ref()
        .map(|name| flow_hardware::find(files, name))
    {
        None | Some(Err(LookupError::Unknown { .. })) => Ok(None),
        Some(found) => Ok(Some(found?)),
    }
}

/// Each node with the maker of its GPUs, if that is known. It is looked up once for each kind of
/// node, because that may mean parsing a hardware file.
pub fn vendors<'a>(
    site: &Site,
    nodes: &'a [Node],
    files: &Files,
) -> Vec<(&'a Node, Option<Vendor>)> {
    let mut known = BTreeMap::new();
    let with_vendor = |node: &'a Node| {
        let kind = (&node.hardware, &node.accelerator, &node.devices);
        let vendor = known
            .entry(kind)
            .or_insert_with(|| site.vendor(node, files));
        (node, *vendor)
    };
    nodes.iter().map(with_vendor).collect()
}
