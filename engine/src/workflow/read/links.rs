//! Resolves the names that a step uses: other steps, inputs, `item` and pools.

use super::Reader;
use crate::document::{Node, Span};
use crate::expr::{Condition, Expr, Templated, Variable};
use crate::suggestion;
use crate::workflow::{Edge, Link};

/// Where an expression stands, which decides what it may read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    If,
    Expect,
    Other,
}

impl Reader<'_, '_> {
    pub(super) fn pool(&mut self, step: &Node) -> Option<usize> {
        let (name, span) = names_in(step, "pool").next()?;
        let Some(pool) = self.pools.get_index_of(name) else {
            let hint = suggestion(name, self.pools.keys().map(String::as_str));
            self.refuse(
                span,
                format!("no pool is named `{name}`"),
                Some(hint.as_deref().unwrap_or("declare it under `pools`")),
            );
            return None;
        };
        let held: Vec<usize> = self.scopes.iter().filter_map(|scope| scope.pool).collect();
        // The pools that some step takes, directly or not, while it holds this one.
        let mut inside = vec![pool];
        while let Some(&(_, next)) = self
            .nested_pools
            .iter()
            .find(|(outer, inner)| inside.contains(outer) && !inside.contains(inner))
        {
            inside.push(next);
        }
        if held.iter().any(|held| inside.contains(held)) {
            let hint = "a group around it holds this pool, or another group takes the same two pools in the opposite order";
            self.refuse(
                span,
                format!("waiting for the pool `{name}` here could last for ever"),
                Some(hint),
            );
        }
        self.nested_pools.extend(
            held.into_iter()
                .map(|held| (held, pool))
                .filter(|pair| !self.nested_pools.contains(pair))
                .collect::<Vec<_>>(),
        );
        Some(pool)
    }

    pub(super) fn condition(
        &mut self,
        node: &Node,
        position: Position,
        links: &mut Vec<Link>,
    ) -> Option<Condition> {
        let mut condition = Condition::parse(node, self.source)
            .map_err(|mismatch| self.found.push(mismatch))
            .ok()?;
        condition
            .expr
            .rebind(&|variable, span| self.sources.bind(variable, span));
        self.link([&condition.expr], position, links);
        Some(condition)
    }

    pub(super) fn templated(&mut self, node: Node, links: &mut Vec<Link>) -> Templated {
        self.templated_at(node, Position::Other, links)
    }

    pub(super) fn templated_at(
        &mut self,
        node: Node,
        position: Position,
        links: &mut Vec<Link>,
    ) -> Templated {
        let mut templated = Templated::parse(node, self.source, &mut self.found);
        templated.rebind(&|variable, span| self.sources.bind(variable, span));
        self.link(templated.expressions(), position, links);
        templated
    }

    /// Checks that each variable exists here, and links the steps that are read.
    fn link<'e>(
        &mut self,
        expressions: impl IntoIterator<Item = &'e Expr>,
        position: Position,
        links: &mut Vec<Link>,
    ) {
        for (variable, span) in expressions.into_iter().flat_map(Expr::variables) {
            match variable {
                Variable::Input(name) if !self.inputs.contains_key(name) => {
                    let hint = suggestion(name, self.inputs.keys().map(String::as_str));
                    self.refuse(span, format!("no input is named `{name}`"), hint.as_deref());
                }
                Variable::Input(_) => {}
                _ if position == Position::If => {
                    let hint =
                        "use `requires` for what is found at run time, or `when` beside `after`";
                    self.refuse(
                        span,
                        format!("`if` reads inputs only, not `{variable}`"),
                        Some(hint),
                    );
                }
                Variable::Item if !self.scopes.iter().any(|scope| scope.has_item) => {
                    self.refuse(span, "`item` exists only inside a `for_each`", None);
                }
                Variable::Outputs if position != Position::Expect => {
                    self.refuse(
                        span,
                        "`outputs` exists only in `expect`",
                        Some("another step's are `steps.NAME.outputs`"),
                    );
                }
                Variable::Step(name, _) => {
                    let edge = if self.scopes.iter().any(|scope| scope.after.contains(name)) {
                        Edge::After
                    } else {
                        Edge::Needs
                    };
                    links.extend(self.link_to(name, span, edge).map(|link| Link {
                        reads: true,
                        ..link
                    }));
                }
                Variable::Item | Variable::Outputs | Variable::RunId | Variable::Roster => {}
            }
        }
    }

    pub(super) fn named_links(&mut self, step: &Node, key: &str, edge: Edge) -> Vec<Link> {
        let sources = self.sources;
        names_in(step, key)
            .filter_map(|(name, span)| self.link_to(sources.step_name(name, span), span, edge))
            .collect()
    }

    fn link_to(&mut self, name: &str, span: &Span, edge: Edge) -> Option<Link> {
        let Some((up, index)) = self.resolve(name) else {
            let hint = suggestion(
                name,
                self.scopes
                    .iter()
                    .rev()
                    .flat_map(|scope| &scope.listed)
                    .map(String::as_str),
            );
            self.refuse(span, format!("no step is named `{name}`"), hint.as_deref());
            return None;
        };
        Some(Link {
            up,
            index,
            edge,
            reads: false,
            is_written: true,
            span: span.clone(),
        })
    }

    pub(super) fn resolve(&self, name: &str) -> Option<(usize, usize)> {
        self.scopes
            .iter()
            .rev()
            .enumerate()
            .find_map(|(up, scope)| Some((up, *scope.names.get(name)?)))
    }
}

pub(super) fn names_in<'a>(
    step: &'a Node,
    key: &str,
) -> impl Iterator<Item = (&'a str, &'a Span)> + use<'a> {
    step.get(key)
        .map_or(&[][..], Node::one_or_many)
        .iter()
        .filter_map(|name| Some((name.text()?, &name.span)))
}
