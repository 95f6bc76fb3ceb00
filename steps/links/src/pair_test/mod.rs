//! Runs the locator's tests on a cluster, and reports what they found.

mod coverage;
mod findings;
mod measurements;
mod participants;
mod partners;
mod placeholder;
mod rounds;
mod setup;
mod step;
mod summary;

use std::collections::{BTreeMap, BTreeSet};

use flow_cluster::Node;
use flow_engine::{Problem, Status};
use flow_rdma::Rail;
use flow_rdma::pair::Trouble;

pub(crate) use self::participants::{Arrangement, Participants};
pub(crate) use self::rounds::{PairTool, Scripts, Transcript};
pub(crate) use self::step::{Group, PairStep, PairTest, Setting, SharedParams};
pub(crate) use self::summary::{NodeResults, Summary};
use crate::locator::{Direction, FaultLocator, Kind, Lane, Observation, Path, Pattern, Port, Test};
use crate::switches::Switches;

/// A node under test.
#[derive(Debug)]
pub(crate) struct Member<'a> {
    pub(crate) node: &'a Node,
    /// Its NICs by rail. A test of whole nodes has one, which stands for them all.
    pub(crate) nics: Vec<Option<Nic<'a>>>,
    /// Its position in its group, where neighbours share a leaf switch.
    place: usize,
    /// Whether it takes part only as a partner for others, and is not judged here.
    is_lent: bool,
}

/// A NIC that can be tested.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Nic<'a> {
    /// `None` in a test of whole nodes.
    pub(crate) rail: Option<&'a Rail>,
    pub(crate) leaf: Option<usize>,
}

/// A kind of measurement, with its names in the report.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Metric {
    /// Its name among the report's measurements, such as `rdma_bandwidth`. `None` records none.
    pub(crate) id: Option<&'static str>,
    /// Its name in rows and findings.
    pub(crate) name: &'static str,
    pub(crate) unit: &'static str,
    pub(crate) kind: Kind,
    /// What to try for a NIC that is bad in this measurement and in no earlier one.
    pub(crate) fix: &'static str,
}

/// What one lane of a test gave.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub(crate) lane: usize,
    pub(crate) value: Option<f64>,
    /// The verdict before any limits apply.
    pub(crate) status: Status,
    /// The end whose tool reported a local cause.
    pub(crate) own_fault: Option<Direction>,
    pub(crate) details: Details,
}

/// What is kept of a result besides its figure.
#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    pub(crate) trouble: Option<Trouble>,
    /// The evidence file.
    pub(crate) evidence: String,
    /// The tries of a ping, or the segments that TCP sent again.
    pub(crate) count: Option<u64>,
}

/// The tests of one group of nodes of the same type.
#[derive(Debug)]
pub(crate) struct PairTestRun<'a> {
    pub(crate) members: Vec<Member<'a>>,
    pub(crate) metrics: Vec<Metric>,
    pub(crate) locator: FaultLocator,
    /// Whether findings name NICs or whole nodes.
    pub(crate) subject: Subject,
    switches: &'a Switches<'a>,
    /// One for each of the locator's observations.
    details: Vec<Details>,
    /// Nodes on which the test could not run.
    absent: BTreeMap<usize, Problem>,
    /// Every pair that was to be tested, the lower node first.
    planned: BTreeSet<(usize, usize)>,
    rounds: usize,
    /// What ended the tests early.
    pub(crate) stopped: Option<Problem>,
}

/// What the ends of a test are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Nics,
    Nodes,
}

impl<'a> Member<'a> {
    fn new(node: &'a Node, nics: Vec<Option<Nic<'a>>>) -> Self {
        Self {
            node,
            nics,
            place: 0,
            is_lent: false,
        }
    }

    pub(crate) fn rail(&self, rail: usize) -> Option<&Rail> {
        self.nics.get(rail).copied()??.rail
    }

    pub(crate) fn rails(&self) -> impl Iterator<Item = &Rail> {
        self.nics.iter().filter_map(|nic| (*nic)?.rail)
    }

    pub(crate) fn device(&self, rail: usize) -> Option<&str> {
        self.rail(rail).map(|rail| rail.device.as_str())
    }
}

impl<'a> PairTestRun<'a> {
    pub(crate) fn new(
        members: Vec<Member<'a>>,
        metrics: Vec<Metric>,
        lanes: Vec<Lane>,
        pattern: Pattern,
        switches: &'a Switches<'a>,
    ) -> Self {
        let ports = |member: &Member| {
            member
                .nics
                .iter()
                .map(|nic| nic.map(|nic| Port { leaf: nic.leaf }))
                .collect()
        };
        let kinds = metrics.iter().map(|metric| metric.kind).collect();
        Self {
            locator: FaultLocator::new(kinds, lanes, members.iter().map(ports).collect(), pattern),
            members,
            metrics,
            subject: Subject::Nics,
            switches,
            details: Vec::new(),
            absent: BTreeMap::new(),
            planned: BTreeSet::new(),
            rounds: 0,
            stopped: None,
        }
    }

    /// Tests of other `members` that start when this run has ended, and go on counting its rounds.
    pub(crate) fn then(&self, members: Vec<Member<'a>>, metric: Metric, lanes: Vec<Lane>) -> Self {
        Self {
            rounds: self.rounds,
            stopped: self.stopped.clone(),
            ..Self::new(members, vec![metric], lanes, Pattern::Ring, self.switches)
        }
    }

    pub(crate) fn rounds(&self) -> usize {
        self.rounds
    }

    /// The verdict on one test by its limits alone.
    pub(crate) fn status_of(&self, test: &[Observation]) -> Status {
        let statuses = test.iter().map(|seen| self.locator.status(seen));
        statuses.fold(Status::Pass, Status::max)
    }

    /// The pairs to test at once, or `None` at the end.
    pub(crate) fn next_round(&mut self) -> Option<Vec<Test>> {
        let tests = self
            .locator
            .next_round()
            .filter(|_| self.stopped.is_none())?;
        self.planned.extend(
            tests
                .iter()
                .map(|test| (test.from.min(test.to), test.from.max(test.to))),
        );
        self.count_round();
        Some(tests)
    }

    pub(crate) fn count_round(&mut self) {
        self.rounds += 1;
    }

    pub(crate) fn record(&mut self, from: usize, to: usize, sample: Sample) {
        let Sample {
            lane,
            value,
            status,
            own_fault,
            details,
        } = sample;
        self.planned.insert((from.min(to), from.max(to)));
        self.locator.record(Observation {
            path: Path { from, to, lane },
            round: self.rounds,
            value,
            status,
            own_fault,
        });
        self.details.push(details);
    }

    /// Notes that nothing can be measured on a node.
    pub(crate) fn withdraw(&mut self, node: usize, problem: Problem) {
        self.locator.withdraw(node);
        self.absent.entry(node).or_insert(problem);
    }

    /// Every result, in the order of the rounds.
    pub(crate) fn results(&self) -> impl Iterator<Item = (&Observation, &Details)> {
        self.locator.observations().iter().zip(&self.details)
    }

    /// The results of each test.
    pub(crate) fn tests(&self) -> impl Iterator<Item = (&[Observation], &[Details])> {
        let same_test =
            |a: &Observation, b: &Observation| (a.round, a.path.from) == (b.round, b.path.from);
        let mut details = self.details.as_slice();
        self.locator
            .observations()
            .chunk_by(same_test)
            .map(move |test| {
                let (own, rest) = details.split_at(test.len());
                details = rest;
                (test, own)
            })
    }

    pub(crate) fn name(&self, node: usize) -> &'a str {
        &self.members[node].node.name
    }
}
