//! Gets the run's allocation, keeps it alive, and replaces it when it no longer serves.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flow_cluster::{Node, Target};
use flow_engine::{Lifetime, Problem, StepContext};
use flow_slurm_client::{Backoff, Minutes, Sbatch, Script, Slurm, Tried};
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::allocation::{
    Allocation, Canceller, DEFAULT_TIME, PATIENCE, RENEW, Request, holding_script, signal,
};
use super::{SlurmOptions, giving_way, inventory, not_granted, problem};

pub(super) const LONGEST_POLL: Duration = Duration::from_secs(15);
const LOST: &str = "allocation_lost";

/// An allocation that has started, and whose lease is being renewed.
pub(crate) struct Held {
    pub(super) allocation: Allocation,
    pub(super) job: u64,
    renewal: JoinHandle<()>,
}

impl Held {
    /// The error for a run whose allocation someone else has cancelled. One that ended by its time
    /// limit, by preemption or with a node is simply replaced.
    pub(super) async fn cancelled(&self, slurm: &Slurm) -> Option<Problem> {
        let (mut backoff, deadline) = (Backoff::up_to(LONGEST_POLL), Instant::now() + PATIENCE);
        loop {
            let records = slurm.show_job(self.job).await.ok()?;
            match records.first()?.get("JobState")? {
                "CANCELLED" => break,
                // It does not show yet why it has ended.
                "COMPLETING" if Instant::now() < deadline => backoff.pause().await,
                _ => return None,
            }
        }
        let message = format!(
            "someone cancelled the run's allocation, Slurm job {}",
            self.job
        );
        Some(
            Problem::error(LOST, message)
                .with_fix("`sacct -j JOB -o State%30` shows who; then start the run again"),
        )
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}

/// Where the run's allocation is kept. Steps hold the read lock while they run, so it is never
/// replaced or given back beneath one.
pub(crate) type Slot = Arc<RwLock<Option<Held>>>;

/// Gets the run's allocation when a step first needs it, and shares it among all steps.
pub(super) struct AllocationManager {
    slurm: Slurm,
    target: Target,
    /// The nodes that the run has chosen, with their GPUs.
    selected: RefCell<BTreeMap<String, u32>>,
    held: Slot,
}

impl AllocationManager {
    pub(super) fn new(slurm: &Slurm, target: &Target, slot: &Slot) -> Self {
        Self {
            slurm: slurm.clone(),
            target: target.clone(),
            selected: RefCell::default(),
            held: slot.clone(),
        }
    }

    pub(super) fn select(&self, nodes: &[Node]) {
        let nodes = nodes.iter().map(|node| (node.name.clone(), node.gpus));
        self.selected.borrow_mut().extend(nodes);
    }

    /// A running allocation that holds `nodes`. The one before is replaced if it has ended by
    /// itself, lacks one of them or has used half of its time.
    pub(super) async fn hold(
        &self,
        nodes: &[Node],
        options: &SlurmOptions,
        context: &StepContext,
    ) -> Result<RwLockReadGuard<'_, Held>, Problem> {
        let _queued = context.queued();
        context.waiting_for("the run's Slurm allocation");
        self.select(nodes);
        let mut unfit = None;
        if let Ok(held) = RwLockReadGuard::try_map(self.held.read().await, Option::as_ref) {
            if self.serves(&held, nodes, options).await? {
                return Ok(held);
            }
            if let Some(problem) = held.cancelled(&self.slurm).await {
                return Err(problem);
            }
            unfit = Some(held.job);
        }
        let mut slot = self.held.write().await;
        // Another step may have got a new one meanwhile.
        let held = match slot.take() {
            Some(held) if Some(held.job) != unfit && held.allocation.covers(nodes) => held,
            Some(_) => self.allocate(nodes, options, context).await?,
            None => match self.adopt(nodes, context).await? {
                Some(held) => held,
                None => self.allocate(nodes, options, context).await?,
            },
        };
        *slot = Some(held);
        Ok(RwLockReadGuard::map(slot.downgrade(), |slot| {
            slot.as_ref().expect("it was just filled")
        }))
    }

    async fn serves(
        &self,
        held: &Held,
        nodes: &[Node],
        options: &SlurmOptions,
    ) -> Result<bool, Problem> {
        let records = Slurm::persist(PATIENCE, || self.slurm.show_job(held.job))
            .await
            .map_err(problem)?;
        let Some(job) = records.first() else {
            return Ok(false);
        };
        let minutes = |key| job.get(key)?.parse::<Minutes>().ok();
        let runs_out = minutes("RunTime")
            .zip(minutes("TimeLimit"))
            .is_some_and(|(used, limit)| {
                2 * used.0 > limit.0 + 1 || used.0 + options.needs.as_secs() / 60 > limit.0
            });
        Ok(job.get("JobState") == Some("RUNNING") && !runs_out && held.allocation.covers(nodes))
    }

    /// Takes over what an earlier process, or a step that was stopped while it waited, has left.
    async fn adopt(&self, nodes: &[Node], context: &StepContext) -> Result<Option<Held>, Problem> {
        let last = context.recall::<Canceller>().pop();
        let Some(allocation) = last.filter(|allocation| allocation.covers(nodes)) else {
            return Ok(None);
        };
        let job = allocation.live(&self.slurm).await.map_err(problem)?;
        let Some(job) = job.filter(|job| job.state.word() != "COMPLETING") else {
            return Ok(None);
        };
        // Its lease may be nearly over. One that has yet to start takes no signal.
        if job.state.word() == "RUNNING" {
            let _ = self
                .slurm
                .run(&signal(&self.slurm, job.id.job(), RENEW))
                .await;
        }
        let started = self.start(allocation.clone(), job.id.job(), context);
        match self.under_lease(&allocation, started).await {
            // The renewal came too late.
            Err(problem) if problem.reason == LOST => Ok(None),
            started => started.map(Some),
        }
    }

    async fn allocate(
        &self,
        nodes: &[Node],
        options: &SlurmOptions,
        context: &StepContext,
    ) -> Result<Held, Problem> {
        let slurm = &self.slurm;
        let earlier = context.recall::<Canceller>();
        if let Some(last) = earlier.last() {
            slurm.cancel_by_token(&last.token).await.map_err(problem)?;
        }
        let mut request = Request::new(&self.target, options, nodes);
        request.nodes.extend(self.selected.borrow().clone());
        let listed = Slurm::persist(PATIENCE, || slurm.nodes())
            .await
            .map_err(problem)?;
        // A chosen node that has since gone down would keep the others waiting for ever.
        let lost = inventory::lost(&listed, self.target.reservation.is_some());
        if let Some(node) = nodes.iter().find(|node| lost.contains(node.name.as_str())) {
            return Err(Problem::error(
                "node_lost",
                format!("{} is down or drained now", node.name),
            )
            .with_fix("`sinfo -R` gives the reason"));
        }
        request
            .nodes
            .retain(|name, _| !lost.contains(name.as_str()));
        let partition =
            inventory::partition(&listed, &request.nodes, self.target.partition.as_deref())?;
        request.partition = Some(partition.partition.clone());
        // A long task gets its own time, and an hour for what surrounds it.
        let wanted = DEFAULT_TIME.max(Minutes(options.needs.as_secs() / 60 + 60));
        request.time = request.time.or(Some(
            partition.max_time.map_or(wanted, |most| most.min(wanted)),
        ));

        let run_id = context.identity().run_id();
        let allocation = Allocation {
            ssh: self.target.ssh.clone(),
            token: format!("flow-{run_id}-{}", earlier.len() + 1),
            nodes: request.nodelist(),
        };
        let sbatch = Sbatch {
            flags: request.flags(run_id),
            script: Script::Text(holding_script(self.target.lease())),
            token: allocation.token.clone(),
            ..Sbatch::default()
        };
        slurm.test_only(&sbatch).await.map_err(problem)?;
        // Journal first: sbatch can fail after the controller has taken the job.
        context.own::<Canceller>(&allocation, Lifetime::Run)?;
        tokio::spawn(giving_way::watch(
            slurm.clone(),
            allocation.clone(),
            self.held.clone(),
        ));
        let started = async {
            let job = slurm
                .submit_held(&sbatch, Tried::Never)
                .await
                .map_err(problem)?;
            self.start(allocation.clone(), job, context).await
        };
        self.under_lease(&allocation, started).await
    }

    /// Waits for `started`. If `flow` dies meanwhile, the allocation leaves the queue with the lease.
    async fn under_lease(
        &self,
        allocation: &Allocation,
        started: impl Future<Output = Result<Held, Problem>>,
    ) -> Result<Held, Problem> {
        let (lease, length) = (allocation.lease(&self.slurm), self.target.lease());
        // Without this lease it holds no node for longer: its own begins when it starts.
        let _ = lease.renew(length).await;
        let held = tokio::select! {
            held = started => held?,
            () = lease.keep_renewing(length) => {
                let message = "the allocation left the queue, because its lease could not be renewed in time";
                return Err(Problem::error(LOST, message).with_fix("raise --lease"));
            }
        };
        let _ = lease.release().await;
        Ok(held)
    }

    /// Releases the job, and waits until it runs.
    async fn start(
        &self,
        allocation: Allocation,
        job: u64,
        context: &StepContext,
    ) -> Result<Held, Problem> {
        let run = context.identity().run_id().to_owned();
        let started = tokio::select! {
            started = self.wait_for_start(job, context) => started,
            never = self.slurm.pulse(&run) => match never {},
        };
        if let Err(why) = started {
            // It must not start later, for a step that has given up. Cleanup tries this again.
            let _ = self.slurm.cancel(&[job]).await;
            return Err(why);
        }
        let (slurm, period) = (self.slurm.clone(), self.target.lease() / 3);
        let renewal = tokio::spawn(async move {
            let renew = async {
                loop {
                    tokio::time::sleep(period).await;
                    // Two more tries fit in the lease.
                    let _ = slurm.run(&signal(&slurm, job, RENEW).limit(period)).await;
                }
            };
            tokio::select! {
                () = renew => {}
                never = slurm.pulse(&run) => match never {},
            }
        });
        Ok(Held {
            allocation,
            job,
            renewal,
        })
    }

    async fn wait_for_start(&self, job: u64, context: &StepContext) -> Result<(), Problem> {
        let slurm = &self.slurm;
        slurm.release(job).await.map_err(problem)?;
        let started = Instant::now();
        // A longer pause could let the lease run out before its first renewal.
        let mut backoff = Backoff::up_to(LONGEST_POLL.min(self.target.lease() / 3));
        loop {
            backoff.pause().await;
            let queue = Slurm::persist(PATIENCE, || slurm.queue())
                .await
                .map_err(problem)?;
            let lost = |state: &str| {
                Problem::error(
                    LOST,
                    format!("Slurm job {job} is {state} before any step has run"),
                )
            };
            let queued = queue
                .iter()
                .find(|queued| queued.id.job() == job)
                .ok_or_else(|| lost("gone"))?;
            let why = if queued.reason.is_empty() {
                queued.state.word()
            } else {
                &queued.reason
            };
            if queued.state.word() == "RUNNING" {
                return Ok(());
            } else if queued.state.has_ended() {
                return Err(lost(queued.state.word()));
            } else if queued.is_stuck() {
                let message = format!("Slurm job {job} is unschedulable: {why}");
                return Err(Problem::error("unschedulable", message).with_fix(
                    "check the partition's limits against `slurm.time` and the number of nodes",
                ));
            } else if started.elapsed() > self.target.queue_timeout() {
                return Err(not_granted(&self.target, why));
            }
            context.waiting_for(format!("Slurm job {job} to start ({why})"));
        }
    }
}
