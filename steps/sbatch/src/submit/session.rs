//! A chain that this process has claimed, and so may act for.

use flow_slurm_client::Slurm;
use tokio::time::Instant;

use super::context::{Console, Context, show};
use super::remote;
use crate::{Chain, ChainHost, Claim, Driver, Error, Event, History, Watcher};

/// A claimed chain. No other process acts for the chain until this is dropped.
pub struct Session<'a> {
    pub(super) chain: Chain,
    pub(super) slurm: Slurm,
    pub(super) context: Context<'a>,
    host: Foreground<'a>,
    history: History,
}

/// Stores the chain in the state folder, and shows its events on the console.
struct Foreground<'a> {
    claim: Claim,
    console: &'a dyn Console,
    began: Instant,
    /// Whether each new job's id is printed. It is not when this `flow` answers another one.
    prints_ids: bool,
}

impl ChainHost for Foreground<'_> {
    fn save(&self, chain: &Chain) -> Result<(), Error> {
        self.claim.save(chain)
    }

    fn cancel_requested(&self) -> bool {
        self.claim.cancel_requested()
    }

    fn tell(&self, event: Event<'_>) {
        if let Event::Submitted(hop) = &event
            && let Some(job) = hop.job.filter(|_| self.prints_ids)
        {
            self.console.job_id(job);
        }
        show(self.console, self.began.elapsed(), &event);
    }
}

impl<'a> Session<'a> {
    pub(super) fn new(claim: Claim, chain: Chain, context: &Context<'a>) -> Self {
        Self {
            host: Foreground {
                claim,
                console: context.console,
                began: Instant::now(),
                prints_ids: false,
            },
            slurm: Slurm::at(chain.job.host.as_deref()),
            history: context.history(&chain.job.cluster),
            context: context.clone(),
            chain,
        }
    }

    /// Claims a stored chain. Gives `None` if a live process has it, or if it has been deleted.
    pub fn try_open(id: &str, context: &Context<'a>) -> Result<Option<Self>, Error> {
        let ledger = context.ledger();
        let Some(claim) = ledger.try_claim(id)? else {
            return Ok(None);
        };
        Ok(ledger
            .load(id)?
            .map(|chain| Self::new(claim, chain, context)))
    }

    /// Gives up the claim.
    pub(super) fn into_chain(self) -> Chain {
        self.chain
    }

    pub(super) fn driver(&mut self) -> Driver<'_> {
        Driver::new(
            &self.slurm,
            &mut self.chain,
            &self.host,
            Some(&self.history),
        )
    }

    pub(super) fn save(&self) -> Result<(), Error> {
        self.host.save(&self.chain)
    }

    /// Prints the id of each new job from now on.
    pub(super) fn start_printing_ids(&mut self) {
        self.host.prints_ids = true;
    }

    /// Prints the id of the current hop's job, if it has one and ids are being printed.
    pub(super) fn print_id(&self) {
        if let Some(job) = (self.chain.progress.current.job).filter(|_| self.host.prints_ids) {
            self.context.console.job_id(job);
        }
    }

    /// Brings the record up to date, and submits nothing.
    pub(super) async fn refresh(&mut self) -> Result<(), Error> {
        if self.chain.progress.end.is_some() {
            Ok(())
        } else if remote::is_handed_over(&self.chain) {
            let recalled = remote::recall(&self.slurm, &self.chain).await?;
            self.take_progress_from(recalled)
        } else if self.chain.watcher.is_none() {
            self.driver().refresh().await
        } else {
            Ok(())
        }
    }

    /// Copies the progress in the cluster's record of the chain into our own.
    fn take_progress_from(&mut self, remote: Option<Chain>) -> Result<(), Error> {
        let Some(remote) = remote else { return Ok(()) };
        self.chain.progress = remote.progress;
        if let Err(error) = self.history.add(&self.chain.samples()) {
            (self.context).note(format!("the run is not in the history: {error}"));
        }
        self.save()
    }

    /// Whether the chain has a job in the queue, or another hop to come.
    pub(super) async fn is_alive(&self) -> bool {
        self.chain.status().is_none()
            && (self.chain.progress.current.job.is_none()
                || !matches!(self.chain.in_queue(&self.slurm).await, Ok((None, None))))
    }

    /// Does what the chain needs now, and queues a watcher job to do the rest. `own_job` is the
    /// watcher job that this process runs in, if any.
    pub(super) async fn carry(&mut self, own_job: Option<u64>) -> Result<(), Error> {
        let state_dir = self.context.state_dir.clone();
        self.driver().carry(&state_dir, own_job).await
    }

    /// Makes sure that the job is released, with `watcher` queued behind it if the chain has rules.
    pub(super) async fn detach(&mut self, watcher: Option<Watcher>) -> Result<(), Error> {
        if self.chain.watcher.is_none() && self.chain.policy.can_retry() {
            self.chain.watcher = watcher;
            self.save()?;
        }
        if remote::is_handed_over(&self.chain) {
            let known = self.chain.progress.current.job;
            let (record, outcome) =
                remote::hand_over(&self.slurm, &self.chain, self.context.console).await;
            self.take_progress_from(record)?;
            if self.chain.progress.current.job != known {
                self.print_id();
            }
            outcome?;
        } else if self.chain.watcher.is_some() {
            self.carry(None).await?;
        } else {
            self.driver().launch().await?;
        }
        self.chain.detached = true;
        self.save()
    }
}
