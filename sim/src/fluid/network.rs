//! The links of all rails together: what tasks put on them, and whether their queues matter.

use super::queues::{self, Estimate, Run};
use super::rail::Rail;
use super::sharing::Transfer;
use super::tasks::Task;
use crate::fabric::Fabric;
use crate::routing::Router;
use crate::traffic::{Algorithm, Collective};

/// Adaptive routing avoids a slow link once the buffers before it have filled. That counts for
/// little in a run in which a NIC could send more than this many credit windows.
const SHORT_RUN_WINDOWS: f64 = 1000.0;
/// The loads give only roughly how long a tree's last piece takes to reach the root and come back.
/// That matters if it adds more than this share to the time.
const LONG_TAIL: f64 = 0.05;

/// The links of all rails, numbered one rail after another.
pub(super) struct Network<'a> {
    pub(super) rails: Vec<Rail<'a>>,
    pub(super) capacities: Vec<f64>,
    /// Where each rail's links start, and then where they end.
    pub(super) firsts: Vec<u32>,
    /// Whether the tasks are collectives.
    is_jobs: bool,
    /// Whether a ring is limited by its latencies, and has few enough hops to follow each one.
    /// Every wait in a queue adds to the time of such a ring, however long it runs.
    pub(super) has_waiting_ring: bool,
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
            has_waiting_ring: false,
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

    /// Whether queues would change the times that the loads alone give for some jobs.
    fn queues_matter(
        &self,
        fabric: &Fabric,
        (jobs, transfers): (&[Collective], &[Transfer]),
        estimates: &[Estimate],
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
        let terminals = fabric.graph().terminals() as usize;
        let nics = &self.capacities[..terminals];
        let nic_rate = nics.iter().copied().fold(0.0, f64::max);
        // What each link is offered while each rail runs at a NIC's full rate, and by how many jobs.
        // The other NICs do not wait for one that carries two rails, until its queues make them.
        let mut offers = vec![(0.0, 0); self.capacities.len()];
        for (job, transfer) in jobs.iter().zip(transfers) {
            let rate = nic_rate * transfer.bytes / job.most_on_a_rail();
            for &(link, share) in &transfer.uses {
                let offer = &mut offers[link as usize];
                *offer = (offer.0 + share * rate, offer.1 + 1);
            }
        }
        let is_overloaded = |&link: &usize| offers[link].0 > self.capacities[link] * 1.01;
        let overloaded = (0..offers.len()).filter(is_overloaded);
        let most_jobs = overloaded.map(|link| offers[link].1).max().unwrap_or(0);
        // No routing can go round a NIC's own link, so its queue stays however long the run is.
        let of_nics = |&first: &u32| first as usize..first as usize + terminals;
        let mut nic_links = self.firsts[..self.rails.len()].iter().flat_map(of_nics);
        let has_overloaded_nic = nic_links.any(|link| is_overloaded(&link));
        if most_jobs > 1 || has_overloaded_nic || !matches!(fabric.router, Router::Adaptive) {
            return most_jobs > 0;
        }
        let is_short = |own: &Estimate| own.busy_ns * nic_rate < SHORT_RUN_WINDOWS * window;
        // A tree's bursts collide on some links and not on others, so its buffers never stop filling.
        (estimates.iter().all(is_short) || jobs.iter().any(is_tree) || self.has_waiting_ring)
            && (most_jobs > 0 || self.rails.iter().any(Rail::has_adapted))
    }

    /// When the last byte of each job arrives, if its queues matter and can be followed.
    pub(super) fn times_with_queues(
        &self,
        fabric: &Fabric,
        (jobs, transfers): (&[Collective], &[Transfer]),
        estimates: &[Estimate],
        run: Run,
    ) -> Option<Vec<f64>> {
        if jobs.is_empty() || !self.queues_matter(fabric, (jobs, transfers), estimates) {
            return None;
        }
        let of_rail = |&first: &u32| &self.capacities[first as usize..];
        let capacities: Vec<_> = self.firsts.iter().map(of_rail).collect();
        let times = queues::times_ns(fabric, (jobs, estimates), &capacities, run)?;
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
    pub(super) fn busiest_ns(&self, transfer: &Transfer) -> f64 {
        let busy = |&(link, share): &(u32, f64)| share / self.capacities[link as usize];
        transfer.bytes * transfer.uses.iter().map(busy).fold(0.0, f64::max)
    }
}

/// A task's rate is counted at the terminal that sends most of it.
fn pace_bytes(task: &Task) -> f64 {
    let most = task.demands.iter().map(|(_, demand)| demand.most_sent());
    most.fold(1e-9, f64::max)
}
