//! A described cluster with `scheduler: slurm`. The hardware model plays each `srun`.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use flow_cluster::{
    Answer, Candidate, Capabilities, Cluster, Cordons, JobEnd, MpiJob, Node, Pair, PairOutput,
    Target, Task, TaskOutput, Unusable, Work,
};
use flow_engine::{Files, Plan, PlanContext, Problem, StepContext};
use flow_model::{Host, Model, Obstacle};
use tokio::time::sleep;

use super::srun::{self, Srun, nodelist};
use super::{SERVICE, hung, not_granted, plan};

/// How long Slurm is taken to need to start a step.
pub(super) const STEP_START: Duration = Duration::from_secs(2);

pub(super) struct Rehearsed {
    target: Target,
    pub(super) model: Arc<Model>,
    /// When the first task began.
    pub(super) epoch: OnceCell<tokio::time::Instant>,
    pub(super) drained: RefCell<HashSet<String>>,
}

impl Rehearsed {
    pub(super) fn new(target: &Target, model: &Arc<Model>) -> Self {
        Self {
            target: target.clone(),
            model: Arc::clone(model),
            epoch: OnceCell::new(),
            drained: RefCell::default(),
        }
    }

    fn candidates(&self) -> Vec<Candidate> {
        let candidate = |node: &flow_model::Node| {
            let hardware = &node.hardware;
            let features = [&hardware.name, &hardware.gpus.accelerator]
                .map(|feature| (feature.clone(), String::new()));
            Candidate {
                node: Node {
                    name: node.name.clone(),
                    gpus: hardware.gpus.count.get().into(),
                    product: Some(hardware.gpus.accelerator.clone()),
                    service: SERVICE.to_owned(),
                    hardware: Some(hardware.name.clone()),
                    clique: node.clique.clone(),
                    ..Node::default()
                },
                labels: node.labels.clone().into_iter().chain(features).collect(),
                unusable: node
                    .cordoned
                    .then_some(Unusable::Cordoned)
                    .or(node.busy.then_some(Unusable::Busy)),
            }
        };
        self.model.nodes().iter().map(candidate).collect()
    }

    /// Waits for the allocation and for a step in it, and gives the described nodes.
    pub(super) async fn start_step(
        &self,
        nodes: &[Node],
        context: &StepContext,
    ) -> Result<Vec<&flow_model::Node>, Problem> {
        let describe = |node: &Node| {
            let refusal = || {
                Problem::error(
                    "slurm_refused",
                    format!("Slurm refused the job: no node is named `{}`", node.name),
                )
            };
            self.model.node(&node.name).ok_or_else(refusal)
        };
        let nodes = nodes.iter().map(describe).collect::<Result<Vec<_>, _>>()?;
        if let Some(node) = nodes
            .iter()
            .find(|node| self.model.obstacle(node, true) == Some(Obstacle::Unschedulable))
        {
            let why = format!("ReqNodeNotAvail, UnavailableNodes:{}", node.name);
            let _queued = context.queued();
            context.waiting_for(format!("the Slurm job to start ({why})"));
            sleep(self.target.queue_timeout()).await;
            return Err(not_granted(&self.target, &why));
        }
        context.count_tasks(1);
        sleep(STEP_START).await;
        Ok(nodes)
    }

    async fn mpi(&self, job: &MpiJob, context: &StepContext) -> Result<JobEnd, Problem> {
        let image = srun::image(job, &self.target, context.files())?;
        let nodes = self.start_step(&job.nodes, context).await?;
        let unpullable = nodes
            .iter()
            .find(|node| self.model.obstacle(node, false) == Some(Obstacle::ImagePull));
        if let (Some(image), Some(node)) = (&image, unpullable) {
            return Err(Problem::error(
                "image_pull",
                format!("the image cannot be pulled: {image} on {}", node.name),
            ));
        }
        // On bare metal a job has every NIC, and the site provides the IMEX channel.
        let host = |node: &flow_model::Node| Host {
            node: node.name.clone(),
            hostname: node.name.clone(),
            processes: job.ranks_per_node(),
            gpus: job.node().gpus,
            nics: node.hardware.nics.count.get().into(),
            imex_channel: true,
        };
        let srun = Srun::of_job(job, image.as_deref(), None)?;
        let transcript = self.model.nccl(&flow_model::Launch {
            hosts: nodes.into_iter().map(host).collect(),
            argv: srun.command,
            env: srun.env.clone().into_iter().collect(),
        });

        context.waiting_for(format!("{} on {}", job.name, nodelist(&job.nodes)));
        let mut log = context.evidence(&job.log_name());
        let mut now = Duration::ZERO;
        for burst in transcript.lines.chunk_by(|a, b| a.at == b.at) {
            let pause = burst[0].at.saturating_sub(now);
            sleep(pause.min(job.stall)).await;
            if pause > job.stall {
                return Err(hung(job.stall, log.path()));
            }
            now = burst[0].at;
            let text: String = burst
                .iter()
                .flat_map(|line| [line.text.as_str(), "\n"])
                .collect();
            log.append(text.as_bytes())?;
        }
        let Some(exit) = transcript.exit else {
            sleep(job.stall).await;
            return Err(hung(job.stall, log.path()));
        };
        Ok(JobEnd {
            log: log.path().to_owned(),
            exit_code: exit.code,
            hostnames: std::collections::BTreeMap::new(),
            env: srun.env,
        })
    }
}

impl Cluster for Rehearsed {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            topology: None,
            ..super::CAPABILITIES
        }
    }

    fn connect(&self) -> Answer<'_, String> {
        Box::pin(async { Ok("a SIMULATED Slurm cluster".to_owned()) })
    }

    fn nodes<'a>(&'a self, _: &'a StepContext) -> Answer<'a, Vec<Candidate>> {
        Box::pin(async { Ok(self.candidates()) })
    }

    fn described_nodes(&self, _files: &Files) -> Option<Vec<Candidate>> {
        Some(self.candidates())
    }

    fn plan_task(
        &self,
        task: &Task,
        work: &[Work<'_>],
        context: &PlanContext<'_>,
    ) -> Result<Plan<()>, Problem> {
        plan::of_task(&self.target, task, work, context)
    }

    fn run_task<'a>(
        &'a self,
        task: &'a Task,
        work: &'a [Work<'a>],
        context: &'a StepContext,
    ) -> Answer<'a, Vec<Result<TaskOutput, Problem>>> {
        Box::pin(self.task(task, work, context))
    }

    fn run_pairs<'a>(
        &'a self,
        task: &'a Task,
        pairs: &'a [Pair<'a>],
        context: &'a StepContext,
    ) -> Answer<'a, Vec<PairOutput>> {
        Box::pin(self.pairs(task, pairs, context))
    }

    fn cordons(&self) -> Option<&dyn Cordons> {
        Some(self)
    }

    fn plan_mpi(&self, job: &MpiJob, context: &PlanContext<'_>) -> Result<Plan<()>, Problem> {
        plan::of_job(&self.target, job, context)
    }

    fn run_mpi<'a>(&'a self, job: &'a MpiJob, context: &'a StepContext) -> Answer<'a, JobEnd> {
        Box::pin(self.mpi(job, context))
    }
}
