//! The lease of a step's jobs, which ends them if `flow` is killed.

use std::path::Path;
use std::time::Duration;

use flow_engine::{Lifetime, Problem, StepContext};
use flow_slurm_client::{Lease, Slurm, Standing};

use super::chain_host::{Canceller, Jobs, PATIENCE};
use crate::Chain;

pub(super) struct StepLease {
    /// None in a rehearsal, whose cluster ends with the process.
    lease: Option<Lease>,
    length: Duration,
}

impl StepLease {
    /// Puts the chain's jobs in the journal. Removing or keeping them ends the lease.
    pub(super) fn new(
        chain: &Chain,
        state_dir: Option<&Path>,
        length: Duration,
        context: &StepContext,
    ) -> Result<Self, Problem> {
        let jobs = Jobs::of(chain);
        if state_dir.is_some() {
            context.own::<Canceller>(&jobs, Lifetime::Step)?;
        }
        Ok(Self {
            lease: state_dir.map(|dir| jobs.lease(dir)),
            length,
        })
    }

    /// Starts the lease, or takes it over from the process that `flow resume` follows.
    pub(super) async fn take(&self, context: &StepContext) -> Standing {
        self.renew().await.unwrap_or_else(|error| {
            context.note(format!(
                "the job has no lease for now, and would outlive a killed flow: {error}"
            ));
            Standing::Good
        })
    }

    /// Ends only if the lease ran out, as after a long outage.
    pub(super) async fn keep_renewing(&self) -> Problem {
        match &self.lease {
            Some(lease) => lease.keep_renewing(self.length).await,
            None => std::future::pending().await,
        }
        self.expired()
    }

    /// Tells a job that the lease ended from one that a person cancelled.
    pub(super) async fn check(&self) -> Result<(), Problem> {
        match self.renew().await {
            Ok(Standing::Expired) => Err(self.expired()),
            _ => Ok(()),
        }
    }

    async fn renew(&self) -> Result<Standing, flow_slurm_client::Error> {
        match &self.lease {
            Some(lease) => Slurm::persist(PATIENCE, || lease.renew(self.length)).await,
            None => Ok(Standing::Good),
        }
    }

    fn expired(&self) -> Problem {
        let length = flow_engine::Duration(self.length);
        let message = format!(
            "the job was cancelled, because the login node did not hear from flow for {length}"
        );
        Problem::error("lease_expired", message)
            .with_fix("raise --lease, or use `flow submit` for a job that must outlive flow")
    }
}
