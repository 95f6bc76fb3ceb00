//! Keeps an anchor alive by moving its deadline, and gives it up if its clock stops.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use flow_kube_client::{Address, Api, ApiError, Deletion, Kind, Object};
use jiff::Timestamp;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

/// The longest pause between renewals. They are also how `flow clean` tells, from any machine,
/// that a run lives, and it cannot wait for minutes.
pub(super) const HEARTBEAT_PERIOD: Duration = Duration::from_secs(4);

/// How long one renewal may take. On a dead connection it would use up a short lease.
const RENEWAL_DEADLINE: Duration = Duration::from_secs(8);

/// A run whose anchor goes unrenewed for this long is dead or cut off. One lost renewal fits in it.
pub(crate) const SILENCE: Duration = Duration::from_secs(20);

/// How long a queue may keep the anchor suspended, when it is new or after an eviction.
pub(super) const ADMISSION_PATIENCE: Duration = Duration::from_mins(1);

/// Whether an anchor has neither expired nor been deleted.
pub(crate) fn is_alive(anchor: &Object) -> bool {
    let failed = anchor.holds("Failed").or(anchor.holds("FailureTarget"));
    failed.is_none() && !anchor.is_terminating()
}

/// The time from which an anchor's deadline counts; `None` while its clock is not running. Each
/// admission by a queue starts the clock anew.
pub(crate) fn clock_start(anchor: &Object) -> Option<Timestamp> {
    let start = anchor["status"]["startTime"].as_str()?.parse().ok();
    start.filter(|_| anchor["spec"]["suspend"] != true)
}

/// How long an anchor's clock has run: its deadline counts from its start, not from the last renewal.
#[derive(Clone, Copy)]
pub(crate) struct Age {
    before: Duration,
    monotonic: Instant,
    wall: SystemTime,
}

impl Age {
    fn from_now(before: Duration) -> Self {
        Self {
            before,
            monotonic: Instant::now(),
            wall: SystemTime::now(),
        }
    }

    pub(super) fn zero() -> Self {
        Self::from_now(Duration::ZERO)
    }

    /// The age of an anchor that was still suspended at the look before this one.
    pub(super) fn just_admitted() -> Self {
        Self::from_now(HEARTBEAT_PERIOD)
    }

    /// The age of an anchor that an earlier process made, as far as our clock and the server's agree.
    pub(crate) fn of(anchor: &Object) -> Self {
        let since = |start| Timestamp::now().duration_since(start).try_into().ok();
        Self::from_now(clock_start(anchor).and_then(since).unwrap_or_default())
    }

    /// The monotonic clock stands still while a laptop sleeps, and the wall clock in a rehearsal.
    fn now(self) -> Duration {
        self.before
            + self
                .monotonic
                .elapsed()
                .max(self.wall.elapsed().unwrap_or_default())
    }
}

/// Lets the anchor live for `lease` from now, and gives it as it is then.
pub(crate) async fn extend(
    api: &Api,
    anchor: &Address,
    age: Age,
    lease: Duration,
) -> Result<Object, ApiError> {
    // Rounded up, because the server rounds the Job's start down.
    let deadline = (age.now() + lease).as_secs() + 1;
    let patch = json!({"spec": {"activeDeadlineSeconds": deadline}});
    api.patch(anchor, &patch).await
}

/// Renews an anchor until it is dropped.
pub(super) struct Lease {
    pub(super) address: Address,
    pub(super) uid: String,
    pub(super) age: Age,
    given_up: Arc<AtomicBool>,
    renewal: JoinHandle<()>,
}

impl Lease {
    pub(super) fn hold(
        api: &Api,
        anchor: &Object,
        age: Age,
        lease: Duration,
        period: Duration,
    ) -> Self {
        let given_up = Arc::default();
        let renewal = Renewal {
            // A retry would send a deadline that is stale by then.
            api: api.with_patience(Duration::ZERO),
            anchor: anchor.clone(),
            age,
            last_look: Age::zero(),
            stopped_at: None,
            given_up: Arc::clone(&given_up),
        };
        Self {
            address: Kind::JOB.of(anchor),
            uid: anchor.uid().to_owned(),
            age,
            given_up,
            renewal: tokio::spawn(renewal.run(lease, period)),
        }
    }

    /// Whether this process deleted the anchor, because a queue kept it suspended.
    pub(super) fn was_given_up(&self) -> bool {
        self.given_up.load(Ordering::Relaxed)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}

struct Renewal {
    api: Api,
    /// As the last renewal showed it.
    anchor: Object,
    age: Age,
    /// The time since that renewal was sent.
    last_look: Age,
    /// When its clock was first seen not to run.
    stopped_at: Option<Instant>,
    given_up: Arc<AtomicBool>,
}

impl Renewal {
    async fn run(mut self, lease: Duration, period: Duration) {
        let address = Kind::JOB.of(&self.anchor);
        let mut pause = period;
        loop {
            sleep(pause).await;
            let renewed = timeout(RENEWAL_DEADLINE, self.renew(&address, lease)).await;
            pause = match renewed.unwrap_or_else(|_| Err(ApiError::lost("no answer"))) {
                Ok(()) if self.stopped_at.is_some() => period.min(HEARTBEAT_PERIOD),
                Ok(()) => period,
                Err(error) if error.is(404) => return,
                Err(error) => {
                    tracing::warn!(%error, "cannot renew the lease of {address}");
                    (period / 3).max(error.retry_after.unwrap_or_default().min(period))
                }
            };
        }
    }

    async fn renew(&mut self, address: &Address, lease: Duration) -> Result<(), ApiError> {
        let look = Age::zero();
        let anchor = extend(&self.api, address, self.age, lease).await?;
        let start = clock_start(&anchor);
        // With its old age, an anchor that was admitted again would outlive `flow` by that much.
        if start.is_none() {
            self.age = look;
        } else if start != clock_start(&self.anchor) {
            self.age = self.last_look;
        }
        (self.anchor, self.last_look) = (anchor, look);
        if start.is_some() {
            self.stopped_at = None;
        } else if self.stopped_at.get_or_insert_with(Instant::now).elapsed() >= ADMISSION_PATIENCE {
            // Nothing would free the run's GPUs if `flow` were killed now.
            self.given_up.store(true, Ordering::Relaxed);
            let how = Deletion {
                uid: Some(self.anchor.uid()),
                ..Deletion::default()
            };
            self.api.delete(address, how).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use flow_kube_client::{Backend, Bytes, Call, Changes, Query, merge_patch};
    use futures::FutureExt;
    use futures::future::{BoxFuture, pending, ready};
    use serde_json::Value;

    use super::*;

    const LEASE: Duration = Duration::from_mins(10);

    /// A server that holds one Job, which is null once it is deleted.
    struct OneJob(Mutex<Value>);

    impl OneJob {
        fn patch(&self, patch: &Value) {
            merge_patch(&mut self.0.lock().unwrap(), patch);
        }

        fn deadline(&self) -> Option<u64> {
            self.0.lock().unwrap()["spec"]["activeDeadlineSeconds"].as_u64()
        }
    }

    impl Backend for OneJob {
        fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Result<Value, ApiError>> {
            let mut job = self.0.lock().unwrap();
            match call {
                _ if job.is_null() => return ready(Err(ApiError::refused(404, "gone"))).boxed(),
                Call::Patch(_, patch) => merge_patch(&mut job, patch),
                Call::Delete(..) => *job = Value::Null,
                _ => {}
            }
            ready(Ok(job.clone())).boxed()
        }

        fn watch<'a>(
            &'a self,
            _: &'a Query,
            _: &'a str,
        ) -> BoxFuture<'a, Result<Changes, ApiError>> {
            pending().boxed()
        }

        fn log<'a>(
            &'a self,
            _: &'a Address,
            _: &'a str,
            _: bool,
        ) -> BoxFuture<'a, Result<Bytes, ApiError>> {
            pending().boxed()
        }
    }

    /// A lease that has been held for an hour, on an anchor that Kueue has just evicted.
    async fn evicted() -> (Arc<OneJob>, Lease) {
        let anchor =
            json!({"metadata": {"name": "a"}, "status": {"startTime": "2026-01-02T03:00:00Z"}});
        let job = Arc::new(OneJob(Mutex::new(anchor.clone())));
        let lease = Lease::hold(
            &Api::new(job.clone()),
            &anchor.into(),
            Age::zero(),
            LEASE,
            HEARTBEAT_PERIOD,
        );
        sleep(Duration::from_hours(1)).await;
        assert!(job.deadline().unwrap() > 4190);
        job.patch(&json!({"spec": {"suspend": true}, "status": {"startTime": null}}));
        (job, lease)
    }

    #[tokio::test(start_paused = true)]
    async fn after_a_new_admission_the_deadline_counts_from_there() {
        for suspended_for in [0, 40] {
            let (job, lease) = evicted().await;
            sleep(Duration::from_secs(suspended_for)).await;
            job.patch(&json!({"spec": {"suspend": false}, "status": {"startTime": "2026-01-02T04:01:00Z"}}));
            sleep(Duration::from_secs(100)).await;
            let deadline = job.deadline().unwrap();
            assert!((696..=710).contains(&deadline), "{deadline}");
            assert!(!lease.was_given_up());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_anchor_that_stays_suspended_is_deleted() {
        let (job, lease) = evicted().await;
        sleep(ADMISSION_PATIENCE + 3 * HEARTBEAT_PERIOD).await;
        assert_eq!((job.deadline(), lease.was_given_up()), (None, true));
    }
}
