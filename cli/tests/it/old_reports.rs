//! Reports that the first release wrote, which have no `measurements` and no `roster`.
//!
//! The files in `fixtures/first-release` were written by that release's binary, and are frozen.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox, repository};

const FIXTURES: &str = "cli/tests/fixtures/first-release";
/// `net-bandwidth` on three nodes, of which `n-1` has a NIC at half speed.
const SLOW_NIC: &str = "20261231-030809-i48m";
/// A run with `--baseline` that was killed before its last step, which then measured 100 GB/s.
const KILLED: &str = "20261231-030811-3nin";

fn fixture(name: &str) -> String {
    fs::read_to_string(repository(FIXTURES).join(name)).unwrap()
}

fn with_stored_run(run: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for file in fs::read_dir(repository(FIXTURES).join("runs").join(run)).unwrap() {
        let file = file.unwrap();
        let name = format!("state/runs/{run}/{}", file.file_name().display());
        sandbox.write(&name, fs::read(file.path()).unwrap());
    }
    sandbox
}

fn against(baseline: &str, playbook: &str, cluster: &str) -> Ran {
    let sandbox = Sandbox::with_file("old.json", baseline);
    sandbox.write("c.yaml", format!("{{cluster: 1, {cluster}}}"));
    sandbox.flow(&[
        "run",
        playbook,
        "--rehearse",
        "c.yaml",
        "--baseline",
        "old.json",
        "-o",
        "json",
    ])
}

/// `metric node device group` of each move in this direction, without the parts that are null.
fn moves(report: &Value, direction: &str) -> BTreeSet<String> {
    let moved = report["drift"]["moved"].as_array().unwrap().iter();
    let name = |moved: &Value| {
        let words = ["name", "node", "device", "group"].map(|key| moved[key].as_str());
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    moved
        .filter(|moved| moved["direction"] == direction)
        .map(name)
        .collect()
}

#[test]
fn an_old_report_matches_the_same_cluster_today() {
    let racks = "nodes: [{name: n, count: 4, type: p6e-gb200.36xlarge, nodes_per_clique: 2}]";
    for (file, playbook, cluster, least_compared) in [
        (
            "burn-in.json",
            "burn-in",
            "nodes: [{name: n, count: 2, type: hgx-h100-ib}]",
            42,
        ),
        (
            "all.json",
            "all",
            "nodes: [{name: n, count: 3, type: hgx-h100-ib}]",
            62,
        ),
        ("racks.json", "gb200-eks", racks, 3),
    ] {
        let report = against(&fixture(file), playbook, cluster).exited(0).json();
        let drift = &report["drift"];
        // A playbook may have gained steps, whose figures are new. No other figure may differ.
        let old: Value = fixture(file).parse().unwrap();
        for moved in drift["moved"].as_array().unwrap() {
            let mut old_steps = old["steps"].as_array().unwrap().iter();
            assert!(
                old_steps.all(|step| step["path"] != moved["step"]),
                "{moved}"
            );
        }
        assert!(
            drift["compared"].as_u64().unwrap() >= least_compared,
            "{file}: {drift}"
        );
    }
}

#[test]
fn an_old_burn_in_shows_the_fall_that_only_its_outputs_held() {
    let slower = "nodes: [{name: n, count: 2, type: Standard_ND96amsr_A100_v4}]";
    let report = against(&fixture("burn-in.json"), "burn-in", slower)
        .exited(1)
        .json();
    let worse = moves(&report, "worse");
    assert!(
        worse.contains("all_reduce_busbw n-0") && worse.contains("all_reduce_busbw n-1"),
        "{worse:?}"
    );
}

#[test]
fn an_old_report_names_the_nic_and_the_clique_that_fell() {
    // 94% is above the NIC's own limit, so only the baseline can show it.
    let cluster = "nodes: [{name: n, count: 3, type: hgx-h100-ib}], faults: [{kind: slow_nic, node: n-1, device: mlx5_3, factor: 0.94}]";
    let report = against(&fixture("all.json"), "all", cluster)
        .exited(1)
        .json();
    assert_eq!(report["reason"], "regression");
    assert!(
        moves(&report, "worse").contains("rdma_bandwidth n-1 mlx5_3"),
        "{}",
        report["drift"]
    );

    let faster_then = fixture("racks.json").replace("840.14", "940.14");
    let racks = "nodes: [{name: n, count: 4, type: p6e-gb200.36xlarge, nodes_per_clique: 2}]";
    let report = against(&faster_then, "gb200-eks", racks).exited(1).json();
    let nodes = report["steps"][0]["outputs"]["selected"]
        .as_array()
        .unwrap();
    let clique = nodes[2]["clique"].as_str().unwrap();
    assert_eq!(
        moves(&report, "worse"),
        [format!("nccl_busbw {clique}")].into()
    );
}

#[test]
fn the_rounds_of_an_old_report_still_give_its_mean_and_noise() {
    let sandbox = Sandbox::with_file("old.json", fixture("rounds.json"));
    for (value, code) in [(75, 0), (65, 1)] {
        let row = format!("{{name: bw, value: {value}, at_least: 1}}");
        sandbox.write(
            "w.yaml",
            format!("{{flow: 1, steps: {{a: {{expect: [{row}]}}}}}}"),
        );
        sandbox
            .flow(&["run", "w.yaml", "--baseline", "old.json"])
            .exited(code);
    }
    sandbox
        .flow(&["diff", "old.json", "last"])
        .says("-35.0% (noise 30.0%)");
}

#[test]
fn an_old_stored_run_has_its_maps_metrics_and_roster() {
    let sandbox = with_stored_run(SLOW_NIC);
    let shown = sandbox.flow(&[
        "show",
        SLOW_NIC,
        "--html",
        "r.html",
        "--prometheus",
        "r.prom",
        "-o",
        "json",
    ]);
    assert_eq!(
        shown.exited(0).json()["roster"],
        json!({"good": ["n-0", "n-2"], "bad": ["n-1"], "unproven": []})
    );
    let page = sandbox.read("r.html");
    assert!(page.contains("rdma_bandwidth (Gb/s)"));
    let failed: Vec<_> = page.split("<td class=\"low\"").skip(1).collect();
    assert!(
        failed.len() == 1 && failed[0].contains("title=\"mlx5_3 0x"),
        "{failed:?}"
    );
    let metrics = sandbox.read("r.prom");
    let series = |start: &str| {
        let lines = metrics.lines().filter(|line| line.starts_with(start));
        lines
            .filter(|line| line.contains("metric=\"rdma_bandwidth\""))
            .count()
    };
    assert_eq!(
        (
            series("flow_measurement{"),
            series("flow_measurement_problem{")
        ),
        (24, 1)
    );
    assert!(metrics.contains("check=\"RDMA bandwidth, worst\",unit=\"Gb/s\"} 194.88"));
    let stored = format!("runs/{SLOW_NIC}/report.json");
    assert_eq!(sandbox.read(&format!("state/{stored}")), fixture(&stored));
}

#[test]
fn an_old_run_is_resumed_against_the_baseline_in_its_journal() {
    for (rate, code) in [("99", 0), ("50", 1)] {
        let sandbox = with_stored_run(KILLED);
        let mut command = sandbox.command(&["resume", KILLED, "-o", "json"]);
        let report = Ran::from(command.env("RATE", rate).output().unwrap())
            .exited(code)
            .json();
        assert_eq!(report["drift"]["compared"], 2);
    }
}
