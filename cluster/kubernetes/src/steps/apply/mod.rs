//! `k8s.apply`: creates any manifest, for as long as its group lasts.

mod manifests;
mod secrets;
mod volumes;
mod wait;

use std::rc::Rc;

use flow_cluster::Site;
use flow_engine::text::some_of;
use flow_engine::{
    Files, Invalid, Outcome, Plan, PlanContext, PlannedOutputs, Problem, Requirements, StepContext,
    StepType,
};
use flow_kube_client::{Json, Kind, Object};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use manifests::assumed_kind;
use secrets::Secrets;
use wait::Wait;

use crate::rights::Creates;
use crate::{Kubernetes, ObjectLabels, Session, failed_to};

pub(crate) struct Apply(pub(crate) Rc<Site>);

/// Creates objects in Kubernetes, can wait for them, and removes them when the step's group ends.
/// An object that already exists is an error: `flow` changes and removes only what it made. So is
/// one that something else deletes before the group ends, unless it has a time to live.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// An object, or a list of them. One without a name gets a name of its own for each run.
    manifest: Option<Manifest>,
    /// A YAML or JSON file of objects, relative to the workflow, in place of `manifest`. It is read
    /// as kubectl reads it: `0755` is octal, and `yes` is true.
    file: Option<String>,
    /// What to wait for.
    wait: Option<Wait>,
    /// Allows objects that the run's anchor cannot own: cluster-wide ones, and those of another
    /// namespace. They are removed all the same, but do not expire if `flow` is lost.
    #[serde(default)]
    unanchored: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Manifest {
    One(Map<String, Value>),
    Several(Vec<Map<String, Value>>),
}

/// What was made.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    /// The objects' names.
    names: Vec<String>,
    /// The objects as the server last showed them, without the contents of Secrets.
    objects: Vec<Value>,
}

impl Params {
    /// Labels and names an object, and ties it to the anchor if that can be.
    fn mark(
        &self,
        marks: &ObjectLabels<'_>,
        kind: &Kind,
        index: usize,
        object: &mut Value,
    ) -> Result<(), Problem> {
        if object["metadata"]["name"].is_null() {
            object["metadata"]["name"] = marks.name(index).into();
        }
        marks.label(object);
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or(marks.namespace);
        let is_anchored = kind.namespaced && namespace == marks.namespace;
        if is_anchored {
            marks.anchor(object);
        } else if !self.unanchored {
            let place = if kind.namespaced {
                format!("in the namespace {namespace}")
            } else {
                "cluster-wide".to_owned()
            };
            let message = format!(
                "{} {} is {place}, so the run's anchor in {} cannot own it",
                kind.name,
                object["metadata"]["name"].text(),
                marks.namespace
            );
            return Err(Problem::unsupported("outside_anchor", message)
                .with_fix("set `unanchored: true` to accept that it will not expire by itself"));
        }
        volumes::mark_claims(marks, object, is_anchored);
        Ok(())
    }
}

impl StepType for Apply {
    const NAME: &'static str = "k8s.apply";
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, files: &Files) -> Result<(), Invalid> {
        if params.manifest.is_some() == params.file.is_some() {
            return Err(Invalid::new("", "give either `manifest` or `file`"));
        }
        let key = if params.file.is_some() {
            "file"
        } else {
            "manifest"
        };
        let objects =
            manifests::read(params, files).map_err(|problem| Invalid::new(key, problem.message))?;
        params
            .wait
            .as_ref()
            .map_or(Ok(()), |wait| wait.validate(&objects))
    }

    fn requirements(&self, _: &Value, _: &Files) -> Requirements {
        Requirements::of(Creates::Manifests)
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let marks = Kubernetes::of(&self.0)?.marks(context);
        let mut objects = manifests::read(&params, context.files())?;
        let secrets = Secrets::of(&objects);
        for (index, object) in objects.iter_mut().enumerate() {
            params.mark(&marks, &manifests::assumed_kind(object), index, object)?;
            secrets.hide_in_object(object);
        }
        let mut actions = vec![format!("create {}", listed(&objects))];
        actions.extend(params.wait.iter().map(|wait| format!("wait for {wait}")));
        objects.insert(0, marks.anchor_manifest(context.files())?);
        Ok(Plan {
            actions,
            manifests: objects,
            outputs: PlannedOutputs::Unknown,
        })
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let objects = manifests::read(&params, context.files())?;
        let secrets = Secrets::of(&objects);
        let hide = |problem| secrets.hide_in_problem(problem);
        let applied = self.apply(&params, objects, context).await;
        let (made, verdict) = applied.map_err(hide)?;
        let outputs = Outputs {
            names: made.iter().map(|object| object.name().to_owned()).collect(),
            objects: made
                .iter()
                .map(|object| for_report(object, &secrets))
                .collect(),
        };
        Ok(Outcome::new(outputs, verdict.map_err(hide)))
    }
}

impl Apply {
    /// Creates the objects and waits for them. Gives them as they last were, and how the wait ended.
    async fn apply(
        &self,
        params: &Params,
        mut objects: Vec<Value>,
        context: &StepContext,
    ) -> Result<(Vec<Object>, Result<String, Problem>), Problem> {
        let cluster = Kubernetes::of(&self.0)?;
        let session = cluster.session().await?;
        let rehearsed = cluster.is_simulated();
        let planned = cluster.marks(&context.identity());

        // All is checked before anything is made.
        let mut kinds = Vec::new();
        for (index, object) in objects.iter().enumerate() {
            let kind = if rehearsed {
                manifests::assumed_kind(object)
            } else {
                served_kind(session, object).await?
            };
            params.mark(&planned, &kind, index, &mut object.clone())?;
            let watched = params.wait.as_ref().is_some_and(|wait| wait.covers(object));
            let verbs: &[&str] = if watched {
                &["create", "get", "delete", "list", "watch"]
            } else {
                &["create", "get", "delete"]
            };
            let namespace = object["metadata"]["namespace"]
                .as_str()
                .unwrap_or(planned.namespace);
            session.require_rights(&[(&kind, verbs)], namespace).await?;
            kinds.push(kind);
        }

        let marks = session.ensure_anchor(planned, context).await?;
        for (index, (kind, object)) in kinds.iter().zip(&mut objects).enumerate() {
            params.mark(&marks, kind, index, object)?;
            if volumes::has_claims_to_remove(object) {
                session.own_claims(&marks, object["metadata"]["namespace"].text(), context)?;
            }
        }
        let mut created = format!("created {}", listed(&objects));
        if let Some(left) = volumes::left_behind(&session.api, &objects).await {
            context.note(&left);
            created = format!("{created} ({left})");
        }
        let mut made = session.apply(context, &kinds, &objects).await?;
        let verdict = match &params.wait {
            None => Ok(created),
            Some(wait) if rehearsed => Err(Problem::warn(
                "not_rehearsed",
                format!("{created}; a rehearsal cannot tell whether {wait} would come"),
            )),
            Some(wait) => match wait.for_all(session, &kinds, &mut made, context).await {
                Ok(()) => Ok(format!("{created}, and saw {wait}")),
                Err(problem) => Err(session.explain_by_lost_anchor(&marks, problem).await),
            },
        };
        Ok((made, verdict))
    }
}

async fn served_kind(session: &Session, object: &Value) -> Result<Kind, Problem> {
    let (version, name) = (object["apiVersion"].text(), object["kind"].text());
    let kind = session
        .api
        .discover(version, name)
        .await
        .map_err(failed_to(format!("discover {version}")))?;
    kind.ok_or_else(|| {
        Problem::unsupported(
            "missing_crd",
            format!("the cluster does not serve {name} at {version}"),
        )
        .with_fix("install its CRD, or check `apiVersion` and `kind`")
    })
}

fn listed<'a>(objects: impl IntoIterator<Item = &'a Value>) -> String {
    some_of(
        objects.into_iter().map(|object| {
            format!(
                "{} {}",
                object["kind"].text(),
                object["metadata"]["name"].text()
            )
        }),
        4,
    )
}

fn for_report(object: &Object, secrets: &Secrets) -> Value {
    let mut object = Value::clone(object);
    flow_kube_client::merge_patch(
        &mut object,
        &serde_json::json!({"metadata": {"managedFields": null}}),
    );
    secrets.hide_in_object(&mut object);
    object
}
