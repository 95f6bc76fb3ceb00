//! `flow cancel`.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use flow_engine::{Diagnostic, Exit};
use flow_sbatch::{Chain, Error, Ledger, Occasion};
use flow_slurm_client::{Backoff, Slurm};
use serde_json::json;

use super::catch_up::{by_cluster, catch_up};
use super::remote;
use super::setup::note;
use super::view::View;
use crate::failure::Failure;
use crate::global::{Global, say};

/// How long to wait for accounting to say how the jobs really ended.
const FOR_ACCOUNTING: Duration = Duration::from_secs(15);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A chain's id, the Slurm id of any of its jobs, `last`, or a script for all its chains
    #[arg(required_unless_present = "all", value_name = "JOB")]
    names: Vec<String>,
    /// End every chain of `flow submit` that has not ended. Other Slurm jobs are left alone
    #[arg(long, conflicts_with = "names")]
    all: bool,
    /// With --all or a script, only the chains on this host
    #[arg(long, value_name = "HOST")]
    ssh: Option<String>,
}

pub(super) async fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let mut stored = Ledger::of(&global.state_dir()?).all();
    stored.retain(|chain| args.ssh.is_none() || args.ssh == chain.job.host);
    let live = stored
        .iter()
        .filter(|chain| args.all && chain.status().is_none());
    let mut chains: Vec<Chain> = live.cloned().collect();
    for name in &args.names {
        match super::search(name, global).await? {
            Some(chain) => chains.push(chain),
            None => chains.extend(of_script(&stored, name)?),
        }
    }
    let mut named = HashSet::new();
    chains.retain(|chain| named.insert(chain.id.clone()));
    if chains.is_empty() {
        note("there is nothing to cancel");
    }
    let all_ended = cancel(&mut chains, &global.state_dir()?).await?;
    let views: Vec<View<'_>> = chains.iter().map(|chain| View::of(chain, None)).collect();
    global.emit(&json!({ "chains": views }), || {
        views.iter().map(View::text).collect()
    })?;
    Ok(if all_ended {
        Exit::Success
    } else {
        Exit::Leaked
    })
}

/// The chains of a script that have not ended.
fn of_script(all: &[Chain], name: &str) -> Result<Vec<Chain>, Diagnostic> {
    let mut chains = super::names::of_script(all, name);
    if chains.is_empty() {
        return Err(
            Diagnostic::new(format!("`{name}` is no job of `flow submit`"))
                .with_hint("`flow runs` lists them; scancel ends other jobs"),
        );
    }
    chains.retain(|chain| chain.status().is_none());
    let by_path = chains
        .iter()
        .filter(|chain| chain.job.option("job-name") != Some(name));
    let paths: BTreeSet<(&str, &str)> = by_path
        .filter_map(|chain| Some((chain.job.cluster.as_str(), chain.job.path.as_deref()?)))
        .collect();
    if let Some(pair) = Vec::from_iter(&paths)
        .windows(2)
        .find(|pair| pair[0].0 == pair[1].0)
    {
        return Err(Diagnostic::new(format!(
            "`{name}` could mean {} or {}",
            pair[0].1, pair[1].1
        ))
        .with_hint("give the script's path"));
    }
    Ok(chains.into_iter().cloned().collect())
}

/// Gives false, having said why, if jobs may be left.
pub(super) async fn cancel(chains: &mut [Chain], state_dir: &Path) -> Result<bool, Error> {
    let ledger = Ledger::of(state_dir);
    let (ended, live): (Vec<_>, Vec<_>) = chains.iter_mut().partition(|c| c.status().is_some());
    for chain in ended {
        note(&format!("chain {} had already ended", chain.id));
    }
    live.iter()
        .try_for_each(|chain| ledger.request_cancel(&chain.id))?;
    let mut all_ended = true;
    for (slurm, mut group) in by_cluster(live, |chain| chain) {
        let named: Vec<&Chain> = group.iter().map(|chain| &**chain).collect();
        if let Err(error) = remote::cancel(&slurm, &named).await {
            note(&format!("ending the jobs from here, because {error}"));
        }
        if let Err(error) = Chain::cancel_all(&slurm, &named).await {
            for Chain { id, .. } in named {
                say(&format!("error: chain {id} may still be running: {error}"));
            }
            all_ended = false;
            continue;
        }
        record(&slurm, &mut group, state_dir).await?;
    }
    Ok(all_ended)
}

/// Records how the chains ended. A job may have ended by itself before the cancel came.
async fn record(slurm: &Slurm, chains: &mut [&mut Chain], state_dir: &Path) -> Result<(), Error> {
    let (began, mut backoff) = (Instant::now(), Backoff::default());
    let is_open = |chain: &Chain| chain.status().is_none() && chain.progress.current.job.is_some();
    loop {
        let occasion = if began.elapsed() < FOR_ACCOUNTING {
            Occasion::Cancelled
        } else {
            Occasion::CancelledForGood
        };
        let copies = chains.iter().map(|chain| (**chain).clone()).collect();
        for (chain, seen) in chains
            .iter_mut()
            .zip(catch_up(copies, state_dir, occasion).await)
        {
            **chain = seen.chain;
        }
        if occasion == Occasion::CancelledForGood || !chains.iter().any(|chain| is_open(chain)) {
            break;
        }
        backoff.pause().await;
    }
    let ledger = Ledger::of(state_dir);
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
        if let Err(left) = chain.deliver(slurm).await? {
            note(&left);
        }
        claim.save(chain)?;
        for text in chain.serve_dependants(slurm).await {
            note(&text);
        }
    }
    Ok(())
}
