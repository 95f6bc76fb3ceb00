//! Finds the chains that a name on the command line means.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use super::catch_up::catch_up;
use super::context::Context;
use super::remote;
use crate::{Chain, Error, Occasion};

/// Finds a chain by its id, by the id of one of its jobs, or as `last`.
pub async fn find(name: &str, context: &Context<'_>) -> Result<Option<Chain>, Error> {
    let ledger = context.ledger();
    let found = ledger.find(name)?;
    if found.is_some() || name.parse::<u64>().is_err() {
        return Ok(found);
    }
    // A job that a watcher submitted on a remote cluster is known here only after asking.
    let mut handed_over = ledger.all();
    handed_over.retain(remote::is_handed_over);
    catch_up(handed_over, Occasion::Listing, context).await;
    ledger.find(name)
}

/// Like [`find`], but a script or a job name means its latest chain, and finding none is an error.
pub async fn find_for_logs(name: &str, context: &Context<'_>) -> Result<Chain, Error> {
    let latest = || of_script(&context.ledger().all(), name).pop().cloned();
    (find(name, context).await?.or_else(latest))
        .ok_or_else(|| unknown(name, "`flow runs` lists them"))
}

/// The chains that `flow cancel` is to end: those that `names` mean or, with `all`, every chain that
/// has not ended. `host` limits `all` and the names of scripts to one ssh host.
pub async fn find_to_cancel(
    names: &[String],
    all: bool,
    host: Option<&str>,
    context: &Context<'_>,
) -> Result<Vec<Chain>, Error> {
    let mut stored = context.ledger().all();
    stored.retain(|chain| host.is_none() || host == chain.job.host.as_deref());
    let live = stored
        .iter()
        .filter(|chain| all && chain.status().is_none());
    let mut chains: Vec<Chain> = live.cloned().collect();
    for name in names {
        match find(name, context).await? {
            Some(chain) => chains.push(chain),
            None => chains.extend(live_of_script(&stored, name)?),
        }
    }
    let mut named = HashSet::new();
    chains.retain(|chain| named.insert(chain.id.clone()));
    Ok(chains)
}

fn unknown(name: &str, hint: &str) -> Error {
    Error::mistake(format!("`{name}` is no job of `flow submit`"), hint)
}

/// The chains of a script that have not ended. It is an error if the name fits two scripts on one
/// cluster.
fn live_of_script(all: &[Chain], name: &str) -> Result<Vec<Chain>, Error> {
    let mut chains = of_script(all, name);
    if chains.is_empty() {
        return Err(unknown(
            name,
            "`flow runs` lists them; scancel ends other jobs",
        ));
    }
    chains.retain(|chain| chain.status().is_none());
    let paths: BTreeSet<(&str, &str)> = (chains.iter())
        .filter(|chain| chain.job.option("job-name") != Some(name))
        .filter_map(|chain| Some((chain.job.cluster.as_str(), chain.job.path.as_deref()?)))
        .collect();
    let paths = Vec::from_iter(paths);
    if let Some(pair) = paths.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        let message = format!("`{name}` could mean {} or {}", pair[0].1, pair[1].1);
        return Err(Error::mistake(message, "give the script's path"));
    }
    Ok(chains.into_iter().cloned().collect())
}

/// The chains of the script or the job name `name`, in order. If `name` is a file here, a script of
/// the same name in another folder of this machine does not count.
fn of_script<'a>(chains: &'a [Chain], name: &str) -> Vec<&'a Chain> {
    let here = (Path::new(name).canonicalize().ok()).filter(|path| path.is_file());
    let is_named = |chain: &&Chain| match (chain.job.path.as_deref().map(Path::new), &here) {
        _ if chain.job.option("job-name") == Some(name) => true,
        (Some(path), Some(here)) if chain.job.host.is_none() => {
            path.canonicalize().is_ok_and(|path| path == *here)
        }
        (Some(path), _) => !name.is_empty() && path.ends_with(name.trim_start_matches("./")),
        (None, _) => false,
    };
    chains.iter().filter(is_named).collect()
}
