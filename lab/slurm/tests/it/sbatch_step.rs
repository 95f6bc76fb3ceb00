//! The step `slurm.sbatch`.

mod giving_way;
mod lease;

use flow_lab_slurm::{Accounting, Cluster, Site};
use serde_json::json;

use crate::chain::{Background, WAITING, jobs, line};

/// Two nodes that no other test uses.
fn own_cluster() -> Cluster {
    Cluster::start(Site {
        accounting: Accounting::None,
        nodes: 2,
        gpus: 8,
    })
}

#[test]
fn the_training_playbook_climbs_to_what_it_needs() {
    let folder = Cluster::shared().folder("playbook");
    folder.bash("HOLD_SECONDS=3 flow run slurm-train --slurm --set mem=100M --set needs_mib=300 -o json >report");
    let report: serde_json::Value = serde_json::from_str(&folder.read("report")).unwrap();
    let outputs = &report["steps"][0]["outputs"];
    assert_eq!(outputs["mem_mib"], 400);
    // The bump skips 200M, unless Slurm's poll caught the first hop before it had grown past that.
    let hops = outputs["hops"].as_u64().unwrap();
    assert!((1..=2).contains(&hops), "{outputs}");
    assert_eq!(
        outputs["stdout"],
        format!("hop {hops} has 400 MiB\ntrained\n")
    );
}

#[test]
fn only_the_last_hops_output_is_parsed() {
    let folder = Cluster::shared().folder("named-log");
    let with = json!({
        "command": ["sh", "-c", "echo [$FLOW_HOP]; hog 150 3 >&2"], "parse": "json",
        "options": { "mem": "100M", "output": "job.log" }, "on_oom": "bump_mem(2x)",
    });
    let workflow = format!("flow: 1\nsteps:\n  job:\n    uses: slurm.sbatch\n    with: {with}\n");
    folder.write("w.yaml", &workflow);
    let ran = folder.flow(&["run", "w.yaml", "--slurm", "-o", "json"]);
    assert_eq!(
        ran.succeeded().json()["steps"][0]["outputs"]["json"],
        json!([1])
    );

    folder.write(
        "w.yaml",
        &workflow.replace("\"output\":\"job.log\"", "\"test-only\":true"),
    );
    drop(folder.flow(&["run", "w.yaml", "--slurm"]).exited(2));
    assert_eq!(jobs(&folder).len(), 2);
}

#[test]
fn a_command_runs_over_ssh_and_its_output_is_parsed() {
    let folder = Cluster::shared().folder("command");
    let with = json!({
        "command": ["sh", "-c", "echo noise >&2; printf '[\"%s\", \"%s\"]' \"$1\" \"$MODE\"", "sh", "$(id) x"],
        "env": { "MODE": "a b" }, "dir": "~/command", "options": { "partition": "short" }, "parse": "json",
    });
    folder.write(
        "w.yaml",
        &format!("flow: 1\nsteps:\n  job:\n    uses: slurm.sbatch\n    with: {with}\n"),
    );
    let report = folder
        .flow(&["run", "w.yaml", "--ssh", "lab", "-o", "json"])
        .succeeded()
        .json();
    let outputs = &report["steps"][0]["outputs"];
    assert_eq!(outputs["json"], json!(["$(id) x", "a b"]));
    let listed = folder.bash(&format!(
        "squeue -h -t all -j {} -o '%l %k'",
        outputs["job"]
    ));
    assert!(
        listed.starts_with("15:00 ") && listed.contains(report["run"].as_str().unwrap()),
        "{listed}"
    );
}

#[test]
fn a_stopped_run_cancels_its_job_and_a_killed_one_is_resumed_with_it() {
    let folder = Cluster::shared().folder("stopped");
    folder.write("job.sh", WAITING);
    folder.write(
        "w.yaml",
        "flow: 1\nsteps:\n  job: { uses: slurm.sbatch, with: { script: job.sh } }\n",
    );
    let run = Background::flow(&folder, &["run", "w.yaml", "--slurm"]);
    line(&folder, "started", 1);
    drop(run.signal("TERM").exited(143));
    assert_eq!(jobs(&folder), ["job.sh CANCELLED"]);

    let run = Background::flow(&folder, &["run", "w.yaml", "--slurm"]);
    line(&folder, "started", 2);
    drop(run.signal("KILL"));
    folder.bash("touch go; flow resume last");
    assert_eq!(jobs(&folder), ["job.sh CANCELLED", "job.sh COMPLETED"]);
}
