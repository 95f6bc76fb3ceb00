//! The switches and cables of a fabric, whatever its form.
//!
//! Switch ids run through the levels, leaves first. A leaf is any switch that has terminals, and
//! terminals are numbered leaf by leaf. A switch's ports count from 0: first those to terminals,
//! then the others in the order of the switches that they lead to.

mod builder;
mod colours;
mod names;
mod shape;
mod tree;

use std::ops::Range;

pub(crate) use builder::Builder;
pub(crate) use colours::{mix, refine};
use names::Labels;
pub(crate) use names::{FIRST_TERMINAL_GUID, IBSIM_GUID_STEP};
pub(crate) use shape::Shape;
pub(crate) use tree::{Leaf, Tree};

/// The most ports of a switch that a config may ask for.
pub(crate) const MAX_RADIX: u32 = 1024;

/// The most ports of any switch. In a `topology.conf`, one switch may stand for all the spines.
pub(crate) const MAX_PORTS: u32 = 1 << 14;

/// One rail of a fabric, with every link healthy.
#[derive(Debug)]
pub(crate) struct Graph {
    /// Present if it is a fat tree as CODES wires it.
    pub(crate) shape: Option<Shape>,
    /// Independent copies of it.
    pub(crate) rails: u32,
    pub(crate) leaves: u32,
    pub(crate) switches: Vec<Switch>,
    /// The ports of all switches, one switch after another.
    pub(crate) ports: Vec<Port>,
    /// The leaf and port of each terminal.
    pub(crate) homes: Vec<(u32, u32)>,
    /// Whether every cable between switches joins neighbouring levels.
    pub(crate) layered: bool,
    /// The most cables that one leaf has to the level above.
    pub(crate) uplinks: u32,
    labels: Option<Labels>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Switch {
    /// Where its ports start among those of all switches.
    pub(crate) first_port: u32,
    pub(crate) ports: u32,
    /// Its first port to a higher level, or `ports` if it has none.
    pub(crate) first_up: u32,
    pub(crate) first_terminal: u32,
    pub(crate) terminals: u32,
    /// Its distance from the nearest leaf.
    pub(crate) level: u8,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Port {
    pub(crate) peer: Peer,
    /// In GB/s.
    pub(crate) rate: f64,
}

/// The far end of a switch's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Peer {
    Terminal(u32),
    Switch { id: u32, port: u32 },
}

impl Graph {
    /// The fat tree of a CODES config, with every link at `rate`.
    pub(crate) fn of_shape(shape: Shape, rate: f64) -> Self {
        let (mut switches, mut ports) = (Vec::new(), Vec::new());
        for id in 0..shape.switches() {
            let level = shape.level(id);
            let terminals = u32::from(level == 0) * shape.terminals_per_leaf;
            switches.push(Switch {
                first_port: ports.len() as u32,
                ports: shape.ports(id).end,
                first_up: shape.up_ports(level).start,
                first_terminal: id * terminals,
                terminals,
                level: level as u8,
            });
            let peers = shape.ports(id).map(|port| shape.peer(id, port));
            ports.extend(peers.map(|peer| Port { peer, rate }));
        }
        Self {
            rails: shape.rails,
            leaves: shape.leaves,
            switches,
            ports,
            homes: (0..shape.terminals()).map(|id| shape.home(id)).collect(),
            layered: true,
            uplinks: shape.uplinks,
            labels: None,
            shape: Some(shape),
        }
    }

    pub(crate) fn terminals(&self) -> u32 {
        self.homes.len() as u32
    }

    pub(crate) fn ids(&self) -> Range<u32> {
        0..self.switches.len() as u32
    }

    #[inline]
    pub(crate) fn switch(&self, id: u32) -> &Switch {
        &self.switches[id as usize]
    }

    /// The number of switches on each level, leaves first.
    pub(crate) fn levels(&self) -> Vec<u32> {
        let levels = self.switches.chunk_by(|a, b| a.level == b.level);
        levels.map(|level| level.len() as u32).collect()
    }

    /// Where a switch's port is in `ports`.
    #[inline]
    pub(crate) fn index(&self, id: u32, port: u32) -> usize {
        (self.switch(id).first_port + port) as usize
    }

    /// Where all of a switch's ports are in `ports`.
    pub(crate) fn indices(&self, id: u32) -> Range<usize> {
        self.index(id, 0)..self.index(id, self.switch(id).ports)
    }

    #[inline]
    pub(crate) fn peer(&self, id: u32, port: u32) -> Peer {
        self.ports[self.index(id, port)].peer
    }

    /// The leaf and port of a terminal.
    #[inline]
    pub(crate) fn home(&self, terminal: u32) -> (u32, u32) {
        self.homes[terminal as usize]
    }

    /// Where the port that a terminal is cabled to is in `ports`.
    #[inline]
    pub(crate) fn home_index(&self, terminal: u32) -> usize {
        let (leaf, port) = self.home(terminal);
        self.index(leaf, port)
    }

    /// The terminals of a range of leaves.
    pub(crate) fn terminals_of(&self, leaves: &Range<u32>) -> Range<u32> {
        let first = |leaf| {
            if leaf < self.leaves {
                self.switch(leaf).first_terminal
            } else {
                self.terminals()
            }
        };
        first(leaves.start)..first(leaves.end)
    }

    /// The highest ratio, on any leaf, of its terminals' bandwidth to that of its other links.
    pub(crate) fn tapering(&self) -> f64 {
        let of_leaf = |leaf| {
            let (down, up) =
                self.ports[self.indices(leaf)].split_at(self.switch(leaf).terminals as usize);
            let sum = |ports: &[Port]| ports.iter().map(|port| port.rate).sum::<f64>();
            (!up.is_empty()).then(|| sum(down) / sum(up))
        };
        let ratios = (0..self.leaves).filter_map(of_leaf);
        ratios.reduce(f64::max).unwrap_or(1.0)
    }

    /// For each switch, the lowest switch that it is joined to by ports that `work`.
    pub(crate) fn islands(&self, works: impl Fn(usize) -> bool) -> Vec<u32> {
        let mut islands = vec![u32::MAX; self.switches.len()];
        for start in self.ids() {
            let mut waiting = vec![start];
            while let Some(id) = waiting.pop() {
                if islands[id as usize] != u32::MAX {
                    continue;
                }
                islands[id as usize] = start;
                for index in self.indices(id) {
                    if let Peer::Switch { id: far, .. } = self.ports[index].peer
                        && islands[far as usize] == u32::MAX
                        && works(index)
                    {
                        waiting.push(far);
                    }
                }
            }
        }
        islands
    }
}
