//! What is done as cluv does it.

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox};

pub(super) fn git(sandbox: &Sandbox, arguments: &[&str]) -> String {
    let mut git = std::process::Command::new("git");
    git.args(arguments).current_dir(sandbox.path(""));
    let ran: Ran = git.env("HOME", sandbox.path("")).output().unwrap().into();
    ran.exited(0).stdout.trim().to_owned()
}

pub(super) fn project() -> Sandbox {
    let sandbox = Sandbox::with_file("job.sh", "#!/bin/sh\n./train \"$@\"\n");
    sandbox.write(
        "pyproject.toml",
        "[tool.cluv]\njob_script_path = 'job.sh'\n",
    );
    sandbox.write("model.py", "one\n");
    sandbox.write(".gitconfig", "[user]\nname = a\nemail = a@example.org\n");
    git(&sandbox, &["init", "-q"]);
    git(&sandbox, &["add", "job.sh", "model.py"]);
    git(&sandbox, &["commit", "-qm", "one"]);
    sandbox
}

pub(super) fn dry_run(sandbox: &Sandbox, line: &str) -> Ran {
    let words: Vec<&str> = line.split(' ').collect();
    sandbox.flow(&[&["submit", "--dry-run", "--format=json"], &words[..]].concat())
}

#[test]
fn sbatchs_flags_may_follow_the_script_up_to_two_dashes() {
    let sandbox = project();
    for (line, want) in [
        ("job.sh --time=1 -- --lr 3", "--time=1 job.sh --lr 3"),
        (
            "-t9 job.sh -t 1 -N2 -- a -- b",
            "--time=1 --nodes=2 job.sh a -- b",
        ),
        ("job.sh -- python main.py", "job.sh python main.py"),
        (
            "--time=1 -- python main.py",
            "--time=1 job.sh python main.py",
        ),
        ("job.sh --lr 3 -- x", "job.sh --lr 3 -- x"),
        ("-- job.sh --time=1 -- x", "job.sh --time=1 -- x"),
    ] {
        let json = dry_run(&sandbox, line).exited(0).json();
        let words = json["command"].as_array().unwrap()[1..].iter();
        let words: Vec<&str> = words
            .filter_map(|word| word.as_str()?.rsplit('/').next())
            .collect();
        assert_eq!(words.join(" "), want);
    }
    dry_run(&sandbox, "job.sh --detach -t 1 -- --lr 3")
        .exited(2)
        .says("flow submit --detach -t 1 job.sh --lr 3");
    dry_run(&sandbox, "job.sh --time=1")
        .exited(0)
        .says("where cluv would give it to sbatch");
}

#[test]
fn git_commit_names_the_code_that_runs_or_nothing_is_submitted() {
    let sandbox = project();
    let commit = |json: Value| json["env"]["GIT_COMMIT"].as_str().unwrap().to_owned();
    let head = git(&sandbox, &["rev-parse", "HEAD"]);
    assert_eq!(commit(dry_run(&sandbox, "job.sh").exited(0).json()), head);

    sandbox.write("model.py", "two\n");
    dry_run(&sandbox, "job.sh")
        .exited(2)
        .says("uncommitted changes: model.py");
    let mut anyway = sandbox.command(&["submit", "--dry-run", "--format=json", "job.sh"]);
    let ran: Ran = anyway
        .env("SKIP_CLEAN_GIT_CHECK", "1")
        .output()
        .unwrap()
        .into();
    let aside = commit(ran.exited(0).json());
    assert_eq!(
        git(&sandbox, &["show", &format!("{aside}:model.py")]),
        "two"
    );
    assert_eq!(git(&sandbox, &["rev-parse", "HEAD"]), head);
    assert_eq!(git(&sandbox, &["diff", "--name-only"]), "model.py");

    // The commit is made before Slurm is asked, and here there is no Slurm to take the job.
    super::stored::stand_in(
        &sandbox,
        "sbatch",
        "echo \"refused $GIT_COMMIT\" >&2; exit 1",
    );
    let ran = super::stored::flow(&sandbox, &["submit", "--autocommit", "job.sh"]).exited(2);
    assert_eq!(git(&sandbox, &["rev-parse", "HEAD^"]), head);
    ran.says(&format!(
        "refused {}",
        git(&sandbox, &["rev-parse", "HEAD"])
    ));
}
