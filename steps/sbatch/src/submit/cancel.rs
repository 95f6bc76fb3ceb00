//! Ends chains, and records how they ended.

use std::time::{Duration, Instant};

use flow_slurm_client::Slurm;

use super::catch_up::{by_cluster, catch_up};
use super::context::Context;
use super::remote;
use crate::{Chain, Error, Occasion};

/// How long to wait for accounting to say how the jobs really ended.
const WAIT_FOR_ACCOUNTING: Duration = Duration::from_secs(15);

/// Ends the chains' jobs and watchers. If some may still be running, says why and returns false.
pub async fn cancel(chains: &mut [Chain], context: &Context<'_>) -> Result<bool, Error> {
    let ledger = context.ledger();
    let (ended, live): (Vec<_>, Vec<_>) = chains.iter_mut().partition(|c| c.status().is_some());
    for chain in ended {
        context.note(format!("chain {} had already ended", chain.id));
    }
    (live.iter()).try_for_each(|chain| ledger.request_cancel(&chain.id))?;
    let mut all_ended = true;
    for (slurm, mut group) in by_cluster(live, |chain| chain) {
        let named: Vec<&Chain> = group.iter().map(|chain| &**chain).collect();
        if let Err(error) = remote::cancel(&slurm, &named).await {
            context.note(format!("ending the jobs from here, because {error}"));
        }
        if let Err(error) = Chain::cancel_all(&slurm, &named).await {
            for Chain { id, .. } in named {
                let line = format!("error: chain {id} may still be running: {error}");
                context.console.say(&line);
            }
            all_ended = false;
            continue;
        }
        wait_for_outcomes(&slurm, &mut group, context).await;
        record_as_cancelled(&slurm, &mut group, context).await?;
    }
    Ok(all_ended)
}

/// Asks accounting how the jobs ended, because one may have ended by itself before the cancel came.
async fn wait_for_outcomes(slurm: &Slurm, chains: &mut [&mut Chain], context: &Context<'_>) {
    let (began, mut backoff) = (Instant::now(), slurm.backoff());
    let is_open = |chain: &Chain| chain.status().is_none() && chain.progress.current.job.is_some();
    loop {
        let occasion = if began.elapsed() < WAIT_FOR_ACCOUNTING {
            Occasion::Cancelled
        } else {
            Occasion::CancelledForGood
        };
        let copies = chains.iter().map(|chain| (**chain).clone()).collect();
        let checked = catch_up(copies, occasion, context).await;
        for (chain, checked) in chains.iter_mut().zip(checked) {
            **chain = checked.chain;
        }
        if occasion == Occasion::CancelledForGood || !chains.iter().any(|chain| is_open(chain)) {
            return;
        }
        backoff.pause().await;
    }
}

/// Closes the chains that still have no outcome.
async fn record_as_cancelled(
    slurm: &Slurm,
    chains: &mut [&mut Chain],
    context: &Context<'_>,
) -> Result<(), Error> {
    let ledger = context.ledger();
    for chain in chains.iter_mut().filter(|chain| chain.status().is_none()) {
        // A `flow` that still follows the chain writes the record itself, when it next looks.
        let Some(claim) = ledger.try_claim(&chain.id)? else {
            chain.mark_cancelled();
            continue;
        };
        if let Some(stored) = ledger.load(&chain.id)? {
            **chain = stored;
        }
        chain.mark_cancelled();
        context.notes(chain.deliver(slurm).await?.err());
        claim.save(chain)?;
        context.notes(chain.update_dependants(slurm).await);
    }
    Ok(())
}
