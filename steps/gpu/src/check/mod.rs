//! `gpu.check`: the health of every GPU, from one pod or job step a node.

mod collect;
mod count;
mod fleet;
mod rise;
mod thresholds;
mod verdict;

use std::rc::Rc;

use flow_checks::{Counters, NodeCheckRun, Roster, hardware_of, majority, peers};
use flow_cluster::{Node, Site};
use flow_engine::text::count;
use flow_engine::{
    Duration, Files, Invalid, Outcome, Plan, PlanContext, PlannedOutputs, Problem, StepContext,
    StepType,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::collect::Seen;
use self::fleet::Expected;
use crate::judge::limits::Limits;
use crate::judge::{check, version};

/// `COUNT` must stay first: `skip` accepts only the rest.
const CHECKS: [&str; 9] = [
    check::COUNT,
    check::DRIVER,
    check::ECC,
    check::REMAP,
    check::THROTTLING,
    check::PCIE,
    check::NVLINK,
    check::FABRIC,
    check::XID,
];

pub(crate) struct Check(pub(crate) Rc<Site>);

/// Checks each node's NVIDIA or AMD GPUs: their number, driver, ECC, row remapping, throttling,
/// PCIe links, NVLinks and fabric, and the faults in the kernel log. It puts no load on them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// The nodes: `${{ steps.NAME.outputs.selected }}` of a `cluster.nodes` step.
    nodes: Vec<Node>,
    /// The oldest NVIDIA driver that passes, in quotes. "0" accepts any.
    #[serde(default = "nvidia_floor")]
    min_driver: String,
    /// The oldest `amdgpu` driver that passes, in quotes. "0" accepts any.
    #[serde(default = "amd_floor")]
    min_amd_driver: String,
    /// How many GPUs a node should have. 0 takes the number from its type, or else the most that
    /// a like node has.
    #[serde(default)]
    gpus: usize,
    /// How many NVLinks a GPU should have up. 0 takes the number from the type, or else the most
    /// that a like GPU has.
    #[serde(default)]
    nvlinks: usize,
    /// How long an Xid, or another fault in the kernel log, counts as recent. An older one is at most a warning.
    #[serde(default = "one_day")]
    xid_window: Duration,
    /// Limits to use in place of the usual ones. A GPU beyond one fails, and one that no GPU has a
    /// value for is an error.
    #[serde(default)]
    limits: Limits,
    /// Checks to leave out.
    #[serde(default)]
    #[schemars(extend("items" = {"type": "string", "enum": CHECKS[1..]}))]
    skip: Vec<String>,
    /// `${{ steps.NAME.outputs.counters }}` of an earlier `gpu.check`. Their rise is then judged.
    since: Option<Counters>,
    /// An image with a shell, in place of the probe image.
    #[serde(default)]
    image: String,
    /// For hosts without a shell or the vendor's tool: an image to run in, with the node's GPUs.
    #[serde(default)]
    smi_image: String,
}

fn nvidia_floor() -> String {
    "535.0".to_owned()
}

fn amd_floor() -> String {
    "6.0".to_owned()
}

fn one_day() -> Duration {
    Duration::from_secs(24 * 3600)
}

/// The verdict on each node, and what it has.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    #[serde(flatten)]
    roster: Roster,
    /// What each node that answered has, and runs on.
    nodes: Vec<Facts>,
    /// The GPUs' error counters, for the `since` of a later `gpu.check`.
    counters: Counters,
}

/// What one node has. A value that is null could not be read.
#[derive(Debug, Serialize, JsonSchema)]
struct Facts {
    /// Its name.
    node: String,
    /// How many GPUs answered.
    gpus: usize,
    /// How many it should have.
    expected_gpus: usize,
    /// The GPUs' product name.
    product: Option<String>,
    /// The memory of each, in MiB.
    memory_mib: Option<u64>,
    /// The GPU driver's version.
    driver: Option<String>,
    /// The GPUs' VBIOS version.
    firmware: Option<String>,
    /// The kernel's release.
    kernel: Option<String>,
}

impl Facts {
    fn of(seen: &Seen, expected: &Expected) -> Self {
        Self {
            node: seen.answer.node.name.clone(),
            gpus: seen.gpus.len(),
            expected_gpus: expected.gpus,
            product: seen.product(),
            memory_mib: seen.gpus.iter().filter_map(|gpu| gpu.memory_mib).min(),
            driver: seen.driver.clone(),
            firmware: majority(seen.gpus.iter().filter_map(|gpu| gpu.vbios.clone())),
            kernel: seen.answer.line(collect::KERNEL),
        }
    }

    fn record(&self, context: &StepContext) {
        for (what, value) in [
            ("driver", &self.driver),
            ("firmware", &self.firmware),
            ("kernel", &self.kernel),
        ] {
            if let Some(value) = value {
                context.ran_on(what, value, [&self.node]);
            }
        }
    }
}

impl Params {
    fn wants(&self, check: &str) -> bool {
        !self.skip.iter().any(|skipped| skipped == check)
    }

    fn checks(&self) -> Vec<&'static str> {
        let asked = CHECKS.into_iter().filter(|check| self.wants(check));
        asked
            .chain(self.since.is_some().then_some(check::RISE))
            .collect()
    }
}

impl StepType for Check {
    const NAME: &'static str = "gpu.check";
    const VALIDATES_EARLY: bool = true;
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        for (key, floor) in [
            ("min_driver", &params.min_driver),
            ("min_amd_driver", &params.min_amd_driver),
        ] {
            if version::numbers(floor).is_none() {
                return Err(Invalid::new(
                    key,
                    format!("`{floor}` is no version such as 535.104"),
                ));
            }
        }
        thresholds::validate(params)
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let work = collect::work(&self.0, &params, context.files());
        let Plan {
            mut actions,
            manifests,
            ..
        } = self.0.plan_task(&collect::task(&params), &work, context)?;
        actions.push(format!("check {}", params.checks().join(", ")));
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
        let answers = survey
            .ask(
                &self.0,
                &collect::task(&params),
                &collect::work(&self.0, &params, context.files()),
            )
            .await;
        let mut groups = Vec::new();
        for group in peers(answers) {
            let hardware = hardware_of(group[0].node, context.files())?;
            let group: Vec<Seen> = group.into_iter().map(Seen::read).collect();
            match hardware {
                Some(_) => groups.push((hardware, group)),
                None => groups.extend(
                    fleet::by_model(group)
                        .into_iter()
                        .map(|model| (None, model)),
                ),
            }
        }
        let all: Vec<&Seen> = groups.iter().flat_map(|(_, group)| group).collect();
        for (check, problem) in thresholds::unused(&params, &all) {
            survey.remark(check, problem);
        }
        let drivers = fleet::usual_drivers(all.iter().copied());
        let (mut nodes, mut counters) = (Vec::new(), Counters::new());
        for (hardware, group) in &groups {
            let expected = Expected::of(group, hardware.as_ref(), &params, &drivers);
            for seen in group {
                let node = seen.answer.node;
                survey.report(
                    node,
                    Some(&seen.answer.output.evidence),
                    verdict::judge(seen, &expected, &params),
                );
                if seen.gpus.is_empty() {
                    survey.unread(node);
                }
                counters.insert(node.name.clone(), rise::counters(seen));
                nodes.push(Facts::of(seen, &expected));
            }
        }
        for facts in &nodes {
            facts.record(context);
        }
        let gpus = nodes.iter().map(|facts| facts.gpus).sum();
        let passed = format!(
            "{} on {} passed",
            count(gpus, "GPU"),
            count(nodes.len(), "node")
        );
        Ok(survey.conclude(&params.checks(), passed, |roster| Outputs {
            roster,
            nodes,
            counters,
        }))
    }
}
