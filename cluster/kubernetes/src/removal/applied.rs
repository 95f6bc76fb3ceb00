//! What the journal holds of an object of `k8s.apply`.

use std::fmt;
use std::rc::Rc;

use flow_cluster::Site;
use flow_engine::{Lifetime, Problem, Remover, StepContext};
use flow_kube_client::{Json, Kind, Object};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Dependents, ObjectRecord};
use crate::Session;

/// One applied object. A stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Applied {
    #[serde(flatten)]
    made: ObjectRecord,
    /// Whether its manifest asks for it to be deleted once it has finished.
    deletes_itself: bool,
}

impl fmt::Display for Applied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.made.fmt(f)
    }
}

pub(super) struct AppliedObjects(pub(super) Rc<Site>);

impl Remover for AppliedObjects {
    const KIND: &'static str = "kubernetes.applied";
    const REATTACH: bool = true;
    type Resource = Applied;

    async fn remove(&self, applied: &Applied) -> Result<(), String> {
        applied.made.remove(&self.0).await
    }

    async fn exists(&self, applied: &Applied) -> Result<bool, String> {
        applied.made.exists(&self.0).await
    }

    async fn taken(&self, applied: &Applied) -> Option<Problem> {
        if applied.deletes_itself {
            return None;
        }
        applied.made.taken(&self.0).await
    }
}

impl Session {
    /// Journals a user's objects and creates them, in their order. They last as long as the step's group.
    pub(crate) async fn apply(
        &self,
        context: &StepContext,
        kinds: &[Kind],
        objects: &[Value],
    ) -> Result<Vec<Object>, Problem> {
        let record = |(kind, object): (&Kind, &Value)| Applied {
            made: self.record(kind, object, Dependents::Unknown),
            deletes_itself: deletes_itself(&object["spec"]),
        };
        let records: Vec<Applied> = kinds.iter().zip(objects).map(record).collect();
        // What is journalled first is removed last. A claim cannot go while a pod uses it, nor a
        // volume while it is claimed, wherever the file lists them.
        for kind in ["PersistentVolume", "PersistentVolumeClaim"] {
            for applied in records
                .iter()
                .filter(|applied| applied.made.object.kind.name == kind)
            {
                context.own::<AppliedObjects>(applied, Lifetime::Group)?;
            }
        }
        let mut made = Vec::new();
        for (applied, object) in records.iter().zip(objects) {
            let receipt = context.own::<AppliedObjects>(applied, Lifetime::Group)?;
            let tied = self.tie_to_runtime(object, &made).await;
            let created = self
                .create(&applied.made.object, tied.as_ref().unwrap_or(object))
                .await;
            made.push(created.map_err(|refusal| {
                if refusal.is_final {
                    context.disown(receipt);
                }
                refusal.problem
            })?);
        }
        Ok(made)
    }

    /// A TrainJob whose runtime is among the `earlier` objects, with that runtime as its owner. If
    /// the anchor owned both, the runtime could expire first, and Trainer's webhook would then keep
    /// the TrainJob for ever.
    async fn tie_to_runtime(&self, job: &Value, earlier: &[Object]) -> Option<Value> {
        let (kind, wanted) = (Kind::TRAINING_RUNTIME, &job["spec"]["runtimeRef"]);
        let is_wanted = |runtime: &&Object| {
            [&runtime["kind"], &wanted["kind"]] == [&*kind.name; 2]
                && wanted["name"] == runtime.name()
                && job["metadata"]["namespace"] == runtime.namespace()
        };
        let runtime = earlier.iter().find(is_wanted)?;
        // Some clusters ask this of whoever names a blocking owner.
        let may = self
            .api
            .may("update", &kind, "finalizers", runtime.namespace());
        let blocks = may.await.unwrap_or(false);
        let mut job = job.clone();
        job["metadata"]["ownerReferences"] = json!([{
            "apiVersion": runtime["apiVersion"],
            "kind": kind.name,
            "name": runtime.name(),
            "uid": runtime.uid(),
            "blockOwnerDeletion": blocks,
        }]);
        Some(job)
    }
}

/// Jobs and JobSets call it `ttlSecondsAfterFinished`, Kubeflow's jobs have that in `runPolicy`,
/// Argo has `ttlStrategy` and Spark `timeToLiveSeconds`.
fn deletes_itself(spec: &Value) -> bool {
    let mut settings = spec.entries().chain(spec["runPolicy"].entries());
    settings.any(|(key, value)| {
        (key.starts_with("ttl") || key.starts_with("timeToLive")) && !value.is_null()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A later `flow clean` must be able to read what an earlier `flow` left in its journal.
    #[test]
    fn the_first_stored_form_is_read_and_written_unchanged() {
        let frozen = json!({
            "cluster": null,
            "object": {"kind": {"api_version": "v1", "name": "Pod", "plural": "pods", "namespaced": true}, "namespace": "checks", "name": "p"},
            "run": "r", "step": "s", "dependents": "unknown", "deletes_itself": false,
        });
        let read: Applied = serde_json::from_value(frozen.clone()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), frozen);
    }
}
