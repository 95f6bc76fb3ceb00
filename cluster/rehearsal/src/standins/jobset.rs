//! JobSet: makes a Job of each replicated job, in the order that `dependsOn` gives, and suspends them with the set.

use flow_kube_client::{Api, ApiError, Deletion, Json, Kind, Mirror, Object, merge_patch};
use serde_json::{Value, json};

use crate::control::{Controller, by_owner, child, condition, ensure, update_status, warn};

pub(super) const NAME_LABEL: &str = "jobset.sigs.k8s.io/jobset-name";
pub(super) const ROLE_LABEL: &str = "jobset.sigs.k8s.io/replicatedjob-name";

pub(super) struct JobSets;

impl Controller for JobSets {
    const KINDS: &'static [Kind] = &[Kind::JOB_SET, Kind::JOB];

    async fn reconcile(&mut self, api: &Api, seen: &[Mirror]) -> Result<(), ApiError> {
        let mut owned = by_owner(&seen[1]);
        for set in seen[0].objects().filter(|set| !set.is_terminating()) {
            let jobs = owned.remove(set.uid()).unwrap_or_default();
            let was_over = set.holds("Completed").or(set.holds("Failed"));
            let end = was_over.cloned().or_else(|| outcome(set, &jobs));
            let status = status(set, &jobs, end.as_ref());
            update_status(api, &Kind::JOB_SET, set, status).await?;
            if was_over.is_some() {
                for active in jobs.iter().filter(|job| !has_ended(job)) {
                    api.delete(&Kind::JOB.of(active), Deletion::default())
                        .await?;
                }
            } else if end.is_none() {
                follow_suspension(api, set, &jobs).await?;
                if let Err(error) = create_due(api, set, &jobs).await {
                    warn(
                        api,
                        &Kind::JOB_SET,
                        set,
                        "JobCreationFailed",
                        &error.message,
                    )
                    .await?;
                }
            }
        }
        Ok(())
    }
}

fn has_ended(job: &Object) -> bool {
    job.holds("Complete").or(job.holds("Failed")).is_some()
}

fn is_suspended(object: &Object) -> bool {
    object["spec"]["suspend"] == true
}

fn pods(job: &Object, key: &str) -> u64 {
    job["status"][key].as_u64().unwrap_or(0)
}

fn is_ready(job: &Object) -> bool {
    Some(pods(job, "ready") + pods(job, "succeeded")) >= job["spec"]["parallelism"].as_u64()
}

/// `end` is the condition with which the JobSet is over.
fn status(set: &Object, jobs: &[&Object], end: Option<&Value>) -> Value {
    let counts = |role: &Value| {
        let job = job_of(jobs, &role["name"]);
        let live = job.filter(|job| !has_ended(job));
        json!({
            "name": role["name"],
            "active": u8::from(live.is_some_and(|job| pods(job, "active") > 0)),
            "ready": u8::from(live.is_some_and(is_ready)),
            "suspended": u8::from(live.is_some_and(is_suspended)),
            "succeeded": u8::from(job.is_some_and(|job| job.holds("Complete").is_some())),
            "failed": u8::from(job.is_some_and(|job| job.holds("Failed").is_some())),
        })
    };
    let roles = set["spec"]["replicatedJobs"].items().iter();
    let mut status =
        json!({"restarts": 0, "replicatedJobsStatus": roles.map(counts).collect::<Value>()});
    let mut add = |condition| status["conditions"].append(condition);
    if is_suspended(set) {
        add(condition(
            "Suspended",
            true,
            "SuspendedJobs",
            "jobset is suspended",
        ));
    } else if set.condition("Suspended").is_some() {
        add(condition(
            "Suspended",
            false,
            "ResumeJobs",
            "jobset is resumed",
        ));
    }
    if let Some(end) = end {
        add(end.clone());
        status["terminalState"] = end["type"].clone();
    }
    status
}

/// Suspends or resumes the Jobs with their JobSet. A Job resumes with the node selector and the
/// labels that its template has by then, which may change only while it has no start time.
async fn follow_suspension(api: &Api, set: &Object, jobs: &[&Object]) -> Result<(), ApiError> {
    for role in set["spec"]["replicatedJobs"].items() {
        let Some(job) = job_of(jobs, &role["name"])
            .filter(|job| !has_ended(job) && is_suspended(job) != is_suspended(set))
        else {
            continue;
        };
        let (address, pod) = (Kind::JOB.of(job), &role["template"]["spec"]["template"]);
        let mut spec = json!({"suspend": is_suspended(set)});
        if is_suspended(job) {
            // The mirror may not show yet that this was done.
            if !api
                .get(&address)
                .await?
                .is_some_and(|job| is_suspended(&job))
            {
                continue;
            }
            update_status(api, &Kind::JOB, job, json!({"startTime": null})).await?;
            spec["template"] = json!({"metadata": pod["metadata"], "spec": {"nodeSelector": pod["spec"]["nodeSelector"]}});
        }
        api.patch(&address, &json!({"spec": spec})).await?;
    }
    Ok(())
}

fn job_of<'a>(jobs: &[&'a Object], role: &Value) -> Option<&'a Object> {
    jobs.iter()
        .copied()
        .find(|job| job.label(ROLE_LABEL) == role.as_str())
}

fn outcome(set: &Object, jobs: &[&Object]) -> Option<Value> {
    if let Some(failed) = jobs.iter().find(|job| job.holds("Failed").is_some()) {
        let message = format!(
            "jobset failed due to one or more job failures (first failed job: {})",
            failed.name()
        );
        return Some(condition("Failed", true, "FailedJobs", &message));
    }
    let targets = set["spec"]["successPolicy"]["targetReplicatedJobs"].items();
    let mut counted = set["spec"]["replicatedJobs"]
        .items()
        .iter()
        .map(|job| &job["name"])
        .filter(|role| targets.is_empty() || targets.contains(role));
    let complete =
        counted.all(|role| job_of(jobs, role).is_some_and(|job| job.holds("Complete").is_some()));
    complete.then(|| {
        condition(
            "Completed",
            true,
            "AllJobsCompleted",
            "jobset completed successfully",
        )
    })
}

async fn create_due(api: &Api, set: &Object, jobs: &[&Object]) -> Result<(), ApiError> {
    if jobs.is_empty() {
        let spec = json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {NAME_LABEL: set.name()}});
        ensure(
            api,
            &Kind::SERVICE,
            &child(
                &Kind::JOB_SET,
                set,
                &Kind::SERVICE,
                set.name(),
                &json!({"spec": spec}),
            ),
        )
        .await?;
    }
    for replicated in set["spec"]["replicatedJobs"].items() {
        let due = replicated["dependsOn"]
            .items()
            .iter()
            .all(|earlier| job_of(jobs, &earlier["name"]).is_some_and(is_ready));
        if due && job_of(jobs, &replicated["name"]).is_none() {
            let labels =
                json!({"labels": {NAME_LABEL: set.name(), ROLE_LABEL: replicated["name"]}});
            let mut body = replicated["template"].clone();
            let pod = json!({"metadata": labels, "spec": {"subdomain": set.name()}});
            merge_patch(
                &mut body,
                &json!({"metadata": labels, "spec": {"completionMode": "Indexed", "suspend": is_suspended(set), "template": pod}}),
            );
            let name = format!("{}-{}-0", set.name(), replicated["name"].text());
            ensure(
                api,
                &Kind::JOB,
                &child(&Kind::JOB_SET, set, &Kind::JOB, &name, &body),
            )
            .await?;
        }
    }
    Ok(())
}
