//! Processes that leave their command's process group.

use rustix::process::Signal;

use crate::sandbox::{Sandbox, finish, run_workflow, signal};

/// A script that exits only once its daemon has left the process group.
fn daemon(launcher: &str) -> String {
    format!(
        "script: \"{launcher} sh -c 'echo $$ > pid; exec sleep 600' >/dev/null 2>&1 & until [ -s pid ]; do sleep 0.01; done\""
    )
}

#[test]
fn a_daemon_lives_until_its_group_ends_and_no_longer() {
    for launcher in ["setsid", "setsid --fork", "timeout 600", "set -m;"] {
        let (sandbox, ran) = run_workflow(
            &format!(
                "
steps:
  group:
    steps:
      start: {{uses: exec, with: {{{}}}}}
      use: {{needs: start, uses: exec, with: {{script: 'kill -0 $(cat pid)'}}}}",
                daemon(launcher)
            ),
            &[],
        );
        ran.exited(0);
        assert!(!sandbox.is_running("pid"), "{launcher}");
    }
}

#[test]
fn an_undo_finds_the_daemon_that_it_stops() {
    let undo = "undo: [sh, -c, 'ps -o stat= -p $(cat pid) | grep -v Z']";
    let step = format!("{{uses: exec, with: {{{}, {undo}}}}}", daemon("setsid"));
    let (sandbox, ran) = run_workflow(&format!("\nsteps: {{start: {step}}}"), &[]);
    ran.exited(0);
    assert!(!sandbox.is_running("pid"));
}

#[test]
fn flow_clean_ends_the_daemon_of_a_run_that_was_killed() {
    let sandbox = Sandbox::with_workflow(&format!(
        "
steps:
  start: {{uses: exec, with: {{{}}}}}
  wait: {{needs: start, uses: exec, with: {{script: 'echo > waiting; exec sleep 600'}}}}",
        daemon("setsid")
    ));
    let child = sandbox.spawn(&["run", "w.yaml"]);
    sandbox.wait_for("waiting");
    signal(&child, Signal::KILL);
    finish(child);
    assert!(sandbox.is_running("pid"));
    sandbox.flow(&["clean", "last"]).exited(0);
    assert!(!sandbox.is_running("pid"));
}
