//! Evaluates an expression.

use std::borrow::Cow;

use serde_json::{Number, Value};

use super::{Arithmetic, Expr, Op, Variable};
use crate::Problem;
use crate::text::shorten;

/// The longest text that an expression may build.
const LONGEST_TEXT: usize = 16 << 20;

/// Gives variables their values.
pub(crate) trait Values {
    fn get(&self, variable: &Variable) -> Result<Cow<'_, Value>, EvalError>;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum EvalError {
    /// It reads something that only a run can tell.
    #[error("this is known only at run time")]
    Unknown,
    /// A key or an item is not there; `default` and `is defined` catch this.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
}

impl From<String> for EvalError {
    fn from(message: String) -> Self {
        Self::Invalid(message)
    }
}

impl EvalError {
    pub(crate) fn map(self, reword: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Unknown => Self::Unknown,
            Self::Missing(why) => Self::Missing(reword(why)),
            Self::Invalid(why) => Self::Invalid(reword(why)),
        }
    }

    /// `key` names the step key whose value could not be worked out.
    pub(crate) fn in_key(&self, key: &str) -> Problem {
        Problem::error("invalid_expression", format!("`{key}`: {self}"))
    }
}

impl Expr {
    pub(crate) fn eval<'a>(&'a self, values: &'a dyn Values) -> Result<Cow<'a, Value>, EvalError> {
        let owned = |expr: &Expr| expr.eval(values).map(Cow::into_owned);
        Ok(Cow::Owned(match &self.op {
            Op::Const(value) | Op::Fixed(value) => return Ok(Cow::Borrowed(value)),
            Op::Variable(variable) => return values.get(variable),
            Op::Index(pair) => {
                let (key, name) = (pair[1].eval(values)?, || pair[0].path());
                return match pair[0].eval(values)? {
                    Cow::Borrowed(base) => index(base, &key, name).map(Cow::Borrowed),
                    Cow::Owned(base) => index(&base, &key, name).cloned().map(Cow::Owned),
                };
            }
            Op::If(parts) => {
                return parts[if parts[0].truth(values)? { 1 } else { 2 }].eval(values);
            }
            Op::Slice(parts) => slice(
                &*parts[0].eval(values)?,
                &owned(&parts[1])?,
                &owned(&parts[2])?,
            )?,
            Op::Not(inner) => (!inner.truth(values)?).into(),
            Op::And(pair) => (pair[0].truth(values)? && pair[1].truth(values)?).into(),
            Op::Or(pair) => (pair[0].truth(values)? || pair[1].truth(values)?).into(),
            Op::Compare(comparisons, operands) => {
                let operands = operands
                    .iter()
                    .map(|operand| operand.eval(values))
                    .collect::<Result<Vec<_>, _>>()?;
                let links = comparisons.iter().zip(operands.windows(2));
                let held = links.map(|(comparison, pair)| comparison.holds(&pair[0], &pair[1]));
                held.collect::<Result<Vec<_>, _>>()?
                    .into_iter()
                    .all(|held| held)
                    .into()
            }
            Op::Arithmetic(op, pair) => {
                arithmetic(*op, &*pair[0].eval(values)?, &*pair[1].eval(values)?)?
            }
            Op::Concat(pair) => bounded(
                as_text(&*pair[0].eval(values)?)?.into_owned() + &as_text(&*pair[1].eval(values)?)?,
            )?,
            Op::Apply(filter, args) => {
                let mut evaluated = Vec::with_capacity(args.len());
                for arg in args {
                    evaluated.push(match arg.eval(values) {
                        Err(EvalError::Missing(_))
                            if filter.takes_missing && evaluated.is_empty() =>
                        {
                            Cow::Owned(Value::Null)
                        }
                        other => other?,
                    });
                }
                filter.apply(&evaluated.iter().map(Cow::as_ref).collect::<Vec<_>>())?
            }
            Op::List(items) => items.iter().map(owned).collect::<Result<_, _>>()?,
            Op::Map(keys, items) => keys
                .iter()
                .zip(items)
                .map(|(key, item)| Ok((key.clone(), owned(item)?)))
                .collect::<Result<_, EvalError>>()?,
        }))
    }

    /// Only `true` and `false` are conditions: a number or a text is never "truthy".
    pub(crate) fn truth(&self, values: &dyn Values) -> Result<bool, EvalError> {
        let value = self.eval(values)?;
        Ok(value.as_bool().ok_or_else(|| {
            format!(
                "a condition must be true or false, not {}",
                describe(&value)
            )
        })?)
    }

    /// `path = value` for everything that it reads, to show why a condition was false.
    pub(super) fn readings(&self, values: &dyn Values) -> Vec<String> {
        match self.path() {
            Some(path) => vec![format!(
                "{path} is {}",
                self.eval(values)
                    .map_or_else(|_| "missing".to_owned(), |value| brief(&value))
            )],
            None => self
                .children()
                .iter()
                .flat_map(|child| child.readings(values))
                .collect(),
        }
    }
}

pub(super) fn index<'a>(
    base: &'a Value,
    key: &Value,
    name: impl Fn() -> Option<String>,
) -> Result<&'a Value, EvalError> {
    let subject = || name().map_or_else(|| describe(base), |name| format!("`{name}`"));
    let found = match (base, key) {
        // Half of a command's output could hide the very line that a check looks for.
        (Value::Object(map), Value::String(key))
            if map.get(&format!("{key}_truncated")) == Some(&Value::Bool(true)) =>
        {
            return Err(format!(
                "only part of `{key}` was kept in {}; all of it is in the evidence",
                subject()
            )
            .into());
        }
        (Value::Object(map), Value::String(key)) => map.get(key),
        (Value::Array(items), _) if let Some(at) = key.as_i64() => {
            position(at, items.len()).and_then(|at| items.get(at))
        }
        (Value::Null, _) => {
            return Err(EvalError::Missing(format!(
                "{} has no value, so it has no {key}",
                subject()
            )));
        }
        _ => return Err(format!("cannot look up {key} in {}", describe(base)).into()),
    };
    found.ok_or_else(|| EvalError::Missing(format!("{} has no {key}", subject())))
}

/// A negative index counts from the end.
fn position(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 {
        length.checked_sub(distance)
    } else {
        Some(distance)
    }
}

fn slice(base: &Value, start: &Value, stop: &Value) -> Result<Value, String> {
    let range = |length: usize| {
        let bound = |value: &Value, default| match value.as_i64() {
            Some(at) => Ok(position(at, length).unwrap_or(0).min(length)),
            None if value.is_null() => Ok(default),
            None => Err(format!(
                "a slice's bounds are integers, not {}",
                describe(value)
            )),
        };
        let start = bound(start, 0)?;
        Ok::<_, String>(start..bound(stop, length)?.max(start))
    };
    match base {
        Value::Array(items) => Ok(items[range(items.len())?].into()),
        Value::String(text) => {
            let range = range(text.chars().count())?;
            Ok(text
                .chars()
                .skip(range.start)
                .take(range.len())
                .collect::<String>()
                .into())
        }
        _ => Err(format!("cannot slice {}", describe(base))),
    }
}

pub(super) fn arithmetic(op: Arithmetic, left: &Value, right: &Value) -> Result<Value, String> {
    if let (Arithmetic::Add, Value::Array(left), Value::Array(right)) = (op, left, right) {
        return Ok([left.as_slice(), right].concat().into());
    }
    let (Some(x), Some(y)) = (left.as_f64(), right.as_f64()) else {
        return Err(format!(
            "cannot calculate with {} and {}",
            describe(left),
            describe(right)
        ));
    };
    let exact = left
        .as_i64()
        .zip(right.as_i64())
        .and_then(|(x, y)| match op {
            Arithmetic::Add => x.checked_add(y),
            Arithmetic::Subtract => x.checked_sub(y),
            Arithmetic::Multiply => x.checked_mul(y),
            Arithmetic::Divide => None,
            Arithmetic::FloorDivide => x.checked_div_euclid(y),
            Arithmetic::Remainder => x.checked_rem_euclid(y),
            Arithmetic::Power => x.checked_pow(y.try_into().ok()?),
        });
    exact.map(Value::from).map_or_else(
        || {
            finite(match op {
                Arithmetic::Add => x + y,
                Arithmetic::Subtract => x - y,
                Arithmetic::Multiply => x * y,
                Arithmetic::Divide => x / y,
                Arithmetic::FloorDivide => x.div_euclid(y),
                Arithmetic::Remainder => x.rem_euclid(y),
                Arithmetic::Power => x.powf(y),
            })
        },
        Ok,
    )
}

pub(super) fn finite(number: f64) -> Result<Value, String> {
    Number::from_f64(number)
        .map(Value::Number)
        .ok_or_else(|| "the result is not a finite number".to_owned())
}

pub(super) fn within_limit(length: usize) -> Result<(), String> {
    if length > LONGEST_TEXT {
        Err(format!(
            "the text would be longer than {} MiB",
            LONGEST_TEXT >> 20
        ))
    } else {
        Ok(())
    }
}

pub(super) fn bounded(text: String) -> Result<Value, String> {
    within_limit(text.len()).map(|()| text.into())
}

/// A value as it stands inside a longer text.
pub(super) fn as_text(value: &Value) -> Result<Cow<'_, str>, String> {
    match value {
        Value::String(text) => Ok(text.into()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string().into()),
        Value::Null => Err("a missing value cannot stand inside text".to_owned()),
        _ => Err(format!(
            "{} cannot stand inside text without `| join(\",\")` or `| tojson`",
            describe(value)
        )),
    }
}

pub(super) fn brief(value: &Value) -> String {
    shorten(&value.to_string(), 60).into_owned()
}

pub(super) fn describe(value: &Value) -> String {
    match value {
        Value::Null => "a missing value".to_owned(),
        Value::Bool(flag) => format!("`{flag}`"),
        Value::Number(number) => format!("the number {number}"),
        Value::String(_) => format!("the text {}", brief(value)),
        Value::Array(_) => format!("the list {}", brief(value)),
        Value::Object(_) => "a map".to_owned(),
    }
}
