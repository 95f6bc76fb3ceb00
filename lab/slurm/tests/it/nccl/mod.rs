//! `nccl.run` on a real Slurm. Only the GPU binary is a stand-in.

use std::process::{Child, Stdio};

use flow_lab_slurm::{Accounting, Cluster, Folder, Ran, Site, wait_for};
use serde_json::{Value, json};

const STAND_IN: &str = include_str!("stand-in");

/// Each test has a cluster of its own, since a run takes every node.
fn cluster(nodes: u32) -> Cluster {
    let cluster = Cluster::start(Site {
        accounting: Accounting::None,
        nodes,
        gpus: 8,
    });
    for program in ["all_reduce_perf", "all_gather_perf"] {
        cluster.install(program, STAND_IN);
    }
    cluster
}

/// A folder with `w.yaml`, in which `launch` adds its keys to those of the launching step.
fn workflow<'a>(cluster: &'a Cluster, name: &str, launch: &Value) -> Folder<'a> {
    let mut workflow = json!({"flow": 1, "name": "w", "steps": {
        "nodes": {"uses": "cluster.nodes", "with": {"min": 2}},
        "launch": {"uses": "nccl.run", "with": {"nodes": "${{ steps.nodes.outputs.selected }}", "defer_verdict": true}},
        "verify": {"uses": "nccl.verify", "with": {"job": "${{ steps.launch.outputs.job }}", "transport": "net", "hardware": "hgx-h100-ib"}},
    }});
    let step = &mut workflow["steps"]["launch"];
    for (key, value) in launch.as_object().expect("a map") {
        match key.as_str() {
            "timeout" => step[key] = value.clone(),
            _ => step["with"][key] = value.clone(),
        }
    }
    let folder = cluster.folder(name);
    folder.write("w.yaml", &workflow.to_string());
    folder
}

fn run(folder: &Folder, flags: &[&str]) -> Ran {
    folder.flow(&[&["run", "w.yaml", "-o", "json"], flags].concat())
}

fn step(report: &Value, path: &str) -> Value {
    let mut steps = report["steps"].as_array().expect("steps").iter();
    steps
        .find(|step| step["path"] == path)
        .expect("the step")
        .clone()
}

/// Starts `flow`, and waits until its ranks hang. Its process id is in the file `pid`.
fn start_hanging(folder: &Folder, flags: &str) -> Child {
    folder.write("hang", "");
    let script = format!("echo $$ >pid; exec flow run w.yaml -o json {flags}");
    let mut command = folder.command("bash");
    let flow = command
        .args(["-c", &script])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    wait_for("the ranks", || {
        (folder
            .bash("find . -path './ranks/*' -type f | wc -l")
            .trim()
            == "16")
            .then_some(())
    });
    assert!(ranks_alive(folder));
    flow.expect("bash starts")
}

fn ranks_alive(folder: &Folder) -> bool {
    !folder.bash("pgrep -f '^bash /.*_perf' || true").is_empty()
}

#[track_caller]
fn assert_nothing_is_left(folder: &Folder) {
    assert_eq!(folder.bash("squeue -h"), "");
    assert!(!ranks_alive(folder));
}

#[test]
fn the_playbook_passes_in_one_allocation_here_and_over_ssh() {
    let cluster = cluster(2);
    cluster.as_root("scontrol update nodename=gpu[01-02] availablefeatures=hgx-h100-ib activefeatures=hgx-h100-ib");
    let folder = cluster.folder("playbook");
    for (jobs, target) in [(1, &["--slurm"][..]), (2, &["--ssh", "lab"])] {
        let report = folder
            .flow(&[&["run", "nccl", "-o", "json"], target].concat())
            .exited(0)
            .json();
        assert_eq!(
            (&report["status"], &report["simulated"], &report["cleanup"]),
            (&json!("pass"), &json!(false), &json!("clean"))
        );
        assert_eq!(report["coverage"]["tested"], report["coverage"]["expected"]);
        assert!(report["tasks"].as_u64() >= Some(2), "{report:#}");

        let made = folder.bash("squeue -h -t all -S i -o '%j %l %D'");
        let run = report["run"].as_str().expect("an id");
        assert_eq!(made.lines().count(), jobs, "{made}");
        assert_eq!(
            made.lines().last(),
            Some(format!("flow-{run} 2:00:00 2").as_str())
        );
        assert_nothing_is_left(&folder);
    }
}

#[test]
fn sizes_and_environment_reach_the_ranks_as_text() {
    let cluster = cluster(2);
    let tricky = "a b,'c' $(touch owned) \"d\"";
    let launch = json!({"collective": "all_gather", "max_bytes": "2G", "env": {"TRICKY": tricky}, "slurm": {"folder": "my tests"}});
    let folder = workflow(&cluster, "text", &launch);
    folder.write("my tests/all_gather_perf_mpi", STAND_IN);
    folder.write("flow.toml", "[targets.short]\npartition = 'short'\n");
    // What a site's profile, or a job around `flow`, may have set.
    let inherited = [
        ("NCCL_DEBUG_FILE", "/dev/null"),
        ("SLURM_NTASKS", "1"),
        ("SLURM_EXPORT_ENV", "NONE"),
        ("SBATCH_TIMELIMIT", "1"),
    ];
    let mut flow = folder.command("flow");
    let report = Ran::from(
        flow.args(["run", "w.yaml", "-o", "json", "--target", "short"])
            .envs(inherited),
    )
    .exited(0)
    .json();

    let outputs = &step(&report, "verify")["outputs"];
    assert_eq!(
        (&outputs["ranks"], &outputs["hosts"], &outputs["transport"]),
        (&json!(16), &json!(2), &json!("ib"))
    );
    assert!(
        folder
            .read("arguments.all_gather_perf_mpi")
            .contains("-e\n2")
    );
    let environment = folder.read("environment.all_gather_perf_mpi");
    assert!(
        environment.contains(&format!("TRICKY={tricky}\n"))
            && environment.contains("NCCL_MNNVL_ENABLE=0\n"),
        "{environment}"
    );
    assert!(!folder.path("owned").exists());
    assert_eq!(folder.bash("squeue -h -t all -o '%P %l'"), "short 15:00\n");
}

#[test]
fn a_bad_result_and_a_test_that_cannot_start_are_named() {
    let cluster = cluster(2);
    for (name, launch, code, path, reason) in [
        (
            "slow",
            json!({"env": {"BUSBW": "190"}}),
            1,
            "verify",
            "below_expected",
        ),
        (
            "wrong",
            json!({"env": {"WRONG": "3"}}),
            1,
            "verify",
            "wrong_results",
        ),
        (
            "missing",
            json!({"collective": "alltoall"}),
            3,
            "launch",
            "no_nccl_tests",
        ),
        (
            "no-pyxis",
            json!({"image": "example.com/tests:1"}),
            3,
            "launch",
            "no_containers",
        ),
        (
            "bad-mpi",
            json!({"slurm": {"mpi": "telepathy"}}),
            4,
            "launch",
            "srun_failed",
        ),
        (
            "refused",
            json!({"slurm": {"sbatch": ["--constraint=nothing"]}}),
            4,
            "launch",
            "slurm_refused",
        ),
    ] {
        let folder = workflow(&cluster, name, &launch);
        let report = run(&folder, &["--slurm"]).exited(code).json();
        assert_eq!(step(&report, path)["reason"], reason, "{report:#}");
        assert_nothing_is_left(&folder);
    }
}

/// Neither container runtime is installed, so these two stand-ins note their arguments and pass on.
#[test]
fn a_container_is_asked_of_pyxis_or_apptainer() {
    let cluster = cluster(2);
    cluster.install(
        "srun",
        "#!/bin/bash\nfor word; do shift; case $word in --container-*) echo \"$word\" >>asked;; *) set -- \"$@\" \"$word\";; esac; done\nexec /usr/bin/srun \"$@\"\n",
    );
    cluster.install(
        "apptainer",
        "#!/bin/bash\necho \"${*:1:4} $APPTAINERENV_NCCL_DEBUG\" >asked\nexec \"${@:5}\"\n",
    );
    for (name, image, want) in [
        (
            "pyxis",
            "example.com/tests:1",
            "--container-image=example.com#tests:1\n--container-env=NCCL_DEBUG,NCCL_MNNVL_ENABLE\n--container-mounts=/a:/b\n",
        ),
        (
            "apptainer",
            "/images/tests.sif",
            "exec --nv --bind=/a:/b /images/tests.sif INFO\n",
        ),
    ] {
        let folder = workflow(
            &cluster,
            name,
            &json!({"image": image, "slurm": {"mounts": ["/a:/b"]}}),
        );
        assert_eq!(
            run(&folder, &["--slurm"]).exited(0).json()["status"],
            "pass"
        );
        assert_eq!(folder.read("asked"), want);
    }
}

#[test]
fn drained_and_busy_nodes_are_left_out_and_listed() {
    let cluster = cluster(4);
    cluster.as_root("scontrol update nodename=gpu04 state=drain reason=repair");
    let folder = workflow(&cluster, "coverage", &json!({}));
    folder.bash("sbatch --nodelist=gpu03 --gres=gpu:1 --job-name=training --wrap='sleep 600'");
    wait_for("the other job", || {
        folder
            .bash("squeue -h -t running")
            .contains("training")
            .then_some(())
    });

    let report = run(&folder, &["--slurm"]).exited(3).json();
    assert_eq!(step(&report, "verify")["status"], "pass");
    assert_eq!(
        report["coverage"]["untested"],
        json!([{"node": "gpu03", "reason": "busy"}, {"node": "gpu04", "reason": "cordoned"}])
    );

    folder.write(
        "flow.toml",
        "[targets.hasty]\nslurm = true\nqueue_timeout = '3s'\n",
    );
    let report = run(&folder, &["--target", "hasty", "--include-busy"])
        .exited(4)
        .json();
    assert_eq!(step(&report, "launch")["reason"], "unschedulable");
    assert_eq!(folder.bash("squeue -h -o '%j %T'"), "training RUNNING\n");
}

#[test]
fn ctrl_c_frees_the_nodes() {
    let cluster = cluster(2);
    let folder = workflow(&cluster, "interrupted", &json!({}));
    let flow = start_hanging(&folder, "--slurm");
    folder.bash("kill -INT $(cat pid)");
    let report = Ran::from(flow.wait_with_output().expect("it ends"))
        .exited(130)
        .json();
    assert_eq!(report["cleanup"], "clean");
    assert_nothing_is_left(&folder);
}

#[test]
fn a_hang_ends_its_ranks_even_if_the_allocation_is_kept() {
    let cluster = cluster(2);
    let folder = workflow(&cluster, "hang", &json!({"stall": "5s"}));
    // Over ssh the ranks start in the home folder, and ending ssh does not end srun.
    folder.bash("touch ~/hang");
    let report = run(&folder, &["--ssh", "lab", "--keep"]).exited(4).json();
    assert_eq!(
        (&step(&report, "launch")["reason"], &report["cleanup"]),
        (&json!("hang"), &json!("kept"))
    );
    assert!(!ranks_alive(&folder));
    assert_eq!(folder.bash("squeue -h -o %T"), "RUNNING\n");
    let _ = folder.flow(&["clean", "last"]).exited(0);
    assert_nothing_is_left(&folder);
}

#[test]
fn the_lease_holds_while_flow_lives_and_frees_the_nodes_when_it_dies() {
    let cluster = cluster(2);
    let folder = workflow(&cluster, "killed", &json!({}));
    let mut flow = start_hanging(&folder, "--slurm --lease 20s");
    let age = "echo $(( $(date +%s) - $(SLURM_TIME_FORMAT=%s squeue -h -t running -o %S) ))";
    wait_for("more than a lease", || {
        (folder.bash(age).trim().parse::<u32>().expect("it runs") > 25).then_some(())
    });

    folder.bash("kill -KILL $(cat pid)");
    flow.wait().expect("it ends");
    wait_for("the lease to run out", || {
        folder.bash("squeue -h").is_empty().then_some(())
    });
    assert_nothing_is_left(&folder);
}

#[test]
fn a_resumed_run_takes_over_its_allocation() {
    let cluster = cluster(2);
    let folder = workflow(&cluster, "resumed", &json!({}));
    let mut flow = start_hanging(&folder, "--slurm");
    folder.bash("kill -KILL $(cat pid)");
    flow.wait().expect("it ends");

    folder.bash("rm hang");
    assert_eq!(
        folder
            .flow(&["resume", "last", "-o", "json"])
            .exited(0)
            .json()["status"],
        "pass"
    );
    assert_eq!(folder.bash("squeue -h -t all").lines().count(), 1);
    assert_nothing_is_left(&folder);
}

#[test]
fn an_allocation_that_ends_as_it_is_taken_over_is_replaced() {
    let cluster = cluster(2);
    let folder = workflow(&cluster, "late", &json!({}));
    let mut flow = start_hanging(&folder, "--slurm");
    folder.bash("kill -KILL $(cat pid)");
    flow.wait().expect("it ends");

    cluster.install(
        "scancel",
        "#!/bin/sh\n[ \"$1\" = --batch ] || exec /usr/bin/scancel \"$@\"\n/usr/bin/scancel \"$3\"\n",
    );
    folder.bash("rm hang");
    let resumed = folder.flow(&["resume", "last", "-o", "json"]);
    assert_eq!(resumed.exited(0).json()["status"], "pass");
    assert_eq!(folder.bash("squeue -h -t all").lines().count(), 2);
    assert_nothing_is_left(&folder);
}

/// On a loaded node, a job is RUNNING long before its script has read its first line.
#[test]
fn a_signal_does_not_end_an_allocation_whose_script_is_slow_to_start() {
    let cluster = cluster(2);
    cluster.install(
        "sbatch",
        "#!/bin/sh\nsed '1a sleep 600 & wait' | /usr/bin/sbatch \"$@\"\n",
    );
    let folder = workflow(&cluster, "slow", &json!({}));
    let mut flow = start_hanging(&folder, "--slurm --keep");
    folder.bash("kill -KILL $(cat pid)");
    flow.wait().expect("it ends");

    // Taking it over sends one of the two signals, and keeping it sends the other.
    folder.bash("rm hang");
    let resumed = folder.flow(&["resume", "last", "-o", "json"]);
    assert_eq!(resumed.exited(0).json()["cleanup"], "kept");
    let _ = folder.flow(&["clean", "last"]).exited(0);
    assert_eq!(folder.bash("squeue -h -t all -o %T"), "CANCELLED\n");
}

#[test]
fn only_reserved_nodes_are_taken_and_an_allocation_is_replaced_unless_it_was_cancelled() {
    let cluster = cluster(4);
    cluster.as_root("scontrol create reservation reservationname=accept users=alice starttime=now duration=60 nodes=gpu[03-04]");
    let folder = cluster.folder("reserved");
    folder.write(
        "flow.toml",
        "[targets.new]\nslurm = true\nreservation = 'accept'\n",
    );
    let nodes = json!({"nodes": "${{ steps.nodes.outputs.selected }}"});
    let workflow = json!({"flow": 1, "name": "w", "steps": {
        "nodes": {"uses": "cluster.nodes"},
        "first": {"uses": "nccl.run", "with": nodes},
        "cancel": {"needs": "first", "uses": "exec", "with": {"script": "scancel --me --batch --signal=KILL; while squeue -h --me | grep . >/dev/null; do sleep 0.2; done"}},
        "second": {"needs": "cancel", "uses": "nccl.run", "with": nodes},
        "verify": {"uses": "nccl.verify", "with": {"job": "${{ steps.second.outputs.job }}"}},
    }});
    folder.write("w.yaml", &workflow.to_string());
    let report = run(&folder, &["--target", "new"]).exited(0).json();
    // Nothing tells the nodes' type, so the result can only be compared with similar ones.
    assert_eq!(
        (&report["status"], &step(&report, "verify")["reason"]),
        (&json!("warn"), &json!("unknown_hardware"))
    );
    assert_eq!(
        folder.bash("squeue -h -t all -o '%N %v'"),
        "gpu[03-04] accept\n".repeat(2)
    );
    assert_nothing_is_left(&folder);

    let mut workflow = workflow;
    workflow["steps"]["cancel"]["with"] = json!({"argv": ["scancel", "--me"]});
    folder.write("w.yaml", &workflow.to_string());
    let report = run(&folder, &["--target", "new"]).exited(4).json();
    assert_eq!(step(&report, "second")["reason"], "allocation_lost");
    let report = run(&folder, &["--target", "new", "--only", "cancel"])
        .exited(4)
        .json();
    assert_eq!(report["reason"], "allocation_lost");
    assert_nothing_is_left(&folder);
}
