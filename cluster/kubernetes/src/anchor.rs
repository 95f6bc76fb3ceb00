//! The Job that owns all of a run's objects, and expires unless `flow` keeps renewing it.

mod lease;

use std::cell::RefCell;
use std::time::Duration;

use flow_cluster::Images;
use flow_engine::{Files, Lifetime, Problem, StepContext};
use flow_kube_client::{Address, Api, Backoff, Kind, Object};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::lease::{ADMISSION_PATIENCE, HEARTBEAT_PERIOD, Lease};
pub(super) use self::lease::{Age, SILENCE, clock_start, extend, is_alive};
use super::object_labels::RUN_LABEL;
use super::removal::{Anchors, Dependents};
use super::{ObjectLabels, Session, failed_to};

/// How long the Job controller gets to start the anchor's clock.
const START_PATIENCE: Duration = Duration::from_secs(30);

/// The annotation that names the user who made an anchor.
pub(super) const USER: &str = "flow/user";

/// A run's anchor, once a step has needed one.
#[derive(Default)]
pub(super) struct Anchor {
    /// Steps that start together must not each make one.
    turn: Mutex<()>,
    lease: RefCell<Option<Lease>>,
}

impl Anchor {
    /// Stops renewing, and gives the anchor's age if this process held its lease.
    pub(super) fn release(&self) -> Option<Age> {
        self.lease.take().map(|lease| lease.age)
    }

    /// Where the anchor is whose lease this process holds.
    fn held(&self) -> Option<Address> {
        Some(self.lease.borrow().as_ref()?.address.clone())
    }

    /// Why the run has no anchor any more, if `seen` is not the one whose lease it holds.
    fn loss(&self, seen: Option<&Object>) -> Option<Problem> {
        let lease = self.lease.borrow();
        let lease = lease.as_ref()?;
        if seen.is_some_and(|anchor| anchor.uid() == lease.uid && is_alive(anchor)) {
            return None;
        }
        if lease.was_given_up() {
            let mut problem = suspended(&lease.address);
            problem.message += "; `flow` deleted it, and the run's objects with it";
            return Some(problem);
        }
        let message = "the run's anchor expired or was deleted, and its objects with it";
        let fix = "run again; a longer --lease survives longer outages";
        Some(Problem::error("lease_expired", message).with_fix(fix))
    }
}

impl ObjectLabels<'_> {
    /// The anchor: it makes no pod, fails at its deadline, and is then deleted with all it owns.
    pub(crate) fn anchor_manifest(&self, files: &Files) -> Result<Value, Problem> {
        let image = Images::load(files, self.target)?.probe();
        let security = json!({
            "allowPrivilegeEscalation": false,
            "runAsNonRoot": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        });
        Ok(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.anchor_name(), "namespace": self.namespace, "labels": self.run_labels()},
            "spec": {
                "parallelism": 0,
                "suspend": false,
                "activeDeadlineSeconds": self.target.lease().as_secs(),
                "ttlSecondsAfterFinished": 0,
                "template": {"spec": {
                    "restartPolicy": "Never",
                    "containers": [{"name": "never-runs", "image": image, "securityContext": security}],
                }},
            },
        }))
    }
}

impl Session {
    /// Makes sure that the run has an anchor whose clock runs, and gives `marks` its uid. An anchor
    /// that was lost is not replaced, because the run's earlier objects went with it.
    pub(crate) async fn ensure_anchor<'a>(
        &self,
        marks: ObjectLabels<'a>,
        context: &StepContext,
    ) -> Result<ObjectLabels<'a>, Problem> {
        let _turn = self.anchor.turn.lock().await;
        let mut manifest = marks.anchor_manifest(context.files())?;
        let made = self.record(
            &Kind::JOB,
            &manifest,
            Dependents::Pods(format!("{RUN_LABEL}={}", marks.run)),
        );
        let address = &made.object;
        let existing = self
            .api
            .get(address)
            .await
            .map_err(failed_to(format!("read {address}")))?;
        let existing = existing
            .filter(|anchor| anchor.label(RUN_LABEL) == Some(&marks.run) && is_alive(anchor));
        if let Some(lost) = self.anchor.loss(existing.as_ref()) {
            return Err(lost);
        }
        if let Some(anchor) = existing.clone().filter(|_| self.anchor.held().is_some()) {
            // A queue may have suspended it since.
            let anchor = self.await_start(address, anchor, context).await?;
            return Ok(ObjectLabels {
                anchor_uid: anchor.uid().to_owned(),
                ..marks
            });
        }

        if self.endpoint().is_some()
            && let Some(user) = self.api.user().await
        {
            manifest["metadata"]["annotations"] = json!({USER: user});
        }
        let receipt = context.own::<Anchors>(&made, Lifetime::Run)?;
        let mut age = existing.as_ref().map_or_else(Age::zero, Age::of);
        let anchor = self.create(address, &manifest).await.map_err(|refusal| {
            if refusal.is_final && existing.is_none() {
                context.disown(receipt);
            }
            refusal.problem
        })?;
        let lease = marks.target.lease();
        if existing.is_some() {
            extend(&self.api, address, age, lease)
                .await
                .map_err(failed_to(format!("renew {address}")))?;
        }
        let was_queued = anchor["spec"]["suspend"] == true;
        let anchor = self.await_start(address, anchor, context).await?;
        if was_queued {
            age = Age::just_admitted();
        }
        self.keep_renewing(&anchor, age, lease);
        Ok(ObjectLabels {
            anchor_uid: anchor.uid().to_owned(),
            ..marks
        })
    }

    /// Renews an anchor's lease from now on.
    pub(super) fn keep_renewing(&self, anchor: &Object, age: Age, lease: Duration) {
        // `flow clean` never watches a rehearsal, so it is spared thousands of renewals.
        let period = self
            .endpoint()
            .map_or(lease / 4, |_| HEARTBEAT_PERIOD.min(lease / 4));
        let lease = Lease::hold(&self.api, anchor, age, lease, period);
        self.anchor.lease.replace(Some(lease));
    }

    /// A Job that has not started never expires, and would keep the GPUs for ever. Kueue suspends
    /// it where a LocalQueue is named `default`, and soon admits it, since it asks for nothing.
    async fn await_start(
        &self,
        address: &Address,
        mut anchor: Object,
        context: &StepContext,
    ) -> Result<Object, Problem> {
        let (mut for_queue, mut for_controller) = (Backoff::new(ADMISSION_PATIENCE), None);
        while clock_start(&anchor).is_none() {
            if anchor["spec"]["suspend"] == true {
                context.waiting_for("the cluster's queue to admit the run's anchor");
                if !for_queue.wait().await {
                    return Err(suspended(address));
                }
            } else {
                context.waiting_for("the run's anchor to start");
                let backoff = for_controller.get_or_insert_with(|| Backoff::new(START_PATIENCE));
                if !backoff.wait().await {
                    return Err(not_started(address));
                }
            }
            // This polls, because the roles of `flow rbac` cannot watch Jobs.
            let newer = self.api.get(address).await;
            let newer = newer.map_err(failed_to(format!("read {address}")))?;
            if let Some(lost) = self.anchor.loss(newer.as_ref()) {
                return Err(lost);
            }
            anchor = newer.ok_or_else(|| not_started(address))?;
        }
        Ok(anchor)
    }

    /// The problem to report if the anchor that this process renews is gone. `None` if it is still
    /// there, or if the server cannot be asked.
    pub(super) async fn lost_anchor(&self, api: &Api) -> Option<Problem> {
        let seen = api.get(&self.anchor.held()?).await.ok()?;
        self.anchor.loss(seen.as_ref())
    }

    /// Adds the real cause to `problem` if the anchor is gone, and the run's objects with it.
    pub(crate) async fn explain_by_lost_anchor(
        &self,
        marks: &ObjectLabels<'_>,
        problem: Problem,
    ) -> Problem {
        let address = Kind::JOB.at(&self.namespace, &marks.anchor_name());
        let seen = self.api.with_patience(Duration::ZERO).get(&address).await;
        match seen.ok().and_then(|seen| self.anchor.loss(seen.as_ref())) {
            Some(lost) => Problem {
                message: format!("{}: {}", lost.message, problem.message),
                ..lost
            },
            None => problem,
        }
    }
}

fn suspended(anchor: &Address) -> Problem {
    let message = format!(
        "the anchor {anchor} stayed suspended for {}, and a suspended Job never expires to free the GPUs",
        flow_engine::Duration(ADMISSION_PATIENCE)
    );
    Problem::error("anchor_suspended", message).with_fix(
        "see `kubectl get workloads`: the LocalQueue `default` must admit a Job that asks for nothing, or Kueue must leave alone Jobs that name no queue in this namespace",
    )
}

fn not_started(anchor: &Address) -> Problem {
    let message = format!("the anchor {anchor} did not start, so nothing would expire");
    Problem::error("anchor_not_started", message)
        .with_fix("check that kube-controller-manager is running")
}
