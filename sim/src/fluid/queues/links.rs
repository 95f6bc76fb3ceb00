//! All the links that some traffic takes, and the order in which a step of time visits them.
//!
//! Say a leaf has traffic for ten other leaves, and four uplinks. The traffic for each of those leaves
//! is a junction: bytes that are at one place, and go on in the same way. The uplinks together are
//! the exit of all ten. Each uplink then has ten hops, one from each junction to its like at a spine.

use std::ops::Range;

use fastrand::Rng;

use super::delays::{Crossing, Moments};
use super::exit::{Blocking, Exit};
use super::link::{DAMPING, Link};

/// Where one sender's traffic enters the fabric.
pub(super) struct Source {
    pub(super) parts: Vec<Part>,
    /// The place in `parts` for each of its peers, in the order in which it sends to them.
    pub(super) order: Vec<u32>,
}

/// What a sender has for one junction of its NIC.
pub(super) struct Part {
    pub(super) junction: u32,
    /// Its share of the sender's turns, while there is something left for every peer.
    pub(super) share: f32,
    /// The share of all the sender's bytes that have been sent when this part has no more.
    pub(super) until: f32,
}

/// The parts that are equally far along a path: the NICs, the leaves' uplinks, and so on.
pub(super) struct Stage {
    pub(super) exits: Vec<u32>,
    pub(super) links: Vec<u32>,
}

pub(super) struct Links {
    pub(super) each: Vec<Link>,
    exits: Vec<Exit>,
    /// What each exit now does to the links that feed it.
    blocking: Vec<Blocking>,
    stages: Vec<Stage>,
    sources: Vec<Source>,
    /// For each junction, its job, what has come in this step, and what is being passed on, in GB/s.
    jobs: Vec<u32>,
    arriving: Vec<f32>,
    rates: Vec<f32>,
    fine_step_ns: f64,
}

impl Links {
    /// `jobs` has the job of each junction.
    pub(super) fn new(
        each: Vec<Link>,
        exits: Vec<Exit>,
        stages: Vec<Stage>,
        sources: Vec<Source>,
        jobs: Vec<u32>,
    ) -> Self {
        let windows = each.iter().map(Link::window_ns);
        Self {
            fine_step_ns: DAMPING * windows.fold(f64::INFINITY, f64::min),
            blocking: vec![Blocking::default(); exits.len()],
            arriving: vec![0.0; jobs.len()],
            rates: vec![0.0; jobs.len()],
            each,
            exits,
            stages,
            sources,
            jobs,
        }
    }

    /// A step that is short enough for every queue to be followed in full.
    pub(super) fn fine_step_ns(&self) -> f64 {
        self.fine_step_ns
    }

    /// Adds a `rate` to what a source sends in this step, when this share of its bytes is `done`.
    pub(super) fn take_in(&mut self, source: u32, rate: f64, done: f64) {
        let parts = self.sources[source as usize].parts.iter();
        let left = parts.filter(|part| part.until >= done as f32);
        let per_share = rate as f32 / left.clone().map(|part| part.share).sum::<f32>();
        for part in left {
            self.arriving[part.junction as usize] += part.share * per_share;
        }
    }

    /// The same for a source that sends to its peers in turn, and in this step takes these `turns`.
    pub(super) fn take_in_turns(&mut self, source: u32, rate: f64, turns: Range<f64>) {
        let Source { parts, order } = &self.sources[source as usize];
        let peers = order.len() as u32;
        // Steps that cover much of a round would beat against it, and show waves that are not there.
        if turns.end - turns.start >= f64::from(peers) / 2.0 {
            return self.take_in(source, rate, 0.0);
        }
        let per_turn = rate / (turns.end - turns.start);
        for turn in turns.start.floor() as i64..turns.end.ceil() as i64 {
            let length = turns.end.min(turn as f64 + 1.0) - turns.start.max(turn as f64);
            let part = order[turn.rem_euclid(peers.into()) as usize];
            self.arriving[parts[part as usize].junction as usize] += (length * per_turn) as f32;
        }
    }

    /// Moves what the sources have sent through all stages, and then renews the waits.
    pub(super) fn advance(&mut self, step_ns: f64, rng: &mut Rng) {
        let (mut intakes, mut parts) = (Vec::new(), Vec::new());
        for stage in &self.stages {
            for &id in &stage.exits {
                let exit = &mut self.exits[id as usize];
                let arriving = &mut self.arriving[exit.junctions.clone()];
                self.rates[exit.junctions.clone()].copy_from_slice(arriving);
                exit.begin(arriving.iter().copied().map(f64::from).sum());
                arriving.fill(0.0);
                if exit.is_fork {
                    let links = exit.ways.iter().map(|way| &self.each[way.0 as usize]);
                    intakes.clear();
                    intakes.extend(links.map(|link| link.intake(step_ns)));
                    exit.choose(&intakes);
                }
                for &(link, share) in &exit.ways {
                    self.each[link as usize].given += share * exit.rate;
                }
            }
            for &id in &stage.links {
                let junctions = (&self.rates[..], &mut self.arriving[..]);
                self.each[id as usize].pass_on(&self.exits, junctions, step_ns, rng);
            }
        }
        for stage in self.stages.iter().rev() {
            for &id in &stage.links {
                let link = &mut self.each[id as usize];
                let outside = link.look_ahead(&self.blocking, &mut parts);
                link.block(&mut self.exits, outside, &mut parts);
            }
            for &id in &stage.exits {
                self.blocking[id as usize] = self.exits[id as usize].blocking(step_ns);
            }
        }
    }

    /// For each source, how long its chunks now take to reach their terminals.
    pub(super) fn delays(&self, delays: &mut Vec<Moments>) {
        self.add_up_paths(delays, Moments::add);
    }

    /// For each source, how long the slowest path in use now takes to its terminals.
    pub(super) fn slowest_ns(&self, times: &mut Vec<f64>) {
        self.add_up_paths(times, |own, _, first, rest_ns| {
            *own = own.max(first.mean_ns + rest_ns);
        });
    }

    /// Works back from the terminals to a value for each source. `add` is given a value, the share of
    /// its traffic on one hop, the time for that hop, and the value after it. The values of the
    /// junctions are left behind those of the sources.
    fn add_up_paths<T: Copy + Default>(
        &self,
        values: &mut Vec<T>,
        add: impl Fn(&mut T, f64, Crossing, T),
    ) {
        values.clear();
        values.resize(self.sources.len() + self.jobs.len(), T::default());
        let (of_sources, values) = values.split_at_mut(self.sources.len());
        for &id in self.stages.iter().rev().flat_map(|stage| &stage.links) {
            let link = &self.each[id as usize];
            let crossing = link.crossing();
            for (share, exit, ends) in link.hops(&self.exits).filter(|own| own.0 > 0.0) {
                for (from, &to) in exit.junctions.clone().zip(ends) {
                    let rest = values[to as usize];
                    add(&mut values[from], share, crossing, rest);
                }
            }
        }
        for (source, own) in self.sources.iter().zip(of_sources) {
            for &Part {
                junction, share, ..
            } in &source.parts
            {
                let rest = values[junction as usize];
                add(own, share.into(), Crossing::default(), rest);
            }
        }
    }

    /// Whether some bytes of a job still wait for a link.
    pub(super) fn holds(&self, job: usize) -> bool {
        let is_its = |junction: usize| self.jobs[junction] as usize == job;
        self.each.iter().any(|link| link.holds(&self.exits, is_its))
    }

    /// The work of one step, counted in hops.
    pub(super) fn size(&self) -> usize {
        self.each.iter().map(Link::size).sum()
    }
}
