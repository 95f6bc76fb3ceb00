//! SIGKILL at 200 seeded moments, each followed by `flow resume`, by `flow clean`, or by nothing.
//!
//! A moment is a share of the events of an undisturbed run (journal records, requests to the
//! cluster), and a short delay. So it falls at about the same place however loaded the machine is.
//! `FLOW_SEED` draws other moments, and `FLOW_MOMENT` takes one alone. `FLOW_SAMPLE=N` takes every
//! seventh moment, and N decides which seventh.

mod exec;
mod kubernetes;
mod slurm;

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::passes;

/// What follows the kill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sequel {
    Resume,
    Clean,
    /// `flow clean` with the state folder lost.
    CleanByLabels,
    /// The lease runs out.
    Nothing,
}

#[derive(Clone, Copy, Debug)]
struct Moment {
    number: u64,
    sequel: Sequel,
    /// How far into the run, in thousandths of its events.
    permille: usize,
    /// After that event, in thousandths of the longest delay.
    lag: u32,
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// Kill moments, numbered from `first`. For each follow-up action, they are spread evenly over the
/// run.
fn moments(first: u64, sequels: &[(Sequel, usize)]) -> Vec<Moment> {
    let mut random = fastrand::Rng::with_seed(1000 * setting("FLOW_SEED").unwrap_or(1) + first);
    let each = sequels
        .iter()
        .flat_map(|&(sequel, count)| (0..count).map(move |index| (sequel, index, count)));
    let moment = |((sequel, index, count), number)| Moment {
        number,
        sequel,
        permille: (1000 * index + random.usize(..1000)) / count,
        // Half of the kills have no delay, because the narrowest race windows are just after an
        // event.
        lag: random.u32(..2000).saturating_sub(1000),
    };
    let all = each.zip(first..).map(moment);
    all.filter(|moment| setting("FLOW_MOMENT").is_none_or(|only| only == moment.number))
        .filter(|moment| setting("FLOW_SAMPLE").is_none_or(|pick| pick % 7 == moment.number % 7))
        .collect()
}

/// Tries every moment, `width` at a time. Each worker has a `bench` of its own.
///
/// `trial` says whether the kill hit. If the run had ended first, it is tried again a bit earlier.
fn try_all<B>(
    moments: Vec<Moment>,
    width: usize,
    bench: impl Fn() -> B + Sync,
    trial: impl Fn(&B, Moment) -> bool + Sync,
) {
    let width = width.min(moments.len());
    let (waiting, failed) = (Mutex::new(moments.into_iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    let work = || {
        let mut own = bench();
        while let Some(mut moment) = next() {
            let until_it_hits = || {
                while !trial(&own, moment) {
                    assert!(moment.permille > 0, "the run ends before it can be killed");
                    (moment.permille, moment.lag) = (moment.permille * 19 / 20, moment.lag / 2);
                }
            };
            if !passes(until_it_hits) {
                failed.lock().unwrap().push(moment);
                own = bench();
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..width {
            scope.spawn(work);
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(
        failed.is_empty(),
        "FLOW_MOMENT takes one of these alone: {failed:#?}"
    );
}

/// A `flow` that is killed when it is dropped.
pub(crate) struct Victim {
    child: Child,
    /// Whether `flow` is the child's child.
    is_wrapped: bool,
}

impl Victim {
    fn start(command: &mut Command) -> Self {
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Self {
            child: child.unwrap(),
            is_wrapped: false,
        }
    }

    /// nsenter passes no signal on, but ends as its child did.
    pub(crate) fn behind_nsenter(command: &mut Command) -> Self {
        let mut victim = Self::start(command);
        victim.is_wrapped = true;
        victim
    }

    /// Kills it at `moment` of a run with `events` in all, and says whether it was still running.
    fn kill_at(
        mut self,
        moment: Moment,
        events: usize,
        longest_lag: Duration,
        so_far: impl Fn() -> usize,
    ) -> bool {
        let (due, began) = (1 + (events - 1) * moment.permille / 1000, Instant::now());
        while so_far() < due && self.child.try_wait().unwrap().is_none() {
            assert!(began.elapsed() < Duration::from_mins(4), "the run hangs");
            std::thread::sleep(Duration::from_millis(2));
        }
        std::thread::sleep(longest_lag * moment.lag / 1000);
        self.kill()
    }

    fn kill(&mut self) -> bool {
        if self.child.try_wait().unwrap().is_none() {
            let id = self.child.id();
            let children = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children"));
            let inner = children
                .ok()
                .filter(|_| self.is_wrapped)
                .and_then(|ids| Pid::from_raw(ids.trim().parse().ok()?));
            let _ = kill_process(inner.unwrap_or(Pid::from_child(&self.child)), Signal::KILL);
        }
        self.child.wait().unwrap().signal() == Some(Signal::KILL.as_raw())
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The whole lines of the only journal in a state folder.
fn journal(state: &Path) -> String {
    let run = state
        .join("runs")
        .read_dir()
        .ok()
        .and_then(|mut runs| runs.next()?.ok());
    let text = run.and_then(|run| std::fs::read_to_string(run.path().join("journal.jsonl")).ok());
    let mut text = text.unwrap_or_default();
    text.truncate(text.rfind('\n').map_or(0, |at| at + 1));
    text
}

/// The steps that the journal says have ended, as often as it says so.
fn ended(state: &Path) -> Vec<String> {
    let journal = journal(state);
    let records = journal.lines().map(|line| line.parse::<Value>().unwrap());
    let ended = records.filter(|record| record["record"] == "ended");
    ended
        .map(|record| record["key"].as_str().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn assert_each_once(mut names: Vec<String>) {
    names.sort_unstable();
    assert!(
        names.windows(2).all(|pair| pair[0] != pair[1]),
        "something came twice: {names:?}"
    );
}
