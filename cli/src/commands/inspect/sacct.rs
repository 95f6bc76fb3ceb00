//! Saved output of `sacct`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use flow_engine::text::count;
use flow_engine::{Component, Diagnostic, Finding, Source, Status};
use flow_sbatch::describe;
use flow_slurm_client::sacct::{self, Malformed, Outcome, Record};
use flow_slurm_client::{JobId, Mib, State};
use serde::Serialize;
use serde_json::json;

use super::{Judgement, Tool};
use crate::render::Table;

pub(super) const TOOL: Tool = Tool {
    name: "sacct",
    recognises,
    judge,
};

const SAVE_MORE: &str =
    "save `sacct -P -o JobID,State,ExitCode,ReqMem,MaxRSS,NNodes,NTasks`, without -X";

#[derive(Serialize)]
struct Job {
    id: String,
    /// Null if the file has no state for it.
    outcome: Option<Outcome>,
    /// False where the file lacks the rows or columns that would prove the outcome.
    certain: bool,
    /// The largest step on one node, with all its tasks there.
    peak_mib: Option<Mib>,
    /// The largest single task.
    max_rss_mib: Option<Mib>,
    /// All that one node held at once, the batch script included.
    node_peak_mib: Option<Mib>,
    /// What it was given on each node.
    request_mib: Option<Mib>,
    evidence: String,
    warning: Option<String>,
    /// How its attempts before Slurm's requeues ended.
    earlier: Vec<Option<Outcome>>,
    #[serde(skip)]
    node: Option<String>,
    #[serde(skip)]
    is_placeholder: bool,
}

fn recognises(text: &str) -> bool {
    sacct::has_header(text) || text.contains(sacct::DISABLED) || text.starts_with("sacct: ")
}

/// A parser's complaint, with its place in the file.
pub(crate) fn malformed(source: &Arc<Source>, error: &Malformed) -> Diagnostic {
    let mut lines = source.text().split_inclusive('\n');
    let start: usize = lines.by_ref().take(error.line - 1).map(str::len).sum();
    Diagnostic::new(&error.cause).at(
        source,
        start..start + lines.next().unwrap_or_default().trim_end().len(),
    )
}

fn judge(text: &str) -> Judgement {
    let nothing =
        |status, summary: &str| Judgement::nothing(status, summary, json!({ "jobs": [] }));
    let complaint = text
        .lines()
        .rfind(|line| line.starts_with("sacct: error") || line.starts_with("sacct: fatal"));
    let records = match (sacct::parse(text), complaint) {
        (Ok(report), _) if !report.records.is_empty() => report.records,
        (_, Some(complaint)) => return nothing(Status::Error, complaint),
        _ if text.contains(sacct::DISABLED) => {
            return nothing(Status::Unsupported, "the cluster keeps no accounting");
        }
        (Ok(_), None) => {
            return nothing(
                Status::Unsupported,
                "it lists no job; accounting may not have caught up",
            );
        }
        (Err(error), None) => return nothing(Status::Error, &error.to_string()),
    };
    let jobs = latest_attempts(&records);
    let mut findings: Vec<Finding> = jobs.iter().filter_map(finding).collect();
    findings
        .extend(complaint.map(|complaint| Finding::new(Status::Error, Component::Node, complaint)));
    Judgement {
        status: findings
            .iter()
            .map(|finding| finding.status)
            .max()
            .unwrap_or(Status::Pass),
        summary: summary(&jobs),
        text: table(&jobs),
        facts: json!({ "jobs": jobs }),
        findings,
    }
}

/// One entry a job. Records that share an id are one job only if Slurm requeued it: ids are reused.
fn latest_attempts(records: &[Record]) -> Vec<Job> {
    let mut jobs: Vec<Job> = Vec::new();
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
        // Tasks whose numbers a narrow column has cut look alike, and are not the same.
        let is_one_job = !matches!(record.id, JobId::Tasks(..));
        if is_one_job && record.state.as_ref().is_some_and(State::may_requeue) {
            requeued.insert(&record.id, index);
        }
    }
    jobs
}

fn job(record: &Record) -> Job {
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
    Job {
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

fn finding(job: &Job) -> Option<Finding> {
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
        Job { certain: true, .. } => fix,
        Job {
            is_placeholder: true,
            ..
        } => Some("save the output again in a few seconds"),
        _ => Some(SAVE_MORE),
    };
    Some(Finding {
        node: job.node.clone(),
        fix: fix.map(str::to_owned),
        evidence: vec![job.warning.as_ref().unwrap_or(&job.evidence).clone()],
        details: [("job".to_owned(), job.id.clone().into())].into(),
        ..Finding::new(
            status,
            Component::Node,
            format!("job {} {}", job.id, outcome_words(job)),
        )
    })
}

fn outcome_words(job: &Job) -> String {
    let doubt = if job.certain || job.outcome.is_none() {
        ""
    } else {
        "probably "
    };
    format!("{doubt}{}", describe(job.outcome))
}

fn summary(jobs: &[Job]) -> String {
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

fn table(jobs: &[Job]) -> String {
    let mut table = Table::headed(["JOB", "OUTCOME", "REQUEST", "PEAK", "WHY"]);
    let size = |mib: Option<Mib>| mib.map_or("-".to_owned(), |mib| mib.to_string());
    for job in jobs {
        table.row([
            &*job.id,
            &outcome_words(job),
            &size(job.request_mib),
            &size(job.peak_mib),
            job.warning.as_ref().unwrap_or(&job.evidence),
        ]);
    }
    table.to_string()
}
