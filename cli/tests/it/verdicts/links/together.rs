//! Which nodes the later tests of `all` and `networking` run on, and what NCCL must catch there.

use serde_json::json;

use crate::links::{cluster, cluster_of, rehearse};

#[test]
fn a_failed_node_gets_no_load_when_the_ping_cannot_start() {
    for (playbook, fault) in [
        ("all", "ecc_uncorrected, device: gpu1"),
        ("all", "nic_down, device: mlx5_1"),
        ("networking", "nic_down, device: mlx5_1"),
    ] {
        let nodes = cluster(4, &format!("faults: [{{ node: n-1, kind: {fault} }}]"));
        let ran = rehearse(playbook, &nodes, &["server=elsewhere"]).exited(1);
        for step in ["ping", "tcp", "rdma"] {
            assert_eq!(
                ran.step(step)["reason"],
                "unknown_node",
                "{playbook} {step}"
            );
        }
        if playbook == "all" {
            assert_eq!(ran.step("nccl/verify")["outputs"]["hosts"], 3);
        }
    }
}

#[test]
fn nccl_catches_a_node_at_65_percent_without_the_rdma_test() {
    for (hardware, count, tests, bad) in [
        ("hgx-h100-ib", 2, "tests=[]", json!([])),
        ("hgx-h100-ib", 5, "tests=[]", json!(["n-1"])),
        ("p5.48xlarge", 2, "tests=[rdma]", json!([])),
        ("p6e-gb200.36xlarge", 4, "tests=[rdma]", json!(["n-1"])),
    ] {
        let fault = "faults: [{ kind: slow_nic, node: n-1, factor: 0.65 }]";
        let ran = rehearse("all", &cluster_of(hardware, count, fault), &[tests]).exited(1);
        assert_eq!(ran.step("split")["status"], "fail", "{count} of {hardware}");
        assert_eq!(ran.json()["outputs"]["bad"], bad, "{count} of {hardware}");
    }
}

#[test]
fn one_node_without_the_driver_flag_holds_back_no_other() {
    for (kind, code, bad) in [("nvreg_unset", 1, "n-2"), ("nvreg_unreadable", 4, "")] {
        let fault = format!("faults: [{{ kind: {kind}, node: n-2 }}]");
        let nodes = cluster_of("p6e-gb200.36xlarge", 4, &fault);
        let ran = rehearse("all", &nodes, &["tests=[tcp]"]).exited(code);
        for (step, hosts) in [
            ("nccl/verify", 3),
            ("all-gather/verify", 3),
            ("nvls/verify", 4),
        ] {
            let step = ran.step(step);
            assert_eq!(
                (&step["status"], &step["outputs"]["hosts"]),
                (&json!("pass"), &json!(hosts))
            );
        }
        let outputs = &ran.json()["outputs"];
        assert_eq!(
            (&outputs["good_list"], &outputs["bad_list"]),
            (&json!("n-0,n-1,n-3"), &json!(bad))
        );
    }
}

#[test]
fn a_node_that_spoils_only_nvlink_is_bad_and_only_a_split_clears_its_clique() {
    // A node without IMEX is named at once, so the rest of its clique never runs a job of its own.
    for (kind, good, split) in [
        ("slow_nvlink, factor: 0.6", "n-0,n-1,n-2,n-4,n-5", "fail"),
        ("imex_down", "n-0,n-1,n-2", "skipped"),
    ] {
        let nodes = format!(
            "cluster: 1\nnodes: [{{ name: n, count: 6, type: nvl72-gb200-ib, nodes_per_clique: 3 }}]\n\
             faults: [{{ node: n-3, kind: {kind} }}]"
        );
        let ran = rehearse("all", &nodes, &["tests=[]"]).exited(1);
        assert_eq!(ran.step("nvls")["status"], "fail");
        let outputs = &ran.json()["outputs"];
        assert_eq!(
            (&outputs["good_list"], &outputs["bad_list"]),
            (&json!(good), &json!("n-3")),
            "{kind}"
        );
        assert_eq!(ran.step("split-nvls")["status"], split);
    }
}

#[test]
fn a_job_that_ran_is_judged_although_another_types_job_could_not_start() {
    let nodes = "cluster: 1\n\
        nodes: [{ name: n, count: 2, type: hgx-h100-ib }, { name: b, count: 2, type: BM.GPU.B200.8 }]\n\
        faults: [{ node: b-0, kind: unschedulable }, { node: n-1, kind: wrong_results }]";
    let ran = rehearse("all", nodes, &["tests=[]"]).exited(1);
    assert_eq!(ran.step("nccl/launch")["reason"], "unschedulable");
    assert_eq!(ran.step("nccl/verify")["reason"], "wrong_results");
}
