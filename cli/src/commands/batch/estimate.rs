//! `flow estimate`.

use std::fmt::Write;
use std::num::NonZeroUsize;

use flow_engine::text::{count, printable};
use flow_engine::{Diagnostic, Exit};
use flow_sbatch::{
    Error, Estimate, EstimateSettings, History, Resolved, Safety, Settings, Sizing, Source,
    Subject, estimate,
};
use serde::Serialize;

use super::arguments::JobLine;
use super::setup::{ClusterArgs, Setup, note};
use crate::failure::Failure;
use crate::global::Global;

#[derive(Debug, clap::Args)]
#[command(
    override_usage = "flow estimate [OPTIONS] [SBATCH FLAGS] SCRIPT [ARGS]...\n       flow estimate [OPTIONS] --key KEY"
)]
pub(crate) struct Args {
    /// Estimate from the jobs of this key, with or without a script
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    place: ClusterArgs,
    /// Whose history to use [default: the ssh host, or this cluster's name]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The folder that the job is submitted from under --ssh [default: the home folder]
    #[arg(long, value_name = "DIR")]
    remote_dir: Option<String>,
    /// What the expected peak is multiplied by [default: 1.2]
    #[arg(long, value_name = "FACTOR", value_parser = safety)]
    safety: Option<Safety>,
    /// How many of the latest runs count [default: 20]
    #[arg(long, value_name = "N")]
    window: Option<NonZeroUsize>,
    /// How many runs are needed [default: 3]
    #[arg(long, value_name = "N")]
    min_samples: Option<NonZeroUsize>,
    /// Use the stored history alone, and do not ask sacct for more
    #[arg(long)]
    no_backfill: bool,
    /// sbatch's flags, the script and its arguments
    #[arg(last = true, hide = true)]
    words: Vec<String>,
}

fn safety(text: &str) -> Result<Safety, String> {
    text.parse::<f64>()
        .map_err(|error| error.to_string())?
        .try_into()
}

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    estimate: Estimate,
    cluster: String,
    /// The flag that `flow submit --estimate` would pass.
    request: Option<String>,
    source: Option<Source>,
}

pub(super) async fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let line = JobLine::parse(&args.words)?;
    let flags = EstimateSettings {
        enabled: None,
        safety: args.safety,
        window: args.window,
        min_samples: args.min_samples,
        backfill: args.no_backfill.then_some(false),
    };
    let flags = Settings {
        estimate: flags,
        remote_dir: args.remote_dir.clone(),
        ..Settings::default()
    };
    let mut setup = Setup::load(
        &args.place,
        args.cluster.as_deref().or(line.flags.get("clusters")),
        flags,
    )?;
    let tuning = setup.settings.estimate.tuning().map_err(Diagnostic::new)?;
    // The jobs of the cluster at hand do not belong in another one's history.
    if args.cluster.is_some() && setup.cluster != flow_sbatch::cluster_name(setup.slurm.host()) {
        setup.settings.estimate.backfill = Some(false);
    }

    let (answer, request) = if let Some(key) = args.key.as_ref().filter(|_| args.words.is_empty()) {
        let history = History::of(&global.state_dir()?, &setup.cluster);
        let subject = Subject::of_key(key);
        let mut found = estimate(&history.samples()?, &subject, tuning);
        if found.mem_mib.is_none() {
            top_up(&setup, &setup.slurm, &history).await;
            found = estimate(&history.samples()?, &subject, tuning);
        }
        let request = found.mem_mib.map(|mib| format!("--mem={mib}"));
        let words = request.clone().unwrap_or_else(|| "none".to_owned());
        (
            Answer {
                source: request.as_ref().map(|_| Source::History),
                estimate: found,
                cluster: setup.cluster,
                request,
            },
            words,
        )
    } else {
        let (mut resolved, _) = setup.resolve(line).await?;
        if let Some(key) = &args.key {
            resolved.file_under(key)?;
        }
        let sizing = size(
            &setup,
            &resolved,
            &History::of(&global.state_dir()?, &resolved.job.cluster),
        )
        .await?;
        sizing.notes.iter().for_each(|text| note(text));
        let request = sizing.request.map(|memory| memory.to_string());
        let from = match sizing.source {
            Source::CommandLine => " (from the command line, which wins)",
            Source::ColdStart => " (the cold start)",
            Source::History => "",
        };
        let words = format!(
            "{}{from}",
            request.as_deref().unwrap_or("the site's default")
        );
        (
            Answer {
                estimate: sizing.estimate,
                cluster: resolved.job.cluster,
                request,
                source: Some(sizing.source),
            },
            words,
        )
    };
    global.emit(&answer, || text(&answer, &request))?;
    Ok(Exit::Success)
}

async fn top_up(setup: &Setup, slurm: &flow_slurm_client::Slurm, history: &History) {
    if setup.settings.estimate.backfill != Some(false)
        && let Some(obstacle) = history.top_up(slurm).await
    {
        note(&obstacle);
    }
}

/// Sizes a job as `flow submit` would.
pub(super) async fn size(
    setup: &Setup,
    resolved: &Resolved,
    history: &History,
) -> Result<Sizing, Error> {
    top_up(setup, &resolved.job.cluster_of(&setup.slurm), history).await;
    resolved
        .size(
            &setup.slurm,
            history,
            setup.settings.estimate.tuning().map_err(Error::Invalid)?,
        )
        .await
}

fn text(
    Answer {
        estimate, cluster, ..
    }: &Answer,
    request: &str,
) -> String {
    let mut text = String::new();
    for (label, value) in [
        ("request", request),
        ("confidence", estimate.confidence.name()),
        ("samples", &count(estimate.samples, "run")),
        ("why", &estimate.message),
        ("key", &format!("{} on {cluster}", estimate.key)),
    ] {
        let _ = writeln!(text, "{label:<11} {}", printable(value));
    }
    if !estimate.runs.is_empty() {
        let _ = write!(text, "\n{}", super::history::runs_table(&estimate.runs));
    }
    text
}
