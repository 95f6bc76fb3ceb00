//! Looks after the chains that a job waits for. One may have ended just as the job was submitted,
//! and another may have lost the `flow` that would have released the job.

use std::convert::Infallible;
use std::path::Path;

use flow_batch::{Chain, Ledger, Occasion, Waits};
use flow_slurm::{Backoff, Slurm};

use crate::commands::batch::catch_up::catch_up;
use crate::commands::batch::setup::note;

/// Serves the dependants of the chains that have ended, and gives whether all have.
pub(super) async fn look(waits: Option<&Waits>, state_dir: &Path) -> bool {
    look_at(&mut stored(waits, state_dir), state_dir).await
}

/// Does so again and again until all have ended.
pub(super) async fn tend(waits: Option<&Waits>, state_dir: &Path) -> Infallible {
    let (mut chains, mut backoff) = (stored(waits, state_dir), Backoff::default());
    while !look_at(&mut chains, state_dir).await {
        backoff.pause().await;
    }
    std::future::pending().await
}

fn stored(waits: Option<&Waits>, state_dir: &Path) -> Vec<Chain> {
    let ids = waits.into_iter().flat_map(Waits::chains);
    ids.filter_map(|id| Ledger::of(state_dir).load(id).ok()?)
        .collect()
}

/// Leaves in `chains` those that have not ended.
async fn look_at(chains: &mut Vec<Chain>, state_dir: &Path) -> bool {
    for seen in catch_up(std::mem::take(chains), state_dir, Occasion::Listing).await {
        let chain = seen.chain;
        if chain.status().is_none() {
            chains.push(chain);
        } else if chain.policy.can_retry() {
            for text in chain
                .serve_dependants(&Slurm::at(chain.job.host.as_deref()))
                .await
            {
                note(&text);
            }
        }
    }
    chains.is_empty()
}
