//! Comparisons that refuse to answer when the two sides are not the same kind of thing.

use std::cmp::Ordering;
use std::fmt;
use std::mem::discriminant;

use serde_json::{Number, Value};

use super::eval::describe;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    NotIn,
}

impl Comparison {
    /// For an ordering, the one that says the same with the two sides swapped.
    pub(super) fn mirrored(self) -> Option<Self> {
        match self {
            Self::Less => Some(Self::Greater),
            Self::AtMost => Some(Self::AtLeast),
            Self::Greater => Some(Self::Less),
            Self::AtLeast => Some(Self::AtMost),
            _ => None,
        }
    }

    pub(super) fn holds(self, left: &Value, right: &Value) -> Result<bool, String> {
        Ok(match self {
            Self::Equal => equal(left, right)?,
            Self::Unequal => !equal(left, right)?,
            Self::Less => order(left, right)?.is_lt(),
            Self::AtMost => order(left, right)?.is_le(),
            Self::Greater => order(left, right)?.is_gt(),
            Self::AtLeast => order(left, right)?.is_ge(),
            Self::In => contains(right, left)?,
            Self::NotIn => !contains(right, left)?,
        })
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Equal => "==",
            Self::Unequal => "!=",
            Self::Less => "<",
            Self::AtMost => "<=",
            Self::Greater => ">",
            Self::AtLeast => ">=",
            Self::In => "in",
            Self::NotIn => "not in",
        })
    }
}

fn incomparable(left: &Value, right: &Value) -> String {
    format!("cannot compare {} with {}", describe(left), describe(right))
}

/// Two missing values are not equal either: neither was measured.
fn equal(left: &Value, right: &Value) -> Result<bool, String> {
    if left.is_null() || discriminant(left) != discriminant(right) {
        return Err(incomparable(left, right));
    }
    Ok(same(left, right))
}

/// Equality in which 1 and 1.0 are the same.
pub(super) fn same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => order_numbers(left, right).is_eq(),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .zip(right)
                    .all(|(left, right)| same(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .all(|(key, left)| right.get(key).is_some_and(|right| same(left, right)))
        }
        _ => left == right,
    }
}

/// Only numbers have an order: as text, "9.5" would be above "40".
fn order(left: &Value, right: &Value) -> Result<Ordering, String> {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => Ok(order_numbers(left, right)),
        _ => Err(incomparable(left, right)),
    }
}

pub(super) fn order_numbers(left: &Number, right: &Number) -> Ordering {
    match (left.as_i128(), right.as_i128()) {
        (Some(left), Some(right)) => left.cmp(&right),
        // JSON holds no NaN, so two numbers always have an order.
        _ => left
            .as_f64()
            .partial_cmp(&right.as_f64())
            .unwrap_or(Ordering::Equal),
    }
}

fn contains(whole: &Value, part: &Value) -> Result<bool, String> {
    let comparable = |items: &[Value]| {
        items.is_empty()
            || items
                .iter()
                .any(|item| discriminant(item) == discriminant(part))
    };
    match (whole, part) {
        (Value::String(text), Value::String(part)) => Ok(text.contains(part.as_str())),
        (Value::Object(map), Value::String(key)) => Ok(map.contains_key(key)),
        (Value::Array(items), _) if !part.is_null() && comparable(items) => {
            Ok(items.iter().any(|item| same(item, part)))
        }
        _ => Err(format!(
            "cannot look for {} in {}",
            describe(part),
            describe(whole)
        )),
    }
}
