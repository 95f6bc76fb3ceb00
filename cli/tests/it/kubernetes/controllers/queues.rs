//! Jobs under Kueue, in rehearsal.

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox, repository};

const PAIR: &str = "[{name: gpu, count: 2, type: p6e-gb200.36xlarge, labels: {pool: a}}]";
const QUOTA: &str = "{cpu: 1, nvidia.com/gpu: 8, vpc.amazonaws.com/efa: 8, imex: 2}";
const MAPPING: &str = "device_classes: {compute-domain-default-channel.nvidia.com: imex}";
const CARRIERS: [&str; 2] = ["workload=trainjob", "workload=job"];

/// A cluster with the LocalQueue `gpus`, and a target that names it. `kueue` is its other keys.
fn site(nodes: &str, kueue: &str) -> Sandbox {
    let cluster = format!("cluster: 1\nnodes: {nodes}\nkueue: {{queues: [gpus], {kueue}}}\n");
    let sandbox = Sandbox::with_file("cluster.yaml", cluster);
    target(&sandbox, "queue = 'gpus'");
    sandbox
}

fn target(sandbox: &Sandbox, keys: &str) {
    sandbox.write(
        "flow.toml",
        format!("default_target = 'q'\n[targets.q]\n{keys}"),
    );
}

fn one_flavor(more: &str) -> String {
    format!("flavors: [{{name: plain, quota: {QUOTA}}}], {more}")
}

fn run(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    let fixed = ["run", "--rehearse", "cluster.yaml", "-o", "json"];
    sandbox.flow(&[&fixed, arguments].concat())
}

fn net_leg(sandbox: &Sandbox, carrier: &str) -> Ran {
    run(sandbox, &["nccl", "--only", "all-reduce", "--set", carrier])
}

fn seconds(ran: &Ran) -> f64 {
    ran.json()["cluster_time_s"].as_f64().unwrap()
}

/// Asserts a step's reason, and that its report holds each of `texts`.
#[track_caller]
fn because(ran: &Ran, path: &str, reason: &str, texts: &[&str]) {
    let step = ran.step(path);
    assert!(
        step["status"] == "error" && step["reason"] == reason,
        "{step:#}"
    );
    for text in texts {
        assert!(step.to_string().contains(text), "no {text:?} in {step:#}");
    }
}

#[test]
fn an_unmapped_device_class_ends_the_nvlink_leg_at_once_with_the_mapping() {
    let ran = run(&site(PAIR, &one_flavor("")), &["gb200-eks"]).exited(4);
    assert_eq!(ran.step("net")["status"], "pass");
    let mapping = "deviceClassMappings: [{name: nvidia.com/imex-channel, deviceClassNames: [compute-domain-default-channel.nvidia.com]}]";
    because(
        &ran,
        "nvls/launch",
        "queue_refused",
        &["is not mapped", mapping],
    );
    assert!(seconds(&ran) < 300.0);

    run(&site(PAIR, &one_flavor(MAPPING)), &["gb200-eks"]).exited(0);
}

#[test]
fn a_job_that_can_never_be_admitted_ends_at_once_with_kueues_words() {
    let no_efa = "flavors: [{name: plain, quota: {cpu: 1, nvidia.com/gpu: 8}}]".to_owned();
    let elsewhere = format!("flavors: [{{name: b, labels: {{pool: b}}, quota: {QUOTA}}}]");
    for carrier in CARRIERS {
        for (kueue, queue, texts) in [
            (
                &one_flavor(""),
                "nosuch",
                ["LocalQueue nosuch doesn't exist", "get localqueues"],
            ),
            (
                &no_efa,
                "gpus",
                ["efa unavailable in ClusterQueue", "coveredResources"],
            ),
            (
                &elsewhere,
                "gpus",
                ["flavor b doesn't match", "a flavor for these nodes"],
            ),
        ] {
            let sandbox = site(PAIR, kueue);
            target(&sandbox, &format!("queue = '{queue}'"));
            let ran = net_leg(&sandbox, carrier).exited(4);
            because(&ran, "all-reduce/launch", "queue_refused", &texts);
            assert!(seconds(&ran) < 120.0);
        }
    }
}

#[test]
fn a_full_queue_is_waited_for_beyond_the_timeout_and_named_if_that_is_in_vain() {
    let sandbox = site(PAIR, &one_flavor("busy_for: 50m"));
    for carrier in CARRIERS {
        target(&sandbox, "queue = 'gpus'");
        assert!(seconds(&net_leg(&sandbox, carrier).exited(0)) > 3000.0);

        target(&sandbox, "queue = 'gpus'\nqueue_timeout = '10m'");
        let ran = net_leg(&sandbox, carrier).exited(4);
        let texts = ["10m", "insufficient unused quota for nvidia.com/gpu"];
        because(&ran, "all-reduce/launch", "queue_timeout", &texts);
    }
}

#[test]
fn a_topology_aware_queue_admits_the_launcher() {
    let sandbox = site(
        PAIR,
        &one_flavor(&format!("topology_aware: true, {MAPPING}")),
    );
    let ran = run(&sandbox, &["gb200-eks"]).exited(0);
    assert!(!ran.stderr.contains("again"), "{}", ran.stderr);
}

#[test]
fn a_queue_without_cpu_admits_the_launcher_unless_it_is_topology_aware() {
    for cpu in ["", "cpu: 0, "] {
        let flavors = format!(
            "flavors: [{{name: plain, quota: {}}}]",
            QUOTA.replace("cpu: 1, ", cpu)
        );
        net_leg(&site(PAIR, &flavors), CARRIERS[0]).exited(0);

        let sandbox = site(PAIR, &format!("{flavors}, topology_aware: true"));
        let ran = net_leg(&sandbox, CARRIERS[0]).exited(4);
        because(
            &ran,
            "all-reduce/launch",
            "queue_refused",
            &["no TAS flavor", "quota of cpu"],
        );
    }
}

#[test]
fn the_flavor_of_the_chosen_nodes_is_taken_whatever_label_tells_it() {
    for other in [
        "nvidia.com/gpu.product: NVIDIA-H100",
        "pool: b",
        "ours-lack-this: x",
    ] {
        let flavors = format!(
            "flavors: [{{name: other, labels: {{{other}}}, quota: {QUOTA}}}, {{name: ours, labels: {{pool: a}}, quota: {QUOTA}}}]"
        );
        for carrier in CARRIERS {
            let ran = net_leg(&site(PAIR, &flavors), carrier).exited(0);
            assert!(!ran.stderr.contains("again"), "{}", ran.stderr);
        }
    }
}

#[test]
fn nodes_that_lie_in_two_flavors_are_told_to_run_apart() {
    let node = |pool| format!("{{name: {pool}, type: p5.48xlarge, labels: {{pool: {pool}}}}}");
    let quota = "{cpu: 1, nvidia.com/gpu: 16, vpc.amazonaws.com/efa: 64}";
    let flavor = |pool| format!("{{name: {pool}, labels: {{pool: {pool}}}, quota: {quota}}}");
    let sandbox = site(
        &format!("[{}, {}]", node("a"), node("b")),
        &format!("flavors: [{}, {}]", flavor("a"), flavor("b")),
    );
    for carrier in CARRIERS {
        let ran = net_leg(&sandbox, carrier).exited(4);
        because(
            &ran,
            "all-reduce/launch",
            "wrong_flavor",
            &["pool=a", "1 of its 2", "--selector"],
        );
    }
}

#[test]
fn a_preemption_is_not_blamed_on_a_node_even_if_the_job_is_admitted_again_at_once() {
    for busy in ["0s", "10m"] {
        let sandbox = site(
            PAIR,
            &one_flavor(&format!("preempt_after: 5s, busy_for: {busy}")),
        );
        for carrier in CARRIERS {
            let ran = net_leg(&sandbox, carrier).exited(4);
            let texts = ["Preempted to accommodate", "nothing of the hardware"];
            because(&ran, "all-reduce/launch", "preempted", &texts);
        }
    }
}

/// Four cliques, and quota for one at a time.
const CLIQUES: &str = "[{name: gpu, count: 8, type: p6e-gb200.36xlarge, nodes_per_clique: 2}]";

#[test]
fn no_jobs_time_in_the_queue_counts_against_the_timeout() {
    let sandbox = site(CLIQUES, &one_flavor(MAPPING));
    let playbook = std::fs::read_to_string(repository("workflows/gb200-eks.yaml")).unwrap();
    assert!(playbook.contains("timeout: 30m"));
    sandbox.write("w.yaml", playbook.replace("timeout: 30m", "timeout: 2m"));
    let ran = run(&sandbox, &["w.yaml", "--only", "nvls"]).exited(0);
    assert!(seconds(&ran) > 180.0, "{}", seconds(&ran));
}

#[test]
fn cliques_take_turns_in_a_queue_with_room_for_one() {
    let sandbox = site(CLIQUES, &one_flavor(MAPPING));
    for carrier in CARRIERS {
        let ran = run(&sandbox, &["nccl", "--only", "nvls", "--set", carrier]).exited(0);
        assert_eq!(ran.json()["coverage"]["tested"], 8, "{carrier}");
    }
}

#[test]
fn a_job_that_hangs_gives_its_quota_to_the_others() {
    let nodes = format!("{CLIQUES}\nfaults: [{{kind: hang, node: gpu-0}}]");
    let sandbox = site(&nodes, &one_flavor(MAPPING));
    let ran = run(&sandbox, &["gb200-eks", "--only", "nvls"]).exited(4);
    because(&ran, "nvls/launch", "hang", &[]);
    assert_eq!(ran.step("nvls/launch")["outputs"]["workers"], 6);
}

#[test]
fn a_plan_shows_the_owner_the_request_and_the_selector() {
    let sandbox = site(PAIR, &one_flavor(""));
    let plan = sandbox.flow(&[
        "plan",
        "gb200-eks",
        "--rehearse",
        "cluster.yaml",
        "-o",
        "json",
    ]);
    let launch = plan.exited(0).step("net/launch");
    let [.., runtime, trainjob] = launch["manifests"].as_array().unwrap().as_slice() else {
        panic!("{launch:#}");
    };
    let owners = trainjob["metadata"]["ownerReferences"].as_array().unwrap();
    assert_eq!(owners.len(), 1);
    assert_eq!(owners[0]["kind"], runtime["kind"]);
    assert_eq!(owners[0]["blockOwnerDeletion"], true);

    let roles = &runtime["spec"]["template"]["spec"]["replicatedJobs"];
    let pod = |role: usize| -> &Value { &roles[role]["template"]["spec"]["template"]["spec"] };
    assert_eq!(
        pod(1)["containers"][0]["resources"]["requests"]["cpu"],
        "100m"
    );
    for role in [0, 1] {
        assert_eq!(
            pod(role)["nodeSelector"]["nvidia.com/gpu.product"],
            "NVIDIA-GB200"
        );
    }
}
