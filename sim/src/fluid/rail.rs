//! Puts a demand on the links of one rail, by the fabric's routing.
//!
//! A rail's links are numbered: first each terminal's link to its leaf, then each port of each
//! switch, and under adaptive routing last the bundles that stand for the ports between switches.

use std::cell::OnceCell;

use super::bundles::{Bundles, NO_BUNDLE};
use super::demand::{Demand, Flow, Mesh, Sums, by_leaf};
use super::latency::deviations_of_largest;
use super::wire::{Ends, Wire};
use crate::fabric::Fabric;
use crate::graph::{Graph, Peer, Port, mix};
use crate::routing::{Router, flow_label};

/// Under ECMP, more flows than this are not hashed one by one.
pub(super) const MOST_HASHED_FLOWS: usize = 8_000_000;

/// Under ECMP, flows that wait for the busiest link hold up others behind them. Across 40 runs in
/// packet mode, that added about the first share to the time where no other link was crowded, and
/// the second where all were. These shares stand in where the queues themselves are not followed.
const BLOCKING: [f64; 2] = [0.09, 0.23];
/// A link is crowded if it is busy for this share of the time that the busiest is.
const CROWDED: f64 = 0.6;
/// As the loads even out, blocking vanishes. It adds at most this share of the busiest link's excess
/// over the usual one.
const BLOCKING_PER_EXCESS: f64 = 0.75;

/// The mean of what a NIC's queue waits between two packets, in ns.
const RELEASE_GAP_NS: f64 = 1.26;

pub(super) struct Rail<'a> {
    fabric: &'a Fabric,
    number: u32,
    seed: u64,
    /// How fast each terminal, and then each port, sends while it has credits, in GB/s.
    pub(super) wire_rates: Vec<f64>,
    /// What each port can carry, in GB/s.
    rates: Vec<f64>,
    bundles: OnceCell<Bundles>,
    links: Sums,
    switches: Sums,
}

impl<'a> Rail<'a> {
    pub(super) fn new(fabric: &'a Fabric, number: u32, seed: u64) -> Self {
        let graph = fabric.graph();
        let capacity = |(port, rate): (&Port, f64)| match port.peer {
            Peer::Terminal(_) => capacity(fabric, Ends::ToTerminal, rate),
            Peer::Switch { .. } => capacity(fabric, Ends::BetweenSwitches, rate),
        };
        let ports = fabric.config.faults.rates(graph, number);
        let packet = fabric.config.nics.packet_bytes as f64;
        let released = packet / (packet / fabric.config.nics.bandwidth + RELEASE_GAP_NS);
        let sent = (0..graph.terminals()).map(|id| ports[graph.home_index(id)].min(released));
        let mut rail = Self {
            fabric,
            number,
            seed,
            wire_rates: sent.chain(ports.iter().copied()).collect(),
            rates: graph.ports.iter().zip(ports).map(capacity).collect(),
            bundles: OnceCell::new(),
            links: Sums::new(0),
            switches: Sums::new(graph.switches.len()),
        };
        rail.links = Sums::new(rail.capacities().len());
        rail
    }

    fn graph(&self) -> &'a Graph {
        self.fabric.graph()
    }

    fn bundles(&self) -> &Bundles {
        self.bundles
            .get_or_init(|| Bundles::new(self.graph(), &self.rates))
    }

    fn adaptive_bundles(&self) -> Option<&Bundles> {
        matches!(self.fabric.router, Router::Adaptive).then(|| self.bundles())
    }

    /// Whether adaptive routing had to move traffic away from some link.
    pub(super) fn has_adapted(&self) -> bool {
        self.adaptive_bundles().is_some_and(Bundles::has_adapted)
    }

    /// The number of the link at a port.
    fn link_at(&self, port: usize) -> u32 {
        self.graph().terminals() + port as u32
    }

    /// The number that follows those of all ports. Bundles start there, if the routing is adaptive.
    pub(super) fn first_bundle(&self) -> u32 {
        self.link_at(self.rates.len())
    }

    /// What each link can carry, in GB/s.
    pub(super) fn capacities(&self) -> Vec<f64> {
        let sent = self.wire_rates[..self.graph().terminals() as usize].iter();
        let sent = sent.map(|&rate| capacity(self.fabric, Ends::FromTerminal, rate));
        let bundles = self.adaptive_bundles().map(|bundles| &bundles.capacities);
        let others = self.rates.iter().chain(bundles.into_iter().flatten());
        sent.chain(others.copied()).collect()
    }

    /// Whether the link with this number is a NIC's, in either direction.
    pub(super) fn is_at_a_nic(&self, link: u32) -> bool {
        let port = link.checked_sub(self.link_at(0));
        let port = port.map(|port| self.graph().ports.get(port as usize));
        port.is_none_or(|port| port.is_some_and(|port| matches!(port.peer, Peer::Terminal(_))))
    }

    /// Turns the bytes on each link into those on each terminal's link and each port.
    pub(super) fn unbundle(&self, bytes: &[f64]) -> Vec<f64> {
        let (own, bundled) = bytes.split_at(self.first_bundle() as usize);
        let mut own = own.to_vec();
        if let Some(bundles) = self.adaptive_bundles() {
            for (port, &bundle) in bundles.of_port.iter().enumerate() {
                if let Some(bytes) = bundled.get(bundle as usize) {
                    let share = self.rates[port] / bundles.capacities[bundle as usize];
                    own[self.link_at(port) as usize] = bytes * share;
                }
            }
        }
        own
    }

    /// Lets adaptive routing settle on `demands`, each times its factor.
    pub(super) fn balance(&mut self, demands: &[(&Demand, f64)]) {
        if self.adaptive_bundles().is_none() {
            return;
        }
        for &(demand, factor) in demands {
            self.load_terminals(demand, factor);
        }
        let capacities = self.capacities();
        let busy = self
            .links
            .drain()
            .map(|(id, bytes)| bytes / capacities[id as usize]);
        // The usual NIC sets the aim, because the others do not wait for one that has more to do.
        let mut busy: Vec<_> = busy.collect();
        busy.sort_unstable_by(f64::total_cmp);
        let terminals_ns = busy.get(busy.len() / 2).copied().unwrap_or(0.0);
        let traffic = by_leaf(self.fabric.graph(), demands, &mut self.switches);
        if let Some(bundles) = self.bundles.get_mut() {
            bundles.balance(&traffic, terminals_ns);
        }
    }

    /// The links that a demand crosses, with its bytes on each.
    pub(super) fn load(&mut self, demand: &Demand) -> Vec<(u32, f64)> {
        self.load_terminals(demand, 1.0);
        match self.fabric.router {
            Router::Adaptive => {
                let traffic = by_leaf(self.graph(), &[(demand, 1.0)], &mut self.switches);
                let first = self.first_bundle();
                if let Some(bundles) = self.bundles.get_mut() {
                    bundles.spread(&traffic, |id, bytes| {
                        self.links.add(first + id as u32, bytes);
                    });
                }
            }
            Router::Ecmp if is_too_many_to_hash(self.fabric, demand) => self.draw(demand),
            Router::Ecmp => {
                let meshes = demand.meshes.iter().flat_map(Mesh::flows);
                let flows = demand.flows.iter().copied().chain(meshes);
                flows.for_each(|flow| self.follow(flow, self.fabric.config.queue_pairs));
            }
            _ => {
                demand.flows.iter().for_each(|&flow| self.follow(flow, 1));
                demand.meshes.iter().for_each(|mesh| self.funnel(mesh));
            }
        }
        self.links.drain().collect()
    }

    /// How long a collective takes at least because of full buffers, given the `loads` that its
    /// `demand` puts on links of these `capacities`.
    pub(super) fn with_buffers(
        &mut self,
        demand: &Demand,
        loads: &[(u32, f64)],
        capacities: &[f64],
    ) -> f64 {
        let graph = self.graph();
        let busy = |&(link, bytes): &(u32, f64)| bytes / capacities[link as usize];
        let busiest_ns = loads.iter().map(busy).fold(0.0, f64::max);
        match &self.fabric.router {
            Router::Ecmp => {
                let (inner, outer): (Vec<(u32, f64)>, Vec<_>) =
                    loads.iter().partition(|own| !self.is_at_a_nic(own.0));
                let all = inner.iter().map(|own| own.1).sum::<f64>().max(1.0);
                let usual_ns = inner.iter().map(|own| busy(own) * own.1).sum::<f64>() / all;
                let excess = busiest_ns - outer.iter().map(busy).fold(usual_ns, f64::max);
                let crowded = inner.iter().filter(|own| busy(own) > CROWDED * busiest_ns);
                let crowded = crowded.map(|own| own.1).sum::<f64>() / all;
                let share = BLOCKING[0] + (BLOCKING[1] - BLOCKING[0]) * crowded;
                busiest_ns + (share * busiest_ns).min(BLOCKING_PER_EXCESS * excess)
            }
            Router::Adaptive
                if let Some(bundles) = self.bundles.get_mut()
                    && bundles.has_adapted() =>
            {
                let traffic = by_leaf(graph, &[(demand, 1.0)], &mut self.switches);
                let window = self.fabric.config.wires.switch_window.into();
                bundles.with_draining(&traffic, busiest_ns, window)
            }
            _ => busiest_ns,
        }
    }

    /// How long an all-to-all takes at least because of chance, given the same.
    ///
    /// Adaptive routing deals chunks evenly to a leaf's uplinks, whatever leaves they are for. So the
    /// number that comes to each link on the way down varies by about its square root.
    pub(super) fn with_chance(
        &self,
        demand: &Demand,
        loads: &[(u32, f64)],
        capacities: &[f64],
    ) -> f64 {
        let Some(bundles) = self.adaptive_bundles() else {
            return 0.0;
        };
        let leaves = demand
            .meshes
            .iter()
            .map(|own| own.leaves(self.graph()).len());
        let Some(leaves @ 3..) = leaves.max() else {
            return 0.0;
        };
        let first = self.first_bundle();
        let bundled = loads.iter().filter_map(|&(link, bytes)| {
            let links = bundles.links[link.checked_sub(first)? as usize];
            Some((links, bytes, capacities[link as usize]))
        });
        let down_links = bundled.clone().map(|own| own.0).sum::<f64>() / 2.0;
        let deviations = deviations_of_largest(down_links);
        let mixed = 1.0 - 1.0 / (leaves - 1) as f64;
        let variance = mixed * f64::from(self.fabric.config.wires.chunk_bytes);
        let fullest_ns = |(links, bytes, capacity): (f64, f64, f64)| {
            (bytes + deviations * (variance * bytes * links).sqrt()) / capacity
        };
        bundled.map(fullest_ns).fold(0.0, f64::max)
    }

    fn load_terminals(&mut self, demand: &Demand, factor: f64) {
        let flows = demand.flows.iter().map(|own| (own.from, own.to, own.bytes));
        let meshes = demand.meshes.iter().flat_map(Mesh::totals);
        for (from, to, bytes) in flows.chain(meshes.map(|(own, bytes)| (own, own, bytes))) {
            self.links.add(from, bytes * factor);
            let last = self.link_at(self.graph().home_index(to));
            self.links.add(last, bytes * factor);
        }
    }

    /// Puts `bytes` on the port by which a switch sends toward a terminal, and gives the next switch.
    #[inline]
    fn hop(&mut self, switch: u32, to: u32, label: u16, bytes: f64) -> Option<u32> {
        let graph = self.graph();
        let routes = (graph, self.fabric.paths(self.number));
        let port = graph.index(
            switch,
            self.fabric.router.fixed_port(routes, switch, to, label),
        );
        self.links.add(self.link_at(port), bytes);
        match graph.ports[port].peer {
            Peer::Switch { id, .. } => Some(id).filter(|&id| id != graph.home(to).0),
            Peer::Terminal(_) => None,
        }
    }

    /// Follows a flow along the very path that its packets would take.
    fn follow(&mut self, flow: Flow, queue_pairs: u32) {
        let [first, last] = [flow.from, flow.to].map(|terminal| self.graph().home(terminal).0);
        for queue_pair in 0..queue_pairs {
            let label = flow_label(self.seed, flow.from, queue_pair);
            let mut at = Some(first).filter(|&first| first != last);
            while let Some(switch) = at {
                at = self.hop(switch, flow.to, label, flow.bytes / f64::from(queue_pairs));
            }
        }
    }

    /// Under static routing, all that a switch has for one terminal leaves by one port. So a
    /// mesh's flows are added up as they meet, and followed together from there.
    fn funnel(&mut self, mesh: &Mesh) {
        let leaves = mesh.leaves(self.graph());
        let mut carried = Vec::new();
        for &(to, weight) in &mesh.members {
            let last = self.graph().home(to).0;
            let others = leaves.iter().filter(|leaf| leaf.0 != last);
            carried.extend(others.map(|&(leaf, sends)| (leaf, mesh.unit * sends * weight)));
            while !carried.is_empty() {
                for (switch, bytes) in carried.drain(..) {
                    if let Some(next) = self.hop(switch, to, 0, bytes) {
                        self.switches.add(next, bytes);
                    }
                }
                carried.extend(self.switches.drain());
            }
        }
    }

    /// ECMP for very many flows. A link's share of them is known on average, and the number that a
    /// hash puts on it varies by the square root of that. Each link's number is drawn accordingly.
    fn draw(&mut self, demand: &Demand) {
        let traffic = by_leaf(self.graph(), &[(demand, 1.0)], &mut self.switches);
        let totals = demand.meshes.iter().flat_map(Mesh::totals);
        let flows = demand.flow_count() as f64 * f64::from(self.fabric.config.queue_pairs);
        let flow_bytes = totals.map(|(_, bytes)| bytes).sum::<f64>() / flows;
        let mut means = vec![0.0; self.bundles().links.len()];
        let first = self.link_at(0);
        let Some(bundles) = self.bundles.get_mut() else {
            return;
        };
        bundles.weights = bundles.links.clone();
        bundles.spread(&traffic, |bundle, bytes| means[bundle] += bytes);
        let mut rng = fastrand::Rng::with_seed(mix(self.seed) ^ u64::from(self.number));
        for (link, &bundle) in (first..).zip(&bundles.of_port) {
            if bundle != NO_BUNDLE {
                let mean = means[bundle as usize] / bundles.links[bundle as usize];
                // Box and Muller's way to a normal distribution.
                let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt()
                    * (std::f64::consts::TAU * rng.f64()).cos();
                let bytes = mean + normal * (mean * flow_bytes).sqrt();
                self.links.add(link, bytes.max(0.0));
            }
        }
    }
}

/// What a link of this `rate` can carry in full chunks.
fn capacity(fabric: &Fabric, ends: Ends, rate: f64) -> f64 {
    let wires = &fabric.config.wires;
    Wire::new(wires, ends, rate, wires.chunk_bytes.into()).capacity()
}

pub(super) fn is_too_many_to_hash(fabric: &Fabric, demand: &Demand) -> bool {
    matches!(fabric.router, Router::Ecmp)
        && !demand.meshes.is_empty()
        && demand.flow_count() * fabric.config.queue_pairs as usize > MOST_HASHED_FLOWS
}
