//! What a survey has found in the end.

use std::collections::{BTreeMap, BTreeSet};

use flow_engine::Status;
use petgraph::unionfind::UnionFind;

use super::analysis::{CONFIRMATIONS, Complaint};
use super::{Analysis, FaultLocator, Piece};

/// Where a fault lies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    /// In this piece, which failed where all else on the path was good.
    In(Piece),
    /// In one or more of these. No test that could be made tells which.
    Among(BTreeSet<Piece>),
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
    /// For each kind, the fleet's median.
    pub(crate) medians: Vec<Option<f64>>,
    /// Each observation's status, once outliers count.
    pub(crate) grades: Vec<Status>,
    /// How many bad results did not come back when their path was measured again.
    pub(crate) passing: usize,
    /// The first of those that was a failure, by its position among the observations.
    pub(crate) lapse: Option<usize>,
}

impl FaultLocator {
    pub(crate) fn verdict(&self) -> Verdict {
        let analysis = Analysis::of(self);
        let mut faults = self.blamed(&analysis);
        faults.extend(self.undecided(&analysis));
        let mut by_pair: BTreeMap<_, Vec<&Complaint>> = BTreeMap::new();
        for (path, complaint) in analysis.lone_paths(self) {
            by_pair
                .entry((path.from.min(path.to), path.from.max(path.to)))
                .or_default()
                .push(complaint);
        }
        let lone: usize = by_pair.values().map(Vec::len).sum();
        faults.extend(
            by_pair
                .into_iter()
                .map(|((a, b), complaints)| Fault::of(Place::Between(a, b), complaints)),
        );

        let suspects: BTreeSet<&Piece> = faults
            .iter()
            .flat_map(|fault| fault.place.pieces())
            .collect();
        let open = self
            .wanted(&analysis)
            .into_iter()
            .filter(|part| analysis.is_open(*part) && !suspects.contains(&part.piece));
        let unproven = open.filter_map(|part| match part.piece {
            Piece::Nic { node, rail } => Some((node, rail)),
            Piece::Uplinks { .. } => None,
        });
        let as_value = |(kind, median): (&super::Kind, &Option<f64>)| {
            median.map(|score| {
                if kind.lower_is_better {
                    1.0 / score
                } else {
                    score
                }
            })
        };
        let is_lapse = |complaint: &&Complaint| {
            let (_, did_well) = analysis.tried[&self.observations[complaint.observation].path];
            complaint.status == Status::Fail && complaint.suspects.is_empty() && did_well
        };
        Verdict {
            lapse: (analysis.complaints.iter().find(is_lapse))
                .map(|complaint| complaint.observation),
            unproven: unproven.collect(),
            medians: self
                .kinds
                .iter()
                .zip(&analysis.medians)
                .map(as_value)
                .collect(),
            grades: self
                .observations
                .iter()
                .map(|seen| analysis.grade(self, seen))
                .collect(),
            passing: analysis
                .complaints
                .iter()
                .filter(|complaint| complaint.suspects.is_empty())
                .count()
                - lone,
            faults,
        }
    }

    fn blamed(&self, analysis: &Analysis) -> Vec<Fault> {
        let mut by_piece: BTreeMap<Piece, (Vec<&Complaint>, Vec<usize>)> = BTreeMap::new();
        for (part, alone) in analysis
            .alone
            .iter()
            .filter(|(part, _)| analysis.blamed.contains(&part.piece))
        {
            let complaints = alone.iter().map(|index| &analysis.complaints[*index]);
            let (verdicts, evidence) = by_piece.entry(part.piece).or_default();
            evidence.extend(complaints.clone().map(|complaint| complaint.observation));
            // A part is as good as its best result: a worse one had another cause too.
            let score =
                |complaint: &Complaint| self.score(&self.observations[complaint.observation]);
            let best = complaints.max_by(|a, b| score(a).total_cmp(&score(b)));
            verdicts.extend(best.filter(|_| alone.len() >= CONFIRMATIONS));
        }
        let fault = |(piece, (verdicts, evidence)): (_, (_, Vec<usize>))| {
            let mut fault = Fault::of(Place::In(piece), verdicts);
            let more: Vec<usize> = evidence
                .into_iter()
                .filter(|index| !fault.evidence.contains(index))
                .collect();
            fault.evidence.extend(more);
            fault
        };
        by_piece.into_iter().map(fault).collect()
    }

    /// One fault for each set of suspects that bad results tie together.
    fn undecided(&self, analysis: &Analysis) -> Vec<Fault> {
        let open = |complaint: &&Complaint| {
            !complaint.suspects.is_empty() && !analysis.explains(complaint)
        };
        let complaints: Vec<&Complaint> = analysis.complaints.iter().filter(open).collect();
        let mut joined = UnionFind::new(complaints.len());
        let (mut by_piece, mut by_pair) = (BTreeMap::new(), BTreeMap::new());
        for (index, complaint) in complaints.iter().enumerate() {
            let path = self.observations[complaint.observation].path;
            joined.union(index, *by_pair.entry((path.from, path.to)).or_insert(index));
            for part in &complaint.suspects {
                joined.union(index, *by_piece.entry(part.piece).or_insert(index));
            }
        }
        let mut sets: BTreeMap<usize, Vec<&Complaint>> = BTreeMap::new();
        for (index, complaint) in complaints.into_iter().enumerate() {
            sets.entry(joined.find(index)).or_default().push(complaint);
        }
        let fault = |complaints: Vec<&Complaint>| {
            let pieces = complaints
                .iter()
                .flat_map(|complaint| &complaint.suspects)
                .map(|part| part.piece);
            Fault::of(Place::Among(pieces.collect()), complaints)
        };
        sets.into_values().map(fault).collect()
    }
}

impl Place {
    pub(crate) fn pieces(&self) -> Vec<&Piece> {
        match self {
            Self::In(piece) => vec![piece],
            Self::Among(pieces) => pieces.iter().collect(),
            Self::Between(..) => Vec::new(),
        }
    }
}

impl Fault {
    fn of(place: Place, mut complaints: Vec<&Complaint>) -> Self {
        complaints.sort_by_key(|complaint| std::cmp::Reverse(complaint.status));
        Self {
            place,
            status: complaints
                .first()
                .map_or(Status::Warn, |worst| worst.status),
            evidence: complaints
                .iter()
                .map(|complaint| complaint.observation)
                .collect(),
        }
    }
}
