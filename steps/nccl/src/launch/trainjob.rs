//! `k8s.trainjob`: runs nccl-tests as a TrainJob.

use std::rc::Rc;

use flow_cluster::{
    Claim, GivenImage, KubernetesOptions, Requirement, Site, SlurmOptions, Workload,
};
use flow_engine::{
    Files, Invalid, Load, Outcome, Plan, PlanContext, Problem, Requirements, StepContext, StepType,
};
use serde_json::Value;

use super::benchmark::Outputs;
use super::benchmark_jobs::Jobs;
use super::benchmark_params::{Benchmark, benchmark_params};

pub(crate) struct TrainJob(pub(crate) Rc<Site>);

benchmark_params! {
    /// Runs nccl-tests as a Kubeflow TrainJob, with one rank for each GPU, and stores the
    /// launcher's log. The pods come from the runtime for the nodes' accelerator and service.
    struct Params {
        /// The `claim_template` of a `k8s.compute_domain` step, which NVLink between nodes needs.
        claim: Option<String>,
    }
}

impl TrainJob {
    fn jobs(&self, params: &Params, benchmark: &Benchmark, files: &Files) -> Result<Jobs, Problem> {
        let cluster = self.0.capabilities();
        if !cluster.train_jobs {
            return Err(cluster.not_kubernetes());
        }
        let claim = params.claim.clone().filter(|claim| !claim.is_empty());
        let options = KubernetesOptions {
            workload: Some(Workload::TrainJob),
            claim: claim.map_or(Claim::None, Claim::Template),
            vacate: false,
        };
        benchmark.jobs(&self.0, files, &options, &SlurmOptions::default())
    }
}

impl StepType for TrainJob {
    const NAME: &'static str = "k8s.trainjob";
    const VALIDATES_EARLY: bool = true;
    const TAKES: Option<Load> = Some(Load::Job);
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        params.benchmark().validate()
    }

    fn requirements(&self, with: &Value, _: &Files) -> Requirements {
        Requirements::of(Requirement::Jobs {
            workload: Some(Workload::TrainJob),
            prepares_nvlink: false,
            image: GivenImage::of(&with["image"]),
        })
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let cluster = self.0.cluster();
        self.jobs(&params, &params.benchmark(), context.files())?
            .plan(cluster, context)
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let cluster = self.0.cluster();
        let benchmark = params.benchmark().in_run(context);
        let jobs = self.jobs(&params, &benchmark, context.files())?;
        Ok(benchmark.run(cluster, jobs, context).await)
    }
}
