//! Reads the objects that `k8s.apply` is given.

use flow_engine::{Files, Problem, Source};
use flow_kube_client::{Json, Kind, Object, merge_patch};
use serde_json::{Value, json};

use super::{Manifest, Params};

/// The objects, each with an `apiVersion`, a `kind` and a map as its `metadata`.
pub(super) fn read(params: &Params, files: &Files) -> Result<Vec<Value>, Problem> {
    let documents = match (&params.manifest, &params.file) {
        (Some(Manifest::One(object)), _) => vec![Value::Object(object.clone())],
        (Some(Manifest::Several(objects)), _) => {
            objects.iter().cloned().map(Value::Object).collect()
        }
        (None, Some(file)) => documents(&*Source::read(&files.path(file))?)?,
        (None, None) => Vec::new(),
    };
    let mut objects: Vec<Value> = documents.into_iter().flat_map(unpack).collect();
    objects.iter_mut().for_each(drop_unset);
    let invalid = |why: String| Err(Problem::error("invalid_manifest", why));
    if objects.is_empty() {
        return invalid("there is no object to create".to_owned());
    }
    for (object, number) in objects.iter().zip(1..) {
        if let Some(key) = ["apiVersion", "kind"]
            .iter()
            .find(|key| object[key].text().is_empty())
        {
            return invalid(format!("object {number} has no `{key}`"));
        }
        let metadata = &object["metadata"];
        let is_text = |key: &&str| metadata[key].is_null() || !metadata[key].text().is_empty();
        if !(metadata.is_object() || metadata.is_null())
            || !["name", "namespace"].iter().all(is_text)
        {
            return invalid(format!(
                "the `metadata` of object {number} must be a map, whose name and namespace are text"
            ));
        }
    }
    Ok(objects)
}

/// The documents of a file, without the empty ones.
fn documents(source: &Source) -> Result<Vec<Value>, Problem> {
    let mut documents = Object::documents(source.text()).map_err(|(line, why)| {
        Problem::error("invalid_file", format!("{}:{line}: {why}", source.name()))
    })?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// The objects in a document. The items of a list such as `SecretList` need not repeat their kind.
fn unpack(document: Value) -> Vec<Value> {
    if let Value::Array(items) = document {
        return items.into_iter().flat_map(unpack).collect();
    }
    let Some(kind) = (document["kind"].text().strip_suffix("List"))
        .filter(|kind| kind.is_empty() || document.get("items").is_some())
    else {
        return vec![document];
    };
    let typed = |item: &Value| {
        let mut item = item.clone();
        if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
            merge_patch(
                &mut item,
                &json!({"apiVersion": document["apiVersion"], "kind": kind}),
            );
        }
        unpack(item)
    };
    document["items"].items().iter().flat_map(typed).collect()
}

/// Drops what kubectl does before it creates an object: an empty name or namespace, and the
/// `resourceVersion` of one that was saved from a cluster.
fn drop_unset(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, value| match key.as_str() {
            "name" | "namespace" => *value != "",
            key => key != "resourceVersion",
        });
    }
}

fn plural(kind: &str) -> String {
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if kind == "endpoints" => kind.to_owned(),
        _ if kind.ends_with(['s', 'x']) => format!("{kind}es"),
        _ => format!("{kind}s"),
    }
}

/// An object's kind where no server can be asked: in a plan, and in a rehearsal.
pub(crate) fn assumed_kind(object: &Value) -> Kind {
    let name = object["kind"].text();
    let cluster_wide = [
        "Namespace",
        "Node",
        "PersistentVolume",
        "CustomResourceDefinition",
    ]
    .contains(&name)
        || name.starts_with("Cluster")
        || name.ends_with("Class")
        || name.ends_with("WebhookConfiguration");
    Kind {
        api_version: object["apiVersion"].text().to_owned().into(),
        name: name.to_owned().into(),
        plural: plural(&name.to_ascii_lowercase()).into(),
        namespaced: !cluster_wide,
    }
}
