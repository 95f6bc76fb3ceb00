//! All the links that some traffic takes, and the forks at which adaptive routing chooses among them.

use std::mem::take;
use std::ops::Range;

use fastrand::Rng;

use super::delays::{Crossing, Moments};
use super::junction::{Blocking, Junction};
use super::link::{DAMPING, Intake, Link};

/// The junction at which all traffic ends.
pub(super) const ARRIVED: u32 = 0;
/// The place in [`Links::shares`] that is always 1, for traffic that has no choice.
pub(super) const WHOLE: u32 = 0;

/// Links among which adaptive routing chooses, and the junctions that have this choice.
pub(super) struct Fork {
    pub(super) junctions: Vec<u32>,
    pub(super) links: Vec<u32>,
    /// Where its links' shares start in [`Links::shares`].
    pub(super) first_share: u32,
}

impl Fork {
    /// Gives each byte to the least loaded link, which raises the lowest loads to one level.
    fn choose(&self, rate: f64, links: &mut [Link], intakes: &[Intake], shares: &mut [f64]) {
        let taken = |level| intakes.iter().map(|own| own.rate_for(level)).sum::<f64>();
        let (mut low, mut high) = (0.0, links[self.links[0] as usize].window);
        while taken(high) <= rate {
            (low, high) = (high, 2.0 * high);
        }
        // This finds the level to within a small part of a chunk.
        for _ in 0..12 {
            let middle = f64::midpoint(low, high);
            (low, high) = if taken(middle) > rate {
                (low, middle)
            } else {
                (middle, high)
            };
        }
        let per_rate = 1.0 / taken(high);
        let shares = &mut shares[self.first_share as usize..];
        for ((&id, intake), share) in self.links.iter().zip(intakes).zip(shares) {
            *share = intake.rate_for(high) * per_rate;
            links[id as usize].given += rate * *share;
        }
    }
}

/// The parts that are equally far along a path: the NICs, the leaves' uplinks, and so on.
#[derive(Default)]
pub(super) struct Stage {
    pub(super) junctions: Vec<u32>,
    pub(super) forks: Vec<Fork>,
    pub(super) links: Vec<u32>,
}

pub(super) struct Links {
    pub(super) each: Vec<Link>,
    pub(super) junctions: Vec<Junction>,
    /// What each junction now does to the links that feed it.
    pub(super) blocking: Vec<Blocking>,
    /// The share of each fork's traffic that each of its links gets.
    pub(super) shares: Vec<f64>,
    pub(super) stages: Vec<Stage>,
    /// The time in which the fastest link sends a window.
    pub(super) window_ns: f64,
}

impl Links {
    /// A step that is short enough for every queue to be followed in full.
    pub(super) fn fine_step_ns(&self) -> f64 {
        DAMPING * self.window_ns
    }

    /// Moves what has arrived at the junctions through all stages, and then renews the waits.
    pub(super) fn advance(&mut self, step_ns: f64, rng: &mut Rng) {
        let (junctions, shares) = (&mut self.junctions[..], &mut self.shares[..]);
        let (mut intakes, mut of_hops) = (Vec::new(), Vec::new());
        for stage in &self.stages {
            for &id in &stage.junctions {
                let junction = &mut junctions[id as usize];
                junction.rate = take(&mut junction.arriving);
                junction.forget_waits();
            }
            for fork in &stage.forks {
                let rates = fork.junctions.iter().map(|&id| junctions[id as usize].rate);
                let links = fork.links.iter().map(|&id| &self.each[id as usize]);
                intakes.clear();
                intakes.extend(links.map(|link| link.intake(step_ns)));
                fork.choose(rates.sum(), &mut self.each, &intakes, shares);
            }
            for &id in &stage.links {
                self.each[id as usize].pass_on(junctions, shares, step_ns, rng);
            }
        }
        for stage in self.stages.iter().rev() {
            for &id in &stage.links {
                let link = &mut self.each[id as usize];
                let outside = link.look_ahead(&self.blocking, &mut of_hops);
                link.block(junctions, shares, outside, &mut of_hops);
            }
            for &id in &stage.junctions {
                self.blocking[id as usize] = junctions[id as usize].blocking(step_ns);
            }
        }
    }

    /// For each junction, how long its chunks now take to reach their terminals.
    pub(super) fn delays(&self, delays: &mut Vec<Moments>) {
        self.add_up_paths(delays, Moments::add);
    }

    /// For each junction, how long the slowest path in use now takes to its terminals.
    pub(super) fn slowest_ns(&self, times: &mut Vec<f64>) {
        self.add_up_paths(times, |own, share, first, rest_ns| {
            if share > 0.0 {
                *own = own.max(first.mean_ns + rest_ns);
            }
        });
    }

    /// Works back from the terminals to a value for each junction. `add` is given that value, the
    /// share of the junction's traffic on one hop, the time for that hop, and the value after it.
    fn add_up_paths<T: Copy + Default>(
        &self,
        values: &mut Vec<T>,
        add: impl Fn(&mut T, f64, Crossing, T),
    ) {
        values.clear();
        values.resize(self.junctions.len(), T::default());
        for &id in self.stages.iter().rev().flat_map(|stage| &stage.links) {
            let link = &self.each[id as usize];
            let crossing = link.crossing();
            for hop in link.hops() {
                let (share, rest) = (hop.weight(&self.shares), values[hop.to as usize]);
                add(&mut values[hop.from as usize], share, crossing, rest);
            }
        }
    }

    /// Whether some bytes that came from these `junctions` still wait for a link.
    pub(super) fn holds(&self, junctions: &Range<u32>) -> bool {
        self.each.iter().any(|link| link.holds(junctions))
    }

    /// The work of one step, counted in hops. A link costs about as much as four, and a choice eight.
    pub(super) fn size(&self) -> usize {
        let links = self.each.iter().map(|link| link.hops().len() + 4);
        links.sum::<usize>() + 8 * self.shares.len()
    }
}
