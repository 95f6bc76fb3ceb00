//! JUnit XML. It is green exactly when the exit code is 0.

use std::collections::HashMap;
use std::time::Duration;

use flow_engine::text::printable;
use flow_engine::{Cleanup, Report, Status, StepReport};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestRerun, TestSuite};

use crate::attempts::{Retried, retried};
use crate::wording::{describe_check, describe_finding, findings_of};

pub(crate) fn xml(report: &Report, strict: bool) -> String {
    let name = if report.simulated {
        format!("{} (SIMULATED)", report.workflow)
    } else {
        report.workflow.clone()
    };
    let mut suite = TestSuite::new(plain(&name));
    suite.add_property(("run", report.run.as_str()));
    suite.set_time(seconds(report.duration_s));
    let mut attempts: HashMap<&str, Vec<Retried>> = HashMap::new();
    for one in retried(report) {
        attempts.entry(&one.attempt.path).or_default().push(one);
    }
    let steps = report.steps.iter().filter_map(|step| {
        let attempts = attempts.get(&*step.path).map_or(&[][..], Vec::as_slice);
        // A group only repeats the status of a step inside it.
        let is_own = step.reason.as_deref() != Some(StepReport::INHERITED);
        (is_own || !attempts.is_empty()).then(|| step_case(step, attempts, report, strict))
    });
    suite.add_test_cases(steps.chain(run_cases(report, strict)).map(|mut case| {
        case.set_classname(plain(&name));
        case
    }));
    let mut all = quick_junit::Report::new("flow");
    all.add_test_suite(suite);
    all.to_string().unwrap_or_default()
}

fn step_case(step: &StepReport, attempts: &[Retried], report: &Report, strict: bool) -> TestCase {
    // If a group tolerates a failure, the step inside it must not turn the report red.
    let tolerates = |group: &StepReport| {
        group.status == Status::Warn
            && step
                .path
                .strip_prefix(&group.path)
                .is_some_and(|rest| rest.starts_with(['/', '[']))
    };
    let status = if step.status > Status::Warn && report.steps.iter().any(tolerates) {
        Status::Warn
    } else {
        step.status
    };
    let mut case = case(
        &step.path,
        status,
        step.reason.as_deref(),
        &step.message,
        strict,
    );
    let findings = findings_of(step, report).into_iter().map(describe_finding);
    let lines: Vec<String> = step
        .checks
        .iter()
        .map(describe_check)
        .chain(findings)
        .chain(step.fix.iter().map(|fix| format!("fix: {fix}")))
        .chain(attempts.iter().map(describe_attempt))
        .collect();
    // These become Surefire's `flakyFailure` and `rerunFailure`, which not every reader shows.
    for one in attempts {
        let mut rerun = TestRerun::new(match one.attempt.status {
            Status::Fail => NonSuccessKind::Failure,
            _ => NonSuccessKind::Error,
        });
        rerun.set_message(plain(&describe_attempt(one)));
        rerun.set_type(one.attempt.reason.as_deref().unwrap_or("retried"));
        case.status.add_rerun(rerun);
    }
    case.set_time(seconds(step.duration_s));
    if !lines.is_empty() {
        case.set_system_out(plain(&lines.join("\n")));
    }
    case
}

fn describe_attempt(one: &Retried) -> String {
    format!(
        "{} ended {}: {}",
        one.which,
        one.attempt.status,
        one.what_happened()
    )
}

/// The cases that belong to no step: a problem of the whole run, such as untested nodes, and a leak.
fn run_cases(report: &Report, strict: bool) -> Vec<TestCase> {
    let mut cases = Vec::new();
    if let Some(message) = &report.message {
        let status = if report.status == Status::Skipped {
            Status::Unsupported
        } else {
            report.status
        };
        cases.push(case(
            "(run)",
            status,
            report.reason.as_deref(),
            message,
            strict,
        ));
    }
    if report.cleanup == Cleanup::Leaked {
        let left: Vec<&str> = report
            .leftovers
            .iter()
            .map(|left| left.what.as_str())
            .collect();
        cases.push(case(
            "(cleanup)",
            Status::Error,
            Some("leaked"),
            &format!("not removed: {}", left.join(", ")),
            strict,
        ));
    }
    cases
}

fn case(name: &str, status: Status, reason: Option<&str>, message: &str, strict: bool) -> TestCase {
    let mut verdict = match status {
        Status::Skipped => TestCaseStatus::skipped(),
        Status::Warn if strict => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::Pass | Status::Warn => TestCaseStatus::success(),
        Status::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::Blocked | Status::Unsupported | Status::Cancelled | Status::Error => {
            TestCaseStatus::non_success(NonSuccessKind::Error)
        }
    };
    verdict
        .set_message(plain(&format!("{status}: {message}")))
        .set_type(reason.unwrap_or(status.name()));
    TestCase::new(name, verdict)
}

/// XML cannot hold most control characters, nor U+FFFE and U+FFFF.
fn plain(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
