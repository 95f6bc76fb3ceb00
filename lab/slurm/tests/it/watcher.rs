//! Chains that go on with no client alive.

use flow_lab_slurm::{Cluster, wait_for};

use crate::chain::{Background, DOUBLING, HUNGRY, WAITING, ended, jobs, ladder, line, submit};

#[test]
fn a_watcher_climbs_the_ladder_after_the_laptop_has_left() {
    let cluster = Cluster::shared();
    let (laptop, remote) = (cluster.folder("closed"), cluster.folder("watched"));
    // The watcher's own SLURM_MEM_PER_NODE would make this job's srun fail.
    remote.write("job.sh", &HUNGRY.replace("--mem=", "--mem-per-cpu="));
    let place = [
        "submit",
        "--ssh=lab",
        "--remote-dir=~/watched",
        "--detach",
        DOUBLING,
    ];

    let refused = laptop
        .flow(&[&place[..], &["--remote-flow=/no/flow", "job.sh"]].concat())
        .exited(2);
    assert!(refused.stderr.contains("remote_flow"), "{}", refused.stderr);
    let refused = laptop
        .flow(&[&place[..], &["--watcher-flag=--partition=none", "job.sh"]].concat())
        .exited(2);
    assert!(
        refused
            .stderr
            .contains("the watcher job cannot be submitted"),
        "{}",
        refused.stderr
    );
    assert_eq!(jobs(&remote), [""; 0]);

    let first = laptop
        .flow(&[&place[..], &["job.sh"]].concat())
        .succeeded()
        .stdout;
    let all = ["job.sh COMPLETED", "flow-watch COMPLETED"].repeat(3);
    wait_for("the last watcher", || (jobs(&remote) == all).then_some(()));
    let last = remote.bash("ls slurm-*.out | sort -V | tail -n 1 | tr -dc 0-9");
    let chain = laptop
        .flow(&["show", &last, "-o", "json"])
        .succeeded()
        .json();
    assert_eq!(ladder(&chain), "100 oom, 200 oom, 400 completed");
    assert_eq!(chain["hops"][0]["job"].to_string(), first.trim());
    assert_eq!(remote.read("hops"), "0\n1\n2\n");
    let history = laptop
        .flow(&["history", "list", "--ssh=lab", "-o", "json"])
        .json();
    assert_eq!(history["history"][0]["runs"].as_array().unwrap().len(), 3);
}

#[test]
fn a_hang_up_hands_the_rules_to_a_watcher() {
    let folder = Cluster::shared().folder("hang-up");
    folder.write("job.sh", &format!("{WAITING}hog 150 3\n"));
    let flow = Background::submit(&folder, &[DOUBLING, "job.sh"]);
    line(&folder, "started", 1);
    assert_eq!(flow.signal("HUP").exited(129).json()["watched"], true);
    assert_eq!(jobs(&folder), ["job.sh RUNNING", "flow-watch PENDING"]);

    // A watcher that was lost is replaced on request.
    folder.bash("scancel $(squeue --me -h -n flow-watch -o '%i %Z' | awk -v here=\"$PWD\" '$2 == here { print $1 }')");
    assert!(
        folder
            .flow(&["show", "last"])
            .stdout
            .contains("no watcher is queued")
    );
    let resume = || {
        let flow = Background::flow(&folder, &["resume", "last", "-o", "json"]);
        flow.wait_until_it_says("waiting for its end");
        flow
    };
    assert_eq!(resume().signal("INT").exited(130).json()["outcome"], "live");
    let waiting = resume();
    folder.bash("touch go");
    assert_eq!(
        ladder(&waiting.finish().succeeded().json()),
        "100 oom, 200 completed"
    );
    assert_eq!(jobs(&folder).len(), 5);
}

#[test]
fn resuming_a_watched_chain_over_ssh_gives_its_outcome() {
    let folder = Cluster::shared().folder("attended");
    folder.write("job.sh", &format!("{WAITING}exit 6\n"));
    let line = [
        "--ssh=lab",
        "--remote-dir=~/attended",
        "--detach",
        DOUBLING,
        "job.sh",
    ];
    drop(submit(&folder, &line).succeeded());
    wait_for("the job's start", || {
        folder
            .flow(&["runs"])
            .stdout
            .contains(" running ")
            .then_some(())
    });
    let flow = Background::flow(&folder, &["resume", "last", "-o", "json"]);
    flow.wait_until_it_says("waiting for its end");
    folder.bash("touch go");
    assert_eq!(ladder(&flow.finish().exited(1).json()), "100 failed");
}

#[test]
fn cancel_ends_the_watcher_too_even_where_both_ends_share_a_state_folder() {
    let folder = Cluster::shared().folder("called-off");
    folder.write("job.sh", WAITING);
    folder.write("flow.toml", "[submit.clusters.lab]\nremote_dir = '~/called-off'\nremote_state_dir = '~/called-off/state'\n");
    drop(submit(&folder, &["--ssh=lab", "--detach", DOUBLING, "job.sh"]).succeeded());
    let job = line(&folder, "started", 1);
    drop(folder.flow(&["cancel", &job]).succeeded());
    assert_eq!(jobs(&folder), ["job.sh CANCELLED", "flow-watch CANCELLED"]);
    assert_eq!(ladder(&ended(&folder)), "100 cancelled");
}

#[test]
fn a_job_without_rules_is_left_with_no_watcher() {
    let folder = Cluster::shared().folder("plain");
    drop(submit(&folder, &["--detach", "--mem=50M", "--wrap=exit 3"]).succeeded());
    assert_eq!(ladder(&ended(&folder)), "50 failed");
    assert_eq!(jobs(&folder), ["wrap FAILED"]);
}
