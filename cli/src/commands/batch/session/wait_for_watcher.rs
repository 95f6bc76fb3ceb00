//! Waits for the end of a chain that watcher jobs carry.

use std::time::Instant;

use flow_engine::Problem;
use flow_sbatch::{Chain, Error, UNREACHABLE_FOR};
use flow_slurm_client::Backoff;

use super::Session;
use crate::failure::Failure;
use crate::global::Global;

/// Keeps `chain` up to date until it has ended. It is claimed only for the moment of each look.
pub(super) async fn keep(
    chain: &mut Chain,
    global: &Global,
    cut_short: &impl Fn(Error) -> Problem,
) -> Result<(), Failure> {
    let (mut backoff, mut answered) = (Backoff::default(), Instant::now());
    while chain.status().is_none() {
        backoff.pause().await;
        let Some(mut session) = Session::try_open(&chain.id, global)? else {
            continue;
        };
        match look(&mut session).await {
            Ok(()) => answered = Instant::now(),
            Err(Error::Slurm(error))
                if !matches!(error, flow_slurm_client::Error::Refused(_))
                    && answered.elapsed() < UNREACHABLE_FOR => {}
            Err(error) => return Err(cut_short(error).into()),
        }
        *chain = session.into_chain();
    }
    Ok(())
}

/// Replaces a watcher that was lost, without which the chain would never end.
async fn look(session: &mut Session<'_>) -> Result<(), Error> {
    session.refresh().await?;
    if session.chain.status().is_none() && session.chain.in_queue(&session.slurm).await?.1.is_none()
    {
        session.leave(None).await?;
    }
    Ok(())
}
