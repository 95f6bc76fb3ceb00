//! The checks of nodes and links, cordons, and what `kubectl-flow` stores.

use std::os::unix::process::CommandExt;

use flow_lab_kubernetes::{Lab, Ran, Running};
use serde_json::{Value, json};

const FOUR: &str = "nodes: [{name: n, count: 4, type: hgx-h100-ib}]\n";

/// Starts the plugin in a namespace of its own, which does not exist at first.
fn start(lab: &Lab, arguments: &str) -> Running {
    Running::start(
        lab.command()
            .arg0("kubectl-flow")
            .args(arguments.split(' '))
            .args(["-o", "json", "--namespace", &home(lab)]),
    )
}

fn plugin(lab: &Lab, arguments: &str) -> Ran {
    start(lab, arguments).finish()
}

fn home(lab: &Lab) -> String {
    format!("{}-plugin", lab.namespace)
}

fn kubectl(lab: &Lab, arguments: &str) -> String {
    let home = home(lab);
    lab.plane.kubectl(
        &arguments
            .split(' ')
            .chain(["-n", &home])
            .collect::<Vec<_>>(),
        "",
    )
}

fn stored(lab: &Lab) -> Value {
    kubectl(
        lab,
        r"get configmap rhaii-validate-report -o jsonpath={.data.report\.json}",
    )
    .parse()
    .unwrap()
}

/// Each stored node with the steps that it has results of.
fn steps_by_node(report: &Value) -> Vec<String> {
    let line = |node: &Value| {
        let steps: std::collections::BTreeSet<&str> = node["results"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["step"].as_str().unwrap())
            .collect();
        format!(
            "{} {}",
            node["node"].as_str().unwrap(),
            Vec::from_iter(steps).join(" ")
        )
    };
    report["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn all_passes_and_leaves_nothing() {
    let ran = Lab::new(FOUR).run(&["all"]);
    assert_eq!(
        (
            &ran.exited(0).json["status"],
            &ran.json["coverage"]["tested"]
        ),
        (&json!("pass"), &json!(4)),
        "{ran}"
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_slow_nic_is_named_and_a_lost_node_is_no_pass() {
    let lab = Lab::new(&format!(
        "{FOUR}faults: [{{kind: slow_nic, node: n-1, device: mlx5_3, factor: 0.5}}]\n"
    ));
    let ran = lab.run(&["net-bandwidth"]);
    let finding = &ran.exited(1).json["findings"][0];
    assert_eq!(
        (&finding["node"], &finding["device"]),
        (&json!("n-1"), &json!("mlx5_3")),
        "{ran}"
    );
    drop(lab);
    let ran = Lab::new(&format!("{FOUR}faults: [{{kind: node_lost, node: n-1}}]\n")).run(&["gpu"]);
    assert_eq!(
        ran.exited(4).json["outputs"]["bad"],
        json!(["n-1"]),
        "{ran}"
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn runs_at_once_lose_nothing_and_a_retest_replaces_only_its_own() {
    let lab = Lab::new(FOUR);
    let runs = [
        "gpu --nodes n-0,n-1",
        "gpu --nodes n-2,n-3",
        "rdma-node --nodes n-0,n-2",
        "rdma-node --nodes n-1,n-3",
    ]
    .map(|arguments| start(&lab, arguments));
    for run in runs {
        run.finish().exited(0);
    }
    let both = [0, 1, 2, 3].map(|index| format!("n-{index} gpu.check rdma.check"));
    assert_eq!(steps_by_node(&stored(&lab)), both);

    lab.write("strict.yaml", "gpu: {min_driver_version: \"999.0\"}");
    plugin(&lab, "gpu --nodes n-3 --config strict.yaml").exited(1);
    assert_eq!(
        plugin(&lab, "gpu --nodes n-0").exited(0).json["status"],
        "READY"
    );
    let report = stored(&lab);
    assert_eq!(
        (&report["status"], &report["summary"]["fail"]),
        (&json!("NOT READY"), &json!(1))
    );
    plugin(&lab, "gpu --nodes n-3").exited(0);
    let report = stored(&lab);
    assert_eq!(
        (&report["status"], steps_by_node(&report)),
        (&json!("READY"), both.to_vec())
    );
    assert!(report["nodes"][1]["results"][0]["age_s"].as_u64().is_some());
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_thousand_nodes_results_fit_the_real_limit() {
    let lab = Lab::new(FOUR);
    let mut report = plugin(&lab, "rdma-bandwidth").exited(0).json.clone();
    let (node, jobs) = (
        report["nodes"][0].to_string(),
        report["job_results"].as_array().unwrap()[..9].to_vec(),
    );
    let name = |index: usize| {
        format!(
            "ip-10-{}-{}-{}.internal",
            index * 37 % 251,
            index * 91 % 241,
            index % 199
        )
    };
    report["nodes"] = (0..1000)
        .map(|index| node.replace("n-0", &name(index)).parse::<Value>().unwrap())
        .collect();
    let job = |index: usize| {
        let mut job = jobs[index % 9].clone();
        job["node"] = json!(format!("{} → {}", name(index / 9), name(index / 9 + 1)));
        job["message"] = json!(format!(
            "{}.{} Gb/s",
            380 + index * 7919 % 17,
            index * 104_729 % 10
        ));
        job
    };
    report["job_results"] = (0..9000).map(job).collect();
    let file = lab.write("report.json", &report.to_string());
    assert!(
        std::process::Command::new("gzip")
            .arg(&file)
            .status()
            .unwrap()
            .success()
    );
    kubectl(&lab, "delete configmap rhaii-validate-report");
    kubectl(
        &lab,
        &format!(
            "create configmap rhaii-validate-report --from-file={}.gz",
            file.display()
        ),
    );

    plugin(&lab, "gpu --nodes n-0").exited(0);
    let first = stored(&lab);
    assert_eq!(
        (first["nodes"].as_array().unwrap().len(), &first["status"]),
        (1001, &json!("READY"))
    );
    plugin(&lab, "gpu --nodes n-1").exited(0);
    assert!(first["summary"]["pass"].as_u64() > Some(13_000));
    assert_eq!(
        stored(&lab)["summary"]["pass"].as_u64(),
        first["summary"]["pass"].as_u64().map(|pass| pass + 3)
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn failed_pings_are_stored_until_a_retest_passes() {
    let lab = Lab::new(&format!(
        "{FOUR}fabric: {{layout: rail, rail_only: true}}\n"
    ));
    plugin(&lab, "rdma-ping --set rail_only=false").exited(1);
    let failures: Value = kubectl(
        &lab,
        r"get configmap rhaii-validate-pingmesh-failures -o jsonpath={.data.failures\.json}",
    )
    .parse()
    .unwrap();
    assert_eq!(failures["failures"][0]["category"], "xrail");
    plugin(&lab, "rdma-ping --set rail_only=true").exited(0);
    assert!(!kubectl(&lab, "get configmaps -o name").contains("pingmesh"));
    assert_eq!(stored(&lab)["status"], "READY");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn openshift_gets_its_scc_and_clean_removes_what_debug_kept() {
    let lab = Lab::new(FOUR);
    lab.kubectl(&["label", "node", "n-0", "node.openshift.io/os_id=rhcos"]);
    plugin(&lab, "gpu --pull-secret missing").exited(2);
    let ran = plugin(&lab, "gpu --debug");
    assert_eq!(ran.exited(0).json["platform"], "OCP");
    assert_eq!(ran.stderr.matches("kubectl logs -n").count(), 4, "{ran}");
    assert_eq!(
        kubectl(
            &lab,
            "get rolebindings -o jsonpath={.items[*].roleRef.name}"
        ),
        "system:openshift:scc:privileged"
    );
    assert_eq!(
        kubectl(
            &lab,
            "get pods -o jsonpath={.items[0].spec.serviceAccountName}"
        ),
        "rhaii-validator"
    );
    plugin(&lab, "clean").exited(0);
    assert_eq!(
        lab.plane.contents(&home(&lab)),
        ["configmap/rhaii-validate-report"]
    );
    assert_eq!(kubectl(&lab, "get rolebindings -o name"), "");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn no_gpu_nodes_and_missing_crds_are_not_ready() {
    let lab = Lab::new(FOUR);
    lab.run(&["deps", "--set", "preset=rhaii"])
        .exited(1)
        .because("deps", "missing_crd", "gateways");
    lab.run(&["deps", "--set", "crds=[trainjobs.trainer.kubeflow.org]"])
        .exited(0);
    lab.kubectl(&["delete", "nodes", "--all"]);
    assert_eq!(plugin(&lab, "gpu").exited(3).json["status"], "NOT READY");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_drain_evicts_and_its_inverse_frees_only_what_flow_still_holds() {
    let lab = Lab::new(FOUR);
    let spec = json!({"nodeName": "n-0", "restartPolicy": "Never", "containers": [{"name": "main", "image": "training"}]});
    let metadata = json!({"name": "training", "namespace": lab.namespace});
    lab.plane.create(&[json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"backoffLimit": 0, "template": {"spec": spec}}})]);
    flow_lab_kubernetes::eventually("the job's pod", || !lab.objects("pods").is_empty());
    lab.kubectl(&["cordon", "n-3"]);
    let drain = [
        "cordon",
        "--yes",
        "--set",
        "nodes=[n-0, n-1, n-3]",
        "--set",
        "reason=bad NIC",
        "--set",
        "drain=true",
    ];
    lab.start(&drain).finish().exited(0);
    flow_lab_kubernetes::eventually("the eviction", || lab.objects("pods").is_empty());
    assert!(
        lab.kubectl(&["get", "node", "n-0", "-o", "yaml"])
            .contains("bad NIC")
    );

    // An administrator takes one over for reasons of their own.
    lab.kubectl(&["uncordon", "n-1"]);
    lab.kubectl(&["cordon", "n-1"]);
    lab.start(&["uncordon"]).finish().exited(0);
    assert_eq!(
        lab.kubectl(&[
            "get",
            "nodes",
            "--field-selector=spec.unschedulable=true",
            "-o",
            "name"
        ]),
        "node/n-1\nnode/n-3\n"
    );
}
