//! Each planted fault gives its exit code, names its cause, and leaves nothing behind.

use flow_lab_kubernetes::{Lab, Ran};
use serde_json::json;

use crate::{GB200_PAIR, playbook, with_fault};

fn run(fault: &str, arguments: &[&str]) -> Ran {
    Lab::new(&with_fault(GB200_PAIR, fault))
        .run(&[&[playbook("gb200-eks").as_str()], arguments].concat())
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn nvreg_unset_blocks_only_the_network_leg() {
    let ran = run("nvreg_unset", &[]);
    ran.exited(1).because("net/nvreg", "nvreg_unset", "gb200-1");
    assert_eq!(
        (
            &ran.step("net/launch")["status"],
            &ran.step("nvls")["status"]
        ),
        (&json!("blocked"), &json!("pass"))
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn nvreg_unreadable() {
    run("nvreg_unreadable", &["--only", "net"])
        .exited(4)
        .because("net/nvreg", "nvreg_unreadable", "Permission denied");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn socket_fallback() {
    run("socket_fallback", &["--only", "net"])
        .exited(1)
        .because("net/verify", "socket_fallback", "gb200-1");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn imex_down() {
    run("imex_down", &["--only", "nvls"])
        .exited(1)
        .because("nvls/verify", "imex_down", "IMEX");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn wrong_results() {
    run("wrong_results", &["--only", "nvls"]).exited(1).because(
        "nvls/verify",
        "wrong_results",
        "corrupt",
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn image_pull() {
    run("image_pull", &["--only", "nvls"]).exited(4).because(
        "nvls/launch",
        "image_pull",
        "nccl-tests",
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn unschedulable() {
    run("unschedulable", &["--only", "net"]).exited(4).because(
        "net/launch",
        "unschedulable",
        "Too many pods",
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn hang() {
    let lab = Lab::new(&with_fault(GB200_PAIR, "hang"));
    let text = std::fs::read_to_string(playbook("gb200-eks")).unwrap();
    lab.write(
        "w.yaml",
        &text.replace("variant: net", "variant: net\n          stall: 3s"),
    );
    lab.run(&["w.yaml", "--only", "net"]).exited(4).because(
        "net/launch",
        "hang",
        "printed nothing for 3s",
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn cordoned_and_busy_nodes_are_listed_and_the_others_tested() {
    let faults = "faults: [{kind: cordoned, node: gb200-0}, {kind: busy, node: gb200-2}]";
    let lab = Lab::new(&format!(
        "nodes: [{{name: gb200, count: 5, type: p6e-gb200.36xlarge}}]\n{faults}"
    ));
    let not_ready = r#"{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}"#;
    lab.kubectl(&[
        "patch",
        "node",
        "gb200-4",
        "--subresource=status",
        "--type=merge",
        "-p",
        not_ready,
    ]);
    let ran = lab.run(&[&playbook("gb200-eks"), "--only", "net"]);
    let untested = json!([{"node": "gb200-0", "reason": "cordoned"}, {"node": "gb200-2", "reason": "busy"}, {"node": "gb200-4", "reason": "not_ready"}]);
    assert_eq!(
        ran.exited(3).json["coverage"],
        json!({"expected": 5, "tested": 2, "untested": untested})
    );
    assert_eq!(ran.step("net/verify")["status"], "pass");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_claim_template_that_does_not_exist_is_named() {
    let lab = Lab::new(GB200_PAIR);
    let text = std::fs::read_to_string(playbook("gb200-eks")).unwrap();
    lab.write(
        "w.yaml",
        &text.replace(
            "${{ steps.domain.outputs.claim_template }}",
            "no-such-template",
        ),
    );
    lab.run(&["w.yaml", "--only", "nvls/launch"])
        .exited(4)
        .because("nvls/launch", "claim_missing", "no-such-template");
}
