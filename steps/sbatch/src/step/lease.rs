//! The lease of a step's jobs, which ends them if `flow` is killed.

use std::path::Path;
use std::time::Duration;

use flow_engine::{Lifetime, Problem, StepContext};
use flow_slurm_client::{Lease, LeaseState, Slurm};

use super::chain_host::{Canceller, Jobs, PATIENCE};
use crate::Chain;

pub(super) struct StepLease {
    lease: Lease,
    length: Duration,
}

impl StepLease {
    /// Puts the chain's jobs in the journal. Removing or keeping them ends the lease.
    pub(super) fn new(
        slurm: &Slurm,
        chain: &Chain,
        state_dir: Option<&Path>,
        length: Duration,
        context: &StepContext,
    ) -> Result<Self, Problem> {
        let jobs = Jobs::of(slurm, chain);
        context.own::<Canceller>(&jobs, Lifetime::Step)?;
        Ok(Self {
            lease: jobs.lease(slurm, state_dir),
            length,
        })
    }

    /// Starts the lease, or takes it over from the process that `flow resume` follows.
    pub(super) async fn take(&self, context: &StepContext) -> LeaseState {
        self.renew().await.unwrap_or_else(|error| {
            context.note(format!(
                "the job has no lease for now, and would outlive a killed flow: {error}"
            ));
            LeaseState::Good
        })
    }

    /// Ends only if the lease ran out, as after a long outage.
    pub(super) async fn keep_renewing(&self) -> Problem {
        self.lease.keep_renewing(self.length).await;
        self.expired()
    }

    /// Gives an error if the job was cancelled because its lease ran out, and not by a person.
    pub(super) async fn check(&self) -> Result<(), Problem> {
        match self.renew().await {
            Ok(LeaseState::Expired) => Err(self.expired()),
            _ => Ok(()),
        }
    }

    async fn renew(&self) -> Result<LeaseState, flow_slurm_client::Error> {
        Slurm::retry(PATIENCE, || self.lease.renew(self.length)).await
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
