//! Fits the config's thresholds, which serve every command, to the tests of one run.

use std::collections::BTreeMap;

use flow_engine::{Diagnostic, Given, document};
use serde_json::{Map, Value};

/// One entry of the config's `thresholds`.
struct Threshold {
    key: &'static str,
    /// The test that it is for, as the input `tests` names it.
    test: &'static str,
    /// The inputs that its `pass` and `warn` become.
    pass: &'static str,
    warn: &'static str,
}

const THRESHOLDS: [Threshold; 4] = [
    Threshold {
        key: "tcp_bandwidth_gbps",
        test: "tcp",
        pass: "tcp_pass",
        warn: "tcp_warn",
    },
    Threshold {
        key: "tcp_latency_ms",
        test: "tcp",
        pass: "latency_pass",
        warn: "latency_warn",
    },
    Threshold {
        key: "rdma_bandwidth_pd_gbps",
        test: "rdma",
        pass: "rdma_pass_gbps",
        warn: "rdma_warn_gbps",
    },
    Threshold {
        key: "rdma_bandwidth_wep_gbps",
        test: "rdma",
        pass: "all_pass_gbps",
        warn: "all_warn_gbps",
    },
];

/// Takes out of `inputs` the thresholds of tests that do not run, and those that the user's `own` inputs
/// replace. `in_file` are the keys of `thresholds` in the file of `--config`. If that file has
/// thresholds and the run would use none of them, the run is refused.
pub fn fit_thresholds(
    inputs: &mut Map<String, Value>,
    own: &[Given],
    in_file: &[String],
) -> Result<(), Diagnostic> {
    let own = as_text(own);
    let tests = own.get("tests").cloned();
    let tests = tests.or_else(|| inputs.get("tests").map(Value::to_string));
    let runs = |threshold: &Threshold| {
        tests
            .as_ref()
            .is_none_or(|tests| tests.contains(threshold.test))
    };
    for threshold in &THRESHOLDS {
        let is_replaced = own.contains_key(threshold.pass)
            || (threshold.test == "rdma" && own.contains_key("rdma_pass"));
        if is_replaced || !runs(threshold) {
            inputs.remove(threshold.pass);
            inputs.remove(threshold.warn);
        }
    }
    let asked = || {
        THRESHOLDS
            .iter()
            .filter(|threshold| in_file.iter().any(|key| key == threshold.key))
    };
    match asked().next() {
        Some(Threshold { key, test, .. }) if !asked().any(runs) => Err(Diagnostic {
            hint: Some(
                "choose a command that runs that test, or leave the threshold out".to_owned(),
            ),
            ..Diagnostic::new(format!(
                "the config's thresholds.{key} is for the test `{test}`, which this run leaves out"
            ))
        }),
        _ => Ok(()),
    }
}

/// The values that `given` sets, by name. The playbook reports a file that cannot be read.
fn as_text(given: &[Given]) -> BTreeMap<String, String> {
    let values = |one: &Given| match one {
        Given::Set(name, text) => vec![(name.clone(), text.clone())],
        Given::File(source) => document::load::<BTreeMap<String, Value>>(source)
            .unwrap_or_default()
            .into_iter()
            .map(|(name, value)| (name, value.to_string()))
            .collect(),
    };
    given.iter().flat_map(values).collect()
}
