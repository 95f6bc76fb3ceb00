//! Gives the step `slurm.sbatch` the run's cluster.

use flow_engine::Registry;
use flow_sbatch::{StepSite, cluster_name};
use flow_slurm::SlurmCluster;

use super::settings::{Configured, options_of};
use crate::config::Config;
use crate::failure::Failure;
use crate::global::Global;
use crate::site::Site;

pub(crate) fn register(
    registry: &mut Registry,
    site: &Site,
    config: &Config,
    global: &Global,
) -> Result<(), Failure> {
    let (target, cluster) = (site.0.target(), site.0.back_end::<SlurmCluster>());
    let estimate = if cluster.is_some() && !site.is_rehearsal() {
        let name = cluster_name(target.ssh.as_deref());
        Configured::with(config)?
            .project
            .settings(&name)
            .settings
            .estimate
    } else {
        config.submit.estimate
    };
    let step_site = StepSite {
        slurm: cluster.map(|cluster| cluster.client().clone()),
        options: options_of(target),
        queue_timeout: target.queue_timeout(),
        lease: target.lease(),
        // A rehearsal must not add to the history that real estimates come from.
        state_dir: global.state_dir().ok().filter(|_| !site.is_rehearsal()),
        estimate,
    };
    flow_sbatch::register(registry, step_site);
    Ok(())
}
