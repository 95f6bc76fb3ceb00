//! Checks of nodes and the run's own jobs, which need the same nodes.

use flow_lab_slurm::Folder;
use serde_json::{Value, json};

use super::own_cluster;
use crate::chain::Background;

fn check(needs: &[&str]) -> Value {
    let with = json!({"nodes": "${{ steps.nodes.outputs.selected }}", "script": "true"});
    json!({"needs": needs, "uses": "cluster.run", "with": with})
}

fn job(needs: &[&str], script: &str) -> Value {
    let options = json!({"nodes": 2, "gres": "gpu:8", "job-name": "job"});
    json!({"needs": needs, "uses": "slurm.sbatch", "with": {"command": ["sh", "-c", script], "options": options}})
}

fn exec(needs: &[&str], script: &str) -> Value {
    json!({"needs": needs, "uses": "exec", "with": {"script": script}})
}

fn write_workflow(folder: &Folder<'_>, steps: &Value) {
    folder.write("w.yaml", &json!({"flow": 1, "steps": steps}).to_string());
}

/// The first word of each job's name, in the order of submission.
fn submitted(folder: &Folder<'_>) -> String {
    assert_eq!(folder.bash("squeue -h -t running,pending"), "");
    folder.bash("squeue -h -t all -S i -o %j | cut -d- -f1 | xargs")
}

#[test]
fn the_allocation_goes_only_when_a_job_waits_for_it() {
    let cluster = own_cluster();
    let folder = cluster.folder("turns");
    write_workflow(
        &folder,
        &json!({
            "nodes": {"uses": "cluster.nodes"},
            "first": check(&[]),
            "pause": exec(&["first"], "sleep 6"),
            "second": check(&["pause"]),
            "job": job(&["second"], "true"),
            "third": check(&["job"]),
            "srun": exec(&["third"], "srun -N2 -J srun true"),
        }),
    );
    drop(
        Background::flow(&folder, &["run", "w.yaml", "--ssh=lab"])
            .finish()
            .succeeded(),
    );
    assert_eq!(submitted(&folder), "flow job flow srun\n");
}

#[test]
fn nodes_that_the_runs_own_job_holds_are_waited_for() {
    let cluster = own_cluster();
    let folder = cluster.folder("beside");
    write_workflow(
        &folder,
        &json!({
            "job": job(&[], "touch started; until [ -e go ]; do sleep 1; done"),
            "started": exec(&[], "until [ -e started ]; do sleep 1; done"),
            "nodes": {"needs": "started", "uses": "cluster.nodes"},
            "check": check(&[]),
            "go": exec(&["nodes"], "touch go"),
        }),
    );
    drop(
        Background::flow(&folder, &["run", "w.yaml", "--slurm"])
            .finish()
            .succeeded(),
    );
    assert_eq!(submitted(&folder), "job flow\n");
}

#[test]
fn a_resumed_run_does_not_wait_behind_the_allocation_of_the_killed_one() {
    let cluster = own_cluster();
    let folder = cluster.folder("resumed");
    let mut held = job(&["check"], "true");
    held["with"]["options"]["hold"] = json!(true);
    let steps = json!({"nodes": {"uses": "cluster.nodes"}, "check": check(&[]), "job": held});
    write_workflow(&folder, &steps);
    let run = Background::flow(&folder, &["run", "w.yaml", "--slurm", "--lease=1h"]);
    run.wait_until_it_says("is held, as asked");
    drop(run.signal("KILL"));
    folder.bash("scontrol release $(squeue -h -n job -o %i)");
    let resumed = Background::flow(&folder, &["resume", "last"]);
    drop(resumed.finish().succeeded());
    assert_eq!(submitted(&folder), "flow job\n");
}
