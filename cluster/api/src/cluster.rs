//! The seam through which steps reach nodes, whatever schedules them.

use std::collections::BTreeMap;
use std::time::Duration;

use flow_engine::{Plan, PlanContext, Problem, StepContext};
use flow_nccl::{Collective, Launch};
use futures::future::LocalBoxFuture;
use indexmap::IndexMap;

use crate::node::{Candidate, Node};
use crate::slurm::SlurmOptions;
use crate::task::{Pair, PairOutput, Task, TaskOutput, Work};

/// What an operation on a cluster gives in the end.
pub(crate) type Answer<'a, T> = LocalBoxFuture<'a, Result<T, Problem>>;

/// A cluster, real or rehearsed. Making one touches nothing.
///
/// A back end journals what it makes, says what it waits for, and counts its tasks. Coverage is
/// left to the steps.
pub(crate) trait Cluster {
    /// Checks that the cluster answers, and names it for the first line of a run.
    fn connect(&self) -> Answer<'_, String>;

    /// Lists every node that has GPUs or should have, usable or not.
    fn nodes<'a>(&'a self, context: &'a StepContext) -> Answer<'a, Vec<Candidate>>;

    /// What `nodes` would give, if that is known without asking: in a rehearsal.
    fn described_nodes(&self) -> Option<Vec<Candidate>>;

    /// Learns which nodes `cluster.nodes` chose, so that one allocation can cover them all.
    fn select(&self, _nodes: &[Node]) {}

    /// Says what `run_task` would do.
    fn plan_task(
        &self,
        task: &Task,
        work: &[Work<'_>],
        context: &PlanContext<'_>,
    ) -> Result<Plan<()>, Problem>;

    /// Runs a task on all nodes at once. Gives one result for each, in their order.
    fn run_task<'a>(
        &'a self,
        task: &'a Task,
        work: &'a [Work<'a>],
        context: &'a StepContext,
    ) -> Answer<'a, Vec<Result<TaskOutput, Problem>>>;

    /// Runs a task on all pairs at once, servers first. No node may be in two of them.
    fn run_pairs<'a>(
        &'a self,
        task: &'a Task,
        pairs: &'a [Pair<'a>],
        context: &'a StepContext,
    ) -> Answer<'a, Vec<PairOutput>>;

    /// What takes its nodes out of service.
    fn cordons(&self) -> &dyn Cordons;

    /// Says what `run_mpi` would do.
    fn plan_mpi(&self, job: &MpiJob, context: &PlanContext<'_>) -> Result<Plan<()>, Problem>;

    /// Runs a job to its end, whatever its exit code, and stores its output as evidence.
    /// One step may run several jobs at once, on different nodes.
    fn run_mpi<'a>(&'a self, job: &'a MpiJob, context: &'a StepContext) -> Answer<'a, Launch>;
}

/// Who keeps work off a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    None,
    Ours,
    Others,
}

/// Which of a cluster's nodes are in service. What it changes outlasts the run.
pub(crate) trait Cordons {
    /// Every node, with who holds it.
    fn holds(&self) -> Answer<'_, BTreeMap<String, Hold>>;

    /// Keeps new work off a node that nobody holds, and marks it as ours.
    fn hold<'a>(&'a self, node: &'a str, reason: &'a str) -> Answer<'a, ()>;

    /// Gives back a node that is ours.
    fn release<'a>(&'a self, node: &'a str) -> Answer<'a, ()>;

    /// Moves the work off a node, where the scheduler can.
    fn evict<'a>(&'a self, _node: &'a str) -> Answer<'a, ()> {
        Box::pin(async { Ok(()) })
    }
}

/// One start of an nccl-tests program, with one rank for each GPU.
#[derive(Clone, Debug)]
pub(crate) struct MpiJob {
    /// Which of its step's jobs this is, from 0.
    pub(crate) index: usize,
    /// At least one node. All are of one type, and have the same number of GPUs.
    pub(crate) nodes: Vec<Node>,
    pub(crate) collective: Collective,
    /// The program's flags.
    pub(crate) flags: Vec<String>,
    /// What the workflow adds to the ranks' environment. It wins over the back end's own settings.
    pub(crate) env: IndexMap<String, String>,
    /// The runtime's variant. All but `nvls` must keep NVLink between nodes unused.
    pub(crate) variant: Option<String>,
    /// Replaces the runtime's image; on Slurm, asks for a container.
    pub(crate) image: Option<String>,
    /// How long the running job may print nothing before it counts as hung.
    pub(crate) stall: Duration,
    pub(crate) kubernetes: KubernetesOptions,
    pub(crate) slurm: SlurmOptions,
}

/// What only Kubernetes needs to know of a job.
#[derive(Clone, Debug)]
pub(crate) struct KubernetesOptions {
    /// `None` takes a TrainJob if Trainer is installed.
    pub(crate) workload: Option<Workload>,
    /// The ResourceClaimTemplate that gives the workers an IMEX channel.
    pub(crate) claim: Option<String>,
    /// Frees the GPUs when the job ends, and not only when its step does.
    pub(crate) vacate: bool,
}

/// What carries a job on Kubernetes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Workload {
    /// A TrainJob of Kubeflow Trainer.
    TrainJob,
    /// A plain Indexed Job.
    Job,
}

impl MpiJob {
    /// The variant that measures NVLink between nodes.
    pub(crate) const NVLS: &str = "nvls";

    /// A node that stands for all of the job's.
    pub(crate) fn node(&self) -> &Node {
        &self.nodes[0]
    }

    pub(crate) fn hosts(&self) -> u32 {
        u32::try_from(self.nodes.len()).unwrap_or(u32::MAX)
    }

    pub(crate) fn ranks(&self) -> u32 {
        self.hosts().saturating_mul(self.node().gpus)
    }

    /// The name of the evidence file for its output.
    pub(crate) fn log_name(&self) -> String {
        match self.index {
            0 => "launcher.log".to_owned(),
            index => format!("launcher-{index}.log"),
        }
    }

    /// What is known of the launch before it starts; the back end adds the log and the exit code.
    pub(crate) fn launch(&self) -> Launch {
        let cliques: std::collections::BTreeSet<_> = self
            .nodes
            .iter()
            .filter_map(|node| node.clique.as_ref())
            .collect();
        Launch {
            nodes: self.nodes.iter().map(|node| node.name.clone()).collect(),
            ranks: self.ranks(),
            hosts: self.hosts(),
            collective: self.collective,
            algorithm: self.env.get("NCCL_ALGO").cloned(),
            hardware: self.node().hardware.clone(),
            nvlink_domains: u32::try_from(cliques.len()).ok().filter(|count| *count > 0),
            ..Launch::default()
        }
    }
}
