//! `flow submit`.

use std::path::Path;

use flow_engine::text::{printable, shell_line, some_of};
use flow_engine::{Diagnostic, Exit};
use flow_sbatch::{
    Chain, Code, EstimateSettings, History, Ledger, Memory, Options, Resolved, Rules, Settings,
    Sidecar, SubmitEnvironment, Watcher, Workplace,
};
use serde_json::json;

use super::arguments::{JobLine, own_flag};
use super::catch_up::catch_up;
use super::session::Session;
use super::setup::{ClusterArgs, Setup, note};
use super::{cluv, remote, repeat};
use crate::failure::Failure;
use crate::global::{Global, say};

#[derive(Debug, clap::Args)]
#[command(
    override_usage = "flow submit [OPTIONS] [SBATCH FLAGS] SCRIPT [ARGS]...",
    after_help = "Every flag that sbatch has goes to sbatch, -o and -n too; flow's own are long ones only.\n\
                  Whatever follows the script is the script's.\n\n\
                  Example:  flow submit --on-oom 'bump_mem(2x, max=16G)' -p gpu train.sh --epochs 3"
)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// What to do after running out of memory, such as 'bump_mem(2x, max=16G)'. May be repeated
    #[arg(long, value_name = "RULE")]
    on_oom: Vec<String>,
    /// What to do after running out of time, such as 'bump_time(2x, max=12:00:00)'
    #[arg(long, value_name = "RULE")]
    on_timeout: Vec<String>,
    /// What to do after a node failed: exclude_node
    #[arg(long, value_name = "RULE")]
    on_node_fail: Vec<String>,
    /// The most resubmissions [default: 5]
    #[arg(long, value_name = "N")]
    max_hops: Option<u32>,
    /// Ask for the memory that earlier runs suggest, unless --mem is given
    #[arg(long, overrides_with = "no_estimate")]
    estimate: bool,
    /// Do not, whatever the settings say
    #[arg(long)]
    no_estimate: bool,
    /// Keep the job's history under this name, with every other job of that key
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Run every hop from a copy of the tracked files as they are now
    #[arg(long, overrides_with = "no_snapshot")]
    snapshot: bool,
    /// Do not, whatever the settings say
    #[arg(long)]
    no_snapshot: bool,
    /// Return once the job is submitted, and leave the rules to a watcher job on the cluster
    #[arg(long)]
    detach: bool,
    /// The flow that the watcher runs [default: this one, or `flow` over ssh]
    #[arg(long, value_name = "PATH")]
    remote_flow: Option<String>,
    /// An sbatch flag for the watcher job, such as --partition=cpu. May be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    watcher_flag: Vec<String>,
    /// The folder to submit from under --ssh [default: the home folder]
    #[arg(long, value_name = "DIR")]
    remote_dir: Option<String>,
    /// Print the sbatch command, and submit nothing. sbatch's --test-only also asks Slurm
    #[arg(long)]
    dry_run: bool,
    /// Submit a new job even if the same one was interrupted or cut off, and has not ended
    #[arg(long)]
    again: bool,
    /// Commit the edits to tracked files first, as cluv's flag of that name does
    #[arg(long)]
    autocommit: bool,
    #[command(flatten)]
    internal: remote::Calls,
    /// sbatch's flags, the script and its arguments
    #[arg(last = true, hide = true)]
    words: Vec<String>,
}

impl Args {
    fn settings(&self) -> Result<Settings, Diagnostic> {
        fn rules<R: std::str::FromStr<Err = String>>(
            flag: &str,
            texts: &[String],
        ) -> Result<Option<Rules<R>>, Diagnostic> {
            let rules = (!texts.is_empty()).then(|| Rules::parse(texts)).transpose();
            rules.map_err(|cause| Diagnostic::new(format!("{flag}: {cause}")))
        }
        let enabled = (self.estimate || self.no_estimate).then_some(self.estimate);
        Ok(Settings {
            on_oom: rules("--on-oom", &self.on_oom)?,
            on_timeout: rules("--on-timeout", &self.on_timeout)?,
            on_node_fail: rules("--on-node-fail", &self.on_node_fail)?,
            max_hops: self.max_hops,
            estimate: EstimateSettings {
                enabled,
                ..EstimateSettings::default()
            },
            snapshot: (self.snapshot || self.no_snapshot).then_some(self.snapshot),
            remote_flow: self.remote_flow.clone(),
            remote_dir: self.remote_dir.clone(),
            ..Settings::default()
        })
    }

    fn watcher(&self, setup: &Setup, place: &Workplace) -> Result<Watcher, Diagnostic> {
        let mut flags = Options::default();
        let mut words = self.watcher_flag.iter().cloned();
        while let Some(word) = words.next() {
            if !flags.take(&word, &mut words).map_err(Diagnostic::new)? {
                return Err(Diagnostic::new(format!(
                    "--watcher-flag: `{word}` is not a flag of sbatch"
                )));
            }
        }
        let settings = &setup.settings;
        let this_one = || {
            std::env::current_exe()
                .ok()
                .filter(|_| setup.slurm.host().is_none())
                .map(|path| path.display().to_string())
        };
        Ok(Watcher {
            flow: settings
                .remote_flow
                .as_deref()
                .map(|flow| place.expand(flow))
                .or_else(this_one)
                .unwrap_or_else(|| "flow".to_owned()),
            state_dir: settings
                .remote_state_dir
                .as_deref()
                .map(|dir| place.expand(dir)),
            options: settings.watcher.options().expanded(place).under(&flags),
        })
    }
}

pub(super) async fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    if let Some(exit) = args.internal.answer(global).await? {
        return Ok(exit);
    }
    let line = JobLine::parse(&args.words)?;
    if let Some(flag) = line
        .args
        .iter()
        .find_map(|word| own_flag(word))
        .filter(|_| !line.is_after_dashes)
    {
        note(&format!(
            "{flag} follows the script, so it is the script's; put it before the script if it is meant for flow"
        ));
    }
    let setup = Setup::load(&args.cluster, line.flags.get("clusters"), args.settings()?)?;
    setup.settings.estimate.tuning().map_err(Diagnostic::new)?;
    let state_dir = global.state_dir()?;
    let (resolved, place, code) = settle(args, &setup, line).await?;
    let watcher = args.watcher(&setup, &place)?;
    let only_asking = args.dry_run || resolved.job.has("test-only");
    let (job, policy) = (resolved.job.clone(), setup.settings.policy());
    let mut chain = Chain {
        circumstances: Some(place.circumstances()),
        code,
        ..Chain::new(Chain::fresh_id(), job, policy, None)
    };
    let needs_watcher = args.detach && chain.policy.can_retry();

    let mut files = None;
    if !only_asking {
        files = repeat::untracked(&setup.slurm, &chain, &state_dir).await;
        if !args.again
            && let Some(session) = repeat::take_up(&chain, &place, files.as_ref(), global).await?
        {
            if needs_watcher && session.chain.watcher.is_none() {
                remote::check(&setup.slurm, &session.chain, &watcher, &state_dir).await?;
            }
            return session.go_on(args.detach, Some(watcher)).await;
        }
    }

    if let Some(text) = chain.job.check_logs(&setup.slurm).await? {
        note(&text);
    }
    chain.progress.current.memory = memory(&setup, &resolved, &state_dir).await?;
    chain.wait_for(&upstream(&chain, &state_dir).await)?;
    if args.dry_run {
        return describe(&chain, None, global);
    }
    if needs_watcher {
        remote::check(&setup.slurm, &chain, &watcher, &state_dir).await?;
    }
    let forecast = chain
        .test(&setup.slurm, &chain.sbatch())
        .await
        .map_err(flow_sbatch::Error::from)?;
    if only_asking {
        return describe(&chain, Some(&forecast), global);
    }
    let ledger = Ledger::of(&state_dir);
    repeat::mention_others(&setup.slurm, &chain, &ledger).await;
    let claim = ledger.claim(&chain.id)?;
    if let Some(files) = &files {
        claim.keep(Sidecar::Untracked, files)?;
    }
    if chain.policy.can_retry() && chain.job.host.is_none() {
        claim.keep(
            Sidecar::Environment,
            &SubmitEnvironment::lasting(&place.env),
        )?;
    }
    Session::new(claim, chain, global)?
        .go_on(args.detach, Some(watcher))
        .await
}

/// Resolves the job, and settles which code it runs.
async fn settle(
    args: &Args,
    setup: &Setup,
    line: JobLine,
) -> Result<(Resolved, Workplace, Option<Code>), Failure> {
    let slurm = &setup.slurm;
    let (mut resolved, mut place) = setup.resolve(line.clone()).await?;
    let mut code = Code::read(slurm, &place).await?;
    if let Some(host) = slurm.host().filter(|_| setup.is_cluv) {
        cluv::compare_with_here(host, code.as_ref()).await?;
    }
    match code.as_ref().filter(|code| !code.edits.is_empty()) {
        Some(_) if args.autocommit && (args.dry_run || resolved.job.has("test-only")) => {}
        Some(edited) if args.autocommit => {
            let message = format!(
                "Commit the edits for a job\n\nflow submit {}",
                shell_line(&args.words)
            );
            edited.commit_edits(slurm, &message).await?;
            note(&format!("committed {}", some_of(edited.edits.keys(), 10)));
            (resolved, place) = setup.resolve(line).await?;
            code = Code::read(slurm, &place).await?;
        }
        Some(edited) if setup.is_cluv => {
            let on_host = slurm.host().map(|host| format!(" on {host}"));
            cluv::refuse_edits(
                edited,
                &on_host.unwrap_or_default(),
                "commit them, pass --autocommit",
            )?;
        }
        _ => {}
    }
    if let Some(key) = &args.key {
        resolved.file_under(key)?;
    }
    if setup.settings.snapshot == Some(true) {
        let code = code.as_mut().ok_or_else(|| {
            Diagnostic::new(format!(
                "a snapshot holds the files that git tracks, and {} is in no git repository that has a commit",
                resolved.job.workdir().display()
            ))
            .with_hint("commit the code there, or pass --no-snapshot")
        })?;
        for text in code.plan_snapshot(slurm, &resolved.job, &place).await? {
            note(&text);
        }
    }
    // Scripts written for cluv check out this commit.
    if let Some(code) = code
        .as_ref()
        .filter(|code| setup.is_cluv || code.snapshot.is_some())
    {
        let commit = code.exact_commit(slurm).await?;
        resolved.job.env.insert("GIT_COMMIT".to_owned(), commit);
    }
    Ok((resolved, place, code))
}

/// The chains that the job's dependency names, as they are now.
async fn upstream(chain: &Chain, state_dir: &Path) -> Vec<Chain> {
    let names = chain.depends_on();
    if names.is_empty() {
        return Vec::new();
    }
    let is_named = |other: &Chain| {
        let jobs = other.hops().filter_map(|hop| hop.job);
        names.contains(&other.id) || jobs.into_iter().any(|job| names.contains(&job.to_string()))
    };
    let mut others = Ledger::of(state_dir).all();
    // A watcher on the far side of ssh may have submitted the job that is named.
    others.retain(|other| {
        other.job.cluster == chain.job.cluster && (is_named(other) || remote::is_handed_over(other))
    });
    let seen = catch_up(others, state_dir, flow_sbatch::Occasion::Listing).await;
    // Slurm reuses ids, so the newest chain comes first.
    seen.into_iter()
        .rev()
        .map(|seen| seen.chain)
        .filter(is_named)
        .collect()
}

async fn memory(
    setup: &Setup,
    resolved: &Resolved,
    state_dir: &Path,
) -> Result<Option<Memory>, Failure> {
    if setup.settings.estimate.enabled != Some(true) || resolved.memory_is_fixed {
        return Ok(resolved.job.memory);
    }
    let history = History::of(state_dir, &resolved.job.cluster);
    match super::estimate::size(setup, resolved, &history).await {
        Ok(sizing) => {
            say(&format!("memory: {}", printable(&sizing.explain())));
            Ok(sizing.request)
        }
        // A damaged history is no reason to keep a job from running.
        Err(error) => {
            note(&format!("no estimate is used: {error}"));
            Ok(resolved.job.memory)
        }
    }
}

fn describe(chain: &Chain, forecast: Option<&str>, global: &Global) -> Result<Exit, Failure> {
    let (job, sbatch) = (&chain.job, chain.sbatch());
    let script = job
        .path
        .clone()
        .or_else(|| job.text.as_ref().map(|_| "/dev/stdin".to_owned()));
    let command: Vec<String> = ["sbatch".to_owned()]
        .into_iter()
        .chain(sbatch.flags)
        .chain(script)
        .chain(sbatch.args)
        .collect();
    let json = json!({
        "command": command, "dir": job.dir, "env": job.env, "key": job.identity.key, "policy": chain.policy, "forecast": forecast,
    });
    global.emit(&json, || {
        let lines = [shell_line(&command), format!("in {}", job.dir)]
            .into_iter()
            .chain(chain.policy.explain());
        lines
            .chain(forecast.map(str::to_owned))
            .map(|line| printable(&line).into_owned() + "\n")
            .collect()
    })?;
    Ok(Exit::Success)
}
