//! `flow cancel`.

use std::path::Path;
use std::time::{Duration, Instant};

use flow_batch::{Chain, Error, Ledger, Occasion};
use flow_engine::{Diagnostic, Exit};
use flow_slurm::{Backoff, Slurm};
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
    /// A chain's id, the Slurm id of any of its jobs, or `last`
    #[arg(required = true, value_name = "JOB")]
    names: Vec<String>,
    /// Not needed: a chain's record names its host
    #[arg(long, hide = true)]
    ssh: Option<String>,
}

pub(super) async fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let mut chains = Vec::new();
    for name in &args.names {
        chains.push(super::search(name, global).await?.ok_or_else(|| {
            Diagnostic::new(format!("`{name}` is no job of `flow submit`"))
                .with_hint("`flow runs` lists them; scancel ends other jobs")
        })?);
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
        claim.save(chain)?;
        for text in chain.serve_dependants(slurm).await {
            note(&text);
        }
    }
    Ok(())
}
