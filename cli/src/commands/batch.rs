//! `flow submit`, `logs`, `cancel`, `estimate` and `history`, and the chains that `flow show`, `runs` and
//! `resume` also list.

mod arguments;
mod cancel;
mod catch_up;
mod cluv;
mod estimate;
mod history;
mod listing;
mod logs;
mod names;
mod prune;
mod remote;
mod repeat;
mod report;
mod session;
mod setup;
mod step;
mod submit;
mod view;

use std::os::unix::process::CommandExt;
use std::time::Duration;

use flow_engine::{Diagnostic, Exit, Problem, State};
use flow_sbatch::{Chain, Error, Ledger, Occasion, Sidecar, SubmitEnvironment};

pub(crate) use self::arguments::arrange;
use self::catch_up::catch_up;
pub(crate) use self::listing::{Details, table};
use self::session::Session;
pub(crate) use self::step::register;
use super::runs::Summary;
use crate::export::Exports;
use crate::failure::Failure;
use crate::global::{Global, block_on};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Submit a Slurm job, and resubmit it if it runs out of memory
    Submit(submit::Args),
    /// Print the logs of a job from `flow submit`, across its resubmissions
    Logs(logs::Args),
    /// End a job from `flow submit`, and its resubmissions
    Cancel(cancel::Args),
    /// Say how much memory a Slurm job should ask for, from its history
    Estimate(estimate::Args),
    /// List, fill or clear the history that estimates come from
    History(history::Args),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(_) | Error::Slurm(flow_slurm_client::Error::Refused(_)) => {
                Diagnostic::new(error.to_string()).into()
            }
            Error::Slurm(flow_slurm_client::Error::CannotStart { ref program, .. })
                if matches!(program.as_str(), "sbatch" | "sacct") =>
            {
                Diagnostic::new(error.to_string())
                    .with_hint(
                        "run flow on a login node of the cluster, or reach one with --ssh HOST",
                    )
                    .into()
            }
            _ => Problem::from(error).into(),
        }
    }
}

pub(crate) fn run(command: &Command, global: &Global) -> Result<Exit, Failure> {
    block_on(false, async {
        match command {
            Command::Submit(args) => Box::pin(submit::run(args, global)).await,
            Command::Logs(args) => logs::run(args, global).await,
            Command::Cancel(args) => cancel::run(args, global).await,
            Command::Estimate(args) => estimate::run(args, global).await,
            Command::History(args) => history::run(args, global).await,
        }
    })
}

/// Shows the chain that `name` means; `None` if there is none.
pub(crate) fn show(
    name: &str,
    exports: &Exports,
    bundle: bool,
    global: &Global,
) -> Result<Option<Exit>, Failure> {
    let Some(chain) = find(name, global)? else {
        return Ok(None);
    };
    if bundle {
        return Err(Diagnostic::new(format!(
            "{} is from `flow submit`, and only a workflow's run has a bundle",
            chain.id
        ))
        .with_hint("--html writes its report")
        .into());
    }
    exports.check()?;
    block_on(false, view::show(chain, exports, global)).map(Some)
}

/// Takes up the chain that `name` means; `None` if there is none.
pub(crate) fn resume(name: &str, global: &Global) -> Result<Option<Exit>, Failure> {
    let Some(chain) = find(name, global)? else {
        return Ok(None);
    };
    restore_environment(&chain, global)?;
    let Some(session) = Session::try_open(&chain.id, global)? else {
        return Err(
            Diagnostic::new(format!("another flow is following chain {} now", chain.id)).into(),
        );
    };
    block_on(false, session.resume()).map(Some)
}

/// sbatch gives a job the environment that it is called in, so this process starts again in that
/// of the chain's first hop.
fn restore_environment(chain: &Chain, global: &Global) -> Result<(), Failure> {
    let stored = Ledger::of(&global.state_dir()?).sidecar(&chain.id, Sidecar::Environment);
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
    let error = again.env("FLOW_STATE_DIR", global.state_dir()?).exec();
    Err(Problem::error(
        "internal",
        format!("cannot restore the job's environment: {error}"),
    )
    .into())
}

/// For `flow clean`, which leaves submitted jobs alone: refuses a `name` that means a chain, and
/// without a name mentions the chains that were cut off.
pub(crate) fn spare(name: Option<&str>, global: &Global) -> Result<(), Failure> {
    let way_out =
        |id: &str| format!("`flow cancel {id}` ends its job, and `flow resume {id}` follows it");
    for Summary { run, state, .. } in summaries(global)? {
        if name == Some(&run) {
            let message =
                format!("{run} is from `flow submit`, whose jobs `flow clean` leaves alone");
            return Err(Diagnostic::new(message).with_hint(way_out(&run)).into());
        } else if name.is_none() && state == State::Crashed {
            setup::note(&format!(
                "`flow submit` was cut off with {run}; {}",
                way_out(&run)
            ));
        }
    }
    Ok(())
}

/// `last` is not ours to answer: it arrives as a chain's own id if a chain is the newest.
fn find(name: &str, global: &Global) -> Result<Option<Chain>, Failure> {
    if name == "last" {
        return Ok(None);
    }
    block_on(false, search(name, global))
}

/// A job that a watcher submitted on the far side of ssh is known here only after asking.
async fn search(name: &str, global: &Global) -> Result<Option<Chain>, Failure> {
    let ledger = Ledger::of(&global.state_dir()?);
    let found = ledger.find(name)?;
    if found.is_some() || name.parse::<u64>().is_err() {
        return Ok(found);
    }
    let mut handed_over = ledger.all();
    handed_over.retain(remote::is_handed_over);
    catch_up(handed_over, &global.state_dir()?, Occasion::Listing).await;
    Ok(ledger.find(name)?)
}

/// A row of `flow runs` for each chain, as last recorded here. No cluster is asked.
pub(crate) fn summaries(global: &Global) -> Result<Vec<Summary>, Failure> {
    let ledger = Ledger::of(&global.state_dir()?);
    let summary = |chain: Chain| listing::summary(chain.into(), &ledger);
    Ok(ledger.all().into_iter().map(summary).collect())
}

/// A row of `flow runs` for each chain, after asking the clusters of those that had not ended.
/// With `prune`, those of that age that have ended are deleted first, and their number is given.
pub(crate) fn current_summaries(
    prune: Option<Duration>,
    global: &Global,
) -> Result<(Vec<Summary>, usize), Failure> {
    let state_dir = global.state_dir()?;
    let ledger = Ledger::of(&state_dir);
    block_on(false, async {
        let mut seen = catch_up(ledger.all(), &state_dir, Occasion::Listing).await;
        let deleted = match prune {
            Some(age) => prune::prune(&mut seen, age, &ledger).await?,
            None => 0,
        };
        let summaries = seen.into_iter().map(|seen| listing::summary(seen, &ledger));
        Ok((summaries.collect(), deleted))
    })
}
