//! What `slurm.sbatch` hands on, and its verdict.

use std::time::Duration;

use flow_engine::{Outcome, Problem, Status, StepContext};
use flow_slurm_client::{Command, Slurm};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::params::Params;
use crate::Chain;

const LONGEST_STDOUT: usize = 1 << 20;

#[derive(Serialize, JsonSchema)]
pub(super) struct Outputs {
    /// The id of the last job.
    job: Option<u64>,
    /// The id of each hop's job.
    jobs: Vec<u64>,
    /// How many times it was resubmitted.
    hops: usize,
    /// `completed`, `oom`, `timeout`, `node_fail`, `failed`, `cancelled` or `unknown`.
    outcome: &'static str,
    /// The script's exit code. In an array, the highest.
    exit_code: Option<u32>,
    /// The memory that the last job had on each node, in MiB.
    mem_mib: Option<u64>,
    /// The most that it used on a node, in MiB, if Slurm measured that.
    peak_mib: Option<u64>,
    /// Its log on the cluster. In an array, the first task's.
    log: Option<String>,
    /// The text of that log, up to 1 MiB. Null if it could not be read.
    stdout: Option<String>,
    /// Whether there was more. An expression that reads such a `stdout` is an error.
    stdout_truncated: bool,
    /// With `parse: json`, that text as a value.
    json: Value,
}

impl Chain {
    /// The chain's status, once it has ended.
    pub fn status(&self) -> Option<Status> {
        use flow_slurm_client::sacct::Outcome::{Cancelled, Completed};
        Some(match self.progress.end.as_ref()?.outcome {
            Some(Completed) if self.results().iter().any(|ended| ended.warning.is_some()) => {
                Status::Warn
            }
            Some(Completed) => Status::Pass,
            Some(Cancelled) => Status::Cancelled,
            Some(_) => Status::Fail,
            None => Status::Error,
        })
    }
}

pub(super) async fn judge(
    slurm: &Slurm,
    chain: &Chain,
    params: &Params,
    context: &StepContext,
) -> Result<Outcome<Outputs>, Problem> {
    let (Some(end), Some(status)) = (&chain.progress.end, chain.status()) else {
        return Err(Problem::error(
            "internal",
            "the job was left before it ended",
        ));
    };
    let results = chain.results();
    let log = results.first().and_then(|first| first.log.clone());
    let mut stdout = match &log {
        Some(log) => read_log(slurm, log, params.parse.is_some()).await,
        None => Err("the job has no log".to_owned()),
    };
    let stdout_truncated = stdout
        .as_ref()
        .is_ok_and(|text| text.len() > LONGEST_STDOUT);
    if let Ok(text) = &mut stdout {
        text.truncate(text.floor_char_boundary(LONGEST_STDOUT));
        context.evidence("job.log").append(text.as_bytes())?;
    }
    let json = params.parse.as_ref().map(|_| match &stdout {
        _ if stdout_truncated => Err("it is longer than 1 MiB".to_owned()),
        Ok(text) => serde_json::from_str(text).map_err(|error| error.to_string()),
        Err(cause) => Err(cause.clone()),
    });

    let verdict = match (
        &json,
        results.iter().find_map(|ended| ended.warning.as_ref()),
    ) {
        _ if !status.passed() => Err(Problem::new(status, &end.stop.reason, &end.stop.message)),
        (Some(Err(cause)), _) => Err(Problem::error(
            "bad_output",
            format!("the job completed, but its output is not JSON: {cause}"),
        )),
        (_, Some(warning)) => Err(Problem::warn("step_failed", warning)),
        _ => Ok(end.stop.message.clone()),
    };
    let jobs: Vec<u64> = chain.hops().filter_map(|hop| hop.job).collect();
    let outputs = Outputs {
        job: jobs.last().copied(),
        hops: jobs.len().saturating_sub(1),
        jobs,
        outcome: end
            .outcome
            .map_or("unknown", flow_slurm_client::sacct::Outcome::name),
        exit_code: results.iter().filter_map(|ended| ended.exit_code).max(),
        mem_mib: results
            .iter()
            .filter_map(|ended| ended.measured.request_mib)
            .max()
            .map(u64::from),
        peak_mib: results
            .iter()
            .filter_map(|ended| ended.measured.peak_mib)
            .max()
            .map(u64::from),
        log,
        stdout: stdout.ok(),
        stdout_truncated,
        json: json.and_then(Result::ok).unwrap_or_default(),
    };
    Ok(Outcome::new(outputs, verdict))
}

/// A file written on a compute node can take some seconds to show on a network file system, so a
/// log that is `needed` is asked for again.
async fn read_log(slurm: &Slurm, log: &str, needed: bool) -> Result<String, String> {
    let head = Command::new("head").args(["-c", &(LONGEST_STDOUT + 1).to_string(), "--", log]);
    let read = || Slurm::retry(Duration::from_mins(1), || slurm.read(&head));
    let mut text = read().await;
    for _ in 0..3 {
        if !needed || text.as_ref().is_ok_and(|text| !text.is_empty()) {
            break;
        }
        tokio::time::sleep(Duration::from_secs(3)).await;
        text = read().await;
    }
    text.map_err(|error| error.to_string())
}
