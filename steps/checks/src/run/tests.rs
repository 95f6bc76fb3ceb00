//! Scripts under real shells.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use flow_cluster::{Part, RUNNER, Script, TaskOutput};
use serde_json::json;

use super::*;

fn installed(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .map(|folder| folder.join(program))
        .find(|path| path.exists())
}

/// A node's programs: the few that tasks need, and `shells`, each a name and what it really is.
fn node_with(shells: &[(&str, &str)]) -> Option<tempfile::TempDir> {
    let folder = tempfile::tempdir().unwrap();
    let tools = [
        "timeout", "mktemp", "rm", "sleep", "mkdir", "rmdir", "sed", "cat", "yes", "head",
    ];
    for (name, program) in tools.map(|tool| (tool, tool)).iter().chain(shells) {
        symlink(installed(program)?, folder.path().join(name)).unwrap();
    }
    Some(folder)
}

/// What the step makes of `with` on a node whose programs lie in `programs`.
fn verdict(programs: &Path, mut with: Value) -> Result<(), Problem> {
    with["nodes"] = json!([Node::default()]);
    let params: Run = serde_json::from_value(with).unwrap();
    let printed = std::process::Command::new(programs.join("sh"))
        .args(["-c", RUNNER, "flow"])
        .args(Script::of(&params.work()[0], false, str::to_owned).lines)
        .env("PATH", programs)
        .envs(params.task().env)
        .output()
        .unwrap();
    let output = TaskOutput::read(&String::from_utf8_lossy(&printed.stdout), Part::Alone);
    NodeResult::new(&params, &params.nodes[0], output)
        .problem
        .map_or(Ok(()), Err)
}

fn reason(programs: &Path, script: &str) -> String {
    let verdict = verdict(programs, json!({"script": script}));
    verdict.map_or_else(|problem| problem.reason, |()| "pass".to_owned())
}

#[test]
fn a_failed_pipeline_fails_in_every_shell_that_is_installed_here() {
    let optional = [
        node_with(&[("sh", "dash"), ("bash", "bash")]),
        node_with(&[("sh", "dash"), ("busybox", "busybox")]),
        node_with(&[("sh", "busybox")]),
    ];
    let nodes = optional.into_iter().flatten();
    for node in nodes.chain([node_with(&[("sh", "bash")]).unwrap()]) {
        for (script, want) in [
            ("echo 8 | cat", "pass"),
            ("false | cat || true", "pass"),
            ("false | cat", "exit_code"),
            ("false | cat\necho done", "exit_code"),
            ("free=$(false | cat); echo \"$free\"", "exit_code"),
            ("no-such-tool | cat", "cannot_start"),
            ("yes | head -n 1", "broken_pipe"),
        ] {
            assert_eq!(reason(node.path(), script), want, "{script}");
        }
    }
}

/// Plain `bash -e` goes on there, and dash does not.
#[test]
fn bash_in_place_of_dash_still_stops_within_a_substitution() {
    let node = node_with(&[("sh", "sh"), ("bash", "bash")]).unwrap();
    assert_eq!(reason(node.path(), "free=$(false; echo 8)"), "exit_code");
}

#[test]
fn without_pipefail_only_a_script_with_a_pipeline_is_refused() {
    // A shell that refuses the option as Debian 12's dash does.
    let node = node_with(&[("real", "bash")]).unwrap();
    let (real, sh) = (node.path().join("real"), node.path().join("sh"));
    let wrapper = format!(
        "#!{0}\n[ \"$2\" != pipefail ] || exit 2\nexec {0} --posix \"$@\"\n",
        real.display()
    );
    // Another process writes it. If this one did, a parallel test's fork could keep it busy.
    let write = ["-c", "printf %s \"$1\" >\"$0\"; chmod +x \"$0\""];
    let written = std::process::Command::new(&real)
        .args(write)
        .arg(sh)
        .arg(wrapper)
        .status();
    assert!(written.unwrap().success());
    assert_eq!(reason(node.path(), "false || echo fine"), "pass");
    assert_eq!(reason(node.path(), "false; echo fine"), "exit_code");
    let refused = verdict(node.path(), json!({"script": "false | cat"})).unwrap_err();
    assert_eq!(refused.status, Status::Error);
    assert!(refused.message.contains("pipefail"), "{refused}");
}

#[test]
fn the_users_variables_reach_the_command_whatever_their_names() {
    let node = node_with(&[("sh", "sh")]).unwrap();
    let names = [
        "dir", "name", "limit", "where", "again", "unless", "out", "line", "alarm", "code",
    ];
    let env: Value = names.iter().map(|name| (*name, "mine")).collect();
    let script = names
        .map(|name| format!("[ \"${name}\" = mine ]"))
        .join("\n");
    assert_eq!(
        verdict(node.path(), json!({"script": script, "env": env}))
            .map_err(|problem| problem.message),
        Ok(())
    );
}

#[test]
fn output_that_cannot_be_passed_on_is_not_taken_for_silence() {
    let node = node_with(&[("sh", "sh")]).unwrap();
    std::fs::remove_file(node.path().join("sed")).unwrap();
    assert_eq!(reason(node.path(), "echo a fault"), "incomplete_log");
}
