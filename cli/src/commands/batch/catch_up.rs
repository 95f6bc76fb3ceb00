//! Brings the records of many chains up to date, with one look at each cluster. Nothing is submitted.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use flow_sbatch::{Chain, Claim, Doing, Error, History, Ledger, Occasion, Overview};
use flow_slurm_client::Slurm;

use super::remote;
use super::setup::note;

/// Each claim is an open file, and a process may have only about a thousand.
const CLAIMS_AT_ONCE: usize = 256;
/// Records that are written at the same time share their wait for the disk.
const WRITERS: usize = 16;
/// A cluster that is out of reach must not hold up a list for long.
const FOR_AN_ANSWER: Duration = Duration::from_secs(45);

/// A chain, with what its cluster says of it.
pub(super) struct Seen {
    pub(super) chain: Chain,
    /// None if the chain has ended, or its cluster gave no answer.
    pub(super) doing: Option<Doing>,
    /// Why its cluster gave no answer.
    pub(super) obstacle: Option<String>,
}

impl From<Chain> for Seen {
    fn from(chain: Chain) -> Self {
        Self {
            chain,
            doing: None,
            obstacle: None,
        }
    }
}

/// Sorts chains by the cluster that they are on.
pub(super) fn by_cluster<T>(
    items: impl IntoIterator<Item = T>,
    chain: impl Fn(&T) -> &Chain,
) -> Vec<(Slurm, Vec<T>)> {
    let mut groups: BTreeMap<_, (Slurm, Vec<T>)> = BTreeMap::new();
    for item in items {
        let job = &chain(&item).job;
        let key = (job.host.clone(), job.option("clusters").map(str::to_owned));
        let cluster = || (job.cluster_of(&Slurm::at(job.host.as_deref())), Vec::new());
        groups.entry(key).or_insert_with(cluster).1.push(item);
    }
    groups.into_values().collect()
}

pub(super) async fn catch_up(
    chains: Vec<Chain>,
    state_dir: &Path,
    occasion: Occasion,
) -> Vec<Seen> {
    let mut seen: Vec<Seen> = chains.into_iter().map(Seen::from).collect();
    let live = seen.iter_mut().filter(|one| one.chain.status().is_none());
    let clusters = by_cluster(live, |one| &one.chain).into_iter();
    let looks = clusters.map(async |(slurm, mut group)| {
        if let Err(error) = on_one_cluster(&slurm, &mut group, state_dir, occasion).await {
            for one in group.iter_mut().filter(|one| one.chain.status().is_none()) {
                one.obstacle = Some(error.to_string());
            }
        }
    });
    futures::future::join_all(looks).await;
    seen
}

/// One chain, as up to date as its cluster allows.
pub(super) async fn catch_up_on(chain: Chain, state_dir: &Path) -> Seen {
    let mut seen = catch_up(vec![chain], state_dir, Occasion::Listing).await;
    seen.swap_remove(0)
}

async fn on_one_cluster(
    slurm: &Slurm,
    group: &mut [&mut Seen],
    state_dir: &Path,
    occasion: Occasion,
) -> Result<(), Error> {
    let ledger = Ledger::of(state_dir);
    let ask = async {
        let chains: Vec<&Chain> = group.iter().map(|one| &one.chain).collect();
        let (recalled, obstacle) = remote::recall_all(slurm, &chains).await?;
        let latest = chains
            .iter()
            .map(|own| recalled.get(&own.id).unwrap_or(own));
        let live: Vec<&Chain> = latest.filter(|chain| chain.status().is_none()).collect();
        let overview = Overview::of(slurm, &live).await?;
        Ok::<_, Error>((overview, recalled, obstacle))
    };
    let silent = flow_slurm_client::Error::TimedOut {
        program: "squeue".into(),
        limit: FOR_AN_ANSWER,
    };
    let answer = tokio::time::timeout(FOR_AN_ANSWER, ask).await;
    let (overview, mut recalled, obstacle) = answer.map_err(|_| silent)??;

    let mut changed: HashMap<String, Chain> = HashMap::new();
    for part in group.chunks_mut(CLAIMS_AT_ONCE) {
        let mut claims = Vec::new();
        for one in part.iter_mut() {
            let theirs = recalled.remove(&one.chain.id);
            match update(one, theirs, &overview, &ledger, occasion).await {
                Ok(Some(claim)) => {
                    if occasion == Occasion::Listing {
                        blame_upstream(&mut one.chain, &changed, &ledger);
                    }
                    changed.insert(one.chain.id.clone(), one.chain.clone());
                    claims.push((claim, one.chain.id.clone()));
                }
                Ok(None) => {}
                Err(error) => one.obstacle = Some(error.to_string()),
            }
            if one.chain.status().is_none() {
                one.doing = Some(overview.doing(&one.chain));
                if remote::is_handed_over(&one.chain) {
                    one.obstacle.clone_from(&obstacle);
                }
            }
        }
        save_all(&claims, &changed)?;
    }
    learn(changed.values(), state_dir);

    let mut ended: Vec<&Chain> = changed.values().collect();
    ended.retain(|chain| chain.status().is_some());
    overview.tidy(&ended).await;
    // Whoever ended a chain may have been killed before it had served the jobs that wait for it.
    let waiting = group.iter().filter(|one| one.chain.status().is_none());
    let mut awaited: Vec<&str> = waiting
        .flat_map(|one| one.chain.waits.iter().flat_map(flow_sbatch::Waits::chains))
        .filter(|id| !changed.contains_key(*id))
        .collect();
    awaited.sort_unstable();
    awaited.dedup();
    let awaited: Vec<Chain> = awaited
        .iter()
        .filter_map(|id| ledger.load(id).ok()?)
        .collect();
    ended.extend(awaited.iter().filter(|chain| chain.status().is_some()));
    for text in overview.tell_dependants(&ended).await {
        note(&text);
    }
    Ok(())
}

/// Gives the chain's claim if its record has changed and is ours to write. One that another `flow`
/// follows is brought up to date for display only.
async fn update(
    one: &mut Seen,
    theirs: Option<Chain>,
    overview: &Overview,
    ledger: &Ledger,
    occasion: Occasion,
) -> Result<Option<Claim>, Error> {
    let mut chain = one.chain.clone();
    if let Some(theirs) = theirs {
        chain.progress = theirs.progress;
    }
    // The record of a chain that was handed over is written on the cluster.
    let is_ours = !remote::is_handed_over(&chain) || occasion != Occasion::Listing;
    let may_have_ended = is_ours && chain.status().is_none() && !overview.doing(&chain).is_alive;
    if !may_have_ended && chain == one.chain {
        return Ok(None);
    }
    let claim = ledger.try_claim(&chain.id)?;
    match ledger.load(&chain.id)? {
        Some(stored) if stored.progress == one.chain.progress => {
            chain = Chain {
                progress: chain.progress,
                ..stored
            };
        }
        // Its owner has moved on since the cluster was asked, or it has been pruned.
        stored => {
            one.chain = stored.unwrap_or(chain);
            return Ok(None);
        }
    }
    if may_have_ended && (claim.is_some() || occasion != Occasion::Listing) {
        let occasion = match occasion {
            Occasion::Listing if ledger.cancel_requested(&chain.id) => Occasion::Cancelled,
            other => other,
        };
        overview.conclude(&mut chain, occasion).await?;
    }
    let has_changed = chain.progress != one.chain.progress;
    one.chain = chain;
    Ok(claim.filter(|_| has_changed))
}

/// Slurm soon forgets why it cancelled a job, and the record of the chain that it waited for tells.
fn blame_upstream(chain: &mut Chain, changed: &HashMap<String, Chain>, ledger: &Ledger) {
    let waits = chain.waits.clone().unwrap_or_default();
    for id in waits.chains() {
        if let Some(upstream) = changed.get(id).cloned().or_else(|| ledger.load(id).ok()?) {
            chain.blame(&upstream);
        }
    }
}

fn save_all(claims: &[(Claim, String)], chains: &HashMap<String, Chain>) -> Result<(), Error> {
    let save = |share: &[(Claim, String)]| {
        (share.iter()).try_for_each(|(claim, id)| claim.save(&chains[id]))
    };
    std::thread::scope(|scope| {
        let shares = claims.chunks(claims.len().div_ceil(WRITERS).max(1));
        let writers: Vec<_> = shares.map(|share| scope.spawn(|| save(share))).collect();
        (writers.into_iter()).try_for_each(|writer| {
            writer
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

fn learn<'a>(chains: impl Iterator<Item = &'a Chain>, state_dir: &Path) {
    let mut samples: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for chain in chains {
        samples
            .entry(&chain.job.cluster)
            .or_default()
            .extend(chain.samples());
    }
    for (cluster, samples) in samples {
        if let Err(error) = History::of(state_dir, cluster).add(&samples) {
            note(&format!("the run is not in the history: {error}"));
        }
    }
}
