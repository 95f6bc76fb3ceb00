//! Gives a report of release 0.1.0 the `measurements` and the `roster` that it lacks.
//!
//! That release kept its figures in each step's rows and outputs. They are converted to the metric
//! names that the same steps use today, so an old report can be the baseline of a new run. The
//! stored file is never changed.

mod outputs;

use std::collections::HashSet;

use flow_engine::{Check, Measurement, NodeVerdicts, Report, Roster, StepReport};
use serde_json::Value;

use crate::fleet::selected_nodes;

pub(crate) use self::outputs::Converter;

/// The rows of shipped steps that held the worst figure of all nodes, each with today's metric.
const WORST_ROWS: [(&str, &str); 6] = [
    ("TCP bandwidth, worst", "tcp_bandwidth"),
    ("TCP latency, worst", "tcp_latency"),
    ("RDMA bandwidth, worst", "rdma_bandwidth"),
    (
        "RDMA bandwidth a NIC with all at once, worst",
        "rdma_bandwidth_loaded",
    ),
    ("bus bandwidth, slowest", "all_reduce_busbw"),
    ("busbw", "nccl_busbw"),
];

/// The rows of `nccl.verify` that repeat its bus bandwidth beside another limit.
const REPEATED_ROWS: [&str; 2] = ["busbw under the ceiling", "busbw over the minimum"];

/// Adds what an old report lacks. A report of this release stays as it is.
pub fn upgrade(report: &mut Report) {
    let converted = missing_measurements(report);
    report.measurements.extend(converted);
    if report.roster == Roster::default() {
        report.roster = roster(report);
    }
}

/// The figures of each step that has no measurement in the report.
///
/// This goes step by step, because a run that an old release began and this one resumed has steps
/// of both kinds.
pub(crate) fn missing_measurements(report: &Report) -> Vec<Measurement> {
    let measured: HashSet<&str> = report.measurements.iter().map(|one| &*one.step).collect();
    let converter = Converter::new(report);
    let old = report
        .steps
        .iter()
        .filter(|step| !measured.contains(&*step.path));
    old.flat_map(|step| of_step(step, &converter)).collect()
}

/// The figures in one old step's outputs and rows.
pub(crate) fn of_step(step: &StepReport, converter: &Converter<'_>) -> Vec<Measurement> {
    let mut figures = converter.of_outputs(step);
    let from_outputs: HashSet<String> = figures.iter().map(|one| one.metric.clone()).collect();
    let uses = step.uses.as_deref().unwrap_or_default();
    let has_worst_rows = ["fabric.tcp", "fabric.rdma", "gpu.all_reduce", "nccl.verify"];
    let rows = step.checks.iter().filter_map(|row| {
        if has_worst_rows.contains(&uses) {
            of_shipped_row(row)
        } else {
            Measurement::of_row(row)
        }
    });
    figures.extend(rows.filter(|row| !from_outputs.contains(&row.metric)));
    for figure in &mut figures {
        figure.step.clone_from(&step.path);
    }
    figures
}

/// A row under today's name for its metric. A name could end in a label, as `busbw (n-0, n-1)` does.
pub(crate) fn of_shipped_row(row: &Check) -> Option<Measurement> {
    let mut figure = Measurement::of_row(row)?;
    let name = row.name.split(" (").next().unwrap_or_default();
    if let Some((_, metric)) = WORST_ROWS.iter().find(|(old, _)| *old == name) {
        (*metric).clone_into(&mut figure.metric);
    }
    (!REPEATED_ROWS.contains(&name)).then_some(figure)
}

/// A node is good only if the playbook's outputs say so or, without such outputs, if the run passed.
fn roster(report: &Report) -> Roster {
    let selected: Vec<String> = selected_nodes(report)
        .into_iter()
        .map(|node| node.name)
        .collect();
    let listed = |key: &str| -> Option<Vec<&str>> {
        let names = report.outputs[key].as_array()?.iter();
        Some(names.filter_map(Value::as_str).collect())
    };
    let untested = || {
        report
            .coverage
            .untested
            .iter()
            .map(|untested| &untested.node)
    };
    let mut verdicts = NodeVerdicts::from_findings(&report.findings);
    match listed("good") {
        Some(good) => verdicts.prove(good),
        None if report.status.passed() && report.coverage.tested > 0 => verdicts.prove(&selected),
        None => {}
    }
    verdicts.doubt(untested());
    let mut seen = HashSet::new();
    let nodes = selected.iter().chain(untested());
    verdicts.sort(nodes.filter(|node| seen.insert(*node)))
}
