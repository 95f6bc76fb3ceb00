//! The ports that lie on a shortest path from each switch to each leaf.

use rustc_hash::FxHashMap;

use crate::graph::{Graph, Peer};

/// In a list of neighbours, a port that leads to no switch.
pub(crate) const NOWHERE: u32 = u32::MAX;

const UNREACHABLE: u8 = u8::MAX;

/// Most switches route alike, so equal rows and equal lists of ports are stored once.
#[derive(Debug)]
pub(crate) struct Paths {
    /// Where each switch's row starts in `entries`.
    rows: Vec<usize>,
    /// For each leaf, an index into `lists`.
    entries: Vec<u32>,
    lists: Vec<Vec<u32>>,
}

impl Paths {
    /// The paths over the ports whose `rates` are above 0.
    pub(crate) fn of_graph(graph: &Graph, rates: &[f64]) -> Self {
        let far = |index: usize| match graph.ports[index].peer {
            Peer::Switch { id, .. } if rates[index] > 0.0 => id,
            _ => NOWHERE,
        };
        let neighbours = graph.ids().map(|id| graph.indices(id).map(far).collect());
        let neighbours: Vec<_> = neighbours.collect();
        Self::new(&neighbours, graph.leaves as usize, graph.layered)
    }

    /// `neighbours` has the switch behind each port of each switch, and the first of them are the
    /// `leaves`. In a `layered` fabric, a path goes up where going down would be no shorter.
    pub(crate) fn new(neighbours: &[Vec<u32>], leaves: usize, layered: bool) -> Self {
        let distances = distances(neighbours, leaves);
        let row = |switch: usize| &distances[switch * leaves..][..leaves];
        let mut paths = Self {
            rows: Vec::new(),
            entries: Vec::new(),
            lists: Vec::new(),
        };
        let mut known_lists: FxHashMap<Vec<u32>, u32> = FxHashMap::default();
        let mut known_rows: FxHashMap<Vec<(usize, u32)>, usize> = FxHashMap::default();
        let (mut changes, mut list) = (vec![false; leaves], Vec::new());
        for (switch, own) in neighbours.iter().enumerate() {
            let cabled = (0..).zip(own).filter(|&(_, &far)| far != NOWHERE);
            changes.fill(false);
            for (_, &far) in cabled.clone() {
                mark_changes(&mut changes, row(switch), row(far as usize));
            }
            // Each run is a first leaf, and the list for it and the leaves after it.
            let mut runs: Vec<(usize, u32)> = Vec::new();
            // A leaf's entry for itself is never read. It is left as its neighbour's, so that all leaves share a row.
            for leaf in (0..leaves).filter(|&leaf| leaf != switch) {
                if !(changes[leaf] || runs.is_empty() || leaf == switch + 1) {
                    continue;
                }
                let is_nearer = |far: u32| row(far as usize)[leaf] < row(switch)[leaf];
                list.clear();
                list.extend(
                    cabled
                        .clone()
                        .filter(|(_, far)| is_nearer(**far))
                        .map(|p| p.0),
                );
                let is_up = |port: &u32| own[*port as usize] as usize > switch;
                if layered && list.iter().any(is_up) {
                    list.retain(is_up);
                }
                let id = known_lists.get(&list).copied().unwrap_or_else(|| {
                    paths.lists.push(list.clone());
                    known_lists.insert(list.clone(), paths.lists.len() as u32 - 1);
                    paths.lists.len() as u32 - 1
                });
                if runs.last().is_none_or(|&(_, last)| last != id) {
                    runs.push((if runs.is_empty() { 0 } else { leaf }, id));
                }
            }
            let start = known_rows.entry(runs).or_insert_with_key(|runs| {
                let start = paths.entries.len();
                let ends = runs.iter().skip(1).map(|run| run.0).chain([leaves]);
                for (&(_, id), end) in runs.iter().zip(ends) {
                    paths.entries.resize(start + end, id);
                }
                start
            });
            paths.rows.push(*start);
        }
        paths
    }

    /// The ports of `switch` toward another `leaf`, rising. None if it is out of reach.
    #[inline]
    pub(crate) fn ports(&self, switch: u32, leaf: u32) -> &[u32] {
        &self.lists[self.entries[self.rows[switch as usize] + leaf as usize] as usize]
    }
}

/// Marks each leaf for which a neighbour is nearer and was not for the leaf before, or the reverse.
fn mark_changes(changes: &mut [bool], own: &[u8], far: &[u8]) {
    let (before, here) = (own.iter().zip(far), own[1..].iter().zip(&far[1..]));
    for (change, (before, here)) in changes[1..].iter_mut().zip(before.zip(here)) {
        *change |= (before.1 < before.0) != (here.1 < here.0);
    }
}

/// For each switch, its distance to every leaf. Whole rows are updated at a time, which the
/// processor does many bytes at once. Switches are numbered upward, so a healthy tree is done after
/// one sweep up and one down.
fn distances(neighbours: &[Vec<u32>], leaves: usize) -> Vec<u8> {
    let mut all = vec![UNREACHABLE; neighbours.len() * leaves];
    for leaf in 0..leaves {
        all[leaf * leaves + leaf] = 0;
    }
    let mut own = vec![0; leaves];
    let mut order: Vec<_> = (0..neighbours.len()).collect();
    loop {
        let mut changed = false;
        for &switch in &order {
            own.copy_from_slice(&all[switch * leaves..][..leaves]);
            let parallel = neighbours[switch].chunk_by(|a, b| a == b);
            for far in parallel.map(|same| same[0]).filter(|&far| far != NOWHERE) {
                for (own, theirs) in own.iter_mut().zip(&all[far as usize * leaves..][..leaves]) {
                    *own = (*own).min(theirs.saturating_add(1));
                }
            }
            let stored = &mut all[switch * leaves..][..leaves];
            changed |= *stored != *own;
            stored.copy_from_slice(&own);
        }
        if !changed {
            return all;
        }
        order.reverse();
    }
}
