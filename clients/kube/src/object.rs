//! Reading objects without a Rust type for each kind.

mod secret;
mod yaml;

use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

/// Lenient readers for JSON, where an absent field reads as empty.
pub trait Json {
    /// The string, or `""`.
    fn text(&self) -> &str;
    /// The items of a list, or none.
    fn items(&self) -> &[Value];
    /// The entries of a map, or none.
    fn entries(&self) -> impl Iterator<Item = (&str, &Value)>;
    /// Appends to a list, which is made if it is absent.
    fn append(&mut self, item: Value);
    /// Takes the contents out of every Secret in it, at any depth, and gives them: as they were
    /// written, and with base64 added or undone.
    fn take_secrets(&mut self) -> Vec<String>;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.as_str(), value))
    }

    fn append(&mut self, item: Value) {
        match self {
            Value::Array(items) => items.push(item),
            other => *other = Value::Array(vec![item]),
        }
    }

    fn take_secrets(&mut self) -> Vec<String> {
        let mut contents = Vec::new();
        secret::take(self, false, &mut contents);
        contents
    }
}

/// An object as the server last showed it. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Object(Arc<Indexed>);

/// An object with a copy of its most used fields. Callers read these for thousands of pods after
/// every change, and finding one in the JSON takes two hash lookups.
#[derive(Debug, PartialEq)]
struct Indexed {
    name: String,
    uid: String,
    owners: Vec<String>,
    is_terminating: bool,
    phase: String,
    node: String,
    value: Value,
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        let (metadata, text) = (&value["metadata"], |field: &Value| field.text().to_owned());
        let owners = metadata["ownerReferences"].items().iter();
        Self(Arc::new(Indexed {
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            owners: owners.map(|owner| text(&owner["uid"])).collect(),
            is_terminating: !metadata["deletionTimestamp"].is_null(),
            phase: text(&value["status"]["phase"]),
            node: text(&value["spec"]["nodeName"]),
            value,
        }))
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0.value
    }
}

impl Object {
    /// The documents of a manifest file, read as kubectl reads them. A mistake comes with its line,
    /// and never quotes a value, which could be a Secret's.
    pub fn documents(text: &str) -> Result<Vec<Value>, (u64, String)> {
        // kubectl also takes JSON objects that follow each other with nothing between them.
        let json = serde_json::Deserializer::from_str(text).into_iter();
        json.collect::<Result<_, _>>()
            .or_else(|_| yaml::documents(text))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its namespace; empty if it has none.
    pub fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    /// The id that distinguishes it from an earlier object of the same name.
    pub fn uid(&self) -> &str {
        &self.0.uid
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    /// Whether it was deleted, and only waits for finalizers or its containers.
    pub fn is_terminating(&self) -> bool {
        self.0.is_terminating
    }

    /// The uids of the objects that own it.
    pub fn owners(&self) -> impl Iterator<Item = &str> {
        self.0.owners.iter().map(String::as_str)
    }

    /// Whether the object with this uid owns it.
    pub fn is_owned_by(&self, uid: &str) -> bool {
        self.owners().any(|owner| owner == uid)
    }

    /// The condition of this type, whatever its status.
    pub fn condition(&self, name: &str) -> Option<&Value> {
        self["status"]["conditions"]
            .items()
            .iter()
            .find(|condition| condition["type"] == name)
    }

    /// The condition of this type, if it is `True`.
    pub fn holds(&self, name: &str) -> Option<&Value> {
        self.condition(name)
            .filter(|condition| condition["status"] == "True")
    }

    /// A pod's phase.
    pub fn phase(&self) -> &str {
        &self.0.phase
    }

    /// The node that a pod is bound to; empty before it is scheduled.
    pub fn node(&self) -> &str {
        &self.0.node
    }

    /// Whether a pod has ended, well or badly.
    pub fn has_ended(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    /// How many of an extended resource a pod holds.
    pub fn requested(&self, resource: &str) -> u64 {
        let of = |container: &Value| {
            let amount =
                |side: &str| crate::whole_quantity(&container["resources"][side][resource]);
            amount("limits").or_else(|| amount("requests")).unwrap_or(0)
        };
        let main = self["spec"]["containers"].items().iter().map(of).sum();
        self["spec"]["initContainers"]
            .items()
            .iter()
            .map(of)
            .fold(main, u64::max)
    }
}
