//! Healthy clusters.

use serde_json::json;

use super::{GB200, because, cluster, rehearse, rehearse_in, untested};
use crate::sandbox::Sandbox;

#[test]
fn each_playbook_passes_on_its_shipped_cluster() {
    for (playbook, cluster, step, transport) in [
        ("gb200-eks", "gb200-pair", "net/verify", "efa"),
        ("h100-eks", "h100-pair", "net/verify", "efa"),
        ("h100-gke", "h100-gke-pair", "net/verify", "tcpxo"),
        ("b200", "b200-pair", "net/verify", "roce"),
        ("gb200", "gb200-racks", "net/verify", "ib"),
        ("nccl", "gb200-pair", "nvls/verify", "nvlink-multinode"),
    ] {
        let ran = Sandbox::new()
            .flow(&["run", playbook, "--rehearse", cluster, "-o", "json"])
            .exited(0);
        assert_eq!(
            (&ran.json()["status"], &ran.json()["simulated"]),
            (&json!("pass"), &json!(true))
        );
        assert_eq!(
            ran.step(step)["outputs"]["transport"],
            transport,
            "{playbook}"
        );
    }
}

#[test]
fn nccl_detects_each_platform_as_a_trainjob_and_as_a_plain_job() {
    for (hardware, service) in [
        ("p6-b200.48xlarge", "eks"),
        ("a4x-highgpu-4g", "gke"),
        ("Standard_ND96isr_H100_v5", "aks"),
        ("BM.GPU.GB200.4", "oke"),
        ("hgx-h100-ib", "any"),
    ] {
        for (workload, pods_a_leg) in [("workload=trainjob", 3), ("workload=job", 2)] {
            let ran = rehearse(&cluster(hardware, 2, ""), &["nccl", "--set", workload]).exited(0);
            assert_eq!(ran.step("nodes")["outputs"]["service"], service);
            let legs = if ran.step("nvls")["status"] == "pass" {
                3
            } else {
                2
            };
            let probes = if service == "oke" { 2 } else { 0 };
            assert_eq!(
                ran.json()["tasks"],
                legs * pods_a_leg + probes,
                "{hardware} {workload}"
            );
        }
    }
}

#[test]
fn nccl_tests_each_type_of_a_mixed_cluster() {
    let mixed = format!(
        "nodes: [{{name: a, count: 2, type: {GB200}}}, {{name: b, count: 3, type: p5.48xlarge}}]"
    );
    let ran = rehearse(&mixed, &["nccl"]).exited(0);
    assert_eq!(ran.step("all-gather/launch")["outputs"]["gpus"], 32);
    assert_eq!(ran.step("nvls/launch")["outputs"]["gpus"], 8);
}

#[test]
fn every_clique_is_tested_and_a_node_alone_in_one_is_not_passed() {
    let ran = rehearse(
        &format!("nodes: [{{name: gpu, count: 5, type: {GB200}, nodes_per_clique: 2}}]"),
        &["gb200-eks"],
    )
    .exited(3);
    assert_eq!(
        ran.step("nvls/verify")["outputs"]["runs"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(untested(&ran), "gpu-4=alone_in_clique");
}

#[test]
fn gb200_nodes_without_a_clique_do_not_skip_the_nvlink_leg() {
    let unlabelled = format!(
        "nodes: [{{name: gpu, count: 2, type: {GB200}, labels: {{nvidia.com/gpu.clique: null}}}}]"
    );
    because(
        &rehearse(&unlabelled, &["nccl"]).exited(3),
        "nvls/launch",
        "no_clique",
        "gpu-0",
    );
}

#[test]
fn the_other_collectives_run_with_their_sizes() {
    for collective in ["reduce_scatter", "alltoall"] {
        let with =
            format!("collective: {collective}\n          min_bytes: 1G\n          defer_verdict");
        let ran = rehearse_in(
            &super::with_edited_all_reduce("h100-gke", "defer_verdict", &with),
            &cluster("a3-megagpu-8g", 2, ""),
            &["w.yaml", "--set", "max_bytes=8G"],
        )
        .exited(0);
        let outputs = &ran.step("net/verify")["outputs"];
        assert_eq!(
            (&outputs["collective"], &outputs["rows"]),
            (&json!(collective), &json!(4))
        );
    }
}

#[test]
fn a_plan_is_the_same_each_time_and_starts_nothing() {
    let sandbox = Sandbox::new();
    let plan = || {
        sandbox
            .flow(&[
                "plan",
                "nccl",
                "--rehearse",
                "gb200-pair",
                "--set",
                "workload=job",
            ])
            .exited(0)
            .stdout
    };
    assert_eq!(plan(), plan());
    assert!(plan().contains("gb200-1") && !sandbox.path("state/runs").exists());
}
