//! The storage that applied objects make, which the garbage collector would leave behind.

use flow_engine::text::some_of;
use flow_kube_client::{Api, Json, Kind, Object};
use serde_json::Value;

use crate::ObjectLabels;

const STORAGE_CLASS: Kind = Kind::global("storage.k8s.io/v1", "StorageClass", "storageclasses");
const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

/// Whether it is a StatefulSet whose claims `flow` removes: one that does not ask to keep them.
pub(super) fn has_claims_to_remove(object: &Value) -> bool {
    let spec = &object["spec"];
    object["kind"] == "StatefulSet"
        && !spec["volumeClaimTemplates"].items().is_empty()
        && spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] != "Retain"
}

/// Marks a StatefulSet's claim templates as the step's. The controller copies the marks to each
/// claim that it makes, and to none that it finds.
pub(super) fn mark_claims(marks: &ObjectLabels<'_>, object: &mut Value, is_anchored: bool) {
    if !has_claims_to_remove(object) {
        return;
    }
    // `whenDeleted: Delete` would also take the claims that were there before.
    let policy = object.pointer_mut("/spec/persistentVolumeClaimRetentionPolicy");
    if let Some(policy) = policy.and_then(Value::as_object_mut) {
        policy.shift_remove("whenDeleted");
    }
    let templates = object["spec"]["volumeClaimTemplates"].as_array_mut();
    for template in templates.into_iter().flatten() {
        marks.label(template);
        if is_anchored {
            marks.anchor(template);
        }
    }
}

/// Says what storage of these objects may outlast the run, because a manifest or the cluster asks
/// for that, or because an operator decides.
pub(super) async fn left_behind(api: &Api, objects: &[Value]) -> Option<String> {
    let (mut left, mut claims) = (Vec::new(), Vec::new());
    for object in objects {
        let mut templates = Vec::new();
        find_templates(&object["spec"], &mut templates);
        if object["kind"] == "PersistentVolumeClaim" {
            claims.push(object);
        } else if has_claims_to_remove(object) {
            claims.extend(templates);
        } else if !templates.is_empty() {
            left.push(format!("the volume claims of {}", super::listed([object])));
        }
    }
    if !claims.is_empty() {
        // Without the right to see them, the classes are the administrator's business.
        let classes = api
            .list(&STORAGE_CLASS.everywhere())
            .await
            .unwrap_or_default();
        let is_used = |class: &&Object| {
            claims
                .iter()
                .any(|claim| match claim["spec"]["storageClassName"].as_str() {
                    Some(name) => name == class.name(),
                    None => class["metadata"]["annotations"][DEFAULT_CLASS] == "true",
                })
        };
        let retaining = classes
            .iter()
            .filter(|class| class["reclaimPolicy"] == "Retain");
        left.extend(retaining.filter(is_used).map(|class| {
            format!(
                "the volumes of the StorageClass {}, which retains them",
                class.name()
            )
        }));
    }
    (!left.is_empty()).then(|| format!("`flow` will not remove {}", some_of(left, 4)))
}

/// Operators such as Prometheus's take claim templates under the same keys, at any depth.
fn find_templates<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    for item in value.items() {
        find_templates(item, found);
    }
    for (key, inner) in value.entries() {
        match key {
            "volumeClaimTemplates" => found.extend(inner.items()),
            "volumeClaimTemplate" => found.push(inner),
            // Such a claim belongs to its pod.
            "ephemeral" => {}
            _ => find_templates(inner, found),
        }
    }
}
