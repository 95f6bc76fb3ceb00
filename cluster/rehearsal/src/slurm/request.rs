//! What a job asks the scheduler for, and where that fits.

use std::collections::BTreeSet;
use std::time::Duration;

use flow_slurm_client::{Memory, MemoryPer, Mib, hostlist};

use super::node::{Node, Share, SlurmNode};

/// The nodes and resources that a job asks for. Nodes are known by their positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) nodes: usize,
    pub(super) required: BTreeSet<usize>,
    pub(super) excluded: BTreeSet<usize>,
    /// The CPUs on each node.
    pub(super) cpus: u64,
    /// The GPUs on each node.
    pub(super) gpus: u64,
    pub(super) memory: Memory,
    pub(super) exclusive: bool,
}

impl Request {
    /// What the job would hold on a node.
    pub(super) fn share_of(&self, node: &SlurmNode) -> Share {
        let all = node.capacity();
        let (cpus, gpus) = if self.exclusive {
            (all.cpus.max(self.cpus), all.gpus.max(self.gpus))
        } else {
            (self.cpus, self.gpus)
        };
        let memory = match (self.memory.per, self.memory.mib) {
            (_, Mib(0)) => all.memory,
            (MemoryPer::Node, Mib(each)) => each,
            (MemoryPer::Cpu, Mib(each)) => each.saturating_mul(cpus),
            (MemoryPer::Gpu, Mib(each)) => each.saturating_mul(gpus),
        };
        Share { cpus, memory, gpus }
    }

    /// Picks the job's nodes from those that are large enough and that `accepts` allows.
    pub(super) fn choose(
        &self,
        nodes: &[Node],
        accepts: impl Fn(&Node) -> bool,
    ) -> Option<Vec<usize>> {
        let suits = |index: &usize| {
            let node = &nodes[*index];
            self.share_of(&node.config).fits_in(node.config.capacity())
                && accepts(node)
                && !self.excluded.contains(index)
        };
        if !self.required.iter().all(suits) {
            return None;
        }
        let others = (0..nodes.len()).filter(|index| !self.required.contains(index));
        let more = self.nodes.saturating_sub(self.required.len());
        let mut chosen: Vec<usize> = others.filter(suits).take(more).collect();
        chosen.extend(&self.required);
        chosen.sort_unstable();
        (chosen.len() >= self.nodes).then_some(chosen)
    }

    /// The nodes on which the job can start now, or the reason for pending that squeue shows.
    pub(super) fn place(&self, nodes: &[Node], now: Duration) -> Result<Vec<usize>, String> {
        let has_room =
            |node: &Node| node.takes_jobs() && self.share_of(&node.config).fits_in(node.free(now));
        if let Some(chosen) = self.choose(nodes, has_room) {
            return Ok(chosen);
        }
        if self.choose(nodes, Node::takes_jobs).is_some() {
            return Err("Resources".to_owned());
        }
        let wanted = self.choose(nodes, |_| true).ok_or("BadConstraints")?;
        let unavailable: Vec<&str> = (wanted.iter().map(|index| &nodes[*index]))
            .filter(|node| !node.takes_jobs())
            .map(|node| node.config.name.as_str())
            .collect();
        Err(format!(
            "ReqNodeNotAvail, UnavailableNodes:{}",
            hostlist::compress(&unavailable)
        ))
    }
}
