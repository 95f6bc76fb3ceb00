//! `snapshot.sh` on a real repository, with no Slurm.

/// Runs `story` in a repository of which a snapshot has just been made, and gives what it prints.
/// `job ID COMMAND` runs a job from the snapshot.
fn after_snapshot(story: &str) -> String {
    const START: &str = r#"
set -e
mkdir -p 'my project/src' 'my project/ckpt' corpus; echo words >corpus/text; cd 'my project'
echo v1 >src/model.py; echo table >results.csv; echo old >ckpt/last; echo w0 >weights; echo gone >gone.py
git init -q; git add src results.csv gone.py; git -c user.name=a -c user.email=a@a commit -qm a; rm gone.py
top=$(pwd -P); folder=$top/.git/flow/j-1; mkdir -p "$folder"
snapshot() { action=$1; shift; bash "$HOME/snapshot.sh" "$action" "$folder" "$top" "$@"; }
job() { SLURM_JOB_ID=$1 SLURM_SUBMIT_DIR=$top snapshot run sh -c "$2"; }
snapshot freeze "$top" "$(git rev-parse HEAD)"
"#;
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("snapshot.sh"), super::SCRIPT).unwrap();
    let output = std::process::Command::new("bash")
        .args(["-c", &format!("{START}{story}")])
        .current_dir(home.path())
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", home.path())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{story}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_job_reads_frozen_code_and_the_users_data() {
    for (story, want) in [
        (
            "echo v2 >src/model.py; echo w1 >weights; job 1 'cat src/model.py weights ../corpus/text'",
            "v1 w1 words",
        ),
        (
            "rm -r src; job 1 'cat src/model.py'; ls",
            "v1 ckpt results.csv weights",
        ),
        (
            "job 1 'echo new >ckpt/last; cat \"$FLOW_WORKDIR/ckpt/last\"'",
            "new",
        ),
        (
            "echo v2 >src/model.py; PYTHONPATH=$top/src job 1 'cat \"$PYTHONPATH/model.py\"'",
            "v1",
        ),
        (
            "mkdir ../runs; cd ../runs; echo v2 >\"$top/src/model.py\"; job 1 'cat ../my*/src/model.py >out'; cat out",
            "v1",
        ),
        (
            "echo 'cat \"$(dirname \"$(realpath \"$0\")\")/model.py\"' >src/new.py; { echo '#!/bin/sh'; cat src/new.py; } >src/run; chmod +x src/run
             snapshot freeze \"$top\" $(git rev-parse HEAD); echo v2 >src/model.py; job 1 'sh src/new.py; src/run'; ls src",
            "v1 v1 model.py new.py run",
        ),
        (
            "job 1 'git status --short -uno; exit 7' || echo $?",
            "D gone.py 7",
        ),
    ] {
        assert_eq!(after_snapshot(story), want, "{story}");
    }
}

#[test]
fn what_a_job_writes_reaches_the_user_and_overwrites_nobody() {
    for (story, want) in [
        (
            "job 1 'mkdir -p a/b e; echo x >a/b/c; echo y >src/-n; echo z >../up'; cat a/b/c src/-n ../up; ls -d e",
            "x y z e",
        ),
        (
            "job 1 'echo x >out; ln -s \"$PWD/out\" best'; cat best",
            "x",
        ),
        ("job 1 'echo w1 >tmp; mv tmp weights'; cat weights*", "w1"),
        (
            "job 1 'mv weights weights.old; echo w1 >weights'; cat weights weights.old",
            "w1 w0",
        ),
        // The job removes a folder or a file, and makes a folder of that name.
        (
            "job 1 'rm -rf ckpt; mkdir ckpt; touch ckpt/fresh'; ls ckpt; cat ckpt.before-1/last",
            "fresh old",
        ),
        (
            "job 1 'rm weights; mkdir weights; touch weights/fresh'; ls weights; cat weights.before-1",
            "fresh w0",
        ),
        ("job 1 'echo new >results.csv'; cat results.csv*", "new"),
        (
            "echo mine >results.csv; job 1 'echo new >results.csv'; cat results.csv results.csv.from-1",
            "mine new",
        ),
        // Another job wrote the name while this one waited, or while it ran.
        (
            "mkdir o; echo a >o/r; job 1 'echo b >o/r'; cat o/r o/r.before-1",
            "b a",
        ),
        (
            "job 1 'echo b >r; echo a >\"$FLOW_WORKDIR/r\"'; cat r r.before-1",
            "b a",
        ),
        (
            "job 1 'mkdir r; echo b >r/b; echo a >\"$FLOW_WORKDIR/r\"'; cat r/b r.before-1",
            "b a",
        ),
        ("echo a >log; job 1 'echo b >>log'; cat log*", "a b"),
        (
            "job 1 'echo a >out'; folder=$top/.git/flow/j-2; mkdir \"$folder\"; snapshot freeze \"$top\" $(git rev-parse HEAD); job 2 'echo b >out'; cat out out.before-2",
            "b a",
        ),
        // A later hop writes over its own checkpoint.
        (
            "job 1 'echo a >state'; job 2 'echo b >state'; cat state*",
            "b",
        ),
        (
            "SLURM_ARRAY_TASK_ID=0 job 1 'echo a >r'; SLURM_ARRAY_TASK_ID=1 job 2 'echo b >r'; cat r r.before-2",
            "b a",
        ),
        (
            "job 1 'echo x >out; kill -9 $PPID' || snapshot deliver; cat out; ls \"$folder/work\"",
            "x",
        ),
    ] {
        assert_eq!(after_snapshot(story), want, "{story}");
    }
}
