//! Traffic as amounts between terminals, and the bytes that it puts on links.

use rustc_hash::FxHashMap;

use crate::graph::Graph;

/// What one transfer sends on one rail.
#[derive(Debug, Default)]
pub(super) struct Demand {
    pub(super) flows: Vec<Flow>,
    pub(super) meshes: Vec<Mesh>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Flow {
    pub(super) from: u32,
    pub(super) to: u32,
    pub(super) bytes: f64,
}

/// Terminals that all send to each other. It stands for as many flows as it has pairs: each gets
/// `unit` bytes times the weights of its two ends.
#[derive(Debug)]
pub(super) struct Mesh {
    pub(super) unit: f64,
    /// Terminals with their weights.
    pub(super) members: Vec<(u32, f64)>,
}

/// For each leaf that receives, the other leaves that send to it and their bytes.
pub(super) type LeafTraffic = Vec<(u32, Vec<(u32, f32)>)>;

impl Mesh {
    /// The leaves of its members, each with the sum of their weights.
    pub(super) fn leaves(&self, graph: &Graph) -> Vec<(u32, f64)> {
        let on_leaf = |&(terminal, weight): &(u32, f64)| (graph.home(terminal).0, weight);
        let mut leaves: Vec<_> = self.members.iter().map(on_leaf).collect();
        leaves.sort_by_key(|leaf| leaf.0);
        let total = |same: &[(u32, f64)]| (same[0].0, same.iter().map(|leaf| leaf.1).sum());
        leaves.chunk_by(|a, b| a.0 == b.0).map(total).collect()
    }

    /// What each member sends in all, which is also what it receives.
    pub(super) fn totals(&self) -> impl Iterator<Item = (u32, f64)> {
        let all: f64 = self.members.iter().map(|member| member.1).sum();
        let members = self.members.iter();
        members.map(move |&(terminal, weight)| (terminal, self.unit * weight * (all - weight)))
    }

    pub(super) fn flows(&self) -> impl Iterator<Item = Flow> {
        self.members.iter().flat_map(move |&(from, sends)| {
            let others = self.members.iter().filter(move |other| other.0 != from);
            others.map(move |&(to, takes)| Flow {
                from,
                to,
                bytes: self.unit * sends * takes,
            })
        })
    }
}

impl Demand {
    pub(super) fn flow_count(&self) -> usize {
        let pairs = |mesh: &Mesh| mesh.members.len() * mesh.members.len().saturating_sub(1);
        self.flows.len() + self.meshes.iter().map(pairs).sum::<usize>()
    }

    /// The most that one terminal sends.
    pub(super) fn most_sent(&self) -> f64 {
        let flows = self.flows.iter().map(|flow| (flow.from, flow.bytes));
        let mut sent: FxHashMap<u32, f64> = FxHashMap::default();
        for (terminal, bytes) in flows.chain(self.meshes.iter().flat_map(Mesh::totals)) {
            *sent.entry(terminal).or_default() += bytes;
        }
        sent.into_values().fold(0.0, f64::max)
    }
}

/// Adds up `demands`, each times its factor, leaf by leaf. `sums` must have room for every leaf.
pub(super) fn by_leaf(graph: &Graph, demands: &[(&Demand, f64)], sums: &mut Sums) -> LeafTraffic {
    /// Those who send to one leaf: a single leaf, or all leaves of a mesh.
    enum Senders {
        Leaf(u32),
        Mesh(usize),
    }
    let (mut parts, mut meshes) = (Vec::new(), Vec::new());
    for &(demand, factor) in demands {
        for flow in &demand.flows {
            let [from, to] = [flow.from, flow.to].map(|terminal| graph.home(terminal).0);
            parts.push((to, Senders::Leaf(from), flow.bytes * factor));
        }
        for mesh in &demand.meshes {
            let leaves = mesh.leaves(graph);
            for &(to, weight) in &leaves {
                parts.push((to, Senders::Mesh(meshes.len()), mesh.unit * weight * factor));
            }
            meshes.push(leaves);
        }
    }
    parts.sort_by_key(|part| part.0);
    let of_leaf = |parts: &[(u32, Senders, f64)]| {
        let to = parts[0].0;
        for (_, senders, bytes) in parts {
            match *senders {
                Senders::Leaf(from) => sums.add(from, *bytes),
                Senders::Mesh(mesh) => {
                    for &(from, weight) in &meshes[mesh] {
                        sums.add(from, bytes * weight);
                    }
                }
            }
        }
        let others = sums.drain().filter(|&(from, _)| from != to);
        (to, others.map(|(from, sum)| (from, sum as f32)).collect())
    };
    parts.chunk_by(|a, b| a.0 == b.0).map(of_leaf).collect()
}

/// Sums by index, which can be read and cleared at a cost that grows with those in use.
pub(super) struct Sums {
    values: Vec<f64>,
    used: Vec<u32>,
}

impl Sums {
    pub(super) fn new(count: usize) -> Self {
        Self {
            values: vec![0.0; count],
            used: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, index: u32, amount: f64) {
        let value = &mut self.values[index as usize];
        if *value <= 0.0 && amount > 0.0 {
            self.used.push(index);
        }
        *value += amount;
    }

    /// Gives every sum above 0. The iterator must be run to its end.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = (u32, f64)> {
        let values = &mut self.values;
        let used = self.used.drain(..);
        used.map(|index| (index, std::mem::take(&mut values[index as usize])))
    }
}
