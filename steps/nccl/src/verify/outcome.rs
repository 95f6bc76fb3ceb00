//! Turns the verdicts on a step's runs into its outcome.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use flow_engine::text::{count, some_of};
use flow_engine::{
    Better, Check, Component, Figure, Finding, Measurement, NodeVerdicts, Outcome, Plot, Problem,
    Status, StepContext,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::nodes::convicts;
use crate::{Collective, Concern, Launch, Run};

/// A fault on more hosts than this is the job's, and makes one finding.
const MOST_HOSTS_BLAMED: usize = 32;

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
    verdicts: &NodeVerdicts,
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
    let measurements: Vec<Measurement> = judged
        .iter()
        .filter_map(|one| one.measurement(several))
        .collect();
    let launches = judged.iter().filter_map(|one| one.launch);
    let nodes: BTreeSet<&String> = launches.flat_map(|launch| &launch.nodes).collect();
    let flow_engine::Roster { good, bad, .. } = verdicts.sort(nodes);
    let outputs = Outputs {
        worst,
        runs: judged.into_iter().map(|one| one.run).collect(),
        good,
        bad,
    };
    Ok(Outcome::new(outputs, verdict)
        .with_checks(checks)
        .with_findings(findings)
        .with_measurements(measurements))
}

/// The nodes whose bandwidth was judged, whatever the verdict, in every run of their launch.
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

impl Judged<'_> {
    /// The run's peak bus bandwidth or, if a lower figure such as the sustained one missed its
    /// limit, that figure. It belongs to the whole job, and to no single node.
    fn measurement(&self, several: bool) -> Option<Measurement> {
        let run = &self.run;
        let rows = || run.checks.iter().filter(|row| row.unit.is_some());
        let missed = rows().filter(|row| row.status != Status::Pass);
        let value = (missed.filter_map(|row| row.value.as_f64())).fold(run.peak_busbw?, f64::min);
        let group = match self.launch {
            Some(launch) => launch.group(),
            None => run.collective.filter(|_| several).map(Collective::name),
        };
        let judged = rows().map(|row| row.status).max();
        Some(Measurement {
            group: group.map(str::to_owned),
            at_least: rows().filter_map(|row| row.at_least).reduce(f64::max),
            at_most: rows().filter_map(|row| row.at_most).reduce(f64::min),
            status: judged.filter(|_| run.speed_judged).unwrap_or(run.status),
            better: Some(Better::Higher),
            ..Measurement::new("nccl_busbw", Some(value), "GB/s")
        })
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

    /// The launch's nodes, if the run shows that all of them took part.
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
            // A host name that belongs to no launched node must not pass for a node's.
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
        // A host that only showed the failure is a suspect like the others, and not yet bad.
        if let Some(launch) = self.launch
            && (host.is_none() || (concern.status == Status::Fail && !convicts(concern, launch)))
        {
            (finding.nodes, finding.whole_job) = (launch.nodes.clone(), true);
        }
        finding
    }
}
