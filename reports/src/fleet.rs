//! The nodes of a run, as its report describes them.

use std::collections::{BTreeSet, HashSet};

use flow_engine::{Report, Untested};
use serde::Deserialize;

/// A node in the outputs of `cluster.nodes`.
#[derive(Deserialize)]
pub(crate) struct Node {
    pub(crate) name: String,
    /// The family of its GPUs, such as `h100`.
    pub(crate) accelerator: Option<String>,
    /// Its type, such as `p5.48xlarge`.
    pub(crate) hardware: Option<String>,
    /// Its NVLink clique.
    pub(crate) clique: Option<String>,
}

/// The nodes that the run selected, in the cluster's order.
pub(crate) fn selected_nodes(report: &Report) -> Vec<Node> {
    let lists = report.steps.iter().map(|step| &step.outputs["selected"]);
    let mut seen = HashSet::new();
    lists
        .flat_map(|nodes| Vec::<Node>::deserialize(nodes).unwrap_or_default())
        .filter(|node| seen.insert(node.name.clone()))
        .collect()
}

/// The nodes that the run had to leave out, for example because they were busy or cordoned.
pub(crate) fn unavailable_nodes(report: &Report) -> impl Iterator<Item = &Untested> {
    let untested = report.coverage.untested.iter();
    untested.filter(|untested| untested.reason != Untested::NOT_MEASURED)
}

/// The nodes that the run worked on, whatever came of it.
pub(crate) fn nodes_worked_on(report: &Report) -> BTreeSet<String> {
    let roster = &report.roster;
    let measured = report
        .measurements
        .iter()
        .filter_map(|one| one.node.as_ref());
    let listed = roster
        .good
        .iter()
        .chain(&roster.bad)
        .chain(&roster.unproven);
    let mut nodes: BTreeSet<&String> = listed.chain(measured).collect();
    for unavailable in unavailable_nodes(report) {
        nodes.remove(&unavailable.node);
    }
    nodes.into_iter().cloned().collect()
}
