//! What a step type is: typed parameters, typed outputs, a pure plan and an async run.

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{Files, Load, NodeVerdicts, Outcome, Problem, Requirements, StepContext};

/// A kind of action that workflows name with `uses`. A value of it holds the services it needs.
pub trait StepType: 'static {
    /// The name after `uses`.
    const NAME: &'static str;

    /// Keys of `with` in which `${{ }}` is refused, each with the hint to give.
    const LITERAL: &'static [(&'static str, &'static str)] = &[];

    /// Whether `validate` may be called with empty lists and maps in place of those that only a run
    /// can tell, such as nodes. A mistake in another key then refuses the run before it starts.
    const VALIDATES_EARLY: bool = false;

    /// Whether it measures the nodes of its parameter `nodes`, if it has such a list. A node is
    /// tested only if every step that was to measure it did, so a step that only sorts or looks up
    /// nodes says `false`.
    const MEASURES_NODES: bool = true;

    /// The load that it puts on its `nodes`. With this, a workflow may leave `nodes` out, and the
    /// step gets the chosen nodes that can take that load. Any other parameter for which an earlier
    /// step [provides](Self::PROVIDES) a value gets that by default.
    const TAKES: Option<Load> = None;

    /// Pairs of a parameter of later steps and the output of this one that is its default, such as
    /// `("nodes", "selected")`.
    const PROVIDES: &'static [(&'static str, &'static str)] = &[];

    /// The keys of `with`. The doc comments of this type and its fields are the step's manual.
    type Params: DeserializeOwned + JsonSchema;

    /// What later steps can read.
    type Outputs: Serialize + JsonSchema;

    /// Its parameters that get no default from earlier steps, although one of that name is provided.
    const WITHOUT_DEFAULT: &'static [&'static str] = &[];

    /// The load, for a type whose parameters decide it. `with` is as the workflow wrote it, before
    /// it is checked. This must be `Some` exactly if [`Self::TAKES`] is.
    fn load(&self, _with: &Value) -> Option<Load> {
        Self::TAKES
    }

    /// Whether `node` belongs among its default `nodes`, given that the node can take the load.
    fn wants(&self, _with: &Value, _node: &str, _roster: &NodeVerdicts) -> bool {
        true
    }

    /// Declares the rights and images that it needs, for `flow rbac` and `flow images`. In `with`,
    /// a value that only a run can work out stands as it was written, such as `"${{ item }}"`.
    fn requirements(&self, _with: &Value, _files: &Files) -> Requirements {
        Requirements::default()
    }

    /// Refuses parameters that the schema cannot. It is called before the run starts wherever
    /// they are known by then, and always before `plan` and `run`.
    fn validate(&self, _params: &Self::Params, _files: &Files) -> Result<(), Invalid> {
        Ok(())
    }

    /// Called once, before a run that will use this type. A problem refuses the run (exit 2).
    fn prepare(&self) -> impl Future<Output = Result<(), Problem>> {
        async { Ok(()) }
    }

    /// Says what `run` would do, touching nothing. The same input must give the same bytes.
    fn plan(
        &self,
        params: Self::Params,
        context: &PlanContext<'_>,
    ) -> Result<Plan<Self::Outputs>, Problem>;

    /// Does the work. On a timeout or Ctrl-C the future is dropped, so whatever must be undone
    /// goes through [`StepContext::own`] first. An `Err` is an end without outputs.
    fn run(
        &self,
        params: Self::Params,
        context: &StepContext,
    ) -> impl Future<Output = Result<Outcome<Self::Outputs>, Problem>>;
}

/// A parameter that a step type refuses.
#[derive(Clone, Debug)]
pub struct Invalid {
    pub(crate) path: Vec<String>,
    pub(crate) message: String,
    pub(crate) hint: Option<String>,
}

impl Invalid {
    /// `key` is the key of `with` at fault, with dots for deeper ones, or empty for the whole.
    pub fn new(key: &str, message: impl Into<String>) -> Self {
        Self {
            path: key.split_terminator('.').map(str::to_owned).collect(),
            message: message.into(),
            hint: None,
        }
    }

    /// Says what to try.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

/// What a step would do.
#[derive(Clone, Debug)]
pub struct Plan<O> {
    /// One line for each thing that it would do.
    pub actions: Vec<String>,
    /// The objects that it would create.
    pub manifests: Vec<Value>,
    /// Its outputs, as far as they can be told.
    pub outputs: PlannedOutputs<O>,
}

impl<O> Plan<O> {
    /// A plan of one action, with no manifests, whose outputs only a run can tell.
    pub fn action(action: impl Into<String>) -> Self {
        Self {
            actions: vec![action.into()],
            manifests: Vec::new(),
            outputs: PlannedOutputs::Unknown,
        }
    }
}

/// What a plan knows of a value.
#[derive(Clone, Debug)]
pub enum PlannedOutputs<O> {
    /// Only a run can tell.
    Unknown,
    /// A stand-in such as `<node-0>`: later steps can render manifests from it, but no condition
    /// or `for_each` is decided by it.
    Placeholder(O),
    /// The value that a run would give.
    Known(O),
}

impl<O> PlannedOutputs<O> {
    pub(crate) fn map<T>(self, convert: impl FnOnce(O) -> T) -> PlannedOutputs<T> {
        match self {
            Self::Unknown => PlannedOutputs::Unknown,
            Self::Placeholder(value) => PlannedOutputs::Placeholder(convert(value)),
            Self::Known(value) => PlannedOutputs::Known(convert(value)),
        }
    }
}

/// What a step may know while it plans. A [`StepContext`] offers the same with the real values.
#[derive(Clone, Copy, Debug)]
pub struct PlanContext<'a> {
    pub(crate) run_id: &'a str,
    pub(crate) path: &'a str,
    pub(crate) key: &'a str,
    pub(crate) files: &'a Files,
}

impl<'a> PlanContext<'a> {
    /// The run's id: 20 digits, lower-case letters and hyphens. In a plan it is `plan`.
    pub fn run_id(&self) -> &'a str {
        self.run_id
    }

    /// The step's path, such as `net/launch`.
    pub fn path(&self) -> &'a str {
        self.path
    }

    /// Ten hex digits for naming things. They differ for each step, item, round and attempt of a
    /// run, and are the same again when that run is resumed.
    pub fn token(&self) -> String {
        token(self.key)
    }

    /// The files beside the workflow that holds this step, then the embedded ones.
    pub fn files(&self) -> &'a Files {
        self.files
    }
}

pub(crate) fn token(key: &str) -> String {
    format!("{:.10x}", Sha256::digest(key))
}
