//! Makes `--dependency` on a job mean its whole chain.
//!
//! Slurm decides a dependency when the hop that it names ends. That is too early if another hop
//! follows. `afterok` would never be met after a hop that failed, and would be met wrongly by a hop
//! that is COMPLETED although a step ran out of memory. So a job of `flow submit` stays held, and a
//! word in its comment lists the chains that it waits for. The process that ends the last of those
//! chains releases the job. For a job of plain sbatch, the dependency is pointed at each new hop
//! instead.

mod dependants;

use flow_slurm_client::QueuedJob;
use flow_slurm_client::sacct::Outcome;
use serde::{Deserialize, Serialize};

use crate::chain::Stop;
use crate::{Chain, Error};
use flow_slurm_client::Options;

/// Starts the list of awaited chains in a comment. Each entry is a letter for the condition,
/// followed by the id of the chain's first job.
const WAITS_FOR: &str = "flow:after:";
/// Replaces that list, followed by a job, when the condition can never be met.
const UNMET: &str = "flow:unmet:";
/// An entry of the list that no chain removes: the user asked for `--hold`.
const HELD_BY_USER: &str = "hold";
/// The most entries in that list, because Slurm limits a comment to 1024 bytes. Any further chains
/// are handled as for a job of plain sbatch.
const MOST_HELD_FOR: usize = 70;

/// One condition of a dependency, such as `afterok:12_3`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    kind: String,
    /// A job or a chain. Empty for `singleton`.
    job: String,
    /// What follows the job: a task as `_3` or `_*`, or a delay as `+10`.
    suffix: String,
}

impl Term {
    fn task(&self) -> Option<u32> {
        self.suffix.strip_prefix('_')?.parse().ok()
    }
}

/// A dependency, as it is given to sbatch or as squeue shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Dependency {
    terms: Vec<Term>,
    /// Whether one term is enough.
    any: bool,
}

impl Dependency {
    fn parse(text: &str) -> Self {
        let mut terms = Vec::new();
        for item in text.split([',', '?']).filter(|item| !item.is_empty()) {
            let item = item.split('(').next().unwrap_or(item);
            let (kind, jobs) = item.split_once(':').unwrap_or((item, ""));
            // A bare number is an old spelling of `afterany`.
            let (kind, jobs) = match kind.parse::<u64>() {
                Ok(_) => ("afterany", item),
                Err(_) => (kind, jobs),
            };
            terms.extend(jobs.split(':').map(|job| {
                let (job, suffix) = job.split_at(job.find(['_', '+']).unwrap_or(job.len()));
                Term {
                    kind: kind.to_lowercase(),
                    job: job.to_owned(),
                    suffix: suffix.replace("_*", ""),
                }
            }));
        }
        Self {
            terms,
            any: text.contains('?'),
        }
    }
}

impl std::fmt::Display for Dependency {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spelt = |Term { kind, job, suffix }: &Term| match job.as_str() {
            "" => kind.clone(),
            _ => format!("{kind}:{job}{suffix}"),
        };
        let terms: Vec<String> = self.terms.iter().map(spelt).collect();
        f.write_str(&terms.join(if self.any { "?" } else { "," }))
    }
}

/// How a chain must end for a job to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Condition {
    Ok,
    NotOk,
    Any,
}

impl Condition {
    const ALL: [Self; 3] = [Self::Ok, Self::NotOk, Self::Any];

    fn of(term: &Term) -> Option<Self> {
        match term.kind.as_str() {
            "afterok" | "aftercorr" => Some(Self::Ok),
            "afternotok" => Some(Self::NotOk),
            "afterany" => Some(Self::Any),
            _ => None,
        }
    }

    /// Its entry in a comment's list.
    fn entry(self, first_job: u64) -> String {
        let letter = match self {
            Self::Ok => 'o',
            Self::NotOk => 'n',
            Self::Any => 'a',
        };
        format!("{letter}{first_job}")
    }

    fn is_met(self, completed: bool) -> bool {
        self == Self::Any || (self == Self::Ok) == completed
    }
}

/// What a chain's first hop waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waits {
    /// The dependency that Slurm is given.
    dependency: String,
    /// The chains that it names, each with its condition.
    chains: Vec<(String, Condition)>,
    /// The entries of the list in its comment. It stays held until they are gone.
    held_for: Vec<String>,
    /// Whether Slurm may cancel it when the dependency fails. None leaves that to the site.
    may_be_killed: Option<bool>,
}

impl Waits {
    /// The ids of the chains.
    pub fn chains(&self) -> impl Iterator<Item = &str> {
        self.chains.iter().map(|(id, _)| id.as_str())
    }

    pub(crate) fn holds(&self) -> bool {
        !self.held_for.is_empty()
    }

    pub(crate) fn comment(&self) -> Option<String> {
        self.holds()
            .then(|| format!("{WAITS_FOR}{}", self.held_for.join(",")))
    }

    pub(crate) fn apply(&self, options: &mut Options) {
        options.set("dependency", &self.dependency);
        if let Some(kill) = self.may_be_killed {
            options.set("kill-on-invalid-dep", if kill { "yes" } else { "no" });
        }
    }
}

/// The list in a comment.
fn held_for(comment: &str) -> Option<&str> {
    let mut words = comment.split_whitespace();
    words.find_map(|word| word.strip_prefix(WAITS_FOR))
}

/// Why a job is held, if that is only for chains to end.
pub(crate) fn waiting_reason(row: &QueuedJob) -> Option<String> {
    let entries = held_for(&row.comment).filter(|_| row.reason == "JobHeldUser")?;
    let jobs = entries.split(',').filter(|entry| *entry != HELD_BY_USER);
    let jobs: Vec<&str> = jobs.filter_map(|entry| entry.get(1..)).collect();
    (!jobs.is_empty()).then(|| {
        let jobs = flow_engine::text::some_of(jobs, 3);
        format!("Dependency on the chain of job {jobs}")
    })
}

/// Why a job was cancelled, if that was for its dependency.
pub(crate) fn unmet_reason(row: &QueuedJob) -> Option<String> {
    let mut words = row.comment.split_whitespace();
    match words.find_map(|word| word.strip_prefix(UNMET)) {
        Some(job) => Some(format!(
            "the chain of job {job} did not end as its dependency asks"
        )),
        None => (row.reason == "DependencyNeverSatisfied")
            .then(|| format!("its dependency {} can never be met", row.dependency)),
    }
}

impl Chain {
    /// The jobs and chains that the job's dependency names.
    pub fn depends_on(&self) -> Vec<String> {
        let terms = Dependency::parse(self.job.option("dependency").unwrap_or_default()).terms;
        let names = terms.into_iter().map(|term| term.job);
        names.filter(|name| !name.is_empty()).collect()
    }

    /// Makes the job wait for the whole of each of `upstream` that its dependency names. An error
    /// if it could never start.
    pub fn wait_for(&mut self, upstream: &[Self]) -> Result<(), Error> {
        let mut dependency = Dependency::parse(self.job.option("dependency").unwrap_or_default());
        let (mut waits, any) = (Waits::default(), dependency.any);
        let (mut has_others, mut is_pointed_on) = (false, false);
        for term in dependency
            .terms
            .iter_mut()
            .filter(|term| !term.job.is_empty())
        {
            let Some(chain) = upstream.iter().find(|chain| chain.is_named(&term.job)) else {
                has_others = true;
                continue;
            };
            let (Some(first), Some(latest)) = (chain.first_job(), chain.latest_job()) else {
                return Err(Error::Invalid(format!(
                    "chain {} has no job to wait for",
                    chain.id
                )));
            };
            let Some(condition) = Condition::of(term) else {
                term.job = first.to_string();
                continue;
            };
            term.job = chain.job_of(term.task()).unwrap_or(latest).to_string();
            let is_complete = term.suffix.is_empty() && term.kind != "aftercorr" && !any;
            if is_complete {
                waits.chains.push((chain.id.clone(), condition));
            }
            let may_go_on = chain.progress.end.is_none() && chain.policy.can_retry();
            match chain.completed(term.task()) {
                Some(completed) if condition.is_met(completed) => term.kind = "afterany".into(),
                Some(_) if !any && term.kind != "aftercorr" => {
                    return Err(Error::Invalid(format!(
                        "the job could never start, because {}",
                        chain.as_obstacle()
                    )));
                }
                None if may_go_on && is_complete && waits.held_for.len() < MOST_HELD_FOR => {
                    waits.held_for.push(condition.entry(first));
                    term.kind = "afterany".into();
                }
                _ => is_pointed_on |= may_go_on,
            }
        }
        if waits.holds() && self.job.has("hold") {
            waits.held_for.push(HELD_BY_USER.to_owned());
        }
        waits.may_be_killed = (is_pointed_on || !has_others)
            .then_some(!is_pointed_on)
            .filter(|_| !self.job.has("kill-on-invalid-dep"));
        waits.dependency = dependency.to_string();
        self.waits = (!upstream.is_empty()).then_some(waits);
        Ok(())
    }

    /// Records the reason, if the job was cancelled before it started because of how `upstream`
    /// ended.
    pub fn blame(&mut self, upstream: &Self) {
        let mut chains = self.waits.iter().flat_map(|waits| &waits.chains);
        let is_unmet = chains.any(|(id, condition)| {
            *id == upstream.id
                && upstream
                    .completed(None)
                    .is_some_and(|ok| !condition.is_met(ok))
        });
        if is_unmet {
            self.end_unmet(&upstream.as_obstacle());
        }
    }

    pub(crate) fn end_unmet(&mut self, why: &str) {
        let never_ran = self
            .results()
            .iter()
            .all(|ended| ended.node_list.is_empty());
        if let Some(end) = &mut self.progress.end
            && end.outcome == Some(Outcome::Cancelled)
            && never_ran
        {
            end.stop = Stop::new(
                "dependency_failed",
                format!("it never started, because {why}"),
            );
        }
    }

    fn as_obstacle(&self) -> String {
        let how = self
            .progress
            .end
            .as_ref()
            .map(|end| end.stop.message.as_str());
        format!(
            "the chain {} of job {} did not end as its dependency asks: {}",
            self.id,
            self.first_job().unwrap_or_default(),
            how.unwrap_or("a task has failed for good")
        )
    }

    fn is_named(&self, name: &str) -> bool {
        name == self.id
            || name
                .parse()
                .is_ok_and(|job| self.hops().any(|hop| hop.job == Some(job)))
    }

    fn first_job(&self) -> Option<u64> {
        self.hops().next()?.job
    }

    /// The latest job that ran this task of an array. Without a task, the latest job.
    fn job_of(&self, task: Option<u32>) -> Option<u64> {
        let mut hops = self.hops().rev().filter(|hop| hop.runs(task));
        hops.find_map(|hop| hop.job)
    }

    /// Whether this task, or the whole job, finally completed. `None` while that is not decided.
    fn completed(&self, task: Option<u32>) -> Option<bool> {
        let (end, current) = (self.progress.end.as_ref(), &self.progress.current);
        match task {
            _ if end.is_none() && current.runs(task) => None,
            None => Some(end?.outcome == Some(Outcome::Completed)),
            Some(_) => Some(
                self.results()
                    .iter()
                    .any(|ended| ended.task() == task && ended.outcome == Some(Outcome::Completed)),
            ),
        }
    }
}

#[cfg(test)]
mod tests;
