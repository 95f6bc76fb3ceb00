//! Connects a step's chain to its run. It stores the chain's progress for `flow resume`, and
//! cancels its jobs when the step ends.

use std::cell::RefCell;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flow_engine::{Kept, Problem, Queued, Remover, StepContext};
use flow_slurm_client::{Lease, Location, Slurm};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::files::replace_file;
use crate::{Chain, ChainHost, Error, Event, Progress, VERSION};

/// How long the login node may stay out of reach when a lease is taken or released.
pub(super) const PATIENCE: Duration = Duration::from_mins(1);

/// Every job of one step, found by the chain's id in its comment. It is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Jobs {
    chain: String,
    #[serde(flatten)]
    location: Location,
    cluster: Option<String>,
}

impl Jobs {
    pub(super) fn of(slurm: &Slurm, chain: &Chain) -> Self {
        Self {
            chain: chain.id.clone(),
            location: slurm.location(),
            cluster: chain.job.option("clusters").map(str::to_owned),
        }
    }

    pub(super) fn lease(&self, slurm: &Slurm, state_dir: Option<&Path>) -> Lease {
        let lease = Lease::new(slurm, &self.chain).on_cluster(self.cluster.as_deref());
        match state_dir {
            Some(dir) => lease.in_state_dir(dir),
            None => lease,
        }
    }
}

impl fmt::Display for Jobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Slurm jobs tagged {}", self.chain)?;
        self.location
            .ssh
            .as_ref()
            .map_or(Ok(()), |host| write!(f, " on {host}"))
    }
}

/// Cancels the jobs of a step.
pub(super) struct Canceller {
    /// The cluster that this process runs on, if any.
    pub(super) current: Option<Slurm>,
    pub(super) state_dir: Option<PathBuf>,
}

impl Remover for Canceller {
    const KIND: &'static str = "slurm.chain";
    const REATTACH: bool = true;
    type Resource = Jobs;

    async fn remove(&self, jobs: &Jobs) -> Result<(), String> {
        let Some(slurm) = jobs.location.connect(self.current.as_ref()) else {
            return Ok(());
        };
        let cluster = slurm.on_cluster(jobs.cluster.as_deref());
        (cluster.cancel_by_token(&jobs.chain).await).map_err(|error| error.to_string())?;
        if let Some(state_dir) = &self.state_dir {
            let _ = std::fs::remove_file(progress_file(state_dir, &jobs.chain));
        }
        // If this fails, the lease runs out by itself and finds nothing to cancel.
        let _ = jobs
            .lease(&slurm, self.state_dir.as_deref())
            .release()
            .await;
        Ok(())
    }

    async fn keep(&self, jobs: &Jobs) -> Result<Kept, String> {
        // A rehearsed job ends with this process, so there is nothing to keep.
        let Some(slurm) = jobs.location.connect(None) else {
            return Ok(Kept::No);
        };
        let lease = jobs.lease(&slurm, self.state_dir.as_deref());
        let released = Slurm::retry(PATIENCE, || lease.release()).await;
        released
            .map(|()| Kept::Yes)
            .map_err(|error| error.to_string())
    }
}

fn progress_file(state_dir: &Path, chain: &str) -> PathBuf {
    state_dir.join("jobs").join(format!("{chain}.step"))
}

/// The job itself is not stored: its arguments may be secret, and a resumed run has them again.
#[derive(Serialize, Deserialize)]
struct Stored {
    chain: u32,
    #[serde(flatten)]
    progress: Progress,
}

pub(super) struct StepHost<'a> {
    context: &'a StepContext,
    /// None in a rehearsal, whose cluster ends with the process.
    file: Option<PathBuf>,
    /// While the job waits in the queue: what was last said of it.
    waiting: watch::Sender<Option<String>>,
    queued: RefCell<Option<Queued>>,
}

impl<'a> StepHost<'a> {
    pub(super) fn new(context: &'a StepContext, state_dir: Option<&Path>, chain: &str) -> Self {
        Self {
            context,
            file: state_dir.map(|dir| progress_file(dir, chain)),
            waiting: watch::Sender::new(None),
            queued: RefCell::default(),
        }
    }

    /// How far an earlier process got with this step.
    pub(super) fn stored(&self) -> Result<Option<Progress>, Error> {
        let Some(file) = self.file.as_ref().filter(|file| file.exists()) else {
            return Ok(None);
        };
        let text = std::fs::read_to_string(file).map_err(|error| Error::store(file, error))?;
        match serde_json::from_str(&text).map_err(|error| Error::store(file, error))? {
            Stored {
                chain: VERSION,
                progress,
            } => Ok(Some(progress)),
            Stored { chain, .. } => Err(Error::store(
                file,
                format!("it has version {chain}, which only a newer flow can read"),
            )),
        }
    }

    /// Ends once a hop has waited in the queue for `limit` without a break.
    pub(super) async fn queued_too_long(&self, limit: Duration) -> Problem {
        let mut waiting = self.waiting.subscribe();
        loop {
            drop(waiting.wait_for(Option::is_some).await);
            if tokio::time::timeout(limit, waiting.wait_for(Option::is_none))
                .await
                .is_err()
            {
                let state = self.waiting.borrow().clone().unwrap_or_default();
                return Problem::error(
                    "queue_timeout",
                    format!(
                        "after {} in the queue, {state}",
                        flow_engine::Duration(limit)
                    ),
                )
                .with_fix("raise the target's `queue_timeout`, or ask for less");
            }
        }
    }
}

impl ChainHost for StepHost<'_> {
    fn save(&self, chain: &Chain) -> Result<(), Error> {
        let Some(file) = &self.file else {
            return Ok(());
        };
        let stored = Stored {
            chain: VERSION,
            progress: chain.progress.clone(),
        };
        let text = serde_json::to_string(&stored).map_err(|error| Error::store(file, error))?;
        replace_file(file, &text).map_err(|error| Error::store(file, error))
    }

    fn cancel_requested(&self) -> bool {
        false
    }

    fn tell(&self, event: Event<'_>) {
        match event {
            Event::Submitted(hop) => {
                self.context
                    .count_tasks(hop.tasks.as_ref().map_or(1, |array| array.tasks.len()));
                self.context.note(format!("submitted {hop}"));
            }
            Event::State { text, queued } => {
                self.context.waiting_for(format!("Slurm: {text}"));
                self.waiting.send_replace(queued.then(|| text.to_owned()));
                let held = self.queued.take().filter(|_| queued);
                self.queued
                    .replace(held.or_else(|| queued.then(|| self.context.queued())));
            }
            Event::Ended(text) => {
                self.waiting.send_replace(None);
                self.queued.take();
                self.context.note(text);
            }
            Event::Note(text) => self.context.note(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_both_records_is_read() {
        let jobs: Jobs =
            serde_json::from_str(r#"{"chain":"r-1","ssh":"login","cluster":null}"#).unwrap();
        assert_eq!(jobs.to_string(), "the Slurm jobs tagged r-1 on login");
        // A step's progress is a chain's record without the job.
        let stored: Stored =
            serde_json::from_str(include_str!("../../fixtures/chain-v1.json")).unwrap();
        assert_eq!((stored.chain, stored.progress.current.job), (1, Some(44)));
    }
}
