//! Repeats a step, and sums its rounds up.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;

use super::census::Census;
use super::group::Scope;
use super::step::{attempts, between};
use super::{Ended, Tally};
use crate::workflow::{Limits, Repeat, Step};
use crate::{Finding, Measurement, StepReport};

/// Under `repeat: {for}`, rounds start at least this far apart. A round that takes no time would
/// otherwise fill the disk, or never see a rehearsal's clock move.
const SHORTEST_ROUND: Duration = Duration::from_millis(100);

/// What was measured: the step and the metric, and the group, node and device.
type Subject = ([String; 2], [Option<String>; 3]);

pub(super) async fn run(
    step: &Step,
    limits: &Limits,
    scope: Scope<'_>,
    path: &str,
    key: &str,
) -> Ended {
    let Some(Repeat { times, length }) = &limits.repeat else {
        return attempts(step, limits, scope, path, key).await.0;
    };
    let (mut rounds, mut tally, mut spent) =
        (Vec::<StepReport>::new(), Tally::default(), Duration::ZERO);
    let mut measurements = IndexMap::new();
    let round_key = |number: usize| format!("{key}.round-{number}");
    let cut_short = loop {
        let census = Census::default();
        // A node that failed in one round gets no load in the next.
        let known = scope.around.known.with(&tally.known);
        let scope = scope.again(!rounds.is_empty(), &census).knowing(&known);
        let (mut round, last_key) =
            attempts(step, limits, scope, path, &round_key(rounds.len() + 1)).await;
        let took = Duration::try_from_secs_f64(round.report.duration_s).unwrap_or_default();
        let pause = length.map_or(Duration::ZERO, |_| SHORTEST_ROUND.saturating_sub(took));
        spent += took + pause;
        tally.add(&round.tally);
        let figures = round.report.take_measurements();
        // The spread between rounds lets a comparison with a baseline tell noise from a real
        // change.
        let comparable = figures.iter().filter(|figure| figure.better.is_some());
        round.report.measurements = comparable.cloned().collect();
        keep_worst(&mut measurements, figures);
        rounds.push(round.report);
        if times.is_some_and(|times| rounds.len() >= times as usize)
            || length.is_some_and(|length| spent >= length.0)
        {
            break None;
        }
        if let Err(cause) = between(pause, &last_key, &round_key(rounds.len() + 1), scope).await {
            break Some(cause);
        }
    };
    // Of equally bad rounds the last is shown.
    let worst = rounds
        .iter()
        .enumerate()
        .max_by_key(|(_, round)| round.status)
        .map_or(0, |(index, _)| index);
    let mut report = rounds[worst].clone();
    report.message = format!(
        "round {} of {}: {}",
        worst + 1,
        rounds.len(),
        report.message
    );
    report.duration_s = super::seconds(spent);
    report
        .findings
        .extend(found_in_other_rounds(&report, &rounds));
    report.rounds = rounds;
    report.measurements = measurements.into_values().collect();
    if let Some(cause) = cut_short {
        report.raise(cause.problem());
    }
    Ended { report, tally }
}

/// Collects the findings of the other rounds. Only the steps of the `shown` round are listed, but a
/// part that was bad in any round is still named once.
fn found_in_other_rounds(shown: &StepReport, rounds: &[StepReport]) -> Vec<Finding> {
    let part = |found: &&Finding| {
        (
            found.status,
            found.component,
            found.node.clone(),
            found.device.clone(),
            found.switch.clone(),
        )
    };
    let mut named: BTreeSet<_> = shown.all_findings().iter().map(part).collect();
    rounds
        .iter()
        .flat_map(StepReport::all_findings)
        .filter(|found| named.insert(part(found)))
        .cloned()
        .collect()
}

/// Keeps the worst figure that any round has given for each thing that is measured.
fn keep_worst(worst: &mut IndexMap<Subject, Measurement>, round: Vec<Measurement>) {
    for figure in round {
        let subject = (
            [&figure.step, &figure.metric].map(Clone::clone),
            [&figure.group, &figure.node, &figure.device].map(Clone::clone),
        );
        if (worst.get(&subject)).is_none_or(|kept| figure.is_worse_than(kept)) {
            worst.insert(subject, figure);
        }
    }
}
