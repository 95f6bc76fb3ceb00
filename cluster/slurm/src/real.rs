//! A real Slurm cluster, reached on this machine or through ssh.

use std::collections::BTreeMap;

use flow_cluster::{
    Answer, Candidate, Capabilities, Cluster, Cordons, JobEnd, LeftoverFinder, MpiJob, Node, Pair,
    PairOutput, Script, Target, Task, TaskOutput, Work,
};
use flow_engine::text::shorten;
use flow_engine::{Plan, PlanContext, Problem, StepContext};
use flow_slurm_client::{Slurm, Stream};
use tokio::sync::OnceCell;

use super::allocation::PATIENCE;
use super::allocation_manager::{AllocationManager, Slot};
use super::srun::{self, NOT_INSTALLED, Srun, nodelist};
use super::step::{self, End, Step};
use super::tasks::Tasks;
use super::{SlurmOptions, hung, inventory, plan, problem};

pub(super) struct Real {
    pub(super) slurm: Slurm,
    target: Target,
    /// The allocation that the run holds now.
    pub(super) slot: Slot,
    holder: AllocationManager,
    mpi: OnceCell<Option<&'static str>>,
}

impl Real {
    pub(super) fn new(target: &Target) -> Self {
        let slot = Slot::default();
        let slurm = Slurm::at(target.ssh.as_deref());
        Self {
            holder: AllocationManager::new(&slurm, target, &slot),
            slot,
            slurm,
            target: target.clone(),
            mpi: OnceCell::new(),
        }
    }

    /// One of the settings that `scontrol show config` prints.
    async fn setting(&self, name: &str) -> Result<String, flow_slurm_client::Error> {
        let config = self
            .slurm
            .read(&self.slurm.query("scontrol").args(["show", "config"]))
            .await?;
        let mut settings = config.lines().filter_map(|line| line.split_once('='));
        let value = settings
            .find(|(key, _)| key.trim() == name)
            .map(|(_, value)| value.trim());
        Ok(value.unwrap_or_default().to_owned())
    }

    /// The MPI plugin to ask for. Without one, every rank would run a test of its own.
    async fn mpi_plugin(&self, allocation: u64) -> Result<Option<&'static str>, Problem> {
        let default = Slurm::persist(PATIENCE, || self.setting("MpiDefault"))
            .await
            .map_err(problem)?;
        if !matches!(default.as_str(), "" | "none" | "(null)") {
            return Ok(None);
        }
        // `srun --mpi=list` also names a plugin whose library is missing, so it has to be tried.
        let trial = step::srun(allocation).args([
            "--mpi=pmix",
            "--nodes=1",
            "--ntasks=1",
            "--overlap",
            "--gres=none",
            "--export=ALL",
            "true",
        ]);
        let works = self.slurm.run(&trial).await.map_err(problem)?.code == 0;
        Ok(Some(if works { "pmix" } else { "pmi2" }))
    }

    /// The node behind each host name that is not the node's own, where only one has it.
    async fn hostnames(&self, nodes: &[Node]) -> BTreeMap<String, String> {
        let sinfo = self.slurm.query("sinfo").args([
            "--all",
            "-h",
            "-N",
            "-n",
            &nodelist(nodes),
            "-o",
            "%n %N",
        ]);
        // Without them a finding has the log's name for a host, which is no reason to stop.
        let listing = self.slurm.read(&sinfo).await.unwrap_or_default();
        let mut nodes_of: BTreeMap<&str, Option<&str>> = BTreeMap::new();
        for (host, node) in listing
            .lines()
            .filter_map(|line| line.trim().split_once(' '))
        {
            let only = nodes_of.entry(host).or_insert(Some(node));
            *only = only.filter(|only| *only == node);
        }
        let aliases = nodes_of
            .into_iter()
            .filter_map(|(host, node)| Some((host, node.filter(|node| *node != host)?)));
        aliases
            .map(|(host, node)| (host.to_owned(), node.to_owned()))
            .collect()
    }

    /// A task in the allocation, with the guard that must be kept while its steps run.
    async fn tasks<'a>(
        &'a self,
        task: &'a Task,
        work: impl Iterator<Item = &'a Work<'a>>,
        context: &'a StepContext,
    ) -> Result<(Tasks<'a>, impl Sized + 'a), Problem> {
        let (mut nodes, mut options) = (Vec::new(), SlurmOptions::default());
        for work in work {
            nodes.push(work.node.clone());
            options.needs = options
                .needs
                .max(Script::of(work, false, str::to_owned).limit);
        }
        srun::volume(task.volume.as_ref())?;
        let image = srun::container(task, &self.target, context.files())?;
        let held = self.holder.hold(&nodes, &options, context).await?;
        Ok((
            Tasks {
                slurm: &self.slurm,
                job: held.job,
                task,
                image,
                context,
            },
            held,
        ))
    }

    async fn mpi(&self, job: &MpiJob, context: &StepContext) -> Result<JobEnd, Problem> {
        let image = srun::image(job, &self.target, context.files())?;
        srun::volume(job.volume.as_ref())?;
        let hostnames = self.hostnames(&job.nodes).await;
        let held = self.holder.hold(&job.nodes, &job.slurm, context).await?;
        let plugin = match job.slurm.mpi.as_str() {
            "" => {
                *self
                    .mpi
                    .get_or_try_init(|| self.mpi_plugin(held.job))
                    .await?
            }
            chosen => Some(chosen),
        };
        context.waiting_for(format!("{} on {}", job.name, nodelist(&job.nodes)));

        let mut log = context.evidence(&job.log_name());
        let (mut stored, mut start) = (Ok(()), Start::default());
        let keep = |stream, line: &str| {
            start.read(stream, line);
            if stored.is_ok() {
                stored = log.append(line.as_bytes());
            }
        };
        let srun = Srun::of_job(job, image.as_deref(), plugin)?;
        let env = srun.env.clone();
        let step = Step::new(&self.slurm, held.job, job.index, context);
        let end = step
            .run(&self.slurm, srun, job.stall, context, keep)
            .await?;
        stored?;
        match end {
            End::Silent => {
                // The step may go on with other jobs on these nodes.
                step.stop(&self.slurm).await?;
                Err(hung(job.stall, log.path()))
            }
            End::Exited(code) => match start.failure().filter(|_| code != 0) {
                Some(problem) => Err(problem),
                None => Ok(JobEnd {
                    log: log.path().to_owned(),
                    exit_code: code,
                    hostnames,
                    env,
                }),
            },
        }
    }
}

/// Watches for a test that never started, which leaves no log to judge.
#[derive(Default)]
struct Start {
    printed: bool,
    first_complaint: Option<String>,
    known: Option<Problem>,
}

impl Start {
    fn read(&mut self, stream: Stream, line: &str) {
        if stream == Stream::Stdout {
            self.printed = true;
        } else if self.known.is_none() {
            let line = shorten(line.trim(), 300);
            self.known = diagnose(&line);
            if line.contains("error") || line.contains("unrecognized") {
                self.first_complaint
                    .get_or_insert_with(|| line.into_owned());
            }
        }
    }

    fn failure(self) -> Option<Problem> {
        let refused = self.first_complaint.filter(|line| {
            !self.printed && line.starts_with("srun:") && !line.contains("Exited with")
        });
        self.known.or(refused
            .map(|line| Problem::error("srun_failed", format!("the test did not start: {line}"))))
    }
}

pub(super) fn diagnose(line: &str) -> Option<Problem> {
    if let Some((_, missing)) = line.split_once(NOT_INSTALLED) {
        let problem = Problem::unsupported(
            "no_nccl_tests",
            format!("nccl-tests is not installed: there is no{missing}"),
        );
        Some(
            problem
                .with_fix("name the programs' folder in `slurm.folder`, or a container in `image`"),
        )
    } else if line.contains("unrecognized option '--container-") {
        let problem = Problem::unsupported(
            "no_containers",
            format!("this Slurm cannot start containers: {line}"),
        );
        Some(problem.with_fix(
            "install Pyxis 0.16 or later, give an Apptainer image (.sif), or leave `image` out",
        ))
    } else if line.contains("pyxis: failed to import") {
        let problem = Problem::error("image_pull", format!("the image cannot be pulled: {line}"));
        Some(problem.with_fix("check its name, and Enroot's credentials for its registry"))
    } else {
        None
    }
}

impl Cluster for Real {
    fn capabilities(&self) -> Capabilities {
        super::CAPABILITIES
    }

    fn connect(&self) -> Answer<'_, String> {
        Box::pin(async {
            let name = self.setting("ClusterName").await.map_err(problem)?;
            let through = self.slurm.host().map(|host| format!(" through {host}"));
            Ok(format!(
                "Slurm cluster {name}{}",
                through.unwrap_or_default()
            ))
        })
    }

    fn nodes<'a>(&'a self, context: &'a StepContext) -> Answer<'a, Vec<Candidate>> {
        Box::pin(inventory::candidates(&self.slurm, &self.target, context))
    }

    fn leaf_switches(&self) -> Answer<'_, BTreeMap<String, String>> {
        Box::pin(async {
            // A site without a topology is tested all the same.
            let switches = self.slurm.topology().await.unwrap_or_default();
            let leaves = switches.iter().filter(|switch| switch.level == 0);
            Ok(leaves
                .flat_map(|leaf| {
                    leaf.nodes
                        .iter()
                        .map(|node| (node.clone(), leaf.name.clone()))
                })
                .collect())
        })
    }

    fn select(&self, nodes: &[Node]) {
        self.holder.select(nodes);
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
        Box::pin(async move {
            if work.is_empty() {
                return Ok(Vec::new());
            }
            let (tasks, _held) = self.tasks(task, work.iter(), context).await?;
            tasks.run(work).await
        })
    }

    fn run_pairs<'a>(
        &'a self,
        task: &'a Task,
        pairs: &'a [Pair<'a>],
        context: &'a StepContext,
    ) -> Answer<'a, Vec<PairOutput>> {
        Box::pin(async move {
            if pairs.is_empty() {
                return Ok(Vec::new());
            }
            let ends = pairs.iter().flat_map(|pair| [&pair.server, &pair.client]);
            let (tasks, _held) = self.tasks(task, ends, context).await?;
            tasks.run_pairs(pairs).await
        })
    }

    fn cordons(&self) -> Option<&dyn Cordons> {
        Some(self)
    }

    fn leftovers(&self, _: bool) -> Answer<'_, Option<Box<dyn LeftoverFinder + '_>>> {
        let finder: Box<dyn LeftoverFinder> = Box::new(super::sweep::Jobs::new(&self.target));
        Box::pin(async { Ok(Some(finder)) })
    }

    fn plan_mpi(&self, job: &MpiJob, context: &PlanContext<'_>) -> Result<Plan<()>, Problem> {
        plan::of_job(&self.target, job, context)
    }

    fn run_mpi<'a>(&'a self, job: &'a MpiJob, context: &'a StepContext) -> Answer<'a, JobEnd> {
        Box::pin(self.mpi(job, context))
    }
}
