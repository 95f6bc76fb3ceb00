//! Gives the step `slurm.sbatch` the run's cluster.

use flow_engine::Registry;
use flow_model::{Model, Node, Scheduler};
use flow_sbatch::{Health, Options, Place, SimulatedNode, StepSite};
use flow_slurm_client::Mib;

use super::setup::Project;
use crate::config::Config;
use crate::failure::Failure;
use crate::global::Global;
use crate::site::{Site, Target};

/// The hardware files do not say how much host memory a node has, so a rehearsal assumes this.
const REHEARSED_MEMORY: Mib = Mib(1024 * 1024);

pub(crate) fn register(
    registry: &mut Registry,
    site: &Site,
    config: &Config,
    global: &Global,
) -> Result<(), Failure> {
    let target = site.0.target();
    let place = match site.model() {
        Some(model) if model.scheduler() == Scheduler::Slurm => Place::Rehearsed(
            model
                .nodes()
                .iter()
                .map(|node| rehearsed(model, node))
                .collect(),
        ),
        None if target.is_slurm() => Place::Real(target.ssh.clone()),
        _ => Place::Nowhere,
    };
    let estimate = match &place {
        Place::Real(ssh) => {
            Project::find()?
                .settings(config, &flow_sbatch::cluster_name(ssh.as_deref()))
                .settings
                .estimate
        }
        Place::Rehearsed(_) | Place::Nowhere => config.submit.estimate,
    };
    let site = StepSite {
        place,
        options: options_of(target),
        queue_timeout: target.queue_timeout(),
        lease: target.lease(),
        state_dir: global.state_dir().ok(),
        estimate,
    };
    flow_sbatch::register(registry, site);
    Ok(())
}

fn rehearsed(model: &Model, node: &Node) -> SimulatedNode {
    let health = if node.cordoned
        || node.busy
        || model.obstacle(node, true) == Some(flow_model::Obstacle::Unschedulable)
    {
        Health::Unavailable
    } else if model.loses(node) {
        Health::Fails
    } else {
        Health::Good
    };
    SimulatedNode {
        name: node.name.clone(),
        memory: REHEARSED_MEMORY,
        health,
    }
}

/// What a target says that sbatch needs.
pub(super) fn options_of(target: &Target) -> Options {
    let mut options = Options::default();
    for (name, value) in [
        ("partition", &target.partition),
        ("account", &target.account),
        ("qos", &target.qos),
        ("reservation", &target.reservation),
    ] {
        if value.is_some() {
            options.add(name, value.clone());
        }
    }
    options
}
