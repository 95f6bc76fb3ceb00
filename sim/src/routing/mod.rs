//! How a switch picks a port.

mod files;
mod paths;
mod tables;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use paths::Paths;
pub(crate) use tables::Tables;

use crate::graph::{Graph, mix};

/// The rule that picks one of the ports that lead to a destination.
#[derive(Clone, Debug)]
pub(crate) enum Router {
    /// The least loaded.
    Adaptive,
    /// Each level takes its own digit of the destination's number, so that a link on the way down
    /// serves as few destinations as it can.
    DModK,
    /// Every switch deals the destinations out over its ports in turn, without regard to what the
    /// other levels did.
    UpDown,
    /// A hash of the flow, so that each flow keeps one path.
    Ecmp,
    Tables(Arc<Tables>),
}

impl Router {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Adaptive => "adaptive",
            Self::DModK => "dmodk",
            Self::UpDown => "updown",
            Self::Ecmp => "ecmp",
            Self::Tables(_) => "tables",
        }
    }

    /// The port by which switch `id` sends a `flow` toward a `terminal` on another leaf, under any
    /// rule but the adaptive one. There must be a path.
    #[inline]
    pub(crate) fn fixed_port(
        &self,
        (graph, paths): (&Graph, &Paths),
        id: u32,
        terminal: u32,
        flow: u16,
    ) -> u32 {
        if let Self::Tables(tables) = self {
            return tables.port(id, terminal);
        }
        let ports = paths.ports(id, graph.home(terminal).0);
        let (switch, count) = (graph.switch(id), ports.len() as u32);
        if count == 1 {
            return ports[0];
        }
        if matches!(self, Self::Ecmp) {
            let hash = mix(u64::from(flow) << 48 ^ u64::from(id) << 24 ^ u64::from(terminal));
            return ports[(((hash >> 32) * u64::from(count)) >> 32) as usize];
        }
        let goes_up = graph.layered && ports[0] >= switch.first_up;
        let digit = match self {
            Self::DModK if goes_up && switch.level > 0 => {
                terminal / graph.uplinks.saturating_pow(switch.level.into())
            }
            _ => terminal,
        };
        let uplinks = switch.ports - switch.first_up;
        if !goes_up || count == uplinks {
            return ports[(digit % count) as usize];
        }
        // Routes that a failure did not touch stay put, and the others are spread over what is left.
        let usual = switch.first_up + digit % uplinks;
        if ports.binary_search(&usual).is_ok() {
            usual
        } else {
            ports[((digit / uplinks + digit % uplinks) % count) as usize]
        }
    }
}

/// What ECMP hashes besides the destination. It stands for the UDP source port of one queue pair.
#[inline]
pub(crate) fn flow_label(seed: u64, from: u32, queue_pair: u32) -> u16 {
    (mix(mix(seed).wrapping_add(u64::from(from) << 32 | u64::from(queue_pair))) >> 48) as u16
}
