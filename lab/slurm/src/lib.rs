//! Real Slurm for tests: slurmctld, slurmd, slurmdbd and sshd on a private network.
//!
//! It needs root, and what `lab/slurm/install` installs. Memory is enforced by polling, since the
//! host's cgroups are left alone. The GPUs exist only in Slurm's configuration.

#![expect(
    clippy::missing_panics_doc,
    reason = "a lab that cannot start fails the test"
)]

mod cluster;
mod folder;
mod guest;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use cluster::{Accounting, Cluster, Site};
pub use folder::{Folder, Ran};
pub use guest::Guest;

/// The `flow` under test, named by `FLOW_BIN`.
pub fn flow_binary() -> PathBuf {
    std::env::var_os("FLOW_BIN")
        .expect("FLOW_BIN names the flow binary")
        .into()
}

/// A file of `lab/slurm/scripts`.
pub fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("scripts")
        .join(name)
}

/// Asks twice a second until `check` gives something, and fails the test after three minutes.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_mins(3);
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(500));
    }
}
