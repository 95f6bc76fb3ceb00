//! What `flow runs` says of a chain.

use std::time::Duration;

use flow_engine::{State, Status};
use flow_slurm_client::Mib;
use flow_slurm_client::sacct::Outcome;
use jiff::Timestamp;
use serde::Serialize;

use super::catch_up::Checked;
use super::phase::{is_followed, phase};
use crate::{Chain, JobActivity, Ledger, age, describe};

/// A chain in the terms of a workflow's run.
#[derive(Debug)]
pub struct ChainSummary {
    /// The chain's id.
    pub id: String,
    /// The job's name.
    pub name: String,
    /// When `flow submit` was called.
    pub began: Timestamp,
    /// Whether it has ended, goes on, or has lost the `flow` that followed it.
    pub state: State,
    /// Its status, once it has ended.
    pub status: Option<Status>,
    /// How long its jobs have run. `None` if none has started.
    pub run_time: Option<Duration>,
    /// What only a chain has.
    pub details: ChainDetails,
}

/// What a row of `flow runs` has beyond a workflow's, if it is a chain.
#[derive(Debug, Serialize)]
pub struct ChainDetails {
    /// The latest job.
    pub job: Option<u64>,
    /// The script's file name, or the command of `--wrap`.
    pub script: String,
    /// The script's arguments.
    pub args: Vec<String>,
    /// The cluster's name.
    pub cluster: String,
    /// `pending`, `running`, `ending`, `stalled` or `unknown`; null once it has ended.
    pub phase: Option<&'static str>,
    /// Why it is pending, or the `reason` with which it ended.
    pub reason: Option<String>,
    /// When its first job started.
    pub job_started_at: Option<Timestamp>,
    /// The most memory that one of its jobs used on a node.
    pub peak_mib: Option<Mib>,
    /// Anything else that the user may want to know.
    #[serde(skip)]
    pub remark: String,
}

impl ChainSummary {
    /// Sums up a chain. No cluster is asked.
    pub fn of(checked: Checked, ledger: &Ledger) -> Self {
        let (chain, status) = (&checked.chain, checked.chain.status());
        let is_followed = is_followed(chain, ledger);
        let (phase, remark) = match status {
            None => phase(&checked, is_followed),
            Some(_) => ("", remark_on_end(chain)),
        };
        let JobActivity {
            started,
            reason,
            is_alive,
            is_pending,
            ..
        } = checked.doing.unwrap_or_default();
        let results = || chain.hops().flat_map(|hop| &hop.results);
        let first_start = results()
            .filter_map(|ended| ended.started)
            .min()
            .or(started);
        let running_for = started.filter(|_| is_alive && !is_pending).map(age);
        let has_run = running_for.is_some() || results().any(|ended| !ended.node_list.is_empty());
        let end = chain.progress.end.as_ref();
        Self {
            id: chain.id.clone(),
            name: chain.job.name().to_owned(),
            began: ledger.began(chain),
            state: match status {
                Some(_) => State::Ended,
                None if chain.detached || is_followed => State::Live,
                None => State::Crashed,
            },
            status,
            run_time: has_run.then(|| chain.run_time() + running_for.unwrap_or_default()),
            details: ChainDetails {
                job: chain.latest_job(),
                script: chain.job.script_name().to_owned(),
                args: chain.job.args.clone(),
                cluster: chain.job.cluster.clone(),
                phase: status.is_none().then_some(phase),
                reason: end.map(|end| end.stop.reason.clone()).or(reason),
                job_started_at: first_start.and_then(|time| Timestamp::from_second(time).ok()),
                peak_mib: results().filter_map(|ended| ended.measured.peak_mib).max(),
                remark,
            },
        }
    }
}

fn remark_on_end(chain: &Chain) -> String {
    let Some(end) = &chain.progress.end else {
        return String::new();
    };
    let warning = (chain.results().into_iter()).find_map(|ended| ended.warning.clone());
    let was_resubmitted = chain.hops().filter(|hop| hop.job.is_some()).count() > 1;
    match end.outcome {
        Some(Outcome::Completed) if was_resubmitted => warning.unwrap_or(end.stop.message.clone()),
        Some(Outcome::Completed) => warning.unwrap_or_default(),
        _ if end.stop.reason == "dependency_failed" => "its dependency failed".to_owned(),
        Some(Outcome::Cancelled) => String::new(),
        outcome => describe(outcome).to_owned(),
    }
}
