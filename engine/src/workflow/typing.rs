//! Checks every value and expression of a workflow against the type that its place asks for.

use indexmap::IndexMap;

use super::grammar::ForEach;
use super::{Body, Expectation, Frame, Group, Input, Repeat, Retry, Row, Step};
use crate::Status;
use crate::expr::{StepField, Templated, Types, Variable};
use crate::shape::{Mismatch, Type};

/// Gives the type of the workflow's outputs.
pub(super) fn check(
    root: &Group,
    inputs: &IndexMap<String, Input>,
    found: &mut Vec<Mismatch>,
) -> Type {
    let known = Known {
        inputs,
        status: Type::of::<Status>(),
        for_each: Type::of::<ForEach>(),
        repeat: Type::of::<Repeat>(),
        retry: Type::of::<Retry>(),
        row: Type::of::<Row>(),
        roster: roster(),
    };
    group(root, &known, None, &Type::Any, found)
}

/// The types that are the same for every step.
struct Known<'a> {
    inputs: &'a IndexMap<String, Input>,
    status: Type,
    for_each: Type,
    repeat: Type,
    retry: Type,
    row: Type,
    roster: Type,
}

/// The type of the variable `roster`. The fields of a node are not the engine's to know.
fn roster() -> Type {
    let fields = |names: &'static [&str], shape: Type| {
        names
            .iter()
            .map(move |name| ((*name).to_owned(), shape.clone()))
    };
    let names = || fields(&["good", "bad", "unproven"], Type::list(Type::Text));
    let joined = fields(&["good_list", "bad_list", "exclude_list"], Type::Text);
    let lists = ("lists".to_owned(), Type::record(names().chain(joined)));
    let nodes = fields(&["remaining", "suspects"], Type::list(Type::Any));
    let suspected = ("suspected".to_owned(), Type::map(Type::list(Type::Text)));
    Type::record(names().chain(nodes).chain([suspected, lists]))
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    known: &'a Known<'a>,
    /// The type of each step's outputs.
    frame: &'a Frame<'a, Type>,
    item: &'a Type,
    outputs: &'a Type,
}

impl Types for Scope<'_> {
    fn get(&self, variable: &Variable) -> Type {
        match variable {
            Variable::Input(name) => self
                .known
                .inputs
                .get(name)
                .map_or(Type::Any, |input| input.shape.clone()),
            Variable::Step(name, StepField::Outputs) => {
                self.frame.named(name).cloned().unwrap_or(Type::Any)
            }
            Variable::Step(_, StepField::Status) => self.known.status.clone(),
            Variable::Step(_, StepField::Reason | StepField::Message) | Variable::RunId => {
                Type::Text
            }
            Variable::Item => self.item.clone(),
            Variable::Roster => self.known.roster.clone(),
            Variable::Outputs => self.outputs.clone(),
        }
    }

    fn is_secret(&self, variable: &Variable) -> bool {
        matches!(variable, Variable::Input(name) if self.known.inputs.get(name).is_some_and(|input| input.secret))
    }
}

fn group(
    group: &Group,
    known: &Known<'_>,
    outer: Option<&Frame<'_, Type>>,
    item: &Type,
    found: &mut Vec<Mismatch>,
) -> Type {
    let frame = Frame::new(group, outer);
    let scope = Scope {
        known,
        frame: &frame,
        item,
        outputs: &Type::Any,
    };
    for index in &group.order {
        frame.fill(*index, step(&group.steps[*index], scope, found));
    }
    match &group.outputs {
        Some(outputs) => outputs.check(&Type::map(Type::Any), &scope, found),
        None => Type::record([]),
    }
}

fn step(step: &Step, scope: Scope<'_>, found: &mut Vec<Mismatch>) -> Type {
    let known = scope.known;
    step.enabled
        .iter()
        .chain(&step.when)
        .for_each(|condition| condition.check(&scope, found));
    let item = step
        .for_each
        .as_ref()
        .map(|for_each| item_of(&for_each.check(&known.for_each, &scope, found)));
    let scope = Scope {
        item: item.as_ref().unwrap_or(scope.item),
        ..scope
    };
    step.requires
        .iter()
        .for_each(|condition| condition.check(&scope, found));
    for (value, wanted) in [
        (&step.timeout, &Type::Duration),
        (&step.repeat, &known.repeat),
        (&step.retry, &known.retry),
    ] {
        if let Some(value) = value {
            value.check(wanted, &scope, found);
        }
    }
    let outputs = match &step.body {
        Body::Action(action, with) => {
            with.check(action.params(), &scope, found);
            action.outputs().clone()
        }
        Body::Call(workflow, with) => {
            with.check(&workflow.parameters(true), &scope, found);
            workflow.outputs.clone()
        }
        Body::Group(inner) => group(inner, known, Some(scope.frame), scope.item, found),
        Body::Check => Type::record([]),
        Body::Broken => Type::Any,
    };
    let scope = Scope {
        outputs: &outputs,
        ..scope
    };
    for expectation in &step.expect {
        match expectation {
            Expectation::Condition(condition) => condition.check(&scope, found),
            Expectation::Row(row) => check_row(row, scope, found),
        }
    }
    if item.is_some() {
        Type::list(outputs)
    } else {
        outputs
    }
}

fn check_row(row: &Templated, scope: Scope<'_>, found: &mut Vec<Mismatch>) {
    let before = found.len();
    row.check(&scope.known.row, &scope, found);
    if let Some(value) = row
        .node
        .get("value")
        .filter(|value| value.text().is_some() && !row.is_computed(value))
    {
        found[before..]
            .iter_mut()
            .filter(|mismatch| mismatch.span == value.span)
            .for_each(|mismatch| {
                mismatch.hint = Some("put ${{ }} around an expression".to_owned());
            });
    }
    if found.len() == before
        && row
            .node
            .get("at_least")
            .or(row.node.get("at_most"))
            .is_none()
    {
        found.push(Mismatch::new(
            &row.node.span,
            "this row has no limit, so it could not fail".to_owned(),
            Some("give it `at_least` or `at_most`".to_owned()),
        ));
    }
}

fn item_of(for_each: &Type) -> Type {
    match for_each {
        Type::Record(axes) if axes.others.is_none() => Type::record(
            axes.fields
                .iter()
                .map(|(key, axis)| (key.clone(), axis.item())),
        ),
        list => list.item(),
    }
}
