//! Mounts the writable volume of a task or a job.

use flow_cluster::{VolumeSource, overlay};
use serde_json::{Value, json};

const NAME: &str = "flow-volume";

/// Mounts the volume in one container of a pod.
pub(crate) fn mount(pod: &mut Value, container: &str, source: VolumeSource<'_>) {
    let volume = match source {
        // The folder must exist. If the kubelet created it, a mistyped path would test the wrong disk.
        VolumeSource::Host(folder) => {
            json!({"name": NAME, "hostPath": {"path": folder, "type": "Directory"}})
        }
        VolumeSource::Claim(claim) => {
            json!({"name": NAME, "persistentVolumeClaim": {"claimName": claim}})
        }
    };
    let mount = json!({"name": NAME, "mountPath": source.path()});
    let containers = json!([{"name": container, "volumeMounts": [mount]}]);
    overlay(
        pod,
        &json!({"spec": {"containers": containers, "volumes": [volume]}}),
    );
}
