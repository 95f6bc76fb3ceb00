//! The API server's refusals, by name and with their fixes.

use flow_engine::Problem;
use flow_kube_client::ApiError;

/// Explains why we failed to do `action`, such as "list nodes".
pub fn failed_to(action: impl Into<String>) -> impl Fn(ApiError) -> Problem {
    let action = action.into();
    move |error| {
        let message = format!("cannot {action}: {error}");
        if let Some(problem) = refused_by_policy(&message) {
            return problem;
        }
        let (reason, fix) = match error.code {
            None => (
                "cluster_unreachable",
                "check the network, and that `kubectl get nodes` works",
            ),
            Some(401) => (
                "unauthorized",
                "log in again: the kubeconfig's credentials were not accepted",
            ),
            Some(403) if message.contains("being terminated") => {
                ("no_namespace", "choose another namespace with -n")
            }
            Some(403) if message.contains("admission webhook") => (
                "forbidden",
                "more rights will not help: follow the message of this admission webhook",
            ),
            Some(403) => (
                "forbidden",
                "ask for the rights that docs/reference/kubernetes.md lists",
            ),
            Some(404) if error.message.starts_with("namespaces ") => (
                "no_namespace",
                "create it with `kubectl create namespace NAME`, and label it pod-security.kubernetes.io/enforce=privileged",
            ),
            Some(400 | 422) => ("invalid_manifest", "`flow plan` prints the manifest"),
            _ => ("api_error", "check the API server's health, then run again"),
        };
        Problem::error(reason, message).with_fix(fix)
    }
}

/// Recognises an admission policy or a dead webhook, which speak in a refusal or in a Job's events.
pub(super) fn refused_by_policy(message: &str) -> Option<Problem> {
    if message.contains("failed calling webhook") {
        return Some(Problem::error("webhook_unavailable", message).with_fix(webhook_fix(message)));
    }
    let (reason, lead, fix) = if message.contains("violates PodSecurity") {
        (
            "pod_security",
            "Pod Security refuses the pods",
            "use a namespace (-n) that is labelled pod-security.kubernetes.io/enforce=privileged; `flow` never relabels one",
        )
    } else if message.contains("security context constraint") {
        (
            "pod_security",
            "OpenShift refuses the pods",
            "bind the ClusterRole system:openshift:scc:privileged to the pods' service account",
        )
    } else if message.contains("exceeded quota") || message.contains("failed quota") {
        (
            "quota_exceeded",
            "a quota refuses the pods",
            "raise the namespace's ResourceQuota, or use --max-nodes",
        )
    } else {
        return None;
    };
    Some(Problem::error(reason, format!("{lead}: {message}")).with_fix(fix))
}

/// The API server names the address that it called: `https://SERVICE.NAMESPACE.svc:443/...`.
fn webhook_fix(message: &str) -> String {
    let host = (message.split_once("https://")).and_then(|(_, url)| url.split_once(".svc"));
    match host.and_then(|(host, _)| host.split_once('.')) {
        Some((service, namespace)) => format!(
            "check that the controller behind the Service {service} is running: `kubectl get pods -n {namespace}`"
        ),
        None => "check that the controller behind this webhook is running".to_owned(),
    }
}
