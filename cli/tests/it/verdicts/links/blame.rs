//! Hardware is blamed only on evidence about hardware, and agreement is not health.

use serde_json::json;

use super::untyped;
use crate::links::{blamed, cluster, cluster_of, rehearse};

const H100: &str = "hgx-h100-ib";

#[test]
fn healthy_nodes_of_two_unnamed_models_pass_side_by_side() {
    for (playbook, many, few) in [
        ("networking", "BM.GPU.H100.8", H100),
        ("networking", H100, "BM.GPU.H100.8"),
        ("net-checks", "p5e.48xlarge", "p5en.48xlarge"),
    ] {
        let ran = untyped(playbook, &[("a", 3, many), ("b", 2, few)], "").exited(0);
        assert_eq!(ran.json()["outputs"]["good_list"], "a-0,a-1,a-2,b-0,b-1");
    }
}

#[test]
fn a_node_with_no_rdma_at_all_is_neither_good_nor_bad() {
    let ran = untyped(
        "net-checks",
        &[("a", 2, H100), ("b", 1, "a3-megagpu-8g")],
        "",
    )
    .exited(3);
    let outputs = &ran.json()["outputs"];
    assert_eq!(
        (&outputs["good_list"], &outputs["bad_list"]),
        (&json!("a-0,a-1"), &json!(""))
    );
}

#[test]
fn a_fault_in_either_of_two_models_is_still_named() {
    let faults =
        "{kind: nic_down, node: a-1, device: mlx5_9}, {kind: nic_down, node: b-0, device: mlx5_2}";
    let ran = untyped(
        "net-checks",
        &[("a", 3, "BM.GPU.H100.8"), ("b", 1, H100)],
        faults,
    )
    .exited(1);
    assert_eq!(blamed(&ran), ["fail nic a-1 mlx5_9", "fail nic b-0 mlx5_2"]);
}

#[test]
fn one_whole_node_overrules_a_majority_that_lacks_parts() {
    let half = |node| {
        (4..8).map(move |nic| format!("{{kind: nic_down, node: n-{node}, device: mlx5_{nic}}}"))
    };
    let nics = (0..3).flat_map(half).collect::<Vec<_>>().join(", ");
    let gpus = [0, 1, 2]
        .map(|node| format!("{{kind: gpu_missing, node: n-{node}}}"))
        .join(", ");
    for faults in [nics, gpus] {
        let ran = untyped("net-checks", &[("n", 4, H100)], &faults).exited(1);
        assert_eq!(ran.json()["outputs"]["bad_list"], "n-0,n-1,n-2", "{faults}");
    }
}

#[test]
fn the_ports_that_manage_nvlink_are_never_rails() {
    let ran = untyped("networking", &[("n", 2, "BM.GPU.B200.8")], "").exited(0);
    let others = &ran.step("nics")["outputs"]["nodes"][0]["other_ports"];
    assert!(
        others.as_array().unwrap().contains(&json!("ibp5s0f3")),
        "{others}"
    );

    let dead = |node| {
        (0..8).map(move |nic| format!("{{kind: nic_down, node: n-{node}, device: mlx5_{nic}}}"))
    };
    let faults = (0..2).flat_map(dead).collect::<Vec<_>>().join(", ");
    let ran = untyped("net-ping", &[("n", 2, "BM.GPU.B200.8")], &faults).exited(1);
    assert_eq!(blamed(&ran).len(), 16);
    assert_eq!(ran.step("ping")["outputs"]["rail"]["total"], 0);
}

#[test]
fn on_efa_the_default_image_is_not_launched_and_no_link_is_blamed() {
    let nodes = cluster_of("p5en.48xlarge", 3, "");
    let ran = rehearse("net-bandwidth", &nodes, &["tests=[rdma]"]).exited(3);
    let step = ran.step("rdma");
    assert_eq!(
        (&step["reason"], &step["outputs"]["rounds"]),
        (&json!("image_lacks_efa"), &json!(0))
    );
    assert_eq!(
        (blamed(&ran).len(), &ran.json()["outputs"]["bad"]),
        (0, &json!([]))
    );

    let on_slurm = cluster_of("p5en.48xlarge", 3, "scheduler: slurm");
    rehearse("net-bandwidth", &on_slurm, &["tests=[rdma]"]).exited(0);
}

#[test]
fn a_perftest_without_srd_is_the_fault_of_the_tool() {
    let nodes = cluster_of("p5en.48xlarge", 3, "");
    let ran = rehearse(
        "net-bandwidth",
        &nodes,
        &["tests=[rdma]", "tools_image=rdma-tools"],
    )
    .exited(4);
    assert_eq!(ran.step("rdma")["reason"], "tool_unfit");
    assert_eq!(ran.json()["outputs"]["bad"], json!([]));
    ran.says("built against libefa");
}

#[test]
fn a_device_that_a_pod_cannot_open_is_an_error_and_no_fault() {
    let rail = |device| json!({"rail": 0, "device": device, "port": 1, "state": "Active", "dead": false, "gbps": 400, "link_layer": "ib"});
    let inventory =
        |node, device| json!({"node": node, "pairing": "none", "rails": [rail(device)]});
    for (second, others, unproven) in [
        ("hidden", "mlx5_0", json!(["n-1"])),
        ("hidden", "hidden", json!(["n-0", "n-1", "n-2"])),
    ] {
        let inventory = [("n-0", others), ("n-1", second), ("n-2", others)]
            .map(|(node, device)| inventory(node, device));
        let workflow = json!({"flow": 1, "steps": {
            "nodes": {"uses": "cluster.nodes"},
            "ping": {"uses": "fabric.ping", "with": {"nodes": "${{ steps.nodes.outputs.selected }}", "inventory": inventory}},
        }});
        let sandbox = crate::sandbox::Sandbox::with_file("w.yaml", workflow.to_string());
        let ran = crate::links::rehearse_in(&sandbox, "w.yaml", &cluster(3, ""), &[]).exited(4);
        let step = ran.step("ping");
        assert_eq!(
            (
                &step["reason"],
                &step["outputs"]["bad"],
                &step["outputs"]["unproven"]
            ),
            (&json!("test_not_set_up"), &json!([]), &unproven)
        );
        ran.says("IB device hidden not found");
    }
}
