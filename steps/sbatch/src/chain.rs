//! A job and its resubmissions: the record from which any process can carry on.

mod ledger;
mod retry;
mod submission;

use std::collections::BTreeMap;
use std::time::Duration;

use flow_slurm_client::sacct::Outcome;
use flow_slurm_client::{Indices, JobId, Minutes, hostlist};
use serde::{Deserialize, Serialize};

pub use ledger::{Claim, Ledger, Sidecar};
pub(crate) use retry::{Facts, Next, next_hop};

use crate::{
    Code, CodeAtStart, Error, Job, Measured, Policy, Sample, SubmitEnvironment, Waits, now,
};
use flow_slurm_client::{Memory, Options};

/// The version of the stored record, which is also what the two ends of a hand-over must agree on.
pub const VERSION: u32 = 1;

/// Begins the comment of a watcher job, and is followed by its chain's id.
const WATCHER_TAG: &str = "flow:watch:";

/// A job and its resubmissions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    /// The record's version.
    #[serde(rename = "chain")]
    pub version: u32,
    /// Its name, such as `j-1a2b3c4d`.
    pub id: String,
    /// What it runs.
    pub job: Job,
    /// The environment of the `flow submit` that began it. A workflow's step has none.
    #[serde(
        rename = "circumstances",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub environment: Option<SubmitEnvironment>,
    /// The tracked files of its repository, as they were submitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    /// The chains that its first hop waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits: Option<Waits>,
    /// When it resubmits.
    pub policy: Policy,
    /// Set once a watcher job owns the chain. From then on no foreground process acts for it.
    pub watcher: Option<Watcher>,
    /// Whether the user left it on purpose. If its `flow` was killed instead, repeating the command
    /// goes on with this chain.
    pub detached: bool,
    /// Whether it was left by Ctrl-C or a hang-up. While its job lives, the same command takes it
    /// up again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    /// Whether another machine handed it over, and reads this record to learn how it ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub came_over_ssh: bool,
    /// What has happened.
    #[serde(flatten)]
    pub progress: Progress,
}

/// The part of a chain that changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The hops before the current one.
    pub earlier: Vec<Hop>,
    /// The latest hop.
    pub current: Hop,
    /// How it all ended.
    pub end: Option<End>,
}

/// How to run the watcher job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watcher {
    /// A `flow` that runs on the cluster.
    pub flow: String,
    /// Its state folder there, if not the default.
    pub state_dir: Option<String>,
    /// The user's own options for the watcher job.
    pub options: Options,
}

/// One submission.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hop {
    /// 0 for the first.
    pub number: u32,
    /// When it was decided on, in seconds since 1970.
    pub created: i64,
    /// Its memory; None leaves that to the site.
    pub memory: Option<Memory>,
    /// Its time limit, once that was raised.
    pub time: Option<Minutes>,
    /// Nodes that failed under earlier hops.
    pub exclude: Vec<String>,
    /// The tasks of an array that it runs.
    pub tasks: Option<Indices>,
    /// Set just before sbatch is called. If it is set and `job` is not, Slurm may or may not have
    /// the job.
    pub sent: bool,
    /// Its id in Slurm.
    pub job: Option<u64>,
    /// Whether it was let go from its hold.
    pub released: bool,
    /// The watcher jobs that were queued behind it. `None` stands for one whose sbatch has not
    /// answered, so that Slurm may or may not have it.
    pub watchers: Vec<Option<u64>>,
    /// How the job, or each of its tasks or parts, ended.
    pub results: Vec<Ended>,
    /// Why something that the policy covers was not resubmitted.
    pub gave_up: Option<Stop>,
    /// The code that it found when it started. It is recorded with the results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<CodeAtStart>,
}

/// How a job, a task or a part ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    /// Its id in Slurm, such as `33_1`.
    pub id: String,
    /// None if Slurm forgot it before it was seen to end.
    pub outcome: Option<Outcome>,
    /// Whether it ended by a cancel. It may have run out of memory before that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancelled: bool,
    /// The grounds for the outcome.
    pub evidence: String,
    /// Something odd that does not change the outcome.
    pub warning: Option<String>,
    /// The script's exit code.
    pub exit_code: Option<u32>,
    /// Its nodes, as a host list.
    pub node_list: String,
    /// The file with its standard output.
    pub log: Option<String>,
    /// The file with its standard error, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_log: Option<String>,
    /// When it started, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<i64>,
    /// What it was given and used.
    #[serde(flatten)]
    pub measured: Measured,
}

/// Why a chain went no further.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    /// A stable code.
    pub reason: String,
    /// The same in words.
    pub message: String,
}

impl Stop {
    pub(crate) fn new(reason: &str, message: impl Into<String>) -> Self {
        Self {
            reason: reason.to_owned(),
            message: message.into(),
        }
    }
}

/// How a chain ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    /// The worst of its tasks' last outcomes. None if that is unknown, which is never a success.
    pub outcome: Option<Outcome>,
    /// Why it stopped there.
    #[serde(flatten)]
    pub stop: Stop,
}

impl Hop {
    /// Whether it runs this task of an array. Any hop runs something.
    pub(crate) fn runs(&self, task: Option<u32>) -> bool {
        task.zip(self.tasks.as_ref())
            .is_none_or(|(task, own)| own.tasks.contains(&task))
    }

    /// What it asks for, as flags. A time limit or an exclusion shows once `flow` has changed it.
    pub fn request(&self) -> String {
        let flags = [
            self.memory.map(|memory| memory.to_string()),
            self.time.map(|time| format!("--time={time}")),
            self.tasks.as_ref().map(|tasks| format!("--array={tasks}")),
            (!self.exclude.is_empty())
                .then(|| format!("--exclude={}", hostlist::compress(&self.exclude))),
        ];
        flags.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

impl std::fmt::Display for Hop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "job {} as hop {}",
            self.job.unwrap_or_default(),
            self.number
        )?;
        match self.request().as_str() {
            "" => Ok(()),
            request => write!(f, ", with {request}"),
        }
    }
}

impl Ended {
    /// The result that decides the outcome of several. An OOM ranks worst, because when one part of
    /// a heterogeneous job runs out, the others fail too. A completion ranks best.
    pub fn worst<'a>(results: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        let rank = |ended: &&Self| {
            (
                ended.outcome == Some(Outcome::Oom),
                ended.outcome != Some(Outcome::Completed),
                ended.outcome,
            )
        };
        results
            .into_iter()
            .min_by_key(|ended| std::cmp::Reverse(rank(ended)))
    }

    pub(crate) fn task(&self) -> Option<u32> {
        match JobId::parse(&self.id)? {
            JobId::Task(_, task) => Some(task),
            _ => None,
        }
    }
}

impl Chain {
    /// A chain whose first hop, asking for `memory`, is yet to be submitted.
    pub fn new(id: String, job: Job, policy: Policy, memory: Option<Memory>) -> Self {
        let current = Hop {
            created: now(),
            memory,
            tasks: job.array(),
            ..Hop::default()
        };
        let progress = Progress {
            earlier: Vec::new(),
            current,
            end: None,
        };
        Self {
            version: VERSION,
            id,
            job,
            environment: None,
            code: None,
            waits: None,
            policy,
            watcher: None,
            detached: false,
            interrupted: false,
            came_over_ssh: false,
            progress,
        }
    }

    /// A name that no other chain has.
    pub fn fresh_id() -> String {
        format!("j-{:08x}", fastrand::u32(..))
    }

    /// Every hop, in order.
    pub fn hops(&self) -> impl DoubleEndedIterator<Item = &Hop> {
        self.progress.earlier.iter().chain([&self.progress.current])
    }

    /// The id of its latest job.
    pub fn latest_job(&self) -> Option<u64> {
        self.hops().rev().find_map(|hop| hop.job)
    }

    /// When it was made, in seconds since 1970.
    pub fn created(&self) -> i64 {
        self.hops().next().map_or(0, |first| first.created)
    }

    /// How long its hops ran, without their waits in the queue.
    pub fn run_time(&self) -> Duration {
        let longest_task = |hop: &Hop| {
            let tasks = hop.results.iter();
            tasks.filter_map(|ended| ended.measured.elapsed_s).max()
        };
        Duration::from_secs(self.hops().filter_map(longest_task).sum())
    }

    /// Gives an error if Slurm refused the very first hop, so that nothing was submitted.
    pub(crate) fn check_accepted(&self) -> Result<(), Error> {
        match &self.progress.end {
            Some(end) if end.stop.reason == "refused" && self.progress.earlier.is_empty() => {
                Err(Error::Invalid(end.stop.message.clone()))
            }
            _ => Ok(()),
        }
    }

    /// The latest result of the job, or of each of its tasks or parts.
    pub fn results(&self) -> Vec<&Ended> {
        let results = self.hops().flat_map(|hop| hop.results.iter().enumerate());
        let latest = results.map(|(part, ended)| (ended.task().ok_or(part), ended));
        latest.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// Its runs, for the history.
    pub fn samples(&self) -> Vec<Sample> {
        let sample = |ended: &Ended| {
            Some(Sample {
                identity: self.job.identity.clone(),
                chain: Some(self.id.clone()),
                // The arguments of a workflow's step may be secret.
                command: self.environment.as_ref().map(|_| self.job.command()),
                job: ended.id.clone(),
                outcome: ended.outcome.filter(|_| self.job.parts() == 1)?,
                measured: ended.measured.clone(),
            })
        };
        self.hops()
            .flat_map(|hop| &hop.results)
            .filter_map(sample)
            .collect()
    }

    pub(crate) fn token(&self, hop: &Hop) -> String {
        self.job.identity.token(&self.id, hop.number)
    }

    /// The word in the comment of each of its watcher jobs.
    pub(crate) fn watcher_tag(&self) -> String {
        format!("{WATCHER_TAG}{}", self.id)
    }

    /// The id of the chain that a job with this comment is a watcher of.
    pub(crate) fn watched_by(comment: &str) -> Option<&str> {
        comment.split_once(WATCHER_TAG)?.1.split('.').next()
    }

    /// Closes the chain as cancelled, unless it has ended.
    pub fn mark_cancelled(&mut self) {
        let stop = Stop::new("cancelled", "cancelled by the user");
        self.progress.end.get_or_insert(End {
            outcome: Some(Outcome::Cancelled),
            stop,
        });
    }

    /// Closes the chain on the results so far.
    pub(crate) fn close(&mut self) {
        let other_code = self.code_warning();
        // A warning on one of the last results is what keeps the chain from being a plain pass.
        if let Some(warning) = &other_code
            && let Some(hop) = (self.progress.earlier.iter_mut())
                .chain([&mut self.progress.current])
                .rfind(|hop| !hop.results.is_empty())
        {
            hop.results[0]
                .warning
                .get_or_insert_with(|| warning.clone());
        }
        let results = self.results();
        let bad: Vec<&Ended> = results
            .iter()
            .copied()
            .filter(|ended| ended.outcome != Some(Outcome::Completed))
            .collect();
        let mut end = match Ended::worst(bad.iter().copied()) {
            None if results.is_empty() => {
                let stop = self.progress.current.gave_up.clone();
                End {
                    outcome: None,
                    stop: stop.unwrap_or_else(|| Stop::new("unknown", "no job ran")),
                }
            }
            None => {
                let message = match self.progress.current.number {
                    0 => "completed at the first try".to_owned(),
                    1 => "completed after 1 resubmission".to_owned(),
                    hops => format!("completed after {hops} resubmissions"),
                };
                End {
                    outcome: Some(Outcome::Completed),
                    stop: Stop::new("completed", message),
                }
            }
            Some(worst) => {
                let mut message = format!(
                    "{} {}: {}",
                    worst.id,
                    describe(worst.outcome),
                    worst.evidence
                );
                if self.job.has("array") {
                    message = format!(
                        "{} of {} tasks did not complete; {message}",
                        bad.len(),
                        results.len()
                    );
                }
                let stop = match self.hops().rev().find_map(|hop| hop.gave_up.as_ref()) {
                    Some(stop) => Stop::new(
                        &stop.reason,
                        format!("{message}; not resubmitted, because {}", stop.message),
                    ),
                    None => Stop::new(worst.outcome.map_or("unknown", Outcome::name), message),
                };
                End {
                    outcome: worst.outcome,
                    stop,
                }
            }
        };
        if let Some(warning) = other_code {
            end.stop.message = format!("{}; {warning}", end.stop.message);
        }
        self.progress.end = Some(end);
    }
}

/// An outcome as a predicate: "job 12 ran out of memory".
pub fn describe(outcome: Option<Outcome>) -> &'static str {
    match outcome {
        Some(Outcome::Completed) => "completed",
        Some(Outcome::Oom) => "ran out of memory",
        Some(Outcome::Timeout) => "ran out of time",
        Some(Outcome::NodeFail) => "lost a node",
        Some(Outcome::Failed) => "failed",
        Some(Outcome::Cancelled) => "was cancelled",
        Some(Outcome::Live) => "has not ended",
        None => "has an unknown outcome",
    }
}
