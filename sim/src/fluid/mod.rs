//! Fluid mode: links are shared among flows, and there are no packets.
//!
//! The workload becomes tasks ([`tasks`]). Each task's bytes are put on the links that the routing
//! would take ([`rail`]), and the tasks then share those links until they are done ([`sharing`]).
//! A collective is one task, because its ranks wait for each other: all of it runs at the pace of
//! its busiest link. Where that is too rough, the links' [`queues`] are then followed as well.

mod bundles;
mod demand;
mod equal_turns;
mod latency;
mod network;
mod queues;
mod rail;
mod sharing;
mod tasks;
#[cfg(test)]
mod tests;
mod wire;

use latency::Waits;
use network::Network;
use queues::{Effort, Estimate, Run};
use sharing::Progress;

use crate::fabric::Fabric;
use crate::simulation::Watcher;
use crate::traffic::{Algorithm, Workload};

/// How closely a run follows the fabric.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Detail {
    /// Only the bytes on each link count, which is quick enough to try every failure.
    Loads,
    /// Queues are followed too, where they matter and the fabric is small enough.
    Queues(Effort),
}

impl Detail {
    /// Some queues take milliseconds to build up, and this follows them for long enough.
    pub(crate) const FULL: Self = Self::Queues(Effort {
        steps: 20_000,
        work: 1_000_000_000,
        is_thorough: true,
    });
    pub(crate) const QUICK: Self = Self::Queues(Effort {
        steps: 1000,
        work: 300_000_000,
        is_thorough: false,
    });
}

/// What a fluid run found.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    /// When the last byte arrived.
    pub(crate) last_ns: f64,
    /// How long the fabric took for each task, unless some of it had no route.
    pub(crate) times_ns: Vec<Option<f64>>,
    pub(crate) offered_messages: f64,
    pub(crate) messages: f64,
    pub(crate) unroutable: f64,
    pub(crate) offered_bytes: f64,
    pub(crate) delivered_bytes: f64,
    /// For each rail, the bytes that each terminal sent, followed by those that each port sent.
    pub(crate) bytes: Vec<Vec<f64>>,
    /// How many pairs of terminals exchanged data.
    pub(crate) flows: usize,
    /// Whether ECMP's collisions were drawn, because there were too many flows to hash.
    is_drawn: bool,
    /// Whether the jobs' times come from following their queues.
    has_queues: bool,
}

impl Outcome {
    /// What fluid mode left out of this run. If it `is_short`, packet mode takes only seconds for it.
    pub(crate) fn omissions(&self, workload: &Workload, is_short: bool) -> Vec<String> {
        let omissions = [
            (!self.has_queues, "packets, queues and their latency"),
            (
                self.has_queues,
                "packets and their latency: queues are followed as amounts of bytes",
            ),
            (
                self.has_queues && is_short,
                "the luck of single packets, which can change so short a run by a tenth or more: packet mode suits it better",
            ),
            (
                !self.has_queues,
                "flows that wait behind others in a full buffer, beyond a rough allowance in collectives",
            ),
            (
                matches!(workload, Workload::Jobs(_)) && !self.has_queues,
                "the order of a collective's steps: all of it runs at the pace of its busiest link",
            ),
            (
                matches!(workload, Workload::Stream(_)),
                "the random gaps between messages",
            ),
            (
                matches!(workload, Workload::Matrix(_)),
                "the order and priority of one NIC's messages, which all share its link",
            ),
            (
                self.is_drawn,
                "each flow's own hash: the number of flows on a link is drawn at random",
            ),
        ];
        let apply = omissions.into_iter().filter(|(applies, _)| *applies);
        apply.map(|(_, what)| what.to_owned()).collect()
    }
}

/// Simulates until `end_ns`, which may be infinite. Returns `None` if the watcher stops it.
pub(crate) fn run(
    fabric: &Fabric,
    workload: &Workload,
    end_ns: f64,
    seed: u64,
    detail: Detail,
    watcher: Watcher,
) -> Option<Outcome> {
    let tasks = tasks::tasks(fabric, workload, end_ns);
    let jobs = workload.jobs();
    let mut network = Network::new(fabric, &tasks, !jobs.is_empty(), seed);
    let (mut transfers, mut facts) = (Vec::new(), Vec::new());
    for (index, task) in tasks.iter().enumerate() {
        let (mut transfer, sent, hops) = network.route(task, fabric.graph().terminals());
        let job = jobs.get(index).filter(|job| job.all_steps > 0);
        let waits = job.map_or(Waits::default(), |job| latency::waits(fabric, job, hops));
        transfer.most_rate = transfer.most_rate.min(transfer.bytes / waits.chain_ns);
        if let Some(job) = job.filter(|job| job.algorithm == Algorithm::Alltoall && sent > 0.0) {
            let least_ns = network.loads_of(fabric, &transfer).least_ns(fabric, job);
            transfer.most_rate = transfer.most_rate.min(transfer.bytes / least_ns);
        }
        transfers.push(transfer);
        facts.push((sent, waits.tail_ns));
        if index % 4096 == 0 {
            watcher(0.0).continue_value()?;
        }
    }
    // A few jobs share the links at once. What takes time is following their queues.
    let of_sharing = |done| watcher(if jobs.is_empty() { done } else { 0.0 });
    let mut progress = sharing::run(&network.capacities, &transfers, end_ns, &of_sharing)?;

    let mut outcome = Outcome::default();
    let estimate = |(own, &(_, tail_ns)): (&Progress, _)| Estimate {
        busy_ns: own.until_ns,
        tail_ns,
    };
    let estimates: Vec<_> = progress
        .iter()
        .zip(&facts)
        .take(jobs.len())
        .map(estimate)
        .collect();
    if let Detail::Queues(effort) = detail
        && end_ns.is_infinite()
        && tasks.iter().all(|task| task.unroutable <= 0.0)
        && let Some(times) = network.times_with_queues(
            fabric,
            (jobs, &transfers),
            &estimates,
            Run {
                effort,
                seed,
                watcher,
            },
        )
    {
        outcome.has_queues = true;
        for (index, time_ns) in times.into_iter().enumerate() {
            progress[index].until_ns = time_ns - facts[index].1;
        }
    }
    watcher(1.0).continue_value()?;
    let mut bytes = vec![0.0; network.capacities.len()];
    for (index, task) in tasks.iter().enumerate() {
        let (transfer, progress, (sent, tail_ns)) =
            (&transfers[index], progress[index], facts[index]);
        for &(link, share) in &transfer.uses {
            bytes[link as usize] += share * progress.bytes;
        }
        let (done, time_ns) = (progress.bytes / transfer.bytes, progress.until_ns + tail_ns);
        outcome.last_ns = outcome.last_ns.max(if sent > 0.0 { time_ns } else { 0.0 });
        outcome
            .times_ns
            .push((task.unroutable <= 0.0).then_some(time_ns));
        outcome.offered_messages += task.messages;
        outcome.messages += (task.messages - task.unroutable) * done;
        outcome.unroutable += task.unroutable;
        outcome.offered_bytes += task.offered_bytes;
        outcome.delivered_bytes += sent * done;
        for (_, demand) in &task.demands {
            outcome.flows += demand.flow_count();
            outcome.is_drawn |= rail::is_too_many_to_hash(fabric, demand);
        }
    }
    let rails = network.by_rail(&bytes);
    outcome.bytes = rails.map(|(rail, bytes)| rail.unbundle(bytes)).collect();
    Some(outcome)
}
