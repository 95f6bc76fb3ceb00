//! cluv's `[tool.cluv]`, read as it is. Keys about syncing code, data and results are passed over.

use std::collections::BTreeMap;

use flow_slurm_client::{Mib, Minutes};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{EstimateSettings, Settings, Table};
use crate::policy::{Bump, ExcludeNode, Rules};
use flow_slurm_client::{Options, option_of_variable};

/// The table `[tool.cluv]` of `pyproject.toml`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cluv {
    env: Table,
    sbatch_args: Table,
    project_dir: Option<String>,
    job_script_path: Option<String>,
    clusters: BTreeMap<String, Cluster>,
    retry: Retry,
    estimate: EstimateSettings,
    /// Keys that are cluv's own business.
    #[serde(flatten)]
    _others: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Cluster {
    env: Table,
    sbatch_args: Option<Allocations>,
    project_dir: Option<String>,
    job_script_path: Option<String>,
    /// Keys that are cluv's own business.
    #[serde(flatten)]
    _others: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a table of sbatch options, or a list of them"
)]
enum Allocations {
    Several(Vec<Table>),
    One(Table),
}

/// A misspelt key here would silently turn retries off, so it is an error.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Retry {
    on_oom: Option<Rules<Bump<Mib>>>,
    on_timeout: Option<Rules<Bump<Minutes>>>,
    on_node_fail: Option<Rules<ExcludeNode>>,
    max_hops: Option<u32>,
}

/// What `[tool.cluv]` says for one cluster.
#[derive(Debug, Default)]
pub struct FromCluv {
    /// What `flow` has settings of its own for.
    pub settings: Settings,
    /// `SBATCH_*` keys and `sbatch_args`. As in cluv, they beat the script's lines.
    pub overrides: Options,
    /// The script to submit when none is named.
    pub script: Option<String>,
    /// What is done otherwise than cluv would.
    pub notes: Vec<String>,
}

impl Cluv {
    /// Whether it names a script to submit by default, on any cluster.
    pub fn has_script(&self) -> bool {
        self.job_script_path.is_some()
            || self
                .clusters
                .values()
                .any(|own| own.job_script_path.is_some())
    }

    /// The settings that apply on one cluster.
    pub fn on(mut self, cluster: &str) -> FromCluv {
        let own = self.clusters.remove(cluster).unwrap_or_default();
        let mut notes = Vec::new();
        let allocation = match own.sbatch_args {
            Some(Allocations::Several(all)) => {
                notes.extend((all.len() > 1).then(|| {
                    format!(
                        "[tool.cluv] lists {} allocations on {cluster}; flow uses the first",
                        all.len()
                    )
                }));
                all.into_iter().next().unwrap_or_default()
            }
            Some(Allocations::One(table)) => table,
            None => Table::default(),
        };
        let mut env = Table::default();
        let mut overrides = Options::default();
        for (variable, value) in self.env.0.into_iter().chain(own.env.0) {
            let Some((option, takes_value)) = option_of_variable(&variable) else {
                env.0.insert(variable, value);
                continue;
            };
            let mut one = Options::default();
            match value.to_string() {
                value if takes_value && !value.is_empty() => one.add(option, Some(value)),
                value if !takes_value && !matches!(value.as_str(), "0" | "no" | "false") => {
                    one.add(option, None);
                }
                _ => overrides.remove(option),
            }
            overrides = overrides.under(&one);
        }
        FromCluv {
            settings: Settings {
                env,
                on_oom: self.retry.on_oom,
                on_timeout: self.retry.on_timeout,
                on_node_fail: self.retry.on_node_fail,
                max_hops: self.retry.max_hops,
                estimate: self.estimate,
                remote_dir: own.project_dir.or(self.project_dir),
                ..Settings::default()
            },
            overrides: overrides.under(&self.sbatch_args.under(&allocation).options()),
            script: own.job_script_path.or(self.job_script_path),
            notes,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_become_flags_and_a_cluster_beats_the_top() {
        let cluv: Cluv = serde_json::from_value(json!({
            "results_path": "logs",
            "env": { "SBATCH_MEM": "2G", "SBATCH_TIME": "1:00:00", "SBATCH_CPUS_PER_TASK": "4", "UV_OFFLINE": "1" },
            "sbatch_args": { "requeue": true, "N": 2 },
            "retry": { "on_oom": ["bump_mem(2x, max=16G)", "fail"], "max_hops": 3 },
            "clusters": {
                "east": { "env": { "SBATCH_MEM": "8G" }, "sbatch_args": [{ "account": "a", "requeue": false }, { "account": "b" }] },
                "west": {},
            },
        }))
        .unwrap();
        let east = cluv.clone().on("east");
        assert_eq!(
            east.overrides.flags(),
            [
                "--time=1:00:00",
                "--cpus-per-task=4",
                "--mem=8G",
                "--nodes=2",
                "--account=a"
            ]
        );
        assert_eq!(
            east.settings
                .env
                .variables()
                .into_keys()
                .collect::<Vec<_>>(),
            ["UV_OFFLINE"]
        );
        assert_eq!((east.settings.policy().max_hops, east.notes.len()), (3, 1));
        let west = cluv.on("west").overrides;
        assert_eq!((west.get("mem"), west.has("requeue")), (Some("2G"), true));
    }
}
