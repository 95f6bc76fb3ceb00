//! Real iperf3 between four Slurm nodes, each in a network namespace, with links shaped by `tc`.

#![expect(
    clippy::unwrap_used,
    reason = "a test's helpers may panic as the test itself does"
)]

use flow_lab_slurm::{Accounting, Cluster, Ran, Site};
use serde_json::{Value, json};

/// Thresholds for links of 100 Mbit/s, loose enough that a busy machine changes no verdict.
const THRESHOLDS: [&str; 7] = [
    "tests=[tcp]",
    "duration=2s",
    "tcp_pass=0.03",
    "tcp_warn=0.02",
    "tcp_outlier=1",
    "latency_pass=40",
    "latency_warn=50",
];

fn cluster() -> Cluster {
    let cluster = Cluster::start(Site {
        accounting: Accounting::None,
        ..Site::default()
    });
    cluster.as_root(include_str!("../scripts/rewire"));
    cluster
}

fn net_bandwidth(cluster: &Cluster) -> Ran {
    let mut arguments = vec!["run", "net-bandwidth", "--slurm", "-o", "json"];
    arguments.extend(THRESHOLDS.iter().flat_map(|one| ["--set", one]));
    let ran = cluster.folder("run").flow(&arguments);
    assert_eq!(
        cluster.as_root("squeue -h; pgrep -a iperf3 || true"),
        "",
        "left behind"
    );
    ran
}

fn tcp_step(report: &Value) -> &Value {
    report["steps"]
        .as_array()
        .unwrap()
        .iter()
        .find(|step| step["path"] == "tcp")
        .unwrap()
}

fn blamed(report: &Value) -> Vec<&Value> {
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| &finding["node"])
        .collect()
}

#[test]
fn healthy_links_pass_at_their_rate() {
    let report = net_bandwidth(&cluster()).exited(0).json();
    assert_eq!(report["outputs"]["good_list"], "gpu01,gpu02,gpu03,gpu04");
    for pair in tcp_step(&report)["outputs"]["pairs"].as_array().unwrap() {
        assert!(
            pair["gbps"].as_f64().unwrap() < 0.11 && pair["latency_ms"].as_f64().unwrap() > 0.0,
            "{pair}"
        );
    }
}

#[test]
fn a_link_that_is_slow_one_way_is_named() {
    let cluster = cluster();
    cluster.as_root("tc qdisc change dev gpu03 root tbf rate 5mbit burst 32k latency 20ms");
    let report = net_bandwidth(&cluster).exited(1).json();
    assert_eq!(blamed(&report), ["gpu03"], "{report:#}");
    assert_eq!(report["outputs"]["good_list"], "gpu01,gpu02,gpu04");
}

#[test]
fn a_link_with_a_long_queue_is_named_for_its_latency() {
    let cluster = cluster();
    // Only the latency test's port is shaped, to a rate below that of its writes, so that its
    // packets queue.
    cluster.as_root(
        "tc -n gpu02 qdisc replace dev eth0 root handle 1: htb
         tc -n gpu02 class add dev eth0 parent 1: classid 1:1 htb rate 24kbit burst 200 cburst 200
         for end in sport dport; do tc -n gpu02 filter add dev eth0 parent 1: u32 match ip $end 5201 0xffff flowid 1:1; done",
    );
    let report = net_bandwidth(&cluster).exited(1).json();
    assert_eq!(blamed(&report), ["gpu02"], "{report:#}");
    let statuses: Vec<_> = tcp_step(&report)["checks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|check| [&check["name"], &check["status"]])
        .collect();
    assert_eq!(
        json!(statuses),
        json!([
            ["TCP latency, worst", "fail"],
            ["TCP bandwidth, worst", "pass"],
            ["nodes tested", "pass"]
        ])
    );
}

#[test]
fn a_node_without_the_tool_is_untested_and_slurm_names_the_leaves() {
    let cluster = cluster();
    cluster.install(
        "iperf3",
        "#!/bin/sh\n[ \"$SLURMD_NODENAME\" != gpu04 ] || exit 127\nexec /usr/bin/iperf3 \"$@\"\n",
    );
    let report = net_bandwidth(&cluster).exited(4).json();
    assert_eq!(
        report["coverage"]["untested"],
        json!([{"node": "gpu04", "reason": "tool_missing"}])
    );
    assert_eq!(report["outputs"]["good_list"], "gpu01,gpu02,gpu03");

    let folder = cluster.folder("switches");
    folder.write("w.yaml", "flow: 1\nsteps:\n  nodes: { uses: cluster.nodes }\n  map: { uses: fabric.switches, with: { nodes: '${{ steps.nodes.outputs.selected }}' } }\n");
    let report = folder
        .flow(&["run", "w.yaml", "--slurm", "-o", "json"])
        .exited(0)
        .json();
    assert_eq!(
        report["steps"][1]["outputs"]["leaves"],
        json!({"leaf1": ["gpu01", "gpu02"], "leaf2": ["gpu03", "gpu04"]})
    );
}
