//! What `fabric.ping` outputs.

use flow_engine::{Check, Status};
use schemars::JsonSchema;
use serde::Serialize;

use super::RAIL;
use crate::locator::Observation;
use crate::pair_test::{NodeResults, PairTestRun};

/// What answered, and what follows for each node.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    #[serde(flatten)]
    pub(super) nodes: NodeResults,
    #[serde(flatten)]
    pub(super) tallies: Tallies,
    /// Whether the fabric is declared rail-only, so that pings across rails are not judged.
    pub(super) rail_only: bool,
    /// Every test, retests included.
    pub(super) pairs: Vec<PairResult>,
    /// The first 2,000 pings that failed.
    pub(super) failures: Vec<Failure>,
}

/// Pings by their class.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub(super) struct Tallies {
    /// Pings along a rail.
    pub(super) rail: Tally,
    /// Pings from one rail to the next.
    pub(super) cross_rail: Tally,
}

/// A count of pings.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub(super) struct Tally {
    /// How many were answered.
    pub(super) passed: usize,
    /// How many were sent.
    pub(super) total: usize,
}

/// One test of two nodes.
#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct PairResult {
    /// The client.
    pub(super) node_a: String,
    /// The server.
    pub(super) node_b: String,
    #[serde(flatten)]
    pub(super) tallies: Tallies,
}

/// A ping that failed on every try.
#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct Failure {
    /// The client.
    pub(super) node_a: String,
    /// The server.
    pub(super) node_b: String,
    /// The client's NIC.
    pub(super) src_dev: String,
    /// The server's NIC.
    pub(super) dst_dev: String,
    /// `rail` or `xrail`.
    pub(super) category: &'static str,
    /// The tool's error message.
    pub(super) error: String,
    /// How many tries were made.
    pub(super) attempt: u64,
}

impl Tally {
    /// A row of the report. Without a `status`, no answer was expected.
    pub(super) fn check(self, name: &str, status: Option<Status>) -> Check {
        let expected = status.map_or("none: the fabric is rail-only", |_| "every NIC answers");
        let status = status.filter(|_| self.total > 0).unwrap_or(Status::Skipped);
        Check::judged(
            name,
            status,
            format!("{} of {}", self.passed, self.total),
            expected,
        )
    }
}

impl Tallies {
    pub(super) fn of(run: &PairTestRun, pings: &[Observation]) -> Self {
        let mut tallies = Self::default();
        tallies.add(run, pings);
        tallies
    }

    pub(super) fn add(&mut self, run: &PairTestRun, pings: &[Observation]) {
        for ping in pings {
            let tally = if run.locator.lane(ping.path).kind == RAIL {
                &mut self.rail
            } else {
                &mut self.cross_rail
            };
            tally.total += 1;
            tally.passed += usize::from(ping.value.is_some());
        }
    }
}

pub(super) fn results<'a>(run: &'a PairTestRun) -> impl Iterator<Item = PairResult> + 'a {
    run.tests().map(|(test, _)| PairResult {
        node_a: run.name(test[0].path.from).to_owned(),
        node_b: run.name(test[0].path.to).to_owned(),
        tallies: Tallies::of(run, test),
    })
}

pub(super) fn failed<'a>(run: &'a PairTestRun) -> impl Iterator<Item = Failure> + 'a {
    run.results()
        .filter(|(ping, _)| ping.value.is_none())
        .map(|(ping, details)| {
            let lane = run.locator.lane(ping.path);
            let device = |node: usize, rail| {
                run.members[node]
                    .device(rail)
                    .unwrap_or_default()
                    .to_owned()
            };
            Failure {
                node_a: run.name(ping.path.from).to_owned(),
                node_b: run.name(ping.path.to).to_owned(),
                src_dev: device(ping.path.from, lane.from),
                dst_dev: device(ping.path.to, lane.to),
                category: if lane.kind == RAIL { "rail" } else { "xrail" },
                error: details
                    .trouble
                    .as_ref()
                    .map(|trouble| trouble.line.clone())
                    .unwrap_or_default(),
                attempt: details.count.unwrap_or(1),
            }
        })
}
