//! The report files of an earlier run must not pass for those of a run that gave no result.

use rustix::process::Signal;

use crate::sandbox::{Ran, Sandbox, finish, signal};

const FLAGS: &str = "--junit r.xml --prometheus=r.prom --html r.html --markdown r.md";

const WORKFLOW: &str = "
inputs: {wait: {type: number, default: 0}}
steps: {a: {uses: exec, with: {script: 'echo > began; exec sleep $WAIT', env: {WAIT: '${{ inputs.wait }}'}}}}";

fn flow(sandbox: &Sandbox, line: &str) -> Ran {
    sandbox.flow(&line.split_whitespace().collect::<Vec<_>>())
}

/// Whether each of the four files tells of a pass.
fn green(sandbox: &Sandbox) -> [bool; 4] {
    let succeeded = |line: &str| line.starts_with("flow_run_success") && line.ends_with(" 1");
    [
        !sandbox.read("r.xml").contains("<error"),
        sandbox.read("r.prom").lines().any(succeeded),
        sandbox.read("r.html").contains("<title>PASS"),
        sandbox.read("r.md").starts_with("# PASS"),
    ]
}

fn passed() -> Sandbox {
    let sandbox = Sandbox::with_workflow(WORKFLOW);
    flow(&sandbox, &format!("run w.yaml {FLAGS}")).exited(0);
    assert_eq!(green(&sandbox), [true; 4]);
    sandbox
}

#[test]
fn a_run_that_never_starts_says_so_in_every_report() {
    for (arguments, code) in [
        ("gpu", 2),
        ("absent.yaml", 2),
        ("w.yaml --set wait=long", 2),
        ("w.yaml --baseline absent.json", 2),
        ("w.yaml --no-such-flag", 2),
        ("w.yaml --jobs 0", 2),
        ("w.yaml --state-dir w.yaml/state", 4),
    ] {
        let sandbox = passed();
        flow(&sandbox, &format!("run {arguments} {FLAGS}")).exited(code);
        assert_eq!(green(&sandbox), [false; 4], "{arguments}");
        assert!(sandbox.read("r.md").contains("did not start"));
    }
}

#[test]
fn a_run_that_is_killed_leaves_no_green_report() {
    let sandbox = passed();
    sandbox.write("began", "");
    let line = format!("run w.yaml --set wait=600 {FLAGS}");
    let child = sandbox.spawn(&line.split(' ').collect::<Vec<_>>());
    sandbox.wait_for("began");
    signal(&child, Signal::KILL);
    finish(child);
    sandbox.flow(&["clean", "last"]).exited(0);
    assert_eq!(green(&sandbox), [false; 4]);
    let unfinished = "flow_run_finished{workflow=\"w\",simulated=\"false\"} 0";
    assert!(sandbox.read("r.prom").contains(unfinished));
}

#[test]
fn a_run_that_never_starts_harms_no_other_file() {
    let sandbox = passed();
    sandbox.write("notes.md", "# Notes\n");
    let summary = sandbox.read("r.md");
    for line in [
        "run absent.yaml --markdown notes.md --html w.yaml --junit new.xml",
        "run w.yaml --no-such-flag --markdown notes.md --html w.yaml",
        "run w.yaml --set-file wait=r.md --markdown r.md",
        "run absent.yaml --dry-run --markdown r.md",
    ] {
        flow(&sandbox, line).exited(2);
    }
    assert_eq!(sandbox.read("notes.md"), "# Notes\n");
    assert_eq!(sandbox.read("w.yaml"), format!("flow: 1{WORKFLOW}"));
    assert_eq!(sandbox.read("r.md"), summary);
    assert!(!sandbox.path("new.xml").exists());
}
