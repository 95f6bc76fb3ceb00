//! Lists the history that estimates come from, and adds saved sacct output to it.

use std::collections::HashMap;

use flow_slurm_client::sacct::Record;
use indexmap::IndexMap;
use serde::Serialize;

use super::context::Context;
use crate::{Error, Identity, Sample};

const HOW_TO_SAVE: &str = "save it with `sacct -P -o JobID,State,ExitCode,ReqMem,MaxRSS,NNodes,NTasks,Elapsed,Submit`, without -X";

/// The runs of one key on one cluster.
#[derive(Serialize)]
pub struct KeyHistory {
    /// The cluster.
    pub cluster: String,
    /// The key.
    pub key: String,
    /// The script and arguments of its latest run, if those are known.
    pub command: Option<String>,
    /// Its runs, oldest first.
    pub runs: Vec<Sample>,
}

/// The history of `clusters` by key. `wanted` narrows it to one key, or to the keys of one script.
pub fn list_history(
    clusters: &[String],
    wanted: Option<&str>,
    context: &Context<'_>,
) -> Result<Vec<KeyHistory>, Error> {
    // A run that was stored without its command may still have a chain that knows it.
    let commands: HashMap<String, String> = (context.ledger().all().into_iter())
        .map(|chain| (chain.id.clone(), chain.job.command()))
        .collect();
    let mut listed = Vec::new();
    for cluster in clusters {
        let mut by_key: IndexMap<String, Vec<Sample>> = IndexMap::new();
        for mut run in context.history(cluster).samples()? {
            run.command = (run.command).or_else(|| commands.get(run.chain.as_ref()?).cloned());
            by_key
                .entry(run.identity.key.clone())
                .or_default()
                .push(run);
        }
        by_key.retain(|key, runs| {
            let scripts = (runs.iter()).filter_map(|run| run.command.as_ref()?.split(' ').next());
            wanted.is_none_or(|wanted| scripts.chain([key.as_str()]).any(|name| name == wanted))
        });
        listed.extend(by_key.into_iter().map(|(key, runs)| KeyHistory {
            cluster: cluster.clone(),
            key,
            command: runs.iter().rev().find_map(|run| run.command.clone()),
            runs,
        }));
    }
    Ok(listed)
}

/// What an import did.
#[derive(Serialize)]
pub struct Imported {
    /// The key that the jobs were filed under.
    pub key: String,
    /// The cluster whose history has them.
    pub cluster: String,
    /// How many jobs in the file had ended.
    pub jobs: usize,
    /// How many of those were new to the history.
    pub added: usize,
    /// How many jobs were left out, because they had not ended or are heterogeneous.
    pub skipped: usize,
}

/// Files the jobs of saved sacct output under `key`. `file` names the output in messages.
pub fn import_history(
    file: &str,
    records: &[Record],
    key: &str,
    cluster: &str,
    context: &Context<'_>,
) -> Result<Imported, Error> {
    let identity = Identity::of_key(key);
    let sample = |record: &Record| {
        let chain = Identity::in_label(&record.label).and_then(|(_, chain)| chain);
        Sample::of(record, identity.clone(), chain)
    };
    let samples: Vec<Sample> = records.iter().filter_map(sample).collect();
    if samples.is_empty() {
        let message = format!("{file} shows the state of no job that has ended");
        return Err(Error::mistake(message, HOW_TO_SAVE));
    }
    if (samples.iter()).all(|sample| sample.measured.peak_mib.is_none()) {
        context.note(format!(
            "{file} has no MaxRSS, so it shows no peak; {HOW_TO_SAVE}"
        ));
    }
    Ok(Imported {
        added: context.history(cluster).add(&samples)?,
        key: identity.key,
        cluster: cluster.to_owned(),
        jobs: samples.len(),
        skipped: records.len() - samples.len(),
    })
}
