//! Makes a report of what either mode counted.

use super::{CollectiveReport, LinkUse, Report, round};
use crate::fabric::Fabric;
use crate::fluid::Outcome;
use crate::kernel::{Histogram, Tally};
use crate::links::{Busiest, Link};
use crate::simulation::Simulation;
use crate::traffic::Collective;
use crate::units::{TICKS_PER_NS, nanos};

/// What both modes count.
struct Totals<'a> {
    /// When the last byte arrived.
    last_ns: f64,
    offered_bytes: f64,
    delivered_bytes: f64,
    busiest: &'a Busiest,
    /// One for each job, unless it did not complete.
    jobs: Vec<Option<CollectiveReport>>,
}

impl Report {
    pub(crate) fn of_packets(simulation: &Simulation, tally: &Tally) -> Self {
        let jobs = simulation.workload.jobs().iter().enumerate();
        let jobs = jobs.map(|(index, job)| {
            let time_ns = packet_time(job, tally, index)?;
            Some(CollectiveReport::new(job, time_ns, job.steps.into()))
        });
        let totals = Totals {
            last_ns: nanos(tally.last_delivery),
            offered_bytes: tally.offered_bytes as f64,
            delivered_bytes: tally.delivered_bytes as f64,
            busiest: &tally.busiest,
            jobs: jobs.collect(),
        };
        let [mean_latency_ns, p99_latency_ns, max_latency_ns] = latencies(&tally.chunks);
        let [mean, p99, max] = latencies(&tally.messages);
        Self {
            packets: tally.packets,
            mean_hops: (tally.chunks.count > 0)
                .then(|| round(tally.hops as f64 / tally.chunks.count as f64, 6)),
            mean_latency_ns,
            p99_latency_ns,
            max_latency_ns,
            chunks: tally.chunks.count,
            messages: tally.messages.count,
            offered_messages: tally.offered_messages,
            unroutable_messages: tally.unroutable,
            deadlocked_messages: tally.deadlocked(),
            mean_message_latency_ns: mean,
            p99_message_latency_ns: p99,
            max_message_latency_ns: max,
            ..Self::new(simulation, totals)
        }
    }

    pub(crate) fn of_flows(simulation: &Simulation, outcome: &Outcome) -> Self {
        let (fabric, graph) = (simulation.fabric, simulation.fabric.graph());
        let (mut busiest, mut passed_bytes) = (Busiest::default(), 0.0);
        for (rail, bytes) in (0..).zip(&outcome.bytes) {
            let ports = graph.ids();
            let ports =
                ports.flat_map(|id| (0..graph.switch(id).ports).map(move |port| (id, port)));
            let inward = graph.homes.iter().map(|&home| (home, true));
            let links = inward.chain(ports.map(|port| (port, false)));
            for (((id, port), inward), &bytes) in links.zip(bytes) {
                passed_bytes += if inward { 0.0 } else { bytes };
                let link = Link {
                    rail,
                    id,
                    port,
                    inward,
                };
                busiest.add(fabric, link, bytes.round() as u64);
            }
        }
        let jobs = simulation.workload.jobs().iter().zip(&outcome.times_ns);
        let jobs = jobs.map(|(job, &time)| Some(CollectiveReport::new(job, time?, job.all_steps)));
        let totals = Totals {
            last_ns: outcome.last_ns,
            offered_bytes: outcome.offered_bytes,
            delivered_bytes: outcome.delivered_bytes,
            busiest: &busiest,
            jobs: jobs.collect(),
        };
        Self {
            mean_hops: (outcome.delivered_bytes > 0.0)
                .then(|| round(passed_bytes / outcome.delivered_bytes, 6)),
            messages: outcome.messages.round() as u64,
            offered_messages: outcome.offered_messages.round() as u64,
            unroutable_messages: outcome.unroutable.ceil() as u64,
            leaves_out: outcome.omissions(&simulation.workload, simulation.is_short),
            ..Self::new(simulation, totals)
        }
    }

    /// A report without what only one mode counts.
    fn new(simulation: &Simulation, totals: Totals) -> Self {
        let (fabric, graph) = (simulation.fabric, simulation.fabric.graph());
        // NVLink and NCCL may take longer than the fabric does.
        let whole = totals.jobs.iter().flatten();
        let whole =
            whole.filter(|job| fabric.config.nodes.is_some() && job.simulated_steps == job.steps);
        let last_ns = whole.map(|job| job.time_ns).fold(totals.last_ns, f64::max);
        let end_ns = Some(simulation.end_ns()).filter(|end| end.is_finite());
        let end_ns = end_ns.unwrap_or(round(last_ns, 4));
        let rate = |amount: f64| if end_ns > 0.0 { amount / end_ns } else { 0.0 };
        let links = totals.busiest.links.iter();
        let links = links.map(|&(link, bytes, busy)| LinkUse::new(fabric, link, bytes, rate(busy)));
        let ranks = simulation.workload.jobs().iter().map(|job| job.ranks);
        let gpus = fabric.config.nodes.as_ref();
        let gpus = gpus.map(|nodes| nodes.kind.gpus * nodes.each.len() as u32);
        let jobs: Option<Vec<_>> = totals.jobs.iter().cloned().collect();
        Self {
            terminals: graph.terminals(),
            switches: graph.levels(),
            packets: 0,
            mean_hops: None,
            mean_latency_ns: None,
            p99_latency_ns: None,
            max_latency_ns: None,
            end_ns,
            simulated: true,
            rails: graph.rails,
            tapering: round(graph.tapering(), 3),
            routing: fabric.router.name().to_owned(),
            servers: fabric.servers(),
            traffic: simulation.pattern,
            seed: simulation.seed,
            chunks: 0,
            messages: 0,
            offered_messages: 0,
            unroutable_messages: 0,
            deadlocked_messages: 0,
            mean_message_latency_ns: None,
            p99_message_latency_ns: None,
            max_message_latency_ns: None,
            offered_load: round(rate(totals.offered_bytes) / fabric.capacity(), 6),
            delivered_load: round(rate(totals.delivered_bytes) / fabric.capacity(), 6),
            throughput: round(rate(totals.delivered_bytes), 6),
            busiest_links: links.collect(),
            collective: totals.jobs.into_iter().next().flatten(),
            mode: simulation.mode,
            ranks: (ranks.reduce(|a, b| a + b).or(gpus)).unwrap_or(fabric.servers()),
            leaves_out: Vec::new(),
            jobs: jobs.filter(|jobs| jobs.len() > 1).unwrap_or_default(),
            failures: Vec::new(),
        }
    }
}

/// How long the fabric took for a job's packets, or would take for all its steps.
fn packet_time(job: &Collective, tally: &Tally, index: usize) -> Option<f64> {
    let (messages, last) = tally.jobs.get(index).copied().unwrap_or_default();
    let steps = u64::from(job.steps);
    if messages < job.messages(steps) {
        return None;
    } else if steps == job.all_steps {
        return Some(nanos(last));
    }
    // The second half of the sample is past the start, when the links were still empty.
    let observed = nanos(last - tally.halfway) / steps.div_ceil(2) as f64;
    // But in a short sample it may be a burst, faster than the busiest link could keep up.
    let &(_, _, busy_ns) = tally.busiest.links.first()?;
    let sustained = busy_ns / steps as f64;
    // A node's GPUs send their first pieces together, and then all wait, so the rate of a sample
    // says little there. The time that they wait is a lower limit of the whole collective.
    let per_step = if job.most_gpus > 1 {
        sustained
    } else {
        observed.max(sustained)
    };
    Some(nanos(last) + per_step * (job.all_steps - steps) as f64)
}

impl LinkUse {
    fn new(fabric: &Fabric, link: Link, bytes: u64, utilization: f64) -> Self {
        let graph = fabric.graph();
        let (switch, peer) = (
            graph.name(link.id),
            graph.peer_name(graph.peer(link.id, link.port)),
        );
        let (from, port, to) = if link.inward {
            (peer, 1, switch)
        } else {
            (switch, graph.port_number(link.id, link.port), peer)
        };
        Self {
            from,
            port,
            to,
            rail: link.rail,
            bytes,
            utilization: round(utilization, 6),
        }
    }
}

impl CollectiveReport {
    fn new(job: &Collective, fabric_ns: f64, simulated_steps: u64) -> Self {
        let (size, time_ns) = (job.request.size, job.time_ns(fabric_ns));
        Self {
            ranks: job.ranks,
            size,
            time_ns: round(time_ns, 3),
            algbw: round(size as f64 / time_ns, 6),
            busbw: round(job.bus_bytes() / time_ns, 6),
            steps: job.all_steps,
            simulated_steps,
            traffic: job.request.pattern,
            algorithm: job.algorithm.name(),
            busbw_alone: None,
        }
    }
}

/// The mean, 99th percentile and maximum, in ns.
fn latencies(histogram: &Histogram) -> [Option<f64>; 3] {
    let max = (histogram.count > 0).then_some(histogram.max as f64);
    [histogram.mean(), histogram.p99(), max]
        .map(|ticks| Some(round(ticks? / TICKS_PER_NS as f64, 3)))
}
