//! What a step that checks nodes one by one has to say about itself.

use std::marker::PhantomData;
use std::rc::Rc;

use flow_cluster::{ImageChoice, Requirement, Site, Task, Work};
use flow_engine::{
    Files, Invalid, Load, NodeVerdicts, Outcome, Plan, PlanContext, PlannedOutputs, Problem,
    Requirements, StepContext, StepType,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// A step that runs commands on each of its nodes. It is implemented by the step's parameters, and
/// [`NodeStep`] makes a [`StepType`] of it. Items that are not explained here mean what they do there.
pub trait NodeCheck: DeserializeOwned + JsonSchema + 'static {
    /// The name after `uses`.
    const NAME: &'static str;
    /// The load that it puts on its nodes.
    const TAKES: Load;
    /// Pairs of a parameter of later steps and the output that is its default.
    const PROVIDES: &'static [(&'static str, &'static str)] = &[];
    /// Keys in which `${{ }}` is refused, each with the hint to give.
    const LITERAL: &'static [(&'static str, &'static str)] = &[];

    /// What later steps can read.
    type Outputs: Serialize + JsonSchema;

    /// The load, for a step whose parameters decide it.
    fn load(_with: &Value) -> Load {
        Self::TAKES
    }

    /// Whether `node` belongs among its default nodes, given that the node can take the load.
    fn wants(_with: &Value, _node: &str, _roster: &NodeVerdicts) -> bool {
        true
    }

    /// Every image that its tasks may run in, given `with` as the workflow wrote it.
    fn images(with: &Value) -> Vec<ImageChoice>;

    /// Refuses parameters that the schema cannot. It must not depend on the list of nodes.
    fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }

    /// What it would do on healthy nodes.
    fn plan(&self, site: &Site, files: &Files) -> Result<NodePlan<'_, Self::Outputs>, Problem>;

    /// Does the work.
    fn run(
        &self,
        site: &Site,
        context: &StepContext,
    ) -> impl Future<Output = Result<Outcome<Self::Outputs>, Problem>>;
}

/// What a [`NodeCheck`] would do.
pub struct NodePlan<'a, O> {
    /// The tasks that it would run, each with its commands for every node.
    pub tasks: Vec<(Task, Vec<Work<'a>>)>,
    /// What it would check, as lines of the plan.
    pub actions: Vec<String>,
    /// Its outputs if every node passed. Later steps are planned with these.
    pub outputs: O,
}

/// The step type of a [`NodeCheck`].
pub struct NodeStep<C> {
    site: Rc<Site>,
    check: PhantomData<C>,
}

impl<C> NodeStep<C> {
    /// A step type that reaches its nodes through `site`.
    pub fn new(site: &Rc<Site>) -> Self {
        Self {
            site: Rc::clone(site),
            check: PhantomData,
        }
    }
}

impl<C: NodeCheck> StepType for NodeStep<C> {
    const NAME: &'static str = C::NAME;
    const LITERAL: &'static [(&'static str, &'static str)] = C::LITERAL;
    const VALIDATES_EARLY: bool = true;
    const TAKES: Option<Load> = Some(C::TAKES);
    const PROVIDES: &'static [(&'static str, &'static str)] = C::PROVIDES;
    type Params = C;
    type Outputs = C::Outputs;

    fn load(&self, with: &Value) -> Option<Load> {
        Some(C::load(with))
    }

    fn wants(&self, with: &Value, node: &str, roster: &NodeVerdicts) -> bool {
        C::wants(with, node, roster)
    }

    fn requirements(&self, with: &Value, _: &Files) -> Requirements {
        Requirement::tasks(C::images(with))
    }

    fn validate(&self, check: &C, _: &Files) -> Result<(), Invalid> {
        check.validate()
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.site.require_cluster()
    }

    fn plan(&self, check: C, context: &PlanContext<'_>) -> Result<Plan<C::Outputs>, Problem> {
        let planned = check.plan(&self.site, context.files())?;
        let (mut actions, mut manifests) = (Vec::new(), Vec::new());
        for (task, work) in &planned.tasks {
            let plan = self.site.plan_task(task, work, context)?;
            actions.extend(plan.actions);
            manifests.extend(plan.manifests);
        }
        actions.extend(planned.actions);
        Ok(Plan {
            actions,
            manifests,
            outputs: PlannedOutputs::Placeholder(planned.outputs),
        })
    }

    async fn run(&self, check: C, context: &StepContext) -> Result<Outcome<C::Outputs>, Problem> {
        check.run(&self.site, context).await
    }
}

/// Reads an optional parameter for which 0 or `""` also means that it is not set. Use it with
/// `#[serde(default, deserialize_with = "none_if_blank")]`.
pub fn none_if_blank<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default + PartialEq,
{
    Ok(Option::<T>::deserialize(deserializer)?.filter(|value| *value != T::default()))
}
