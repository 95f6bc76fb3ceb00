//! `flow show` and `flow resume`, for a chain of `flow submit`.

use std::os::unix::process::CommandExt;

use flow_engine::{Diagnostic, Exit, Problem};
use flow_sbatch::submit::{self, Checked, Context, Followed, Session, activity, catch_up_on};
use flow_sbatch::{Chain, Sidecar, SubmitEnvironment};

use super::report;
use super::signals::Signals;
use super::terminal::{context, note};
use super::view::View;
use crate::export::Exports;
use crate::failure::Failure;
use crate::global::{Global, block_on, say};

/// Shows the chain that `name` means, as up to date as its cluster allows. Gives `None` if there is
/// no such chain.
pub(crate) fn show(
    name: &str,
    exports: &Exports,
    bundle: bool,
    global: &Global,
) -> Result<Option<Exit>, Failure> {
    let Some((chain, context)) = find(name, global)? else {
        return Ok(None);
    };
    if bundle {
        let id = chain.id;
        let message = format!("{id} is from `flow submit`, and only a workflow's run has a bundle");
        return Err(Diagnostic::new(message)
            .with_hint("--html writes its report")
            .into());
    }
    exports.check()?;
    block_on(false, async {
        let Checked {
            chain, obstacle, ..
        } = catch_up_on(chain, &context).await;
        if let Some(obstacle) = obstacle {
            note(&format!(
                "showing the chain as last recorded, because {obstacle}"
            ));
        }
        let view = View::with_log(&chain, activity(&chain, &context).await?).await;
        if serde_json::to_value(exports).ok() != serde_json::to_value(Exports::default()).ok() {
            exports.write(&report::of(&chain, &view)?, false)?;
        }
        view.emit(global)?;
        Ok(Some(Exit::Success))
    })
}

/// Follows the chain that `name` means to its end. Gives `None` if there is no such chain.
pub(crate) fn resume(name: &str, global: &Global) -> Result<Option<Exit>, Failure> {
    let Some((chain, context)) = find(name, global)? else {
        return Ok(None);
    };
    restart_in_first_environment(&chain, &context)?;
    let session = Session::try_open(&chain.id, &context)?.ok_or_else(|| {
        Diagnostic::new(format!("another flow is following chain {} now", chain.id))
    })?;
    block_on(false, async {
        let followed = submit::resume(session, &mut Signals::listen()?).await?;
        conclude(followed, global).await.map(Some)
    })
}

/// Prints how a chain ended or how it was left, and gives the exit code.
pub(super) async fn conclude(
    Followed { chain, signal }: Followed,
    global: &Global,
) -> Result<Exit, Failure> {
    let view = View::with_log(&chain, None).await;
    if let Some(status) = chain.status() {
        view.emit(global)?;
        return Ok(signal.unwrap_or(status.into()));
    }
    global.emit(&view, String::new)?;
    let id = &chain.id;
    say(&match (&chain.watcher, chain.policy.can_retry()) {
        (Some(_), _) => format!(
            "a watcher job carries chain {id}: `flow show {id}` shows it, and `flow cancel {id}` ends it"
        ),
        (None, true) => format!(
            "the job goes on, but nothing will resubmit it until `flow resume {id}`; `flow cancel {id}` ends it"
        ),
        (None, false) => {
            format!("the job goes on: `flow show {id}` shows it, and `flow cancel {id}` ends it")
        }
    });
    Ok(signal.unwrap_or(Exit::Success))
}

/// `last` is resolved by the caller, and arrives as a chain's own id if a chain is the newest run.
fn find(name: &str, global: &Global) -> Result<Option<(Chain, Context<'static>)>, Failure> {
    if name == "last" {
        return Ok(None);
    }
    let context = context(global)?;
    let chain = block_on(false, async { Ok(submit::find(name, &context).await?) })?;
    Ok(chain.map(|chain| (chain, context)))
}

/// sbatch gives a job the environment that it is called in. So that later hops get the same one as
/// the first, this process replaces itself with a copy that has that environment.
fn restart_in_first_environment(chain: &Chain, context: &Context<'_>) -> Result<(), Problem> {
    let stored = context.ledger().sidecar(&chain.id, Sidecar::Environment);
    let (Some(env), Ok(flow)) = (
        stored.and_then(SubmitEnvironment::restored),
        std::env::current_exe(),
    ) else {
        return Ok(());
    };
    let mut again = std::process::Command::new(flow);
    again
        .args(std::env::args_os().skip(1))
        .env_clear()
        .envs(env);
    let error = again.env("FLOW_STATE_DIR", &context.state_dir).exec();
    let message = format!("cannot restore the job's environment: {error}");
    Err(Problem::error("internal", message))
}
