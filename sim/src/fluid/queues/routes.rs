//! Lays out the paths of the senders as junctions and hops. Traffic that will go on in the same
//! way shares a junction, so that there are far fewer hops than flows times links.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::junction::{Blocking, Junction};
use super::link::{Chance, Hop, Link};
use super::links::{ARRIVED, Fork, Links, Stage, WHOLE};
use crate::fabric::Fabric;
use crate::graph::Peer;
use crate::routing::{Router, flow_label};
use crate::traffic::{Algorithm, Collective};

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

/// Where a sender's traffic enters the fabric.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub(super) junction: u32,
    pub(super) link: u32,
    /// In a ring or a tree, the rail of the job, the member that sends and the one that receives.
    pub(super) ends: [u32; 3],
}

/// What has been laid out for one job.
pub(super) struct JobRoutes {
    pub(super) starts: Vec<Start>,
    /// All of its traffic passes through these, and no other job's does.
    pub(super) junctions: Range<u32>,
}

/// For each NIC, the places of its senders in `starts`. One that stands in for a dead NIC has several.
pub(super) fn by_nic(starts: &[Start]) -> Vec<Vec<usize>> {
    let mut places: Vec<_> = (0..starts.len()).collect();
    places.sort_by_key(|&place| starts[place].link);
    let nics = places.chunk_by(|&a, &b| starts[a].link == starts[b].link);
    nics.map(<[_]>::to_vec).collect()
}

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
}

/// Those whom a sender sends to, each with its weight.
struct Receivers {
    terminals: Vec<(u32, f64)>,
    /// Under adaptive routing, each leaf with the goal and the weight of its terminals together.
    leaves: Vec<(u32, Goal, f64)>,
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
        }
    }

    pub(super) fn finish(mut self) -> Links {
        self.links.stages = self.stages.into_values().collect();
        self.links.blocking = vec![Blocking::default(); self.links.junctions.len()];
        self.links
    }

    /// Adds a job's members. Those of a ring come one rail after another. A member of a tree is added once for each
    /// member that it sends to. Returns `None` if they cannot all be added.
    pub(super) fn add(&mut self, job: &Collective) -> Option<JobRoutes> {
        let (mut starts, first) = (Vec::new(), self.links.junctions.len() as u32);
        self.is_alltoall = job.algorithm == Algorithm::Alltoall;
        match job.algorithm {
            _ if job.all_steps == 0 => {}
            Algorithm::Alltoall => self.add_alltoall(job, &mut starts)?,
            Algorithm::Ring { .. } | Algorithm::Tree => {
                (0..job.rails).try_for_each(|own| self.add_partners(job, own, &mut starts))?;
            }
        }
        let junctions = first..self.links.junctions.len() as u32;
        Some(JobRoutes { starts, junctions })
    }

    fn add_alltoall(&mut self, job: &Collective, starts: &mut Vec<Start>) -> Option<()> {
        // Each pair of members is looked at, even where many of them share a hop.
        if job.members.len().pow(2) > self.room {
            return None;
        }
        let members = |own| (0..job.count()).map(move |id| (job.terminal(id, own), job.weight(id)));
        // Rails whose NICs are alike, and on the same leaves, take the same paths at the same rates.
        let mut kinds: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        for own in 0..job.rails {
            kinds.entry(self.kind_of(job, own)).or_default().push(own);
        }
        for ((rail, _), alike) in kinds {
            let together = self.receivers(alike.iter().copied().flat_map(members).collect());
            let of_one =
                |&(leaf, goal, weight): &(_, _, f64)| (leaf, goal, weight / alike.len() as f64);
            for &own in &alike {
                let to = Receivers {
                    terminals: members(own).collect(),
                    leaves: together.leaves.iter().map(of_one).collect(),
                };
                for &(terminal, _) in &to.terminals {
                    starts.push(self.sender(rail, terminal, &to)?);
                }
            }
        }
        Some(())
    }

    /// The fabric's rail for one of a job's, and each NIC's leaf, speed and number of rails there.
    fn kind_of(&self, job: &Collective, own: u32) -> (u32, Vec<(u32, u64, usize)>) {
        let graph = self.fabric.graph();
        let rail = own % graph.rails;
        let nic = |member| {
            let terminal = job.terminal(member, own);
            let rails = (0..job.rails).filter(|&other| job.terminal(member, other) == terminal);
            let rate = self.capacities[rail as usize][terminal as usize];
            (graph.home(terminal).0, rate.to_bits(), rails.count())
        };
        (rail, (0..job.count()).map(nic).collect())
    }

    /// Adds the members of a ring or a tree on one of the job's rails.
    fn add_partners(&mut self, job: &Collective, own: u32, starts: &mut Vec<Start>) -> Option<()> {
        let (rail, mut receivers) = (own % self.fabric.graph().rails, FxHashMap::default());
        for member in 0..job.count() {
            let mut partners = [0, 1].map(|lane| job.partners(member, lane)).concat();
            partners.sort_unstable();
            partners.dedup();
            for partner in partners {
                let to = receivers
                    .entry(partner)
                    .or_insert_with(|| self.receivers(vec![(job.terminal(partner, own), 1.0)]));
                starts.push(Start {
                    ends: [own, member, partner],
                    ..self.sender(rail, job.terminal(member, own), to)?
                });
            }
        }
        Some(())
    }

    fn receivers(&mut self, mut terminals: Vec<(u32, f64)>) -> Receivers {
        let leaf = |member: &(u32, f64)| self.fabric.graph().home(member.0).0;
        let mut leaves = Vec::new();
        if matches!(self.fabric.router, Router::Adaptive) {
            terminals.sort_by_key(leaf);
            for own in terminals.chunk_by(|a, b| leaf(a) == leaf(b)) {
                let weight: f64 = own.iter().map(|member| member.1).sum();
                leaves.push((leaf(&own[0]), Goal::Group(self.groups.len() as u32), weight));
                let shares = own.iter().map(|&(id, own)| (id, own / weight));
                self.groups.push(shares.collect());
            }
        }
        Receivers { terminals, leaves }
    }

    /// Adds a sender. Returns `None` if there is no room for it, or if it would have to leave its rail.
    fn sender(&mut self, rail: u32, from: u32, to: &Receivers) -> Option<Start> {
        let (fabric, graph) = (self.fabric, self.fabric.graph());
        let (leaf, is_ecmp) = (graph.home(from).0, matches!(fabric.router, Router::Ecmp));
        let queue_pairs = if is_ecmp {
            fabric.config.queue_pairs
        } else {
            1
        };
        let far = to.leaves.iter().filter(|own| own.0 != leaf);
        let mut goals: Vec<_> = far.map(|own| (own.1, own.2)).collect();
        for &(terminal, weight) in to.terminals.iter().filter(|own| own.0 != from) {
            fabric
                .rail_between(rail, from, terminal)
                .filter(|&own| own == rail)?;
            if to.leaves.is_empty() || graph.home(terminal).0 == leaf {
                let label = |pair| u16::from(is_ecmp) * flow_label(self.seed, from, pair);
                goals.extend(
                    (0..queue_pairs).map(|pair| (Goal::Terminal(terminal, label(pair)), weight)),
                );
            }
        }
        let all: f64 = goals.iter().map(|goal| goal.1).sum();
        let (junction, link) = (self.new_junction(0), self.link(rail, from as usize, 0));
        for (goal, weight) in goals {
            let next = self.junction(rail, leaf, goal)?;
            self.add_hop(link, Hop::new([junction, next], weight / all, WHOLE))?;
        }
        Some(Start {
            junction,
            link,
            ends: [0; 3],
        })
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
            // An all-to-all sends to its peers in turn, so a terminal gets its chunks evenly.
            let is_even = place == 0 || (place == Place::MAX && self.is_alltoall);
            let is_random = matches!(self.fabric.router, Router::Adaptive) && !is_even;
            let chance = Chance {
                chunk: if is_random { self.chunk } else { 0.0 },
                is_constant: (Place::MAX / 2..Place::MAX).contains(&place),
            };
            let link = Link::new(capacity, window, flight_ns, chance);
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
