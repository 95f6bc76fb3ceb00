//! Stores a container's whole log, through cut connections and rotations.

use std::time::Duration;

use flow_engine::{Evidence, Problem};
use flow_kube_client::{Address, Api, ApiError, Backoff};
use futures::StreamExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::failed_to;
use super::log_merge::{LogMerger, MergeError};

/// How long a log may stay unreadable.
const PATIENCE: Duration = Duration::from_secs(45);

/// A stream that is silent for this long may be dead, and is opened again.
const SILENCE: Duration = Duration::from_mins(1);

/// The same once the container has ended, when there is nothing left to wait for.
const SILENCE_AT_END: Duration = Duration::from_secs(5);

/// How far a job is, as the watch on its pods knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The container runs, and may be waiting for others to start.
    Starting,
    /// All pods run, so silence counts as a stall.
    Running,
    Ended,
}

/// Copies one container's log to an evidence file.
pub(super) struct Follower<'a> {
    api: &'a Api,
    pod: Address,
    container: &'a str,
    evidence: Evidence,
    merger: LogMerger,
    stage: watch::Receiver<Stage>,
    stall: Duration,
    last_progress: Instant,
    /// A node that is out of inotify watches serves a log, but cannot follow it.
    can_follow: bool,
}

enum Interruption {
    /// Another reading may do better.
    Passing(ApiError),
    Silence,
    Final(Problem),
}

impl<'a> Follower<'a> {
    pub(super) fn new(
        api: &'a Api,
        pod: Address,
        container: &'a str,
        evidence: Evidence,
        stage: watch::Receiver<Stage>,
        stall: Duration,
    ) -> Self {
        Self {
            api,
            pod,
            container,
            evidence,
            merger: LogMerger::default(),
            stage,
            stall,
            last_progress: Instant::now(),
            can_follow: true,
        }
    }

    /// Follows the log until the container has ended and all of it is stored.
    pub(super) async fn run(mut self) -> Result<(), Problem> {
        let result = self.read_to_end().await;
        self.evidence.append(self.merger.tail())?;
        result
    }

    /// The end of a stream is not the end of the log. Only a reading that began after the
    /// container's end, and brought nothing new, shows that nothing is missing.
    async fn read_to_end(&mut self) -> Result<(), Problem> {
        let mut outage: Option<Backoff> = None;
        let mut seen_an_end = false;
        loop {
            let ended = *self.stage.borrow() == Stage::Ended;
            let before = self.merger.progress();
            let reading = self.read(self.can_follow && !ended).await;
            let grew = self.merger.progress() != before;
            if grew {
                (outage, seen_an_end) = (None, false);
            }
            let whole = reading.is_ok() && self.merger.caught_up();
            let error = match reading {
                Err(Interruption::Final(problem)) => return Err(problem),
                Ok(()) if ended && !grew && (whole || seen_an_end) => return Ok(()),
                // The pod went with its job just after we had read to the end.
                Err(Interruption::Passing(error)) if ended && seen_an_end && error.is(404) => {
                    return Ok(());
                }
                Ok(()) if ended && !grew => ApiError::lost("the log is shorter than it was"),
                Err(Interruption::Silence) if ended => {
                    ApiError::lost("the kubelet stopped sending")
                }
                Err(Interruption::Passing(error)) => {
                    self.can_follow &= !error.message.contains("fsnotify");
                    error
                }
                Ok(()) | Err(Interruption::Silence) => {
                    (outage, seen_an_end) = (None, seen_an_end || whole);
                    self.pause_unless_ended().await?;
                    continue;
                }
            };
            let retry = outage
                .get_or_insert_with(|| Backoff::new(PATIENCE))
                .after(error)
                .await;
            retry.map_err(|error| {
                let message = format!("cannot read the log of pod {}: {error}", self.pod.name);
                Problem::error("log_unavailable", message)
                    .with_fix("check that `kubectl logs` works for pods of this node")
            })?;
        }
    }

    /// The stream usually ends a moment before the pod's status says so.
    async fn pause_unless_ended(&mut self) -> Result<(), Problem> {
        let pause = Duration::from_secs(if self.can_follow { 1 } else { 10 });
        tokio::select! {
            biased;
            Ok(_) = self.stage.wait_for(|stage| *stage == Stage::Ended) => return Ok(()),
            () = sleep(pause) => {}
        }
        self.check_stall()
    }

    fn check_stall(&mut self) -> Result<(), Problem> {
        match *self.stage.borrow() {
            Stage::Starting => self.last_progress = Instant::now(),
            Stage::Running if self.last_progress.elapsed() >= self.stall => {
                let stall = flow_engine::Duration(self.stall);
                let message = format!(
                    "the job hangs: it printed nothing for {stall}; its log is {}",
                    self.evidence.path().display()
                );
                let fix = "the log's last lines show how far it got; look for a dead link or rank, or raise `stall` for a very slow test";
                return Err(Problem::error("hang", message).with_fix(fix));
            }
            Stage::Running | Stage::Ended => {}
        }
        Ok(())
    }

    /// One reading, to the end of its stream.
    async fn read(&mut self, follow: bool) -> Result<(), Interruption> {
        self.merger.restart();
        let mut stream = self
            .api
            .log(&self.pod, self.container, follow)
            .await
            .map_err(|error| {
                if error.is(403) {
                    Interruption::Final(failed_to("get pods/log")(error))
                } else {
                    Interruption::Passing(error)
                }
            })?;
        let mut heard = Instant::now();
        loop {
            let silence = if *self.stage.borrow_and_update() == Stage::Ended {
                SILENCE_AT_END
            } else {
                SILENCE.min(self.stall)
            };
            let bytes = tokio::select! {
                biased;
                bytes = stream.next() => bytes,
                Ok(()) = self.stage.changed() => continue,
                () = sleep_until(heard + silence) => return Err(Interruption::Silence),
            };
            let Some(bytes) = bytes else {
                return self
                    .merger
                    .kubelet_failure()
                    .map_err(|cause| self.broken(cause));
            };
            heard = Instant::now();
            self.store(&bytes.map_err(Interruption::Passing)?)?;
        }
    }

    fn store(&mut self, bytes: &[u8]) -> Result<(), Interruption> {
        let (before, mut new) = (self.merger.progress(), Vec::new());
        let fed = self.merger.feed(bytes, &mut new);
        self.evidence.append(&new).map_err(Interruption::Final)?;
        if self.merger.progress() != before {
            self.last_progress = Instant::now();
        }
        fed.map_err(|cause| self.broken(cause))
    }

    fn broken(&self, cause: MergeError) -> Interruption {
        match cause {
            MergeError::Kubelet(words) => Interruption::Passing(ApiError::lost(words)),
            MergeError::Gap => {
                let message = format!(
                    "the log of pod {} is incomplete: the kubelet rotated it while the connection was down",
                    self.pod.name
                );
                Interruption::Final(
                    Problem::error("incomplete_log", message)
                        .with_fix("run again, or raise the kubelet's containerLogMaxSize"),
                )
            }
        }
    }
}

/// One reading of a short log, such as a probe's.
pub(super) async fn read_short(
    api: &Api,
    pod: &Address,
    container: &str,
) -> Result<String, ApiError> {
    const LONGEST: usize = 4 << 20;
    let mut stream = api.log(pod, container, false).await?;
    let mut text = Vec::new();
    while text.len() < LONGEST {
        let next = tokio::time::timeout(SILENCE_AT_END, stream.next()).await;
        match next.map_err(|_| ApiError::lost("the kubelet stopped sending"))? {
            Some(bytes) => text.extend(bytes?),
            None => break,
        }
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}
