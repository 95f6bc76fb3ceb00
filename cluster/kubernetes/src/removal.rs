//! What the journal holds of Kubernetes objects, and how any process removes them from that alone.

mod applied;
mod claims;

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use flow_cluster::Site;
use flow_engine::text::some_of;
use flow_engine::{Kept, Problem, Registry, Remover};
use flow_kube_client::{
    Address, Api, ApiError, Backoff, Connection, Deletion, Endpoint, Json, Kind, Mirror, Object,
    Query,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::anchor::{Age, extend, is_alive};
use super::object_labels::{RUN_LABEL, STEP_LABEL};
use super::tasks::FAN_OUT;
use super::{Kubernetes, Session};

/// How long an object's finalizers may take.
pub(super) const FINALIZER_PATIENCE: Duration = Duration::from_mins(1);

/// How long pods may take to stop. Giving back GPUs and NICs can be slow.
pub(super) const POD_PATIENCE: Duration = Duration::from_secs(100);

/// Records are removed one at a time, so each must give up soon on a cluster that is gone.
const PATIENCE: Duration = Duration::from_secs(20);

/// How long `--keep` holds a run's objects.
const KEPT_FOR: Duration = Duration::from_hours(24);

pub(crate) fn register(registry: &mut Registry, site: &Rc<Site>) {
    registry.add_remover(Anchors(Rc::clone(site)));
    registry.add_remover(Objects(Rc::clone(site)));
    registry.add_remover(PodSets(Rc::clone(site)));
    registry.add_remover(applied::AppliedObjects(Rc::clone(site)));
    registry.add_remover(claims::ClaimSets(Rc::clone(site)));
}

/// One object. A stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ObjectRecord {
    /// `None` in a rehearsal.
    pub(super) cluster: Option<Endpoint>,
    pub(super) object: Address,
    /// The labels that tell our object from someone else's of the same name.
    pub(super) run: String,
    pub(super) step: Option<String>,
    pub(super) dependents: Dependents,
}

/// What else must be gone before an object counts as removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Dependents {
    None,
    /// The pods with these labels.
    Pods(String),
    /// Whatever the garbage collector knows of.
    Unknown,
}

/// The pods of one task, which are too many to journal one by one. A stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PodSet {
    pub(super) cluster: Option<Endpoint>,
    pub(super) namespace: String,
    pub(super) labels: String,
}

impl fmt::Display for ObjectRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}

impl fmt::Display for PodSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pods in {} labelled {}", self.namespace, self.labels)
    }
}

pub(super) struct Objects(Rc<Site>);
pub(super) struct Anchors(Rc<Site>);
pub(super) struct PodSets(Rc<Site>);

impl Remover for Objects {
    const KIND: &'static str = "kubernetes.object";
    const REATTACH: bool = true;
    type Resource = ObjectRecord;

    async fn remove(&self, made: &ObjectRecord) -> Result<(), String> {
        made.remove(&self.0).await
    }

    async fn exists(&self, made: &ObjectRecord) -> Result<bool, String> {
        made.exists(&self.0).await
    }

    async fn taken(&self, made: &ObjectRecord) -> Option<Problem> {
        made.taken(&self.0).await
    }
}

impl Remover for Anchors {
    const KIND: &'static str = "kubernetes.anchor";
    const REATTACH: bool = true;
    type Resource = ObjectRecord;

    async fn remove(&self, made: &ObjectRecord) -> Result<(), String> {
        // Stop renewing first, so that the anchor expires even if it cannot be deleted.
        self.release(made);
        made.remove(&self.0).await
    }

    async fn keep(&self, made: &ObjectRecord) -> Result<Kept, String> {
        let age = self.release(made);
        let Some(api) = reach(&self.0, made.cluster.as_ref()).await? else {
            return Ok(Kept::No);
        };
        let Some(anchor) = made.find(&api).await? else {
            return Ok(Kept::No);
        };
        let age = age.unwrap_or_else(|| Age::of(&anchor));
        extend(&api, &made.object, age, KEPT_FOR)
            .await
            .map_err(text)?;
        Ok(Kept::Yes)
    }

    /// A resumed run takes up the lease here: it may never reach a step that needs the anchor,
    /// and still rely on what the anchor owns.
    async fn exists(&self, made: &ObjectRecord) -> Result<bool, String> {
        if !made.exists(&self.0).await? {
            return Ok(false);
        }
        let cluster = Kubernetes::of(&self.0).map_err(|problem| problem.message)?;
        let session = cluster.session().await.map_err(|problem| problem.message)?;
        if session.endpoint() != made.cluster.as_ref() {
            return Err(
                "the run was on another cluster or context than the one that is now configured"
                    .to_owned(),
            );
        }
        let Some(anchor) = made.find(&session.api).await?.filter(is_alive) else {
            return Ok(false);
        };
        let (age, lease) = (Age::of(&anchor), cluster.target.lease());
        extend(&session.api, &made.object, age, lease)
            .await
            .map_err(text)?;
        session.keep_renewing(&anchor, age, lease);
        Ok(true)
    }

    async fn taken(&self, made: &ObjectRecord) -> Option<Problem> {
        let session = session(&self.0, made.cluster.as_ref())?;
        session
            .lost_anchor(&session.api.with_patience(PATIENCE))
            .await
    }
}

impl Anchors {
    fn release(&self, made: &ObjectRecord) -> Option<Age> {
        session(&self.0, made.cluster.as_ref())?.anchor.release()
    }
}

impl Remover for PodSets {
    const KIND: &'static str = "kubernetes.pods";
    type Resource = PodSet;

    async fn remove(&self, set: &PodSet) -> Result<(), String> {
        let Some(api) = reach(&self.0, set.cluster.as_ref()).await? else {
            return Ok(());
        };
        let query = Kind::POD.within(&set.namespace).labelled(&set.labels);
        let pods = api.list(&query).await.map_err(text)?;
        let delete = async |pod: Object| {
            let how = Deletion {
                uid: Some(pod.uid()),
                ..Deletion::default()
            };
            api.delete(&Kind::POD.of(&pod), how).await
        };
        let deletions = stream::iter(pods).map(delete).buffer_unordered(FAN_OUT);
        deletions.try_collect::<()>().await.map_err(text)?;
        until_no_pods(&api, query).await
    }
}

impl ObjectRecord {
    async fn find(&self, api: &Api) -> Result<Option<Object>, String> {
        let is_ours = |object: &Object| {
            object.label(RUN_LABEL) == Some(&self.run)
                && object.label(STEP_LABEL) == self.step.as_deref()
        };
        Ok(api.get(&self.object).await.map_err(text)?.filter(is_ours))
    }

    async fn exists(&self, site: &Site) -> Result<bool, String> {
        let Some(api) = reach(site, self.cluster.as_ref()).await? else {
            return Ok(false);
        };
        Ok(self
            .find(&api)
            .await?
            .is_some_and(|object| !object.is_terminating()))
    }

    async fn taken(&self, site: &Site) -> Option<Problem> {
        if self.exists(site).await.ok()? {
            return None;
        }
        let session = session(site, self.cluster.as_ref())?;
        let deleted = Problem::error("object_deleted", format!("{self} was deleted while the run still needed it"))
            .with_fix("find out what deleted it, then run again; `flow` itself removes it when its group ends");
        Some(session.lost_anchor(&session.api).await.unwrap_or(deleted))
    }

    async fn remove(&self, site: &Site) -> Result<(), String> {
        let Some(api) = reach(site, self.cluster.as_ref()).await? else {
            return Ok(());
        };
        self.remove_from(api).await
    }

    pub(super) async fn remove_from(&self, api: Api) -> Result<(), String> {
        if let Some(object) = self.find(&api).await? {
            let foreground =
                matches!(self.dependents, Dependents::Unknown) && !waits_in_foreground(&object);
            let how = Deletion {
                uid: Some(object.uid()),
                foreground,
                at_once: false,
            };
            api.delete(&self.object, how).await.map_err(text)?;
            self.until_gone(&api).await?;
        }
        match &self.dependents {
            Dependents::Pods(labels) => {
                until_no_pods(
                    &api,
                    Kind::POD.within(&self.object.namespace).labelled(labels),
                )
                .await
            }
            Dependents::None | Dependents::Unknown => Ok(()),
        }
    }

    /// Polls instead of watching, because the roles of `flow rbac` cannot watch Jobs. Most objects
    /// are gone at the first request.
    async fn until_gone(&self, api: &Api) -> Result<(), String> {
        let mut backoff = Backoff::new(FINALIZER_PATIENCE);
        while let Some(object) = self.find(api).await? {
            if !backoff.wait().await {
                return Err(why_it_stays(&object));
            }
        }
        Ok(())
    }
}

/// Whether an earlier deletion left the object for the garbage collector to release. A webhook can
/// refuse that for ever, as Trainer's does once a TrainJob's runtime is gone. Deleting the object
/// again in the background releases it without asking any webhook about an update.
pub(super) fn waits_in_foreground(object: &Object) -> bool {
    let finalizers = object["metadata"]["finalizers"].items();
    object.is_terminating() && finalizers.iter().any(|name| name == "foregroundDeletion")
}

/// Why an object that was deleted is still there.
pub(super) fn why_it_stays(object: &Object) -> String {
    match (object["metadata"]["finalizers"].items(), object.node()) {
        ([], "") => "it is still terminating".to_owned(),
        ([], node) => format!("it is still terminating; check its node, {node}"),
        (finalizers, _) => format!(
            "it is held by the finalizer {}; check that its controller is running",
            some_of(finalizers.iter().map(Json::text), 3)
        ),
    }
}

async fn until_no_pods(api: &Api, query: Query) -> Result<(), String> {
    let deadline = Instant::now() + POD_PATIENCE;
    let mut pods = match Mirror::open(api, query).await {
        // A step that makes pods checks this right first, so a run without it has made none.
        Err(error) if error.is(403) => return Ok(()),
        pods => pods.map_err(text)?,
    };
    while pods.objects().next().is_some() {
        let Ok(changed) = timeout_at(deadline, pods.changed()).await else {
            let left = pods
                .objects()
                .map(|pod| format!("{} on {}", pod.name(), pod.node()));
            return Err(format!(
                "pods are still there: {}; check their nodes",
                some_of(left, 3)
            ));
        };
        changed.map_err(text)?;
    }
    Ok(())
}

/// This process's session, if it is with that cluster.
fn session<'a>(site: &'a Site, cluster: Option<&Endpoint>) -> Option<&'a Session> {
    let session = site.back_end::<Kubernetes>()?.session.get();
    session.filter(|session| session.endpoint() == cluster)
}

/// The cluster of a journal's record; `None` for the rehearsal of an earlier process, which ended with it.
async fn reach(site: &Site, cluster: Option<&Endpoint>) -> Result<Option<Api>, String> {
    let api = match (session(site, cluster), cluster) {
        (Some(session), _) => session.api.clone(),
        (None, Some(endpoint)) => Connection::recall(endpoint)
            .map_err(|error| error.to_string())?
            .open()
            .await
            .map_err(|error| error.to_string())?,
        (None, None) => return Ok(None),
    };
    Ok(Some(api.with_patience(PATIENCE)))
}

fn text(error: ApiError) -> String {
    error.message
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// A later `flow clean` must be able to read what an earlier `flow` left in its journal.
    #[test]
    fn the_first_stored_form_is_read_and_written_unchanged() {
        let frozen: Value = include_str!("resources-v1.json").parse().unwrap();
        for made in frozen[Objects::KIND]
            .items()
            .iter()
            .chain(frozen[Anchors::KIND].items())
        {
            let read: ObjectRecord = serde_json::from_value(made.clone()).unwrap();
            assert_eq!(&serde_json::to_value(read).unwrap(), made);
        }
        let pods: PodSet = serde_json::from_value(frozen[PodSets::KIND][0].clone()).unwrap();
        assert_eq!(
            pods.to_string(),
            "the pods in checks labelled flow/run=r,flow/step=s"
        );
    }
}
