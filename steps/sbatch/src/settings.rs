//! The `submit` table of `flow.toml`.

mod cluv;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;

use flow_slurm_client::{Mib, Minutes};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub use cluv::{Cluv, FromCluv};

use crate::policy::{Bump, DEFAULT_MAX_HOPS, ExcludeNode, Rules};
use crate::{Policy, Tuning};
use flow_slurm_client::Options;

/// Defaults for `flow submit` and `flow estimate`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// sbatch options by name, for scripts that do not set them.
    pub options: Table,
    /// Variables for the job. `$NAME` is replaced with its value on the cluster.
    pub env: Table,
    /// Rules for a job that ran out of memory, such as `["bump_mem(2x, max=16G)", "fail"]`.
    pub on_oom: Option<Rules<Bump<Mib>>>,
    /// Rules for a job that ran out of time, such as `["bump_time(2x, max=12:00:00)", "fail"]`.
    pub on_timeout: Option<Rules<Bump<Minutes>>>,
    /// `["exclude_node"]` submits a job again, away from a node that failed.
    pub on_node_fail: Option<Rules<ExcludeNode>>,
    /// The most resubmissions of one job. The default is 5.
    pub max_hops: Option<u32>,
    /// How memory is estimated.
    pub estimate: EstimateSettings,
    /// Whether every hop runs the tracked files as they were at submission. The default is false.
    pub snapshot: Option<bool>,
    /// The folder to submit from under `--ssh`. The default is the home folder.
    pub remote_dir: Option<String>,
    /// The `flow` that a watcher job runs on the cluster's compute nodes.
    pub remote_flow: Option<String>,
    /// Where that `flow` keeps its records under `--ssh`. Compute nodes must see it.
    pub remote_state_dir: Option<String>,
    /// sbatch options for the watcher job, such as its partition.
    pub watcher: Table,
    /// Any of these settings for one cluster, named as its ssh host or its `ClusterName`.
    pub clusters: BTreeMap<String, Settings>,
}

/// How memory is estimated.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EstimateSettings {
    /// Whether the estimate is used when submitting. The default is false.
    pub enabled: Option<bool>,
    /// What the expected peak is multiplied by. The default is 1.2.
    pub safety: Option<Safety>,
    /// How many of the latest runs count. The default is 20.
    pub window: Option<NonZeroUsize>,
    /// How many runs are needed. The default is 3.
    pub min_samples: Option<NonZeroUsize>,
    /// Whether accounting is read for runs that the history lacks. The default is true.
    pub backfill: Option<bool>,
}

/// A factor from 1 to 100.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline)]
pub struct Safety(f64);

impl TryFrom<f64> for Safety {
    type Error = String;

    fn try_from(factor: f64) -> Result<Self, String> {
        if (1.0..=100.0).contains(&factor) {
            Ok(Self(factor))
        } else {
            Err(format!(
                "safety is {factor}, but it multiplies the peak and so must be from 1 to 100"
            ))
        }
    }
}

/// Names with plain values.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Table(IndexMap<String, Scalar>);

/// Text, or a number or a boolean as it prints.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text, a number, true or false")]
#[schemars(inline)]
pub(crate) enum Scalar {
    Switch(bool),
    Number(serde_json::Number),
    Text(String),
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch(on) => on.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Table {
    /// As sbatch options: `true` is a bare flag, and `false` or empty text leaves the option out.
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        for (name, value) in &self.0 {
            match value {
                Scalar::Switch(false) => {}
                Scalar::Text(text) if text.is_empty() => {}
                Scalar::Switch(true) => options.add(name, None),
                value => options.add(name, Some(value.to_string())),
            }
        }
        options
    }

    /// As variables.
    pub fn variables(&self) -> BTreeMap<String, String> {
        self.0
            .iter()
            .map(|(name, value)| (name.clone(), value.to_string()))
            .collect()
    }

    fn under(&self, stronger: &Self) -> Self {
        let decided = stronger.options();
        let mut kept = self.0.clone();
        kept.retain(|name, _| !decided.decides(&name.replace('_', "-")));
        kept.extend(stronger.0.clone());
        Self(kept)
    }
}

impl Settings {
    /// These settings, overridden by `stronger`.
    #[must_use]
    pub fn under(self, stronger: Self) -> Self {
        Self {
            options: self.options.under(&stronger.options),
            env: self.env.under(&stronger.env),
            on_oom: stronger.on_oom.or(self.on_oom),
            on_timeout: stronger.on_timeout.or(self.on_timeout),
            on_node_fail: stronger.on_node_fail.or(self.on_node_fail),
            max_hops: stronger.max_hops.or(self.max_hops),
            estimate: self.estimate.under(stronger.estimate),
            snapshot: stronger.snapshot.or(self.snapshot),
            remote_dir: stronger.remote_dir.or(self.remote_dir),
            remote_flow: stronger.remote_flow.or(self.remote_flow),
            remote_state_dir: stronger.remote_state_dir.or(self.remote_state_dir),
            watcher: self.watcher.under(&stronger.watcher),
            clusters: BTreeMap::new(),
        }
    }

    /// The settings that apply on one cluster.
    #[must_use]
    pub fn on(mut self, cluster: &str) -> Self {
        let own = self.clusters.remove(cluster).unwrap_or_default();
        self.under(own)
    }

    /// The retry policy.
    pub fn policy(&self) -> Policy {
        Policy {
            on_oom: self.on_oom.clone().unwrap_or_default(),
            on_timeout: self.on_timeout.clone().unwrap_or_default(),
            on_node_fail: self.on_node_fail.clone().unwrap_or_default(),
            max_hops: self.max_hops.unwrap_or(DEFAULT_MAX_HOPS),
        }
    }
}

impl EstimateSettings {
    fn under(self, stronger: Self) -> Self {
        Self {
            enabled: stronger.enabled.or(self.enabled),
            safety: stronger.safety.or(self.safety),
            window: stronger.window.or(self.window),
            min_samples: stronger.min_samples.or(self.min_samples),
            backfill: stronger.backfill.or(self.backfill),
        }
    }

    /// The settings with their defaults filled in. An error if no estimate could ever be made.
    pub fn tuning(&self) -> Result<Tuning, String> {
        let default = Tuning::default();
        let window = self.window.map_or(default.window, NonZeroUsize::get);
        let min_samples = self
            .min_samples
            .map_or(default.min_samples.min(window), NonZeroUsize::get);
        if min_samples > window {
            return Err(format!(
                "min_samples is {min_samples}, which a window of {window} runs can never hold"
            ));
        }
        Ok(Tuning {
            safety: self.safety.map_or(default.safety, |safety| safety.0),
            window,
            min_samples,
        })
    }
}
