//! `checks.run`: the step through which a shipped playbook runs a site's own checks.

use std::collections::HashMap;
use std::rc::Rc;

use flow_cluster::{ImageChoice, Node, Requirement, Site};
use flow_engine::{
    Files, Invalid, Load, Outcome, Plan, PlanContext, Problem, Requirements, StepContext, StepType,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::catalog::CheckFolders;
use super::outcome::Outputs;
use super::run::{self, Chosen};

pub(super) struct RunChecks {
    pub(super) folders: Rc<CheckFolders>,
    pub(super) site: Rc<Site>,
}

/// Runs check folders by name, one after the other.
///
/// Use it where the list of checks is an input. A check that asks for GPUs leaves out the nodes on
/// which an earlier step or check found a bad GPU, and the other checks still run there.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Params {
    /// The nodes. By default, the `outputs.selected` of an earlier `cluster.nodes`.
    nodes: Vec<Node>,
    /// The checks. Each is a name such as `site.scratch`, or a map of `uses` and `with`.
    checks: Vec<Entry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Entry {
    Name(String),
    Call(Call),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Call {
    /// The check's name.
    uses: String,
    /// Its parameters and `thresholds`.
    #[serde(default)]
    with: Map<String, Value>,
}

impl RunChecks {
    fn chosen(&self, entries: &[Entry], files: &Files) -> Result<Vec<Chosen>, Invalid> {
        let no_settings = Map::new();
        let mut owners = HashMap::new();
        let mut all = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let key = format!("checks.{index}");
            let (name, with) = match entry {
                Entry::Name(name) => (name, &no_settings),
                Entry::Call(call) => (&call.uses, &call.with),
            };
            let check = (self.folders.require(name, files))
                .map_err(|mistakes| Invalid::new(&key, mistakes.to_string()))?;
            // A measurement is known by its step and its metric, and these checks share a step.
            for (metric, _) in check.metrics() {
                if let Some(other) = owners.insert(metric.clone(), name) {
                    let message =
                        format!("{other} and {name} both have a metric called `{metric}`");
                    return Err(Invalid::new(&key, message).with_hint(
                        "rename one of the metrics, or give each check a step of its own",
                    ));
                }
            }
            let settings = (check.settings(with))
                .map_err(|invalid| invalid.about(name).under(&format!("{key}.with")))?;
            all.push(Chosen { check, settings });
        }
        Ok(all)
    }
}

impl StepType for RunChecks {
    const NAME: &'static str = "checks.run";
    const VALIDATES_EARLY: bool = true;
    const TAKES: Option<Load> = Some(Load::Inspection);
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, files: &Files) -> Result<(), Invalid> {
        self.chosen(&params.checks, files).map(drop)
    }

    fn requirements(&self, with: &Value, files: &Files) -> Requirements {
        let entries = Vec::<Entry>::deserialize(&with["checks"]).ok();
        match entries.and_then(|entries| self.chosen(&entries, files).ok()) {
            Some(checks) => Requirement::tasks(checks.iter().map(|chosen| chosen.check.image())),
            // The list is an expression that only a run can work out, and so are its images.
            None => Requirement::tasks([ImageChoice::new("probe").unless_given(&with["checks"])]),
        }
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.site.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let checks = self.chosen(&params.checks, context.files())?;
        run::plan(&self.site, &checks, &params.nodes, context)
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let checks = self.chosen(&params.checks, context.files())?;
        if checks.is_empty() {
            return Err(Problem::unsupported("no_checks", "`checks` names no check"));
        }
        run::run(&self.site, &checks, &params.nodes, context).await
    }
}
