//! Ends a run's jobs when its `flow` has been gone for too long.
//!
//! Slurm cannot do that for an ordinary user, who may not move a job's deadline or raise its time
//! limit. A second job cannot do the cancelling, because it would wait for the very nodes that it
//! is meant to free. Code inside the job does not run while the job is pending. So a small shell
//! process waits on the login node, and cancels the jobs unless a file there changes in time. The
//! file is in a folder that all login nodes share, because each ssh call may reach a different one.

use std::path::Path;
use std::time::Duration;

use crate::{Command, Error, Slurm};

/// A long lease is renewed this often, so that an outage may last nearly all of it.
const LONGEST_PERIOD: Duration = Duration::from_mins(1);
/// A renewal may take its whole period, and at least this long: a login can be slow.
const SHORTEST_LIMIT: Duration = Duration::from_secs(20);

/// The lease on all jobs that carry one token.
#[derive(Clone, Debug)]
pub struct Lease {
    slurm: Slurm,
    env: Vec<(&'static str, String)>,
}

/// What a renewal found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    /// No job has been cancelled for lack of a renewal.
    Good,
    /// The lease had run out, and its jobs were cancelled.
    Expired,
}

impl Lease {
    /// `token` holds only letters, digits and hyphens.
    pub fn new(slurm: &Slurm, token: &str) -> Self {
        Self {
            slurm: slurm.clone(),
            env: vec![("LEASE_TOKEN", token.to_owned())],
        }
    }

    /// Keeps its file in this state folder if the login node is this machine. Otherwise it is in
    /// the default state folder there.
    #[must_use]
    pub fn in_state_dir(mut self, state_dir: &Path) -> Self {
        if let (None, Ok(folder)) = (self.slurm.host(), std::path::absolute(state_dir)) {
            let folder = folder.join("leases").to_string_lossy().into_owned();
            self.env.push(("LEASE_FOLDER", folder));
        }
        self
    }

    /// The jobs are on the cluster that `sbatch --clusters` names.
    #[must_use]
    pub fn on_cluster(mut self, cluster: Option<&str>) -> Self {
        self.env
            .extend(cluster.map(|name| ("SLURM_CLUSTERS", name.to_owned())));
        self
    }

    /// Leaves alone a job that has started.
    #[must_use]
    pub fn while_pending(mut self) -> Self {
        self.env.push(("SQUEUE_STATES", "PENDING".to_owned()));
        self
    }

    /// Starts the lease, or starts it again, for `length` from now.
    pub async fn renew(&self, length: Duration) -> Result<LeaseState, Error> {
        let command = self
            .command("renew")
            .env("LEASE_HOLDER", format!("{:016x}", fastrand::u64(..)))
            .env("LEASE_SECONDS", length.as_secs().to_string())
            .env("LEASE_WATCHDOG", include_str!("lease/watch.sh"))
            .limit(period(length).max(SHORTEST_LIMIT));
        Ok(match self.slurm.read(&command).await?.trim() {
            "expired" => LeaseState::Expired,
            _ => LeaseState::Good,
        })
    }

    /// Renews it until this is dropped. It ends only if the lease ran out all the same.
    pub async fn keep_renewing(&self, length: Duration) {
        let mut pause = period(length);
        loop {
            tokio::time::sleep(pause).await;
            pause = match self.renew(length).await {
                Ok(LeaseState::Good) => period(length),
                Ok(LeaseState::Expired) => return,
                Err(error) => {
                    tracing::debug!(%error, "cannot renew the lease");
                    period(length) / 4
                }
            };
        }
    }

    /// Ends the lease, and leaves its jobs as they are.
    pub async fn release(&self) -> Result<(), Error> {
        self.slurm.read(&self.command("release")).await.map(drop)
    }

    fn command(&self, action: &str) -> Command {
        // An outer `flow` would take a process with its `FLOW_EXEC_ID` for one to clean up.
        let command = ["FLOW_", "LEASE_", "SQUEUE_", "SCANCEL_"]
            .into_iter()
            .fold(Command::new("sh"), Command::without)
            .args(["-c", include_str!("lease/renew.sh"), "sh", action]);
        self.env
            .iter()
            .fold(command, |command, (name, value)| command.env(*name, value))
    }
}

fn period(length: Duration) -> Duration {
    (length / 4).min(LONGEST_PERIOD)
}
