//! Gives the run's allocation back when it only stands in the way of the run's other jobs.
//!
//! A `slurm.sbatch` step, or a command that calls sbatch or srun, may need the nodes that the
//! allocation holds. It is not given back before every such step, because on a busy cluster the
//! next check would then wait in the queue again. It is given back once a job really waits.

use std::time::Duration;

use flow_slurm_client::{Error, QueuedJob, Slurm};

use crate::allocation::Allocation;
use crate::allocation_manager::{LONGEST_POLL, Slot};

/// How far the clocks here and on the cluster may differ.
const CLOCK_SLACK: Duration = Duration::from_mins(5);

/// Watches until the allocation has ended, and ends it if it is idle while another job waits.
pub(crate) async fn watch(slurm: Slurm, allocation: Allocation, slot: Slot) {
    let mut backoff = slurm.backoff().up_to(LONGEST_POLL);
    let mut waited_before = Vec::new();
    loop {
        backoff.pause().await;
        if slot.try_write().is_err() {
            // A step is using it.
            backoff.reset();
            waited_before.clear();
            continue;
        }
        let waiting = match waiting_behind(&slurm, &allocation).await {
            Ok(Some(waiting)) => waiting,
            Ok(None) => return,
            Err(_) => continue,
        };
        // A job that is seen only once may be about to start on other nodes.
        if waiting.iter().any(|job| waited_before.contains(job))
            && let Ok(mut held) = slot.try_write()
        {
            held.take_if(|held| held.allocation == allocation);
            if slurm.cancel_by_token(&allocation.token).await.is_ok() {
                return;
            }
        }
        if !waiting.is_empty() {
            backoff.reset();
        }
        waited_before = waiting;
    }
}

/// The user's jobs that were submitted since the run began, and wait for nodes or for a limit of
/// the site's. `None` if the allocation has ended.
async fn waiting_behind(slurm: &Slurm, allocation: &Allocation) -> Result<Option<Vec<u64>>, Error> {
    let queue = slurm.queue().await?;
    let is_ours = |job: &QueuedJob| job.carries(&allocation.token);
    if !queue
        .iter()
        .any(|job| is_ours(job) && !job.state.has_ended())
    {
        return Ok(None);
    }
    let could_start = |job: &&QueuedJob| {
        job.state.word() == "PENDING"
            && !is_ours(job)
            && !job.is_stuck()
            && !["BeginTime", "Dependency"].contains(&job.reason.as_str())
    };
    let mut waiting: Vec<u64> = queue
        .iter()
        .filter(could_start)
        .map(|job| job.id.job())
        .collect();
    waiting.dedup();
    if !waiting.is_empty() {
        let squeue = slurm
            .query("squeue")
            .args(["--me", "--all", "-h", "-t", "PENDING", "-o", "%F %V"]);
        let recent = submitted_since(&slurm.read(&squeue).await?, run_began(allocation));
        waiting.retain(|job| recent.contains(job));
    }
    Ok(Some(waiting))
}

/// When the run began, in seconds since 1970, less [`CLOCK_SLACK`]. It is read from the token, in
/// which the run's id starts with that time in UTC.
fn run_began(allocation: &Allocation) -> i64 {
    let began =
        jiff::fmt::strtime::BrokenDownTime::parse_prefix("flow-%Y%m%d-%H%M%S", &allocation.token)
            .and_then(|(time, _)| jiff::tz::Offset::UTC.to_timestamp(time.to_datetime()?));
    began.map_or(0, |began| (began - CLOCK_SLACK).as_second())
}

fn submitted_since(listing: &str, time: i64) -> Vec<u64> {
    let recent = |line: &str| {
        let (job, submitted) = line.trim().split_once(' ')?;
        job.parse()
            .ok()
            .filter(|_| submitted.parse().is_ok_and(|at: i64| at >= time))
    };
    listing.lines().filter_map(recent).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_from_before_the_run_is_not_the_runs() {
        let allocation = Allocation {
            location: Slurm::local().location(),
            token: "flow-19700102-000000-ab12-1".to_owned(),
            nodes: String::new(),
        };
        let listing = "CLUSTER: lab\n7 80000\n8 86300\n9 90000\n";
        assert_eq!(submitted_since(listing, run_began(&allocation)), [8, 9]);
    }
}
