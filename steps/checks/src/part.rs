//! The part that a finding blames.

use flow_engine::text::shorten;
use flow_engine::{Component, Finding, Problem};
use serde_json::Value;

const LONGEST_EVIDENCE: usize = 300;

/// A node or one of its devices, with what a technician needs to find it.
#[derive(Clone, Debug)]
pub struct Part {
    component: Component,
    device: Option<String>,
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
            details: Vec::new(),
        }
    }

    /// Adds a field such as `uuid` to its findings, if the value is known.
    #[must_use]
    pub fn with(mut self, key: &'static str, value: Option<impl Into<Value>>) -> Self {
        self.details.extend(value.map(|value| (key, value.into())));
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
                .take(8)
                .map(|line| shorten(line, LONGEST_EVIDENCE).into_owned())
                .collect(),
            check: Some(check.to_owned()),
            reason: Some(problem.reason),
            details: (self.details.iter().cloned())
                .map(|(key, value)| (key.to_owned(), value))
                .collect(),
            ..Finding::new(problem.status, self.component, problem.message)
        }
    }
}
