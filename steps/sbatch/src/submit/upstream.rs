//! Watches the chains that a job depends on, and releases or cancels the job when they end.
//!
//! A chain normally does that itself. But it may have ended just as the job was submitted, or have
//! lost the `flow` that followed it.

use std::collections::HashSet;
use std::convert::Infallible;

use flow_slurm_client::{Backoff, Slurm};

use super::catch_up::catch_up;
use super::context::Context;
use super::phase::is_stalled;
use super::remote;
use crate::{Chain, Occasion, Waits};

/// The chains that a new job's `--dependency` names, as they are now, newest first.
pub(super) async fn named_by(chain: &Chain, context: &Context<'_>) -> Vec<Chain> {
    let names = chain.depends_on();
    if names.is_empty() {
        return Vec::new();
    }
    let is_named = |other: &Chain| {
        let mut jobs = other.hops().filter_map(|hop| hop.job);
        names.contains(&other.id) || jobs.any(|job| names.contains(&job.to_string()))
    };
    let mut others = context.ledger().all();
    // A watcher on a remote cluster may have submitted the job that is named.
    others.retain(|other| {
        other.job.cluster == chain.job.cluster && (is_named(other) || remote::is_handed_over(other))
    });
    let checked = catch_up(others, Occasion::Listing, context).await;
    // Slurm reuses ids, so the newest chain must be found first.
    let chains = checked.into_iter().rev().map(|checked| checked.chain);
    chains.filter(is_named).collect()
}

/// Checks the awaited chains once.
pub(super) async fn check_once(waits: Option<&Waits>, context: &Context<'_>) {
    check(stored(waits, context), &mut HashSet::new(), context).await;
}

/// Checks the awaited chains again and again, until all have ended.
pub(super) async fn keep_checking(waits: Option<&Waits>, context: &Context<'_>) -> Infallible {
    let (mut chains, mut backoff) = (stored(waits, context), Backoff::default());
    let mut reported = HashSet::new();
    loop {
        chains = check(chains, &mut reported, context).await;
        if chains.is_empty() {
            return std::future::pending().await;
        }
        backoff.pause().await;
    }
}

fn stored(waits: Option<&Waits>, context: &Context<'_>) -> Vec<Chain> {
    let ids = waits.into_iter().flat_map(Waits::chains);
    ids.filter_map(|id| context.ledger().load(id).ok()?)
        .collect()
}

/// Gives the chains that have not ended. One that has stalled gets a note, unless it is already in
/// `reported`.
async fn check(
    chains: Vec<Chain>,
    reported: &mut HashSet<String>,
    context: &Context<'_>,
) -> Vec<Chain> {
    let mut live = Vec::new();
    for checked in catch_up(chains, Occasion::Listing, context).await {
        let id = &checked.chain.id;
        if is_stalled(&checked, &context.ledger()) && reported.insert(id.clone()) {
            context.note(format!(
                "this job waits for chain {id}, which has stalled; `flow resume {id}` goes on with it"
            ));
        }
        let chain = checked.chain;
        if chain.status().is_none() {
            live.push(chain);
        } else if chain.policy.can_retry() {
            let slurm = Slurm::at(chain.job.host.as_deref());
            context.notes(chain.update_dependants(&slurm).await);
        }
    }
    live
}
