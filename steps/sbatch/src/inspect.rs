//! Judges saved output of `sacct`, for `flow inspect`.

use std::collections::{BTreeMap, HashMap};

use flow_engine::text::count;
use flow_engine::{Component, Finding, Status};
use flow_slurm_client::sacct::{self, Outcome, Record};
use flow_slurm_client::{JobId, Mib, State};
use serde::Serialize;

use crate::describe;

const SAVE_MORE: &str =
    "save `sacct -P -o JobID,State,ExitCode,ReqMem,MaxRSS,NNodes,NTasks`, without -X";

/// The verdict on a file of `sacct` output.
#[derive(Debug)]
pub struct Inspection {
    /// The status of the worst finding, or why no job could be read.
    pub status: Status,
    /// One line about the whole file.
    pub summary: String,
    /// The jobs that it lists.
    pub jobs: Vec<InspectedJob>,
    /// One finding for each job that did not provably complete.
    pub findings: Vec<Finding>,
}

/// How one job ended, and how much memory it used.
#[derive(Debug, Serialize)]
pub struct InspectedJob {
    /// The job's id.
    pub id: String,
    /// Null if the file has no state for it.
    outcome: Option<Outcome>,
    /// False where the file lacks the rows or columns that would prove the outcome.
    certain: bool,
    /// The memory of its largest step on one node, summed over the step's tasks there.
    pub peak_mib: Option<Mib>,
    /// The memory of its largest single task.
    max_rss_mib: Option<Mib>,
    /// The most memory that it used on one node at once, including the batch script.
    node_peak_mib: Option<Mib>,
    /// The memory that it was given on each node.
    pub request_mib: Option<Mib>,
    evidence: String,
    warning: Option<String>,
    /// How its earlier attempts ended, if Slurm requeued it.
    earlier: Vec<Option<Outcome>>,
    #[serde(skip)]
    node: Option<String>,
    #[serde(skip)]
    is_placeholder: bool,
}

impl InspectedJob {
    /// How it ended, such as "probably ran out of memory".
    pub fn outcome_in_words(&self) -> String {
        let doubt = if self.certain || self.outcome.is_none() {
            ""
        } else {
            "probably "
        };
        format!("{doubt}{}", describe(self.outcome))
    }

    /// Its warning if it has one, and otherwise the evidence for its outcome.
    pub fn explanation(&self) -> &str {
        self.warning.as_ref().unwrap_or(&self.evidence)
    }
}

/// Judges `text`, or returns `None` if `sacct` did not print it.
pub fn inspect(text: &str) -> Option<Inspection> {
    let is_from_sacct =
        sacct::has_header(text) || text.contains(sacct::DISABLED) || text.starts_with("sacct: ");
    is_from_sacct.then(|| judge(text))
}

fn judge(text: &str) -> Inspection {
    let no_jobs = |status, summary: &str| Inspection {
        status,
        summary: summary.to_owned(),
        jobs: Vec::new(),
        findings: Vec::new(),
    };
    let complaint = text
        .lines()
        .rfind(|line| line.starts_with("sacct: error") || line.starts_with("sacct: fatal"));
    let records = match (sacct::parse(text), complaint) {
        (Ok(report), _) if !report.records.is_empty() => report.records,
        (_, Some(complaint)) => return no_jobs(Status::Error, complaint),
        _ if text.contains(sacct::DISABLED) => {
            return no_jobs(Status::Unsupported, "the cluster keeps no accounting");
        }
        (Ok(_), None) => {
            return no_jobs(
                Status::Unsupported,
                "it lists no job; accounting may not have caught up",
            );
        }
        (Err(error), None) => return no_jobs(Status::Error, &error.to_string()),
    };
    let jobs = latest_attempts(&records);
    let mut findings: Vec<Finding> = jobs.iter().filter_map(finding).collect();
    findings
        .extend(complaint.map(|complaint| Finding::new(Status::Error, Component::Node, complaint)));
    Inspection {
        status: findings
            .iter()
            .map(|finding| finding.status)
            .max()
            .unwrap_or(Status::Pass),
        summary: summary(&jobs),
        jobs,
        findings,
    }
}

/// The last attempt of each job. Slurm reuses ids, so records with the same id are the same job
/// only if the earlier one was requeued.
fn latest_attempts(records: &[Record]) -> Vec<InspectedJob> {
    let mut jobs: Vec<InspectedJob> = Vec::new();
    let mut requeued: HashMap<&JobId, usize> = HashMap::new();
    for record in records {
        let mut job = job(record);
        let index = requeued.remove(&record.id).unwrap_or(jobs.len());
        if let Some(before) = jobs.get_mut(index) {
            job.earlier = std::mem::take(&mut before.earlier);
            job.earlier.push(before.outcome.map(|outcome| {
                if outcome == Outcome::Live {
                    Outcome::Cancelled
                } else {
                    outcome
                }
            }));
            *before = job;
        } else {
            jobs.push(job);
        }
        // A narrow column can cut the numbers of array tasks, so that different tasks share an id.
        let is_one_job = !matches!(record.id, JobId::Tasks(..));
        if is_one_job && record.state.as_ref().is_some_and(State::may_requeue) {
            requeued.insert(&record.id, index);
        }
    }
    jobs
}

fn job(record: &Record) -> InspectedJob {
    let (verdict, usage) = (record.verdict(), record.usage());
    let (outcome, certain, evidence) = match &verdict {
        None => (None, false, "the file does not show its state".to_owned()),
        Some(verdict) if verdict.probably_oom => {
            (Some(Outcome::Oom), false, "killed by signal 9, as by a site that polls memory; the file lacks what would prove it".to_owned())
        }
        Some(verdict) if verdict.outcome == Outcome::Completed && !record.has_steps() => {
            (Some(verdict.outcome), false, "the job is COMPLETED, but its steps are not listed, and one may have run out of memory".to_owned())
        }
        Some(verdict) if verdict.outcome == Outcome::Completed && record.is_placeholder => {
            (Some(verdict.outcome), false, "accounting has not filled in its row yet, and it may be one task of an array".to_owned())
        }
        Some(verdict) => (Some(verdict.outcome), true, verdict.evidence.clone()),
    };
    InspectedJob {
        id: record.id.to_string(),
        outcome,
        certain,
        peak_mib: usage.map(|usage| usage.step),
        max_rss_mib: usage.map(|usage| usage.task),
        node_peak_mib: usage.map(|usage| usage.node),
        request_mib: record.memory,
        evidence,
        warning: verdict
            .and_then(|verdict| verdict.warning)
            .filter(|_| certain),
        earlier: Vec::new(),
        node: record
            .nodes
            .first()
            .filter(|_| record.nodes.len() == 1)
            .cloned(),
        is_placeholder: record.is_placeholder,
    }
}

fn finding(job: &InspectedJob) -> Option<Finding> {
    let (status, fix) = match job.outcome {
        Some(Outcome::Completed) if job.certain && job.warning.is_none() => return None,
        Some(Outcome::Completed) => (Status::Warn, None),
        None => (Status::Unsupported, None),
        Some(Outcome::Live) => (
            Status::Unsupported,
            Some("save the output again once the job has ended"),
        ),
        Some(Outcome::Oom) => (
            Status::Fail,
            Some("ask for more memory, or use `flow submit --on-oom 'bump_mem(2x)'`"),
        ),
        Some(Outcome::Timeout) => (
            Status::Fail,
            Some("ask for more time, or use `flow submit --on-timeout 'bump_time(2x)'`"),
        ),
        Some(Outcome::NodeFail) => (Status::Fail, Some("submit it again on other nodes")),
        Some(Outcome::Failed | Outcome::Cancelled) => (Status::Fail, None),
    };
    let fix = match job {
        InspectedJob { certain: true, .. } => fix,
        InspectedJob {
            is_placeholder: true,
            ..
        } => Some("save the output again in a few seconds"),
        _ => Some(SAVE_MORE),
    };
    Some(Finding {
        node: job.node.clone(),
        fix: fix.map(str::to_owned),
        evidence: vec![job.explanation().to_owned()],
        details: [("job".to_owned(), job.id.clone().into())].into(),
        ..Finding::new(
            status,
            Component::Node,
            format!("job {} {}", job.id, job.outcome_in_words()),
        )
    })
}

fn summary(jobs: &[InspectedJob]) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for job in jobs {
        *counts
            .entry(job.outcome.map_or("unknown", Outcome::name))
            .or_default() += 1;
    }
    let counts: Vec<String> = counts
        .iter()
        .map(|(outcome, number)| format!("{number} {outcome}"))
        .collect();
    format!("{}: {}", count(jobs.len(), "job"), counts.join(", "))
}
