//! `flow cancel`.

use flow_engine::Exit;
use flow_sbatch::submit::{cancel, find_to_cancel};
use serde_json::json;

use super::terminal::{context, note};
use super::view::View;
use crate::failure::Failure;
use crate::global::Global;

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
    let context = context(global)?;
    let mut chains = find_to_cancel(&args.names, args.all, args.ssh.as_deref(), &context).await?;
    if chains.is_empty() {
        note("there is nothing to cancel");
    }
    let all_ended = cancel(&mut chains, &context).await?;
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
