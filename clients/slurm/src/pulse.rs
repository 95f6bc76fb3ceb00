//! Lets other machines see that a run's `flow` is still alive. It counts up a number in a job's
//! comment.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::{Error, Slurm};

const PERIOD: Duration = Duration::from_secs(15);

/// A run whose comments stay the same for this long has missed two pulses.
pub const SILENCE: Duration = Duration::from_secs(40);

const COUNTER: &str = " flow-pulse=";

fn counted_on(comment: &str) -> String {
    let counted = comment
        .rsplit_once(COUNTER)
        .and_then(|(before, count)| Some((before, count.parse::<u32>().ok()?)));
    let (before, count) = counted.unwrap_or((comment, 0));
    format!("{before}{COUNTER}{}", count.wrapping_add(1))
}

impl Slurm {
    /// Counts up the number in one of the jobs of `run`, until this future is dropped. If several
    /// clones of this handle call it, only one of them counts at a time.
    pub async fn pulse(&self, run: &str) -> Infallible {
        let mut next = self.next_pulse.lock().await;
        loop {
            sleep_until(*next.get_or_insert_with(|| Instant::now() + PERIOD)).await;
            if let Ok(Err(error)) = tokio::time::timeout(PERIOD, self.beat(run)).await {
                tracing::debug!(%error, "cannot show that the run lives");
            }
            *next = None;
        }
    }

    async fn beat(&self, run: &str) -> Result<(), Error> {
        let queue = self.queue().await?;
        // Slurm refuses to update a job that is completing.
        let open = queue.iter().filter(|job| {
            job.carries(run) && ["PENDING", "RUNNING", "SUSPENDED"].contains(&job.state.word())
        });
        let Some(job) = open.min_by_key(|job| job.id.job()) else {
            return Ok(());
        };
        let update = self.query("scontrol").args([
            "update".to_owned(),
            format!("JobId={}", job.id.job()),
            format!("Comment={}", counted_on(&job.comment)),
        ]);
        self.read(&update).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_follows_the_comment_and_replaces_only_itself() {
        assert_eq!(counted_on("mine t-1"), "mine t-1 flow-pulse=1");
        assert_eq!(
            counted_on("mine t-1 flow-pulse=9"),
            "mine t-1 flow-pulse=10"
        );
        assert_eq!(
            counted_on("a flow-pulse=1 t-1"),
            "a flow-pulse=1 t-1 flow-pulse=1"
        );
    }
}
