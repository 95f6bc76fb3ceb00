//! The report in the old plugin's shape, and how a run's results join the stored ones.

use std::collections::{BTreeMap, BTreeSet};

use flow_engine::Status;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// The version of what `flow` adds to the shape. The old plugin's reports have none.
pub(crate) const VERSION: u32 = 1;

pub(crate) const GPU: &str = "gpu.check";
pub(crate) const NICS: &str = "rdma.check";
pub(crate) const PING: &str = "fabric.ping";
pub(crate) const TCP: &str = "fabric.tcp";
pub(crate) const RDMA: &str = "fabric.rdma";
pub(crate) const DEPS: &str = "cluster.deps";

/// The `report.json` of the ConfigMap. It is a stored format, so fields may only be added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub(crate) flow: u32,
    pub(crate) platform: String,
    pub(crate) timestamp: String,
    pub(crate) simulated: bool,
    pub(crate) status: String,
    pub(crate) summary: Summary,
    /// What was left out to fit a ConfigMap. The summary still counts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) abridged: Option<String>,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) cluster_checks: Vec<Row>,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) nodes: Vec<NodeReport>,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) job_results: Vec<Row>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pingmesh: Option<Mesh>,
}

/// Go writes an empty list as `null`.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Summary {
    pub(crate) pass: usize,
    pub(crate) warn: usize,
    pub(crate) fail: usize,
    pub(crate) skip: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Verdict {
    Skip,
    Pass,
    Warn,
    #[default]
    Fail,
}

impl From<Status> for Verdict {
    /// What could not be measured is `FAIL`, since scripts take `SKIP` for harmless.
    fn from(status: Status) -> Self {
        match status {
            Status::Skipped => Self::Skip,
            Status::Pass => Self::Pass,
            Status::Warn => Self::Warn,
            _ => Self::Fail,
        }
    }
}

/// One result: of the cluster, of a node or of a pair.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Row {
    /// A node's name, or `client → server`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) node: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) category: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) job_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) role: String,
    pub(crate) status: Verdict,
    /// For a `FAIL` that is no measured fault: `error`, `unsupported` or `blocked`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) unmeasured: Option<Status>,
    pub(crate) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) remediation: Option<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub(crate) details: Value,
    /// The step type that measured it.
    pub(crate) step: String,
    pub(crate) timestamp: String,
    /// Its age in seconds, at the report's own `timestamp`.
    pub(crate) age_s: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeReport {
    pub(crate) node: String,
    pub(crate) timestamp: String,
    pub(crate) status: Verdict,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) results: Vec<Row>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Mesh {
    pub(crate) summary: BTreeMap<String, Class>,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) matrix: Vec<Cell>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Class {
    pub(crate) status: Verdict,
    pub(crate) passed: u64,
    pub(crate) total: u64,
    pub(crate) message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Cell {
    pub(crate) node_a: String,
    pub(crate) node_b: String,
    pub(crate) rail: Tally,
    pub(crate) xrail: Tally,
    pub(crate) all: Tally,
    /// What a ping that failed between these two counts as.
    pub(crate) status: Verdict,
    pub(crate) timestamp: String,
    pub(crate) age_s: i64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tally {
    pub(crate) passed: u64,
    pub(crate) total: u64,
}

/// What one run found.
#[derive(Clone, Debug, Default)]
pub struct Results {
    pub(crate) report: Report,
    /// The step types that ran, each with the nodes that it was given.
    pub(crate) tested: BTreeMap<String, BTreeSet<String>>,
    /// The pings that failed.
    pub(crate) failures: Vec<Value>,
}

impl Results {
    /// Whether `step` has just tested one of these nodes.
    pub(crate) fn retested<'a>(
        &self,
        step: &str,
        nodes: impl IntoIterator<Item = &'a str>,
    ) -> bool {
        self.tested
            .get(step)
            .is_some_and(|tested| nodes.into_iter().any(|node| tested.contains(node)))
    }
}

impl Report {
    pub(crate) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.cluster_checks
            .iter()
            .chain(self.nodes.iter().flat_map(|node| &node.results))
            .chain(&self.job_results)
    }

    pub(crate) fn rows_mut(&mut self) -> impl Iterator<Item = &mut Row> {
        self.cluster_checks
            .iter_mut()
            .chain(self.nodes.iter_mut().flat_map(|node| &mut node.results))
            .chain(&mut self.job_results)
    }

    /// Fills in the `step` and `timestamp` of results that the old plugin wrote without them.
    pub(crate) fn fill_in_old_results(&mut self) {
        for node in &mut self.nodes {
            for row in node
                .results
                .iter_mut()
                .filter(|row| row.timestamp.is_empty())
            {
                row.timestamp.clone_from(&node.timestamp);
            }
        }
        let written = self.timestamp.clone();
        for row in self.rows_mut().filter(|row| row.step.is_empty()) {
            let step = match row.category.as_str() {
                "gpu_hardware" => GPU,
                "crd" | "operator" => DEPS,
                _ if row.job_name.contains("tcp") => TCP,
                _ if !row.job_name.is_empty() => RDMA,
                _ => NICS,
            };
            step.clone_into(&mut row.step);
            if row.timestamp.is_empty() {
                row.timestamp.clone_from(&written);
            }
        }
        for cell in self
            .pingmesh
            .iter_mut()
            .flat_map(|mesh| &mut mesh.matrix)
            .filter(|cell| cell.timestamp.is_empty())
        {
            cell.timestamp.clone_from(&written);
        }
    }

    /// Replaces what `new` has measured again, and nothing else. `on_all_nodes` says that the run was
    /// on all nodes: only such a run can clear a switch, or tell that a node has left the cluster.
    pub(crate) fn merge(&mut self, new: &Results, on_all_nodes: bool) {
        let present: BTreeSet<&str> = new
            .report
            .nodes
            .iter()
            .map(|node| node.node.as_str())
            .collect();
        let has_left = |node: &str| on_all_nodes && !present.is_empty() && !present.contains(node);
        let is_stale = |step: &str, nodes: &[&str]| {
            new.retested(step, nodes.iter().copied()) || nodes.iter().any(|node| has_left(node))
        };

        self.cluster_checks.retain(|row| {
            !new.tested.contains_key(&row.step) || (row.category == "fabric" && !on_all_nodes)
        });
        self.cluster_checks.retain(|old| {
            new.report
                .cluster_checks
                .iter()
                .all(|row| (&row.name, &row.message) != (&old.name, &old.message))
        });
        self.cluster_checks
            .extend_from_slice(&new.report.cluster_checks);
        self.job_results
            .retain(|row| !is_stale(&row.step, &row.node.split(" → ").collect::<Vec<_>>()));
        self.job_results.extend_from_slice(&new.report.job_results);

        let mut nodes: BTreeMap<String, NodeReport> = self
            .nodes
            .drain(..)
            .filter(|node| !has_left(&node.node))
            .map(|node| (node.node.clone(), node))
            .collect();
        for node in nodes.values_mut() {
            node.results
                .retain(|row| !is_stale(&row.step, &[&node.node]));
        }
        for fresh in &new.report.nodes {
            let kept = nodes.remove(&fresh.node).unwrap_or_default().results;
            nodes.insert(
                fresh.node.clone(),
                NodeReport {
                    results: [kept, fresh.results.clone()].concat(),
                    ..fresh.clone()
                },
            );
        }
        self.nodes = nodes.into_values().collect();

        let mut matrix = self.pingmesh.take().unwrap_or_default().matrix;
        matrix.retain(|cell| !is_stale(PING, &[&cell.node_a, &cell.node_b]));
        matrix.extend(
            new.report
                .pingmesh
                .iter()
                .flat_map(|mesh| mesh.matrix.iter().cloned()),
        );
        self.pingmesh = (!matrix.is_empty()).then(|| Mesh {
            matrix,
            ..Mesh::default()
        });

        (self.flow, self.abridged) = (VERSION, None);
        self.platform.clone_from(&new.report.platform);
        self.timestamp = self.timestamp.clone().max(new.report.timestamp.clone());
        self.recount();
    }

    /// Updates the ages, the sums and the status from the results.
    pub(crate) fn recount(&mut self) {
        let second = |time: &str| {
            time.parse::<jiff::Timestamp>()
                .map(jiff::Timestamp::as_second)
                .unwrap_or_default()
        };
        let now = second(&self.timestamp);
        for row in self.rows_mut() {
            row.age_s = now - second(&row.timestamp);
        }
        for node in &mut self.nodes {
            node.status = node
                .results
                .iter()
                .map(|row| row.status)
                .max()
                .unwrap_or(Verdict::Skip);
        }
        if let Some(mesh) = &mut self.pingmesh {
            for cell in &mut mesh.matrix {
                cell.age_s = now - second(&cell.timestamp);
            }
            mesh.summary = [
                (
                    "rdma_conn_rail".to_owned(),
                    class(&mesh.matrix, |cell| cell.rail),
                ),
                (
                    "rdma_conn_xrail".to_owned(),
                    class(&mesh.matrix, |cell| cell.xrail),
                ),
            ]
            .into();
        }
        let classes = self
            .pingmesh
            .iter()
            .flat_map(|mesh| mesh.summary.values())
            .map(|class| class.status);
        let all: Vec<Verdict> = self.rows().map(|row| row.status).chain(classes).collect();
        let of = |verdict| all.iter().filter(|other| **other == verdict).count();
        self.summary = Summary {
            pass: of(Verdict::Pass),
            warn: of(Verdict::Warn),
            fail: of(Verdict::Fail),
            skip: of(Verdict::Skip),
        };
        let status = match all.iter().max() {
            Some(Verdict::Pass) => "READY",
            Some(Verdict::Warn) => "READY (with warnings)",
            _ => "NOT READY",
        };
        status.clone_into(&mut self.status);
    }
}

fn class(matrix: &[Cell], tally: fn(&Cell) -> Tally) -> Class {
    let (passed, total) = (
        matrix.iter().map(|cell| tally(cell).passed).sum(),
        matrix.iter().map(|cell| tally(cell).total).sum(),
    );
    let failing = matrix
        .iter()
        .filter(|cell| tally(cell).passed < tally(cell).total)
        .map(|cell| cell.status)
        .max();
    let status = failing.unwrap_or(if total == 0 {
        Verdict::Skip
    } else {
        Verdict::Pass
    });
    Class {
        status,
        passed,
        total,
        message: format!("{passed} of {total} pings were answered"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(text: &str) -> Report {
        let mut report: Report = serde_json::from_str(text).unwrap();
        report.fill_in_old_results();
        report
    }

    #[test]
    fn a_report_of_the_old_plugin_is_merged_result_by_result() {
        let mut report = opened(include_str!("fixtures/report-0.json"));
        let row = Row {
            status: Verdict::Pass,
            step: GPU.into(),
            timestamp: "2026-03-01T11:00:00Z".into(),
            ..Row::default()
        };
        let node = NodeReport {
            node: "a".into(),
            results: vec![row],
            ..NodeReport::default()
        };
        let new = Results {
            report: Report {
                timestamp: "2026-03-01T11:00:00Z".into(),
                nodes: vec![node],
                ..Report::default()
            },
            tested: [(GPU.to_owned(), ["a".to_owned()].into())].into(),
            ..Results::default()
        };
        report.merge(&new, false);
        let rows: Vec<_> = report
            .rows()
            .map(|row| (row.step.as_str(), row.status, row.age_s))
            .collect();
        assert_eq!(
            rows,
            [
                (NICS, Verdict::Pass, 3600),
                (GPU, Verdict::Pass, 0),
                (GPU, Verdict::Warn, 3600),
                (TCP, Verdict::Pass, 3600)
            ]
        );
        assert_eq!(report.status, "READY (with warnings)");

        report.merge(&new, true);
        assert_eq!(
            (
                report.nodes.len(),
                report.job_results.len(),
                &*report.status
            ),
            (1, 0, "READY")
        );
    }

    #[test]
    fn the_first_version_opens() {
        let mut report = opened(include_str!("fixtures/report-1.json"));
        let stored = report.summary;
        report.recount();
        assert_eq!(
            (report.flow, report.summary, &*report.status),
            (1, stored, "NOT READY")
        );
    }
}
