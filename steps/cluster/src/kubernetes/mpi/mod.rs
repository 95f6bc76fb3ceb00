//! Runs an MPI job as a TrainJob, or as a plain Indexed Job.

mod devices;
mod indexed;
mod keys;
mod pods;
mod supervise;
mod trainjob;

use flow_engine::text::{count, some_of};
use flow_engine::{Foreseen, Lifetime, Plan, PlanContext, Problem, StepContext};
use flow_kube::{Json, Kind};
use flow_nccl::Launch;
use serde_json::{Value, json};

use super::session::{POD_RIGHTS, Rights};
use super::{Dependents, Kubernetes, Session, Stamp};
use crate::runtime::{Images, Runtime};
use crate::seam::{MpiJob, Workload};
use keys::KeyPair;
use pods::Blueprint;

/// The main container of every pod. Trainer looks for this name.
const CONTAINER: &str = "node";

const TRAINER: &str =
    "Kubeflow Trainer v2, or use the step `nccl.run`, which falls back on a plain Job";

/// How long a step waits for a job's pods to go, before it starts the next job.
const VACATE_WITHIN: std::time::Duration = std::time::Duration::from_mins(2);

/// A job's objects, and how to find its pods.
struct Rendered {
    /// In the order of their creation; the last one starts the pods.
    objects: Vec<(Kind, Value)>,
    /// The pod templates, as complete as the controllers will make them.
    templates: Vec<Value>,
    selector: String,
}

impl Workload {
    fn render(self, blueprint: &Blueprint<'_>, keys: &KeyPair) -> Rendered {
        let mut rendered = match self {
            Self::TrainJob => trainjob::render(blueprint),
            Self::Job => indexed::render(blueprint, keys),
        };
        if let (Some(queue), Some((_, workload))) =
            (&blueprint.stamp.target.queue, rendered.objects.last_mut())
        {
            workload["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = json!(queue);
        }
        rendered
    }

    pub(super) fn rights(self) -> Vec<Rights<'static>> {
        const OWN: &[&str] = &["create", "get", "delete"];
        let own: [Rights<'static>; 2] = match self {
            Self::TrainJob => {
                const {
                    [
                        (&Kind::TRAINING_RUNTIME, OWN),
                        (
                            &Kind::TRAIN_JOB,
                            &["create", "get", "list", "watch", "delete"],
                        ),
                    ]
                }
            }
            Self::Job => const { [(&Kind::SERVICE, OWN), (&Kind::SECRET, OWN)] },
        };
        [own, POD_RIGHTS].concat()
    }
}

/// Fails, and names the nodes, if some lack the NICs that the runtime's workers ask for.
pub(crate) fn require_fabric(
    runtime: &Runtime,
    target: &crate::Target,
    nodes: &[crate::Node],
) -> Result<(), Problem> {
    devices::fabric(&runtime.fabric, target.rdma_resource.as_deref(), nodes).map(drop)
}

pub(super) fn plan(
    cluster: &Kubernetes,
    job: &MpiJob,
    context: &PlanContext<'_>,
) -> Result<Plan<()>, Problem> {
    let stamp = cluster.stamp(context);
    let runtime = Runtime::find(context.files(), job)?;
    let networks = runtime
        .networks
        .as_ref()
        .map(devices::placeholder_networks)
        .unwrap_or_default();
    let blueprint = Blueprint::new(
        &stamp,
        job,
        &runtime,
        &Images::load(context.files(), stamp.target)?,
        networks,
    )?;
    let workload = job.kubernetes.workload.unwrap_or(Workload::TrainJob);
    let carrier = match job.kubernetes.workload {
        Some(Workload::TrainJob) => "a TrainJob",
        Some(Workload::Job) => "an Indexed Job",
        None => "a TrainJob (an Indexed Job if Trainer is not installed)",
    };
    let action = format!(
        "run {} on {} of {} as {carrier}, from {}",
        job.collective.name(),
        count(job.ranks() as usize, "GPU"),
        some_of(job.nodes.iter().map(|node| &node.name), 4),
        runtime.path,
    );
    let mut manifests = vec![stamp.anchor_manifest(context.files())?];
    manifests.extend(
        workload
            .render(&blueprint, &KeyPair::placeholder())
            .objects
            .into_iter()
            .map(|(_, object)| object),
    );
    Ok(Plan {
        actions: vec![action],
        manifests,
        outputs: Foreseen::Unknown,
    })
}

pub(super) async fn run(
    cluster: &Kubernetes,
    job: &MpiJob,
    context: &StepContext,
) -> Result<Launch, Problem> {
    let runtime = Runtime::find(context.files(), job)?;
    let images = Images::load(context.files(), &cluster.target)?;
    let session = cluster.session().await?;
    let workload = choose_workload(session, job, context).await?;
    session
        .require_rights(&workload.rights(), &session.namespace)
        .await?;
    let networks = match &runtime.networks {
        Some(wanted) => devices::find_networks(session, wanted).await?,
        None => Vec::new(),
    };

    let stamp = session
        .anchored(cluster.stamp(&context.identity()), context)
        .await?;
    let blueprint = Blueprint::new(&stamp, job, &runtime, &images, networks)?;
    let rendered = workload.render(&blueprint, &KeyPair::generate()?);
    create(session, &stamp, &rendered, context).await?;
    let image = images.resolve(job.image.as_ref().unwrap_or(&runtime.image));
    context.ran_on("image", &image, job.nodes.iter().map(|node| &node.name));

    let watched = supervise::Watched {
        job,
        workload,
        name: &blueprint.name,
        selector: &rendered.selector,
    };
    let ended = supervise::run(cluster, session, &watched, context).await;
    if let Some((kind, object)) = rendered.objects.last().filter(|_| job.kubernetes.vacate) {
        let made = session.record(kind, object, Dependents::Pods(rendered.selector.clone()));
        // If this fails, the step's own cleanup tries again and reports it.
        let _ = tokio::time::timeout(VACATE_WITHIN, made.remove_from(session.api.clone())).await;
    }
    match ended {
        Err(problem) => Err(session.blame_anchor(&stamp, problem).await),
        Ok(launch) => Ok(Launch {
            algorithm: blueprint.env.get("NCCL_ALGO").cloned(),
            ..launch
        }),
    }
}

async fn choose_workload(
    session: &Session,
    job: &MpiJob,
    context: &StepContext,
) -> Result<Workload, Problem> {
    let workload = match job.kubernetes.workload {
        Some(workload) => workload,
        None if session.serves(&Kind::TRAIN_JOB).await? => Workload::TrainJob,
        None => {
            context.note("Kubeflow Trainer is not installed, so this runs as a plain Indexed Job");
            Workload::Job
        }
    };
    if workload == Workload::TrainJob {
        for kind in [Kind::TRAIN_JOB, Kind::TRAINING_RUNTIME, Kind::JOB_SET] {
            session.require_kind(&kind, TRAINER).await?;
        }
    }
    Ok(workload)
}

async fn create(
    session: &Session,
    stamp: &Stamp<'_>,
    rendered: &Rendered,
    context: &StepContext,
) -> Result<(), Problem> {
    for template in &rendered.templates {
        session.admit(stamp, template).await?;
    }
    for (position, (kind, object)) in rendered.objects.iter().enumerate() {
        context.waiting_for(format!(
            "{} {} to be created",
            kind.name,
            object["metadata"]["name"].text()
        ));
        let starts_pods = position + 1 == rendered.objects.len();
        let dependents = if starts_pods {
            Dependents::Pods(rendered.selector.clone())
        } else {
            Dependents::None
        };
        session
            .make(context, kind, object, Lifetime::Step, dependents)
            .await?;
    }
    Ok(())
}
