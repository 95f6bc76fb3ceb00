//! `gpu.nvreg`: checks the driver flag that GPUDirect RDMA needs on Grace.

use std::rc::Rc;

use flow_checks::given;
use flow_cluster::{Command, Node, Site, Task, TaskOutput, Work};
use flow_engine::text::{count, shorten, some_of};
use flow_engine::{
    Check, Component, Finding, Outcome, Plan, PlanContext, PlannedOutputs, Problem, Status,
    StepContext, StepType,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::driver::{self, FLAG, Flag};

const FOLDER: &str = "/proc/driver/nvidia";

pub(crate) struct Nvreg(pub(crate) Rc<Site>);

/// Checks that each node's NVIDIA driver has `NVreg_GrdmaPciTopoCheckOverride=1`. Without it, GB200
/// nodes on EKS and OKE lose GPUDirect RDMA, and NCCL falls back to sockets.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// The `selected` of a `cluster.nodes` step.
    nodes: Vec<Node>,
    /// Only those of them with this family of GPUs, such as `gb200`. Leave it out for all.
    accelerator: Option<String>,
}

impl Params {
    fn family(&self) -> Option<String> {
        given(self.accelerator.as_ref()?.to_ascii_lowercase())
    }

    fn chosen(&self) -> Vec<Node> {
        let family = self.family();
        let fits = |node: &&Node| family.is_none() || node.accelerator == family;
        self.nodes.iter().filter(fits).cloned().collect()
    }
}

/// What the nodes' drivers say.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    /// The nodes that have the flag set.
    good: Vec<String>,
    /// The others.
    bad: Vec<String>,
    /// Each node's answer.
    nodes: Vec<Reading>,
}

/// One node's answer.
#[derive(Debug, Serialize, JsonSchema)]
struct Reading {
    /// The node's name.
    node: String,
    /// Its driver's version, if that could be read.
    driver: Option<String>,
    /// The state of the flag.
    flag: Flag,
    #[serde(skip)]
    problem: Option<Problem>,
    /// The line that shows the flag, and the file that holds it.
    #[serde(skip)]
    evidence: Vec<String>,
}

fn task() -> Task {
    Task {
        host_folder: Some(FOLDER),
        ..Task::new("nvreg")
    }
}

fn work(nodes: &[Node]) -> Vec<Work<'_>> {
    let cat = |file| Command::new(file, ["cat".to_owned(), format!("{FOLDER}/{file}")]);
    Work::everywhere(nodes, &[cat("version"), cat("params")])
}

impl StepType for Nvreg {
    const NAME: &'static str = "gpu.nvreg";
    type Params = Params;
    type Outputs = Outputs;

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        // A plan's nodes may only stand for the real ones, and it must show the pod all the same.
        let chosen = params.chosen();
        let shown = if chosen.is_empty() {
            &params.nodes
        } else {
            &chosen
        };
        let Plan {
            mut actions,
            manifests,
            ..
        } = self.0.plan_task(&task(), &work(shown), context)?;
        actions.push(format!("check that the driver has {FLAG}: 1"));
        actions.extend(
            params
                .family()
                .map(|family| format!("leave out the nodes that have no {family} GPUs")),
        );
        Ok(Plan {
            actions,
            manifests,
            // Later steps are planned as they would run on healthy nodes.
            outputs: PlannedOutputs::Placeholder(Outputs {
                good: chosen.into_iter().map(|node| node.name).collect(),
                bad: Vec::new(),
                nodes: Vec::new(),
            }),
        })
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let nodes = params.chosen();
        if nodes.is_empty() {
            let lack = params.family().map_or_else(
                || "`nodes` is empty".to_owned(),
                |family| format!("`nodes` has none with {family} GPUs"),
            );
            return Err(Problem::unsupported("too_few_nodes", lack));
        }
        let results = self.0.run_task(&task(), &work(&nodes), context).await?;
        let readings: Vec<Reading> = nodes
            .into_iter()
            .zip(results)
            .map(|(node, result)| read(node.name, result))
            .collect();
        for Reading { node, driver, .. } in &readings {
            if let Some(version) = driver {
                context.ran_on("driver", version, [node]);
            }
        }
        let read = readings
            .iter()
            .filter(|reading| reading.flag != Flag::Unreadable);
        // Without this, one node that cannot be read would count all as not measured.
        if read.clone().count() < readings.len() {
            context.tested_nodes(read.map(|reading| &reading.node));
        }
        Ok(conclude(readings))
    }
}

fn read(node: String, result: Result<TaskOutput, Problem>) -> Reading {
    let output = match result {
        Ok(output) => output,
        Err(problem) => {
            return Reading {
                node,
                driver: None,
                flag: Flag::Unreadable,
                problem: Some(problem),
                evidence: Vec::new(),
            };
        }
    };
    let file = |name| {
        output
            .of(name)
            .filter(|file| file.code == 0)
            .map(|file| file.text.as_str())
    };
    let version = file("version").and_then(driver::version);
    let flag = driver::flag(version, file("params"));
    let driver = version.unwrap_or_default();
    let problem = match flag {
        Flag::Set => None,
        Flag::Unset => Some(Problem::fail("nvreg_unset", format!("NVreg_{FLAG} is not set to 1")).with_fix(format!(
            "put NVreg_{FLAG}=1 in nvidia.conf of the ConfigMap that the GPU Operator's ClusterPolicy names in \
             spec.driver.kernelModuleConfig; deleting the driver's pods does not reload the module"
        ))),
        Flag::Ineffective => Some(
            Problem::fail("nvreg_ineffective", format!("the flag NVreg_{FLAG} cannot help on driver {driver}: 595 and later ignore it"))
                .with_fix("pin a driver from 570 to 590 in the GPU Operator's ClusterPolicy (spec.driver.version)"),
        ),
        Flag::TooOld => Some(
            Problem::fail("old_driver", format!("driver {driver} is too old to have NVreg_{FLAG}"))
                .with_fix("move to a driver from 570 to 590 in the GPU Operator's ClusterPolicy (spec.driver.version), and set the flag"),
        ),
        Flag::Unreadable => {
            let name = if version.is_none() { "version" } else { "params" };
            let said = output.of(name).map(|file| file.text.trim()).unwrap_or_default();
            let message = format!("NVreg_{FLAG} is undetermined, as {FOLDER}/{name} is unreadable ({})", shorten(said, 120));
            Some(Problem::error("nvreg_unreadable", message).with_fix(format!("check that the driver is loaded, and that a hostPath mount may read {FOLDER}")))
        }
    };
    let lines = file("params").unwrap_or_default().lines();
    let shown = lines.filter(|line| line.starts_with(FLAG)).take(1);
    Reading {
        evidence: shown
            .chain([output.evidence.as_str()])
            .map(str::to_owned)
            .collect(),
        driver: version.map(str::to_owned),
        node,
        flag,
        problem,
    }
}

fn conclude(readings: Vec<Reading>) -> Outcome<Outputs> {
    let names = |good: bool| -> Vec<String> {
        readings
            .iter()
            .filter(|reading| reading.problem.is_none() == good)
            .map(|reading| reading.node.clone())
            .collect()
    };
    let (good, bad) = (names(true), names(false));
    let problems = || {
        readings
            .iter()
            .filter_map(|reading| Some((reading, reading.problem.as_ref()?)))
    };
    let verdict = match problems().min_by_key(|(reading, _)| reading.flag) {
        None => Ok(format!(
            "NVreg_{FLAG} is set on {}",
            count(good.len(), "node")
        )),
        Some((_, worst)) => {
            let alike: Vec<&String> = problems()
                .filter(|(_, problem)| problem.reason == worst.reason)
                .map(|(reading, _)| &reading.node)
                .collect();
            let others = problems().filter(|(_, problem)| problem.reason != worst.reason);
            let others = some_of(
                others.map(|(reading, problem)| {
                    format!("{} ({})", reading.node, problem.reason.replace('_', " "))
                }),
                8,
            );
            let also = if alike.len() < bad.len() {
                format!("; also {others}")
            } else {
                String::new()
            };
            Err(Problem {
                message: format!("on {}: {}{also}", some_of(alike, 16), worst.message),
                ..worst.clone()
            })
        }
    };
    let status = verdict
        .as_ref()
        .map_or_else(|problem| problem.status, |_| Status::Pass);
    let check = Check::judged(
        "nodes with the driver flag",
        status,
        good.len(),
        format!("all {}", readings.len()),
    );
    let finding = |(reading, problem): (&Reading, &Problem)| Finding {
        node: Some(reading.node.clone()),
        evidence: reading.evidence.clone(),
        ..Finding::of(problem, Component::Node)
    };
    let findings: Vec<Finding> = problems().map(finding).collect();
    Outcome::new(
        Outputs {
            good,
            bad,
            nodes: readings,
        },
        verdict,
    )
    .with_checks([check])
    .with_findings(findings)
}
