//! Decides which pairs to test, and which part is at fault. It has no clock and no I/O.
//!
//! A test crosses a few [`Part`]s: a NIC at each end and, between two leaf switches, the uplinks
//! of both. A good result clears every part that it crossed. A bad one blames a part only when
//! all the others are cleared, and only once that has happened twice. Retests are chosen to get
//! there, so the healthy end of a bad pair is never blamed.

mod analysis;
mod groups;
mod pattern;
mod retest;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{HashMap, VecDeque};

use flow_engine::Status;

use self::analysis::Analysis;
pub(crate) use self::pattern::Pattern;
pub(crate) use self::verdict::{Fault, Place, Verdict};

/// The most rounds of retests. Five faults at once need about half as many.
const MOST_RETESTS: usize = 12;

/// One sort of measurement. A part is cleared for each by itself.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Kind {
    /// Whether one result speaks for both directions.
    pub(crate) symmetric: bool,
    pub(crate) lower_is_better: bool,
    /// The share by which a result must miss the fleet's median to be an outlier.
    pub(crate) outlier: Option<f64>,
}

/// One measurement that any pair can make: of a kind, from one rail to one rail.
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
pub(crate) enum Way {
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
    /// `pass`, `warn` or `fail`, by the thresholds alone.
    pub(crate) status: Status,
    /// The end that said that the fault is its own.
    pub(crate) confessed: Option<Way>,
}

/// Something that can be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Piece {
    Nic { node: usize, rail: usize },
    Uplinks { leaf: usize },
}

impl Piece {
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

/// A piece in one of its roles: a cable can be slow one way, or only under load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Part {
    piece: Piece,
    kind: usize,
    way: Way,
}

/// The tests of one group of like nodes.
#[derive(Debug)]
pub(crate) struct FaultLocator {
    kinds: Vec<Kind>,
    lanes: Vec<Lane>,
    /// Each node's NICs by rail. Neighbours here should be neighbours in the fabric.
    ports: Vec<Vec<Option<Port>>>,
    /// Leaves from this number on are no known switches, but groups that the results suggest.
    first_group: Option<usize>,
    planned: VecDeque<Vec<(usize, usize)>>,
    /// Whether parts that the pattern does not reach are tested too.
    thorough: bool,
    withdrawn: Vec<bool>,
    abandoned: Vec<bool>,
    observations: Vec<Observation>,
    attempts: HashMap<Part, usize>,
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
            thorough: pattern != Pattern::Star,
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

    pub(crate) fn observations(&self) -> &[Observation] {
        &self.observations
    }

    pub(crate) fn lane(&self, path: Path) -> Lane {
        self.lanes[path.lane]
    }

    /// The nodes and rails that hang on a leaf.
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

    fn part(&self, piece: Piece, kind: usize, way: Way) -> Part {
        let way = if self.kinds[kind].symmetric {
            Way::Out
        } else {
            way
        };
        Part { piece, kind, way }
    }

    fn nic_on(&self, path: Path, way: Way) -> Part {
        let lane = self.lane(path);
        let (node, rail) = match way {
            Way::Out => (path.from, lane.from),
            Way::In => (path.to, lane.to),
        };
        self.part(Piece::Nic { node, rail }, lane.kind, way)
    }

    /// The parts that traffic on `path` crosses.
    fn crossed(&self, path: Path) -> impl Iterator<Item = Part> + use<> {
        let lane = self.lane(path);
        let (from, to) = (self.leaf(path.from, lane.from), self.leaf(path.to, lane.to));
        let uplinks = |leaf: Option<usize>, way| {
            let leaf = leaf.filter(|_| from != to)?;
            Some(self.part(Piece::Uplinks { leaf }, lane.kind, way))
        };
        let nic = |way| Some(self.nic_on(path, way));
        [
            nic(Way::Out),
            uplinks(from, Way::Out),
            uplinks(to, Way::In),
            nic(Way::In),
        ]
        .into_iter()
        .flatten()
    }

    /// A result as a figure of which more is better, and 0 is a failure.
    pub(crate) fn score(&self, observation: &Observation) -> f64 {
        match observation.value {
            Some(value) if self.kinds[self.lane(observation.path).kind].lower_is_better => {
                1.0 / value.max(1e-9)
            }
            value => value.unwrap_or(0.0),
        }
    }
}
