//! Moments 90 to 139. The controller's own list counts what was really submitted.

use std::cell::Cell;
use std::time::Duration;

use flow_lab_kubernetes::eventually;
use flow_lab_slurm::Cluster;
use serde_json::Value;

use super::Sequel::{Clean, CleanByLabels, Nothing, Resume};
use super::{Moment, assert_each_once, ended, journal, moments, try_all};
use crate::slurm::{self, Desk};
use crate::verdict;

const PLAYBOOKS: [&[&str]; 2] = [
    &["run", "nccl", "--slurm"],
    &[
        "run",
        "slurm-train",
        "--slurm",
        "--set=mem=200M",
        "--set=needs_mib=8",
    ],
];

/// Notes the start and the end of each call, in the caller's folder.
const WITNESS: &str = r#"#!/bin/sh
name=${0##*/}
[ -z "$SLURM_JOB_ID" ] || exec "/usr/bin/$name" "$@"
echo "begins $name $*" >>"$FLOW_STATE_DIR.calls"
"/usr/bin/$name" "$@"
code=$?
echo "ends $name" >>"$FLOW_STATE_DIR.calls"
exit $code
"#;

/// A cluster for one trial at a time.
struct Bench {
    cluster: Cluster,
    trials: Cell<usize>,
}

impl Bench {
    fn new() -> Self {
        let cluster = slurm::cluster(2);
        for program in ["sbatch", "scontrol", "squeue", "scancel"] {
            cluster.install(program, WITNESS);
        }
        Self {
            cluster,
            trials: Cell::new(0),
        }
    }

    fn desk(&self) -> Desk<'_> {
        Desk::new(
            &self.cluster,
            &format!("trial-{}", self.trials.replace(self.trials.get() + 1)),
        )
    }
}

/// Polls are left out, since their number depends on the load.
fn events(desk: &Desk) -> usize {
    let records = journal(&desk.folder.path("state")).lines().count();
    let calls = desk.folder.read("state.calls");
    let calls = calls
        .lines()
        .filter(|line| line.contains("s sbatch") || line.contains("s scontrol"))
        .count();
    if records == 0 { 0 } else { records + calls }
}

fn squeue(desk: &Desk, flags: &str) -> Vec<String> {
    desk.folder
        .bash(&format!("/usr/bin/squeue -h {flags}"))
        .lines()
        .map(str::to_owned)
        .collect()
}

/// An undisturbed run.
struct Reference {
    arguments: &'static [&'static str],
    verdict: Value,
    events: usize,
}

impl Reference {
    fn new(bench: &Bench, arguments: &'static [&'static str]) -> Self {
        let desk = bench.desk();
        Self {
            arguments,
            verdict: verdict(&desk.finish(arguments).exited(0).json),
            events: events(&desk),
        }
    }

    fn trial(&self, bench: &Bench, moment: Moment) -> bool {
        let desk = bench.desk();
        let lease = if moment.sequel == Nothing {
            "--lease=6s"
        } else {
            "--lease=10m"
        };
        let victim = desk.start(&[self.arguments, &[lease]].concat());
        if !victim.kill_at(moment, self.events, Duration::from_millis(600), || {
            events(&desk)
        }) {
            return false;
        }
        let id = desk.folder.bash("ls state/runs").trim().to_owned();
        match moment.sequel {
            Resume => self.resume(&desk, &id),
            Clean => drop(desk.finish(&["clean", "last"]).exited(0)),
            CleanByLabels => {
                desk.folder.bash("rm -r state");
                desk.finish(&["clean", "--slurm", &id]).exited(0);
            }
            Nothing => {
                eventually("the queue to empty", || squeue(&desk, "-o %i").is_empty());
                desk.finish(&["clean"]).exited(0);
            }
        }
        // What the dead process had started may still be on its way to the controller.
        eventually("the last calls to end", || {
            desk.folder
                .bash("pgrep -x 'sbatch|scontrol|srun' || true")
                .is_empty()
        });
        assert_eq!(
            squeue(&desk, "-o '%i %T %r %k'"),
            [""; 0],
            "{}",
            desk.folder.read("state.calls")
        );
        true
    }

    fn resume(&self, desk: &Desk, id: &str) {
        let ran = desk.finish(&["resume", "last"]);
        assert_eq!(verdict(&ran.exited(0).json), self.verdict, "{ran}");
        assert_each_once(ended(&desk.folder.path("state")));
        let mut jobs = squeue(desk, "-t all -o '%i %T %N %k'");
        jobs.retain(|job| job.contains(id));
        assert_eq!(
            jobs.len(),
            1,
            "{jobs:?}\n{}",
            desk.folder.read("state.calls")
        );
    }
}

#[test]
fn fifty_moments() {
    let references = {
        let bench = Bench::new();
        PLAYBOOKS.map(|arguments| Reference::new(&bench, arguments))
    };
    let all = moments(
        90,
        &[(CleanByLabels, 4), (Nothing, 8), (Clean, 12), (Resume, 26)],
    );
    let trial = |bench: &Bench, moment: Moment| {
        references[usize::from(moment.number % 2 == 1)].trial(bench, moment)
    };
    try_all(all, 7, Bench::new, trial);
}
