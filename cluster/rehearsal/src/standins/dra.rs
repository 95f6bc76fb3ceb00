//! NVIDIA's DRA driver: gives each ComputeDomain its claim templates and the DaemonSet of its IMEX daemons.

use flow_kube_client::{Address, Api, ApiError, Deletion, Json, Kind, Mirror, Object};
use serde_json::{Value, json};

use crate::control::{Controller, ensure};

/// The namespace in which the stand-in for the DRA driver makes its DaemonSets.
pub const DRIVER_NAMESPACE: &str = "nvidia-dra";

/// The driver's finalizer, and the label that holds a domain's uid.
const DOMAIN: &str = "resource.nvidia.com/computeDomain";

const DAEMON_SET: Kind = Kind::local("apps/v1", "DaemonSet", "daemonsets");

pub(super) struct Driver;

impl Controller for Driver {
    const KINDS: &'static [Kind] = &[Kind::COMPUTE_DOMAIN, Kind::CLAIM_TEMPLATE];

    async fn reconcile(&mut self, api: &Api, seen: &[Mirror]) -> Result<(), ApiError> {
        let finalizers = |list: &[&str]| json!({"metadata": {"finalizers": list}});
        for domain in seen[0].objects() {
            let address = Kind::COMPUTE_DOMAIN.of(domain);
            if domain.is_terminating() {
                // These have no owner, so only the driver removes them.
                for (part, _) in parts(domain) {
                    if api.get(&part).await?.is_some() {
                        api.patch(&part, &finalizers(&[])).await?;
                        api.delete(&part, Deletion::default()).await?;
                    }
                }
                api.patch(&address, &finalizers(&[])).await?;
            } else if domain["metadata"]["finalizers"].items().is_empty() {
                api.patch(&address, &finalizers(&[DOMAIN])).await?;
            } else if seen[1].get(channel_template(domain)).is_none() {
                for (part, object) in parts(domain) {
                    ensure(api, &part.kind, &object).await?;
                }
                // With `numNodes: 0` a domain is ready before any daemon runs.
                api.patch_status(&address, json!({"status": "Ready"}))
                    .await?;
            }
        }
        Ok(())
    }
}

fn channel_template(domain: &Object) -> &str {
    domain["spec"]["channel"]["resourceClaimTemplate"]["name"].text()
}

/// What the driver makes for a domain. The DaemonSet selects nodes by a label that the driver's
/// kubelet plugin would set, and so has no pods here.
fn parts(domain: &Object) -> [(Address, Value); 3] {
    let uid = domain.uid();
    let daemon = format!("computedomain-daemon-{uid}");
    let part = |at: Address, spec: Value| {
        let metadata = json!({"name": at.name, "namespace": at.namespace, "finalizers": [DOMAIN], "labels": {DOMAIN: uid}});
        let object = json!({"apiVersion": at.kind.api_version, "kind": at.kind.name, "metadata": metadata, "spec": spec});
        (at, object)
    };
    let claim = |request: &str, class: &str, config: &str| {
        let parameters =
            json!({"apiVersion": "resource.nvidia.com/v1beta1", "kind": config, "domainID": uid});
        json!({"spec": {"devices": {
            "requests": [{"name": request, "exactly": {"deviceClassName": format!("compute-domain-{class}.nvidia.com")}}],
            "config": [{"requests": [request], "opaque": {"driver": "compute-domain.nvidia.com", "parameters": parameters}}],
        }}})
    };
    let pod = json!({"metadata": {"labels": {DOMAIN: uid}}, "spec": {
        "nodeSelector": {DOMAIN: uid},
        "containers": [{"name": "compute-domain-daemon", "image": "dra-driver"}],
        "resourceClaims": [{"name": "compute-domain-daemon", "resourceClaimTemplateName": daemon}],
    }});
    [
        part(
            Kind::CLAIM_TEMPLATE.at(DRIVER_NAMESPACE, &daemon),
            claim("daemon", "daemon", "ComputeDomainDaemonConfig"),
        ),
        part(
            DAEMON_SET.at(DRIVER_NAMESPACE, &daemon),
            json!({"selector": {"matchLabels": {DOMAIN: uid}}, "template": pod}),
        ),
        part(
            Kind::CLAIM_TEMPLATE.at(domain.namespace(), channel_template(domain)),
            claim("channel", "default-channel", "ComputeDomainChannelConfig"),
        ),
    ]
}
