//! Joins what several files declare, and refuses what they disagree on.

use std::collections::HashMap;

use indexmap::IndexMap;
use indexmap::map::Entry::{Occupied, Vacant};

use super::{Declared, Splicer};
use crate::document::{Entry, Kind, Node, Span};
use crate::workflow::{Origin, names_a_file};

impl Splicer<'_, '_> {
    /// What a file declares itself (`own`) wins over what its `parts` do.
    pub(super) fn merge(&mut self, parts: Vec<Declared>, own: Declared) -> Declared {
        if parts.is_empty() {
            return own;
        }
        let (mut inputs, mut pools, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
        let mut steps = own.steps;
        for part in parts {
            steps.extend(part.steps);
            inputs.extend(part.inputs);
            pools.extend(part.pools);
            outputs.extend(part.outputs);
        }
        steps.sort_unstable();
        steps.dedup();
        Declared {
            steps,
            inputs: self.join("input", inputs, own.inputs),
            pools: self.join("pool", pools, own.pools),
            outputs: self.outputs(outputs, own.outputs),
        }
    }

    /// Maps of outputs are joined. One expression for all outputs cannot be, so it replaces those
    /// before it, and is replaced by those after it.
    fn outputs(&mut self, mut included: Vec<Node>, own: Option<Node>) -> Option<Node> {
        let is_map = |node: &Node| matches!(node.kind, Kind::Map(_));
        let last = own.as_ref().or(included.last())?.clone();
        if !is_map(&last) {
            return Some(last);
        }
        let maps = included.iter().rposition(|node| !is_map(node));
        let included = included.split_off(maps.map_or(0, |at| at + 1));
        let included = included.into_iter().flat_map(Node::into_entries).collect();
        let own = own.map_or_else(Vec::new, Node::into_entries);
        Some(Node {
            span: last.span,
            kind: Kind::Map(self.join("output", included, own)),
        })
    }

    fn join(&mut self, noun: &str, included: Vec<Entry>, own: Vec<Entry>) -> Vec<Entry> {
        let mut own: IndexMap<String, Entry> = (own.into_iter())
            .map(|entry| (entry.key.clone(), entry))
            .collect();
        let mut joined = IndexMap::<String, Entry>::new();
        for entry in included {
            match joined.entry(entry.key.clone()) {
                Vacant(place) => drop(place.insert(entry)),
                Occupied(first) if !own.contains_key(&entry.key) => {
                    self.compare(noun, first.get(), &entry);
                }
                Occupied(_) => {}
            }
        }
        for (name, entry) in &mut own {
            // An input that is given a new default keeps its description and its `threshold` key.
            if let (Kind::Map(keys), Some(first)) = (&mut entry.value.kind, joined.get(name))
                && noun == "input"
            {
                let kept = first.value.entries().iter();
                let kept = kept.filter(|old| keys.iter().all(|new| new.key != old.key));
                let kept: Vec<Entry> = kept.cloned().collect();
                keys.extend(kept);
            }
        }
        joined.extend(own);
        joined.into_values().collect()
    }

    fn compare(&mut self, noun: &str, first: &Entry, second: &Entry) {
        let (mut one, mut other) = (first.value.to_value(), second.value.to_value());
        let mut differs = "value".to_owned();
        if let (Some(one), Some(other)) = (one.as_object_mut(), other.as_object_mut())
            && noun == "input"
        {
            // Two descriptions that differ tell of two meanings. A missing one tells nothing.
            if !(one.contains_key("description") && other.contains_key("description")) {
                one.shift_remove("description");
                other.shift_remove("description");
            }
            let mut keys = one.keys().chain(other.keys());
            if let Some(key) = keys.find(|key| one.get(*key) != other.get(*key)) {
                differs = format!("`{key}`");
            }
        }
        if one == other {
            return;
        }
        let message = format!(
            "the {noun} `{}` is also declared at {}, with another {differs}",
            second.key,
            self.sources.line_of(&first.key_span)
        );
        let hint = match noun {
            "input" => format!(
                "give one a new name with `rename: {{{}: NEW}}`, or declare it in the including file",
                second.key
            ),
            _ => "declare it in the including file, which then decides".to_owned(),
        };
        self.refuse_clash(&second.key_span, &message, hint);
    }

    /// Users cannot edit a shipped file, so a clash in one is shown at their entry that led to it.
    fn refuse_clash(&mut self, span: &Span, message: &str, hint: String) {
        let Some(entry) = self.own_entry_behind(span).cloned() else {
            return self.refuse(span, message.to_owned(), Some(hint));
        };
        let name = entry.text().unwrap_or_default();
        let hint = if names_a_file(name) {
            hint
        } else {
            format!(
                "call it with `uses`, which keeps its names apart: write \
                 `{{steps: {{run-{name}: {{uses: {name}}}}}}}` in place of `{name}`; \
                 or use `rename` and `rename_steps`"
            )
        };
        let message = format!("`{name}` cannot be included here: {message}");
        self.refuse(&entry.span, message, Some(hint));
    }

    /// The entry in a user's file that led to `span`, if that is in a shipped file.
    fn own_entry_behind(&self, span: &Span) -> Option<&Node> {
        let (mut origin, mut entry) = (self.sources.origin_of(span), None);
        while matches!(origin, Origin::Embedded(_)) {
            let included = self.included.iter().rfind(|one| one.identity == *origin)?;
            origin = self.sources.origin_of(&included.entry.span);
            entry = Some(&included.entry);
        }
        entry
    }

    /// Refuses and drops each step whose name an earlier file has used.
    pub(super) fn refuse_repeated_steps(&mut self) {
        if self.sections.len() < 2 {
            return;
        }
        let mut first = HashMap::<String, Span>::new();
        let mut repeated = Vec::new();
        for section in &mut self.sections {
            section.steps.retain(|step| {
                let span = first.entry(step.key.clone());
                let span = span.or_insert_with(|| step.key_span.clone());
                let is_first = *span == step.key_span;
                if !is_first {
                    repeated.push((step.key.clone(), step.key_span.clone(), span.clone()));
                }
                is_first
            });
        }
        for (name, span, first) in repeated {
            let place = self.sources.line_of(&first);
            let message = format!("there is already a step named `{name}`, at {place}");
            let hint = "give one a new name with `rename_steps`, or call one file with `uses`, which keeps its steps apart";
            self.refuse_clash(&span, &message, hint.to_owned());
        }
    }
}
