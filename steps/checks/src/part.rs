//! The part of a node that a finding or a measurement is about.

use flow_engine::text::shorten;
use flow_engine::{Component, Finding, Measurement, Problem};
use serde_json::Value;

/// How much of a tool's output a finding quotes.
const EVIDENCE_LINES: usize = 8;
const EVIDENCE_LINE_LENGTH: usize = 300;

/// A node or one of its devices, with what a technician needs to find it.
#[derive(Clone, Debug)]
pub struct Part {
    component: Component,
    device: Option<String>,
    id: Option<String>,
    details: Vec<(&'static str, Value)>,
}

impl Part {
    /// The node as a whole.
    pub fn node() -> Self {
        Self::new(Component::Node, None)
    }

    /// A device, with its name if that is known.
    pub fn new(component: Component, device: Option<String>) -> Self {
        Self {
            component,
            device,
            id: None,
            details: Vec::new(),
        }
    }

    /// Adds a field such as `uuid` to its findings, if the value is known.
    #[must_use]
    pub fn with(mut self, key: &'static str, value: Option<impl Into<Value>>) -> Self {
        self.details.extend(value.map(|value| (key, value.into())));
        self
    }

    /// Sets the serial number, UUID or GUID that its measurements carry as their `part`.
    #[must_use]
    pub fn with_id(mut self, id: Option<&str>) -> Self {
        self.id = id.map(str::to_owned);
        self
    }

    /// A finding of the check named `check`, with the lines that show it.
    pub fn finding(&self, check: &str, problem: Problem, evidence: &str) -> Finding {
        let lines = evidence
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty());
        Finding {
            device: self.device.clone(),
            fix: problem.fix,
            evidence: lines
                .take(EVIDENCE_LINES)
                .map(|line| shorten(line, EVIDENCE_LINE_LENGTH).into_owned())
                .collect(),
            check: Some(check.to_owned()),
            reason: Some(problem.reason),
            details: (self.details.iter().cloned())
                .map(|(key, value)| (key.to_owned(), value))
                .collect(),
            ..Finding::new(problem.status, self.component, problem.message)
        }
    }

    /// A figure of this part, with no limits yet.
    pub fn measurement(&self, metric: &str, value: f64, unit: &str) -> Measurement {
        Measurement {
            device: self.device.clone(),
            part: self.id.clone(),
            ..Measurement::new(metric, Some(value), unit)
        }
    }
}
