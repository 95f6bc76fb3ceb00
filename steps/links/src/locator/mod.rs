//! Decides which pairs to test, and which part is at fault. It has no clock and no I/O.
//!
//! Say that A to B is slow on rail 3. The cause may be A's NIC or B's. If B then does well with C,
//! and A is slow with C too, the NIC of A is blamed.
//!
//! In general, a test crosses a few [`Part`]s: a NIC at each end and, between two leaf switches,
//! the uplinks of both. A good result clears every part that it crossed. A bad result blames a part
//! only when all the others are cleared, and only once that has happened twice. Retests are chosen
//! to reach that point, so the healthy end of a bad pair is never blamed.

mod analysis;
mod groups;
mod pattern;
mod retest;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{HashMap, VecDeque};

use flow_engine::{Better, Limits, Status};

use self::analysis::Analysis;
pub(crate) use self::pattern::Pattern;
pub(crate) use self::verdict::{Fault, Place, Verdict};

/// The most rounds of retests. Five faults at once need about half as many.
const MOST_RETESTS: usize = 12;

/// One kind of measurement, such as latency. A good result clears parts only for its own kind.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Kind {
    /// Whether one result covers both directions, as a round trip does.
    pub(crate) symmetric: bool,
    pub(crate) limits: Limits,
}

/// One measurement that any pair of nodes can make: its kind, the sender's rail and the receiver's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lane {
    pub(crate) kind: usize,
    pub(crate) from: usize,
    pub(crate) to: usize,
}

/// A NIC that can be tested.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Port {
    /// Its leaf switch, if that is known.
    pub(crate) leaf: Option<usize>,
}

/// Two nodes, by position, and what they are to measure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Test {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) lanes: Vec<usize>,
}

/// One lane between two nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Path {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) lane: usize,
}

/// The direction of traffic through a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Direction {
    Out,
    In,
}

/// A result on one path.
#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub(crate) path: Path,
    /// Which round gave it, from 1.
    pub(crate) round: usize,
    /// `None` if the test failed outright.
    pub(crate) value: Option<f64>,
    /// The verdict before any limits apply: `fail` if the test gave no result.
    pub(crate) status: Status,
    /// The end whose tool reported a local cause, such as a device that it cannot open.
    pub(crate) own_fault: Option<Direction>,
}

/// Something that can be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Part {
    Nic { node: usize, rail: usize },
    Uplinks { leaf: usize },
}

impl Part {
    pub(crate) fn node(&self) -> Option<usize> {
        match self {
            Self::Nic { node, .. } => Some(*node),
            Self::Uplinks { .. } => None,
        }
    }

    pub(crate) fn leaf(&self) -> Option<usize> {
        match self {
            Self::Nic { .. } => None,
            Self::Uplinks { leaf } => Some(*leaf),
        }
    }
}

/// A part in one direction and one kind of test. Each role is cleared by itself, because a cable
/// can be slow in one direction only, or only under load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Role {
    part: Part,
    kind: usize,
    direction: Direction,
}

/// Plans the tests of one group of nodes of the same type, and draws conclusions from the results.
#[derive(Debug)]
pub(crate) struct FaultLocator {
    kinds: Vec<Kind>,
    lanes: Vec<Lane>,
    /// Each node's NICs by rail. Neighbours here should be neighbours in the fabric.
    ports: Vec<Vec<Option<Port>>>,
    /// Leaves from this number on are not known switches, but groups inferred from the results.
    first_group: Option<usize>,
    planned: VecDeque<Vec<(usize, usize)>>,
    /// Whether parts that the pattern does not reach are tested too.
    thorough: bool,
    withdrawn: Vec<bool>,
    abandoned: Vec<bool>,
    observations: Vec<Observation>,
    attempts: HashMap<Role, usize>,
    retests: usize,
}

impl FaultLocator {
    pub(crate) fn new(
        kinds: Vec<Kind>,
        lanes: Vec<Lane>,
        ports: Vec<Vec<Option<Port>>>,
        pattern: Pattern,
    ) -> Self {
        Self {
            planned: pattern.rounds(ports.len()).into(),
            // A star has no server if all nodes of its group were set aside.
            thorough: pattern != Pattern::Star || ports.is_empty(),
            withdrawn: vec![false; ports.len()],
            abandoned: vec![false; kinds.len()],
            kinds,
            lanes,
            ports,
            first_group: None,
            observations: Vec::new(),
            attempts: HashMap::new(),
            retests: 0,
        }
    }

    /// Starts from what is recorded, in place of the pattern's rounds.
    pub(crate) fn skip_pattern(&mut self) {
        self.planned.clear();
    }

    /// Whether the pattern's own rounds are over.
    pub(crate) fn is_retesting(&self) -> bool {
        self.retests > 0
    }

    /// The pairs to test at once, no node twice. `None` when no test could tell more.
    pub(crate) fn next_round(&mut self) -> Option<Vec<Test>> {
        while let Some(pairs) = self.planned.pop_front() {
            let test = |(from, to)| {
                let usable = |lane: &usize| {
                    self.can_test(Path {
                        from,
                        to,
                        lane: *lane,
                    })
                };
                let lanes: Vec<usize> = (0..self.lanes.len()).filter(usable).collect();
                (!lanes.is_empty()).then_some(Test { from, to, lanes })
            };
            let tests: Vec<Test> = pairs.into_iter().filter_map(test).collect();
            if !tests.is_empty() {
                return Some(tests);
            }
        }
        self.retests += 1;
        if self.retests > MOST_RETESTS {
            return None;
        }
        self.retest()
            .or_else(|| self.infer_groups().then(|| self.retest())?)
    }

    pub(crate) fn record(&mut self, observation: Observation) {
        self.observations.push(observation);
    }

    /// Gives no more work to a node.
    pub(crate) fn withdraw(&mut self, node: usize) {
        self.withdrawn[node] = true;
    }

    /// Stops testing a kind, and leaves its results out of the verdict.
    pub(crate) fn abandon(&mut self, kind: usize) {
        self.abandoned[kind] = true;
    }

    /// Replaces the limits of a kind, also for the results so far.
    pub(crate) fn set_limits(&mut self, kind: usize, limits: Limits) {
        self.kinds[kind].limits = limits;
    }

    pub(crate) fn kind(&self, kind: usize) -> &Kind {
        &self.kinds[kind]
    }

    /// The status of a result by its limits alone, without comparing it with the others.
    pub(crate) fn status(&self, observation: &Observation) -> Status {
        observation.judged(&self.kinds[self.lane(observation.path).kind].limits, None)
    }

    pub(crate) fn observations(&self) -> &[Observation] {
        &self.observations
    }

    pub(crate) fn lane(&self, path: Path) -> Lane {
        self.lanes[path.lane]
    }

    /// The NICs that are cabled to a leaf, each as its node and rail.
    pub(crate) fn members(&self, leaf: usize) -> impl Iterator<Item = (usize, usize)> {
        self.nics()
            .filter(move |(node, rail)| self.leaf(*node, *rail) == Some(leaf))
    }

    /// Whether `leaf` only stands for a group of nodes.
    pub(crate) fn is_group(&self, leaf: usize) -> bool {
        self.first_group.is_some_and(|first| leaf >= first)
    }

    pub(crate) fn leaf(&self, node: usize, rail: usize) -> Option<usize> {
        self.ports[node][rail]?.leaf
    }

    /// Every NIC that can be tested, as its node and rail.
    pub(crate) fn nics(&self) -> impl Iterator<Item = (usize, usize)> {
        self.ports.iter().enumerate().flat_map(|(node, ports)| {
            let rails = ports.iter().enumerate();
            rails.filter_map(move |(rail, port)| port.map(|_| (node, rail)))
        })
    }

    fn can_test(&self, path: Path) -> bool {
        let lane = self.lane(path);
        let ready =
            |node: usize, rail: usize| !self.withdrawn[node] && self.ports[node][rail].is_some();
        path.from != path.to
            && !self.abandoned[lane.kind]
            && ready(path.from, lane.from)
            && ready(path.to, lane.to)
    }

    fn role(&self, part: Part, kind: usize, direction: Direction) -> Role {
        let direction = if self.kinds[kind].symmetric {
            Direction::Out
        } else {
            direction
        };
        Role {
            part,
            kind,
            direction,
        }
    }

    fn nic_on(&self, path: Path, direction: Direction) -> Role {
        let lane = self.lane(path);
        let (node, rail) = match direction {
            Direction::Out => (path.from, lane.from),
            Direction::In => (path.to, lane.to),
        };
        self.role(Part::Nic { node, rail }, lane.kind, direction)
    }

    /// The parts that traffic on `path` crosses, each in its role.
    fn crossed(&self, path: Path) -> impl Iterator<Item = Role> + use<> {
        let lane = self.lane(path);
        let (from, to) = (self.leaf(path.from, lane.from), self.leaf(path.to, lane.to));
        let uplinks = |leaf: Option<usize>, direction| {
            let leaf = leaf.filter(|_| from != to)?;
            Some(self.role(Part::Uplinks { leaf }, lane.kind, direction))
        };
        let nic = |direction| Some(self.nic_on(path, direction));
        [
            nic(Direction::Out),
            uplinks(from, Direction::Out),
            uplinks(to, Direction::In),
            nic(Direction::In),
        ]
        .into_iter()
        .flatten()
    }

    /// A result as a number that is higher for a better result, and 0 for a failed test.
    pub(crate) fn score(&self, observation: &Observation) -> f64 {
        let limits = &self.kinds[self.lane(observation.path).kind].limits;
        match observation.value {
            Some(value) if limits.better == Some(Better::Lower) => 1.0 / value.max(1e-9),
            value => value.unwrap_or(0.0),
        }
    }
}

impl Observation {
    fn judged(&self, limits: &Limits, median: Option<f64>) -> Status {
        match self.value {
            None => self.status,
            value => self.status.max(limits.judge(value, median).status),
        }
    }
}
