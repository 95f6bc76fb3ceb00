//! The types that `flow check` reasons about. They come from the steps' JSON Schemas.

mod conform;
mod from_schema;

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

pub(crate) use self::conform::Mismatch;
pub(crate) use self::from_schema::schema_of;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Type {
    Any,
    Null,
    Bool,
    Integer(Bounds),
    Number(Bounds),
    Text,
    Duration,
    /// One of a few fixed values.
    Choice(Arc<[Value]>),
    List(Arc<Type>),
    Record(Arc<Record>),
    Either(Arc<[Type]>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Bounds {
    at_least: Option<f64>,
    above: Option<f64>,
    at_most: Option<f64>,
}

/// A map, with the keys that are known.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Record {
    pub(crate) fields: IndexMap<String, Type>,
    pub(crate) required: Vec<String>,
    /// The type of any other key's value; `None` if there may be no other keys.
    pub(crate) others: Option<Type>,
}

impl Record {
    pub(crate) fn field(&self, name: &str) -> Option<&Type> {
        self.fields.get(name).or(self.others.as_ref())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.keys().map(String::as_str)
    }
}

impl Type {
    const UNBOUNDED: Bounds = Bounds {
        at_least: None,
        above: None,
        at_most: None,
    };
    pub(crate) const INTEGER: Self = Self::Integer(Self::UNBOUNDED);
    pub(crate) const NUMBER: Self = Self::Number(Self::UNBOUNDED);

    pub(crate) fn list(item: Self) -> Self {
        Self::List(Arc::new(item))
    }

    pub(crate) fn map(value: Self) -> Self {
        Self::Record(Arc::new(Record {
            others: Some(value),
            ..Record::default()
        }))
    }

    /// What can stand inside text.
    pub(crate) fn scalar() -> Self {
        Self::Either([Self::Text, Self::NUMBER, Self::Bool].into())
    }

    /// The type of this list's items.
    pub(crate) fn item(&self) -> Self {
        Self::either(self.alternatives().iter().filter_map(|one| match one {
            Self::List(item) => Some(Self::clone(item)),
            _ => None,
        }))
    }

    /// The type of the value under `name`, if this can be a map with that key.
    pub(crate) fn field(&self, name: &str) -> Option<&Self> {
        self.alternatives().iter().find_map(|one| match one {
            Self::Record(record) => record.field(name),
            _ => None,
        })
    }

    /// The empty list or map, if this record takes one under `name`.
    pub(crate) fn empty_field(&self, name: &str) -> Option<Value> {
        let Self::Record(record) = self else {
            return None;
        };
        let field = record.field(name)?;
        [
            Value::Array(Vec::new()),
            Value::Object(serde_json::Map::new()),
        ]
        .into_iter()
        .find(|empty| field.first_mismatch(empty).is_none())
    }

    /// A map with exactly these keys.
    pub(crate) fn record(fields: impl IntoIterator<Item = (String, Self)>) -> Self {
        Self::Record(Arc::new(Record {
            fields: fields.into_iter().collect(),
            ..Record::default()
        }))
    }

    /// The simplest type that allows a value of any of `types`.
    pub(crate) fn either(types: impl IntoIterator<Item = Self>) -> Self {
        const MOST: usize = 32;
        let mut distinct: Vec<Self> = Vec::new();
        let mut choices = Vec::new();
        for one in types {
            for one in one.alternatives() {
                match one {
                    Self::Any => return Self::Any,
                    Self::Choice(values) => choices.extend(values.iter().cloned()),
                    _ if distinct.contains(one) => {}
                    _ if distinct.len() == MOST => return Self::Any,
                    _ => distinct.push(one.clone()),
                }
            }
        }
        if !choices.is_empty() {
            distinct.insert(0, Self::Choice(choices.into()));
        }
        match distinct.as_slice() {
            [] => Self::Any,
            [only] => only.clone(),
            _ => Self::Either(distinct.into()),
        }
    }

    pub(crate) fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Bool,
            Value::Number(number) if number.is_f64() => Self::NUMBER,
            Value::Number(_) => Self::INTEGER,
            Value::String(_) => Self::Text,
            Value::Array(items) => Self::list(Self::either(items.iter().map(Self::of_value))),
            Value::Object(map) => Self::record(
                map.iter()
                    .map(|(key, value)| (key.clone(), Self::of_value(value))),
            ),
        }
    }

    pub(crate) fn alternatives(&self) -> &[Self] {
        match self {
            Self::Either(types) => types,
            _ => std::slice::from_ref(self),
        }
    }

    /// Whether some value of this type would suit `wanted`. If that depends on the value, this
    /// says yes, and the value is checked once it is known.
    pub(crate) fn could_be(&self, wanted: &Self) -> bool {
        // Two optional types share null, which says nothing of whether they agree.
        let optional = self.alternatives().len() > 1;
        let mut own = self
            .alternatives()
            .iter()
            .filter(|one| !(optional && **one == Self::Null));
        own.any(|one| {
            wanted
                .alternatives()
                .iter()
                .any(|other| one.overlaps(other))
        })
    }

    fn overlaps(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (Self::Any, _)
            | (_, Self::Any)
            | (Self::Null, Self::Null)
            | (Self::Bool, Self::Bool)
            | (Self::Integer(_) | Self::Number(_), Self::Integer(_) | Self::Number(_))
            | (Self::Text | Self::Duration, Self::Text | Self::Duration) => true,
            (Self::Choice(own), Self::Choice(wanted)) => {
                own.iter().any(|value| wanted.contains(value))
            }
            (Self::Choice(values), other) | (other, Self::Choice(values)) => values
                .iter()
                .any(|value| Self::of_value(value).overlaps(other)),
            (Self::List(own), Self::List(wanted)) => own.could_be(wanted),
            (Self::Record(own), Self::Record(wanted)) => {
                wanted.required.iter().all(|name| own.field(name).is_some())
                    && own.fields.iter().all(|(name, own)| {
                        wanted
                            .field(name)
                            .is_some_and(|wanted| own.could_be(wanted))
                    })
            }
            _ => false,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any value"),
            Self::Null => f.write_str("nothing"),
            Self::Bool => f.write_str("true or false"),
            Self::Integer(_) => f.write_str("an integer"),
            Self::Number(_) => f.write_str("a number"),
            Self::Text => f.write_str("text"),
            Self::Duration => f.write_str("a length of time such as 30m"),
            Self::Choice(values) => write!(
                f,
                "one of {}",
                crate::text::some_of(values.iter().map(plain), 24)
            ),
            Self::List(_) => f.write_str("a list"),
            Self::Record(record) if record.fields.is_empty() => f.write_str("a map"),
            Self::Record(record) => {
                write!(f, "a map of {}", crate::text::some_of(record.names(), 4))
            }
            Self::Either(types) => {
                let named: Vec<String> = types
                    .iter()
                    .filter(|one| **one != Self::Null)
                    .map(Self::to_string)
                    .collect();
                f.write_str(&named.join(" or "))
            }
        }
    }
}

/// A value without the quotes that JSON would put around text.
fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}
