//! The filters (`x | length`), tests (`x is defined`) and functions (`range(4)`).
//!
//! They have Jinja's names, but never guess: `"n/a" | float` is an error, not 0.

use std::collections::HashSet;
use std::fmt;
use std::ops::RangeInclusive;

use serde_json::{Number, Value, json};

use super::compare::order_numbers;
use super::eval::{arithmetic, as_text, describe, finite, index, within_limit};
use super::{Arithmetic, Comparison};

const LONGEST_RANGE: usize = 100_000;

/// The most work for one filter: the number of items, times the size of what each is compared with.
/// Nothing can interrupt an expression, so it must be quick.
const MOST_WORK: usize = 50_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Filter,
    Test,
    Function,
}

/// The type of a result.
#[derive(Clone, Copy, Debug)]
pub(super) enum Gives {
    Bool,
    Integer,
    Number,
    Text,
    List,
    /// The type of the input.
    Same,
    /// The type of the input's items.
    Item,
    /// The type of the input or of the argument.
    Fallback,
}

type Outcome = Result<Value, String>;

#[derive(Debug)]
pub(super) struct Filter {
    role: Role,
    name: &'static str,
    /// How many arguments it takes beside its input.
    pub(super) arguments: RangeInclusive<usize>,
    pub(super) gives: Gives,
    /// Whether a missing input reaches it as null, and is no error.
    pub(super) takes_missing: bool,
    function: fn(&[&Value]) -> Outcome,
}

impl Filter {
    pub(super) fn apply(&self, args: &[&Value]) -> Outcome {
        (self.function)(args).map_err(|why| format!("`{}`: {why}", self.name))
    }

    const fn taking_missing(mut self) -> Self {
        self.takes_missing = true;
        self
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Filter => "filter",
            Self::Test => "test",
            Self::Function => "function",
        })
    }
}

pub(super) fn find(role: Role, name: &str) -> Option<&'static Filter> {
    ALL.iter()
        .find(|filter| filter.role == role && filter.name == name)
}

pub(super) fn names(role: Role) -> impl Iterator<Item = &'static str> {
    ALL.iter()
        .filter(move |filter| filter.role == role)
        .map(|filter| filter.name)
}

const fn filter(
    name: &'static str,
    arguments: RangeInclusive<usize>,
    gives: Gives,
    function: fn(&[&Value]) -> Outcome,
) -> Filter {
    Filter {
        role: Role::Filter,
        name,
        arguments,
        gives,
        takes_missing: false,
        function,
    }
}

const fn test(name: &'static str, arguments: usize, function: fn(&[&Value]) -> Outcome) -> Filter {
    Filter {
        role: Role::Test,
        ..filter(name, arguments..=arguments, Gives::Bool, function)
    }
}

static ALL: &[Filter] = &[
    filter("default", 1..=1, Gives::Fallback, |a| {
        Ok(a[usize::from(a[0].is_null())].clone())
    })
    .taking_missing(),
    filter("length", 0..=0, Gives::Integer, |a| length(a[0])),
    filter("int", 0..=0, Gives::Integer, |a| int(a[0])),
    filter("float", 0..=0, Gives::Number, |a| finite(float(a[0])?)),
    filter("string", 0..=0, Gives::Text, |a| Ok(as_text(a[0])?.into())),
    filter("tojson", 0..=0, Gives::Text, |a| {
        Ok(a[0].to_string().into())
    }),
    filter("abs", 0..=0, Gives::Number, |a| abs(a[0])),
    filter("round", 0..=1, Gives::Number, |a| {
        round(a[0], a.get(1).copied())
    }),
    filter("min", 0..=0, Gives::Number, |a| {
        only(numbers(a[0])?.into_iter().min_by(order_numbers))
    }),
    filter("max", 0..=0, Gives::Number, |a| {
        only(numbers(a[0])?.into_iter().max_by(order_numbers))
    }),
    filter("sum", 0..=0, Gives::Number, |a| sum(list(a[0])?)),
    filter("first", 0..=0, Gives::Item, |a| {
        only(list(a[0])?.first().cloned())
    }),
    filter("last", 0..=0, Gives::Item, |a| {
        only(list(a[0])?.last().cloned())
    }),
    filter("list", 0..=0, Gives::Same, |a| Ok(list(a[0])?.into())),
    filter("reverse", 0..=0, Gives::Same, |a| {
        Ok(list(a[0])?.iter().rev().cloned().collect())
    }),
    filter("sort", 0..=0, Gives::Same, |a| sort(a[0])),
    filter("unique", 0..=0, Gives::Same, |a| unique(a[0])),
    filter("items", 0..=0, Gives::List, |a| items(a[0])),
    filter("map", 1..=3, Gives::List, map),
    filter("pluck", 1..=1, Gives::List, |a| {
        list(a[0])?
            .iter()
            .map(|item| attribute(item, a[1]).cloned())
            .collect()
    }),
    filter("select", 1..=2, Gives::Same, |a| {
        select(a[0], None, &a[1..], true)
    }),
    filter("reject", 1..=2, Gives::Same, |a| {
        select(a[0], None, &a[1..], false)
    }),
    filter("selectattr", 2..=3, Gives::Same, |a| {
        select(a[0], Some(a[1]), &a[2..], true)
    }),
    filter("rejectattr", 2..=3, Gives::Same, |a| {
        select(a[0], Some(a[1]), &a[2..], false)
    }),
    filter("join", 0..=1, Gives::Text, |a| {
        join(a[0], a.get(1).map_or(Ok(""), |between| text(between))?)
    }),
    filter("split", 0..=1, Gives::List, |a| {
        split(text(a[0])?, a.get(1).copied())
    }),
    filter("lines", 0..=0, Gives::List, |a| {
        Ok(text(a[0])?.lines().collect())
    }),
    filter("trim", 0..=0, Gives::Text, |a| {
        Ok(text(a[0])?.trim().into())
    }),
    filter("lower", 0..=0, Gives::Text, |a| {
        Ok(text(a[0])?.to_lowercase().into())
    }),
    filter("upper", 0..=0, Gives::Text, |a| {
        Ok(text(a[0])?.to_uppercase().into())
    }),
    filter("replace", 2..=2, Gives::Text, |a| {
        replace(text(a[0])?, text(a[1])?, text(a[2])?)
    }),
    test("defined", 0, |a| Ok((!a[0].is_null()).into())).taking_missing(),
    test("undefined", 0, |a| Ok(a[0].is_null().into())).taking_missing(),
    test("none", 0, |a| Ok(a[0].is_null().into())),
    test("number", 0, |a| Ok(a[0].is_number().into())),
    test("string", 0, |a| Ok(a[0].is_string().into())),
    test("boolean", 0, |a| Ok(a[0].is_boolean().into())),
    test("startingwith", 1, |a| {
        Ok(text(a[0])?.starts_with(text(a[1])?).into())
    }),
    test("endingwith", 1, |a| {
        Ok(text(a[0])?.ends_with(text(a[1])?).into())
    }),
    test("eq", 1, |a| Ok(Comparison::Equal.holds(a[0], a[1])?.into())),
    test("equalto", 1, |a| {
        Ok(Comparison::Equal.holds(a[0], a[1])?.into())
    }),
    test("ne", 1, |a| {
        Ok(Comparison::Unequal.holds(a[0], a[1])?.into())
    }),
    test("lt", 1, |a| Ok(Comparison::Less.holds(a[0], a[1])?.into())),
    test("le", 1, |a| {
        Ok(Comparison::AtMost.holds(a[0], a[1])?.into())
    }),
    test("gt", 1, |a| {
        Ok(Comparison::Greater.holds(a[0], a[1])?.into())
    }),
    test("ge", 1, |a| {
        Ok(Comparison::AtLeast.holds(a[0], a[1])?.into())
    }),
    test("in", 1, |a| Ok(Comparison::In.holds(a[0], a[1])?.into())),
    Filter {
        role: Role::Function,
        ..filter("range", 1..=3, Gives::List, range)
    },
];

fn expected(wanted: &str, found: &Value) -> String {
    format!("expected {wanted}, found {}", describe(found))
}

fn text(value: &Value) -> Result<&str, String> {
    value.as_str().ok_or_else(|| expected("text", value))
}

fn list(value: &Value) -> Result<&[Value], String> {
    value
        .as_array()
        .map(Vec::as_slice)
        .ok_or_else(|| expected("a list", value))
}

fn integer(value: &Value) -> Result<i64, String> {
    value.as_i64().ok_or_else(|| expected("an integer", value))
}

fn numbers(value: &Value) -> Result<Vec<Number>, String> {
    list(value)?
        .iter()
        .map(|item| {
            item.as_number()
                .cloned()
                .ok_or_else(|| expected("a number", item))
        })
        .collect()
}

fn only(found: Option<impl Into<Value>>) -> Outcome {
    found
        .map(Into::into)
        .ok_or_else(|| "the list is empty".to_owned())
}

fn length(value: &Value) -> Outcome {
    match value {
        Value::Array(items) => Ok(items.len().into()),
        Value::Object(map) => Ok(map.len().into()),
        Value::String(text) => Ok(text.chars().count().into()),
        _ => Err(expected("a list, a map or text", value)),
    }
}

fn float(value: &Value) -> Result<f64, String> {
    let number = value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok());
    number
        .filter(|number| number.is_finite())
        .ok_or_else(|| expected("a number", value))
}

fn int(value: &Value) -> Outcome {
    let whole = match as_text(value)?.trim().parse::<i64>() {
        Ok(whole) => Ok(whole),
        Err(_) => float(value)?.trunc().to_string().parse(),
    };
    whole
        .map(Value::from)
        .map_err(|_| format!("{} is too large", describe(value)))
}

fn abs(value: &Value) -> Outcome {
    let sign = if value.as_f64().is_some_and(|number| number < 0.0) {
        -1
    } else {
        1
    };
    arithmetic(Arithmetic::Multiply, value, &sign.into())
}

fn round(value: &Value, digits: Option<&Value>) -> Outcome {
    let number = value.as_f64().ok_or_else(|| expected("a number", value))?;
    let Some(digits) = digits else {
        return int(&finite(number.round())?);
    };
    let scale = 10f64.powi(i32::try_from(integer(digits)?).unwrap_or(i32::MAX));
    finite((number * scale).round() / scale)
}

fn sum(items: &[Value]) -> Outcome {
    items.iter().try_fold(Value::from(0), |total, item| {
        arithmetic(Arithmetic::Add, &total, item)
    })
}

fn sort(value: &Value) -> Outcome {
    if let Ok(mut texts) = list(value)?.iter().map(text).collect::<Result<Vec<_>, _>>() {
        texts.sort_unstable();
        return Ok(texts.into());
    }
    let mut numbers = numbers(value)?;
    numbers.sort_by(|left, right| {
        left.as_f64()
            .unwrap_or_default()
            .total_cmp(&right.as_f64().unwrap_or_default())
    });
    Ok(numbers.into())
}

fn unique(value: &Value) -> Outcome {
    let mut seen = HashSet::new();
    Ok(list(value)?
        .iter()
        .filter(|item| seen.insert(*item))
        .cloned()
        .collect())
}

fn items(value: &Value) -> Outcome {
    let map = value.as_object().ok_or_else(|| expected("a map", value))?;
    Ok(map.iter().map(|(key, value)| json!([key, value])).collect())
}

/// Follows a dotted path such as `json.busbw`.
fn attribute<'a>(item: &'a Value, path: &Value) -> Result<&'a Value, String> {
    text(path)?.split('.').try_fold(item, |value, key| {
        let key = if value.is_array() {
            key.parse::<i64>().map_or_else(|_| key.into(), Value::from)
        } else {
            key.into()
        };
        index(value, &key, || None).map_err(|error| error.to_string())
    })
}

/// Applies the filter or test that `call` names, with the rest of `call` as its arguments.
fn apply_named(role: Role, subject: &Value, call: &[&Value]) -> Outcome {
    let name = text(call[0])?;
    let named = find(role, name).filter(|named| named.arguments.contains(&(call.len() - 1)));
    let named = named.ok_or_else(|| format!("no {role} `{name}` takes these arguments"))?;
    named.apply(&[&[subject], &call[1..]].concat())
}

fn size(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(map) => map.values().map(size).sum(),
        Value::String(text) => text.len() / 16,
        _ => 0,
    }
}

/// The items of `value`, if applying `call` to each is not too much work.
fn each_of<'a>(value: &'a Value, call: &[&Value]) -> Result<&'a [Value], String> {
    let (items, each) = (list(value)?, call.iter().copied().map(size).sum());
    if items.len().saturating_mul(each) > MOST_WORK {
        return Err(format!(
            "{} items, each against {each} values, is more work than the limit of {MOST_WORK}",
            items.len()
        ));
    }
    Ok(items)
}

fn map(args: &[&Value]) -> Outcome {
    let mut length = 0;
    let each = each_of(args[0], &args[1..])?.iter().map(|item| {
        let mapped = apply_named(Role::Filter, item, &args[1..])?;
        length += mapped.as_str().map_or(0, str::len);
        within_limit(length).map(|()| mapped)
    });
    each.collect()
}

fn select(value: &Value, path: Option<&Value>, call: &[&Value], keep: bool) -> Outcome {
    let mut kept = Vec::new();
    for item in each_of(value, call)? {
        let subject = path.map_or(Ok(item), |path| attribute(item, path))?;
        if apply_named(Role::Test, subject, call)? == keep {
            kept.push(item.clone());
        }
    }
    Ok(kept.into())
}

fn join(value: &Value, between: &str) -> Outcome {
    let parts = list(value)?
        .iter()
        .map(as_text)
        .collect::<Result<Vec<_>, _>>()?;
    within_limit(parts.iter().map(|part| part.len() + between.len()).sum())?;
    Ok(parts.join(between).into())
}

fn split(whole: &str, at: Option<&Value>) -> Outcome {
    Ok(match at {
        Some(at) => whole.split(text(at)?).collect(),
        None => whole.split_whitespace().collect(),
    })
}

fn replace(whole: &str, old: &str, new: &str) -> Outcome {
    within_limit(whole.len() + whole.matches(old).count() * new.len())?;
    Ok(whole.replace(old, new).into())
}

fn range(args: &[&Value]) -> Outcome {
    let (start, stop) = if args.len() == 1 {
        (0, integer(args[0])?)
    } else {
        (integer(args[0])?, integer(args[1])?)
    };
    let step = args.get(2).map_or(Ok(1), |step| integer(step))?;
    let step = usize::try_from(step)
        .ok()
        .filter(|step| *step > 0)
        .ok_or("the step must be above 0")?;
    let numbers: Vec<i64> = (start..stop)
        .step_by(step)
        .take(LONGEST_RANGE + 1)
        .collect();
    if numbers.len() > LONGEST_RANGE {
        Err(format!("it has more than {LONGEST_RANGE} items"))
    } else {
        Ok(numbers.into())
    }
}
