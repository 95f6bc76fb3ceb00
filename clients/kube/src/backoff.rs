//! How long to wait before a request is tried again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};

use crate::ApiError;
use crate::api::CALL_DEADLINE;

const SHORTEST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(4);

/// Pauses that double from 50 ms to 4 s, until a deadline.
///
/// If a try hangs until its own timeout, the deadline is moved back by that long, once. A hung try
/// lasts longer than many callers wait in all, so there would otherwise never be a second try.
#[derive(Debug)]
pub struct Backoff {
    pauses: ExponentialBackoff,
    deadline: Instant,
    /// When the latest try began. It is `None` once the deadline has been moved for a hung try.
    tried_at: Option<Instant>,
}

impl Backoff {
    /// Allows tries for `patience`, counted from now.
    pub fn new(patience: Duration) -> Self {
        let now = Instant::now();
        let pauses = ExponentialBuilder::new()
            .with_min_delay(SHORTEST)
            .with_max_delay(LONGEST)
            .without_max_times();
        Self {
            pauses: pauses.build(),
            deadline: now + patience,
            tried_at: Some(now),
        }
    }

    /// Pauses, unless the deadline has passed. Returns whether to try again.
    pub async fn wait(&mut self) -> bool {
        self.wait_at_least(Duration::ZERO).await
    }

    /// Pauses after an error, for at least as long as the server asked. Returns the error once the
    /// deadline has passed.
    pub async fn after(&mut self, error: ApiError) -> Result<(), ApiError> {
        tracing::debug!(%error, "the request failed");
        let asked = error.retry_after.unwrap_or_default();
        self.wait_at_least(asked).await.then_some(()).ok_or(error)
    }

    async fn wait_at_least(&mut self, shortest: Duration) -> bool {
        let now = Instant::now();
        if let Some(began) = self.tried_at.take_if(|began| now - *began >= CALL_DEADLINE) {
            self.deadline += now - began;
        }
        let left = self.deadline.saturating_duration_since(now);
        if left.is_zero() {
            return false;
        }
        let pause = self.pauses.next().unwrap_or(LONGEST);
        sleep(pause.max(shortest).min(left)).await;
        self.tried_at = self.tried_at.map(|_| Instant::now());
        true
    }
}
