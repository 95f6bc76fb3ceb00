//! A fabric with its traffic, checked and ready to run.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::fabric::Fabric;
use crate::fluid::Detail;
use crate::kernel::{self, Tally};
use crate::report::Report;
use crate::traffic::{Jobs, Pattern, Traffic, Workload};
use crate::units::{NEVER, Ticks, nanos};
use crate::{failures, fluid};

/// On GPU nodes, a collective of more packets than this is simulated in fluid mode by default.
/// They would take a few seconds.
const MOST_PACKETS: f64 = 1e7;

/// More could find no work, even in a long sweep.
const MOST_THREADS: usize = 256;

/// Is told often what share of a run is done, and may stop it.
pub type Watcher<'a> = &'a (dyn Fn(f64) -> ControlFlow<()> + Sync);

/// How traffic is simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Every packet is followed through queues and credit windows.
    Packet,
    /// Links are shared among flows, with no packets.
    Fluid,
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "packet" => Ok(Self::Packet),
            "fluid" => Ok(Self::Fluid),
            _ => Err(Error::new("the modes are packet and fluid")),
        }
    }
}

/// How to simulate, and what to work out besides.
#[derive(Clone, Copy, Debug, Default)]
pub struct Method {
    /// By default packets, or fluid where failures are ranked or a collective on GPU nodes is large.
    pub mode: Option<Mode>,
    /// Also simulates the loss of each switch and link.
    pub rank_failures: bool,
    /// Fluid mode follows queues in fewer and longer steps, for a caller that has many fabrics to try.
    pub quick: bool,
}

/// One run.
#[derive(Debug)]
pub struct Simulation<'a> {
    pub(crate) fabric: &'a Fabric,
    pub(crate) workload: Workload,
    pub(crate) pattern: Pattern,
    pub(crate) mode: Mode,
    /// Whether it has few enough packets to follow them all in seconds.
    pub(crate) is_short: bool,
    rank_failures: bool,
    detail: Detail,
    pub(crate) end: Ticks,
    pub(crate) seed: u64,
    notes: Vec<Error>,
}

impl<'a> Simulation<'a> {
    /// Checks the traffic against the fabric, and reads the files that it names.
    pub fn new(fabric: &'a Fabric, traffic: &Traffic, method: Method) -> Result<Self, Error> {
        let (mut notes, on_gpus) = (Vec::new(), fabric.config.nodes.is_some());
        let usual_size = if on_gpus || method.rank_failures {
            1 << 30
        } else {
            16 << 20
        };
        let workload = traffic.workload(fabric, usual_size, &mut notes)?;
        let remarks = workload.jobs().iter().flat_map(|job| &job.remarks);
        notes.extend(remarks.map(Error::new));
        let packets = workload.total_bytes() / f64::from(fabric.config.wires.chunk_bytes);
        let is_short = packets <= MOST_PACKETS;
        let is_large = on_gpus && traffic.pattern.is_collective() && !is_short;
        let mode = match method.mode {
            Some(mode) => mode,
            None if method.rank_failures => Mode::Fluid,
            None if is_large && traffic.sample_steps.is_none() => Mode::Fluid,
            None => Mode::Packet,
        };
        if mode == Mode::Fluid && traffic.sample_steps.is_some() {
            notes.push(Error::new(
                "fluid mode simulates all steps, so it takes no sample of them",
            ));
        }
        if mode == Mode::Fluid || method.rank_failures || !fabric.is_regular() {
            fabric.check_path_memory()?;
        }
        Ok(Self {
            fabric,
            workload,
            pattern: traffic.pattern,
            mode,
            is_short,
            rank_failures: method.rank_failures,
            detail: match method {
                // A ranking leaves out queues, and so must the result that its losses are compared with.
                _ if method.rank_failures => Detail::Loads,
                _ if method.quick => Detail::QUICK,
                _ => Detail::FULL,
            },
            end: traffic.end(fabric)?,
            seed: traffic.seed,
            notes,
        })
    }

    /// Remarks on what was ignored in the traffic's files, and on how jobs work round dead NICs.
    pub fn notes(&self) -> &[Error] {
        &self.notes
    }

    /// Runs on that many `threads`, or on every core. Returns `None` if the watcher stopped it.
    pub fn run(&self, threads: Option<NonZeroUsize>, watcher: Watcher) -> Option<Report> {
        on_threads(threads, || self.report(watcher))
    }

    pub(crate) fn report(&self, watcher: Watcher) -> Option<Report> {
        // Ranking failures takes most of the time, and jobs take as long again to run alone.
        let jobs = self.workload.jobs().len();
        let all = if self.rank_failures { 0.0 } else { 1.0 };
        let together = if jobs > 1 { all / 2.0 } else { all };
        let mut report = self.once(&|done| watcher(done * together))?;
        for (index, job) in report.jobs.iter_mut().enumerate() {
            let share = |done| together * (1.0 + (index as f64 + done) / jobs as f64);
            let alone = self.alone(index)?.once(&|done| watcher(share(done)))?;
            job.busbw_alone = alone.collective.map(|alone| alone.busbw);
        }
        if self.rank_failures {
            report.failures = failures::rank(self, watcher)?;
        }
        Some(report)
    }

    /// One of its jobs, on the same nodes, with the fabric to itself.
    fn alone(&self, job: usize) -> Option<Self> {
        let request = self.workload.jobs()[job].request.clone();
        Some(Self {
            workload: Workload::Jobs(Jobs::new(vec![request], self.fabric).ok()?),
            notes: Vec::new(),
            ..*self
        })
    }

    fn once(&self, watcher: Watcher) -> Option<Report> {
        if self.mode == Mode::Fluid {
            let outcome = fluid::run(
                self.fabric,
                &self.workload,
                self.end_ns(),
                self.seed,
                self.detail,
                watcher,
            )?;
            return Some(Report::of_flows(self, &outcome));
        }
        let tally = self.tally(watcher)?;
        let mut report = Report::of_packets(self, &tally);
        // While traffic still moves, a deadlock looks like a long queue. It shows once the same
        // messages are left to drain.
        if self.end != NEVER && !tally.came_to_rest && self.fabric.can_deadlock() {
            let drained = self.tally_until(NEVER, &|_| watcher(1.0))?;
            report.deadlocked_messages = drained.deadlocked();
        }
        Some(report)
    }

    /// When the run stops. It is infinite if the run goes on until everything has arrived.
    pub(crate) fn end_ns(&self) -> f64 {
        if self.end == NEVER {
            f64::INFINITY
        } else {
            nanos(self.end)
        }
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
