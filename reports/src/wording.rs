//! The phrases that all kinds of report share, so that they all say the same.

use flow_engine::text::{count, some_of};
use flow_engine::{Check, Cleanup, Finding, Report, Status, StepReport};

/// The `reason` of the placeholder report that is written while a run is going.
pub(crate) const UNFINISHED: &str = "unfinished";

/// Whether a step has a problem of its own. A group that only repeats the status of a step inside
/// it has none.
fn has_problem(step: &StepReport) -> bool {
    step.status > Status::Pass && step.reason.as_deref() != Some(StepReport::INHERITED)
}

/// Whether a step never started, because of another step's problem.
fn never_started(step: &StepReport) -> bool {
    step.status == Status::Blocked || (step.status == Status::Cancelled && step.duration_s == 0.0)
}

/// The steps where something went wrong, worst first.
pub fn problem_steps(report: &Report) -> Vec<&StepReport> {
    let mut steps: Vec<_> = report
        .steps
        .iter()
        .filter(|step| has_problem(step) && !never_started(step))
        .collect();
    steps.sort_by_key(|step| std::cmp::Reverse(step.status));
    steps
}

/// The steps that never started, because of another step's problem.
pub fn steps_not_run(report: &Report) -> Vec<&StepReport> {
    let steps = report.steps.iter();
    steps
        .filter(|step| has_problem(step) && never_started(step))
        .collect()
}

/// The findings that one step made.
pub fn findings_of<'a>(step: &StepReport, report: &'a Report) -> Vec<&'a Finding> {
    report
        .findings
        .iter()
        .filter(|finding| {
            finding
                .details
                .get("step")
                .is_some_and(|path| *path == step.path)
        })
        .collect()
}

/// A row on one line, such as `busbw: 31 GB/s (>= 40 GB/s): fail`.
pub fn describe_check(check: &Check) -> String {
    format!(
        "{}: {} ({}): {}",
        check.name,
        check.measured(),
        check.limit(),
        check.status
    )
}

/// How many nodes were tested, and which were not; `None` if the run had no nodes.
pub fn coverage_line(report: &Report) -> Option<String> {
    let coverage = &report.coverage;
    let untested = some_of(
        coverage
            .untested
            .iter()
            .map(|node| format!("{} ({})", node.node, node.reason)),
        10,
    );
    let untested = if untested.is_empty() {
        untested
    } else {
        format!("; not tested: {untested}")
    };
    (coverage.expected > 0).then(|| {
        format!(
            "{} of {} tested{untested}",
            coverage.tested,
            count(coverage.expected, "node")
        )
    })
}

/// Such as `14 good, 1 bad, 1 unproven`; `None` if the run had no nodes.
pub fn roster_counts(report: &Report) -> Option<String> {
    let lists = roster_lists(report);
    let counts = lists.map(|(standing, nodes)| format!("{} {standing}", nodes.len()));
    (lists.iter().any(|(_, nodes)| !nodes.is_empty())).then(|| counts.join(", "))
}

/// The roster's three lists, each with its name.
pub fn roster_lists(report: &Report) -> [(&'static str, &[String]); 3] {
    let roster = &report.roster;
    [
        ("good", &roster.good),
        ("bad", &roster.bad),
        ("unproven", &roster.unproven),
    ]
}

/// The run's verdict in capitals, such as `PASS`.
pub fn verdict_word(report: &Report) -> String {
    let word = if report.status == Status::Skipped {
        "NOTHING RAN".to_owned()
    } else {
        report.status.name().to_uppercase()
    };
    if report.cleanup == Cleanup::Leaked {
        word + ", NOT CLEANED UP"
    } else {
        word
    }
}

/// A finding's summary. Its switch, node and device come first, unless the summary names them.
pub fn describe_finding(finding: &Finding) -> String {
    let place = [&finding.switch, &finding.node, &finding.device]
        .into_iter()
        .flatten()
        .filter(|name| !finding.summary.contains(*name));
    match place.map(String::as_str).collect::<Vec<_>>().join(" ") {
        place if place.is_empty() => finding.summary.clone(),
        place => format!("{place}: {}", finding.summary),
    }
}

/// A duration for a person: `0.4s`, `12s`, `3m05s`, `1h02m`.
pub fn elapsed(seconds: f64) -> String {
    let whole = std::time::Duration::try_from_secs_f64(seconds)
        .unwrap_or_default()
        .as_secs();
    match whole {
        0..10 => format!("{seconds:.1}s"),
        10..60 => format!("{whole}s"),
        60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        _ => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
    }
}

/// The last part of a step's path.
pub fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The path of the group or the `for_each` that holds a step; empty at the top.
pub fn parent_of(path: &str) -> &str {
    path.rsplit_once(if path.ends_with(']') { '[' } else { '/' })
        .map_or("", |(parent, _)| parent)
}

/// Puts `margin` before each line of `text`, and ends the last line with a line feed.
pub fn indent(text: &str, margin: &str) -> String {
    text.lines()
        .map(|line| {
            if line.is_empty() {
                "\n".to_owned()
            } else {
                [margin, line, "\n"].concat()
            }
        })
        .collect()
}
