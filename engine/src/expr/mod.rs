//! Expressions: Jinja's syntax, with none of its leniency.
//!
//! minijinja parses them. They are typed and evaluated here, because in Jinja `"9.5" >= 40` and
//! `none <= 40` are true, and here a value that is missing or of the wrong type must be an error.

mod compare;
mod eval;
mod filters;
mod infer;
mod parse;
mod template;
#[cfg(test)]
mod tests;

use std::fmt;

use serde_json::Value;

pub(crate) use self::compare::Comparison;
pub(crate) use self::eval::{EvalError, Values};
pub(crate) use self::infer::Types;
pub(crate) use self::template::{Condition, Templated};
use crate::document::Span;

#[derive(Debug)]
pub(crate) struct Expr {
    /// Where it stands in the file.
    pub(crate) span: Span,
    op: Op,
}

#[derive(Debug)]
enum Op {
    Const(Value),
    /// An input whose value an `include` has fixed. That value has been checked against its type.
    Fixed(Value),
    Variable(Variable),
    /// `a.b` and `a[b]`.
    Index(Box<[Expr; 2]>),
    /// The value, then the start and the stop; a bound that is left out is `none`.
    Slice(Box<[Expr; 3]>),
    Not(Box<Expr>),
    And(Box<[Expr; 2]>),
    Or(Box<[Expr; 2]>),
    /// Each comparison stands between two neighbouring operands, as in `0 < x <= 5`.
    Compare(Vec<Comparison>, Vec<Expr>),
    Arithmetic(Arithmetic, Box<[Expr; 2]>),
    Concat(Box<[Expr; 2]>),
    /// The condition, then the two branches.
    If(Box<[Expr; 3]>),
    /// A filter, a test or a function. What it applies to is the first argument.
    Apply(&'static filters::Filter, Vec<Expr>),
    List(Vec<Expr>),
    Map(Vec<String>, Vec<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

/// What an expression can read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Variable {
    Input(String),
    Step(String, StepField),
    Item,
    /// The step's own, in `expect`.
    Outputs,
    RunId,
    /// What the steps that this one waits for have found out about the nodes.
    Roster,
}

/// What a variable of an included file stands for in the workflow that includes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Binding {
    /// A variable, perhaps with another name.
    Variable(Variable),
    /// A fixed value.
    Value(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StepField {
    Outputs,
    Status,
    Reason,
    Message,
}

impl StepField {
    const NAMES: [(&str, Self); 4] = [
        ("outputs", Self::Outputs),
        ("status", Self::Status),
        ("reason", Self::Reason),
        ("message", Self::Message),
    ];
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(name) => write!(f, "inputs.{name}"),
            Self::Step(name, field) => {
                write!(f, "steps.{name}.{}", StepField::NAMES[*field as usize].0)
            }
            Self::Item => f.write_str("item"),
            Self::Outputs => f.write_str("outputs"),
            Self::RunId => f.write_str("run.id"),
            Self::Roster => f.write_str("roster"),
        }
    }
}

impl Expr {
    fn children(&self) -> &[Expr] {
        match &self.op {
            Op::Const(_) | Op::Fixed(_) | Op::Variable(_) => &[],
            Op::Not(inner) => std::slice::from_ref(inner),
            Op::Index(pair)
            | Op::And(pair)
            | Op::Or(pair)
            | Op::Arithmetic(_, pair)
            | Op::Concat(pair) => pair.as_slice(),
            Op::Slice(three) | Op::If(three) => three.as_slice(),
            Op::Compare(_, all) | Op::Apply(_, all) | Op::List(all) | Op::Map(_, all) => all,
        }
    }

    /// Replaces each variable that it reads by what `bind` gives for it at that place.
    pub(crate) fn rebind(&mut self, bind: &dyn Fn(&Variable, &Span) -> Binding) {
        let children: &mut [Self] = match &mut self.op {
            Op::Variable(variable) => {
                self.op = match bind(variable, &self.span) {
                    Binding::Variable(variable) => Op::Variable(variable),
                    Binding::Value(value) => Op::Fixed(value),
                };
                return;
            }
            Op::Const(_) | Op::Fixed(_) => return,
            Op::Not(inner) => std::slice::from_mut(inner),
            Op::Index(pair)
            | Op::And(pair)
            | Op::Or(pair)
            | Op::Arithmetic(_, pair)
            | Op::Concat(pair) => pair.as_mut_slice(),
            Op::Slice(three) | Op::If(three) => three.as_mut_slice(),
            Op::Compare(_, all) | Op::Apply(_, all) | Op::List(all) | Op::Map(_, all) => all,
        };
        for child in children {
            child.rebind(bind);
        }
    }

    /// Every variable that it reads, with its place.
    pub(crate) fn variables(&self) -> Vec<(&Variable, &Span)> {
        match &self.op {
            Op::Variable(variable) => vec![(variable, &self.span)],
            _ => self.children().iter().flat_map(Self::variables).collect(),
        }
    }

    /// How a user would write it, if it is only a variable followed by fixed keys.
    fn path(&self) -> Option<String> {
        match &self.op {
            Op::Variable(variable) => Some(variable.to_string()),
            Op::Index(pair) => match &pair[1].op {
                Op::Const(Value::String(key)) => Some(format!("{}.{key}", pair[0].path()?)),
                Op::Const(index) => Some(format!("{}[{index}]", pair[0].path()?)),
                _ => None,
            },
            _ => None,
        }
    }
}
