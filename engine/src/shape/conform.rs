//! Finds every way in which a value does not fit its type.

use std::sync::Arc;

use serde_json::{Number, Value};

use super::{Bounds, Record, Type, plain};
use crate::document::{Entry, Kind, Node, Span};
use crate::{Diagnostic, Duration, Source, suggestion};

/// One way in which a value does not fit its type.
#[derive(Debug)]
pub(crate) struct Mismatch {
    pub(crate) span: Span,
    /// The keys that lead to it, for a value that stands in no file.
    pub(crate) path: Vec<String>,
    pub(crate) message: String,
    pub(crate) hint: Option<String>,
}

impl Mismatch {
    pub(crate) fn new(span: &Span, message: String, hint: Option<String>) -> Self {
        Self {
            span: span.clone(),
            path: Vec::new(),
            message,
            hint,
        }
    }

    pub(crate) fn at(self, source: &Arc<Source>) -> Diagnostic {
        Diagnostic {
            hint: self.hint,
            ..Diagnostic::new(self.message).at(source, self.span)
        }
    }

    /// The message, preceded by the path to the wrong part of the value.
    pub(crate) fn located(&self) -> String {
        if self.path.is_empty() {
            self.message.clone()
        } else {
            format!("`{}`: {}", self.path.join("."), self.message)
        }
    }
}

/// Gives the type of a piece of text that holds `${{ }}`, and `None` for plain text.
type Computed<'a> = &'a dyn Fn(&Node) -> Option<Type>;

impl Type {
    pub(crate) fn mismatches(&self, node: &Node) -> Vec<Mismatch> {
        self.mismatches_with(node, &|_| None)
    }

    pub(crate) fn first_mismatch(&self, value: &Value) -> Option<Mismatch> {
        self.mismatches(&Node::from_value(value)).into_iter().next()
    }

    pub(crate) fn mismatches_with(&self, node: &Node, computed: Computed<'_>) -> Vec<Mismatch> {
        if let Some(found) = node.text().and_then(|_| computed(node)) {
            let message = || format!("expected {self}, but this gives {found}");
            return if found.could_be(self) {
                Vec::new()
            } else {
                vec![Mismatch::new(&node.span, message(), None)]
            };
        }
        // Where text would do as well, `580.10` must not quietly become 580.1.
        if let Kind::Number {
            value,
            spelling: Some(spelling),
        } = &node.kind
            && self
                .alternatives()
                .iter()
                .any(|one| matches!(one, Self::Any | Self::Text))
        {
            let message = format!("`{spelling}` would be read as the number {value}");
            let hint = format!(
                "if it is text, quote it: \"{spelling}\"; if it is a number, write {value}"
            );
            return vec![Mismatch::new(&node.span, message, Some(hint))];
        }
        // Of the alternatives that are of the right kind, the nearest miss is the one to report.
        let tried = self
            .alternatives()
            .iter()
            .filter_map(|one| one.examine(node, computed));
        tried
            .min_by_key(Vec::len)
            .unwrap_or_else(|| vec![self.wrong_kind(node)])
    }

    /// `None` if `node` is not even the right kind of value.
    fn examine(&self, node: &Node, computed: Computed<'_>) -> Option<Vec<Mismatch>> {
        let refuse = |message: Option<String>| {
            message
                .map(|message| Mismatch::new(&node.span, message, None))
                .into_iter()
                .collect()
        };
        Some(match (self, &node.kind) {
            (Self::Any, Kind::List(items)) => items_of(self, items, computed),
            (Self::List(item), Kind::List(items)) => items_of(item, items, computed),
            (Self::Any, Kind::Map(entries)) => entries
                .iter()
                .flat_map(|entry| entry_of(self, entry, computed))
                .collect(),
            (Self::Record(record), Kind::Map(entries)) => record.examine(node, entries, computed),
            (_, Kind::Refused)
            | (Self::Any, _)
            | (Self::Null, Kind::Null)
            | (Self::Bool, Kind::Bool(_))
            | (Self::Text, Kind::Text(_)) => Vec::new(),
            (Self::Integer(bounds), Kind::Number { value, .. }) if !value.is_f64() => {
                refuse(bounds.breach(value))
            }
            (Self::Number(bounds), Kind::Number { value, .. }) => refuse(bounds.breach(value)),
            (Self::Duration, Kind::Text(text)) => refuse(text.parse::<Duration>().err()),
            (Self::Choice(values), _) if values.contains(&node.to_value()) => Vec::new(),
            _ => return None,
        })
    }

    fn wrong_kind(&self, node: &Node) -> Mismatch {
        let hint = self
            .alternatives()
            .iter()
            .find_map(|one| match (one, &node.kind) {
                (Self::Text, Kind::Number { .. } | Kind::Bool(_)) => {
                    Some(format!("quote it: \"{}\"", node.to_value()))
                }
                (Self::Duration, Kind::Number { value, .. }) => {
                    Some(format!("add a unit: {value}s or {value}m"))
                }
                (Self::Integer(_) | Self::Number(_), Kind::Text(text))
                    if text.parse().is_ok_and(f64::is_finite) =>
                {
                    Some("remove the quotes".to_owned())
                }
                (Self::Choice(values), Kind::Text(text)) => {
                    let names: Vec<String> = values.iter().map(plain).collect();
                    suggestion(text, names.iter().map(String::as_str))
                        .filter(|hint| hint.ends_with('?'))
                }
                _ => None,
            });
        Mismatch::new(
            &node.span,
            format!("expected {self}, found {}", node.describe()),
            hint,
        )
    }
}

impl Record {
    fn examine(&self, node: &Node, entries: &[Entry], computed: Computed<'_>) -> Vec<Mismatch> {
        let mut found = Vec::new();
        for entry in entries {
            match self.field(&entry.key) {
                Some(field) => found.extend(entry_of(field, entry, computed)),
                None => found.push(Mismatch::new(
                    &entry.key_span,
                    format!("unknown key `{}`", entry.key),
                    suggestion(&entry.key, self.names()),
                )),
            }
        }
        for name in self.required.iter().filter(|name| node.get(name).is_none()) {
            // A misspelt key is one mistake, not two.
            let meant = format!("did you mean `{name}`?");
            if !found
                .iter()
                .any(|mismatch| mismatch.hint.as_ref() == Some(&meant))
            {
                let span = entries.first().map_or(&node.span, |entry| &entry.key_span);
                found.push(Mismatch::new(span, format!("`{name}` is missing"), None));
            }
        }
        found
    }
}

impl Bounds {
    fn breach(&self, number: &Number) -> Option<String> {
        let value = number.as_f64()?;
        let low = self
            .at_least
            .filter(|low| value < *low)
            .map(|low| format!("at least {low}"));
        let above = self
            .above
            .filter(|low| value <= *low)
            .map(|low| format!("above {low}"));
        let high = self
            .at_most
            .filter(|high| value > *high)
            .map(|high| format!("at most {high}"));
        low.or(above)
            .or(high)
            .map(|limit| format!("{number} is out of range: it must be {limit}"))
    }
}

fn items_of(wanted: &Type, items: &[Node], computed: Computed<'_>) -> Vec<Mismatch> {
    let each = items.iter().enumerate();
    each.flat_map(|(index, item)| under(&index, wanted.mismatches_with(item, computed)))
        .collect()
}

fn entry_of(wanted: &Type, entry: &Entry, computed: Computed<'_>) -> Vec<Mismatch> {
    under(&entry.key, wanted.mismatches_with(&entry.value, computed))
}

fn under(segment: &dyn ToString, mut found: Vec<Mismatch>) -> Vec<Mismatch> {
    for mismatch in &mut found {
        mismatch.path.insert(0, segment.to_string());
    }
    found
}
