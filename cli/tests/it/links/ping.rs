use serde_json::json;

use super::{blamed, cluster, cluster_of, rehearse};

#[test]
fn rails_and_cross_rails_are_counted_apart_on_every_fabric() {
    for (hardware, nics) in [
        ("hgx-h100-ib", 8),
        ("a3-ultragpu-8g", 8),
        ("p4d.24xlarge", 4),
    ] {
        let outputs = rehearse("net-ping", &cluster_of(hardware, 4, ""), &[])
            .exited(0)
            .step("ping")["outputs"]
            .clone();
        let all = json!({"passed": 4 * nics, "total": 4 * nics});
        assert_eq!(
            (&outputs["rail"], &outputs["cross_rail"]),
            (&all, &all),
            "{hardware}"
        );
    }
}

#[test]
fn a_dead_nic_fails_the_run_and_the_other_nics_are_still_pinged() {
    let ran = rehearse(
        "net-ping",
        &cluster(4, "faults: [{ kind: nic_down, node: n-1, device: mlx5_3 }]"),
        &[],
    )
    .exited(1);
    assert_eq!(blamed(&ran), ["fail nic n-1 mlx5_3"]);
    let coverage = &ran.step("ping")["outputs"]["coverage"];
    assert_eq!(coverage["nics"], json!({"expected": 32, "tested": 31}));
    assert_eq!(
        coverage["untested"],
        json!([{"node": "n-1", "device": "mlx5_3", "reason": "nic_down"}])
    );
}

#[test]
fn a_rail_only_fabric_passes_only_if_it_is_declared() {
    let cluster = cluster(4, "fabric: { layout: rail, rail_only: true }");
    assert_eq!(
        rehearse("net-ping", &cluster, &["rail_only=true"])
            .exited(0)
            .json()["status"],
        "pass"
    );
    let undeclared = rehearse("net-ping", &cluster, &[]).exited(3);
    assert_eq!(undeclared.step("ping")["reason"], "rail_only_assumed");
    let outputs = &undeclared.json()["outputs"];
    assert_eq!(
        (&outputs["good"], &outputs["bad"]),
        (&json!([]), &json!([]))
    );
    assert_eq!(
        blamed(&rehearse("net-ping", &cluster, &["rail_only=false"]).exited(1)),
        ["fail link"]
    );
}

#[test]
fn a_wrong_gid_fails_after_three_tries_and_blames_no_nic() {
    let ran = rehearse(
        "net-ping",
        &cluster_of("a3-ultragpu-8g", 3, ""),
        &["gid_index=0"],
    )
    .exited(1);
    assert_eq!(blamed(&ran), ["fail link"]);
    assert_eq!(ran.step("ping")["outputs"]["failures"][0]["attempt"], 3);
    ran.says("check the GID index");
}
