//! `flow diff` and `--baseline`.

use crate::sandbox::{Ran, Sandbox};

const WORKFLOW: &str = "
inputs:
  bw: {type: number, default: 100}
  ms: {type: number, default: 1}
  name: {type: string, default: bandwidth}
  deep: {type: boolean, default: true}
steps:
  a:
    expect:
      - {name: '${{ inputs.name }}', value: '${{ inputs.bw }}', at_least: 40, unit: GB/s}
      - {name: latency, value: '${{ inputs.ms }}', at_most: 9}
  b: {if: inputs.deep, expect: [1 < 2]}";

fn with_baseline() -> Sandbox {
    let sandbox = Sandbox::with_workflow(WORKFLOW);
    sandbox.write(
        "base.json",
        sandbox
            .flow(&["run", "w.yaml", "-o", "json"])
            .exited(0)
            .stdout,
    );
    sandbox
}

fn against(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    sandbox.flow(&[&["run", "w.yaml", "--baseline", "base.json"], arguments].concat())
}

#[test]
fn only_a_change_for_the_worse_beyond_noise_fails_the_run() {
    let sandbox = with_baseline();
    for (set, code) in [
        ("bw=96", 0),
        ("bw=94", 1),
        ("bw=150", 0),
        ("ms=1.04", 0),
        ("ms=1.1", 1),
        ("ms=0.5", 0),
        ("deep=false", 0),
    ] {
        assert_eq!(against(&sandbox, &["--set", set]).code, Some(code), "{set}");
    }
    against(&sandbox, &["--set", "bw=94", "--noise", "10"]).exited(0);
    sandbox
        .flow(&["run", "w.yaml", "--noise", "10"])
        .exited(2)
        .says("--baseline");
    against(&sandbox, &["--set", "bw=90"])
        .exited(1)
        .says("-10.0%")
        .says("bandwidth of a");
    assert_eq!(
        sandbox.flow(&["show", "last", "-o", "json"]).json()["reason"],
        "regression"
    );
}

#[test]
fn a_baseline_that_was_not_measured_against_is_no_pass() {
    let sandbox = with_baseline();
    against(&sandbox, &["--set", "name=renamed"])
        .exited(3)
        .says("did not measure");
    sandbox.write(
        "base.json",
        sandbox
            .read("base.json")
            .replace("\"simulated\": false", "\"simulated\": true"),
    );
    against(&sandbox, &[]).exited(2).says("is a rehearsal");
    sandbox.write("base.json", "{\n  \"flow\": 1,\n}");
    against(&sandbox, &[]).exited(2).says("base.json:3:1");
}

#[test]
fn diff_shows_what_moved_beside_what_changed() {
    let sandbox = with_baseline();
    let mut later = sandbox
        .flow(&[
            "run", "w.yaml", "--set", "bw=50", "--set", "ms=1.01", "-o", "json",
        ])
        .json();
    let mut earlier: serde_json::Value = serde_json::from_str(&sandbox.read("base.json")).unwrap();
    earlier["ran_on"] =
        serde_json::json!({"driver": {"570": ["a", "b"]}, "kernel": {"6.8": ["a", "b"]}});
    later["ran_on"] =
        serde_json::json!({"driver": {"570": ["a"], "580": ["b"]}, "kernel": {"6.8": ["a"]}});
    sandbox.write("base.json", earlier.to_string());
    sandbox.write("later.json", later.to_string());
    let drift = sandbox
        .flow(&["diff", "base.json", "later.json", "-o", "json"])
        .exited(0)
        .json();
    assert_eq!(drift["moved"].as_array().unwrap().len(), 1);
    assert_eq!(
        (
            &drift["moved"][0]["direction"],
            &drift["moved"][0]["change"]
        ),
        (&"worse".into(), &(-0.5).into())
    );
    assert_eq!(
        drift["changed"],
        serde_json::json!([{"what": "driver", "before": ["570"], "after": ["570", "580"], "nodes": ["b"]}])
    );
    sandbox
        .flow(&["diff", "last", "last"])
        .exited(0)
        .says("none of 3 measurements moved");
}

#[test]
fn rounds_show_how_noisy_a_measurement_is() {
    let sandbox = Sandbox::with_workflow(
        "
steps:
  a:
    repeat: {times: 3}
    uses: exec
    with: {script: 'head -n 1 values; tail -n +2 values > rest; mv rest values', parse: json}
    expect: [{name: bw, value: '${{ outputs.json }}', at_least: 1}]",
    );
    let runs = "90 110 100  90 90 90  50 50 50  60 40 20  11 11 100";
    sandbox.write("values", runs.replace("  ", " ").replace(' ', "\n"));
    sandbox.write(
        "base.json",
        sandbox
            .flow(&["run", "w.yaml", "-o", "json"])
            .exited(0)
            .stdout,
    );
    against(&sandbox, &[]).exited(0);
    for change in ["-50.0%", "-60.0%", "-59.3%"] {
        against(&sandbox, &[])
            .exited(1)
            .says(&format!("{change} (noise 30.0%)"));
    }
}

#[test]
fn a_fleet_that_has_shrunk_does_not_match_its_baseline() {
    let sandbox = Sandbox::new();
    let run = |nodes: usize, more: &[&str]| {
        sandbox.write(
            "c.yaml",
            format!("cluster: 1\nnodes: [{{name: n, count: {nodes}, type: hgx-h100-ib}}]"),
        );
        sandbox.flow(&[&["run", "net-bandwidth", "--rehearse", "c.yaml"], more].concat())
    };
    sandbox.write("base.json", run(6, &["-o", "json"]).exited(0).stdout);
    run(7, &["--baseline", "base.json"]).exited(0);
    run(4, &["--baseline", "base.json"])
        .exited(3)
        .says("2 nodes fewer");
}

#[test]
fn a_baseline_may_be_as_large_as_a_big_fleet_makes_it() {
    let sandbox = with_baseline();
    let padded = sandbox.read("base.json") + &" ".repeat(33 << 20);
    sandbox.write("base.json", padded);
    against(&sandbox, &[]).exited(0);
    sandbox.write("base.json", format!("[{}", "1,".repeat(10_000)));
    let refused = against(&sandbox, &[]).exited(2);
    refused.says("base.json is not the report of a run");
    assert!(refused.stderr.len() < 1000);
}
