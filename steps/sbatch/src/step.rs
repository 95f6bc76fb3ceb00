//! The step `slurm.sbatch`.

mod chain_host;
mod lease;
mod outputs;
mod params;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flow_engine::text::shell_line;
use flow_engine::{
    Files, Invalid, Outcome, Plan, PlanContext, Problem, Registry, Status, StepContext, StepType,
};
use flow_slurm_client::{Minutes, Slurm, Standing};

use crate::simulated::{Simulated, SimulatedNode};
use crate::{
    Chain, Driver, Error, EstimateSettings, Folder, History, Memory, Options, Request, Resolved,
    Workplace, cluster_name,
};
use chain_host::{Canceller, StepKeeper};
use lease::StepLease;
use outputs::Outputs;
use params::Params;

/// The limit of a job that sets none, unless its partition allows less.
const DEFAULT_TIME: Minutes = Minutes(24 * 60);

/// What the step needs to know of the run's cluster.
#[derive(Clone, Debug)]
pub struct StepSite {
    /// Where jobs go.
    pub place: Place,
    /// The target's partition, account, QOS and reservation.
    pub options: Options,
    /// How long a job may wait in the queue.
    pub queue_timeout: Duration,
    /// How long a job may go on after `flow` was last heard from.
    pub lease: Duration,
    /// Where history and progress are kept.
    pub state_dir: Option<PathBuf>,
    /// The estimator's settings.
    pub estimate: EstimateSettings,
}

/// Where the step's jobs go.
#[derive(Clone, Debug)]
pub enum Place {
    /// No Slurm cluster is configured.
    Nowhere,
    /// A real cluster, behind this ssh host or here.
    Real(Option<String>),
    /// A rehearsed cluster with these nodes.
    Rehearsed(Vec<SimulatedNode>),
}

/// Adds the step, and the remover of its jobs.
pub fn register(registry: &mut Registry, site: StepSite) {
    registry.add_remover(Canceller {
        state_dir: site.state_dir.clone(),
    });
    registry.add(SbatchStep {
        site,
        handles: RefCell::default(),
    });
}

struct SbatchStep {
    site: StepSite,
    /// One for each `--clusters`, shared by all steps of the run so that one poll covers their jobs.
    handles: RefCell<HashMap<Option<String>, Slurm>>,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let reason = match error {
            Error::Invalid(_) => "invalid_job",
            Error::Slurm(flow_slurm_client::Error::Refused(_)) => "refused",
            Error::Slurm(flow_slurm_client::Error::NoAccounting) => {
                return Self::unsupported("no_accounting", error.to_string());
            }
            Error::Slurm(_) => "slurm_unreachable",
            Error::Store { .. } => "state_unusable",
        };
        Self::error(reason, error.to_string())
    }
}

impl SbatchStep {
    fn host(&self) -> Option<&str> {
        match &self.site.place {
            Place::Real(host) => host.as_deref(),
            Place::Nowhere | Place::Rehearsed(_) => None,
        }
    }

    fn handle(&self, cluster: Option<&str>) -> Slurm {
        let mut handles = self.handles.borrow_mut();
        handles
            .entry(cluster.map(str::to_owned))
            .or_insert_with(|| Slurm::at(self.host()).on_cluster(cluster))
            .clone()
    }

    fn request(&self, params: &Params, files: &Files) -> Result<Request, Error> {
        Ok(Request {
            overrides: self.site.options.clone(),
            cluster: cluster_name(self.host()),
            host: self.host().map(str::to_owned),
            ..params.request(files)?
        })
    }

    /// Resolves the job on its cluster, real or rehearsed.
    async fn resolve(&self, params: &Params, files: &Files) -> Result<(Slurm, Resolved), Error> {
        let request = self.request(params, files)?;
        if let Place::Rehearsed(nodes) = &self.site.place {
            let workload = params.workload();
            let cluster = Simulated::new(nodes.clone(), move |_| workload.clone());
            return Ok((
                Slurm::through(Arc::new(cluster)),
                request.resolve(&Workplace::default())?,
            ));
        }
        // Here the script is submitted by its path. Over ssh it is sent, since the workflow is here.
        let (folder, script) = if self.host().is_some() {
            (
                params.dir.clone().map_or(Folder::Default, Folder::Named),
                None,
            )
        } else {
            let dir = files.path(params.dir.as_deref().unwrap_or("."));
            let beside = request
                .sent
                .as_ref()
                .map(|(path, _)| path.as_str())
                .filter(|path| path.starts_with('/'));
            (Folder::Named(dir.to_string_lossy().into_owned()), beside)
        };
        let place = Workplace::survey(
            &self.handle(None),
            &folder,
            script,
            request.flags.get("chdir"),
        )
        .await?;
        let resolved = request.resolve(&place)?;
        Ok((self.handle(resolved.job.option("clusters")), resolved))
    }

    async fn size(
        &self,
        slurm: &Slurm,
        resolved: &Resolved,
        history: &History,
        context: &StepContext,
    ) -> Result<Option<Memory>, Error> {
        let settings = self.site.estimate;
        if settings.backfill != Some(false)
            && let Some(note) = history.top_up(slurm).await
        {
            context.note(note);
        }
        let sizing = resolved
            .size(slurm, history, settings.tuning().map_err(Error::Invalid)?)
            .await?;
        context.note(sizing.explain());
        Ok(sizing.request)
    }
}

/// A job of a workflow must end by itself, even if `flow` never comes back to cancel it.
async fn ensure_time_limit(slurm: &Slurm, resolved: &mut Resolved) {
    let job = &mut resolved.job;
    if !job.has("time") {
        let nodes = slurm.nodes().await.unwrap_or_default();
        let limits = nodes
            .iter()
            .filter(|node| crate::sizing::is_in(node, job.option("partition")))
            .filter_map(|node| node.max_time);
        let limit = limits.fold(DEFAULT_TIME, Minutes::min);
        job.flags.set("time", limit.to_string());
    }
}

impl StepType for SbatchStep {
    const NAME: &'static str = "slurm.sbatch";
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, files: &Files) -> Result<(), Invalid> {
        let key = params.check()?;
        let resolved = self
            .request(params, files)
            .and_then(|request| request.resolve(&Workplace::default()));
        resolved
            .map(drop)
            .map_err(|error| Invalid::new(key, error.to_string()))
    }

    async fn prepare(&self) -> Result<(), Problem> {
        match self.site.place {
            Place::Nowhere => Err(Problem::unsupported("no_cluster", "`slurm.sbatch` needs a Slurm cluster, and none is configured")
                .with_fix("pass --slurm, --ssh HOST or a Slurm --target, or --rehearse a cluster that has `scheduler: slurm`")),
            Place::Real(_) | Place::Rehearsed(_) => Ok(()),
        }
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let job = self
            .request(&params, context.files())?
            .resolve(&Workplace::default())?
            .job;
        let mut words = vec!["sbatch".to_owned()];
        words.extend(job.directives.under(&job.flags).flags());
        words.extend(params.script.clone().into_iter().chain(job.args));
        let mut plan = Plan::action(shell_line(&words));
        plan.actions.extend(
            params
                .estimate
                .then(|| "ask for the memory that earlier runs suggest".to_owned()),
        );
        plan.actions.extend(params.policy().explain());
        Ok(plan)
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let (slurm, mut resolved) = self.resolve(&params, context.files()).await?;
        resolved.notes.iter().for_each(|note| context.note(note));
        ensure_time_limit(&slurm, &mut resolved).await;

        let state_dir = self
            .site
            .state_dir
            .as_deref()
            .filter(|_| matches!(self.site.place, Place::Real(_)));
        let history = state_dir.map(|dir| History::of(dir, &resolved.job.cluster));
        let mut memory = resolved.job.memory;
        if let Some(history) = history.as_ref().filter(|_| params.estimate) {
            // Unlike a flag that was typed for one run, a workflow's `mem` is only the cold start.
            resolved.memory_is_fixed = false;
            memory = self.size(&slurm, &resolved, history, context).await?;
        }
        let id = format!(
            "{}-{}",
            context.identity().run_id(),
            context.identity().token()
        );
        let mut chain = Chain::new(id, resolved.job, params.policy(), memory);
        let keeper = StepKeeper::new(context, state_dir, &chain.id);
        let stored = keeper.stored()?;
        if stored.is_none() {
            chain
                .test(&slurm, &chain.sbatch())
                .await
                .map_err(Error::from)?;
        }
        let lease = StepLease::new(&chain, state_dir, self.site.lease, context)?;
        if lease.take(context).await == Standing::Expired {
            context.note("its job was cancelled when the lease ran out, so it runs again");
            slurm
                .cancel_by_token(&chain.id)
                .await
                .map_err(Error::from)?;
        } else if let Some(progress) = stored {
            chain.progress = progress;
        }

        let mut driver = Driver::new(&slurm, &mut chain, &keeper, history.as_ref());
        tokio::select! {
            followed = driver.follow() => followed?,
            never = slurm.pulse(context.identity().run_id()), if state_dir.is_some() => match never {},
            problem = lease.keep_renewing() => return Err(problem),
            problem = keeper.queued_too_long(self.site.queue_timeout) => return Err(problem),
        }
        if chain.status() == Some(Status::Cancelled) {
            lease.check().await?;
        }
        outputs::judge(&slurm, &chain, &params, context).await
    }
}
