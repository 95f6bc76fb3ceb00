//! `k8s.compute_domain`: lets later steps use NVLink between nodes.

use std::rc::Rc;

use flow_cluster::Site;
use flow_engine::{
    Files, Lifetime, Outcome, Plan, PlanContext, PlannedOutputs, Problem, Requirements,
    StepContext, StepType,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::rights::Creates;
use crate::{Kubernetes, domain};

pub(crate) struct ComputeDomain(pub(crate) Rc<Site>);

/// Creates a ComputeDomain of NVIDIA's DRA driver, and waits for its ResourceClaimTemplate. It is
/// removed when the step's group ends.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {}

/// What was made.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    /// The ResourceClaimTemplate that gives a pod an IMEX channel, for the `claim` of `k8s.trainjob`.
    claim_template: String,
}

impl StepType for ComputeDomain {
    const NAME: &'static str = "k8s.compute_domain";
    type Params = Params;
    type Outputs = Outputs;

    fn requirements(&self, _: &Value, _: &Files) -> Requirements {
        Requirements::of(Creates::ComputeDomain)
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, Params {}: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let marks = Kubernetes::of(&self.0)?.marks(context);
        Ok(Plan {
            actions: vec![
                "create a ComputeDomain, and wait for its ResourceClaimTemplate".to_owned(),
            ],
            manifests: vec![
                marks.anchor_manifest(context.files())?,
                domain::manifest(&marks),
            ],
            outputs: PlannedOutputs::Placeholder(Outputs {
                claim_template: domain::name(&marks),
            }),
        })
    }

    async fn run(
        &self,
        Params {}: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let claim_template =
            domain::create(Kubernetes::of(&self.0)?, context, Lifetime::Group).await?;
        let message = format!("the claim template {claim_template} is ready");
        Ok(Outcome::pass(Outputs { claim_template }, message))
    }
}
