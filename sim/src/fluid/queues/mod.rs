//! Follows the queues and credit windows of a fabric through time, as amounts of bytes.
//!
//! Say a link is given more than it can carry. Its queue grows, and what does not fit in its credit
//! window waits with the credits of the links that brought it. Those links run out of credits, so
//! all their flows slow down, also those that go elsewhere. And every piece of a ring or a tree that
//! crosses one of these queues comes late. Loads alone show neither effect.
//!
//! [`routes`] lays out the paths as [`links`]. In each of the [`steps`] of time, the NICs then send
//! [`streams`] or [`pieces`] into them.

mod delays;
mod exit;
mod link;
mod links;
mod pieces;
mod queue;
mod routes;
mod steps;
mod streams;
mod turns;

use routes::Routes;
pub(crate) use steps::Effort;
use steps::FEWEST_STEPS;
pub(super) use steps::Run;

use crate::fabric::Fabric;
use crate::traffic::{Algorithm, Collective};

/// With all that goes with it, a hop adds up to about this much to the size of the links.
const WORK_OF_A_HOP: usize = 4;
/// How often the pieces of a tree are followed across the fabric at most.
const MOST_TREE_CROSSINGS: f64 = 3e6;
/// A ring or a tree has settled once it has sent this many times what it may have on its way at once.
const SETTLED_ROUNDS: f64 = 3.0;
/// An all-to-all has once each NIC has sent this many credit windows, which fills the buffers on its paths.
const SETTLED_WINDOWS: f64 = 16.0;

/// What the loads alone give for a job.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    /// How long its links are busy, and how long its last piece takes after that.
    pub(super) busy_ns: f64,
    pub(super) tail_ns: f64,
}

/// When the last byte of each job arrives, or `None` if the jobs cannot be followed in this way.
/// `rates` has the wires of each rail.
pub(super) fn times_ns(
    fabric: &Fabric,
    (jobs, estimates): (&[Collective], &[Estimate]),
    rates: &[&[f64]],
    run: Run,
) -> Option<Vec<f64>> {
    let effort = run.effort;
    let most_hops = effort.work / FEWEST_STEPS / WORK_OF_A_HOP;
    let mut routes = Routes::new(fabric, rates, jobs, run.seed, most_hops);
    let of_jobs = jobs.iter().map(|job| routes.add(job));
    let of_jobs: Vec<_> = of_jobs.collect::<Option<_>>()?;
    let links = routes.finish();
    // Jobs that each stay inside one node have no links.
    let steps = effort.work.checked_div(links.size())?.min(effort.steps);
    if steps < FEWEST_STEPS {
        return None;
    }
    let fine_ns = steps as f64 * links.fine_step_ns();
    let share = share_to_follow(fabric, jobs, estimates, fine_ns);
    let shorten = |job: &Collective| job.shortened(share.max(settled_share(fabric, job)));
    let short: Vec<_> = jobs.iter().map(shorten).collect();
    let scale = |job: usize| jobs[job].work() / short[job].work();
    let usual = |job: usize| estimates[job].busy_ns / scale(job) + estimates[job].tail_ns;
    let usual_ns: Vec<_> = (0..jobs.len()).map(usual).collect();
    let effort = Effort { steps, ..effort };
    let run = Run { effort, ..run };
    let times = steps::follow(fabric, (&short, &of_jobs), links, &usual_ns, run)?;
    let whole = |job: usize| {
        let tail_ns = estimates[job].tail_ns;
        (times[job] - tail_ns) * scale(job) + tail_ns
    };
    Some((0..jobs.len()).map(whole).collect())
}

/// The share of all jobs' work that is followed. A tree needs short steps, which reach only as far
/// as `fine_ns`. But a long one soon settles to a steady pace, so its start tells how long it takes.
fn share_to_follow(
    fabric: &Fabric,
    jobs: &[Collective],
    estimates: &[Estimate],
    fine_ns: f64,
) -> f64 {
    let trees = jobs.iter().zip(estimates);
    let trees = trees.filter(|(job, _)| job.algorithm == Algorithm::Tree && job.all_steps > 0);
    let shares = trees.map(|(job, estimate)| {
        let by_time = fine_ns / estimate.busy_ns;
        let by_pieces = MOST_TREE_CROSSINGS / job.messages(job.all_steps) as f64;
        by_time.min(by_pieces).max(settled_share(fabric, job))
    });
    shares.fold(1.0, f64::min)
}

/// The share of a job's work after which it runs at a steady pace.
fn settled_share(fabric: &Fabric, job: &Collective) -> f64 {
    let share = if job.algorithm == Algorithm::Alltoall {
        SETTLED_WINDOWS * f64::from(fabric.config.wires.switch_window) / job.most_on_a_rail()
    } else {
        SETTLED_ROUNDS * f64::from(job.window(0)) / job.all_steps as f64
    };
    share.min(1.0)
}
