//! Servers that send at random times, whatever becomes of their messages.

use fastrand::Rng;

use super::{MAX_MESSAGE_BYTES, Pattern, Traffic, within};
use crate::error::Error;
use crate::fabric::Fabric;
use crate::units::{MAX_NS, NEVER, TICKS_PER_NS, Ticks};

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) payload: u64,
    /// From each server.
    messages: u64,
    mean_gap: f64,
    servers: u32,
    /// Each server's one destination. Empty when each message draws its own.
    partners: Vec<u32>,
}

impl Stream {
    pub(super) fn new(traffic: &Traffic, fabric: &Fabric) -> Result<Self, Error> {
        let servers = fabric.servers();
        if servers < 2 {
            return Err(Error::new(
                "the fabric has one server, which has nobody to send to",
            ));
        }
        let synthetic = fabric.config.synthetic;
        let payload = within(
            "payload",
            traffic.payload.or(synthetic.payload).unwrap_or(512),
            1,
            MAX_MESSAGE_BYTES,
        )?;
        let gap_ns = match (traffic.arrival_ns, traffic.load) {
            (Some(_), Some(_)) => return Err(Error::new("give `load` or `arrival_ns`, not both")),
            (_, Some(load)) => {
                payload as f64 * f64::from(servers)
                    / (within("load", load, 1e-6, 100.0)? * fabric.capacity())
            }
            (gap, None) => within(
                "arrival_ns",
                gap.or(synthetic.arrival_ns).unwrap_or(1000.0),
                0.01,
                MAX_NS,
            )?,
        };
        let messages = match traffic.messages {
            Some(messages) => within("messages", messages, 1, (MAX_NS / gap_ns) as u64)?,
            None => u64::MAX,
        };
        let partners = match traffic.pattern {
            Pattern::Bisection => (0..servers)
                .map(|server| (server + servers / 2) % servers)
                .collect(),
            Pattern::Permutation => one_cycle(servers, traffic.seed),
            Pattern::Incast => {
                vec![
                    within("receiver", traffic.receiver.unwrap_or(0), 0, servers - 1)?;
                    servers as usize
                ]
            }
            _ => Vec::new(),
        };
        Ok(Self {
            payload,
            messages,
            mean_gap: gap_ns * TICKS_PER_NS as f64,
            servers,
            partners,
        })
    }

    /// How many messages a server sends.
    pub(crate) fn quota(&self, server: u32) -> u64 {
        if self.partners.get(server as usize) == Some(&server) {
            0
        } else {
            self.messages
        }
    }

    /// A server's one destination, unless each message draws its own.
    pub(crate) fn partner(&self, server: u32) -> Option<u32> {
        self.partners.get(server as usize).copied()
    }

    /// How many messages a server sends on average in a run that stops at `end_ns`, and in how many ns.
    pub(crate) fn extent(&self, end_ns: f64) -> (f64, f64) {
        let gap_ns = self.mean_gap / TICKS_PER_NS as f64;
        let messages = (end_ns / gap_ns).min(self.messages as f64);
        (messages, messages * gap_ns)
    }

    pub(super) fn total_bytes(&self) -> f64 {
        self.payload as f64 * self.messages as f64 * f64::from(self.servers)
    }

    /// An exponential draw.
    #[inline]
    pub(crate) fn gap(&self, rng: &mut Rng) -> Ticks {
        let uniform = (f64::from(rng.u32(..)) + 0.5) / 4_294_967_296.0;
        (-uniform.ln() * self.mean_gap).min(NEVER as f64 / 4.0) as i64 as Ticks
    }

    #[inline]
    pub(crate) fn destination(&self, server: u32, rng: &mut Rng) -> u32 {
        if let Some(&partner) = self.partners.get(server as usize) {
            return partner;
        }
        match rng.u32(..self.servers) {
            // CODES's rule. Drawing again would give other mean hops than it reports.
            drawn if drawn == server => (server + 1) % (self.servers - 1),
            drawn => drawn,
        }
    }
}

/// Sattolo's shuffle, which leaves nobody in place.
fn one_cycle(servers: u32, seed: u64) -> Vec<u32> {
    let mut rng = Rng::with_seed(seed);
    let mut partners: Vec<_> = (0..servers).collect();
    for last in (1..servers).rev() {
        partners.swap(last as usize, rng.u32(..last) as usize);
    }
    partners
}
