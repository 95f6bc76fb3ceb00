//! Asks the cluster for what the decision about a next hop needs.

use std::time::Duration;

use flow_slurm_client::sacct::Outcome;
use flow_slurm_client::{Node, Slurm, hostlist};

use super::job_poller::Finished;
use crate::chain::{Chain, Facts};
use flow_slurm_client::Memory;

const PATIENCE: Duration = Duration::from_mins(1);

/// What cannot be learnt is left out: `sbatch --test-only` still checks the next request.
pub(super) async fn gather(slurm: &Slurm, chain: &Chain, finished: &[Finished]) -> Facts {
    let hop = &chain.progress.current;
    let with = |outcome| {
        finished
            .iter()
            .filter(move |one| one.ended.outcome == Some(outcome))
    };
    let nodes = Slurm::retry(PATIENCE, || slurm.nodes())
        .await
        .unwrap_or_default();
    let partition = chain
        .job
        .option("partition")
        .or_else(|| finished.iter().find_map(|one| one.partition.as_deref()));
    let usable = || {
        nodes
            .iter()
            .filter(|node| crate::sizing::is_in(node, partition))
    };

    let mut memory = None;
    if let (None, Some(job), Some(_)) = (hop.memory, hop.job, with(Outcome::Oom).next()) {
        let records = Slurm::retry(PATIENCE, || slurm.show_job(job))
            .await
            .unwrap_or_default();
        memory = records.first().and_then(Memory::in_job);
    }
    let last_end = finished.iter().filter_map(|one| one.at).max();
    Facts {
        memory,
        time: with(Outcome::Timeout).find_map(|one| one.time_limit),
        largest_node: usable().map(|node| node.memory).max(),
        longest_time: usable()
            .map(|node| node.max_time)
            .collect::<Option<Vec<_>>>()
            .and_then(|limits| limits.into_iter().max()),
        failed_nodes: with(Outcome::NodeFail)
            .flat_map(|one| to_blame(&one.ended.node_list, &nodes))
            .collect(),
        cancelled: (finished.iter())
            .any(|one| one.ended.cancelled && (one.at.is_none() || one.at == last_end)),
    }
}

/// The job's nodes that are down now or, if all have come back, all of them.
fn to_blame(node_list: &str, nodes: &[Node]) -> Vec<String> {
    let own = hostlist::expand(node_list).unwrap_or_default();
    let is_down = |node: &Node| {
        !node.responding
            || ["down", "fail", "drain", "reboot"]
                .iter()
                .any(|bad| node.state.starts_with(bad))
    };
    let down: Vec<String> = own
        .iter()
        .filter(|name| {
            nodes
                .iter()
                .any(|node| node.name == **name && is_down(node))
        })
        .cloned()
        .collect();
    if down.is_empty() { own } else { down }
}
