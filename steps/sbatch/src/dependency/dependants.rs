//! Releases, cancels or redirects the jobs that depend on a chain.

use std::collections::BTreeMap;
use std::time::Duration;

use flow_slurm_client::sacct::Outcome;
use flow_slurm_client::{Backoff, Error, JobId, QueuedJob, Slurm};

use super::{Condition, Dependency, UNMET, WAITS_FOR, held_for};
use crate::Chain;

const PATIENCE: Duration = Duration::from_mins(1);
/// How many times an entry is removed from a comment. Another chain that rewrites the same comment
/// at the same moment can put it back.
const MOST_ROUNDS: usize = 8;

/// A change to a job that waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Dependency(String),
    /// Its comment, without this chain in the list, and whether that was the last entry.
    Comment(String, bool),
    /// It can never start. It is cancelled, with the reason in this comment.
    Cancel(String),
}

impl Chain {
    /// Whether any job in `queue` depends on this chain and needs to be changed.
    pub(crate) fn has_dependants_in(&self, queue: &[QueuedJob]) -> bool {
        queue.iter().any(|row| self.change_for(row).is_some())
    }

    /// Points the jobs that wait for the chain at its current hop or, once it has ended, lets them
    /// start or cancels them. Gives a line for each job that is cancelled. Repeating it is harmless.
    pub async fn tell_dependants(&self, slurm: &Slurm) -> Result<Vec<String>, Error> {
        let slurm = self.job.cluster_of(slurm);
        let (mut notes, mut backoff) = (Vec::new(), Backoff::default());
        for _ in 0..MOST_ROUNDS {
            let queue = Slurm::retry(PATIENCE, || slurm.queue()).await?;
            let (mut shares_a_list, mut failure) = (false, None);
            for (job, change) in self.changes(&queue) {
                shares_a_list |= matches!(change, Change::Comment(_, false));
                match Slurm::retry(PATIENCE, || make(&slurm, &job, &change)).await {
                    Ok(()) if matches!(change, Change::Cancel(_)) => notes.push(format!(
                        "job {job} is cancelled, because it depends on chain {} and could never start",
                        self.id
                    )),
                    made => failure = made.err().or(failure),
                }
            }
            // Another chain may have rewritten the same comment at the same moment.
            if !shares_a_list {
                return failure.map_or(Ok(notes), Err);
            }
            backoff.pause().await;
        }
        Ok(notes)
    }

    /// One change for a whole array where its tasks agree, and otherwise one for each task.
    fn changes(&self, queue: &[QueuedJob]) -> Vec<(JobId, Change)> {
        let mut by_job: BTreeMap<u64, Vec<(JobId, Option<Change>)>> = BTreeMap::new();
        for row in queue.iter().filter(|row| !row.state.has_ended()) {
            let rows = by_job.entry(row.id.job()).or_default();
            rows.push((row.id.clone(), self.change_for(row)));
        }
        for (job, rows) in &mut by_job {
            if rows.iter().all(|(_, change)| *change == rows[0].1) {
                *rows = vec![(JobId::Plain(*job), rows[0].1.clone())];
            }
        }
        let rows = by_job.into_values().flatten();
        rows.filter_map(|(id, change)| Some((id, change?)))
            .collect()
    }

    pub(super) fn change_for(&self, row: &QueuedJob) -> Option<Change> {
        if row.state.word() != "PENDING" {
            return None;
        }
        let first = self.first_job()?;
        let cancel = || Change::Cancel(format!("{} {UNMET}{first}", row.comment).trim().into());
        let list = held_for(&row.comment).unwrap_or_default();
        let condition = |entry: &str| Condition::ALL.into_iter().find(|c| c.entry(first) == entry);
        let (own, rest): (Vec<&str>, Vec<&str>) = list
            .split(',')
            .partition(|entry| condition(entry).is_some());
        if !own.is_empty() {
            let completed = self.completed(None)?;
            if !own
                .into_iter()
                .filter_map(condition)
                .all(|c| c.is_met(completed))
            {
                return Some(cancel());
            }
            let left = match &rest[..] {
                [] => String::new(),
                rest => format!("{WAITS_FOR}{} ", rest.join(",")),
            };
            let comment = row.comment.replace(&format!("{WAITS_FOR}{list} "), &left);
            return Some(Change::Comment(comment, rest.is_empty()));
        }
        if row.dependency.is_empty() {
            return None;
        }

        let before = Dependency::parse(&row.dependency);
        let mut after = before.clone();
        for term in after
            .terms
            .iter_mut()
            .filter(|term| self.is_named(&term.job))
        {
            let Some(condition) = Condition::of(term) else {
                continue;
            };
            let task = match row.id {
                JobId::Task(_, task) if term.kind == "aftercorr" => Some(task),
                _ => term.task(),
            };
            let job = self.job_of(task)?.to_string();
            // Slurm would judge the new hop by its own tasks alone.
            let is_doomed = condition == Condition::Ok && task.is_none() && self.has_lost_a_task();
            match self.completed(task) {
                None if !is_doomed => term.job = job,
                Some(completed) if condition.is_met(completed) && term.job == job => {}
                Some(completed) if condition.is_met(completed) => term.kind = "afterany".into(),
                _ if before.any => {}
                _ => return Some(cancel()),
            }
        }
        (after != before).then(|| Change::Dependency(after.to_string()))
    }

    /// Whether a task of an array has ended badly and is not tried again.
    fn has_lost_a_task(&self) -> bool {
        self.results().iter().any(|ended| {
            ended.outcome != Some(Outcome::Completed) && !self.progress.current.runs(ended.task())
        })
    }
}

async fn make(slurm: &Slurm, job: &JobId, change: &Change) -> Result<(), Error> {
    match change {
        Change::Dependency(dependency) => slurm.update(job, "Dependency", dependency).await,
        Change::Comment(comment, is_last) => {
            // The release comes first. If `flow` is killed in between, no job is left held with an
            // empty list.
            if *is_last {
                slurm.release(job.job()).await?;
                // The job may have run already, and its list is of no more use.
                let _ = slurm.update(job, "Comment", comment).await;
                return Ok(());
            }
            slurm.update(job, "Comment", comment).await
        }
        Change::Cancel(comment) => {
            let _ = slurm.update(job, "Comment", comment).await;
            let cancel = slurm.query("scancel").arg(job.to_string());
            slurm.read(&cancel).await.map(drop)
        }
    }
}
