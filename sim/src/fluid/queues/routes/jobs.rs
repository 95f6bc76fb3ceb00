//! Who sends to whom in a job, and where each sender's traffic enters the fabric.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Goal, Routes};
use crate::fluid::queues::links::{Part, Source};
use crate::routing::{Router, flow_label};
use crate::traffic::{Algorithm, Collective};

/// Where a sender's traffic enters the fabric.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    pub(crate) source: u32,
    pub(crate) link: u32,
    /// In a ring or a tree, the rail of the job, the member that sends and the one that receives.
    pub(crate) ends: [u32; 3],
}

/// For each NIC, the places of its senders in `starts`. One that stands in for a dead NIC has several.
pub(crate) fn by_nic(starts: &[Start]) -> Vec<Vec<usize>> {
    let mut places: Vec<_> = (0..starts.len()).collect();
    places.sort_by_key(|&place| starts[place].link);
    let nics = places.chunk_by(|&a, &b| starts[a].link == starts[b].link);
    nics.map(<[_]>::to_vec).collect()
}

/// The goal of the traffic from afar for terminals that share one, by their leaf and the bits of their weight.
type Groups = FxHashMap<(u32, u64), Goal>;

impl Routes<'_> {
    /// Adds a job's members. Those of a ring come one rail after another. A member of a tree
    /// is added once for each member that it sends to. Returns `None` if they cannot all be added.
    pub(crate) fn add(&mut self, job: &Collective) -> Option<Vec<Start>> {
        let mut starts = Vec::new();
        self.is_alltoall = job.algorithm == Algorithm::Alltoall;
        match job.algorithm {
            _ if job.all_steps == 0 => {}
            Algorithm::Alltoall => self.add_alltoall(job, &mut starts)?,
            Algorithm::Ring { .. } | Algorithm::Tree => {
                (0..job.rails).try_for_each(|own| self.add_partners(job, own, &mut starts))?;
            }
        }
        self.plan.end_job();
        Some(starts)
    }

    fn add_alltoall(&mut self, job: &Collective, starts: &mut Vec<Start>) -> Option<()> {
        // Each pair of members is looked at, even where many of them share a hop.
        if job.members.len().pow(2) > self.plan.room() {
            return None;
        }
        let members = |own| (0..job.count()).map(move |id| (job.terminal(id, own), job.weight(id)));
        // Rails whose NICs are alike, and on the same leaves, take the same paths at the same rates.
        let mut kinds: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        for own in 0..job.rails {
            kinds.entry(self.kind_of(job, own)).or_default().push(own);
        }
        for ((rail, _), alike) in kinds {
            let groups = self.groups(alike.iter().copied().flat_map(members).collect());
            for &own in &alike {
                let all: Vec<_> = members(own).collect();
                for (member, &(terminal, _)) in all.iter().enumerate() {
                    let peers = [&all[member + 1..], &all[..member]].concat();
                    starts.push(self.sender(rail, terminal, &peers, &groups)?);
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
            let rate = self.rates[rail as usize][terminal as usize];
            (graph.home(terminal).0, rate.to_bits(), rails.count())
        };
        (rail, (0..job.count()).map(nic).collect())
    }

    /// Adds the members of a ring or a tree on one of the job's rails.
    fn add_partners(&mut self, job: &Collective, own: u32, starts: &mut Vec<Start>) -> Option<()> {
        let rail = own % self.fabric.graph().rails;
        for member in 0..job.count() {
            let mut partners = [0, 1].map(|lane| job.partners(member, lane)).concat();
            partners.sort_unstable();
            partners.dedup();
            for partner in partners {
                let [from, to] = [member, partner].map(|member| job.terminal(member, own));
                starts.push(Start {
                    ends: [own, member, partner],
                    ..self.sender(rail, from, &[(to, 1.0)], &Groups::default())?
                });
            }
        }
        Some(())
    }

    /// Under adaptive routing, the traffic for those `terminals` of one leaf that have the same weight
    /// takes the same paths at the same times.
    fn groups(&mut self, mut terminals: Vec<(u32, f64)>) -> Groups {
        let key = |&(id, weight): &(u32, f64)| (self.fabric.graph().home(id).0, weight.to_bits());
        let mut groups = Groups::default();
        if matches!(self.fabric.router, Router::Adaptive) {
            terminals.sort_by_key(key);
            for own in terminals.chunk_by(|a, b| key(a) == key(b)) {
                groups.insert(key(&own[0]), Goal::Group(self.groups.len() as u32));
                self.groups
                    .push(own.iter().map(|member| member.0).collect());
            }
        }
        groups
    }

    /// Adds a sender, whose `peers` are terminals with their weights. Returns `None` if there is no
    /// room for it, or if it would have to leave its rail.
    fn sender(
        &mut self,
        rail: u32,
        from: u32,
        peers: &[(u32, f64)],
        groups: &Groups,
    ) -> Option<Start> {
        let (fabric, graph) = (self.fabric, self.fabric.graph());
        let (leaf, is_ecmp) = (graph.home(from).0, matches!(fabric.router, Router::Ecmp));
        let queue_pairs = if is_ecmp {
            fabric.config.queue_pairs
        } else {
            1
        };
        let all: f64 = peers.iter().map(|peer| peer.1).sum();
        let link = self.link(rail, from as usize, 0);
        let exit = self.exit_to(link);
        let (mut parts, mut places) = (Vec::new(), FxHashMap::default());
        let (mut order, mut untils) = (Vec::new(), FxHashMap::default());
        // Every peer gets the same until its own message is whole.
        let until =
            |weight: f64| (peers.iter().map(|peer| peer.1.min(weight)).sum::<f64>() / all) as f32;
        for &(to, weight) in peers {
            fabric
                .rail_between(rail, from, to)
                .filter(|&own| own == rail)?;
            let far = Some(graph.home(to).0).filter(|&far| far != leaf);
            if let (Some(far), Router::Adaptive) = (far, &fabric.router) {
                let sent = self.between_leaves.entry((rail, leaf)).or_default();
                *sent.entry(far).or_default() += weight / all;
            }
            for pair in 0..queue_pairs {
                let label = u16::from(is_ecmp) * flow_label(self.seed, from, pair);
                let group = far.and_then(|far| groups.get(&(far, weight.to_bits())).copied());
                let goal = group.unwrap_or(Goal::Terminal(to, label));
                let place = *places.entry(goal).or_insert(parts.len());
                if place == parts.len() {
                    let next = self.junction(rail, leaf, goal)?;
                    parts.push(Part {
                        junction: self.plan.add_junction(exit, &[next])?,
                        share: 0.0,
                        until: *untils
                            .entry(weight.to_bits())
                            .or_insert_with(|| until(weight)),
                    });
                }
                parts[place].share += 1.0 / (peers.len() as f32 * queue_pairs as f32);
                order.push(place as u32);
            }
        }
        Some(Start {
            source: self.plan.add_source(Source { parts, order }),
            link,
            ends: [0; 3],
        })
    }
}
