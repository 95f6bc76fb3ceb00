//! Finds the runs of `flow` and of cluv in accounting, by the tags in their comments.

use std::time::Duration;

use flow_slurm_client::Slurm;
use flow_slurm_client::sacct::Record;
use indexmap::IndexMap;
use serde::Serialize;

use super::Sample;
use crate::{Error, Identity};

/// What a backfill found.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Backfill {
    /// The user's jobs in accounting.
    pub jobs: usize,
    /// Those that `flow` or cluv had tagged.
    pub tagged: usize,
    /// The runs that were new to the history.
    pub added: usize,
}

/// The script and its arguments, which follow the tag on the command line that `flow submit` makes.
fn command_in(label: &str) -> Option<String> {
    let (flags, rest) = label.rsplit_once("flow:v1:")?;
    let (tag, line) = rest.split_once(' ').unwrap_or((rest, ""));
    let (script, args) = line.split_once(' ').unwrap_or((line, ""));
    let name = match script {
        // The arguments of a workflow's step may be secret.
        _ if !tag.contains(":j-") => return None,
        "" | "/dev/stdin" => flags.split("--job-name=").nth(1)?.split(' ').next()?,
        path => path.rsplit('/').next()?,
    };
    Some(format!("{name} {args}").trim_end().to_owned())
}

pub(super) async fn tagged_runs(
    slurm: &Slurm,
    window: Duration,
) -> Result<(Backfill, Vec<Sample>), Error> {
    // Steps are many and slow to fetch, so they are asked for only where a tag was found.
    let labels = slurm.labels(window).await?;
    let tag = |job: &Record| {
        Some((
            job.id.job(),
            (Identity::in_label(&job.label)?, command_in(&job.label)),
        ))
    };
    let tags: IndexMap<u64, _> = labels.iter().filter_map(tag).collect();
    let ids: Vec<u64> = tags.keys().copied().collect();
    let sample = |record: &Record| {
        let ((identity, chain), command) = tags.get(&record.id.job())?.clone();
        Some(Sample {
            command,
            ..Sample::of(record, identity, chain)?
        })
    };
    let samples = slurm
        .account(&ids, window)
        .await?
        .iter()
        .filter_map(sample)
        .collect();
    Ok((
        Backfill {
            jobs: labels.len(),
            tagged: tags.len(),
            added: 0,
        },
        samples,
    ))
}
