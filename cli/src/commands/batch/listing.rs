//! The chains' part of `flow runs`.

use flow_engine::text::{shell_line, shorten};
use flow_engine::{State, Status};
use flow_sbatch::{Chain, Doing, Ledger, describe};
use flow_slurm_client::Mib;
use flow_slurm_client::sacct::Outcome;
use jiff::Timestamp;
use serde::Serialize;

use super::catch_up::Seen;
use super::report::time_taken;
use crate::commands::runs::Summary;
use crate::render::{Table, elapsed};

/// Arguments are cut to this length in the table. JSON has them whole.
pub(super) const LONGEST_COMMAND: usize = 60;

/// What a row of `flow runs` has beyond a workflow's, if it is a chain.
#[derive(Debug, Serialize)]
pub(crate) struct Details {
    /// The latest job.
    job: Option<u64>,
    script: String,
    args: Vec<String>,
    cluster: String,
    /// `pending`, `running`, `ending`, `stalled` or `unknown`; null once it has ended.
    phase: Option<&'static str>,
    /// Why it is pending, or the `reason` with which it ended.
    reason: Option<String>,
    /// When its first job started, in RFC 3339.
    job_started_at: Option<String>,
    peak_mib: Option<Mib>,
    #[serde(skip)]
    remark: String,
}

/// What a chain that has not ended is doing, and what the user may want to know about that.
fn phase(seen: &Seen, is_followed: bool) -> (&'static str, String) {
    let Seen {
        chain,
        doing,
        obstacle,
    } = seen;
    let resume = format!("`flow resume {}` goes on with it", chain.id);
    let is_carried = is_followed || doing.as_ref().is_some_and(|doing| doing.has_watcher);
    let is_orphan = !is_carried && (chain.policy.can_retry() || !chain.detached);
    let hop = &chain.progress.current;
    match (doing, obstacle) {
        (Some(doing), _) if doing.is_alive => {
            let remarks = [
                hop.tasks.as_ref().map(|_| doing.state.clone()),
                is_orphan.then_some(resume),
            ];
            let remark = remarks.into_iter().flatten().collect::<Vec<_>>().join("; ");
            (
                if doing.is_pending {
                    "pending"
                } else {
                    "running"
                },
                remark,
            )
        }
        (None, _) | (_, Some(_)) => (
            "unknown",
            format!(
                "as last seen, because {}",
                obstacle.as_deref().unwrap_or_default()
            ),
        ),
        _ if hop.job.is_none() && is_carried => ("pending", "being submitted".to_owned()),
        _ if !is_carried && (hop.job.is_none() || super::remote::is_handed_over(chain)) => {
            ("stalled", resume)
        }
        (Some(doing), _) => (
            "ending",
            format!("{} waiting for its verdict", doing.state)
                .trim()
                .to_owned(),
        ),
    }
}

fn is_followed(chain: &Chain, ledger: &Ledger) -> bool {
    chain.status().is_none() && matches!(ledger.try_claim(&chain.id), Ok(None))
}

/// Whether the chain has not ended, and will not without `flow resume`.
pub(super) fn is_stalled(seen: &Seen, ledger: &Ledger) -> bool {
    seen.chain.status().is_none() && phase(seen, is_followed(&seen.chain, ledger)).0 == "stalled"
}

fn remark_on_end(chain: &Chain) -> String {
    let Some(end) = &chain.progress.end else {
        return String::new();
    };
    let warning = chain
        .results()
        .into_iter()
        .find_map(|ended| ended.warning.clone());
    let resubmissions = chain.hops().filter(|hop| hop.job.is_some()).count();
    match end.outcome {
        Some(Outcome::Completed) if resubmissions > 1 => {
            warning.unwrap_or(end.stop.message.clone())
        }
        Some(Outcome::Completed) => warning.unwrap_or_default(),
        _ if end.stop.reason == "dependency_failed" => "its dependency failed".to_owned(),
        Some(Outcome::Cancelled) => String::new(),
        outcome => describe(outcome).to_owned(),
    }
}

pub(super) fn summary(seen: Seen, ledger: &Ledger) -> Summary {
    let (chain, status) = (&seen.chain, seen.chain.status());
    let is_followed = is_followed(chain, ledger);
    let (phase, remark) = match status {
        None => phase(&seen, is_followed),
        Some(_) => ("", remark_on_end(chain)),
    };
    let Doing {
        started,
        reason,
        is_alive,
        is_pending,
        ..
    } = seen.doing.unwrap_or_default();
    let results = || chain.hops().flat_map(|hop| &hop.results);
    let first_start = results()
        .filter_map(|ended| ended.started)
        .min()
        .or(started);
    let running_for = started
        .filter(|_| is_alive && !is_pending)
        .map(|started| u64::try_from(Timestamp::now().as_second() - started).unwrap_or(0));
    let has_run = running_for.is_some() || results().any(|ended| !ended.node_list.is_empty());
    let took = std::time::Duration::from_secs(time_taken(chain) + running_for.unwrap_or(0));
    let end_reason = chain
        .progress
        .end
        .as_ref()
        .map(|end| end.stop.reason.clone());
    Summary {
        run: chain.id.clone(),
        workflow: format!("submit {}", chain.job.name()),
        started_at: ledger.began(chain).to_string(),
        state: match status {
            Some(_) => State::Ended,
            None if chain.detached || is_followed => State::Live,
            None => State::Crashed,
        },
        status,
        duration_s: has_run.then_some(took.as_secs_f64()),
        simulated: false,
        leftovers: 0,
        chain: Some(Details {
            job: chain.latest_job(),
            script: chain.job.script_name().to_owned(),
            args: chain.job.args.clone(),
            cluster: chain.job.cluster.clone(),
            phase: status.is_none().then_some(phase),
            reason: end_reason.or(reason),
            job_started_at: first_start
                .and_then(|time| Timestamp::from_second(time).ok())
                .map(|time| time.to_string()),
            peak_mib: results().filter_map(|ended| ended.measured.peak_mib).max(),
            remark,
        }),
    }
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
        let started = (chain.job_started_at.as_deref())
            .and_then(|time| time.parse::<Timestamp>().ok())
            .map(|time| time.strftime("%F %R").to_string());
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
