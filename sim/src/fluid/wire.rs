//! What one link can do while nothing waits for it.

use crate::config::Wires;

/// What a link joins, in the direction of its data.
#[derive(Clone, Copy)]
pub(super) enum Ends {
    FromTerminal,
    BetweenSwitches,
    ToTerminal,
}

/// Rates are in GB/s, and sizes in bytes.
#[derive(Clone, Copy)]
pub(super) struct Wire {
    pub(super) rate: f64,
    pub(super) chunk: f64,
    /// What all its credits are worth. A short chunk takes a whole credit.
    pub(super) window: f64,
    /// From when a chunk starts to leave until it has arrived, and until its credit is back.
    pub(super) flight_ns: f64,
    pub(super) round_trip_ns: f64,
}

impl Wire {
    /// A link of this `rate` that carries chunks of this size.
    pub(super) fn new(wires: &Wires, ends: Ends, rate: f64, chunk: f64) -> Self {
        let (window, routing_ns) = match ends {
            Ends::FromTerminal => (wires.terminal_window, 0.0),
            Ends::BetweenSwitches => (wires.switch_window, wires.router_delay_ns),
            Ends::ToTerminal => (wires.terminal_window, wires.router_delay_ns),
        };
        let flight_ns = chunk / rate + routing_ns + wires.link_delay_ns;
        Self {
            rate,
            chunk,
            window: f64::from(window / wires.chunk_bytes) * chunk,
            flight_ns,
            round_trip_ns: flight_ns + wires.link_delay_ns,
        }
    }

    /// The most that it can carry. On a long cable it runs out of credits before the first is back.
    pub(super) fn capacity(&self) -> f64 {
        self.rate.min(self.window / self.round_trip_ns)
    }
}
