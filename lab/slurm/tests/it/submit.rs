//! `flow submit` in the foreground, on a site that polls memory.

use std::fmt::Write;

use flow_lab_slurm::Cluster;

use crate::chain::{Background, DOUBLING, HUNGRY, WAITING, jobs, ladder, line, submit};

#[test]
fn a_cluv_project_climbs_the_ladder_once_and_then_knows_its_size() {
    let folder = Cluster::shared().folder("ladder");
    folder.write("job.sh", &HUNGRY.replace("100M", "50M"));
    folder.write(
        "pyproject.toml",
        "[tool.cluv]\nresults_path = 'logs'\nenv = { SBATCH_MEM = '100M' }\n\
         retry = { on_oom = ['bump_mem(2x, max=1G)', 'fail'] }\nestimate = { enabled = true }\n",
    );
    folder
        .bash("git init -q; git -c user.name=a -c user.email=a@lab commit -q --allow-empty -m one");
    let cold = submit(&folder, &["job.sh"]).succeeded().json();
    assert_eq!(ladder(&cold), "100 oom, 200 oom, 400 completed");
    assert_eq!(folder.read("hops"), "0\n1\n2\n");

    // A new commit, and a machine that has never seen the job: all it knows comes from sacct.
    folder
        .bash("git -c user.name=a -c user.email=a@lab commit -q --allow-empty -m two; rm -r state");
    let estimate = folder
        .flow(&["estimate", "-o", "json", "job.sh"])
        .succeeded()
        .json();
    assert_ne!(estimate["key"], cold["key"]);
    assert_eq!(
        (&estimate["reason"], &estimate["confidence"]),
        (&"earlier_commit".into(), &"low".into()),
        "{estimate:#}"
    );
    let asked = estimate["mem_mib"].as_u64().unwrap();
    assert!((310..=400).contains(&asked), "{estimate:#}");
    assert_eq!(
        ladder(&submit(&folder, &["job.sh"]).succeeded().json()),
        format!("{asked} completed")
    );
    let typed = submit(&folder, &["--dry-run", "--mem=900M", "job.sh"])
        .succeeded()
        .json();
    assert_eq!(typed["command"][1], "--mem=900M");
}

/// Accounting hears of a job's owner and command line up to five seconds after its start.
#[test]
fn a_short_job_can_be_backfilled_as_soon_as_it_is_reported() {
    let folder = Cluster::shared().folder("short");
    let job = ["--mem=50M", "--wrap=true"];
    for runs in 1..=4 {
        drop(submit(&folder, &job).succeeded());
        folder.bash("rm -r state");
        let estimate = folder.flow(&[&["estimate", "-o", "json"], &job[..]].concat());
        assert_eq!(estimate.succeeded().json()["samples"], runs);
    }
}

#[test]
fn an_ordinary_failure_and_a_self_inflicted_kill_are_not_retried() {
    let folder = Cluster::shared().folder("failure");
    for (command, evidence) in [
        ("exit 7", "exit code 7"),
        ("sleep 2; kill -9 $$", "signal 9"),
    ] {
        let chain = submit(&folder, &[DOUBLING, "--mem=100M", "--wrap", command])
            .exited(1)
            .json();
        assert_eq!(ladder(&chain), "100 failed");
        assert!(
            chain["message"].as_str().unwrap().contains(evidence),
            "{chain:#}"
        );
    }
}

#[test]
fn the_sites_default_is_raised_per_cpu_and_a_script_edited_meanwhile_is_not_used() {
    let folder = Cluster::shared().folder("per-cpu");
    folder.write("job.sh", "#!/bin/bash\n#SBATCH -c 2 --export=NONE -o log\necho \"$FLOW_HOP $1\"\necho exit 9 >job.sh\n\"$2\" 300 3\n");
    let hog = Cluster::shared().dir().join("bin/hog");
    let chain = submit(&folder, &[DOUBLING, "job.sh", "a b", hog.to_str().unwrap()])
        .succeeded()
        .json();
    assert_eq!(
        (ladder(&chain), &chain["hops"][1]["mem_per"]),
        ("null oom, 200 completed".into(), &"cpu".into())
    );
    assert!(
        folder.read("log").starts_with("0 a b\n") && folder.read("log").ends_with("1 a b\n"),
        "{}",
        folder.read("log")
    );
    assert_eq!(jobs(&folder), ["job.sh FAILED", "job.sh COMPLETED"]);
}

#[test]
fn only_the_task_that_ran_out_is_resubmitted() {
    let folder = Cluster::shared().folder("array");
    folder.write("job.sh", "#!/bin/bash\necho $SLURM_ARRAY_TASK_ID >>ran\ncase $SLURM_ARRAY_TASK_ID in 1) hog 150 3;; 2) exit 7;; esac\n");
    let chain = submit(&folder, &[DOUBLING, "--mem=100M", "-a", "0-3%2", "job.sh"])
        .exited(1)
        .json();
    assert_eq!(
        (ladder(&chain), &chain["outcome"]),
        ("100 oom, 200 completed".into(), &"failed".into())
    );
    assert_eq!(folder.bash("sort ran | xargs"), "0 1 1 2 3\n");
}

#[test]
fn tasks_that_were_cancelled_while_they_waited_hold_nothing_up() {
    let folder = Cluster::shared().folder("thinned");
    folder.write(
        "job.sh",
        &format!("{WAITING}[ $SLURM_ARRAY_TASK_ID != 0 ] || hog 150 3\n"),
    );
    let flow = Background::submit(&folder, &[DOUBLING, "-a", "0-3%1", "job.sh"]);
    let first = line(&folder, "started", 1);
    folder.bash(&format!(
        "scancel $(squeue -h -j {first} -o %F | head -n 1)_2; touch go"
    ));
    let chain = flow.finish().exited(3).json();
    assert_eq!(ladder(&chain), "100 oom, 200 completed");
    assert_eq!(chain["hops"][0]["results"][2]["outcome"], "cancelled");
}

#[test]
fn a_job_that_was_cut_off_does_not_stand_in_for_another() {
    let folder = Cluster::shared().folder("stand-in");
    folder.write("job.sh", WAITING);
    folder.write("train.py", "one\n");
    folder.bash(
        "git init -q; git add job.sh train.py; git -c user.name=a -c user.email=a@a commit -qm a",
    );
    let flow = Background::submit(&folder, &["job.sh"]);
    line(&folder, "started", 1);
    drop(flow.signal("KILL"));

    let said = folder.bash("SEED=2 flow submit job.sh 2>&1 || echo $?");
    assert!(
        said.contains("another environment") && said.ends_with("\n2\n"),
        "{said}"
    );
    folder.write("train.py", "two\n");
    let ran = submit(&folder, &["job.sh"]).exited(2);
    assert!(ran.stderr.contains("uncommitted"), "{}", ran.stderr);
    let id = folder.flow(&["runs", "-o", "json"]).json()["runs"][0]["run"].take();
    let ran = folder.flow(&["clean", id.as_str().unwrap()]).exited(2);
    assert!(ran.stderr.contains("flow cancel"), "{}", ran.stderr);

    let ran = submit(&folder, &["--detach", "--time=5", "job.sh"]).succeeded();
    assert!(ran.stderr.contains("another version"), "{}", ran.stderr);
    folder.bash("flow cancel last");

    folder.write("train.py", "one\n");
    folder.bash("SSH_TTY=/dev/pts/9 flow submit job.sh 2>again & until grep -q 'taking up' again; do kill -0 $! || exit 1; sleep 0.2; done; touch go; wait $!");
    assert_eq!(jobs(&folder), ["job.sh COMPLETED", "job.sh CANCELLED"]);
}

#[test]
fn a_stale_script_on_the_cluster_and_a_misspelt_option_are_remarked_on() {
    let cluster = Cluster::shared();
    let (laptop, remote) = (cluster.folder("edited"), cluster.folder("stale"));
    laptop.write("job.sh", "#!/bin/sh\nnew\n");
    laptop.write("flow.toml", "[submit]\noptions = { tme = '3' }\n");
    remote.write("job.sh", "#!/bin/sh\nold\n");
    let line = ["--ssh=lab", "--remote-dir=~/stale", "--dry-run", "job.sh"];
    let said = submit(&laptop, &line).succeeded().stderr;
    assert!(
        said.contains("differs from job.sh here") && said.contains("did you mean"),
        "{said}"
    );
}

#[test]
fn a_request_that_cannot_be_met_stops_with_the_reason() {
    let folder = Cluster::shared().folder("refused");
    folder.write("job.sh", HUNGRY);
    for (flag, cause) in [
        ("--mem=64G", "no node could hold --mem=64G"),
        ("-pnowhere", "nvalid partition"),
        ("--no-such-flag", "unrecognized"),
    ] {
        let ran = submit(&folder, &[flag, "job.sh"]).exited(2);
        assert!(ran.stderr.contains(cause), "{}", ran.stderr);
    }
    assert_eq!(jobs(&folder), [""; 0]);
    let chain = submit(&folder, &["--on-oom=bump_mem(2x, max=200M)", "job.sh"])
        .exited(1)
        .json();
    assert_eq!(
        (ladder(&chain), &chain["reason"]),
        ("100 oom, 200 oom".into(), &"cannot_grow".into())
    );
}

#[test]
fn a_heterogeneous_job_is_reported_and_not_resized() {
    let folder = Cluster::shared().folder("parts");
    folder.write("job.sh", "#!/bin/bash\n#SBATCH --mem=100M\n#SBATCH hetjob\n#SBATCH --mem=100M\nsrun --het-group=1 hog 300 3\n");
    let chain = submit(&folder, &[DOUBLING, "job.sh"]).exited(1).json();
    assert_eq!(
        (ladder(&chain), &chain["reason"]),
        ("null oom".into(), &"heterogeneous".into())
    );
}

#[test]
fn a_cancel_is_never_retried_whoever_makes_it() {
    let folder = Cluster::shared().folder("cancel");
    folder.write("job.sh", WAITING);
    for (number, cancel) in [(1, "scancel"), (2, "flow cancel")] {
        let flow = Background::submit(&folder, &[DOUBLING, "job.sh"]);
        folder.bash(&format!("{cancel} {}", line(&folder, "started", number)));
        assert_eq!(ladder(&flow.finish().exited(3).json()), "100 cancelled");
    }
    let pending = Background::submit(&folder, &["--begin=now+1hour", "--array=0-99", "job.sh"]);
    pending.wait_until_it_says("100 PENDING (BeginTime)");
    folder.bash("flow cancel last");
    assert_eq!(ladder(&pending.finish().exited(3).json()), "100 cancelled");
}

#[test]
fn awkward_arguments_reach_the_job_unchanged_through_ssh() {
    let cluster = Cluster::shared();
    let (laptop, remote) = (cluster.folder("laptop"), cluster.folder("far away"));
    remote.write("job.sh", "#!/bin/bash\n#SBATCH --mem=60M\nprintf '<%s>' \"$PWD\" \"$SLURM_MEM_PER_NODE\" \"$@\" >seen\n");
    remote
        .bash("git init -q; git -c user.name=a -c user.email=a@lab commit -q --allow-empty -m one");
    let words = [
        "two words",
        "it's",
        "\"quoted\"",
        "$(touch oops)",
        "`touch oops`",
        "a\nb",
        "",
        "*",
        "--mem=1",
        "a|b;c",
        "\\",
    ];
    let place = ["--ssh", "lab", "--remote-dir", "~/far away"];
    let chain = submit(
        &laptop,
        &[&place[..], &["--comment=my note", "job.sh"], &words].concat(),
    )
    .succeeded()
    .json();

    let here = remote.path("").display().to_string();
    let seen = [here.trim_end_matches('/'), "60"]
        .iter()
        .chain(&words)
        .fold(String::new(), |mut seen, word| {
            write!(seen, "<{word}>").unwrap();
            seen
        });
    assert_eq!(remote.read("seen"), seen);
    assert!(!remote.path("oops").exists());
    let comment = remote.bash(&format!("squeue -h -t all -j {} -o %k", chain["job"]));
    assert!(
        comment.starts_with(&format!(
            "my note flow:v1:{}",
            chain["key"].as_str().unwrap()
        )),
        "{comment}"
    );
    // The commit is the remote one, so the same job has the same key there.
    let there = remote
        .flow(&[&["estimate", "-o", "json", "job.sh"][..], &words].concat())
        .succeeded()
        .json();
    assert_eq!(there["key"], chain["key"]);
}

#[test]
fn jobs_that_cluv_tagged_are_backfilled_under_their_key() {
    let folder = Cluster::shared().folder("backfill");
    folder.bash("for n in 1 2 3; do sbatch --wait --mem=500M --comment=cluv:v1:abc123 --wrap='hog 100 3' & done; wait");
    let estimate = flow_lab_slurm::wait_for("accounting", || {
        let backfill = folder.flow(&["history", "backfill"]).succeeded();
        assert!(
            backfill.stderr.contains("does not keep comments"),
            "{}",
            backfill.stderr
        );
        folder
            .flow(&["estimate", "--key", "abc123", "-o", "json"])
            .json()["mem_mib"]
            .as_u64()
    });
    assert!((120..=140).contains(&estimate), "{estimate}");
    let after_clearing = folder.bash("flow history clear --key abc123; flow estimate --key abc123");
    assert!(after_clearing.contains("0 runs"), "{after_clearing}");
}

#[test]
fn fifty_submits_at_once_are_all_in_the_history() {
    let cluster = Cluster::start(flow_lab_slurm::Site::default());
    let folder = cluster.folder("fifty");
    folder.write("job.sh", "#!/bin/sh\n#SBATCH --mem=50M\n");
    folder.bash("seq 50 | xargs -P 50 -I {} flow submit --estimate job.sh >ids 2>log || { cat log >&2; false; }");
    assert_eq!(jobs(&folder), ["job.sh COMPLETED"; 50]);
    let listed = folder
        .flow(&["history", "list", "-o", "json"])
        .succeeded()
        .json();
    assert_eq!(listed["history"][0]["runs"].as_array().unwrap().len(), 50);
}
