//! Which labels a pod's node selector and node affinity allow.

use std::collections::HashSet;

use flow_kube_client::Json;
use serde_json::Value;

/// What a pod requires of its node. Only the node affinity operators `In` and `NotIn` are
/// simulated.
pub(crate) struct Affinity<'a> {
    selector: &'a Value,
    /// One of these must hold, with all of its rules.
    terms: Vec<Vec<Rule<'a>>>,
}

struct Rule<'a> {
    key: &'a str,
    values: HashSet<&'a str>,
    is_in: bool,
}

impl<'a> Affinity<'a> {
    /// Reads a pod's `spec`.
    pub(crate) fn of(spec: &'a Value) -> Self {
        let rule = |rule: &'a Value| Rule {
            key: rule["key"].text(),
            values: rule["values"].items().iter().map(Json::text).collect(),
            is_in: rule["operator"] == "In",
        };
        let term = |term: &'a Value| {
            let rules = term["matchExpressions"].items().iter();
            rules
                .chain(term["matchFields"].items())
                .filter(|rule| rule["operator"] == "In" || rule["operator"] == "NotIn")
                .map(rule)
                .collect()
        };
        let required =
            &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        Self {
            selector: &spec["nodeSelector"],
            terms: required["nodeSelectorTerms"]
                .items()
                .iter()
                .map(term)
                .collect(),
        }
    }

    /// Whether the labels that `label` looks up are allowed. Only the keys that `counts` accepts
    /// are compared: the scheduler compares all, and Kueue those that a flavor has.
    pub(crate) fn allows<'b>(
        &self,
        counts: impl Fn(&str) -> bool,
        label: impl Fn(&str) -> Option<&'b str>,
    ) -> bool {
        let holds = |rule: &Rule<'_>| {
            let is_listed = label(rule.key).is_some_and(|value| rule.values.contains(value));
            !counts(rule.key) || is_listed == rule.is_in
        };
        let mut selector = self.selector.entries();
        selector.all(|(key, value)| !counts(key) || label(key) == value.as_str())
            && (self.terms.is_empty() || self.terms.iter().any(|term| term.iter().all(holds)))
    }
}
