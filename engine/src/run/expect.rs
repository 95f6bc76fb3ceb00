//! Judges a step's `expect`, a row each.

use serde_json::Value;

use super::group::Scope;
use crate::expr::EvalError;
use crate::workflow::{Expectation, Row, Step};
use crate::{Check, Measurement, Problem, Status, StepReport};

/// Adds the rows, and says whether they all passed.
pub(super) fn judge(step: &Step, report: &mut StepReport, scope: Scope<'_>) -> bool {
    let first_row = report.checks.len();
    let measured =
        (report.status.passed() || report.status == Status::Fail) && !report.outputs.is_null();
    let unmeasured = if report.status == Status::Skipped && !step.expect.is_empty() {
        report.set(Expectation::never_evaluated());
        Status::Unsupported
    } else {
        Status::Blocked
    };
    let scope = Scope {
        outputs: Some(&report.outputs),
        ..scope
    };
    let judged: Vec<_> = step
        .expect
        .iter()
        .map(|expectation| measured.then(|| row(expectation, scope)))
        .collect();
    for (expectation, judged) in step.expect.iter().zip(judged) {
        let blank = |status| Check {
            expected: None,
            ..Check::judged(expectation.name(), status, Value::Null, "")
        };
        match judged {
            Some(Ok(check)) => add_row(report, check),
            Some(Err(error)) => {
                report.raise(Problem::error(
                    "invalid_expression",
                    format!("cannot judge `{}`: {error}", expectation.name()),
                ));
                report.checks.push(blank(Status::Error));
            }
            None => report.checks.push(blank(unmeasured)),
        }
    }
    if report.status == Status::Pass && report.message.is_empty() {
        report.message = format!(
            "{} passed",
            crate::text::count(report.checks.len(), "check")
        );
    }
    let rows = &report.checks[first_row..];
    let figures = rows.iter().filter_map(Measurement::of_row);
    report
        .measurements
        .extend(figures.map(|figure| Measurement {
            step: report.path.clone(),
            ..figure
        }));
    rows.iter().all(|row| row.status.passed())
}

fn row(expectation: &Expectation, scope: Scope<'_>) -> Result<Check, EvalError> {
    match expectation {
        Expectation::Condition(condition) => condition.judge(&scope),
        Expectation::Row(row) => match row.resolve(&scope)? {
            Row {
                at_least: None,
                at_most: None,
                ..
            } => Err("it has no limit, so it could not fail".to_owned().into()),
            Row {
                name,
                value,
                at_least,
                at_most,
                unit,
            } => Ok(Check {
                unit,
                ..Check::number(name, Some(value), at_least, at_most)
            }),
        },
    }
}

/// Adds a row, raising the step's status to the row's.
pub(super) fn add_row(report: &mut StepReport, check: Check) {
    if check.status > report.status {
        let (measured, limit) = (check.measured(), check.limit());
        report.set(Problem::new(
            check.status,
            "check_failed",
            format!("{}: got {measured}, wanted {limit}", check.name),
        ));
    }
    report.checks.push(check);
}
