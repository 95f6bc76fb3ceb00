//! The links of all rails together: what tasks put on them, and whether their queues matter.

use super::equal_turns::{Loads, Nic};
use super::queues::{self, Estimate, Run};
use super::rail::Rail;
use super::sharing::Transfer;
use super::tasks::Task;
use crate::fabric::Fabric;
use crate::routing::Router;
use crate::traffic::{Algorithm, Collective};

/// Under adaptive routing, chance builds queues on a link between switches that is at least this full.
const NEARLY_FULL: f64 = 0.9;
/// The loads give only roughly how long a tree's last piece takes to reach the root and come back.
/// That matters if it adds more than this share to the time.
const LONG_TAIL: f64 = 0.05;

/// What some jobs would put on a link if nothing held them back.
#[derive(Clone, Copy, Default)]
struct Offer {
    /// As a share of what it can carry.
    fullness: f64,
    jobs: u32,
}

/// The links of all rails, numbered one rail after another.
pub(super) struct Network<'a> {
    rails: Vec<Rail<'a>>,
    pub(super) capacities: Vec<f64>,
    /// Where each rail's links start, and then where they end.
    firsts: Vec<u32>,
    /// Whether the tasks are collectives.
    is_jobs: bool,
}

impl<'a> Network<'a> {
    /// With adaptive routing settled on `tasks`.
    pub(super) fn new(fabric: &'a Fabric, tasks: &[Task], is_jobs: bool, seed: u64) -> Self {
        let (mut rails, mut capacities, mut firsts) = (Vec::new(), Vec::new(), vec![0]);
        // Jobs that run side by side send at about the same rate, whatever their sizes.
        let factor = |task| if is_jobs { 1e9 / pace_bytes(task) } else { 1.0 };
        let factors: Vec<_> = tasks.iter().map(factor).collect();
        for number in 0..fabric.graph().rails {
            let mut rail = Rail::new(fabric, number, seed);
            let demands = tasks.iter().zip(&factors).flat_map(|(task, &factor)| {
                let own = task.demands.iter().filter(move |own| own.0 == number);
                own.map(move |(_, demand)| (demand, factor))
            });
            rail.balance(&demands.collect::<Vec<_>>());
            capacities.extend(rail.capacities());
            firsts.push(capacities.len() as u32);
            rails.push(rail);
        }
        Self {
            rails,
            capacities,
            firsts,
            is_jobs,
        }
    }

    /// A task as the links see it, the bytes of it that have a route, and the switches that they cross.
    pub(super) fn route(&mut self, task: &Task, terminals: u32) -> (Transfer, f64, f64) {
        let bytes = pace_bytes(task);
        let (mut uses, mut sent, mut passed) = (Vec::new(), 0.0, 0.0);
        let mut least_ns = task.least_ns;
        for (number, demand) in &task.demands {
            let (rail, first) = (
                &mut self.rails[*number as usize],
                self.firsts[*number as usize],
            );
            let loads = rail.load(demand);
            if self.is_jobs {
                let capacities = &self.capacities[first as usize..];
                least_ns = least_ns.max(rail.with_buffers(demand, &loads, capacities));
                least_ns = least_ns.max(rail.with_chance(demand, &loads, capacities));
            }
            for (link, load) in loads {
                *(if link < terminals {
                    &mut sent
                } else {
                    &mut passed
                }) += load;
                uses.push((first + link, load / bytes));
            }
        }
        let transfer = Transfer {
            uses,
            bytes,
            start_ns: task.start_ns,
            most_rate: (bytes / least_ns).min(f64::MAX),
        };
        (transfer, sent, if sent > 0.0 { passed / sent } else { 0.0 })
    }

    /// What an all-to-all's `transfer` puts on the NICs and on the links between switches.
    pub(super) fn loads_of(&self, fabric: &Fabric, transfer: &Transfer) -> Loads {
        let (graph, mut loads) = (fabric.graph(), Loads::default());
        for &(link, share) in &transfer.uses {
            let rail = self.firsts.partition_point(|&first| first <= link) - 1;
            let (bytes, rate) = (share * transfer.bytes, self.capacities[link as usize]);
            let link = link - self.firsts[rail];
            if link < graph.terminals() {
                let leaf = (rail, graph.home(link).0);
                loads.nics.push(Nic { leaf, bytes, rate });
            } else if !self.rails[rail].is_at_a_nic(link) {
                loads.fabric_ns = loads.fabric_ns.max(bytes / rate);
            }
        }
        loads
    }

    /// Whether queues are sure to change the times that the loads alone give for some jobs.
    fn queues_matter(
        &self,
        fabric: &Fabric,
        (jobs, estimates): (&[Collective], &[Estimate]),
        offers: &[Offer],
    ) -> bool {
        let is_tree = |job: &Collective| job.algorithm == Algorithm::Tree;
        let window = f64::from(fabric.config.wires.switch_window);
        // Two children send to their parent at once. If a piece overflows a window, they block others.
        let is_rough = |job: &Collective, own: &Estimate| {
            own.tail_ns > LONG_TAIL * own.busy_ns || job.piece as f64 > window
        };
        if (jobs.iter().zip(estimates)).any(|(job, own)| is_tree(job) && is_rough(job, own)) {
            return true;
        }
        // Messages for smaller members end early, so the loads change as such a job goes on.
        let is_uneven =
            |job: &Collective| job.algorithm == Algorithm::Alltoall && job.least_weight() < 1.0;
        if jobs.iter().any(is_uneven) {
            return true;
        }
        // A tree's bursts collide on some links and not on others, so routing never settles on them.
        let can_adapt = matches!(fabric.router, Router::Adaptive) && !jobs.iter().any(is_tree);
        let terminals = fabric.graph().terminals() as usize;
        self.by_rail(offers).any(|(_, offers)| {
            // No routing can go round a NIC's own link, or keep one job out of another's queue.
            let stays = |link, offer: &Offer| !can_adapt || link < terminals || offer.jobs > 1;
            (offers.iter().enumerate()).any(|(link, own)| own.fullness > 1.01 && stays(link, own))
        })
    }

    /// Whether adaptive routing has to work with full links. It mostly finds the balance that the
    /// loads give, but only once buffers have filled, and full queues can also tip it out of balance.
    fn queues_may_matter(&self, offers: &[Offer]) -> bool {
        self.by_rail(offers).any(|(rail, offers)| {
            let mut bundles = offers[rail.first_bundle() as usize..].iter();
            rail.has_adapted() || bundles.any(|own| own.fullness >= NEARLY_FULL)
        })
    }

    /// What each link is offered while each rail runs at a NIC's full rate. The other NICs do not
    /// wait for one that carries two rails, until its queues make them.
    fn offers(&self, fabric: &Fabric, jobs: &[Collective], transfers: &[Transfer]) -> Vec<Offer> {
        let nics = &self.capacities[..fabric.graph().terminals() as usize];
        let nic_rate = nics.iter().copied().fold(0.0, f64::max);
        let mut offers = vec![Offer::default(); self.capacities.len()];
        for (job, transfer) in jobs.iter().zip(transfers) {
            let rate = nic_rate * transfer.bytes / job.most_on_a_rail();
            for &(link, share) in &transfer.uses {
                let offer = &mut offers[link as usize];
                offer.fullness += share * rate / self.capacities[link as usize];
                offer.jobs += 1;
            }
        }
        offers
    }

    /// Each rail, with its part of the `values` that there are for all links.
    pub(super) fn by_rail<'v, T>(
        &self,
        values: &'v [T],
    ) -> impl Iterator<Item = (&Rail<'a>, &'v [T])> {
        let parts = self.firsts.windows(2);
        (self.rails.iter()).zip(parts.map(|ends| &values[ends[0] as usize..ends[1] as usize]))
    }

    /// When the last byte of each job arrives, if its queues matter and can be followed.
    pub(super) fn times_with_queues(
        &self,
        fabric: &Fabric,
        (jobs, transfers): (&[Collective], &[Transfer]),
        estimates: &[Estimate],
        run: Run,
    ) -> Option<Vec<f64>> {
        if jobs.is_empty() {
            return None;
        }
        let offers = self.offers(fabric, jobs, transfers);
        let is_worth_it = self.queues_matter(fabric, (jobs, estimates), &offers)
            || (run.effort.is_thorough && self.queues_may_matter(&offers));
        if !is_worth_it {
            return None;
        }
        let rates: Vec<_> = self.rails.iter().map(|rail| &rail.wire_rates[..]).collect();
        let times = queues::times_ns(fabric, (jobs, estimates), &rates, run)?;
        Some(self.within_capacity(transfers, times))
    }

    /// In long steps of time, queues that fill take in more than they hold. So this stretches the
    /// jobs' `times` until no link has carried more than it can.
    fn within_capacity(&self, transfers: &[Transfer], mut times: Vec<f64>) -> Vec<f64> {
        // For each link, its bytes and when the last of its jobs ends.
        let mut links = vec![(0.0, 0.0_f64); self.capacities.len()];
        for (transfer, time_ns) in transfers.iter().zip(&mut times) {
            *time_ns = time_ns.max(self.busiest_ns(transfer));
            for &(link, share) in &transfer.uses {
                let own = &mut links[link as usize];
                *own = (own.0 + share * transfer.bytes, own.1.max(*time_ns));
            }
        }
        let used = links
            .iter()
            .zip(&self.capacities)
            .filter(|(own, _)| own.0 > 0.0);
        let busy = used.map(|((bytes, time_ns), capacity)| bytes / capacity / time_ns);
        let stretch = busy.fold(1.0, f64::max);
        times.into_iter().map(|time_ns| time_ns * stretch).collect()
    }

    /// How long a transfer keeps its busiest link busy.
    fn busiest_ns(&self, transfer: &Transfer) -> f64 {
        let busy = |&(link, share): &(u32, f64)| share / self.capacities[link as usize];
        transfer.bytes * transfer.uses.iter().map(busy).fold(0.0, f64::max)
    }
}

/// A task's rate is counted at the terminal that sends most of it.
fn pace_bytes(task: &Task) -> f64 {
    let most = task.demands.iter().map(|(_, demand)| demand.most_sent());
    most.fold(1e-9, f64::max)
}
