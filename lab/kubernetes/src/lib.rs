//! A real Kubernetes control plane on loopback, with stand-ins for what needs GPUs or containers.
//!
//! Validation, RBAC, Pod Security, scheduling, claims, Jobs, watches and garbage collection are
//! real. The kubelets, Trainer, JobSet, Kueue and the DRA driver are those of `flow-rehearsal`,
//! and the API server calls their admission webhooks over HTTPS.

#![expect(
    clippy::unwrap_used,
    clippy::missing_panics_doc,
    reason = "a broken lab fails its test"
)]

mod admission;
mod control_plane;
mod kubelet;
mod lab;
mod ran;

use std::path::{Path, PathBuf};

pub use control_plane::ControlPlane;
pub use flow_rehearsal::Recording;
pub use kubelet::LogFault;
pub use lab::{Lab, Options};
pub use ran::{Ran, Running, eventually};

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// A path in the reference data beside the repository.
pub fn shared(path: &str) -> PathBuf {
    repository("../shared").join(path)
}
