//! Turns a site's own cabling into a fabric, and finds the GPU nodes in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Cabling, Design, Extent, NicCable, Node, NodeType, Nodes, note_slower_uplinks};
use crate::config::MAX_TERMINAL_LINKS;
use crate::error::Error;
use crate::graph::{Builder, Graph, Leaf, Tree};

/// The speed of a link where nothing gives one: 400 Gb/s.
const USUAL_RATE: f64 = 50.0;

/// Sorts `gpu2` before `gpu10`.
fn natural(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes();
    let runs = runs.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let length = |run: &[u8]| usize::from(run[0].is_ascii_digit()) * run.len();
    runs.map(|run| (length(run), run.to_vec())).collect()
}

pub(super) fn build(
    cabling: &Cabling,
    kind: Option<&NodeType>,
    count: Option<u32>,
    design: Design,
    notes: &mut Vec<Error>,
) -> Result<(Graph, Option<Nodes>), Error> {
    let hosts = hosts(cabling, kind, notes)?;
    let cables = || hosts.iter().flatten();
    let fastest = cables().filter_map(|cable| cable.rate).reduce(f64::max);
    let unknown = design.rate.or(fastest).or(kind.map(|kind| kind.nic_rate));
    if unknown.is_none() {
        let note = Error::new("no speed is given, so every link is taken to run at 400 Gb/s");
        notes.push(note.hint("give `hardware`, or set `link_bandwidth` in GB/s"));
    }
    let usual = unknown.unwrap_or(USUAL_RATE);
    let rate = |own: Option<f64>| own.map_or(usual, |own| own * usual / fastest.unwrap_or(usual));

    let mut builder = Builder::default();
    let mut order: Vec<usize> = (0..cabling.switches.len()).collect();
    order.sort_by_cached_key(|&switch| natural(&cabling.switches[switch].0));
    let mut ids = vec![0; order.len()];
    for switch in order {
        let (name, guid) = &cabling.switches[switch];
        ids[switch] = builder.switch(Some(name.clone()), *guid);
    }
    // The bandwidth of the NICs on each switch.
    let mut below = vec![0.0; ids.len()];
    for cable in cables() {
        let name = match &cable.device {
            Some(device) => format!("{}/{device}", cable.node),
            None => cable.node.clone(),
        };
        let at = (ids[cable.at.0], cable.at.1);
        builder.terminal(Some(name), cable.guid, at, rate(cable.rate));
        below[at.0] += rate(cable.rate);
    }
    match cabling.extent {
        Extent::Cables if design.tapering.is_some() || design.radix.is_some() => {
            return Err(Error::new(
                "it lists every cable, so the oversubscription and `switch_radix` cannot be set",
            ));
        }
        Extent::Cables => {
            for trunk in &cabling.trunks {
                let ends = trunk.ends.map(|(switch, port)| (ids[switch], port));
                builder.join(ends, rate(trunk.rate));
            }
        }
        Extent::Hierarchy => {
            let pairs = cabling.trunks.iter();
            let pairs: Vec<_> = pairs.map(|t| t.ends.map(|end| ids[end.0])).collect();
            join_hierarchy(&mut builder, &pairs, below, usual, design)?;
            notes.extend(assumed("how many cables join its switches", design));
        }
        Extent::Leaves => stack_on_leaves(&mut builder, &below, usual, design, notes)?,
    }
    let (graph, terminals) = builder.finish(1)?;
    let nodes = kind.map(|kind| {
        let kind = NodeType {
            nic_rate: usual,
            ..kind.clone()
        };
        nodes(&hosts, &terminals, kind, count)
    });
    Ok((graph, nodes.transpose()?))
}

fn assumed(what: &str, design: Design) -> Option<Error> {
    design.tapering.is_none().then(|| {
        Error::new(format!(
            "it does not say {what}, so an oversubscription of 1:1 at the leaves is assumed"
        ))
    })
}

/// The cables of each node, in the order of their names. With a node type, only the NICs that can
/// be its rails are kept.
fn hosts(
    cabling: &Cabling,
    kind: Option<&NodeType>,
    notes: &mut Vec<Error>,
) -> Result<Vec<Vec<NicCable>>, Error> {
    let mut by_name: BTreeMap<_, Vec<NicCable>> = BTreeMap::new();
    for cable in &cabling.nics {
        let own = by_name.entry(natural(&cable.node)).or_default();
        own.push(cable.clone());
    }
    let nics = kind.map_or(1, |kind| kind.nics.len());
    if cabling.nics.len().max(by_name.len() * nics) > MAX_TERMINAL_LINKS as usize {
        return Err(Error::new(format!(
            "at most {MAX_TERMINAL_LINKS} NICs can be simulated"
        )));
    }
    let mut hosts: Vec<_> = by_name.into_values().collect();
    for cables in &mut hosts {
        if let Some(kind) = kind {
            keep_rails(cables, kind, cabling.extent);
        }
        cables.sort_by_cached_key(|cable| cable.device.as_deref().map(natural));
        name_apart(cables);
    }
    let most = hosts.iter().map(Vec::len).max().unwrap_or(0);
    if kind.is_some() && most > 0 {
        let is_gpu_node = |cables: &Vec<NicCable>| 2 * cables.len() >= most;
        let others: Vec<_> = hosts.extract_if(.., |own| !is_gpu_node(own)).collect();
        if let Some(first) = others.first() {
            notes.push(Error::new(format!(
                "hosts with fewer than half of the {most} NICs of a GPU node are left out: {}, such as `{}`",
                others.len(),
                first[0].node
            )));
        }
        if most < nics {
            notes.push(Error::new(format!(
                "no node has more than {most} of the {nics} NICs of its type"
            )));
        }
    }
    Ok(hosts)
}

/// Gives a node that is listed whole all NICs of its type, and takes away any beyond those.
fn keep_rails(cables: &mut Vec<NicCable>, kind: &NodeType, extent: Extent) {
    if extent != Extent::Cables {
        let whole: Vec<_> = cables.extract_if(.., |own| own.device.is_none()).collect();
        let is_listed = |name: &&String| cables.iter().any(|c| c.device.as_ref() == Some(name));
        let unlisted: Vec<_> = kind.nics.iter().filter(|name| !is_listed(name)).collect();
        // A node that is listed under several leaves has an equal share of its NICs on each.
        for (place, &device) in unlisted.iter().enumerate() {
            let cable = whole.get(place * whole.len() / unlisted.len());
            cables.extend(cable.map(|cable| NicCable {
                device: Some(device.clone()),
                ..cable.clone()
            }));
        }
    }
    // NICs for storage are told by their lower speed, or else by names that the type does not have.
    cables.sort_by_cached_key(|cable| {
        let device = cable.device.clone().unwrap_or_default();
        let rate = Reverse(cable.rate.map(f64::to_bits));
        (rate, !kind.nics.contains(&device), natural(&device))
    });
    cables.truncate(kind.nics.len());
}

/// The second port of a NIC has the same name as the first, so it gets `.2` after it.
fn name_apart(cables: &mut [NicCable]) {
    for same in cables.chunk_by_mut(|a, b| a.device == b.device) {
        for (number, cable) in (1..).zip(same).skip(1) {
            cable.device = Some(match &cable.device {
                Some(device) => format!("{device}.{number}"),
                None => number.to_string(),
            });
        }
    }
}

/// Gives each switch enough cables to those above it for all that is `below` it.
fn join_hierarchy(
    builder: &mut Builder,
    pairs: &[[usize; 2]],
    mut below: Vec<f64>,
    rate: f64,
    design: Design,
) -> Result<(), Error> {
    for bandwidth in &mut below {
        *bandwidth /= design.tapering.unwrap_or(1.0);
    }
    if below.iter().sum::<f64>() / rate > f64::from(MAX_TERMINAL_LINKS) {
        return Err(Error::new(format!(
            "at most {MAX_TERMINAL_LINKS} uplinks can be simulated"
        )));
    }
    let (mut parents, mut children) = (vec![Vec::new(); below.len()], vec![0; below.len()]);
    for &[child, parent] in pairs {
        parents[child].push(parent);
        children[parent] += 1;
    }
    let mut ready: Vec<_> = (0..below.len()).filter(|&id| children[id] == 0).collect();
    while let Some(child) = ready.pop() {
        let share = below[child] / parents[child].len() as f64;
        let links = (share / rate - 1e-9).ceil();
        for &parent in &parents[child] {
            for _ in 0..links as u32 {
                builder.join([(child, None), (parent, None)], share / links);
            }
            below[parent] += share;
            children[parent] -= 1;
            ready.extend(Some(parent).filter(|_| children[parent] == 0));
        }
    }
    if children.iter().any(|&left| left > 0) {
        let name = children
            .iter()
            .position(|&left| left > 0)
            .map(|id| builder.name(id));
        return Err(Error::new(format!(
            "a switch is listed below itself, at or below `{}`",
            name.unwrap_or_default()
        )));
    }
    Ok(())
}

fn stack_on_leaves(
    builder: &mut Builder,
    below: &[f64],
    rate: f64,
    design: Design,
    notes: &mut Vec<Error>,
) -> Result<(), Error> {
    let leaves: Vec<_> = (0..below.len()).filter(|&id| below[id] > 0.0).collect();
    if leaves.len() < 2 {
        return Ok(());
    }
    let leaf = Leaf {
        count: leaves.len() as u32,
        terminals: (below.iter().copied().fold(0.0, f64::max) / rate).round() as u32,
    };
    notes.extend(assumed("what is above the leaves", design));
    let tree = Tree::fit(design.radix, design.tapering.unwrap_or(1.0), |room| {
        Some(leaf).filter(|leaf| leaf.terminals <= room)
    });
    // What a cloud calls a leaf may be a block of many switches, with more NICs than any one has ports.
    let Ok(tree) = tree else {
        notes.push(Error::new(
            "its leaves do not fit a tree of such switches, so one large spine is assumed above them",
        ));
        let spine = builder.switch(Some("spine-0".to_owned()), None);
        let pairs: Vec<_> = leaves.iter().map(|&leaf| [leaf, spine]).collect();
        return join_hierarchy(builder, &pairs, [below, &[0.0]].concat(), rate, design);
    };
    tree.stack(builder, &leaves, rate, true);
    note_slower_uplinks(&tree, notes);
    Ok(())
}

/// Rails are numbered in the order of the NICs' names. A node that lacks a NIC takes the numbering
/// from a complete one, so that its other NICs keep their rails.
fn nodes(
    hosts: &[Vec<NicCable>],
    terminals: &[u32],
    kind: NodeType,
    count: Option<u32>,
) -> Result<Nodes, Error> {
    let count = count.map_or(hosts.len(), |count| count as usize);
    if !(1..=hosts.len()).contains(&count) {
        return Err(Error::new(format!(
            "it has {} nodes, so `nodes` cannot be {count}",
            hosts.len()
        )));
    }
    let complete = hosts.iter().max_by_key(|cables| cables.len());
    let complete = complete.map_or(&[][..], Vec::as_slice);
    let mut terminals = terminals.iter().copied();
    let node = |cables: &Vec<NicCable>| {
        let rail = |cable: &NicCable| complete.iter().position(|c| c.device == cable.device);
        let places: Option<Vec<_>> = cables.iter().map(rail).collect();
        let mut rails = vec![None; complete.len()];
        for place in places.unwrap_or_else(|| (0..cables.len()).collect()) {
            rails[place] = terminals.next();
        }
        let name = cables[0].node.clone();
        Node { name, rails }
    };
    let each = hosts[..count].iter().map(node).collect();
    Ok(Nodes { kind, each })
}
