//! Which steps of a group wait for which, and the cycles among them.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, HashSet};

use petgraph::Direction::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};

use super::{Body, Group, Link, Step};
use crate::document::Span;
use crate::shape::Mismatch;

pub(crate) type Graph = DiGraph<(), Edge>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edge {
    /// The other step must pass or warn.
    Needs,
    /// The other step must only have ended.
    After,
}

impl Group {
    /// The names of the siblings that the step at `index` waits for.
    pub(crate) fn waits_for(&self, index: usize) -> Vec<&str> {
        let before: BTreeSet<NodeIndex> = self
            .graph
            .neighbors_directed(NodeIndex::new(index), Incoming)
            .collect();
        before
            .into_iter()
            .map(|other| self.steps[other.index()].name.as_str())
            .collect()
    }
}

/// Everything that `step` waits for, `up` counted from its own group.
///
/// A group waits for the outer steps that anything inside it names. It could otherwise hold a
/// pool while its first step waits for one that needs that pool.
fn waits(step: &Step) -> Vec<Link> {
    let mut links = step.links.clone();
    if let Body::Group(group) = &step.body {
        let inner = group.steps.iter().flat_map(waits);
        links.extend(inner.filter(|link| link.up > 0).map(|link| Link {
            up: link.up - 1,
            edge: Edge::After,
            ..link
        }));
    }
    links
}

/// Fills in the group's graph and order, and reports its cycles.
pub(super) fn connect(group: &mut Group, found: &mut Vec<Mismatch>) {
    let mut graph = Graph::with_capacity(group.steps.len(), 0);
    let mut spans = HashMap::new();
    for _ in &group.steps {
        graph.add_node(());
    }
    for (index, step) in group.steps.iter().enumerate() {
        for link in waits(step).into_iter().filter(|link| link.up == 0) {
            graph.add_edge(NodeIndex::new(link.index), NodeIndex::new(index), link.edge);
            spans.entry((index, link.index)).or_insert(link.span);
        }
    }
    group.order = order(&graph);
    if group.order.len() < group.steps.len() {
        let components = petgraph::algo::kosaraju_scc(&graph);
        found.extend(
            components
                .iter()
                .filter_map(|members| cycle(&graph, members))
                .map(|cycle| report(group, &cycle, &spans)),
        );
        let placed: HashSet<usize> = group.order.iter().copied().collect();
        group
            .order
            .extend((0..group.steps.len()).filter(|index| !placed.contains(index)));
    }
    group.graph = graph;
}

/// An order in which the steps could run. It lacks those that are in a cycle, or wait for one.
fn order(graph: &Graph) -> Vec<usize> {
    let mut waiting: Vec<usize> = graph
        .node_indices()
        .map(|node| graph.neighbors_directed(node, Incoming).count())
        .collect();
    let mut ready: BinaryHeap<_> = graph.externals(Incoming).map(Reverse).collect();
    let mut order = Vec::with_capacity(waiting.len());
    while let Some(Reverse(node)) = ready.pop() {
        order.push(node.index());
        for next in graph.neighbors(node) {
            waiting[next.index()] -= 1;
            if waiting[next.index()] == 0 {
                ready.push(Reverse(next));
            }
        }
    }
    order
}

/// One cycle among steps that can all reach each other. Each waits for the next.
fn cycle(graph: &Graph, members: &[NodeIndex]) -> Option<Vec<usize>> {
    let inside: HashSet<NodeIndex> = members.iter().copied().collect();
    let mut walked = indexmap::IndexSet::new();
    let mut node = *members.iter().min()?;
    while walked.insert(node) {
        node = graph
            .neighbors_directed(node, Incoming)
            .filter(|other| inside.contains(other))
            .min()?;
    }
    Some(
        walked
            .iter()
            .skip(walked.get_index_of(&node)?)
            .map(|node| node.index())
            .collect(),
    )
}

fn report(group: &Group, cycle: &[usize], spans: &HashMap<(usize, usize), Span>) -> Mismatch {
    const SHOWN: usize = 50;
    let mut names: Vec<&str> = cycle
        .iter()
        .take(SHOWN)
        .map(|index| group.steps[*index].name.as_str())
        .collect();
    if cycle.len() > SHOWN {
        names.push("…");
    }
    names.push(names[0]);
    let span = &spans[&(cycle[0], cycle[1 % cycle.len()])];
    let hint = "each waits for the next, through `needs`, `after` or an output that it reads";
    Mismatch::new(
        span,
        format!("these steps form a cycle: {}", names.join(" -> ")),
        Some(hint.to_owned()),
    )
}
