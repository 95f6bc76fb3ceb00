//! The tests of links, rehearsed: `net-ping`, `net-bandwidth`, `networking` and `all`.

mod bandwidth;
mod captures;
mod one_visit;
mod ping;
mod together;

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox};

/// A cluster of `count` plain InfiniBand nodes called `n-0` and so on, with the keys in `rest`.
pub(crate) fn cluster(count: usize, rest: &str) -> String {
    cluster_of("hgx-h100-ib", count, rest)
}

pub(crate) fn cluster_of(hardware: &str, count: usize, rest: &str) -> String {
    format!(
        "cluster: 1\nnoise: 0.02\nnodes: [{{ name: n, count: {count}, type: {hardware} }}]\n{rest}\n"
    )
}

pub(crate) fn rehearse(playbook: &str, cluster: &str, settings: &[&str]) -> Ran {
    rehearse_in(&Sandbox::new(), playbook, cluster, settings)
}

pub(crate) fn rehearse_in(
    sandbox: &Sandbox,
    playbook: &str,
    cluster: &str,
    settings: &[&str],
) -> Ran {
    sandbox.write("cluster.yaml", cluster);
    let mut arguments = vec!["run", playbook, "--rehearse", "cluster.yaml", "-o", "json"];
    arguments.extend(settings.iter().flat_map(|setting| ["--set", setting]));
    sandbox.flow(&arguments)
}

/// Each finding as its status, its component and what it names.
pub(crate) fn blamed(ran: &Ran) -> Vec<String> {
    let words = |finding: &Value| {
        let keys = ["status", "component", "node", "device", "switch"];
        keys.iter()
            .filter_map(|key| finding[key].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    ran.json()["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(words)
        .collect()
}

pub(crate) fn slow_nic(node: usize, factor: f64) -> String {
    format!("faults: [{{ kind: slow_nic, node: n-{node}, device: mlx5_3, factor: {factor} }}]")
}
