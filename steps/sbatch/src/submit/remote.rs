//! Calls the `flow` on the cluster. That one runs as a watcher job, and keeps the record of a chain
//! that was detached over ssh. `remote_calls` is its side of these calls.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use flow_slurm_client::{Command, Slurm, Stream};
use tokio::sync::mpsc;

use super::context::{Console, Context};
use crate::{Chain, Error, VERSION, Watcher};

/// A call may take this long, because the remote `flow` may itself wait for a silent controller.
const HAND_OVER_LIMIT: Duration = Duration::from_mins(20);
const PATIENCE: Duration = Duration::from_mins(1);
/// The chains' ids make one argument, whose length is limited.
const CHAINS_PER_CALL: usize = 5000;

/// The line that a `flow` prints if it understands our records and calls.
pub(super) fn protocol() -> String {
    format!("flow watcher {VERSION}, with snapshots and dependants")
}

/// Makes sure, before anything is submitted, that there is a `flow` for the watcher and that the
/// site would take the watcher job.
pub(super) async fn check_watcher(
    slurm: &Slurm,
    chain: &Chain,
    watcher: &Watcher,
    context: &Context<'_>,
) -> Result<(), Error> {
    let ask = Command::new(&watcher.flow)
        .args(["submit", "--watcher-protocol"])
        .dir(&chain.job.dir);
    let cause = match Slurm::retry(PATIENCE, || slurm.read(&ask)).await {
        Ok(answer) if answer.lines().any(|line| line == protocol()) => None,
        Ok(_) => Some(format!(
            "`{}` is another program, or another version of flow",
            watcher.flow
        )),
        Err(error) => Some(error.to_string()),
    };
    if let Some(cause) = cause {
        return Err(Error::mistake(
            format!(
                "the watcher needs a flow that runs on the cluster, and there is none: {cause}"
            ),
            "install this version of flow there and name it in `remote_flow` or --remote-flow, or leave out --detach",
        ));
    }
    let watched = Chain {
        watcher: Some(watcher.clone()),
        ..chain.clone()
    };
    let tested = async {
        Ok::<_, Error>(
            slurm
                .test_only(&watched.watcher_job(&context.state_dir)?)
                .await?,
        )
    };
    tested.await.map(drop).map_err(|error| {
        Error::mistake(format!("the watcher job cannot be submitted: {error}"), "give it what the site asks for in the settings' `watcher` table or with --watcher-flag, or leave out --detach")
    })
}

fn remote_flow(chain: &Chain) -> Result<Command, Error> {
    let watcher = chain
        .watcher
        .as_ref()
        .ok_or_else(|| Error::Invalid(format!("chain {} has no watcher", chain.id)))?;
    let state_dir = watcher
        .state_dir
        .iter()
        .map(|dir| format!("--state-dir={dir}"));
    Ok(Command::new(&watcher.flow)
        .arg("submit")
        .args(state_dir)
        .dir(&chain.job.dir))
}

fn printed_chain(stdout: &str) -> Option<Chain> {
    stdout
        .lines()
        .rev()
        .find_map(|line| Chain::from_json(line).ok())
}

/// Gives the chain to the cluster's `flow`. Repeating it is harmless. The record may come back
/// beside an error, as when the job was submitted and its watcher refused.
pub(super) async fn hand_over(
    slurm: &Slurm,
    chain: &Chain,
    console: &dyn Console,
) -> (Option<Chain>, Result<(), Error>) {
    let command = match remote_flow(chain) {
        Ok(flow) => flow
            .arg("--take-over")
            .stdin(chain.to_json())
            .limit(HAND_OVER_LIMIT),
        Err(error) => return (None, Err(error)),
    };
    match Slurm::retry(PATIENCE, || run_relaying(slurm, &command, console)).await {
        Ok((0, record @ Some(_))) => (record, Ok(())),
        Ok((code, record)) => {
            let failed = flow_slurm_client::Error::Failed {
                program: command.program.clone(),
                message: format!("exit code {code}"),
            };
            (record, Err(failed.into()))
        }
        Err(error) => (None, Err(error.into())),
    }
}

/// Runs the remote `flow`, and shows its messages as they come. Gives its exit code and the record
/// that it printed.
async fn run_relaying(
    slurm: &Slurm,
    command: &Command,
    console: &dyn Console,
) -> Result<(i32, Option<Chain>), flow_slurm_client::Error> {
    // A transport may call its sink from another thread, where the console cannot go.
    let (sender, mut messages) = mpsc::unbounded_channel::<String>();
    let run = async move {
        let mut stdout = String::new();
        let mut take = |stream, line: &str| match stream {
            Stream::Stdout => stdout.push_str(line),
            Stream::Stderr => drop(sender.send(line.trim_end().to_owned())),
        };
        let code = slurm.stream(command, &mut take).await?;
        Ok((code, printed_chain(&stdout)))
    };
    let relay = async {
        while let Some(message) = messages.recv().await {
            console.say(&message);
        }
    };
    futures::future::join(run, relay).await.0
}

/// The cluster's record of a chain, if the hand-over arrived.
pub(super) async fn recall(slurm: &Slurm, chain: &Chain) -> Result<Option<Chain>, Error> {
    Ok(printed_chain(
        &slurm
            .read(&remote_flow(chain)?.args(["--recall", &chain.id]))
            .await?,
    ))
}

/// Whether the chain's record and its watcher are on a cluster that is reached through ssh.
pub(super) fn is_handed_over(chain: &Chain) -> bool {
    chain.watcher.is_some() && chain.job.host.is_some()
}

/// Passes `flag` the ids of those `chains` that were handed over, in one call to each remote `flow`.
async fn call_for_all(slurm: &Slurm, flag: &str, chains: &[&Chain]) -> Result<String, Error> {
    let mut by_flow: BTreeMap<_, Vec<&Chain>> = BTreeMap::new();
    for chain in chains.iter().filter(|chain| is_handed_over(chain)) {
        let remote = (chain.watcher.as_ref()).map(|watcher| {
            // A relative path is one from the job's folder.
            let is_relative = watcher.flow.contains('/') && !watcher.flow.starts_with('/')
                || watcher
                    .state_dir
                    .as_ref()
                    .is_some_and(|dir| !dir.starts_with('/'));
            (
                &watcher.flow,
                &watcher.state_dir,
                is_relative.then_some(&chain.job.dir),
            )
        });
        by_flow.entry(remote).or_default().push(chain);
    }
    let call = async |chains: &[&Chain]| {
        let ids: Vec<&str> = chains.iter().map(|chain| chain.id.as_str()).collect();
        let command = remote_flow(chains[chains.len() - 1])?.args([flag, &ids.join(",")]);
        Ok::<_, Error>(slurm.read(&command.limit(HAND_OVER_LIMIT)).await?)
    };
    let mut printed = String::new();
    for chains in by_flow
        .values()
        .flat_map(|chains| chains.chunks(CHAINS_PER_CALL))
    {
        match call(chains).await {
            // A `flow` of an earlier release takes only one id at a time.
            Err(Error::Slurm(flow_slurm_client::Error::Failed { message, .. }))
                if message.contains("not the name of a chain") =>
            {
                for one in chains.chunks(1) {
                    printed += &call(one).await?;
                }
            }
            answer => printed += &answer?,
        }
    }
    Ok(printed)
}

/// The cluster's records of those `chains` that were handed over, by id, or why its `flow` gave
/// none. An error means that the host is out of reach.
pub(super) async fn recall_all(
    slurm: &Slurm,
    chains: &[&Chain],
) -> Result<(HashMap<String, Chain>, Option<String>), Error> {
    match call_for_all(slurm, "--recall", chains).await {
        Ok(printed) => {
            let chains = printed
                .lines()
                .filter_map(|line| Chain::from_json(line).ok());
            Ok((
                chains.map(|chain| (chain.id.clone(), chain)).collect(),
                None,
            ))
        }
        Err(Error::Slurm(error)) if error.is_transient() => Err(error.into()),
        Err(error) => Ok((HashMap::new(), Some(error.to_string()))),
    }
}

/// Cancels those `chains` that were handed over, where their records are.
pub(super) async fn cancel(slurm: &Slurm, chains: &[&Chain]) -> Result<(), Error> {
    call_for_all(slurm, "--call-off", chains).await.map(drop)
}

/// Deletes the cluster's records of those `chains` that were handed over.
pub(super) async fn forget(slurm: &Slurm, chains: &[&Chain]) -> Result<(), Error> {
    call_for_all(slurm, "--forget", chains).await.map(drop)
}
