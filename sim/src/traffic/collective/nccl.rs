//! What NCCL adds to the time that the fabric takes: NVLink, its own latencies, and overhead.
//!
//! The latencies, and the rule for two nodes, are those by which NCCL estimates its own speed
//! (`src/graph/tuning.cc` of version 2.30). Times are in ns and rates in GB/s.

use super::Algorithm;
use crate::cluster::NodeType;

/// The share of the NICs' line rate that rings and trees reach. It is the median of the eleven
/// published ring results in `bench/sim` that the NICs limit.
const RING_EFFICIENCY: f64 = 0.95;
/// The same for an all-to-all, which is made of separate sends: the median of four.
const SEND_EFFICIENCY: f64 = 0.85;

/// NCCL has two protocols of low latency, LL and LL128. Each pair is in that order.
const LAUNCH: [f64; 2] = [6_600.0, 14_000.0];
const RING_NVLINK_HOP: [f64; 2] = [600.0, 1_900.0];
const RING_NETWORK_HOP: [f64; 2] = [2_700.0, 4_000.0];
const TREE_NVLINK_HOP: [f64; 2] = [600.0, 1_250.0];
const TREE_NETWORK_HOP: [f64; 2] = [5_000.0, 8_500.0];
/// LL is quicker to start, but carries no more than this.
const LL_RATE: f64 = 39.0;
/// A sum in the NVLink switch, for any number of GPUs.
const SHARP_LATENCY: f64 = 25_000.0;
/// Fewer GPUs than this gain nothing from NVLink SHARP.
const SHARP_RANKS: f64 = 8.0;
/// NCCL rates a tree's bandwidth at this share of a ring's.
const TREE_SHARE: f64 = 0.92;

/// One collective on GPU nodes.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub(super) kind: &'a NodeType,
    pub(super) algorithm: Algorithm,
    pub(super) size: f64,
    pub(super) ranks: f64,
    /// The NVLink domains that the fabric joins, and the most GPUs and NICs in one of them.
    pub(super) domains: u32,
    pub(super) gpus: f64,
    pub(super) nics: f64,
}

impl Run<'_> {
    pub(super) fn efficiency(&self) -> f64 {
        match self.algorithm {
            Algorithm::Alltoall => SEND_EFFICIENCY,
            _ => RING_EFFICIENCY,
        }
    }

    fn bus_bytes(&self) -> f64 {
        self.size * self.algorithm.bus_factor(self.ranks)
    }

    fn sharp(&self) -> Option<f64> {
        self.kind.nvlink_sharp.filter(|_| self.ranks >= SHARP_RANKS)
    }

    /// One hop over NVLink and one over the network, with one of the two protocols.
    fn hops_with(&self, protocol: usize) -> (f64, f64) {
        match self.algorithm {
            Algorithm::Tree => (TREE_NVLINK_HOP[protocol], TREE_NETWORK_HOP[protocol]),
            _ => (RING_NVLINK_HOP[protocol], RING_NETWORK_HOP[protocol]),
        }
    }

    /// The latency of the longest chain of hops that wait for each other.
    fn chain(&self, (nvlink, network): (f64, f64)) -> f64 {
        let crossings = f64::from(self.domains - 1);
        match self.algorithm {
            Algorithm::Ring { passes } => {
                f64::from(passes) * ((self.ranks - 1.0 - crossings) * nvlink + crossings * network)
            }
            Algorithm::Tree => {
                self.tree_inside(nvlink) + 2.0 * f64::from(self.domains.ilog2()) * network
            }
            Algorithm::Alltoall => nvlink + crossings.min(1.0) * network,
        }
    }

    /// A tree is a chain inside each domain, up and then down, unless the NVLink switch does the sum.
    fn tree_inside(&self, hop: f64) -> f64 {
        let chain = 2.0 * (self.gpus - 1.0) * hop;
        self.sharp().map_or(chain, |_| chain.min(SHARP_LATENCY))
    }

    /// NCCL takes LL while its lower latency makes up for its lower rate. Spreading that rate's cost
    /// over the hops gives a latency that rises from LL's to LL128's as the buffer grows.
    fn blend(&self, [quick, slow]: [f64; 2]) -> f64 {
        let total = |protocol| LAUNCH[protocol] + self.chain(self.hops_with(protocol));
        let share = self.bus_bytes() / LL_RATE / (total(1) - total(0));
        quick + (slow - quick) * share.min(1.0)
    }

    fn hops(&self) -> (f64, f64) {
        let (quick, slow) = (self.hops_with(0), self.hops_with(1));
        (self.blend([quick.0, slow.0]), self.blend([quick.1, slow.1]))
    }

    /// How long a domain of this many `gpus` holds a `piece` before it sends it on.
    pub(super) fn hold(&self, gpus: u32, piece: u64) -> f64 {
        let (nvlink, network) = self.hops();
        match self.algorithm {
            Algorithm::Ring { .. } => {
                f64::from(gpus - 1) * (nvlink + piece as f64 / self.kind.nvlink_peak) + network
            }
            Algorithm::Tree => network,
            Algorithm::Alltoall => 0.0,
        }
    }

    /// The time that passes before and after the fabric's part.
    pub(super) fn launch(&self) -> f64 {
        let hops = self.hops();
        self.blend(LAUNCH)
            + match self.algorithm {
                Algorithm::Ring { .. } => 0.0,
                Algorithm::Tree => self.tree_inside(hops.0),
                Algorithm::Alltoall => self.chain(hops),
            }
    }

    /// How long it takes even on a perfect fabric. NVLink works while the NICs do, so the slower of
    /// the two sets the pace.
    pub(super) fn least_time(&self, efficiency: f64) -> f64 {
        let kind = self.kind;
        let kept_inside = 1.0 - 1.0 / self.gpus;
        let nvlink = match self.algorithm {
            // With PXN, all but a GPU's own rail's share crosses NVLink first.
            Algorithm::Alltoall => return self.size * kept_inside / kind.nvlink_alltoall,
            Algorithm::Tree => self.bus_bytes() / kind.nvlink_ring.max(self.sharp().unwrap_or(0.0)),
            // The last GPU of each ring sends to a NIC, which spares its NVLinks. On two nodes,
            // NCCL gives its channels no more than NVLink's own rate.
            Algorithm::Ring { .. } => {
                let share = if self.domains > 2 { kept_inside } else { 1.0 };
                (self.bus_bytes() * share / kind.nvlink_ring).max(self.chain(self.hops()))
            }
        };
        let one_node = kind.nic_rate * kind.nics.len() as f64;
        let rack = kind.rack_uplink.map(|uplink| uplink.max(one_node));
        nvlink.max(rack.map_or(0.0, |rate| self.bytes_out() / (rate * efficiency)))
    }

    /// The most that one domain sends into the fabric in a ring or a tree.
    fn bytes_out(&self) -> f64 {
        match (self.algorithm, self.domains) {
            (_, 1) => 0.0,
            (Algorithm::Tree, domains) => self.size * f64::from(domains.min(4)) / 2.0,
            _ => self.bus_bytes(),
        }
    }

    /// The algorithm that NCCL would take for this all-reduce. Like NCCL, it assumes a healthy fabric.
    pub(super) fn choose(&self) -> Algorithm {
        let estimate = |algorithm| {
            let run = Run { algorithm, ..*self };
            let rate = self.nics * self.kind.nic_rate * RING_EFFICIENCY;
            let time = |bytes: f64| run.least_time(RING_EFFICIENCY).max(bytes / rate);
            if algorithm != Algorithm::Tree {
                return run.launch() + time(run.bytes_out());
            }
            let latency = run.blend(LAUNCH) + run.chain(run.hops());
            if self.domains <= 2 && self.sharp().is_some() {
                latency + time(run.bytes_out())
            } else {
                latency + time(run.bytes_out().min(1.0) * 2.0 * self.size) / TREE_SHARE
            }
        };
        let ring = Algorithm::Ring { passes: 2 };
        if estimate(Algorithm::Tree) < estimate(ring) {
            Algorithm::Tree
        } else {
            ring
        }
    }
}
