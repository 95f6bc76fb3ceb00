//! Who sends to whom in a job, and where each sender's traffic enters the fabric.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Goal, Routes};
use crate::fluid::queues::link::Hop;
use crate::fluid::queues::links::WHOLE;
use crate::routing::{Router, flow_label};
use crate::traffic::{Algorithm, Collective};

/// Where a sender's traffic enters the fabric.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    pub(crate) junction: u32,
    pub(crate) link: u32,
    /// In a ring or a tree, the rail of the job, the member that sends and the one that receives.
    pub(crate) ends: [u32; 3],
}

/// What has been laid out for one job.
pub(crate) struct JobRoutes {
    pub(crate) starts: Vec<Start>,
    /// All of its traffic passes through these, and no other job's does.
    pub(crate) junctions: Range<u32>,
}

/// For each NIC, the places of its senders in `starts`. One that stands in for a dead NIC has several.
pub(crate) fn by_nic(starts: &[Start]) -> Vec<Vec<usize>> {
    let mut places: Vec<_> = (0..starts.len()).collect();
    places.sort_by_key(|&place| starts[place].link);
    let nics = places.chunk_by(|&a, &b| starts[a].link == starts[b].link);
    nics.map(<[_]>::to_vec).collect()
}

/// Those whom a sender sends to, each with its weight.
struct Receivers {
    terminals: Vec<(u32, f64)>,
    /// Under adaptive routing, each leaf with the goal and the weight of its terminals together.
    leaves: Vec<(u32, Goal, f64)>,
}

impl Routes<'_> {
    /// Adds a job's members. Those of a ring come one rail after another. A member of a tree
    /// is added once for each member that it sends to. Returns `None` if they cannot all be added.
    pub(crate) fn add(&mut self, job: &Collective) -> Option<JobRoutes> {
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
        let mut goals: Vec<_> = far.clone().map(|own| (own.1, own.2)).collect();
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
        let sent = self.between_leaves.entry((rail, leaf)).or_default();
        for &(far, _, weight) in far {
            *sent.entry(far).or_default() += weight / all;
        }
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
}
