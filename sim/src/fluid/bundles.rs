//! Spreads traffic over all shortest paths, as adaptive routing does.
//!
//! Switches that are cabled alike carry the same load, so they are merged into one, and the links
//! between two merged switches become one bundle. A healthy tree of 4,000 switches shrinks to its
//! leaves, a switch for each pod, and one core. Each fault splits a few switches off again.

use super::demand::LeafTraffic;
use crate::graph::{Graph, Peer, refine};
use crate::routing::Paths;

pub(super) const NO_BUNDLE: u32 = u32::MAX;

/// Balancing stops after this many rounds, or once it has made this many visits to bundles.
const MOST_ROUNDS: usize = 60;
const MOST_VISITS: usize = 600_000_000;
/// It also stops after this many rounds that gained nothing.
const PATIENCE: usize = 6;

pub(super) struct Bundles {
    /// The bundle of each port of the graph, unless it has failed or leads to a terminal.
    pub(super) of_port: Vec<u32>,
    /// What each bundle can carry, in GB/s.
    pub(super) capacities: Vec<f64>,
    /// How many links each has.
    pub(super) links: Vec<f64>,
    /// A switch shares traffic among its bundles in proportion to these.
    pub(super) weights: Vec<f64>,
    /// Each merged switch's first bundle, and the merged switch that each bundle leads to.
    firsts: Vec<u32>,
    far: Vec<u32>,
    paths: Paths,
    walk: Walk,
}

/// The switches that carry traffic for one leaf.
#[derive(Default)]
struct Walk {
    /// Each comes after all that it sends to.
    order: Vec<u32>,
    seen: Vec<bool>,
    /// A number for each switch, which is 0 between walks.
    values: Vec<f64>,
    visits: usize,
}

impl Bundles {
    /// Leaves keep their ids, because their traffic may differ.
    pub(super) fn new(graph: &Graph, rates: &[f64]) -> Self {
        let colours = refine(graph, rates, |id| {
            u64::from(id.min(graph.leaves)) + u64::from(graph.switch(id).level)
        });
        let count = colours.iter().max().map_or(0, |&last| last as usize + 1);
        let far_colour = |port: usize| match graph.ports[port].peer {
            Peer::Switch { id, .. } if rates[port] > 0.0 => Some(colours[id as usize]),
            _ => None,
        };
        let mut neighbours = vec![Vec::new(); count];
        for id in graph.ids() {
            let own = &mut neighbours[colours[id as usize] as usize];
            if own.is_empty() {
                own.extend(graph.indices(id).filter_map(far_colour));
                own.sort_unstable();
                own.dedup();
            }
        }
        let (mut firsts, mut far) = (Vec::new(), Vec::new());
        for own in &neighbours {
            firsts.push(far.len() as u32);
            far.extend(own);
        }
        let mut of_port = vec![NO_BUNDLE; rates.len()];
        let (mut capacities, mut links) = (vec![0.0; far.len()], vec![0.0; far.len()]);
        for (id, &colour) in (0..).zip(&colours) {
            for port in graph.indices(id) {
                let own = &neighbours[colour as usize];
                if let Some(Ok(place)) = far_colour(port).map(|far| own.binary_search(&far)) {
                    let bundle = firsts[colour as usize] as usize + place;
                    of_port[port] = bundle as u32;
                    capacities[bundle] += rates[port];
                    links[bundle] += 1.0;
                }
            }
        }
        Self {
            of_port,
            weights: capacities.clone(),
            capacities,
            links,
            firsts,
            far,
            paths: Paths::new(&neighbours, graph.leaves as usize, graph.layered),
            walk: Walk {
                seen: vec![false; count],
                values: vec![0.0; count],
                ..Walk::default()
            },
        }
    }

    /// The bundles by which a switch sends toward a leaf.
    fn choices(&self, switch: u32, leaf: u32) -> impl Iterator<Item = usize> + Clone {
        let first = self.firsts[switch as usize];
        let ports = self.paths.ports(switch, leaf).iter();
        ports.map(move |port| (first + port) as usize)
    }

    fn visit(&self, walk: &mut Walk, switch: u32, leaf: u32) {
        if switch == leaf || std::mem::replace(&mut walk.seen[switch as usize], true) {
            return;
        }
        for bundle in self.choices(switch, leaf) {
            walk.visits += 1;
            let far = self.far[bundle];
            if !walk.seen[far as usize] {
                self.visit(walk, far, leaf);
            }
        }
        walk.order.push(switch);
    }

    /// Finds the switches on the way to each leaf, and gives them to `work`.
    fn for_each_leaf(
        &mut self,
        traffic: &LeafTraffic,
        mut work: impl FnMut(&Self, &mut Walk, u32, &[(u32, f32)]),
    ) {
        let mut walk = std::mem::take(&mut self.walk);
        for (leaf, senders) in traffic {
            for &(sender, _) in senders {
                self.visit(&mut walk, sender, *leaf);
            }
            work(self, &mut walk, *leaf, senders);
            for switch in walk.order.drain(..).chain([*leaf]) {
                (walk.seen[switch as usize], walk.values[switch as usize]) = (false, 0.0);
            }
        }
        self.walk = walk;
    }

    /// Tells `carry` of the bytes that the traffic puts on each bundle.
    pub(super) fn spread(&mut self, traffic: &LeafTraffic, mut carry: impl FnMut(usize, f64)) {
        self.for_each_leaf(traffic, |bundles, walk, leaf, senders| {
            for &(sender, bytes) in senders {
                walk.values[sender as usize] += f64::from(bytes);
            }
            for &switch in walk.order.iter().rev() {
                let choices = bundles.choices(switch, leaf);
                let total: f64 = choices.clone().map(|own| bundles.weights[own]).sum();
                let per_weight = walk.values[switch as usize] / total;
                for bundle in choices {
                    let bytes = per_weight * bundles.weights[bundle];
                    walk.values[bundles.far[bundle] as usize] += bytes;
                    carry(bundle, bytes);
                }
            }
        });
    }

    /// How many ns the traffic keeps each bundle busy.
    fn busy(&mut self, traffic: &LeafTraffic) -> Vec<f64> {
        let mut busy = vec![0.0; self.capacities.len()];
        self.spread(traffic, |bundle, bytes| busy[bundle] += bytes);
        for (bytes, capacity) in busy.iter_mut().zip(&self.capacities) {
            *bytes /= capacity;
        }
        busy
    }

    /// Whether balancing has moved any traffic.
    pub(super) fn has_adapted(&self) -> bool {
        self.weights != self.capacities
    }

    /// How long traffic takes that would take `balanced_ns` if switches knew of a bottleneck from
    /// the start. They learn of it only once the buffers before it, of `window` bytes each, have
    /// filled, and those still have to drain through it at the end.
    pub(super) fn with_draining(
        &mut self,
        traffic: &LeafTraffic,
        balanced_ns: f64,
        window: f64,
    ) -> f64 {
        let weights = std::mem::replace(&mut self.weights, self.capacities.clone());
        let busy = self.busy(traffic);
        self.weights = weights;
        let worst = busy.iter().copied().fold(0.0, f64::max);
        let is_hot = |bundle: usize| busy[bundle] > balanced_ns.max(0.9 * worst);
        let mut filled = vec![0.0_f64; busy.len()];
        self.for_each_leaf(traffic, |bundles, walk, leaf, _| {
            for &switch in &walk.order {
                let stalls =
                    |&own: &usize| is_hot(own) || walk.values[bundles.far[own] as usize] > 0.0;
                let has_no_way_round = bundles.choices(switch, leaf).all(|own| stalls(&own));
                // A switch that has a way round takes it before its port is quite full.
                let share = if has_no_way_round { 1.0 } else { 0.5 };
                for bundle in bundles.choices(switch, leaf).filter(stalls) {
                    filled[bundle] = filled[bundle].max(share);
                }
                walk.values[switch as usize] = f64::from(u8::from(has_no_way_round));
            }
        });
        let buffers: f64 = filled
            .iter()
            .zip(&self.links)
            .map(|(share, links)| share * links)
            .sum();
        let hot = (0..busy.len()).filter(|&bundle| is_hot(bundle));
        let drain: f64 = hot.map(|bundle| self.capacities[bundle]).sum();
        worst.min(balanced_ns + buffers * window / drain.max(f64::MIN_POSITIVE))
    }

    /// For each bundle, the highest `busy` time that its traffic meets there or further on. A full
    /// link makes the links before it wait, and that is all that a switch can see of it.
    fn pressures(&mut self, traffic: &LeafTraffic, busy: &[f64]) -> Vec<f64> {
        let mut pressures = busy.to_vec();
        self.for_each_leaf(traffic, |bundles, walk, leaf, _| {
            for &switch in &walk.order {
                let (mut sum, mut total) = (0.0, 0.0);
                for bundle in bundles.choices(switch, leaf) {
                    let pressure = busy[bundle].max(walk.values[bundles.far[bundle] as usize]);
                    pressures[bundle] = pressures[bundle].max(pressure);
                    sum += pressure * bundles.weights[bundle];
                    total += bundles.weights[bundle];
                }
                walk.values[switch as usize] = sum / total;
            }
        });
        pressures
    }

    /// Moves traffic away from the busiest bundles, until they are no busier than `enough_ns` or
    /// nothing more is gained. As in a real switch, the weights do not depend on the destination.
    pub(super) fn balance(&mut self, traffic: &LeafTraffic, enough_ns: f64) {
        let (mut best, mut best_weights, mut stale) = (f64::INFINITY, Vec::new(), 0);
        for _ in 0..MOST_ROUNDS {
            let busy = self.busy(traffic);
            let worst = busy.iter().copied().fold(0.0, f64::max);
            stale = if worst < best * 0.999 { 0 } else { stale + 1 };
            if worst < best {
                (best, best_weights) = (worst, self.weights.clone());
            }
            if worst <= enough_ns * 1.001 || stale == PATIENCE || self.walk.visits > MOST_VISITS {
                break;
            }
            let pressures = self.pressures(traffic, &busy);
            for (weight, pressure) in self.weights.iter_mut().zip(pressures) {
                // Several levels may react to the same link, so each goes only part of the way.
                *weight /= (pressure / worst).max(0.05).powf(0.7);
            }
        }
        self.weights = best_weights;
    }
}
