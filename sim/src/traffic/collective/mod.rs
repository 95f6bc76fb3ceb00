//! A collective, as the pieces that cross the fabric.
//!
//! The buffer is shared out over lanes, two on each rail, which run side by side as NCCL's
//! channels do. While one lane waits for a piece, the other keeps the link busy. An all-to-all
//! never waits for data, and has one lane on each rail.
//!
//! A lane stays on its rail: a ring enters and leaves a node by the same NIC, and an all-to-all
//! first crosses NVLink to the NIC on the receiver's rail (PXN).

mod members;
mod messages;
mod nccl;
mod tree;

pub(crate) use members::Member;
pub(crate) use messages::{Gathered, Handover};
use nccl::Run;
use tree::Tree;

use super::Pattern;
use super::placement::Seat;
use crate::error::Error;
use crate::fabric::Fabric;

/// A larger share goes round the ring in several pieces.
const RING_PIECE: u64 = 512 << 10;
/// Small, because each level of a tree holds a piece back until all of it has arrived.
const TREE_PIECE: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    /// An all-reduce passes round the ring twice, and an all-gather or a reduce-scatter once.
    Ring {
        passes: u8,
    },
    Tree,
    Alltoall,
}

impl Algorithm {
    /// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it.
    pub(crate) fn bus_factor(self, ranks: f64) -> f64 {
        let passes = match self {
            Self::Ring { passes } => passes,
            Self::Tree => 2,
            Self::Alltoall => 1,
        };
        f64::from(passes) * (ranks - 1.0) / ranks
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ring { .. } => "ring",
            Self::Tree => "tree",
            Self::Alltoall => "direct",
        }
    }
}

/// A collective as it was asked for, which is the same whatever has failed.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) pattern: Pattern,
    pub(crate) size: u64,
    pub(crate) seats: Vec<Seat>,
    pub(crate) sample_steps: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct Collective {
    pub(crate) request: Request,
    /// How it works round dead NICs, for the user.
    pub(crate) remarks: Vec<String>,
    pub(crate) algorithm: Algorithm,
    pub(crate) ranks: u32,
    pub(crate) members: Vec<Member>,
    pub(crate) rails: u32,
    pub(crate) lanes: u32,
    /// The bytes of a message, with its overhead. In an all-to-all, that is between the largest members.
    pub(crate) piece: u64,
    /// The steps that packet mode simulates, of `all_steps`.
    pub(crate) steps: u32,
    pub(crate) all_steps: u64,
    /// The GPUs of the largest member.
    pub(crate) most_gpus: u32,
    /// Whether the members are GPU nodes.
    on_gpus: bool,
    launch_ns: f64,
    least_ns: f64,
}

impl Collective {
    pub(crate) fn new(request: Request, fabric: &Fabric) -> Result<Self, Error> {
        let mut remarks = Vec::new();
        let mut members = members::members(&request.seats, fabric, &mut remarks);
        let count = members.len() as u64;
        let ranks: u32 = members.iter().map(|member| member.gpus).sum();
        let most_gpus = members.iter().map(|member| member.gpus).fold(1, u32::max);
        let nics = members.iter().map(|member| member.terminals.len() as u32);
        let rails = nics.fold(fabric.graph().rails, u32::max);
        let algorithm = match request.pattern {
            Pattern::Alltoall => Algorithm::Alltoall,
            Pattern::TreeAllreduce => Algorithm::Tree,
            Pattern::Allgather | Pattern::ReduceScatter => Algorithm::Ring { passes: 1 },
            _ => Algorithm::Ring { passes: 2 },
        };
        let mut run = fabric.config.nodes.as_ref().map(|nodes| Run {
            kind: &nodes.kind,
            algorithm,
            size: request.size as f64,
            ranks: ranks.into(),
            domains: count as u32,
            gpus: most_gpus.into(),
            nics: rails.into(),
        });
        if let (Some(run), Pattern::Allreduce) = (&mut run, request.pattern) {
            run.algorithm = run.choose();
        }
        let algorithm = run.map_or(algorithm, |run| run.algorithm);
        let efficiency = fabric.config.efficiency.or(run.map(|run| run.efficiency()));
        let efficiency = efficiency.unwrap_or(1.0);

        let lanes = rails * (1 + u32::from(algorithm != Algorithm::Alltoall));
        let all = u64::from(ranks);
        let (share, largest_piece, steps_per_round) = match algorithm {
            Algorithm::Ring { passes } => ((1, all), RING_PIECE, u64::from(passes) * (all - 1)),
            Algorithm::Alltoall => ((u64::from(most_gpus).pow(2), all), u64::MAX, count - 1),
            Algorithm::Tree => ((1, 1), TREE_PIECE, 1),
        };
        // Overhead is sent as extra bytes, so that it slows every link alike.
        let bytes = (request.size as f64 / efficiency).ceil() as u128 * u128::from(share.0);
        let portion = bytes.div_ceil((share.1 * u64::from(lanes)).into()) as u64;
        let rounds = portion.div_ceil(largest_piece);
        let all_steps = u64::from(count > 1) * rounds * steps_per_round;
        let steps = (request.sample_steps).map_or(all_steps, |sample| all_steps.min(sample.into()));
        if steps * u64::from(lanes) * 3 > u32::MAX.into() {
            let message = format!("this collective has {steps} steps, too many to simulate");
            return Err(Error::new(message).hint("lower `size`"));
        }
        let piece = aligned(portion.div_ceil(rounds));
        for member in &mut members {
            member.hold_ns = run.map_or(0.0, |run| run.hold(member.gpus, piece));
        }
        Ok(Self {
            request,
            remarks,
            algorithm,
            ranks,
            members,
            rails,
            lanes,
            piece,
            steps: steps as u32,
            all_steps,
            most_gpus,
            on_gpus: run.is_some(),
            launch_ns: run.map_or(0.0, |run| run.launch()),
            least_ns: run.map_or(0.0, |run| run.least_time(efficiency)),
        })
    }

    /// A measure of how much it sends, which tells how far it has been [`Self::shortened`].
    pub(crate) fn work(&self) -> f64 {
        self.all_steps.max(1) as f64 * self.piece as f64
    }

    /// The same collective with this `share` of its work: fewer steps, or smaller messages in an all-to-all.
    pub(crate) fn shortened(&self, share: f64) -> Self {
        let mut short = self.clone();
        let part = |whole: u64| (whole as f64 * share).ceil() as u64;
        if self.algorithm == Algorithm::Alltoall {
            short.piece = part(self.piece);
        } else {
            short.all_steps = part(self.all_steps);
        }
        short.steps = short.all_steps as u32;
        short
    }

    /// The number of members.
    pub(crate) fn count(&self) -> u32 {
        self.members.len() as u32
    }

    /// A member's GPUs, as a share of the largest member's.
    pub(crate) fn weight(&self, member: u32) -> f64 {
        f64::from(self.members[member as usize].gpus) / f64::from(self.most_gpus)
    }

    /// The weight of the smallest member.
    pub(crate) fn least_weight(&self) -> f64 {
        let weights = (0..self.count()).map(|member| self.weight(member));
        weights.fold(1.0, f64::min)
    }

    /// The most bytes that one member sends on one rail.
    pub(crate) fn most_on_a_rail(&self) -> f64 {
        let members = 0..self.count();
        let pieces = if self.algorithm == Algorithm::Alltoall {
            // The largest member has a weight of 1.
            members.map(|member| self.weight(member)).sum::<f64>() - 1.0
        } else {
            let partners = |own| self.partners(own, 0).len() + self.partners(own, 1).len();
            members.map(partners).max().unwrap_or(0) as f64 * self.all_steps as f64
        };
        pieces * self.piece as f64
    }

    /// How often each piece of a ring crosses the fabric. Every rank has one on its way.
    pub(crate) fn ring_hops(&self) -> f64 {
        (self.all_steps as f64 * f64::from(self.count()) / f64::from(self.ranks)).ceil()
    }

    /// The whole collective's time, if its pieces took `fabric_ns` to cross the fabric.
    pub(crate) fn time_ns(&self, fabric_ns: f64) -> f64 {
        self.launch_ns + fabric_ns.max(self.least_ns)
    }

    /// Its time times its bus bandwidth.
    pub(crate) fn bus_bytes(&self) -> f64 {
        self.request.size as f64 * self.algorithm.bus_factor(self.ranks.into())
    }

    /// How many messages cross the fabric in this many steps.
    pub(crate) fn messages(&self, steps: u64) -> u64 {
        let per_step = if self.algorithm == Algorithm::Tree {
            2 * (self.count() - 1)
        } else {
            self.count()
        };
        u64::from(per_step) * steps * u64::from(self.lanes)
    }

    pub(crate) fn rail_of(&self, lane: u32) -> u32 {
        lane * self.rails / self.lanes
    }

    /// The terminal by which a member sends and receives on a rail.
    pub(crate) fn terminal(&self, member: u32, rail: u32) -> u32 {
        let terminals = &self.members[member as usize].terminals;
        terminals[rail as usize % terminals.len()]
    }

    /// The line rate of that terminal, before any fault.
    pub(crate) fn line_rate(&self, fabric: &Fabric, member: u32, rail: u32) -> f64 {
        let graph = fabric.graph();
        graph.ports[graph.home_index(self.terminal(member, rail))].rate
    }

    /// The bytes of a message from one member to another.
    pub(crate) fn piece_between(&self, from: u32, to: u32) -> u64 {
        let pairs = [from, to].map(|member| u64::from(self.members[member as usize].gpus));
        let (pairs, most) = (pairs[0] * pairs[1], u64::from(self.most_gpus).pow(2));
        if self.algorithm == Algorithm::Alltoall && pairs < most {
            aligned((self.piece as f64 * pairs as f64 / most as f64).ceil() as u64)
        } else {
            self.piece
        }
    }

    /// The size of every message that it may send.
    pub(crate) fn piece_sizes(&self) -> Vec<u64> {
        let mut kinds: Vec<u32> = (0..self.count()).collect();
        kinds.sort_by_key(|&member| self.members[member as usize].gpus);
        kinds.dedup_by_key(|member| self.members[*member as usize].gpus);
        let pairs = kinds
            .iter()
            .flat_map(|&a| kinds.iter().map(move |&b| (a, b)));
        pairs.map(|(a, b)| self.piece_between(a, b)).collect()
    }

    /// The members that one sends to on a lane of a ring or a tree.
    pub(crate) fn partners(&self, member: u32, lane: u32) -> Vec<u32> {
        if self.algorithm != Algorithm::Tree {
            return vec![(member + 1) % self.count()];
        }
        let tree = self.tree(lane);
        let parent = tree.parent(member).map(|(parent, _)| parent);
        parent.into_iter().chain(tree.children(member)).collect()
    }

    fn tree(&self, lane: u32) -> Tree {
        Tree {
            ranks: self.count(),
            second: lane % 2 == 1,
        }
    }

    /// How many steps a member may send before it has received any.
    pub(crate) fn window(&self, member: u32) -> u32 {
        match self.algorithm {
            // Each of its GPUs starts a piece.
            Algorithm::Ring { .. } => self.members[member as usize].gpus,
            // Enough to fill the path to the root and back.
            Algorithm::Tree => 8 * (self.count().ilog2() + 1) + 8 * u32::from(self.on_gpus),
            // It could send them all, but holding them would take memory by the square of the ranks.
            Algorithm::Alltoall => ((1 << 22) / (self.count() * self.lanes)).max(64),
        }
    }
}

/// Rounds up by less than 1%. A ragged piece would end in a tiny chunk, and the shortest chunk
/// sets how far the simulation can advance at a time.
fn aligned(bytes: u64) -> u64 {
    bytes.next_multiple_of(1 << (bytes / 128).max(1).ilog2())
}
