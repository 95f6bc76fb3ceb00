//! A job as a TrainingRuntime and a TrainJob. Trainer adds the SSH keys and the host file.

use flow_kube_client::Kind;
use serde_json::{Value, json};

use super::Rendered;
use super::pods::{Blueprint, KEYS_PATH, mount_keys};

/// What a plan shows in place of the runtime's uid.
const NO_UID: &str = "00000000-0000-0000-0000-000000000000";

/// The label by which JobSet tells the launcher's pod from the workers'.
pub(super) const ROLE_LABEL: &str = "jobset.sigs.k8s.io/replicatedjob-name";
pub(super) const LAUNCHER: &str = "launcher";
const WORKERS: &str = "node";

pub(super) fn render(blueprint: &Blueprint<'_>) -> Rendered {
    let Blueprint {
        marks, job, name, ..
    } = blueprint;
    let worker = blueprint.worker(r#"exec "${sshd[@]}" -D -e"#, &[]);
    let launcher = blueprint.launcher(&blueprint.mpirun(&[]));
    // Kubernetes would otherwise run a failed benchmark again, and the second run might pass.
    let once = |pod: &Value| json!({"metadata": {"labels": marks.labels()}, "spec": {"backoffLimit": 0, "template": pod}});

    // All goes in the runtime: the TrainJob's field for overrides has a new name in each release.
    let runtime = json!({"spec": {
        "mlPolicy": {"mpi": {"numProcPerNode": job.ranks_per_node(), "sshAuthMountPath": KEYS_PATH}},
        "template": {"spec": {
            "successPolicy": {"operator": "All", "targetReplicatedJobs": [LAUNCHER]},
            "replicatedJobs": [
                {"name": WORKERS, "template": once(&worker)},
                {"name": LAUNCHER, "dependsOn": [{"name": WORKERS, "status": "Ready"}], "template": once(&launcher)},
            ],
        }},
    }});
    let trainjob = json!({"spec": {
        "runtimeRef": {"name": name, "kind": Kind::TRAINING_RUNTIME.name},
        "trainer": {"numNodes": job.hosts()},
    }});
    let mut templates = vec![worker, launcher];
    for template in &mut templates {
        mount_keys(
            template,
            &json!({"secretName": format!("{name}-mpi-ssh-auth")}),
        );
    }
    let object = |kind: Kind, body| (kind.clone(), marks.object(&kind, name, body));
    let (kind, mut trainjob) = object(Kind::TRAIN_JOB, &trainjob);
    // Trainer's webhook denies every update of a TrainJob whose runtime is gone, even the one by
    // which the garbage collector lets it go. So the runtime owns the TrainJob, and waits for it.
    trainjob["metadata"]["ownerReferences"] = json!([{
        "apiVersion": Kind::TRAINING_RUNTIME.api_version,
        "kind": Kind::TRAINING_RUNTIME.name,
        "name": name,
        "uid": NO_UID,
        "blockOwnerDeletion": true,
    }]);
    Rendered {
        objects: vec![object(Kind::TRAINING_RUNTIME, &runtime), (kind, trainjob)],
        templates,
        selector: format!("jobset.sigs.k8s.io/jobset-name={name}"),
    }
}
