//! One bad node is caught and named, and does not keep the others from being tested.

use std::collections::BTreeSet;

use super::{GB200, because, cluster, rehearse, untested};
use crate::sandbox::Ran;

/// The nodes that the report's failures name.
fn blamed(ran: &Ran) -> BTreeSet<String> {
    let report = ran.json();
    let findings = report["findings"].as_array().unwrap().iter();
    let failures = findings.filter(|finding| finding["status"] == "fail");
    failures
        .filter_map(|finding| Some(finding["node"].as_str()?.to_owned()))
        .collect()
}

const PLAYBOOKS: [(&str, &str); 8] = [
    ("gb200-eks", GB200),
    ("gb200", "nvl72-gb200-ib"),
    ("h100-eks", "p5.48xlarge"),
    ("h100-gke", "a3-megagpu-8g"),
    ("b200", "p6-b200.48xlarge"),
    ("b200", "a4-highgpu-8g"),
    ("nccl", "hgx-h100-ib"),
    ("nccl", GB200),
];

const SLOW: &str = "{kind: slow_nic, node: gpu-1, factor: 0.65}";

#[test]
fn every_nccl_playbook_fails_a_pair_with_one_node_at_65_percent() {
    for (playbook, hardware) in PLAYBOOKS
        .into_iter()
        .chain([("predict-and-measure", "hgx-h100-ib")])
    {
        rehearse(&cluster(hardware, 2, ""), &[playbook]).exited(0);
        let ran = rehearse(&cluster(hardware, 2, SLOW), &[playbook]).exited(1);
        assert!(!blamed(&ran).contains("gpu-0"), "{playbook}");
    }
}

#[test]
fn among_three_nodes_or_more_the_slow_one_is_named() {
    for (playbook, hardware) in PLAYBOOKS {
        for count in [3, 6] {
            let ran = rehearse(&cluster(hardware, count, SLOW), &[playbook]).exited(1);
            assert_eq!(
                blamed(&ran),
                ["gpu-1".to_owned()].into(),
                "{playbook} on {count}"
            );
        }
    }
}

#[test]
fn of_three_nodes_the_bad_one_is_named_wherever_it_stands() {
    for kind in ["slow_nic, factor: 0.65", "wrong_results", "hang"] {
        for node in ["gpu-0", "gpu-1", "gpu-2"] {
            let fault = format!("{{node: {node}, kind: {kind}}}");
            let ran = rehearse(&cluster(GB200, 3, &fault), &["gb200-eks"]).exited(1);
            assert_eq!(blamed(&ran), [node.to_owned()].into(), "{fault}");
        }
    }
}

#[test]
fn one_visit_to_72_nodes_finds_a_missing_flag_a_missing_gpu_and_a_slow_node() {
    let faults = "{kind: nvreg_unset, node: gpu-40}, {kind: gpu_missing, node: gpu-7}, {kind: slow_nic, node: gpu-55, factor: 0.65}";
    let ran = rehearse(&cluster(GB200, 72, faults), &["gb200-eks"]).exited(1);
    assert_eq!(
        blamed(&ran),
        ["gpu-40", "gpu-7", "gpu-55"].map(str::to_owned).into()
    );
    assert_eq!(ran.step("net/launch")["outputs"]["workers"], 70);
    assert_eq!(ran.step("nvls/launch")["outputs"]["workers"], 71);
    assert_eq!(ran.step("nvls/verify")["status"], "pass");
}

#[test]
fn a_node_without_the_driver_flag_is_left_out_of_the_network_leg() {
    for (playbook, leg) in [
        ("gb200-eks", "net"),
        ("gb200", "net"),
        ("nccl", "all-gather"),
    ] {
        let ran = rehearse(
            &cluster(GB200, 5, "{kind: nvreg_unset, node: gpu-3}"),
            &[playbook],
        )
        .exited(1);
        let verify = ran.step(&format!("{leg}/verify"));
        assert_eq!(
            (&verify["status"], &verify["outputs"]["ranks"]),
            (&"pass".into(), &16.into()),
            "{playbook}"
        );
        assert_eq!(untested(&ran), "gpu-3=failed_earlier_check");
        assert_eq!(ran.step("split")["status"], "skipped");
    }
}

#[test]
fn a_node_that_spoils_only_nvlink_is_named_within_its_clique() {
    let racks = format!(
        "nodes: [{{name: gpu, count: 8, type: {GB200}, nodes_per_clique: 4}}]\n\
         faults: [{{kind: slow_nvlink, node: gpu-5, factor: 0.6}}]"
    );
    let ran = rehearse(&racks, &["gb200-eks"]).exited(1);
    assert_eq!(ran.step("net")["status"], "pass");
    assert_eq!(blamed(&ran), ["gpu-5".to_owned()].into());
}

#[test]
fn a_job_that_could_not_start_is_not_split() {
    let ran = rehearse(&cluster(GB200, 4, "{kind: unschedulable}"), &["gb200-eks"]).exited(4);
    because(&ran, "net/launch", "unschedulable", "cannot be scheduled");
    let statuses =
        ["net/verify", "split", "split-nvls"].map(|path| ran.step(path)["status"].clone());
    assert_eq!(statuses, ["blocked", "skipped", "skipped"]);
}

#[test]
fn a_product_name_that_no_rule_knows_hides_no_node() {
    let fleet = |labels: &str| {
        format!(
            "nodes: [{{name: a, count: 2, type: {GB200}}}, {{name: b, count: 2, type: {GB200}, labels: {{{labels}}}}}]"
        )
    };
    let ran = rehearse(
        &fleet("nvidia.com/gpu.product: NVIDIA-Graphics-Device"),
        &["gb200-eks"],
    )
    .exited(0);
    assert_eq!(ran.json()["coverage"]["tested"], 4);
    for product in ["NVIDIA-Graphics-Device", "NVIDIA-GB200-NVL"] {
        let labels =
            format!("nvidia.com/gpu.product: {product}, node.kubernetes.io/instance-type: null");
        let ran = rehearse(&fleet(&labels), &["gb200-eks"]).exited(3);
        assert_eq!(untested(&ran), "b-0=unknown_gpus b-1=unknown_gpus");
    }
}

#[test]
fn each_node_is_tested_as_its_own_service_asks() {
    let mixed = "nodes: [{name: aws, count: 2, type: p5.48xlarge}, {name: google, count: 2, type: a3-megagpu-8g}]";
    let ran = rehearse(mixed, &["h100-gke", "--nodes", "google-0,google-1"]).exited(0);
    assert_eq!(ran.step("net/verify")["outputs"]["transport"], "tcpxo");
    let ran = rehearse(mixed, &["h100-gke"]).exited(3);
    assert_eq!(untested(&ran), "aws-0=other_service aws-1=other_service");
    let ran = rehearse(mixed, &["nccl"]).exited(0);
    assert_eq!(ran.json()["coverage"]["tested"], 4);
}

#[test]
fn a_floor_for_a_leg_that_is_left_out_starts_nothing() {
    let pair = cluster(GB200, 2, "");
    for (playbook, only, floor) in [
        ("gb200-eks", "net", "nvls_min=800"),
        ("net-bandwidth", "tcp", "rdma_pass_gbps=90"),
    ] {
        rehearse(&pair, &[playbook, "--only", only, "--set", floor])
            .exited(2)
            .says("every step that would use it is left out");
    }
    rehearse(
        &pair,
        &[
            "gb200-eks",
            "--only",
            "net",
            "--set",
            "net_min=50",
            "--set",
            "nvls_min=500.0",
        ],
    )
    .exited(0);
    rehearse(
        &pair,
        &["burn-in", "--set", "nics=false", "--set", "max_errors=0"],
    )
    .exited(2);
}

#[test]
fn nodes_that_show_no_service_are_not_tested_as_their_neighbours_are() {
    let mixed = "nodes: [{name: aws, count: 2, type: p5.48xlarge}, {name: own, count: 2, type: hgx-h100-ib}]";
    assert_eq!(
        rehearse(mixed, &["nccl"]).exited(0).json()["coverage"]["tested"],
        4
    );
    assert_eq!(
        untested(&rehearse(mixed, &["h100-eks"]).exited(3)),
        "own-0=other_service own-1=other_service"
    );
}

#[test]
fn a_split_proves_no_node_good_against_a_floor_that_it_did_not_use() {
    let slow = cluster("hgx-h100-ib", 4, SLOW);
    let good = |floor| {
        rehearse(&slow, &["all", "--set", "tests=[tcp]", "--set", floor])
            .exited(1)
            .json()["outputs"]["good_list"]
            .clone()
    };
    assert_eq!(
        [good("net_min=0"), good("net_min=9999")],
        ["gpu-0,gpu-2,gpu-3", ""]
    );
}
