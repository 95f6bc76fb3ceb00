//! The Slurm back end and `flow submit` on the simulated Slurm. No Slurm command is in `PATH`.

use serde_json::json;

use crate::sandbox::{Ran, Sandbox};

const CHOOSE: &str = "nodes: {uses: cluster.nodes}";
const NODES: &str = r#"nodes: "${{ steps.nodes.outputs.selected }}""#;

/// A folder with `c.yaml`, which describes three nodes under Slurm.
fn sandbox(faults: &str) -> Sandbox {
    let nodes = "[{name: n, count: 3, type: p6e-gb200.36xlarge, labels: {pool: b}}]";
    let cluster = format!("cluster: 1\nscheduler: slurm\nnodes: {nodes}\nfaults: [{faults}]\n");
    Sandbox::with_file("c.yaml", cluster)
}

fn flow(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    let mut command = sandbox.command(arguments);
    command.env("PATH", "/nowhere").output().unwrap().into()
}

fn run(sandbox: &Sandbox, steps: &[&str], flags: &[&str]) -> Ran {
    let steps = steps.join("\n  ");
    sandbox.write("w.yaml", format!("flow: 1\nname: w\nsteps:\n  {steps}\n"));
    let command = ["run", "w.yaml", "--rehearse", "c.yaml", "-o", "json"];
    flow(sandbox, &[&command, flags].concat())
}

/// A step that reads a file on every node.
fn check(name: &str, after: &str, more: &str) -> String {
    let argv = "argv: [cat, /proc/driver/nvidia/version]";
    format!("{name}: {{after: {after}, uses: cluster.run, with: {{{NODES}, {argv}, {more}}}}}")
}

/// The reason with which a step ended, and the nodes that the run's findings name.
fn blamed(ran: &Ran, step: &str) -> serde_json::Value {
    let report = ran.json();
    let findings = report["findings"].as_array().unwrap().iter();
    let nodes: Vec<_> = findings.map(|finding| &finding["node"]).collect();
    json!([ran.step(step)["reason"], nodes])
}

#[test]
fn a_lost_node_does_not_keep_later_steps_off_the_other_nodes() {
    let sandbox = sandbox("{kind: node_lost, node: n-1}");
    let steps = [
        CHOOSE,
        &check("first", "nodes", ""),
        &check("second", "first", ""),
    ];
    let ran = run(&sandbox, &steps, &[]).exited(4);
    for step in ["first", "second"] {
        assert_eq!(ran.step(step)["outputs"]["good"], json!(["n-0", "n-2"]));
        assert_eq!(ran.step(step)["reason"], "node_lost");
    }
    assert_eq!(ran.json()["cleanup"], "clean");
}

#[test]
fn an_image_that_cannot_be_pulled_stops_only_the_tasks_that_need_it() {
    let sandbox = sandbox("{kind: image_pull, node: n-1}");
    run(&sandbox, &[CHOOSE, &check("host", "nodes", "")], &[]).exited(0);
    for image in ["example.org/tools:1", "/images/tools.sif"] {
        let step = check("boxed", "nodes", &format!("image: '{image}'"));
        let ran = run(&sandbox, &[CHOOSE, &step], &[]).exited(4);
        assert_eq!(
            blamed(&ran, "boxed"),
            json!(["image_pull", ["n-1"]]),
            "{image}"
        );
        assert_eq!(ran.step("boxed")["outputs"]["good"], json!(["n-0", "n-2"]));
    }
}

#[test]
fn a_driver_whose_parameters_cannot_be_read_is_an_error() {
    let sandbox = sandbox("{kind: nvreg_unreadable, node: n-2}");
    let step = format!("nvreg: {{uses: gpu.nvreg, with: {{{NODES}}}}}");
    let ran = run(&sandbox, &[CHOOSE, &step], &[]).exited(4);
    assert_eq!(blamed(&ran, "nvreg"), json!(["nvreg_unreadable", ["n-2"]]));
}

#[test]
fn the_allocation_gives_way_to_a_batch_job_and_is_made_again() {
    let job = "job: {after: before, uses: slurm.sbatch, with: {command: [x], options: {nodes: 3}}}";
    let steps = [
        CHOOSE,
        &check("before", "nodes", ""),
        job,
        &check("later", "job", ""),
    ];
    let rehearse = || run(&sandbox(""), &steps, &[]).exited(0);
    let ran = rehearse();
    assert_eq!(
        ran.step("job")["outputs"]["job"],
        2,
        "job 1 is the allocation"
    );
    assert_eq!(
        ran.json()["cluster_time_s"],
        rehearse().json()["cluster_time_s"]
    );
}

#[test]
fn flags_that_slurm_would_refuse_are_refused() {
    for (slurm, says) in [
        ("{mpi: telepathy}", "mpi/telepathy"),
        (
            "{sbatch: [--exclusiv3]}",
            "unrecognized option '--exclusiv3'",
        ),
        ("{sbatch: [--nodelist=gpu9]}", "Invalid node name"),
    ] {
        let step = format!("nccl: {{uses: nccl.run, with: {{{NODES}, slurm: {slurm}}}}}");
        let ran = run(&sandbox(""), &[CHOOSE, &step], &[]).exited(4);
        let message = ran.step("nccl")["message"].to_string();
        assert!(message.contains(says), "{message}");
    }
}

#[test]
fn the_settings_of_a_real_target_can_be_rehearsed_without_reaching_it() {
    let sandbox = sandbox("");
    sandbox.write(
        "flow.toml",
        "default_target = 'east'\n[targets.east]\nssh = 'login.invalid'\npartition = 'gpu'\n\
         reservation = 'accept'\naccount = 'ops'\n",
    );
    let steps = [CHOOSE, &check("check", "nodes", "")];
    let report = run(&sandbox, &steps, &["--selector", "pool=b"])
        .exited(0)
        .json();
    assert_eq!(
        (&report["coverage"]["tested"], &report["cleanup"]),
        (&json!(3), &json!("clean"))
    );
}

fn submit(sandbox: &Sandbox, flags: &str) -> Ran {
    sandbox.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH --mem=2G --time=10\ntouch ran\n",
    );
    let line = format!("submit --format json --rehearse {flags} job.sh");
    sandbox.flow(&line.split(' ').collect::<Vec<_>>())
}

#[test]
fn a_rehearsed_submission_shows_its_hops_and_leaves_nothing_behind() {
    let sandbox = sandbox("");
    let rules = "--on-oom bump_mem(2x) --on-timeout bump_time(2x)";
    let chain = submit(
        &sandbox,
        &format!("c.yaml --needs-mem 3G --runs-for 15m {rules}"),
    );
    let chain = chain.exited(0).json();
    let hops = chain["hops"].as_array().unwrap().iter();
    let hops: Vec<_> = hops
        .map(|hop| json!([hop["mem_mib"], hop["time_min"], hop["outcome"]]))
        .collect();
    assert_eq!(
        json!(hops),
        json!([
            [2048, 10, "oom"],
            [4096, 10, "timeout"],
            [4096, 20, "completed"]
        ])
    );
    assert_eq!(chain["simulated"], true);
    assert!(!sandbox.path("ran").exists() && !sandbox.path("state").exists());
    submit(&sandbox, "c.yaml --needs-mem 3G").exited(1);
}

#[test]
fn a_submission_that_cannot_be_rehearsed_says_why() {
    for (fault, flags, code, says) in [
        ("", "h100-pair", 2, "does not describe a Slurm cluster"),
        ("", "c.yaml --needs-mem lots", 2, "`lots` is not a size"),
        ("", "c.yaml --mem=9T", 2, "no node could hold"),
        ("", "c.yaml --hold", 2, "never starts"),
        (
            "{kind: cordoned, node: n-0}",
            "c.yaml -N3",
            4,
            "UnavailableNodes:n-0",
        ),
    ] {
        submit(&sandbox(fault), flags).exited(code).says(says);
    }
    submit(&sandbox("{kind: busy, node: n-0}"), "c.yaml -N3").exited(0);
}
