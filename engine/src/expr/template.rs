//! Values with `${{ }}` in them, and conditions.
//!
//! Both are parsed once, from the file. What they give is data, and is never parsed again.

use std::cell::RefCell;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::eval::{as_text, brief, within_limit};
use super::parse::parse;
use super::{Binding, Comparison, EvalError, Expr, Op, Types, Values, Variable};
use crate::document::{Kind, Node, Span};
use crate::shape::{Mismatch, Type};
use crate::{Check, Problem, Source, Status};

const OPEN: &str = "${{";
const CLOSE: &str = "}}";

#[derive(Debug)]
enum Part {
    Text(String),
    Expr(Expr),
}

/// A value of any shape whose texts may hold `${{ }}`.
#[derive(Debug)]
pub(crate) struct Templated {
    pub(crate) node: Node,
    /// The parts of each such text, by where it starts in the file, in that order.
    texts: Vec<(usize, Vec<Part>)>,
    /// Where the values start whose keys are left out if they come to null.
    optional: Vec<usize>,
}

impl Templated {
    pub(crate) fn parse(node: Node, source: &Source, found: &mut Vec<Mismatch>) -> Self {
        let mut texts = Vec::new();
        collect(&node, source, &mut texts, found);
        texts.sort_by_key(|(start, _)| *start);
        Self {
            node,
            texts,
            optional: Vec::new(),
        }
    }

    /// A value in which nothing is computed.
    pub(crate) fn literal(node: Node) -> Self {
        Self {
            node,
            texts: Vec::new(),
            optional: Vec::new(),
        }
    }

    /// Calls [`Expr::rebind`] on each of its expressions.
    pub(crate) fn rebind(&mut self, bind: &dyn Fn(&Variable, &Span) -> Binding) {
        for part in self.texts.iter_mut().flat_map(|(_, parts)| parts) {
            if let Part::Expr(expr) = part {
                expr.rebind(bind);
            }
        }
    }

    /// Whether this map lacks `key`, or would with a null input.
    pub(crate) fn may_leave_out(&self, key: &str) -> bool {
        let is_optional = |node: &Node| self.omits(node, &Value::Null);
        !self.is_computed(&self.node) && self.node.get(key).is_none_or(is_optional)
    }

    /// The path to each key whose whole value is `${{ inputs.NAME }}`.
    pub(crate) fn keys_set_to(&self, name: &str) -> Vec<Vec<&str>> {
        let is_the_input = |node: &Node| match self.parts(node) {
            Some([Part::Expr(whole)]) => {
                matches!(&whole.op, Op::Variable(Variable::Input(own)) if own == name)
            }
            _ => false,
        };
        let (mut found, mut pending) = (Vec::new(), vec![(Vec::new(), &self.node)]);
        while let Some((path, node)) = pending.pop() {
            for entry in node.entries() {
                pending.push((
                    [path.as_slice(), &[entry.key.as_str()]].concat(),
                    &entry.value,
                ));
            }
            if is_the_input(node) {
                found.push(path);
            }
        }
        found
    }

    /// Makes a null input leave its key out, wherever `wanted` does not take null. The step's own
    /// default then applies. A null from another step never does this, since it could drop a limit.
    pub(crate) fn omitting_null_inputs(mut self, wanted: &Type) -> Self {
        let mut optional = Vec::new();
        self.find_optional(&self.node, wanted, &mut optional);
        self.optional = optional;
        self
    }

    fn find_optional(&self, node: &Node, wanted: &Type, optional: &mut Vec<usize>) {
        if let Kind::List(items) = &node.kind {
            let wanted = wanted.item();
            for item in items {
                self.find_optional(item, &wanted, optional);
            }
        }
        for entry in node.entries() {
            let Some(field) = wanted.field(&entry.key) else {
                continue;
            };
            if self.reads_only_inputs(&entry.value) && field.first_mismatch(&Value::Null).is_some()
            {
                optional.push(entry.value.span.start);
            }
            self.find_optional(&entry.value, field, optional);
        }
    }

    fn reads_only_inputs(&self, node: &Node) -> bool {
        let Some([Part::Expr(whole)]) = self.parts(node) else {
            return false;
        };
        let mut read = whole.variables().into_iter();
        read.all(|(variable, _)| matches!(variable, Variable::Input(_)))
    }

    /// Whether the key of `node`, which is a part of this value and came to `value`, is left out.
    pub(crate) fn omits(&self, node: &Node, value: &Value) -> bool {
        value.is_null() && self.optional.contains(&node.span.start)
    }

    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.texts
            .iter()
            .flat_map(|(_, parts)| parts)
            .filter_map(Part::expr)
    }

    /// The expressions of `node`, which is a part of this value.
    pub(crate) fn expressions_in(&self, node: &Node) -> Vec<&Expr> {
        match &node.kind {
            Kind::List(items) => items
                .iter()
                .flat_map(|item| self.expressions_in(item))
                .collect(),
            Kind::Map(entries) => entries
                .iter()
                .flat_map(|entry| self.expressions_in(&entry.value))
                .collect(),
            _ => self
                .parts(node)
                .into_iter()
                .flatten()
                .filter_map(Part::expr)
                .collect(),
        }
    }

    /// Renders the value, checks it against the schema of `T`, and converts it.
    pub(crate) fn resolve<T: DeserializeOwned + JsonSchema>(
        &self,
        values: &dyn Values,
    ) -> Result<T, EvalError> {
        let value = self.render(values)?;
        match Type::of::<T>().first_mismatch(&value) {
            Some(mismatch) => Err(mismatch.located().into()),
            None => serde_json::from_value(value).map_err(|error| error.to_string().into()),
        }
    }

    /// Whether `node`, which is a part of this value, is a text with `${{ }}`.
    pub(crate) fn is_computed(&self, node: &Node) -> bool {
        self.parts(node).is_some()
    }

    fn parts(&self, node: &Node) -> Option<&[Part]> {
        node.text()?;
        let at = self
            .texts
            .binary_search_by_key(&node.span.start, |(start, _)| *start)
            .ok()?;
        Some(&self.texts[at].1)
    }

    /// Reports what does not fit the type `wanted`, and gives the value's own type.
    pub(crate) fn check(
        &self,
        wanted: &Type,
        types: &dyn Types,
        found: &mut Vec<Mismatch>,
    ) -> Type {
        let own = self.infer(&self.node, types, found);
        let repeated = RefCell::new(Vec::new());
        let computed = |node: &Node| {
            self.parts(node)
                .map(|_| self.infer(node, types, &mut repeated.borrow_mut()))
        };
        found.extend(wanted.mismatches_with(&self.node, &computed));
        own
    }

    fn infer(&self, node: &Node, types: &dyn Types, found: &mut Vec<Mismatch>) -> Type {
        match (&node.kind, self.parts(node)) {
            (_, Some([])) | (Kind::Refused, _) => Type::Any,
            (_, Some([Part::Expr(whole)])) => whole.infer(types, found),
            (_, Some(parts)) => {
                for expr in parts.iter().filter_map(Part::expr) {
                    let own = expr.infer(types, found);
                    expr.require(&own, &Type::scalar(), found);
                }
                Type::Text
            }
            (Kind::List(items), _) => Type::list(Type::either(
                items
                    .iter()
                    .map(|item| self.infer(item, types, found))
                    .collect::<Vec<_>>(),
            )),
            (Kind::Map(entries), _) => Type::record(
                entries
                    .iter()
                    .map(|entry| (entry.key.clone(), self.infer(&entry.value, types, found))),
            ),
            (Kind::Text(_), _) => Type::Text,
            _ => Type::of_value(&node.to_value()),
        }
    }

    pub(crate) fn render(&self, values: &dyn Values) -> Result<Value, EvalError> {
        self.render_part(&self.node, values)
    }

    /// Renders `node`, which is a part of this value.
    pub(crate) fn render_part(&self, node: &Node, values: &dyn Values) -> Result<Value, EvalError> {
        match (&node.kind, self.parts(node)) {
            (_, Some([Part::Expr(whole)])) => whole_value(whole, values),
            (_, Some(parts)) => {
                let mut text = String::new();
                for part in parts {
                    match part {
                        Part::Text(plain) => text.push_str(plain),
                        Part::Expr(expr) => text.push_str(&as_text(&*expr.eval(values)?)?),
                    }
                    within_limit(text.len())?;
                }
                Ok(text.into())
            }
            (Kind::List(items), _) => items
                .iter()
                .map(|item| self.render_part(item, values))
                .collect(),
            (Kind::Map(entries), _) => {
                let mut map = Map::new();
                for entry in entries {
                    let value = self.render_part(&entry.value, values)?;
                    if !self.omits(&entry.value, &value) {
                        map.insert(entry.key.clone(), value);
                    }
                }
                Ok(map.into())
            }
            _ => Ok(node.to_value()),
        }
    }

    /// Renders what can be rendered, and leaves the rest as it was written.
    pub(crate) fn render_known(&self, node: &Node, values: &dyn Values) -> Value {
        match &node.kind {
            Kind::List(items) => items
                .iter()
                .map(|item| self.render_known(item, values))
                .collect(),
            Kind::Map(entries) => entries
                .iter()
                .map(|entry| (entry, self.render_known(&entry.value, values)))
                .filter(|(entry, value)| !self.omits(&entry.value, value))
                .map(|(entry, value)| (entry.key.clone(), value))
                .collect(),
            _ => self
                .render_part(node, values)
                .unwrap_or_else(|_| node.to_value()),
        }
    }
}

impl Part {
    fn expr(&self) -> Option<&Expr> {
        match self {
            Self::Expr(expr) => Some(expr),
            Self::Text(_) => None,
        }
    }
}

/// The value of an expression that stands alone. A null output of another step is refused, since a
/// step that got it as a threshold would take it for "no threshold".
fn whole_value(expr: &Expr, values: &dyn Values) -> Result<Value, EvalError> {
    let value = expr.eval(values)?.into_owned();
    let from_a_step = || {
        expr.variables()
            .iter()
            .any(|(variable, _)| matches!(variable, Variable::Step(..) | Variable::Outputs))
    };
    match expr.path() {
        Some(path) if value.is_null() && from_a_step() => Err(EvalError::Missing(format!(
            "`{path}` has no value; `| default(none)` allows that"
        ))),
        _ => Ok(value),
    }
}

fn collect(
    node: &Node,
    source: &Source,
    texts: &mut Vec<(usize, Vec<Part>)>,
    found: &mut Vec<Mismatch>,
) {
    match &node.kind {
        Kind::List(items) => items
            .iter()
            .for_each(|item| collect(item, source, texts, found)),
        Kind::Map(entries) => {
            for entry in entries {
                if entry.key.contains(OPEN) {
                    found.push(Mismatch::new(
                        &entry.key_span,
                        "a key cannot hold ${{ }}".to_owned(),
                        None,
                    ));
                }
                collect(&entry.value, source, texts, found);
            }
        }
        Kind::Text(text) if text.contains(OPEN) => {
            // A text that does not parse has no parts, and so suits any type.
            let parts =
                split(text, &locator(node, text, source)).map_err(|mismatch| found.push(mismatch));
            texts.push((node.span.start, parts.unwrap_or_default()));
        }
        _ => {}
    }
}

/// Turns a range of `text` into its place in the file. If the file spells the text with escapes or
/// folded lines, the place is that of the whole value.
fn locator(node: &Node, text: &str, source: &Source) -> impl Fn(Span) -> Span + use<> {
    let whole = node.span.clone();
    let start = source
        .text()
        .get(whole.clone())
        .and_then(|written| written.find(text))
        .map(|at| whole.start + at);
    move |span| start.map_or(whole.clone(), |start| start + span.start..start + span.end)
}

fn split(text: &str, locate: &dyn Fn(Span) -> Span) -> Result<Vec<Part>, Mismatch> {
    let mut parts = Vec::new();
    let mut done = 0;
    while let Some(open) = text[done..].find(OPEN).map(|at| done + at) {
        let start = open + OPEN.len();
        let unclosed = || {
            Mismatch::new(
                &locate(open..start),
                "this ${{ has no }}".to_owned(),
                Some("for the text itself, write ${{ '${{' }}".to_owned()),
            )
        };
        let end = start + closing(&text[start..]).ok_or_else(unclosed)?;
        if open > done {
            parts.push(Part::Text(text[done..open].to_owned()));
        }
        parts.push(Part::Expr(parse(&text[start..end], &|span| {
            locate(start + span.start..start + span.end)
        })?));
        done = end + CLOSE.len();
    }
    if done < text.len() {
        parts.push(Part::Text(text[done..].to_owned()));
    }
    Ok(parts)
}

/// The first `}}` outside quotes and maps.
fn closing(text: &str) -> Option<usize> {
    let (mut quote, mut escaped, mut depth) = (None, false, 0_usize);
    for (at, c) in text.char_indices() {
        match (quote, c) {
            (Some(open), _) if c == open && !escaped => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None, '{') => depth += 1,
            (None, '}') if depth == 0 && text[at..].starts_with(CLOSE) => return Some(at),
            (None, '}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        escaped = c == '\\' && !escaped;
    }
    None
}

/// An expression that must give true or false.
#[derive(Debug)]
pub(crate) struct Condition {
    pub(crate) text: String,
    pub(crate) expr: Expr,
}

impl Condition {
    /// Takes a bare expression, one inside `${{ }}`, or a plain `true` or `false`.
    pub(crate) fn parse(node: &Node, source: &Source) -> Result<Self, Mismatch> {
        let text = match &node.kind {
            Kind::Text(text) => text,
            Kind::Bool(flag) => {
                return Ok(Self {
                    text: flag.to_string(),
                    expr: Expr {
                        span: node.span.clone(),
                        op: Op::Const((*flag).into()),
                    },
                });
            }
            _ => {
                return Err(Mismatch::new(
                    &node.span,
                    format!("expected a condition, found {}", node.describe()),
                    None,
                ));
            }
        };
        let wrapped = text
            .trim()
            .strip_prefix(OPEN)
            .filter(|inner| closing(inner).is_some_and(|at| at + CLOSE.len() == inner.len()));
        let bare = wrapped
            .map_or(text.as_str(), |inner| &inner[..inner.len() - CLOSE.len()])
            .trim();
        let expr = parse(bare, &locator(node, bare, source)).map_err(|mut mismatch| {
            if bare.contains(OPEN) {
                mismatch.hint =
                    Some("a condition is one expression: leave out the ${{ }}".to_owned());
            }
            mismatch
        })?;
        Ok(Self {
            text: bare.to_owned(),
            expr,
        })
    }

    /// The condition that holds where both do.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            text: format!("({}) and ({})", self.text, other.text),
            expr: Expr {
                span: other.expr.span.clone(),
                op: Op::And(Box::new([self.expr, other.expr])),
            },
        }
    }

    pub(crate) fn check(&self, types: &dyn Types, found: &mut Vec<Mismatch>) {
        let own = self.expr.infer(types, found);
        self.expr.require(&own, &Type::Bool, found);
    }

    /// Tests the condition that a step has under `key`. If it is false, gives a problem of the status
    /// `otherwise` that shows the values which it read.
    pub(crate) fn gate(
        &self,
        key: &str,
        otherwise: Status,
        values: &dyn Values,
    ) -> Result<Result<(), Problem>, EvalError> {
        if self.expr.truth(values)? {
            return Ok(Ok(()));
        }
        let mut readings = self.expr.readings(values);
        readings.dedup();
        let read = if readings.is_empty() {
            String::new()
        } else {
            format!(" ({})", readings.join(", "))
        };
        Ok(Err(Problem::new(
            otherwise,
            &format!("{key}_false"),
            format!("`{key}: {}` is false{read}", self.text),
        )))
    }

    /// The report's row. A single comparison shows its left side as measured and its right as the
    /// limit, unless only the right reads a step, as in `40 <= outputs.json`.
    pub(crate) fn judge(&self, values: &dyn Values) -> Result<Check, EvalError> {
        let held = self.expr.truth(values)?;
        let status = if held { Status::Pass } else { Status::Fail };
        let Op::Compare(comparisons, operands) = &self.expr.op else {
            return Ok(Check::judged(&self.text, status, held, "true"));
        };
        let ([comparison], [left, right]) = (comparisons.as_slice(), operands.as_slice()) else {
            return Ok(Check::judged(&self.text, status, held, "true"));
        };
        let is_measured = |side: &Expr| {
            let mut read = side.variables().into_iter();
            read.any(|(variable, _)| matches!(variable, Variable::Outputs | Variable::Step(..)))
        };
        let (comparison, left, right) = match comparison.mirrored() {
            Some(mirrored) if is_measured(right) && !is_measured(left) => (mirrored, right, left),
            _ => (*comparison, left, right),
        };
        let limit = right.eval(values)?;
        let row = Check::judged(
            &self.text,
            status,
            left.eval(values)?.into_owned(),
            format!("{comparison} {}", brief(&limit)),
        );
        Ok(match comparison {
            Comparison::AtLeast => Check {
                at_least: limit.as_f64(),
                expected: None,
                ..row
            },
            Comparison::AtMost => Check {
                at_most: limit.as_f64(),
                expected: None,
                ..row
            },
            _ => row,
        })
    }
}
