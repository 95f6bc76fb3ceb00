//! `squeue`, which decides whether a job is alive, and `scancel`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::{DELIMITER, Error, JobId, Slurm, State};

/// Pending reasons that never clear by themselves.
const STUCK: [&str; 7] = [
    "DependencyNeverSatisfied",
    "JobHeldUser",
    "JobHeldAdmin",
    "BadConstraints",
    "PartitionTimeLimit",
    "PartitionNodeLimit",
    "launch failed requeued held",
];

/// How long a cancelled job may take to leave its nodes.
const CANCEL_PATIENCE: Duration = Duration::from_mins(2);

/// A job that the controller still knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueuedJob {
    /// Its id. Each task of an array has a row of its own.
    pub id: JobId,
    /// Its state.
    pub state: State,
    /// Its nodes as a host list; empty until it starts.
    pub nodes: String,
    /// Why it is pending; empty if Slurm gives no reason.
    pub reason: String,
    /// When it started or is expected to, in seconds since 1970.
    pub started: Option<i64>,
    /// What is left of its dependency, such as `afterok:12(unfulfilled)`; empty if nothing is.
    pub dependency: String,
    /// Its comment.
    pub comment: String,
}

impl QueuedJob {
    /// Whether it is pending for a reason that only a person can clear.
    pub fn is_stuck(&self) -> bool {
        self.state.word() == "PENDING" && STUCK.contains(&self.reason.as_str())
    }

    /// Whether its comment holds `token` as a whole word.
    pub fn carries(&self, token: &str) -> bool {
        carries(&self.comment, token)
    }
}

pub(crate) fn carries(text: &str, token: &str) -> bool {
    let apart = |c: Option<char>| !c.is_some_and(char::is_alphanumeric);
    !token.is_empty()
        && text.match_indices(token).any(|(at, _)| {
            apart(text[..at].chars().next_back()) && apart(text[at + token.len()..].chars().next())
        })
}

/// An answer of `squeue`, and when it was asked for.
pub(crate) struct Listing {
    asked: Instant,
    jobs: Result<Arc<[QueuedJob]>, Error>,
}

impl Slurm {
    /// All of the user's jobs now, ended ones too for as long as the controller remembers them.
    pub async fn queue(&self) -> Result<Arc<[QueuedJob]>, Error> {
        let format = ["%i", "%T", "%N", "%r", "%S", "%E", "%k"].join(&DELIMITER.to_string());
        // `--all` includes hidden partitions, whose jobs would otherwise seem to have ended.
        let squeue = self
            .query("squeue")
            .args(["--me", "--all", "-h", "-r", "-t", "all", "-o", &format]);
        Ok(parse(&self.read(&squeue).await?).into())
    }

    /// Like [`Self::queue`], but reuses an answer that a clone of this handle got after `seen`, and
    /// then moves `seen` up to that time. That way, waiting for many jobs costs about as much as
    /// waiting for one.
    pub async fn queue_after(&self, seen: &mut Instant) -> Result<Arc<[QueuedJob]>, Error> {
        let mut latest = self.listing.lock().await;
        let listing = match latest.take() {
            Some(listing) if listing.asked > *seen => listing,
            _ => Listing {
                asked: Instant::now(),
                jobs: self.queue().await,
            },
        };
        *seen = listing.asked;
        latest.insert(listing).jobs.clone()
    }

    /// Asks Slurm to end jobs. scancel also succeeds for a job that it does not know.
    pub async fn cancel(&self, jobs: &[u64]) -> Result<(), Error> {
        if jobs.is_empty() {
            return Ok(());
        }
        self.read(&self.query("scancel").args(jobs.iter().map(u64::to_string)))
            .await
            .map(drop)
    }

    /// Ends every job that carries `token`, and waits until squeue agrees. Gives their ids.
    pub async fn cancel_by_token(&self, token: &str) -> Result<Vec<u64>, Error> {
        self.cancel_by_tokens(&[token.to_owned()]).await
    }

    /// Like [`Self::cancel_by_token`], for the jobs that carry any of `tokens`.
    pub async fn cancel_by_tokens(&self, tokens: &[String]) -> Result<Vec<u64>, Error> {
        let started = Instant::now();
        let mut backoff = self.backoff();
        let mut cancelled = BTreeSet::new();
        loop {
            let queue = Self::retry(CANCEL_PATIENCE / 4, || self.queue()).await?;
            let live = queue.iter().filter(|job| {
                !job.state.has_ended() && tokens.iter().any(|token| job.carries(token))
            });
            let live = Vec::from_iter(live.map(|job| job.id.job()).collect::<BTreeSet<_>>());
            let Some(first) = live.first() else {
                return Ok(cancelled.into_iter().collect());
            };
            let answer = self.cancel(&live).await;
            if started.elapsed() > CANCEL_PATIENCE {
                answer?;
                let message = format!("job {first} is still in the queue");
                return Err(Error::Failed {
                    program: "scancel".into(),
                    message,
                });
            }
            // A job that had not started is gone at once, so the first look needs no pause.
            if live.iter().all(|job| cancelled.contains(job)) {
                backoff.pause().await;
            }
            cancelled.extend(live);
        }
    }
}

fn parse(text: &str) -> Vec<QueuedJob> {
    let mut jobs: Vec<QueuedJob> = Vec::new();
    for line in text.lines() {
        match line.splitn(7, DELIMITER).collect::<Vec<_>>()[..] {
            [id, state, nodes, reason, ref more @ .., comment]
                if let Some(id) = JobId::parse(id.trim()) =>
            {
                let unless = |text: &str, none: &str| {
                    if text == none {
                        String::new()
                    } else {
                        text.to_owned()
                    }
                };
                jobs.push(QueuedJob {
                    id,
                    state: State::parse(state),
                    nodes: nodes.to_owned(),
                    reason: unless(reason, "None"),
                    started: more.first().and_then(|time| time.parse().ok()),
                    dependency: unless(more.get(1).unwrap_or(&""), "(null)"),
                    comment: unless(comment, "(null)"),
                });
            }
            // A newline in a comment starts a line that is no row.
            _ => {
                if let Some(job) = jobs.last_mut() {
                    job.comment.extend(["\n", line]);
                }
            }
        }
    }
    jobs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_found_after_a_newline_in_the_comment() {
        let text = "CLUSTER: x\n7_1|PENDING||ReqNodeNotAvail, UnavailableNodes:n4|two\nlines t.1\n8|RUNNING|n1|None|t.10\n";
        let jobs = parse(&text.replace('|', "\x1f"));
        assert_eq!(
            jobs.iter()
                .map(|job| job.carries("t.1"))
                .collect::<Vec<_>>(),
            [true, false]
        );
        assert_eq!(jobs[0].reason, "ReqNodeNotAvail, UnavailableNodes:n4");
        assert_eq!(jobs[1].reason, "");
    }
}
