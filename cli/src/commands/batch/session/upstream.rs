//! Looks after the chains that a job waits for. One may have ended just as the job was submitted,
//! and another may have lost the `flow` that would have released the job.

use std::collections::HashSet;
use std::convert::Infallible;
use std::path::Path;

use flow_sbatch::{Chain, Ledger, Occasion, Waits};
use flow_slurm_client::{Backoff, Slurm};

use crate::commands::batch::catch_up::catch_up;
use crate::commands::batch::listing::is_stalled;
use crate::commands::batch::setup::note;

/// Serves the dependants of the chains that have ended, and gives whether all have.
pub(super) async fn look(waits: Option<&Waits>, state_dir: &Path) -> bool {
    look_at(
        &mut stored(waits, state_dir),
        &mut HashSet::new(),
        state_dir,
    )
    .await
}

/// Does so again and again until all have ended.
pub(super) async fn tend(waits: Option<&Waits>, state_dir: &Path) -> Infallible {
    let (mut chains, mut backoff) = (stored(waits, state_dir), Backoff::default());
    let mut stalled = HashSet::new();
    while !look_at(&mut chains, &mut stalled, state_dir).await {
        backoff.pause().await;
    }
    std::future::pending().await
}

fn stored(waits: Option<&Waits>, state_dir: &Path) -> Vec<Chain> {
    let ids = waits.into_iter().flat_map(Waits::chains);
    ids.filter_map(|id| Ledger::of(state_dir).load(id).ok()?)
        .collect()
}

/// Leaves in `chains` those that have not ended. One that has stalled is named once, and then kept
/// in `stalled`.
async fn look_at(chains: &mut Vec<Chain>, stalled: &mut HashSet<String>, state_dir: &Path) -> bool {
    for seen in catch_up(std::mem::take(chains), state_dir, Occasion::Listing).await {
        let id = &seen.chain.id;
        if is_stalled(&seen, &Ledger::of(state_dir)) && stalled.insert(id.clone()) {
            note(&format!(
                "this job waits for chain {id}, which has stalled; `flow resume {id}` goes on with it"
            ));
        }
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
