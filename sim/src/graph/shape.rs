//! The fat tree of CODES, as arithmetic on its sizes. Every rail is wired alike.
//!
//! Switch ids run through the levels, leaves first. Ports count from 0, downward ports first.

use std::ops::Range;

use super::Peer;

/// The sizes of a fat tree that can be wired.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) levels: u32,
    pub(crate) radix: u32,
    pub(crate) leaves: u32,
    pub(crate) terminals_per_leaf: u32,
    pub(crate) uplinks: u32,
    pub(crate) rails: u32,
    /// A pod is what hangs below the top level. With two levels, that is one leaf.
    pub(crate) pods: u32,
    pub(crate) leaves_per_pod: u32,
    /// The links between one top switch and one pod.
    pub(crate) links_per_pod: u32,
}

impl Shape {
    pub(crate) fn new(levels: u32, radix: u32, uplinks: u32, leaves: u32, rails: u32) -> Self {
        let leaves_per_pod = if levels == 2 { 1 } else { radix / 2 };
        let pods = leaves / leaves_per_pod;
        let links_per_pod = (1..=radix / pods)
            .rfind(|&links| uplinks.is_multiple_of(links))
            .unwrap_or(1);
        Self {
            levels,
            radix,
            leaves,
            terminals_per_leaf: radix - uplinks,
            uplinks,
            rails,
            pods,
            leaves_per_pod,
            links_per_pod,
        }
    }

    pub(crate) fn terminals(&self) -> u32 {
        self.leaves * self.terminals_per_leaf
    }

    pub(crate) fn top(&self) -> u32 {
        self.levels - 1
    }

    /// The ids of a level's switches.
    pub(crate) fn switches_on(&self, level: u32) -> Range<u32> {
        let first_top = self.leaves
            + if self.levels == 3 {
                self.pods * self.uplinks
            } else {
                0
            };
        if level == 0 {
            0..self.leaves
        } else if level < self.top() {
            self.leaves..first_top
        } else {
            first_top..first_top + self.uplinks / self.links_per_pod * self.leaves_per_pod
        }
    }

    pub(crate) fn switches(&self) -> u32 {
        self.switches_on(self.top()).end
    }

    pub(crate) fn level(&self, id: u32) -> u32 {
        (0..self.top())
            .find(|&level| id < self.switches_on(level).end)
            .unwrap_or(self.top())
    }

    pub(crate) fn down_ports(&self, level: u32) -> Range<u32> {
        if level == 0 {
            0..self.terminals_per_leaf
        } else if level < self.top() {
            0..self.leaves_per_pod
        } else {
            0..self.pods * self.links_per_pod
        }
    }

    pub(crate) fn up_ports(&self, level: u32) -> Range<u32> {
        let first = self.down_ports(level).end;
        if level == self.top() {
            first..first
        } else {
            first..self.radix
        }
    }

    /// The ports that have a cable.
    pub(crate) fn ports(&self, id: u32) -> Range<u32> {
        0..self.up_ports(self.level(id)).end
    }

    /// The leaves that a switch reaches by going down.
    pub(crate) fn leaves_below(&self, id: u32) -> Range<u32> {
        match self.level(id) {
            0 => id..id + 1,
            level if level == self.top() => 0..self.leaves,
            _ => {
                let first = (id - self.leaves) / self.uplinks * self.leaves_per_pod;
                first..first + self.leaves_per_pod
            }
        }
    }

    /// What a cabled port leads to.
    pub(crate) fn peer(&self, id: u32, port: u32) -> Peer {
        let level = self.level(id);
        let index = id - self.switches_on(level).start;
        let first_top = self.switches_on(self.top()).start;
        let (half, links) = (self.leaves_per_pod, self.links_per_pod);
        let first_uplink = self.terminals_per_leaf;
        let (id, port) = match (
            self.levels,
            level,
            port.checked_sub(self.up_ports(level).start),
        ) {
            (_, 0, None) => return Peer::Terminal(id * self.terminals_per_leaf + port),
            (2, 0, Some(up)) => (first_top + up / links, index * links + up % links),
            (2, _, _) => (port / links, first_uplink + index * links + port % links),
            (_, 0, Some(up)) => (self.leaves + index / half * self.uplinks + up, index % half),
            (_, 1, None) => (
                index / self.uplinks * half + port,
                first_uplink + index % self.uplinks,
            ),
            (_, 1, Some(up)) => {
                let (pod, place) = (index / self.uplinks, index % self.uplinks);
                (
                    first_top + place / links * half + up,
                    pod * links + place % links,
                )
            }
            _ => {
                let (pod, place) = (port / links, index / half * links + port % links);
                (
                    self.leaves + pod * self.uplinks + place,
                    half + index % half,
                )
            }
        };
        Peer::Switch { id, port }
    }

    /// The leaf and port of a terminal.
    pub(crate) fn home(&self, terminal: u32) -> (u32, u32) {
        (
            terminal / self.terminals_per_leaf,
            terminal % self.terminals_per_leaf,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn switches_per_level() {
        for (levels, radix, uplinks, leaves, want) in [
            (3, 8, 4, 12, &[12, 12, 8][..]),
            (3, 36, 18, 198, &[198, 198, 108]),
            (3, 12, 4, 36, &[36, 24, 12]),
            (3, 16, 8, 40, &[40, 40, 32]),
            (2, 36, 18, 18, &[18, 9]),
            (2, 36, 18, 36, &[36, 18]),
            (2, 6, 3, 3, &[3, 3]),
        ] {
            let shape = Shape::new(levels, radix, uplinks, leaves, 1);
            let counts: Vec<_> = (0..levels)
                .map(|level| shape.switches_on(level).len())
                .collect();
            assert_eq!(counts, want, "{shape:?}");
        }
    }

    #[test]
    fn every_cable_joins_two_ports_that_name_each_other() {
        for (levels, radix) in [2, 3]
            .into_iter()
            .flat_map(|levels| [2, 4, 6, 12].map(|radix| (levels, radix)))
        {
            for (uplinks, pods) in
                (1..radix).flat_map(|uplinks| (1..=radix).map(move |pods| (uplinks, pods)))
            {
                let shape = Shape::new(
                    levels,
                    radix,
                    uplinks,
                    if levels == 2 { pods } else { pods * radix / 2 },
                    1,
                );
                for (id, port) in
                    (0..shape.switches()).flat_map(|id| shape.ports(id).map(move |port| (id, port)))
                {
                    assert!(port < radix);
                    match shape.peer(id, port) {
                        Peer::Terminal(terminal) => assert_eq!(shape.home(terminal), (id, port)),
                        Peer::Switch {
                            id: far,
                            port: far_port,
                        } => {
                            assert!(
                                far < shape.switches() && shape.ports(far).contains(&far_port),
                                "{shape:?}"
                            );
                            assert_eq!(
                                shape.peer(far, far_port),
                                Peer::Switch { id, port },
                                "{shape:?}"
                            );
                        }
                    }
                }
            }
        }
    }
}
