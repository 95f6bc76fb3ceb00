//! Both ends of the talk with the `flow` on the cluster, which runs as a watcher job and, over
//! ssh, keeps the record of a detached chain. The calls are hidden flags of `flow submit`.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use flow_engine::text::printable;
use flow_engine::{Diagnostic, Exit};
use flow_sbatch::{Chain, Error, Ledger, VERSION, Watcher, cluster_name};
use flow_slurm_client::{Command, Slurm, Stream};

use super::session::Session;
use crate::failure::Failure;
use crate::global::{Global, print, say};

/// The far `flow` may itself be waiting for a silent controller.
const HAND_OVER_LIMIT: Duration = Duration::from_mins(20);
const PATIENCE: Duration = Duration::from_mins(1);
/// Their ids make one argument, whose length is limited.
const CHAINS_PER_CALL: usize = 5000;

#[derive(Debug, clap::Args)]
#[group(multiple = false)]
pub(super) struct Calls {
    /// Print the version of the chain records that this flow reads
    #[arg(long, hide = true)]
    watcher_protocol: bool,
    /// Do what is due for this chain, as its watcher job
    #[arg(long, hide = true)]
    carry: Option<String>,
    /// Store the chain on standard input unless it is here already, carry it, and print it
    #[arg(long, hide = true)]
    take_over: bool,
    /// Print the records of these chains
    #[arg(long, hide = true, value_delimiter = ',')]
    recall: Vec<String>,
    /// Cancel these chains
    #[arg(long, hide = true, value_delimiter = ',')]
    call_off: Vec<String>,
    /// Delete the records of those of these chains that have ended
    #[arg(long, hide = true, value_delimiter = ',')]
    forget: Vec<String>,
}

impl Calls {
    /// None if no such call was made.
    pub(super) async fn answer(&self, global: &Global) -> Result<Option<Exit>, Failure> {
        if self.watcher_protocol {
            // The first line alone is what earlier releases ask for.
            print(&format!("flow watcher {VERSION}\n{}\n", protocol()))?;
        } else if !self.recall.is_empty() {
            for id in &self.recall {
                if let Some(chain) = Ledger::of(&far_side(id, global)?.state_dir()?).load(id)? {
                    print(&(chain.to_json() + "\n"))?;
                }
            }
        } else if let Some(id) = &self.carry {
            let own_job = std::env::var("SLURM_JOB_ID")
                .ok()
                .and_then(|job| job.parse().ok());
            open(id, None, global)?
                .driver()
                .carry(&global.state_dir()?, own_job)
                .await?;
        } else if let Some(first) = self.call_off.first() {
            let state_dir = far_side(first, global)?.state_dir()?;
            let (ledger, mut chains) = (Ledger::of(&state_dir), Vec::new());
            for id in &self.call_off {
                // Marked even without a record, in case the hand-over is still on its way.
                ledger.request_cancel(id)?;
                chains.extend(ledger.load(id)?);
            }
            if !super::cancel::cancel(&mut chains, &state_dir).await? {
                return Ok(Some(Exit::Leaked));
            }
        } else if !self.forget.is_empty() {
            for id in &self.forget {
                let ledger = Ledger::of(&far_side(id, global)?.state_dir()?);
                if ledger
                    .load(id)?
                    .is_some_and(|chain| chain.status().is_some())
                {
                    ledger.delete(id)?;
                }
            }
        } else if self.take_over {
            take_over(global).await?;
        } else {
            return Ok(None);
        }
        Ok(Some(Exit::Success))
    }
}

fn protocol() -> String {
    format!("flow watcher {VERSION}, with snapshots and dependants")
}

/// Where this end keeps a chain that came over ssh. If both ends share a state folder, as with
/// one home on two machines, the other end's record and lock are in the way.
fn far_side(id: &str, global: &Global) -> Result<Global, Failure> {
    let state_dir = global.state_dir()?;
    let is_shared = Ledger::of(&state_dir)
        .load(id)?
        .is_some_and(|chain| chain.job.host.is_some());
    Ok(global.in_state_dir(if is_shared {
        state_dir.join("over-ssh")
    } else {
        state_dir
    }))
}

/// Waits for the chain's lock: the process that queued this watcher may not have exited yet.
fn open<'a>(id: &str, offered: Option<Chain>, global: &'a Global) -> Result<Session<'a>, Failure> {
    let state_dir = global.state_dir()?;
    let ledger = Ledger::of(&state_dir);
    let claim = ledger.claim(id)?;
    let chain = ledger.load(id)?.or(offered).ok_or_else(|| {
        Diagnostic::new(format!("there is no chain {id} in {}", state_dir.display()))
            .with_hint("the state folder must be on a file system that the compute nodes share")
    })?;
    Session::new(claim, chain, global)
}

async fn take_over(global: &Global) -> Result<(), Failure> {
    let mut text = String::new();
    let read = std::io::stdin()
        .read_to_string(&mut text)
        .map_err(|error| error.to_string());
    let mut offered = read
        .and_then(|_| Chain::from_json(&text))
        .map_err(|cause| Diagnostic::new(format!("standard input: {cause}")))?;
    offered.job.cluster = offered
        .job
        .option("clusters")
        .map_or_else(|| cluster_name(None), str::to_owned);
    (offered.job.host, offered.detached, offered.came_over_ssh) = (None, true, true);
    let global = &far_side(&offered.id, global)?;
    let mut session = open(&offered.id.clone(), Some(offered), global)?;
    session.save()?;
    let carried = session.driver().carry(&global.state_dir()?, None).await;
    print(&(session.chain.to_json() + "\n"))?;
    Ok(carried?)
}

/// Makes sure, before anything is submitted, that there is a `flow` for the watcher and that the
/// site would take the watcher job.
pub(super) async fn check(
    slurm: &Slurm,
    chain: &Chain,
    watcher: &Watcher,
    state_dir: &Path,
) -> Result<(), Diagnostic> {
    let ask = Command::new(&watcher.flow)
        .args(["submit", "--watcher-protocol"])
        .dir(&chain.job.dir);
    let cause = match Slurm::persist(PATIENCE, || slurm.read(&ask)).await {
        Ok(answer) if answer.lines().any(|line| line == protocol()) => None,
        Ok(_) => Some(format!(
            "`{}` is another program, or another version of flow",
            watcher.flow
        )),
        Err(error) => Some(error.to_string()),
    };
    if let Some(cause) = cause {
        return Err(Diagnostic::new(format!("the watcher needs a flow that runs on the cluster, and there is none: {cause}"))
            .with_hint("install this version of flow there and name it in `remote_flow` or --remote-flow, or leave out --detach"));
    }
    let watched = Chain {
        watcher: Some(watcher.clone()),
        ..chain.clone()
    };
    let tested = async { Ok::<_, Error>(slurm.test_only(&watched.watcher_job(state_dir)?).await?) };
    tested.await.map(drop).map_err(|error| {
        Diagnostic::new(format!("the watcher job cannot be submitted: {error}"))
            .with_hint("give it what the site asks for in the settings' `watcher` table or with --watcher-flag, or leave out --detach")
    })
}

fn far_flow(chain: &Chain) -> Result<Command, Error> {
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
pub(super) async fn hand_over(slurm: &Slurm, chain: &Chain) -> (Option<Chain>, Result<(), Error>) {
    let call = async {
        let command = far_flow(chain)?
            .arg("--take-over")
            .stdin(chain.to_json())
            .limit(HAND_OVER_LIMIT);
        let answer = Slurm::persist(PATIENCE, || async {
            let mut stdout = String::new();
            let mut relay = |stream, line: &str| match stream {
                Stream::Stdout => stdout.push_str(line),
                Stream::Stderr => say(&printable(line.trim_end())),
            };
            let code = slurm.stream(&command, &mut relay).await?;
            Ok((code, printed_chain(&stdout)))
        });
        Ok((answer.await?, command.program.clone()))
    };
    match call.await {
        Ok(((0, theirs @ Some(_)), _)) => (theirs, Ok(())),
        Ok(((code, theirs), program)) => (
            theirs,
            Err(flow_slurm_client::Error::Failed {
                program,
                message: format!("exit code {code}"),
            }
            .into()),
        ),
        Err(error) => (None, Err(error)),
    }
}

/// The cluster's record of a chain, if the hand-over arrived.
pub(super) async fn recall(slurm: &Slurm, chain: &Chain) -> Result<Option<Chain>, Error> {
    Ok(printed_chain(
        &slurm
            .read(&far_flow(chain)?.args(["--recall", &chain.id]))
            .await?,
    ))
}

/// Whether the chain's record and its watcher are on the far side of ssh.
pub(super) fn is_handed_over(chain: &Chain) -> bool {
    chain.watcher.is_some() && chain.job.host.is_some()
}

/// Passes `flag` the ids of those `chains` that were handed over, in one call to each far `flow`.
async fn call_for_all(slurm: &Slurm, flag: &str, chains: &[&Chain]) -> Result<String, Error> {
    let mut by_flow: BTreeMap<_, Vec<&Chain>> = BTreeMap::new();
    for chain in chains.iter().filter(|chain| is_handed_over(chain)) {
        let far = (chain.watcher.as_ref()).map(|watcher| {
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
        by_flow.entry(far).or_default().push(chain);
    }
    let call = async |chains: &[&Chain]| {
        let ids: Vec<&str> = chains.iter().map(|chain| chain.id.as_str()).collect();
        let command = far_flow(chains[chains.len() - 1])?.args([flag, &ids.join(",")]);
        Ok::<_, Error>(slurm.read(&command.limit(HAND_OVER_LIMIT)).await?)
    };
    let mut printed = String::new();
    for chains in by_flow
        .values()
        .flat_map(|chains| chains.chunks(CHAINS_PER_CALL))
    {
        match call(chains).await {
            // The release that carries older chains takes one id at a time.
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
