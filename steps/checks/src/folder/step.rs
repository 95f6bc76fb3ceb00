//! The step that `uses: site.scratch` names, and how the engine finds it.

use std::rc::Rc;

use flow_cluster::{Node, Requirement, Site};
use flow_engine::{
    Diagnostic, Diagnostics, Files, FoundStep, Invalid, Load, Outcome, Plan, PlanContext, Problem,
    Requirements, StepContext, StepFinder, StepType, inline_schema,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::catalog::CheckFolders;
use super::definition::CheckFolder;
use super::outcome::Outputs;
use super::params::Settings;
use super::run::{self, Chosen};

pub(super) struct Finder {
    pub(super) folders: Rc<CheckFolders>,
    pub(super) site: Rc<Site>,
}

impl StepFinder for Finder {
    fn find(&self, name: &str, files: &Files) -> Result<Option<FoundStep>, Diagnostics> {
        Ok(self.folders.find(name, files)?.map(|check| {
            let with = check.complete_schema(inline_schema::<Params>());
            let site = Rc::clone(&self.site);
            FoundStep::new(RunCheck { check, site }, name, with)
        }))
    }

    fn names(&self, files: &Files) -> Vec<String> {
        CheckFolders::names(files).into_iter().collect()
    }

    fn store(&self) -> Value {
        self.folders.store()
    }

    fn restore(&self, stored: &Value) -> Result<(), Diagnostic> {
        self.folders.restore(stored)
    }
}

struct RunCheck {
    check: Rc<CheckFolder>,
    site: Rc<Site>,
}

#[derive(Deserialize, JsonSchema)]
struct Params {
    /// The nodes. By default, those in `outputs.selected` of an earlier `cluster.nodes`. A check
    /// that asks for GPUs leaves out the nodes that have a bad one.
    nodes: Vec<Node>,
    #[serde(flatten)]
    settings: Settings,
}

impl RunCheck {
    fn chosen(&self, settings: Settings) -> [Chosen; 1] {
        let check = Rc::clone(&self.check);
        [Chosen { check, settings }]
    }
}

impl StepType for RunCheck {
    /// Each check goes by the name in its file.
    const NAME: &'static str = "check";
    const VALIDATES_EARLY: bool = true;
    const TAKES: Option<Load> = Some(Load::Inspection);
    type Params = Params;
    type Outputs = Outputs;

    fn load(&self, _: &Value) -> Option<Load> {
        Some(self.check.load_on_nodes())
    }

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        params.settings.validate(&self.check)
    }

    fn requirements(&self, _: &Value, _: &Files) -> Requirements {
        Requirement::tasks([self.check.image()])
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.site.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        run::plan(
            &self.site,
            &self.chosen(params.settings),
            &params.nodes,
            context,
        )
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        run::run(
            &self.site,
            &self.chosen(params.settings),
            &params.nodes,
            context,
        )
        .await
    }
}
