//! What becomes of a run's jobs when `flow` is killed, cut off or kept waiting.

use flow_lab_slurm::{Folder, wait_for};
use serde_json::{Value, json};

use super::own_cluster;
use crate::chain::{Background, WAITING, jobs, line};

const LEASE: &str = "--lease=8s";

/// Fails in a folder that holds `outage`, and notes each renewal that it fails.
const UNRELIABLE_SSH: &str = "#!/bin/sh
[ -e outage ] || exec /usr/bin/ssh \"$@\"
grep -q LEASE_HOLDER && echo >>failed-renewals
echo 'Connection timed out' >&2
exit 255
";

fn write_workflow(folder: &Folder<'_>, options: &Value) {
    folder.write("job.sh", WAITING);
    let with = json!({"script": "job.sh", "dir": folder.path(""), "options": options});
    let steps = json!({"job": {"uses": "slurm.sbatch", "with": with}});
    folder.write("w.yaml", &json!({"flow": 1, "steps": steps}).to_string());
}

fn wait_until(folder: &Folder<'_>, want: &[&str]) {
    wait_for(&want.join(", "), || (jobs(folder) == want).then_some(()));
}

fn wait_for_no_watchdog(folder: &Folder<'_>) {
    wait_for("the watchdogs to end", || {
        let found = folder.bash("pgrep -f 'slurm-leas[e]' || true");
        found.is_empty().then_some(())
    });
}

#[test]
fn a_killed_runs_job_ends_whatever_its_state_and_a_late_resume_runs_it_again() {
    let cluster = own_cluster();
    let cases = [
        ("running", "--slurm", json!({}), "RUNNING"),
        (
            "remote",
            "--ssh=lab",
            json!({"comment": "two\nlines"}),
            "RUNNING",
        ),
        (
            "pending",
            "--ssh=lab",
            json!({"begin": "now+1hour"}),
            "PENDING",
        ),
        (
            "held",
            "--slurm",
            json!({"hold": true, "array": "1-3"}),
            "PENDING",
        ),
    ];
    let folders = cases.each_ref().map(|(name, ..)| cluster.folder(name));
    for (folder, (_, place, options, state)) in folders.iter().zip(&cases) {
        write_workflow(folder, options);
        let run = Background::flow(folder, &["run", "w.yaml", place, LEASE]);
        wait_until(folder, &[&format!("job.sh {state}")]);
        drop(run.signal("KILL"));
    }
    folders[3].bash("rm -r state");
    for folder in &folders {
        wait_until(folder, &["job.sh CANCELLED"]);
    }
    for folder in &folders[..2] {
        folder.bash("touch go; flow resume last");
        assert_eq!(jobs(folder), ["job.sh CANCELLED", "job.sh COMPLETED"]);
    }
    wait_for_no_watchdog(&folders[0]);
}

#[test]
fn a_live_a_resumed_and_a_kept_run_keep_their_jobs() {
    let cluster = own_cluster();
    cluster.install("ssh", UNRELIABLE_SSH);
    let [live, resumed, kept, cut_off] =
        ["live", "resumed", "kept", "cut-off"].map(|name| cluster.folder(name));
    let start = |folder, flags: &[&str]| {
        write_workflow(folder, &json!({}));
        let run = Background::flow(folder, &[&["run", "w.yaml", "--lease=15s"], flags].concat());
        line(folder, "started", 1);
        run
    };
    let alive = start(&live, &["--ssh=lab"]);
    live.bash("touch outage");
    line(&live, "failed-renewals", 1);
    live.bash("rm outage");
    drop(
        start(&kept, &["--ssh=lab", "--keep"])
            .signal("TERM")
            .exited(143),
    );
    drop(start(&resumed, &["--slurm"]).signal("KILL"));
    let taken_over = Background::flow(&resumed, &["resume", "last"]);

    // This run is the last to stop renewing its lease. Once its job has ended, the other leases
    // would have expired too.
    let silent = start(&cut_off, &["--ssh=lab"]);
    cut_off.bash("touch outage");
    wait_until(&cut_off, &["job.sh CANCELLED"]);
    cut_off.bash("rm outage");
    let ran = silent.finish().exited(4);
    assert!(ran.stdout.contains("did not hear from flow"), "{ran:?}");

    assert_eq!(jobs(&kept), ["job.sh RUNNING"]);
    let script = live.bash("scontrol write batch_script $(cat started) -");
    assert_eq!(script.trim_end(), WAITING.trim_end());
    for (folder, run) in [(&live, alive), (&resumed, taken_over)] {
        folder.bash("touch go");
        drop(run.finish().succeeded());
        assert_eq!(jobs(folder), ["job.sh COMPLETED"]);
    }
    kept.bash("flow clean");
    assert_eq!(jobs(&kept), ["job.sh CANCELLED"]);
    wait_for_no_watchdog(&live);
}

#[test]
fn an_allocation_that_was_never_released_leaves_the_queue() {
    let cluster = own_cluster();
    cluster.install(
        "scontrol",
        "#!/bin/sh\n[ \"$1\" = release ] || exec /usr/bin/scontrol \"$@\"\nkill -KILL $PPID\n",
    );
    let folder = cluster.folder("held");
    let ran = folder.flow(&["run", "gpu", "--slurm", LEASE]);
    assert_eq!(ran.code, None, "{ran:?}");
    wait_for("the allocation to be cancelled", || {
        (folder.bash("squeue -h -t all -o %T") == "CANCELLED\n").then_some(())
    });
}
