//! Prometheus's text format, for the node exporter's textfile collector or a Pushgateway.

use std::fmt::Write;

use flow_engine::{Exit, Report};
use indexmap::IndexMap;

use crate::attempts::retried;
use crate::wording::UNFINISHED;

type Labels = Vec<(&'static str, String)>;

/// Each gauge's samples, by its name and help.
#[derive(Default)]
struct Gauges(IndexMap<(&'static str, &'static str), IndexMap<Labels, f64>>);

impl Gauges {
    /// A scrape is refused whole if two samples have the same labels, so the lower one stands.
    fn set(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        value: f64,
    ) {
        let labels = labels
            .iter()
            .map(|(name, value)| (*name, (*value).to_owned()))
            .collect();
        let sample = self
            .0
            .entry((name, help))
            .or_default()
            .entry(labels)
            .or_insert(value);
        *sample = sample.min(value);
    }
}

pub(crate) fn metrics(report: &Report, strict: bool) -> String {
    let flag = |set: bool| f64::from(u8::from(set));
    let number = |count: usize| f64::from(u32::try_from(count).unwrap_or(u32::MAX));
    let began = report
        .started_at
        .parse::<jiff::Timestamp>()
        .map_or(0.0, |began| began.as_duration().as_secs_f64());
    let mut gauges = Gauges::default();
    for (name, help, value) in [
        (
            "run_success",
            "1 if the run exited 0.",
            flag(report.exit(strict) == Exit::Success),
        ),
        (
            "run_finished",
            "0 while the run is going, and after it was killed.",
            flag(!matches!(
                report.reason.as_deref(),
                Some(UNFINISHED | "live" | "crashed")
            )),
        ),
        ("run_start_time_seconds", "When the run began.", began),
        (
            "run_duration_seconds",
            "How long the run took.",
            report.duration_s,
        ),
        (
            "run_leftovers",
            "Things that the run made and did not remove.",
            number(report.leftovers.len()),
        ),
        (
            "nodes_expected",
            "Nodes that were to be tested.",
            number(report.coverage.expected),
        ),
        (
            "nodes_tested",
            "Nodes that were tested.",
            number(report.coverage.tested),
        ),
    ] {
        gauges.set(name, help, &[], value);
    }
    gauges.set(
        "run_status",
        "1, labelled with the run's status.",
        &[("status", report.status.name())],
        1.0,
    );
    for step in &report.steps {
        let path = ("step", step.path.as_str());
        gauges.set(
            "step_status",
            "1, labelled with the step's status.",
            &[path, ("status", step.status.name())],
            1.0,
        );
        gauges.set(
            "step_duration_seconds",
            "How long the step took.",
            &[path],
            step.duration_s,
        );
        for check in &step.checks {
            let labels = [
                path,
                ("check", &check.name),
                ("unit", check.unit.as_deref().unwrap_or_default()),
            ];
            gauges.set(
                "check_passed",
                "1 if the check passed or warned.",
                &labels,
                flag(check.status.passed()),
            );
            if let Some(value) = check.value.as_f64() {
                gauges.set("check_value", "What the check measured.", &labels, value);
            }
        }
    }
    add_retries(&mut gauges, report);
    add_findings(&mut gauges, report);
    text(gauges, report)
}

fn add_retries(gauges: &mut Gauges, report: &Report) {
    let mut counts: IndexMap<_, f64> = IndexMap::new();
    for one in retried(report) {
        let (step, status) = (one.attempt.path.as_str(), one.attempt.status.name());
        *counts
            .entry([("step", step), ("status", status)])
            .or_default() += 1.0;
    }
    for (labels, attempts) in counts {
        gauges.set(
            "step_retried_attempts",
            "Attempts that ended with this status, after which the step was tried again.",
            &labels,
            attempts,
        );
    }
}

fn add_findings(gauges: &mut Gauges, report: &Report) {
    for finding in &report.findings {
        let [node, device, switch] = [&finding.node, &finding.device, &finding.switch]
            .map(|name| name.as_deref().unwrap_or_default());
        let labels = [
            ("node", node),
            ("device", device),
            ("switch", switch),
            ("status", finding.status.name()),
        ];
        gauges.set(
            "finding",
            "1 for each part that was found at fault.",
            &labels,
            1.0,
        );
    }
}

fn text(gauges: Gauges, report: &Report) -> String {
    let quote = |value: String| {
        flow_engine::text::printable(&value)
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n")
    };
    let mut text = String::new();
    for ((name, help), samples) in gauges.0 {
        let _ = write!(
            text,
            "# HELP flow_{name} {help}\n# TYPE flow_{name} gauge\n"
        );
        for (labels, value) in samples {
            let common = [
                ("workflow", report.workflow.clone()),
                ("simulated", report.simulated.to_string()),
            ];
            let labels: Vec<String> = common
                .into_iter()
                .chain(labels)
                .map(|(name, value)| format!("{name}=\"{}\"", quote(value)))
                .collect();
            let _ = writeln!(text, "flow_{name}{{{}}} {value}", labels.join(","));
        }
    }
    text
}
