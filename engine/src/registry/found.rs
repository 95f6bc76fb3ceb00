//! Step types that are not built in, but described by files that a workflow can reach.

use std::rc::Rc;

use serde_json::Value;

use super::{Action, Registry, StepSchema, Typed};
use crate::{Diagnostic, Diagnostics, Files, StepType};

/// Looks up step types in a workflow's files.
pub trait StepFinder: 'static {
    /// The step type called `name`, if there is one. An `Err` holds the mistakes in its files.
    fn find(&self, name: &str, files: &Files) -> Result<Option<FoundStep>, Diagnostics>;

    /// The names of all that `files` holds, whether or not they have mistakes.
    fn names(&self, files: &Files) -> Vec<String>;

    /// The text of all that has been found so far. It is stored with a run; null stores nothing.
    fn store(&self) -> Value;

    /// From now on, finds what [`Self::store`] gave in place of what the files hold.
    fn restore(&self, stored: &Value) -> Result<(), Diagnostic>;
}

/// A step type whose name and parameters are known only at run time.
pub struct FoundStep(Rc<dyn Action>);

impl FoundStep {
    /// `name` and the schema `with` replace those of `S`.
    pub fn new<S: StepType>(step: S, name: &str, with: Value) -> Self {
        Self(Rc::new(Typed::new(step, name, Some(with))))
    }
}

impl Registry {
    /// Sets what looks up the names that no built-in step type has.
    pub fn set_finder(&mut self, finder: impl StepFinder) {
        self.finder = Some(Box::new(finder));
    }

    /// The names of the step types that were added with [`Self::add`].
    pub fn built_in_names(&self) -> impl Iterator<Item = &'static str> {
        self.steps.keys().copied()
    }

    /// The names of all step types that a workflow with these files can use.
    pub fn step_names(&self, files: &Files) -> Vec<String> {
        let found = self.finder.iter().flat_map(|finder| finder.names(files));
        let built_in = self.built_in_names().map(str::to_owned);
        built_in.chain(found).collect()
    }

    /// The schemas of the step type called `name`, built in or found in `files`.
    pub fn schema(&self, name: &str, files: &Files) -> Result<Option<StepSchema>, Diagnostics> {
        Ok(self.find_step(name, files)?.map(|step| step.schema()))
    }

    pub(crate) fn find_step(
        &self,
        name: &str,
        files: &Files,
    ) -> Result<Option<Rc<dyn Action>>, Diagnostics> {
        match (self.steps.get(name), &self.finder) {
            (None, Some(finder)) => Ok(finder.find(name, files)?.map(|found| found.0)),
            (built_in, _) => Ok(built_in.cloned()),
        }
    }

    pub(crate) fn store_found_steps(&self) -> Value {
        let stored = self.finder.as_ref().map(|finder| finder.store());
        stored.unwrap_or_default()
    }

    pub(crate) fn restore_found_steps(&self, stored: &Value) -> Result<(), Diagnostic> {
        (self.finder.iter()).try_for_each(|finder| finder.restore(stored))
    }
}
