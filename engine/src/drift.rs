//! How a run differs from an earlier one. The report stores this; `flow-reports` works it out.

use std::fmt::Debug;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Check, Problem, Report};

/// An earlier run, with which a run is compared before its report is stored.
pub trait Baseline: Debug {
    /// How `report` differs from the earlier run, and the problem that this is for it, if any.
    fn judge(&self, report: &Report) -> (Drift, Option<Problem>);
}

/// How a run differs from an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// The earlier run's id.
    pub baseline: String,
    /// How many measurements both runs have.
    pub compared: usize,
    /// Those that moved beyond their noise, or that only one run has.
    pub moved: Vec<Moved>,
    /// What the two did not run on alike.
    pub changed: Vec<Changed>,
    /// How many fewer nodes the later run tested.
    #[serde(default)]
    pub fewer_nodes: usize,
}

/// One measurement that is not what it was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Moved {
    /// The step's path.
    pub step: String,
    /// The check's name.
    pub name: String,
    /// Which way it went.
    pub direction: Direction,
    /// The earlier row.
    pub before: Option<Check>,
    /// The later row.
    pub after: Option<Check>,
    /// The change, as a fraction of the earlier value.
    pub change: Option<f64>,
    /// The fraction that would have counted as noise.
    pub noise: f64,
}

/// Which way a measurement went. Its limits tell which way is worse.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// A regression.
    Worse,
    /// The later run did not measure it, or not as a number in the same unit.
    Missing,
    /// It moved, and nothing says which way is good.
    Changed,
    /// An improvement.
    Better,
    /// The earlier run did not measure it.
    New,
}

/// One thing, such as the driver, that the two runs did not share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    /// Such as `driver`.
    pub what: String,
    /// Its values in the earlier run.
    pub before: Vec<String>,
    /// Its values in the later run.
    pub after: Vec<String>,
    /// The nodes that are in both runs, and changed.
    pub nodes: Vec<String>,
}
