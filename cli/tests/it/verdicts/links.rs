//! Verdicts on NICs and links that must not come out wrong, in rehearsal.

mod blame;
mod thresholds;
mod together;

use crate::links::rehearse;
use crate::sandbox::Ran;

/// Rehearses on groups of nodes, each a name, a count and a type, whose type the cluster does not tell.
fn untyped(playbook: &str, groups: &[(&str, usize, &str)], faults: &str) -> Ran {
    let group = |(name, count, hardware): &(&str, usize, &str)| {
        format!(
            "  - {{ name: {name}, count: {count}, type: {hardware}, labels: {{ node.kubernetes.io/instance-type: null }} }}\n"
        )
    };
    let nodes: String = groups.iter().map(group).collect();
    let cluster = format!("cluster: 1\nnodes:\n{nodes}faults: [{faults}]\n");
    rehearse(playbook, &cluster, &[])
}
