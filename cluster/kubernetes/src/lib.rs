//! The Kubernetes back end. A rehearsal runs the same code against an API server in memory.

mod access;
mod anchor;
mod cordons;
pub(crate) mod domain;
mod log;
mod mpi;
mod nodes;
mod object_labels;
mod problem;
mod removal;
pub(crate) mod rights;
mod session;
mod stitch;
mod sweep;
mod tasks;
pub(crate) mod trouble;

use std::cell::RefCell;
use std::sync::Arc;

use flow_engine::{Plan, PlanContext, Problem, StepContext};
use flow_kube_client::{Connection, ConnectionError};
use flow_model::Model;
use flow_nccl::Launch;
use futures::FutureExt;
use tokio::sync::OnceCell;

use crate::node::Candidate;
use crate::seam::{Answer, Cluster, Cordons, MpiJob};
use crate::{Pair, PairOutput, Target, Task, TaskOutput, Work};
pub(crate) use mpi::require_fabric;
pub(crate) use nodes::{GPU_RESOURCES, PROVIDER_LABEL};
pub(crate) use object_labels::ObjectLabels;
pub use problem::failed_to;
pub(crate) use removal::{Dependents, register};
pub(crate) use session::Session;
pub(crate) use sweep::Labelled;
pub(crate) use tasks::rdma_resource;

/// A Kubernetes cluster, which is connected on first use.
pub(crate) struct Kubernetes {
    target: Target,
    server: Server,
    include_busy: bool,
    session: OnceCell<Session>,
    foreseen: RefCell<Vec<rights::Right>>,
    labels: OnceCell<mpi::ClusterLabels>,
    step_jobs: mpi::StepJobs,
}

enum Server {
    Real(Result<Connection, Problem>),
    Rehearsed(Arc<Model>),
}

impl Kubernetes {
    pub(crate) fn new(target: Target, rehearsal: Option<Arc<Model>>, include_busy: bool) -> Self {
        let find = || Connection::find(target.kubeconfig.as_deref(), target.context.as_deref());
        let server = rehearsal.map_or_else(
            || Server::Real(find().map_err(unconfigured)),
            Server::Rehearsed,
        );
        Self {
            target,
            server,
            include_busy,
            session: OnceCell::new(),
            foreseen: RefCell::default(),
            labels: OnceCell::new(),
            step_jobs: mpi::StepJobs::default(),
        }
    }

    pub(crate) fn require_configuration(&self) -> Result<(), Problem> {
        match &self.server {
            Server::Real(Err(problem)) => Err(problem.clone()),
            _ => Ok(()),
        }
    }

    /// Names the rights that the whole run will need. Call it before the first step.
    pub(crate) fn foresee(&self, rights: Vec<rights::Right>) {
        self.foreseen.replace(rights);
    }

    pub(crate) fn namespace(&self) -> &str {
        match (&self.target.namespace, &self.server) {
            (Some(namespace), _) => namespace,
            (None, Server::Real(Ok(connection))) => connection.namespace(),
            (None, _) => "default",
        }
    }

    /// What marks a step's objects, with a placeholder for the anchor's uid.
    pub(crate) fn stamp<'a>(&'a self, context: &PlanContext<'_>) -> ObjectLabels<'a> {
        ObjectLabels::new(&self.target, self.namespace(), context)
    }

    pub(crate) async fn session(&self) -> Result<&Session, Problem> {
        let open = async || match &self.server {
            Server::Real(connection) => {
                let connection = connection.as_ref().map_err(Clone::clone)?;
                let api = connection.open().await.map_err(unconfigured)?;
                let session =
                    Session::open(api, Some(connection.endpoint().clone()), self.namespace())
                        .await?;
                Ok(session.foreseeing(self.foreseen.take()))
            }
            Server::Rehearsed(model) => {
                Session::open(flow_rehearsal::start(model), None, self.namespace()).await
            }
        };
        self.session.get_or_try_init(open).await
    }
}

fn unconfigured(error: ConnectionError) -> Problem {
    match error {
        ConnectionError::NotConfigured(_) => Problem::error("no_cluster", error.to_string()).with_fix(
            "name one with --kubeconfig, --target, --slurm or --ssh, or try the workflow without one: --rehearse gb200-pair",
        ),
        ConnectionError::Unusable(message) => Problem::error("bad_kubeconfig", message)
            .with_fix("check --kubeconfig and --context, or try the workflow without a cluster: --rehearse gb200-pair"),
    }
}

impl Cluster for Kubernetes {
    fn connect(&self) -> Answer<'_, String> {
        async {
            let namespace = self.namespace();
            Ok(match self.session().await?.endpoint() {
                Some(endpoint) => format!(
                    "Kubernetes context {} ({}), namespace {namespace}",
                    endpoint.context, endpoint.server
                ),
                None => "a SIMULATED Kubernetes cluster".to_owned(),
            })
        }
        .boxed_local()
    }

    fn nodes<'a>(&'a self, context: &'a StepContext) -> Answer<'a, Vec<Candidate>> {
        async { nodes::list(self.session().await?, context).await }.boxed_local()
    }

    fn described_nodes(&self) -> Option<Vec<Candidate>> {
        let Server::Rehearsed(model) = &self.server else {
            return None;
        };
        let (nodes, pods) = flow_rehearsal::inventory(model);
        Some(nodes::candidates(&nodes, &pods))
    }

    fn plan_task(
        &self,
        task: &Task,
        work: &[Work<'_>],
        context: &PlanContext<'_>,
    ) -> Result<Plan<()>, Problem> {
        tasks::plan(self, task, work, context)
    }

    fn run_task<'a>(
        &'a self,
        task: &'a Task,
        work: &'a [Work<'a>],
        context: &'a StepContext,
    ) -> Answer<'a, Vec<Result<TaskOutput, Problem>>> {
        tasks::run(self, task, work, context).boxed_local()
    }

    fn run_pairs<'a>(
        &'a self,
        task: &'a Task,
        pairs: &'a [Pair<'a>],
        context: &'a StepContext,
    ) -> Answer<'a, Vec<PairOutput>> {
        tasks::run_pairs(self, task, pairs, context).boxed_local()
    }

    fn cordons(&self) -> &dyn Cordons {
        self
    }

    fn plan_mpi(&self, job: &MpiJob, context: &PlanContext<'_>) -> Result<Plan<()>, Problem> {
        mpi::plan(self, job, context)
    }

    fn run_mpi<'a>(&'a self, job: &'a MpiJob, context: &'a StepContext) -> Answer<'a, Launch> {
        mpi::run(self, job, context).boxed_local()
    }
}
