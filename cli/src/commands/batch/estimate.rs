//! `flow estimate`.

use std::fmt::Write;
use std::num::NonZeroUsize;

use flow_engine::text::{count, printable};
use flow_engine::{Diagnostic, Exit};
use flow_sbatch::submit::{Advice, Setup, advise_for_job, advise_for_key};
use flow_sbatch::{EstimateSettings, Safety, Settings, Source, cluster_name};

use super::history::runs_table;
use super::settings::{ClusterArgs, Configured};
use super::submit_args::own_flags;
use super::terminal::context;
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

pub(super) async fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let (configured, context) = (Configured::find()?, context(global)?);
    let project = &configured.project;
    let line = project.read_line(&args.words, &own_flags(), context.console)?;
    let flags = Settings {
        estimate: EstimateSettings {
            enabled: None,
            safety: args.safety,
            window: args.window,
            min_samples: args.min_samples,
            backfill: args.no_backfill.then_some(false),
        },
        remote_dir: args.remote_dir.clone(),
        ..Settings::default()
    };
    let cluster = args.cluster.as_deref().or(line.flags.get("clusters"));
    let place = configured.choose(&args.place, cluster)?;
    let mut setup = Setup::new(project, place, flags, context.console);
    setup.settings.estimate.tuning().map_err(Diagnostic::new)?;
    // The jobs of the cluster that we can reach do not belong in the history of another one.
    if args.cluster.is_some() && setup.cluster != cluster_name(setup.slurm.host()) {
        setup.settings.estimate.backfill = Some(false);
    }
    let advice = match args.key.as_deref() {
        Some(key) if args.words.is_empty() => advise_for_key(key, &setup, &context).await?,
        key => advise_for_job(line, key, &setup, &context).await?,
    };
    global.emit(&advice, || text(&advice))?;
    Ok(Exit::Success)
}

fn text(advice: &Advice) -> String {
    let (estimate, cluster) = (&advice.estimate, &advice.cluster);
    let flag = advice.request.as_deref().unwrap_or("the site's default");
    let request = match advice.source {
        Some(Source::CommandLine) => &format!("{flag} (from the command line, which wins)"),
        Some(Source::ColdStart) => &format!("{flag} (the cold start)"),
        Some(Source::History) => flag,
        None => "none",
    };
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
        let _ = write!(text, "\n{}", runs_table(&estimate.runs));
    }
    text
}
