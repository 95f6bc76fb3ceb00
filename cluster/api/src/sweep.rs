//! Finds what runs have left on a cluster by their marks alone, for when the journals are lost.

use std::collections::BTreeSet;
use std::time::Duration;

use flow_engine::{Leftover, Problem};
use tokio::time::{Instant, sleep};

use crate::Site;
use crate::seam::Answer;

/// What one run has on a cluster.
#[derive(Debug)]
pub struct Trace {
    /// The run's id.
    pub run: String,
    /// Its objects or jobs, as a person would name them.
    pub things: Vec<String>,
    /// Why it is not this user's to remove, unless they name it.
    pub foreign: Option<String>,
    /// Why its lease is not out, if it is not. Its `flow` may only be cut off, and come back.
    pub leased: Option<String>,
    /// Empty if it has nothing that a live `flow` would renew.
    pub(crate) pulses: Pulses,
}

/// Readings of the things that a live `flow` renews. A reading that is new is a sign of life.
pub(crate) type Pulses = BTreeSet<String>;

/// A scheduler's side of a sweep.
pub(crate) trait Ground {
    /// Where it looks, as a person would say it.
    fn place(&self) -> String;

    /// How long a run must go unrenewed to count as silent.
    fn silence(&self) -> Duration;

    fn survey(&self) -> Answer<'_, Vec<Trace>>;

    /// The pulses of `traces` now, in their order.
    fn pulses<'a>(&'a self, traces: &'a [Trace]) -> Answer<'a, Vec<Pulses>>;

    /// Removes a surveyed run's things, and gives those that stay.
    fn remove<'a>(&'a self, trace: &'a Trace) -> Answer<'a, Vec<Leftover>>;
}

/// A search of one cluster.
pub struct Sweep<'a>(Box<dyn Ground + 'a>);

impl Site {
    /// Connects for a sweep. On Kubernetes it takes the runs of the target's namespace, or of all.
    pub async fn sweep(&self, all_namespaces: bool) -> Result<Sweep<'_>, Problem> {
        Ok(Sweep(if self.is_slurm() {
            Box::new(crate::slurm::Jobs::new(self.target()))
        } else {
            let session = self.kubernetes()?.session().await?;
            Box::new(crate::kubernetes::Labelled::new(session, all_namespaces))
        }))
    }
}

impl Sweep<'_> {
    /// Where it looks.
    pub fn place(&self) -> String {
        self.0.place()
    }

    /// Every run that has something there.
    pub async fn survey(&self) -> Result<Vec<Trace>, Problem> {
        self.0.survey().await
    }

    /// How long [`Sweep::part`] may take to tell whether these runs live.
    pub fn patience(&self, traces: &[Trace]) -> Option<Duration> {
        let in_doubt = traces.iter().any(|trace| !trace.pulses.is_empty());
        in_doubt.then(|| self.0.silence())
    }

    /// Parts the runs that are being renewed from those that are not. It watches for a change
    /// instead of reading a time, so it does not matter whose clock is wrong.
    pub async fn part(&self, traces: Vec<Trace>) -> Result<(Vec<Trace>, Vec<Trace>), Problem> {
        const LOOKS: u32 = 8;
        let (mut doubtful, mut silent): (Vec<_>, Vec<_>) = traces
            .into_iter()
            .partition(|trace| !trace.pulses.is_empty());
        let mut live = Vec::new();
        let deadline = Instant::now() + self.0.silence();
        let mut is_last = false;
        while !doubtful.is_empty() && !is_last {
            sleep(self.0.silence() / LOOKS).await;
            is_last = Instant::now() >= deadline;
            let pulses = self.0.pulses(&doubtful).await?;
            for (mut trace, now) in std::mem::take(&mut doubtful).into_iter().zip(pulses) {
                if now.is_empty() {
                    // Its lease ran out while we watched.
                    trace.leased = None;
                    silent.push(trace);
                } else if now.is_subset(&trace.pulses) {
                    doubtful.push(trace);
                } else {
                    live.push(trace);
                }
            }
        }
        silent.append(&mut doubtful);
        Ok((live, silent))
    }

    /// Removes a run's things, waits until they are gone, and gives those that stay.
    pub async fn remove(&self, trace: &Trace) -> Vec<Leftover> {
        self.0.remove(trace).await.unwrap_or_else(|problem| {
            let unknown = |what: &String| Leftover {
                what: what.clone(),
                error: Some(problem.message.clone()),
            };
            trace.things.iter().map(unknown).collect()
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
