//! Makes a [`Graph`] from switches and cables in any order.

use std::collections::VecDeque;

use super::names::{Label, Labels};
use super::{Graph, MAX_PORTS, Peer, Port, Switch};
use crate::error::Error;

/// Routes are worked out with one byte for a distance. No real fabric comes near this.
const LONGEST_PATH: u32 = 32;

/// A switch, as the builder numbers them, and the number of one of its ports if that is known.
pub(crate) type End = (usize, Option<u32>);

#[derive(Default)]
pub(crate) struct Builder {
    switches: Vec<Label>,
    terminals: Vec<(Label, End, f64)>,
    trunks: Vec<([End; 2], f64)>,
}

/// A cable as one switch sees it.
#[derive(Clone, Copy)]
struct Socket {
    /// The switch at the far end, or `None` for a terminal. Sockets are sorted by it.
    far: Option<u32>,
    /// Its index among the terminals, or twice its index among the trunks plus its end.
    cable: usize,
    number: Option<u32>,
    rate: f64,
}

impl Builder {
    pub(crate) fn switch(&mut self, name: Option<String>, guid: Option<u64>) -> usize {
        self.switches.push(Label { name, guid });
        self.switches.len() - 1
    }

    pub(crate) fn name(&self, switch: usize) -> &str {
        self.switches[switch].name.as_deref().unwrap_or_default()
    }

    /// Leaves are numbered in the order in which they first get a terminal.
    pub(crate) fn terminal(&mut self, name: Option<String>, guid: Option<u64>, at: End, rate: f64) {
        self.terminals.push((Label { name, guid }, at, rate));
    }

    /// A cable from a switch to itself carries nothing, and is left out.
    pub(crate) fn join(&mut self, ends: [End; 2], rate: f64) {
        if ends[0].0 != ends[1].0 {
            self.trunks.push((ends, rate));
        }
    }

    /// The graph, and the number that it gives to each terminal in the order in which they were added.
    pub(crate) fn finish(mut self, rails: u32) -> Result<(Graph, Vec<u32>), Error> {
        let (order, levels) = self.order()?;
        let mut ids = vec![u32::MAX; self.switches.len()];
        for (id, &switch) in (0..).zip(&order) {
            ids[switch] = id;
        }
        let sockets = self.sockets(&ids, order.len());
        let mut far_ports = vec![0; 2 * self.trunks.len()];
        for (port, socket) in sockets.iter().flat_map(|own| (0..).zip(own)) {
            if socket.far.is_some() {
                far_ports[socket.cable ^ 1] = port;
            }
        }
        let (mut switches, mut ports, mut homes) = (Vec::new(), Vec::new(), Vec::new());
        let (mut numbers, mut terminal_labels) = (Vec::new(), Vec::new());
        let mut terminal_ids = vec![0; self.terminals.len()];
        let mut layered = true;
        for (id, own) in (0..).zip(&sockets) {
            let level = levels[order[id as usize]];
            let far_level = |socket: &Socket| socket.far.map(|far| levels[order[far as usize]]);
            switches.push(Switch {
                first_port: ports.len() as u32,
                ports: own.len() as u32,
                first_up: own.partition_point(|socket| far_level(socket) <= Some(level)) as u32,
                first_terminal: homes.len() as u32,
                terminals: own.partition_point(|socket| socket.far.is_none()) as u32,
                level: level as u8,
            });
            for (port, socket) in (0..).zip(own) {
                layered &= far_level(socket) != Some(level);
                let peer = if let Some(id) = socket.far {
                    let port = far_ports[socket.cable];
                    Peer::Switch { id, port }
                } else {
                    terminal_ids[socket.cable] = homes.len() as u32;
                    terminal_labels.push(std::mem::take(&mut self.terminals[socket.cable].0));
                    homes.push((id, port));
                    Peer::Terminal(terminal_ids[socket.cable])
                };
                let rate = socket.rate;
                ports.push(Port { peer, rate });
                numbers.push(socket.number.unwrap_or(port + 1));
            }
        }
        let leaves = &switches[..switches.partition_point(|switch| switch.level == 0)];
        let switch_labels = order.iter().map(|&old| self.switches[old].clone());
        let labels = Labels::new(switch_labels.collect(), terminal_labels, numbers);
        let uplinks = leaves.iter().map(|leaf| leaf.ports - leaf.first_up);
        let graph = Graph {
            shape: None,
            rails,
            leaves: leaves.len() as u32,
            uplinks: uplinks.fold(1, u32::max),
            switches,
            ports,
            homes,
            layered,
            labels: Some(labels),
        };
        if let Some(id) = graph.ids().find(|&id| graph.switch(id).ports > MAX_PORTS) {
            let (name, ports) = (graph.name(id), graph.switch(id).ports);
            return Err(Error::new(format!(
                "`{name}` would need {ports} ports, and a switch can have at most {MAX_PORTS}"
            )));
        }
        Ok((graph, terminal_ids))
    }

    fn sockets(&self, ids: &[u32], count: usize) -> Vec<Vec<Socket>> {
        let mut sockets = vec![Vec::new(); count];
        let mut plug = |(switch, number): End, far, cable, rate| {
            if let Some(own) = sockets.get_mut(ids[switch] as usize) {
                own.push(Socket {
                    far,
                    cable,
                    number,
                    rate,
                });
            }
        };
        for (cable, &(_, at, rate)) in self.terminals.iter().enumerate() {
            plug(at, None, cable, rate);
        }
        for (trunk, &([a, b], rate)) in self.trunks.iter().enumerate() {
            plug(a, Some(ids[b.0]), 2 * trunk, rate);
            plug(b, Some(ids[a.0]), 2 * trunk + 1, rate);
        }
        for own in &mut sockets {
            own.sort_by_key(|socket| (socket.far, socket.far.and(socket.number)));
        }
        sockets
    }

    /// The switches that some terminal can reach, level by level, and the level of every switch.
    fn order(&self) -> Result<(Vec<usize>, Vec<u32>), Error> {
        let mut neighbours = vec![Vec::new(); self.switches.len()];
        for &([(a, _), (b, _)], _) in &self.trunks {
            neighbours[a].push(b);
            neighbours[b].push(a);
        }
        let mut seen = vec![false; self.switches.len()];
        let homes = self.terminals.iter().map(|&(_, (leaf, _), _)| leaf);
        let mut order: Vec<_> = homes
            .filter(|&leaf| !std::mem::replace(&mut seen[leaf], true))
            .collect();
        let Some(&first) = order.first() else {
            return Err(Error::new("no node is cabled to any switch"));
        };
        let name = |switch: usize| self.name(switch);
        let from_first = distances(&neighbours, &[first]);
        let apart = order.iter().filter(|&&leaf| from_first[leaf] == u32::MAX);
        if let Some(&far) = apart.clone().next() {
            let message = format!(
                "the fabric is not connected: no cables lead from `{}` to `{}` ({} of its {} leaves are out of reach)",
                name(first),
                name(far),
                apart.count(),
                order.len()
            );
            return Err(Error::new(message).hint("describe one fabric in a file, with its spines"));
        }
        let too_far = |&hops: &u32| (LONGEST_PATH + 1..u32::MAX).contains(&hops);
        if let Some(far) = from_first.iter().position(too_far) {
            return Err(Error::new(format!(
                "`{}` is more than {LONGEST_PATH} switches away from `{}`",
                name(far),
                name(first)
            )));
        }
        let levels = distances(&neighbours, &order);
        order.extend((0..levels.len()).filter(|&switch| (1..u32::MAX).contains(&levels[switch])));
        order.sort_by_key(|&switch| levels[switch]);
        Ok((order, levels))
    }
}

/// How many cables lie between each switch and the nearest of `starts`.
fn distances(neighbours: &[Vec<usize>], starts: &[usize]) -> Vec<u32> {
    let mut distances = vec![u32::MAX; neighbours.len()];
    for &start in starts {
        distances[start] = 0;
    }
    let mut waiting: VecDeque<usize> = starts.iter().copied().collect();
    while let Some(switch) = waiting.pop_front() {
        for &next in &neighbours[switch] {
            if distances[next] == u32::MAX {
                distances[next] = distances[switch] + 1;
                waiting.push_back(next);
            }
        }
    }
    distances
}
