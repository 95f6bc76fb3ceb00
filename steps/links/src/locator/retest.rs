//! Chooses the tests that tell suspects apart.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::analysis::CONFIRMATIONS;
use super::{Analysis, Direction, FaultLocator, Part, Path, Role, Test};

/// The most retests that are aimed at one part.
const MOST_ATTEMPTS: usize = 4;

/// The rounds of retests after which a kind that never did well anywhere is given up.
const HOPELESS_AFTER: usize = 2;

/// How many of a NIC's nearest neighbours are considered as its partner.
const NEIGHBOURS: usize = 64;

/// How poor a choice a retest is. The lowest cost wins, and the fields are compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// How much doubt there is about the other parts on the path.
    doubt: usize,
    /// How often the path was measured before.
    repeats: usize,
    /// Whether a fault between the two nodes, and not at the part, could fail it.
    roundabout: bool,
}

/// Builds one round of retests.
struct Planner<'a> {
    locator: &'a FaultLocator,
    analysis: Analysis,
    tests: Vec<Test>,
    /// The test that each node is in.
    test_of_node: Vec<Option<usize>>,
    aimed_at: Vec<Role>,
    /// Parts that were suspects of one result. Another test of both would tell nothing new.
    failed_together: HashSet<(Role, Role)>,
    /// Suspects, each with whether its partner came later in the order of nodes.
    failed_towards: HashSet<(Role, bool)>,
}

impl FaultLocator {
    pub(super) fn retest(&mut self) -> Option<Vec<Test>> {
        let mut planner = Planner::new(self);
        for role in planner.open_roles() {
            planner.aim_at(role);
        }
        planner.repeat_unexplained_paths();
        planner.pair_the_blamed();
        let Planner {
            tests, aimed_at, ..
        } = planner;
        for role in aimed_at {
            *self.attempts.entry(role).or_default() += 1;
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

    /// Every role that the tests must clear, those of NICs first.
    pub(super) fn wanted(&self, analysis: &Analysis) -> BTreeSet<Role> {
        if !self.thorough {
            let lanes = |from| (0..self.lanes.len()).map(move |lane| Path { from, to: 0, lane });
            let exists = |path: &Path| self.ports[path.from][self.lane(*path).from].is_some();
            let clients = (1..self.ports.len())
                .flat_map(lanes)
                .filter(exists)
                .map(|path| self.nic_on(path, Direction::Out));
            let server = lanes(0)
                .filter(|path| self.ports[0][self.lane(*path).to].is_some())
                .map(|path| self.nic_on(path, Direction::In));
            let suspects = analysis
                .bad_results
                .iter()
                .flat_map(|bad| bad.suspects.clone());
            let live = |role: &Role| !self.abandoned[role.kind];
            return clients.chain(server).chain(suspects).filter(live).collect();
        }
        let mut roles = BTreeSet::new();
        for lane in self.lanes.iter().filter(|lane| !self.abandoned[lane.kind]) {
            for (direction, rail) in [(Direction::Out, lane.from), (Direction::In, lane.to)] {
                for (node, ports) in self.ports.iter().enumerate() {
                    let Some(port) = ports[rail] else { continue };
                    roles.insert(self.role(Part::Nic { node, rail }, lane.kind, direction));
                    roles.extend(
                        port.leaf
                            .map(|leaf| self.role(Part::Uplinks { leaf }, lane.kind, direction)),
                    );
                }
            }
        }
        roles
    }
}

impl<'a> Planner<'a> {
    fn new(locator: &'a FaultLocator) -> Self {
        let analysis = Analysis::of(locator);
        let (mut failed_together, mut failed_towards) = (HashSet::new(), HashSet::new());
        for bad in &analysis.bad_results {
            let path = locator.observations[bad.observation].path;
            failed_towards.insert((locator.nic_on(path, Direction::Out), path.to > path.from));
            failed_towards.insert((locator.nic_on(path, Direction::In), path.from > path.to));
            for role in &bad.suspects {
                failed_together.extend(bad.suspects.iter().map(|other| (*role, *other)));
            }
        }
        Self {
            locator,
            analysis,
            tests: Vec::new(),
            test_of_node: vec![None; locator.ports.len()],
            aimed_at: Vec::new(),
            failed_together,
            failed_towards,
        }
    }

    fn has_attempts(&self, role: Role) -> bool {
        self.locator
            .attempts
            .get(&role)
            .is_none_or(|attempts| *attempts < MOST_ATTEMPTS)
    }

    fn open_roles(&self) -> Vec<Role> {
        let hopeful =
            |role: &Role| self.analysis.works[role.kind] || self.locator.retests <= HOPELESS_AFTER;
        let open =
            |role: &Role| self.analysis.is_open(*role) && self.has_attempts(*role) && hopeful(role);
        self.locator
            .wanted(&self.analysis)
            .into_iter()
            .filter(open)
            .collect()
    }

    fn aim_at(&mut self, role: Role) {
        let (nics, reach) = match role.part {
            Part::Nic { node, rail } => (vec![(node, rail)], NEIGHBOURS),
            Part::Uplinks { leaf } if self.locator.has_far_side(leaf, role.kind) => {
                (self.locator.members(leaf).collect(), usize::MAX)
            }
            Part::Uplinks { .. } => return,
        };
        let mut best: Option<(Cost, Path)> = None;
        let paths = nics
            .into_iter()
            .flat_map(|(node, rail)| self.paths_of(role, node, rail, reach));
        for (cost, path) in paths
            .filter_map(|path| Some((self.cost(role, path)?, path)))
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
            self.aimed_at.push(role);
        }
    }

    /// The paths through one NIC that this round has room for, nearest partner first.
    fn paths_of(
        &self,
        role: Role,
        node: usize,
        rail: usize,
        reach: usize,
    ) -> impl Iterator<Item = Path> {
        let locator = self.locator;
        let lanes = locator
            .lanes
            .iter()
            .enumerate()
            .filter(move |(_, lane)| lane.kind == role.kind);
        let roles = lanes.flat_map(|(index, lane)| {
            [
                (index, Direction::Out, lane.from),
                (index, Direction::In, lane.to),
            ]
        });
        let fitting = roles.filter(move |(_, direction, at)| {
            *at == rail && locator.role(role.part, role.kind, *direction) == role
        });
        fitting.flat_map(move |(lane, direction, _)| {
            let path = move |partner| match direction {
                Direction::Out => Path {
                    from: node,
                    to: partner,
                    lane,
                },
                Direction::In => Path {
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
        let nodes = self.test_of_node.len();
        let partner =
            self.test_of_node[node].map(|test| self.tests[test].from + self.tests[test].to - node);
        let distances = 1..if partner.is_some() { 0 } else { nodes };
        let around =
            distances.flat_map(move |distance| [Some(node + distance), node.checked_sub(distance)]);
        partner
            .into_iter()
            .chain(around.flatten().filter(move |other| *other < nodes))
    }

    fn has_room(&self, path: Path) -> bool {
        let fits = match (self.test_of_node[path.from], self.test_of_node[path.to]) {
            (None, None) => true,
            (Some(one), Some(other)) => one == other && self.tests[one].from == path.from,
            _ => false,
        };
        fits && self.locator.can_test(path)
    }

    /// `None` if a result on `path` could neither clear nor blame `target`.
    fn cost(&self, target: Role, path: Path) -> Option<Cost> {
        let locator = self.locator;
        locator.crossed(path).find(|role| *role == target)?;
        let repeats = self
            .analysis
            .tried
            .get(&path)
            .map_or(0, |(times, _)| *times);
        let mut cost = Cost {
            repeats,
            ..Cost::default()
        };
        for role in locator
            .crossed(path)
            .filter(|role| *role != target && !self.analysis.cleared.contains(role))
        {
            if self.analysis.blamed.contains(&role.part) {
                return None;
            }
            let is_suspect = self.failed_together.contains(&(role, role));
            cost.doubt += 1
                + usize::from(is_suspect)
                + 4 * usize::from(self.failed_together.contains(&(target, role)));
        }
        if let Part::Nic { node, rail } = target.part {
            // Where the cabling is unknown, the neighbour on one side may be behind another switch.
            cost.roundabout = match locator.leaf(node, rail) {
                Some(_) => locator.crossed(path).count() > 2,
                None => self
                    .failed_towards
                    .contains(&(target, path.from + path.to - node > node)),
            };
        }
        (repeats < CONFIRMATIONS).then_some(cost)
    }

    /// Repeats each bad path whose parts are all good, since the cause may have been temporary.
    fn repeat_unexplained_paths(&mut self) {
        let unexplained = self
            .analysis
            .unexplained_paths(self.locator)
            .map(|(path, _)| path);
        let paths: Vec<Path> = unexplained
            .filter(|path| self.analysis.tried[path].0 < CONFIRMATIONS)
            .collect();
        for path in paths {
            if self.has_room(path) {
                self.add(path);
            }
        }
    }

    /// Tests blamed NICs against each other. If they do well together, they are not at fault, but
    /// share a slow switch that is missing from the map.
    fn pair_the_blamed(&mut self) {
        let locator = self.locator;
        let mut by_lane: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
        for role in self
            .analysis
            .alone
            .keys()
            .filter(|role| self.analysis.blamed.contains(&role.part))
        {
            if let Part::Nic { node, rail } = role.part
                && locator.leaf(node, rail).is_none()
                && let Some(lane) = (locator.lanes.iter())
                    .position(|lane| (lane.kind, lane.from, lane.to) == (role.kind, rail, rail))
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
        let test = self.test_of_node[from].unwrap_or_else(|| {
            self.tests.push(Test {
                from,
                to,
                lanes: Vec::new(),
            });
            self.tests.len() - 1
        });
        (self.test_of_node[from], self.test_of_node[to]) = (Some(test), Some(test));
        let lanes = &mut self.tests[test].lanes;
        if let Err(place) = lanes.binary_search(&lane) {
            lanes.insert(place, lane);
        }
    }
}
