//! The step `nccl.verify`.

mod nodes;
mod outcome;

use std::fs::File;
use std::path::{Path, PathBuf};

use flow_engine::{Files, Invalid, Outcome, Plan, PlanContext, Problem, StepContext, StepType};
use flow_hardware::{Hardware, LookupError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::judge::judge_against;
use crate::{Criteria, Job, Launch, Wanted};
use outcome::{Judged, Outputs, conclude, tested_nodes};

/// The step `nccl.verify`.
pub struct Verify;

/// Judges the output of nccl-tests: that the run ended with correct data on every rank that was
/// launched, over the transport asked for, and as fast as the hardware must be. The nodes of a job
/// that fails become suspects, for `nccl.split`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Params {
    /// The `job` output of `k8s.trainjob` or `nccl.run`. Give this or `log`.
    job: Option<Job>,
    /// A saved log, relative to the workflow file: text or nccl-tests' JSON, plain or gzipped.
    log: Option<PathBuf>,
    /// What must have carried the data between hosts.
    transport: Option<Wanted>,
    /// The type of the nodes, from `hardware/`. Left out or empty, it is the type that the job found.
    hardware: Option<String>,
    /// A further floor on the bus bandwidth, in GB/s (10^9 bytes a second). The peak must reach it
    /// both in place and out of place, and most large sizes must not fall back below it.
    #[schemars(range(min = 0))]
    min_busbw: Option<f64>,
    /// Replaces the bus bandwidth that is derived from the hardware, in GB/s. From 90% of it a
    /// result passes, and from 80% it warns. The hardware's ceiling still holds.
    #[schemars(extend("exclusiveMinimum" = 0))]
    expected_busbw: Option<f64>,
    /// Instead of 90% and 80%: fail a result that misses the expected figure by more than this
    /// share, either way. 0.1 is 10%.
    tolerance: Option<f64>,
}

impl StepType for Verify {
    const NAME: &'static str = "nccl.verify";
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, files: &Files) -> Result<(), Invalid> {
        if params.job.is_some() == params.log.is_some() {
            return Err(Invalid::new("", "give either `job` or `log`"));
        }
        if params
            .tolerance
            .is_some_and(|share| share <= 0.0 || share >= 1.0)
        {
            return Err(
                Invalid::new("tolerance", "`tolerance` is a share between 0 and 1")
                    .with_hint("write 10% as 0.1"),
            );
        }
        if params.tolerance.is_some()
            && params.job.is_none()
            && params.expected_busbw.is_none()
            && params.hardware().is_none()
        {
            return Err(Invalid::new(
                "tolerance",
                "`tolerance` needs `expected_busbw` or `hardware`",
            ));
        }
        match params
            .hardware()
            .map(|name| flow_hardware::find(files, name))
        {
            Some(Err(error)) => Err(match &error {
                LookupError::Unknown { hint, .. } => {
                    Invalid::new("hardware", error.to_string()).with_hint(hint)
                }
                LookupError::Invalid(_) => Invalid::new("hardware", error.to_string()),
            }),
            _ => Ok(()),
        }
    }

    fn plan(&self, params: Params, _: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let mut demands = vec!["a complete run with correct data".to_owned()];
        demands.extend(params.transport.map(|wanted| match wanted {
            Wanted::Net => "over a fast network, with NVLink between hosts unused".to_owned(),
            Wanted::Nvls => "over NVLink SHARP between hosts".to_owned(),
        }));
        match (params.expected_busbw, params.hardware()) {
            (Some(expected), _) => demands.push(format!("at the expected {expected} GB/s")),
            (None, Some(name)) => demands.push(format!("at the bandwidth expected of {name}")),
            (None, None) if params.job.is_some() => {
                demands.push("at the bandwidth expected of the nodes' type".to_owned());
            }
            (None, None) => {}
        }
        demands.extend(
            params
                .min_busbw
                .filter(|minimum| *minimum > 0.0)
                .map(|minimum| format!("at {minimum} GB/s or more")),
        );
        let log = params
            .log
            .map_or("the job's log".to_owned(), |log| log.display().to_string());
        Ok(Plan::action(format!(
            "check that {log} shows {}",
            demands.join(", ")
        )))
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let files = context.files();
        let _reading = context.real_time();
        let mut judged = Vec::new();
        if let Some(log) = &params.log {
            judged = judge_log(&files.path(log), params.limits(files, None)?, None).await?;
        }
        let (mut unread, mut problem) = (Vec::new(), None);
        for launch in params.job.iter().flat_map(|job| &job.launches) {
            // One clique's lost log must not hide what another's shows.
            match judge_log(
                &files.path(&launch.log),
                params.limits(files, Some(launch))?,
                Some(launch),
            )
            .await
            {
                Ok(runs) => judged.extend(runs),
                Err(error) => {
                    unread.push(launch);
                    problem = problem.or(Some(error));
                }
            }
        }
        for run in &judged {
            run.record(context);
        }
        context.tested_nodes(tested_nodes(&judged));
        let verdicts = nodes::verdicts(&params, &judged, &unread, context);
        context.add_verdicts(&verdicts);
        context.add_verdicts(&nodes::doubt_marginal(&judged));
        conclude(judged, problem, &verdicts)
    }
}

impl Params {
    fn hardware(&self) -> Option<&str> {
        self.hardware.as_deref().filter(|name| !name.is_empty())
    }

    fn limits(&self, files: &Files, launch: Option<&Launch>) -> Result<Criteria, Problem> {
        let found = launch.and_then(|launch| launch.hardware.as_deref());
        let hardware = match (self.hardware(), found) {
            (Some(name), _) => Some(flow_hardware::find(files, name)?),
            (None, Some(name)) => described(files, name)?,
            (None, None) => None,
        };
        Ok(Criteria {
            transport: self.transport,
            min_busbw: self.min_busbw,
            expected_busbw: self.expected_busbw,
            tolerance: self.tolerance,
            known_types: if launch.is_some() && hardware.is_none() {
                flow_hardware::all(files)
            } else {
                Vec::new()
            },
            hardware,
        })
    }
}

/// A cluster may report a type that nobody has described. The verdict then says so.
fn described(files: &Files, name: &str) -> Result<Option<Hardware>, Problem> {
    match flow_hardware::find(files, name) {
        Err(LookupError::Unknown { .. }) => Ok(None),
        found => Ok(Some(found?)),
    }
}

async fn judge_log<'a>(
    log: &Path,
    limits: Criteria,
    launch: Option<&'a Launch>,
) -> Result<Vec<Judged<'a>>, Problem> {
    let unreadable = |why: String| {
        let exit = launch
            .and_then(|launch| launch.exit_code)
            .map(|code| format!("; the launcher exited with code {code}"));
        Problem::error(
            "unreadable_log",
            format!("{}: {why}{}", log.display(), exit.unwrap_or_default()),
        )
    };
    let (path, own_launch) = (log.to_owned(), launch.cloned());
    // A large log takes seconds, in which other steps and Ctrl-C must be served.
    let reading = tokio::task::spawn_blocking(move || {
        File::open(path).map(|file| judge_against(file, &limits, own_launch.as_ref()))
    });
    let report = reading
        .await
        .map_err(|error| unreadable(error.to_string()))?
        .map_err(|error| unreadable(error.to_string()))?;
    if let Some(error) = report.error {
        return Err(unreadable(error));
    }
    Ok(report
        .runs
        .into_iter()
        .map(|run| Judged {
            run,
            log: log.to_owned(),
            launch,
        })
        .collect())
}
