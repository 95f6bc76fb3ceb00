//! A fabric with its traffic, checked and ready to run.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use crate::error::Error;
use crate::fabric::Fabric;
use crate::kernel::{self, Tally};
use crate::report::Report;
use crate::traffic::{Pattern, Traffic, Workload};
use crate::units::{NEVER, Ticks};

/// More could find no work, even in a long sweep.
const MOST_THREADS: usize = 256;

/// Is told often what share of a run is done, and may stop it.
pub type Watcher<'a> = &'a (dyn Fn(f64) -> ControlFlow<()> + Sync);

/// One run.
#[derive(Debug)]
pub struct Simulation<'a> {
    pub(crate) fabric: &'a Fabric,
    pub(crate) workload: Workload,
    pub(crate) pattern: Pattern,
    pub(crate) end: Ticks,
    pub(crate) seed: u64,
    notes: Vec<Error>,
}

impl<'a> Simulation<'a> {
    /// Checks the traffic against the fabric, and reads the files that it names.
    pub fn new(fabric: &'a Fabric, traffic: &Traffic) -> Result<Self, Error> {
        let mut notes = Vec::new();
        Ok(Self {
            fabric,
            workload: traffic.workload(fabric, &mut notes)?,
            pattern: traffic.pattern,
            end: traffic.end(fabric)?,
            seed: traffic.seed,
            notes,
        })
    }

    /// Remarks on what was ignored in the traffic's files.
    pub fn notes(&self) -> &[Error] {
        &self.notes
    }

    /// Runs on that many `threads`, or on every core. Returns `None` if the watcher stopped it.
    pub fn run(&self, threads: Option<NonZeroUsize>, watcher: Watcher) -> Option<Report> {
        on_threads(threads, || self.report(watcher))
    }

    pub(crate) fn report(&self, watcher: Watcher) -> Option<Report> {
        let tally = self.tally(watcher)?;
        let mut report = Report::new(self, &tally);
        // While traffic still moves, a deadlock looks like a long queue. It shows once the same
        // messages are left to drain.
        if self.end != NEVER && !tally.came_to_rest && self.fabric.can_deadlock() {
            let drained = self.tally_until(NEVER, &|_| watcher(1.0))?;
            report.deadlocked_messages = drained.deadlocked();
        }
        Some(report)
    }

    pub(crate) fn tally(&self, watcher: Watcher) -> Option<Tally> {
        self.tally_until(self.end, watcher)
    }

    fn tally_until(&self, end: Ticks, watcher: Watcher) -> Option<Tally> {
        kernel::run(
            self.fabric,
            &self.workload,
            self.end,
            end,
            self.seed,
            watcher,
        )
    }
}

/// Results do not depend on the threads, so if none can be started the caller's own will do.
pub(crate) fn on_threads<T: Send>(
    threads: Option<NonZeroUsize>,
    work: impl FnOnce() -> T + Send,
) -> T {
    match rayon::ThreadPoolBuilder::new()
        .num_threads(threads.map_or(0, |threads| threads.get().min(MOST_THREADS)))
        .build()
    {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}
