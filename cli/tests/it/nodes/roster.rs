//! Which nodes each node step takes by default, and what it says about them.

use serde_json::{Value, json};

use super::playbooks::findings;
use crate::sandbox::{Ran, Sandbox};

pub(super) const H100: &str = "hgx-h100-ib";

/// The steps of a burn-in. None of them is told which nodes to take.
pub(super) const BURN_IN: &str = "
  gpu: {uses: gpu.check, needs: nodes}
  nics: {uses: rdma.check, after: gpu}
  diag: {uses: gpu.diag, after: nics}
  reduce: {uses: gpu.all_reduce, after: diag}
";

/// Rehearses `steps`, after a step `nodes`, on the nodes `n-0` to `n-3`.
pub(super) fn rehearse(steps: &str, hardware: &str, faults: &str) -> Ran {
    let workflow = format!("\nsteps:\n  nodes: {{uses: cluster.nodes}}{steps}");
    let sandbox = Sandbox::with_workflow(&workflow);
    sandbox.write(
        "c.yaml",
        format!("cluster: 1\nnodes: [{{name: n, count: 4, type: {hardware}}}]\nfaults: [{faults}]"),
    );
    sandbox.flow(&["run", "w.yaml", "--rehearse", "c.yaml", "-o", "json"])
}

/// The status, value and expectation of a row.
fn row(ran: &Ran, step: &str, name: &str) -> Value {
    let step = ran.step(step);
    let rows = step["checks"].as_array().unwrap();
    let row = rows.iter().find(|row| row["name"] == name).unwrap();
    json!([row["status"], row["value"], row["expected"]])
}

fn names(nodes: &Value, key: &str) -> String {
    let all = nodes.as_array().unwrap().iter();
    let names: Vec<&str> = all.map(|node| node[key].as_str().unwrap()).collect();
    names.join(",")
}

#[test]
fn one_visit_finds_the_dead_nic_of_a_node_with_a_bad_gpu() {
    let faults =
        "{kind: pcie_narrow, node: n-0, device: gpu1}, {kind: nic_down, node: n-0, device: mlx5_2},
        {kind: nic_down, node: n-1, device: mlx5_5}";
    let ran = rehearse(BURN_IN, H100, faults).exited(1);
    assert_eq!(
        findings(&ran),
        [
            "fail n-0 gpu1 pcie_narrow",
            "fail n-0 mlx5_2 nic_down",
            "fail n-1 mlx5_5 nic_down"
        ]
    );
    assert_eq!(
        row(&ran, "nics", "NICs checked"),
        json!(["pass", 32, "all 32"])
    );
    let rails = &ran.step("nics")["outputs"]["inventory"][0]["rails"];
    let is_live = |rail: &&Value| rail["dead"] == false;
    assert_eq!(rails.as_array().unwrap().iter().filter(is_live).count(), 7);
    // The node with only a dead NIC is loaded. The one with a bad GPU is not.
    for step in ["diag", "reduce"] {
        assert_eq!(ran.step(step)["outputs"]["good_list"], "n-1,n-2,n-3");
        assert_eq!(
            row(&ran, step, "throttling"),
            json!(["pass", 3, "all 4, less 1 held back"])
        );
    }
    assert_eq!(
        ran.json()["roster"],
        json!({"good": ["n-2", "n-3"], "bad": ["n-0", "n-1"], "unproven": []})
    );
}

#[test]
fn a_node_with_a_bad_gpu_gets_no_loopback_test_and_is_not_passed_on() {
    let steps = "
  gpu: {uses: gpu.check, needs: nodes}
  nics: {uses: rdma.check, after: gpu}
";
    for fault in ["pcie_narrow", "gpu_missing"] {
        let fault = format!("{{kind: {fault}, node: n-1, device: gpu2}}");
        let ran = rehearse(steps, "Standard_ND96isr_H100_v5", &fault).exited(1);
        let outputs = &ran.step("nics")["outputs"];
        assert_eq!(
            names(&outputs["inventory"], "pairing"),
            "loopback_bandwidth,numa_affinity,loopback_bandwidth,loopback_bandwidth"
        );
        assert_eq!(names(&outputs["good_nodes"], "name"), "n-0,n-2,n-3");
        assert_eq!(findings(&ran).len(), 1, "{fault}");
    }
}

#[test]
fn a_row_counts_a_lost_node_among_those_that_were_asked_for() {
    let ran = rehearse(BURN_IN, H100, "{kind: node_lost, node: n-2}").exited(4);
    assert_eq!(row(&ran, "gpu", "ecc"), json!(["unsupported", 3, "all 4"]));
    assert_eq!(
        row(&ran, "nics", "NICs checked"),
        json!(["pass", 24, "all 32, less 8 held back"])
    );
    assert_eq!(ran.json()["roster"]["bad"], json!(["n-2"]));
}

#[test]
fn a_node_whose_gpus_cannot_be_read_is_not_bad_and_gets_no_load() {
    let ran = rehearse(BURN_IN, H100, "{kind: image_pull, node: n-2}").exited(4);
    assert_eq!(ran.step("gpu")["outputs"]["undecided"], json!(["n-2"]));
    assert_eq!(ran.step("diag")["status"], "pass");
    assert_eq!(ran.step("diag")["outputs"]["good_list"], "n-0,n-1,n-3");
    assert_eq!(
        ran.json()["roster"],
        json!({"good": ["n-0", "n-1", "n-3"], "bad": [], "unproven": ["n-2"]})
    );
}

#[test]
fn a_warning_leaves_a_node_unproven_and_still_lets_it_be_loaded() {
    let steps = "
  nics: {uses: rdma.check, needs: nodes, with: {rails: 4}}
  diag: {uses: gpu.diag}
";
    let ran = rehearse(steps, H100, "").exited(0);
    let outputs = &ran.step("nics")["outputs"];
    assert_eq!([&outputs["good_list"], &outputs["bad_list"]], ["", ""]);
    assert_eq!(names(&outputs["good_nodes"], "name"), "n-0,n-1,n-2,n-3");
    assert_eq!(ran.step("diag")["outputs"]["good_list"], "n-0,n-1,n-2,n-3");
    assert_eq!(ran.json()["roster"]["good"], json!([]));
}

#[test]
fn the_second_look_skips_only_the_nodes_that_failed_the_first() {
    let steps = "
  before: {uses: gpu.check, needs: nodes}
  reduce: {uses: gpu.all_reduce, after: before}
  again:
    uses: gpu.check
    after: [before, reduce]
    with:
      since: ${{ steps.before.outputs.counters }}
";
    let faults = "{kind: pcie_narrow, node: n-0, device: gpu1}, {kind: wrong_results, node: n-2}";
    let ran = rehearse(steps, H100, faults).exited(1);
    assert_eq!(ran.step("reduce")["outputs"]["bad_list"], "n-2");
    let outputs = &ran.step("again")["outputs"];
    assert_eq!(names(&outputs["nodes"], "node"), "n-1,n-2,n-3");
    assert_eq!(names(&outputs["good_nodes"], "name"), "n-1,n-3");
}

#[test]
fn a_node_without_the_driver_flag_joins_no_job_and_an_unread_one_is_not_bad() {
    let steps = "
  nvreg: {uses: gpu.nvreg, needs: nodes}
outputs:
  remaining: ${{ roster.remaining }}
";
    let faults = "{kind: nvreg_unset, node: n-1}, {kind: nvreg_unreadable, node: n-2}";
    let ran = rehearse(steps, "p6e-gb200.36xlarge", faults).exited(1);
    assert_eq!(ran.step("nvreg")["outputs"]["bad"], json!(["n-1", "n-2"]));
    let report = ran.json();
    assert_eq!(names(&report["outputs"]["remaining"], "name"), "n-0,n-3");
    assert_eq!(
        report["roster"],
        json!({"good": ["n-0", "n-3"], "bad": ["n-1"], "unproven": ["n-2"]})
    );
}

#[test]
fn a_users_command_reaches_a_node_with_a_bad_gpu_unless_it_asks_for_gpus() {
    let steps = "
  gpu: {uses: gpu.check, needs: nodes}
  disk: {uses: cluster.run, after: gpu, with: {argv: [./disk], rehearsal: ok}}
  load: {uses: cluster.run, after: gpu, with: {argv: [./load], rehearsal: ok, gpus: true}}
";
    let ran = rehearse(steps, H100, "{kind: pcie_narrow, node: n-0, device: gpu1}").exited(1);
    let (disk, load) = (&ran.step("disk")["outputs"], &ran.step("load")["outputs"]);
    assert_eq!(names(&disk["results"], "node"), "n-0,n-1,n-2,n-3");
    assert_eq!(names(&disk["good_nodes"], "name"), "n-1,n-2,n-3");
    assert_eq!(names(&load["results"], "node"), "n-1,n-2,n-3");
}

#[test]
fn zero_and_empty_text_mean_that_a_setting_is_not_given() {
    let steps = "
  gpu:
    uses: gpu.check
    with: {gpus: 0, nvlinks: 0, image: '', smi_image: '', limits: {pcie_width: 0}}
  nics: {uses: rdma.check, after: gpu, with: {rails: 0, gbps: 0, rdma_type: '', image: ''}}
  diag: {uses: gpu.diag, after: nics, with: {pcie_width: 0, image: ''}}
  reduce: {uses: gpu.all_reduce, after: diag, with: {min_busbw: 0, image: ''}}
";
    let faults = "{kind: gpu_missing, node: n-0, device: gpu7}, {kind: pcie_narrow, node: n-1, device: gpu1},
        {kind: nic_down, node: n-2, device: mlx5_5}";
    let ran = rehearse(steps, H100, faults).exited(1);
    assert_eq!(
        findings(&ran),
        [
            "fail n-0 gpu7 gpu_missing",
            "fail n-1 gpu1 pcie_narrow",
            "fail n-2 mlx5_5 nic_down"
        ]
    );
}
