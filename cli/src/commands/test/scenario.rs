//! A playbook's test file, and what each of its scenarios asks of a report.

use flow_engine::{Component, Finding, Report, Status};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::render::report::describe_finding;

/// The tests of one playbook: `tests/NAME.yaml` beside `NAME.yaml` or `NAME.toml`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TestFile {
    /// The version of this format: 1.
    #[schemars(range(min = 1, max = 1))]
    #[expect(dead_code, reason = "its range is all that is asked of it")]
    test: u32,
    /// The scenarios, by name. The plan of the first is compared with `tests/NAME.plan`.
    pub(super) scenarios: IndexMap<String, Scenario>,
}

/// One rehearsal, and how it must end.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Scenario {
    /// A shipped cluster's name, a file relative to this one, or a cluster written in place.
    #[serde(default)]
    pub(super) cluster: Cluster,
    /// Faults to add to the cluster's own.
    #[serde(default)]
    pub(super) faults: Vec<Map<String, Value>>,
    /// The playbook's inputs.
    #[serde(default)]
    pub(super) inputs: Map<String, Value>,
    /// More flags of `flow plan`, such as `--only` or `--allow-partial`.
    #[serde(default)]
    pub(super) flags: Vec<String>,
    /// The status that the run must end with.
    status: Status,
    /// The status of some steps, by path.
    #[serde(default)]
    steps: IndexMap<String, Status>,
    /// The findings that the run must have. If this key is given, any other finding fails the test.
    findings: Option<Vec<Blame>>,
    /// Texts that the report must hold.
    #[serde(default)]
    says: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Cluster {
    Named(String),
    Written(Map<String, Value>),
}

impl Default for Cluster {
    /// A scenario is always a rehearsal, so that no test can reach a real cluster.
    fn default() -> Self {
        Self::Named("gb200-pair".to_owned())
    }
}

/// An expected finding. Keys that are left out match anything.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Blame {
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    component: Option<Component>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    switch: Option<String>,
}

impl Blame {
    fn matches(&self, finding: &Finding) -> bool {
        let places = [
            (&self.node, &finding.node),
            (&self.device, &finding.device),
            (&self.switch, &finding.switch),
        ];
        self.status.is_none_or(|status| status == finding.status)
            && self
                .component
                .is_none_or(|component| component == finding.component)
            && places
                .iter()
                .all(|(wanted, found)| wanted.is_none() || wanted == found)
    }
}

impl Scenario {
    /// How `report` differs from what was expected. `text` is the report as it is printed.
    pub(super) fn differences(&self, report: &Report, text: &str) -> Vec<String> {
        let mut found = Vec::new();
        if report.status != self.status {
            found.push(format!(
                "the run: expected {}, got {}",
                self.status, report.status
            ));
        }
        for (path, wanted) in &self.steps {
            match report.steps.iter().find(|step| step.path == *path) {
                Some(step) if step.status == *wanted => {}
                Some(step) => found.push(format!(
                    "{path}: expected {wanted}, got {} ({})",
                    step.status, step.message
                )),
                None => found.push(format!("{path}: there is no such step")),
            }
        }
        if let Some(wanted) = &self.findings {
            let missing = wanted
                .iter()
                .filter(|blame| !report.findings.iter().any(|finding| blame.matches(finding)));
            found.extend(
                missing.map(|blame| format!("no finding matches {}", serde_json::json!(blame))),
            );
            let stray = report
                .findings
                .iter()
                .filter(|finding| !wanted.iter().any(|blame| blame.matches(finding)));
            found.extend(
                stray.map(|finding| format!("unexpected finding: {}", describe_finding(finding))),
            );
        }
        found.extend(
            self.says
                .iter()
                .filter(|words| !text.contains(*words))
                .map(|words| format!("the report does not say {words:?}")),
        );
        found.extend(
            report
                .leftovers
                .iter()
                .map(|left| format!("left behind: {}", left.what)),
        );
        found
    }
}
