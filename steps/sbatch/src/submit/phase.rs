//! Says what a chain that has not ended is doing, and whether anything will carry it on.

use flow_slurm_client::Slurm;

use super::catch_up::Checked;
use super::context::Context;
use super::remote;
use crate::{Chain, Error, Ledger};

/// The phase of a chain that nothing will carry on without `flow resume`.
const STALLED: &str = "stalled";

/// The chain's phase in `flow runs`, and a remark for the user.
pub(super) fn phase(checked: &Checked, is_followed: bool) -> (&'static str, String) {
    let Checked {
        chain,
        doing,
        obstacle,
    } = checked;
    let resume = format!("`flow resume {}` goes on with it", chain.id);
    let is_carried = is_followed || doing.as_ref().is_some_and(|doing| doing.has_watcher);
    let is_orphan = !is_carried && (chain.policy.can_retry() || !chain.detached);
    let hop = &chain.progress.current;
    match (doing, obstacle) {
        (Some(doing), _) if doing.is_alive => {
            let remarks = [
                hop.tasks.as_ref().map(|_| doing.state.clone()),
                is_orphan.then_some(resume),
            ];
            let remark = remarks.into_iter().flatten().collect::<Vec<_>>().join("; ");
            (
                if doing.is_pending {
                    "pending"
                } else {
                    "running"
                },
                remark,
            )
        }
        (None, _) | (_, Some(_)) => {
            let cause = obstacle.as_deref().unwrap_or_default();
            ("unknown", format!("as last seen, because {cause}"))
        }
        _ if hop.job.is_none() && is_carried => ("pending", "being submitted".to_owned()),
        _ if !is_carried && (hop.job.is_none() || remote::is_handed_over(chain)) => {
            (STALLED, resume)
        }
        (Some(doing), _) => {
            let remark = format!("{} waiting for its verdict", doing.state);
            ("ending", remark.trim().to_owned())
        }
    }
}

/// Whether a live `flow` on this machine follows the chain.
pub(super) fn is_followed(chain: &Chain, ledger: &Ledger) -> bool {
    chain.status().is_none() && matches!(ledger.try_claim(&chain.id), Ok(None))
}

/// Whether the chain has not ended, and will not end without `flow resume`.
pub(super) fn is_stalled(checked: &Checked, ledger: &Ledger) -> bool {
    let chain = &checked.chain;
    chain.status().is_none() && phase(checked, is_followed(chain, ledger)).0 == STALLED
}

/// For `flow show`: what the chain's job is doing, and who will carry the chain on. `None` once the
/// chain has ended.
pub async fn activity(chain: &Chain, context: &Context<'_>) -> Result<Option<String>, Error> {
    if chain.status().is_some() {
        return Ok(None);
    }
    let (id, hop, ledger) = (&chain.id, &chain.progress.current, context.ledger());
    let followed = chain.watcher.is_none() && ledger.try_claim(id)?.is_none();
    let queue = chain.in_queue(&Slurm::at(chain.job.host.as_deref())).await;
    let job = match (hop.job, &queue) {
        (None, _) => format!("hop {} is not submitted yet", hop.number),
        (Some(job), Ok((Some(state), _))) => format!("job {job} {state}"),
        (Some(job), Ok((None, _))) => format!("job {job} has left the queue"),
        (Some(job), Err(error)) => format!("job {job} cannot be seen: {error}"),
    };
    let carrier = match (&chain.watcher, queue) {
        _ if followed => "another flow is following it".to_owned(),
        (Some(_), Ok((_, Some(watcher)))) => format!("its watcher {watcher}"),
        (Some(_), Ok((_, None))) if chain.job.host.is_none() => format!(
            "no watcher is queued (see {}); `flow resume {id}` queues one",
            ledger.watcher_log(id)?.display()
        ),
        (Some(_), Ok((_, None))) => format!("no watcher is queued; `flow resume {id}` queues one"),
        (Some(_), Err(_)) => return Ok(Some(job)),
        (None, _) => format!("`flow resume {id}` follows it"),
    };
    Ok(Some(format!("{job}; {carrier}")))
}
