//! `flow history`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use flow_engine::Exit;
use flow_engine::text::{count, printable, shorten};
use flow_sbatch::submit::{Context, Imported, KeyHistory, Setup, import_history, list_history};
use flow_sbatch::{Error, History, Identity, Sample, Settings, describe};
use flow_slurm_client::{Mib, sacct};
use serde_json::json;

use super::listing::LONGEST_COMMAND;
use super::settings::{ClusterArgs, Configured};
use super::terminal::{context, note};
use crate::commands::saved_output::{malformed, read};
use crate::failure::Failure;
use crate::global::Global;
use crate::render::Table;

/// Rows in a table of runs. JSON has them all.
const MOST_RUNS: usize = 40;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Run Slurm's commands on this host, and use its history
    #[arg(long, global = true, value_name = "HOST")]
    ssh: Option<String>,
    /// A target of flow.toml, for its ssh host
    #[arg(long, global = true, value_name = "NAME")]
    target: Option<String>,
    /// Whose history to use [default: the ssh host, or this cluster's name; for list and clear, all]
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the keys, or one key's runs
    List {
        /// Only this key, or the keys of this script
        #[arg(long)]
        key: Option<String>,
    },
    /// Add the jobs that flow or cluv tagged, from sacct
    Backfill {
        /// How many days back to look
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=3650))]
        days: u64,
    },
    /// Add the jobs in saved sacct output, which must have its header
    Import {
        /// The saved output, parsable or fixed-width
        file: PathBuf,
        /// The key to file its jobs under; `flow estimate SCRIPT` prints a script's
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        key: String,
    },
    /// Forget runs
    Clear {
        /// Only this key's
        #[arg(long)]
        key: Option<String>,
    },
}

pub(super) async fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let place = ClusterArgs {
        ssh: args.ssh.clone(),
        target: args.target.clone(),
    };
    let (configured, context) = (Configured::find()?, context(global)?);
    let place = configured.choose(&place, args.cluster.as_deref())?;
    let setup = Setup::new(
        &configured.project,
        place,
        Settings::default(),
        context.console,
    );
    let one_is_named = args.cluster.is_some() || args.ssh.is_some() || args.target.is_some();
    let clusters = if one_is_named {
        vec![setup.cluster.clone()]
    } else {
        History::clusters(&context.state_dir)
    };
    let bare = |key: &Option<String>| key.as_deref().map(|key| Identity::of_key(key).key);
    match &args.action {
        Action::List { key } => list(&clusters, bare(key).as_deref(), &context, global)?,
        Action::Backfill { days } => {
            backfill(&setup, &context.history(&setup.cluster), *days, global).await?;
        }
        Action::Import { file, key } => import(file, key, &setup.cluster, &context, global)?,
        Action::Clear { key } => {
            let clear = |cluster: &String| context.history(cluster).clear(bare(key).as_deref());
            let removed = clusters.iter().map(clear).sum::<Result<usize, Error>>()?;
            global.emit(&json!({ "removed": removed, "clusters": clusters }), || {
                format!("forgot {}\n", count(removed, "job"))
            })?;
        }
    }
    Ok(Exit::Success)
}

fn list(
    clusters: &[String],
    key: Option<&str>,
    context: &Context<'_>,
    global: &Global,
) -> Result<(), Failure> {
    let listed = list_history(clusters, key, context)?;
    global.emit(&json!({ "history": listed }), || match key {
        _ if listed.is_empty() => "no history yet\n".to_owned(),
        Some(_) => listed
            .iter()
            .map(|one| {
                printable(&format!("{} on {}\n", one.key, one.cluster)).into_owned()
                    + &runs_table(&one.runs)
            })
            .collect(),
        None => keys_table(&listed),
    })
}

fn size(mib: Option<Mib>) -> String {
    mib.map_or("-".to_owned(), |mib| mib.to_string())
}

fn date(sample: &Sample) -> String {
    let time = sample
        .measured
        .submitted
        .and_then(|time| jiff::Timestamp::from_second(time).ok());
    time.map_or("-".to_owned(), |time| time.strftime("%F %R").to_string())
}

fn keys_table(listed: &[KeyHistory]) -> String {
    let mut table = Table::headed([
        "CLUSTER",
        "SCRIPT",
        "JOBS",
        "OOM",
        "HIGHEST PEAK",
        "LATEST (UTC)",
        "KEY",
    ]);
    for KeyHistory {
        cluster,
        key,
        command,
        runs,
    } in listed
    {
        let ooms = runs
            .iter()
            .filter(|run| run.outcome == sacct::Outcome::Oom)
            .count();
        let peak = size(runs.iter().filter_map(|run| run.measured.peak_mib).max());
        table.row([
            cluster.as_str(),
            &shorten(command.as_deref().unwrap_or("-"), LONGEST_COMMAND),
            &runs.len().to_string(),
            &ooms.to_string(),
            &peak,
            &runs.last().map(date).unwrap_or_default(),
            key,
        ]);
    }
    table.to_string()
}

pub(super) fn runs_table(runs: &[Sample]) -> String {
    let mut table = Table::headed([
        "JOB",
        "SUBMITTED (UTC)",
        "REQUEST",
        "PEAK",
        "OUTCOME",
        "SCRIPT",
    ]);
    let (earlier, latest) = runs.split_at(runs.len().saturating_sub(MOST_RUNS));
    if !earlier.is_empty() {
        table.row([&*format!("{} earlier", earlier.len())]);
    }
    for run in latest {
        table.row([
            &run.job,
            &date(run),
            &size(run.measured.request_mib),
            &size(run.measured.peak_mib),
            describe(Some(run.outcome)),
            &shorten(run.command.as_deref().unwrap_or_default(), LONGEST_COMMAND),
        ]);
    }
    table.to_string()
}

async fn backfill(
    setup: &Setup,
    history: &History,
    days: u64,
    global: &Global,
) -> Result<(), Failure> {
    let found = history
        .backfill(&setup.slurm, Duration::from_hours(24 * days))
        .await?;
    if setup
        .slurm
        .config()
        .await
        .is_ok_and(|config| !config.stores_comments)
    {
        note(
            "this cluster does not keep comments, so tags were read from each job's command line; a tag in an #SBATCH line is lost",
        );
    }
    global.emit(&json!({ "cluster": setup.cluster, "jobs": found.jobs, "tagged": found.tagged, "added": found.added }), || {
        format!("{} in the last {days} days, {} tagged; added {} to {}\n", count(found.jobs, "job"), found.tagged, found.added, printable(&setup.cluster))
    })
}

fn import(
    file: &Path,
    key: &str,
    cluster: &str,
    context: &Context<'_>,
    global: &Global,
) -> Result<(), Failure> {
    let source = read(file)?;
    let report = sacct::parse(source.text()).map_err(|error| malformed(&source, &error))?;
    let imported = import_history(source.name(), &report.records, key, cluster, context)?;
    global.emit(&imported, || {
        let Imported {
            key,
            jobs,
            added,
            skipped,
            ..
        } = &imported;
        let left_out = match skipped {
            0 => String::new(),
            _ => format!("; left out {skipped} that had not ended or are heterogeneous"),
        };
        let jobs = count(*jobs, "job");
        printable(&format!(
            "added {added} of {jobs} to {key} on {cluster}{left_out}\n"
        ))
        .into_owned()
    })
}
