//! `--baseline` calls no fall better, and passes nothing that it did not compare.

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox};

fn against(earlier: &str, later: &str) -> Ran {
    let body = |steps: &str| format!("flow: 1\nsteps: {{kept: {{expect: [true]}}, {steps}}}");
    let sandbox = Sandbox::with_file("w.yaml", body(earlier));
    let first = sandbox.flow(&["run", "w.yaml", "-o", "json"]).exited(0);
    sandbox.write("base.json", first.stdout);
    sandbox.write("w.yaml", body(later));
    sandbox.flow(&["run", "w.yaml", "-o", "json", "--baseline", "base.json"])
}

#[test]
fn a_fall_is_a_regression_however_its_floor_is_written() {
    for row in [
        "outputs.json > 40",
        "40 <= outputs.json",
        "40 < outputs.json",
        "{name: under the ceiling, value: '${{ outputs.json }}', at_most: 900, unit: GB/s}",
    ] {
        let step = |value: u32| {
            format!(
                "a: {{uses: exec, with: {{argv: [echo, {value}], parse: json}}, expect: [{row}]}}"
            )
        };
        assert_eq!(against(&step(479), &step(229)).code, Some(1), "{row}");
        assert_eq!(against(&step(229), &step(479)).code, Some(0), "{row}");
    }
}

#[test]
fn what_could_not_be_compared_is_no_pass() {
    let rate = |keys: &str, value: u32, unit: &str| {
        format!("a: {{{keys} expect: [{{name: rate, value: {value}, at_least: 1, unit: {unit}}}]}}")
    };
    let usual = rate("", 50, "GB/s");
    let lost = rate(
        "after: kept, when: steps.kept.status == 'fail',",
        50,
        "GB/s",
    );
    for (earlier, later, status) in [
        (&*usual, &*rate("", 100, "Gb/s"), "unsupported"),
        (&usual, &lost, "unsupported"),
        ("", &usual, "warn"),
        (&usual, &rate("if: false,", 50, "GB/s"), "pass"),
    ] {
        assert_eq!(against(earlier, later).json()["status"], status, "{later}");
    }
}

#[test]
fn a_fall_without_a_limit_is_never_called_better() {
    let sandbox = Sandbox::with_workflow("\nsteps: {a: {expect: [true]}}");
    let mut report = sandbox.flow(&["run", "w.yaml", "-o", "json"]).json();
    for (unit, direction) in [("nodes", Value::Null), ("GB/s", json!("worse"))] {
        for (file, status, value) in [("a.json", "fail", 8), ("b.json", "pass", 4)] {
            report["measurements"] = json!([
                {"step": "a", "metric": "row", "status": status, "value": value, "unit": unit}
            ]);
            sandbox.write(file, Value::to_string(&report));
        }
        let drift = sandbox.flow(&["diff", "a.json", "b.json", "-o", "json"]);
        assert_eq!(drift.json()["moved"][0]["direction"], direction);
    }
}
