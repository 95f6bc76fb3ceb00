//! One run in the history.

use flow_slurm_client::sacct::{Outcome, Record};
use flow_slurm_client::{JobId, Mib};
use serde::{Deserialize, Serialize};

use crate::Identity;
use flow_slurm_client::MemoryPer;

/// What a run was given and what it used. Memory is for one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measured {
    /// When it was submitted, in seconds since 1970.
    pub submitted: Option<i64>,
    /// How long it ran.
    pub elapsed_s: Option<u64>,
    /// The memory that it was given.
    pub request_mib: Option<Mib>,
    /// The most that it used.
    pub peak_mib: Option<Mib>,
    /// Its nodes.
    pub nodes: Option<u32>,
    /// The tasks of its widest step.
    pub tasks: Option<u32>,
    /// Its CPUs on all nodes.
    pub cpus: Option<u32>,
    /// Its GPUs on all nodes.
    pub gpus: Option<u32>,
    /// Whether a step ended badly. The script may have gone on and exited 0, without the work done.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub step_failed: bool,
}

impl Measured {
    pub(crate) fn of(record: &Record) -> Self {
        // Adding up tasks counts their shared pages and page cache more than once. So the sum is
        // believed only up to the request, unless a single task shows that no limit was enforced.
        let peak_mib = record.usage().map(|usage| match record.memory {
            Some(request) if usage.task <= request => usage.node.min(request),
            _ => usage.node,
        });
        Self {
            submitted: record.submitted,
            elapsed_s: record.elapsed,
            request_mib: record.memory,
            peak_mib,
            nodes: record.node_count,
            tasks: record.tasks(),
            cpus: record.cpus,
            gpus: record.gpus,
            step_failed: record.has_failed_step(),
        }
    }

    /// What a request in this form is multiplied by: the run's CPUs or GPUs on one node, rounded
    /// up. It is 1 for `--mem`, and if the count is unknown.
    pub(crate) fn on_each_node(&self, form: MemoryPer) -> u64 {
        let count = match form {
            MemoryPer::Node => None,
            MemoryPer::Cpu => self.cpus,
            MemoryPer::Gpu => self.gpus,
        };
        count
            .unwrap_or(1)
            .div_ceil(self.nodes.unwrap_or(1).max(1))
            .max(1)
            .into()
    }
}

/// One job, or one task of an array, that has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// Whose history it belongs to.
    #[serde(flatten)]
    pub identity: Identity,
    /// The chain that it was a hop of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<String>,
    /// Its script and arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Its id in Slurm.
    pub job: String,
    /// How it ended.
    pub outcome: Outcome,
    /// What it was given and used.
    #[serde(flatten)]
    pub measured: Measured,
}

impl Sample {
    /// None for a job that has not ended, and for a heterogeneous one, which is never resized.
    pub fn of(record: &Record, identity: Identity, chain: Option<String>) -> Option<Self> {
        let outcome = record.verdict()?.outcome;
        let counts = outcome != Outcome::Live && !matches!(record.id, JobId::Part(..));
        counts.then(|| Self {
            identity,
            chain,
            command: None,
            job: record.id.to_string(),
            outcome,
            measured: Measured::of(record),
        })
    }

    /// Whether this record of a run is better than the stored one. Accounting can be late, so a
    /// later record may have more. But an OOM that was proved from the job's log must not be
    /// replaced by a record from accounting alone.
    pub(super) fn improves_on(&self, held: &Self) -> bool {
        let worth = |sample: &Self| {
            (
                sample.outcome == Outcome::Oom,
                sample.measured.peak_mib.is_some(),
                sample.command.is_some(),
            )
        };
        worth(self) > worth(held)
    }
}
