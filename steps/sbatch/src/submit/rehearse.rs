//! Plays a job and its resubmissions on a simulated cluster, to show what its rules would do.

use flow_slurm_client::{Slurm, Workload};
use tokio::time::Instant;

use super::context::{Console, show};
use super::job_line::JobLine;
use super::setup::Setup;
use crate::{Chain, ChainHost, Driver, Error, Event};

/// Shows the chain's events, and stores nothing.
struct Unstored<'a> {
    console: &'a dyn Console,
    began: Instant,
}

impl ChainHost for Unstored<'_> {
    fn save(&self, _: &Chain) -> Result<(), Error> {
        Ok(())
    }

    fn cancel_requested(&self) -> bool {
        false
    }

    fn tell(&self, event: Event<'_>) {
        show(self.console, self.began.elapsed(), &event);
    }
}

/// Follows the job to its end on `cluster`, where it behaves as `workload` says. The script and the
/// settings are read from this machine, so `setup` must have no ssh host. Nothing is stored or
/// learnt, and no estimate or snapshot is made. It pauses tokio's clock, and leaves it paused.
pub async fn rehearse(
    line: JobLine,
    workload: &Workload,
    cluster: &Slurm,
    setup: &Setup,
    console: &dyn Console,
) -> Result<Chain, Error> {
    let (mut request, mut place) = setup.request(line, console).await?;
    // The simulated login node has no files, so the script is sent to it.
    request.sent = place.script.take();
    let resolved = request.resolve(&place)?;
    for text in &resolved.notes {
        console.note(text);
    }
    let mut job = resolved.job;
    if let Some(flag) = ["hold", "test-only"].iter().find(|flag| job.has(flag)) {
        let message = format!("a job with --{flag} never starts, so there is nothing to rehearse");
        return Err(Error::mistake(message, "leave that option out"));
    }
    job.simulate_as(workload);
    let memory = job.memory;
    let mut chain = Chain::new(Chain::fresh_id(), job, setup.settings.policy(), memory);

    tokio::time::pause();
    chain.test(cluster, &chain.sbatch()).await?;
    let host = Unstored {
        console,
        began: Instant::now(),
    };
    let id = chain.id.clone();
    let mut driver = Driver::new(cluster, &mut chain, &host, None);
    tokio::select! {
        followed = driver.follow() => followed?,
        reason = stuck(cluster, &id) => return Err(Error::NeverStarts(reason)),
    }
    Ok(chain)
}

/// Ends once the chain's jobs are all pending at two checks half an hour apart, and gives Slurm's reason. Other
/// users' work on a simulated cluster has ended by then, so waiting longer would not help.
async fn stuck(cluster: &Slurm, chain: &str) -> String {
    let mut waiting_before = None;
    loop {
        tokio::time::sleep(std::time::Duration::from_mins(30)).await;
        let Ok(queue) = cluster.queue().await else {
            continue;
        };
        let live = || (queue.iter()).filter(|job| job.carries(chain) && !job.state.has_ended());
        let waiting =
            (live().next().cloned()).filter(|_| live().all(|job| job.state.word() == "PENDING"));
        match waiting {
            Some(job) if waiting_before.as_ref() == Some(&job) => return job.reason,
            waiting => waiting_before = waiting,
        }
    }
}
