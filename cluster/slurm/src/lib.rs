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

use std::sync::Arc;

use flow_cluster::{Capabilities, Cluster, Site, SlurmOptions, Target};
use flow_engine::{Duration, Problem, Registry};
use flow_model::Model;
use flow_slurm_client::Error;

/// What `Node::service` says of a Slurm node.
const SERVICE: &str = "slurm";

const CAPABILITIES: Capabilities = Capabilities {
    name: "Slurm",
    service: Some(SERVICE),
    always_uses_images: false,
    admins_name_gpus: true,
    train_jobs: false,
    topology: Some("Slurm's topology"),
    cordon_verb: "drain",
    dependency_checks: "check that Slurm schedules GPUs",
};

/// The Slurm cluster that `target` names.
pub fn cluster(target: &Target) -> Box<dyn Cluster> {
    Box::new(real::Real::new(target))
}

/// The Slurm cluster that `model` describes.
pub fn rehearsed(target: &Target, model: &Arc<Model>) -> Box<dyn Cluster> {
    Box::new(rehearsed::Rehearsed::new(target, model))
}

/// Adds the removers of what this back end creates. They work from the journal alone, so they are
/// needed whatever back end `site` has.
pub fn register(registry: &mut Registry, site: &Site) {
    let slot = site.back_end::<real::Real>().map(|real| real.slot.clone());
    registry.add_remover(allocation::Canceller(slot.unwrap_or_default()));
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
