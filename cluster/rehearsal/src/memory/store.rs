//! Objects, their versions and watches, finalizers, and garbage collection.

use std::collections::{BTreeMap, HashMap, VecDeque};

use flow_cluster::Selector;
use flow_kube_client::{Address, ApiError, Change, Changes, Json, Object, Query, merge_patch};
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use serde_json::{Value, json};

use crate::control::EPOCH;

/// How many past changes are kept for watches. A watch from an older version gets 410, as from a
/// real server.
const HISTORY: usize = 256;

/// Kind, namespace and name.
type Key = (String, String, String);

fn key(address: &Address) -> Key {
    (
        address.kind.name.to_string(),
        address.namespace.clone(),
        address.name.clone(),
    )
}

#[derive(Default)]
pub(super) struct Store {
    objects: BTreeMap<Key, Object>,
    /// The dependents of each object that exists, by its uid.
    dependents: HashMap<String, Vec<Address>>,
    version: usize,
    /// The latest changes, each with its kind. The last one made `version`.
    history: VecDeque<(String, Change)>,
    watches: Vec<(Filter, UnboundedSender<Change>)>,
}

struct Filter {
    kind: String,
    namespace: String,
    labels: Selector,
    fields: Selector,
}

impl Filter {
    fn new(query: &Query) -> Result<Self, ApiError> {
        let parse = |text: &str| {
            if text.is_empty() {
                Ok(Selector::default())
            } else {
                text.parse()
                    .map_err(|why: String| ApiError::refused(400, why))
            }
        };
        Ok(Self {
            kind: query.kind.name.to_string(),
            namespace: query.namespace.clone(),
            labels: parse(&query.labels)?,
            fields: parse(&query.fields)?,
        })
    }

    fn admits(&self, kind: &str, object: &Object) -> bool {
        kind == self.kind
            && (self.namespace.is_empty() || self.namespace == object.namespace())
            && self.labels.matches(|key| object.label(key))
            && self.fields.matches(|path| {
                path.split('.')
                    .fold(&**object, |value, key| &value[key])
                    .as_str()
            })
    }

    fn admits_change(&self, kind: &str, change: &Change) -> bool {
        matches!(change, Change::Put(object) | Change::Gone(object) if self.admits(kind, object))
    }
}

impl Store {
    pub(super) fn get(&self, address: &Address) -> Result<&Object, ApiError> {
        self.objects
            .get(&key(address))
            .ok_or_else(|| ApiError::refused(404, format!("{address} not found")))
    }

    pub(super) fn list(&self, query: &Query) -> Result<Value, ApiError> {
        let filter = Filter::new(query)?;
        let found = self
            .objects
            .iter()
            .filter(|((kind, ..), object)| filter.admits(kind, object));
        let mut list = json!({"metadata": {"resourceVersion": self.version.to_string()}});
        list["items"] = found.map(|(_, object)| Value::clone(object)).collect();
        Ok(list)
    }

    pub(super) fn watch(&mut self, query: &Query, version: &str) -> Result<Changes, ApiError> {
        let filter = Filter::new(query)?;
        let behind = self.version.saturating_sub(version.parse().unwrap_or(0));
        let seen = self
            .history
            .len()
            .checked_sub(behind)
            .ok_or_else(|| ApiError::refused(410, "too old resource version"))?;
        let missed: Vec<Change> = self
            .history
            .iter()
            .skip(seen)
            .filter(|(kind, change)| filter.admits_change(kind, change))
            .map(|(_, change)| change.clone())
            .collect();
        let (sender, changes) = unbounded();
        self.watches.retain(|(_, sender)| !sender.is_closed());
        self.watches.push((filter, sender));
        Ok(futures::stream::iter(missed).chain(changes).map(Ok).boxed())
    }

    pub(super) fn create(&mut self, address: &Address, object: &Value) -> Result<Value, ApiError> {
        if self.get(address).is_ok() {
            return Err(ApiError::refused(409, format!("{address} already exists")));
        }
        let uid = format!("00000000-0000-4000-8000-{:012}", self.version);
        let mut object = object.clone();
        merge_patch(&mut object, &json!({"metadata": {"uid": uid}}));
        self.dependents.insert(uid, Vec::new());
        let owners = object["metadata"]["ownerReferences"].items();
        let mut orphan = !owners.is_empty();
        for owner in owners {
            if let Some(dependents) = self.dependents.get_mut(owner["uid"].text()) {
                dependents.push(address.clone());
                orphan = false;
            }
        }
        let created = self.put(address, object);
        if orphan {
            self.delete(address)?;
        }
        Ok(created)
    }

    pub(super) fn patch(&mut self, address: &Address, patch: &Value) -> Result<Value, ApiError> {
        let old = self.get(address)?.clone();
        let mut new = Value::clone(&old);
        merge_patch(&mut new, patch);
        if new == *old {
            return Ok(new);
        }
        let patched = self.put(address, new);
        if old.is_terminating() {
            self.delete(address)?;
        }
        Ok(patched)
    }

    /// Removes an object and all that it owns, or marks it if finalizers hold it.
    pub(super) fn delete(&mut self, address: &Address) -> Result<(), ApiError> {
        let object = self.get(address)?.clone();
        if !object["metadata"]["finalizers"].items().is_empty() {
            if !object.is_terminating() {
                self.patch(address, &json!({"metadata": {"deletionTimestamp": EPOCH}}))?;
            }
            return Ok(());
        }
        self.objects.remove(&key(address));
        let last = self.versioned(Value::clone(&object));
        self.announce(address, Change::Gone(last));
        for dependent in self.dependents.remove(object.uid()).unwrap_or_default() {
            if self
                .get(&dependent)
                .is_ok_and(|dependent| dependent.is_owned_by(object.uid()))
            {
                self.delete(&dependent)?;
            }
        }
        Ok(())
    }

    fn put(&mut self, address: &Address, object: Value) -> Value {
        let object = self.versioned(object);
        self.objects.insert(key(address), object.clone());
        self.announce(address, Change::Put(object.clone()));
        Value::clone(&object)
    }

    fn versioned(&mut self, mut object: Value) -> Object {
        self.version += 1;
        merge_patch(
            &mut object,
            &json!({"metadata": {"resourceVersion": self.version.to_string()}}),
        );
        object.into()
    }

    fn announce(&mut self, address: &Address, change: Change) {
        let kind = &address.kind.name;
        self.watches.retain(|(filter, sender)| {
            !filter.admits_change(kind, &change) || sender.unbounded_send(change.clone()).is_ok()
        });
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back((kind.to_string(), change));
    }
}
