//! `gpu.nvreg`: checks the driver flag that GPUDirect RDMA needs on Grace.

use flow_checks::{NodeCheck, NodePlan, none_if_blank};
use flow_cluster::{Command, ImageChoice, Node, Site, Task, TaskOutput, Work};
use flow_engine::text::{count, shorten, some_of};
use flow_engine::{
    Check, Component, Files, Finding, Load, NodeVerdicts, Outcome, Problem, Status, StepContext,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::driver::{self, FLAG, Flag};

const FOLDER: &str = "/proc/driver/nvidia";

/// Checks that each node's NVIDIA driver has `NVreg_GrdmaPciTopoCheckOverride=1`. Without it, GB200
/// nodes on EKS and OKE lose GPUDirect RDMA, and NCCL falls back to sockets. A node that lacks the
/// flag, or whose driver cannot be read, joins no later job.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nvreg {
    /// The nodes. By default, all that `cluster.nodes` chose.
    nodes: Vec<Node>,
    /// Checks only the nodes with this family of GPUs, such as `gb200`. Leave it out to check all.
    #[serde(default, deserialize_with = "none_if_blank")]
    accelerator: Option<String>,
}

impl Nvreg {
    fn family(&self) -> Option<String> {
        Some(self.accelerator.as_ref()?.to_ascii_lowercase())
    }

    /// The nodes that need the flag, and the others.
    fn split_nodes(&self) -> (Vec<&Node>, Vec<&Node>) {
        let family = self.family();
        let needs_flag = |node: &&Node| family.is_none() || node.accelerator == family;
        self.nodes.iter().partition(needs_flag)
    }
}

/// What the nodes' drivers say.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    /// The nodes that have the flag set.
    good: Vec<String>,
    /// The others, which must stay out of jobs. This includes nodes whose driver could not be read,
    /// which the run's roster calls unproven, not bad.
    bad: Vec<String>,
    /// Each node's answer.
    nodes: Vec<NodeFlag>,
}

/// One node's answer.
#[derive(Debug, Serialize, JsonSchema)]
struct NodeFlag {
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

fn work<'a>(nodes: &[&'a Node]) -> Vec<Work<'a>> {
    let cat = |file| Command::new(file, ["cat".to_owned(), format!("{FOLDER}/{file}")]);
    let work = |node: &&'a Node| Work {
        node,
        commands: vec![cat("version"), cat("params")],
    };
    nodes.iter().map(work).collect()
}

impl NodeCheck for Nvreg {
    const NAME: &'static str = "gpu.nvreg";
    const TAKES: Load = Load::Inspection;
    type Outputs = Outputs;

    fn images(_: &Value) -> Vec<ImageChoice> {
        vec![ImageChoice::new("probe")]
    }

    fn plan(&self, _: &Site, _: &Files) -> Result<NodePlan<'_, Outputs>, Problem> {
        let (chosen, others) = self.split_nodes();
        // The nodes of a plan may be placeholders of no known family. It must still show the pod.
        let shown = if chosen.is_empty() { &others } else { &chosen };
        let mut actions = vec![format!("check that the driver has {FLAG}: 1")];
        actions.extend(
            (self.family()).map(|family| format!("leave out the nodes that have no {family} GPUs")),
        );
        Ok(NodePlan {
            tasks: vec![(task(), work(shown))],
            actions,
            outputs: Outputs {
                good: chosen.iter().map(|node| node.name.clone()).collect(),
                bad: Vec::new(),
                nodes: Vec::new(),
            },
        })
    }

    async fn run(&self, site: &Site, context: &StepContext) -> Result<Outcome<Outputs>, Problem> {
        let (nodes, exempt) = self.split_nodes();
        if nodes.is_empty() {
            let lack = self.family().map_or_else(
                || "`nodes` is empty".to_owned(),
                |family| format!("`nodes` has none with {family} GPUs"),
            );
            return Err(Problem::unsupported("too_few_nodes", lack));
        }
        let results = site.run_task(&task(), &work(&nodes), context).await?;
        let readings: Vec<NodeFlag> = nodes
            .into_iter()
            .zip(results)
            .map(|(node, result)| read(node.name.clone(), result))
            .collect();
        for NodeFlag { node, driver, .. } in &readings {
            if let Some(version) = driver {
                context.ran_on("driver", version, [node]);
            }
        }
        let read = readings
            .iter()
            .filter(|reading| reading.flag != Flag::Unreadable);
        // If the step ends in an error and names no tested node, all its nodes count as untested.
        if read.clone().count() < readings.len() {
            context.tested_nodes(read.map(|reading| &reading.node));
        }
        let mut verdicts = NodeVerdicts::default();
        verdicts.prove(exempt.iter().map(|node| &node.name));
        Ok(conclude(readings).with_verdicts(&verdicts))
    }
}

fn read(node: String, result: Result<TaskOutput, Problem>) -> NodeFlag {
    let output = match result {
        Ok(output) => output,
        Err(problem) => {
            return NodeFlag {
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
    NodeFlag {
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

fn conclude(readings: Vec<NodeFlag>) -> Outcome<Outputs> {
    let problems = || {
        readings
            .iter()
            .filter_map(|reading| Some((reading, reading.problem.as_ref()?)))
    };
    let finding = |(reading, problem): (&NodeFlag, &Problem)| Finding {
        node: Some(reading.node.clone()),
        evidence: reading.evidence.clone(),
        reason: Some(problem.reason.clone()),
        ..Finding::of(problem, Component::Node)
    };
    let findings: Vec<Finding> = problems().map(finding).collect();
    let names = || readings.iter().map(|reading| &reading.node);
    let mut verdicts = NodeVerdicts::from_findings(&findings);
    verdicts.prove(names());
    // One node that falls back to sockets slows down the whole job.
    verdicts.hold_back(problems().map(|(reading, _)| &reading.node), Load::Job);
    let (good, bad): (Vec<String>, Vec<String>) =
        (names().cloned()).partition(|node| verdicts.can_take(node, Load::Job));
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
    .with_verdicts(&verdicts)
}
