//! Recognises pods that will not run, from their status and their events.

mod events;

use std::collections::HashMap;
use std::time::Duration;

use flow_engine::Problem;
use flow_kube_client::{Json, Object};
use serde_json::Value;
use tokio::time::Instant;

pub(super) use events::{of_missing_pods, of_pod_events};

/// Something that keeps a pod from running.
#[derive(Clone, Debug)]
pub(crate) struct Obstacle {
    /// The object that has it.
    subject: String,
    pub(super) problem: Problem,
    /// How long it may last before we give up. Zero if it cannot pass.
    grace: Duration,
}

const SHORT_GRACE: Duration = Duration::from_secs(15);
const MEDIUM_GRACE: Duration = Duration::from_secs(30);
const LONG_GRACE: Duration = Duration::from_mins(2);

impl Obstacle {
    pub(super) fn new(subject: &str, grace: Duration, problem: Problem) -> Self {
        Self {
            subject: subject.to_owned(),
            problem,
            grace,
        }
    }

    fn of(pod: &Object, grace: Duration, reason: &str, text: &str, fix: &str) -> Self {
        let problem = Problem::error(reason, format!("{} {text}", place(pod)));
        Self::new(pod.name(), grace, problem.with_fix(fix))
    }

    pub(super) fn is_final(&self) -> bool {
        self.grace.is_zero()
    }
}

/// Tracks how long each obstacle has lasted, because many pass by themselves.
#[derive(Default)]
pub(crate) struct GracePeriods {
    /// When each obstacle's grace ends, by subject and reason: as of the previous check, and of this one.
    before: HashMap<(String, String), Instant>,
    now: HashMap<(String, String), Instant>,
}

impl GracePeriods {
    /// Notes the obstacle, and fails with its problem once its grace is over.
    pub(crate) fn tolerate(&mut self, obstacle: Obstacle) -> Result<(), Problem> {
        let key = (obstacle.subject, obstacle.problem.reason.clone());
        let deadline = self
            .before
            .get(&key)
            .copied()
            .unwrap_or_else(|| Instant::now() + obstacle.grace);
        if deadline <= Instant::now() || obstacle.grace.is_zero() {
            return Err(obstacle.problem);
        }
        self.now.insert(key, deadline);
        Ok(())
    }

    /// Ends one check of the pods, and forgets the obstacles that have gone.
    /// Gives the time at which to check again if nothing changes.
    pub(crate) fn next_look(&mut self) -> Instant {
        self.before = std::mem::take(&mut self.now);
        self.before
            .values()
            .copied()
            .min()
            .unwrap_or_else(|| Instant::now() + LONG_GRACE)
    }
}

/// The status of a pod's container.
pub(super) fn container<'a>(pod: &'a Object, name: &str) -> &'a Value {
    let mut statuses = pod["status"]["containerStatuses"].items().iter();
    statuses
        .find(|status| status["name"] == name)
        .unwrap_or(&Value::Null)
}

/// The exit code of a container that has ended.
pub(super) fn exit_code(pod: &Object, name: &str) -> Option<i32> {
    let code = container(pod, name)["state"]["terminated"]["exitCode"].as_i64();
    code.or((pod.phase() == "Succeeded").then_some(0))?
        .try_into()
        .ok()
}

/// `pod NAME on NODE`.
pub(super) fn place(pod: &Object) -> String {
    match pod.node() {
        "" => format!("pod {}", pod.name()),
        node => format!("pod {} on {node}", pod.name()),
    }
}

/// The obstacle that a pod's status shows. An ordinary exit of its container `main` is none.
pub(crate) fn of_pod(pod: &Object, main: &str) -> Option<Obstacle> {
    let status = &pod["status"];
    let disruption = pod
        .holds("DisruptionTarget")
        .or((status["reason"] == "Evicted").then_some(status));
    if let Some(cause) = disruption.filter(|_| pod.phase() != "Succeeded") {
        let fix = "this says nothing of the hardware: run again, or give the target a higher priority_class";
        return Some(Obstacle::of(
            pod,
            Duration::ZERO,
            "pod_evicted",
            &with_cause("was evicted", cause),
            fix,
        ));
    }
    let mut containers = status["initContainerStatuses"]
        .items()
        .iter()
        .chain(status["containerStatuses"].items());
    if let Some(obstacle) = containers.find_map(|container| of_container(pod, container)) {
        return Some(obstacle);
    }
    if container(pod, main)["restartCount"].as_u64() > Some(0) {
        let (text, fix) = (
            "was restarted, so its result cannot be trusted",
            "find what changes the pod's restartPolicy",
        );
        return Some(Obstacle::of(
            pod,
            Duration::ZERO,
            "pod_restarted",
            text,
            fix,
        ));
    }
    if pod.has_ended() && exit_code(pod, main).is_none() {
        let fix = "`kubectl describe node` shows what the node has left";
        return Some(Obstacle::of(
            pod,
            Duration::ZERO,
            "pod_rejected",
            &with_cause("ended without running", status),
            fix,
        ));
    }
    let scheduled = pod
        .condition("PodScheduled")
        .filter(|condition| condition["reason"] == "Unschedulable" && pod.node().is_empty())?;
    let fix = "free what the scheduler lacks on the chosen nodes, or leave some out with --exclude";
    Some(Obstacle::of(
        pod,
        MEDIUM_GRACE,
        "unschedulable",
        &with_cause("cannot be scheduled", scheduled),
        fix,
    ))
}

fn of_container(pod: &Object, container: &Value) -> Option<Obstacle> {
    let (waiting, ended) = (
        &container["state"]["waiting"],
        &container["state"]["terminated"],
    );
    let pull = |grace| {
        let text = with_cause(
            &format!("cannot pull the image {}", container["image"].text()),
            waiting,
        );
        let fix = "check that the nodes reach the registry; --registry names a mirror, and the target's pull_secret its credentials";
        Obstacle::of(pod, grace, "image_pull", &text, fix)
    };
    let broken = |grace, state| {
        let text = with_cause(
            &format!("cannot run its container {}", container["name"].text()),
            state,
        );
        Obstacle::of(
            pod,
            grace,
            "container_failed",
            &text,
            "check the runtime's image and commands",
        )
    };
    Some(match (waiting["reason"].text(), ended["reason"].text()) {
        ("InvalidImageName" | "ErrImageNeverPull", _) => pull(Duration::ZERO),
        ("ErrImagePull" | "ImagePullBackOff" | "ImageInspectError" | "RegistryUnavailable", _) => {
            pull(SHORT_GRACE)
        }
        (
            "CreateContainerConfigError"
            | "CreateContainerError"
            | "RunContainerError"
            | "CrashLoopBackOff",
            _,
        ) => broken(SHORT_GRACE, waiting),
        (_, "StartError" | "ContainerCannotRun" | "ContainerStatusUnknown") => {
            broken(Duration::ZERO, ended)
        }
        (_, "OOMKilled") => {
            let fix = "raise the memory limit in the runtime, or the namespace's default";
            Obstacle::of(
                pod,
                Duration::ZERO,
                "out_of_memory",
                "ran out of memory (OOMKilled)",
                fix,
            )
        }
        _ => return None,
    })
}

/// `what` happened, then the reason and the message that Kubernetes gives for it.
pub(crate) fn with_cause(what: &str, state: &Value) -> String {
    let parts = [what, state["reason"].text(), state["message"].text()];
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(": ")
}

/// A pod that takes longer to start than pulling the largest image would, whatever the cause.
pub(super) fn of_slow_start(pod: &Object, main: &str, grace: Duration) -> Obstacle {
    let state = container(pod, main)["state"]["waiting"]["reason"]
        .as_str()
        .unwrap_or("Pending");
    let message = format!(
        "{} was not ready after {} minutes ({state})",
        place(pod),
        grace.as_secs() / 60
    );
    let problem = Problem::error("start_timeout", message)
        .with_fix("run again with --keep, and see `kubectl describe pod`");
    Obstacle::new(pod.name(), grace, problem)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(state: &Value) -> Value {
        json!({"containerStatuses": [{"name": "main", "state": state}]})
    }

    #[test]
    fn each_pod_state_has_its_reason() {
        let waiting = |reason| state(&json!({"waiting": {"reason": reason}}));
        let ended =
            |reason, code| state(&json!({"terminated": {"reason": reason, "exitCode": code}}));
        let condition = |name, status, reason| json!({"conditions": [{"type": name, "status": status, "reason": reason}]});
        for (status, want) in [
            (waiting("ContainerCreating"), None),
            (ended("Completed", 0), None),
            (ended("Error", 3), None),
            (waiting("InvalidImageName"), Some(("image_pull", true))),
            (waiting("ImagePullBackOff"), Some(("image_pull", false))),
            (
                json!({"initContainerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]}),
                Some(("image_pull", false)),
            ),
            (
                waiting("CreateContainerConfigError"),
                Some(("container_failed", false)),
            ),
            (ended("StartError", 128), Some(("container_failed", true))),
            (ended("OOMKilled", 137), Some(("out_of_memory", true))),
            (
                json!({"phase": "Failed", "reason": "OutOfpods"}),
                Some(("pod_rejected", true)),
            ),
            (
                json!({"phase": "Failed", "reason": "Evicted"}),
                Some(("pod_evicted", true)),
            ),
            (
                condition("DisruptionTarget", "True", "PreemptionByScheduler"),
                Some(("pod_evicted", true)),
            ),
            (
                condition("PodScheduled", "False", "Unschedulable"),
                Some(("unschedulable", false)),
            ),
            (condition("PodScheduled", "False", "SchedulingGated"), None),
            (
                json!({"containerStatuses": [{"name": "main", "restartCount": 1}]}),
                Some(("pod_restarted", true)),
            ),
        ] {
            let obstacle = of_pod(&json!({"status": status}).into(), "main");
            let got = obstacle
                .as_ref()
                .map(|obstacle| (obstacle.problem.reason.as_str(), obstacle.is_final()));
            assert_eq!(got, want, "{status}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_obstacle_that_passes_starts_its_grace_anew() {
        let obstacle = || Obstacle::new("pod", MEDIUM_GRACE, Problem::error("unschedulable", ""));
        let mut grace_periods = GracePeriods::default();
        grace_periods.tolerate(obstacle()).unwrap();
        grace_periods.next_look();
        tokio::time::sleep(MEDIUM_GRACE).await;
        grace_periods.next_look();
        grace_periods.tolerate(obstacle()).unwrap();
        tokio::time::sleep_until(grace_periods.next_look()).await;
        assert!(grace_periods.tolerate(obstacle()).is_err());
    }
}
