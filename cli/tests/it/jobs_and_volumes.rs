//! `cluster.job`, and the writable volume of a task or a job, rehearsed on both schedulers.

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox};

const SCHEDULERS: [&str; 2] = ["kubernetes", "slurm"];
const THREE: &str = "nodes: [{name: n, count: 3, type: p6e-gb200.36xlarge}]";

/// Runs a command of `flow` on a workflow whose step `own` follows `cluster.nodes`.
fn flow(command: &str, scheduler: &str, cluster: &str, uses: &str, with: &Value) -> Ran {
    let own = json!({"needs": "nodes", "uses": uses, "with": with});
    let steps = json!({"nodes": {"uses": "cluster.nodes"}, "own": own});
    let workflow = json!({"flow": 1, "name": "w", "steps": steps});
    let sandbox = Sandbox::with_file("w.yaml", workflow.to_string());
    sandbox.write(
        "c.yaml",
        format!("cluster: 1\nscheduler: {scheduler}\n{cluster}\n"),
    );
    sandbox.flow(&[command, "w.yaml", "--rehearse", "c.yaml", "-o", "json"])
}

fn job(scheduler: &str, cluster: &str, with: &Value) -> Ran {
    flow("run", scheduler, cluster, "cluster.job", with)
}

fn plan(scheduler: &str, uses: &str, with: &Value) -> Value {
    flow("plan", scheduler, THREE, uses, with)
        .exited(0)
        .step("own")
}

fn manifest(step: &Value, kind: &str) -> Value {
    let mut manifests = step["manifests"].as_array().unwrap().iter();
    manifests
        .rfind(|manifest| manifest["kind"] == kind)
        .unwrap()
        .clone()
}

#[test]
fn a_job_has_one_rank_for_each_gpu_or_for_each_node() {
    for scheduler in SCHEDULERS {
        for (ranks, workload, want) in [("per_gpu", "trainjob", 12), ("per_node", "job", 3)] {
            let with = json!({"argv": ["./mine"], "ranks": ranks, "workload": workload, "rehearsal": "loss 0.5"});
            let ran = job(scheduler, THREE, &with).exited(0);
            let (report, result) = (ran.json(), &ran.step("own")["outputs"]["jobs"][0]);
            assert_eq!(
                (&result["ranks"], &result["output"]),
                (&json!(want), &json!("loss 0.5\n"))
            );
            assert_eq!(report["roster"]["good"], json!(["n-0", "n-1", "n-2"]));
            assert_eq!(
                (&report["simulated"], &report["cleanup"]),
                (&json!(true), &json!("clean"))
            );
        }
    }
}

#[test]
fn a_rehearsal_passes_no_job_that_it_does_not_know_or_cannot_start() {
    for scheduler in SCHEDULERS {
        let ran = job(scheduler, THREE, &json!({"script": "true"})).exited(3);
        assert_eq!(ran.step("own")["reason"], "not_rehearsed");
        assert_eq!(ran.json()["roster"]["good"], json!([]));

        let cluster = format!("{THREE}\nfaults: [{{kind: image_pull, node: n-1}}]");
        let with = json!({"script": "true", "image": "registry.example/own:1", "rehearsal": "ok"});
        let ran = job(scheduler, &cluster, &with).exited(4);
        assert_eq!(ran.step("own")["reason"], "image_pull");
        let report = ran.json();
        assert_eq!(
            [&report["roster"]["good"], &report["roster"]["bad"]],
            [&json!([]); 2]
        );
        assert_eq!(report["cleanup"], "clean");
    }
}

#[test]
fn each_type_of_node_gets_a_job_and_a_node_without_a_partner_is_untested() {
    let cluster = "nodes: [{name: a, count: 2, type: p5.48xlarge}, {name: b, count: 2, type: p6-b200.48xlarge}, {name: c, count: 1, type: p6e-gb200.36xlarge}]";
    let ran = job(
        "kubernetes",
        cluster,
        &json!({"script": "true", "rehearsal": ""}),
    )
    .exited(3);
    let outputs = &ran.step("own")["outputs"];
    assert_eq!(outputs["jobs"].as_array().unwrap().len(), 2);
    assert_eq!(outputs["good"], json!(["a-0", "a-1", "b-0", "b-1"]));
    assert_eq!(
        ran.json()["coverage"]["untested"][0]["reason"],
        "alone_of_its_type"
    );
}

#[test]
fn a_node_that_lacks_a_gpu_fails_and_the_job_runs_on_the_others() {
    let cluster = format!("{THREE}\nfaults: [{{kind: gpu_missing, node: n-1}}]");
    let ran = job(
        "kubernetes",
        &cluster,
        &json!({"script": "true", "rehearsal": ""}),
    )
    .exited(1);
    let roster = &ran.json()["roster"];
    assert_eq!(
        (&roster["good"], &roster["bad"]),
        (&json!(["n-0", "n-2"]), &json!(["n-1"]))
    );
}

#[test]
fn a_job_over_nvlink_has_a_compute_domain_and_the_rights_for_it() {
    let with = json!({"script": "true", "variant": "nvls", "image": "registry.example/own:1", "rehearsal": ""});
    job("kubernetes", THREE, &with).exited(0);
    let domain = manifest(&plan("kubernetes", "cluster.job", &with), "ComputeDomain");
    assert_eq!(domain["spec"]["numNodes"], 0);
    let review = |command| flow(command, "kubernetes", THREE, "cluster.job", &with).exited(0);
    review("rbac")
        .says("computedomains")
        .says("trainjobs")
        .says("pods/log");
    let images = review("images").json();
    let names: Vec<&Value> = images["images"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| &one["image"])
        .collect();
    assert_eq!(
        names,
        ["docker.io/library/busybox:1.37", "registry.example/own:1"]
    );
}

#[test]
fn a_mistake_in_a_job_or_a_volume_starts_nothing() {
    for (uses, with, complaint) in [
        ("cluster.job", json!({}), "needs `argv` or `script`"),
        ("cluster.job", json!({"argv": []}), "names no program"),
        (
            "cluster.job",
            json!({"script": "true", "env": {"A-B": 1}}),
            "cannot name an environment variable",
        ),
        (
            "cluster.job",
            json!({"script": "true", "volume": {"host": "scratch"}}),
            "not an absolute path",
        ),
        (
            "cluster.run",
            json!({"script": "true", "volume": {"host": "/a", "claim": "b"}}),
            "either `host` or `claim`",
        ),
    ] {
        flow("run", "kubernetes", THREE, uses, &with)
            .exited(2)
            .says(complaint);
    }
}

#[test]
fn a_volume_is_mounted_writable_and_named_in_the_environment() {
    let folder =
        json!({"name": "flow-volume", "hostPath": {"path": "/scratch", "type": "Directory"}});
    let claim = json!({"name": "flow-volume", "persistentVolumeClaim": {"claimName": "data"}});
    for (volume, source, path) in [
        (json!({"host": "/scratch/"}), folder, "/scratch"),
        (json!({"claim": "data"}), claim, "/volume"),
    ] {
        let with = json!({"script": "touch \"$FLOW_VOLUME/x\"", "volume": volume, "rehearsal": ""});
        let task = manifest(&plan("kubernetes", "cluster.run", &with), "Pod");
        let mut as_job = with.clone();
        as_job["workload"] = json!("job");
        let worker = manifest(&plan("kubernetes", "cluster.job", &as_job), "Job");
        for spec in [&task["spec"], &worker["spec"]["template"]["spec"]] {
            let mounts = spec["containers"][0]["volumeMounts"].as_array().unwrap();
            assert!(
                spec["volumes"].as_array().unwrap().contains(&source),
                "{spec:#}"
            );
            assert!(
                mounts.contains(&json!({"name": "flow-volume", "mountPath": path})),
                "{spec:#}"
            );
        }
        assert_eq!(
            task["spec"]["containers"][0]["env"],
            json!([{"name": "FLOW_VOLUME", "value": path}])
        );
        assert!(
            worker
                .to_string()
                .contains(&format!(r#""-x","FLOW_VOLUME={path}""#))
        );
        // Only the scheduler binds a claim that waits for its first consumer.
        assert_eq!(task["spec"]["nodeName"].is_null(), path == "/volume");
        flow("run", "kubernetes", THREE, "cluster.run", &with).exited(0);
    }
}

#[test]
fn a_container_on_slurm_gets_the_folder() {
    for (image, flag) in [
        ("own:1", "--container-mounts=/scratch:/scratch"),
        ("/own.sif", "--bind=/scratch:/scratch"),
    ] {
        let with = json!({"script": "true", "image": image, "volume": {"host": "/scratch"}, "rehearsal": ""});
        for uses in ["cluster.run", "cluster.job"] {
            let actions = plan("slurm", uses, &with)["actions"].to_string();
            assert!(actions.contains(flag), "{actions}");
            flow("run", "slurm", THREE, uses, &with).exited(0);
        }
    }
}

#[test]
fn a_claim_that_cannot_be_used_is_unsupported_and_blames_no_node() {
    let with = json!({"script": "true", "volume": {"claim": "data"}, "rehearsal": ""});
    let mut on_host = with.clone();
    on_host["host"] = json!(true);
    for (scheduler, uses, with, reason) in [
        ("slurm", "cluster.run", &with, "no_claims"),
        ("slurm", "cluster.job", &with, "no_claims"),
        ("kubernetes", "cluster.run", &on_host, "claim_on_host"),
    ] {
        let ran = flow("run", scheduler, THREE, uses, with).exited(3);
        assert_eq!(ran.step("own")["reason"], reason);
        assert_eq!(ran.json()["roster"]["bad"], json!([]));
    }
}
