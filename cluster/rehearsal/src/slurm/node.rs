//! A node: how `slurm.conf` describes it, and what the controller knows of it now.

use std::time::Duration;

use flow_model::{Model, Obstacle};
use flow_slurm_client::Mib;

use crate::BUSY_FOR;

/// The hardware files do not describe the host, so every node is given this many CPUs.
pub(super) const CPUS: u64 = 256;
/// For the same reason, every node is given 1 TiB of memory.
const MEMORY: Mib = Mib(1024 * 1024);

/// A node of a simulated Slurm cluster.
#[derive(Clone, Debug, Default)]
pub struct SlurmNode {
    /// Its name.
    pub name: String,
    /// The address at which other nodes reach it.
    pub address: String,
    /// Its memory.
    pub memory: Mib,
    /// The number of GPUs that it is configured with, even if one has fallen off the bus.
    pub gpus: u64,
    /// Their type, such as `h100`.
    pub gpu_type: String,
    /// Its features.
    pub features: Vec<String>,
    /// Its block under `topology/block`, which is how sites describe an NVLink domain.
    pub block: Option<String>,
    /// Whether it takes jobs when the rehearsal begins.
    pub availability: Availability,
    /// Whether it stops responding once it is given work.
    pub fails_under_load: bool,
}

/// Whether a node takes jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Availability {
    /// It does.
    #[default]
    Free,
    /// An administrator has drained it.
    Drained,
    /// Another user's job holds it for the first half hour.
    Busy,
    /// It is listed as idle, but no job is ever placed on it.
    Unschedulable,
}

impl SlurmNode {
    pub(super) fn described(model: &Model, node: &flow_model::Node) -> Self {
        let hardware = &node.hardware;
        // Slurm has no labels, so each becomes a feature such as `pool=b`.
        let labels = (node.labels.iter()).map(|(key, value)| format!("{key}={value}"));
        let features = [hardware.name.clone(), hardware.gpus.accelerator.clone()];
        Self {
            name: node.name.clone(),
            address: node.address(),
            memory: MEMORY,
            gpus: hardware.gpus.count.get().into(),
            gpu_type: hardware.gpus.accelerator.clone(),
            features: features.into_iter().chain(labels).collect(),
            block: node.clique.clone(),
            availability: if node.cordoned {
                Availability::Drained
            } else if node.busy {
                Availability::Busy
            } else if model.obstacle(node, true) == Some(Obstacle::Unschedulable) {
                Availability::Unschedulable
            } else {
                Availability::Free
            },
            fails_under_load: model.loses(node),
        }
    }

    pub(super) fn capacity(&self) -> Share {
        Share {
            cpus: CPUS,
            memory: self.memory.0,
            gpus: self.gpus,
        }
    }
}

/// An amount of one node's resources. Memory is in MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Share {
    pub(super) cpus: u64,
    pub(super) memory: u64,
    pub(super) gpus: u64,
}

impl Share {
    pub(super) fn fits_in(self, room: Self) -> bool {
        self.cpus <= room.cpus && self.memory <= room.memory && self.gpus <= room.gpus
    }

    /// Applies `operation` to each of the three resources.
    pub(super) fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            cpus: operation(self.cpus, other.cpus),
            memory: operation(self.memory, other.memory),
            gpus: operation(self.gpus, other.gpus),
        }
    }
}

/// A node as the controller knows it.
pub(super) struct Node {
    pub(super) config: SlurmNode,
    /// What our user's running jobs hold on it.
    pub(super) used: Share,
    /// Why it is drained, if it is.
    pub(super) drain_reason: Option<String>,
    /// Whether it has stopped responding.
    pub(super) is_down: bool,
}

impl Node {
    pub(super) fn new(config: SlurmNode) -> Self {
        let is_drained = config.availability == Availability::Drained;
        Self {
            config,
            used: Share::default(),
            drain_reason: is_drained.then(|| "maintenance".to_owned()),
            is_down: false,
        }
    }

    /// What all users' jobs hold on it.
    pub(super) fn allocated(&self, now: Duration) -> Share {
        if self.config.availability == Availability::Busy && now < BUSY_FOR {
            self.config.capacity()
        } else {
            self.used
        }
    }

    pub(super) fn free(&self, now: Duration) -> Share {
        (self.config.capacity()).combine(self.allocated(now), u64::saturating_sub)
    }

    /// Whether sinfo shows that it takes no jobs.
    pub(super) fn is_out_of_service(&self) -> bool {
        self.is_down || self.drain_reason.is_some()
    }

    pub(super) fn takes_jobs(&self) -> bool {
        !self.is_out_of_service() && self.config.availability != Availability::Unschedulable
    }

    /// Its state as sinfo's `%T` prints it.
    pub(super) fn state(&self, now: Duration) -> &'static str {
        match (&self.drain_reason, self.allocated(now).cpus) {
            (Some(_), _) if self.is_down => "drained*",
            _ if self.is_down => "down*",
            (Some(_), 0) => "drained",
            (Some(_), _) => "draining",
            (None, 0) => "idle",
            (None, CPUS) => "allocated",
            (None, _) => "mixed",
        }
    }
}
