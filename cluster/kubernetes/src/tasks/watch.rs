//! One watch on a task's pods, which passes each change to whatever waits for that pod.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use flow_engine::text::count;
use flow_engine::{Problem, StepContext};
use flow_kube_client::{Address, Change, Json, Kind, Mirror, Object};
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::time::{sleep, timeout_at};

use super::manifest::CONTAINER;
use crate::obstacle::{self, GracePeriods, Obstacle};
use crate::{Session, failed_to};

/// How long a kubelet may ignore a new pod, and how long a node may be unreachable.
const KUBELET_GRACE: Duration = Duration::from_mins(2);
const UNREACHABLE_GRACE: Duration = Duration::from_secs(20);

/// How late the end of a pod may be reported.
const REPORT: Duration = Duration::from_mins(1);

/// Changes are taken in batches, so that the work does not grow with the square of the nodes.
const BATCH: Duration = Duration::from_millis(200);

const NODE_LOST: &str = "node_lost";

/// What the watch has seen of one pod.
#[derive(Default)]
pub(super) struct Seen {
    pod: Option<Object>,
    gone: bool,
    from_events: Option<Obstacle>,
}

pub(super) struct Watch<'a> {
    session: &'a Session,
    selector: String,
    pods: RefCell<HashMap<String, Sender<Seen>>>,
}

impl<'a> Watch<'a> {
    pub(super) fn new(session: &'a Session, selector: String) -> Self {
        Self {
            session,
            selector,
            pods: RefCell::default(),
        }
    }

    /// Call this before the pod is created, so that no change is missed.
    pub(super) fn expect(&self, name: &str) -> Receiver<Seen> {
        let (sender, receiver) = channel(Seen::default());
        self.pods.borrow_mut().insert(name.to_owned(), sender);
        receiver
    }

    /// Watches until `work` is done.
    pub(super) async fn during<T>(
        &self,
        work: impl Future<Output = T>,
        context: &StepContext,
    ) -> Result<T, Problem> {
        let namespace = &self.session.namespace;
        let pods = self
            .session
            .mirror(Kind::POD.within(namespace).labelled(&self.selector))
            .await?;
        let events = self.session.mirror(Kind::EVENT.within(namespace)).await?;
        tokio::select! {
            biased;
            done = work => Ok(done),
            Err(problem) = self.relay(pods, events, context) => Err(problem),
        }
    }

    async fn relay(
        &self,
        mut pods: Mirror,
        mut events: Mirror,
        context: &StepContext,
    ) -> Result<Infallible, Problem> {
        let mut obstructed: Vec<String> = Vec::new();
        loop {
            tokio::select! {
                changes = pods.changed() => self.distribute(changes.map_err(failed_to("watch pods"))?),
                changes = events.changed() => drop(changes.map_err(failed_to("watch events"))?),
            }
            for name in obstructed.drain(..) {
                self.tell(&name, |seen| seen.from_events = None);
            }
            for (name, obstacle) in obstacle::of_pod_events(&events, &pods) {
                self.tell(&name, |seen| seen.from_events = Some(obstacle));
                obstructed.push(name);
            }
            self.pods
                .borrow_mut()
                .retain(|_, sender| !sender.is_closed());
            context.waiting_for(format!("{} to end", count(self.pods.borrow().len(), "pod")));
            sleep(BATCH).await;
        }
    }

    fn distribute(&self, changes: Vec<Change>) {
        for change in changes {
            let gone = matches!(change, Change::Gone(_));
            if let Change::Put(pod) | Change::Gone(pod) = change {
                self.tell(pod.name(), |seen| {
                    (seen.pod, seen.gone) = (Some(pod.clone()), gone);
                });
            }
        }
    }

    fn tell(&self, name: &str, change: impl FnOnce(&mut Seen)) {
        if let Some(sender) = self.pods.borrow().get(name) {
            sender.send_modify(change);
        }
    }
}

/// A pod that was created.
pub(super) struct Pod {
    pub(super) address: Address,
    pub(super) uid: String,
    place: String,
    seen: Receiver<Seen>,
    /// How long it may take to start, and then to end.
    start: Duration,
    limit: Duration,
    grace_periods: GracePeriods,
    lost: bool,
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place)
    }
}

impl Pod {
    pub(super) fn new(
        created: &Object,
        seen: Receiver<Seen>,
        start: Duration,
        limit: Duration,
    ) -> Self {
        let (address, uid, place) = (
            Kind::POD.of(created),
            created.uid().to_owned(),
            obstacle::place(created),
        );
        Self {
            address,
            uid,
            place,
            seen,
            start,
            limit,
            grace_periods: GracePeriods::default(),
            lost: false,
        }
    }

    /// Waits until it has started, and gives its IP address.
    pub(super) async fn address(&mut self) -> Result<String, Problem> {
        self.until(|pod| {
            let address = pod["status"]["podIP"].text();
            match (has_started(pod), address.is_empty()) {
                (true, false) => Some(Ok(address.to_owned())),
                (true, true) if pod.has_ended() => Some(Err(Problem::error(
                    "pod_failed",
                    format!("{} ended before it had an address", obstacle::place(pod)),
                ))),
                _ => None,
            }
        })
        .await
    }

    /// Waits until its script has run to the end.
    pub(super) async fn ended(&mut self) -> Result<(), Problem> {
        // Its devices are free only once the phase says so, which is after the container's end.
        self.until(|pod| match obstacle::exit_code(pod, CONTAINER).filter(|_| pod.has_ended())? {
            0 => Some(Ok(())),
            code => {
                let problem = Problem::error("pod_failed", format!("{} exited with code {code}", obstacle::place(pod)));
                Some(Err(problem.with_fix("its image needs sh, mktemp, timeout and a writable /tmp; see its log with --keep")))
            }
        })
        .await
    }

    /// Fails at once if a running pod's node is unreachable.
    pub(super) fn still_answers(&mut self) -> Result<(), Problem> {
        let obstacle = self
            .seen
            .borrow()
            .pod
            .as_ref()
            .and_then(|pod| self.unreachable(pod));
        self.lost = obstacle.is_some();
        obstacle.map_or(Ok(()), |obstacle| Err(obstacle.problem))
    }

    pub(super) async fn gone(&mut self) {
        drop(self.seen.wait_for(|seen| seen.gone).await);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.seen
            .borrow()
            .pod
            .as_ref()
            .is_some_and(Object::has_ended)
    }

    pub(super) fn is_running(&self) -> bool {
        self.seen
            .borrow()
            .pod
            .as_ref()
            .is_some_and(|pod| pod.phase() == "Running")
    }

    pub(super) fn is_lost(&self) -> bool {
        self.lost
    }

    async fn until<T>(
        &mut self,
        reached: impl Fn(&Object) -> Option<Result<T, Problem>>,
    ) -> Result<T, Problem> {
        loop {
            match self.look(&reached) {
                Ok(Some(value)) => return Ok(value),
                Ok(None) => {
                    drop(timeout_at(self.grace_periods.next_look(), self.seen.changed()).await);
                }
                Err(problem) => {
                    self.lost = problem.reason == NODE_LOST;
                    return Err(problem);
                }
            }
        }
    }

    fn look<T>(
        &mut self,
        reached: impl Fn(&Object) -> Option<Result<T, Problem>>,
    ) -> Result<Option<T>, Problem> {
        let seen = self.seen.borrow_and_update();
        let (pod, gone, from_events) = (seen.pod.clone(), seen.gone, seen.from_events.clone());
        drop(seen);
        if gone {
            let problem =
                Problem::error("pod_deleted", format!("{self} was deleted before it ended"));
            return Err(
                problem.with_fix("check that the node is still in the cluster, then run again")
            );
        }
        if let Some(pod) = pod.as_ref().filter(|pod| pod.node().is_empty()) {
            let obstacle = obstacle::of_pod(pod, CONTAINER).unwrap_or_else(|| self.unadmitted());
            return self.grace_periods.tolerate(obstacle).map(|()| None);
        }
        let Some(pod) =
            pod.filter(|pod| pod.has_ended() || !obstacle::container(pod, CONTAINER).is_null())
        else {
            return self
                .grace_periods
                .tolerate(self.lost("its kubelet never started it", KUBELET_GRACE))
                .map(|()| None);
        };
        if let Some(obstacle) = obstacle::of_pod(&pod, CONTAINER)
            .or(from_events)
            .or_else(|| self.unreachable(&pod))
        {
            self.grace_periods.tolerate(obstacle)?;
        }
        if let Some(reached) = reached(&pod) {
            return reached.map(Some);
        }
        let late = if has_started(&pod) {
            self.overdue()
        } else {
            obstacle::of_slow_start(&pod, CONTAINER, self.start)
        };
        self.grace_periods.tolerate(late).map(|()| None)
    }

    /// The node controller marks the pods of a silent node unready, and leaves the rest of their
    /// status as the kubelet last wrote it.
    fn unreachable(&self, pod: &Object) -> Option<Obstacle> {
        let ready = pod.condition("Ready")?;
        let is_marked = ready["status"] == "False"
            && ready["reason"] != "ReadinessGatesNotReady"
            && pod.holds("ContainersReady").is_some();
        is_marked.then(|| self.lost("the node stopped answering", UNREACHABLE_GRACE))
    }

    fn lost(&self, why: &str, grace: Duration) -> Obstacle {
        let problem = Problem::error(NODE_LOST, format!("{self} is lost: {why}"));
        Obstacle::new(
            &self.address.name,
            grace,
            problem.with_fix("check the node's power, network and kubelet, then test it again"),
        )
    }

    fn unadmitted(&self) -> Obstacle {
        let message = format!(
            "{self} was not admitted by its queue within {}",
            flow_engine::Duration(self.start)
        );
        let fix = "`kubectl get workloads` says why; or raise the target's start_timeout";
        Obstacle::new(
            &self.address.name,
            self.start,
            Problem::error("start_timeout", message).with_fix(fix),
        )
    }

    fn overdue(&self) -> Obstacle {
        let limit = self.limit + REPORT;
        let problem = Problem::error(
            "hang",
            format!("{self} did not end within {}", flow_engine::Duration(limit)),
        );
        Obstacle::new(
            &self.address.name,
            limit,
            problem.with_fix("the node itself may hang: check its kernel log"),
        )
    }
}

fn has_started(pod: &Object) -> bool {
    pod.phase() == "Running" || pod.has_ended()
}
