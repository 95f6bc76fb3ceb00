//! Where a run goes, and on which nodes.

use std::cell::OnceCell;
use std::num::NonZeroUsize;
use std::sync::Arc;

use flow_engine::{Files, Plan, PlanContext, Problem, StepContext};
use flow_hardware::Vendor;
use flow_kube_client::Selector;
use flow_model::{Model, Scheduler};

use crate::kubernetes::Kubernetes;
use crate::seam::Cluster;
use crate::{Node, Pair, PairOutput, Target, Task, TaskOutput, Work, slurm};

/// The node flags, which narrow what a workflow asks for.
#[derive(Clone, Debug, Default)]
pub struct NodeFilter {
    /// Only these nodes, if any are named.
    pub nodes: Vec<String>,
    /// Only nodes with these labels, whatever their GPUs are called.
    pub selector: Option<Selector>,
    /// Never these nodes.
    pub exclude: Vec<String>,
    /// At most this many.
    pub max_nodes: Option<NonZeroUsize>,
    /// How many there should be; any fewer count as untested.
    pub expect_nodes: Option<usize>,
    /// Also takes nodes that hold someone else's GPU work.
    pub include_busy: bool,
    /// Allows steps to take nodes out of service.
    pub may_cordon: bool,
}

impl NodeFilter {
    /// Whether `--nodes` and `--exclude` leave this node in.
    pub(crate) fn admits(&self, node: &String) -> bool {
        (self.nodes.is_empty() || self.nodes.contains(node)) && !self.exclude.contains(node)
    }
}

/// The cluster of a run. Nothing is read or sent until a step needs it.
pub struct Site {
    target: Target,
    filter: NodeFilter,
    rehearsal: Option<Arc<Model>>,
    kubernetes: OnceCell<Kubernetes>,
    slurm: OnceCell<Box<dyn Cluster>>,
    /// The Slurm allocation that the run holds now.
    pub(crate) allocation: slurm::Slot,
}

impl Default for Site {
    fn default() -> Self {
        Self::new(Target::default(), NodeFilter::default(), None)
    }
}

impl Site {
    /// The cluster that `target` names or, in its place, the one that `rehearsal` describes.
    pub fn new(target: Target, filter: NodeFilter, rehearsal: Option<Arc<Model>>) -> Self {
        Self {
            target,
            filter,
            rehearsal,
            kubernetes: OnceCell::new(),
            slurm: OnceCell::new(),
            allocation: slurm::Slot::default(),
        }
    }

    /// The target, with the flags applied.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The described cluster, if this is a rehearsal.
    pub fn rehearsal(&self) -> Option<&Arc<Model>> {
        self.rehearsal.as_ref()
    }

    /// Refuses a run that needs nodes when no cluster is configured.
    pub fn require_cluster(&self) -> Result<(), Problem> {
        if self.is_slurm() {
            self.cluster().map(drop)
        } else {
            self.require_kubernetes()
        }
    }

    /// Says what [`Site::run_task`] would do.
    pub fn plan_task(
        &self,
        task: &Task,
        work: &[Work<'_>],
        context: &PlanContext<'_>,
    ) -> Result<Plan<()>, Problem> {
        self.cluster()?.plan_task(task, work, context)
    }

    /// Runs a task on all nodes at once. Gives one result for each, in their order.
    pub async fn run_task(
        &self,
        task: &Task,
        work: &[Work<'_>],
        context: &StepContext,
    ) -> Result<Vec<Result<TaskOutput, Problem>>, Problem> {
        self.cluster()?.run_task(task, work, context).await
    }

    /// Runs a task on all pairs at once. No node may be in two of them.
    pub async fn run_pairs(
        &self,
        task: &Task,
        pairs: &[Pair<'_>],
        context: &StepContext,
    ) -> Result<Vec<PairOutput>, Problem> {
        self.cluster()?.run_pairs(task, pairs, context).await
    }

    /// The maker of a node's GPUs: as the target says, else by its resource, type or product.
    pub fn vendor(&self, node: &Node, files: &Files) -> Option<Vendor> {
        let by_resource = || {
            [Vendor::Nvidia, Vendor::Amd]
                .into_iter()
                .find(|vendor| node.devices.contains_key(vendor.resource()))
        };
        let by_type = || {
            Some(
                flow_hardware::find(files, node.hardware.as_ref()?)
                    .ok()?
                    .gpus
                    .vendor,
            )
        };
        let by_family = || {
            Some(if node.accelerator.as_ref()?.starts_with("mi") {
                Vendor::Amd
            } else {
                Vendor::Nvidia
            })
        };
        self.target
            .gpu_vendor
            .or_else(by_resource)
            .or_else(by_type)
            .or_else(by_family)
    }

    pub(crate) fn filter(&self) -> &NodeFilter {
        &self.filter
    }

    pub(crate) fn is_slurm(&self) -> bool {
        match &self.rehearsal {
            Some(model) => model.scheduler() == Scheduler::Slurm,
            None => self.target.is_slurm(),
        }
    }

    pub(crate) fn cluster(&self) -> Result<&dyn Cluster, Problem> {
        if !self.is_slurm() {
            return Ok(self.kubernetes()?);
        }
        let slurm = self.slurm.get_or_init(|| slurm::cluster(self));
        Ok(slurm.as_ref())
    }

    /// Refuses a run with `k8s.*` steps when no cluster is configured. On Slurm the run goes
    /// ahead, and those steps are `unsupported`.
    pub(crate) fn require_kubernetes(&self) -> Result<(), Problem> {
        self.kubernetes()
            .map_or(Ok(()), Kubernetes::require_configuration)
    }

    pub(crate) fn kubernetes(&self) -> Result<&Kubernetes, Problem> {
        if self.is_slurm() {
            let problem = Problem::unsupported(
                "not_kubernetes",
                "this step needs Kubernetes, and the run targets Slurm",
            );
            return Err(problem
                .with_fix("use the `nccl` playbook or the step `nccl.run`, which work on both"));
        }
        let make = || {
            Kubernetes::new(
                self.target.clone(),
                self.rehearsal.clone(),
                self.filter.include_busy,
            )
        };
        Ok(self.kubernetes.get_or_init(make))
    }

    /// The Kubernetes back end, if a step has used it.
    pub(crate) fn kubernetes_in_use(&self) -> Option<&Kubernetes> {
        self.kubernetes.get()
    }
}
