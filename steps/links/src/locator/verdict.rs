//! The conclusions once all tests have run: the faults, and the NICs that were not proved good.

use std::collections::{BTreeMap, BTreeSet};

use flow_engine::Status;
use petgraph::unionfind::UnionFind;

use super::analysis::{BadResult, CONFIRMATIONS, Peers};
use super::{Analysis, FaultLocator, Part};

/// Where a fault lies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    /// In this part, which failed while everything else on the path was known to be good.
    In(Part),
    /// In one or more of these. No test that could be made tells which.
    Undecided(BTreeSet<Part>),
    /// Between two nodes that both do well with others.
    Between(usize, usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) place: Place,
    /// `warn` or `fail`; or `error`, where the tests could not be set up.
    pub(crate) status: Status,
    /// The observations that show it, by position, the most telling first.
    pub(crate) evidence: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Verdict {
    pub(crate) faults: Vec<Fault>,
    /// The NICs, as node and rail, that are neither cleared nor part of a fault.
    pub(crate) unproven: BTreeSet<(usize, usize)>,
    /// For each kind, the limits that applied and the median of the results.
    pub(crate) peers: Vec<Peers>,
    /// Each observation's status, by its limits and by comparison with the others.
    pub(crate) grades: Vec<Status>,
    /// How many bad results did not come back when their path was measured again.
    pub(crate) transient: usize,
    /// The first of those that was a failure, by its position among the observations.
    pub(crate) intermittent: Option<usize>,
}

impl FaultLocator {
    pub(crate) fn verdict(&self) -> Verdict {
        let analysis = Analysis::of(self);
        let mut faults = self.blamed(&analysis);
        faults.extend(self.undecided(&analysis));
        let mut by_pair: BTreeMap<_, Vec<&BadResult>> = BTreeMap::new();
        for (path, bad) in analysis.unexplained_paths(self) {
            by_pair
                .entry((path.from.min(path.to), path.from.max(path.to)))
                .or_default()
                .push(bad);
        }
        let unexplained: usize = by_pair.values().map(Vec::len).sum();
        faults.extend(
            by_pair
                .into_iter()
                .map(|((a, b), bad_results)| Fault::of(Place::Between(a, b), bad_results)),
        );

        let suspects: BTreeSet<&Part> = faults
            .iter()
            .flat_map(|fault| fault.place.parts())
            .collect();
        let open = self
            .wanted(&analysis)
            .into_iter()
            .filter(|role| analysis.is_open(*role) && !suspects.contains(&role.part));
        let unproven = open.filter_map(|role| match role.part {
            Part::Nic { node, rail } => Some((node, rail)),
            Part::Uplinks { .. } => None,
        });
        let is_intermittent = |bad: &&BadResult| {
            let (_, did_well) = analysis.tried[&self.observations[bad.observation].path];
            bad.status == Status::Fail && bad.suspects.is_empty() && did_well
        };
        Verdict {
            intermittent: (analysis.bad_results.iter().find(is_intermittent))
                .map(|bad| bad.observation),
            unproven: unproven.collect(),
            peers: analysis.peers.clone(),
            grades: self
                .observations
                .iter()
                .map(|seen| analysis.grade(self, seen))
                .collect(),
            transient: analysis
                .bad_results
                .iter()
                .filter(|bad| bad.suspects.is_empty())
                .count()
                - unexplained,
            faults,
        }
    }

    fn blamed(&self, analysis: &Analysis) -> Vec<Fault> {
        let mut by_part: BTreeMap<Part, (Vec<&BadResult>, Vec<usize>)> = BTreeMap::new();
        for (role, alone) in analysis
            .alone
            .iter()
            .filter(|(role, _)| analysis.blamed.contains(&role.part))
        {
            let bad_results = alone.iter().map(|index| &analysis.bad_results[*index]);
            let (verdicts, evidence) = by_part.entry(role.part).or_default();
            evidence.extend(bad_results.clone().map(|bad| bad.observation));
            // Judge the part by its best result, since a worse one had a second cause as well.
            let score = |bad: &BadResult| self.score(&self.observations[bad.observation]);
            let best = bad_results.max_by(|a, b| score(a).total_cmp(&score(b)));
            verdicts.extend(best.filter(|_| alone.len() >= CONFIRMATIONS));
        }
        let fault = |(part, (verdicts, evidence)): (_, (_, Vec<usize>))| {
            let mut fault = Fault::of(Place::In(part), verdicts);
            let more: Vec<usize> = evidence
                .into_iter()
                .filter(|index| !fault.evidence.contains(index))
                .collect();
            fault.evidence.extend(more);
            fault
        };
        by_part.into_iter().map(fault).collect()
    }

    /// The faults that could not be placed. Bad results that share a suspect form one fault.
    fn undecided(&self, analysis: &Analysis) -> Vec<Fault> {
        let open = |bad: &&BadResult| !bad.suspects.is_empty() && !analysis.explains(bad);
        let bad_results: Vec<&BadResult> = analysis.bad_results.iter().filter(open).collect();
        let mut joined = UnionFind::new(bad_results.len());
        let (mut by_part, mut by_pair) = (BTreeMap::new(), BTreeMap::new());
        for (index, bad) in bad_results.iter().enumerate() {
            let path = self.observations[bad.observation].path;
            joined.union(index, *by_pair.entry((path.from, path.to)).or_insert(index));
            for role in &bad.suspects {
                joined.union(index, *by_part.entry(role.part).or_insert(index));
            }
        }
        let mut sets: BTreeMap<usize, Vec<&BadResult>> = BTreeMap::new();
        for (index, bad) in bad_results.into_iter().enumerate() {
            sets.entry(joined.find(index)).or_default().push(bad);
        }
        let fault = |bad_results: Vec<&BadResult>| {
            let parts = bad_results
                .iter()
                .flat_map(|bad| &bad.suspects)
                .map(|role| role.part);
            Fault::of(Place::Undecided(parts.collect()), bad_results)
        };
        sets.into_values().map(fault).collect()
    }
}

impl Place {
    pub(crate) fn parts(&self) -> Vec<&Part> {
        match self {
            Self::In(part) => vec![part],
            Self::Undecided(parts) => parts.iter().collect(),
            Self::Between(..) => Vec::new(),
        }
    }
}

impl Fault {
    fn of(place: Place, mut bad_results: Vec<&BadResult>) -> Self {
        bad_results.sort_by_key(|bad| std::cmp::Reverse(bad.status));
        Self {
            place,
            status: bad_results
                .first()
                .map_or(Status::Warn, |worst| worst.status),
            evidence: bad_results.iter().map(|bad| bad.observation).collect(),
        }
    }
}
