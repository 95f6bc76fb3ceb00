//! Deletes old chains, for `flow runs --prune`.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;

use super::catch_up::{Checked, by_cluster};
use super::context::Context;
use super::remote;
use crate::{Chain, Error, Waits};

/// A chain that came over ssh is kept this long, so that the machine which sent it can still learn
/// how it ended.
const KEEP_FOR_SENDER: Duration = Duration::from_hours(30 * 24);

/// Deletes the chains that have ended and were begun at least `age` ago, with their snapshots. It
/// takes them out of `checked`, and gives their number. The history and the jobs' own logs stay.
pub async fn prune(
    checked: &mut Vec<Checked>,
    age: Duration,
    context: &Context<'_>,
) -> Result<usize, Error> {
    let ledger = context.ledger();
    let chains = || checked.iter().map(|one| &one.chain);
    let live = chains().filter(|chain| chain.status().is_none());
    let awaited: HashSet<&str> = live
        .flat_map(|chain| chain.waits.iter().flat_map(Waits::chains))
        .collect();
    let can_go = |chain: &&Chain| {
        let age = if chain.came_over_ssh {
            age.max(KEEP_FOR_SENDER)
        } else {
            age
        };
        chain.status().is_some()
            && !awaited.contains(chain.id.as_str())
            && Timestamp::now()
                .duration_since(ledger.began(chain))
                .unsigned_abs()
                >= age
    };
    let mut deleted = HashSet::new();
    for (slurm, mut group) in by_cluster(chains().filter(can_go), |chain| chain) {
        match Chain::remove_folders(&slurm, &group).await {
            Ok(kept) => group.retain(|chain| {
                let folder = chain.snapshot_folder().filter(|_| kept.contains(&chain.id));
                if let Some(folder) = &folder {
                    context.note(format!(
                        "chain {} is kept: what its job wrote cannot be moved out of {folder}",
                        chain.id
                    ));
                }
                folder.is_none()
            }),
            Err(error) => {
                context.note(format!("chains with a snapshot are kept, because {error}"));
                group.retain(|chain| chain.snapshot_folder().is_none());
            }
        }
        if let Err(error) = remote::forget(&slurm, &group).await {
            context.note(format!(
                "the cluster keeps its own records of detached chains, because {error}"
            ));
        }
        for chain in group {
            if ledger.delete(&chain.id)? {
                deleted.insert(chain.id.clone());
            }
        }
    }
    checked.retain(|one| !deleted.contains(&one.chain.id));
    Ok(deleted.len())
}
