//! Follows a claimed chain until it has ended, or until the user leaves it.

use std::time::Instant;

use flow_engine::Exit;
use flow_slurm_client::Backoff;

use super::context::Context;
use super::session::Session;
use super::{remote, upstream};
use crate::{Chain, Error, UNREACHABLE_FOR, Watcher};

/// The signals that ask `flow` to leave its job.
pub trait Interrupts {
    /// Waits for any of them, and gives the exit code that it calls for.
    fn next(&mut self) -> impl Future<Output = Exit>;
    /// Waits for Ctrl-C alone. A closing terminal may send several hang-ups, which count as one.
    fn next_ctrl_c(&mut self) -> impl Future<Output = ()>;
}

/// A chain as it was when `flow` stopped following it.
pub struct Followed {
    /// The chain. It has not ended if it was left to go on.
    pub chain: Chain,
    /// The exit code for the signal that made `flow` leave, if one did.
    pub signal: Option<Exit>,
}

/// Follows a stored chain to its end. A chain that has lost its watcher gets a new one.
pub async fn resume(
    session: Session<'_>,
    signals: &mut impl Interrupts,
) -> Result<Followed, Error> {
    let chain = &session.chain;
    let may_submit_from_here =
        chain.job.host.is_none() && chain.policy.can_retry() && chain.status().is_none();
    let first = chain.environment.as_ref();
    if may_submit_from_here && first.is_some_and(|first| !first.has_our_environment()) {
        session.context.note(
            "some variables of the first hop were not stored, as secrets never are, and a later hop gets this shell's",
        );
    }
    follow(session, false, None, signals).await
}

/// Follows the chain to its end. With `detach`, or after a signal, it returns as soon as the job can
/// go on alone, with `watcher` to apply its rules.
pub async fn follow(
    mut session: Session<'_>,
    detach: bool,
    watcher: Option<Watcher>,
    signals: &mut impl Interrupts,
) -> Result<Followed, Error> {
    session.start_printing_ids();
    session.chain.detached = false;
    session.chain.interrupted &= !detach && session.chain.watcher.is_some();
    session.save()?;
    if session.chain.watcher.is_none() {
        session.print_id();
    }
    let (id, context) = (session.chain.id.clone(), session.context.clone());
    let lost_track = |cause| Error::LostTrack {
        chain: id.clone(),
        cause: Box::new(cause),
    };
    let mut signal = tokio::select! {
        done = drive(&mut session, detach, watcher.clone()) => done.map(|()| None).map_err(lost_track)?,
        exit = signals.next() => Some(exit),
    };
    if signal.is_some() {
        tokio::select! {
            left = leave_after_signal(&mut session, watcher) => left.map_err(lost_track)?,
            () = signals.next_ctrl_c() => {
                context.console.say(&format!("left at once; `flow resume {id}` goes on with the chain"));
            }
        }
    }
    // A watcher job needs the claim, so it must be given up before waiting for one.
    let mut chain = session.into_chain();
    if !detach && signal.is_none() && chain.status().is_none() {
        context.console.say(
            "a watcher job carries the chain; waiting for its end, and Ctrl-C leaves it running",
        );
        signal = tokio::select! {
            ended = wait_for_watchers(&mut chain, &context) => ended.map(|()| None).map_err(lost_track)?,
            exit = signals.next() => Some(exit),
        };
    }
    chain.check_accepted()?;
    Ok(Followed { chain, signal })
}

/// Runs the chain from this process, unless it is to be detached or already has a watcher.
async fn drive(
    session: &mut Session<'_>,
    detach: bool,
    watcher: Option<Watcher>,
) -> Result<(), Error> {
    let (context, waits) = (session.context.clone(), session.chain.waits.clone());
    if detach || session.chain.watcher.is_some() {
        session.detach(watcher).await?;
        upstream::check_once(waits.as_ref(), &context).await;
        return Ok(());
    }
    let mut driver = session.driver();
    driver.launch().await?;
    tokio::select! {
        followed = driver.follow() => followed,
        never = upstream::keep_checking(waits.as_ref(), &context) => match never {},
    }
}

/// After Ctrl-C or a hang-up the job goes on. So do its rules, if the site takes a watcher job.
async fn leave_after_signal(
    session: &mut Session<'_>,
    mut watcher: Option<Watcher>,
) -> Result<(), Error> {
    let console = session.context.console;
    if session.chain.watcher.is_none() && session.chain.hops().all(|hop| hop.job.is_none()) {
        console.say("stopped before the job was let run");
        return session.driver().cancel().await;
    }
    session.chain.interrupted = true;
    console.say("detaching; Ctrl-C again leaves at once");
    let chain = &session.chain;
    let needs_watcher = chain.policy.can_retry() && chain.watcher.is_none();
    if let Some(wanted) = watcher.as_ref().filter(|_| needs_watcher)
        && let Err(error) =
            remote::check_watcher(&session.slurm, chain, wanted, &session.context).await
    {
        console.note(&error.to_string());
        watcher = None;
    }
    session.detach(watcher).await
}

/// Keeps `chain` up to date until its watcher jobs have brought it to an end. It is claimed only
/// for the moment of each check.
async fn wait_for_watchers(chain: &mut Chain, context: &Context<'_>) -> Result<(), Error> {
    let (mut backoff, mut answered) = (Backoff::default(), Instant::now());
    while chain.status().is_none() {
        backoff.pause().await;
        let Some(mut session) = Session::try_open(&chain.id, context)? else {
            continue;
        };
        match replace_lost_watcher(&mut session).await {
            Ok(()) => answered = Instant::now(),
            Err(Error::Slurm(error))
                if !matches!(error, flow_slurm_client::Error::Refused(_))
                    && answered.elapsed() < UNREACHABLE_FOR => {}
            Err(error) => return Err(error),
        }
        *chain = session.into_chain();
    }
    Ok(())
}

/// Refreshes the record, and queues a new watcher if there is none: the chain would never end.
async fn replace_lost_watcher(session: &mut Session<'_>) -> Result<(), Error> {
    session.refresh().await?;
    if session.chain.status().is_none() && session.chain.in_queue(&session.slurm).await?.1.is_none()
    {
        session.detach(None).await?;
    }
    Ok(())
}
