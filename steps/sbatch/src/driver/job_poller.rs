//! Finds out whether a hop has ended, and how. squeue decides whether it is alive; sacct says how
//! it ended; the controller stands in when sacct cannot.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use flow_slurm_client::sacct::{Outcome, Record};
use flow_slurm_client::{
    Backoff, Config, Error, JobId, Minutes, QueuedJob, Slurm, State, hostlist,
};
use tokio::time::Instant;

use super::log;
use crate::chain::{Chain, Ended};
use crate::{Measured, age};

/// How long to wait for the rest of an ended job's rows. Some sites never store its steps.
const WAIT_FOR_STEPS: Duration = Duration::from_secs(20);
/// How long to wait for accounting when the controller has said how the job ended.
const WAIT_FOR_PEAK: Duration = Duration::from_mins(2);
/// How long to wait for accounting when nothing else knows.
const WAIT_FOR_OUTCOME: Duration = Duration::from_mins(30);
/// The age at which a job that neither the controller nor accounting knows is given up at a glance.
const LONG_GONE: Duration = Duration::from_hours(7 * 24);

pub(super) enum Polled {
    Alive(Vec<QueuedJob>),
    /// It has left the queue, and this is why its outcome is not known yet.
    Unaccounted(String),
    Finished(Vec<Finished>),
}

/// A result, with what only the decision about the next hop needs.
pub(super) struct Finished {
    pub(super) ended: Ended,
    pub(super) at: Option<i64>,
    pub(super) time_limit: Option<Minutes>,
    pub(super) partition: Option<String>,
    /// Why its dependency failed, if that is what cancelled it.
    pub(super) unmet: Option<String>,
}

impl Finished {
    fn unrecorded(id: &JobId, evidence: &str) -> Self {
        Self {
            ended: Ended {
                id: id.to_string(),
                outcome: None,
                cancelled: false,
                evidence: evidence.to_owned(),
                warning: None,
                exit_code: None,
                node_list: String::new(),
                log: None,
                error_log: None,
                started: None,
                measured: Measured::default(),
            },
            at: None,
            time_limit: None,
            partition: None,
            unmet: None,
        }
    }

    fn dropped(id: &JobId) -> Self {
        let mut task = Self::unrecorded(
            id,
            "Slurm has no record of it, as when a task is cancelled before it starts",
        );
        task.ended.outcome = Some(Outcome::Cancelled);
        task.ended.cancelled = true;
        // It counts as the first to end, because the rest of its array went on.
        task.at = Some(i64::MIN);
        task
    }
}

pub(super) struct JobPoller {
    /// Whether it will poll again. If not, it cannot wait to see whether Slurm requeues the job.
    polls_again: bool,
    config: Option<Config>,
    seen: Instant,
    left_queue: Option<Instant>,
    /// What the controller said of ended jobs. It forgets them after `MinJobAge`.
    remembered: HashMap<JobId, Record>,
    /// Time already spent waiting for accounting, by earlier processes.
    pub(super) waited: Duration,
}

impl JobPoller {
    pub(super) fn new(polls_again: bool) -> Self {
        Self {
            polls_again,
            config: None,
            seen: Instant::now(),
            left_queue: None,
            remembered: HashMap::new(),
            waited: Duration::ZERO,
        }
    }

    /// Starts to follow a new hop, and gives the pauses to make between polls.
    pub(super) async fn begin(&mut self, slurm: &Slurm) -> Backoff {
        let config = match self.config.take() {
            Some(config) => Some(config),
            None => slurm.config().await.ok(),
        };
        *self = Self {
            config,
            ..Self::new(self.polls_again)
        };
        match &self.config {
            Some(config) if !config.accounting => slurm.backoff().up_to(config.min_job_age / 3),
            _ => slurm.backoff(),
        }
    }

    pub(super) async fn poll(&mut self, slurm: &Slurm, chain: &Chain) -> Result<Polled, Error> {
        let job = chain.progress.current.job.unwrap_or_default();
        let queue = slurm.queue_after(&mut self.seen).await?;
        for hop in chain.hops() {
            if let Some(job) = hop.job {
                // A twin is held and costs nothing, so failing to end it can wait for the next look.
                let _ = slurm.cancel_twins(&queue, &chain.token(hop), job).await;
            }
        }
        let rows: Vec<QueuedJob> = queue
            .iter()
            .filter(|row| row.id.job() == job)
            .cloned()
            .collect();
        if rows.iter().any(|row| !row.state.has_ended()) {
            self.left_queue = None;
            for row in rows.iter().filter(|row| !row.state.has_ended()) {
                self.remembered.remove(&row.id);
            }
            if self
                .config
                .as_ref()
                .is_some_and(|config| !config.accounting)
            {
                self.remember(slurm, job, &rows).await?;
            }
            return Ok(Polled::Alive(rows));
        }
        let first_look = self.left_queue.is_none();
        let waited = self.waited + self.left_queue.get_or_insert_with(Instant::now).elapsed();
        if self.polls_again && first_look && rows.iter().any(|row| row.state.may_requeue()) {
            return Ok(Polled::Unaccounted("Slurm may requeue it".into()));
        }
        let answer = slurm
            .account(&[job], age(chain.progress.current.created))
            .await;
        self.settle(slurm, chain, &rows, answer, waited).await
    }

    /// Judges a hop that has left the queue, from its `rows` there and accounting's `answer`.
    pub(super) async fn settle(
        &mut self,
        slurm: &Slurm,
        chain: &Chain,
        rows: &[QueuedJob],
        answer: Result<Vec<Record>, Error>,
        waited: Duration,
    ) -> Result<Polled, Error> {
        let hop = &chain.progress.current;
        let job = hop.job.unwrap_or_default();
        let waited = match &answer {
            Err(Error::NoAccounting) => Duration::MAX,
            // A caller that polls only once has not been waiting, so the time since the job ended
            // counts instead.
            Ok(records) if !self.polls_again && rows.is_empty() => {
                let ended = records.iter().filter_map(|record| record.ended).max();
                let long_gone = || Some(age(hop.created)).filter(|age| *age > LONG_GONE);
                waited.max(ended.map(age).or_else(long_gone).unwrap_or_default())
            }
            _ => waited,
        };
        let queued: HashMap<&JobId, &QueuedJob> = rows.iter().map(|row| (&row.id, row)).collect();
        // After a requeue, accounting may still show the attempt before.
        let is_current = |record: &Record| {
            let state = record.state.as_ref().filter(|state| state.may_requeue());
            state
                .zip(queued.get(&record.id))
                .is_none_or(|(state, row)| state.word() == row.state.word())
        };
        let mut accounted = by_task(
            answer
                .iter()
                .flatten()
                .filter(|record| is_current(record))
                .cloned(),
            &queued,
        );

        let ids = expected(chain, job);
        let mut dropped = HashSet::new();
        if !ids
            .iter()
            .all(|id| accounted.get(id).is_some_and(is_complete))
        {
            self.remember(slurm, job, rows).await?;
            dropped = self.dropped_tasks(&ids, &accounted, waited);
            let patience = |id: &JobId| match accounted.get(id) {
                None if dropped.contains(id) => Duration::ZERO,
                Some(record) if is_complete(record) => Duration::ZERO,
                Some(record) if record.is_settled() => WAIT_FOR_STEPS,
                _ if self.remembered.contains_key(id) => WAIT_FOR_PEAK,
                _ => WAIT_FOR_OUTCOME,
            };
            if ids.iter().any(|id| waited < patience(id)) {
                return Ok(Polled::Unaccounted(match answer {
                    Ok(_) => "waiting for accounting".to_owned(),
                    Err(error) => format!("waiting for accounting: {error}"),
                }));
            }
        }
        let mut finished = Vec::new();
        for id in ids {
            if dropped.contains(&id) {
                finished.push(Finished::dropped(&id));
                continue;
            }
            let has_ended = |record: &Record| {
                record
                    .verdict()
                    .is_some_and(|verdict| verdict.outcome != Outcome::Live)
            };
            let record = accounted
                .remove(&id)
                .filter(has_ended)
                .or_else(|| self.remembered.get(&id).cloned());
            finished.push(finish(slurm, chain, &id, record.as_ref()).await?);
        }
        if let Some(first) = finished.first_mut() {
            first.unmet = rows.iter().find_map(crate::dependency::unmet_reason);
        }
        Ok(Polled::Finished(finished))
    }

    /// A task that is cancelled by its index while it waits leaves no trace at all. So once
    /// accounting has caught up with the rest of its array, a task that nobody knows is one of those.
    fn dropped_tasks(
        &self,
        ids: &[JobId],
        accounted: &HashMap<JobId, Record>,
        waited: Duration,
    ) -> HashSet<JobId> {
        let (known, unknown): (Vec<&JobId>, Vec<&JobId>) = ids
            .iter()
            .filter(|id| matches!(id, JobId::Task(..)))
            .partition(|id| accounted.contains_key(id) || self.remembered.contains_key(id));
        let records = || known.iter().map(|id| accounted.get(id));
        let last_end = records().filter_map(|record| record?.ended).max();
        let caught_up = records().all(|record| record.is_some_and(is_complete))
            && last_end.is_some_and(|end| waited.max(age(end)) >= WAIT_FOR_STEPS);
        unknown.into_iter().filter(|_| caught_up).cloned().collect()
    }

    async fn remember(&mut self, slurm: &Slurm, job: u64, rows: &[QueuedJob]) -> Result<(), Error> {
        if rows
            .iter()
            .any(|row| row.state.has_ended() && !self.remembered.contains_key(&row.id))
        {
            let records = slurm.show_job(job).await?;
            self.remembered.extend(by_task(
                records
                    .iter()
                    .filter_map(Record::from_controller)
                    .filter(Record::is_settled),
                &HashMap::new(),
            ));
        }
        Ok(())
    }
}

/// An array has ended only when every index is accounted for: for some seconds, sacct can show
/// it as one plain job that completed.
fn expected(chain: &Chain, job: u64) -> Vec<JobId> {
    match (&chain.progress.current.tasks, chain.job.parts()) {
        (Some(array), _) => array
            .tasks
            .iter()
            .map(|&task| JobId::Task(job, task))
            .collect(),
        (None, 1) => vec![JobId::Plain(job)],
        (None, parts) => (0..)
            .take(parts)
            .map(|part| JobId::Part(job, part))
            .collect(),
    }
}

/// Gives each task its own record. Tasks that never started share one, which may still list a task
/// that started just before the rest were cancelled. So a task's own record wins over the shared
/// one, and so does its state in squeue.
fn by_task(
    records: impl Iterator<Item = Record>,
    queued: &HashMap<&JobId, &QueuedJob>,
) -> HashMap<JobId, Record> {
    let (shared, own): (Vec<_>, Vec<_>) =
        records.partition(|record| matches!(record.id, JobId::Tasks(..)));
    let mut tasks = HashMap::new();
    for record in shared {
        let word = record.state.as_ref().map(State::word);
        for id in record.id.expand() {
            if queued
                .get(&id)
                .is_none_or(|row| Some(row.state.word()) == word)
            {
                let mut task = record.clone();
                task.id = id.clone();
                tasks.insert(id, task);
            }
        }
    }
    tasks.extend(own.into_iter().map(|record| (record.id.clone(), record)));
    tasks
}

/// Whether accounting's record of the job is complete. A job that ran has at least its batch step.
fn is_complete(record: &Record) -> bool {
    let ran = record
        .state
        .as_ref()
        .is_some_and(|state| matches!(state.word(), "COMPLETED" | "FAILED" | "TIMEOUT"));
    record.is_settled()
        && !record.is_placeholder
        && (record.has_steps() || !ran || matches!(record.id, JobId::Part(_, 1..)))
}

async fn finish(
    slurm: &Slurm,
    chain: &Chain,
    id: &JobId,
    record: Option<&Record>,
) -> Result<Finished, Error> {
    let forgotten = Finished::unrecorded(
        id,
        "Slurm forgot the job before it was seen to end, and accounting does not have it",
    );
    let Some((record, verdict)) = record.and_then(|record| Some((record, record.verdict()?)))
    else {
        return Ok(forgotten);
    };
    let mut ended = forgotten.ended;
    ended.cancelled = verdict.outcome == Outcome::Cancelled;
    // The other ranks may hang after one has run out of memory, until somebody cancels the job.
    let before_cancel = ended.cancelled.then(|| {
        let mut record = record.clone();
        record.state = Some(State::parse("FAILED"));
        record.verdict()
    });
    let before_cancel = before_cancel.flatten();
    let killed = before_cancel.as_ref().unwrap_or(&verdict).killed;
    let verdict = before_cancel
        .filter(|before| before.outcome == Outcome::Oom)
        .unwrap_or(verdict);
    let in_log = if killed {
        log::oom_line(slurm, &chain.job, record).await?
    } else {
        None
    };
    let unexplained = (verdict.killed && verdict.outcome == Outcome::Completed)
        .then(|| "a step was killed by signal 9, and the script went on".to_owned());
    (ended.outcome, ended.evidence, ended.warning) = match &in_log {
        Some(line) => (Some(Outcome::Oom), format!("its log says `{line}`"), None),
        None => (
            Some(verdict.outcome),
            verdict.evidence,
            verdict.warning.or(unexplained),
        ),
    };
    ended.exit_code = record.exit_code;
    ended.node_list = hostlist::compress(&record.nodes);
    ended.log = log::path(&chain.job, "output", record);
    ended.error_log =
        log::path(&chain.job, "error", record).filter(|log| ended.log.as_ref() != Some(log));
    ended.started = record.started.filter(|_| !record.nodes.is_empty());
    ended.measured = Measured::of(record);
    // A site that polls memory kills a job for the sum over its tasks, so that sum is believed.
    if ended.outcome == Some(Outcome::Oom) && !ended.evidence.contains("OUT_OF_MEMORY") {
        let killed_at = in_log.as_deref().and_then(log::killed_at);
        ended.measured.peak_mib = record.usage().map(|usage| usage.node).max(killed_at);
    }
    Ok(Finished {
        ended,
        unmet: None,
        at: record.ended,
        time_limit: record.time_limit,
        partition: record.partition.clone(),
    })
}
