//! The results of a run.

mod build;

use schemars::JsonSchema;
use serde::Serialize;

use crate::failures::FailureCost;
use crate::simulation::Mode;
use crate::traffic::Pattern;

/// What a simulation measured. A figure is null if nothing arrived to give it, and a latency is null
/// in fluid mode.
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
    /// `adaptive`, `dmodk`, `updown`, `ecmp`, or `tables` if they came from files.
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
    /// Messages caught in a deadlock, which only routes that go down and then up again can cause.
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
    /// Present for a collective that completed. Of several jobs, it is the first.
    pub collective: Option<CollectiveReport>,
    /// `packet` or `fluid`.
    pub mode: Mode,
    /// The ranks of all collectives. For other traffic, the GPUs, or without those the servers.
    pub ranks: u32,
    /// What fluid mode left out. Empty in packet mode.
    pub leaves_out: Vec<String>,
    /// Every job, where several shared the fabric and all completed.
    pub jobs: Vec<CollectiveReport>,
    /// What losing each switch and link would cost, the most costly first, if that was asked for.
    pub failures: Vec<FailureCost>,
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
    /// The collective.
    pub traffic: Pattern,
    /// `ring`, `tree`, or `direct` for an all-to-all.
    pub algorithm: &'static str,
    /// Among `jobs`, the bus bandwidth that it has with the fabric to itself.
    pub busbw_alone: Option<f64>,
}

impl Report {
    /// Whether anything arrived. A collective that NVLink carried alone counts.
    pub fn has_result(&self) -> bool {
        self.chunks > 0 || self.throughput > 0.0 || self.collective.is_some()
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
                    "{} of {of} messages are caught in a credit loop of the routes",
                    self.deadlocked_messages
                ),
            ))
        } else {
            None
        }
    }
}

pub(crate) fn round(value: f64, decimals: i32) -> f64 {
    let scale = 10_f64.powi(decimals);
    (value * scale).round() / scale
}
