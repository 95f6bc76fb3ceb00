//! The keys of `cluster.job`.

use flow_cluster::{
    Carrier, KubernetesOptions, MpiJob, Node, Program, SlurmOptions, Volume, is_variable_name,
};
use flow_engine::{Duration, Invalid};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::run::{STRICT_SHELL, Word};

/// Runs a program as one job over many nodes, through `mpirun` on Kubernetes and `srun` on Slurm.
///
/// The job gets all of its nodes' GPUs and NICs. It passes only if every rank exits with 0. Each
/// rank finds its place in `$FLOW_RANK`, `$FLOW_LOCAL_RANK` and `$FLOW_RANKS`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// The nodes. Default: the chosen nodes that have no known fault. Each type of node gets a job
    /// of its own.
    pub(super) nodes: Vec<Node>,
    /// The program and its arguments. No shell reads them.
    argv: Option<Vec<Word>>,
    /// In place of `argv`: a script for `sh -e -o pipefail`. Pass values to it through `env`.
    script: Option<String>,
    /// How many ranks to start.
    #[serde(default)]
    ranks: Ranks,
    /// Environment variables to add. On Kubernetes, whoever may read pods can read them.
    #[serde(default)]
    env: IndexMap<String, Word>,
    /// An image to use in place of the runtime's. On Slurm, it asks for a container.
    image: Option<String>,
    /// The runtime's variant. `nvls` runs one job for each NVLink clique. Default: the network.
    variant: Option<String>,
    /// A folder that the ranks may write to, such as `{ host: /scratch }` or `{ claim: data }`.
    volume: Option<Volume>,
    /// How long the running job may print nothing before it counts as hung. Default: 10m.
    stall: Option<Duration>,
    /// On Kubernetes, the kind of object that runs the job.
    #[serde(default)]
    workload: Carrier,
    /// Settings that only Slurm reads.
    #[serde(default)]
    slurm: SlurmOptions,
    /// What the job prints in a rehearsal, which cannot run your program.
    rehearsal: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Ranks {
    /// One rank for each GPU.
    #[default]
    PerGpu,
    /// One rank on each node, which sees all of the node's GPUs.
    PerNode,
}

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        match (&self.argv, &self.script) {
            (None, None) => return Err(Invalid::new("", "`cluster.job` needs `argv` or `script`")),
            (Some(_), Some(_)) => {
                return Err(Invalid::new(
                    "script",
                    "`cluster.job` takes `argv` or `script`, not both",
                ));
            }
            (_, Some(script)) if script.trim().is_empty() => {
                return Err(Invalid::new(
                    "script",
                    "the script is empty, so it could not fail",
                ));
            }
            (Some(_), _) if self.argv().first().is_none_or(String::is_empty) => {
                return Err(Invalid::new("argv", "`argv` names no program"));
            }
            _ => {}
        }
        if let Some(name) = self.env.keys().find(|name| !is_variable_name(name)) {
            return Err(Invalid::new(
                "env",
                format!("`{name}` cannot name an environment variable"),
            ));
        }
        if self.stall.is_some_and(|stall| stall.0.is_zero()) {
            return Err(Invalid::new("stall", "`stall` must be above 0"));
        }
        self.volume
            .iter()
            .try_for_each(|volume| volume.source().map(drop))
    }

    pub(super) fn rehearsal(&self) -> Option<&str> {
        self.rehearsal.as_deref()
    }

    pub(super) fn is_nvls(&self) -> bool {
        self.variant.as_deref() == Some(MpiJob::NVLS)
    }

    fn argv(&self) -> Vec<String> {
        match &self.script {
            Some(script) => ["sh", "-c", STRICT_SHELL, "flow", script]
                .map(str::to_owned)
                .into(),
            None => self.argv.iter().flatten().map(Word::text).collect(),
        }
    }

    /// The job with this index, on at least one node.
    pub(super) fn job(&self, index: usize, nodes: Vec<Node>) -> MpiJob {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let program = self.argv.iter().flatten().next();
        let job = MpiJob {
            index,
            name: program.map_or_else(|| "the script".to_owned(), Word::text),
            nodes,
            program: Program::Path(String::new()),
            args: Vec::new(),
            one_rank_per_node: self.ranks == Ranks::PerNode,
            env: self
                .env
                .iter()
                .map(|(name, value)| (name.clone(), value.text()))
                .collect(),
            variant: given(&self.variant),
            image: given(&self.image),
            volume: self.volume.clone(),
            stall: self.stall.unwrap_or(Duration::from_secs(600)).0,
            kubernetes: KubernetesOptions {
                workload: self.workload.into(),
                ..KubernetesOptions::default()
            },
            slurm: self.slurm.clone(),
        };
        job.running(&self.argv())
    }
}
