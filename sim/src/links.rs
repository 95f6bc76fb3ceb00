//! Finds the links that were busy longest.

use crate::fabric::Fabric;

const BUSIEST_LINKS: usize = 10;

/// One direction of a link, by a switch's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Link {
    pub(crate) rail: u32,
    pub(crate) id: u32,
    pub(crate) port: u32,
    /// From the terminal to the switch.
    pub(crate) inward: bool,
}

/// The busiest of the links that it was shown.
#[derive(Debug, Default)]
pub(crate) struct Busiest {
    /// Each with its bytes and the ns that they took, the longest first.
    pub(crate) links: Vec<(Link, u64, f64)>,
}

impl Busiest {
    pub(crate) fn add(&mut self, fabric: &Fabric, link: Link, bytes: u64) {
        let rate = fabric.rate(link.rail, fabric.graph().index(link.id, link.port));
        let busy_ns = bytes as f64 / rate;
        let last = self.links.get(BUSIEST_LINKS - 1);
        if bytes > 0 && last.is_none_or(|last| busy_ns > last.2) {
            let place = self.links.partition_point(|other| other.2 >= busy_ns);
            self.links.insert(place, (link, bytes, busy_ns));
            self.links.truncate(BUSIEST_LINKS);
        }
    }
}
