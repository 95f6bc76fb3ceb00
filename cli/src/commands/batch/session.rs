//! A chain that this process has claimed: following it, leaving it, and saying what happens.

mod signals;
mod upstream;
mod wait_for_watcher;

use std::path::PathBuf;
use std::time::Instant;

use flow_engine::text::printable;
use flow_engine::{Diagnostic, Exit, Problem};
use flow_sbatch::{Chain, ChainHost, Claim, Driver, Error, Event, History, Ledger, Watcher};
use flow_slurm_client::Slurm;

use self::signals::Signals;
use super::setup::note;
use super::{remote, view};
use crate::failure::Failure;
use crate::global::{Format, Global, print, say};
use crate::render::elapsed;

pub(super) struct Session<'a> {
    pub(super) chain: Chain,
    keeper: Teller,
    slurm: Slurm,
    history: History,
    state_dir: PathBuf,
    global: &'a Global,
}

struct Teller {
    claim: Claim,
    began: Instant,
    /// Whether each new job's id goes to standard output, for a script to capture.
    prints_ids: bool,
}

impl ChainHost for Teller {
    fn save(&self, chain: &Chain) -> Result<(), Error> {
        self.claim.save(chain)
    }

    fn cancel_requested(&self) -> bool {
        self.claim.cancel_requested()
    }

    fn tell(&self, event: Event<'_>) {
        let since = elapsed(self.began.elapsed().as_secs_f64());
        let timed = |text: &str| say(&format!("{since:>6}  {}", printable(text)));
        match event {
            Event::Submitted(hop) => {
                if let Some(job) = hop.job.filter(|_| self.prints_ids) {
                    let _ = print(&format!("{job}\n"));
                }
                timed(&format!("submitted {hop}"));
            }
            Event::State { text, .. } | Event::Ended(text) => timed(text),
            Event::Note(text) => note(text),
        }
    }
}

impl<'a> Session<'a> {
    pub(super) fn new(claim: Claim, chain: Chain, global: &'a Global) -> Result<Self, Failure> {
        let state_dir = global.state_dir()?;
        Ok(Self {
            keeper: Teller {
                claim,
                began: Instant::now(),
                prints_ids: false,
            },
            slurm: Slurm::at(chain.job.host.as_deref()),
            history: History::of(&state_dir, &chain.job.cluster),
            chain,
            state_dir,
            global,
        })
    }

    /// Claims a stored chain, unless a live process has it.
    pub(super) fn try_open(id: &str, global: &'a Global) -> Result<Option<Self>, Failure> {
        let ledger = Ledger::of(&global.state_dir()?);
        let Some(claim) = ledger.try_claim(id)? else {
            return Ok(None);
        };
        ledger
            .load(id)?
            .map(|chain| Self::new(claim, chain, global))
            .transpose()
    }

    pub(super) fn driver(&mut self) -> Driver<'_> {
        Driver::new(
            &self.slurm,
            &mut self.chain,
            &self.keeper,
            Some(&self.history),
        )
    }

    pub(super) fn save(&self) -> Result<(), Error> {
        self.keeper.save(&self.chain)
    }

    /// Brings the record up to date, and submits nothing.
    pub(super) async fn refresh(&mut self) -> Result<(), Error> {
        if self.chain.progress.end.is_some() {
            Ok(())
        } else if remote::is_handed_over(&self.chain) {
            let recalled = remote::recall(&self.slurm, &self.chain).await?;
            self.merge(recalled)
        } else if self.chain.watcher.is_none() {
            self.driver().refresh().await
        } else {
            Ok(())
        }
    }

    fn merge(&mut self, theirs: Option<Chain>) -> Result<(), Error> {
        let Some(theirs) = theirs else { return Ok(()) };
        self.chain.progress = theirs.progress;
        if let Err(error) = self.history.add(&self.chain.samples()) {
            note(&format!("the run is not in the history: {error}"));
        }
        self.save()
    }

    /// Whether the chain has a job in the queue, or another hop to come.
    pub(super) async fn goes_on(&self) -> bool {
        self.chain.status().is_none()
            && (self.chain.progress.current.job.is_none()
                || !matches!(self.chain.in_queue(&self.slurm).await, Ok((None, None))))
    }

    /// `flow resume`: follows the chain to its end. A watched one gets its watcher back if it lost it.
    pub(super) async fn resume(self) -> Result<Exit, Failure> {
        let chain = &self.chain;
        let exports_ours =
            chain.job.host.is_none() && chain.policy.can_retry() && chain.status().is_none();
        if exports_ours
            && (chain.circumstances.as_ref()).is_some_and(|first| !first.has_our_environment())
        {
            note(
                "some variables of the first hop were not stored, as secrets never are, and a later hop gets this shell's",
            );
        }
        self.go_on(false, None).await
    }

    /// Carries the chain to its end or, with `detach` or after a signal, as far as is needed to leave.
    pub(super) async fn go_on(
        mut self,
        detach: bool,
        watcher: Option<Watcher>,
    ) -> Result<Exit, Failure> {
        let mut signals = Signals::listen()?;
        self.keeper.prints_ids = self.global.format == Format::Text;
        self.chain.detached = false;
        self.chain.interrupted &= !detach && self.chain.watcher.is_some();
        self.save()?;
        if self.chain.progress.current.job.is_some() && self.chain.watcher.is_none() {
            self.print_id();
        }
        let id = self.chain.id.clone();
        let cut_short = |error: Error| {
            Problem::from(error).with_fix(format!("the job may still run; `flow resume {id}` goes on with it, and `flow cancel {id}` ends it"))
        };
        let (state_dir, waits) = (self.state_dir.clone(), self.chain.waits.clone());
        let work = async {
            if detach || self.chain.watcher.is_some() {
                self.leave(watcher.clone()).await?;
                upstream::look(waits.as_ref(), &state_dir).await;
                return Ok(());
            }
            self.driver().launch().await?;
            let mut driver = self.driver();
            tokio::select! {
                followed = driver.follow() => followed,
                never = upstream::tend(waits.as_ref(), &state_dir) => match never {},
            }
        };
        let mut signalled = tokio::select! {
            done = work => done.map(|()| None).map_err(cut_short)?,
            exit = signals.next() => Some(exit),
        };
        if signalled.is_some() {
            tokio::select! {
                left = self.leave_in_haste(watcher) => left.map_err(cut_short)?,
                () = signals.second_interrupt() => say(&format!("left at once; `flow resume {id}` goes on with the chain")),
            }
        }
        let global = self.global;
        // This gives up the claim, for which a watcher would wait.
        let mut chain = self.into_chain();
        if !detach && signalled.is_none() && chain.status().is_none() {
            say(
                "a watcher job carries the chain; waiting for its end, and Ctrl-C leaves it running",
            );
            signalled = tokio::select! {
                ended = wait_for_watcher::keep(&mut chain, global, &cut_short) => ended.map(|()| None)?,
                exit = signals.next() => Some(exit),
            };
        }
        let exit = report(&chain, global).await?;
        Ok(signalled.unwrap_or(exit))
    }

    fn into_chain(self) -> Chain {
        self.chain
    }

    fn print_id(&self) {
        if let Some(job) = self
            .chain
            .progress
            .current
            .job
            .filter(|_| self.keeper.prints_ids)
        {
            let _ = print(&format!("{job}\n"));
        }
    }

    /// Sees the job released, with a watcher behind it if there are rules to carry.
    async fn leave(&mut self, watcher: Option<Watcher>) -> Result<(), Error> {
        if self.chain.watcher.is_none() && self.chain.policy.can_retry() {
            self.chain.watcher = watcher;
            self.save()?;
        }
        if remote::is_handed_over(&self.chain) {
            let known = self.chain.progress.current.job;
            let (theirs, outcome) = remote::hand_over(&self.slurm, &self.chain).await;
            self.merge(theirs)?;
            if self.chain.progress.current.job != known {
                self.print_id();
            }
            outcome?;
        } else if self.chain.watcher.is_some() {
            let state_dir = self.state_dir.clone();
            self.driver().carry(&state_dir, None).await?;
        } else {
            self.driver().launch().await?;
        }
        self.chain.detached = true;
        self.save()
    }

    /// After Ctrl-C or a hang-up the job goes on, and its rules too if a watcher can be had.
    async fn leave_in_haste(&mut self, mut watcher: Option<Watcher>) -> Result<(), Error> {
        if self.chain.watcher.is_none() && self.chain.hops().all(|hop| hop.job.is_none()) {
            say("stopped before the job was let run");
            return self.driver().cancel().await;
        }
        self.chain.interrupted = true;
        say("detaching; Ctrl-C again leaves at once");
        if let Some(wanted) = watcher
            .as_ref()
            .filter(|_| self.chain.policy.can_retry() && self.chain.watcher.is_none())
            && let Err(mistake) =
                remote::check(&self.slurm, &self.chain, wanted, &self.state_dir).await
        {
            note(&mistake.message);
            watcher = None;
        }
        self.leave(watcher).await
    }
}

async fn report(chain: &Chain, global: &Global) -> Result<Exit, Failure> {
    let id = &chain.id;
    if let Some(end) = chain
        .progress
        .end
        .as_ref()
        .filter(|end| end.stop.reason == "refused" && chain.progress.earlier.is_empty())
    {
        return Err(Diagnostic::new(&end.stop.message).into());
    }
    let view = view::View::with_log(chain, None).await;
    let Some(status) = chain.status() else {
        global.emit(&view, String::new)?;
        say(&match (&chain.watcher, chain.policy.can_retry()) {
            (Some(_), _) => format!(
                "a watcher job carries chain {id}: `flow show {id}` shows it, and `flow cancel {id}` ends it"
            ),
            (None, true) => format!(
                "the job goes on, but nothing will resubmit it until `flow resume {id}`; `flow cancel {id}` ends it"
            ),
            (None, false) => format!(
                "the job goes on: `flow show {id}` shows it, and `flow cancel {id}` ends it"
            ),
        });
        return Ok(Exit::Success);
    };
    view.emit(global)?;
    Ok(status.into())
}
