//! `flow submit`.

use std::path::Path;

use flow_cluster::Target;
use flow_engine::text::{printable, shell_line};
use flow_engine::{Diagnostic, Exit};
use flow_model::Scheduler;
use flow_sbatch::Chain;
use flow_sbatch::submit::{self, JobLine, Prepared, Setup};
use flow_slurm_client::Slurm;
use serde_json::json;

use super::settings::Configured;
use super::show::conclude;
use super::signals::Signals;
use super::submit_args::{Args, own_flags};
use super::terminal::{Terminal, context, note};
use super::view::View;
use crate::failure::Failure;
use crate::global::{Global, print, say};
use crate::{embedded, site};

pub(super) async fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    if let Some(call) = args.internal.call()? {
        let mut output = String::new();
        let answered = submit::answer(call, &mut output, &context(global)?).await;
        print(&output)?;
        return Ok(if answered? {
            Exit::Success
        } else {
            Exit::Leaked
        });
    }
    let (configured, terminal, own_flags) =
        (Configured::find()?, Terminal::of(global), own_flags());
    let line = configured
        .project
        .read_line(&args.words, &own_flags, terminal)?;
    if let Some(flag) = line.misplaced_flag(&own_flags) {
        note(&format!(
            "{flag} follows the script, so it is the script's; put it before the script if it is meant for flow"
        ));
    }
    let place = configured.choose(&args.cluster, line.flags.get("clusters"))?;
    let mut setup = Setup::new(&configured.project, place, args.settings()?, terminal);
    if let Some(cluster) = &args.rehearsal.rehearse {
        // The target's settings apply, but its login node must not be contacted.
        setup.slurm = Slurm::local();
        return rehearse(cluster, line, args, &setup, global).await;
    }
    let context = context(global)?;
    match submit::prepare(line, &args.choices(), &setup, &context).await? {
        Prepared::Described { chain, forecast } => describe(&chain, forecast.as_deref(), global),
        Prepared::Claimed { session, watcher } => {
            let signals = &mut Signals::listen()?;
            let followed = submit::follow(*session, args.detach, Some(watcher), signals).await?;
            conclude(followed, global).await
        }
    }
}

async fn rehearse(
    cluster: &Path,
    line: JobLine,
    args: &Args,
    setup: &Setup,
    global: &Global,
) -> Result<Exit, Failure> {
    let model = site::model(cluster, &embedded::files_for(None))?;
    if model.scheduler() != Scheduler::Slurm {
        let message = format!("{} does not describe a Slurm cluster", cluster.display());
        let hint = "give it `scheduler: slurm`, or use --rehearse h100-slurm";
        return Err(Diagnostic::new(message).with_hint(hint).into());
    }
    let (slurm, workload) = (
        site::simulated_slurm(&model, &Target::default()),
        args.rehearsal.workload()?,
    );
    say("this is a SIMULATED cluster: nothing is submitted, and the script does not run");
    let chain = submit::rehearse(line, &workload, &slurm, setup, Terminal::of(global)).await?;
    View::rehearsed(&chain).emit(global)?;
    Ok(chain.status().map_or(Exit::Success, Exit::from))
}

/// Prints the sbatch command of a chain that is not going to be submitted.
fn describe(chain: &Chain, forecast: Option<&str>, global: &Global) -> Result<Exit, Failure> {
    let (job, sbatch) = (&chain.job, chain.sbatch());
    let script = job
        .path
        .clone()
        .or_else(|| job.text.as_ref().map(|_| "/dev/stdin".to_owned()));
    let command: Vec<String> = ["sbatch".to_owned()]
        .into_iter()
        .chain(sbatch.flags)
        .chain(script)
        .chain(sbatch.args)
        .collect();
    let json = json!({
        "command": command, "dir": job.dir, "env": job.env, "key": job.identity.key, "policy": chain.policy, "forecast": forecast,
    });
    global.emit(&json, || {
        let lines = [shell_line(&command), format!("in {}", job.dir)]
            .into_iter()
            .chain(chain.policy.explain());
        lines
            .chain(forecast.map(str::to_owned))
            .map(|line| printable(&line).into_owned() + "\n")
            .collect()
    })?;
    Ok(Exit::Success)
}
