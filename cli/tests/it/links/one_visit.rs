//! One run finds every fault that it safely can, and the roster passes no list along.

use serde_json::{Value, json};

use super::{blamed, cluster, rehearse_in};
use crate::sandbox::{Ran, Sandbox};

const WORKFLOW: &str = r#"flow: 1
inputs:
  floor: { type: number, default: 0 }
  links: { type: boolean, default: true }
steps:
  nodes: { uses: cluster.nodes }
  gpu: { after: nodes, uses: gpu.check }
  nics: { after: gpu, uses: rdma.check }
  switches: { after: nics, uses: fabric.switches }
  ping: { after: switches, uses: fabric.ping, if: inputs.links }
  tcp: { after: ping, uses: fabric.tcp, if: inputs.links }
  rdma: { after: tcp, uses: fabric.rdma, if: inputs.links }
  launch: { after: rdma, uses: nccl.run, with: { collective: all_gather, defer_verdict: true } }
  verify:
    after: launch
    uses: nccl.verify
    with:
      job: '${{ steps.launch.outputs.job | default({"launches": []}) }}'
      transport: net
      min_busbw: ${{ inputs.floor }}
  split: { after: verify, uses: nccl.split }
  roster: { after: split, uses: fabric.roster }
"#;

const BAD_GPU: &str = "{ kind: ecc_uncorrected, node: n-1, device: gpu1 }";

fn visit(nodes: usize, faults: &[&str], settings: &[&str]) -> Ran {
    visit_with(nodes, "", faults, settings)
}

fn visit_with(nodes: usize, more: &str, faults: &[&str], settings: &[&str]) -> Ran {
    let described = cluster(nodes, &format!("{more}\nfaults: [{}]", faults.join(", ")));
    let sandbox = Sandbox::with_file("w.yaml", WORKFLOW);
    let ran = rehearse_in(&sandbox, "w.yaml", &described, settings);
    let listed = &ran.step("roster")["outputs"];
    for list in ["good", "bad", "unproven"] {
        assert_eq!(listed[list], ran.json()["roster"][list], "{list}");
    }
    ran
}

fn parts(ran: &Ran) -> Vec<String> {
    let mut parts = blamed(ran);
    parts.retain(|part| !part.contains("gpu1"));
    parts
}

fn measured(ran: &Ran, metric: &str) -> Vec<Value> {
    let report = ran.json();
    let all = report["measurements"].as_array().unwrap().iter();
    all.filter(|one| one["metric"] == metric).cloned().collect()
}

#[test]
fn a_healthy_run_records_every_figure_and_splits_nothing() {
    let ran = visit(4, &[], &[]).exited(0);
    assert_eq!(ran.step("split")["status"], "skipped");
    assert_eq!(
        ran.step("roster")["outputs"]["good_list"],
        "n-0,n-1,n-2,n-3"
    );
    for (metric, figures) in [
        ("ping_latency", 32),
        ("tcp_latency", 4),
        ("tcp_bandwidth", 4),
        ("rdma_bandwidth", 32),
        ("rdma_bandwidth_loaded", 32),
        ("rdma_host_bandwidth", 0),
        ("nccl_busbw", 1),
    ] {
        assert_eq!(measured(&ran, metric).len(), figures, "{metric}");
    }
    let job = &measured(&ran, "nccl_busbw")[0];
    assert_eq!(
        (&job["node"], &job["group"]),
        (&Value::Null, &json!("hgx-h100-ib"))
    );
}

#[test]
fn a_slow_nic_marks_no_figure_of_its_partners() {
    let slow = "{ kind: slow_nic, node: n-2, device: mlx5_3, factor: 0.5 }";
    let ran = visit(5, &[slow], &[]).exited(1);
    for figure in measured(&ran, "rdma_bandwidth") {
        let is_slow = figure["node"] == "n-2" && figure["device"] == "mlx5_3";
        assert_eq!(
            figure["value"].as_f64().unwrap() < 360.0,
            is_slow,
            "{figure}"
        );
        assert_eq!(figure["status"], if is_slow { "fail" } else { "pass" });
        assert!(figure["part"].as_str().unwrap().starts_with("0x"));
    }
}

#[test]
fn a_slower_partner_that_still_passes_marks_no_other_figure() {
    let slower = "{ kind: degraded, metric: tcp_bandwidth, node: n-1, factor: 0.7 }";
    let ran = visit(4, &[slower], &[]).exited(0);
    let mut figures = measured(&ran, "tcp_bandwidth");
    figures.retain(|figure| figure["value"].as_f64().unwrap() < 15.0);
    assert_eq!((figures.len(), &figures[0]["node"]), (1, &json!("n-1")));
}

#[test]
fn a_bad_gpu_gets_no_load_and_hides_no_nic() {
    let dead = "{ kind: nic_down, node: n-1, device: mlx5_0 }";
    let slow = "{ kind: slow_nic, node: n-1, device: mlx5_3, factor: 0.5 }";
    for scheduler in ["scheduler: kubernetes", "scheduler: slurm"] {
        let ran = visit_with(5, scheduler, &[BAD_GPU, dead, slow], &[]).exited(1);
        assert_eq!(parts(&ran), ["fail nic n-1 mlx5_0", "fail nic n-1 mlx5_3"]);
        let rdma = ran.step("rdma");
        for pair in rdma["outputs"]["pairs"].as_array().unwrap() {
            let mut nics = pair["nics"].as_array().unwrap().iter();
            if pair["client"] == "n-1" || pair["server"] == "n-1" {
                assert!(nics.all(|nic| nic["gpu"].is_null()), "{pair}");
            }
        }
        ran.says("39 of 40 NICs");
        assert_eq!(measured(&ran, "rdma_host_bandwidth").len(), 7);
        assert_eq!(measured(&ran, "rdma_bandwidth").len(), 32);
        assert_eq!(ran.step("verify")["outputs"]["hosts"], 4);
        assert_eq!(
            ran.step("roster")["outputs"]["good_list"],
            "n-0,n-2,n-3,n-4"
        );
    }
}

#[test]
fn a_bad_gpu_alone_fails_no_test_of_links() {
    for fault in [BAD_GPU, "{ kind: gpu_missing, node: n-1 }"] {
        let ran = visit(3, &[fault], &[]).exited(1);
        for step in ["ping", "tcp", "rdma", "verify"] {
            assert_eq!(ran.step(step)["status"], "pass", "{step} after {fault}");
        }
        assert_eq!(ran.step("roster")["outputs"]["good_list"], "n-0,n-2");
    }
}

#[test]
fn a_partner_or_a_switch_is_not_blamed_again_from_host_memory() {
    let slow = "{ kind: slow_nic, node: n-2, device: mlx5_3, factor: 0.5 }";
    let ran = visit(4, &[BAD_GPU, slow], &[]).exited(1);
    assert_eq!(parts(&ran), ["fail nic n-2 mlx5_3"]);

    let switch = "{ kind: slow_switch, switch: leaf-0, factor: 0.5 }";
    let ran = visit_with(9, "fabric: { nodes_per_leaf: 3 }", &[BAD_GPU, switch], &[]).exited(1);
    assert_eq!(parts(&ran), ["fail switch leaf-0"]);
    assert_eq!(ran.json()["roster"]["unproven"], json!(["n-0", "n-2"]));
    assert_eq!(ran.step("verify")["outputs"]["hosts"], 6);
}

#[test]
fn nodes_that_all_have_a_bad_gpu_test_each_other() {
    let gpus =
        (0..3).map(|node| format!("{{ kind: ecc_uncorrected, node: n-{node}, device: gpu1 }}"));
    let faults = format!(
        "faults: [{}, {{ kind: slow_nic, node: n-2, device: mlx5_3, factor: 0.5 }}]",
        gpus.collect::<Vec<_>>().join(", ")
    );
    for pattern in ["pattern=ring", "server=n-1"] {
        let ran = super::rehearse("all", &cluster(3, &faults), &[pattern]).exited(1);
        assert_eq!(parts(&ran), ["fail nic n-2 mlx5_3"], "{pattern}");
        assert_eq!(ran.step("nccl/launch")["status"], "blocked");
    }
}

#[test]
fn the_only_good_node_is_neither_blamed_nor_proved() {
    let ran = visit(2, &[BAD_GPU], &[]).exited(1);
    assert_eq!(parts(&ran), [""; 0]);
    assert_eq!(ran.step("launch")["reason"], "failed_earlier_check");
    assert_eq!(ran.json()["roster"]["unproven"], json!(["n-0"]));
}

#[test]
fn a_node_that_starts_no_pod_does_not_stop_the_others_job() {
    for kind in ["unschedulable", "image_pull", "node_lost"] {
        let fault = format!("{{ kind: {kind}, node: n-1 }}");
        let ran = visit(4, &[&fault], &[]);
        assert_eq!(
            (ran.code, &ran.json()["cleanup"]),
            (Some(4), &json!("clean"))
        );
        assert_eq!(
            ran.step("roster")["outputs"]["good_list"],
            "n-0,n-2,n-3",
            "{kind}"
        );
        assert_eq!(
            ran.step("rdma")["outputs"]["coverage"]["nics"]["expected"],
            32,
            "{kind}"
        );
    }
}

#[test]
fn the_split_clears_suspects_but_not_a_floor_that_they_never_met() {
    for kind in ["hang", "wrong_results", "slow_nic, factor: 0.5"] {
        let fault = format!("{{ node: n-1, kind: {kind} }}");
        for (floor, good) in [("floor=0", "n-0,n-2,n-3"), ("floor=9999", "")] {
            let ran = visit(4, &[&fault], &["links=false", floor]).exited(1);
            let roster = &ran.step("roster")["outputs"];
            assert_eq!(
                (&roster["good_list"], &roster["bad_list"]),
                (&json!(good), &json!("n-1")),
                "{kind} with {floor}"
            );
        }
    }
}

#[test]
fn a_plan_shows_perftest_or_says_why_not() {
    let sandbox = Sandbox::with_file("w.yaml", WORKFLOW);
    let ask = |command, hardware| {
        sandbox.write("c.yaml", super::cluster_of(hardware, 2, ""));
        let arguments = [command, "w.yaml", "--rehearse", "c.yaml"];
        sandbox.flow(&arguments).exited(0)
    };
    ask("plan", "hgx-h100-ib").says("ib_write_bw");
    ask("plan", "p5.48xlarge").says("(image lacks efa)");
    for (hardware, is_efa) in [("hgx-h100-ib", false), ("p5.48xlarge", true)] {
        let images = ask("images", hardware).stdout;
        assert_eq!(images.contains("-efa"), is_efa, "{images}");
    }
}

#[test]
fn a_node_that_is_a_little_slow_throughout_is_an_outlier() {
    let ran = visit(4, &["{ kind: slow_nic, node: n-2, factor: 0.93 }"], &[]).exited(0);
    assert_eq!(blamed(&ran)[0], "warn node n-2");
    assert_eq!(ran.json()["roster"]["unproven"], json!(["n-2"]));
}

#[test]
fn nodes_that_the_split_has_judged_count_as_tested() {
    let faults = [
        "{ kind: node_lost, node: n-2 }",
        "{ kind: hang, node: n-4 }",
    ];
    let report = visit(6, &faults, &[]).exited(1).json();
    assert_eq!(
        report["roster"]["good"],
        json!(["n-0", "n-1", "n-3", "n-5"])
    );
    assert_eq!(
        report["coverage"]["untested"],
        json!([{"node": "n-2", "reason": "node_lost"}])
    );
}

#[test]
fn a_job_that_warns_about_its_speed_proves_no_node() {
    let ran = visit(4, &["{ kind: slow_nvlink, node: n-2, factor: 0.85 }"], &[]).exited(0);
    assert_eq!(ran.step("verify")["status"], "warn");
    assert_eq!(ran.json()["roster"]["good"], json!([]));
}

#[test]
fn a_step_says_when_it_found_nothing_new_or_could_not_place_a_fault() {
    visit(3, &["{ kind: nic_down, node: n-1, device: mlx5_0 }"], &[])
        .says("no new fault: every test that ran passed");
    let slow = [0, 1, 2].map(|node| format!("{{ kind: slow_nic, node: n-{node}, factor: 0.5 }}"));
    visit(4, &slow.each_ref().map(String::as_str), &[]).says("one or more parts among 4 nodes");
}
