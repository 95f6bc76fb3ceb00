//! Mistakes in a check folder are shown with their place, before anything starts.

use super::{SCRATCH, add_check, rehearse, site};

#[test]
fn each_mistake_names_its_line_and_what_to_try() {
    let sandbox = site();
    sandbox.write("w.yaml", "flow: 1\nsteps:\n  a: { uses: site.scratch }\n");
    let read = |keys: &str| format!("read: {keys}\nparams:");
    for (old, new, line, words) in [
        ("at_least", "at_lest", 11, "did you mean `at_least`?"),
        ("per: node", "per: gpus", 9, "did you mean `gpu`?"),
        (
            "healthy: 5",
            "healthy: 1",
            13,
            "`healthy` is below `at_least`",
        ),
        ("outlier: 0.1", "outlier: 10", 12, "write 0.1 for 10%"),
        ("outlier: 0.1", "at_most: 1", 11, "no value could pass"),
        (
            "at_least: 2",
            "at_least: { of: nics.gpbs }",
            11,
            "did you mean `nics.gbps`?",
        ),
        ("default: /scratch", "default: 5", 6, "expected text"),
        ("  path:", "  nodes:", 6, "already has a parameter"),
        ("host: true", "volume: { host: x }", 4, "`x`"),
        ("name:", "nmae:", 2, "did you mean `name`?"),
        ("check: 1", "check: 2", 1, "out of range"),
        ("unit: GB/s", "unit: GB/s: x", 10, "error"),
        (
            "params:",
            &read("{ regex: '(?<scratch_write>' }"),
            5,
            "unclosed group",
        ),
        (
            "params:",
            &read("{ regex: '(?<scratch_wrte>.+)' }"),
            5,
            "did you mean `scratch_write`?",
        ),
        (
            "params:",
            &read("{ regex: '.+' }"),
            5,
            "no group gives a value",
        ),
        (
            "params:",
            "files: [gone.py]\nparams:",
            5,
            "there is no file `gone.py`",
        ),
        (
            "params:",
            "rehearsal: { line: nothing }\nparams:",
            5,
            "`scratch_write` is not found",
        ),
    ] {
        add_check(&sandbox, "checks/scratch", &SCRATCH.replace(old, new));
        for ran in [
            sandbox.flow(&["check", "checks/scratch"]),
            sandbox.flow(&["run", "w.yaml", "--rehearse", "h100-pair"]),
        ] {
            ran.exited(2)
                .says(&format!("checks/scratch/check.yaml:{line}:"))
                .says(words);
        }
    }
    assert_eq!(sandbox.stored(), "");
}

#[test]
fn a_missing_script_and_a_name_that_is_taken_are_refused() {
    let sandbox = site();
    let refused = |words| {
        sandbox
            .flow(&["check", "checks/other"])
            .exited(2)
            .says("check.yaml:2:")
            .says(words);
    };
    sandbox.write(
        "checks/other/check.yaml",
        SCRATCH.replace("site.scratch", "site.other"),
    );
    refused("has no run.sh");
    for (name, words) in [
        ("gpu.check", "already the name of a built-in step"),
        ("other", "write `site.other`"),
        ("site.scratch", "already the name of the check in"),
    ] {
        add_check(
            &sandbox,
            "checks/other",
            &SCRATCH.replace("site.scratch", name),
        );
        refused(words);
    }
    rehearse(&sandbox, "slurm", "", &["site.scratch"])
        .exited(2)
        .says("already the name");
}

#[test]
fn a_broken_folder_stops_only_the_runs_that_use_it() {
    let sandbox = site();
    add_check(
        &sandbox,
        "checks/broken",
        "check: 1\nname: site.broken\nmetrics: [",
    );
    rehearse(
        &sandbox,
        "slurm",
        "",
        &["gpu", "--set", "checks=site.scratch"],
    )
    .exited(0);
    sandbox
        .flow(&["list"])
        .exited(0)
        .says("site.scratch")
        .says("checks/broken/check.yaml");
    for (checks, words) in [
        ("site.broken", "checks/broken/check.yaml:"),
        ("site.scrach", "did you mean `site.scratch`?"),
        ("site.gemm,site.gemm", "both have a metric called `tflops`"),
        (
            "[{uses: site.scratch, with: {pth: x}}]",
            "did you mean `path`?",
        ),
    ] {
        let set = format!("checks={checks}");
        rehearse(&sandbox, "slurm", "", &["gpu", "--set", &set])
            .exited(2)
            .says(words);
    }
}

#[test]
fn a_workflow_is_checked_against_the_checks_own_parameters() {
    let sandbox = site();
    for (step, words) in [
        ("uses: site.scrach", "did you mean `site.scratch`?"),
        (
            "uses: site.scratch, with: { pth: /x }",
            "did you mean `path`?",
        ),
        ("uses: site.scratch, with: { path: [1] }", "expected text"),
        (
            "uses: site.scratch, with: { thresholds: { scratch_write: { outlier: 5 } } }",
            "between 0 and 1",
        ),
    ] {
        sandbox.write("w.yaml", format!("flow: 1\nsteps:\n  a: {{ {step} }}\n"));
        sandbox
            .flow(&["check", "w.yaml"])
            .exited(2)
            .says("w.yaml:3:")
            .says(words);
    }
}
