//! Chooses the tests that tell suspects apart.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::analysis::CONFIRMATIONS;
use super::{Analysis, FaultLocator, Part, Path, Piece, Test, Way};

/// The most retests that are aimed at one part.
const MOST_ATTEMPTS: usize = 4;

/// The rounds of retests after which a kind that never did well anywhere is given up.
const HOPELESS_AFTER: usize = 2;

/// How many of a NIC's nearest neighbours are considered as its partner.
const NEIGHBOURS: usize = 64;

/// What speaks against a test. Less is better, and the first field weighs most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// How unsure the path's other parts are.
    doubt: usize,
    /// How often the path was measured before.
    repeats: usize,
    /// Whether a fault between the two nodes, and not at the part, could fail it.
    roundabout: bool,
}

/// A round in the making.
struct Planner<'a> {
    survey: &'a FaultLocator,
    analysis: Analysis,
    tests: Vec<Test>,
    /// The test that each node is in.
    seats: Vec<Option<usize>>,
    aimed_at: Vec<Part>,
    /// Parts that were suspects of one result. Another test of both would tell nothing new.
    failed_together: HashSet<(Part, Part)>,
    /// Suspects, each with whether its partner came later in the order of nodes.
    failed_towards: HashSet<(Part, bool)>,
}

impl FaultLocator {
    pub(super) fn retest(&mut self) -> Option<Vec<Test>> {
        let mut planner = Planner::new(self);
        for part in planner.open_parts() {
            planner.aim_at(part);
        }
        planner.repeat_lone_paths();
        planner.pair_the_blamed();
        let Planner {
            tests, aimed_at, ..
        } = planner;
        for part in aimed_at {
            *self.attempts.entry(part).or_default() += 1;
        }
        (!tests.is_empty()).then_some(tests)
    }

    /// Whether some lane of a kind leads out of a leaf.
    fn has_far_side(&self, leaf: usize, kind: usize) -> bool {
        let rails: BTreeSet<usize> = self.members(leaf).map(|(_, rail)| rail).collect();
        let lanes = self.lanes.iter().filter(|lane| lane.kind == kind);
        let touching = lanes.filter(|lane| rails.contains(&lane.from) || rails.contains(&lane.to));
        let reached: BTreeSet<usize> = touching.flat_map(|lane| [lane.from, lane.to]).collect();
        self.nics()
            .any(|(node, rail)| reached.contains(&rail) && self.leaf(node, rail) != Some(leaf))
    }

    /// Every part that the survey is to clear, NICs first.
    pub(super) fn wanted(&self, analysis: &Analysis) -> BTreeSet<Part> {
        if !self.thorough {
            let lanes = |from| (0..self.lanes.len()).map(move |lane| Path { from, to: 0, lane });
            let exists = |path: &Path| self.ports[path.from][self.lane(*path).from].is_some();
            let clients = (1..self.ports.len())
                .flat_map(lanes)
                .filter(exists)
                .map(|path| self.nic_on(path, Way::Out));
            let server = lanes(0)
                .filter(|path| self.ports[0][self.lane(*path).to].is_some())
                .map(|path| self.nic_on(path, Way::In));
            let suspects = analysis
                .complaints
                .iter()
                .flat_map(|complaint| complaint.suspects.clone());
            let live = |part: &Part| !self.abandoned[part.kind];
            return clients.chain(server).chain(suspects).filter(live).collect();
        }
        let mut parts = BTreeSet::new();
        for lane in self.lanes.iter().filter(|lane| !self.abandoned[lane.kind]) {
            for (way, rail) in [(Way::Out, lane.from), (Way::In, lane.to)] {
                for (node, ports) in self.ports.iter().enumerate() {
                    let Some(port) = ports[rail] else { continue };
                    parts.insert(self.part(Piece::Nic { node, rail }, lane.kind, way));
                    parts.extend(
                        port.leaf
                            .map(|leaf| self.part(Piece::Uplinks { leaf }, lane.kind, way)),
                    );
                }
            }
        }
        parts
    }
}

impl<'a> Planner<'a> {
    fn new(survey: &'a FaultLocator) -> Self {
        let analysis = Analysis::of(survey);
        let (mut failed_together, mut failed_towards) = (HashSet::new(), HashSet::new());
        for complaint in &analysis.complaints {
            let path = survey.observations[complaint.observation].path;
            failed_towards.insert((survey.nic_on(path, Way::Out), path.to > path.from));
            failed_towards.insert((survey.nic_on(path, Way::In), path.from > path.to));
            for part in &complaint.suspects {
                failed_together.extend(complaint.suspects.iter().map(|other| (*part, *other)));
            }
        }
        Self {
            survey,
            analysis,
            tests: Vec::new(),
            seats: vec![None; survey.ports.len()],
            aimed_at: Vec::new(),
            failed_together,
            failed_towards,
        }
    }

    fn has_attempts(&self, part: Part) -> bool {
        self.survey
            .attempts
            .get(&part)
            .is_none_or(|attempts| *attempts < MOST_ATTEMPTS)
    }

    fn open_parts(&self) -> Vec<Part> {
        let hopeful =
            |part: &Part| self.analysis.works[part.kind] || self.survey.retests <= HOPELESS_AFTER;
        let open =
            |part: &Part| self.analysis.is_open(*part) && self.has_attempts(*part) && hopeful(part);
        self.survey
            .wanted(&self.analysis)
            .into_iter()
            .filter(open)
            .collect()
    }

    fn aim_at(&mut self, part: Part) {
        let (nics, reach) = match part.piece {
            Piece::Nic { node, rail } => (vec![(node, rail)], NEIGHBOURS),
            Piece::Uplinks { leaf } if self.survey.has_far_side(leaf, part.kind) => {
                (self.survey.members(leaf).collect(), usize::MAX)
            }
            Piece::Uplinks { .. } => return,
        };
        let mut best: Option<(Cost, Path)> = None;
        let paths = nics
            .into_iter()
            .flat_map(|(node, rail)| self.paths_of(part, node, rail, reach));
        for (cost, path) in paths
            .filter_map(|path| Some((self.cost(part, path)?, path)))
            .take(NEIGHBOURS * NEIGHBOURS)
        {
            if best.is_none_or(|(lowest, _)| cost < lowest) {
                best = Some((cost, path));
            }
            if cost == Cost::default() {
                break;
            }
        }
        if let Some((_, path)) = best {
            self.add(path);
            self.aimed_at.push(part);
        }
    }

    /// The paths through one NIC that this round has room for, nearest partner first.
    fn paths_of(
        &self,
        part: Part,
        node: usize,
        rail: usize,
        reach: usize,
    ) -> impl Iterator<Item = Path> {
        let survey = self.survey;
        let lanes = survey
            .lanes
            .iter()
            .enumerate()
            .filter(move |(_, lane)| lane.kind == part.kind);
        let roles = lanes
            .flat_map(|(index, lane)| [(index, Way::Out, lane.from), (index, Way::In, lane.to)]);
        let fitting = roles.filter(move |(_, way, at)| {
            *at == rail && survey.part(part.piece, part.kind, *way) == part
        });
        fitting.flat_map(move |(lane, way, _)| {
            let path = move |partner| match way {
                Way::Out => Path {
                    from: node,
                    to: partner,
                    lane,
                },
                Way::In => Path {
                    from: partner,
                    to: node,
                    lane,
                },
            };
            self.partners(node)
                .map(path)
                .filter(|path| self.has_room(*path))
                .take(reach)
        })
    }

    /// A node's partner in this round or, if it has none, all nodes from the nearest on.
    fn partners(&self, node: usize) -> impl Iterator<Item = usize> + use<> {
        let nodes = self.seats.len();
        let seated =
            self.seats[node].map(|test| self.tests[test].from + self.tests[test].to - node);
        let distances = 1..if seated.is_some() { 0 } else { nodes };
        let around =
            distances.flat_map(move |distance| [Some(node + distance), node.checked_sub(distance)]);
        seated
            .into_iter()
            .chain(around.flatten().filter(move |other| *other < nodes))
    }

    fn has_room(&self, path: Path) -> bool {
        let fits = match (self.seats[path.from], self.seats[path.to]) {
            (None, None) => true,
            (Some(one), Some(other)) => one == other && self.tests[one].from == path.from,
            _ => false,
        };
        fits && self.survey.can_test(path)
    }

    /// `None` if the result could say nothing of `target`.
    fn cost(&self, target: Part, path: Path) -> Option<Cost> {
        let survey = self.survey;
        survey.crossed(path).find(|part| *part == target)?;
        let repeats = self
            .analysis
            .tried
            .get(&path)
            .map_or(0, |(times, _)| *times);
        let mut cost = Cost {
            repeats,
            ..Cost::default()
        };
        for part in survey
            .crossed(path)
            .filter(|part| *part != target && !self.analysis.cleared.contains(part))
        {
            if self.analysis.blamed.contains(&part.piece) {
                return None;
            }
            let is_suspect = self.failed_together.contains(&(part, part));
            cost.doubt += 1
                + usize::from(is_suspect)
                + 4 * usize::from(self.failed_together.contains(&(target, part)));
        }
        if let Piece::Nic { node, rail } = target.piece {
            // Where the cabling is unknown, the neighbour on one side may be behind another switch.
            cost.roundabout = match survey.leaf(node, rail) {
                Some(_) => survey.crossed(path).count() > 2,
                None => self
                    .failed_towards
                    .contains(&(target, path.from + path.to - node > node)),
            };
        }
        (repeats < CONFIRMATIONS).then_some(cost)
    }

    /// Measures again a bad path between good parts: it may have been a passing thing.
    fn repeat_lone_paths(&mut self) {
        let lone = self.analysis.lone_paths(self.survey).map(|(path, _)| path);
        let paths: Vec<Path> = lone
            .filter(|path| self.analysis.tried[path].0 < CONFIRMATIONS)
            .collect();
        for path in paths {
            if self.has_room(path) {
                self.add(path);
            }
        }
    }

    /// NICs behind one slow switch that nobody has named fail with every good partner, and do
    /// well with each other.
    fn pair_the_blamed(&mut self) {
        let survey = self.survey;
        let mut by_lane: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
        for part in self
            .analysis
            .alone
            .keys()
            .filter(|part| self.analysis.blamed.contains(&part.piece))
        {
            if let Piece::Nic { node, rail } = part.piece
                && survey.leaf(node, rail).is_none()
                && let Some(lane) = (survey.lanes.iter())
                    .position(|lane| (lane.kind, lane.from, lane.to) == (part.kind, rail, rail))
            {
                by_lane.entry(lane).or_default().insert(node);
            }
        }
        for (lane, nodes) in by_lane {
            let nodes: Vec<usize> = nodes.into_iter().collect();
            for pair in nodes.windows(2) {
                for (from, to) in [(pair[0], pair[1]), (pair[1], pair[0])] {
                    let path = Path { from, to, lane };
                    if !self.analysis.tried.contains_key(&path) && self.has_room(path) {
                        self.add(path);
                    }
                }
            }
        }
    }

    fn add(&mut self, Path { from, to, lane }: Path) {
        let test = self.seats[from].unwrap_or_else(|| {
            self.tests.push(Test {
                from,
                to,
                lanes: Vec::new(),
            });
            self.tests.len() - 1
        });
        (self.seats[from], self.seats[to]) = (Some(test), Some(test));
        let lanes = &mut self.tests[test].lanes;
        if let Err(place) = lanes.binary_search(&lane) {
            lanes.insert(place, lane);
        }
    }
}
