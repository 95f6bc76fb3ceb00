//! A node is tested only if every step that was to measure it did.

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox};

const NODES: &str = "nodes: '${{ steps.nodes.outputs.selected }}'";

/// Rehearses these steps, after `nodes`, on two GB200.
fn rehearse(steps: &[&str], flags: &[&str]) -> Ran {
    let steps = steps.join("\n  ").replace("NODES", NODES);
    let body = format!("\nsteps:\n  nodes: {{uses: cluster.nodes}}\n  {steps}");
    let run = ["run", "w.yaml", "--rehearse", "gb200-pair", "-o", "json"];
    Sandbox::with_workflow(&body).flow(&[&run, flags].concat())
}

/// A group that launches NCCL and judges it. The three texts are more keys for it and its steps.
fn leg(name: &str, [group, launch, verify]: [&str; 3]) -> String {
    format!(
        "{name}: {{{group} steps: {{\
         launch: {{{launch} uses: nccl.run, with: {{NODES, defer_verdict: true}}}}, \
         verify: {{{verify} uses: nccl.verify, with: {{job: '${{{{ steps.launch.outputs.job }}}}'}}}}}}}}"
    )
}

fn tested(ran: &Ran) -> Value {
    let coverage = &ran.json()["coverage"];
    json!([coverage["tested"], coverage["expected"]])
}

#[test]
fn a_node_with_one_of_two_legs_unrun_is_not_tested() {
    let first = leg("first", ["", "", ""]);
    let broken = "broken: {after: first, uses: exec, with: {argv: [./absent]}}";
    for (keys, code) in [
        (["needs: broken,", "", ""], 4),
        (["", "needs: broken,", ""], 4),
        (["", "", "needs: broken,"], 4),
        (["requires: false,", "", ""], 3),
        (["", "timeout: 1ms,", ""], 4),
        (["", "", "if: false,"], 3),
        (["tolerate: error,", "timeout: 1ms,", ""], 0),
    ] {
        let group = format!("after: first, {}", keys[0]);
        let second = leg("second", [&group, keys[1], keys[2]]);
        let is_needed = second.contains("broken");
        let ran = rehearse(&[&first, &second, if is_needed { broken } else { "" }], &[]);
        assert_eq!(ran.step("first/verify")["status"], "pass");
        assert_eq!(tested(&ran), json!([0, 2]), "{keys:?}");
        assert_ne!(ran.exited(code).json()["status"], "pass");
    }
}

#[test]
fn a_leg_that_was_not_asked_for_leaves_no_gap() {
    let first = leg("first", ["", "", ""]);
    for (keys, flags) in [
        ("if: false,", &[][..]),
        ("after: first, when: 'steps.first.status != \"pass\"',", &[]),
        ("", &["--only", "first"]),
    ] {
        let ran = rehearse(&[&first, &leg("second", [keys, "", ""])], flags).exited(0);
        assert_eq!(ran.json()["status"], "pass");
        assert_eq!(tested(&ran), json!([2, 2]), "{keys}");
    }
}

#[test]
fn a_leg_that_ran_at_its_second_attempt_leaves_no_gap() {
    let flaky =
        "flaky: {uses: exec, with: {script: '[ -e once ] || { touch once; false; }'}}, launch:";
    let group = leg(
        "net",
        ["retry: {attempts: 2, on: fail},", "needs: flaky,", ""],
    );
    let ran = rehearse(&[&group.replacen("launch:", flaky, 1)], &[]).exited(0);
    assert_eq!(ran.step("net")["attempts"][0]["status"], "fail");
    assert_eq!(tested(&ran), json!([2, 2]));
}

#[test]
fn a_bad_node_that_is_spared_further_load_was_tested() {
    let cluster = "{cluster: 1, nodes: [{name: n, count: 4, type: hgx-h100-ib}], faults: [{kind: ecc_uncorrected, node: n-1, device: gpu1}]}";
    let sandbox = Sandbox::with_file("c.yaml", cluster);
    let ran = sandbox.flow(&["run", "burn-in", "--rehearse", "c.yaml", "-o", "json"]);
    assert_eq!(tested(&ran.exited(1)), json!([4, 4]));
}

#[test]
fn a_run_that_skips_every_test_of_its_nodes_does_not_pass() {
    for (keys, flags) in [
        ("", &["--only", "nodes"][..]),
        ("", &["--only", "nodes", "--allow-partial"]),
        ("if: false,", &[]),
        ("after: nodes, when: 'steps.nodes.outputs.count > 2',", &[]),
    ] {
        let step = format!("gpu: {{{keys} uses: gpu.check, with: {{NODES}}}}");
        let ran = rehearse(&[&step], flags).exited(3);
        assert_eq!(ran.json()["reason"], "nothing_tested", "{keys}");
    }
    assert_eq!(rehearse(&[], &[]).exited(0).json()["status"], "warn");
}

#[test]
fn a_node_that_no_step_was_given_is_not_tested() {
    let check = |name: &str, keys: &str, slice: &str| {
        let nodes = NODES.replace("selected", &format!("selected[{slice}]"));
        format!("{name}: {{{keys} uses: gpu.check, with: {{{nodes}}}}}")
    };
    let one = check("one", "", ":1");
    let alone = rehearse(&[&one], &[]).exited(0);
    assert_eq!(alone.json()["status"], "warn");
    assert_eq!(tested(&alone), json!([1, 2]));
    rehearse(&[&one, &check("other", "if: false,", "1:")], &[]).exited(3);
}
