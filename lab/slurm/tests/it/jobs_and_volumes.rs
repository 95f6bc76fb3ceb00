//! `cluster.job`, and writable volumes, on a real Slurm.

use flow_lab_slurm::{Accounting, Cluster, Folder, Site};
use serde_json::{Value, json};

fn cluster() -> Cluster {
    Cluster::start(Site {
        accounting: Accounting::None,
        nodes: 2,
        gpus: 8,
    })
}

/// Runs one step after `cluster.nodes`, and gives that step and the run's roster.
fn run(folder: &Folder<'_>, place: &[&str], uses: &str, with: &Value, code: i32) -> (Value, Value) {
    let own = json!({"needs": "nodes", "uses": uses, "with": with});
    let steps = json!({"nodes": {"uses": "cluster.nodes"}, "own": own});
    folder.write(
        "w.yaml",
        &json!({"flow": 1, "name": "w", "steps": steps}).to_string(),
    );
    let arguments = [&["run", "w.yaml", "-o", "json"], place].concat();
    let report = folder.flow(&arguments).exited(code).json();
    assert_eq!(folder.bash("squeue -h -t running,pending"), "");
    let mut steps = report["steps"].as_array().expect("steps").iter();
    let own = steps.find(|step| step["path"] == "own").expect("the step");
    (own.clone(), report["roster"].clone())
}

#[test]
fn a_job_starts_every_rank_with_its_words_and_its_volume() {
    let cluster = cluster();
    let folder = cluster.folder("ranks");
    let words = "it's $(id); `id`";
    let script = r#"printf '%s\n' "$FLOW_RANKS $SLURMD_NODENAME $1 $2" >"$FLOW_VOLUME/$FLOW_RANK""#;
    for (place, ranks, count) in [
        (&["--slurm"][..], "per_gpu", 16),
        (&["--ssh", "lab"], "per_node", 2),
    ] {
        folder.bash(&format!("mkdir {ranks}"));
        let with = json!({
            "argv": ["sh", "-c", script, "own", words, ":"], "ranks": ranks, "volume": {"host": folder.path(ranks)},
        });
        let (_, roster) = run(&folder, place, "cluster.job", &with, 0);
        assert_eq!(roster["good"], json!(["gpu01", "gpu02"]));
        assert_eq!(
            folder.bash(&format!("ls {ranks} | wc -l")).trim(),
            count.to_string()
        );
        let last = folder.read(&format!("{ranks}/{}", count - 1));
        assert_eq!(last.trim_end(), format!("{count} gpu02 {words} :"));
    }
}

#[test]
fn a_job_with_a_rank_that_fails_or_hangs_does_not_pass_and_leaves_nothing_running() {
    let cluster = cluster();
    let folder = cluster.folder("faults");
    for (on_second_node, code, reason, text) in [
        (
            "exit 7",
            1,
            "exit_code",
            "rank 1 on gpu02 exited with code 7",
        ),
        ("no-such-program", 4, "cannot_start", "rank 1 on gpu02"),
        ("sleep 999", 4, "hang", "printed nothing"),
    ] {
        let script = format!(r#"[ "$FLOW_RANK" = 0 ] || {on_second_node}"#);
        let with = json!({"script": script, "ranks": "per_node", "stall": "10s"});
        let (step, roster) = run(&folder, &["--slurm"], "cluster.job", &with, code);
        assert_eq!(step["reason"], reason, "{step:#}");
        assert!(
            step["message"].as_str().expect("a message").contains(text),
            "{step:#}"
        );
        assert_eq!(roster["unproven"], json!(["gpu01", "gpu02"]));
    }
}

#[test]
fn a_task_writes_to_its_volume_and_a_missing_folder_blames_no_node() {
    let cluster = cluster();
    let folder = cluster.folder("volume");
    folder.bash("mkdir 'my scratch'");
    let with = |name: &str| json!({"script": r#"echo here >"$FLOW_VOLUME/$SLURMD_NODENAME""#, "volume": {"host": folder.path(name)}});
    run(&folder, &["--slurm"], "cluster.run", &with("my scratch"), 0);
    assert_eq!(folder.read("my scratch/gpu02").trim(), "here");

    let (step, roster) = run(&folder, &["--slurm"], "cluster.run", &with("absent"), 4);
    assert_eq!(
        (&step["reason"], &roster["bad"]),
        (&json!("mount_failed"), &json!([]))
    );
}
