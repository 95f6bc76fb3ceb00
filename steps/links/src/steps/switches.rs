//! `fabric.switches`: finds the leaf switch of each NIC.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use flow_cluster::{Command, Node, Site, Task, Work};
use flow_engine::text::{count, shorten};
use flow_engine::{
    Files, Invalid, Outcome, Plan, PlanContext, Problem, Source, StepContext, StepType,
};
use flow_rdma::pair::ibnetdiscover;
use flow_rdma::{Inventory, LinkLayer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RDMA_IMAGE, given, task};
use crate::switches::{self, Leaves};

const DISCOVER: &str = "ibnetdiscover";

pub(crate) struct FindSwitches(pub(crate) Rc<Site>);

/// Finds the leaf switch of each NIC, so that tests of links can name a switch. It takes the first
/// that tells: `file`, `label`, labels for single NICs, `ibnetdiscover`, labels for whole nodes,
/// Slurm's topology. It passes without any of them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// `${{ steps.NAME.outputs.selected }}` of a `cluster.nodes` step.
    nodes: Vec<Node>,
    /// `${{ steps.NAME.outputs.inventory }}` of an `rdma.check` step. Without it, only whole nodes
    /// are placed.
    #[serde(default)]
    inventory: Vec<Inventory>,
    /// A list of leaves, saved output of `ibnetdiscover`, or Slurm's `topology.conf`.
    file: Option<String>,
    /// The node label whose value names a node's leaf.
    label: Option<String>,
    /// On InfiniBand, runs `ibnetdiscover` on one node, in a privileged pod. Default: true.
    discover: Option<bool>,
    /// The image that holds `ibnetdiscover`. On Slurm, it asks for a container.
    image: Option<String>,
}

/// The switches that were found.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    /// Each leaf switch, with its nodes as `NODE` and its single NICs as `NODE/DEVICE`.
    leaves: Leaves,
    /// What told of them. Null if nothing did.
    source: Option<String>,
}

impl Params {
    fn read_file(&self, files: &Files) -> Result<Option<(String, Leaves)>, Problem> {
        let Some(path) = given(self.file.as_ref()) else {
            return Ok(None);
        };
        let source = Source::read(&files.path(path)).map_err(flow_engine::Diagnostics::from)?;
        Ok(Some((
            path.to_owned(),
            switches::from_file(&source, &self.inventory)?,
        )))
    }

    /// A node from which the fabric can be walked.
    fn explorer(&self) -> Option<&Node> {
        let on_infiniband = |inventory: &&Inventory| {
            inventory
                .live()
                .any(|rail| rail.link_layer == LinkLayer::Ib)
        };
        let mut names = self
            .inventory
            .iter()
            .filter(on_infiniband)
            .map(|inventory| &inventory.node);
        let is_wanted = self.discover != Some(false) && self.nodes.len() > 2;
        names
            .find_map(|name| self.nodes.iter().find(|node| node.name == *name))
            .filter(|_| is_wanted)
    }

    /// How many of the nodes hang on a known leaf.
    fn placed(&self, leaves: &Leaves) -> usize {
        let members: HashSet<&str> = leaves
            .values()
            .flatten()
            .filter_map(|member| member.split('/').next())
            .collect();
        self.nodes
            .iter()
            .filter(|node| members.contains(node.name.as_str()))
            .count()
    }
}

impl FindSwitches {
    async fn ask_cluster(
        &self,
        params: &Params,
        context: &StepContext,
    ) -> Result<Option<(String, Leaves)>, Problem> {
        let mut labels = self.0.labels(context).await?;
        let names: HashSet<&String> = params.nodes.iter().map(|node| &node.name).collect();
        labels.retain(|name, _| names.contains(name));
        let by_node = |chosen| {
            switches::from_node_labels(&labels, chosen).map(|(key, leaves)| {
                let topology = self
                    .0
                    .topology_name()
                    .filter(|_| key == flow_cluster::LEAF_LABEL);
                (
                    topology.map_or_else(|| format!("the label {key}"), str::to_owned),
                    leaves,
                )
            })
        };
        if let Some(label) = given(params.label.as_ref()) {
            let absent =
                || Problem::error("no_such_label", format!("no node has the label {label}"));
            return by_node(Some(label)).map(Some).ok_or_else(absent);
        }
        let by_nic = switches::from_nic_labels(&labels, &params.inventory);
        if !by_nic.is_empty() {
            return Ok(Some(("the NICs' labels".to_owned(), by_nic)));
        }
        if let Some(node) = params.explorer() {
            match self.discover(params, node, context).await {
                Ok(leaves) => return Ok(Some((DISCOVER.to_owned(), leaves))),
                Err(problem) => context.note(format!(
                    "{DISCOVER} on {} told nothing: {problem}",
                    node.name
                )),
            }
        }
        Ok(by_node(None))
    }

    async fn discover(
        &self,
        params: &Params,
        node: &Node,
        context: &StepContext,
    ) -> Result<Leaves, Problem> {
        let task = Task {
            rdma: true,
            privileged: true,
            ..task("discover", params.image.as_ref(), RDMA_IMAGE)
        };
        // The first port may be on a storage fabric, so a rail's is named.
        let rail = params
            .inventory
            .iter()
            .filter(|inventory| inventory.node == node.name)
            .flat_map(Inventory::live)
            .take(1);
        let argv = rail.flat_map(|rail| {
            [
                "-C".to_owned(),
                rail.device.clone(),
                "-P".to_owned(),
                rail.port.to_string(),
            ]
        });
        let command = Command::new(DISCOVER, std::iter::once(DISCOVER.to_owned()).chain(argv))
            .within(Duration::from_mins(2));
        let outputs = self
            .0
            .run_task(
                &task,
                &[Work {
                    node,
                    commands: vec![command],
                }],
                context,
            )
            .await?;
        let output = outputs.into_iter().next().transpose()?;
        let text = output
            .as_ref()
            .and_then(|output| output.of(DISCOVER))
            .map_or("", |output| &output.text);
        let leaves = switches::from_cables(&ibnetdiscover::parse(text).cables, &params.inventory);
        if leaves.is_empty() {
            return Err(Problem::error(
                "no_switches",
                shorten(text.lines().next().unwrap_or_default(), 120),
            ));
        }
        Ok(leaves)
    }
}

impl StepType for FindSwitches {
    const NAME: &'static str = "fabric.switches";
    const VALIDATES_EARLY: bool = true;
    const MEASURES_NODES: bool = false;
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, files: &Files) -> Result<(), Invalid> {
        params
            .read_file(files)
            .map(drop)
            .map_err(|problem| Invalid::new("file", problem.message))
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, _: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let sources = match (given(params.file.as_ref()), params.explorer()) {
            (Some(file), _) => file.to_owned(),
            (None, Some(node)) => {
                format!("labels, Slurm's topology, or {DISCOVER} on {}", node.name)
            }
            (None, None) => "labels or Slurm's topology".to_owned(),
        };
        Ok(Plan::action(format!(
            "read the leaf switches from {sources}"
        )))
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let found = match params.read_file(context.files())? {
            None => self.ask_cluster(&params, context).await?,
            from_file => from_file,
        };
        let Some((source, leaves)) = found else {
            let outputs = Outputs {
                leaves: Leaves::new(),
                source: None,
            };
            return Ok(Outcome::pass(
                outputs,
                "nothing names the switches, so a fault can be placed only on a NIC or a group of nodes",
            ));
        };
        let placed = params.placed(&leaves);
        let message = format!(
            "{source} places {placed} of {} on {}",
            count(params.nodes.len(), "node"),
            match leaves.len() {
                1 => "1 leaf switch".to_owned(),
                many => format!("{many} leaf switches"),
            }
        );
        let verdict = if placed == 0 && !params.nodes.is_empty() {
            Err(Problem::warn("no_switches", message)
                .with_fix("name the nodes in the file as the cluster names them"))
        } else {
            Ok(message)
        };
        Ok(Outcome::new(
            Outputs {
                leaves,
                source: Some(source),
            },
            verdict,
        ))
    }
}
