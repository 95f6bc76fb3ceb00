//! What the results so far prove.

use std::collections::{BTreeMap, HashMap, HashSet};

use flow_engine::{Limits, Status};

use super::{FaultLocator, Observation, Part, Path, Role};

/// A part is blamed once it has been the only suspect this often.
pub(super) const CONFIRMATIONS: usize = 2;

/// A part that once carried this many times more than a bad result did not cause that result.
const CLEARLY_BETTER: f64 = 1.25;

/// A result within this share of a good one differs from it by noise alone.
const NOISE: f64 = 0.05;

/// With fewer results than this, none is compared with the median.
const FEWEST_FOR_MEDIAN: usize = 4;

/// On a noisy fabric, the outlier share is widened to this many median absolute deviations.
const DEVIATIONS: f64 = 5.0;

/// A bad result, by its position among the observations.
#[derive(Debug)]
pub(super) struct BadResult {
    pub(super) observation: usize,
    pub(super) status: Status,
    /// The parts that may have caused it. None, if each has done well on another path.
    pub(super) suspects: Vec<Role>,
}

/// The limits of one kind of measurement, and the median of the NICs' results.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peers {
    pub(crate) limits: Limits,
    pub(crate) median: Option<f64>,
}

#[derive(Debug, Default)]
pub(super) struct Analysis {
    /// For each kind, how its results are compared with each other.
    pub(super) peers: Vec<Peers>,
    pub(super) cleared: HashSet<Role>,
    /// The best score of each part that was tested.
    pub(super) best: HashMap<Role, f64>,
    pub(super) bad_results: Vec<BadResult>,
    /// For each role, the positions of the bad results in which it is the only suspect.
    pub(super) alone: BTreeMap<Role, Vec<usize>>,
    pub(super) blamed: HashSet<Part>,
    /// How often each path was measured, and whether it ever did well.
    pub(super) tried: HashMap<Path, (usize, bool)>,
    /// For each kind, whether anything did well.
    pub(super) works: Vec<bool>,
}

impl Analysis {
    pub(super) fn of(locator: &FaultLocator) -> Self {
        let kinds = 0..locator.kinds.len();
        let mut analysis = Self {
            works: vec![false; kinds.len()],
            peers: kinds.map(|kind| Peers::of(locator, kind)).collect(),
            ..Self::default()
        };
        let counted = || {
            let all = locator.observations.iter().enumerate();
            all.filter(|(_, seen)| !locator.abandoned[locator.lane(seen.path).kind])
        };
        for (_, seen) in counted() {
            analysis.credit(locator, seen);
        }
        for (index, seen) in counted() {
            analysis.note_if_bad(locator, index, seen);
        }
        analysis
    }

    /// A result's status by its limits and by comparison with the other results.
    pub(super) fn grade(&self, locator: &FaultLocator, seen: &Observation) -> Status {
        let Peers { limits, median } = &self.peers[locator.lane(seen.path).kind];
        seen.judged(limits, *median)
    }

    /// Whether a part that is already blamed explains a bad result.
    pub(super) fn explains(&self, bad: &BadResult) -> bool {
        bad.suspects
            .iter()
            .any(|role| self.blamed.contains(&role.part))
    }

    /// Whether more tests should be aimed at `role`.
    pub(super) fn is_open(&self, role: Role) -> bool {
        !self.cleared.contains(&role) && !self.blamed.contains(&role.part)
    }

    /// The bad results on paths that never did well, although all their parts did on other paths.
    pub(super) fn unexplained_paths<'a>(
        &'a self,
        locator: &'a FaultLocator,
    ) -> impl Iterator<Item = (Path, &'a BadResult)> {
        let unexplained = self
            .bad_results
            .iter()
            .filter(|bad| bad.suspects.is_empty());
        let placed = unexplained.map(|bad| (locator.observations[bad.observation].path, bad));
        placed.filter(|(path, _)| !self.tried[path].1)
    }

    fn credit(&mut self, locator: &FaultLocator, seen: &Observation) {
        let (good, score) = (
            self.grade(locator, seen) == Status::Pass,
            locator.score(seen),
        );
        let tried = self.tried.entry(seen.path).or_default();
        *tried = (tried.0 + 1, tried.1 || good);
        self.works[locator.lane(seen.path).kind] |= good;
        for role in locator.crossed(seen.path) {
            let best = self.best.entry(role).or_default();
            *best = best.max(score);
            if good {
                self.cleared.insert(role);
            }
        }
    }

    fn note_if_bad(&mut self, locator: &FaultLocator, observation: usize, seen: &Observation) {
        let (status, score) = (self.grade(locator, seen), locator.score(seen));
        if status == Status::Pass {
            return;
        }
        // If no test works anywhere, a device that cannot be opened points to the set-up instead.
        let own_fault = seen
            .own_fault
            .filter(|_| self.works[locator.lane(seen.path).kind]);
        let mut suspects: Vec<Role> = match own_fault {
            Some(direction) => vec![locator.nic_on(seen.path, direction)],
            None => locator.crossed(seen.path).collect(),
        };
        let is_noise = suspects
            .iter()
            .any(|role| score >= self.best[role] * (1.0 - NOISE));
        suspects.retain(|role| !self.cleared.contains(role));
        if suspects.is_empty() && is_noise {
            return;
        }
        let may_be_bottleneck = |role: &Role| self.best[role] <= score * CLEARLY_BETTER;
        if suspects.iter().any(may_be_bottleneck) {
            suspects.retain(may_be_bottleneck);
        }
        if let [role] = suspects[..] {
            let alone = self.alone.entry(role).or_default();
            alone.push(self.bad_results.len());
            if alone.len() >= CONFIRMATIONS {
                self.blamed.insert(role.part);
            }
        }
        self.bad_results.push(BadResult {
            observation,
            status,
            suspects,
        });
    }
}

impl Peers {
    /// The median is taken over NICs, and not over results: one slow node among four slows half of
    /// a ring's results. Each NIC counts with the better of its first two results, which is what
    /// a ring gives it. The best of a whole mesh would be a lucky one.
    fn of(locator: &FaultLocator, kind: usize) -> Self {
        let mut limits = locator.kinds[kind].limits;
        let mut by_nic: BTreeMap<(usize, usize), (&Observation, usize)> = BTreeMap::new();
        let mut results = 0;
        for seen in &locator.observations {
            let lane = locator.lane(seen.path);
            if lane.kind != kind || seen.value.is_none_or(|value| value <= 0.0) {
                continue;
            }
            results += 1;
            for nic in [(seen.path.from, lane.from), (seen.path.to, lane.to)] {
                let (best, count) = by_nic.entry(nic).or_insert((seen, 0));
                *count += 1;
                if *count <= 2 && locator.score(seen) > locator.score(best) {
                    *best = seen;
                }
            }
        }
        let values = || by_nic.values().filter_map(|(best, _)| best.value);
        let median = (limits.median(values())).filter(|_| results >= FEWEST_FOR_MEDIAN);
        if let Some((median, share)) = median.zip(limits.outlier) {
            let deviations = values().map(|value| (value - median).abs() / median);
            let noise = Limits::at_most(share).median(deviations).unwrap_or(0.0);
            limits.outlier = Some(share.max(noise * DEVIATIONS));
        }
        Self { limits, median }
    }
}
