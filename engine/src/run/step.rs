//! Applies a step's keys, from the outside in: `if`, `needs`, `when`, `for_each`, `requires`,
//! `pool`, `repeat`, `retry` and `tolerate`.
//!
//! A `path` names a step in reports. A `key` adds its round and attempt: `burn.round-2/test.try-3`.

use std::time::Duration;

use futures::stream::{FuturesOrdered, StreamExt};
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::census::Census;
use super::clock::Meter;
use super::group::{Call, Scope, Surroundings, combine};
use super::stop::Cause;
use super::{Ended, Event, attempt, rounds, unrun};
use crate::expr::Condition;
use crate::schedule::{obstacle, unreached, withheld};
use crate::workflow::{Body, Edge, Limits, Step, child_path, items};
use crate::{Check, Problem, Selection, Status, StepReport};

/// Runs `step` in the group at `group_path`, unless a sibling that it needs is `in_the_way`.
pub(super) async fn run(
    step: &Step,
    in_the_way: Option<(&str, Status)>,
    scope: Scope<'_>,
    group_path: &str,
    group_key: &str,
) -> Ended {
    let (path, key) = (
        child_path(group_path, &step.name),
        child_path(group_key, &step.name),
    );
    if let Err(problem) = gates(step, in_the_way, scope, &path) {
        return conclude(step, not_run(step, &path, &problem, scope), scope);
    }
    let Some(for_each) = &step.for_each else {
        return instance(step, scope, &path, &key).await;
    };
    let items = match for_each
        .render(&scope)
        .map_err(|error| error.in_key("for_each"))
        .and_then(items)
    {
        Ok(items) => items,
        Err(problem) => return conclude(step, not_run(step, &path, &problem, scope), scope),
    };
    let Surroundings { census, copies, .. } = scope.around;
    if !census.admits(step, items.len(), copies) {
        let cause = Cause::TooManySteps(path.clone());
        scope.around.runner.shared.stop.halt(cause.clone());
        return conclude(step, not_run(step, &path, &cause.problem(), scope), scope);
    }
    let copies = copies.saturating_mul(items.len());
    let observer = &scope.around.runner.shared.observer;
    observer.observe(Event::Started { path: &path });
    let began = tokio::time::Instant::now();
    let each = items.iter().enumerate().map(|(index, item)| {
        let (path, key) = (format!("{path}[{index}]"), format!("{key}[{index}]"));
        observer.observe(Event::Pending {
            path: &path,
            waits_for: &[],
        });
        async move {
            instance(
                step,
                Scope {
                    around: Surroundings {
                        item: Some(item),
                        copies,
                        ..scope.around
                    },
                    ..scope
                },
                &path,
                &key,
            )
            .await
        }
    });
    let mut ended = combine(
        &path,
        each.collect::<FuturesOrdered<_>>().collect().await,
        "item",
    );
    ended.report.outputs = ended
        .report
        .steps
        .iter()
        .map(|item| item.outputs.clone())
        .collect();
    ended.report.duration_s = super::seconds(began.elapsed());
    conclude(step, ended, scope)
}

/// Checks everything that could keep the step from running. Reasons to skip it are checked first,
/// as in the plan.
fn gates(
    step: &Step,
    in_the_way: Option<(&str, Status)>,
    scope: Scope<'_>,
    path: &str,
) -> Result<(), Problem> {
    if !scope.around.runner.selection.takes(path) {
        return Err(Selection::left_out());
    }
    holds(step.enabled.as_deref(), "if", Status::Skipped, scope)?;
    let outer = step
        .links
        .iter()
        .filter(|link| link.up > 0 && link.edge == Edge::Needs)
        .filter_map(|link| {
            let (other, ended) = scope.frame.linked(link)?;
            Some((other.name.as_str(), ended?.report.status))
        });
    match (
        obstacle(in_the_way.into_iter().chain(outer)),
        scope.around.stop.cause(),
    ) {
        (Some((_, Status::Cancelled)) | None, Some(cause)) => Err(cause.problem_before_start()),
        (Some((name, status)), _) => Err(withheld(name, status)),
        (None, None) => holds(step.when.as_deref(), "when", Status::Skipped, scope),
    }
}

fn holds(
    condition: Option<&Condition>,
    keyword: &str,
    otherwise: Status,
    scope: Scope<'_>,
) -> Result<(), Problem> {
    condition.map_or(Ok(()), |condition| {
        condition
            .gate(keyword, otherwise, &scope)
            .map_err(|error| error.in_key(keyword))?
    })
}

pub(super) fn not_run(step: &Step, path: &str, problem: &Problem, scope: Scope<'_>) -> Ended {
    Ended {
        report: unrun_report(step, path, problem, scope),
        tally: unrun::tally(step, path, problem.status, scope),
    }
}

/// A step that does not run still lists its rows and the steps inside it, so that a report has
/// the same paths whatever happened.
fn unrun_report(step: &Step, path: &str, problem: &Problem, scope: Scope<'_>) -> StepReport {
    let unmeasured = |name: &str| Check {
        expected: None,
        ..Check::judged(name, problem.status, Value::Null, "")
    };
    let mut report = StepReport::new(path, Err(problem.clone()));
    report.uses.clone_from(&step.uses);
    report.checks = step
        .expect
        .iter()
        .map(|expectation| unmeasured(expectation.name()))
        .collect();
    for inner in step.body.group().iter().flat_map(|group| &group.steps) {
        let path_inside = child_path(path, &inner.name);
        let problem = if scope.around.runner.selection.takes(&path_inside) {
            unreached(path, problem.status)
        } else {
            Selection::left_out()
        };
        report
            .steps
            .push(unrun_report(inner, &path_inside, &problem, scope));
    }
    report
}

fn conclude(step: &Step, mut ended: Ended, scope: Scope<'_>) -> Ended {
    let report = &mut ended.report;
    report.uses.clone_from(&step.uses);
    if step.tolerate.contains(&report.status) {
        report.message = format!("{} tolerated: {}", report.status, report.message);
        report.status = Status::Warn;
        ended.tally.tolerated_a_gap = true;
    }
    scope.around.runner.shared.ended(report);
    ended
}

/// The step, or one of its items.
async fn instance(step: &Step, scope: Scope<'_>, path: &str, key: &str) -> Ended {
    let admitted = async {
        step.requires.iter().try_for_each(|condition| {
            holds(Some(condition), "requires", Status::Unsupported, scope)
        })?;
        let limits =
            Limits::of(step, &scope).map_err(|(keyword, _, error)| error.in_key(keyword))?;
        let Call {
            workflow, pools, ..
        } = scope.around.call;
        let pool = match step.pool {
            Some(pool) => {
                let what = format!("the pool `{}`", workflow.pools.keys()[pool]);
                Some(turn(&pools[pool], &what, scope, path).await?)
            }
            None => None,
        };
        let slot = match step.body {
            Body::Action(..) => Some(turn(&scope.around.runner.jobs, "", scope, path).await?),
            _ => None,
        };
        Ok((limits, pool, slot))
    };
    let ended = match admitted.await {
        // Boxed, so that a step that only waits for its turn takes little memory.
        Ok((limits, _pool, _slot)) => Box::pin(rounds::run(step, &limits, scope, path, key)).await,
        Err(problem) => not_run(step, path, &problem, scope),
    };
    conclude(step, ended, scope)
}

/// Waits for a permit, saying so unless `what` is empty.
async fn turn<'a>(
    semaphore: &'a Semaphore,
    what: &str,
    scope: Scope<'_>,
    path: &str,
) -> Result<Option<SemaphorePermit<'a>>, Problem> {
    if semaphore.available_permits() == 0 && !what.is_empty() {
        scope.around.runner.shared.waiting(path, what);
    }
    // The semaphore is never closed, so there is always a permit in the end.
    scope
        .around
        .stop
        .unless(semaphore.acquire())
        .await
        .map(Result::ok)
        .map_err(|cause| cause.problem_before_start())
}

/// Also gives the key of the last attempt.
pub(super) async fn attempts(
    step: &Step,
    limits: &Limits,
    scope: Scope<'_>,
    path: &str,
    key: &str,
) -> (Ended, String) {
    let (mut earlier, mut tasks, mut spent) = (Vec::new(), 0, 0.0);
    let attempt_key = |number: usize| {
        if number == 1 {
            key.to_owned()
        } else {
            format!("{key}.try-{number}")
        }
    };
    loop {
        let number = earlier.len() + 1;
        let (own_key, census) = (attempt_key(number), Census::default());
        let scope = scope.again(number > 1, &census);
        let mut ended = attempt::run(step, limits.timeout, scope, path, &own_key).await;
        ended.tally.tasks += tasks;
        let again = limits
            .retry
            .as_ref()
            .filter(|retry| number < retry.attempts as usize && retry.covers(ended.report.status));
        if let Some(retry) = again.filter(|_| scope.around.stop.cause().is_none()) {
            let news = format!(
                "attempt {number} of {} ended {}: {}",
                retry.attempts, ended.report.status, ended.report.message
            );
            scope.around.runner.shared.note(path, &news);
            if between(retry.delay.0, &own_key, &attempt_key(number + 1), scope)
                .await
                .is_ok()
            {
                (tasks, spent) = (
                    ended.tally.tasks,
                    spent + ended.report.duration_s + retry.delay.0.as_secs_f64(),
                );
                earlier.push(ended.report);
                continue;
            }
        }
        if !earlier.is_empty() {
            let mut last = ended.report.clone();
            last.take_measurements();
            earlier.push(last);
            ended.report.message = format!("attempt {number}: {}", ended.report.message);
            ended.report.duration_s =
                super::seconds(Duration::from_secs_f64(spent + ended.report.duration_s));
            ended.report.attempts = earlier;
        }
        return (ended, own_key);
    }
}

/// Removes what the attempt or round at `key` made, then pauses before the `next`. The pause
/// counts as work.
pub(super) async fn between(
    pause: Duration,
    key: &str,
    next: &str,
    scope: Scope<'_>,
) -> Result<(), Cause> {
    let Surroundings {
        runner,
        stop,
        meter,
        ..
    } = scope.around;
    runner.releaser.superseded(key).await;
    let _working = Meter::working(meter);
    // A resumed run does not repeat the pauses between rounds that had already ended.
    let replaying = runner.earlier.borrow().contains_key(next);
    stop.unless(tokio::time::sleep(if replaying {
        Duration::ZERO
    } else {
        pause
    }))
    .await
}
