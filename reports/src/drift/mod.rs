//! Compares a run with an earlier one: which figures moved, and whether that is a regression.
//!
//! [`Baseline::of`] takes the figures out of the earlier report. [`compare`] matches them with
//! those of the later one, by step, metric and place. A [`Comparison`] also gives the verdict that
//! `flow run --baseline` adds to a run.

mod baseline;
mod compare;
mod direction;
mod like_moves;
mod ran_on;
mod series;
mod stored;
#[cfg(test)]
mod tests;
mod text;
mod verdict;

pub use self::baseline::Baseline;
pub use self::compare::compare;
pub use self::stored::StoredComparison;
pub use self::text::{notes, table};
pub use self::verdict::Comparison;
