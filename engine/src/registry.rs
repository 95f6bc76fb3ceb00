//! The step types and removers that a `flow` knows, with their types erased.

mod found;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde::Serialize;
use serde_json::Value;

pub use self::found::{FoundStep, StepFinder};
use crate::document::segments;
use crate::run::NODES;
use crate::shape::{Mismatch, Type, schema_of};
use crate::{
    Files, Invalid, Kept, Load, NodeVerdicts, Outcome, Plan, PlanContext, Problem, Remover,
    Requirements, StepContext, StepType,
};

/// Step types by name, and removers by kind.
pub struct Registry {
    steps: BTreeMap<&'static str, Rc<dyn Action>>,
    removers: BTreeMap<&'static str, Box<dyn AnyRemover>>,
    pub(crate) annotators: Vec<crate::Annotator>,
    finder: Option<Box<dyn StepFinder>>,
}

/// A step type's manual page, as schemas.
#[derive(Debug, Serialize)]
pub struct StepSchema {
    /// The name after `uses`.
    pub name: String,
    /// The JSON Schema of `with`; its description is the step's.
    pub with: Value,
    /// The JSON Schema of the outputs.
    pub outputs: Value,
}

impl Default for Registry {
    /// Knows `exec` alone.
    fn default() -> Self {
        let mut registry = Self {
            steps: BTreeMap::new(),
            removers: BTreeMap::new(),
            annotators: Vec::new(),
            finder: None,
        };
        crate::exec::register(&mut registry);
        registry
    }
}

impl Registry {
    /// Adds a step type.
    pub fn add<S: StepType>(&mut self, step: S) {
        let typed = Typed::new(step, S::NAME, None);
        self.steps.insert(S::NAME, Rc::new(typed));
    }

    /// Adds the remover of a kind of resource.
    pub fn add_remover<R: Remover>(&mut self, remover: R) {
        self.removers.insert(R::KIND, Box::new(remover));
    }

    /// Adds a source of remarks on the findings of a run that has ended.
    pub fn add_annotator(&mut self, annotator: crate::Annotator) {
        self.annotators.push(annotator);
    }

    /// Every built-in step type, by name.
    pub fn schemas(&self) -> Vec<StepSchema> {
        self.steps.values().map(|step| step.schema()).collect()
    }

    /// Whether the step type of this name tests nodes against each other, and so needs peers.
    pub fn needs_peers(&self, name: &str) -> bool {
        let load = self
            .steps
            .get(name)
            .and_then(|step| step.takes(&Value::Null));
        matches!(load, Some(Load::Network | Load::Job))
    }

    /// The step types that are built in.
    pub(crate) fn actions(&self) -> impl Iterator<Item = &Rc<dyn Action>> {
        self.steps.values()
    }

    pub(crate) fn remover(&self, kind: &str) -> Result<&dyn AnyRemover, String> {
        let remover = self.removers.get(kind).map(Box::as_ref);
        remover
            .ok_or_else(|| format!("this version of flow does not know resources of kind `{kind}`"))
    }
}

/// A [`StepType`] that takes and gives JSON.
pub(crate) trait Action {
    fn name(&self) -> &str;
    fn literal(&self) -> &'static [(&'static str, &'static str)];
    fn validates_early(&self) -> bool;
    fn measures_nodes(&self) -> bool;
    /// The load that it puts on nodes, if they default from the roster. Whether they do is the same
    /// for every `with`, null included.
    fn takes(&self, with: &Value) -> Option<Load>;
    fn wants(&self, with: &Value, node: &str, roster: &NodeVerdicts) -> bool;
    fn provides(&self) -> &'static [(&'static str, &'static str)];
    fn without_default(&self) -> &'static [&'static str] {
        &[]
    }
    /// Whether it has a parameter of this name that an earlier step may provide.
    fn has_parameter(&self, name: &str) -> bool {
        matches!(self.params(), Type::Record(params) if params.fields.contains_key(name))
            && !self.without_default().contains(&name)
    }
    fn requirements(&self, with: &Value, files: &Files) -> Requirements;
    fn schema(&self) -> StepSchema;
    fn params(&self) -> &Type;
    fn outputs(&self) -> &Type;
    fn validate(&self, with: &Value, files: &Files) -> Result<(), Invalid>;
    fn prepare(&self) -> LocalBoxFuture<'_, Result<(), Problem>>;
    fn plan(&self, with: &Value, context: &PlanContext<'_>) -> Result<Plan<Value>, Problem>;
    fn run<'a>(
        &'a self,
        with: &'a Value,
        context: &'a StepContext,
    ) -> LocalBoxFuture<'a, Result<Outcome<Value>, Problem>>;
}

/// Types are derived on first use, so a workflow pays only for the steps that it names.
struct Typed<S> {
    step: S,
    name: String,
    /// The schema of `with`, if that is not derived from `S::Params`.
    own_schema: Option<Value>,
    params: OnceCell<Type>,
    outputs: OnceCell<Type>,
}

impl<S: StepType> Typed<S> {
    fn new(step: S, name: &str, own_schema: Option<Value>) -> Self {
        Self {
            step,
            name: name.to_owned(),
            own_schema,
            params: OnceCell::new(),
            outputs: OnceCell::new(),
        }
    }

    /// The schema of `with`. `nodes` is optional where it defaults from the roster.
    fn with_schema(&self) -> Value {
        let mut with = (self.own_schema.clone()).unwrap_or_else(schema_of::<S::Params>);
        if let Some(Value::Array(required)) = with.get_mut("required") {
            required.retain(|key| S::TAKES.is_none() || key != NODES);
        }
        with
    }

    fn read(&self, with: &Value, files: &Files) -> Result<S::Params, Invalid> {
        if let Some(mismatch) = self.params().first_mismatch(with) {
            return Err(mismatch.into());
        }
        let params = serde_path_to_error::deserialize(with).map_err(|error| Invalid {
            path: segments(error.path()),
            message: error.into_inner().to_string(),
            hint: None,
        })?;
        self.step.validate(&params, files)?;
        Ok(params)
    }
}

impl<S: StepType> Action for Typed<S> {
    fn name(&self) -> &str {
        &self.name
    }

    fn literal(&self) -> &'static [(&'static str, &'static str)] {
        S::LITERAL
    }

    fn validates_early(&self) -> bool {
        S::VALIDATES_EARLY
    }

    fn measures_nodes(&self) -> bool {
        let Type::Record(params) = self.params() else {
            return false;
        };
        let nodes = params.field(NODES);
        S::MEASURES_NODES
            && matches!(nodes, Some(Type::List(node)) if matches!(**node, Type::Record(_)))
    }

    fn takes(&self, with: &Value) -> Option<Load> {
        self.step.load(with)
    }

    fn wants(&self, with: &Value, node: &str, roster: &NodeVerdicts) -> bool {
        self.step.wants(with, node, roster)
    }

    fn provides(&self) -> &'static [(&'static str, &'static str)] {
        S::PROVIDES
    }

    fn without_default(&self) -> &'static [&'static str] {
        S::WITHOUT_DEFAULT
    }

    fn requirements(&self, with: &Value, files: &Files) -> Requirements {
        self.step.requirements(with, files)
    }

    fn schema(&self) -> StepSchema {
        StepSchema {
            name: self.name.clone(),
            with: self.with_schema(),
            outputs: schema_of::<S::Outputs>(),
        }
    }

    fn params(&self) -> &Type {
        self.params
            .get_or_init(|| Type::from_schema(&self.with_schema()))
    }

    fn outputs(&self) -> &Type {
        self.outputs.get_or_init(Type::of::<S::Outputs>)
    }

    fn validate(&self, with: &Value, files: &Files) -> Result<(), Invalid> {
        self.read(with, files).map(drop)
    }

    fn prepare(&self) -> LocalBoxFuture<'_, Result<(), Problem>> {
        self.step.prepare().boxed_local()
    }

    fn plan(&self, with: &Value, context: &PlanContext<'_>) -> Result<Plan<Value>, Problem> {
        let Plan {
            actions,
            manifests,
            outputs,
        } = self.step.plan(self.read(with, context.files)?, context)?;
        Ok(Plan {
            actions,
            manifests,
            outputs: outputs.map(|outputs| serde_json::to_value(outputs).unwrap_or_default()),
        })
    }

    fn run<'a>(
        &'a self,
        with: &'a Value,
        context: &'a StepContext,
    ) -> LocalBoxFuture<'a, Result<Outcome<Value>, Problem>> {
        Box::pin(async move {
            let params = self.read(with, context.files())?;
            let outcome = self.step.run(params, context).await?;
            let outputs = serde_json::to_value(&outcome.outputs).map_err(|error| {
                Problem::error(
                    "internal",
                    format!("the outputs of {} are not JSON: {error}", self.name),
                )
            })?;
            Ok(outcome.with_outputs(outputs))
        })
    }
}

impl From<Mismatch> for Invalid {
    fn from(
        Mismatch {
            path,
            message,
            hint,
            ..
        }: Mismatch,
    ) -> Self {
        Self {
            path,
            message,
            hint,
        }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        let key = ["with".to_owned()]
            .into_iter()
            .chain(invalid.path)
            .collect::<Vec<_>>()
            .join(".");
        Self {
            fix: invalid.hint,
            ..Self::error("invalid_parameter", format!("`{key}`: {}", invalid.message))
        }
    }
}

/// A [`Remover`] that takes the resource as the journal holds it.
pub(crate) trait AnyRemover {
    fn deadline(&self) -> Duration;
    fn reattaches(&self) -> bool;
    fn is_local(&self) -> bool;
    fn remove<'a>(&'a self, resource: &'a Value) -> LocalBoxFuture<'a, Result<(), String>>;
    fn keep<'a>(&'a self, resource: &'a Value) -> LocalBoxFuture<'a, Result<Kept, String>>;
    fn exists<'a>(&'a self, resource: &'a Value) -> LocalBoxFuture<'a, Result<bool, String>>;
    fn taken<'a>(
        &'a self,
        resource: &'a Value,
    ) -> LocalBoxFuture<'a, Result<Option<Problem>, String>>;
}

impl<R: Remover> AnyRemover for R {
    fn deadline(&self) -> Duration {
        R::DEADLINE
    }

    fn reattaches(&self) -> bool {
        R::REATTACH
    }

    fn is_local(&self) -> bool {
        R::LOCAL
    }

    fn remove<'a>(&'a self, resource: &'a Value) -> LocalBoxFuture<'a, Result<(), String>> {
        Box::pin(async move { Remover::remove(self, &recorded::<R>(resource)?).await })
    }

    fn keep<'a>(&'a self, resource: &'a Value) -> LocalBoxFuture<'a, Result<Kept, String>> {
        Box::pin(async move { Remover::keep(self, &recorded::<R>(resource)?).await })
    }

    fn exists<'a>(&'a self, resource: &'a Value) -> LocalBoxFuture<'a, Result<bool, String>> {
        Box::pin(async move { Remover::exists(self, &recorded::<R>(resource)?).await })
    }

    fn taken<'a>(
        &'a self,
        resource: &'a Value,
    ) -> LocalBoxFuture<'a, Result<Option<Problem>, String>> {
        Box::pin(async move { Ok(Remover::taken(self, &recorded::<R>(resource)?).await) })
    }
}

fn recorded<R: Remover>(resource: &Value) -> Result<R::Resource, String> {
    serde::Deserialize::deserialize(resource)
        .map_err(|error| format!("its record cannot be read: {error}"))
}
