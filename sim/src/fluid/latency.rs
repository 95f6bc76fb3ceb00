//! What waiting for pieces adds to a collective in fluid mode.

use super::wire::{Ends, Wire};
use crate::fabric::Fabric;
use crate::traffic::{Algorithm, Collective};

/// The waits of one collective, in ns.
#[derive(Clone, Copy, Default)]
pub(super) struct Waits {
    /// How long its chain of steps takes when every link is free.
    pub(super) chain_ns: f64,
    /// How long after the busiest link has finished the last piece arrives.
    pub(super) tail_ns: f64,
}

/// `hops` is the mean number of switches that its bytes cross.
pub(super) fn waits(fabric: &Fabric, job: &Collective, hops: f64) -> Waits {
    let (wires, rate) = (&fabric.config.wires, job.line_rate(fabric, 0, 0));
    let chunk = job.piece.min(wires.chunk_bytes.into()) as f64;
    let per_switch = Wire::new(wires, Ends::BetweenSwitches, rate, chunk).flight_ns;
    let path = fabric.config.nics.admission_ns + wires.link_delay_ns + hops * per_switch;
    let (wire, steps) = (job.piece as f64 / rate, job.all_steps as f64);
    let holds: f64 = job.members.iter().map(|member| member.hold_ns).sum();
    let hold = holds / f64::from(job.count());
    let hop = hold + path + wire;
    match job.algorithm {
        Algorithm::Alltoall => Waits {
            chain_ns: 0.0,
            tail_ns: path,
        },
        // The pieces that start have not been held, but they leave a NIC one after another. The
        // chain that ends last starts with the last of them that has to go all the way.
        Algorithm::Ring { .. } => {
            let rings = u64::from(job.lanes / job.rails);
            let ahead = rings * ((job.all_steps - 1) % u64::from(job.most_gpus) + 1) - 1;
            let chain_ns = ahead as f64 * wire + job.ring_hops() * hop - hold - path;
            Waits {
                chain_ns: chain_ns.max(0.0),
                tail_ns: path,
            }
        }
        // A piece goes up to the root and down again, and on the way down waits for its sibling's copy.
        Algorithm::Tree => {
            let depth = f64::from(job.count().ilog2());
            let round_trip = 2.0 * depth * hop + (depth - 1.0) * wire;
            let rounds = (steps / f64::from(job.window(0))).max(1.0);
            Waits {
                chain_ns: (rounds - 1.0) * round_trip,
                tail_ns: round_trip - hold - wire,
            }
        }
    }
}

/// How many standard deviations the largest of `count` normal numbers is above their mean, roughly.
pub(super) fn deviations_of_largest(count: f64) -> f64 {
    ((2.0 * count.max(1.0).ln()).sqrt() - 0.55).max(0.0)
}
