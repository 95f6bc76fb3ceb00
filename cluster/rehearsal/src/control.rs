//! What all controllers share: a loop that makes the world match its objects, and small helpers.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use flow_kube_client::{Api, ApiError, Json, Kind, Mirror, Object};
use futures::FutureExt;
use futures::future::select_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

/// With more objects than this, changes are handled in batches, because each reconciliation reads
/// every object.
const CROWD: usize = 100;
const BATCH: Duration = Duration::from_millis(500);

/// A level-triggered controller: it looks at all its objects after any of them changes.
pub(crate) trait Controller: Send + 'static {
    /// The kinds that it watches. `reconcile` gets a mirror of each, in this order.
    const KINDS: &'static [Kind];

    fn reconcile(
        &mut self,
        api: &Api,
        seen: &[Mirror],
    ) -> impl Future<Output = Result<(), ApiError>> + Send;

    /// When it must look again even if nothing changes.
    fn alarm(&self) -> Option<Instant> {
        None
    }
}

/// Runs a controller for ever. After an error it starts again from a fresh list.
pub(crate) async fn run<C: Controller>(api: Api, mut controller: C) {
    loop {
        if let Err(error) = watch(&api, &mut controller).await {
            tracing::debug!(%error, controller = std::any::type_name::<C>(), "starting again");
        }
        sleep(Duration::from_millis(200)).await;
    }
}

async fn watch<C: Controller>(api: &Api, controller: &mut C) -> Result<(), ApiError> {
    let mut mirrors = Vec::new();
    for kind in C::KINDS {
        mirrors.push(Mirror::open(api, kind.everywhere()).await?);
    }
    loop {
        controller.reconcile(api, &mirrors).await?;
        let alarm = controller
            .alarm()
            .unwrap_or_else(|| Instant::now() + Duration::from_hours(1));
        let changes = select_all(mirrors.iter_mut().map(|mirror| mirror.changed().boxed()));
        if let Ok((changed, ..)) = timeout_at(alarm, changes).await {
            changed?;
        }
        if mirrors
            .iter()
            .any(|mirror| mirror.objects().nth(CROWD).is_some())
        {
            sleep(BATCH).await;
            for mirror in &mut mirrors {
                mirror.changed().now_or_never().transpose()?;
            }
        }
        catch_up(&mut mirrors).await?;
    }
}

/// Applies all watch events that have arrived. A controller that reconciled after every single
/// event would repeat its writes for each object that its mirrors do not show yet, and fall further
/// and further behind.
async fn catch_up(mirrors: &mut [Mirror]) -> Result<(), ApiError> {
    // A connection's own task must have its turn to pass on what it has read.
    const QUIET_TURNS: u32 = 3;
    let mut quiet = 0;
    while quiet < QUIET_TURNS {
        tokio::task::yield_now().await;
        quiet += 1;
        for mirror in &mut *mirrors {
            if mirror.changed().now_or_never().transpose()?.is_some() {
                quiet = 0;
            }
        }
    }
    Ok(())
}

/// An object that `owner` controls, in its namespace.
pub(crate) fn child(
    owner_kind: &Kind,
    owner: &Object,
    kind: &Kind,
    name: &str,
    body: &Value,
) -> Value {
    let reference = json!({
        "apiVersion": owner_kind.api_version,
        "kind": owner_kind.name,
        "name": owner.name(),
        "uid": owner.uid(),
        "controller": true,
        "blockOwnerDeletion": true,
    });
    let metadata =
        json!({"name": name, "namespace": owner.namespace(), "ownerReferences": [reference]});
    let mut object =
        json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata});
    flow_kube_client::merge_patch(&mut object, body);
    object
}

/// Creates an object unless it is there: a mirror lags behind its controller's own writes.
pub(crate) async fn ensure(api: &Api, kind: &Kind, object: &Value) -> Result<(), ApiError> {
    let address = kind.at(
        object["metadata"]["namespace"].text(),
        object["metadata"]["name"].text(),
    );
    match api.create(&address, object).await {
        Err(error) if !error.is(409) => Err(error),
        _ => Ok(()),
    }
}

/// The objects of each owner, by its uid.
pub(crate) fn by_owner(mirror: &Mirror) -> HashMap<&str, Vec<&Object>> {
    let mut owned: HashMap<&str, Vec<&Object>> = HashMap::new();
    for object in mirror.objects() {
        for owner in object.owners() {
            owned.entry(owner).or_default().push(object);
        }
    }
    owned
}

/// One of an object's `status.conditions`.
pub(crate) fn condition(name: &str, holds: bool, reason: &str, message: &str) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": EPOCH})
}

/// The status of an object whose one condition is `True`.
pub(crate) fn concluded(name: &str, reason: &str, message: &str) -> Value {
    json!({"conditions": [condition(name, true, reason, message)]})
}

/// Merges `status` into an object's status, unless that would change nothing.
pub(crate) async fn update_status(
    api: &Api,
    kind: &Kind,
    object: &Object,
    status: Value,
) -> Result<(), ApiError> {
    let old = &object["status"];
    if status.entries().any(|(key, value)| old[key] != *value) {
        api.patch_status(&kind.of(object), status).await?;
    }
    Ok(())
}

/// The label that names a pod's Job.
pub(crate) const JOB_LABEL: &str = "batch.kubernetes.io/job-name";

/// The value for any timestamp that a schema requires and nothing reads.
pub(crate) const EPOCH: &str = "2025-01-01T00:00:00Z";

/// Reports what a controller could not do for `object`.
pub(crate) async fn warn(
    api: &Api,
    kind: &Kind,
    object: &Object,
    reason: &str,
    message: &str,
) -> Result<(), ApiError> {
    event(api, kind, object, ["Warning", reason, message]).await
}

/// Reports what a controller did with `object`.
pub(crate) async fn tell(
    api: &Api,
    kind: &Kind,
    object: &Object,
    reason: &str,
    message: &str,
) -> Result<(), ApiError> {
    event(api, kind, object, ["Normal", reason, message]).await
}

async fn event(api: &Api, kind: &Kind, object: &Object, said: [&str; 3]) -> Result<(), ApiError> {
    let [level, reason, message] = said;
    let about = json!({"kind": kind.name, "namespace": object.namespace(), "name": object.name(), "uid": object.uid()});
    let body =
        json!({"type": level, "reason": reason, "message": message, "involvedObject": about});
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(said);
    let name = format!("{}.{digest:x}", object.name());
    let event = child(kind, object, &Kind::EVENT, &name, &body);
    ensure(api, &Kind::EVENT, &event).await
}
