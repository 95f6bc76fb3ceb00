//! Each job is submitted exactly once, even when parts of the cluster or `flow` itself fail.

use flow_lab_slurm::{Accounting, Cluster, Site, wait_for};

use crate::chain::{Background, DOUBLING, HUNGRY, WAITING, jobs, ladder, line, submit};

/// Wraps the real sbatch, and runs `before` and `after` around the first real submission.
fn disturb_sbatch(cluster: &Cluster, before: &str, after: &str) {
    let script = format!(
        "#!/bin/bash\nif [[ $* == *--hold* ]] && mkdir disturbed 2>/dev/null; then\n{before}\n\
         /usr/bin/sbatch \"$@\"; code=$?\n{after}\nexit $code\nfi\nexec /usr/bin/sbatch \"$@\"\n"
    );
    cluster.install("sbatch", &script);
}

#[test]
fn an_sbatch_that_times_out_after_the_job_was_taken_makes_one_job() {
    let cluster = Cluster::start(Site::default());
    let folder = cluster.folder("paused");
    disturb_sbatch(
        &cluster,
        "until [ -e paused ]; do sleep 0.2; done",
        "echo $code >gave-up",
    );
    let flow = Background::submit(&folder, &["--wrap=echo ran >>ran"]);
    wait_for("sbatch", || folder.path("disturbed").exists().then_some(()));
    cluster.as_root("kill -STOP $(cat run/slurmctld.pid)");
    folder.write("paused", "");
    assert_eq!(line(&folder, "gave-up", 1), "1");
    cluster.as_root("kill -CONT $(cat run/slurmctld.pid)");
    drop(flow.finish().succeeded());
    assert_eq!(
        (jobs(&folder), folder.read("ran")),
        (vec!["wrap COMPLETED".to_owned()], "ran\n".into())
    );
}

#[test]
fn a_dropped_ssh_connection_or_a_killed_flow_makes_one_job() {
    let cluster = Cluster::start(Site::default());
    let drop_connection = "pid=$$; until [[ $(ps -o comm= -p $pid) == sshd* ]]; do pid=$(($(ps -o ppid= -p $pid))); done; kill -9 $pid";
    disturb_sbatch(&cluster, "", drop_connection);
    let folder = cluster.folder("dropped");
    drop(
        submit(
            &folder,
            &[
                "--ssh=lab",
                "--remote-dir=~/dropped",
                "--wrap=echo ran >>ran",
            ],
        )
        .succeeded(),
    );
    assert!(folder.path("disturbed").exists());
    assert_eq!(
        (jobs(&folder), folder.read("ran")),
        (vec!["wrap COMPLETED".to_owned()], "ran\n".into())
    );

    // Killed before it could write the id down, and again between two hops.
    disturb_sbatch(&cluster, "", "kill -9 $PPID");
    let folder = cluster.folder("killed");
    folder.write("job.sh", HUNGRY);
    assert_ne!(submit(&folder, &[DOUBLING, "job.sh"]).code, Some(0));
    assert_eq!(jobs(&folder), ["job.sh PENDING"]);
    let again = Background::submit(&folder, &[DOUBLING, "job.sh"]);
    line(&folder, "hops", 2);
    assert!(again.signal("KILL").stderr.contains("taking up its chain"));
    assert_eq!(
        ladder(
            &folder
                .flow(&["resume", "last", "-o", "json"])
                .succeeded()
                .json()
        ),
        "100 oom, 200 oom, 400 completed"
    );
    assert_eq!(
        (jobs(&folder).len(), folder.read("hops")),
        (3, "0\n1\n2\n".into())
    );
}

#[test]
fn accounting_that_is_down_is_waited_for() {
    let cluster = Cluster::start(Site::default());
    let folder = cluster.folder("lag");
    cluster.as_root("kill $(cat run/slurmdbd.pid)");
    let flow = Background::submit(
        &folder,
        &[DOUBLING, "--mem=100M", "--wrap=srun hog 150 3; true"],
    );
    flow.wait_until_it_says("waiting for accounting");
    cluster.as_root("slurmdbd");
    assert_eq!(
        ladder(&flow.finish().succeeded().json()),
        "100 oom, 200 completed"
    );
    assert_eq!(jobs(&folder).len(), 2);
}

#[test]
fn a_failed_node_is_excluded_unless_slurm_requeues_the_job_itself() {
    let cluster = Cluster::start(Site::default());
    let fail_node_of = |job: &str| {
        cluster.as_root(&format!("n=$(squeue -h -j {job} -o %N); scontrol update node=$n state=down reason=test; echo -n $n"))
    };

    let folder = cluster.folder("requeued");
    folder.write("job.sh", WAITING);
    let flow = Background::submit(&folder, &["--on-node-fail=exclude_node", "job.sh"]);
    let job = line(&folder, "started", 1);
    fail_node_of(&job);
    flow.wait_until_it_says("PENDING (BeginTime)");
    folder.bash(&format!(
        "touch go; scontrol update job={job} StartTime=now"
    ));
    assert_eq!(ladder(&flow.finish().succeeded().json()), "100 completed");
    assert_eq!(jobs(&folder), ["job.sh COMPLETED"]);

    let folder = cluster.folder("final");
    folder.write("job.sh", WAITING);
    let flow = Background::submit(
        &folder,
        &["--on-node-fail=exclude_node", "--no-requeue", "job.sh"],
    );
    let node = fail_node_of(&line(&folder, "started", 1));
    line(&folder, "started", 2);
    folder.write("go", "");
    let chain = flow.finish().succeeded().json();
    assert_eq!(
        (ladder(&chain), &chain["hops"][1]["exclude"][0]),
        ("100 node_fail, 100 completed".into(), &node.as_str().into())
    );

    // A job for a drained node is taken, and waits. A node that is only down may come back.
    cluster.as_root(&format!(
        "scontrol update node={node} state=drain reason=test"
    ));
    let flow = Background::submit(&folder, &["-w", &node, "job.sh"]);
    flow.wait_until_it_says("PENDING (");
    folder.bash("flow cancel last");
    drop(flow.finish().exited(3));
}

#[test]
fn a_job_that_runs_out_of_time_gets_more() {
    let folder = Cluster::shared().folder("timeout");
    let chain = submit(
        &folder,
        &[
            "--on-timeout=bump_time(3x)",
            "-t1",
            "--mem=50M",
            "--wrap=[ $FLOW_HOP = 1 ] || sleep 600",
        ],
    )
    .succeeded()
    .json();
    assert_eq!(
        (ladder(&chain), &chain["hops"][1]["time_min"]),
        ("50 timeout, 50 completed".into(), &3.into())
    );
}

#[test]
fn without_accounting_an_oom_is_found_in_the_log() {
    let cluster = Cluster::start(Site {
        accounting: Accounting::None,
        ..Site::default()
    });
    let folder = cluster.folder("bare");
    folder.write("job.sh", HUNGRY);
    let ran = submit(&folder, &[DOUBLING, "--estimate", "job.sh"]).succeeded();
    assert!(ran.stderr.contains("keeps no accounting"), "{}", ran.stderr);
    assert_eq!(ladder(&ran.json()), "100 oom, 200 oom, 400 completed");
    assert_eq!(
        folder.flow(&["estimate", "-o", "json", "job.sh"]).json()["mem_mib"],
        400
    );
    drop(folder.flow(&["history", "backfill"]).exited(3));
}
