//! Short runs of nccl-tests, for steps that choose each run's nodes as they go.

use std::num::NonZeroU32;

use flow_engine::{Duration, Invalid, Lifetime, Problem, StepContext};
use flow_nccl::{Collective, Launch};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::benchmark_params::Benchmark;
use super::nccl_run::Carrier;
use crate::kubernetes::domain;
use crate::runtime::Setting;
use crate::seam::KubernetesOptions;
use crate::slurm::SlurmOptions;
use crate::{Node, Site};

/// How to run nccl-tests on a few large sizes.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trial {
    /// The runtime's variant. `nvls` tests NVLink inside each clique. Default: the network.
    variant: Option<String>,
    /// The operation. Default: `all_gather`, in which NVLink cannot hide a weak NIC.
    collective: Option<Collective>,
    /// The largest message. Default: `16G`.
    max_bytes: Option<Setting>,
    /// How often each size is timed. Default: 5.
    iterations: Option<NonZeroU32>,
    /// More environment for the ranks.
    env: IndexMap<String, Setting>,
    /// An image to use in place of the runtime's. On Slurm, it asks for a container.
    image: Option<String>,
    /// How long a run may print nothing before it counts as hung. Default: 2m.
    stall: Option<Duration>,
    /// On Kubernetes, what carries the job.
    workload: Carrier,
    /// Settings that only Slurm reads.
    slurm: SlurmOptions,
}

impl Trial {
    /// Refuses settings that the schema cannot.
    pub fn validate(&self) -> Result<(), Invalid> {
        self.benchmark(&[]).validate()
    }

    /// Whether it tests NVLink between nodes, and not the network.
    pub fn is_nvls(&self) -> bool {
        self.benchmark(&[]).is_nvls()
    }

    fn benchmark<'a>(&'a self, nodes: &'a [Node]) -> Benchmark<'a> {
        Benchmark {
            nodes,
            leave_out: &[],
            variant: self
                .variant
                .as_deref()
                .filter(|variant| !variant.is_empty()),
            collective: self.collective.unwrap_or(Collective::AllGather),
            min_bytes: "1M".to_owned(),
            max_bytes: self
                .max_bytes
                .as_ref()
                .map_or_else(|| "16G".to_owned(), ToString::to_string),
            iterations: self.iterations.map_or(5, NonZeroU32::get),
            env: &self.env,
            image: self.image.as_deref().filter(|image| !image.is_empty()),
            stall: self.stall.unwrap_or(Duration::from_secs(120)).0,
            defer_verdict: true,
        }
    }
}

impl Site {
    /// Makes what all of a step's trials share: on Kubernetes, the ComputeDomain that NVLink needs.
    pub async fn prepare_trials(
        &self,
        trial: &Trial,
        context: &StepContext,
    ) -> Result<(), Problem> {
        if let Some(cluster) = self.domain_host(trial.is_nvls()) {
            domain::create(cluster, context, Lifetime::Step).await?;
        }
        Ok(())
    }

    /// Runs a trial on nodes of one type. No two runs of a step may share an `index`.
    pub async fn run_trial(
        &self,
        trial: &Trial,
        nodes: &[Node],
        index: usize,
        context: &StepContext,
    ) -> Result<Launch, Problem> {
        let kubernetes = KubernetesOptions {
            workload: trial.workload.into(),
            claim: self
                .domain_host(trial.is_nvls())
                .map(|cluster| domain::name(&cluster.stamp(&context.identity()))),
            vacate: true,
        };
        let mut jobs =
            trial
                .benchmark(nodes)
                .jobs(self, context.files(), &kubernetes, &trial.slurm)?;
        // A run without some of the nodes would clear those too.
        if let Some(fault) = jobs.faults.pop() {
            return Err(fault);
        }
        let mut job = jobs.launched.swap_remove(0);
        job.index = index;
        self.cluster()?.run_mpi(&job, context).await
    }
}
