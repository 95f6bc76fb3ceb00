//! Submitting a job exactly once.
//!
//! sbatch can fail after the controller took the job, and Slurm has no idempotency key. So a job
//! is submitted held, with a token in its comment, and the caller goes through these steps:
//!
//! 1. write a fresh token down;
//! 2. [`Slurm::test_only`], because a held job skips the size check;
//! 3. [`Slurm::submit_held`];
//! 4. write the id down;
//! 5. [`Slurm::release`].
//!
//! Only the job whose id was written down is ever released. A duplicate, called a twin here, stays
//! held and uses no resources.

use std::time::Duration;

use tokio::time::Instant;

use crate::queue::carries;
use crate::{Command, Error, QueuedJob, Slurm};

/// How long a controller or a connection may stay silent before a submission is given up.
const PATIENCE: Duration = Duration::from_mins(5);

/// `--test-only` fails with these, although sbatch would take the job and let it wait.
const ONLY_WAITS: [&str; 3] = [
    "required node not available",
    "nodes are busy",
    "partition not available",
];

/// Variables that tell a client where its cluster is, and say nothing about the job it runs in.
const CLIENT_VARIABLES: [&str; 4] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SLURM_JWT",
];

/// What a job runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Script {
    /// A file on the cluster.
    Path(String),
    /// The script's text, sent on standard input.
    Text(String),
    /// The flags hold `--wrap`.
    #[default]
    Wrapped,
}

/// A job to submit.
#[derive(Clone, Debug, Default)]
pub struct Sbatch {
    /// sbatch's flags. Give every resource here: inherited `SBATCH_*` variables are dropped.
    pub flags: Vec<String>,
    /// What it runs.
    pub script: Script,
    /// The script's arguments.
    pub args: Vec<String>,
    /// Variables for sbatch, and so for the job.
    pub env: Vec<(String, String)>,
    /// The folder to submit from.
    pub dir: Option<String>,
    /// The user's own comment, which is kept before the token.
    pub comment: Option<String>,
    /// A word that no other job has. It is how the job is found when sbatch gives no answer.
    pub token: String,
}

/// Whether this token may have been submitted already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tried {
    /// The token is fresh.
    Never,
    /// An earlier process wrote the token down this long ago, and no id.
    Perhaps(Duration),
}

impl Slurm {
    /// Asks whether the job could ever run, and submits nothing. Gives Slurm's forecast.
    /// A job whose nodes are only drained or down for now is refused too.
    pub async fn test_only(&self, job: &Sbatch) -> Result<String, Error> {
        let command = self.sbatch(job, &["--test-only"]);
        Self::retry(PATIENCE / 5, || async {
            let output = self.run(&command).await?;
            let message = output.complaint();
            if output.code == 0
                || ONLY_WAITS
                    .iter()
                    .any(|sign| message.to_lowercase().contains(sign))
            {
                return Ok(message);
            }
            Err(refusal_unless_transient(Error::Failed {
                program: "sbatch".into(),
                message,
            }))
        })
        .await
    }

    /// Submits the job held, or finds the one that an unanswered call left, and gives its id.
    ///
    /// [`Error::Refused`] proves that no job exists. After any other error one may: call again
    /// with [`Tried::Perhaps`], or end it with [`Self::cancel_by_token`].
    pub async fn submit_held(&self, job: &Sbatch, tried: Tried) -> Result<u64, Error> {
        let started = Instant::now();
        let age = match tried {
            Tried::Never => Duration::ZERO,
            Tried::Perhaps(age) => age,
        };
        let find = || Self::retry(PATIENCE, || self.find(&job.token, age + started.elapsed()));
        if tried != Tried::Never
            && let Some(id) = find().await?
        {
            return Ok(id);
        }
        let command = self.sbatch(job, &["--parsable", "--hold"]);
        let mut backoff = self.backoff();
        loop {
            let error = match self.read(&command).await {
                Ok(stdout) if let Some(id) = printed_id(&stdout) => return Ok(id),
                Ok(_) => Error::Failed {
                    program: "sbatch".into(),
                    message: "it printed no job id".into(),
                },
                Err(error @ Error::CannotStart { .. }) => return Err(error),
                Err(error) => error,
            };
            tracing::debug!(%error, "looking for the job");
            backoff.pause().await;
            if let Some(id) = find().await? {
                return Ok(id);
            }
            if !error.is_transient() || started.elapsed() > PATIENCE {
                return Err(refusal_unless_transient(error));
            }
        }
    }

    /// Lets a held job run. Repeating it is harmless, even after the job has ended.
    pub async fn release(&self, job: u64) -> Result<(), Error> {
        let command = self.query("scontrol").args(["release", &job.to_string()]);
        let Err(error) = Self::retry(PATIENCE, || self.read(&command)).await else {
            return Ok(());
        };
        let held = |queued: &QueuedJob| {
            queued.id.job() == job
                && queued.state.word() == "PENDING"
                && queued.reason == "JobHeldUser"
        };
        if self.queue().await?.iter().any(held) {
            Err(error)
        } else {
            Ok(())
        }
    }

    /// Cancels held jobs in `queue` that carry `token` and are not `job`. An sbatch that was
    /// given up on can reach the controller late.
    pub async fn cancel_twins(
        &self,
        queue: &[QueuedJob],
        token: &str,
        job: u64,
    ) -> Result<(), Error> {
        let is_twin = |other: &&QueuedJob| {
            other.id.job() != job && other.state.word() == "PENDING" && other.carries(token)
        };
        let mut twins: Vec<u64> = queue
            .iter()
            .filter(is_twin)
            .map(|twin| twin.id.job())
            .collect();
        twins.dedup();
        self.cancel(&twins).await
    }

    /// The first job that carries `token`, among those submitted in the last `age`.
    async fn find(&self, token: &str, age: Duration) -> Result<Option<u64>, Error> {
        let queued = self
            .queue()
            .await?
            .iter()
            .filter(|job| job.carries(token))
            .map(|job| job.id.job())
            .min();
        if queued.is_some() {
            return Ok(queued);
        }
        // A held job leaves the queue only by being cancelled. So if accounting cannot be asked,
        // submitting again still runs nothing twice.
        let accounted = self.labels(age).await.unwrap_or_default();
        Ok(accounted
            .iter()
            .filter(|job| carries(&job.label, token))
            .map(|job| job.id.job())
            .min())
    }

    fn sbatch(&self, job: &Sbatch, mode: &[&str]) -> Command {
        let comment = match &job.comment {
            Some(own) => format!("--comment={own} {}", job.token),
            None => format!("--comment={}", job.token),
        };
        let mut command = Command::new("sbatch")
            .args(mode.iter().copied())
            .args(&job.flags)
            .arg(comment)
            .without("SBATCH_");
        if self.host().is_none() && std::env::var_os("SLURM_JOB_ID").is_some() {
            command = outside_this_job(command);
        }
        command.env.extend(job.env.iter().cloned());
        command.dir.clone_from(&job.dir);
        match &job.script {
            Script::Path(path) => command.arg(path).args(&job.args),
            Script::Text(text) if job.args.is_empty() => command.stdin(text),
            // sbatch takes arguments only after a file name.
            Script::Text(text) => command.stdin(text).arg("/dev/stdin").args(&job.args),
            Script::Wrapped => command,
        }
    }
}

/// Keeps the job that we run in from leaking into the one we submit: an inherited
/// `SLURM_MEM_PER_NODE` makes srun fail in a job that asks for `--mem-per-cpu`.
fn outside_this_job(command: Command) -> Command {
    let command = command
        .without("SLURM_")
        .without("SLURMD_")
        .without("CUDA_VISIBLE_DEVICES");
    CLIENT_VARIABLES
        .iter()
        .fold(command, |command, name| match std::env::var(name) {
            Ok(value) => command.env(*name, value),
            Err(_) => command,
        })
}

fn refusal_unless_transient(error: Error) -> Error {
    match error {
        Error::Failed { message, .. } if !error.is_transient() => {
            Error::Refused(message.replace("sbatch: error: ", ""))
        }
        _ => error,
    }
}

/// The last line that is `123` or `123;cluster`. Sites print banners around it.
fn printed_id(stdout: &str) -> Option<u64> {
    stdout.lines().rev().find_map(|line| {
        let (id, cluster) = line.trim().split_once(';').unwrap_or((line.trim(), ""));
        id.parse()
            .ok()
            .filter(|_| !cluster.contains(char::is_whitespace))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_picked_from_among_banners() {
        for (stdout, want) in [
            ("Welcome to hall 2\n90\n", Some(90)),
            ("2024\n25;west\nQuota: 80%\n", Some(25)),
            ("3; see the wiki\n", None),
            ("", None),
        ] {
            assert_eq!(printed_id(stdout), want, "{stdout:?}");
        }
    }
}
