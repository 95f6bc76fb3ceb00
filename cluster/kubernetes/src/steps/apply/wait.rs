//! Waits for what `k8s.apply` made to reach a condition or a phase.

use std::fmt;

use flow_engine::{Duration, Invalid, Problem, StepContext};
use flow_kube_client::{Json, Kind, Object};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::obstacle::{self, GracePeriods};
use crate::{Session, failed_to};

/// What the objects must reach. One that fails first, or is deleted, ends the wait at once.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    /// The type of a condition that must be `True`, such as `Ready` or `Complete`.
    condition: Option<String>,
    /// The value that `status.phase` must have, such as `Succeeded`, in place of `condition`.
    phase: Option<String>,
    /// Waits only for objects of this kind. Default: for all.
    kind: Option<String>,
    /// How long to wait. Default: 10m.
    timeout: Option<Duration>,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.condition, &self.phase) {
            (Some(condition), _) => write!(f, "the condition {condition}"),
            (None, phase) => write!(f, "the phase {}", phase.as_deref().unwrap_or_default()),
        }
    }
}

impl Wait {
    pub(super) fn validate(&self, objects: &[Value]) -> Result<(), Invalid> {
        if [&self.condition, &self.phase]
            .into_iter()
            .flatten()
            .filter(|text| !text.is_empty())
            .count()
            != 1
        {
            return Err(Invalid::new("wait", "give either `condition` or `phase`"));
        }
        if objects.iter().any(|object| self.covers(object)) {
            Ok(())
        } else {
            Err(Invalid::new("wait.kind", "no object is of this kind"))
        }
    }

    pub(super) fn covers(&self, object: &Value) -> bool {
        self.kind
            .as_ref()
            .is_none_or(|kind| object["kind"] == **kind)
    }

    /// Waits for each object in turn, and leaves its last state in `objects`.
    pub(super) async fn for_all(
        &self,
        session: &Session,
        kinds: &[Kind],
        objects: &mut [Object],
        context: &StepContext,
    ) -> Result<(), Problem> {
        let timeout = self.timeout.unwrap_or(Duration::from_secs(600));
        let deadline = Instant::now() + timeout.0;
        for (kind, object) in kinds
            .iter()
            .zip(objects)
            .filter(|(_, object)| self.covers(object))
        {
            let address = kind.of(object);
            context.waiting_for(format!("{self} of {address}"));
            let mut mirror = session.mirror(address.query()).await?;
            let mut grace_periods = GracePeriods::default();
            loop {
                let now = mirror
                    .get(&address.name)
                    .filter(|now| now.uid() == object.uid());
                *object = now
                    .ok_or_else(|| {
                        Problem::error(
                            "deleted",
                            format!("{address} was deleted before it reached {self}"),
                        )
                    })?
                    .clone();
                if self.is_met(object) {
                    break;
                }
                let main = object["spec"]["containers"][0]["name"].text();
                obstacle::of_pod(object, main)
                    .filter(|_| *kind == Kind::POD)
                    .map_or(Ok(()), |obstacle| grace_periods.tolerate(obstacle))?;
                let failed = (object.phase() == "Failed").then(|| &object["status"]);
                if let Some(cause) = object.holds("Failed").or(failed) {
                    return Err(Problem::fail(
                        "object_failed",
                        obstacle::with_cause(
                            &format!("{address} failed before it reached {self}"),
                            cause,
                        ),
                    ));
                }
                if Instant::now() >= deadline {
                    let problem = Problem::error(
                        "timeout",
                        format!("{address} did not reach {self} within {timeout}"),
                    );
                    return Err(problem.with_fix(
                        "the step's outputs hold its last status; `wait.timeout` allows longer",
                    ));
                }
                if let Ok(changed) =
                    timeout_at(deadline.min(grace_periods.next_look()), mirror.changed()).await
                {
                    changed.map_err(failed_to(format!("watch {address}")))?;
                }
            }
        }
        Ok(())
    }

    fn is_met(&self, object: &Object) -> bool {
        match (&self.condition, &self.phase) {
            (Some(condition), _) if !condition.is_empty() => object.holds(condition).is_some(),
            (_, phase) => phase.as_deref() == Some(object.phase()),
        }
    }
}
