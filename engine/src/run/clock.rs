//! The time that counts against a timeout, and real time inside a rehearsal.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// A stopwatch for a step's timeout. It runs while any action inside the step works, and pauses
/// while all of them wait.
pub(super) struct Meter {
    outer: Option<Arc<Meter>>,
    working: watch::Sender<isize>,
}

/// While this guard lives, the step is waiting in a queue, and that time does not count towards the
/// timeouts around it.
#[must_use = "the time counts again when this is dropped"]
pub struct Queued(#[expect(dead_code, reason = "acts when dropped")] Shift);

/// Changes the number of working actions until it is dropped.
pub(super) struct Shift(Option<Arc<Meter>>, isize);

impl Meter {
    pub(super) fn new(outer: Option<&Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            outer: outer.cloned(),
            working: watch::Sender::new(0),
        })
    }

    pub(super) fn working(meter: Option<&Arc<Self>>) -> Shift {
        Shift::new(meter, 1)
    }

    pub(super) fn queued(meter: Option<&Arc<Self>>) -> Queued {
        Queued(Shift::new(meter, -1))
    }

    /// Ends once the meter has run for `limit`.
    pub(super) async fn reaches(&self, limit: Duration) {
        let mut working = self.working.subscribe();
        let mut left = limit;
        // The sender is in `self`, so these waits end only by their conditions.
        while working.wait_for(|count| *count > 0).await.is_ok() {
            let since = Instant::now();
            if tokio::time::timeout(left, working.wait_for(|count| *count <= 0))
                .await
                .is_err()
            {
                return;
            }
            left = left.saturating_sub(since.elapsed());
        }
    }
}

impl Shift {
    fn new(meter: Option<&Arc<Meter>>, by: isize) -> Self {
        let shift = Self(meter.cloned(), by);
        shift.apply(by);
        shift
    }

    fn apply(&self, by: isize) {
        for meter in std::iter::successors(self.0.as_ref(), |meter| meter.outer.as_ref()) {
            meter.working.send_modify(|count| *count += by);
        }
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        self.apply(-self.1);
    }
}

/// A rehearsal's clock skips to the next timer whenever no task can run. That would time out a real
/// command or thread at once, so the pacer slows the clock to real time while one is working.
#[derive(Default)]
pub(super) struct Pacer(Arc<watch::Sender<usize>>);

/// While this lives, a rehearsal's clock runs at the speed of the real one.
#[must_use = "the clock leaps again when this is dropped"]
pub struct RealTime(Arc<watch::Sender<usize>>);

impl Pacer {
    const TICK: Duration = Duration::from_millis(2);

    pub(super) fn real_time(&self) -> RealTime {
        self.0.send_modify(|count| *count += 1);
        RealTime(Arc::clone(&self.0))
    }

    /// Runs `work` on a paused clock.
    pub(super) async fn beside<T>(&self, work: impl Future<Output = T>) -> T {
        let mut wanted = self.0.subscribe();
        let pace = async {
            while wanted.wait_for(|count| *count > 0).await.is_ok() {
                let since = std::time::Instant::now();
                // tokio does not skip ahead while a blocking task runs.
                let _ = tokio::task::spawn_blocking(|| std::thread::sleep(Self::TICK)).await;
                tokio::time::advance(since.elapsed()).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            done = work => done,
            never = pace => never,
        }
    }
}

impl Drop for RealTime {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
