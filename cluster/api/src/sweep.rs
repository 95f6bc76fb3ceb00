//! Finds what runs have left on a cluster by its labels alone, for when the journals are lost.

use std::collections::BTreeSet;
use std::time::Duration;

use flow_engine::{Leftover, Problem};
use tokio::time::{Instant, sleep};

use crate::{Answer, Site};

/// What one run has left on a cluster.
#[derive(Debug)]
pub struct RunLeftovers {
    /// The run's id.
    pub id: String,
    /// Its objects or jobs, as a person would name them.
    pub things: Vec<String>,
    /// Why this user should not remove them, unless they name the run.
    pub foreign: Option<String>,
    /// Says so if its lease has not run out. Its `flow` may only be disconnected, and come back.
    pub leased: Option<String>,
    /// Empty if it has nothing that a live `flow` would renew.
    pub heartbeats: Heartbeats,
}

/// The current values of the things that a live `flow` renews. A new value shows that it is alive.
pub type Heartbeats = BTreeSet<String>;

/// What a back end does for a [`Sweep`].
pub trait LeftoverFinder {
    /// Where it looks, as a person would say it.
    fn place(&self) -> String;

    /// How long a run must go without a heartbeat to count as silent.
    fn silence(&self) -> Duration;

    /// Every run that has something on the cluster.
    fn find(&self) -> Answer<'_, Vec<RunLeftovers>>;

    /// The current heartbeats of `runs`, in their order.
    fn heartbeats<'a>(&'a self, runs: &'a [RunLeftovers]) -> Answer<'a, Vec<Heartbeats>>;

    /// Removes what a run has left, and gives the things that could not be removed.
    fn remove<'a>(&'a self, run: &'a RunLeftovers) -> Answer<'a, Vec<Leftover>>;
}

/// A search of one cluster.
pub struct Sweep<'a>(Box<dyn LeftoverFinder + 'a>);

impl Site {
    /// Connects for a sweep. On Kubernetes it takes the runs of the target's namespace, or of all.
    pub async fn sweep(&self, all_namespaces: bool) -> Result<Sweep<'_>, Problem> {
        let finder = self.cluster().leftovers(all_namespaces).await?;
        finder.map(Sweep).ok_or_else(|| {
            let name = self.capabilities().name;
            Problem::unsupported("no_search", format!("{name} cannot be searched for runs"))
        })
    }
}

impl Sweep<'_> {
    /// Where it looks.
    pub fn place(&self) -> String {
        self.0.place()
    }

    /// Every run that has something there.
    pub async fn find(&self) -> Result<Vec<RunLeftovers>, Problem> {
        self.0.find().await
    }

    /// How long [`Sweep::split_live`] may take to tell whether these runs live.
    pub fn patience(&self, runs: &[RunLeftovers]) -> Option<Duration> {
        let in_doubt = runs.iter().any(|run| !run.heartbeats.is_empty());
        in_doubt.then(|| self.0.silence())
    }

    /// Splits runs into those that are being renewed and those that are not. It watches for a
    /// change instead of reading a time, so it does not matter if a clock is wrong.
    pub async fn split_live(
        &self,
        runs: Vec<RunLeftovers>,
    ) -> Result<(Vec<RunLeftovers>, Vec<RunLeftovers>), Problem> {
        const LOOKS: u32 = 8;
        let (mut doubtful, mut silent): (Vec<_>, Vec<_>) =
            runs.into_iter().partition(|run| !run.heartbeats.is_empty());
        let mut live = Vec::new();
        let deadline = Instant::now() + self.0.silence();
        let mut is_last = false;
        while !doubtful.is_empty() && !is_last {
            sleep(self.0.silence() / LOOKS).await;
            is_last = Instant::now() >= deadline;
            let heartbeats = self.0.heartbeats(&doubtful).await?;
            for (mut run, now) in std::mem::take(&mut doubtful).into_iter().zip(heartbeats) {
                if now.is_empty() {
                    // Its lease ran out while we watched.
                    run.leased = None;
                    silent.push(run);
                } else if now.is_subset(&run.heartbeats) {
                    doubtful.push(run);
                } else {
                    live.push(run);
                }
            }
        }
        silent.append(&mut doubtful);
        Ok((live, silent))
    }

    /// Removes a run's things, waits until they are gone, and gives those that stay.
    pub async fn remove(&self, run: &RunLeftovers) -> Vec<Leftover> {
        self.0.remove(run).await.unwrap_or_else(|problem| {
            let unknown = |what: &String| Leftover {
                what: what.clone(),
                error: Some(problem.message.clone()),
            };
            run.things.iter().map(unknown).collect()
        })
    }
}

/// Whether `text` has the form of a run's id, such as `20260102-150405-0k7x`.
pub fn is_run_id(text: &str) -> bool {
    let digits =
        |part: &str, count| part.len() == count && part.bytes().all(|c| c.is_ascii_digit());
    matches!(text.split('-').collect::<Vec<_>>()[..], [date, time, suffix]
        if digits(date, 8) && digits(time, 6) && suffix.len() == 4 && suffix.bytes().all(|c| c.is_ascii_alphanumeric()))
}
