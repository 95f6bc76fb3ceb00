//! What the `flow` on the cluster does when a watcher job or another machine's `flow` calls it.
//! The calls are hidden flags of `flow submit`, and `remote` is the calling side.

use super::cancel::cancel;
use super::context::Context;
use super::remote::protocol;
use super::session::Session;
use crate::{Chain, Error, VERSION, cluster_name};

/// A call from another `flow`. Chains are named by their ids.
pub enum RemoteCall<'a> {
    /// Say which version of the records and calls this `flow` understands.
    Protocol,
    /// Do what is due for this chain, as its watcher job.
    Carry(&'a str),
    /// Store the chain in this JSON text unless it is here already, carry it, and print it.
    TakeOver(String),
    /// Print the records of these chains.
    Recall(&'a [String]),
    /// Cancel these chains.
    Cancel(&'a [String]),
    /// Delete the records of those of these chains that have ended.
    Forget(&'a [String]),
}

/// Carries out a call, and appends to `output` what the caller is to read. That may be something
/// even after an error. Returns false if jobs that were to be cancelled may still be running.
pub async fn answer(
    call: RemoteCall<'_>,
    output: &mut String,
    context: &Context<'_>,
) -> Result<bool, Error> {
    match call {
        // The first line alone is what earlier releases look for.
        RemoteCall::Protocol => *output = format!("flow watcher {VERSION}\n{}\n", protocol()),
        RemoteCall::Carry(id) => {
            let own_job = (std::env::var("SLURM_JOB_ID").ok()).and_then(|job| job.parse().ok());
            open(id, None, context)?.carry(own_job).await?;
        }
        RemoteCall::TakeOver(text) => take_over(&text, output, context).await?,
        RemoteCall::Recall(ids) => {
            for id in ids {
                let chain = on_the_cluster(id, context)?.ledger().load(id)?;
                output.extend(chain.map(|chain| chain.to_json() + "\n"));
            }
        }
        RemoteCall::Cancel(ids) => {
            let context = on_the_cluster(ids.first().map_or("", String::as_str), context)?;
            let (ledger, mut chains) = (context.ledger(), Vec::new());
            for id in ids {
                // It is marked even without a record, in case the hand-over is still on its way.
                ledger.request_cancel(id)?;
                chains.extend(ledger.load(id)?);
            }
            return cancel(&mut chains, &context).await;
        }
        RemoteCall::Forget(ids) => {
            for id in ids {
                let ledger = on_the_cluster(id, context)?.ledger();
                if (ledger.load(id)?).is_some_and(|chain| chain.status().is_some()) {
                    ledger.delete(id)?;
                }
            }
        }
    }
    Ok(true)
}

/// Where the cluster keeps a chain that came over ssh. If both machines share a home folder, the
/// caller's own record and lock are in the usual place, so a folder below it is used.
fn on_the_cluster<'a>(id: &str, context: &Context<'a>) -> Result<Context<'a>, Error> {
    let mut context = context.clone();
    if (context.ledger().load(id)?).is_some_and(|chain| chain.job.host.is_some()) {
        context.state_dir.push("over-ssh");
    }
    Ok(context)
}

/// Waits for the chain's lock, because the process that queued this watcher may still be running.
fn open<'a>(id: &str, offered: Option<Chain>, context: &Context<'a>) -> Result<Session<'a>, Error> {
    let ledger = context.ledger();
    let claim = ledger.claim(id)?;
    let chain = ledger.load(id)?.or(offered).ok_or_else(|| {
        Error::mistake(
            format!("there is no chain {id} in {}", context.state_dir.display()),
            "the state folder must be on a file system that the compute nodes share",
        )
    })?;
    Ok(Session::new(claim, chain, context))
}

async fn take_over(text: &str, output: &mut String, context: &Context<'_>) -> Result<(), Error> {
    let mut offered = Chain::from_json(text)
        .map_err(|cause| Error::Invalid(format!("standard input: {cause}")))?;
    let named = offered.job.option("clusters");
    offered.job.cluster = named.map_or_else(|| cluster_name(None), str::to_owned);
    (offered.job.host, offered.detached, offered.came_over_ssh) = (None, true, true);
    let id = offered.id.clone();
    let mut session = open(&id, Some(offered), &on_the_cluster(&id, context)?)?;
    session.save()?;
    let carried = session.carry(None).await;
    *output = session.chain.to_json() + "\n";
    carried
}
