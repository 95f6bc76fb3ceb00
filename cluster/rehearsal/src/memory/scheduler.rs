//! The scheduler: binds each pod to the first node that its affinity allows and that has room.

use std::collections::{BTreeMap, HashMap};

use flow_kube_client::{Api, ApiError, Json, Kind, Mirror, Object, whole_quantity};
use serde_json::json;

use crate::affinity::Affinity;
use crate::control::{Controller, JOB_LABEL, warn};

/// Stands for a node's one IMEX channel among its resources.
const CHANNEL: &str = "channel";

pub(super) struct Scheduler;

/// What the pods on each node hold, by node and resource.
type Held<'a> = HashMap<(&'a str, &'a str), u64>;

impl Controller for Scheduler {
    const KINDS: &'static [Kind] = &[Kind::POD, Kind::NODE, Kind::CLAIM_TEMPLATE, Kind::JOB];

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
        let of_one_job = |a: &&Object, b: &&Object| {
            a.label(JOB_LABEL).is_some() && a.label(JOB_LABEL) == b.label(JOB_LABEL)
        };
        for alike in waiting.chunk_by(of_one_job) {
            let spec = match alike[0].label(JOB_LABEL).map(|name| seen[3].get(name)) {
                Some(Some(job)) => &job["spec"]["template"]["spec"],
                Some(None) => continue,
                None => &alike[0]["spec"],
            };
            let mut templates = spec["resourceClaims"]
                .items()
                .iter()
                .filter_map(|claim| claim["resourceClaimTemplateName"].as_str());
            if let Some(missing) = templates.find(|name| seen[2].get(name).is_none()) {
                let message = format!("resource claim template {missing:?} not found");
                for pod in alike {
                    warn(
                        api,
                        &Kind::POD,
                        pod,
                        "FailedResourceClaimCreation",
                        &message,
                    )
                    .await?;
                }
            } else {
                bind(api, alike, &Affinity::of(spec), &seen[1], &mut held).await?;
            }
        }
        Ok(())
    }
}

/// Binds pods that all ask for the same. A node that refuses one would refuse the next too.
async fn bind<'a>(
    api: &Api,
    pods: &[&'a Object],
    affinity: &Affinity<'_>,
    nodes: &'a Mirror,
    held: &mut Held<'a>,
) -> Result<(), ApiError> {
    let needs = needs(pods[0]);
    let mut pods = pods.iter().peekable();
    let mut refusals: BTreeMap<Refusal<'_>, usize> = BTreeMap::new();
    for node in nodes.objects() {
        loop {
            if let Some(refusal) = refusal(&needs, affinity, node, held) {
                *refusals.entry(refusal).or_default() += 1;
                break;
            }
            let Some(pod) = pods.next() else { break };
            hold(held, node.name(), pod);
            api.patch(
                &Kind::POD.of(pod),
                &json!({"spec": {"nodeName": node.name()}}),
            )
            .await?;
        }
        if pods.peek().is_none() {
            return Ok(());
        }
    }
    let reasons: Vec<String> = refusals
        .iter()
        .map(|(reason, nodes)| format!("{nodes} {reason}"))
        .collect();
    let message = format!(
        "0/{} nodes are available: {}.",
        nodes.objects().count(),
        reasons.join(", ")
    );
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
    for pod in pods {
        api.patch_status(&Kind::POD.of(pod), json!({"conditions": [condition]}))
            .await?;
    }
    Ok(())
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

/// Why a node does not take a pod.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Refusal<'a> {
    Lacks(&'a str),
    Affinity,
}

impl std::fmt::Display for Refusal<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Lacks("pods") => f.write_str("Too many pods"),
            Self::Lacks(CHANNEL) => f.write_str("cannot allocate all claims"),
            Self::Lacks(resource) => write!(f, "Insufficient {resource}"),
            Self::Affinity => f.write_str("node(s) didn't match Pod's node affinity/selector"),
        }
    }
}

fn refusal<'a>(
    needs: &[(&'a str, u64)],
    affinity: &Affinity<'_>,
    node: &Object,
    held: &Held<'_>,
) -> Option<Refusal<'a>> {
    let label = |key: &str| match key {
        "metadata.name" => Some(node.name()),
        key => node.label(key),
    };
    if !affinity.allows(|_| true, label) {
        return Some(Refusal::Affinity);
    }
    let lacks = |(resource, amount): &&(&str, u64)| {
        let all = if *resource == CHANNEL {
            Some(1)
        } else {
            whole_quantity(&node["status"]["allocatable"][resource])
        };
        held.get(&(node.name(), resource)).unwrap_or(&0) + amount > all.unwrap_or(0)
    };
    needs
        .iter()
        .find(lacks)
        .map(|(resource, _)| Refusal::Lacks(resource))
}
