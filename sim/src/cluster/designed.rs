//! Designs a fat tree for a number of nodes.

use super::{Design, Layout, Node, NodeType, Nodes, note_slower_uplinks};
use crate::config::MAX_TERMINAL_LINKS;
use crate::error::Error;
use crate::graph::{Builder, Graph, Leaf, Tree};

/// The fewest groups of at most `most` that hold `count` items, and the size of the largest when
/// they are filled evenly.
fn groups(count: u32, most: u32) -> Option<(u32, u32)> {
    let groups = (most > 0).then(|| count.div_ceil(most))?;
    Some((groups, count.div_ceil(groups)))
}

pub(super) fn build(
    kind: &NodeType,
    count: u32,
    layout: Layout,
    design: Design,
    notes: &mut Vec<Error>,
) -> Result<(Graph, Nodes), Error> {
    let nics = kind.nics.len() as u32;
    let most = MAX_TERMINAL_LINKS / nics.max(kind.gpus);
    if !(1..=most).contains(&count) {
        return Err(Error::new(format!(
            "`nodes` must be from 1 to {most} for this type, not {count}"
        )));
    }
    // Nodes share leaves in groups. A group has a leaf for each rail, or one for all.
    let leaves_per_group = if layout == Layout::Rail { nics } else { 1 };
    let nics_per_leaf = nics / leaves_per_group;
    let tree = Tree::fit(design.radix, design.tapering.unwrap_or(1.0), |room| {
        let (groups, size) = groups(count, room / nics_per_leaf)?;
        Some(Leaf {
            count: groups * leaves_per_group,
            terminals: size * nics_per_leaf,
        })
    })?;
    note_slower_uplinks(&tree, notes);
    let rate = design.rate.unwrap_or(kind.nic_rate);
    let mut builder = Builder::default();
    let leaves: Vec<_> = (0..tree.leaf.count)
        .map(|_| builder.switch(None, None))
        .collect();
    for node in 0..count {
        let first_leaf = node / (tree.leaf.terminals / nics_per_leaf) * leaves_per_group;
        for (nic, device) in (0..).zip(&kind.nics) {
            let leaf = leaves[(first_leaf + nic / nics_per_leaf) as usize];
            let name = format!("node{node}/{device}");
            builder.terminal(Some(name), None, (leaf, None), rate);
        }
    }
    tree.stack(&mut builder, &leaves, rate, false);
    let (graph, terminals) = builder.finish(1)?;
    let node = |(number, own): (usize, &[u32])| Node {
        name: format!("node{number}"),
        rails: own.iter().copied().map(Some).collect(),
    };
    let nodes = Nodes {
        kind: NodeType {
            nic_rate: rate,
            ..kind.clone()
        },
        each: (terminals.chunks(nics as usize).enumerate().map(node)).collect(),
    };
    Ok((graph, nodes))
}

/// A tree of exactly this many terminals, for a tapering that CODES could not wire.
pub(crate) fn plain_tree(
    terminals: u32,
    rails: u32,
    design: Design,
    notes: &mut Vec<Error>,
) -> Result<Graph, Error> {
    let tree = Tree::fit(design.radix, design.tapering.unwrap_or(1.0), |room| {
        let (count, terminals) = groups(terminals, room)?;
        Some(Leaf { count, terminals })
    })?;
    note_slower_uplinks(&tree, notes);
    let rate = design.rate.unwrap_or(1.0);
    let mut builder = Builder::default();
    let leaves: Vec<_> = (0..tree.leaf.count)
        .map(|_| builder.switch(None, None))
        .collect();
    for terminal in 0..terminals {
        let leaf = leaves[(terminal / tree.leaf.terminals) as usize];
        builder.terminal(None, None, (leaf, None), rate);
    }
    tree.stack(&mut builder, &leaves, rate, false);
    Ok(builder.finish(rails)?.0)
}
