//! One tool's saved output, read and judged.

use flow_engine::{Finding, Status};
use serde::Serialize;
use serde_json::Value;

/// What one tool's output says.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reading {
    /// The tool, such as `ibstat`.
    pub tool: &'static str,
    /// The verdict: that of the worst finding.
    pub status: Status,
    /// What was read. A value that is null was not measured.
    pub facts: Value,
    /// What is wrong, and what could not be measured.
    pub findings: Vec<Finding>,
}

impl Reading {
    /// A reading that passes unless a finding says otherwise.
    pub fn new(tool: &'static str, facts: Value, findings: Vec<Finding>) -> Self {
        let statuses = findings.iter().map(|finding| finding.status);
        Self {
            tool,
            status: statuses.fold(Status::Pass, Status::max),
            facts,
            findings,
        }
    }
}
