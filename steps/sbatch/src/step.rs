//! The step `slurm.sbatch`.

mod chain_host;
mod lease;
mod outputs;
mod params;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use flow_engine::text::shell_line;
use flow_engine::{
    Files, Invalid, Outcome, Plan, PlanContext, Problem, Registry, Status, StepContext, StepType,
};
use flow_slurm_client::{LeaseState, Minutes, Slurm};

use crate::{
    Chain, Driver, Error, EstimateSettings, Folder, History, Memory, Options, Request, Resolved,
    Workplace, cluster_name,
};
use chain_host::{Canceller, StepHost};
use lease::StepLease;
use outputs::Outputs;
use params::Params;

/// The limit of a job that sets none, unless its partition allows less.
const DEFAULT_TIME: Minutes = Minutes(24 * 60);

/// What the step needs to know of the run's cluster.
#[derive(Clone, Debug)]
pub struct StepSite {
    /// The run's Slurm cluster, real or simulated, if it has one.
    pub slurm: Option<Slurm>,
    /// The target's partition, account, QOS and reservation.
    pub options: Options,
    /// How long a job may wait in the queue.
    pub queue_timeout: Duration,
    /// How long a job may go on after `flow` was last heard from.
    pub lease: Duration,
    /// Where history and progress are kept. With `None`, as in a rehearsal, nothing is kept.
    pub state_dir: Option<PathBuf>,
    /// The estimator's settings.
    pub estimate: EstimateSettings,
}

/// Adds the step, and the remover of its jobs.
pub fn register(registry: &mut Registry, site: StepSite) {
    registry.add_remover(Canceller {
        current: site.slurm.clone(),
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

impl SbatchStep {
    fn host(&self) -> Option<&str> {
        self.site.slurm.as_ref()?.host()
    }

    /// The run's cluster, or another one that `--clusters` names.
    fn handle(&self, cluster: Option<&str>) -> Result<Slurm, Problem> {
        let slurm = self.site.slurm.as_ref().ok_or_else(|| {
            Problem::unsupported("no_cluster", "`slurm.sbatch` needs a Slurm cluster, and none is configured")
                .with_fix("pass --slurm, --ssh HOST or a Slurm --target, or --rehearse a cluster that has `scheduler: slurm`")
        })?;
        let mut handles = self.handles.borrow_mut();
        let handle = handles.entry(cluster.map(str::to_owned));
        Ok(handle.or_insert_with(|| slurm.on_cluster(cluster)).clone())
    }

    fn request(&self, params: &Params, files: &Files) -> Result<Request, Error> {
        Ok(Request {
            overrides: self.site.options.clone(),
            cluster: cluster_name(self.host()),
            host: self.host().map(str::to_owned),
            ..params.request(files)?
        })
    }

    /// Works out the job's options, folder and script as the login node sees them.
    async fn resolve(
        &self,
        slurm: &Slurm,
        params: &Params,
        files: &Files,
    ) -> Result<Resolved, Error> {
        let request = self.request(params, files)?;
        // A simulated login node has no files to look at, and runs no script.
        if slurm.is_simulated() {
            let mut resolved = request.resolve(&Workplace {
                dir: params.dir.clone().unwrap_or_default(),
                ..Workplace::default()
            })?;
            resolved.job.simulate_as(&params.workload());
            return Ok(resolved);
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
        let place = Workplace::survey(slurm, &folder, script, request.flags.get("chdir")).await?;
        request.resolve(&place)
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
        self.handle(None).map(drop)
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
        let mut resolved = self
            .resolve(&self.handle(None)?, &params, context.files())
            .await?;
        let slurm = self.handle(resolved.job.option("clusters"))?;
        resolved.notes.iter().for_each(|note| context.note(note));
        ensure_time_limit(&slurm, &mut resolved).await;

        let state_dir = self.site.state_dir.as_deref();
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
        let host = StepHost::new(context, state_dir, &chain.id);
        let stored = host.stored()?;
        if stored.is_none() {
            chain
                .test(&slurm, &chain.sbatch())
                .await
                .map_err(Error::from)?;
        }
        let lease = StepLease::new(&slurm, &chain, state_dir, self.site.lease, context)?;
        if lease.take(context).await == LeaseState::Expired {
            context.note("its job was cancelled when the lease ran out, so it runs again");
            slurm
                .cancel_by_token(&chain.id)
                .await
                .map_err(Error::from)?;
        } else if let Some(progress) = stored {
            chain.progress = progress;
        }

        let mut driver = Driver::new(&slurm, &mut chain, &host, history.as_ref());
        tokio::select! {
            followed = driver.follow() => followed?,
            never = slurm.pulse(context.identity().run_id()) => match never {},
            problem = lease.keep_renewing() => return Err(problem),
            problem = host.queued_too_long(self.site.queue_timeout) => return Err(problem),
        }
        if chain.status() == Some(Status::Cancelled) {
            lease.check().await?;
        }
        outputs::judge(&slurm, &chain, &params, context).await
    }
}
