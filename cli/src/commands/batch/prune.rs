//! The chains' part of `flow runs --prune`.

use std::collections::HashSet;
use std::time::Duration;

use flow_sbatch::{Chain, Error, Ledger, Waits};
use jiff::Timestamp;

use super::catch_up::{Seen, by_cluster};
use super::remote;
use super::setup::note;

/// The machine that handed a chain over has this long to learn how it ended.
const FOR_THE_OTHER_END: Duration = Duration::from_hours(30 * 24);

/// Deletes the chains that have ended and were begun at least `age` ago, with their snapshots, and
/// gives their number. The history and the jobs' own logs stay.
pub(super) async fn prune(
    seen: &mut Vec<Seen>,
    age: Duration,
    ledger: &Ledger,
) -> Result<usize, Error> {
    let chains = || seen.iter().map(|one| &one.chain);
    let live = chains().filter(|chain| chain.status().is_none());
    let awaited: HashSet<&str> = live
        .flat_map(|chain| chain.waits.iter().flat_map(Waits::chains))
        .collect();
    let is_spent = |chain: &&Chain| {
        let age = if chain.came_over_ssh {
            age.max(FOR_THE_OTHER_END)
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
    for (slurm, mut group) in by_cluster(chains().filter(is_spent), |chain| chain) {
        match Chain::remove_folders(&slurm, &group).await {
            Ok(kept) => group.retain(|chain| {
                let folder = chain.snapshot_folder().filter(|_| kept.contains(&chain.id));
                if let Some(folder) = &folder {
                    note(&format!(
                        "chain {} is kept: what its job wrote cannot be moved out of {folder}",
                        chain.id
                    ));
                }
                folder.is_none()
            }),
            Err(error) => {
                note(&format!("chains with a snapshot are kept, because {error}"));
                group.retain(|chain| chain.snapshot_folder().is_none());
            }
        }
        if let Err(error) = remote::forget(&slurm, &group).await {
            note(&format!(
                "the cluster keeps its own records of detached chains, because {error}"
            ));
        }
        for chain in group {
            if ledger.delete(&chain.id)? {
                deleted.insert(chain.id.clone());
            }
        }
    }
    seen.retain(|one| !deleted.contains(&one.chain.id));
    Ok(deleted.len())
}
