//! How long to wait between questions to a shared controller.

use std::time::Duration;

const FIRST: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(30);

/// Pauses that grow from 2 s to 30 s, with jitter so that many clients do not ask in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::up_to(LONGEST)
    }
}

impl Backoff {
    /// Pauses that stop growing at `longest`, or at 30 s if that is less.
    pub fn up_to(longest: Duration) -> Self {
        Self {
            next: FIRST,
            longest: longest.clamp(FIRST, LONGEST),
        }
    }

    /// Starts again from the shortest pause, because something changed.
    pub fn reset(&mut self) {
        self.next = FIRST;
    }

    /// Sleeps for the next pause.
    pub async fn pause(&mut self) {
        let pause = self.next.mul_f64(0.9 + 0.1 * fastrand::f64());
        self.next = self.next.mul_f64(1.25).min(self.longest);
        tokio::time::sleep(pause).await;
    }
}
