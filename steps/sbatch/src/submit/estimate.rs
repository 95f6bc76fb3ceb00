//! Works out how much memory a job should ask for.

use flow_slurm_client::{Memory, Slurm};
use serde::Serialize;

use super::context::Context;
use super::job_line::JobLine;
use super::setup::Setup;
use crate::{Error, Estimate, History, Resolved, Sizing, Source, Subject, estimate};

/// The answer of `flow estimate`.
#[derive(Serialize)]
pub struct Advice {
    /// What the history says.
    #[serde(flatten)]
    pub estimate: Estimate,
    /// The cluster whose history that is.
    pub cluster: String,
    /// The flag that `flow submit --estimate` would pass.
    pub request: Option<String>,
    /// Where that request comes from. `None` if there is neither a script nor an estimate.
    pub source: Option<Source>,
}

/// Estimates from the runs that are filed under `key`, without a script.
pub async fn advise_for_key(
    key: &str,
    setup: &Setup,
    context: &Context<'_>,
) -> Result<Advice, Error> {
    let tuning = setup.settings.estimate.tuning().map_err(Error::Invalid)?;
    let (history, subject) = (context.history(&setup.cluster), Subject::of_key(key));
    let mut found = estimate(&history.samples()?, &subject, tuning);
    if found.mem_mib.is_none() {
        read_accounting(setup, &setup.slurm, &history, context).await;
        found = estimate(&history.samples()?, &subject, tuning);
    }
    Ok(Advice {
        request: found.mem_mib.map(|mib| format!("--mem={mib}")),
        source: found.mem_mib.map(|_| Source::History),
        estimate: found,
        cluster: setup.cluster.clone(),
    })
}

/// Estimates for a job as `flow submit --estimate` would, from the runs of `key` if one is given.
pub async fn advise_for_job(
    line: JobLine,
    key: Option<&str>,
    setup: &Setup,
    context: &Context<'_>,
) -> Result<Advice, Error> {
    let (mut resolved, _) = setup.resolve(line, context.console).await?;
    if let Some(key) = key {
        resolved.file_under(key)?;
    }
    let sizing = size(setup, &resolved, context).await?;
    context.notes(&sizing.notes);
    Ok(Advice {
        estimate: sizing.estimate,
        cluster: resolved.job.cluster,
        request: sizing.request.map(|memory| memory.to_string()),
        source: Some(sizing.source),
    })
}

/// The memory for a job's first hop: the estimate if that is turned on, or else what the job says.
pub(super) async fn first_request(
    setup: &Setup,
    resolved: &Resolved,
    context: &Context<'_>,
) -> Option<Memory> {
    if setup.settings.estimate.enabled != Some(true) || resolved.memory_is_fixed {
        return resolved.job.memory;
    }
    match size(setup, resolved, context).await {
        Ok(sizing) => {
            context
                .console
                .say(&format!("memory: {}", sizing.explain()));
            sizing.request
        }
        // A damaged history is no reason to keep a job from running.
        Err(error) => {
            context.note(format!("no estimate is used: {error}"));
            resolved.job.memory
        }
    }
}

async fn size(setup: &Setup, resolved: &Resolved, context: &Context<'_>) -> Result<Sizing, Error> {
    let tuning = setup.settings.estimate.tuning().map_err(Error::Invalid)?;
    let history = context.history(&resolved.job.cluster);
    let slurm = resolved.job.cluster_of(&setup.slurm);
    read_accounting(setup, &slurm, &history, context).await;
    resolved.size(&setup.slurm, &history, tuning).await
}

/// Adds the runs that accounting knows and the history lacks, unless the settings forbid that.
async fn read_accounting(setup: &Setup, slurm: &Slurm, history: &History, context: &Context<'_>) {
    if setup.settings.estimate.backfill != Some(false) {
        context.notes(history.top_up(slurm).await);
    }
}
