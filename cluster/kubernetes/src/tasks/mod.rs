//! Runs a task as one pod on each node. All of a task's pods share one watch.

mod manifest;
mod watch;

use std::time::Duration;

use flow_cluster::{Pair, PairOutput, Part, SERVER_GRACE, Task, TaskOutput, Work};
use flow_engine::{Lifetime, Plan, PlanContext, PlannedOutputs, Problem, StepContext};
use flow_kube_client::{Backoff, Deletion, Json, Kind};
use futures::future::join_all;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::manifest::{CONTAINER, Pods};
use self::watch::{Pod, Watch};
use super::removal::{PodSet, PodSets};
use super::session::POD_RIGHTS;
use super::{Kubernetes, Session, failed_to, log};
pub(crate) use manifest::rdma_resource;

/// The most requests in flight for one task. The API server would throttle more.
pub(super) const FAN_OUT: usize = 16;

/// How long a pod's log may stay unreadable or incomplete.
const LOG_PATIENCE: Duration = Duration::from_secs(10);

/// How long a deleted pod may take to give back its devices.
const STOP_PATIENCE: Duration = Duration::from_mins(1);

pub(super) fn plan(
    cluster: &Kubernetes,
    task: &Task,
    work: &[Work<'_>],
    context: &PlanContext<'_>,
) -> Result<Plan<()>, Problem> {
    let marks = cluster.marks(context);
    let mut manifests = vec![marks.anchor_manifest(context.files())?];
    let pods = Pods::new(marks, task, context.files())?;
    for (index, work) in work.iter().enumerate() {
        manifests.push(pods.render(index, work, Part::Alone)?.0);
    }
    Ok(Plan {
        actions: vec![Task::action(work, "pod")],
        manifests,
        outputs: PlannedOutputs::Unknown,
    })
}

pub(super) async fn run(
    cluster: &Kubernetes,
    task: &Task,
    work: &[Work<'_>],
    context: &StepContext,
) -> Result<Vec<Result<TaskOutput, Problem>>, Problem> {
    let Some(first) = work.first() else {
        return Ok(Vec::new());
    };
    let task_run = TaskRun::prepare(cluster, task, first, context).await?;
    let all = work
        .iter()
        .enumerate()
        .map(|(index, work)| task_run.run_to_end(index, work, Part::Alone));
    let outputs = task_run.watch.during(join_all(all), context).await?;
    task_run.check_anchor(outputs.iter()).await?;
    Ok(outputs)
}

pub(super) async fn run_pairs(
    cluster: &Kubernetes,
    task: &Task,
    pairs: &[Pair<'_>],
    context: &StepContext,
) -> Result<Vec<PairOutput>, Problem> {
    let Some(first) = pairs.first() else {
        return Ok(Vec::new());
    };
    let task_run = TaskRun::prepare(cluster, task, &first.client, context).await?;
    let all = pairs
        .iter()
        .enumerate()
        .map(|(index, pair)| task_run.run_pair(index, pair));
    let outputs = task_run.watch.during(join_all(all), context).await?;
    let ends = outputs.iter().flat_map(|pair| [&pair.server, &pair.client]);
    task_run.check_anchor(ends).await?;
    Ok(outputs)
}

/// What the pods of one task have in common. One bad node does not hide the others: each pod
/// has its own result.
struct TaskRun<'a> {
    session: &'a Session,
    context: &'a StepContext,
    pods: Pods<'a>,
    watch: Watch<'a>,
    requests: Semaphore,
    start: Duration,
}

impl<'a> TaskRun<'a> {
    /// Makes sure that a pod like `sample`'s would be admitted, and journals the pods to come.
    async fn prepare(
        cluster: &'a Kubernetes,
        task: &'a Task,
        sample: &Work<'_>,
        context: &'a StepContext,
    ) -> Result<Self, Problem> {
        let session = cluster.session().await?;
        session
            .require_rights(&POD_RIGHTS, &session.namespace)
            .await?;
        let marks = session
            .ensure_anchor(cluster.marks(&context.identity()), context)
            .await?;
        let mut pods = Pods::new(marks.clone(), task, context.files())?;
        let admit = async |pods: &Pods<'_>| match pods.render(0, sample, Part::Alone) {
            Ok((pod, _)) => session.admit(&marks, &json!({"spec": pod["spec"]})).await,
            Err(_) => Ok(()),
        };
        match admit(&pods).await {
            // Kueue holds a pod with a scheduling gate, which a pod that names its node cannot have.
            Err(problem) if problem.message.contains("schedulingGates") => {
                pods.are_queued = true;
                admit(&pods).await?;
            }
            admitted => admitted?,
        }
        let set = PodSet {
            cluster: session.endpoint().cloned(),
            namespace: session.namespace.clone(),
            labels: marks.selector(),
        };
        context.own::<PodSets>(&set, Lifetime::Step)?;
        let watch = Watch::new(session, pods.selector());
        Ok(Self {
            session,
            context,
            pods,
            watch,
            requests: Semaphore::new(FAN_OUT),
            start: marks.target.start_timeout(),
        })
    }

    /// Fails if the run's anchor is gone. Its pods were deleted with it, through no fault of their nodes.
    async fn check_anchor(
        &self,
        mut outputs: impl Iterator<Item = &Result<TaskOutput, Problem>>,
    ) -> Result<(), Problem> {
        if outputs.all(Result::is_ok) {
            return Ok(());
        }
        let lost = self.session.lost_anchor(&self.session.api).await;
        lost.map_or(Ok(()), Err)
    }

    async fn in_turn<T>(&self, request: impl Future<Output = T>) -> T {
        let _turn = self.requests.acquire().await;
        request.await
    }

    async fn create(&self, index: usize, work: &Work<'_>, part: Part) -> Result<Pod, Problem> {
        self.in_turn(async {
            let (manifest, limit) = self.pods.render(index, work, part)?;
            let address =
                Kind::POD.at(&self.session.namespace, manifest["metadata"]["name"].text());
            let seen = self.watch.expect(&address.name);
            let created = self
                .session
                .create(&address, &manifest)
                .await
                .map_err(|refusal| refusal.problem)?;
            self.context.count_tasks(1);
            Ok(Pod::new(&created, seen, self.start, limit))
        })
        .await
    }

    async fn run_to_end(
        &self,
        index: usize,
        work: &Work<'_>,
        part: Part,
    ) -> Result<TaskOutput, Problem> {
        let mut pod = self.create(index, work, part).await?;
        let output = match pod.ended().await {
            Ok(()) => self.read(&pod, work, part).await,
            Err(problem) => Err(problem),
        };
        self.delete_pod(pod).await;
        output
    }

    async fn run_pair(&self, index: usize, pair: &Pair<'_>) -> PairOutput {
        let serving = pair.server.serving(&pair.client, self.start);
        let without_server = |problem| PairOutput::without_server(serving.node, problem);
        let mut server = match self.create(2 * index, &serving, Part::Server).await {
            Ok(server) => server,
            Err(problem) => return without_server(problem),
        };
        let output = match server.address().await {
            Ok(address) => {
                let client = self
                    .run_to_end(2 * index + 1, &pair.client.calling(&address), Part::Client)
                    .await;
                let server = match timeout(SERVER_GRACE, server.ended())
                    .await
                    .unwrap_or_else(|_| server.still_answers())
                {
                    Ok(()) => self.read(&server, &serving, Part::Server).await,
                    Err(problem) => Err(problem),
                };
                PairOutput { server, client }
            }
            Err(problem) => without_server(problem),
        };
        self.delete_pod(server).await;
        output
    }

    async fn read(&self, pod: &Pod, work: &Work<'_>, part: Part) -> Result<TaskOutput, Problem> {
        // The backoff starts at the first failure. With many pods, waiting for a turn could use up its time.
        let mut backoff: Option<Backoff> = None;
        loop {
            let text = self
                .in_turn(log::read_short(&self.session.api, &pod.address, CONTAINER))
                .await;
            let is_whole = text
                .as_ref()
                .is_ok_and(|text| TaskOutput::read(text, part).is_ok());
            let backoff = backoff.get_or_insert_with(|| Backoff::new(LOG_PATIENCE));
            if is_whole || !backoff.wait().await {
                let text = text.map_err(|error| {
                    Problem::error(
                        "log_unavailable",
                        format!("cannot read the log of {pod}: {error}"),
                    )
                })?;
                return TaskOutput::store(
                    &text,
                    part,
                    self.pods.task.evidence(work.node, part),
                    self.context,
                );
            }
        }
    }

    /// Frees the node for the next task. What cannot be deleted here is left to the step's cleanup,
    /// which reports it.
    async fn delete_pod(&self, mut pod: Pod) {
        let holds_devices = !pod.has_ended();
        if self.context.keeps() && !pod.is_running() {
            return;
        }
        // No kubelet will confirm the end of a lost node's pod. Should it return, it stops the pod.
        let how = Deletion {
            uid: Some(&pod.uid),
            at_once: pod.is_lost(),
            foreground: false,
        };
        match self
            .in_turn(self.session.api.delete(&pod.address, how))
            .await
        {
            Ok(()) if holds_devices => drop(timeout(STOP_PATIENCE, pod.gone()).await),
            Ok(()) => {}
            Err(error) => {
                tracing::debug!(problem = %failed_to("delete a pod")(error), "left to the cleanup");
            }
        }
    }
}
