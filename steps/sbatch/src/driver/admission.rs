//! Asks Slurm whether a hop could ever run.
//!
//! `sbatch --test-only` gives one and the same refusal for a job that no node could hold and for
//! one whose nodes are only drained for now. sbatch itself takes the second and lets it wait, so
//! the two are told apart here.

use flow_slurm_client::{Error, Mib, Node, Sbatch, Slurm};

use crate::sizing::is_in;
use crate::{Chain, Job};
use flow_slurm_client::MemoryPer;

const NO_SUCH_NODES: &str = "node configuration is not available";

impl Chain {
    /// Gives Slurm's forecast for the current hop as `sbatch`, and submits nothing.
    pub async fn test(&self, slurm: &Slurm, sbatch: &Sbatch) -> Result<String, Error> {
        let refusal = match slurm.test_only(sbatch).await {
            Err(Error::Refused(refusal)) if refusal.contains(NO_SUCH_NODES) => refusal,
            answer => return answer,
        };
        let mut nodes = self.job.cluster_of(slurm).nodes().await.unwrap_or_default();
        nodes.retain(|node| is_in(node, self.job.option("partition")));
        let cpus = count(&self.job, &["cpus-per-task"]).unwrap_or(1);
        let gpus = count(&self.job, &["gpus-per-node", "gres"]).unwrap_or(0);
        let memory = self.progress.current.memory;
        let needed = memory.map_or(Mib(0), |memory| {
            let units = match memory.per {
                MemoryPer::Node => 1,
                MemoryPer::Cpu => cpus,
                MemoryPer::Gpu => gpus.max(1),
            };
            Mib(memory.mib.0.saturating_mul(units.into()))
        });
        if let Some((memory, largest)) = memory
            .zip(nodes.iter().map(|node| node.memory).max())
            .filter(|(_, largest)| needed > *largest)
        {
            return Err(Error::Refused(format!(
                "no node could hold {memory}: the largest has {largest}"
            )));
        }
        nodes.retain(|node| node.memory >= needed && node.cpus >= cpus && node.gpus >= gpus);
        let enough = u32::try_from(nodes.len()).unwrap_or(u32::MAX)
            >= count(&self.job, &["nodes"]).unwrap_or(1);
        if enough && nodes.iter().any(is_out_of_service) {
            Ok("the job may have to wait for nodes that are out of service".to_owned())
        } else {
            Err(Error::Refused(refusal))
        }
    }
}

/// The number in a value such as `4`, `2-8`, `h100:4` or `gpu:4`. Other kinds of `--gres` have none.
fn count(job: &Job, options: &[&str]) -> Option<u32> {
    let of = |name: &&str| {
        job.option(name)
            .filter(|value| *name != "gres" || value.starts_with("gpu:"))
    };
    options
        .iter()
        .find_map(of)?
        .split(',')
        .next()?
        .rsplit(':')
        .next()?
        .split('-')
        .next()?
        .parse()
        .ok()
}

fn is_out_of_service(node: &Node) -> bool {
    !node.responding
        || !matches!(
            node.state.as_str(),
            "idle" | "mixed" | "allocated" | "completing" | "planned"
        )
}
