//! The Slurm back end, real and rehearsed.
//!
//! A run holds one allocation, and starts each task and job in it as a step with `srun`.

mod allocation;
mod allocation_manager;
mod cordons;
mod giving_way;
mod inventory;
mod plan;
mod real;
mod rehearsed;
mod rehearsed_tasks;
mod srun;
mod step;
mod sweep;
mod tasks;

use flow_engine::{Duration, Problem, Registry};
use flow_slurm_client::Error;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::seam::Cluster;
use crate::{Site, Target};
pub(crate) use allocation_manager::Slot;
pub(crate) use sweep::Jobs;

/// What `Node::service` says of a Slurm node.
const SERVICE: &str = "slurm";

/// Settings that only Slurm reads.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SlurmOptions {
    /// The folder of the nccl-tests programs, on the nodes or in the image. By default they are
    /// looked for in `PATH` and in `/opt/nccl-tests/build`.
    folder: String,
    /// srun's MPI plugin. By default the site's own, or if it has none, `pmix`, else `pmi2`.
    mpi: String,
    /// The allocation's time limit. Default: 2h, or the partition's limit if that is less.
    time: Option<Duration>,
    /// What to mount in the container, each as `SOURCE:TARGET`.
    mounts: Vec<String>,
    /// Further flags for sbatch, such as `--constraint=ib`.
    sbatch: Vec<String>,
    /// Further flags for srun.
    srun: Vec<String>,
    /// How long the step may run, where that is known.
    #[serde(skip)]
    needs: std::time::Duration,
}

/// The cluster that the site's target names, or the one that its rehearsal describes.
pub(crate) fn cluster(site: &Site) -> Box<dyn Cluster> {
    let target = site.target();
    match site.rehearsal() {
        Some(model) => Box::new(rehearsed::Rehearsed::new(target, model)),
        None => Box::new(real::Real::new(target, &site.allocation)),
    }
}

/// Adds the removers of what this back end makes.
pub(crate) fn register(registry: &mut Registry, site: &Site) {
    registry.add_remover(allocation::Canceller(site.allocation.clone()));
    registry.add_remover(step::StepCanceller);
}

fn problem(error: Error) -> Problem {
    match error {
        Error::Refused(_) => Problem::error("slurm_refused", error.to_string())
            .with_fix("check the target's partition, account, qos and reservation"),
        Error::CannotStart { .. } => Problem::error("no_slurm", error.to_string())
            .with_fix("run `flow` on a login node, or name one with --ssh HOST"),
        error => Problem::error("slurm_unreachable", error.to_string()),
    }
}

/// A job that printed nothing for too long.
fn hung(stall: std::time::Duration, log: &std::path::Path) -> Problem {
    let message = format!(
        "the test hangs: it printed nothing for {}; see {}",
        Duration(stall),
        log.display()
    );
    Problem::error("hang", message)
        .with_fix("look for a rank that never joined, a firewall between the nodes or a dead link")
}

/// An allocation that Slurm did not grant in time.
fn not_granted(target: &Target, why: &str) -> Problem {
    let waited = Duration(target.queue_timeout());
    let message =
        format!("the allocation is unschedulable: Slurm did not grant it in {waited} ({why})");
    Problem::error("unschedulable", message)
        .with_fix("free or reserve the nodes, or raise the target's queue_timeout")
}
