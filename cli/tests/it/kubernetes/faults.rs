//! Each fault gives its exit code, and a message that names its cause.

use super::{GB200, because, cluster, edited, rehearse, rehearse_in};

#[test]
fn each_fault_is_named() {
    for (fault, code, step, reason, text) in [
        ("nvreg_unset", 1, "net/nvreg", "nvreg_unset", "gpu-1"),
        (
            "nvreg_unreadable",
            4,
            "net/nvreg",
            "nvreg_unreadable",
            "undetermined",
        ),
        ("old_driver", 1, "net/nvreg", "old_driver", "too old"),
        (
            "socket_fallback",
            1,
            "net/verify",
            "socket_fallback",
            "gpu-1",
        ),
        ("imex_down", 1, "nvls/verify", "imex_down", "IMEX"),
        (
            "image_pull",
            4,
            "nvls/launch",
            "image_pull",
            "cannot pull the image",
        ),
        (
            "unschedulable",
            4,
            "net/launch",
            "unschedulable",
            "cannot be scheduled",
        ),
        ("hang", 4, "net/launch", "hang", "printed nothing for 10m"),
        ("wrong_results", 1, "net/verify", "wrong_results", "corrupt"),
        ("cordoned", 3, "nodes", "too_few_nodes", "gpu-1 (cordoned)"),
        ("busy", 3, "nodes", "too_few_nodes", "gpu-1 (busy)"),
        (
            "gpu_missing",
            1,
            "net/launch",
            "gpus_missing",
            "gpu-1 offers 3",
        ),
    ] {
        let ran = rehearse(
            &cluster(GB200, 2, &format!("{{kind: {fault}, node: gpu-1}}")),
            &["gb200-eks"],
        )
        .exited(code);
        because(&ran, step, reason, text);
        assert_eq!(ran.json()["cleanup"], "clean", "{fault}");
    }
}

#[test]
fn pods_that_cannot_start_do_not_wait_out_the_timeout() {
    for fault in ["{kind: image_pull}", "{kind: unschedulable}"] {
        let ran = rehearse(&cluster("p5.48xlarge", 2, fault), &["h100-eks"]).exited(4);
        assert!(
            ran.json()["cluster_time_s"].as_f64().unwrap() < 60.0,
            "{fault}"
        );
    }
}

#[test]
fn the_driver_flag_blocks_only_the_network_leg_and_lists_every_node() {
    let faults = "{kind: nvreg_unset, node: gpu-0}, {kind: nvreg_unset, node: gpu-2}, {kind: nvreg_unreadable, node: gpu-3}";
    let ran = rehearse(&cluster(GB200, 4, faults), &["gb200-eks"]).exited(1);
    because(&ran, "net/nvreg", "nvreg_unset", "gpu-0, gpu-2");
    ran.says("gpu-3 (nvreg unreadable)")
        .says("kernelModuleConfig");
    assert_eq!(
        [
            &ran.step("net/launch")["status"],
            &ran.step("nvls")["status"]
        ],
        ["blocked", "pass"]
    );
}

#[test]
fn on_a_driver_that_ignores_the_flag_it_is_not_offered_as_the_fix() {
    let ran = rehearse(
        &format!("nodes: [{{name: gpu, count: 2, type: {GB200}, driver: '595.45.04'}}]"),
        &["gb200-eks"],
    )
    .exited(1);
    because(&ran, "net/nvreg", "nvreg_ineffective", "cannot help");
    assert!(!ran.stdout.contains("kernelModuleConfig"));
}

#[test]
fn a_failed_benchmark_fails_its_launch_unless_the_verdict_is_deferred() {
    let sandbox = edited("gb200-eks", "defer_verdict: true", "");
    let ran = rehearse_in(
        &sandbox,
        &cluster(GB200, 2, "{kind: imex_down}"),
        &["w.yaml"],
    )
    .exited(1);
    because(&ran, "nvls/launch", "imex_down", "exited with code");
}

#[test]
fn a_weak_nic_that_an_all_reduce_hides_fails_the_all_gather() {
    let ran = rehearse(
        &cluster(
            "hgx-h100-ib",
            2,
            "{kind: slow_nic, node: gpu-1, device: mlx5_3, factor: 0.7}",
        ),
        &["nccl"],
    )
    .exited(1);
    assert_eq!(
        [
            &ran.step("all-reduce")["status"],
            &ran.step("all-gather")["status"]
        ],
        ["pass", "fail"]
    );
}

#[test]
fn waiting_for_a_busy_node_is_bounded_by_the_queue_timeout_alone() {
    let busy = cluster("p5.48xlarge", 2, "{kind: busy, node: gpu-1}");
    let sandbox = super::with_edited_all_reduce("h100-eks", "timeout: 30m", "timeout: 5m");
    let ran = rehearse_in(&sandbox, &busy, &["w.yaml", "--include-busy"]).exited(0);
    assert!(ran.json()["cluster_time_s"].as_f64().unwrap() > 1800.0);

    sandbox.write("flow.toml", "[targets.brief]\nqueue_timeout = '10m'");
    let ran = rehearse_in(
        &sandbox,
        &busy,
        &["w.yaml", "--include-busy", "--target", "brief"],
    )
    .exited(4);
    because(&ran, "net/launch", "queue_timeout", "10m");
}

/// The playbooks that choose their NCCL legs, with what each needs to pass on EFA.
const NCCL_AND_ALL: [&[&str]; 2] = [
    &["nccl"],
    &[
        "all",
        "--set",
        "tools_image=registry.example/perftest-efa:1",
    ],
];

#[test]
fn nvlink_that_is_asked_for_or_implied_is_never_skipped() {
    let h100 = cluster("p5.48xlarge", 2, "");
    let unlabelled = format!(
        "nodes: [{{name: gpu, count: 2, type: {GB200}, labels: {{nvidia.com/gpu.clique: null, node.kubernetes.io/instance-type: null}}}}]"
    );
    for playbook in NCCL_AND_ALL {
        rehearse(&h100, playbook).exited(0);
        let asked = rehearse(&h100, &[playbook, &["--set", "nvls_min=800"]].concat()).exited(3);
        because(&asked, "nvls/launch", "no_nvlink", "p5.48xlarge");
        let implied = rehearse(&unlabelled, playbook).exited(3);
        because(&implied, "nvls/launch", "no_clique", "gpu-0");
    }
}

#[test]
fn the_driver_flag_is_checked_on_the_gb200_nodes_of_a_mixed_fleet() {
    let fleet = |node| {
        format!(
            "nodes: [{{name: a, count: 2, type: p5.48xlarge}}, {{name: g, count: 2, type: {GB200}}}]\nfaults: [{{kind: nvreg_unreadable, node: {node}}}]"
        )
    };
    for playbook in NCCL_AND_ALL {
        let ran = rehearse(&fleet("g-1"), playbook).exited(4);
        because(&ran, "nvreg", "nvreg_unreadable", "g-1");
        rehearse(&fleet("a-1"), playbook).exited(0);
    }
}

#[test]
fn a_named_step_that_is_skipped_does_not_pass() {
    let h100 = cluster("p5.48xlarge", 2, "");
    for only in ["nvls", "nvls/verify", "all-reduce,nvls"] {
        let ran = rehearse(&h100, &["nccl", "--only", only]).exited(3);
        assert_eq!(ran.json()["reason"], "named_step_skipped", "{only}");
    }
    rehearse(&h100, &["nccl", "--only", "all-reduce"]).exited(0);
}

#[test]
fn a_negative_floor_starts_nothing() {
    for (playbook, floor) in [("gb200-eks", "net_min=-5"), ("nccl", "nvls_min=-5")] {
        rehearse(&cluster(GB200, 2, ""), &[playbook, "--set", floor])
            .exited(2)
            .says("out of range");
    }
}
