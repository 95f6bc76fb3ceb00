//! The results of a run.

use schemars::JsonSchema;
use serde::Serialize;

use crate::fabric::Fabric;
use crate::kernel::{Histogram, Link, Tally};
use crate::simulation::Simulation;
use crate::traffic::{Collective, Pattern, Workload};
use crate::units::{NEVER, TICKS_PER_NS, nanos};

/// What a simulation measured. A figure is null if nothing arrived to give it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Report {
    /// Terminals in the fabric.
    pub terminals: u32,
    /// Switches on each level of one rail, leaves first.
    pub switches: Vec<u32>,
    /// Packets whose last chunk arrived.
    pub packets: u64,
    /// Switches that a chunk crossed, on average.
    pub mean_hops: Option<f64>,
    /// Mean time from a packet's release by its NIC to a chunk's arrival, as CODES measures it.
    pub mean_latency_ns: Option<f64>,
    /// The 99th percentile of that time, to 0.2%.
    pub p99_latency_ns: Option<f64>,
    /// The longest such time.
    pub max_latency_ns: Option<f64>,
    /// When the run ended: as it was asked to, or else at the last arrival.
    pub end_ns: f64,
    /// Always true: these figures come from a model.
    pub simulated: bool,
    /// Independent copies of the switches.
    pub rails: u32,
    /// A leaf's terminals over its uplinks.
    pub tapering: f64,
    /// `adaptive`, `dmodk`, `updown`, or `tables` if they came from files.
    pub routing: String,
    /// Sources of traffic.
    pub servers: u32,
    /// The pattern that was sent.
    pub traffic: Pattern,
    /// The seed of the random draws.
    pub seed: u64,
    /// Chunks that arrived.
    pub chunks: u64,
    /// Messages that arrived whole.
    pub messages: u64,
    /// Messages that servers gave to their NICs.
    pub offered_messages: u64,
    /// Messages that failures left without a route.
    pub unroutable_messages: u64,
    /// Messages caught in a deadlock, which only loaded routing tables can cause.
    pub deadlocked_messages: u64,
    /// Mean time from a message's creation to its last chunk's arrival, with the wait in the NIC.
    pub mean_message_latency_ns: Option<f64>,
    /// The 99th percentile of that time, to 0.2%.
    pub p99_message_latency_ns: Option<f64>,
    /// The longest such time.
    pub max_message_latency_ns: Option<f64>,
    /// Bytes offered, as a share of what all terminals' links could carry during the run.
    pub offered_load: f64,
    /// Bytes that arrived, as the same share.
    pub delivered_load: f64,
    /// Bytes that arrived at all terminals together, in GB/s.
    pub throughput: f64,
    /// The ten links that were busy longest.
    pub busiest_links: Vec<LinkUse>,
    /// Present for a collective that completed.
    pub collective: Option<CollectiveReport>,
}

/// One direction of a link.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LinkUse {
    /// The sending terminal or switch.
    pub from: String,
    /// Its port, counted from 1.
    pub port: u32,
    /// The receiving terminal or switch.
    pub to: String,
    /// The rail that it is on.
    pub rail: u32,
    /// Bytes carried.
    pub bytes: u64,
    /// The share of the run during which it was sending.
    pub utilization: f64,
}

/// A collective's speed, in the terms of nccl-tests.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct CollectiveReport {
    /// Ranks that took part.
    pub ranks: u32,
    /// Bytes in the buffer.
    pub size: u64,
    /// Until the last rank had its result.
    pub time_ns: f64,
    /// Size over time, in GB/s.
    pub algbw: f64,
    /// Bus bandwidth in GB/s.
    pub busbw: f64,
    /// Steps in the whole collective.
    pub steps: u64,
    /// Steps that were simulated. If they are fewer, the time is extended from their steady rate.
    pub simulated_steps: u64,
}

impl Report {
    pub(crate) fn new(simulation: &Simulation, tally: &Tally) -> Self {
        let fabric = simulation.fabric;
        let shape = &fabric.config.shape;
        let end_ns = nanos(if simulation.end == NEVER {
            tally.last_delivery
        } else {
            simulation.end
        });
        let rate = |bytes: f64| if end_ns > 0.0 { bytes / end_ns } else { 0.0 };
        let [mean_latency_ns, p99_latency_ns, max_latency_ns] = latencies(&tally.chunks);
        let [
            mean_message_latency_ns,
            p99_message_latency_ns,
            max_message_latency_ns,
        ] = latencies(&tally.messages);
        Self {
            terminals: shape.terminals(),
            switches: fabric.config.switches(),
            packets: tally.packets,
            mean_hops: (tally.chunks.count > 0)
                .then(|| round(tally.hops as f64 / tally.chunks.count as f64, 6)),
            mean_latency_ns,
            p99_latency_ns,
            max_latency_ns,
            end_ns,
            simulated: true,
            rails: shape.rails,
            tapering: round(
                f64::from(shape.terminals_per_leaf) / f64::from(shape.uplinks),
                3,
            ),
            routing: fabric.router.name().to_owned(),
            servers: fabric.servers(),
            traffic: simulation.pattern,
            seed: simulation.seed,
            chunks: tally.chunks.count,
            messages: tally.messages.count,
            offered_messages: tally.offered_messages,
            unroutable_messages: tally.unroutable,
            deadlocked_messages: tally.deadlocked(),
            mean_message_latency_ns,
            p99_message_latency_ns,
            max_message_latency_ns,
            offered_load: round(rate(tally.offered_bytes as f64) / fabric.capacity(), 6),
            delivered_load: round(rate(tally.delivered_bytes as f64) / fabric.capacity(), 6),
            throughput: round(rate(tally.delivered_bytes as f64), 6),
            busiest_links: tally
                .busiest
                .iter()
                .map(|&(link, bytes)| LinkUse::new(simulation, link, bytes, rate(bytes as f64)))
                .collect(),
            collective: match &simulation.workload {
                Workload::Collective(collective) => {
                    CollectiveReport::new(fabric, collective, tally)
                }
                _ => None,
            },
        }
    }

    /// Why the fabric did not carry its traffic, if it did not: a stable code and a sentence.
    pub fn failure(&self) -> Option<(&'static str, String)> {
        let of = self.offered_messages;
        if self.unroutable_messages > 0 {
            Some((
                "unreachable",
                format!(
                    "{} of {of} messages had no route around the failures",
                    self.unroutable_messages
                ),
            ))
        } else if self.deadlocked_messages > 0 {
            Some((
                "deadlock",
                format!(
                    "{} of {of} messages are caught in a credit loop of the routing tables",
                    self.deadlocked_messages
                ),
            ))
        } else {
            None
        }
    }
}

impl LinkUse {
    fn new(simulation: &Simulation, link: Link, bytes: u64, rate: f64) -> Self {
        let config = &simulation.fabric.config;
        let shape = &config.shape;
        let (switch, peer) = (
            shape.name(link.id),
            shape.peer_name(shape.peer(link.id, link.port)),
        );
        let (from, port, to) = if link.inward {
            (peer, 1, switch)
        } else {
            (switch, link.port + 1, peer)
        };
        let utilization = round(
            rate / (config.wires.bandwidth * link.factor(simulation.fabric)),
            6,
        );
        Self {
            from,
            port,
            to,
            rail: link.rail,
            bytes,
            utilization,
        }
    }
}

impl CollectiveReport {
    fn new(fabric: &Fabric, collective: &Collective, tally: &Tally) -> Option<Self> {
        if tally.messages.count < collective.messages() {
            return None;
        }
        let simulated_steps = u64::from(collective.steps);
        // The second half of the sample is past the start, when the links were still empty.
        let observed =
            nanos(tally.last_delivery - tally.halfway) / simulated_steps.div_ceil(2) as f64;
        // But in a short sample it may be a burst, faster than the busiest link could keep up.
        let &(link, bytes) = tally.busiest.first()?;
        let busy_ns = bytes as f64 / (fabric.config.wires.bandwidth * link.factor(fabric));
        let per_step = observed.max(busy_ns / simulated_steps as f64);
        let time_ns =
            nanos(tally.last_delivery) + per_step * (collective.all_steps - simulated_steps) as f64;
        let algbw = collective.size as f64 / time_ns;
        Some(Self {
            ranks: collective.ranks(),
            size: collective.size,
            time_ns: round(time_ns, 3),
            algbw: round(algbw, 6),
            busbw: round(algbw * collective.bus_factor(), 6),
            steps: collective.all_steps,
            simulated_steps,
        })
    }
}

/// The mean, 99th percentile and maximum, in ns.
fn latencies(histogram: &Histogram) -> [Option<f64>; 3] {
    let max = (histogram.count > 0).then_some(histogram.max as f64);
    [histogram.mean(), histogram.p99(), max]
        .map(|ticks| Some(round(ticks? / TICKS_PER_NS as f64, 3)))
}

fn round(value: f64, decimals: i32) -> f64 {
    let scale = 10_f64.powi(decimals);
    (value * scale).round() / scale
}
