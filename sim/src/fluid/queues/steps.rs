//! Takes jobs through time. Each step lets the NICs send, moves the bytes forward through the
//! links, and then works out backward how long they wait.

use std::mem::swap;

use fastrand::Rng;

use super::links::Links;
use super::pieces::Pieces;
use super::routes::Start;
use super::streams::{self, Streams};
use crate::fabric::Fabric;
use crate::routing::Router;
use crate::simulation::Watcher;
use crate::traffic::{Algorithm, Collective};

/// A run is cut into at least this many steps.
pub(super) const FEWEST_STEPS: usize = 200;
/// Long steps settle queues quickly, but they also damp any imbalance that would grow. Rings send in
/// the same way from start to end. So after this many steps their queues move on by short steps,
/// each of which stands for a long one.
const SETTLING_STEPS: usize = 300;
/// A run that takes this many times longer than its loads say is given up. It may be deadlocked.
const MOST_SLOWDOWN: usize = 8;
/// A ring whose pieces cross the fabric more often than this is followed as a stream.
const MOST_RING_CROSSINGS: u64 = 12_000_000;

/// How much may be spent on following some jobs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Effort {
    /// The time that they are expected to take is cut into no more than this many steps.
    pub(crate) steps: usize,
    /// The most steps times the [`Links::size`]. A thousand million take about five seconds.
    pub(crate) work: usize,
    /// Whether to look for imbalances that are rare, and take thousands of steps to grow.
    pub(crate) is_thorough: bool,
}

/// How to follow some jobs.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub(crate) effort: Effort,
    pub(crate) seed: u64,
    pub(crate) watcher: Watcher<'a>,
}

/// How one job's traffic is followed.
enum Senders<'a> {
    Streams(Streams),
    Pieces(Pieces<'a>),
}

impl<'a> Senders<'a> {
    /// `step_ns` is the longest step that the job will meet.
    fn new(
        fabric: &'a Fabric,
        (number, job): (usize, &'a Collective),
        starts: &[Start],
        step_ns: f64,
        idle_ns: &[f64],
    ) -> Self {
        // Under any other routing all pieces take the same paths, and keep their order.
        let can_overtake = matches!(job.algorithm, Algorithm::Ring { .. })
            && matches!(fabric.router, Router::Adaptive);
        // A piece crosses the fabric at most once in a step.
        let keeps_up = |member| step_ns <= streams::hold_ns(fabric, job, member, 0);
        let is_affordable = job.messages(job.all_steps) <= MOST_RING_CROSSINGS;
        let is_by_pieces = job.algorithm == Algorithm::Tree
            || (can_overtake && is_affordable && (0..job.count()).all(keeps_up));
        if is_by_pieces && !starts.is_empty() {
            Self::Pieces(Pieces::new(fabric, job, starts))
        } else {
            Self::Streams(Streams::new(fabric, (number, job), starts, idle_ns))
        }
    }

    /// When the last byte arrives, once that is known.
    fn end_ns(&self) -> Option<f64> {
        match self {
            Self::Streams(streams) => streams.end_ns(),
            Self::Pieces(pieces) => pieces.end_ns(),
        }
    }
}

/// When the last byte of each job arrives. They are expected to take `usual_ns`.
/// Returns `None` if they take far longer, or if the watcher stops them.
pub(super) fn follow(
    fabric: &Fabric,
    (jobs, starts): (&[Collective], &[Vec<Start>]),
    mut links: Links,
    usual_ns: &[f64],
    Run {
        effort: Effort {
            steps, is_thorough, ..
        },
        seed,
        watcher,
    }: Run,
) -> Option<Vec<f64>> {
    let fine_ns = links.fine_step_ns();
    let step_for = |usual_ns: f64| {
        let step_ns = fine_ns.min(usual_ns / FEWEST_STEPS as f64);
        step_ns.max(usual_ns / steps as f64)
    };
    let longest_ns = usual_ns.iter().copied().fold(1.0, f64::max);
    let (mut now, mut rng) = (0.0, Rng::with_seed(seed));
    let (mut before, mut after, mut slowest_ns) = (Vec::new(), Vec::new(), Vec::new());
    // With no traffic yet, this finds how long each path takes.
    links.advance(fine_ns, &mut rng);
    links.delays(&mut after);
    links.slowest_ns(&mut slowest_ns);
    let of_job = |job: usize| {
        let step_ns = step_for(usual_ns[job]);
        Senders::new(
            fabric,
            (job, &jobs[job]),
            &starts[job],
            step_ns,
            &slowest_ns,
        )
    };
    let mut senders: Vec<_> = (0..jobs.len()).map(of_job).collect();
    for taken in 0..MOST_SLOWDOWN * steps * jobs.len() {
        // The shortest job that still runs sets the step.
        let running = (0..jobs.len()).filter(|&job| senders[job].end_ns().is_none());
        let is_ring = |job: usize| matches!(jobs[job].algorithm, Algorithm::Ring { .. });
        let is_steady = is_thorough && taken >= SETTLING_STEPS && running.clone().all(is_ring);
        let Some(shortest) = running.map(|job| usual_ns[job]).reduce(f64::min) else {
            return senders.iter().map(Senders::end_ns).collect();
        };
        let step = step_for(shortest);
        watcher((now / longest_ns).min(1.0)).continue_value()?;
        let needs_times = |own: &Senders| matches!(own, Senders::Streams(own) if own.needs_times());
        if senders.iter().any(needs_times) {
            links.slowest_ns(&mut slowest_ns);
        }
        let mut by_pieces = Vec::new();
        for own in senders.iter_mut().filter(|own| own.end_ns().is_none()) {
            match own {
                Senders::Streams(streams) => streams.send(&mut links, &slowest_ns, now, step),
                Senders::Pieces(pieces) => {
                    pieces.send(&mut links, now, step);
                    by_pieces.push(pieces);
                }
            }
        }
        links.advance(if is_steady { step.min(fine_ns) } else { step }, &mut rng);
        if !by_pieces.is_empty() {
            swap(&mut before, &mut after);
            links.delays(&mut after);
        }
        for pieces in by_pieces {
            pieces.deliver([&before, &after], &mut rng);
        }
        now += step;
    }
    None
}
