//! `rdma.check`: each node's fabric NICs, from one pod or job step a node.

mod builds;
mod collect;
mod loopback;
mod pairing;
mod rails;
mod run;
#[cfg(test)]
mod tests;
mod verdict;

use std::rc::Rc;

use flow_checks::{Counters, Roster, peers};
use flow_cluster::{Node, Site, Work};
use flow_engine::{
    Duration, Files, Invalid, Outcome, Plan, PlanContext, PlannedOutputs, Problem, StepContext,
    StepType,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::rails::Asked;
use self::run::Run;
use crate::port::check;
use crate::{Inventory, LinkLayer};

const ALWAYS: [&str; 3] = [check::DEVICES, check::STATE, check::RATE];
const OPTIONAL: [&str; 3] = [check::PCIE, check::COUNTERS, check::PAIRING];

pub(crate) struct Check(pub(crate) Rc<Site>);

/// Finds each node's fabric NICs, checks their state, rate, PCIe links and error counters, and
/// pairs them with GPUs. Ports for storage and management are left alone. It reads sysfs, so the
/// nodes need no RDMA tools.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// The nodes: `${{ steps.NAME.outputs.selected }}` of a `cluster.nodes` step.
    nodes: Vec<Node>,
    /// How many fabric ports a node should have. 0 takes the number from its type, or else from the like node that has the most.
    #[serde(default)]
    rails: usize,
    /// The rate that each should have, in Gb/s. 0 takes it from the type, or else from the fastest like node.
    #[serde(default)]
    #[schemars(range(min = 0))]
    gbps: f64,
    /// The kind of network: `ib`, `roce` or `efa`. Empty takes it from the type, or else from each node.
    #[serde(default)]
    #[schemars(extend("enum" = ["", "ib", "roce", "efa"]))]
    rdma_type: String,
    /// The fabric's devices by name, where they cannot be told from the others.
    #[serde(default)]
    devices: Vec<String>,
    /// How long the error counters are watched for a rise.
    #[serde(default = "five_seconds")]
    watch: Duration,
    /// `${{ steps.NAME.outputs.counters }}` of an earlier `rdma.check`. Their rise is judged in place of the watch.
    since: Option<Counters>,
    /// The rise in bad packets that is only a warning. A link that went down fails anyway.
    /// Default: 10.
    max_errors: Option<u64>,
    /// Whether to pair NICs with GPUs by loopback bandwidth on a flat bus. It takes the GPUs and a second pod.
    #[serde(default = "yes")]
    loopback: bool,
    /// Checks to leave out.
    #[serde(default)]
    #[schemars(extend("items" = {"type": "string", "enum": OPTIONAL}))]
    skip: Vec<String>,
    /// An image with a shell, in place of the probe image.
    #[serde(default)]
    image: String,
    /// An image whose perftest can use GPU memory, for the loopback test.
    #[serde(default)]
    tools_image: String,
}

fn five_seconds() -> Duration {
    Duration::from_secs(5)
}

fn yes() -> bool {
    true
}

/// The verdict on each node, and its NICs.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    #[serde(flatten)]
    roster: Roster,
    /// The fabric NICs of each node that answered, good or bad, for the steps that test links.
    inventory: Vec<Inventory>,
    /// How many NICs were checked.
    coverage: Coverage,
    /// What each node that answered has, and runs on.
    nodes: Vec<Facts>,
    /// The NICs' error counters, for the `since` of a later `rdma.check`.
    counters: Counters,
}

/// The NICs that were checked, of those that the nodes should have.
#[derive(Debug, Default, Serialize, JsonSchema)]
struct Coverage {
    /// How many the nodes should have.
    nics: usize,
    /// How many were found and read.
    tested: usize,
    /// The others, as `NODE/rail-N`, or as `NODE` for all of a node's.
    untested: Vec<String>,
}

/// What one node has. A value that is null could not be read.
#[derive(Debug, Serialize, JsonSchema)]
struct Facts {
    /// Its name.
    node: String,
    /// How many of its rails are up.
    rails: usize,
    /// How many it should have.
    expected_rails: usize,
    /// Its RDMA ports that are no rails.
    other_ports: Vec<String>,
    /// Its NICs' firmware.
    firmware: Option<String>,
    /// The kernel's release.
    kernel: Option<String>,
}

impl Params {
    fn wants(&self, check: &str) -> bool {
        !self.skip.iter().any(|skipped| skipped == check)
    }

    fn checks(&self) -> Vec<&'static str> {
        ALWAYS
            .into_iter()
            .chain(OPTIONAL)
            .filter(|check| self.wants(check))
            .collect()
    }

    fn asked(&self) -> Asked {
        let layer: Option<LinkLayer> = serde_json::from_value(self.rdma_type.as_str().into()).ok();
        Asked {
            rails: self.rails,
            gbps: self.gbps,
            layer,
            devices: self.devices.clone(),
        }
    }
}

impl StepType for Check {
    const NAME: &'static str = "rdma.check";
    const VALIDATES_EARLY: bool = true;
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        if params.max_errors.is_some() && !params.wants(check::COUNTERS) {
            let message = "`max_errors` is a threshold of the check `error_counters`, which `skip` leaves out";
            return Err(Invalid::new("max_errors", message).with_hint("give only one of the two"));
        }
        Ok(())
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let work = Work::everywhere(&params.nodes, &collect::commands(&params));
        let Plan {
            mut actions,
            manifests,
            ..
        } = self.0.plan_task(&collect::task(&params), &work, context)?;
        actions.push(format!("check {}", params.checks().join(", ")));
        if params.loopback && params.wants(check::PAIRING) {
            actions.push("on nodes with a flat PCI bus, measure loopback bandwidth from each GPU through each NIC".to_owned());
        }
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
        let mut run = Run::new(&params, context);
        let work = Work::everywhere(&params.nodes, &collect::commands(&params));
        let task = collect::task(&params);
        for group in peers(run.survey.ask(&self.0, &task, &work).await) {
            run.judge_group(group, context)?;
        }
        if params.loopback && params.wants(check::PAIRING) {
            for amd in [false, true] {
                run.measure_pairs(&self.0, amd).await;
            }
        }
        Ok(run.conclude())
    }
}
