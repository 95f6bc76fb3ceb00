//! Carries a survey out on a cluster, and puts its verdict into words.

mod coverage;
mod findings;
mod groups;
mod rounds;
mod setup;
mod summary;

use std::collections::{BTreeMap, BTreeSet};

use flow_cluster::Node;
use flow_engine::{Problem, Status};
use flow_rdma::Rail;
use flow_rdma::pair::Trouble;

pub(crate) use self::groups::{Arrangement, Participants};
pub(crate) use self::rounds::{PairTool, Scripts, Transcript, plan, run_all};
pub(crate) use self::summary::{NodeVerdicts, Summary};
use crate::limits::Limits;
use crate::locator::{FaultLocator, Kind, Lane, Observation, Path, Pattern, Port, Test, Way};
use crate::switches::Switches;

/// A node under test.
#[derive(Debug)]
pub(crate) struct Member<'a> {
    pub(crate) node: &'a Node,
    /// Its NICs by rail. A test of whole nodes has one, which stands for them all.
    pub(crate) nics: Vec<Option<Nic<'a>>>,
}

/// A NIC that can be tested.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Nic<'a> {
    /// `None` in a test of whole nodes.
    pub(crate) rail: Option<&'a Rail>,
    pub(crate) leaf: Option<usize>,
}

/// A kind of measurement, as a report speaks of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Measure {
    pub(crate) name: &'static str,
    pub(crate) unit: &'static str,
    /// `None` if any result passes.
    pub(crate) limits: Option<Limits>,
    pub(crate) kind: Kind,
    /// What to try for a NIC that falls short in this measurement and in no earlier one.
    pub(crate) fix: &'static str,
}

/// What one lane of a test gave.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub(crate) lane: usize,
    pub(crate) value: Option<f64>,
    pub(crate) status: Status,
    pub(crate) confessed: Option<Way>,
    pub(crate) note: Note,
}

/// What is kept of a result besides its figure.
#[derive(Clone, Debug, Default)]
pub(crate) struct Note {
    pub(crate) trouble: Option<Trouble>,
    /// The evidence file.
    pub(crate) evidence: String,
    /// The tries of a ping, or the segments that TCP sent again.
    pub(crate) count: Option<u64>,
}

/// The tests of one group of like nodes.
#[derive(Debug)]
pub(crate) struct PairTestRun<'a> {
    pub(crate) members: Vec<Member<'a>>,
    pub(crate) measures: Vec<Measure>,
    pub(crate) survey: FaultLocator,
    /// What a finding blames where a test has no devices: a node's port, or the node.
    pub(crate) subject: Subject,
    switches: &'a Switches<'a>,
    /// One for each of the survey's observations.
    notes: Vec<Note>,
    /// Nodes on which the test could not run.
    absent: BTreeMap<usize, Problem>,
    /// Every pair that was to meet, the lower node first.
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

impl Member<'_> {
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
        measures: Vec<Measure>,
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
        let kinds = measures.iter().map(|measure| measure.kind).collect();
        Self {
            survey: FaultLocator::new(kinds, lanes, members.iter().map(ports).collect(), pattern),
            members,
            measures,
            subject: Subject::Nics,
            switches,
            notes: Vec::new(),
            absent: BTreeMap::new(),
            planned: BTreeSet::new(),
            rounds: 0,
            stopped: None,
        }
    }

    /// The pairs to test at once, or `None` at the end.
    pub(crate) fn next_round(&mut self) -> Option<Vec<Test>> {
        let tests = self
            .survey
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
            confessed,
            note,
        } = sample;
        self.planned.insert((from.min(to), from.max(to)));
        self.survey.record(Observation {
            path: Path { from, to, lane },
            round: self.rounds,
            value,
            status,
            confessed,
        });
        self.notes.push(note);
    }

    /// Notes that nothing can be measured on a node.
    pub(crate) fn withdraw(&mut self, node: usize, problem: Problem) {
        self.survey.withdraw(node);
        self.absent.entry(node).or_insert(problem);
    }

    /// Every result, in the order of the rounds.
    pub(crate) fn results(&self) -> impl Iterator<Item = (&Observation, &Note)> {
        self.survey.observations().iter().zip(&self.notes)
    }

    /// The results of each test.
    pub(crate) fn tests(&self) -> impl Iterator<Item = (&[Observation], &[Note])> {
        let same_test =
            |a: &Observation, b: &Observation| (a.round, a.path.from) == (b.round, b.path.from);
        let mut notes = self.notes.as_slice();
        self.survey
            .observations()
            .chunk_by(same_test)
            .map(move |test| {
                let (own, rest) = notes.split_at(test.len());
                notes = rest;
                (test, own)
            })
    }

    pub(crate) fn name(&self, node: usize) -> &'a str {
        &self.members[node].node.name
    }
}
