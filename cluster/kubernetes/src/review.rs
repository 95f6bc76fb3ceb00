//! What a workflow's plan asks of a cluster: rights, and images.

use std::collections::BTreeMap;

use flow_cluster::{Images, Runtime, Site, Target, images_in};
use flow_engine::{Files, PlannedStep, Problem};
use serde_json::Value;

use crate::Kubernetes;
use crate::rights::{self, launch_settings, launches_nccl, runs_tasks};

/// The least roles, called `name`, that a plan needs. With an `account`, also that ServiceAccount
/// and its bindings.
pub fn roles(
    site: &Site,
    plan: &[PlannedStep],
    name: &str,
    account: Option<&str>,
) -> Result<Vec<Value>, Problem> {
    let namespace = Kubernetes::of(site)?.namespace();
    Ok(rights::manifests(
        &rights::of_plan(plan),
        name,
        namespace,
        account,
    ))
}

/// Each image that a plan may start, with its name at the target's mirror. The plan must have
/// been made with no mirror.
///
/// Where the nodes decide which runtime or tools are used, all that they could choose are listed.
pub fn images(
    plan: &[PlannedStep],
    files: &Files,
    mirror: &Target,
) -> Result<BTreeMap<String, String>, Problem> {
    let pinned = Images::load(files, &Target::default())?;
    let of_runtimes = Runtime::images(files)?;
    // A workflow for one service shows its runtime in the manifests of its first launch.
    let is_for_one_service = plan.iter().any(|step| step.with().get("service").is_some());
    let is_runtime_shown = is_for_one_service
        && plan
            .iter()
            .any(|step| launches_nccl(step) && !step.manifests.is_empty());
    let mut found = Vec::new();
    for step in plan.iter().filter(|step| step.ends.is_none()) {
        step.manifests
            .iter()
            .for_each(|manifest| images_in(manifest, &mut found));
        let own = launch_settings(step)["image"]
            .as_str()
            .filter(|image| !image.is_empty() && !image.contains("${{"));
        if runs_tasks(step) && step.manifests.is_empty() {
            found.extend(own.map(str::to_owned));
            found.extend((!launches_nccl(step)).then(|| pinned.probe()));
            match (launches_nccl(step), own) {
                (true, _) if is_runtime_shown => {}
                (true, _) => found.extend(of_runtimes.iter().cloned()),
                (false, None) => found.extend(
                    pinned
                        .names()
                        .filter(|name| !of_runtimes.contains(name))
                        .cloned(),
                ),
                (false, Some(_)) => {}
            }
        }
    }
    let mirrored = Images::load(files, mirror)?;
    Ok(found
        .iter()
        .map(|image| (pinned.resolve(image), mirrored.resolve(image)))
        .collect())
}
