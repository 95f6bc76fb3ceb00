//! Reads the keys of one step.

use indexmap::IndexMap;
use serde::Deserialize;

use super::Reader;
use super::links::{Position, names_in};
use crate::document::{Entry, Kind, Node, Span};
use crate::shape::Type;
use crate::suggestion;
use crate::workflow::grammar::Tolerable;
use crate::workflow::include::lacks_steps;
use crate::workflow::{Body, Edge, Expectation, Link, Step, names_a_file};

/// Keys whose values may be computed, or have a grammar of their own, and are checked later.
const CHECKED_LATER: [&str; 11] = [
    "with", "steps", "outputs", "when", "if", "requires", "expect", "for_each", "timeout",
    "repeat", "retry",
];

impl Reader<'_, '_> {
    pub(super) fn step(
        &mut self,
        Entry {
            key: name,
            key_span: span,
            value: mut node,
        }: Entry,
    ) -> Step {
        self.size = self.size.saturating_add(1);
        let mut later: IndexMap<&str, Node> = CHECKED_LATER
            .into_iter()
            .filter_map(|key| Some((key, node.take(key)?)))
            .collect();
        let mistakes_before = self.found.len();
        match node.kind {
            Kind::Map(_) => self.found.extend(self.loader.step_keys.mismatches(&node)),
            _ => self.refuse(
                &node.span,
                format!(
                    "expected a step with `uses`, `steps` or `expect`, found {}",
                    node.describe()
                ),
                None,
            ),
        }
        let has_bad_keys = self.found.len() > mistakes_before;
        let mut links = self.named_links(&node, "needs", Edge::Needs);
        links.extend(self.named_links(&node, "after", Edge::After));
        let after: Vec<String> = names_in(&node, "after")
            .map(|(name, span)| self.sources.step_name(name, span).to_owned())
            .collect();
        if let Some(when) = later.get("when").filter(|_| after.is_empty()) {
            self.refuse(
                &when.span,
                "`when` stands only beside `after`",
                Some("use `if` for a condition on inputs, or `requires` for one on what was found"),
            );
        }
        self.hand_down(after.clone(), None, false);
        let enabled = later
            .swap_remove("if")
            .and_then(|node| self.condition(&node, Position::If, &mut links))
            .map(Box::new);
        let when = later
            .swap_remove("when")
            .and_then(|node| self.condition(&node, Position::Other, &mut links))
            .map(Box::new);
        let for_each = later
            .swap_remove("for_each")
            .map(|node| Box::new(self.templated(node, &mut links)));
        let pool = self.pool(&node);
        self.hand_down(after, pool, for_each.is_some());
        let requires = later.swap_remove("requires").map_or_else(Vec::new, |node| {
            node.one_or_many()
                .iter()
                .filter_map(|node| self.condition(node, Position::Other, &mut links))
                .collect()
        });
        let [timeout, repeat, retry] = ["timeout", "repeat", "retry"].map(|key| {
            later
                .swap_remove(key)
                .map(|node| Box::new(self.templated(node, &mut links)))
        });
        let has_expect = later.contains_key("expect");
        let expect = later
            .swap_remove("expect")
            .map_or_else(Vec::new, |node| self.expectations(&node, &mut links));
        let tolerated = node.get("tolerate").map_or(&[][..], Node::one_or_many);
        let tolerate = tolerated
            .iter()
            .filter_map(|status| Tolerable::deserialize(status.to_value()).ok())
            .map(Into::into)
            .collect();
        let body = match self.body(&node, later, &span, &mut links) {
            Body::Check if !has_expect && has_bad_keys => Body::Broken,
            Body::Check if !has_expect => {
                self.refuse(
                    &span,
                    format!("the step `{name}` does nothing"),
                    Some("give it `uses`, `steps` or `expect`"),
                );
                Body::Broken
            }
            body => body,
        };
        Step {
            name,
            span,
            links,
            enabled,
            when,
            requires,
            expect,
            for_each,
            pool,
            timeout,
            repeat,
            retry,
            tolerate,
            uses: node.get("uses").and_then(Node::text).map(str::to_owned),
            body,
        }
    }

    fn body(
        &mut self,
        node: &Node,
        mut later: IndexMap<&str, Node>,
        span: &Span,
        links: &mut Vec<Link>,
    ) -> Body {
        let uses = node.get("uses");
        for (key, partner, present) in [
            ("with", "uses", uses.is_some()),
            ("outputs", "steps", later.contains_key("steps")),
        ] {
            if let Some(entry) = node.entry(key).filter(|_| !present) {
                self.refuse(
                    &entry.key_span,
                    format!("`{key}` stands only beside `{partner}`"),
                    None,
                );
            }
        }
        match (uses, later.swap_remove("steps")) {
            (Some(uses), Some(_)) => {
                self.refuse(&uses.span, "a step has `uses` or `steps`, not both", None);
                Body::Broken
            }
            (None, Some(steps)) => {
                self.found.extend(lacks_steps(&steps));
                let (group, of_outputs) =
                    self.group(steps.into_entries(), later.swap_remove("outputs"));
                links.extend(
                    of_outputs
                        .into_iter()
                        .filter(|link| link.up > 0)
                        .map(|link| Link {
                            up: link.up - 1,
                            ..link
                        }),
                );
                Body::Group(Box::new(group))
            }
            (Some(uses), None) => {
                let with = later
                    .swap_remove("with")
                    .filter(|with| with.kind != Kind::Null);
                self.used(
                    uses,
                    with.unwrap_or_else(|| Node::empty_map(span.clone())),
                    links,
                )
            }
            (None, None) => Body::Check,
        }
    }

    fn used(&mut self, uses: &Node, mut with: Node, links: &mut Vec<Link>) -> Body {
        let Some(name) = uses.text() else {
            // Any other wrong type has been reported with the step's keys.
            if uses.kind == Kind::Null {
                let hint = "name a step type, a check, a playbook or a file";
                self.refuse(&uses.span, "`uses` is empty", Some(hint));
            }
            return Body::Broken;
        };
        let found = match self.loader.registry.find_step(name, self.files) {
            Ok(found) => found,
            Err(mistakes) => {
                self.loader.found.0.extend(mistakes.0);
                return Body::Broken;
            }
        };
        if let Some(action) = found {
            for (key, hint) in action.literal() {
                if let Some(text) = with
                    .get(key)
                    .filter(|value| value.text().is_some_and(|text| text.contains("${{")))
                {
                    let written = self
                        .source
                        .text()
                        .get(text.span.clone())
                        .and_then(|written| written.find("${{"));
                    let span = written.map_or(text.span.clone(), |at| {
                        text.span.start + at..text.span.start + at + 3
                    });
                    self.refuse(&span, format!("`{key}` cannot hold ${{{{ }}}}"), Some(hint));
                    with.take(key);
                }
            }
            let with = self
                .templated(with, links)
                .omitting_null_inputs(action.params());
            return Body::Action(action, with);
        }
        let with = self.templated(with, links);
        let origin = self
            .loader
            .resolve(self.sources.origin_of(&uses.span), name);
        if origin.is_err() && !names_a_file(name) {
            let playbooks = self.loader.playbooks().into_iter().map(|(name, _)| name);
            let types = self.loader.registry.step_names(self.files);
            let hint = suggestion(
                name,
                types
                    .iter()
                    .map(String::as_str)
                    .chain(playbooks.map(|name| name as &str)),
            );
            self.refuse(
                &uses.span,
                format!("no step type is named `{name}`"),
                hint.as_deref(),
            );
            return Body::Broken;
        }
        match origin.and_then(|origin| self.loader.load(&origin)) {
            Ok(Some(workflow)) => {
                self.size = self.size.saturating_add(workflow.size);
                // Even an optional input may have a default, from the site's `flow.toml`.
                let with = with.omitting_null_inputs(&Type::map(Type::Text));
                return Body::Call(workflow, with);
            }
            Ok(None) => {}
            Err(mistake) if mistake.place.is_some() => self.loader.found.push(mistake),
            Err(mistake) => self.refuse(&uses.span, mistake.message, mistake.hint.as_deref()),
        }
        Body::Broken
    }

    fn expectations(&mut self, node: &Node, links: &mut Vec<Link>) -> Vec<Expectation> {
        if node.one_or_many().is_empty() {
            self.refuse(&node.span, "`expect` is empty, so it could not fail", None);
        }
        let read = |one: &Node| match &one.kind {
            Kind::Map(_) => Some(Expectation::Row(self.templated_at(
                one.clone(),
                Position::Expect,
                links,
            ))),
            _ => (self.condition(one, Position::Expect, links)).map(Expectation::Condition),
        };
        node.one_or_many().iter().filter_map(read).collect()
    }
}
