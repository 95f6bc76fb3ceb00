//! Lays out the paths of the senders as junctions and hops. Traffic that will go on in the same
//! way shares a junction, so that there are far fewer hops than flows times links.

mod jobs;

use std::collections::BTreeMap;

pub(super) use jobs::{JobRoutes, Start, by_nic};
use rustc_hash::FxHashMap;

use super::junction::{Blocking, Junction};
use super::link::{Chance, Hop, Link};
use super::links::{ARRIVED, Fork, Links, Stage, WHOLE};
use crate::fabric::Fabric;
use crate::graph::Peer;
use crate::routing::Router;
use crate::traffic::Collective;

/// Dealing by load is never quite even, so at least this share of a link's chunks come by chance.
/// It was set from packet mode. With much less, a fabric stays in balance where packets would tip it.
const LEAST_CHANCE: f64 = 0.5;

/// The place of a stage along a path. It is 0 for the NICs.
type Place = u16;

/// What decides the rest of a path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Goal {
    /// A terminal, and the label that ECMP hashes.
    Terminal(u32, u16),
    /// Several terminals of one leaf, by their place in [`Routes::groups`].
    Group(u32),
}

/// Terminals of one leaf, each with its share of the traffic for them all.
type Group = Vec<(u32, f64)>;

pub(super) struct Routes<'a> {
    fabric: &'a Fabric,
    capacities: &'a [&'a [f64]],
    seed: u64,
    links: Links,
    stages: BTreeMap<Place, Stage>,
    groups: Vec<Group>,
    /// What has been laid out so far. Each key starts with the rail.
    link_ids: FxHashMap<(u32, usize), u32>,
    junction_ids: FxHashMap<(u32, u32, Goal), u32>,
    fork_ids: FxHashMap<(u32, u32, &'a [u32]), usize>,
    /// How many more hops there may be.
    room: usize,
    /// The bytes of a chunk, or of a piece if that is smaller.
    chunk: f64,
    /// Whether the job that is being added is an all-to-all.
    is_alltoall: bool,
    /// For each rail and leaf, how many NICs' worth of traffic it sends to each other leaf.
    between_leaves: BTreeMap<(u32, u32), BTreeMap<u32, f64>>,
}

impl<'a> Routes<'a> {
    pub(super) fn new(
        fabric: &'a Fabric,
        capacities: &'a [&'a [f64]],
        jobs: &[Collective],
        seed: u64,
        room: usize,
    ) -> Self {
        let piece = jobs.iter().map(|job| job.piece).fold(1, u64::max);
        Self {
            chunk: piece.min(fabric.config.wires.chunk_bytes.into()) as f64,
            fabric,
            capacities,
            seed,
            links: Links {
                each: Vec::new(),
                junctions: vec![Junction::default()],
                blocking: Vec::new(),
                shares: vec![1.0],
                stages: Vec::new(),
                window_ns: f64::INFINITY,
            },
            stages: BTreeMap::new(),
            groups: Vec::new(),
            link_ids: FxHashMap::default(),
            junction_ids: FxHashMap::default(),
            fork_ids: FxHashMap::default(),
            room,
            is_alltoall: false,
            between_leaves: BTreeMap::new(),
        }
    }

    pub(super) fn finish(mut self) -> Links {
        self.lower_chance_before_leaves();
        self.links.stages = self.stages.into_values().collect();
        self.links.blocking = vec![Blocking::default(); self.links.junctions.len()];
        self.links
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
            let link = &mut self.links.each[id as usize];
            if let Chance::Always(share) = &mut link.chance
                && let Peer::Switch { id, .. } =
                    graph.ports[number - graph.terminals() as usize].peer
                && let Some((by_chance, all)) = received.get(&(rail, id))
            {
                *share = (by_chance / all).max(LEAST_CHANCE);
            }
        }
    }

    fn add_hop(&mut self, link: u32, hop: Hop) -> Option<()> {
        self.room = self.room.checked_sub(1)?;
        self.links.each[link as usize].add_hop(hop);
        Some(())
    }

    fn new_junction(&mut self, place: Place) -> u32 {
        let id = self.links.junctions.len() as u32;
        self.links.junctions.push(Junction::default());
        self.stages.entry(place).or_default().junctions.push(id);
        id
    }

    /// The link with this `number` on a rail, where the terminals' links come before the ports.
    fn link(&mut self, rail: u32, number: usize, place: Place) -> u32 {
        *self.link_ids.entry((rail, number)).or_insert_with(|| {
            let (wires, capacity) = (
                &self.fabric.config.wires,
                self.capacities[rail as usize][number],
            );
            let window = f64::from(match place {
                0 | Place::MAX => wires.terminal_window,
                _ => wires.switch_window,
            });
            let routing_ns = if place == 0 {
                0.0
            } else {
                wires.router_delay_ns
            };
            let flight_ns = self.chunk / capacity + wires.link_delay_ns + routing_ns;
            let id = self.links.each.len() as u32;
            let chance = match place {
                _ if !matches!(self.fabric.router, Router::Adaptive) => Chance::Never,
                0 => Chance::Never,
                // An all-to-all sends to its peers in turn, so a terminal gets its chunks evenly.
                Place::MAX if self.is_alltoall => Chance::Never,
                Place::MAX => Chance::WhenFull,
                _ if place < Place::MAX / 2 => Chance::WithoutCredits,
                _ => Chance::Always(1.0),
            };
            let link = Link::new(capacity, window, flight_ns, self.chunk, chance);
            self.links.each.push(link);
            self.links.window_ns = self.links.window_ns.min(window / capacity);
            self.stages.entry(place).or_default().links.push(id);
            id
        })
    }

    fn link_at(&mut self, rail: u32, switch: u32, port: u32) -> u32 {
        let graph = self.fabric.graph();
        let number = graph.terminals() as usize + graph.index(switch, port);
        self.link(rail, number, self.place(switch, port))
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
            Goal::Group(group) => (self.groups[group as usize][0].0, 0),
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
            let id = self.new_junction(self.place(switch, port));
            self.lead_on(rail, (switch, port), goal, id, WHOLE)?;
            id
        };
        self.junction_ids.insert((rail, switch, goal), id);
        Some(id)
    }

    /// The junction from which a leaf hands traffic to its terminals.
    fn last_junction(&mut self, rail: u32, goal: Goal) -> Option<u32> {
        let id = self.new_junction(Place::MAX);
        let terminals = match goal {
            Goal::Terminal(terminal, _) => vec![(terminal, 1.0)],
            Goal::Group(group) => self.groups[group as usize].clone(),
        };
        for (terminal, part) in terminals {
            let (leaf, port) = self.fabric.graph().home(terminal);
            let link = self.link_at(rail, leaf, port);
            self.add_hop(link, Hop::new([id, ARRIVED], part, WHOLE))?;
        }
        Some(id)
    }

    /// A junction that may leave by any of these `ports`.
    fn fork(&mut self, rail: u32, switch: u32, ports: &'a [u32], goal: Goal) -> Option<u32> {
        let place = self.place(switch, *ports.first()?);
        let id = self.new_junction(place);
        if !self.fork_ids.contains_key(&(rail, switch, ports)) {
            let links = ports.iter().map(|&port| self.link_at(rail, switch, port));
            let fork = Fork {
                junctions: Vec::new(),
                links: links.collect(),
                first_share: self.links.shares.len() as u32,
            };
            self.links.shares.extend(ports.iter().map(|_| 0.0));
            let forks = &mut self.stages.get_mut(&place)?.forks;
            self.fork_ids.insert((rail, switch, ports), forks.len());
            forks.push(fork);
        }
        let fork = &mut self.stages.get_mut(&place)?.forks[self.fork_ids[&(rail, switch, ports)]];
        fork.junctions.push(id);
        for (share, &port) in (fork.first_share..).zip(ports) {
            self.lead_on(rail, (switch, port), goal, id, share)?;
        }
        Some(id)
    }

    /// Joins the junction `from` to the next one, over a port that leads to another switch.
    fn lead_on(
        &mut self,
        rail: u32,
        (switch, port): (u32, u32),
        goal: Goal,
        from: u32,
        share: u32,
    ) -> Option<()> {
        let Peer::Switch { id, .. } = self.fabric.graph().peer(switch, port) else {
            return None;
        };
        let (link, next) = (
            self.link_at(rail, switch, port),
            self.junction(rail, id, goal)?,
        );
        self.add_hop(link, Hop::new([from, next], 1.0, share))
    }
}
