//! The rows with large messages, from which a run's sustained bandwidth is worked out.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::table::LARGE_BYTES;
use super::{KeptRow, Row};

/// If a table has more large rows than this, an evenly spread sample of them is kept.
const MOST_ROWS: usize = 512;

/// Tells apart the data types and operations of `-d all` and `-o all`, which differ in speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Series(u64);

impl Series {
    /// Only large rows are ever compared, so no time is spent on the others.
    pub(crate) fn of(size: u64, datatype: &str, operation: &str) -> Self {
        Self(if size < LARGE_BYTES {
            0
        } else {
            FxBuildHasher.hash_one((datatype, operation))
        })
    }
}

#[derive(Default)]
pub(crate) struct LargeRows {
    /// The sampled rows, each with the pseudo-random number that decides whether it stays.
    sample: Vec<(u64, KeptRow)>,
    seen: u64,
    /// How often the sample has been halved.
    halvings: u32,
}

impl LargeRows {
    pub(super) fn add(&mut self, row: &Row, text: &str) {
        /// 2^64 over the golden ratio. Its multiples are spread evenly, and fall in step with no
        /// cycle of sizes as every second or fourth row would.
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        let draw = self.seen.wrapping_mul(SPREAD);
        self.seen += 1;
        if draw.leading_zeros() >= self.halvings {
            self.sample.push((draw, KeptRow::new(row, text)));
        }
        if self.sample.len() > MOST_ROWS {
            self.halvings += 1;
            self.sample
                .retain(|(draw, _)| draw.leading_zeros() >= self.halvings);
        }
    }

    pub(crate) fn of(&self, series: Series) -> impl Iterator<Item = &KeptRow> {
        let rows = self.sample.iter().map(|(_, kept)| kept);
        rows.filter(move |kept| kept.row.series == series)
    }
}
