//! Kubeflow Trainer: turns a TrainJob and its runtime into a JobSet, with SSH keys and a host file.

use std::collections::HashSet;

use flow_kube_client::{Api, ApiError, Json, Kind, Mirror, Object, merge_patch};
use serde_json::{Value, json};

use super::Webhooks;
use crate::control::{Controller, child, condition, ensure, update_status, warn};

#[derive(Default)]
pub(super) struct Trainer {
    /// The uids of the deleted TrainJobs whose children were made again.
    made_again: HashSet<String>,
}

impl Controller for Trainer {
    const KINDS: &'static [Kind] = &[Kind::TRAIN_JOB, Kind::TRAINING_RUNTIME, Kind::JOB_SET];

    async fn reconcile(&mut self, api: &Api, seen: &[Mirror]) -> Result<(), ApiError> {
        let is_over = |job: &Object| job.holds("Complete").or(job.holds("Failed")).is_some();
        for job in seen[0].objects() {
            let set = seen[2].get(job.name());
            let is_suspended = job["spec"]["suspend"] == true;
            let is_stale =
                !is_over(job) && set.is_none_or(|set| set["spec"]["suspend"] != is_suspended);
            // Trainer does not check whether a TrainJob is being deleted, so it can recreate
            // children that the garbage collector has just removed. The stand-in does that once for
            // each TrainJob.
            let is_due =
                is_stale && (!job.is_terminating() || self.made_again.insert(job.uid().to_owned()));
            if is_due && let Err(error) = apply_children(api, job, set, &seen[1]).await {
                let message = format!("TrainJob resources reconciliation failed: {error}");
                let reason = "TrainJobResourcesCreationFailed";
                warn(api, &Kind::TRAIN_JOB, job, reason, &message).await?;
            }
            if let Some(set) = set {
                update_status(api, &Kind::TRAIN_JOB, job, status(job, set)).await?;
            }
        }
        Ok(())
    }
}

fn status(job: &Object, set: &Object) -> Value {
    let mut status = json!({"jobsStatus": set["status"]["replicatedJobsStatus"]});
    let mut add = |condition| status["conditions"].append(condition);
    if job["spec"]["suspend"] == true {
        add(condition(
            "Suspended",
            true,
            "Suspended",
            "TrainJob is suspended",
        ));
    } else if job.condition("Suspended").is_some() {
        add(condition(
            "Suspended",
            false,
            "Resumed",
            "TrainJob is resumed",
        ));
    }
    for (theirs, ours) in [("Completed", "Complete"), ("Failed", "Failed")] {
        if let Some(end) = set.holds(theirs) {
            add(condition(
                ours,
                true,
                end["reason"].text(),
                end["message"].text(),
            ));
        }
    }
    status
}

/// How many pods a TrainJob has for one of its runtime's replicated jobs.
pub(super) fn pod_count(job: &Object, role: &Value) -> u64 {
    let workers = job["spec"]["trainer"]["numNodes"].as_u64();
    workers.filter(|_| role["name"] != "launcher").unwrap_or(1)
}

/// Trainer works from a copy of the runtime, which it makes first.
async fn snapshot(api: &Api, job: &Object, runtimes: &Mirror) -> Result<Option<Value>, ApiError> {
    let name = format!("{}-runtime-snapshot", job.name());
    if let Some(copy) = (api.get(&Kind::CONFIG_MAP.at(job.namespace(), &name))).await? {
        return Ok(copy["data"]["runtime"].text().parse().ok());
    }
    let Some(runtime) = runtimes.get(&Webhooks::runtime_of(job).name) else {
        return Ok(None);
    };
    let body = json!({"data": {"runtime": runtime.to_string()}});
    let copy = child(&Kind::TRAIN_JOB, job, &Kind::CONFIG_MAP, &name, &body);
    ensure(api, &Kind::CONFIG_MAP, &copy).await?;
    Ok(Some(Value::clone(runtime)))
}

async fn apply_children(
    api: &Api,
    job: &Object,
    set: Option<&Object>,
    runtimes: &Mirror,
) -> Result<(), ApiError> {
    let Some(runtime) = snapshot(api, job, runtimes).await? else {
        return Ok(());
    };
    let (name, policy) = (job.name(), &runtime["spec"]["mlPolicy"]["mpi"]);
    let mut spec = runtime["spec"]["template"]["spec"].clone();
    spec["suspend"] = json!(job["spec"]["suspend"] == true);
    for role in spec["replicatedJobs"].as_array_mut().into_iter().flatten() {
        fill_in(role, job, policy);
    }
    if let Some(set) = set {
        let patch = json!({"spec": spec});
        return api.patch(&Kind::JOB_SET.of(set), &patch).await.map(drop);
    }

    let slots = &policy["numProcPerNode"];
    let hosts: Vec<String> = (0..pod_count(job, &Value::Null))
        .map(|index| format!("{name}-node-0-{index}.{name} slots={slots}\n"))
        .collect();
    // The keys are the word `none` in base64: no pod of a stand-in uses them.
    let secret = json!({"type": "kubernetes.io/ssh-auth", "immutable": true, "data": {"ssh-privatekey": "bm9uZQ==", "ssh-publickey": "bm9uZQ=="}});
    let hostfile = json!({"data": {"hostfile": hosts.concat()}});
    for (kind, suffix, body) in [
        (Kind::SECRET, "-mpi-ssh-auth", secret),
        (Kind::CONFIG_MAP, "-mpi-hostfile", hostfile),
        (Kind::JOB_SET, "", json!({"spec": spec})),
    ] {
        let name = format!("{name}{suffix}");
        let object = child(&Kind::TRAIN_JOB, job, &kind, &name, &body);
        ensure(api, &kind, &object).await?;
    }
    Ok(())
}

/// Adds to a replicated job what the TrainJob's patches and Trainer's MPI plugin give it.
fn fill_in(role: &mut Value, job: &Object, policy: &Value) {
    let patches = job["spec"]["runtimePatches"].items().iter();
    for patch in patches.flat_map(|patch| {
        patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"].items()
    }) {
        if patch["name"] == role["name"] {
            merge_patch(role, patch);
        }
    }
    let (count, is_launcher) = (pod_count(job, role), role["name"] == "launcher");
    let spec = &mut role["template"]["spec"];
    merge_patch(spec, &json!({"parallelism": count, "completions": count}));

    let (name, pod) = (job.name(), &mut spec["template"]["spec"]);
    let file = |key, path, mode: u32| json!({"key": key, "path": path, "mode": mode});
    let keys = json!({
        "secretName": format!("{name}-mpi-ssh-auth"),
        "defaultMode": 0o400,
        "items": [
            file("ssh-privatekey", "id_rsa", 0o640),
            file("ssh-publickey", "id_rsa.pub", 0o644),
            file("ssh-publickey", "authorized_keys", 0o644),
        ],
    });
    let path = policy["sshAuthMountPath"].as_str().unwrap_or("/root/.ssh");
    mount(pod, &json!({"name": "mpi-ssh-auth", "secret": keys}), path);
    if !is_launcher {
        return;
    }
    let hosts = json!({"name": format!("{name}-mpi-hostfile"), "items": [file("hostfile", "hostfile", 0o444)]});
    mount(
        pod,
        &json!({"name": "mpi-hostfile", "configMap": hosts}),
        "/etc/mpi",
    );
    let slots = policy["numProcPerNode"].to_string();
    for (name, value) in [
        ("OMPI_MCA_orte_default_hostfile", "/etc/mpi/hostfile"),
        ("OMPI_MCA_orte_keep_fqdn_hostnames", "true"),
        ("OMPI_MCA_orte_set_default_slots", &slots),
        ("OMPI_MCA_plm_rsh_args", "-o ConnectionAttempts=10"),
    ] {
        add_to_main(pod, "env", &json!({"name": name, "value": value}));
    }
}

fn mount(pod: &mut Value, volume: &Value, path: &str) {
    pod["volumes"].append(volume.clone());
    let mount = json!({"name": volume["name"], "mountPath": path});
    add_to_main(pod, "volumeMounts", &mount);
}

/// Appends to a list of the container that Trainer takes for the main one.
fn add_to_main(pod: &mut Value, list: &str, item: &Value) {
    let containers = pod["containers"].as_array_mut().into_iter().flatten();
    for container in containers.filter(|container| container["name"] == "node") {
        container[list].append(item.clone());
    }
}
