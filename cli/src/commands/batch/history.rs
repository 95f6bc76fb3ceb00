//! `flow history`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flow_engine::text::{count, printable, shorten};
use flow_engine::{Diagnostic, Exit};
use flow_sbatch::{Error, History, Identity, Ledger, Sample, Settings, describe};
use flow_slurm_client::{Mib, sacct};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::json;

use super::listing::LONGEST_COMMAND;
use super::setup::{ClusterArgs, Setup, note};
use crate::commands::inspect::{malformed, read};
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
    let setup = Setup::load(&place, args.cluster.as_deref(), Settings::default())?;
    let state_dir = global.state_dir()?;
    let history = History::of(&state_dir, &setup.cluster);
    let one_is_named = args.cluster.is_some() || args.ssh.is_some() || args.target.is_some();
    let clusters = if one_is_named {
        vec![setup.cluster.clone()]
    } else {
        History::clusters(&state_dir)
    };
    let bare = |key: &Option<String>| key.as_deref().map(|key| Identity::of_key(key).key);
    match &args.action {
        Action::List { key } => list(&state_dir, &clusters, bare(key).as_deref(), global)?,
        Action::Backfill { days } => backfill(&setup, &history, *days, global).await?,
        Action::Import { file, key } => import(file, key, &history, &setup.cluster, global)?,
        Action::Clear { key } => {
            let clear =
                |cluster: &String| History::of(&state_dir, cluster).clear(bare(key).as_deref());
            let removed = clusters.iter().map(clear).sum::<Result<usize, Error>>()?;
            global.emit(&json!({ "removed": removed, "clusters": clusters }), || {
                format!("forgot {}\n", count(removed, "job"))
            })?;
        }
    }
    Ok(Exit::Success)
}

#[derive(Serialize)]
struct Listed<'a> {
    cluster: &'a str,
    key: String,
    /// The script and arguments of its latest run, where those are known.
    command: Option<String>,
    runs: Vec<Sample>,
}

fn list(
    state_dir: &Path,
    clusters: &[String],
    key: Option<&str>,
    global: &Global,
) -> Result<(), Failure> {
    // Runs that were stored without their command may still have a chain that knows it.
    let chains = Ledger::of(state_dir).all().into_iter();
    let commands: HashMap<String, String> = chains
        .map(|chain| (chain.id.clone(), chain.job.command()))
        .collect();
    let mut listed = Vec::new();
    for cluster in clusters {
        let mut by_key: IndexMap<String, Vec<Sample>> = IndexMap::new();
        for mut sample in History::of(state_dir, cluster).samples()? {
            sample.command = sample
                .command
                .or_else(|| commands.get(sample.chain.as_ref()?).cloned());
            by_key
                .entry(sample.identity.key.clone())
                .or_default()
                .push(sample);
        }
        by_key.retain(|own, runs| {
            let scripts = runs
                .iter()
                .filter_map(|run| run.command.as_ref()?.split(' ').next());
            key.is_none_or(|key| scripts.chain([own.as_str()]).any(|name| name == key))
        });
        listed.extend(by_key.into_iter().map(|(key, runs)| Listed {
            cluster,
            key,
            command: runs.iter().rev().find_map(|run| run.command.clone()),
            runs,
        }));
    }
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

fn keys_table(listed: &[Listed<'_>]) -> String {
    let mut table = Table::headed([
        "CLUSTER",
        "SCRIPT",
        "JOBS",
        "OOM",
        "HIGHEST PEAK",
        "LATEST (UTC)",
        "KEY",
    ]);
    for Listed {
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
            *cluster,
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
    history: &History,
    cluster: &str,
    global: &Global,
) -> Result<(), Failure> {
    let source = read(file)?;
    let report = sacct::parse(source.text()).map_err(|error| malformed(&source, &error))?;
    let identity = Identity::of_key(key);
    let sample = |record: &sacct::Record| {
        Sample::of(
            record,
            identity.clone(),
            Identity::in_label(&record.label).and_then(|(_, chain)| chain),
        )
    };
    let samples: Vec<Sample> = report.records.iter().filter_map(sample).collect();
    let columns = "save it with `sacct -P -o JobID,State,ExitCode,ReqMem,MaxRSS,NNodes,NTasks,Elapsed,Submit`, without -X";
    if samples.is_empty() {
        return Err(Diagnostic::new(format!(
            "{} shows the state of no job that has ended",
            source.name()
        ))
        .with_hint(columns)
        .into());
    }
    if samples
        .iter()
        .all(|sample| sample.measured.peak_mib.is_none())
    {
        note(&format!(
            "{} has no MaxRSS, so it shows no peak; {columns}",
            source.name()
        ));
    }
    let (added, skipped) = (history.add(&samples)?, report.records.len() - samples.len());
    global.emit(&json!({ "key": identity.key, "cluster": cluster, "jobs": samples.len(), "added": added, "skipped": skipped }), || {
        let left_out = if skipped > 0 { format!("; left out {skipped} that had not ended or are heterogeneous") } else { String::new() };
        printable(&format!("added {added} of {} to {} on {cluster}{left_out}\n", count(samples.len(), "job"), identity.key)).into_owned()
    })
}
