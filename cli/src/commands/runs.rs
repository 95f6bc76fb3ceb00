//! `flow runs`.

use flow_engine::text::count;
use flow_engine::{Duration, Exit, RunFolder, State, StoreError};
use jiff::Timestamp;
use serde_json::json;

use super::summary::Summary;
use crate::failure::Failure;
use crate::global::{Global, say};
use crate::render::{Table, elapsed};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// First delete the runs and ended chains older than this, such as 30d, unless they left
    /// something behind. Without an age: every ended chain with its snapshot, and no run
    #[arg(long, value_name = "AGE")]
    #[expect(
        clippy::option_option,
        reason = "clap's way to say that the value is optional"
    )]
    prune: Option<Option<Duration>>,
}

pub(super) fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let mut runs = Vec::new();
    let mut pruned = 0;
    for folder in global.store()?.list()? {
        match summarize(&folder) {
            Ok(summary)
                if args
                    .prune
                    .flatten()
                    .is_some_and(|age| summary.is_spent(age)) =>
            {
                folder.delete()?;
                pruned += 1;
            }
            Ok(summary) => runs.push(summary),
            Err(error) => say(&format!("warning: {error}")),
        }
    }
    let age = args
        .prune
        .map(|age| age.map(|age| age.0).unwrap_or_default());
    let (chains, pruned_chains) = super::batch::current_summaries(age, global)?;
    runs.extend(chains);
    match (
        args.prune,
        count(pruned, "run"),
        count(pruned_chains, "chain"),
    ) {
        (None, ..) => {}
        (Some(None), _, chains) => say(&format!("deleted {chains}")),
        (_, runs, _) if pruned_chains == 0 => say(&format!("deleted {runs}")),
        (_, runs, chains) => say(&format!("deleted {runs} and {chains}")),
    }
    runs.sort_by_cached_key(Summary::began);
    runs.reverse();
    global.emit(&json!({"runs": runs}), || text(&runs))?;
    Ok(Exit::Success)
}

/// Gives `last` to the newest submitted job, if that is newer than any workflow's run.
pub(super) fn resolve(name: &str, global: &Global) -> Result<String, Failure> {
    let newest_chain = if name == "last" {
        super::batch::summaries(global)?
            .into_iter()
            .max_by_key(Summary::began)
    } else {
        None
    };
    let newest_run = || {
        summarize(&global.store().ok()?.find("last").ok()?)
            .ok()?
            .began()
    };
    Ok(newest_chain
        .filter(|chain| chain.began() > newest_run())
        .map_or_else(|| name.to_owned(), |chain| chain.run))
}

impl Summary {
    fn began(&self) -> Option<Timestamp> {
        self.started_at.parse().ok()
    }

    fn is_spent(&self, age: Duration) -> bool {
        let old = self.began().is_none_or(|began| {
            Timestamp::now().duration_since(began).as_secs_f64() >= age.0.as_secs_f64()
        });
        old && self.leftovers == 0 && self.state != State::Live
    }
}

fn summarize(folder: &RunFolder) -> Result<Summary, StoreError> {
    let history = folder.history()?;
    let (state, report) = (folder.state(&history), folder.report(&history)?);
    let over = matches!(state, State::Ended | State::Interrupted);
    Ok(Summary {
        run: report.run,
        workflow: report.workflow,
        started_at: report.started_at,
        state,
        status: over.then_some(report.status),
        duration_s: over.then_some(report.duration_s),
        simulated: report.simulated,
        leftovers: history.held().len(),
        chain: None,
    })
}

fn text(runs: &[Summary]) -> String {
    let chains = runs.iter().filter(|run| run.chain.is_some()).count();
    match (runs.len() - chains, chains) {
        (0, 0) => "no runs yet\n".to_owned(),
        (_, 0) => workflows_table(runs),
        (0, _) => super::batch::table(runs),
        _ => format!("{}\n{}", workflows_table(runs), super::batch::table(runs)),
    }
}

fn workflows_table(runs: &[Summary]) -> String {
    let mut table = Table::headed(["RUN", "WORKFLOW", "STATUS", "TOOK", "NOTE"]);
    for run in runs.iter().filter(|run| run.chain.is_none()) {
        let status = match (run.state, run.status) {
            (State::Live, _) => "running",
            (State::Interrupted, _) => "interrupted",
            (State::Ended, Some(status)) => status.name(),
            (State::Crashed | State::Ended, _) => "crashed",
        };
        let left = (run.leftovers > 0 && run.state != State::Live)
            .then(|| format!("{} to clean", count(run.leftovers, "thing")));
        let notes: Vec<String> = run
            .simulated
            .then(|| "SIMULATED".to_owned())
            .into_iter()
            .chain(left)
            .collect();
        table.row([
            &run.run,
            &run.workflow,
            status,
            &run.duration_s.map(elapsed).unwrap_or_default(),
            &notes.join(", "),
        ]);
    }
    table.to_string()
}
