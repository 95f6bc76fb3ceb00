//! The life of a simulated job, as a function of the clock.

use std::time::Duration;

use flow_slurm_client::{JobId, Mib, Minutes, hostlist};
use tokio::time::Instant;

use super::{Health, SimulatedNode, Workload};
use crate::sbatch::{Form, Memory};

/// From release to start.
const START: Duration = Duration::from_secs(2);

/// A job, or one task of an array.
pub(super) struct Task {
    pub(super) id: JobId,
    pub(super) comment: String,
    pub(super) memory: Memory,
    pub(super) cpus: u64,
    pub(super) gpus: u64,
    pub(super) limit: Minutes,
    /// Empty if too few nodes are available.
    pub(super) nodes: Vec<SimulatedNode>,
    pub(super) workload: Workload,
    pub(super) submitted: Instant,
    pub(super) released: Option<Instant>,
    pub(super) cancelled: Option<Instant>,
}

impl Task {
    pub(super) fn given(&self) -> Mib {
        let units = match self.memory.per {
            Form::Node => 1,
            Form::Cpu => self.cpus,
            Form::Gpu => self.gpus,
        };
        Mib(self.memory.mib.0.saturating_mul(units))
    }

    /// The state in which it will end, and when.
    pub(super) fn fate(&self) -> Option<(&'static str, Instant)> {
        let (runs_for, limit) = (self.workload.runs_for, Duration::from_mins(self.limit.0));
        let on = |health| self.nodes.iter().any(|node| node.health == health);
        let (state, after) = match self.workload.needs {
            _ if on(Health::Fails) => ("NODE_FAIL", runs_for.min(limit) / 2),
            Some(needs) if needs > self.given() => ("OUT_OF_MEMORY", runs_for.min(limit) / 10),
            _ if runs_for > limit => ("TIMEOUT", limit),
            _ if self.workload.exit_code != 0 => ("FAILED", runs_for),
            _ => ("COMPLETED", runs_for),
        };
        let natural = self.started().map(|start| (state, start + after));
        natural
            .into_iter()
            .chain(self.cancelled.map(|at| ("CANCELLED", at)))
            .min_by_key(|(_, at)| *at)
    }

    pub(super) fn started(&self) -> Option<Instant> {
        self.released
            .filter(|_| !self.nodes.is_empty())
            .map(|released| released + START)
    }

    pub(super) fn state(&self) -> (&'static str, &'static str) {
        match (self.fate(), self.started()) {
            (Some((state, at)), _) if at <= Instant::now() => (state, "None"),
            (_, Some(start)) if start <= Instant::now() => ("RUNNING", "None"),
            _ if self.released.is_none() => ("PENDING", "JobHeldUser"),
            _ => ("PENDING", "Resources"),
        }
    }

    pub(super) fn node_list(&self) -> String {
        let running = self.nodes.iter().filter(|_| self.state().0 != "PENDING");
        hostlist::compress(&running.map(|node| &node.name).collect::<Vec<_>>())
    }
}
