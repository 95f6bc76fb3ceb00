//! Runs one step in the allocation, and ends it if its workflow step is stopped.

use std::fmt;
use std::pin::pin;
use std::time::Duration;

use flow_engine::{Kept, Lifetime, Problem, Remover, StepContext};
use flow_slurm_client::{Backoff, Command, Error, Slurm, Stream};
use futures::future::{Either, select};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::allocation::PATIENCE;
use super::problem;
use super::srun::Srun;

/// Inherited variables that would resize the step, or send NCCL's evidence elsewhere.
const NOT_INHERITED: [&str; 11] = [
    "SLURM_JOB",
    "SLURM_N",
    "SLURM_MEM",
    "SLURM_CPU",
    "SLURM_GPU",
    "SLURM_TASKS",
    "SLURM_STEP",
    "SLURM_TRES",
    "SRUN_",
    "CUDA_VISIBLE_DEVICES",
    "NCCL_DEBUG",
];
/// Silence and the allocation's own limit end a step long before this.
const NO_LIMIT: Duration = Duration::from_hours(24 * 365);

/// The start of a command that runs a step in `allocation`.
pub(super) fn srun(allocation: u64) -> Command {
    let command = Command::new("srun").arg(format!("--jobid={allocation}"));
    NOT_INHERITED.into_iter().fold(command, Command::without)
}

/// What the journal holds of a step.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Step {
    /// The login node, unless it is this machine.
    ssh: Option<String>,
    job: u64,
    name: String,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "step {} of Slurm job {}", self.name, self.job)
    }
}

/// Ends steps. Killing srun, or the ssh in front of it, leaves the ranks on the GPUs.
pub(super) struct StepCanceller;

impl Remover for StepCanceller {
    const KIND: &'static str = "slurm.step";
    type Resource = Step;

    async fn remove(&self, step: &Step) -> Result<(), String> {
        let slurm = Slurm::at(step.ssh.as_deref());
        let mut backoff = Backoff::default();
        loop {
            let ids = Slurm::persist(PATIENCE, || step.ids(&slurm))
                .await
                .map_err(|error| error.to_string())?;
            if ids.is_empty() {
                return Ok(());
            }
            // The next look tells whether this worked.
            let _ = slurm
                .run(&slurm.query("scancel").arg("--signal=KILL").args(ids))
                .await;
            backoff.pause().await;
        }
    }

    /// Nobody would read its output any more.
    async fn keep(&self, _: &Step) -> Result<Kept, String> {
        Ok(Kept::No)
    }
}

/// How a step ended.
pub(super) enum End {
    Exited(i32),
    /// It printed nothing for too long, and is left to [`StepCanceller`].
    Silent,
}

impl Step {
    /// `index` tells it from the other steps that one workflow step starts.
    pub(super) fn new(
        slurm: &Slurm,
        job: u64,
        index: impl fmt::Display,
        context: &StepContext,
    ) -> Self {
        Self {
            ssh: slurm.host().map(str::to_owned),
            job,
            name: format!("flow-{}-{index}", context.identity().token()),
        }
    }

    async fn ids(&self, slurm: &Slurm) -> Result<Vec<String>, Error> {
        let job = self.job.to_string();
        let squeue = slurm
            .query("squeue")
            .args(["--all", "--steps", "-h", "-j", &job, "-o", "%i %j"]);
        let listing = match slurm.read(&squeue).await {
            Err(Error::Failed { message, .. }) if message.contains("Invalid job id") => {
                String::new()
            }
            listing => listing?,
        };
        let steps = listing
            .lines()
            .filter_map(|line| line.trim().split_once(' '));
        Ok(steps
            .filter(|(_, name)| *name == self.name)
            .map(|(id, _)| id.to_owned())
            .collect())
    }

    /// Ends it now, and lets a script remove its temporary files first.
    pub(super) async fn stop(&self, slurm: &Slurm) -> Result<(), Problem> {
        let ids = self.ids(slurm).await.unwrap_or_default();
        if !ids.is_empty() {
            // If this fails, the canceller's own signal follows.
            let _ = slurm
                .run(&slurm.query("scancel").arg("--signal=TERM").args(ids))
                .await;
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        StepCanceller
            .remove(self)
            .await
            .map_err(|why| Problem::error("slurm_unreachable", why))
    }

    /// Runs `srun`, handing each line to `sink`, until it ends or is silent for `stall`.
    pub(super) async fn run(
        &self,
        slurm: &Slurm,
        srun: Srun,
        stall: Duration,
        context: &StepContext,
        mut sink: impl FnMut(Stream, &str) + Send,
    ) -> Result<End, Problem> {
        let mut command = self::srun(self.job)
            .arg(format!("--job-name={}", self.name))
            .args(srun.flags)
            .args(srun.command)
            .limit(NO_LIMIT);
        command.env.extend(srun.env);
        command.stdin = srun.input;

        let owned = context.own::<StepCanceller>(self, Lifetime::Step)?;
        context.count_tasks(1);
        let printed = Notify::new();
        let mut sink = |stream, line: &str| {
            printed.notify_one();
            sink(stream, line);
        };
        let silence = async {
            while tokio::time::timeout(stall, printed.notified())
                .await
                .is_ok()
            {}
        };
        let running = pin!(slurm.stream(&command, &mut sink));
        let code = match select(running, pin!(silence)).await {
            Either::Left((code, _)) => code.map_err(problem)?,
            Either::Right(_) => return Ok(End::Silent),
        };
        // After any other code, srun itself may have died and left ranks behind.
        if code == 0 {
            context.disown(owned);
        }
        Ok(End::Exited(code))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_journal_record_of_a_step_opens() {
        let step: Step =
            serde_json::from_str(r#"{"ssh":null,"job":12,"name":"flow-0123456789-0"}"#).unwrap();
        assert_eq!(StepCanceller::KIND, "slurm.step");
        assert_eq!(step.to_string(), "step flow-0123456789-0 of Slurm job 12");
    }
}
