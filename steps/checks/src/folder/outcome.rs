//! Turns what checks found into their step's message, rows, outputs, coverage and verdicts.

use std::collections::{HashMap, HashSet};

use flow_cluster::Node;
use flow_engine::text::count;
use flow_engine::{
    Better, Check, Limits, Load, Measurement, NodeVerdicts, Outcome, Problem, Status, StepContext,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::judge::{Judged, amount};
use crate::NodeLists;

/// What the check found.
#[derive(Serialize, JsonSchema)]
pub(super) struct Outputs {
    #[serde(flatten)]
    lists: NodeLists,
    /// For each metric that has a value: its `min`, `median` and `max` over all nodes and devices.
    metrics: IndexMap<String, Spread>,
}

#[derive(Serialize, JsonSchema)]
struct Spread {
    min: f64,
    median: f64,
    max: f64,
}

impl Spread {
    fn of(measurements: &[&Measurement]) -> Option<Self> {
        let values = || measurements.iter().filter_map(|one| one.value);
        Some(Self {
            min: values().reduce(f64::min)?,
            median: Limits::default().median(values())?,
            max: values().reduce(f64::max)?,
        })
    }
}

impl Judged {
    fn by_metric(&self) -> IndexMap<&str, Vec<&Measurement>> {
        let mut all: IndexMap<_, Vec<_>> = IndexMap::new();
        for measurement in &self.measurements {
            all.entry(measurement.metric.as_str())
                .or_default()
                .push(measurement);
        }
        all
    }

    /// One line: the worst finding, or else the range of each metric.
    pub fn summary(&self) -> String {
        self.verdict().unwrap_or_else(|problem| problem.message)
    }

    fn verdict(&self) -> Result<String, Problem> {
        let Some(worst) = self.findings.iter().rev().max_by_key(|one| one.status) else {
            let by_metric = self.by_metric();
            let ranges = by_metric.values().filter_map(|all| range(all));
            let absent = (self.not_applicable.iter())
                .map(|(metric, why)| format!("{metric} does not apply: {why}"));
            return Ok(ranges.chain(absent).collect::<Vec<_>>().join("; "));
        };
        let place: Vec<&str> = worst
            .node
            .iter()
            .chain(&worst.device)
            .map(String::as_str)
            .collect();
        let colon = if place.is_empty() { "" } else { ": " };
        let more = match self.findings.len() - 1 {
            0 => String::new(),
            more => format!("; {}", count(more, "more finding")),
        };
        let message = format!("{}{colon}{}{more}", place.join(" "), worst.summary);
        Err(Problem::new(
            worst.status,
            worst.reason.as_deref().unwrap_or_default(),
            message,
        ))
    }
}

/// Such as `tflops is 702.1 to 715 TFLOP/s (16 values)`.
fn range(measurements: &[&Measurement]) -> Option<String> {
    let Spread { min, max, .. } = Spread::of(measurements)?;
    let first = measurements.first()?;
    let (low, high) = (amount(min, min, ""), amount(max, max, ""));
    let span = if low == high {
        low
    } else {
        format!("{low} to {high}")
    };
    let span = format!("{span} {}", first.unit.as_deref().unwrap_or_default());
    let values = count(measurements.len(), "value");
    Some(format!(
        "{} is {} ({values})",
        first.metric,
        span.trim_end()
    ))
}

/// A row for the worst value of one metric.
fn row(measurements: &[&Measurement]) -> Option<Check> {
    let badness = |one: &Measurement| match one.better {
        Some(Better::Higher) => -one.value.unwrap_or_default(),
        _ => one.value.unwrap_or_default(),
    };
    let worst = (measurements.iter()).max_by(|a, b| {
        a.status
            .cmp(&b.status)
            .then(badness(a).total_cmp(&badness(b)))
    })?;
    let is_recorded = worst.status == Status::Pass && worst.at_least.or(worst.at_most).is_none();
    Some(Check {
        name: worst.metric.clone(),
        expected: is_recorded.then(|| "recorded only".to_owned()),
        ..worst.row()
    })
}

/// `left_out` are the nodes that could not take the load of at least one check.
pub(super) fn conclude(
    judged: Judged,
    nodes: &[Node],
    left_out: &[&str],
    context: &StepContext,
) -> Outcome<Outputs> {
    let mut unmeasured = HashMap::new();
    for finding in &judged.findings {
        if !finding.status.passed() && finding.status != Status::Fail {
            let reason = finding.reason.as_deref().unwrap_or("not_measured");
            let named = finding.node.iter().chain(&finding.nodes);
            unmeasured.extend(named.map(|node| (node.as_str(), reason)));
        }
    }
    for node in nodes {
        if let Some(reason) = unmeasured.get(node.name.as_str()) {
            context.untested_node(&node.name, reason);
        }
    }
    let left_out: HashSet<&str> = left_out.iter().copied().collect();
    let mut verdicts = NodeVerdicts::from_findings(&judged.findings);
    let names = nodes.iter().map(|node| node.name.as_str());
    verdicts.prove(names.filter(|node| !left_out.contains(node)));
    verdicts.doubt(left_out);

    let goes_on = |node: &str| {
        verdicts.can_take(node, Load::Job)
            && !unmeasured.contains_key(node)
            && context.roster().can_take(node, Load::Gpus)
    };
    let by_metric = judged.by_metric();
    let absent = (judged.not_applicable.iter())
        .map(|(metric, why)| Check::judged(metric, Status::Skipped, "not applicable", why));
    let worst = by_metric.values().filter_map(|all| row(all));
    let rows: Vec<Check> = worst.chain(absent).collect();
    let spreads = by_metric.iter();
    let outputs = Outputs {
        lists: NodeLists::new(nodes, &verdicts, goes_on),
        metrics: spreads
            .filter_map(|(name, all)| Some(((*name).to_owned(), Spread::of(all)?)))
            .collect(),
    };
    Outcome::new(outputs, judged.verdict())
        .with_checks(rows)
        .with_verdicts(&verdicts)
        .with_findings(judged.findings)
        .with_measurements(judged.measurements)
}
