//! The state of many chains on one cluster, from one `squeue` and one `sacct`.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use flow_slurm_client::sacct::Record;
use flow_slurm_client::{QueuedJob, Slurm};

use super::job_poller::{JobPoller, Polled};
use super::{judge, summarise};
use crate::code::{Starts, discard};
use crate::{Chain, Error, age};

/// What the cluster said of some chains' current jobs at one moment.
pub struct Overview {
    slurm: Slurm,
    rows: HashMap<u64, Vec<QueuedJob>>,
    /// The rows that may wait for another job.
    waiting: Vec<QueuedJob>,
    /// The chains behind which a watcher is queued.
    watched: HashSet<String>,
    records: Result<HashMap<u64, Vec<Record>>, flow_slurm_client::Error>,
    starts: Starts,
}

/// What the current job of a chain that has not ended is doing.
#[derive(Clone, Debug, Default)]
pub struct JobActivity {
    /// Whether it is pending or running.
    pub is_alive: bool,
    /// Whether none of it runs yet.
    pub is_pending: bool,
    /// Slurm's words, such as `PENDING (Resources)`. Empty if the controller has forgotten it.
    pub state: String,
    /// Why it is pending.
    pub reason: Option<String>,
    /// When it started, in seconds since 1970.
    pub started: Option<i64>,
    /// Whether a watcher is queued behind it.
    pub has_watcher: bool,
}

/// Why a chain is being looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// To show it.
    Listing,
    /// It was cancelled, and accounting may still come.
    Cancelled,
    /// It was cancelled, and there is no more time to wait for accounting.
    CancelledForGood,
}

impl Overview {
    /// Asks about chains that are all on the cluster of `slurm`.
    pub async fn of(slurm: &Slurm, chains: &[&Chain]) -> Result<Self, Error> {
        let queue = slurm.queue().await?;
        let mut rows: HashMap<u64, Vec<QueuedJob>> = HashMap::new();
        for row in queue.iter() {
            rows.entry(row.id.job()).or_default().push(row.clone());
        }
        let live = || queue.iter().filter(|row| !row.state.has_ended());
        let all_are = |chain: &Chain, is: fn(&QueuedJob) -> bool| {
            let job = chain.progress.current.job;
            job.is_some_and(|job| rows.get(&job).into_iter().flatten().all(is))
        };
        let mut left = chains.to_vec();
        left.retain(|chain| all_are(chain, |row| row.state.has_ended()));
        let hops = || left.iter().map(|chain| &chain.progress.current);
        let jobs: Vec<u64> = hops().filter_map(|hop| hop.job).collect();
        let oldest = hops().map(|hop| age(hop.created)).max().unwrap_or_default();
        let records = slurm.account_at_once(&jobs, oldest).await.map(|records| {
            let mut by_job: HashMap<u64, Vec<Record>> = HashMap::new();
            for record in records {
                by_job.entry(record.id.job()).or_default().push(record);
            }
            by_job
        });
        Ok(Self {
            slurm: slurm.clone(),
            waiting: live()
                .filter(|row| !row.dependency.is_empty() || row.reason == "JobHeldUser")
                .cloned()
                .collect(),
            watched: live()
                .filter_map(|row| Chain::watched_by(&row.comment))
                .map(str::to_owned)
                .collect(),
            starts: Starts::read(slurm, &left).await?,
            records,
            rows,
        })
    }

    fn rows_of(&self, chain: &Chain) -> &[QueuedJob] {
        let job = chain.progress.current.job;
        job.and_then(|job| self.rows.get(&job))
            .map_or(&[], Vec::as_slice)
    }

    /// What the chain's current job is doing.
    pub fn doing(&self, chain: &Chain) -> JobActivity {
        let rows = self.rows_of(chain);
        let live = || rows.iter().filter(|row| !row.state.has_ended());
        let is_alive = live().next().is_some();
        let ran = || rows.iter().filter(|row| !row.nodes.is_empty());
        let state = match rows {
            [] => String::new(),
            rows => summarise(rows),
        };
        JobActivity {
            is_alive,
            is_pending: is_alive && live().all(|row| row.state.word() == "PENDING"),
            state: state.split_once(' ').unwrap_or_default().1.to_owned(),
            reason: live()
                .find(|row| row.state.word() == "PENDING" && !row.reason.is_empty())
                .map(|row| crate::dependency::waiting_reason(row).unwrap_or(row.reason.clone())),
            started: ran().filter_map(|row| row.started).min(),
            has_watcher: self.watched.contains(&chain.id),
        }
    }

    /// If the chain's current hop has ended, records how. Gives whether it had. Nothing is
    /// submitted or stored.
    pub async fn conclude(&self, chain: &mut Chain, occasion: Occasion) -> Result<bool, Error> {
        let (Some(job), None) = (chain.progress.current.job, &chain.progress.end) else {
            return Ok(false);
        };
        let rows = self.rows_of(chain);
        if rows.iter().any(|row| !row.state.has_ended()) {
            return Ok(false);
        }
        let records = (self.records.as_ref())
            .map(|records| records.get(&job).cloned().unwrap_or_default())
            .map_err(Clone::clone);
        let never_ran = !rows.is_empty()
            && (rows.iter()).all(|row| row.state.word() == "CANCELLED" && row.nodes.is_empty());
        let mut poller = JobPoller::new(false);
        if never_ran || occasion == Occasion::CancelledForGood {
            poller.waited = Duration::MAX;
        }
        let waited = poller.waited;
        let Polled::Finished(finished) = poller
            .settle(&self.slurm, chain, rows, records, waited)
            .await?
        else {
            return Ok(false);
        };
        let is_known = finished.iter().all(|one| one.ended.outcome.is_some());
        let cancelled = occasion != Occasion::Listing;
        if !is_known && cancelled && !rows.is_empty() {
            chain.mark_cancelled();
        } else {
            judge(&self.slurm, chain, finished, &self.starts, cancelled).await?;
        }
        Ok(true)
    }

    /// Releases or cancels the jobs that depend on chains which have ended. Gives notes for the
    /// user.
    pub async fn tell_dependants(&self, chains: &[&Chain]) -> Vec<String> {
        let mut notes = Vec::new();
        for chain in chains
            .iter()
            .filter(|chain| chain.has_dependants_in(&self.waiting))
        {
            notes.extend(chain.update_dependants(&self.slurm).await);
        }
        notes
    }

    /// Removes what chains whose ends are stored kept on the cluster while they ran.
    pub async fn tidy(&self, chains: &[&Chain]) {
        // What is left is small, and goes when the chain is pruned.
        let _ = discard(&self.slurm, chains).await;
    }
}
