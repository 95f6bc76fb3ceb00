use flow_slurm_client::sacct::Outcome::{self, Completed, Failed, Oom, Timeout};

use super::*;
use crate::Measured;

/// Each run is its outcome, request and peak.
fn history(runs: &[(Outcome, u64, u64)]) -> Vec<Sample> {
    let sample = |(job, &(outcome, request, peak)): (usize, &(Outcome, u64, u64))| Sample {
        identity: Identity::of_key("k"),
        chain: None,
        command: None,
        job: job.to_string(),
        outcome,
        measured: Measured {
            request_mib: Some(Mib(request)),
            peak_mib: (peak > 0).then_some(Mib(peak)),
            ..Measured::default()
        },
    };
    runs.iter().enumerate().map(sample).collect()
}

fn of(history: &[Sample]) -> Estimate {
    estimate(history, &Subject::of_key("k"), Tuning::default())
}

#[test]
fn each_kind_of_history_gives_its_request() {
    let steady = [(Completed, 8000, 1000); 3];
    let ladder = [
        (Oom, 2000, 1990),
        (Oom, 4000, 3990),
        (Completed, 8000, 6000),
    ];
    let cases: [(&str, Vec<_>, Option<u64>, &str); 13] = [
        ("nothing", vec![], None, "no_history"),
        ("two runs", steady[..2].into(), None, "too_few_samples"),
        ("steady", steady.into(), Some(1200), "percentile"),
        (
            "only crashes",
            vec![(Failed, 64_000, 50); 3],
            None,
            "no_history",
        ),
        (
            "crashes later",
            [
                &steady[..],
                &[(Failed, 1200, 50); 30],
                &[(Timeout, 1200, 90)],
            ]
            .concat(),
            Some(1200),
            "percentile",
        ),
        ("one ladder", ladder.into(), Some(7200), "percentile"),
        ("three ladders", ladder.repeat(3), Some(7200), "percentile"),
        (
            "growth",
            [1000, 1500, 2000]
                .map(|peak| (Completed, 8000, peak))
                .into(),
            Some(3000),
            "growing",
        ),
        (
            "an OOM after small peaks",
            [&steady[..], &[(Oom, 4000, 30)]].concat(),
            Some(6000),
            "above_oom",
        ),
        (
            "a missed spike",
            vec![(Oom, 2000, 300), (Completed, 4000, 300)],
            Some(4000),
            "unmeasured",
        ),
        (
            "tiny peaks",
            vec![
                (Completed, 16_000, 4),
                (Completed, 16_000, 0),
                (Completed, 16_000, 90),
            ],
            Some(16_000),
            "unmeasured",
        ),
        (
            "page cache",
            vec![(Completed, 400, 400); 3],
            Some(400),
            "unmeasured",
        ),
        (
            "page cache once",
            [&steady[..], &[(Completed, 8000, 7999)]].concat(),
            Some(1200),
            "percentile",
        ),
    ];
    for (name, runs, mib, reason) in cases {
        let estimate = of(&history(&runs));
        assert_eq!(
            (estimate.mem_mib, estimate.reason),
            (mib.map(Mib), reason),
            "{name}"
        );
    }
}

#[test]
fn a_lone_oom_only_sets_a_floor() {
    let estimate = of(&history(&[(Oom, 2000, 1990)]));
    assert_eq!(
        (estimate.mem_mib, estimate.at_least_mib),
        (None, Some(Mib(3000)))
    );
}

#[test]
fn an_array_is_one_run_as_large_as_its_largest_task() {
    let mut tasks = history(
        &[
            &[(Completed, 8000, 5000)],
            &[(Completed, 8000, 1000); 99][..],
        ]
        .concat(),
    );
    for task in &mut tasks {
        task.job = format!("7_{}", task.job);
    }
    let estimate = estimate(
        &tasks,
        &Subject::of_key("k"),
        Tuning {
            min_samples: 1,
            ..Tuning::default()
        },
    );
    assert_eq!((estimate.mem_mib, estimate.samples), (Some(Mib(6000)), 1));
}

#[test]
fn a_new_commit_starts_from_its_family_and_another_shape_from_nothing() {
    let identity = |key: &str, shape: &str| Identity {
        key: key.into(),
        family: Some("f".into()),
        shape: Some(shape.into()),
        ..Identity::default()
    };
    let mut runs = history(&[(Completed, 8000, 1000); 3]);
    for run in &mut runs {
        run.identity = identity("old", "N1");
    }
    let sized = |key, shape| {
        let estimate = estimate(
            &runs,
            &Subject {
                identity: identity(key, shape),
                alias: None,
                nodes: None,
            },
            Tuning::default(),
        );
        (estimate.mem_mib, estimate.confidence)
    };
    assert_eq!(sized("old", "N1"), (Some(Mib(1200)), Confidence::Medium));
    assert_eq!(sized("new", "N1"), (Some(Mib(1200)), Confidence::Low));
    assert_eq!(sized("old", "N1n8"), (None, Confidence::None));
}

#[test]
fn a_sweep_shares_its_runs_and_other_arguments_only_raise() {
    let identity = |args: &str, sweep: &str, script: &str| Identity {
        key: args.into(),
        family: Some(args.into()),
        shape: Some("N1".into()),
        sweep: Some(sweep.into()),
        script: Some(script.into()),
    };
    let mut runs = history(&[(Completed, 8000, 1000); 3]);
    for (run, rate) in runs.iter_mut().zip(["0.1", "0.2", "0.3"]) {
        run.identity = identity(rate, "lr", "train");
    }
    let sized = |identity| {
        let subject = Subject {
            identity,
            alias: None,
            nodes: None,
        };
        let found = estimate(&runs, &subject, Tuning::default());
        (found.mem_mib, found.at_least_mib, found.reason)
    };
    let size = Some(Mib(1200));
    assert_eq!(
        sized(identity("0.4", "lr", "train")),
        (size, None, "other_arguments")
    );
    assert_eq!(
        sized(identity("large", "large", "train")),
        (size, size, "other_arguments")
    );
    assert_eq!(
        sized(identity("0.4", "eval", "eval")),
        (None, None, "no_history")
    );
}

#[test]
fn imported_runs_are_compared_only_with_their_like() {
    let mut runs = history(
        &[
            [(Completed, 64_000, 30_000); 3],
            [(Completed, 8000, 1000); 3],
        ]
        .concat(),
    );
    for (index, run) in runs.iter_mut().enumerate() {
        run.measured.tasks = Some(if index < 3 { 32 } else { 1 });
    }
    assert_eq!(of(&runs).mem_mib, Some(Mib(1200)));
}
