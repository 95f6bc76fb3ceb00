//! The lists of good and bad nodes that a check ends with.

use std::collections::HashMap;

use flow_cluster::Node;
use flow_engine::{Finding, Status};
use schemars::JsonSchema;
use serde::Serialize;

/// A step's nodes, sorted by its findings.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Roster {
    /// The names of the nodes on which everything was measured, and nothing failed.
    pub good: Vec<String>,
    /// The names of those that failed, or were lost.
    pub bad: Vec<String>,
    /// The names of those that failed nothing, but on which something could not be measured.
    pub undecided: Vec<String>,
    /// All but the bad nodes and those that ended in an error, for the `nodes` of later steps.
    pub good_nodes: Vec<Node>,
    /// `good`, joined by commas for `--nodes`.
    pub good_list: String,
    /// `bad`, joined by commas for `--nodes` or Slurm's `--exclude`.
    pub bad_list: String,
}

impl Roster {
    /// Sorts `nodes` by the worst finding that names each.
    pub fn new(nodes: &[Node], findings: &[Finding]) -> Self {
        let mut worst: HashMap<&str, Status> = HashMap::new();
        for finding in findings {
            if let Some(node) = &finding.node {
                // Any other error, such as an image that cannot be pulled, says nothing of the node.
                let is_lost = finding.reason.as_deref() == Some("node_lost");
                let own = if is_lost {
                    Status::Fail
                } else {
                    finding.status
                };
                let status = worst.entry(node).or_insert(own);
                *status = own.max(*status);
            }
        }
        let mut roster = Self::default();
        for node in nodes {
            let status = worst
                .get(node.name.as_str())
                .copied()
                .unwrap_or(Status::Pass);
            match status {
                Status::Skipped | Status::Pass | Status::Warn => {
                    roster.good.push(node.name.clone());
                }
                Status::Blocked | Status::Unsupported | Status::Cancelled | Status::Error => {
                    roster.undecided.push(node.name.clone());
                }
                Status::Fail => roster.bad.push(node.name.clone()),
            }
            if status < Status::Error {
                roster.good_nodes.push(node.clone());
            }
        }
        roster.good_list = roster.good.join(",");
        roster.bad_list = roster.bad.join(",");
        roster
    }
}
