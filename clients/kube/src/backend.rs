//! The layer under [`Api`](crate::Api), which makes a single try at a request.

use std::fmt;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ApiError, Kind, Object};

/// Something that answers as an API server does. It neither retries nor times out.
pub trait Backend: Send + Sync {
    /// Makes a request, and gives the body of the answer.
    fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Result<Value, ApiError>>;

    /// Streams the changes after `version`. The stream may end, fail or go silent at any time.
    fn watch<'a>(
        &'a self,
        query: &'a Query,
        version: &'a str,
    ) -> BoxFuture<'a, Result<Changes, ApiError>>;

    /// Streams a container's log from the start of its newest file.
    fn log<'a>(
        &'a self,
        pod: &'a Address,
        container: &'a str,
        follow: bool,
    ) -> BoxFuture<'a, Result<Bytes, ApiError>>;
}

/// The events of one watch.
pub type Changes = BoxStream<'static, Result<Change, ApiError>>;

/// The pieces of a log, cut anywhere.
pub type Bytes = BoxStream<'static, Result<Vec<u8>, ApiError>>;

/// A request with one answer.
#[derive(Clone, Copy, Debug)]
pub enum Call<'a> {
    /// Lists the kinds of an API version or, given none, the API groups.
    Discover(&'a str),
    /// Reads an object.
    Get(&'a Address),
    /// Reads the page that a `continue` token names; the first page if it is empty.
    List(&'a Query, &'a str),
    /// Creates an object, refusing unknown fields.
    Create(&'a Address, &'a Value),
    /// Admits an object as `Create` would, but stores nothing.
    DryRun(&'a Address, &'a Value),
    /// Applies a merge patch.
    Patch(&'a Address, &'a Value),
    /// Applies a merge patch to the `status` subresource.
    PatchStatus(&'a Address, &'a Value),
    /// Starts to delete an object.
    Delete(&'a Address, Deletion<'a>),
}

/// How to delete. Dependents always go too: by default a Job's would be orphaned.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deletion<'a> {
    /// Deletes only the object with this uid, not a later one of the same name.
    pub uid: Option<&'a str>,
    /// Keeps the object until its dependents are gone.
    pub foreground: bool,
    /// Skips a pod's grace period, as a kubelet does once the containers have stopped.
    pub at_once: bool,
}

/// One event of a watch.
#[derive(Clone, Debug)]
pub enum Change {
    /// The object was made or changed.
    Put(Object),
    /// The object is gone; this was its last state.
    Gone(Object),
    /// Nothing changed up to this object's version.
    Bookmark(Object),
}

/// Where one object is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// Its kind.
    pub kind: Kind,
    /// Its namespace; empty for a cluster-wide kind.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind.name, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind.name, self.name),
        }
    }
}

/// Some objects of one kind.
#[derive(Clone, Debug)]
pub struct Query {
    /// Their kind.
    pub kind: Kind,
    /// Their namespace; empty for all.
    pub namespace: String,
    /// A label selector, or empty.
    pub labels: String,
    /// A field selector, or empty.
    pub fields: String,
}

impl Query {
    /// Only those that match a label selector.
    #[must_use]
    pub fn labelled(self, labels: impl Into<String>) -> Self {
        Self {
            labels: labels.into(),
            ..self
        }
    }

    /// Only those that match a field selector.
    #[must_use]
    pub fn with_fields(self, fields: impl Into<String>) -> Self {
        Self {
            fields: fields.into(),
            ..self
        }
    }
}

impl Kind {
    /// The object of this kind with this name.
    pub fn at(&self, namespace: &str, name: &str) -> Address {
        let namespace = if self.namespaced { namespace } else { "" };
        Address {
            kind: self.clone(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Where an object of this kind is.
    pub fn of(&self, object: &Object) -> Address {
        self.at(object.namespace(), object.name())
    }

    /// The objects of this kind in a namespace.
    pub fn within(&self, namespace: &str) -> Query {
        Query {
            kind: self.clone(),
            namespace: namespace.to_owned(),
            labels: String::new(),
            fields: String::new(),
        }
    }

    /// All objects of this kind.
    pub fn everywhere(&self) -> Query {
        self.within("")
    }
}

impl Address {
    /// The query that finds just this object, so that it can be watched.
    pub fn query(&self) -> Query {
        self.kind
            .within(&self.namespace)
            .with_fields(format!("metadata.name={}", self.name))
    }
}
