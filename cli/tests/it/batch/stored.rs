//! Chains that an earlier release stored, with stand-ins for the commands that reach their cluster.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox, repository};

pub(super) fn stand_in(sandbox: &Sandbox, program: &str, script: &str) {
    let name = format!("bin/{program}");
    sandbox.write(
        &name,
        format!("#!/bin/sh\necho {program} >>\"$HOME/calls\"\n{script}\n"),
    );
    std::fs::set_permissions(sandbox.path(&name), std::fs::Permissions::from_mode(0o755)).unwrap();
}

pub(super) fn flow(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    let path = format!("{}:/usr/bin:/bin", sandbox.path("bin").display());
    sandbox
        .command(arguments)
        .env("PATH", path)
        .output()
        .unwrap()
        .into()
}

fn frozen() -> Value {
    let text = std::fs::read_to_string(repository("steps/sbatch/fixtures/chain-v1.json"));
    serde_json::from_str(&text.unwrap()).unwrap()
}

/// Stores the frozen chain as one of this cluster, whose second hop was left running as `job`.
pub(super) fn store(sandbox: &Sandbox, id: &str, job: u32) {
    let mut chain = frozen();
    (chain["id"], chain["job"]["host"], chain["watcher"]) = (id.into(), Value::Null, Value::Null);
    chain["job"]["dir"] = json!(sandbox.path(""));
    chain["earlier"][0]["results"][0]["log"] = json!(sandbox.path("slurm-41_0.out"));
    chain["earlier"][0]["results"][1]["log"] = json!(sandbox.path("slurm-41_1.out"));
    (chain["current"]["job"], chain["current"]["released"]) = (job.into(), true.into());
    sandbox.write(&format!("state/jobs/{id}.json"), chain.to_string());
}

/// A Slurm whose queue is empty, and whose accounting has these jobs' task 1 in this state.
pub(super) fn accounting(sandbox: &Sandbox, jobs: std::ops::Range<u32>, state: &str) {
    let rows = |job| {
        format!(
            "{job}_1|{state}|4G||n1|main|90|1790000100|1790000190\n{job}_1.batch|{state}||3G|n1||90|1790000100|1790000190\n"
        )
    };
    let header = "JobID|State|ReqMem|MaxRSS|NodeList|Partition|ElapsedRaw|Start|End\n".to_owned();
    sandbox.write(
        "sacct.txt",
        jobs.map(rows).fold(header, |text, rows| text + &rows),
    );
    stand_in(sandbox, "squeue", "");
    stand_in(sandbox, "sacct", "cat \"$HOME/sacct.txt\"");
}

#[test]
fn hundreds_of_chains_are_brought_up_to_date_by_one_query() {
    let sandbox = Sandbox::new();
    for job in 1000..1300 {
        store(&sandbox, &format!("j-{job}"), job);
    }
    accounting(&sandbox, 1000..1300, "COMPLETED");
    for _ in 0..2 {
        let runs = flow(&sandbox, &["runs", "-o", "json"]).exited(0).json()["runs"].take();
        assert_eq!(runs.as_array().unwrap().len(), 300);
        for run in runs.as_array().unwrap() {
            assert_eq!(
                ["status", "peak_mib", "duration_s", "args"].map(|field| &run[field]),
                [
                    &json!("pass"),
                    &json!(3072),
                    &json!(150.0),
                    &json!(["--epochs", "3"])
                ]
            );
        }
        assert_eq!(sandbox.read("calls"), "squeue\nsacct\n");
    }
}

#[test]
fn a_chain_whose_cluster_is_out_of_reach_is_listed_as_unknown() {
    let sandbox = Sandbox::with_file("state/jobs/j-0a1b2c3d.json", frozen().to_string());
    stand_in(&sandbox, "ssh", "echo 'No route to host' >&2; exit 255");
    flow(&sandbox, &["runs"])
        .exited(0)
        .says("job.sh --epochs 3")
        .says("unknown")
        .says("No route to host");
    flow(&sandbox, &["show", "44", "--html", "page.html"])
        .exited(2)
        .says("has not ended");
}

#[test]
fn a_job_that_waits_for_a_stalled_chain_is_told_so() {
    for (state, is_stalled) in [("OUT_OF_MEMORY", true), ("COMPLETED", false)] {
        let sandbox = Sandbox::with_file(".slurm.conf", "ClusterName=login\n");
        store(&sandbox, "j-1", 44);
        accounting(&sandbox, 44..45, state);
        stand_in(&sandbox, "sbatch", "echo 50");
        stand_in(&sandbox, "scontrol", "");
        let line = ["submit", "--detach", "-d", "afterok:41", "--wrap=true"];
        let said = flow(&sandbox, &line).exited(0).stderr;
        assert_eq!(said.contains("`flow resume j-1`"), is_stalled, "{said}");
    }
}

#[test]
fn a_chain_has_the_reports_of_a_run() {
    let sandbox = Sandbox::new();
    store(&sandbox, "j-1", 44);
    accounting(&sandbox, 44..45, "FAILED");
    let line = [
        "show",
        "j-1",
        "--html=a.html",
        "--junit=a.xml",
        "--markdown=a.md",
        "--prometheus=a.prom",
    ];
    flow(&sandbox, &line).exited(0);
    for file in ["a.html", "a.md"] {
        let text = sandbox.read(file);
        assert!(
            text.contains("ran out of memory") && text.contains("job 44 as hop 1"),
            "{text}"
        );
    }
    assert!(sandbox.read("a.xml").contains("<failure") && !sandbox.read("a.prom").is_empty());
    flow(&sandbox, &["show", "j-1", "--bundle=a.tgz"])
        .exited(2)
        .says("only a workflow's run has a bundle");
}

#[test]
fn a_stored_chain_has_logs_and_can_be_pruned() {
    let sandbox = Sandbox::new();
    store(&sandbox, "j-1", 44);
    accounting(&sandbox, 44..45, "FAILED");
    for task in ["41_0", "41_1", "44_1"] {
        sandbox.write(&format!("slurm-{task}.out"), format!("{task}\n"));
    }
    for (name, want) in [("job.sh", "41_0\n41_1\n44_1\n"), ("41_1", "41_1\n44_1\n")] {
        assert_eq!(flow(&sandbox, &["logs", "-f", name]).exited(0).stdout, want);
    }
    flow(&sandbox, &["history", "list"])
        .exited(0)
        .says("job.sh --epochs 3");
    flow(&sandbox, &["cancel", "job.sh"])
        .exited(0)
        .says("nothing to cancel");
    flow(&sandbox, &["runs", "--prune"])
        .exited(0)
        .says("deleted 1 chain");
    assert_eq!(
        std::fs::read_dir(sandbox.path("state/jobs"))
            .unwrap()
            .count(),
        0
    );
    flow(&sandbox, &["history", "list"]).exited(0).says("k1");
    assert_eq!(sandbox.read("slurm-44_1.out"), "44_1\n");
}
