//! What a comparison means for a run that was started with `--baseline`.

use std::collections::HashSet;

use flow_engine::text::{count, some_of};
use flow_engine::{Direction, Drift, Problem, Report, Status};

use super::baseline::Baseline;
use super::compare::compare;
use super::text::describe;

const NOT_MEASURED: &str = "baseline_not_measured";

/// A baseline, and the settings with which a run is compared with it.
#[derive(Debug)]
pub struct Comparison {
    /// The earlier run.
    pub baseline: Baseline,
    /// The fraction by which a figure may change without counting as moved.
    pub noise: f64,
    /// Whether a fleet that has shrunk is only a warning.
    pub allow_partial: bool,
}

impl flow_engine::Baseline for Comparison {
    fn judge(&self, report: &Report) -> (Drift, Option<Problem>) {
        let drift = compare(&self.baseline, report, self.noise);
        let problems = [
            not_in_baseline(&drift),
            self.shrunken_fleet(&drift, report),
            self.nothing_compared(&drift, report),
            self.not_measured(&drift, report),
            regression(&drift),
        ];
        // Of two problems with the same status, the later one is reported.
        let worst = problems
            .into_iter()
            .flatten()
            .max_by_key(|problem| problem.status);
        (drift, worst)
    }
}

impl Comparison {
    /// A busy or cordoned node does not count here, because the run's coverage already reports it.
    /// Nor does a node that is gone if a new one has taken its place.
    fn shrunken_fleet(&self, drift: &Drift, report: &Report) -> Option<Problem> {
        let absent = drift.absent_nodes.iter();
        let gone = absent.filter(|absent| absent.reason == Drift::GONE).count();
        let mut lost = (self.baseline.nodes_expected).saturating_sub(report.coverage.expected);
        if !self.baseline.nodes.is_empty() {
            lost = lost.min(gone);
        }
        let status = if self.allow_partial {
            Status::Warn
        } else {
            Status::Unsupported
        };
        let message = format!(
            "this run tested {} fewer than the baseline",
            count(lost, "node")
        );
        (lost > 0).then(|| Problem::new(status, NOT_MEASURED, message))
    }

    /// A playbook may skip a step on a larger fleet, as `all` does with its all-gather. So if the
    /// fleet has grown and only skipped steps lack figures, that is a warning.
    fn not_measured(&self, drift: &Drift, report: &Report) -> Option<Problem> {
        let (_, names) = that_went(drift, Direction::Missing)?;
        let skipped = report
            .steps
            .iter()
            .filter(|step| step.status == Status::Skipped);
        let skipped: HashSet<&str> = skipped.map(|step| &*step.path).collect();
        let was_skipped = |path: &str| {
            let groups = path.match_indices(['/', '[']).map(|(at, _)| &path[..at]);
            groups.chain([path]).any(|path| skipped.contains(path))
        };
        let mut missing = drift
            .moved
            .iter()
            .filter(|moved| moved.direction == Direction::Missing);
        let has_grown = report.coverage.tested > self.baseline.nodes_tested;
        let status = if has_grown && missing.all(|moved| was_skipped(&moved.step)) {
            Status::Warn
        } else {
            Status::Unsupported
        };
        let message = format!("the baseline has what this run did not measure: {names}");
        Some(Problem::new(status, NOT_MEASURED, message))
    }

    fn nothing_compared(&self, drift: &Drift, report: &Report) -> Option<Problem> {
        let shares_a_step = report.steps.iter().any(|step| {
            step.status != Status::Skipped
                && self.baseline.steps_without_figures.contains(&step.path)
        });
        (drift.compared == 0 && !shares_a_step).then(|| {
            Problem::unsupported(
                NOT_MEASURED,
                "this run measured nothing that the baseline has",
            )
        })
    }
}

/// How many figures went in `direction`, and the first few by name. `None` if none did.
fn that_went(drift: &Drift, direction: Direction) -> Option<(usize, String)> {
    let moves = || {
        drift
            .moved
            .iter()
            .filter(|moved| moved.direction == direction)
    };
    let figures = moves().map(|moved| moved.count).sum();
    (figures > 0).then(|| (figures, some_of(moves().map(describe), 5)))
}

fn regression(drift: &Drift) -> Option<Problem> {
    let (figures, names) = that_went(drift, Direction::Worse)?;
    let figures = count(figures, "measurement");
    Some(Problem::fail(
        "regression",
        format!("{figures} fell behind the baseline: {names}"),
    ))
}

/// A figure that the baseline lacks could have fallen without anyone noticing.
fn not_in_baseline(drift: &Drift) -> Option<Problem> {
    let (_, names) = that_went(drift, Direction::New)?;
    let message = format!("not compared, because the baseline lacks it: {names}");
    Some(Problem::warn("baseline_incomplete", message))
}
