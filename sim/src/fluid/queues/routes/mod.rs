//! Finds the paths of the senders. Traffic that is at one switch and will go on in the same way
//! shares a junction, so that there are far fewer hops than flows times links.

mod jobs;
mod plan;

use std::collections::BTreeMap;

pub(super) use jobs::{Start, by_nic};
use plan::{ARRIVED, Place, Plan};
use rustc_hash::FxHashMap;

use super::link::{Chance, Link};
use super::links::Links;
use crate::fabric::Fabric;
use crate::fluid::wire::{Ends, Wire};
use crate::graph::Peer;
use crate::routing::Router;
use crate::traffic::Collective;

/// Dealing by load is never quite even, so at least this share of a link's chunks come by chance.
/// It was set from packet mode. With much less, a fabric stays in balance where packets would tip it.
const LEAST_CHANCE: f64 = 0.5;

/// What decides the rest of a path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Goal {
    /// A terminal, and the label that ECMP hashes.
    Terminal(u32, u16),
    /// Several terminals of one leaf, by their place in [`Routes::groups`].
    Group(u32),
}

/// Terminals of one leaf that get equal shares of the traffic for them all.
type Group = Vec<u32>;

pub(super) struct Routes<'a> {
    fabric: &'a Fabric,
    rates: &'a [&'a [f64]],
    seed: u64,
    plan: Plan,
    groups: Vec<Group>,
    /// What has been laid out so far. Each key starts with the rail.
    link_ids: FxHashMap<(u32, usize), u32>,
    junction_ids: FxHashMap<(u32, u32, Goal), u32>,
    fork_ids: FxHashMap<(u32, u32, &'a [u32]), u32>,
    /// The exit that consists of one link, by that link.
    exit_ids: FxHashMap<u32, u32>,
    /// The bytes of the average chunk.
    chunk: f64,
    /// Whether the job that is being added is an all-to-all.
    is_alltoall: bool,
    /// For each rail and leaf, how many NICs' worth of traffic it sends to each other leaf.
    between_leaves: BTreeMap<(u32, u32), BTreeMap<u32, f64>>,
}

impl<'a> Routes<'a> {
    pub(super) fn new(
        fabric: &'a Fabric,
        rates: &'a [&'a [f64]],
        jobs: &[Collective],
        seed: u64,
        room: usize,
    ) -> Self {
        Self {
            chunk: mean_chunk(fabric, jobs),
            fabric,
            rates,
            seed,
            plan: Plan::new(room),
            groups: Vec::new(),
            link_ids: FxHashMap::default(),
            junction_ids: FxHashMap::default(),
            fork_ids: FxHashMap::default(),
            exit_ids: FxHashMap::default(),
            is_alltoall: false,
            between_leaves: BTreeMap::new(),
        }
    }

    pub(super) fn finish(mut self) -> Links {
        self.lower_chance_before_leaves();
        self.plan.finish()
    }

    /// A leaf that sends to only one other deals that one's chunks evenly, and leaves less to chance.
    fn lower_chance_before_leaves(&mut self) {
        let mut received: FxHashMap<_, (f64, f64)> = FxHashMap::default();
        for (&(rail, _), sent) in &self.between_leaves {
            let all: f64 = sent.values().sum();
            for (&leaf, own) in sent {
                let sums = received.entry((rail, leaf)).or_default();
                *sums = (sums.0 + own * (1.0 - own / all), sums.1 + own);
            }
        }
        let graph = self.fabric.graph();
        for (&(rail, number), &id) in &self.link_ids {
            let link = self.plan.link(id);
            if let Chance::Always(share) = &mut link.chance
                && let Peer::Switch { id, .. } =
                    graph.ports[number - graph.terminals() as usize].peer
                && let Some((by_chance, all)) = received.get(&(rail, id))
            {
                *share = (by_chance / all).max(LEAST_CHANCE);
            }
        }
    }

    /// The link with this `number` on a rail, where the terminals' links come before the ports.
    fn link(&mut self, rail: u32, number: usize, place: Place) -> u32 {
        *self.link_ids.entry((rail, number)).or_insert_with(|| {
            let ends = match place {
                0 => Ends::FromTerminal,
                Place::MAX => Ends::ToTerminal,
                _ => Ends::BetweenSwitches,
            };
            let rate = self.rates[rail as usize][number];
            let wire = Wire::new(&self.fabric.config.wires, ends, rate, self.chunk);
            let chance = match place {
                _ if !matches!(self.fabric.router, Router::Adaptive) => Chance::Never,
                0 => Chance::Never,
                // An all-to-all sends to its peers in turn, so a terminal gets its chunks evenly.
                Place::MAX if self.is_alltoall => Chance::Never,
                Place::MAX => Chance::WhenFull,
                _ if place < Place::MAX / 2 => Chance::WithoutCredits,
                _ => Chance::Always(1.0),
            };
            self.plan.add_link(place, Link::new(wire, chance))
        })
    }

    fn link_at(&mut self, rail: u32, switch: u32, port: u32) -> u32 {
        let graph = self.fabric.graph();
        let number = graph.terminals() as usize + graph.index(switch, port);
        self.link(rail, number, self.place(switch, port))
    }

    /// The exit for traffic that has no choice but this `link`.
    fn exit_to(&mut self, link: u32) -> u32 {
        let add = || self.plan.add_exit(vec![(link, 1.0)], false);
        *self.exit_ids.entry(link).or_insert_with(add)
    }

    /// Paths climb through the levels, come down again, and end at a terminal.
    fn place(&self, switch: u32, port: u32) -> Place {
        let own = self.fabric.graph().switch(switch);
        match port {
            _ if port < own.terminals => Place::MAX,
            _ if port < own.first_up => Place::MAX - 1 - Place::from(own.level),
            _ => 1 + Place::from(own.level),
        }
    }

    /// The junction of the traffic for a `goal` at a switch, with all that follows it.
    fn junction(&mut self, rail: u32, switch: u32, goal: Goal) -> Option<u32> {
        let (fabric, graph) = (self.fabric, self.fabric.graph());
        let (terminal, label) = match goal {
            Goal::Terminal(terminal, label) => (terminal, label),
            Goal::Group(group) => (self.groups[group as usize][0], 0),
        };
        let leaf = graph.home(terminal).0;
        let goal = match goal {
            Goal::Terminal(..) if switch == leaf => Goal::Terminal(terminal, 0),
            _ => goal,
        };
        if let Some(&id) = self.junction_ids.get(&(rail, switch, goal)) {
            return Some(id);
        }
        let id = if switch == leaf {
            self.last_junction(rail, goal)?
        } else if matches!(fabric.router, Router::Adaptive) {
            self.fork(rail, switch, fabric.paths(rail).ports(switch, leaf), goal)?
        } else {
            let routes = (graph, fabric.paths(rail));
            let port = fabric.router.fixed_port(routes, switch, terminal, label);
            self.only_way(rail, switch, port, goal)?
        };
        self.junction_ids.insert((rail, switch, goal), id);
        Some(id)
    }

    /// The junction from which a leaf hands traffic to its terminals.
    fn last_junction(&mut self, rail: u32, goal: Goal) -> Option<u32> {
        let graph = self.fabric.graph();
        let link_to = |routes: &mut Self, terminal| {
            let (leaf, port) = graph.home(terminal);
            routes.link_at(rail, leaf, port)
        };
        let (exit, ways) = match goal {
            Goal::Terminal(terminal, _) => {
                let link = link_to(self, terminal);
                (self.exit_to(link), 1)
            }
            Goal::Group(group) => {
                let group = self.groups[group as usize].clone();
                let share = 1.0 / group.len() as f64;
                let ways = group.iter().map(|&id| (link_to(self, id), share));
                let ways = ways.collect();
                (self.plan.add_exit(ways, false), group.len())
            }
        };
        self.plan.add_junction(exit, &vec![ARRIVED; ways])
    }

    /// A junction that may leave by any of these `ports`.
    fn fork(&mut self, rail: u32, switch: u32, ports: &'a [u32], goal: Goal) -> Option<u32> {
        match ports {
            [] => return None,
            [port] => return self.only_way(rail, switch, *port, goal),
            _ => {}
        }
        if !self.fork_ids.contains_key(&(rail, switch, ports)) {
            let ways = ports
                .iter()
                .map(|&port| (self.link_at(rail, switch, port), 0.0));
            let ways = ways.collect();
            let exit = self.plan.add_exit(ways, true);
            self.fork_ids.insert((rail, switch, ports), exit);
        }
        let next = ports
            .iter()
            .map(|&port| self.next(rail, switch, port, goal));
        let next: Vec<_> = next.collect::<Option<_>>()?;
        self.plan
            .add_junction(self.fork_ids[&(rail, switch, ports)], &next)
    }

    /// A junction that must leave by this `port`.
    fn only_way(&mut self, rail: u32, switch: u32, port: u32, goal: Goal) -> Option<u32> {
        let link = self.link_at(rail, switch, port);
        let (exit, next) = (self.exit_to(link), self.next(rail, switch, port, goal)?);
        self.plan.add_junction(exit, &[next])
    }

    /// The junction at the far end of a port that leads to another switch.
    fn next(&mut self, rail: u32, switch: u32, port: u32, goal: Goal) -> Option<u32> {
        let Peer::Switch { id, .. } = self.fabric.graph().peer(switch, port) else {
            return None;
        };
        self.junction(rail, id, goal)
    }
}

/// The bytes of the average chunk of some jobs. The last chunk of a message is shorter than the others.
fn mean_chunk(fabric: &Fabric, jobs: &[Collective]) -> f64 {
    let chunk = u64::from(fabric.config.wires.chunk_bytes);
    let (mut bytes, mut chunks) = (0.0, 0.0);
    for job in jobs {
        let messages = job.messages(job.all_steps) as f64;
        bytes += messages * job.piece as f64;
        chunks += messages * job.piece.div_ceil(chunk) as f64;
    }
    bytes / chunks.max(1.0)
}
