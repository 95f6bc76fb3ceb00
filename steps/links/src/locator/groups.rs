//! Infers which nodes share a switch from the results, when the cabling is unknown.

use std::collections::{BTreeMap, BTreeSet};

use flow_engine::Status;
use petgraph::unionfind::UnionFind;

use super::{Analysis, FaultLocator, Port};

impl FaultLocator {
    /// If nodes 0 to 7 do well with each other, and so do 8 to 15, but 7 to 8 is bad, each set
    /// probably shares a switch. This treats each such set as a leaf, so that retests can tell
    /// which of them is cut off. It returns whether it found any.
    pub(super) fn infer_groups(&mut self) -> bool {
        if self.first_group.is_some() {
            return false;
        }
        let analysis = Analysis::of(self);
        let mut cut_lanes = BTreeMap::new();
        for (path, _) in analysis.unexplained_paths(self) {
            let lane = self.lane(path);
            if lane.from == lane.to
                && self.leaf(path.from, lane.from).is_none()
                && self.leaf(path.to, lane.to).is_none()
            {
                cut_lanes.entry(lane.from).or_insert(path.lane);
            }
        }
        let first = self
            .nics()
            .filter_map(|(node, rail)| self.leaf(node, rail))
            .max()
            .map_or(0, |last| last + 1);
        // Rails that are cut alike share their groups.
        let mut groups: BTreeMap<BTreeSet<usize>, Vec<usize>> = BTreeMap::new();
        for (rail, lane) in cut_lanes {
            let islands = self.islands(&analysis, lane, rail);
            for island in islands.iter().filter(|_| islands.len() > 1) {
                groups.entry(island.clone()).or_default().push(rail);
            }
        }
        for (leaf, (nodes, rails)) in (first..).zip(&groups) {
            for (node, rail) in nodes
                .iter()
                .flat_map(|node| rails.iter().map(move |rail| (*node, *rail)))
            {
                self.ports[node][rail] = Some(Port { leaf: Some(leaf) });
            }
        }
        self.first_group = Some(first);
        !groups.is_empty()
    }

    /// The sets of nodes that good results on a lane join.
    fn islands(&self, analysis: &Analysis, lane: usize, rail: usize) -> Vec<BTreeSet<usize>> {
        let mut joined = UnionFind::new(self.ports.len());
        let mut nodes = BTreeSet::new();
        for seen in &self.observations {
            if seen.path.lane == lane && analysis.grade(self, seen) == Status::Pass {
                joined.union(seen.path.from, seen.path.to);
                nodes.extend([seen.path.from, seen.path.to]);
            }
        }
        let mut islands: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
        for node in nodes
            .into_iter()
            .filter(|node| self.leaf(*node, rail).is_none())
        {
            islands.entry(joined.find(node)).or_default().insert(node);
        }
        islands.into_values().collect()
    }
}
