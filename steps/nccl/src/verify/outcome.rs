//! Turns the verdicts on a step's runs into its outcome.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use flow_engine::text::{count, some_of};
use flow_engine::{Check, Component, Figure, Finding, Outcome, Plot, Problem, Status, StepContext};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Concern, Launch, Run};

/// A fault on more hosts than this is the job's, and makes one finding.
const MOST_HOSTS_BLAMED: usize = 32;

/// The causes that lie in the host that reports them, and not in a peer or on the way to it.
const OF_THE_HOST: [&str; 6] = [
    "imex_down",
    "gpu_fault",
    "nic_fault",
    "fabric_manager",
    "nvls_bind",
    "gpu_count",
];

/// The fields of the worst run, which among equals is the slowest, and all runs.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Outputs {
    #[serde(flatten)]
    worst: Run,
    /// Every run of every launch.
    runs: Vec<Run>,
    /// The nodes of the launches that passed.
    good: Vec<String>,
    /// The nodes that failed for a cause of their own, such as IMEX, while others of their launch did not.
    bad: Vec<String>,
}

/// A run, and where it comes from.
pub(super) struct Judged<'a> {
    pub(super) run: Run,
    pub(super) log: PathBuf,
    pub(super) launch: Option<&'a Launch>,
}

pub(super) fn conclude(
    judged: Vec<Judged>,
    unread: Option<Problem>,
) -> Result<Outcome<Outputs>, Problem> {
    let slowness = |judged: &Judged| judged.run.peak_busbw.unwrap_or(0.0);
    let worst = judged.iter().min_by(|a, b| {
        Reverse(a.run.status)
            .cmp(&Reverse(b.run.status))
            .then(slowness(a).total_cmp(&slowness(b)))
    });
    let Some(worst) = worst else {
        return Err(unread.unwrap_or_else(|| {
            Problem::new(
                flow_engine::Status::Blocked,
                "nothing_launched",
                "the job has no launch to judge",
            )
        }));
    };
    let several = judged.len() > 1;
    let main = worst.run.findings.first().filter(|concern| {
        unread
            .as_ref()
            .is_none_or(|unread| concern.status >= unread.status)
    });
    let verdict = match (main, &unread) {
        (Some(concern), _) => {
            let mut problem = Problem::from(concern);
            let among = if several {
                format!("{}: ", worst.label())
            } else {
                String::new()
            };
            problem.message = format!("{among}{} in {}", problem.message, worst.log.display());
            Err(problem)
        }
        (None, Some(unread)) => Err(unread.clone()),
        (None, None) if several => Ok(format!(
            "{} (the slowest of {})",
            worst.run.summary(),
            count(judged.len(), "run")
        )),
        (None, None) => Ok(worst.run.summary()),
    };
    // A rehearsal marks its whole report, but a saved log may come from an earlier one.
    let mark = |message| match worst.launch {
        None if worst.run.simulated => format!("SIMULATED: {message}"),
        _ => message,
    };
    let verdict = verdict.map(mark).map_err(|problem| Problem {
        message: mark(problem.message),
        ..problem
    });
    let mut checks: Vec<Check> = judged.iter().flat_map(|one| one.checks(several)).collect();
    checks.extend(
        unread.map(|problem| Check::judged("log", problem.status, problem.message, "readable")),
    );
    let findings: Vec<Finding> = judged.iter().flat_map(|one| one.findings(main)).collect();
    let worst = worst.run.clone();
    let (good, bad) = sort_nodes(&judged);
    let outputs = Outputs {
        worst,
        runs: judged.into_iter().map(|one| one.run).collect(),
        good,
        bad,
    };
    Ok(Outcome::new(outputs, verdict)
        .with_checks(checks)
        .with_findings(findings))
}

/// The nodes whose bandwidth was judged, for good or ill, in every run of their launch.
pub(super) fn tested_nodes<'a>(judged: &'a [Judged]) -> BTreeSet<&'a String> {
    let (mut tested, mut untested) = (BTreeSet::new(), BTreeSet::new());
    for one in judged {
        let is_verdict = one.run.status.passed() || one.run.status == Status::Fail;
        if one.run.speed_judged && is_verdict && !one.nodes_at_work().is_empty() {
            tested.extend(one.nodes_at_work());
        } else {
            untested.extend(one.launch.iter().flat_map(|launch| &launch.nodes));
        }
    }
    &tested - &untested
}

/// The good nodes and the bad. A launch may hold several runs, and all must pass.
fn sort_nodes(judged: &[Judged]) -> (Vec<String>, Vec<String>) {
    let nodes = |passed: bool| -> BTreeSet<&String> {
        let runs = judged
            .iter()
            .filter(|one| one.run.status.passed() == passed);
        runs.filter_map(|one| one.launch)
            .flat_map(|launch| &launch.nodes)
            .collect()
    };
    let good = &nodes(true) - &nodes(false);
    let bad: BTreeSet<&String> = judged.iter().flat_map(Judged::culprits).collect();
    [good, bad]
        .map(|names| names.into_iter().cloned().collect())
        .into()
}

impl Judged<'_> {
    fn culprits(&self) -> impl Iterator<Item = &String> {
        let nodes = self.launch.map_or(&[][..], |launch| &launch.nodes);
        let is_theirs = |concern: &&Concern| {
            concern.status == Status::Fail
                && OF_THE_HOST.contains(&concern.reason)
                && concern.hosts.len() < nodes.len()
        };
        let hosts = self
            .run
            .findings
            .iter()
            .filter(is_theirs)
            .flat_map(|concern| &concern.hosts);
        hosts.filter(|host| nodes.contains(host))
    }

    /// Tells the report which NCCL ran, and the curve that was measured.
    pub(super) fn record(&self, context: &StepContext) {
        let (run, nodes) = (&self.run, self.nodes_at_work());
        if let Some(version) = run.nccl_version.as_ref().filter(|_| !nodes.is_empty()) {
            context.ran_on("nccl", version, nodes);
        }
        if !run.curve.is_empty() {
            let floors = run.checks.iter().filter_map(|check| check.at_least);
            context.figure(Figure {
                title: format!("{} ({})", run.summary(), self.label()),
                unit: "GB/s".to_owned(),
                floor: floors.reduce(f64::max),
                ceiling: run.ceiling_busbw,
                plot: Plot::Curve {
                    points: run.curve.clone(),
                },
            });
        }
    }

    /// The launch's nodes, if the run shows all of them at work, for good or ill.
    fn nodes_at_work(&self) -> &[String] {
        let run = &self.run;
        match self.launch {
            Some(launch)
                if run.ranks == Some(launch.ranks)
                    && run.hosts.is_none_or(|hosts| hosts == launch.hosts)
                    && (run.complete || run.status == Status::Fail) =>
            {
                &launch.nodes
            }
            _ => &[],
        }
    }

    /// What tells this run from the step's others.
    fn label(&self) -> String {
        match self.launch {
            Some(launch) => some_of(&launch.nodes, 2),
            None => format!("line {}", self.run.first_line),
        }
    }

    fn checks(&self, several: bool) -> impl Iterator<Item = Check> {
        self.run.checks.iter().cloned().map(move |mut check| {
            if several {
                check.name = format!("{} ({})", check.name, self.label());
            }
            check
        })
    }

    /// One finding for each host at fault. `main` is the step's own problem, and is repeated only
    /// to name a host.
    fn findings(&self, main: Option<&Concern>) -> Vec<Finding> {
        let mut findings = Vec::new();
        for concern in &self.run.findings {
            if (1..=MOST_HOSTS_BLAMED).contains(&concern.hosts.len()) {
                findings.extend(
                    concern
                        .hosts
                        .iter()
                        .map(|host| self.finding(concern, Some(host))),
                );
            } else if concern.status == Status::Fail
                || !main.is_some_and(|main| std::ptr::eq(main, concern))
            {
                findings.push(self.finding(concern, None));
            }
        }
        findings
    }

    fn finding(&self, concern: &Concern, host: Option<&String>) -> Finding {
        let component = match (host, &concern.device) {
            (None, _) => Component::Link,
            (Some(_), None) => Component::Node,
            (Some(_), Some(_)) => Component::Nic,
        };
        let cited = self
            .run
            .evidence
            .iter()
            .filter(|evidence| concern.lines.contains(&evidence.line));
        let mut finding = Finding {
            // A name that no launched node answers to is only the log's word.
            node: host
                .filter(|host| self.launch.is_none_or(|launch| launch.nodes.contains(host)))
                .cloned(),
            device: concern.device.clone(),
            fix: Some(concern.fix.to_owned()),
            evidence: cited
                .map(|evidence| {
                    format!(
                        "{}:{}: {}",
                        self.log.display(),
                        evidence.line,
                        evidence.text
                    )
                })
                .collect(),
            ..Finding::new(concern.status, component, concern.summary.clone())
        };
        finding.reason = Some(concern.reason.to_owned());
        if host.is_none()
            && let Some(launch) = self.launch
        {
            (finding.nodes, finding.whole_job) = (launch.nodes.clone(), true);
        }
        finding
    }
}
