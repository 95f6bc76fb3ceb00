//! Finds the jobs that runs have left in the user's queue, by the tokens in their comments.

use std::collections::BTreeMap;
use std::time::Duration;

use flow_cluster::{Answer, Heartbeats, LeftoverFinder, RunLeftovers, is_run_id};
use flow_engine::{Leftover, Problem};
use flow_slurm_client::{JobTag, QueuedJob, Slurm};
use futures::FutureExt;

use crate::problems::problem;

const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct JobFinder(pub(crate) Slurm);

/// The run that a word of a comment names, and the token that finds the job again.
///
/// An allocation carries `flow-RUN-N`. A job of `slurm.sbatch` carries a [`JobTag`] whose chain is
/// `RUN-STEP`. The jobs of `flow submit` name no run, because they are meant to outlast `flow`.
fn marked(word: &str) -> Option<(&str, &str)> {
    let token = JobTag::find(word).and_then(|tag| tag.chain);
    let (token, named) = match token {
        Some(chain) => (chain, chain),
        None => (word, word.strip_prefix("flow-")?),
    };
    let (run, _) = named.rsplit_once('-')?;
    is_run_id(run).then_some((run, token))
}

fn mark(job: &QueuedJob) -> Option<(&str, &str)> {
    job.comment.split_whitespace().rev().find_map(marked)
}

fn name(job: &QueuedJob) -> String {
    format!("Slurm job {}", job.id.job())
}

/// What changes while a run is alive: it rewrites the comment of one of its jobs, and may submit more.
fn heartbeats(jobs: &[QueuedJob]) -> Heartbeats {
    let heartbeat = |job: &QueuedJob| format!("{} {}", job.id.job(), job.comment);
    jobs.iter().map(heartbeat).collect()
}

impl JobFinder {
    /// The jobs that have not ended, by run.
    async fn by_run(&self) -> Result<BTreeMap<String, Vec<QueuedJob>>, Problem> {
        let queue = Slurm::retry(PATIENCE, || self.0.queue())
            .await
            .map_err(problem)?;
        let mut runs: BTreeMap<String, Vec<QueuedJob>> = BTreeMap::new();
        for job in queue.iter().filter(|job| !job.state.has_ended()) {
            if let Some((run, _)) = mark(job) {
                runs.entry(run.to_owned()).or_default().push(job.clone());
            }
        }
        Ok(runs)
    }
}

impl LeftoverFinder for JobFinder {
    fn place(&self) -> String {
        self.0
            .host()
            .map_or_else(|| "Slurm".to_owned(), |host| format!("Slurm on {host}"))
    }

    fn silence(&self) -> Duration {
        flow_slurm_client::SILENCE
    }

    fn find(&self) -> Answer<'_, Vec<RunLeftovers>> {
        let leftovers = |(run, jobs): (String, Vec<QueuedJob>)| {
            let mut things: Vec<String> = jobs.iter().map(name).collect();
            // Each task of an array has a row.
            things.sort_unstable();
            things.dedup();
            RunLeftovers {
                id: run,
                things,
                foreign: None,
                // A job ends when its run's lease does, so one that is still there has time left.
                leased: Some(
                    "its jobs are still there, and end by themselves when its lease is out"
                        .to_owned(),
                ),
                heartbeats: heartbeats(&jobs),
            }
        };
        async move { Ok(self.by_run().await?.into_iter().map(leftovers).collect()) }.boxed_local()
    }

    fn heartbeats<'a>(&'a self, runs: &'a [RunLeftovers]) -> Answer<'a, Vec<Heartbeats>> {
        async {
            let jobs = self.by_run().await?;
            let of = |run: &RunLeftovers| heartbeats(jobs.get(&run.id).map_or(&[], Vec::as_slice));
            Ok(runs.iter().map(of).collect())
        }
        .boxed_local()
    }

    fn remove<'a>(&'a self, run: &'a RunLeftovers) -> Answer<'a, Vec<Leftover>> {
        async {
            let jobs = self.by_run().await?.remove(&run.id).unwrap_or_default();
            let by_token: BTreeMap<&str, &QueuedJob> = jobs
                .iter()
                .filter_map(|job| Some((mark(job)?.1, job)))
                .collect();
            let mut left = Vec::new();
            for (token, job) in by_token {
                left.extend(
                    self.0
                        .cancel_by_token(token)
                        .await
                        .err()
                        .map(|error| Leftover {
                            what: name(job),
                            error: Some(error.to_string()),
                        }),
                );
            }
            Ok(left)
        }
        .boxed_local()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tokens_of_runs_are_taken() {
        let run = "20260102-030405-ab12";
        for (word, token) in [
            ("flow-RUN-2", Some("flow-RUN-2")),
            ("flow:v1:k:f:N1:RUN-0123456789.h3", Some("RUN-0123456789")),
            (
                "flow:v1:k::N1:RUN-0123456789.h0:w:a.sh",
                Some("RUN-0123456789"),
            ),
            ("flow:v1:k:f:N1:j-1a2b3c4d.h0", None),
            ("flow-RUN", None),
            ("flow-solver-2", None),
            ("after-flow-RUN-2", None),
        ] {
            let token = token.map(|token| token.replace("RUN", run));
            let word = word.replace("RUN", run);
            assert_eq!(
                marked(&word),
                token.as_deref().map(|token| (run, token)),
                "{word}"
            );
        }
    }
}
