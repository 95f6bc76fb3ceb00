//! Finding jobs again, and ending them.

use flow_lab_slurm::{Cluster, wait_for};
use serde_json::{Value, json};

use crate::chain::{DOUBLING, WAITING, detach, end_of, ladder, left_the_queue, line, submit};

#[test]
fn the_list_shows_what_detached_jobs_are_doing_and_how_they_ended() {
    let folder = Cluster::shared().folder("listed");
    folder.write("job.sh", WAITING);
    let far = ["--ssh=lab", "--remote-dir=~/listed"];
    let jobs = [
        detach(&folder, &["--begin=now+1hour", "job.sh", "--lr", "0.1"]),
        detach(&folder, &["job.sh", "--lr", "0.2"]),
        detach(&folder, &["--wrap=hog 50 3"]),
        detach(&folder, &[far[0], far[1], DOUBLING, "--wrap=exit 4"]),
    ];
    line(&folder, "started", 1);
    let rows = wait_for("the list", || {
        let mut rows = folder.flow(&["runs", "-o", "json"]).succeeded().json()["runs"].take();
        let rows: Vec<Value> = rows.as_array_mut().unwrap().drain(..).rev().collect();
        (rows[2]["state"] == "ended" && rows[3]["state"] == "ended").then_some(rows)
    });
    let column = |field: &str| rows.iter().map(|row| row[field].clone()).collect::<Value>();
    assert_eq!(column("job").to_string(), format!("[{}]", jobs.join(",")));
    assert_eq!(column("phase"), json!(["pending", "running", null, null]));
    assert_eq!(column("status"), json!([null, null, "pass", "fail"]));
    assert_eq!(
        (&rows[0]["reason"], &rows[1]["args"]),
        (&json!("BeginTime"), &json!(["--lr", "0.2"]))
    );
    assert!(rows[0]["job_started_at"].is_null() && rows[1]["job_started_at"].is_string());
    assert!(rows[2]["peak_mib"].as_u64() > Some(50) && rows[2]["duration_s"].as_f64() >= Some(3.0));

    let other = detach(&folder, &[far[0], far[1], DOUBLING, "--wrap=sleep 600"]);
    let foreign = folder.bash("sbatch --parsable --hold --wrap=true");
    let cancelled = |name: &str| {
        let json = folder
            .flow(&["cancel", name, "-o", "json"])
            .succeeded()
            .json();
        let chains = json["chains"].as_array().unwrap().iter();
        chains
            .map(|chain| format!("{} {}", chain["job"], chain["status"]))
            .collect::<Vec<_>>()
    };
    let want = |job: &String| format!("{job} \"cancelled\"");
    assert_eq!(cancelled("job.sh"), [want(&jobs[0]), want(&jobs[1])]);
    assert_eq!(cancelled("--all"), [want(&other)]);
    let live = folder.bash(r#"squeue --me -h -o '%Z %i' | awk -v here="$PWD" '$1 == here { print $2 }' | xargs -t scancel 2>&1"#);
    assert_eq!(live, format!("scancel {foreign}"));
}

#[test]
fn a_hop_that_ran_out_of_memory_stays_so_when_its_chain_is_cancelled() {
    let folder = Cluster::shared().folder("cancelled-late");
    let cancel = |job: &str| {
        folder
            .flow(&["cancel", job, "-o", "json"])
            .succeeded()
            .json()["chains"][0]
            .take()
    };
    let hung = detach(
        &folder,
        &[
            DOUBLING,
            "--mem=100M",
            "--wrap=srun hog 150 9; echo >hung; sleep 600",
        ],
    );
    let dead = detach(&folder, &["--mem=100M", "--wrap=hog 150 9"]);
    left_the_queue(&folder, &dead);
    assert_eq!(ladder(&cancel(&dead)), "100 oom");
    line(&folder, "hung", 1);
    let chain = cancel(&hung);
    assert_eq!(
        (ladder(&chain), &chain["status"]),
        ("100 oom".into(), &json!("cancelled"))
    );
}

#[test]
fn a_sweep_starts_from_what_its_first_run_needed() {
    let folder = Cluster::shared().folder("sweep-of-rates");
    folder.write("train.sh", "#!/bin/bash\n#SBATCH --mem=100M\nhog 150 3\n");
    let keyed = detach(&folder, &[DOUBLING, "--key=big", "train.sh", "--size", "9"]);
    let first = submit(&folder, &[DOUBLING, "train.sh", "--lr", "0.1"])
        .succeeded()
        .json();
    assert_eq!(ladder(&first), "100 oom, 200 completed");
    assert_eq!(end_of(&folder, &keyed)["key"], "big");

    // All that is known then comes from accounting.
    folder.bash("rm -r state");
    for line in [
        &["train.sh", "--lr", "0.2"][..],
        &["--key=big", "--wrap=true"],
    ] {
        let asked = submit(&folder, &[&["--estimate", "--dry-run"], line].concat())
            .succeeded()
            .json();
        let mib: u64 = asked["command"][1]
            .as_str()
            .unwrap()
            .trim_matches(|c: char| !c.is_ascii_digit())
            .parse()
            .unwrap();
        assert!((160..=200).contains(&mib), "{asked:#}");
    }
    let history = folder.flow(&["history", "list", "--key=train.sh"]).stdout;
    assert!(
        history.contains("train.sh --lr 0.1") && history.contains("train.sh --size 9"),
        "{history}"
    );
}
