//! What is kept of a result table: a few rows that matter, however long it is.

use flow_hardware::Collective;

use super::large_rows::{LargeRows, Series};
use super::{Citation, Line};

/// Messages of this size show the links' bandwidth. It is a little under 1 GiB, because
/// collectives round a size down to a multiple of the ranks.
pub(crate) const LARGE_BYTES: u64 = 1_000_000_000;
/// Half the last printed digit of a bandwidth.
const ROUNDING: f64 = 0.005;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub(crate) line: u64,
    pub(crate) size: u64,
    pub(crate) series: Series,
    pub(crate) count: u64,
    pub(crate) element_bytes: Option<u64>,
    pub(crate) reduces: bool,
    pub(crate) root: Option<u32>,
    pub(crate) first: Half,
    pub(crate) second: Option<Half>,
}

/// The out-of-place or the in-place measurement of a row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Half {
    pub(crate) algbw: f64,
    pub(crate) busbw: f64,
    pub(crate) check: Cell,
}

/// What one half of a row says about wrong data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cell {
    Unchecked,
    /// The largest floating-point deviation, which only the footer judges.
    Deviation,
    /// The number of wrong elements.
    Wrong(f64),
}

pub(crate) fn element_bytes(datatype: &str) -> Option<u64> {
    Some(match datatype {
        "char" | "int8" | "uint8" | "f8e4m3" | "f8e5m2" | "fp8_e4m3" | "fp8_e5m2" => 1,
        "half" | "bfloat16" => 2,
        "int" | "int32" | "uint32" | "float" => 4,
        "int64" | "uint64" | "double" => 8,
        _ => return None,
    })
}

impl Half {
    fn is_measured(&self) -> bool {
        self.busbw.is_finite() && self.busbw >= 0.0
    }
}

impl Row {
    /// The faster half.
    pub(crate) fn best(&self) -> &Half {
        let first = &self.first;
        let is_better = |second: &&Half| {
            second.is_measured() && (second.busbw >= first.busbw || !first.is_measured())
        };
        self.second.as_ref().filter(is_better).unwrap_or(first)
    }

    /// The bus bandwidth of the slower half.
    pub(crate) fn lowest(&self) -> f64 {
        let halves = [Some(self.first), self.second].into_iter().flatten();
        halves
            .filter(Half::is_measured)
            .fold(f64::INFINITY, |lowest, half| lowest.min(half.busbw))
    }

    /// Into how many parts the buffer is cut: the ranks for some collectives, else 1.
    fn parts(&self) -> Option<u64> {
        let part = self.count.checked_mul(self.element_bytes?)?;
        self.size
            .checked_div(part)
            .filter(|_| self.size.is_multiple_of(part))
    }
}

/// A row that is kept, with its text.
pub(crate) struct KeptRow {
    pub(crate) row: Row,
    text: String,
}

impl KeptRow {
    pub(super) fn new(row: &Row, text: &str) -> Self {
        Self {
            row: *row,
            text: text.to_owned(),
        }
    }

    pub(crate) fn busbw(&self) -> f64 {
        self.row.best().busbw
    }

    pub(crate) fn cite(&self) -> Citation {
        Line {
            number: self.row.line,
            text: &self.text,
        }
        .cite()
    }
}

/// Replaces what is kept, in the same memory: a rising table does this at every row.
fn keep(kept: &mut Option<KeptRow>, row: &Row, text: &str) {
    let kept = kept.get_or_insert_with(|| KeptRow {
        row: *row,
        text: String::new(),
    });
    kept.row = *row;
    text.clone_into(&mut kept.text);
}

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) rows: u64,
    /// The fastest row.
    pub(crate) peak: Option<KeptRow>,
    /// The fastest row of [`LARGE_BYTES`] or more.
    pub(crate) large_peak: Option<KeptRow>,
    /// The highest bus bandwidth of the first half of any row, and of the second.
    half_peaks: [Option<f64>; 2],
    pub(crate) large_rows: LargeRows,
    /// The size of the latest row.
    pub(crate) last_size: Option<u64>,
    /// Among the rows of the largest size, the one with the slowest half.
    pub(crate) largest: Option<KeptRow>,
    /// The large row whose faster half falls furthest behind a row of its size or below. One slow
    /// half alone is found in healthy logs too.
    pub(crate) dip: Option<KeptRow>,
    /// The bus bandwidth of that faster row.
    pub(crate) before_dip: f64,
    /// The bus bandwidth at the size before the largest.
    before_largest: f64,
    /// The bus bandwidth by size, with sizes at least a quarter apart so that it stays short.
    pub(crate) curve: Vec<(u64, f64)>,
    /// The sum of the `#wrong` cells, if there are any.
    pub(crate) wrong: Option<f64>,
    pub(crate) first_wrong: Option<KeptRow>,
    pub(crate) first_unreadable: Option<KeptRow>,
    /// Whether any data was compared with what it should be.
    pub(crate) checked: bool,
}

impl Table {
    pub(crate) fn add(&mut self, row: &Row, text: &str) {
        self.rows += 1;
        self.last_size = Some(row.size);
        self.add_half(0, &row.first, row, text);
        if let Some(second) = &row.second {
            self.add_half(1, second, row, text);
        }
        let best = row.best();
        if !best.is_measured() {
            return;
        }
        let beats =
            |kept: &Option<KeptRow>| kept.as_ref().is_none_or(|kept| best.busbw >= kept.busbw());
        if beats(&self.peak) {
            keep(&mut self.peak, row, text);
        }
        if row.size >= LARGE_BYTES {
            if beats(&self.large_peak) {
                keep(&mut self.large_peak, row, text);
            }
            self.large_rows.add(row, text);
        }
        let deepens = |dip: &KeptRow, peak: &KeptRow| {
            best.busbw * self.before_dip < dip.busbw() * peak.busbw()
        };
        if let Some(peak) = &self.peak
            && row.size >= LARGE_BYTES.max(peak.row.size)
            && self.dip.as_ref().is_none_or(|dip| deepens(dip, peak))
        {
            self.before_dip = peak.busbw();
            keep(&mut self.dip, row, text);
        }
        if row.size
            > self
                .curve
                .last()
                .map_or(0, |(size, _)| size.saturating_add(size / 4))
        {
            self.curve.push((row.size, best.busbw));
        }
        match &self.largest {
            Some(kept) if row.size > kept.row.size => self.before_largest = kept.busbw(),
            Some(kept) if row.size < kept.row.size || row.lowest() >= kept.row.lowest() => return,
            _ => {}
        }
        keep(&mut self.largest, row, text);
    }

    fn add_half(&mut self, index: usize, half: &Half, row: &Row, text: &str) {
        let peak = &mut self.half_peaks[index];
        if peak.is_none_or(|peak| half.busbw > peak) && half.is_measured() {
            *peak = Some(half.busbw);
        }
        self.checked |= half.check != Cell::Unchecked;
        if let Cell::Wrong(count) = half.check {
            let total = self.wrong.get_or_insert(0.0);
            // Any value but zero means corrupt data, even if it is not a valid count.
            if count != 0.0 {
                *total += if count.is_finite() {
                    count.abs().ceil()
                } else {
                    1.0
                };
                if self.first_wrong.is_none() {
                    keep(&mut self.first_wrong, row, text);
                }
            }
        }
        if row.size > 0 && !half.is_measured() && self.first_unreadable.is_none() {
            keep(&mut self.first_unreadable, row, text);
        }
    }

    /// The peak that both the out-of-place and the in-place half reach.
    pub(crate) fn peak_of_both_halves(&self) -> Option<f64> {
        self.half_peaks.into_iter().flatten().reduce(f64::min)
    }

    /// Whether the rows can be those of a collective with this bus factor.
    pub(crate) fn has_bus_factor(&self, factor: f64) -> bool {
        self.bus_factor()
            .is_none_or(|(low, high)| (low..=high).contains(&factor))
    }

    /// Whether the messages were too small to show what `ranks` ranks can reach.
    pub(crate) fn stops_short(&self, ranks: u32) -> bool {
        /// Large jobs cut a message into so many parts that 1 GiB is still small.
        const BYTES_PER_RANK: u64 = 8 << 20;
        const STILL_RISING: f64 = 1.1;
        self.largest.as_ref().is_some_and(|largest| {
            let size = largest.row.size;
            let rising = largest.busbw() > STILL_RISING * self.before_largest;
            size < LARGE_BYTES || (rising && size < u64::from(ranks) * BYTES_PER_RANK)
        })
    }

    /// Bounds on bus bandwidth over algorithm bandwidth, given how they were rounded.
    fn bus_factor(&self) -> Option<(f64, f64)> {
        let Half { algbw, busbw, .. } = *self.peak.as_ref()?.row.best();
        // From 1000 on, the numbers lose a decimal to fit their column.
        let rounding = if busbw.max(algbw) < 1000.0 {
            ROUNDING
        } else {
            10.0 * ROUNDING
        };
        (algbw > rounding).then(|| {
            (
                (busbw - rounding) / (algbw + rounding),
                (busbw + rounding) / (algbw - rounding),
            )
        })
    }

    /// The number of ranks in the communicator, if the table alone determines it.
    pub(crate) fn ranks(&self) -> Option<u32> {
        /// Beyond this, two decimals cannot tell one count from the next.
        const MOST: u32 = 512;
        let row = &self.peak.as_ref()?.row;
        if let Some(parts) = row.parts().filter(|parts| *parts > 1) {
            return parts.try_into().ok();
        }
        let (low, high) = self
            .bus_factor()
            .filter(|(low, _)| row.reduces && *low > 1.0)?;
        let mut fitting = (3..=MOST)
            .filter(|ranks| (low..=high).contains(&Collective::AllReduce.bus_factor(*ranks)));
        fitting
            .next()
            .filter(|only| *only < MOST && fitting.next().is_none())
    }

    /// The collective that the table fits. Gather stands for scatter too.
    pub(crate) fn collective(&self, ranks: Option<u32>) -> Option<Collective> {
        let row = &self.peak.as_ref()?.row;
        let (low, high) = self.bus_factor()?;
        let divided =
            row.parts().is_some_and(|parts| parts > 1) || (high < 1.0 && ranks != Some(1));
        // Sends and receives do not work in place, so only their first half is checked.
        let sends = row.first.check != Cell::Unchecked
            && row.second.is_some_and(|half| half.check == Cell::Unchecked);
        Some(match (row.reduces, row.root.is_some(), divided) {
            (true, _, false) if low > 1.0 => Collective::AllReduce,
            (true, _, true) => Collective::ReduceScatter,
            (true, true, false) => Collective::Reduce,
            (false, true, true) => Collective::Gather,
            (false, true, false) => Collective::Broadcast,
            (false, false, true) if sends => Collective::Alltoall,
            (false, false, true) => Collective::AllGather,
            (true, false, false) if !sends && ranks.is_none_or(|ranks| ranks <= 2) => {
                Collective::AllReduce
            }
            (_, false, false) if ranks == Some(1) => return None,
            (_, false, false) => Collective::Sendrecv,
        })
    }
}
