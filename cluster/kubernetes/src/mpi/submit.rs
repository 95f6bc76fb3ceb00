//! Creates a job's objects, and takes a job back before its step ends.

use std::time::Duration;

use flow_engine::{Lifetime, Problem, StepContext};
use flow_kube_client::{Json, Kind, Object};
use serde_json::{Value, json};

use super::Rendered;
use crate::{Dependents, ObjectLabels, Session};

/// How long a step waits for a job's pods to go, before it starts the next job.
const VACATE_WITHIN: Duration = Duration::from_mins(2);

/// Creates all of a job's objects, and gives the one that starts the pods.
pub(super) async fn create(
    session: &Session,
    marks: &ObjectLabels<'_>,
    rendered: &Rendered,
    context: &StepContext,
) -> Result<Object, Problem> {
    for template in &rendered.templates {
        session.admit(marks, template).await?;
    }
    let mut latest = Object::from(Value::Null);
    for (position, (kind, object)) in rendered.objects.iter().enumerate() {
        let mut object = object.clone();
        let name = object["metadata"]["name"].text();
        context.waiting_for(format!("{} {name} to be created", kind.name));
        let dependents = if position + 1 == rendered.objects.len() {
            Dependents::Pods(rendered.selector.clone())
        } else {
            Dependents::None
        };
        let make = async |object: &Value| {
            let made = session.make(context, kind, object, Lifetime::Step, dependents.clone());
            made.await
        };
        if *kind == Kind::TRAIN_JOB {
            object["metadata"]["ownerReferences"][0]["uid"] = json!(latest.uid());
        }
        latest = match make(&object).await {
            // The admission plugin OwnerReferencesPermissionEnforcement, which OpenShift turns on.
            Err(problem) if problem.message.contains("cannot set blockOwnerDeletion") => {
                context.note(
                    "this user may not update trainingruntimes/finalizers, so if `flow` is killed the \
                     TrainJob may stay, without its pods, until `flow clean`; `flow rbac WORKFLOW` \
                     prints the roles to ask for",
                );
                object["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] = json!(false);
                make(&object).await?
            }
            made => made?,
        };
    }
    Ok(latest)
}

/// Frees a job's nodes and quota. If this fails, the step's own cleanup tries again and reports it.
pub(super) async fn withdraw(session: &Session, rendered: &Rendered) {
    if let Some((kind, object)) = rendered.objects.last() {
        let made = session.record(kind, object, Dependents::Pods(rendered.selector.clone()));
        let _ = tokio::time::timeout(VACATE_WITHIN, made.remove_from(session.api.clone())).await;
    }
}
