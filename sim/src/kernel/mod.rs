//! Runs the model, one window of simulated time after another.
//!
//! A window is as long as the shortest chunk takes on a wire, so whatever is sent during one
//! arrives in a later one. A port is a FIFO, so a chunk's departure is known as soon as the port
//! accepts it: a hop costs one arrival and one credit, and no event for sending.
//!
//! Credits take under a nanosecond, which is far less than a window. But they only flow against
//! the traffic, and traffic only goes up and then down. So within a window the ports are taken in
//! stages, from the end of a path to its start: leaves downward, the middle level downward, the top
//! level, the middle level upward, leaves upward, and last the NICs. Each stage finds every credit
//! that it is due already filed.
//!
//! A fabric that is no tree of up to three levels has no such order. All its ports between switches
//! are one stage, and a credit may then be late by up to one window.
//!
//! Pods meet only at the top level. The fabric is cut into blocks of pods and blocks of top
//! switches, and the two kinds take turns; blocks of one kind share nothing and may run on any
//! threads. The cut depends on the fabric alone, and so the result does not depend on the threads.
#![expect(
    clippy::inline_always,
    reason = "on the path of every hop, where a call costs more than the work"
)]

mod block;
mod calendar;
mod fifo;
mod layout;
mod nics;
mod order;
mod receiver;
mod switches;
mod tally;
#[cfg(test)]
mod tests;
mod warm;

use block::{Outbox, PodBlock};
use calendar::Window;
use layout::Layout;
use rayon::prelude::*;
use switches::Switches;
pub(crate) use tally::{Histogram, Tally};
#[cfg(test)]
pub(crate) use tests::{audit, audit_fabric};

use crate::fabric::Fabric;
use crate::simulation::Watcher;
use crate::traffic::Workload;
use crate::units::{NEVER, Ticks};

/// With fewer events in a window, waking another thread costs more than it saves.
const EVENTS_WORTH_SHARING: usize = 1500;

/// About a hundredth of a second of work.
const EVENTS_BETWEEN_REPORTS: usize = 500_000;

/// What every block reads.
struct World<'a> {
    fabric: &'a Fabric,
    workload: &'a Workload,
    layout: Layout,
    seed: u64,
    /// Nothing after this is counted.
    end: Ticks,
    /// No server sends after this.
    sends_until: Ticks,
}

/// Everything that changes during a run.
struct State {
    pods: Vec<PodBlock>,
    tops: Vec<Switches>,
    from_pods: Vec<Outbox>,
    from_tops: Vec<Outbox>,
}

/// Simulates until `end`, or until nothing is left to happen. Returns `None` if the watcher stops it.
pub(crate) fn run(
    fabric: &Fabric,
    workload: &Workload,
    sends_until: Ticks,
    end: Ticks,
    seed: u64,
    watcher: Watcher,
) -> Option<Tally> {
    let world = World {
        fabric,
        workload,
        layout: Layout::new(fabric, workload),
        seed,
        end,
        sends_until,
    };
    let mut state = State::new(&world, seed);
    let clock = world.layout.clock;
    let total_bytes = workload.total_bytes();
    let threads = rayon::current_thread_index().is_some() && rayon::current_num_threads() > 1;
    let (mut previous, mut window) = (None, clock.window(0));
    let (mut events, mut unreported) = (0, 0);
    loop {
        let shared = threads && events >= EVENTS_WORTH_SHARING;
        events = state.advance(&world, previous, window, shared);
        let earliest = state.earliest(window);
        if earliest == NEVER || window.start > end.min(NEVER / 2) {
            let mut tally = state.finish(&world);
            tally.came_to_rest = earliest == NEVER && window.end <= end;
            return Some(tally);
        }
        (previous, window) = (Some(window), clock.window(earliest.max(window.index + 1)));
        unreported += events + 50;
        if unreported >= EVENTS_BETWEEN_REPORTS {
            unreported = 0;
            let done = if end == NEVER {
                state.delivered_bytes() / total_bytes
            } else {
                window.start as f64 / end as f64
            };
            watcher(done.min(1.0)).continue_value()?;
        }
    }
}

impl State {
    fn new(world: &World, seed: u64) -> Self {
        let blocks = world.layout.blocks;
        let mut seeds = fastrand::Rng::with_seed(seed);
        let outboxes = || (0..blocks).map(|_| Outbox::new(blocks)).collect();
        let mut pods: Vec<_> = (0..blocks)
            .map(|block| PodBlock::new(world, block, &mut seeds))
            .collect();
        let mut post = |message: crate::traffic::Message| {
            let (leaf, _) = (world.fabric.graph()).home(world.fabric.place_of(message.nic).0);
            pods[usize::from(world.layout.sites[leaf as usize].block)].post(world, message);
        };
        match world.workload {
            Workload::Stream(_) => {}
            Workload::Matrix(messages) => {
                let sent = messages
                    .iter()
                    .filter(|message| message.created < world.sends_until);
                sent.copied().for_each(post);
            }
            Workload::Jobs(jobs) => {
                for job in &jobs.each {
                    job.start(world.fabric, |piece| post(job.message(world.fabric, piece)));
                }
            }
        }
        let tops = (blocks..2 * blocks)
            .map(|block| Switches::new(world, block, seeds.fork()))
            .collect();
        Self {
            pods,
            tops,
            from_pods: outboxes(),
            from_tops: outboxes(),
        }
    }

    /// Finishes the `previous` window and takes `window` as far as the top level, so that a block
    /// of pods is visited once for each window. Returns the number of events.
    fn advance(
        &mut self,
        world: &World,
        previous: Option<Window>,
        window: Window,
        shared: bool,
    ) -> usize {
        let from_tops = &self.from_tops;
        let below = each(
            &mut self.pods,
            &mut self.from_pods,
            shared,
            |block, outbox| block.advance(world, previous, window, from_tops, outbox),
        );
        let from_pods = &self.from_pods;
        below
            + each(
                &mut self.tops,
                &mut self.from_tops,
                shared,
                |block, outbox| block.advance_top(world, window, from_pods, outbox),
            )
    }

    /// The first window in which something is still to happen.
    fn earliest(&self, window: Window) -> u64 {
        if self.from_tops.iter().any(|outbox| !outbox.is_empty()) {
            return window.index;
        }
        self.pods
            .iter()
            .map(PodBlock::earliest)
            .chain(self.tops.iter().map(Switches::earliest))
            .min()
            .unwrap_or(NEVER)
    }

    fn delivered_bytes(&self) -> f64 {
        self.pods.iter().map(PodBlock::delivered_bytes).sum::<u64>() as f64
    }

    fn finish(self, world: &World) -> Tally {
        let mut total = Tally::default();
        for block in self.pods {
            block.finish(world, &mut total);
        }
        for block in self.tops {
            block.finish(world, &mut total);
        }
        total
    }
}

fn each<B: Send>(
    blocks: &mut [B],
    outboxes: &mut [Outbox],
    shared: bool,
    work: impl Fn(&mut B, &mut Outbox) -> usize + Sync,
) -> usize {
    if shared {
        blocks
            .par_iter_mut()
            .zip(outboxes)
            .with_max_len(1)
            .map(|(block, outbox)| work(block, outbox))
            .sum()
    } else {
        blocks
            .iter_mut()
            .zip(outboxes)
            .map(|(block, outbox)| work(block, outbox))
            .sum()
    }
}
