//! What moved between two runs, and whether that is a regression.

mod direction;
mod table;

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use flow_engine::text::{count, some_of};
use flow_engine::{
    Changed, Check, Direction, Drift, Moved, Problem, RanOn, Report, Status, StepReport,
};

pub use self::table::{TITLES, cells};

/// A step's path, a check's name, and which of the step's rows of that name it is.
type Key<'a> = (&'a str, &'a str, usize);
/// The values that each row had in the rounds of a `repeat`.
type Rounds<'a> = IndexMap<Key<'a>, Vec<f64>>;

/// What a run measured and what it ran on: all of a report that a comparison needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    run: String,
    measurements: Vec<Measurement>,
    ran_on: RanOn,
    #[serde(default)]
    nodes_tested: usize,
    #[serde(default)]
    passed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Measurement {
    step: String,
    /// Its value is the mean over the rounds of a `repeat`.
    check: Check,
    /// The relative standard deviation over the rounds of a `repeat`; 0 without rounds.
    spread: f64,
}

impl Baseline {
    /// Takes the measurements out of a report.
    pub fn of(report: &Report) -> Self {
        let mut rounds = Rounds::new();
        for step in &report.steps {
            // A group comes first, and its rounds hold those of the steps inside it.
            let mut own = Rounds::new();
            for round in &step.rounds {
                collect_values(round, &mut own);
            }
            for (key, values) in own {
                rounds.entry(key).or_insert(values);
            }
        }
        let rows = report
            .steps
            .iter()
            .flat_map(|step| keyed_checks(step).map(move |(key, check)| (step, key, check)));
        let measurements = rows
            .filter(|(step, _, check)| !check.value.is_null() && !is_ceiling_row(check, step))
            .map(|(step, key, check)| {
                Measurement::new(step, check, rounds.get(&key).map_or(&[], Vec::as_slice))
            });
        Self {
            run: report.run.clone(),
            measurements: measurements.collect(),
            ran_on: report.ran_on.clone(),
            nodes_tested: report.coverage.tested,
            passed: report.status.passed(),
        }
    }

    /// Whether it holds no measurement, and so could never show a regression.
    pub fn is_empty(&self) -> bool {
        self.measurements.is_empty()
    }

    /// Compares `later` with this. A change counts if it is more than the fraction `noise`, and
    /// more than three standard deviations of this run's rounds. The later run's spread is no
    /// excuse: a part that begins to fail is unsteady too.
    pub fn compare(&self, later: &Report, noise: f64) -> Drift {
        let later_run = Self::of(later);
        let (before, after) = (self.by_key(), later_run.by_key());
        // A `when` turns on what the run found, such as NVLink, so it is not the user's choice. But
        // after a run that did not pass, its step may be a search for a fault that is now mended.
        let is_left_out = |path: &str| {
            let holds_it = |step: &&StepReport| {
                let rest = path.strip_prefix(&step.path);
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '[']))
            };
            let around = later.steps.iter().filter(holds_it);
            let skipped: Vec<_> = around
                .filter(|step| step.status == Status::Skipped)
                .collect();
            let by_when = |step: &&StepReport| step.reason.as_deref() == Some("when_false");
            !(skipped.is_empty() || (self.passed && skipped.iter().any(by_when)))
        };
        let keys = before
            .keys()
            .filter(|key| after.contains_key(*key) || !is_left_out(key.0))
            .chain(after.keys().filter(|key| !before.contains_key(*key)));
        let mut moved: Vec<Moved> = keys
            .filter_map(|key| movement(before.get(key).copied(), after.get(key).copied(), noise))
            .collect();
        moved.sort_by_key(|moved| moved.direction);
        Drift {
            baseline: self.run.clone(),
            compared: before.keys().filter(|key| after.contains_key(*key)).count(),
            moved,
            changed: changes(&self.ran_on, &later.ran_on),
            fewer_nodes: self.nodes_tested.saturating_sub(later.coverage.tested),
        }
    }

    fn by_key(&self) -> IndexMap<Key<'_>, &Measurement> {
        numbered(&self.measurements, |row| (&row.step, &row.check.name)).collect()
    }
}

impl Measurement {
    #[expect(
        clippy::cast_precision_loss,
        reason = "rounds number far fewer than 2^52"
    )]
    fn new(step: &StepReport, check: &Check, rounds: &[f64]) -> Self {
        let number = rounds.len() as f64;
        let mean = rounds.iter().sum::<f64>() / number;
        let squares = rounds.iter().map(|value| (value - mean).powi(2));
        let spread = (squares.sum::<f64>() / (number - 1.0)).sqrt() / mean.abs();
        let mut check = check.clone();
        if mean.is_finite() && rounds.iter().any(|value| check.value != *value) {
            check.value = mean.into();
        }
        Self {
            step: step.path.clone(),
            check,
            spread: if spread.is_finite() { spread } else { 0.0 },
        }
    }
}

/// A baseline, and the fraction by which a figure may change without counting as moved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison(pub Baseline, pub f64);

impl flow_engine::Baseline for Comparison {
    fn judge(&self, report: &Report) -> (Drift, Option<Problem>) {
        let drift = self.0.compare(report, self.1);
        let problem = Verdict(&drift).problem();
        (drift, problem)
    }
}

struct Verdict<'a>(&'a Drift);

impl Verdict<'_> {
    /// What this means for a run that was given the earlier one as its baseline.
    fn problem(&self) -> Option<Problem> {
        let went = |direction| {
            self.0
                .moved
                .iter()
                .filter(move |moved| moved.direction == direction)
                .map(|moved| format!("{} of {}", moved.name, moved.step))
        };
        let (worse, missing) = (
            went(Direction::Worse).count(),
            went(Direction::Missing).count(),
        );
        if worse > 0 {
            let message = format!(
                "{} fell behind the baseline: {}",
                count(worse, "measurement"),
                some_of(went(Direction::Worse), 5)
            );
            Some(Problem::fail("regression", message))
        } else if missing > 0 {
            Some(Problem::unsupported(
                "baseline_not_measured",
                format!(
                    "the baseline has what this run did not measure: {}",
                    some_of(went(Direction::Missing), 5)
                ),
            ))
        } else if self.0.fewer_nodes > 0 {
            Some(Problem::unsupported(
                "baseline_not_measured",
                format!(
                    "this run tested {} fewer than the baseline",
                    count(self.0.fewer_nodes, "node")
                ),
            ))
        } else if self.0.compared == 0 {
            Some(Problem::unsupported(
                "baseline_not_measured",
                "this run measured nothing that the baseline has",
            ))
        } else {
            self.unjudged()
        }
    }

    /// A warning about the numbers that could be regressions, for all that the baseline can tell.
    fn unjudged(&self) -> Option<Problem> {
        let unjudged = self.0.moved.iter().filter_map(|moved| {
            let is_number = moved.after.as_ref()?.value.is_number();
            let why = match moved.direction {
                Direction::New if is_number => "the baseline lacks it",
                Direction::Changed if moved.change? < 0.0 => "it fell, and has no limit",
                _ => return None,
            };
            Some(format!("{} of {} ({why})", moved.name, moved.step))
        });
        let names = some_of(unjudged, 5);
        (!names.is_empty()).then(|| {
            Problem::warn(
                "baseline_incomplete",
                format!("not judged against the baseline: {names}"),
            )
        })
    }
}

/// Whether `check` only holds against a ceiling what another row of its step holds against a floor.
/// More of that is better, so this row would call an improvement a regression.
fn is_ceiling_row(check: &Check, step: &StepReport) -> bool {
    let is_floor_of_same = |other: &Check| {
        other.at_least.is_some()
            && other.unit.is_some()
            && (&other.value, &other.unit) == (&check.value, &check.unit)
    };
    check.at_least.is_none() && step.checks.iter().any(is_floor_of_same)
}

fn movement(
    before: Option<&Measurement>,
    after: Option<&Measurement>,
    least_noise: f64,
) -> Option<Moved> {
    let either = after.or(before)?;
    let noise = least_noise.max(before.map_or(0.0, |before| 3.0 * before.spread));
    let numbers = before
        .zip(after)
        .and_then(|(before, after)| before.check.value.as_f64().zip(after.check.value.as_f64()));
    let direction = match (before, after) {
        (None, _) => Direction::New,
        (_, None) => Direction::Missing,
        (Some(before), Some(after)) => direction::of(&before.check, &after.check, noise)?,
    };
    Some(Moved {
        step: either.step.clone(),
        name: either.check.name.clone(),
        direction,
        before: before.map(|before| before.check.clone()),
        after: after.map(|after| after.check.clone()),
        change: numbers
            .map(|(old, new)| (new - old) / old.abs())
            .filter(|change| change.is_finite() && direction != Direction::Missing),
        noise,
    })
}

fn keyed_checks(step: &StepReport) -> impl Iterator<Item = (Key<'_>, &Check)> {
    numbered(&step.checks, |check| (&step.path, &check.name))
}

/// Gives each row its key, from the step and the name that `named` gives.
fn numbered<'a, T>(
    rows: &'a [T],
    named: impl Fn(&'a T) -> (&'a str, &'a str),
) -> impl Iterator<Item = (Key<'a>, &'a T)> {
    let mut seen: IndexMap<(&str, &str), usize> = IndexMap::new();
    rows.iter().map(move |row| {
        let (step, name) = named(row);
        let nth = seen.entry((step, name)).and_modify(|nth| *nth += 1);
        ((step, name, *nth.or_default()), row)
    })
}

fn collect_values<'a>(step: &'a StepReport, values: &mut Rounds<'a>) {
    if step.rounds.is_empty() {
        for (key, check) in keyed_checks(step) {
            values.entry(key).or_default().extend(check.value.as_f64());
        }
    }
    let inside = if step.rounds.is_empty() {
        &step.steps
    } else {
        &step.rounds
    };
    for inner in inside {
        collect_values(inner, values);
    }
}

fn changes(before: &RanOn, after: &RanOn) -> Vec<Changed> {
    let all: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let changed = all.into_iter().filter_map(|what| {
        let values = |ran_on: &RanOn| {
            ran_on
                .get(what)
                .into_iter()
                .flat_map(|values| values.keys().cloned())
                .collect::<Vec<_>>()
        };
        let pairs = |ran_on: &RanOn| -> BTreeSet<(String, String)> {
            ran_on
                .get(what)
                .into_iter()
                .flatten()
                .flat_map(|(value, nodes)| {
                    nodes.iter().map(move |node| (node.clone(), value.clone()))
                })
                .collect()
        };
        let (old, new) = (pairs(before), pairs(after));
        let nodes_of = |pairs: &BTreeSet<(String, String)>| {
            pairs
                .iter()
                .map(|(node, _)| node.clone())
                .collect::<BTreeSet<_>>()
        };
        let in_both = &nodes_of(&old) & &nodes_of(&new);
        let nodes: Vec<String> = (&nodes_of(&(&old ^ &new)) & &in_both).into_iter().collect();
        let (before, after) = (values(before), values(after));
        (before != after || !nodes.is_empty()).then(|| Changed {
            what: what.clone(),
            before,
            after,
            nodes,
        })
    });
    changed.collect()
}
