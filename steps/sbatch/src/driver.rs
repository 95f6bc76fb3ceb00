//! Drives a chain: it submits a hop, waits for it, works out how it ended, and submits the next.
//!
//! Each change is saved before it is acted on, so the process may be killed between any two lines
//! and another can go on from the record.

mod admission;
mod facts;
mod job_poller;
mod judge;
pub(crate) mod log;
mod overview;
mod watcher;

use std::time::Duration;

use flow_slurm_client::sacct::Outcome;
use flow_slurm_client::{QueuedJob, Slurm, Tried};
use tokio::time::Instant;

use crate::chain::{Chain, Hop, Stop, describe};
use crate::code::{Starts, discard};
use crate::dependency::waiting_reason;
use crate::{Error, History, Waits, age};
use job_poller::{Finished, JobPoller, Polled};
use judge::judge;
pub use overview::{JobActivity, Occasion, Overview};

/// How long the cluster may stay out of reach before following is given up. The job goes on.
pub const UNREACHABLE_FOR: Duration = Duration::from_hours(1);

/// Something to show the user.
#[derive(Clone, Debug)]
pub enum Event<'a> {
    /// A hop has its job.
    Submitted(&'a Hop),
    /// The job's state changed.
    State {
        /// The new state, in words.
        text: &'a str,
        /// Whether all of it waits in the queue.
        queued: bool,
    },
    /// A job or a task has ended, in these words.
    Ended(&'a str),
    /// Anything else worth a line.
    Note(&'a str),
}

/// What a driver needs from the process that runs it.
pub trait ChainHost {
    /// Stores the chain durably.
    fn save(&self, chain: &Chain) -> Result<(), Error>;
    /// Whether the user asked for the chain to end.
    fn cancel_requested(&self) -> bool;
    /// Shows an event.
    fn tell(&self, event: Event<'_>);
}

/// Acts for one chain.
pub struct Driver<'a> {
    slurm: Slurm,
    chain: &'a mut Chain,
    host: &'a dyn ChainHost,
    history: Option<&'a History>,
}

impl<'a> Driver<'a> {
    /// Results are added to `history` as they come.
    pub fn new(
        slurm: &Slurm,
        chain: &'a mut Chain,
        host: &'a dyn ChainHost,
        history: Option<&'a History>,
    ) -> Self {
        Self {
            slurm: chain.job.cluster_of(slurm),
            chain,
            host,
            history,
        }
    }

    /// Follows the chain in the foreground until it has ended.
    pub async fn follow(&mut self) -> Result<(), Error> {
        let mut poller = JobPoller::new(true);
        loop {
            self.launch().await?;
            if self.chain.progress.end.is_some() {
                return Ok(());
            }
            let finished = self.wait(&mut poller).await?;
            self.conclude(finished).await?;
        }
    }

    /// Submits and releases the current hop, unless that has been done. It does not wait for the
    /// job.
    pub async fn launch(&mut self) -> Result<(), Error> {
        self.submit().await?;
        self.release().await
    }

    /// Looks once, and records the current hop's results if it has ended. Submits nothing.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        if self.chain.progress.end.is_none()
            && self.hop().job.is_some()
            && let Polled::Finished(finished) =
                JobPoller::new(false).poll(&self.slurm, self.chain).await?
        {
            self.conclude(finished).await?;
        }
        Ok(())
    }

    /// Ends the chain's jobs, and records it as cancelled unless it turns out to have ended.
    pub async fn cancel(&mut self) -> Result<(), Error> {
        Chain::cancel_all(&self.slurm, &[self.chain]).await?;
        // Accounting may be late, and the cancel stands without it.
        let _ = self.refresh().await;
        self.chain.mark_cancelled();
        self.save_and_wrap_up().await
    }

    /// Stores the chain. If it has ended, the jobs that depend on it are released or cancelled.
    async fn save_and_wrap_up(&self) -> Result<(), Error> {
        self.host.save(self.chain)?;
        if self.chain.progress.end.is_some() {
            self.update_dependants().await;
            // What is left is small, and goes when the chain is pruned.
            let _ = discard(&self.slurm, &[self.chain]).await;
        }
        Ok(())
    }

    async fn update_dependants(&self) {
        // The job of a workflow's step has no id that a user could wait for.
        if self.chain.environment.is_some() {
            for note in self.chain.update_dependants(&self.slurm).await {
                self.note(&note);
            }
        }
    }

    fn hop(&mut self) -> &mut Hop {
        &mut self.chain.progress.current
    }

    fn note(&self, text: &str) {
        self.host.tell(Event::Note(text));
    }

    /// Gives the current hop a held job, or ends the chain with the reason why not.
    async fn submit(&mut self) -> Result<(), Error> {
        if self.chain.progress.end.is_some() || self.hop().job.is_some() {
            return Ok(());
        }
        if self.host.cancel_requested() {
            return self.cancel().await;
        }
        match self.submit_held().await {
            Ok(job) => {
                self.hop().job = Some(job);
                self.host.save(self.chain)?;
                self.host
                    .tell(Event::Submitted(&self.chain.progress.current));
                Ok(())
            }
            Err(
                refusal @ (Error::Invalid(_) | Error::Slurm(flow_slurm_client::Error::Refused(_))),
            ) => {
                self.hop().gave_up = Some(Stop::new("refused", refusal.to_string()));
                self.chain.close();
                self.save_and_wrap_up().await
            }
            Err(error) => Err(error),
        }
    }

    async fn submit_held(&mut self) -> Result<u64, Error> {
        let mut sbatch = self.chain.sbatch();
        let Hop {
            number,
            sent,
            created,
            ..
        } = *self.hop();
        if let (true, Some(path), Some(text)) = (
            number > 0 || sent,
            &self.chain.job.path,
            &self.chain.job.text,
        ) {
            let cat = flow_slurm_client::Command::new("cat").args(["--", path]);
            if Slurm::retry(UNREACHABLE_FOR, || self.slurm.run(&cat))
                .await?
                .stdout
                != *text
            {
                self.note(&format!(
                    "{path} has changed; submitting it as it first was"
                ));
                self.chain.submit_as_text(&mut sbatch, text.clone());
            }
        }
        if number == 0 && !sent {
            self.chain.make_folder(&self.slurm).await?;
        }
        self.chain.add_startup_commands(&mut sbatch);
        // The first hop is tested before there is a chain, so that a refusal leaves nothing behind.
        if number > 0 && !sent {
            Slurm::retry(UNREACHABLE_FOR, || self.chain.test(&self.slurm, &sbatch)).await?;
        }
        self.hop().sent = true;
        self.host.save(self.chain)?;
        let tried = if sent {
            Tried::Perhaps(age(created))
        } else {
            Tried::Never
        };
        Ok(self.slurm.submit_held(&sbatch, tried).await?)
    }

    async fn release(&mut self) -> Result<(), Error> {
        let Hop {
            job: Some(job),
            released: false,
            number,
            ..
        } = *self.hop()
        else {
            return Ok(());
        };
        // `flow cancel` records its request before it searches the queue. So either it finds this
        // job, or we find its request.
        if self.host.cancel_requested() {
            return self.cancel().await;
        }
        if number == 0 && self.chain.job.has("hold") {
            self.note(&format!(
                "job {job} is held, as asked; `scontrol release {job}` starts it"
            ));
        } else if number > 0 {
            // This comes before the release. Otherwise the new hop could end while other jobs still
            // depend on the previous one.
            self.update_dependants().await;
            self.slurm.release(job).await?;
        } else if !self.chain.waits.as_ref().is_some_and(Waits::holds) {
            self.slurm.release(job).await?;
        }
        self.hop().released = true;
        self.host.save(self.chain)
    }

    async fn wait(&self, poller: &mut JobPoller) -> Result<Vec<Finished>, Error> {
        let mut backoff = poller.begin(&self.slurm).await;
        let (mut shown, mut states) = (String::new(), Vec::new());
        let mut answered = Instant::now();
        loop {
            backoff.pause().await;
            let seen = poller.poll(&self.slurm, self.chain).await;
            if seen.is_ok() {
                answered = Instant::now();
            }
            let (text, now_in) = match seen {
                Ok(Polled::Finished(finished)) => return Ok(finished),
                Ok(Polled::Alive(rows)) => (summarise(&rows), state_words(&rows)),
                Ok(Polled::Unaccounted(why)) => (format!("has left the queue; {why}"), Vec::new()),
                Err(error) if answered.elapsed() > UNREACHABLE_FOR => return Err(error.into()),
                Err(error) => (
                    format!("cannot be seen for now, so flow keeps waiting: {error}"),
                    states.clone(),
                ),
            };
            if now_in != states {
                backoff.reset();
                states = now_in;
            }
            if text != shown {
                let job = self.chain.progress.current.job.unwrap_or_default();
                self.host.tell(Event::State {
                    text: &format!("job {job} {text}"),
                    queued: states == ["PENDING"],
                });
                shown = text;
            }
        }
    }

    /// Records how the current hop ended and what follows it, in one write.
    async fn conclude(&mut self, finished: Vec<Finished>) -> Result<(), Error> {
        self.report_results(&finished);
        let starts = Starts::read(&self.slurm, &[self.chain]).await?;
        let cancelled = self.host.cancel_requested();
        judge(&self.slurm, self.chain, finished, &starts, cancelled).await?;
        if let Some(Err(error)) = self
            .history
            .map(|history| history.add(&self.chain.samples()))
        {
            self.note(&format!("the run is not in the history: {error}"));
        }
        self.save_and_wrap_up().await
    }

    fn report_results(&self, finished: &[Finished]) {
        const MOST_LINES: usize = 20;
        let results: Vec<_> = finished.iter().map(|one| &one.ended).collect();
        let notable = results.iter().filter(|ended| {
            results.len() == 1
                || ended.outcome != Some(Outcome::Completed)
                || ended.warning.is_some()
        });
        for ended in notable.take(MOST_LINES) {
            let text = format!(
                "job {} {}: {}",
                ended.id,
                describe(ended.outcome),
                ended.evidence
            );
            self.host.tell(Event::Ended(&text));
            if let Some(warning) = &ended.warning {
                self.note(warning);
            }
        }
    }
}

impl Chain {
    /// Like [`Self::tell_dependants`], but a failure only adds a line for the user, because the
    /// chain must go on anyway.
    pub async fn update_dependants(&self, slurm: &Slurm) -> Vec<String> {
        self.tell_dependants(slurm).await.unwrap_or_else(|error| {
            vec![format!(
                "a job that depends on chain {} may be left waiting, and `flow runs` tries again: {error}",
                self.id
            )]
        })
    }

    /// Ends every job of chains that are all on the cluster of `slurm`, with one call for all.
    pub async fn cancel_all(slurm: &Slurm, chains: &[&Self]) -> Result<(), Error> {
        // The watchers go first, because ending a job is what makes its watcher start.
        let watchers: Vec<String> = chains.iter().map(|chain| chain.watcher_tag()).collect();
        slurm.cancel_by_tokens(&watchers).await?;
        let ids: Vec<String> = chains.iter().map(|chain| chain.id.clone()).collect();
        Ok(slurm.cancel_by_tokens(&ids).await.map(drop)?)
    }

    /// What squeue says of the current hop's job and of the watcher, in words, if they are alive.
    pub async fn in_queue(&self, slurm: &Slurm) -> Result<(Option<String>, Option<String>), Error> {
        let queue = self.job.cluster_of(slurm).queue().await?;
        let alive = |row: &QueuedJob| !row.state.has_ended();
        let rows: Vec<QueuedJob> = queue
            .iter()
            .filter(|row| Some(row.id.job()) == self.progress.current.job)
            .cloned()
            .collect();
        let watcher = queue
            .iter()
            .find(|row| alive(row) && row.carries(&self.watcher_tag()));
        Ok((
            rows.iter().any(alive).then(|| summarise(&rows)),
            watcher.map(|row| format!("{} {}", row.id, summarise(std::slice::from_ref(row)))),
        ))
    }
}

/// The different states of the rows that have not ended.
fn state_words(rows: &[QueuedJob]) -> Vec<String> {
    let mut words: Vec<String> = rows
        .iter()
        .filter(|row| !row.state.has_ended())
        .map(|row| row.state.to_string())
        .collect();
    words.sort();
    words.dedup();
    words
}

fn summarise(rows: &[QueuedJob]) -> String {
    let explain = |row: &QueuedJob| match row.state.word() {
        _ if let Some(reason) = waiting_reason(row) => format!("PENDING ({reason})"),
        _ if row.is_stuck() => format!("PENDING ({}; this will not clear by itself)", row.reason),
        "PENDING" if !row.reason.is_empty() => format!("PENDING ({})", row.reason),
        word if rows.len() == 1 && !row.nodes.is_empty() => format!("{word} on {}", row.nodes),
        word => word.to_owned(),
    };
    if let [row] = rows {
        return format!("is {}", explain(row));
    }
    let mut states: Vec<String> = rows.iter().map(explain).collect();
    states.sort();
    let counted: Vec<String> = states
        .chunk_by(|a, b| a == b)
        .map(|same| format!("{} {}", same.len(), same[0]))
        .collect();
    format!("has {}", counted.join(", "))
}
