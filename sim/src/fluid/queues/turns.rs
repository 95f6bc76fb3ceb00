//! In an all-to-all, a NIC sends a packet to each of its peers in turn.
//!
//! Say a leaf has four nodes with neighbouring ranks. At any moment, all their NICs then send to the
//! same one or two leaves. A link that has just got its credits back takes a burst for those leaves,
//! which overfills a link further on, and that one keeps the credits in turn. An even mix of all
//! peers would hide these waves.

use std::ops::Range;

use crate::fabric::Fabric;
use crate::routing::Router;
use crate::traffic::Collective;

/// NICs keep in step while they send at full rate. Once they wait for credits, chance spreads them over
/// this many turns, times the square root of those that they have waited for. It was set from packet mode.
const DRIFT: f64 = 1.75;

/// How far one NIC has come among its peers.
#[derive(Clone, Copy)]
pub(super) struct Turns {
    /// The bytes of each turn, up to the last round. In that one, each peer gets what is left of its message.
    packet: f64,
    last_packet: f64,
    /// What is sent before the last round.
    before_last: f64,
    /// The turns for which it has had to wait.
    waited: f64,
}

impl Turns {
    /// Returns `None` under fixed routes, which do not react to waves, and if members differ in size.
    pub(super) fn new(fabric: &Fabric, job: &Collective) -> Option<Self> {
        let packet = fabric.config.nics.packet_bytes;
        let rounds = (job.piece - 1) / packet;
        (job.least_weight() >= 1.0 && matches!(fabric.router, Router::Adaptive)).then(|| Self {
            packet: packet as f64,
            last_packet: (job.piece - rounds * packet) as f64,
            before_last: (rounds * packet) as f64 * f64::from(job.count() - 1),
            waited: 0.0,
        })
    }

    /// The turns in which it sends these `bytes`, or in which the NICs beside it may be doing so.
    pub(super) fn take(&mut self, bytes: Range<f64>, is_waiting: bool) -> Range<f64> {
        let [first, last] = [bytes.start, bytes.end].map(|sent| {
            let early = sent.min(self.before_last);
            early / self.packet + (sent - early) / self.last_packet
        });
        if is_waiting {
            self.waited += last - first;
        }
        let spread = f64::midpoint(1.0, DRIFT * self.waited.sqrt());
        first - spread..last + spread
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_are_shorter_in_the_last_round_and_spread_once_the_nic_waits() {
        // Ten peers, with two full packets and a quarter of one for each.
        let mut turns = Turns {
            packet: 4000.0,
            last_packet: 1000.0,
            before_last: 80_000.0,
            waited: 0.0,
        };
        assert_eq!(turns.take(0.0..8000.0, false), -0.5..2.5);
        assert_eq!(turns.take(76_000.0..83_000.0, false), 18.5..23.5);
        assert_eq!(turns.take(83_000.0..87_000.0, true), 20.75..29.25);
    }
}
