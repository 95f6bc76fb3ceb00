//! Links each step that takes its nodes from the roster to the step that provides them.
//!
//! A step sees only the steps that it waits for. So `scratch: {uses: site.scratch}` must wait for
//! the step that chooses the nodes, though it does not name that step. The same holds for any other
//! parameter that one step type provides to others.

use std::collections::BTreeSet;
use std::rc::Rc;

use petgraph::graph::NodeIndex;
use petgraph::visit::{Dfs, Reversed, Walker};
use serde_json::Value;

use super::{Body, Edge, Group, Link, Step, graph};
use crate::Registry;
use crate::document::Node;
use crate::expr::Templated;
use crate::registry::Action;
use crate::run::NODES;
use crate::shape::Mismatch;

/// Names of parameters.
pub(super) type Keys = BTreeSet<&'static str>;

/// A step that provides parameters, as another step sees it.
#[derive(Clone)]
struct Provider {
    name: String,
    up: usize,
    index: usize,
    keys: Keys,
    /// It is the providing action itself, and not a group or a call that holds one.
    is_direct: bool,
    /// The other step waits for it already, directly or not.
    is_awaited: bool,
}

/// Adds the links, and gives the parameters that no step of the workflow provides to a step that
/// takes them. A workflow that `stands_alone`, and lacks a step to choose nodes, gets one.
pub(super) fn link(
    root: &mut Group,
    registry: &Registry,
    stands_alone: bool,
    found: &mut Vec<Mismatch>,
) -> Keys {
    let provided = registry.actions().flat_map(|action| action.provides());
    let mut linker = Linker {
        keys: provided.map(|(key, _)| *key).collect(),
        links_added: 0,
        found,
    };
    let missing = linker.group(root, &[]);
    let chooses_nodes = |action: &&Rc<dyn Action>| keys_of(action.as_ref()).any(|key| key == NODES);
    match registry.actions().find(chooses_nodes) {
        Some(action) if stands_alone && missing.contains(NODES) => {
            supply(root, action, linker.found);
            linker.group(root, &[])
        }
        _ => missing,
    }
}

struct Linker<'a> {
    /// Every parameter that some step type provides.
    keys: Keys,
    links_added: usize,
    found: &'a mut Vec<Mismatch>,
}

impl Linker<'_> {
    fn group(&mut self, group: &mut Group, outer: &[Provider]) -> Keys {
        let (mut missing, links_before) = (Keys::new(), self.links_added);
        let own = providers_in(group);
        for (index, step) in group.steps.iter_mut().enumerate() {
            let taken = self.taken_by(step);
            if taken.is_empty() && !matches!(step.body, Body::Group(_)) {
                continue;
            }
            let siblings = (own.iter().filter(|one| !one.earlier[index])).map(|one| Provider {
                is_awaited: one.later[index],
                ..one.provider.clone()
            });
            let outer = outer.iter().map(|provider| Provider {
                up: provider.up + 1,
                ..provider.clone()
            });
            let visible: Vec<Provider> = siblings.chain(outer).collect();
            if let Body::Group(inner) = &mut step.body {
                missing.extend(self.group(inner, &visible));
            }
            for key in taken {
                if !self.link(step, key, &visible) {
                    missing.insert(key);
                }
            }
        }
        if self.links_added > links_before {
            graph::connect(group, self.found);
        }
        missing
    }

    /// The parameters that `step` leaves to the roster. One that names its `nodes` leaves none.
    fn taken_by(&self, step: &Step) -> Keys {
        match &step.body {
            Body::Action(action, with)
                if action.takes(&Value::Null).is_some() && with.may_leave_out(NODES) =>
            {
                let is_taken = |key: &&str| action.has_parameter(key) && with.may_leave_out(key);
                self.keys.iter().copied().filter(is_taken).collect()
            }
            Body::Call(workflow, _) => workflow.takes.clone(),
            _ => Keys::new(),
        }
    }

    /// Links `step` to the providers of `key`. False if there is none.
    fn link(&mut self, step: &mut Step, key: &str, visible: &[Provider]) -> bool {
        let providers = |wanted: &dyn Fn(&Provider) -> bool| -> Vec<&Provider> {
            let of_key = visible.iter().filter(|one| one.keys.contains(key));
            of_key.filter(|one| wanted(one)).collect()
        };
        let mut chosen = providers(&|one| one.is_awaited && one.is_direct);
        if chosen.is_empty() {
            chosen = providers(&|one| one.is_awaited);
        }
        if chosen.is_empty() {
            chosen = providers(&|one| one.is_direct);
            let nearest = chosen.iter().map(|one| one.up).min();
            chosen.retain(|one| Some(one.up) == nearest);
            if chosen.len() > 1 {
                if key == NODES {
                    self.found.push(ambiguous(step, &chosen));
                }
                return true;
            }
        }
        // Without nodes a step cannot run. It can without the rest, and then says what it lacks.
        let edge = match chosen.as_slice() {
            [only] if only.is_direct && key == NODES => Edge::Needs,
            _ => Edge::After,
        };
        for provider in &chosen {
            let leads_there = |link: &Link| (link.up, link.index) == (provider.up, provider.index);
            step.links
                .retain(|link| link.is_written || !leads_there(link));
            // What the workflow itself says of that step, `needs` or `after`, stands.
            let written = step.links.iter().find(|link| leads_there(link));
            let edge = written.map_or(edge, |link| link.edge);
            step.links.push(Link {
                reads: true,
                ..Link::implied(provider.up, provider.index, edge, &step.span)
            });
            self.links_added += 1;
        }
        !chosen.is_empty()
    }
}

fn ambiguous(step: &Step, providers: &[&Provider]) -> Mismatch {
    let names = providers.iter().map(|one| format!("`{}`", one.name));
    let message = format!(
        "`{}` could take its nodes from any of {}",
        step.name,
        crate::text::some_of(names, 6)
    );
    let hint = format!("say which, as in `needs: {}`", providers[0].name);
    Mismatch::new(&step.span, message, Some(hint))
}

/// A provider, and for each step of its group whether that comes before or after it.
struct Placed {
    provider: Provider,
    /// The steps that it waits for, and itself.
    earlier: Vec<bool>,
    /// The steps that wait for it.
    later: Vec<bool>,
}

fn providers_in(group: &Group) -> Vec<Placed> {
    let marked = |reached: &mut dyn Iterator<Item = NodeIndex>| {
        let mut marks = vec![false; group.steps.len()];
        reached.for_each(|node| marks[node.index()] = true);
        marks
    };
    let place = |(index, step): (usize, &Step)| {
        let keys = Some(provided_by(step)).filter(|keys| !keys.is_empty())?;
        let (start, forward, back) = (NodeIndex::new(index), &group.graph, Reversed(&group.graph));
        Some(Placed {
            provider: Provider {
                name: step.name.clone(),
                up: 0,
                index,
                keys,
                is_direct: matches!(step.body, Body::Action(..)),
                is_awaited: false,
            },
            earlier: marked(&mut Dfs::new(back, start).iter(back)),
            later: marked(&mut Dfs::new(forward, start).iter(forward)),
        })
    };
    group.steps.iter().enumerate().filter_map(place).collect()
}

fn keys_of(action: &dyn Action) -> impl Iterator<Item = &'static str> {
    action.provides().iter().map(|(key, _)| *key)
}

fn provided_by(step: &Step) -> Keys {
    match &step.body {
        Body::Action(action, _) => keys_of(action.as_ref()).collect(),
        Body::Group(group) => provided_in(group),
        Body::Call(workflow, _) => workflow.provides.clone(),
        Body::Check | Body::Broken => Keys::new(),
    }
}

/// The parameters that the steps of `group` provide.
pub(super) fn provided_in(group: &Group) -> Keys {
    group.steps.iter().flat_map(provided_by).collect()
}

/// Puts a step that chooses the nodes ahead of all others.
fn supply(root: &mut Group, action: &Rc<dyn Action>, found: &mut Vec<Mismatch>) {
    let mut name = NODES.to_owned();
    while root.names.contains_key(&name) {
        name.insert_str(0, "all-");
    }
    shift_links(root, 0);
    root.names.values_mut().for_each(|index| *index += 1);
    root.names.insert(name.clone(), 0);
    let with = Templated::literal(Node::empty_map(0..0));
    let step = Step {
        name,
        uses: Some(action.name().to_owned()),
        body: Body::Action(Rc::clone(action), with),
        ..Step::default()
    };
    root.steps.insert(0, step);
    graph::connect(root, found);
}

/// Moves every link to a top-level step on by one. `group` lies `depth` groups below the top.
fn shift_links(group: &mut Group, depth: usize) {
    for step in &mut group.steps {
        let to_the_top = step.links.iter_mut().filter(|link| link.up == depth);
        to_the_top.for_each(|link| link.index += 1);
        if let Body::Group(inner) = &mut step.body {
            shift_links(inner, depth + 1);
        }
    }
}
