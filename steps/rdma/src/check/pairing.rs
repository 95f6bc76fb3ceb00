//! Which GPU each NIC serves.

use flow_checks::pci::Device;

use super::collect::NodePorts;
use crate::port::Port;

/// Pairs up to `wanted` NICs with GPUs, taking the pairs of lowest cost first. No GPU gets a second
/// NIC before every GPU has one. On a tie, the earlier NIC goes to the earlier GPU. Returns the
/// positions of each NIC and its GPU.
pub(super) fn assign<C: Ord>(
    nics: usize,
    gpus: usize,
    wanted: usize,
    cost: impl Fn(usize, usize) -> C,
) -> Vec<(usize, usize)> {
    let mut pairs: Vec<(usize, usize)> = (0..nics)
        .flat_map(|nic| (0..gpus).map(move |gpu| (nic, gpu)))
        .collect();
    pairs.sort_by_cached_key(|(nic, gpu)| cost(*nic, *gpu));
    let mut chosen = Vec::new();
    let mut placed = vec![false; nics];
    while gpus > 0 && chosen.len() < wanted.min(nics) {
        let mut served = vec![false; gpus];
        for &(nic, gpu) in &pairs {
            if chosen.len() < wanted && !placed[nic] && !served[gpu] {
                (placed[nic], served[gpu]) = (true, true);
                chosen.push((nic, gpu));
            }
        }
    }
    chosen.sort_unstable();
    chosen
}

/// How far a NIC is from a GPU. Crossing between NUMA nodes outweighs any number of hops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Distance {
    pub(super) crosses_numa: bool,
    /// `None` on a flat bus, which hides the PCIe switches.
    pub(super) hops: Option<usize>,
}

/// One node's GPUs, and the bus between them and its NICs.
pub(super) struct GpuLayout<'a> {
    host: &'a NodePorts,
    pub(super) gpus: Vec<&'a Device>,
    pub(super) flat: bool,
}

impl<'a> GpuLayout<'a> {
    pub(super) fn of(host: &'a NodePorts) -> Self {
        let gpus = host.bus.gpus();
        // A hypervisor puts each device on a root of its own, or gives each one port of a root.
        let unbridged = gpus.iter().all(|gpu| gpu.path().count() <= 2);
        let one_root = gpus
            .iter()
            .all(|gpu| gpu.path().count() == 3 && gpu.path().next() == gpus[0].path().next());
        Self {
            host,
            flat: !gpus.is_empty() && (unbridged || one_root),
            gpus,
        }
    }

    pub(super) fn distance(&self, port: &Port, gpu: usize) -> Distance {
        let Some((nic, gpu)) = self.host.device_of(port).zip(self.gpus.get(gpu)) else {
            return Distance {
                crosses_numa: false,
                hops: (!self.flat && !self.gpus.is_empty()).then_some(usize::MAX),
            };
        };
        Distance {
            crosses_numa: nic.numa().zip(gpu.numa()).is_some_and(|(a, b)| a != b),
            hops: (!self.flat).then(|| nic.hops(gpu)),
        }
    }
}
