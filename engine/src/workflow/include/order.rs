//! Makes the steps of each included file wait for those of the file before.

use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::NodeIndex;

use crate::workflow::{Edge, Group, Link};

/// Adds the links. `sections` holds the number of each step's section.
pub(in crate::workflow) fn chain(group: &mut Group, mut sections: Vec<usize>) {
    let neighbours = |index: usize, direction: Direction| {
        let others = group
            .graph
            .neighbors_directed(NodeIndex::new(index), direction);
        others.map(NodeIndex::index)
    };
    // A step that an earlier section waits for runs with that section. Otherwise it would be a cycle.
    for &index in group.order.iter().rev() {
        let waiting = neighbours(index, Outgoing).map(|other| sections[other]);
        sections[index] = waiting.fold(sections[index], usize::min);
    }
    let mut members = vec![Vec::new(); sections.iter().max().map_or(0, |last| last + 1)];
    for (index, section) in sections.iter().enumerate() {
        members[*section].push(index);
    }
    members.retain(|steps| !steps.is_empty());
    // It is enough to link the first steps of a section to the last ones of the section before.
    let ends = |steps: &[usize], direction: Direction| -> Vec<usize> {
        let is_end = |index: &usize| {
            neighbours(*index, direction).all(|other| sections[other] != sections[*index])
        };
        steps.iter().copied().filter(is_end).collect()
    };
    let joints: Vec<_> = (members.windows(2))
        .map(|pair| (ends(&pair[0], Outgoing), ends(&pair[1], Incoming)))
        .collect();
    for (last, first) in joints {
        for index in first {
            let step = &mut group.steps[index];
            let is_linked =
                |other: usize| (step.links.iter()).any(|link| (link.up, link.index) == (0, other));
            let links: Vec<Link> = (last.iter().filter(|other| !is_linked(**other)))
                .map(|other| Link::implied(0, *other, Edge::After, &step.span))
                .collect();
            step.links.extend(links);
        }
    }
}
