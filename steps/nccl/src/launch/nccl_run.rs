//! `nccl.run`: runs nccl-tests on whatever the run targets.

use std::rc::Rc;

use flow_engine::{
    Files, Invalid, Lifetime, Outcome, Plan, PlanContext, Problem, StepContext, StepType,
};

use super::benchmark::Outputs;
use super::benchmark_jobs::Jobs;
use super::benchmark_params::benchmark_params;
use crate::Site;
use crate::kubernetes::{Kubernetes, domain};
use crate::seam::{KubernetesOptions, Workload};
use crate::slurm::SlurmOptions;

pub(crate) struct NcclRun(pub(crate) Rc<Site>);

benchmark_params! {
    /// Runs nccl-tests with one rank for each GPU, and stores its log: as a TrainJob, as a plain
    /// Indexed Job where Trainer is not installed, or with `srun` on Slurm. On Kubernetes the
    /// variant `nvls` makes its own ComputeDomain.
    struct Params {
        /// On Kubernetes, what carries the job.
        #[serde(default)]
        workload: Carrier,
        /// Settings that only Slurm reads.
        #[serde(default)]
        slurm: SlurmOptions,
    }
}

#[derive(Clone, Copy, Debug, Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Carrier {
    /// A TrainJob if Kubeflow Trainer is installed, and else a plain Job.
    #[default]
    Auto,
    /// A TrainJob.
    TrainJob,
    /// A plain Indexed Job.
    Job,
}

impl From<Carrier> for Option<Workload> {
    fn from(carrier: Carrier) -> Self {
        match carrier {
            Carrier::Auto => None,
            Carrier::TrainJob => Some(Workload::TrainJob),
            Carrier::Job => Some(Workload::Job),
        }
    }
}

impl Site {
    /// The cluster in which a job needs a ComputeDomain, if it does.
    pub(super) fn domain_host(&self, is_nvls: bool) -> Option<&Kubernetes> {
        self.kubernetes().ok().filter(|_| is_nvls)
    }
}

impl NcclRun {
    fn domain_host(&self, params: &Params) -> Option<&Kubernetes> {
        self.0.domain_host(params.benchmark().is_nvls())
    }

    fn jobs(&self, params: &Params, context: &PlanContext<'_>) -> Result<Jobs, Problem> {
        let claim = self
            .domain_host(params)
            .map(|cluster| domain::name(&cluster.stamp(context)));
        let workload = params.workload.into();
        params.benchmark().jobs(
            &self.0,
            context.files(),
            &KubernetesOptions {
                workload,
                claim,
                vacate: false,
            },
            &params.slurm,
        )
    }
}

impl StepType for NcclRun {
    const NAME: &'static str = "nccl.run";
    const VALIDATES_EARLY: bool = true;
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        params.benchmark().validate()
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let mut plan = self
            .jobs(&params, context)?
            .plan(self.0.cluster()?, context)?;
        if let Some(cluster) = self.domain_host(&params) {
            // After the anchor, which owns it.
            plan.manifests.insert(
                plan.manifests.len().min(1),
                domain::manifest(&cluster.stamp(context)),
            );
        }
        Ok(plan)
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let jobs = self.jobs(&params, &context.identity())?;
        if let Some(cluster) = self.domain_host(&params) {
            domain::create(cluster, context, Lifetime::Step).await?;
        }
        Ok(params
            .benchmark()
            .run(self.0.cluster()?, jobs, context)
            .await)
    }
}
