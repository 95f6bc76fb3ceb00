//! What the other commands do for a check folder.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{SCRATCH, add_check, findings, measurements, rehearse, site};
use crate::sandbox::{Ran, Sandbox, finish, repository, shared, signal};

#[test]
fn a_new_check_passes_its_tests_and_a_rehearsal_as_it_is_written() {
    let sandbox = Sandbox::new();
    sandbox
        .flow(&["init", "--check", "my-clock"])
        .exited(0)
        .says("site.my-clock");
    sandbox.flow(&["test"]).exited(0).says("4 passed, 0 failed");
    rehearse(&sandbox, "kubernetes", "", &["site.my-clock"]).exited(0);
    sandbox
        .flow(&["init", "--check", "my-clock"])
        .exited(2)
        .says("is there already");
    sandbox
        .flow(&["init", "--check", "../out"])
        .exited(2)
        .says("cannot name a check");

    let sample = "checks/my-clock/samples/slow-gpu.txt";
    sandbox.write(sample, sandbox.read(sample).replace("1590", "1979"));
    let failed = sandbox.flow(&["test", "checks/my-clock"]).exited(1);
    failed
        .says("expected fail, got pass")
        .says("expected 1590, got 1979");
    sandbox.write("checks/my-clock/samples/stray.txt", "");
    sandbox
        .flow(&["test"])
        .exited(2)
        .says("stray.txt would not be tested");
}

#[test]
fn every_shipped_check_has_samples_and_passes_its_tests() {
    let folder = repository("workflows/checks");
    let ran = Sandbox::new()
        .flow(&["test", folder.to_str().unwrap(), "-o", "json"])
        .exited(0);
    assert_eq!(ran.json()["untested"], json!([]));
    ran.says("sample h100-one-capped")
        .says("degraded power_limit");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn the_power_limit_is_read_from_real_output_of_nvidia_smi() {
    let sandbox = Sandbox::new();
    for (file, watts, code) in [
        ("h100-healthy", 700.0, 0),
        ("rtx4080-idle-no-ecc", 320.0, 1),
    ] {
        let one_gpu =
            fs::read_to_string(repository("workflows/hardware/hgx-h100-ib.yaml")).unwrap();
        sandbox.write(
            "hardware/one.yaml",
            one_gpu.replacen("count: 8", "count: 1", 1),
        );
        let file = shared(&format!("field/tools/nvidia-smi-query-{file}.csv"));
        let flags = [
            "inspect",
            "--check",
            "gpu.power_limit",
            "--hardware",
            "one",
            "-o",
            "json",
        ];
        let judged = sandbox
            .flow(&[&flags[..], &[file.to_str().unwrap()]].concat())
            .exited(code);
        assert_eq!(judged.json()["measurements"][0]["value"], watts);
    }
}

#[test]
fn saved_outputs_are_compared_with_each_other() {
    let sandbox = site();
    for (node, value) in [("a", 5.0), ("b", 4.0), ("c", 5.1)] {
        sandbox.write(
            node,
            json!({"metric": "scratch_write", "value": value}).to_string(),
        );
    }
    for check in ["site.scratch", "checks/scratch"] {
        let judged = sandbox.flow(&["inspect", "--check", check, "a", "b", "c", "-o", "json"]);
        assert_eq!(findings(&judged.exited(1).json()), ["b outlier"]);
    }
}

#[test]
fn a_check_has_a_manual_page_a_plan_rights_and_images() {
    let sandbox = site();
    let page = sandbox.flow(&["schema", "site.scratch"]).exited(0);
    page.says("Fails below 2.")
        .says("`path` (text, default `/scratch`)");
    let schema = sandbox.flow(&["schema", "check"]).exited(0).json();
    let file = flow_engine::document::load(&flow_engine::Source::new("check.yaml", SCRATCH));
    assert!(jsonschema::is_valid(&schema, &file.unwrap()));

    let plan = [
        "plan",
        "site.scratch",
        "--rehearse",
        "h100-pair",
        "--set",
        "path=a b;c",
    ];
    sandbox
        .flow(&plan)
        .exited(0)
        .says("PARAM_PATH")
        .says("a b;c");
    sandbox
        .flow(&["rbac", "site.gemm"])
        .exited(0)
        .says("pods/log");
    for playbook in [&["site.gemm"][..], &["gpu", "--set", "checks=site.gemm"]] {
        let images = sandbox.flow(&[&["images", "--rehearse", "h100-pair"], playbook].concat());
        images.exited(0).says("registry.example/gemm:1");
    }
}

#[test]
fn the_nearest_check_of_a_name_is_used() {
    let sandbox = site();
    sandbox.write("flow.toml", "");
    add_check(
        &sandbox,
        "near/checks/disk",
        &SCRATCH.replace("healthy: 5", "healthy: 50"),
    );
    for folder in ["near", "far"] {
        sandbox.write(
            &format!("{folder}/w.yaml"),
            "flow: 1\nsteps:\n  a: { uses: site.scratch }\n",
        );
    }
    for (workflow, healthy) in [
        ("../near/w.yaml", 50.0),
        ("../near/checks/disk", 50.0),
        ("w.yaml", 5.0),
        ("site.scratch", 5.0),
    ] {
        let mut command =
            sandbox.command(&["run", workflow, "--rehearse", "h100-pair", "-o", "json"]);
        let ran = Ran::from(command.current_dir(sandbox.path("far")).output().unwrap());
        let report = ran.exited(0).json();
        let value = measurements(&report, "scratch_write")[0]["value"]
            .as_f64()
            .unwrap();
        assert!((value / healthy - 1.0).abs() < 0.01, "{workflow}: {value}");
    }
}

#[test]
fn a_resumed_run_uses_its_checks_as_they_were() {
    let sandbox = site();
    let workflow = "flow: 1
steps:
  wait: { uses: exec, with: { script: '[ -e began ] || { echo yes > began; sleep 600; }' } }
  direct: { needs: wait, uses: site.scratch }
  listed: { needs: direct, uses: checks.run, with: { checks: [site.gemm] } }
";
    sandbox.write("w.yaml", workflow);
    let child = sandbox.spawn(&["run", "w.yaml", "--rehearse", "h100-slurm"]);
    sandbox.wait_for("began");
    signal(&child, Signal::INT);
    finish(child).exited(130);
    fs::remove_dir_all(sandbox.path("checks/gemm")).unwrap();
    add_check(
        &sandbox,
        "checks/scratch",
        &SCRATCH.replace("scratch_write", "other"),
    );
    let report = sandbox
        .flow(&["resume", "last", "-o", "json"])
        .exited(0)
        .json();
    let counts = ["scratch_write", "tflops", "other"].map(|name| measurements(&report, name).len());
    assert_eq!(counts, [4, 32, 0]);
}
