//! `nccl.split`: finds the nodes that make a large NCCL run slow, wrong or hung.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use flow_cluster::{Node, Site};
use flow_engine::text::count;
use flow_engine::{
    Files, Invalid, Outcome, Plan, PlanContext, Problem, Status, StepContext, StepType,
};
use flow_nccl::{CUT_SHORT, Trial};
use flow_nccl::{Concern, Launch, Wanted};
use flow_rdma::pair::{Cause, Trouble};
use futures::future::join_all;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::locator::{Kind, Lane, Pattern};
use crate::pair_test::{
    Measure, NodeVerdicts, Note, PairTestRun, Participants, Sample, Subject, Summary,
};
use crate::switches::{Leaves, Switches};

/// Into how many parts a group is split. They run at once, so more parts cost no more time.
const PARTS: usize = 8;

/// The concerns that are about speed alone.
const SLOW: [&str; 2] = ["below_expected", "below_minimum"];

const MEASURE: Measure = Measure {
    name: "NCCL",
    unit: "GB/s",
    limits: None,
    kind: Kind {
        symmetric: true,
        lower_is_better: false,
        outlier: None,
    },
    fix: "run the playbooks `gpu` and `net-bandwidth` on this node and two good ones, and read its kernel log",
};

pub(crate) struct Split(pub(crate) Rc<Site>);

/// Finds the nodes at fault after an NCCL run over many was slow, wrong or hung. It splits them
/// into parts that run at once, splits the bad parts again, and tests the last suspects against
/// good partners.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// The nodes of the run that failed.
    nodes: Vec<Node>,
    /// `${{ steps.NAME.outputs.leaves }}` of a `fabric.switches` step.
    #[serde(default)]
    switches: Leaves,
    /// How each part is run.
    #[serde(default)]
    run: Trial,
    /// A further floor on each part's bus bandwidth, in GB/s, for nodes of no described type.
    #[schemars(range(min = 0))]
    min_busbw: Option<f64>,
}

/// Runs the parts of one step.
struct Runner<'a> {
    site: &'a Site,
    params: &'a Params,
    context: &'a StepContext,
    started: Cell<usize>,
}

impl StepType for Split {
    const NAME: &'static str = "nccl.split";
    const VALIDATES_EARLY: bool = true;
    type Params = Params;
    type Outputs = NodeVerdicts;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        params.run.validate()
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, _: &PlanContext<'_>) -> Result<Plan<NodeVerdicts>, Problem> {
        let nodes = count(params.nodes.len(), "node");
        Ok(Plan::action(format!(
            "run nccl-tests on ever smaller parts of {nodes}, until those at fault are found"
        )))
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<NodeVerdicts>, Problem> {
        let (mut roll, switches) = (
            Participants::of(&params.nodes, &[]),
            Switches::new(&params.switches),
        );
        let campaign = |members: Vec<_>| {
            // Three nodes cannot be split, and only one of their three pairs is free of a bad node.
            let tries_every_pair = members.len() == 3;
            let mut campaign = PairTestRun::new(
                members,
                vec![MEASURE],
                vec![Lane {
                    kind: 0,
                    from: 0,
                    to: 0,
                }],
                Pattern::Ring,
                &switches,
            );
            campaign.subject = Subject::Nodes;
            if !tries_every_pair {
                campaign.survey.skip_pattern();
            }
            campaign
        };
        let groups = roll.by_node(&switches, |node| {
            let clique = node.clique.as_ref().filter(|_| params.run.is_nvls());
            (&node.service, &node.accelerator, &node.hardware, clique)
        });
        params.run.prepare(&self.0, context).await?;
        let mut campaigns: Vec<PairTestRun> = groups.into_iter().map(campaign).collect();
        let runner = Runner {
            site: &self.0,
            params: &params,
            context,
            started: Cell::new(0),
        };
        join_all(campaigns.iter_mut().map(|campaign| runner.search(campaign))).await;

        let mut summary = Summary::of(&roll, &campaigns);
        if summary.problems.is_empty()
            && summary
                .verdicts
                .iter()
                .all(|verdict| verdict.faults.is_empty())
        {
            let problem = Problem::unsupported(
                "not_reproduced",
                "no node fails in a small group, so the fault lies between the groups, or comes and goes",
            );
            summary.problems.push(problem.with_fix(
                "run the playbook `net-bandwidth`, which tests the switches between them",
            ));
            summary.doubt(&roll);
        }
        Ok(summary.conclude(&roll, "bad_nodes", context, |sorted| sorted))
    }
}

impl Runner<'_> {
    async fn search(&self, campaign: &mut PairTestRun<'_>) {
        self.narrow(campaign).await;
        while let Some(tests) = campaign.next_round() {
            let groups: Vec<Vec<usize>> =
                tests.iter().map(|test| vec![test.from, test.to]).collect();
            for (test, sample) in tests.iter().zip(self.round(campaign, &groups).await) {
                campaign.record(test.from, test.to, sample);
            }
        }
    }

    /// Clears the parts that do well, and splits the others until they are too small.
    async fn narrow(&self, campaign: &mut PairTestRun<'_>) {
        let mut parts = split(0..campaign.members.len());
        while !parts.is_empty() {
            campaign.count_round();
            let groups: Vec<Vec<usize>> = parts.iter().map(|part| part.clone().collect()).collect();
            let samples = self.round(campaign, &groups).await;
            // If all parts fail, the faults are many, and pairs find them soonest.
            let is_sparse = samples.iter().any(|sample| sample.status == Status::Pass);
            for (part, sample) in std::mem::take(&mut parts).into_iter().zip(samples) {
                if sample.status == Status::Pass {
                    part.skip(1)
                        .for_each(|node| campaign.record(node - 1, node, sample.clone()));
                } else if part.len() == 2 {
                    campaign.record(part.start, part.start + 1, sample);
                } else if is_sparse {
                    parts.extend(split(part));
                }
            }
        }
    }

    /// Runs disjoint groups at once. It gives nothing if the cluster cannot run them.
    async fn round(&self, campaign: &mut PairTestRun<'_>, groups: &[Vec<usize>]) -> Vec<Sample> {
        let sizes = groups.iter().map(Vec::len).max().unwrap_or(0);
        self.context.note(format!(
            "running {} of up to {sizes} nodes",
            count(groups.len(), "group")
        ));
        let trial = |group: &Vec<usize>| {
            self.trial(
                group
                    .iter()
                    .map(|node| campaign.members[*node].node.clone())
                    .collect(),
            )
        };
        let samples: Result<Vec<Sample>, Problem> = join_all(groups.iter().map(trial))
            .await
            .into_iter()
            .collect();
        samples.unwrap_or_else(|problem| {
            campaign.stopped = Some(problem);
            Vec::new()
        })
    }

    async fn trial(&self, nodes: Vec<Node>) -> Result<Sample, Problem> {
        let index = self.started.replace(self.started.get() + 1);
        match self
            .params
            .run
            .run(self.site, &nodes, index, self.context)
            .await
        {
            Ok(launch) => self.judge(&launch),
            Err(problem) if CUT_SHORT.contains(&problem.reason.as_str()) => Ok(sample(
                Status::Fail,
                None,
                Some(&problem.message),
                String::new(),
            )),
            Err(problem) => Err(problem),
        }
    }

    fn judge(&self, launch: &Launch) -> Result<Sample, Problem> {
        let limits = flow_nccl::Limits {
            transport: Some(if self.params.run.is_nvls() {
                Wanted::Nvls
            } else {
                Wanted::Net
            }),
            min_busbw: self.params.min_busbw.filter(|floor| *floor > 0.0),
            hardware: launch
                .hardware
                .as_ref()
                .and_then(|name| flow_hardware::find(self.context.files(), name).ok()),
            ..flow_nccl::Limits::default()
        };
        let unreadable = |error| {
            Problem::error(
                "unreadable_log",
                format!("{}: {error}", launch.log.display()),
            )
        };
        let report = flow_nccl::judge_against(
            File::open(&launch.log).map_err(unreadable)?,
            &limits,
            Some(launch),
        );
        let evidence = launch
            .log
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let Some(run) = report.runs.first() else {
            return Ok(sample(
                Status::Fail,
                None,
                Some("the log holds no run"),
                evidence,
            ));
        };
        let tells = |concern: &&Concern| !concern.status.passed() || SLOW.contains(&concern.reason);
        Ok(match run.findings.iter().find(tells) {
            None => sample(Status::Pass, run.peak_busbw, None, evidence),
            Some(concern) if SLOW.contains(&concern.reason) => {
                sample(concern.status, run.peak_busbw, None, evidence)
            }
            // A missing tool or setting, or a log that proves too little, says nothing of a node.
            Some(concern) if concern.lies_in_setup || concern.status == Status::Unsupported => {
                return Err(concern.into());
            }
            Some(concern) => sample(Status::Fail, None, Some(&concern.summary), evidence),
        })
    }
}

fn sample(status: Status, value: Option<f64>, failure: Option<&str>, evidence: String) -> Sample {
    let note = Note {
        trouble: failure.map(|words| Trouble::new(Cause::Path, words)),
        evidence,
        count: None,
    };
    Sample {
        lane: 0,
        value,
        status,
        confessed: None,
        note,
    }
}

/// Even parts of at least two nodes. None, if there would be only one.
fn split(group: Range<usize>) -> Vec<Range<usize>> {
    let parts = (group.len() / 2).min(PARTS);
    let edge = |part: usize| group.start + group.len() * part / parts;
    (0..parts)
        .filter(|_| parts > 1)
        .map(|part| edge(part)..edge(part + 1))
        .collect()
}
