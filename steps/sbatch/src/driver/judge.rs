//! Writes into a chain how its current hop ended, and what follows.

use flow_slurm_client::Slurm;
use flow_slurm_client::sacct::Outcome;

use super::facts;
use super::job_poller::Finished;
use crate::Error;
use crate::chain::{Chain, Facts, Next, Stop, next_hop};
use crate::code::Starts;

/// `cancelled` says that the user has asked for the chain to end.
pub(super) async fn judge(
    slurm: &Slurm,
    chain: &mut Chain,
    finished: Vec<Finished>,
    starts: &Starts,
    cancelled: bool,
) -> Result<(), Error> {
    chain.progress.current.results = finished.iter().map(|one| one.ended.clone()).collect();
    chain.progress.current.code = starts.of(slurm, chain).await;
    // Before the next hop, which may go on from this one's checkpoint.
    if starts.has_undelivered(chain)
        && let Err(left) = chain.deliver(slurm).await?
        && let Some(first) = chain.progress.current.results.first_mut()
    {
        first.warning = Some(left);
    }
    let Next { hop, gave_up } = if chain.covered().is_empty() {
        Next::default()
    } else if cancelled {
        let facts = Facts {
            cancelled,
            ..Facts::default()
        };
        next_hop(chain, &facts)
    } else {
        next_hop(chain, &facts::gather(slurm, chain, &finished).await)
    };
    chain.progress.current.gave_up = gave_up;
    if let Some(hop) = hop {
        let last = std::mem::replace(&mut chain.progress.current, hop);
        chain.progress.earlier.push(last);
        return Ok(());
    }
    chain.close();
    // A hop may have run out of memory, and still it is the cancel that ended the chain.
    let only_cancels = (chain.results().iter())
        .all(|ended| ended.cancelled || ended.outcome == Some(Outcome::Completed));
    if let Some(end) = &mut chain.progress.end
        && only_cancels
        && end.outcome == Some(Outcome::Oom)
    {
        end.outcome = Some(Outcome::Cancelled);
        end.stop = Stop::new("cancelled", &end.stop.message);
    }
    if let Some(why) = finished.iter().find_map(|one| one.unmet.as_ref()) {
        chain.end_unmet(why);
    }
    Ok(())
}
