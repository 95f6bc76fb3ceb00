//! Things made outside `flow`, which must be removed whatever happens.

use std::fmt::Display;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Problem;

/// How long a thing lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    /// Until the step that made it ends.
    Step,
    /// Until the group that holds the step ends.
    Group,
    /// Until the run ends, after everything else.
    Run,
}

/// Removes one kind of thing, in the process that made it or in a later one.
pub trait Remover: 'static {
    /// Names the kind in the journal. Like the fields of `Resource`, it is a stored format.
    const KIND: &'static str;

    /// How long `remove` may take before the thing is reported as leaked.
    const DEADLINE: Duration = Duration::from_mins(3);

    /// Whether a step that `flow resume` restarts can reuse the existing resource. If not, the
    /// resource is removed first.
    const REATTACH: bool = false;

    /// Whether the resource could outlive a power cut on this machine. If so, its journal record is
    /// synced before it is created.
    const DURABLE: bool = true;

    /// Whether removing it takes real time on this machine, even in a rehearsal.
    const LOCAL: bool = false;

    /// Everything that a later process needs to find the resource. Its `Display` is the name shown
    /// to users.
    type Resource: Serialize + DeserializeOwned + Display;

    /// Removes it and waits until it is gone. It may never have been made, or be gone already.
    fn remove(&self, resource: &Self::Resource) -> impl Future<Output = Result<(), String>>;

    /// Called in place of `remove` under `--keep`, such as to lengthen a lease.
    fn keep(&self, _resource: &Self::Resource) -> impl Future<Output = Result<Kept, String>> {
        async { Ok(Kept::Yes) }
    }

    /// Whether it is still there, asked by `flow resume`. A group that lost something runs again.
    fn exists(&self, _resource: &Self::Resource) -> impl Future<Output = Result<bool, String>> {
        async { Ok(true) }
    }

    /// Checks whether something else has already removed the resource. It is called just before
    /// removal, when the owning group or run has finished its work. A problem keeps that group from
    /// passing.
    fn taken(&self, _resource: &Self::Resource) -> impl Future<Output = Option<Problem>> {
        async { None }
    }
}

/// A remover's answer to `--keep`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    /// It stays, for `flow clean`.
    Yes,
    /// This cannot be kept, so the engine removes it as usual.
    No,
}
