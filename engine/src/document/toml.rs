//! TOML into the common tree.

use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{DEEPEST, Entry, Kind, Node, number, too_deep};
use crate::{Diagnostic, Diagnostics, Source};

pub(super) fn parse(source: &Arc<Source>, found: &mut Diagnostics) -> Result<Node, Diagnostic> {
    let (table, errors) = DeTable::parse_recoverable(source.text());
    for error in errors {
        let span = error.span().unwrap_or_default();
        // Checking can go on after a duplicate key. After bad syntax, the tree cannot be trusted.
        if error.message() != "duplicate key" {
            return Err(
                Diagnostic::new(format!("invalid TOML: {}", error.message())).at(source, span),
            );
        }
        let key = source.text().get(span.clone()).unwrap_or_default();
        found.push(Diagnostic::new(format!("duplicate key `{key}`")).at(source, span));
    }
    let root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
    convert(&root, 0, source, found)
}

fn convert(
    value: &Spanned<DeValue<'_>>,
    depth: usize,
    source: &Arc<Source>,
    found: &mut Diagnostics,
) -> Result<Node, Diagnostic> {
    let span = value.span();
    if depth > DEEPEST {
        return Err(too_deep(source, span));
    }
    let spelling = source.text().get(span.clone()).unwrap_or_default();
    let kind = match value.get_ref() {
        DeValue::String(text) => Ok(Kind::Text(text.to_string())),
        DeValue::Datetime(_) => Ok(Kind::Text(spelling.to_owned())),
        DeValue::Boolean(flag) => Ok(Kind::Bool(*flag)),
        DeValue::Integer(integer) => number::integer(spelling, integer.as_str(), integer.radix()),
        DeValue::Float(float) => number::float(spelling, float.as_str()),
        DeValue::Array(items) => {
            let items = items
                .iter()
                .map(|item| convert(item, depth + 1, source, found));
            Ok(Kind::List(items.collect::<Result<_, _>>()?))
        }
        DeValue::Table(table) => {
            let entries = table.iter().map(|(key, value)| {
                let value = convert(value, depth + 1, source, found)?;
                Ok(Entry {
                    key: key.get_ref().to_string(),
                    key_span: key.span(),
                    value,
                })
            });
            Ok(Kind::Map(entries.collect::<Result<_, Diagnostic>>()?))
        }
    };
    let kind = kind.unwrap_or_else(|refusal| {
        found.push(refusal.at(source, span.clone()));
        Kind::Refused
    });
    Ok(Node { span, kind })
}
