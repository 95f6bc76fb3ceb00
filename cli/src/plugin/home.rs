//! The plugin's namespace, and what it keeps there between runs.

use std::time::Duration;

use flow_cluster::{Site, Target, failed_to};
use flow_engine::text::some_of;
use flow_engine::{Diagnostic, Exit, Problem};
use flow_kube_client::{Address, Api, Backoff, Deletion, Json, Kind, Object, merge_patch};
use serde_json::{Value, json};

use super::config::Settings;
use super::store::FAILURES;
use crate::failure::Failure;
use crate::global::{Global, say};

pub(super) const NAMESPACE: &str = "rhaii-validation";
pub(super) const ACCOUNT: &str = "rhaii-validator";
const CONFIG: &str = "rhaii-validate-config";

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const RUN_LABEL: &str = "flow/run";

const NAMESPACES: Kind = Kind::global("v1", "Namespace", "namespaces");
const ACCOUNTS: Kind = Kind::local("v1", "ServiceAccount", "serviceaccounts");
const BINDINGS: Kind = Kind::local(
    "rbac.authorization.k8s.io/v1",
    "RoleBinding",
    "rolebindings",
);

pub(super) struct Home<'a> {
    pub(super) api: &'a Api,
    pub(super) namespace: &'a str,
    target: &'a Target,
}

impl<'a> Home<'a> {
    /// `None` on Slurm, and in a rehearsal: simulated results are never stored.
    pub(super) async fn of(site: &'a Site) -> Result<Option<Self>, Problem> {
        let target = site.target();
        let namespace = target.namespace.as_deref().unwrap_or(NAMESPACE);
        Ok(site.api().await?.map(|api| Self {
            api,
            namespace,
            target,
        }))
    }

    pub(super) async fn get(&self, kind: &Kind, name: &str) -> Result<Option<Object>, Problem> {
        let address = kind.at(self.namespace, name);
        self.api
            .get(&address)
            .await
            .map_err(failed_to(format!("read {address}")))
    }

    pub(super) async fn settings(&self) -> Result<Option<Settings>, Failure> {
        let map = self.get(&Kind::CONFIG_MAP, CONFIG).await?;
        let name = format!("{CONFIG}/platform.yaml");
        Ok(map
            .map(|map| Settings::stored(&name, map["data"]["platform.yaml"].text()))
            .transpose()?)
    }

    /// An object with the plugin's labels, and the keys of `body`.
    pub(super) fn object(address: &Address, body: &Value) -> Value {
        let labels = json!({"app": ACCOUNT, MANAGED_BY: "flow"});
        let mut object = json!({"apiVersion": address.kind.api_version, "kind": address.kind.name, "metadata": {"name": address.name, "labels": labels}});
        merge_patch(&mut object, body);
        object
    }

    /// Makes what the pods need, and leaves what exists as it is.
    pub(super) async fn prepare(&self, service: &str) -> Result<(), Failure> {
        let privileged =
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}});
        self.ensure(&NAMESPACES, self.namespace, &privileged)
            .await?;
        if let Some(name) = &self.target.pull_secret {
            let secret = self.get(&Kind::SECRET, name).await?;
            if secret.is_none_or(|secret| secret["type"] != "kubernetes.io/dockerconfigjson") {
                let message = format!(
                    "the namespace {} has no Secret `{name}` of type kubernetes.io/dockerconfigjson",
                    self.namespace
                );
                return Err(Diagnostic::new(message)
                    .with_hint("make it with `kubectl create secret docker-registry`")
                    .into());
            }
        }
        if self.target.service_account.as_deref() != Some(ACCOUNT) {
            return Ok(());
        }
        // The pods call no API, so the account has no role but OpenShift's SCC.
        self.ensure(&ACCOUNTS, ACCOUNT, &json!({})).await?;
        if service == "openshift" {
            let binding = json!({
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "system:openshift:scc:privileged"},
                "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": self.namespace}],
            });
            self.ensure(&BINDINGS, &self.binding(), &binding).await?;
        }
        Ok(())
    }

    fn binding(&self) -> String {
        format!("{ACCOUNT}-scc-{}", self.namespace)
    }

    async fn ensure(&self, kind: &Kind, name: &str, body: &Value) -> Result<(), Problem> {
        let address = kind.at(self.namespace, name);
        match self.api.get(&address).await {
            Ok(None) => {}
            // Someone else may have made it for a user who cannot look. If not, the first pod says so.
            Err(error) if error.is(403) => return Ok(()),
            found => {
                return found
                    .map(drop)
                    .map_err(failed_to(format!("read {address}")));
            }
        }
        match self
            .api
            .create(&address, &Self::object(&address, body))
            .await
        {
            Ok(_) => say(&format!("created {address}")),
            Err(error) if error.is(409) => {}
            Err(error) => return Err(failed_to(format!("create {address}"))(error)),
        }
        Ok(())
    }

    async fn list(&self, kind: &Kind, labels: String) -> Result<Vec<Object>, Problem> {
        self.api
            .list(&kind.within(self.namespace).labelled(labels))
            .await
            .map_err(failed_to(format!("list {}", kind.resource())))
    }

    pub(super) async fn show_logs(&self, run: &str) {
        for pod in self
            .list(&Kind::POD, format!("{RUN_LABEL}={run}"))
            .await
            .unwrap_or_default()
        {
            say(&format!(
                "kubectl logs -n {} {}  # on {}",
                self.namespace,
                pod.name(),
                pod.node()
            ));
        }
    }

    pub(super) async fn delete(&self, kind: &Kind, object: &Object) -> Result<String, Problem> {
        let (address, how) = (
            kind.of(object),
            Deletion {
                uid: Some(object.uid()),
                ..Deletion::default()
            },
        );
        self.api
            .delete(&address, how)
            .await
            .map_err(failed_to(format!("delete {address}")))?;
        Ok(address.to_string())
    }

    /// The pods of a run that are still there once they have had time to stop.
    async fn remaining_pods(&self, run: &str) -> Result<Vec<Object>, Problem> {
        let mut backoff = Backoff::new(Duration::from_secs(100));
        loop {
            let pods = self.list(&Kind::POD, format!("{RUN_LABEL}={run}")).await?;
            if pods.is_empty() || !backoff.wait().await {
                return Ok(pods);
            }
        }
    }
}

/// Removes what runs that have ended kept or left behind, and never what a live one uses.
pub(super) async fn clean(site: &Site, global: &Global) -> Result<Exit, Failure> {
    let home = Home::of(site).await?.ok_or_else(|| {
        Diagnostic::new("this command cleans a real Kubernetes cluster")
            .with_hint("use `flow clean`")
    })?;
    let store = global.store()?;
    let (mut removed, mut live, mut stuck) = (Vec::new(), Vec::new(), Vec::new());
    // A run's anchor owns all that the run made.
    for anchor in home
        .list(&Kind::JOB, format!("{MANAGED_BY}=flow,!flow/step"))
        .await?
    {
        let run = anchor.label(RUN_LABEL).unwrap_or_default();
        if store
            .find(run)
            .map_or_else(|_| !is_kept(&anchor), |folder| folder.is_live())
        {
            live.push(run.to_owned());
        } else {
            removed.push(home.delete(&Kind::JOB, &anchor).await?);
            stuck.extend(
                home.remaining_pods(run)
                    .await?
                    .iter()
                    .map(|pod| pod.name().to_owned()),
            );
        }
    }
    let access = [(ACCOUNTS, ACCOUNT.to_owned()), (BINDINGS, home.binding())]
        .into_iter()
        .filter(|_| live.is_empty());
    for (kind, name) in access.chain([(Kind::CONFIG_MAP, FAILURES.to_owned())]) {
        let is_ours =
            |object: &Object| kind == Kind::CONFIG_MAP || object.label(MANAGED_BY) == Some("flow");
        if let Some(object) = home.get(&kind, &name).await?.filter(is_ours) {
            removed.push(home.delete(&kind, &object).await?);
        }
    }
    global.emit(
        &json!({"removed": removed, "live": live, "leftovers": stuck}),
        || {
            let mut lines: Vec<String> = removed
                .iter()
                .map(|what| format!("removed {what}\n"))
                .collect();
            lines.extend(lines.is_empty().then(|| "nothing to remove\n".to_owned()));
            lines.extend((!stuck.is_empty()).then(|| {
                format!(
                    "pods are still there: {}; check their nodes\n",
                    some_of(&stuck, 4)
                )
            }));
            lines.extend((!live.is_empty()).then(|| {
                format!(
                    "left alone, as they may still be going: {}\n",
                    live.join(", ")
                )
            }));
            lines.concat()
        },
    )?;
    Ok(if stuck.is_empty() {
        Exit::Success
    } else {
        Exit::Leaked
    })
}

/// Whether another machine's run has ended and kept its pods. A live run's lease is minutes long.
fn is_kept(anchor: &Object) -> bool {
    const HOUR: i64 = 3600;
    let began = anchor["status"]["startTime"]
        .text()
        .parse::<jiff::Timestamp>()
        .ok();
    let lease = began.zip(anchor["spec"]["activeDeadlineSeconds"].as_i64());
    lease.is_some_and(|(began, seconds)| {
        seconds >= 24 * HOUR
            && began.as_second() + seconds > jiff::Timestamp::now().as_second() + HOUR
    })
}
