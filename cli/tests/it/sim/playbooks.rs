//! The playbooks that simulate.

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn the_plan_shows_what_tapering_saves_and_costs() {
    let plan = |least: &str| {
        Sandbox::new().flow(&[
            "run",
            "fattree-plan",
            "-o",
            "json",
            "--set",
            "nodes=192",
            "--set",
            "end_ns=50000",
            "--set",
            least,
        ])
    };
    let report = plan("min_load=0.25").exited(0).json();
    let choices = report["outputs"]["choices"].as_array().unwrap();
    let [adaptive, fixed, tapered, _] = &choices[..] else {
        panic!("{choices:?}")
    };
    assert_eq!(
        (&tapered["tapering"], &fixed["routing"]),
        (&3.into(), &"dmodk".into())
    );
    assert_eq!(
        (&adaptive["switches"], &tapered["switches"]),
        (&10.into(), &5.into())
    );
    assert!(number(&adaptive["delivered_load"]) > number(&fixed["delivered_load"]));
    assert!(number(&adaptive["delivered_load"]) > 1.5 * number(&tapered["delivered_load"]));
    plan("min_load=0.9").exited(1).says("the best choice");
}

fn predict_and_measure(faults: &str, flags: &[&str]) -> Ran {
    let cluster = format!(
        "cluster: 1\nnodes: [{{name: h100, count: 8, type: hgx-h100-ib}}]\nfabric: {{nodes_per_leaf: 4}}\nfaults: [{faults}]"
    );
    let sandbox = Sandbox::with_file("cluster.yaml", cluster);
    let fabric = "switch_radix: 8\nterminals: 8\nnum_rails: 2\npacket_size: 4096\nchunk_size: 4096\nlink_bandwidth: 50\ncn_bandwidth: 50";
    sandbox.write("slow.yaml", format!("{fabric}\nslowed: [S_1_2=0.125]"));
    sandbox.flow(
        &[
            &[
                "run",
                "predict-and-measure",
                "--rehearse",
                "cluster.yaml",
                "-o",
                "json",
            ],
            flags,
        ]
        .concat(),
    )
}

const SLOW_SWITCH: &str = "{kind: slow_switch, switch: leaf-1, factor: 0.5}";

#[test]
fn a_healthy_cluster_meets_its_prediction_and_a_slow_switch_does_not() {
    let healthy = predict_and_measure("", &[]).exited(0).json();
    // Eight NICs of 50 GB/s, less what headers and NCCL take.
    assert!(
        (355.0..368.0).contains(&number(&healthy["outputs"]["predicted_busbw"])),
        "{healthy}"
    );
    let slow = predict_and_measure(SLOW_SWITCH, &[]).exited(1);
    assert_eq!(
        (
            &slow.step("predict")["status"],
            &slow.step("measure/verify")["status"]
        ),
        (&"pass".into(), &"fail".into())
    );
}

#[test]
fn the_prediction_follows_the_config() {
    // A leaf's four uplinks, at an eighth of their speed, carry half of what a ring needs.
    predict_and_measure(SLOW_SWITCH, &["--set", "config=slow.yaml"]).exited(0);
    predict_and_measure("", &["--set", "config=slow.yaml"]).exited(1);
}

#[test]
fn the_prediction_follows_the_real_cabling_and_the_order_of_the_nodes() {
    let predicted = |leaves: &str| {
        let cluster = "cluster: 1\nnodes: [{name: h100, count: 8, type: hgx-h100-ib}]";
        let sandbox = Sandbox::with_file("cluster.yaml", cluster);
        sandbox.write("leaves.yaml", format!("switches: 1\nleaves: {leaves}"));
        let line = "run predict-and-measure --rehearse cluster.yaml -o json --set switches=leaves.yaml --set tapering=2";
        let ran = sandbox.flow(&line.split(' ').collect::<Vec<_>>());
        number(&ran.step("predict")["outputs"]["collective"]["busbw"])
    };
    // Where neighbours are on different leaves, every hop of the ring crosses the uplinks.
    let in_order = predicted("{a: ['h100-[0-3]'], b: ['h100-[4-7]']}");
    let alternating = predicted("{a: ['h100-[0,2,4,6]'], b: ['h100-[1,3,5,7]']}");
    assert!(
        (alternating / in_order - 0.5).abs() < 0.01,
        "{alternating} {in_order}"
    );
}

#[test]
fn nodes_without_rdma_devices_are_still_predicted_and_measured() {
    let cluster = "cluster: 1\nnodes: [{name: mega, count: 4, type: a3-megagpu-8g}]";
    Sandbox::with_file("cluster.yaml", cluster)
        .flow(&["run", "predict-and-measure", "--rehearse", "cluster.yaml"])
        .exited(0);
}
