//! Did the run keep its speed at the large sizes that training uses? One fast row must not hide
//! that the others collapsed.

use flow_engine::Status;

use super::case::Judgement;
use crate::facts::KeptRow;

/// A large size that is slower than this share of the peak shows an unsteady fabric.
const STEADY_FROM: f64 = 0.7;
/// Most large sizes at this share of the peak or less are a collapse. A healthy run can lose
/// nearly as much, where NCCL changes from a tree to a ring between two hosts.
const COLLAPSED_AT: f64 = 0.51;
/// A row has fallen if its slower half is below this share of the best at its size or a smaller one.
pub(super) const FALLEN_BELOW: f64 = 0.95;
/// A healthy run reaches half of its speed with messages of at most this many bytes for each
/// rank, or [`LEAST_HALF_SPEED_BYTES`] if that is more.
const HALF_SPEED_BYTES_PER_RANK: f64 = 8e6;
const LEAST_HALF_SPEED_BYTES: f64 = 256e6;

const LOOK_FOR_CONGESTION: &str =
    "look for congestion, retransmissions and throttled GPUs while the test runs";
pub(super) const SEPARATE_THE_RUNS: &str =
    "give each run a log of its own, or label the lines (`srun -l`, `kubectl logs --prefix`)";

/// How much to excuse a slow row on a curve that is still rising.
#[derive(Clone, Copy)]
pub(super) enum Rising {
    Always,
    AsFarAsLatencyExplains,
}

/// The median of the large rows.
pub(super) struct Sustained<'a> {
    pub(super) row: &'a KeptRow,
    /// The bus bandwidth of its slower half.
    pub(super) busbw: f64,
    /// That bandwidth, raised by what latency alone costs a message of its size.
    pub(super) credited: f64,
}

impl<'a> Sustained<'a> {
    /// `None` if the table has no large row.
    pub(super) fn of(case: &Judgement<'a>, rising: Rising) -> Option<Self> {
        let table = &case.facts.table;
        let series = table.large_peak.as_ref()?.row.series;
        let credit = |row: &'a KeptRow| {
            let (size, busbw) = (row.row.size, row.row.lowest());
            let smaller = table.curve.iter().filter(|(other, _)| *other <= size);
            let before = smaller.fold(row.busbw(), |best, (_, busbw)| best.max(*busbw));
            let credited = match rising {
                _ if busbw < FALLEN_BELOW * before => busbw,
                Rising::Always => f64::INFINITY,
                Rising::AsFarAsLatencyExplains => busbw * latency_factor(case, row),
            };
            Self {
                row,
                busbw,
                credited,
            }
        };
        let mut rows: Vec<Self> = table.large_rows.of(series).map(credit).collect();
        rows.sort_by(|a, b| a.credited.total_cmp(&b.credited));
        // One slow half is found in healthy logs too, so a single large row counts as slow only
        // if the smaller rows agree.
        if let [only] = &mut rows[..] {
            only.busbw = only
                .row
                .busbw()
                .min(table.peak_of_both_halves()?)
                .max(only.busbw);
            only.credited = only.credited.max(only.busbw);
        }
        let middle = rows.len() / 2;
        rows.into_iter().nth(middle)
    }
}

/// How much faster `row` would be without the fixed time that every message takes. The step from
/// the size before shows that: a flat curve gains nothing.
#[expect(clippy::cast_precision_loss, reason = "the ratios need not be exact")]
fn latency_factor(case: &Judgement, row: &KeptRow) -> f64 {
    let size = row.row.size as f64;
    let most = case.extent.ranks.map_or(f64::MAX, |ranks| {
        1.0 + LEAST_HALF_SPEED_BYTES.max(HALF_SPEED_BYTES_PER_RANK * f64::from(ranks)) / size
    });
    let curve = case.facts.table.curve.iter();
    let Some((smaller, its_busbw)) = curve.rev().find(|(other, _)| *other < row.row.size) else {
        return most;
    };
    let smaller = *smaller as f64;
    let further_time = size / row.busbw() - smaller / its_busbw;
    if further_time > 0.0 {
        ((size - smaller) / further_time / row.busbw()).clamp(1.0, most)
    } else {
        most
    }
}

/// Compares the large sizes with the run's own peak, which needs no knowledge of the hardware.
pub(super) fn judge(case: &mut Judgement, peak: &KeptRow) {
    let held = Sustained::of(case, Rising::AsFarAsLatencyExplains);
    match held.filter(|held| held.credited < COLLAPSED_AT * peak.busbw()) {
        Some(held) => {
            let summary = format!(
                "bus bandwidth collapses: it reaches {:.2} GB/s, but most large sizes run at {:.2} GB/s or less",
                peak.busbw(),
                held.busbw
            );
            case.raise(Status::Fail, "collapsed", summary, LOOK_FOR_CONGESTION)
                .citing([&peak.cite(), &held.row.cite()]);
        }
        None => steadiness(case, peak),
    }
}

fn steadiness(case: &mut Judgement, peak: &KeptRow) {
    let table = &case.facts.table;
    let largest = table
        .largest
        .as_ref()
        .filter(|_| table.large_peak.is_some());
    let falls = [
        largest.map(|row| (row, peak.busbw(), row.row.lowest())),
        table
            .dip
            .as_ref()
            .map(|row| (row, table.before_dip, row.busbw())),
    ];
    let mut falls = falls.into_iter().flatten();
    if let Some((low, from, to)) = falls.find(|(_, from, to)| *to < STEADY_FROM * from) {
        let mut summary = format!(
            "bus bandwidth falls from {from:.2} to {to:.2} GB/s at {} bytes",
            low.row.size
        );
        // The rows of one slow run may have been shared out among the others.
        let (status, reason, fix) = if case.facts.interleaved {
            summary.push_str(", but that row may be another run's");
            (Status::Unsupported, "interleaved", SEPARATE_THE_RUNS)
        } else {
            (Status::Warn, "unsteady", LOOK_FOR_CONGESTION)
        };
        case.raise(status, reason, summary, fix)
            .citing([&peak.cite(), &low.cite()]);
    }
}
