//! What is said before a job is submitted.

use super::cluv::{dry_run, git, project};
use super::stored::{flow, stand_in};
use crate::sandbox::Sandbox;

#[test]
fn whatever_would_defeat_a_snapshot_is_named() {
    let sandbox = project();
    let top = sandbox
        .path("")
        .canonicalize()
        .unwrap()
        .display()
        .to_string();
    let defeats = |line: &str| dry_run(&sandbox, line).exited(0).stderr.contains("defeat");
    let packages = ".venv/lib/python3.12/site-packages";
    sandbox.write(&format!("{packages}/other.pth"), format!("{top}2/src\n"));
    assert!(!defeats(&format!("--snapshot job.sh {top}/data")));
    assert!(defeats(&format!(
        "--snapshot job.sh --config={top}/model.py"
    )));
    for (file, text) in [
        ("_train.pth", top.clone()),
        ("train.egg-link", format!("{top}/src\n.")),
        (
            "__editable___train_0_finder.py",
            format!("MAPPING = {{'train': '{top}/train'}}\n"),
        ),
    ] {
        sandbox.write(&format!("{packages}/{file}"), text);
        dry_run(&sandbox, "--snapshot job.sh")
            .says("editable install")
            .says(file);
        assert!(!defeats("job.sh"));
        std::fs::remove_file(sandbox.path(&format!("{packages}/{file}"))).unwrap();
    }
}

#[test]
fn a_way_out_of_the_snapshot_through_an_untracked_folder_is_named() {
    let sandbox = project();
    for file in ["src/a.py", "runs/old", "new.py", "scratch/try.py"] {
        sandbox.write(file, "");
    }
    git(&sandbox, &["add", "src"]);
    git(&sandbox, &["commit", "-qm", "two"]);
    for (commands, defeats, is_untracked) in [
        ("cd runs/$FLOW_CHAIN; python ../../model.py", true, false),
        ("cd \"$OUT\" && cmake ..", true, false),
        ("srun --chdir=runs python ../src/a.py", true, false),
        ("cd $SLURM_SUBMIT_DIR/src; python ../model.py", false, false),
        ("mkdir fresh; cd fresh; python ../model.py", false, false),
        ("cd runs; cat ../data; cd ..; python model.py", false, false),
        ("python scratch/try.py", true, true),
        ("python ${SLURM_SUBMIT_DIR}/new.py", false, true),
    ] {
        sandbox.write("other.sh", format!("#!/bin/bash\n{commands}\n"));
        let said = dry_run(&sandbox, "--snapshot other.sh").exited(0).stderr;
        assert_eq!(
            (said.contains("defeat"), said.contains("`git add`")),
            (defeats, is_untracked),
            "{commands}: {said}"
        );
    }
}

#[test]
fn mistakes_around_the_script_are_caught() {
    let sandbox = Sandbox::with_file("job.sh", "#!/bin/sh\n");
    dry_run(&sandbox, "--snapshot job.sh")
        .exited(2)
        .says("no git repository");
    dry_run(&sandbox, "--key=a:b job.sh")
        .exited(2)
        .says("is not a key");
    let ran = dry_run(&sandbox, "job.sh --detach").exited(0);
    assert_eq!(
        ran.says("--detach follows the script").json()["command"][2],
        "--detach"
    );

    sandbox.write("logs/old", "");
    for (release, log, code) in [
        ("22.05.8", "logs/%j.out", 0),
        ("22.05.8", "none/%j.out", 2),
        ("22.05.8", "logs/%j/out", 2),
        ("22.05.8", "%x/out", 2),
        ("23.02.0", "none/%j/out", 0),
        ("23.02.0", "logs", 2),
    ] {
        stand_in(&sandbox, "sbatch", &format!("echo slurm {release}"));
        flow(&sandbox, &["submit", "--dry-run", "-e", log, "job.sh"]).exited(code);
    }
}
