//! `flow submit`, `logs`, `cancel`, `estimate` and `history`, and the chains that `flow show`, `runs` and
//! `resume` also take. This is only their arguments and output: `flow_sbatch::submit` does the work.

mod arguments;
mod cancel;
mod estimate;
mod history;
mod listing;
mod logs;
mod report;
mod settings;
mod show;
mod signals;
mod step;
mod submit;
mod submit_args;
mod terminal;
mod view;

use flow_engine::Exit;

pub(crate) use self::arguments::arrange;
pub(crate) use self::listing::{current_summaries, spare, summaries, table};
pub(crate) use self::show::{resume, show};
pub(crate) use self::step::register;
use crate::failure::Failure;
use crate::global::{Global, block_on};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Submit a Slurm job, and resubmit it if it runs out of memory
    Submit(Box<submit_args::Args>),
    /// Print the logs of a job from `flow submit`, across its resubmissions
    Logs(logs::Args),
    /// End a job from `flow submit`, and its resubmissions
    Cancel(cancel::Args),
    /// Say how much memory a Slurm job should ask for, from its history
    Estimate(estimate::Args),
    /// List, fill or clear the history that estimates come from
    History(history::Args),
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
