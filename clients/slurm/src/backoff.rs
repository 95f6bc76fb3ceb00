//! How long to wait between queries, so that polling does not overload a shared controller.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const SHORTEST: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(30);

/// Pauses that grow from 2 s to 30 s. [`crate::Slurm::backoff`] makes one.
#[derive(Debug)]
pub struct Backoff {
    longest: Duration,
    pauses: ExponentialBackoff,
    /// The largest share by which a pause is shortened at random, so that many clients do not all
    /// ask at the same moment. backon's own jitter lengthens a pause instead, and a pause beyond
    /// `longest` could let a lease run out.
    jitter: f64,
}

impl Backoff {
    pub(crate) fn new(jitter: f64) -> Self {
        Self {
            longest: LONGEST,
            pauses: pauses(LONGEST),
            jitter,
        }
    }

    /// Stops the pauses from growing beyond `longest`, which is kept between 2 s and 30 s.
    #[must_use]
    pub fn up_to(mut self, longest: Duration) -> Self {
        self.longest = longest.clamp(SHORTEST, LONGEST);
        self.reset();
        self
    }

    /// Starts again from the shortest pause. Call it when the state being polled has changed.
    pub fn reset(&mut self) {
        self.pauses = pauses(self.longest);
    }

    /// Sleeps for the next pause.
    pub async fn pause(&mut self) {
        let pause = self.pauses.next().unwrap_or(self.longest);
        tokio::time::sleep(pause.mul_f64(1.0 - self.jitter * fastrand::f64())).await;
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(0.1)
    }
}

fn pauses(longest: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(SHORTEST)
        .with_factor(1.25)
        .with_max_delay(longest)
        .without_max_times()
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_to_their_limit_and_start_again_after_a_reset() {
        async fn seconds(backoff: &mut Backoff) -> f64 {
            let began = tokio::time::Instant::now();
            backoff.pause().await;
            began.elapsed().as_secs_f64()
        }
        let mut backoff = Backoff::default().up_to(Duration::from_secs(3));
        for longest in [2.0, 2.5, 3.0, 3.0] {
            let pause = seconds(&mut backoff).await;
            assert!((0.9 * longest..longest + 0.01).contains(&pause), "{pause}");
        }
        backoff.reset();
        assert!(seconds(&mut backoff).await < 2.01);
    }
}
