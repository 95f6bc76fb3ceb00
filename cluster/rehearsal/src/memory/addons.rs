//! The add-ons that a described cluster has installed, for `cluster.deps` to find.

use flow_kube_client::Object;
use serde_json::json;

const CRDS: [&str; 5] = [
    "gateways.gateway.networking.k8s.io",
    "httproutes.gateway.networking.k8s.io",
    "inferencepools.inference.networking.k8s.io",
    "leaderworkersets.leaderworkerset.x-k8s.io",
    "certificates.cert-manager.io",
];

/// Each operator's name, namespace and release.
const OPERATORS: [(&str, &str, &str); 4] = [
    ("nvidia-dra-driver-gpu", "nvidia-dra-driver-gpu", "v25.12.0"),
    ("cert-manager", "cert-manager", "v1"),
    ("istiod", "istio-system", "v1"),
    ("lws", "lws-system", "v1"),
];

pub(super) fn crds() -> Vec<Object> {
    let crd = |name| json!({"metadata": {"name": name}, "spec": {"versions": [{"name": "v1", "served": true}]}});
    CRDS.map(|name| crd(name).into()).into()
}

pub(super) fn pods() -> Vec<Object> {
    let pod = |(name, namespace, release): (&str, &str, &str)| {
        json!({
            "metadata": {"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/name": name}},
            "spec": {"nodeName": "control-plane", "containers": [{"name": "main", "image": format!("{name}:{release}")}]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        })
    };
    OPERATORS.map(|operator| pod(operator).into()).into()
}
