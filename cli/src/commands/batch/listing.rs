//! The chains' part of `flow runs`.

use std::time::Duration;

use flow_engine::text::{shell_line, shorten};
use flow_engine::{Diagnostic, State, Status};
use flow_sbatch::submit::{ChainSummary, catch_up, prune};
use flow_sbatch::{Chain, Occasion};

use super::terminal::{context, note};
use crate::commands::summary::Summary;
use crate::failure::Failure;
use crate::global::{Global, block_on};
use crate::render::{Table, elapsed};

/// A command is cut to this length in a table. JSON has all of it.
pub(super) const LONGEST_COMMAND: usize = 60;

/// A row for each chain, as it was last recorded here. No cluster is asked.
pub(crate) fn summaries(global: &Global) -> Result<Vec<Summary>, Failure> {
    let ledger = context(global)?.ledger();
    let summary = |chain: Chain| ChainSummary::of(chain.into(), &ledger).into();
    Ok(ledger.all().into_iter().map(summary).collect())
}

/// A row for each chain, after asking the clusters about those that had not ended. With
/// `prune_from`, the chains of that age that have ended are deleted first, and their number is given.
pub(crate) fn current_summaries(
    prune_from: Option<Duration>,
    global: &Global,
) -> Result<(Vec<Summary>, usize), Failure> {
    let context = context(global)?;
    let ledger = context.ledger();
    block_on(false, async {
        let mut checked = catch_up(ledger.all(), Occasion::Listing, &context).await;
        let deleted = match prune_from {
            Some(age) => prune(&mut checked, age, &context).await?,
            None => 0,
        };
        let summary = |checked| ChainSummary::of(checked, &ledger).into();
        Ok((checked.into_iter().map(summary).collect(), deleted))
    })
}

/// For `flow clean`, which leaves submitted jobs alone. It refuses a `name` that means a chain.
/// Without a name, it mentions the chains whose `flow` was cut off.
pub(crate) fn spare(name: Option<&str>, global: &Global) -> Result<(), Failure> {
    let way_out =
        |id: &str| format!("`flow cancel {id}` ends its job, and `flow resume {id}` follows it");
    for Summary { run, state, .. } in summaries(global)? {
        if name == Some(&run) {
            let message =
                format!("{run} is from `flow submit`, whose jobs `flow clean` leaves alone");
            return Err(Diagnostic::new(message).with_hint(way_out(&run)).into());
        } else if name.is_none() && state == State::Crashed {
            note(&format!(
                "`flow submit` was cut off with {run}; {}",
                way_out(&run)
            ));
        }
    }
    Ok(())
}

/// The rows of `runs` that are chains.
pub(crate) fn table(runs: &[Summary]) -> String {
    let mut table = Table::headed([
        "CHAIN",
        "JOB",
        "COMMAND",
        "CLUSTER",
        "STATUS",
        "STARTED (UTC)",
        "TOOK",
        "PEAK",
        "NOTE",
    ]);
    for (run, chain) in runs
        .iter()
        .filter_map(|run| Some((run, run.chain.as_ref()?)))
    {
        let status = match (chain.phase, &chain.reason) {
            (Some("pending"), Some(reason)) => format!("pending ({reason})"),
            (Some(phase), _) => phase.to_owned(),
            (None, _) => run.status.map(Status::name).unwrap_or_default().to_owned(),
        };
        let command = format!("{} {}", chain.script, shell_line(&chain.args));
        let started = (chain.job_started_at).map(|time| time.strftime("%F %R").to_string());
        table.row([
            &*run.run,
            &chain.job.map_or("-".to_owned(), |job| job.to_string()),
            &shorten(command.trim_end(), LONGEST_COMMAND),
            &chain.cluster,
            &status,
            &started.unwrap_or_default(),
            &run.duration_s.map(elapsed).unwrap_or_default(),
            &chain
                .peak_mib
                .map(|peak| peak.to_string())
                .unwrap_or_default(),
            &chain.remark,
        ]);
    }
    table.to_string()
}
