//! `gpu.all_reduce`: NCCL among the GPUs of each node by itself.

use std::collections::BTreeMap;
use std::rc::Rc;

use flow_checks::{Answer, NodeCheckRun, Part, Roster, given, hardware_of, peers};
use flow_cluster::{Command, Node, Site, Task, Work};
use flow_engine::text::count;
use flow_engine::{
    Check, Duration, Files, Finding, Invalid, Outcome, Plan, PlanContext, PlannedOutputs, Problem,
    Status, StepContext, StepType,
};
use flow_nccl::Limits;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LOAD, Loaded, describe, most_offered, too_few_gpus, validate_share, whole};
use crate::judge::check;
use crate::scripts;

const PROGRAM: &str = "all_reduce_perf";

/// How long a round may overrun before it counts as hung.
const PATIENCE: std::time::Duration = std::time::Duration::from_mins(15);

/// A node below this share of its peers' median fails, whatever its type allows.
const LEAST_OF_MEDIAN: f64 = 0.9;

/// So does one below this share of its fastest peer, since most of the nodes may be slow.
const LEAST_OF_BEST: f64 = 0.85;

/// A healthy B200 reaches its rate only at 8 GiB. Where that does not fit in a GPU's memory,
/// nccl-tests leaves it out, and the figure is that of 4 GiB.
const SIZES: &str = "-b 4G -e 8G -f 2";

pub(crate) struct AllReduce(pub(crate) Rc<Site>);

/// Runs an all-reduce of 4 and of 8 GiB among each node's own GPUs, again and again for a time. A
/// node fails on wrong data, on throttling, or if its slowest round is below what its type or its
/// peers reach.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// The nodes: `${{ steps.NAME.outputs.selected }}` of a `cluster.nodes` step.
    nodes: Vec<Node>,
    /// For how long new rounds are started. Without it, there is one.
    #[serde(default)]
    duration: Duration,
    /// The part of `duration` that this step takes, where several share it.
    #[serde(default = "whole")]
    share: f64,
    /// The lowest bus bandwidth that passes, in GB/s. The floor of the nodes' type applies too.
    #[serde(default)]
    min_busbw: f64,
    /// An image with nccl-tests or rccl-tests, in place of the usual one. On Slurm, it asks for a container.
    #[serde(default)]
    image: String,
}

/// The verdict on each node, and what it reached.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    #[serde(flatten)]
    roster: Roster,
    /// The bus bandwidth of each node's slowest round, in GB/s.
    busbw: BTreeMap<String, f64>,
}

impl Params {
    fn time(&self) -> std::time::Duration {
        self.duration.0.mul_f64(self.share)
    }

    fn task(&self) -> Task {
        let image = given(self.image.clone());
        let env = vec![
            ("NCCL_DEBUG".to_owned(), "WARN".to_owned()),
            ("NCCL_MNNVL_ENABLE".to_owned(), "0".to_owned()),
        ];
        Task {
            container: image.is_some(),
            image: image.or(Some("nccl-ngc".to_owned())),
            gpus: true,
            env,
            ..Task::new("all-reduce")
        }
    }

    fn work<'a>(&'a self) -> Vec<Work<'a>> {
        // An iteration of both sizes takes 90 ms on NVLink and 1,500 on PCIe. So there are at most
        // some thirty rounds however long the time is, and none is longer than half of it.
        let iterations = (self.time().as_secs() / 3).max(20);
        let work = |node: &'a Node| {
            let gpus = node.gpus;
            let argv = scripts::load_argv(
                self.time(),
                ".",
                &format!("{PROGRAM} {SIZES} -g {gpus} -n {iterations}"),
            );
            Work {
                node,
                commands: vec![Command::new(LOAD, argv).within(self.time() * 2 + PATIENCE)],
            }
        };
        self.nodes.iter().map(work).collect()
    }
}

impl StepType for AllReduce {
    const NAME: &'static str = "gpu.all_reduce";
    const VALIDATES_EARLY: bool = true;
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        if params.min_busbw < 0.0 {
            return Err(Invalid::new("min_busbw", "`min_busbw` cannot be below 0"));
        }
        validate_share(params.share)
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let Plan {
            mut actions,
            manifests,
            ..
        } = self.0.plan_task(&params.task(), &params.work(), context)?;
        actions.push(format!(
            "run {PROGRAM} within each node {}, and watch for throttling",
            describe(params.time())
        ));
        Ok(Plan {
            actions,
            manifests,
            outputs: PlannedOutputs::Unknown,
        })
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let mut survey = NodeCheckRun::new(&params.nodes, context);
        let mut busbw = BTreeMap::new();
        for group in peers(survey.ask(&self.0, &params.task(), &params.work()).await) {
            let limits = Limits {
                min_busbw: given(params.min_busbw),
                hardware: hardware_of(group[0].node, context.files())?,
                ..Limits::default()
            };
            let most = most_offered(&group);
            let has_links = most > 1
                || limits
                    .hardware
                    .as_ref()
                    .is_some_and(|known| known.gpus.count.get() > 1);
            let judged: Vec<_> = group
                .iter()
                .map(|answer| judge(answer, &limits, has_links))
                .collect();
            let speeds = speeds_by_model(&group, &judged);
            for (answer, (speed, mut findings)) in group.iter().zip(judged) {
                if is_sound(&findings) {
                    let peers = speeds.get(&model(answer.node));
                    findings.extend(
                        speed
                            .zip(peers)
                            .and_then(|(speed, peers)| outlier(speed, peers)),
                    );
                }
                findings.extend(too_few_gpus(answer.node, most, check::ALL_REDUCE));
                survey.report(answer.node, Some(&answer.output.evidence), findings);
                busbw.extend(speed.map(|speed| (answer.node.name.clone(), speed)));
            }
        }
        let slowest = busbw.values().copied().fold(f64::INFINITY, f64::min);
        let passed = format!(
            "{} reached {slowest:.0} GB/s or more, run {}",
            count(busbw.len(), "node"),
            describe(params.time())
        );
        // The other rows count nodes, and a baseline needs the figure itself.
        let figure = (!busbw.is_empty()).then(|| {
            Check::judged(
                "bus bandwidth, slowest",
                Status::Pass,
                slowest,
                "each node's floor",
            )
            .with_unit("GB/s")
        });
        let checks = [check::ALL_REDUCE, check::THROTTLING];
        let outcome = survey.conclude(&checks, passed, |roster| Outputs { roster, busbw });
        Ok(outcome.with_checks(figure))
    }
}

fn is_sound(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.status < Status::Fail)
}

/// Bus bandwidth depends on the GPUs' product and on their number.
fn model(node: &Node) -> (u32, Option<&str>) {
    (node.gpus, node.product.as_deref())
}

/// The speeds of the nodes that failed nothing else, from the slowest.
fn speeds_by_model<'a>(
    group: &[Answer<'a>],
    judged: &[(Option<f64>, Vec<Finding>)],
) -> BTreeMap<(u32, Option<&'a str>), Vec<f64>> {
    let mut speeds = BTreeMap::<_, Vec<f64>>::new();
    for (answer, (speed, findings)) in group.iter().zip(judged) {
        if let Some(speed) = speed.filter(|_| is_sound(findings)) {
            speeds.entry(model(answer.node)).or_default().push(speed);
        }
    }
    for speeds in speeds.values_mut() {
        speeds.sort_by(f64::total_cmp);
    }
    speeds
}

/// The bus bandwidth of a node's slowest round, and what is wrong with its worst. `has_links` is
/// false for nodes that are built with a single GPU.
fn judge(answer: &Answer, limits: &Limits, has_links: bool) -> (Option<f64>, Vec<Finding>) {
    let loaded = match Loaded::read(answer, check::ALL_REDUCE, PROGRAM) {
        Ok(loaded) => loaded,
        Err(finding) => return (None, vec![*finding]),
    };
    let report = flow_nccl::judge(loaded.text.as_bytes(), limits);
    let finding =
        |problem, evidence: &str| Part::node().finding(check::ALL_REDUCE, problem, evidence);
    let mut findings: Vec<Finding> = Vec::new();
    if let Some(run) = report.runs.iter().max_by_key(|run| run.status) {
        findings.extend(run.findings.first().map(|concern| {
            let problem =
                if concern.reason == "one_rank" && !has_links && limits.min_busbw.is_none() {
                    Problem::warn(
                        "one_gpu",
                        "it has one GPU, which was loaded, and no link between GPUs to measure",
                    )
                } else {
                    // A missing tool or setting is no fault of the node's hardware.
                    let worst = if concern.lies_in_setup {
                        Status::Error
                    } else {
                        Status::Fail
                    };
                    Problem::new(concern.status.min(worst), concern.reason, &concern.summary)
                        .with_fix(concern.fix)
                };
            finding(problem, &run.summary())
        }));
    }
    if report.error.is_some() || (loaded.code != 0 && report.status.passed()) {
        findings.push(finding(
            Problem::error(
                "all_reduce_failed",
                format!(
                    "{PROGRAM} exited with code {}, and names no cause",
                    loaded.code
                ),
            ),
            loaded.text,
        ));
    }
    findings.extend(loaded.throttling());
    (
        report
            .runs
            .iter()
            .filter_map(|run| run.peak_busbw)
            .reduce(f64::min),
        findings,
    )
}

/// `peers` are the speeds of the like nodes, from the slowest.
fn outlier(speed: f64, peers: &[f64]) -> Option<Finding> {
    let (median, best) = (*peers.get(peers.len() / 2)?, *peers.last()?);
    let against = if speed < LEAST_OF_MEDIAN * median {
        format!("its peers' median is {median:.1}")
    } else if speed < LEAST_OF_BEST * best {
        format!("its fastest peer {best:.1}")
    } else {
        return None;
    };
    let problem = Problem::fail(
        "slow_node",
        format!("its all-reduce reaches {speed:.1} GB/s, and {against}"),
    )
    .with_fix("run the `gpu` playbook on it, to look at its NVLinks and clocks");
    Some(Part::node().finding(check::ALL_REDUCE, problem, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_nodes_fail_even_where_they_are_the_majority() {
        let peers = [310.0, 311.0, 312.0, 478.0];
        assert_eq!(
            peers.map(|speed| outlier(speed, &peers).is_some()),
            [true, true, true, false]
        );
        assert!(outlier(465.0, &[465.0, 478.0, 481.0]).is_none());
    }
}
