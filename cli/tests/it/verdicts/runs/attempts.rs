//! What a retry or a resume must not erase.

use rustix::process::Signal;

use crate::sandbox::{Ran, Sandbox, finish, signal};

#[test]
fn every_report_shows_a_failed_attempt_before_a_pass() {
    let measure = "uses: exec, with: {script: 'if [ -e once ]; then echo 50; else touch once; echo 7.25; fi', parse: json}, \
        expect: [{name: rate, value: '${{ outputs.json }}', at_least: 40}]";
    let retry = "retry: {attempts: 3, on: fail}";
    for step in [
        format!("{{{retry}, {measure}}}"),
        format!("{{{retry}, steps: {{inner: {{{measure}}}}}}}"),
        format!("{{repeat: {{times: 2}}, {retry}, {measure}}}"),
        format!("{{repeat: {{times: 2}}, steps: {{inner: {{{retry}, {measure}}}}}}}"),
        format!("{{for_each: [1], {retry}, {measure}}}"),
    ] {
        let sandbox = Sandbox::with_workflow(&format!("\nsteps: {{m: {step}}}"));
        let line = "run w.yaml --junit r.xml --markdown r.md --html r.html --prometheus r.prom";
        let ran = sandbox.flow(&line.split(' ').collect::<Vec<_>>()).exited(0);
        assert_eq!(ran.stdout.matches("got 7.25").count(), 1, "{step}");
        for file in ["r.xml", "r.md", "r.html"] {
            assert!(sandbox.read(file).contains("got 7.25"), "{file} of {step}");
        }
        let junit = sandbox.read("r.xml");
        assert!(junit.contains("<flakyFailure") && !junit.contains("<failure"));
        let metrics = sandbox.read("r.prom");
        let mut samples = metrics
            .lines()
            .filter(|line| line.starts_with("flow_step_retried"));
        assert!(
            samples.any(|line| line.ends_with("status=\"fail\"} 1")),
            "{step}"
        );
    }
}

/// Interrupts a group that holds an `undo` and the step `m`, so that it runs again when resumed.
fn resumed(step: &str, before: &str, after: &str, flags: &[&str]) -> Ran {
    let sandbox = Sandbox::with_workflow(&format!(
        "
steps:
  nodes: {{uses: cluster.nodes}}
  g:
    steps:
      up: {{uses: exec, with: {{argv: ['true'], undo: ['true']}}}}
      m: {{needs: up, {step}}}
      wait: {{after: m, uses: exec, with: {{script: '[ -e go ] || {{ echo > go; exec sleep 600; }}'}}}}"
    ));
    let cluster = |more: &str| {
        format!(
            "{{cluster: 1, nodes: [{{name: a, count: 3, type: hgx-h100-ib}}, {{name: b, type: hgx-h100-ib, {more}}}]}}"
        )
    };
    sandbox.write("c.yaml", cluster(before));
    let child = sandbox.spawn(&[&["run", "w.yaml", "--rehearse", "c.yaml"], flags].concat());
    sandbox.wait_for("go");
    signal(&child, Signal::INT);
    finish(child);
    sandbox.write("c.yaml", cluster(after));
    sandbox.flow(&["resume", "last", "-o", "json"])
}

#[test]
fn an_error_stays_when_its_group_runs_again() {
    let step = "uses: exec, with: {script: '[ -e go ] || kill -9 $$'}";
    let ran = resumed(step, "", "", &[]).exited(4);
    assert_eq!(ran.step("g/m")["reason"], "killed");
}

#[test]
fn a_warning_stays_when_its_group_runs_again() {
    let step = "uses: gpu.check, with: {nodes: '${{ steps.nodes.outputs.selected }}'}";
    let ran = resumed(step, "driver: '550.54.15'", "", &["--strict"]).exited(1);
    assert_eq!(ran.step("g/m")["status"], "warn");
    assert_eq!(ran.json()["findings"][0]["node"], "b-0");
}
