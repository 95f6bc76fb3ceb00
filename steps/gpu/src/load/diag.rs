//! `gpu.diag`: NVIDIA's own diagnostics on every node.

use std::rc::Rc;

use flow_checks::{Answer, NodeCheckRun, Part, Roster, given, hardware_of, peers};
use flow_cluster::{Command, Node, Site, Task, Work};
use flow_engine::text::count;
use flow_engine::{
    Duration, Files, Finding, Invalid, Outcome, Plan, PlanContext, PlannedOutputs, Problem, Status,
    StepContext, StepType,
};
use flow_hardware::Vendor;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{LOAD, Loaded, describe, most_offered, too_few_gpus, validate_share, whole};
use crate::judge::{self, check, pcie};
use crate::read::dcgm;
use crate::scripts;

/// How many minutes one run of each level may take: several times what it needs.
const MINUTES: [u64; 4] = [5, 20, 90, 300];

pub(crate) struct Diag(pub(crate) Rc<Site>);

/// Runs `dcgmi diag` on each node's NVIDIA GPUs, again and again for a time, and fails a GPU that
/// is throttled meanwhile.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// The nodes: `${{ steps.NAME.outputs.selected }}` of a `cluster.nodes` step.
    nodes: Vec<Node>,
    /// 1 takes seconds, 2 about two minutes, 3 about 15 minutes and 4 over an hour.
    #[serde(default = "medium")]
    #[schemars(range(min = 1, max = 4))]
    level: usize,
    /// For how long new runs are started. Without it, there is one.
    #[serde(default)]
    duration: Duration,
    /// The part of `duration` that this step takes, where several share it.
    #[serde(default = "whole")]
    share: f64,
    /// The fewest PCIe lanes that pass DCGM's `pcie` test, for GPUs that are wired with fewer than
    /// 16. 0 keeps DCGM's own limit.
    #[serde(default)]
    pcie_width: u64,
    /// An image with DCGM, in place of the usual one. On Slurm, it asks for a container.
    #[serde(default)]
    image: String,
}

fn medium() -> usize {
    2
}

impl Params {
    fn time(&self) -> std::time::Duration {
        self.duration.0.mul_f64(self.share)
    }

    fn task(&self) -> Task {
        let image = given(self.image.clone());
        Task {
            container: image.is_some(),
            image: image.or(Some("dcgm".to_owned())),
            gpus: true,
            privileged: true,
            ..Task::new("diag")
        }
    }

    /// The work of the nodes that DCGM knows, and the others.
    fn work(&self, site: &Site, files: &Files) -> (Vec<Work<'_>>, Vec<&Node>) {
        let argv = scripts::load_argv(
            self.time(),
            "\"(warn|fail)",
            &format!("dcgmi diag -r {} -j", self.level),
        );
        let command = Command::new(LOAD, argv)
            .within(self.time() + std::time::Duration::from_mins(MINUTES[self.level - 1]));
        let (amd, nvidia): (Vec<_>, Vec<_>) = self
            .nodes
            .iter()
            .partition(|node| site.vendor(node, files) == Some(Vendor::Amd));
        (
            nvidia
                .into_iter()
                .map(|node| Work {
                    node,
                    commands: vec![command.clone()],
                })
                .collect(),
            amd,
        )
    }
}

impl StepType for Diag {
    const NAME: &'static str = "gpu.diag";
    const VALIDATES_EARLY: bool = true;
    type Params = Params;
    type Outputs = Roster;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        if !(1..=MINUTES.len()).contains(&params.level) {
            return Err(Invalid::new("level", "`level` must be from 1 to 4"));
        }
        validate_share(params.share)
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Roster>, Problem> {
        let Plan {
            mut actions,
            manifests,
            ..
        } = self.0.plan_task(
            &params.task(),
            &params.work(&self.0, context.files()).0,
            context,
        )?;
        actions.push(format!(
            "run dcgmi diag at level {} {}, and watch for throttling",
            params.level,
            describe(params.time())
        ));
        Ok(Plan {
            actions,
            manifests,
            outputs: PlannedOutputs::Unknown,
        })
    }

    async fn run(&self, params: Params, context: &StepContext) -> Result<Outcome<Roster>, Problem> {
        let mut survey = NodeCheckRun::new(&params.nodes, context);
        let (work, amd) = params.work(&self.0, context.files());
        for node in amd {
            let problem = Problem::unsupported("not_nvidia", "DCGM cannot test AMD GPUs")
                .with_fix("leave this step out for these nodes");
            survey.report(node, None, [Part::node().finding(check::DIAG, problem, "")]);
        }
        for group in peers(survey.ask(&self.0, &params.task(), &work).await) {
            let may_be_half_wired =
                hardware_of(group[0].node, context.files())?.is_none() && none_is_wider(&group);
            let most = most_offered(&group);
            for answer in &group {
                let mut findings = judge(answer, given(params.pcie_width), may_be_half_wired);
                findings.extend(too_few_gpus(answer.node, most, check::DIAG));
                survey.report(answer.node, Some(&answer.output.evidence), findings);
            }
        }
        let passed = format!(
            "{} passed dcgmi diag at level {}, run {}",
            count(work.len(), "node"),
            params.level,
            describe(params.time())
        );
        Ok(survey.conclude(&[check::DIAG, check::THROTTLING], passed, |roster| roster))
    }
}

/// Whether DCGM found 8 PCIe lanes or fewer on every GPU of the nodes on which it ran to its end.
fn none_is_wider(group: &[Answer]) -> bool {
    let diagnoses = group
        .iter()
        .filter_map(|answer| dcgm::read(&answer.output.of(LOAD)?.text));
    let mut whole = diagnoses.filter(|diagnosis| diagnosis.error.is_none());
    whole.all(|diagnosis| judge::dcgm::none_is_wider(&diagnosis))
}

fn judge(answer: &Answer, pcie_width: Option<u64>, may_be_half_wired: bool) -> Vec<Finding> {
    let loaded = match Loaded::read(answer, check::DIAG, "dcgmi") {
        Ok(loaded) => loaded,
        Err(finding) => return vec![*finding],
    };
    let incomplete = |message: String| {
        Part::node().finding(
            check::DIAG,
            Problem::error("diag_incomplete", message),
            loaded.text,
        )
    };
    let Some(mut diagnosis) = dcgm::read(loaded.text) else {
        return vec![incomplete(format!(
            "dcgmi printed no diagnosis, and exited with code {}",
            loaded.code
        ))];
    };
    let floor = pcie_width.or(may_be_half_wired.then_some(pcie::HALF_WIDTH));
    let is_narrow = floor.is_some_and(|floor| judge::dcgm::accept_width(&mut diagnosis, floor));
    let mut findings = judge::dcgm::judge(&diagnosis, &loaded.gpus);
    if is_narrow && pcie_width.is_none() {
        findings.push(Part::node().finding(check::DIAG, pcie::half_wired(), ""));
    }
    if findings
        .iter()
        .all(|finding| finding.status <= Status::Warn)
    {
        let tested = judge::dcgm::gpus_with(&diagnosis, None).len();
        if loaded.code != 0 && !is_narrow {
            findings.push(incomplete(format!(
                "dcgmi exited with code {}, and names no failure",
                loaded.code
            )));
        } else if (1..loaded.gpus.len()).contains(&tested) {
            findings.push(incomplete(format!(
                "dcgmi tested {tested} of {} GPUs",
                loaded.gpus.len()
            )));
        }
    }
    findings.extend(loaded.throttling());
    findings
}
