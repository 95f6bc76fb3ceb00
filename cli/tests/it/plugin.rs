//! `kubectl-flow`, in rehearsal. What it stores is tested in `lab/kubernetes`.

use std::os::unix::process::CommandExt;

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox};

fn cluster(nodes: usize, fault: &str) -> Sandbox {
    let description = format!(
        "cluster: 1\nnodes: [{{name: n, count: {nodes}, type: hgx-h100-ib}}]\nfaults: [{fault}]\n"
    );
    Sandbox::with_file("c.yaml", description)
}

fn plugin(sandbox: &Sandbox, arguments: &str) -> Ran {
    let arguments: Vec<&str> = arguments
        .split(' ')
        .chain(["--rehearse", "c.yaml"])
        .collect();
    sandbox
        .command(&arguments)
        .arg0("/usr/local/bin/kubectl-flow")
        .output()
        .unwrap()
        .into()
}

fn rows(report: &Value) -> Vec<&Value> {
    let list = |value| Value::as_array(value).unwrap().iter();
    let of_nodes = list(&report["nodes"]).flat_map(|node| list(&node["results"]));
    list(&report["cluster_checks"])
        .chain(of_nodes)
        .chain(list(&report["job_results"]))
        .collect()
}

fn failed(report: &Value) -> Vec<String> {
    let failed = rows(report)
        .into_iter()
        .filter(|row| row["status"] == "FAIL" && row["name"].is_string());
    failed
        .map(|row| {
            format!(
                "{} {}",
                row["node"].as_str().unwrap_or("-"),
                row["name"].as_str().unwrap()
            )
        })
        .collect()
}

/// This includes `network` with no stored topology, and JSON with no progress in it.
#[test]
fn every_command_passes_on_a_healthy_cluster_and_measures_its_own_part() {
    let sandbox = cluster(2, "");
    for (commands, steps) in [
        ("gpu", "gpu.check"),
        ("rdma-node net-checks", "rdma.check"),
        ("rdma-ping net-ping", "fabric.ping rdma.check"),
        ("network", "fabric.tcp"),
        ("rdma-bandwidth", "fabric.rdma rdma.check"),
        ("net-bandwidth", "fabric.rdma fabric.tcp rdma.check"),
        ("rdma", "fabric.ping fabric.rdma rdma.check"),
        (
            "networking",
            "fabric.ping fabric.rdma fabric.tcp rdma.check",
        ),
        ("deps", "cluster.deps"),
        (
            "all",
            "cluster.deps fabric.ping fabric.rdma fabric.tcp gpu.check rdma.check",
        ),
    ] {
        for command in commands.split(' ') {
            let report = plugin(&sandbox, &format!("{command} -o json"))
                .exited(0)
                .json();
            assert_eq!(
                (&report["status"], &report["simulated"]),
                (&"READY".into(), &true.into()),
                "{command}"
            );
            let ran: std::collections::BTreeSet<&str> = rows(&report)
                .iter()
                .map(|row| row["step"].as_str().unwrap())
                .filter(|step| !step.starts_with("nccl"))
                .collect();
            assert_eq!(Vec::from_iter(ran).join(" "), steps, "{command}");
        }
    }
}

#[test]
fn a_fault_is_not_ready_and_names_its_node_alone() {
    for (command, fault, code, want) in [
        (
            "gpu",
            "{kind: old_driver, node: n-1}",
            1,
            &["n-1 gpu_driver_version"][..],
        ),
        (
            "gpu",
            "{kind: ecc_uncorrected, node: n-1, device: gpu3}",
            1,
            &["n-1 gpu_ecc_status", "n-1 gpu_health"],
        ),
        (
            "gpu",
            "{kind: cordoned, node: n-1}",
            3,
            &["n-1 node_tested"],
        ),
        (
            "gpu",
            "{kind: node_lost, node: n-1}",
            4,
            &[
                "n-1 gpu_driver_version",
                "n-1 gpu_ecc_status",
                "n-1 gpu_health",
            ],
        ),
        (
            "rdma-node",
            "{kind: nic_down, node: n-1, device: mlx5_3}",
            1,
            &["n-1 rdma_nic_status"],
        ),
        (
            "rdma-bandwidth",
            "{kind: slow_nic, node: n-1, device: mlx5_3, factor: 0.5}",
            1,
            &["n-1 rdma_bandwidth"],
        ),
    ] {
        let report = plugin(&cluster(4, fault), &format!("{command} -o json"))
            .exited(code)
            .json();
        assert_eq!(report["status"], "NOT READY", "{fault}");
        assert_eq!(failed(&report), want, "{fault}");
    }
}

#[test]
fn a_mistyped_node_or_a_single_node_is_never_ready() {
    for (nodes, arguments) in [
        (2, "gpu --nodes n-0,n-7"),
        (1, "network"),
        (2, "network --server-node n-7"),
    ] {
        let ran = plugin(&cluster(nodes, ""), &format!("{arguments} -o json"));
        assert_ne!(ran.code, Some(0), "{arguments}");
        assert!(
            !ran.json()["status"].as_str().unwrap().starts_with("READY"),
            "{arguments}"
        );
    }
}

#[test]
fn the_table_shows_the_topology_and_the_fix() {
    let ran = plugin(
        &cluster(2, "{kind: nic_down, node: n-1, device: mlx5_3}"),
        "net-checks -o table",
    )
    .exited(1);
    for text in [
        "GPU-NIC topology",
        "mlx5_7",
        "GROUP",
        "Fix: ",
        "NOT READY",
        "SIMULATED",
    ] {
        assert!(ran.stdout.contains(text), "no {text:?} in\n{}", ran.stdout);
    }
}

#[test]
fn a_star_tests_its_clients_against_its_server() {
    let report = plugin(
        &cluster(4, ""),
        "network --server-node n-2 --client-nodes n-0,n-1,n-3 -o json",
    )
    .exited(0)
    .json();
    let jobs = report["job_results"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|job| job["job_name"] == "iperf3-tcp");
    let pairs: Vec<&str> = jobs.map(|job| job["node"].as_str().unwrap()).collect();
    assert_eq!(pairs, ["n-0 → n-2", "n-1 → n-2", "n-3 → n-2"]);
}

#[test]
fn the_old_config_keys_take_effect_and_mistakes_start_nothing() {
    let sandbox = cluster(2, "");
    for (config, command, code, text) in [
        (
            include_str!("../../../rhaii/src/fixtures/platform.yaml"),
            "all",
            0,
            "READY",
        ),
        ("gpu: {min_driver_version: \"999.0\"}", "gpu", 1, "999.0"),
        (
            "thresholds: {tcp_bandwidth_gbps: {pass: 9000, warn: 8000}}",
            "network",
            1,
            "iperf3-tcp",
        ),
        (
            "thresholds: {rdma_bandwidth_pd_gbps: {pass: 900, warn: 800}}",
            "rdma-bandwidth",
            1,
            "ib-bw-gpu0-mlx5-0",
        ),
        (
            "jobs: {requests: {rdma/other: 1}}",
            "rdma-ping",
            4,
            "rdma/other",
        ),
        (
            "crds: {min_api_versions: {certificates.cert-manager.io: v2}}",
            "deps",
            1,
            "older than v2",
        ),
        (
            "operators: {namespaces: {istio: [mesh]}}",
            "deps",
            1,
            "no pod runs in mesh",
        ),
        ("platform: OCP", "deps", 0, "privileged-scc"),
        ("platform: OPC", "deps", 2, "OCP"),
        ("gpu: {min_driver: \"1\"}", "gpu", 2, "p.yaml:1"),
        (
            "thresholds: {tcp_bandwidth_gbps: {pass: 1, warn: 5}}",
            "network",
            2,
            "must be above",
        ),
    ] {
        sandbox.write("p.yaml", config);
        plugin(&sandbox, &format!("{command} --config p.yaml --timeout 5m"))
            .exited(code)
            .says(text);
    }
}

#[test]
fn a_threshold_is_a_hard_limit_and_is_refused_where_nothing_would_use_it() {
    let sandbox = cluster(2, "");
    sandbox.write("tcp.yaml", "thresholds: {tcp_bandwidth_gbps: {pass: 50}}");
    sandbox.write(
        "all.yaml",
        include_str!("../../../rhaii/src/fixtures/platform.yaml"),
    );
    for (arguments, code) in [
        ("network --config tcp.yaml", 1),
        ("rdma-bandwidth --config tcp.yaml", 2),
        ("all --config tcp.yaml --set tests=[rdma]", 2),
        ("network --set rdma_pass=0.9", 2),
        // The platform's own warning threshold must not soften the user's pass threshold.
        ("network --set latency_pass=0.01", 1),
        ("rdma-bandwidth --config all.yaml --set rdma_pass=0.999", 1),
        // A site's whole config serves every command.
        ("network --config all.yaml", 0),
        ("rdma --config all.yaml", 0),
        ("networking --config all.yaml --set tests=[tcp]", 0),
        ("gpu --config tcp.yaml", 0),
    ] {
        assert_eq!(plugin(&sandbox, arguments).code, Some(code), "{arguments}");
    }
}

#[test]
fn a_resumed_run_keeps_the_plugins_pod_settings() {
    let sandbox = cluster(2, "");
    sandbox.write("p.yaml", "jobs: {requests: {rdma/other: 1}}");
    let _ = plugin(&sandbox, "rdma-ping --config p.yaml --timeout 5m").exited(4);
    let journal = sandbox.run_folder().join("journal.jsonl");
    let records = std::fs::read_to_string(&journal).unwrap();
    std::fs::write(&journal, &records[..=records.find('\n').unwrap()]).unwrap();
    let ran = sandbox.flow(&["resume", "last"]).exited(4);
    assert!(!ran.says("rdma/other").stderr.contains("already ended"));
}

#[test]
fn flows_own_commands_work_under_the_plugins_name() {
    let ran = plugin(&cluster(2, ""), "run deps -o json").exited(0);
    assert_eq!(ran.json()["workflow"], "deps");
}
