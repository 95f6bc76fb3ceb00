//! The command line of `flow nccl`.

use std::fs::{self, File};

use super::SYNTHETIC;
use crate::sandbox::{Ran, Sandbox, repository, snapshot};

#[test]
fn a_pass_and_a_failure_show_their_evidence() {
    let sandbox = Sandbox::with_file("good.log", SYNTHETIC);
    let fallback = SYNTHETIC.replace(
        "0[0] [send] via NET/Libfabric/0/GDRDMA",
        "0[0] [send] via NET/Socket/0",
    );
    sandbox.write("bad.log", fallback);
    let judge = |log| {
        sandbox.flow(&[
            "nccl",
            log,
            "--transport",
            "net",
            "--hardware",
            "p6e-gb200.36xlarge",
        ])
    };
    let good = judge("good.log").exited(0).stdout;
    snapshot("nccl_socket_fallback", &judge("bad.log").exited(1).stdout);
    let manual = fs::read_to_string(repository("docs/checks/nccl.md")).unwrap();
    assert!(
        manual.contains(&good),
        "docs/checks/nccl.md must show:\n{good}"
    );
}

#[test]
fn each_status_has_its_exit_code() {
    let sandbox = Sandbox::with_file("a.log", SYNTHETIC);
    sandbox.write("cut.log", &SYNTHETIC[..SYNTHETIC.len() - 70]);
    sandbox.write("quiet.log", SYNTHETIC.replace("NCCL INFO", ""));
    sandbox.write("empty.log", "");
    for (arguments, status, code) in [
        ("a.log --min-busbw 328", "pass", 0),
        ("a.log --min-busbw 329", "fail", 1),
        ("a.log --expected-busbw 380", "warn", 0),
        ("a.log --expected-busbw 380 --strict", "warn", 1),
        ("a.log --transport nvls", "fail", 1),
        ("quiet.log --transport net", "unsupported", 3),
        ("cut.log", "error", 4),
        ("empty.log", "error", 4),
    ] {
        let arguments: Vec<&str> = ["nccl", "-o", "json"]
            .into_iter()
            .chain(arguments.split(' '))
            .collect();
        assert_eq!(
            sandbox.flow(&arguments).exited(code).json()["status"],
            status,
            "{arguments:?}"
        );
    }
}

#[test]
fn bad_arguments_are_refused_by_name() {
    let sandbox = Sandbox::with_file("a.log", SYNTHETIC);
    for (arguments, cause) in [
        ("missing.log", "cannot read missing.log"),
        (".", "is a directory"),
        ("a.log --hardware p5.48xlarg", "did you mean `p5.48xlarge`?"),
        ("a.log --hardware ours.yaml", "cannot read ours.yaml"),
        ("a.log --min-busbw nan", "expected a number"),
        ("a.log --min-busbw -1", "expected a number"),
        ("a.log --expected-busbw 0", "above 0"),
    ] {
        let arguments: Vec<&str> = ["nccl"].into_iter().chain(arguments.split(' ')).collect();
        sandbox.flow(&arguments).exited(2).says(cause);
    }
}

#[test]
fn a_dash_reads_standard_input() {
    let sandbox = Sandbox::with_file("a.log", SYNTHETIC);
    let mut command = sandbox.command(&["nccl", "-"]);
    command.stdin(File::open(sandbox.path("a.log")).unwrap());
    Ran::from(command.output().unwrap())
        .exited(0)
        .says("328.00 GB/s over EFA");
}

#[test]
fn the_manuals_own_hardware_type_is_found_by_name_and_by_path() {
    let manual = fs::read_to_string(repository("docs/reference/hardware.md")).unwrap();
    let example = manual
        .split("```yaml\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let sandbox = Sandbox::with_file("a.log", SYNTHETIC);
    sandbox.write("hardware/ours.yaml", example);
    for hardware in ["ours", "hardware/ours.yaml"] {
        let report = sandbox
            .flow(&["nccl", "a.log", "--hardware", hardware, "-o", "json"])
            .json();
        assert_eq!(report["runs"][0]["ceiling_busbw"], 350.0);
    }
    sandbox.write("hardware/ours.yaml", example.replace("gbps", "gpbs"));
    sandbox
        .flow(&["nccl", "a.log", "--hardware", "ours"])
        .exited(2)
        .says("ours.yaml:5:");
}

#[test]
fn inspect_names_the_command_for_a_log_of_nccl() {
    let sandbox = Sandbox::with_file("a.log", SYNTHETIC);
    let said = sandbox.flow(&["inspect", "a.log"]).exited(3).stdout;
    assert!(said.contains("judge it with `flow nccl`"), "{said}");
}
