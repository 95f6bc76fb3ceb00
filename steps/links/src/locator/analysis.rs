//! What the results so far prove.

use std::collections::{BTreeMap, HashMap, HashSet};

use flow_engine::Status;

use super::{FaultLocator, Observation, Part, Path, Piece};

/// A part is blamed once it has been the only suspect this often.
pub(super) const CONFIRMATIONS: usize = 2;

/// A part that has done this many times better is not what held a result back.
const CLEARLY_BETTER: f64 = 1.25;

/// A result within this share of a good one differs from it by noise alone.
const NOISE: f64 = 0.05;

/// A median of fewer results says nothing of a fleet.
const FEWEST_FOR_MEDIAN: usize = 4;

/// An outlier lies at least this many median deviations below the median.
const DEVIATIONS: f64 = 5.0;

/// A bad result, by its position among the observations.
#[derive(Debug)]
pub(super) struct Complaint {
    pub(super) observation: usize,
    pub(super) status: Status,
    /// The parts that may have caused it. None, if each has done well on another path.
    pub(super) suspects: Vec<Part>,
}

#[derive(Debug, Default)]
pub(super) struct Analysis {
    /// For each kind, the median score.
    pub(super) medians: Vec<Option<f64>>,
    /// For each kind, the score below which a result is an outlier.
    floors: Vec<f64>,
    pub(super) cleared: HashSet<Part>,
    /// The best score of each part that was tested.
    pub(super) best: HashMap<Part, f64>,
    pub(super) complaints: Vec<Complaint>,
    /// The complaints, by position, in which a part is the only suspect.
    pub(super) alone: BTreeMap<Part, Vec<usize>>,
    pub(super) blamed: HashSet<Piece>,
    /// How often each path was measured, and whether it ever did well.
    pub(super) tried: HashMap<Path, (usize, bool)>,
    /// For each kind, whether anything did well.
    pub(super) works: Vec<bool>,
}

impl Analysis {
    pub(super) fn of(survey: &FaultLocator) -> Self {
        let (medians, floors) = (0..survey.kinds.len())
            .map(|kind| spread(survey, kind))
            .unzip();
        let works = vec![false; survey.kinds.len()];
        let mut analysis = Self {
            medians,
            floors,
            works,
            ..Self::default()
        };
        let counted = || {
            let all = survey.observations.iter().enumerate();
            all.filter(|(_, seen)| !survey.abandoned[survey.lane(seen.path).kind])
        };
        for (_, seen) in counted() {
            analysis.credit(survey, seen);
        }
        for (index, seen) in counted() {
            analysis.complain(survey, index, seen);
        }
        analysis
    }

    /// A result's status, once outliers count.
    pub(super) fn grade(&self, survey: &FaultLocator, seen: &Observation) -> Status {
        let is_outlier = survey.score(seen) < self.floors[survey.lane(seen.path).kind];
        seen.status.max(if is_outlier {
            Status::Warn
        } else {
            Status::Pass
        })
    }

    /// Whether a piece that is blamed accounts for a complaint.
    pub(super) fn explains(&self, complaint: &Complaint) -> bool {
        complaint
            .suspects
            .iter()
            .any(|part| self.blamed.contains(&part.piece))
    }

    /// Whether more tests should be aimed at `part`.
    pub(super) fn is_open(&self, part: Part) -> bool {
        !self.cleared.contains(&part) && !self.blamed.contains(&part.piece)
    }

    /// The complaints about paths whose parts are all cleared, and that never did well.
    pub(super) fn lone_paths<'a>(
        &'a self,
        survey: &'a FaultLocator,
    ) -> impl Iterator<Item = (Path, &'a Complaint)> {
        let lone = self
            .complaints
            .iter()
            .filter(|complaint| complaint.suspects.is_empty());
        let placed =
            lone.map(|complaint| (survey.observations[complaint.observation].path, complaint));
        placed.filter(|(path, _)| !self.tried[path].1)
    }

    fn credit(&mut self, survey: &FaultLocator, seen: &Observation) {
        let (good, score) = (self.grade(survey, seen) == Status::Pass, survey.score(seen));
        let tried = self.tried.entry(seen.path).or_default();
        *tried = (tried.0 + 1, tried.1 || good);
        self.works[survey.lane(seen.path).kind] |= good;
        for part in survey.crossed(seen.path) {
            let best = self.best.entry(part).or_default();
            *best = best.max(score);
            if good {
                self.cleared.insert(part);
            }
        }
    }

    fn complain(&mut self, survey: &FaultLocator, observation: usize, seen: &Observation) {
        let (status, score) = (self.grade(survey, seen), survey.score(seen));
        if status == Status::Pass {
            return;
        }
        // Where nothing works, a device that cannot be opened is the set-up's fault, not its own.
        let confessed = seen
            .confessed
            .filter(|_| self.works[survey.lane(seen.path).kind]);
        let mut suspects: Vec<Part> = match confessed {
            Some(way) => vec![survey.nic_on(seen.path, way)],
            None => survey.crossed(seen.path).collect(),
        };
        let is_noise = suspects
            .iter()
            .any(|part| score >= self.best[part] * (1.0 - NOISE));
        suspects.retain(|part| !self.cleared.contains(part));
        if suspects.is_empty() && is_noise {
            return;
        }
        let may_be_bottleneck = |part: &Part| self.best[part] <= score * CLEARLY_BETTER;
        if suspects.iter().any(may_be_bottleneck) {
            suspects.retain(may_be_bottleneck);
        }
        if let [part] = suspects[..] {
            let alone = self.alone.entry(part).or_default();
            alone.push(self.complaints.len());
            if alone.len() >= CONFIRMATIONS {
                self.blamed.insert(part.piece);
            }
        }
        self.complaints.push(Complaint {
            observation,
            status,
            suspects,
        });
    }
}

/// The median score of a kind, and the score below which a result is an outlier.
fn spread(survey: &FaultLocator, kind: usize) -> (Option<f64>, f64) {
    let of_kind = survey
        .observations
        .iter()
        .filter(|seen| survey.lane(seen.path).kind == kind);
    let scores: Vec<f64> = of_kind
        .map(|seen| survey.score(seen))
        .filter(|score| *score > 0.0)
        .collect();
    if scores.len() < FEWEST_FOR_MEDIAN {
        return (None, 0.0);
    }
    let middle = median(scores.clone());
    let deviation = median(scores.iter().map(|score| (score - middle).abs()).collect());
    let floor = |share: f64| middle - (middle * share).max(deviation * DEVIATIONS);
    (Some(middle), survey.kinds[kind].outlier.map_or(0.0, floor))
}

fn median(mut values: Vec<f64>) -> f64 {
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}
