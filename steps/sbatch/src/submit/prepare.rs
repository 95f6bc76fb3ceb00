//! All that `flow submit` does before it submits: it resolves the job, settles which code runs,
//! sizes it, checks that it could run, and claims a chain for it.

use flow_engine::text::{shell_line, some_of};
use flow_slurm_client::Options;

use super::context::{Console, Context};
use super::job_line::JobLine;
use super::session::Session;
use super::setup::Setup;
use super::{cluv, estimate, remote, repeat, upstream};
use crate::{Chain, Code, Error, Resolved, Sidecar, SubmitEnvironment, Watcher, Workplace};

/// The flags of `flow submit` that apply to one submission, and so are not settings.
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Choices<'a> {
    /// The job's part of the command line, as it was typed.
    pub words: &'a [String],
    /// The key to file the job's history under.
    pub key: Option<&'a str>,
    /// Further sbatch flags for the watcher job.
    pub watcher_flags: &'a [String],
    /// Whether to leave once the job is submitted.
    pub detach: bool,
    /// Whether only to say what would be submitted, without asking Slurm.
    pub dry_run: bool,
    /// Whether to submit a new job even if the same one was interrupted and has not ended.
    pub again: bool,
    /// Whether to commit the edits to tracked files first.
    pub autocommit: bool,
}

/// A job that is ready.
pub enum Prepared<'a> {
    /// The user only asked what would happen, so nothing is submitted or stored.
    Described {
        /// The chain that would be started.
        chain: Box<Chain>,
        /// When Slurm expects it to start, under `--test-only`.
        forecast: Option<String>,
    },
    /// The chain is claimed, and is to be followed.
    Claimed {
        /// A new chain, or an earlier one of the same command.
        session: Box<Session<'a>>,
        /// The watcher job to queue if the user leaves.
        watcher: Watcher,
    },
}

/// Gets a job ready. Whatever can be found wrong with it is found here, before it is submitted.
pub async fn prepare<'a>(
    line: JobLine,
    choices: &Choices<'_>,
    setup: &Setup,
    context: &Context<'a>,
) -> Result<Prepared<'a>, Error> {
    let slurm = &setup.slurm;
    setup.settings.estimate.tuning().map_err(Error::Invalid)?;
    let (resolved, place, code) = resolve_with_code(line, choices, setup, context.console).await?;
    let watcher = watcher(choices, setup, &place)?;
    let only_asking = choices.dry_run || resolved.job.has("test-only");
    let (job, policy) = (resolved.job.clone(), setup.settings.policy());
    let mut chain = Chain {
        environment: Some(place.environment()),
        code,
        ..Chain::new(Chain::fresh_id(), job, policy, None)
    };
    let needs_watcher = choices.detach && chain.policy.can_retry();

    let mut files = None;
    if !only_asking {
        files = repeat::untracked(slurm, &chain, &context.state_dir).await;
        if !choices.again
            && let Some(session) = repeat::take_up(&chain, &place, files.as_ref(), context).await?
        {
            if needs_watcher && session.chain.watcher.is_none() {
                remote::check_watcher(slurm, &session.chain, &watcher, context).await?;
            }
            let session = Box::new(session);
            return Ok(Prepared::Claimed { session, watcher });
        }
    }

    context.notes(chain.job.check_logs(slurm).await?);
    chain.progress.current.memory = estimate::first_request(setup, &resolved, context).await;
    chain.wait_for(&upstream::named_by(&chain, context).await)?;
    let mut forecast = None;
    if !choices.dry_run {
        if needs_watcher {
            remote::check_watcher(slurm, &chain, &watcher, context).await?;
        }
        forecast = Some(chain.test(slurm, &chain.sbatch()).await?);
    }
    if only_asking {
        let chain = Box::new(chain);
        return Ok(Prepared::Described { chain, forecast });
    }
    repeat::mention_others(slurm, &chain, context).await;
    let claim = context.ledger().claim(&chain.id)?;
    if let Some(files) = &files {
        claim.keep(Sidecar::Untracked, files)?;
    }
    if chain.policy.can_retry() && chain.job.host.is_none() {
        claim.keep(
            Sidecar::Environment,
            &SubmitEnvironment::lasting(&place.env),
        )?;
    }
    let session = Box::new(Session::new(claim, chain, context));
    Ok(Prepared::Claimed { session, watcher })
}

/// Resolves the job, and settles which code it runs.
async fn resolve_with_code(
    line: JobLine,
    choices: &Choices<'_>,
    setup: &Setup,
    console: &dyn Console,
) -> Result<(Resolved, Workplace, Option<Code>), Error> {
    let slurm = &setup.slurm;
    let (mut resolved, mut place) = setup.resolve(line.clone(), console).await?;
    let mut code = Code::read(slurm, &place).await?;
    if let Some(host) = slurm.host().filter(|_| setup.is_cluv) {
        cluv::compare_with_here(host, code.as_ref(), console).await?;
    }
    match code.as_ref().filter(|code| !code.edits.is_empty()) {
        Some(_) if choices.autocommit && (choices.dry_run || resolved.job.has("test-only")) => {}
        Some(edited) if choices.autocommit => {
            let command = shell_line(choices.words);
            let message = format!("Commit the edits for a job\n\nflow submit {command}");
            edited.commit_edits(slurm, &message).await?;
            console.note(&format!("committed {}", some_of(edited.edits.keys(), 10)));
            (resolved, place) = setup.resolve(line, console).await?;
            code = Code::read(slurm, &place).await?;
        }
        Some(edited) if setup.is_cluv => {
            let on_host = slurm.host().map(|host| format!(" on {host}"));
            let hint = "commit them, pass --autocommit";
            cluv::refuse_edits(edited, &on_host.unwrap_or_default(), hint)?;
        }
        _ => {}
    }
    if let Some(key) = choices.key {
        resolved.file_under(key)?;
    }
    if setup.settings.snapshot == Some(true) {
        let code = code.as_mut().ok_or_else(|| {
            let message = format!(
                "a snapshot holds the files that git tracks, and {} is in no git repository that has a commit",
                resolved.job.workdir().display()
            );
            Error::mistake(message, "commit the code there, or pass --no-snapshot")
        })?;
        for text in code.plan_snapshot(slurm, &resolved.job, &place).await? {
            console.note(&text);
        }
    }
    // Scripts written for cluv check out this commit.
    if let Some(code) = (code.as_ref()).filter(|code| setup.is_cluv || code.snapshot.is_some()) {
        let commit = code.exact_commit(slurm).await?;
        resolved.job.env.insert("GIT_COMMIT".to_owned(), commit);
    }
    Ok((resolved, place, code))
}

/// How to run the job's watcher, should it need one.
fn watcher(choices: &Choices<'_>, setup: &Setup, place: &Workplace) -> Result<Watcher, Error> {
    let flags = Options::parse(choices.watcher_flags)
        .map_err(|cause| Error::Invalid(format!("--watcher-flag: {cause}")))?;
    let settings = &setup.settings;
    let expand = |path: &Option<String>| path.as_deref().map(|path| place.expand(path));
    let this_program = (std::env::current_exe().ok()).filter(|_| setup.slurm.host().is_none());
    Ok(Watcher {
        flow: expand(&settings.remote_flow)
            .or(this_program.map(|path| path.display().to_string()))
            .unwrap_or_else(|| "flow".to_owned()),
        state_dir: expand(&settings.remote_state_dir),
        options: place
            .expand_options(&settings.watcher.options())
            .under(&flags),
    })
}
