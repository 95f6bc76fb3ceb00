//! What `nccl.verify` says of each node: whether it was tested, and whether it is at fault.

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox};

/// An all-reduce at 328 GB/s on two GB200 nodes over EFA, which was never measured.
const HEALTHY: &str = include_str!("../nccl/synthetic-gb200-efa.log");

fn verify(log: &str, hardware: &str) -> Ran {
    let launch = json!({
        "log": "a.log", "nodes": ["pod-0", "pod-1"], "ranks": 8, "hosts": 2,
        "collective": "all_reduce", "hardware": hardware, "exit_code": 0,
    });
    let with = json!({"job": {"launches": [launch]}, "transport": "net"});
    let workflow =
        json!({"flow": 1, "name": "w", "steps": {"verify": {"uses": "nccl.verify", "with": with}}});
    let sandbox = Sandbox::with_file("a.log", log);
    sandbox.write("w.yaml", workflow.to_string());
    sandbox.flow(&["run", "w.yaml", "-o", "json"])
}

/// The run, broken off on `pod-1` by this warning.
fn broken_by(warning: &str) -> String {
    let start = &HEALTHY[..HEALTHY.find("# Out of").unwrap()];
    format!(
        "{start}pod-1:60:110 [0] init.cc:1 NCCL WARN {warning}\n\
         pod-1: Test NCCL failure common.cu:9 'unhandled system error / '\n"
    )
}

fn tested(ran: &Ran) -> Value {
    ran.json()["coverage"]["tested"].clone()
}

#[test]
fn a_node_is_tested_only_if_its_bandwidth_was_judged() {
    let gb200 = "p6e-gb200.36xlarge";
    let both = json!(2);
    assert_eq!(tested(&verify(HEALTHY, gb200).exited(0)), both);
    let on_tcp = HEALTHY.replace("Libfabric/0/GDRDMA", "Socket/0");
    assert_eq!(tested(&verify(&on_tcp, gb200).exited(1)), both);
    for (log, hardware, code) in [
        (broken_by("Failed to initialize any NET plugin"), gb200, 1),
        (HEALTHY.replace("NVIDIA GB200", "NVIDIA X1"), "new", 3),
        (HEALTHY.replace("NCCL INFO", ""), gb200, 3),
    ] {
        let ran = verify(&log, hardware).exited(code);
        assert_ne!(tested(&ran), both, "{log}");
    }
}

#[test]
fn only_evidence_about_hardware_blames_a_node() {
    for (warning, bad) in [
        ("Cuda failure 'uncorrectable ECC error encountered'", true),
        ("Cuda failure 800 'operation not permitted'", false),
        ("Failed to initialize any NET plugin", false),
        (
            "Error: failed to extend /dev/shm/nccl-AbC to 9 bytes",
            false,
        ),
        ("Duplicate GPU detected : rank 4 and rank 5", false),
        ("something that no list knows", false),
    ] {
        let ran = verify(&broken_by(warning), "p6e-gb200.36xlarge").exited(1);
        let want = &["pod-1"][..usize::from(bad)];
        assert_eq!(ran.step("verify")["outputs"]["bad"], json!(want));
        let node = &ran.json()["findings"][0]["node"];
        assert_eq!(node.as_str(), want.first().copied(), "{warning}");
    }
}

#[test]
fn an_abort_of_open_mpi_is_named() {
    let log = "Two mutually-exclusive MCA variables were specified.  This can result\n\
               [pod-0:7] *** An error occurred in MPI_Allgather\n";
    let ran = verify(log, "p6e-gb200.36xlarge").exited(4);
    assert_eq!(ran.step("verify")["reason"], "launcher_error");
    ran.says("OMPI_MCA_btl_tcp_if_exclude");
}

#[test]
fn a_hyperpod_node_is_held_to_the_figures_of_its_instance_type() {
    let ran = verify(HEALTHY, "ml.p6e-gb200.36xlarge").exited(0);
    let step = ran.step("verify");
    assert_eq!(step["status"], "pass");
    assert_eq!(step["outputs"]["expected_busbw"], 322.0);
}
