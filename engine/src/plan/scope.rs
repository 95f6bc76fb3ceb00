//! What a step's expressions can know before a run.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;

use serde_json::Value;

use crate::expr::{EvalError, StepField, Values, Variable};
use crate::workflow::Frame;
use crate::{PlannedOutputs, Status, Workflow};

/// Stands for the run's id in a plan.
pub(super) const RUN_ID: &str = "plan";

/// What is known of a step once it has been planned.
pub(super) struct PlannedEnd {
    pub(super) path: String,
    /// `Pass` for a step that would run.
    pub(super) status: Status,
    pub(super) outputs: PlannedOutputs<Value>,
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub(super) workflow: &'a Workflow,
    pub(super) inputs: &'a HashMap<String, PlannedOutputs<Value>>,
    pub(super) frame: &'a Frame<'a, PlannedEnd>,
    pub(super) item: Option<&'a Value>,
}

/// Reads values, noting whether any was a placeholder.
pub(super) struct Reading<'a> {
    scope: Scope<'a>,
    takes_placeholders: bool,
    took_one: Cell<bool>,
    /// If set, earlier steps are taken to pass, and this is the value of `roster`.
    assumed_roster: Option<&'a Value>,
}

impl<'a> Scope<'a> {
    /// Treats a placeholder as unknown. Conditions are read this way, so that none is decided by a guess.
    pub(super) fn exactly(self) -> Reading<'a> {
        Reading {
            scope: self,
            takes_placeholders: false,
            took_one: Cell::new(false),
            assumed_roster: None,
        }
    }

    /// Reads values as if every earlier step had passed. Outputs that are unknown before the run
    /// count as missing, so `default` gives its fallback value.
    pub(super) fn assuming_passes(self, roster: &'a Value) -> Reading<'a> {
        Reading {
            takes_placeholders: true,
            assumed_roster: Some(roster),
            ..self.exactly()
        }
    }

    /// Works a value out from whatever is known, placeholders too.
    pub(super) fn evaluate(
        self,
        render: impl FnOnce(&dyn Values) -> Result<Value, EvalError>,
    ) -> Result<PlannedOutputs<Value>, EvalError> {
        let reading = Reading {
            takes_placeholders: true,
            ..self.exactly()
        };
        match (render(&reading), reading.took_one.get()) {
            (Ok(value), false) => Ok(PlannedOutputs::Known(value)),
            (Ok(value), true) => Ok(PlannedOutputs::Placeholder(value)),
            // A placeholder may lack a field that the real value will have, so this is not a
            // mistake yet.
            (Err(EvalError::Unknown), _) | (Err(_), true) => Ok(PlannedOutputs::Unknown),
            (Err(error), false) => Err(error),
        }
    }
}

impl Values for Reading<'_> {
    fn get(&self, variable: &Variable) -> Result<Cow<'_, Value>, EvalError> {
        let run_id = PlannedOutputs::Placeholder(RUN_ID.into());
        let expected = match variable {
            Variable::Item => return self.scope.item.map(Cow::Borrowed).ok_or(EvalError::Unknown),
            Variable::RunId => return self.pick(Some(&run_id)).cloned().map(Cow::Owned),
            Variable::Input(name) => self.scope.inputs.get(name),
            Variable::Step(name, StepField::Outputs) => {
                self.scope.frame.named(name).map(|step| &step.outputs)
            }
            Variable::Step(..) | Variable::Outputs | Variable::Roster => None,
        };
        let known = self.pick(expected).map(Cow::Borrowed);
        known.or_else(|unknown| self.assume(variable).ok_or(unknown))
    }
}

impl Reading<'_> {
    fn assume(&self, variable: &Variable) -> Option<Cow<'_, Value>> {
        let roster = self.assumed_roster?;
        match variable {
            Variable::Roster => Some(Cow::Borrowed(roster)),
            Variable::Step(_, StepField::Outputs) => Some(Cow::Owned(Value::Null)),
            Variable::Step(name, StepField::Status) => Some(Cow::Owned(
                self.scope.frame.named(name)?.status.name().into(),
            )),
            _ => None,
        }
    }

    fn pick<'v>(
        &self,
        expected: Option<&'v PlannedOutputs<Value>>,
    ) -> Result<&'v Value, EvalError> {
        match expected {
            Some(PlannedOutputs::Known(value)) => Ok(value),
            Some(PlannedOutputs::Placeholder(value)) if self.takes_placeholders => {
                self.took_one.set(true);
                Ok(value)
            }
            _ => Err(EvalError::Unknown),
        }
    }
}
