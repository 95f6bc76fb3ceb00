//! How a run differs from an earlier one. The report stores this; `flow-reports` works it out.

use std::fmt::Debug;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Check, Problem, Report, Untested};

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
    /// The measurements that moved beyond their noise, or that only one run has. The worst come first.
    pub moved: Vec<Moved>,
    /// The drivers, firmware, kernels and images that differ between the runs.
    pub changed: Vec<Changed>,
    /// How many fewer nodes the later run tested.
    #[serde(default)]
    pub fewer_nodes: usize,
    /// The nodes that only the earlier run worked on. The reason is the one in the later run's
    /// `coverage`, such as `cordoned`, or `gone` if that run did not see the node at all.
    #[serde(default)]
    pub absent_nodes: Vec<Untested>,
    /// The nodes that only the later run worked on.
    #[serde(default)]
    pub new_nodes: Vec<String>,
    /// The devices whose serial number, UUID or GUID has changed.
    #[serde(default)]
    pub replaced: Vec<Replaced>,
}

impl Drift {
    /// The `reason` of an absent node that the later run did not see at all.
    pub const GONE: &str = "gone";
}

/// A measurement that moved, or many of one metric that moved alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Moved {
    /// The step's path.
    pub step: String,
    /// The metric, or the name of the `expect` row.
    pub name: String,
    /// Which way it went.
    pub direction: Direction,
    /// The earlier figure, beside its limits.
    pub before: Option<Check>,
    /// The later figure, beside its limits.
    pub after: Option<Check>,
    /// The change, as a fraction of the earlier value.
    pub change: Option<f64>,
    /// The fraction that would have counted as noise.
    pub noise: f64,
    /// The node.
    pub node: Option<String>,
    /// The device, such as `gpu3` or `mlx5_3`.
    pub device: Option<String>,
    /// The device's serial number, UUID or GUID.
    pub part: Option<String>,
    /// For a result of several nodes: their clique, leaf or type.
    pub group: Option<String>,
    /// How many measurements this entry stands for. If several, `before`, `after` and `change` are
    /// those of the middle one, and a place is given only if they all share it.
    #[serde(default = "one")]
    pub count: usize,
    /// If it stands for several measurements: their nodes.
    #[serde(default)]
    pub nodes: Vec<String>,
}

fn one() -> usize {
    1
}

impl Moved {
    /// One move, with no place and no figures yet.
    pub fn new(step: &str, name: &str, direction: Direction) -> Self {
        Self {
            step: step.to_owned(),
            name: name.to_owned(),
            direction,
            before: None,
            after: None,
            change: None,
            noise: 0.0,
            node: None,
            device: None,
            part: None,
            group: None,
            count: 1,
            nodes: Vec::new(),
        }
    }
}

/// A device that is another part than it was in the earlier run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Replaced {
    /// The node.
    pub node: String,
    /// The device, such as `gpu3`.
    pub device: String,
    /// Its serial number, UUID or GUID in the earlier run.
    pub before: String,
    /// The same in the later run.
    pub after: String,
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
    /// It moved, and that is neither a regression nor an improvement.
    Changed,
    /// An improvement.
    Better,
    /// The earlier run did not measure it.
    New,
}

/// One thing, such as the driver, that differs between the two runs.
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
