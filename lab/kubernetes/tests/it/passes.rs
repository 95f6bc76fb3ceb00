//! Healthy clusters, and real logs.

use flow_lab_kubernetes::{ControlPlane, Lab, LogFault, Options, Recording, shared};
use serde_json::{Value, json};

use crate::{GB200_PAIR, H100_PAIR, playbook};

fn serving(log: &str) -> Options {
    let log = std::fs::read(shared(log)).expect("the lab needs ../shared/field");
    Options {
        recording: Some(Recording { log, code: 0 }),
        ..Options::default()
    }
}

const P5_LOG: &str = "field/nccl/efa-p5-nvls-comm.log";

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn gb200_eks_proves_both_fabrics_beside_h100_nodes() {
    let lab = Lab::new(
        "nodes: [{name: gb200, count: 2, type: p6e-gb200.36xlarge}, {name: h100, count: 3, type: p5.48xlarge}]",
    );
    let ran = lab.run(&[&playbook("gb200-eks")]);
    ran.exited(0);
    assert_eq!(
        (
            &ran.json["status"],
            &ran.json["simulated"],
            &ran.json["tasks"]
        ),
        (&json!("pass"), &json!(false), &json!(8))
    );
    assert_eq!(
        ran.json["coverage"],
        json!({"expected": 2, "tested": 2, "untested": []})
    );
    for (leg, transport) in [("net/verify", "efa"), ("nvls/verify", "nvlink-multinode")] {
        let outputs = &ran.step(leg)["outputs"];
        assert_eq!(
            (&outputs["transport"], &outputs["ranks"]),
            (&json!(transport), &json!(8))
        );
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn each_nvlink_clique_gets_its_own_job_pinned_by_name() {
    let lab = Lab::new(
        "nodes: [{name: gb200, count: 4, type: p6e-gb200.36xlarge, nodes_per_clique: 2, labels: {kubernetes.io/hostname: null}}]",
    );
    let ran = lab.run(&[&playbook("gb200-eks"), "--only", "nvls"]);
    let launches = ran.exited(0).step("nvls/launch")["outputs"]["job"]["launches"]
        .as_array()
        .unwrap();
    let nodes: Vec<&Value> = launches.iter().map(|launch| &launch["nodes"]).collect();
    assert_eq!(
        nodes,
        [
            &json!(["gb200-0", "gb200-1"]),
            &json!(["gb200-2", "gb200-3"])
        ]
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn h100_eks_passes_on_a_real_log_and_stores_every_byte_through_cut_streams() {
    for log_fault in [LogFault::None, LogFault::Cut] {
        let lab = Lab::with(
            H100_PAIR,
            Options {
                log_fault,
                ..serving(P5_LOG)
            },
        );
        // The published log is of an all-reduce.
        let ran = lab.run(&[&playbook("h100-eks"), "--only", "net"]);
        let outputs = &ran.exited(0).step("net/verify")["outputs"];
        assert_eq!(
            (&outputs["peak_busbw"], &outputs["transport"]),
            (&json!(487.59), &json!("efa"))
        );
        let stored = ran.step("net/launch")["outputs"]["job"]["launches"][0]["log"]
            .as_str()
            .unwrap();
        assert!(
            std::fs::read(stored).unwrap() == std::fs::read(shared(P5_LOG)).unwrap(),
            "{log_fault:?} changed the log"
        );
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_kubelet_that_cannot_follow_a_log_is_asked_again() {
    let lab = Lab::with(
        H100_PAIR,
        Options {
            log_fault: LogFault::NoWatcher,
            ..Options::default()
        },
    );
    lab.run(&[&playbook("h100-eks")]).exited(0);
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_log_with_a_hole_does_not_pass() {
    let lab = Lab::with(
        H100_PAIR,
        Options {
            log_fault: LogFault::Rotated,
            ..serving(P5_LOG)
        },
    );
    lab.run(&[&playbook("h100-eks")])
        .exited(4)
        .because("net/launch", "incomplete_log", "rotated");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_good_log_does_not_excuse_a_failed_launcher() {
    let mut options = serving(P5_LOG);
    options.recording.as_mut().unwrap().code = 1;
    let ran = Lab::with(H100_PAIR, options).run(&[&playbook("h100-eks")]);
    assert_ne!(ran.step("net/verify")["status"], "pass", "{ran}");
    assert_eq!(ran.json["tasks"], 3, "the launcher must not be run again");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_fast_real_log_that_proves_no_transport_passes_neither_leg() {
    let ran = Lab::with(GB200_PAIR, serving("field/nccl/gb200-two-nodes-tail.log"))
        .run(&[&playbook("gb200-eks")]);
    for leg in ["net/verify", "nvls/verify"] {
        assert!(
            !["pass", "warn"].contains(&ran.step(leg)["status"].as_str().unwrap()),
            "{ran}"
        );
        assert_eq!(ran.step(leg)["outputs"]["transport"], "unknown");
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn other_platforms_pass() {
    for (name, hardware, verified) in [
        ("b200", "BM.GPU.B200.8", "net/verify"),
        ("gb200", "Standard_ND128isr_NDR_GB200_v6", "nvls/verify"),
        ("nccl", "hgx-h100-ib", "all-gather/verify"),
    ] {
        let lab = Lab::new(&format!(
            "nodes: [{{name: gpu, count: 2, type: {hardware}}}]"
        ));
        assert_eq!(
            lab.run(&[&playbook(name)]).exited(0).step(verified)["status"],
            "pass"
        );
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn without_crds_a_plain_job_runs_and_the_steps_that_need_them_say_so() {
    let lab = Lab::with(
        GB200_PAIR,
        Options {
            plane: Some(ControlPlane::bare()),
            ..Options::default()
        },
    );
    lab.run(&[&playbook("gb200-eks")])
        .exited(3)
        .because(
            "net/launch",
            "missing_crd",
            "trainjobs.trainer.kubeflow.org",
        )
        .because(
            "nvls/domain",
            "missing_crd",
            "computedomains.resource.nvidia.com",
        );

    let ran = lab.run(&[&playbook("nccl"), "--only", "all-gather"]);
    assert_eq!(
        ran.exited(0).step("all-gather/verify")["outputs"]["ranks"],
        8
    );
    assert!(ran.stderr.contains("plain Indexed Job"), "{ran}");
}

/// A CRD takes any pod template, so each is also tried as a pod.
#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn every_planned_manifest_passes_strict_validation() {
    let lab = Lab::new(H100_PAIR);
    let target = "[targets.full]\ntolerations = [{key = 'dedicated', operator = 'Exists'}]\nqueue = 'gpus'\n\
                  pull_secret = 'pull'\npriority_class = 'system-node-critical'\nregistry = 'mirror.example'\n";
    lab.write("flow.toml", target);
    let mut plans: Vec<Vec<String>> =
        ["gb200-eks", "h100-eks", "h100-gke", "b200", "gb200", "nccl"]
            .map(|name| vec![name.to_owned()])
            .into();
    for hardware in [
        "a3-megagpu-8g",
        "a4-highgpu-8g",
        "a4x-highgpu-4g",
        "p6-b200.48xlarge",
        "BM.GPU.GB200.4",
    ] {
        lab.write(
            hardware,
            &format!("{{cluster: 1, nodes: [{{name: gpu, count: 2, type: {hardware}}}]}}"),
        );
        for workload in ["workload=trainjob", "workload=job"] {
            plans.push(
                [
                    "nccl",
                    "--rehearse",
                    hardware,
                    "--set",
                    workload,
                    "--target",
                    "full",
                ]
                .map(str::to_owned)
                .into(),
            );
        }
    }
    let mut manifests = Vec::new();
    for plan in plans {
        let arguments: Vec<&str> = ["plan", "-n", &lab.namespace]
            .into_iter()
            .chain(plan.iter().map(String::as_str))
            .collect();
        let ran = lab.flow(&arguments);
        let before = manifests.len();
        let steps = ran.exited(0).json["steps"].as_array().unwrap();
        manifests.extend(
            steps
                .iter()
                .flat_map(|step| step["manifests"].as_array().into_iter().flatten().cloned()),
        );
        assert!(
            manifests.len() >= before + 3,
            "{plan:?} has too few manifests"
        );
    }
    let pods: Vec<Value> = manifests.iter().flat_map(pods_of).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": ([manifests, pods].concat())});
    lab.plane.kubectl(
        &[
            "create",
            "-n",
            &lab.namespace,
            "--dry-run=server",
            "--validate=strict",
            "-f",
            "-",
        ],
        &list.to_string(),
    );
}

fn pods_of(manifest: &Value) -> Vec<Value> {
    let jobs = manifest["spec"]["template"]["spec"]["replicatedJobs"]
        .as_array()
        .into_iter()
        .flatten();
    let pod = |job: &Value| {
        let mut pod = job["template"]["spec"]["template"].clone();
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        pod["metadata"]["name"] = job["name"].clone();
        pod
    };
    jobs.map(pod).collect()
}
