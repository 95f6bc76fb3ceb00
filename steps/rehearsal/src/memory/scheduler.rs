//! The scheduler: binds each pod to the first node that its affinity allows and that has room.

use std::collections::{BTreeMap, HashMap};

use flow_kube::{Api, ApiError, Json, Kind, Mirror, Object, whole_quantity};
use serde_json::json;

use crate::affinity::Affinity;
use crate::control::{Controller, warn};

/// Stands for a node's one IMEX channel among its resources.
const CHANNEL: &str = "channel";

pub(super) struct Scheduler;

/// What the pods on each node hold, by node and resource.
type Held<'a> = HashMap<(&'a str, &'a str), u64>;

impl Controller for Scheduler {
    const KINDS: &'static [Kind] = &[Kind::POD, Kind::NODE, Kind::CLAIM_TEMPLATE];

    async fn reconcile(&mut self, api: &Api, seen: &[Mirror]) -> Result<(), ApiError> {
        let (waiting, bound): (Vec<&Object>, Vec<&Object>) = seen[0]
            .objects()
            .filter(|pod| !pod.has_ended())
            .partition(|pod| pod.node().is_empty());
        if waiting.is_empty() {
            return Ok(());
        }
        let mut held = Held::new();
        for pod in bound {
            hold(&mut held, pod.node(), pod);
        }
        for pod in waiting {
            let mut templates = pod["spec"]["resourceClaims"]
                .items()
                .iter()
                .filter_map(|claim| claim["resourceClaimTemplateName"].as_str());
            if let Some(missing) = templates.find(|name| seen[2].get(name).is_none()) {
                warn(
                    api,
                    &Kind::POD,
                    pod,
                    "FailedResourceClaimCreation",
                    &format!("resource claim template {missing:?} not found"),
                )
                .await?;
                continue;
            }
            match place(pod, &seen[1], &held) {
                Ok(node) => {
                    hold(&mut held, node, pod);
                    // Nothing reads the affinity again, and in a large job each pod's names every node.
                    let binding = json!({"spec": {"nodeName": node, "affinity": null}});
                    api.patch(&Kind::POD.of(pod), &binding).await?;
                }
                Err(message) => {
                    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
                    api.patch_status(&Kind::POD.of(pod), json!({"conditions": [condition]}))
                        .await?;
                }
            }
        }
        Ok(())
    }
}

fn needs(pod: &Object) -> Vec<(&str, u64)> {
    let limits = pod["spec"]["containers"]
        .items()
        .iter()
        .flat_map(|container| container["resources"]["limits"].entries());
    let devices = limits
        .filter(|(name, _)| name.contains('/'))
        .map(|(name, _)| (name, pod.requested(name)));
    let channel = (!pod["spec"]["resourceClaims"].items().is_empty()).then_some((CHANNEL, 1));
    devices.chain(channel).chain([("pods", 1)]).collect()
}

fn hold<'a>(held: &mut Held<'a>, node: &'a str, pod: &'a Object) {
    for (resource, amount) in needs(pod) {
        *held.entry((node, resource)).or_default() += amount;
    }
}

/// A node for the pod, or the scheduler's words for why there is none.
fn place<'a>(pod: &Object, nodes: &'a Mirror, held: &Held<'_>) -> Result<&'a str, String> {
    let needs = needs(pod);
    let affinity = Affinity::of(&pod["spec"]);
    let mut refusals: BTreeMap<String, usize> = BTreeMap::new();
    for node in nodes.objects() {
        let lacks = |(resource, amount): &&(&str, u64)| {
            let all = if *resource == CHANNEL {
                Some(1)
            } else {
                whole_quantity(&node["status"]["allocatable"][resource])
            };
            held.get(&(node.name(), resource)).unwrap_or(&0) + amount > all.unwrap_or(0)
        };
        let label = |key: &str| match key {
            "metadata.name" => Some(node.name()),
            key => node.label(key),
        };
        let refusal = if affinity.allows(|_| true, label) {
            match needs.iter().find(lacks) {
                None => return Ok(node.name()),
                Some(("pods", _)) => "Too many pods".to_owned(),
                Some((CHANNEL, _)) => "cannot allocate all claims".to_owned(),
                Some((resource, _)) => format!("Insufficient {resource}"),
            }
        } else {
            "node(s) didn't match Pod's node affinity/selector".to_owned()
        };
        *refusals.entry(refusal).or_default() += 1;
    }
    let reasons: Vec<String> = refusals
        .iter()
        .map(|(reason, nodes)| format!("{nodes} {reason}"))
        .collect();
    Err(format!(
        "0/{} nodes are available: {}.",
        nodes.objects().count(),
        reasons.join(", ")
    ))
}
