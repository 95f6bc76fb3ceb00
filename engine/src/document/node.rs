//! The tree that both formats are read into.

use std::ops::Range;

use serde_json::{Number, Value};

/// Byte offsets into a file.
pub(crate) type Span = Range<usize>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub(crate) span: Span,
    pub(crate) kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Null,
    Bool(bool),
    Number {
        value: Number,
        /// How it was written, if that is not how it prints: `580.10` may have been meant as text.
        spelling: Option<Box<str>>,
    },
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
    /// A value that has been refused or is checked elsewhere, so that nothing complains of it twice.
    Refused,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) key: String,
    pub(crate) key_span: Span,
    pub(crate) value: Node,
}

impl Node {
    pub(crate) fn empty_map(span: Span) -> Self {
        Self {
            span,
            kind: Kind::Map(Vec::new()),
        }
    }

    /// A value that stands in no file, so that it can be checked like one that does.
    pub(crate) fn from_value(value: &Value) -> Self {
        let entry = |(key, value): (&String, &Value)| Entry {
            key: key.clone(),
            key_span: 0..0,
            value: Self::from_value(value),
        };
        let kind = match value {
            Value::Null => Kind::Null,
            Value::Bool(flag) => Kind::Bool(*flag),
            Value::Number(value) => Kind::Number {
                value: value.clone(),
                spelling: None,
            },
            Value::String(text) => Kind::Text(text.clone()),
            Value::Array(items) => Kind::List(items.iter().map(Self::from_value).collect()),
            Value::Object(map) => Kind::Map(map.iter().map(entry).collect()),
        };
        Self { span: 0..0, kind }
    }

    /// Moves every span on by `distance`.
    pub(crate) fn shift(&mut self, distance: usize) {
        let shift = |span: &mut Span| *span = span.start + distance..span.end + distance;
        shift(&mut self.span);
        match &mut self.kind {
            _ if distance == 0 => {}
            Kind::List(items) => items.iter_mut().for_each(|item| item.shift(distance)),
            Kind::Map(entries) => {
                for entry in entries {
                    shift(&mut entry.key_span);
                    entry.value.shift(distance);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn to_value(&self) -> Value {
        match &self.kind {
            Kind::Null | Kind::Refused => Value::Null,
            Kind::Bool(flag) => Value::Bool(*flag),
            Kind::Number { value, .. } => Value::Number(value.clone()),
            Kind::Text(text) => Value::String(text.clone()),
            Kind::List(items) => items.iter().map(Self::to_value).collect(),
            Kind::Map(entries) => entries
                .iter()
                .map(|entry| (entry.key.clone(), entry.value.to_value()))
                .collect(),
        }
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        match &self.kind {
            Kind::Map(entries) => entries,
            _ => &[],
        }
    }

    pub(crate) fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|entry| &entry.value)
    }

    pub(crate) fn into_entries(self) -> Vec<Entry> {
        match self.kind {
            Kind::Map(entries) => entries,
            _ => Vec::new(),
        }
    }

    /// Moves a key's value out, leaving one that suits any type.
    pub(crate) fn take(&mut self, key: &str) -> Option<Self> {
        let Kind::Map(entries) = &mut self.kind else {
            return None;
        };
        let value = &mut entries.iter_mut().find(|entry| entry.key == key)?.value;
        Some(Self {
            span: value.span.clone(),
            kind: std::mem::replace(&mut value.kind, Kind::Refused),
        })
    }

    pub(crate) fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The items of a list, or the value itself where one may stand for a list of one.
    pub(crate) fn one_or_many(&self) -> &[Self] {
        match &self.kind {
            Kind::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The value at `path` and `true`, or its nearest parent and `false`.
    pub(crate) fn locate(&self, path: &[impl AsRef<str>]) -> (&Self, bool) {
        let mut node = self;
        for segment in path {
            let child = match &node.kind {
                Kind::List(items) => segment
                    .as_ref()
                    .parse()
                    .ok()
                    .and_then(|index: usize| items.get(index)),
                _ => node.get(segment.as_ref()),
            };
            match child {
                Some(child) => node = child,
                None => return (node, false),
            }
        }
        (node, true)
    }

    /// How a message speaks of this value.
    pub(crate) fn describe(&self) -> String {
        match &self.kind {
            Kind::Null | Kind::Refused => "nothing".to_owned(),
            Kind::Bool(flag) => format!("`{flag}`"),
            Kind::Number {
                spelling: Some(spelling),
                ..
            } => format!("the number {spelling}"),
            Kind::Number { value, .. } => format!("the number {value}"),
            Kind::Text(text) => format!("the text {:?}", crate::text::shorten(text, 40)),
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a map".to_owned(),
        }
    }
}
