//! The `gpu` and `burn-in` playbooks, rehearsed on fleets whose nodes agree and are wrong.

use std::fs;

use crate::nodes::playbooks::findings;
use crate::sandbox::{Ran, Sandbox, repository};

const UNTYPED: &str = "labels: {node.kubernetes.io/instance-type: null}";

/// A type with one card and no links, as AWS's smallest G instances.
const ONE_CARD: &str = "hardware: 1
gpus: {count: 1, accelerator: l4, model: NVIDIA L4, memory_gib: 22}
gpu_links: {peak: 16, ring: 10, alltoall: 8}
nics: {count: 1, gbps: 25, fabric: other}
";

/// H100s that list 16 of their 18 NVLinks, and no inactive one.
const FEW_LINKS: &str = "hardware: 1
gpus: {count: 8, accelerator: h100, model: NVIDIA H100 80GB HBM3, memory_gib: 80}
gpu_links: {peak: 400, ring: 240, alltoall: 200}
nics: {count: 8, gbps: 400, fabric: ib}
";

fn rehearse(playbook: &str, nodes: &str, faults: &[String], settings: &[&str]) -> Ran {
    let cluster = format!(
        "cluster: 1\nnodes: [{nodes}]\nfaults: [{}]\n",
        faults.join(", ")
    );
    let sandbox = Sandbox::with_file("c.yaml", cluster);
    sandbox.write("hardware/card.yaml", ONE_CARD);
    sandbox.write("hardware/few.yaml", FEW_LINKS);
    // Types are looked up beside the workflow.
    let file = format!("{playbook}.yaml");
    sandbox.write(
        &file,
        fs::read(repository("workflows").join(&file)).unwrap(),
    );
    let mut arguments = vec!["run", &file, "--rehearse", "c.yaml", "-o", "json"];
    arguments.extend(settings.iter().flat_map(|setting| ["--set", setting]));
    sandbox.flow(&arguments)
}

fn nodes(count: u32, hardware: &str, labels: &str) -> String {
    format!("{{name: n, count: {count}, type: {hardware}, {labels}}}")
}

/// The same fault in some GPUs of each of some nodes.
fn faults(kind: &str, nodes: impl IntoIterator<Item = u32>, gpus: &[u32]) -> Vec<String> {
    let of_node = |node| {
        gpus.iter()
            .map(move |gpu| format!("{{kind: {kind}, node: n-{node}, device: gpu{gpu}}}"))
    };
    nodes.into_iter().flat_map(of_node).collect()
}

#[test]
fn seven_gpus_never_pass_however_many_nodes_have_seven() {
    let fleet = nodes(5, "hgx-h100-ib", UNTYPED);
    for playbook in ["gpu", "burn-in"] {
        let most = rehearse(playbook, &fleet, &faults("gpu_missing", 0..4, &[7]), &[]).exited(1);
        assert_eq!(
            most.json()["outputs"]["bad_list"],
            "n-0,n-1,n-2,n-3",
            "{playbook}"
        );
    }
    let all = faults("gpu_missing", 0..5, &[7]);
    let outputs = rehearse("gpu", &fleet, &all, &[]).exited(3).json()["outputs"].clone();
    assert_eq!([&outputs["good_list"], &outputs["bad_list"]], ["", ""]);
    rehearse("gpu", &fleet, &all, &["gpus=7"]).exited(0);
    rehearse("gpu", &fleet, &[], &[]).exited(0);
}

#[test]
fn fewer_nvlinks_and_less_bandwidth_fail_beside_one_better_peer() {
    let fleet = format!(
        "{}, {{name: whole, type: hgx-h100-ib, {UNTYPED}}}",
        nodes(3, "few", UNTYPED)
    );
    for (playbook, setting, reason) in [
        ("gpu", "skip=[]", "nvlink_down"),
        ("burn-in", "skip=[nvlink]", "slow_node"),
    ] {
        let ran = rehearse(playbook, &fleet, &[], &[setting]).exited(1);
        assert_eq!(ran.json()["outputs"]["bad_list"], "n-0,n-1,n-2");
        assert!(findings(&ran).iter().any(|found| found.ends_with(reason)));
    }
}

#[test]
fn a_healthy_b200_is_measured_at_8_gib_and_does_not_warn() {
    let cluster = format!(
        "cluster: 1\nnodes: [{}]\n",
        nodes(2, "p6-b200.48xlarge", "")
    );
    let sandbox = Sandbox::with_file("c.yaml", cluster);
    sandbox
        .flow(&["run", "burn-in", "--rehearse", "c.yaml", "--strict"])
        .exited(0);
    assert!(sandbox.stored().contains(&format!(" {} ", 8_u64 << 30)));
}

#[test]
fn half_of_the_gpus_is_a_fault_on_one_node_and_may_be_a_smaller_server_on_several() {
    let fleet = nodes(3, "hgx-h100-ib", UNTYPED);
    let half = |nodes| {
        rehearse(
            "gpu",
            &fleet,
            &faults("gpu_missing", nodes, &[4, 5, 6, 7]),
            &[],
        )
    };
    assert_eq!(half(0..1).exited(1).json()["outputs"]["bad_list"], "n-0");
    assert_eq!(
        findings(&half(0..2).exited(3)),
        [
            "unsupported n-0 - count_unproven",
            "unsupported n-1 - count_unproven"
        ]
    );
}

#[test]
fn eight_lanes_on_every_gpu_of_no_known_type_warn_and_the_load_lasts() {
    let narrow = faults("pcie_narrow", 0..2, &[0]);
    let run = |labels, faults: &[String], limits: &str| {
        rehearse(
            "burn-in",
            &nodes(2, "card", labels),
            faults,
            &["nics=false", limits],
        )
    };
    let wired = run(UNTYPED, &narrow, "limits={}").exited(0);
    assert_eq!(wired.step("diag")["status"], "warn");
    assert!(wired.json()["cluster_time_s"].as_f64().unwrap() >= 3600.0);
    assert_eq!(
        run(UNTYPED, &narrow[..1], "limits={}").exited(1).json()["outputs"]["bad_list"],
        "n-0"
    );
    run(UNTYPED, &narrow, "limits={pcie_width: 16}").exited(1);
    run("", &narrow, "limits={}").exited(1);
    assert_eq!(
        run("", &narrow, "limits={pcie_width: 8}")
            .exited(0)
            .step("diag")["status"],
        "pass"
    );
}

#[test]
fn a_fatal_pcie_error_without_an_xid_names_its_gpu() {
    for hardware in ["hgx-h100-ib", "Standard_ND96isr_MI300X_v5"] {
        let ran = rehearse(
            "gpu",
            &nodes(2, hardware, ""),
            &faults("pcie_fatal", [1], &[3]),
            &[],
        );
        assert_eq!(findings(&ran.exited(1)), ["fail n-1 gpu3 pcie_error"]);
    }
}

#[test]
fn burn_in_finds_a_flapping_nvlink_of_either_generation() {
    for hardware in ["hgx-h100-ib", "p6-b200.48xlarge"] {
        let ran = rehearse(
            "burn-in",
            &nodes(2, hardware, ""),
            &faults("nvlink_flapping", [1], &[2]),
            &[],
        )
        .exited(1);
        assert!(
            findings(&ran).contains(&"fail n-1 gpu2 errors_rose".to_owned()),
            "{hardware}"
        );
        assert_eq!(ran.json()["outputs"]["good_list"], "n-0");
    }
}

#[test]
fn a_threshold_that_nothing_is_held_against_is_an_error() {
    let h100 = nodes(2, "hgx-h100-ib", "");
    for settings in [
        ["skip=[ecc]", "limits={corrected_dram: 5}"],
        ["skip=[pcie]", "limits={pcie_width: 16}"],
        ["skip=[driver]", "min_driver=570"],
        ["skip=[nvlink]", "nvlinks=18"],
        ["skip=[xid]", "xid_window=48h"],
    ] {
        rehearse("gpu", &h100, &[], &settings)
            .exited(2)
            .says("which `skip` leaves out");
    }
    let amd = nodes(2, "Standard_ND96isr_MI300X_v5", "");
    for (fleet, setting) in [
        (&h100, "min_amd_driver=6.8"),
        (&h100, "limits={retired_pages: 5}"),
        (&amd, "min_driver=570"),
        (&amd, "nvlinks=18"),
    ] {
        let ran = rehearse("gpu", fleet, &[], &[setting]).exited(4);
        assert_eq!(findings(&ran), ["error - - limit_unused"], "{setting}");
    }
}
