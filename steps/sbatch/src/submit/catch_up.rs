//! Brings the records of many chains up to date, with one query to each cluster. It submits nothing.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use flow_slurm_client::Slurm;

use super::context::Context;
use super::remote;
use crate::{Chain, Claim, Error, JobActivity, Ledger, Occasion, Overview, Waits};

/// Each claim is an open file, and a process may have only about a thousand.
const CLAIMS_AT_ONCE: usize = 256;
/// Records are written by this many threads, so that their waits for the disk overlap.
const WRITERS: usize = 16;
/// A cluster that is out of reach must not hold up a list for longer than this.
const ANSWER_LIMIT: Duration = Duration::from_secs(45);

/// A chain, with what its cluster says of it.
pub struct Checked {
    /// The chain, as up to date as its cluster allows.
    pub chain: Chain,
    /// What its job is doing. `None` if the chain has ended, or its cluster gave no answer.
    pub doing: Option<JobActivity>,
    /// Why its cluster gave no answer.
    pub obstacle: Option<String>,
}

impl From<Chain> for Checked {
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

/// Asks the clusters about the chains that have not ended, and stores what has changed.
pub async fn catch_up(
    chains: Vec<Chain>,
    occasion: Occasion,
    context: &Context<'_>,
) -> Vec<Checked> {
    let mut checked: Vec<Checked> = chains.into_iter().map(Checked::from).collect();
    let live = checked
        .iter_mut()
        .filter(|one| one.chain.status().is_none());
    let clusters = by_cluster(live, |one| &one.chain).into_iter();
    let queries = clusters.map(async |(slurm, mut group)| {
        if let Err(error) = on_one_cluster(&slurm, &mut group, occasion, context).await {
            for one in group.iter_mut().filter(|one| one.chain.status().is_none()) {
                one.obstacle = Some(error.to_string());
            }
        }
    });
    futures::future::join_all(queries).await;
    checked
}

/// Like [`catch_up`], for one chain that is to be shown.
pub async fn catch_up_on(chain: Chain, context: &Context<'_>) -> Checked {
    let mut checked = catch_up(vec![chain], Occasion::Listing, context).await;
    checked.swap_remove(0)
}

async fn on_one_cluster(
    slurm: &Slurm,
    group: &mut [&mut Checked],
    occasion: Occasion,
    context: &Context<'_>,
) -> Result<(), Error> {
    let ledger = context.ledger();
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
        limit: ANSWER_LIMIT,
    };
    let answer = tokio::time::timeout(ANSWER_LIMIT, ask).await;
    let (overview, mut recalled, obstacle) = answer.map_err(|_| silent)??;

    let mut changed: HashMap<String, Chain> = HashMap::new();
    for part in group.chunks_mut(CLAIMS_AT_ONCE) {
        let mut claims = Vec::new();
        for one in part.iter_mut() {
            let on_cluster = recalled.remove(&one.chain.id);
            match update(one, on_cluster, &overview, &ledger, occasion).await {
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
    add_to_history(changed.values(), context);

    let mut ended: Vec<&Chain> = changed.values().collect();
    ended.retain(|chain| chain.status().is_some());
    overview.tidy(&ended).await;
    // The process that ended a chain may have been killed before it could release or cancel the
    // jobs that wait for that chain.
    let waiting = group.iter().filter(|one| one.chain.status().is_none());
    let mut awaited: Vec<&str> = waiting
        .flat_map(|one| one.chain.waits.iter().flat_map(Waits::chains))
        .filter(|id| !changed.contains_key(*id))
        .collect();
    awaited.sort_unstable();
    awaited.dedup();
    let awaited: Vec<Chain> = awaited
        .iter()
        .filter_map(|id| ledger.load(id).ok()?)
        .collect();
    ended.extend(awaited.iter().filter(|chain| chain.status().is_some()));
    context.notes(overview.tell_dependants(&ended).await);
    Ok(())
}

/// Gives the chain's claim if its record has changed and is ours to write. One that another `flow`
/// follows is brought up to date for display only.
async fn update(
    one: &mut Checked,
    on_cluster: Option<Chain>,
    overview: &Overview,
    ledger: &Ledger,
    occasion: Occasion,
) -> Result<Option<Claim>, Error> {
    let mut chain = one.chain.clone();
    if let Some(on_cluster) = on_cluster {
        chain.progress = on_cluster.progress;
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

/// Explains a cancelled job by the chain that it waited for. Slurm itself soon forgets the reason.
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

fn add_to_history<'a>(chains: impl Iterator<Item = &'a Chain>, context: &Context<'_>) {
    let mut samples: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for chain in chains {
        samples
            .entry(&chain.job.cluster)
            .or_default()
            .extend(chain.samples());
    }
    for (cluster, samples) in samples {
        if let Err(error) = context.history(cluster).add(&samples) {
            context.note(format!("the run is not in the history: {error}"));
        }
    }
}
