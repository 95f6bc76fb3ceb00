//! What the real API server refuses, and the least that it must allow.

use flow_lab_kubernetes::Lab;
use serde_json::{Value, json};

use crate::{GB200_PAIR, H100_PAIR, playbook};

/// Gives the user `operator` the rights that docs/reference/kubernetes.md lists, but for one verb of one resource.
fn grant(lab: &Lab, without: (&str, &str)) {
    let rule = |(group, resource, verbs): (&str, &str, &str)| {
        let verbs: Vec<&str> = verbs
            .split(' ')
            .filter(|verb| (*verb, resource) != without)
            .collect();
        json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
    };
    let in_namespace = [
        ("", "pods", "create get list watch delete"),
        ("", "pods/log", "get"),
        ("", "events", "list watch"),
        ("batch", "jobs", "create get patch delete"),
        (
            "trainer.kubeflow.org",
            "trainjobs",
            "create get list watch delete",
        ),
        (
            "trainer.kubeflow.org",
            "trainingruntimes",
            "create get delete",
        ),
        ("resource.nvidia.com", "computedomains", "create get delete"),
        ("resource.k8s.io", "resourceclaimtemplates", "list watch"),
    ];
    let role = |kind: &str, rules: Value| {
        let metadata = json!({"name": lab.namespace, "namespace": lab.namespace});
        let version = "rbac.authorization.k8s.io/v1";
        let subjects = json!([{"kind": "User", "name": "operator"}]);
        [
            json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
            json!({"apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata, "subjects": subjects, "roleRef": {"kind": kind, "name": lab.namespace}}),
        ]
    };
    lab.plane.create(
        &[
            role("Role", json!(in_namespace.map(rule))),
            role("ClusterRole", json!([rule(("", "nodes", "list"))])),
        ]
        .concat(),
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn the_least_rights_are_enough_and_what_they_hide_is_said() {
    let lab = Lab::new(GB200_PAIR);
    grant(&lab, ("", ""));
    let ran = lab.run(&[&playbook("gb200-eks"), "--context", "operator"]);
    assert!(
        ran.exited(0).step("nodes")["message"]
            .as_str()
            .unwrap()
            .contains("2 nodes")
    );
    assert!(
        ran.stderr
            .contains("other namespaces' GPU work cannot be seen"),
        "{ran}"
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_denied_verb_is_named_before_anything_is_made() {
    let lab = Lab::new(H100_PAIR);
    grant(&lab, ("delete", "trainjobs"));
    let ran = lab.run(&[&playbook("h100-eks"), "--context", "operator"]);
    ran.exited(4).because(
        "net/launch",
        "forbidden",
        "cannot delete trainjobs.trainer.kubeflow.org",
    );
    assert_eq!(ran.json["tasks"], 0);
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn pod_security_is_named_and_the_namespace_keeps_its_label() {
    let lab = Lab::new(GB200_PAIR);
    lab.kubectl(&[
        "label",
        "--overwrite",
        "namespace",
        &lab.namespace,
        "pod-security.kubernetes.io/enforce=baseline",
    ]);
    lab.run(&[&playbook("gb200-eks")])
        .exited(4)
        .because("net/nvreg", "pod_security", "hostPath")
        .because("nvls/launch", "pod_security", "IPC_LOCK");
    assert!(
        lab.kubectl(&["get", "namespace", &lab.namespace, "--show-labels"])
            .contains("enforce=baseline")
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_missing_namespace_is_named() {
    let ran = Lab::new(H100_PAIR).flow(&["run", "h100-eks", "-n", "no-such-namespace"]);
    ran.exited(4)
        .because("net/launch", "no_namespace", "no-such-namespace");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_runtime_that_no_pod_can_be_made_from_is_refused_at_once() {
    let lab = Lab::new(H100_PAIR);
    lab.write(
        "w.yaml",
        &std::fs::read_to_string(playbook("h100-eks")).unwrap(),
    );
    let runtime = "runtime: 1\nfabric: {resources: []}\nworker: {spec: {containers: [{name: node, volumeMounts: [{name: gone, mountPath: /gone}]}]}}";
    lab.write("runtimes/h100/eks/runtime.yaml", runtime);
    lab.run(&["w.yaml"])
        .exited(4)
        .because("net/launch", "invalid_manifest", "gone");
}
