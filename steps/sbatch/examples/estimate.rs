//! The estimator's benchmark: seeded jobs submitted 100 times each, with `flow`'s estimate and
//! with a fixed request. Each run goes through the sacct parser, as a real one does.

#![expect(clippy::print_stdout, reason = "it prints its figures")]
#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "sizes in MiB and counts of runs are small"
)]

use fastrand::Rng;
use flow_sbatch::{Identity, Sample, Subject, Tuning, estimate};
use flow_slurm_client::sacct;

const SUBMITS: usize = 100;
const SEEDS: u64 = 100;
const GIB: f64 = 1024.0;
/// The first submits, which have no history yet, are left out of the figures.
const WARM_UP: usize = 3;

/// One submit of a job.
#[derive(Clone, Copy)]
struct Run {
    /// MiB on the node.
    needs: f64,
    sampled: Sampled,
    tasks: u32,
    crashes: bool,
    commit: usize,
}

/// What MaxRSS shows of a run that fits.
#[derive(Clone, Copy)]
enum Sampled {
    Truly,
    /// The poll saw only the shell.
    Missed,
    /// Page cache fills whatever was asked for.
    Cached,
}

const STEADY: Run = Run {
    needs: 6.0 * GIB,
    sampled: Sampled::Truly,
    tasks: 1,
    crashes: false,
    commit: 0,
};

struct Case {
    name: &'static str,
    /// The script's own line, in GiB. It is also the fixed request.
    script: f64,
    run: fn(usize, &mut Rng) -> Run,
}

/// A log-normal factor.
fn noise(rng: &mut Rng, sigma: f64) -> f64 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    (sigma * normal).exp()
}

fn needing(needs: f64) -> Run {
    Run { needs, ..STEADY }
}

const CASES: [Case; 14] = [
    Case {
        name: "steady",
        script: 24.0,
        run: |_, rng| needing(6.0 * GIB * (1.0 - 0.02 * rng.f64())),
    },
    Case {
        name: "noisy, 10%",
        script: 24.0,
        run: |_, rng| needing(6.0 * GIB * noise(rng, 0.1)),
    },
    Case {
        name: "noisy, 20%",
        script: 24.0,
        run: |_, rng| needing(6.0 * GIB * noise(rng, 0.2)),
    },
    Case {
        name: "growing 2% a run",
        script: 24.0,
        run: |n, rng| needing(6.0 * GIB * 1.02_f64.powf(n as f64) * noise(rng, 0.02)),
    },
    Case {
        name: "bimodal, 1 in 5 large",
        script: 24.0,
        run: |_, rng| needing(if rng.f64() < 0.2 { 12.0 } else { 3.0 } * GIB * noise(rng, 0.03)),
    },
    Case {
        name: "crashing, 1 in 3",
        script: 24.0,
        run: |_, rng| Run {
            crashes: rng.usize(..3) == 0,
            ..STEADY
        },
    },
    Case {
        name: "trap: early crashes first",
        script: 64.0,
        run: |n, _| Run {
            crashes: n < 30,
            ..needing(48.0 * GIB)
        },
    },
    Case {
        name: "trap: OOM ladder",
        script: 2.0,
        run: |_, _| STEADY,
    },
    Case {
        name: "trap: missed peak",
        script: 8.0,
        run: |_, _| Run {
            sampled: Sampled::Missed,
            ..STEADY
        },
    },
    Case {
        name: "trap: missed peak, ladder",
        script: 2.0,
        run: |_, _| Run {
            sampled: Sampled::Missed,
            ..STEADY
        },
    },
    Case {
        name: "trap: page cache",
        script: 8.0,
        run: |_, _| Run {
            sampled: Sampled::Cached,
            ..STEADY
        },
    },
    Case {
        name: "trap: page cache, 8 tasks",
        script: 8.0,
        run: |_, _| Run {
            sampled: Sampled::Cached,
            tasks: 8,
            ..STEADY
        },
    },
    Case {
        name: "trap: 8 tasks on a node",
        script: 24.0,
        run: |_, _| Run { tasks: 8, ..STEADY },
    },
    Case {
        name: "trap: a commit every run",
        script: 24.0,
        run: |commit, _| Run { commit, ..STEADY },
    },
];

/// What sacct would print for one hop.
fn accounting(job: usize, run: Run, request: f64) -> String {
    let (state, max_rss) = match run.sampled {
        _ if run.crashes => ("FAILED", 50.0),
        _ if run.needs > request => ("OUT_OF_MEMORY", 0.97 * request / f64::from(run.tasks)),
        Sampled::Truly => ("COMPLETED", run.needs / f64::from(run.tasks)),
        Sampled::Missed => ("COMPLETED", 4.0),
        Sampled::Cached => ("COMPLETED", 0.998 * request),
    };
    format!(
        "JobID|State|ReqMem|NTasks|MaxRSS\n{job}|{state}|{request}M||\n{job}.0|{state}||{}|{max_rss:.2}M\n",
        run.tasks
    )
}

/// A submit's first request, and its need.
type Submit = (f64, Run);

/// Submits the job again and again, doubling after each OOM.
fn play(case: &Case, seed: u64, estimating: bool) -> Vec<Submit> {
    let mut rng = Rng::with_seed(seed);
    let mut history: Vec<Sample> = Vec::new();
    let mut submits = Vec::new();
    for number in 0..SUBMITS {
        let run = (case.run)(number, &mut rng);
        let identity = Identity {
            key: run.commit.to_string(),
            family: Some("script".into()),
            shape: Some("N1".into()),
            sweep: Some("script".into()),
            script: Some("script".into()),
        };
        let subject = Subject {
            identity: identity.clone(),
            alias: None,
            nodes: None,
        };
        let estimated = estimating
            .then(|| estimate(&history, &subject, Tuning::default()).mem_mib)
            .flatten();
        let mut request = estimated.map_or(case.script * GIB, |mib| mib.0 as f64);
        submits.push((request, run));
        loop {
            let report = sacct::parse(&accounting(history.len() + 1, run, request))
                .expect("it is sacct's format");
            history.extend(Sample::of(
                &report.records[0],
                identity.clone(),
                Some(number.to_string()),
            ));
            if run.crashes || run.needs <= request {
                break;
            }
            request *= 2.0;
        }
    }
    submits
}

struct Figures {
    /// The share of submits whose first hop ran out of memory.
    oom: f64,
    /// The share of all requested memory that was not needed, failed hops included.
    wasted: f64,
    /// The lowest and highest first request, over the need.
    ratios: (f64, f64),
}

fn measure(case: &Case, seeds: u64, estimating: bool) -> Figures {
    let all = (0..seeds).flat_map(|seed| play(case, seed, estimating).split_off(WARM_UP));
    let whole_runs: Vec<Submit> = all.filter(|(_, run)| !run.crashes).collect();
    let with_retries = |&(first, run): &Submit| {
        first * (2.0 * (run.needs / first).log2().ceil().max(0.0).exp2() - 1.0)
    };
    let ratios = || whole_runs.iter().map(|(request, run)| request / run.needs);
    Figures {
        oom: ratios().filter(|ratio| *ratio < 1.0).count() as f64 / whole_runs.len() as f64,
        wasted: 1.0
            - whole_runs.iter().map(|(_, run)| run.needs).sum::<f64>()
                / whole_runs.iter().map(with_retries).sum::<f64>(),
        ratios: (
            ratios().fold(f64::MAX, f64::min),
            ratios().fold(0.0, f64::max),
        ),
    }
}

fn main() {
    println!(
        "{SEEDS} seeds of {SUBMITS} submits each, without the first {WARM_UP}; simulated jobs\n"
    );
    println!(
        "| job | OOM | wasted | request / need | fixed request | OOM | wasted |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    for case in &CASES {
        let (ours, fixed) = (measure(case, SEEDS, true), measure(case, SEEDS, false));
        let percent = |figures: &Figures| {
            format!(
                "{:.1}% | {:.0}%",
                figures.oom * 100.0,
                figures.wasted * 100.0
            )
        };
        let (low, high) = ours.ratios;
        println!(
            "| {} | {} | {low:.2} to {high:.2} | {}G | {} |",
            case.name,
            percent(&ours),
            case.script as u64,
            percent(&fixed)
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str) -> impl Iterator<Item = &'static Case> {
        CASES.iter().filter(move |case| case.name.starts_with(name))
    }

    #[test]
    fn a_steady_job_settles_within_1_3_times_its_peak() {
        for case in [
            "steady",
            "crashing",
            "trap: OOM ladder",
            "trap: 8 tasks",
            "trap: a commit",
        ]
        .map(|name| named(name).next().unwrap())
        {
            let settled = play(case, 1, true).split_off(10);
            assert!(
                settled
                    .iter()
                    .all(|(request, run)| (1.0..=1.3).contains(&(request / run.needs))),
                "{}",
                case.name
            );
        }
    }

    #[test]
    fn a_noisy_job_runs_out_in_under_2_percent_of_submits() {
        assert!(measure(named("noisy, 10%").next().unwrap(), 20, true).oom < 0.02);
    }

    #[test]
    fn no_trap_makes_a_request_run_away_or_collapse() {
        for case in named("trap") {
            let (low, high) = measure(case, 1, true).ratios;
            assert!(low >= 1.0 && high < 1.34, "{}: {low} to {high}", case.name);
        }
    }
}
