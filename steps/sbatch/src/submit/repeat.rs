//! What `flow submit` does when the same command was given before, and that chain has not ended.

use std::path::Path;

use flow_engine::Status;
use flow_engine::text::some_of;
use flow_slurm_client::Slurm;

use super::context::Context;
use super::session::Session;
use crate::{Chain, Error, Sidecar, Untracked, Workplace};

/// The untracked files around a job that is about to be submitted.
pub(super) async fn untracked(slurm: &Slurm, chain: &Chain, state_dir: &Path) -> Option<Untracked> {
    // Our own output may be redirected into the job's folder.
    let own = ["/proc/self/fd/1", "/proc/self/fd/2"].map(std::fs::read_link);
    let own = own
        .into_iter()
        .flatten()
        .chain(state_dir.canonicalize().or(std::path::absolute(state_dir)));
    let ignored = own
        .map(|path| path.to_string_lossy().into_owned())
        .collect();
    let top = chain.code.as_ref().map(|code| code.top.as_str());
    Untracked::list(slurm, &chain.job, top, ignored).await
}

/// How an earlier chain differs from what is asked for now.
enum Difference {
    None,
    Some(String),
    Unknown,
}

/// The earlier chain to go on with in place of `new`, if there is one. It is taken only if nothing
/// has changed, so that an old job's result is never reported for different code or data.
pub(super) async fn take_up<'a>(
    new: &Chain,
    place: &Workplace,
    files: Option<&Untracked>,
    context: &Context<'a>,
) -> Result<Option<Session<'a>>, Error> {
    let ledger = context.ledger();
    let Some((claim, chain)) = ledger.adopt(&new.job, &new.policy)? else {
        return Ok(None);
    };
    let earlier_files: Option<Untracked> = ledger.sidecar(&chain.id, Sidecar::Untracked);
    let mut session = Session::new(claim, chain, context);
    let _ = session.refresh().await;
    let old = &session.chain;
    // A user who cancelled the old job wants a new one. So does one who left it with Ctrl-C and
    // came back after it had ended.
    if old.status() == Some(Status::Cancelled) || old.interrupted && !session.is_alive().await {
        return Ok(None);
    }
    let environment =
        (old.environment.as_ref()).and_then(|earlier| place.environment().difference(earlier));
    let difference = match (environment, files.zip(earlier_files.as_ref())) {
        (Some(difference), _) => Difference::Some(difference.to_owned()),
        _ if old.snapshot_folder().is_some() != new.snapshot_folder().is_some() => {
            Difference::Some("another choice of --snapshot".to_owned())
        }
        // A job that is still held has not read any file yet.
        _ if old.hops().all(|hop| !hop.released) && old.watcher.is_none() => Difference::None,
        (None, Some((now, earlier))) => match now.changed_since(earlier, old) {
            changed if changed.is_empty() => Difference::None,
            changed => Difference::Some(format!("other untracked files ({})", some_of(changed, 5))),
        },
        (None, None) => Difference::Unknown,
    };
    let id = &old.id;
    let how = if old.interrupted {
        "interrupted"
    } else {
        "cut off"
    };
    let why = match difference {
        Difference::None => {
            context.note(format!(
                "an earlier flow was {how} with this same job; taking up its chain {id} and not submitting again"
            ));
            return Ok(Some(session));
        }
        Difference::Some(_) if old.interrupted => return Ok(None),
        Difference::Some(difference) => format!("but with {difference}"),
        Difference::Unknown => {
            "and it cannot be told whether the files around it are the same".into()
        }
    };
    let hint = if old.status().is_some() {
        format!(
            "that job has ended, as `flow show {id}` shows; repeat this command to submit a new one"
        )
    } else {
        format!(
            "`flow resume {id}` goes on with that job, `flow cancel {id}` ends it, and --again submits another beside it"
        )
    };
    let message =
        format!("an earlier flow was {how} with this same command, {why}, so nothing is submitted");
    Err(Error::mistake(message, hint))
}

/// Names the chains of the same script and arguments that are still in the queue.
pub(super) async fn mention_others(slurm: &Slurm, new: &Chain, context: &Context<'_>) {
    let mut others = context.ledger().all();
    others.retain(|other| other.status().is_none() && other.job.is_like(&new.job));
    if others.is_empty() {
        return;
    }
    if let Ok(queue) = new.job.cluster_of(slurm).queue().await {
        let live = || queue.iter().filter(|row| !row.state.has_ended());
        others.retain(|other| live().any(|row| row.carries(&other.id)));
    }
    let (same, versions): (Vec<_>, Vec<_>) = others
        .iter()
        .partition(|other| other.job.is_same_as(&new.job) && other.environment == new.environment);
    for (chains, what) in [
        (same, "the same command"),
        (versions, "another version of this job"),
    ] {
        if let Some(Chain { id, .. }) = chains.last() {
            let named = chains.iter().rev().map(|chain| {
                format!(
                    "{} (job {})",
                    chain.id,
                    chain.latest_job().unwrap_or_default()
                )
            });
            context.note(format!(
                "{what} is still running or queued as chain {}; this submits another, and `flow cancel {id}` ends the earlier one",
                some_of(named, 3)
            ));
        }
    }
}
