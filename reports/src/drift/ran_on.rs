//! What two runs ran on: drivers, firmware, kernels and images.

use std::collections::BTreeSet;

use flow_engine::{Changed, RanOn};

/// Each thing, such as the driver, whose values differ between the runs or changed on some node.
pub(super) fn changes(before: &RanOn, after: &RanOn) -> Vec<Changed> {
    let all: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let changed = all.into_iter().filter_map(|what| {
        let values = |ran_on: &RanOn| {
            ran_on
                .get(what)
                .into_iter()
                .flat_map(|values| values.keys().cloned())
                .collect::<Vec<_>>()
        };
        let pairs = |ran_on: &RanOn| -> BTreeSet<(String, String)> {
            ran_on
                .get(what)
                .into_iter()
                .flatten()
                .flat_map(|(value, nodes)| {
                    nodes.iter().map(move |node| (node.clone(), value.clone()))
                })
                .collect()
        };
        let (old, new) = (pairs(before), pairs(after));
        let nodes_of = |pairs: &BTreeSet<(String, String)>| {
            pairs
                .iter()
                .map(|(node, _)| node.clone())
                .collect::<BTreeSet<_>>()
        };
        let in_both = &nodes_of(&old) & &nodes_of(&new);
        let nodes: Vec<String> = (&nodes_of(&(&old ^ &new)) & &in_both).into_iter().collect();
        let (before, after) = (values(before), values(after));
        (before != after || !nodes.is_empty()).then(|| Changed {
            what: what.clone(),
            before,
            after,
            nodes,
        })
    });
    changed.collect()
}
