//! The rights that a workflow needs, read from its plan: for `flow rbac`, and so that a run finds
//! out before it makes anything. The lab runs every playbook with just these.

use std::collections::{BTreeMap, BTreeSet};

use flow_cluster::Workload;
use flow_engine::PlannedStep;
use flow_kube_client::{Json, Kind};
use serde_json::{Value, json};

use super::domain::{DOMAIN_VERBS, TEMPLATE_VERBS};
use super::session::{ANCHOR_RIGHTS, POD_RIGHTS, Rights};
use crate::steps::assumed_kind;

/// One verb on one kind.
#[derive(Clone, Debug)]
pub(crate) struct Right {
    pub(super) kind: Kind,
    /// With its subresource, as in `get log`.
    pub(super) verb: String,
    pub(super) reach: Reach,
    pub(super) need: Need,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// The run's namespace.
    Own,
    Namespace(String),
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Always,
    /// If this is what will carry the jobs, which depends on whether Trainer is installed.
    With(Workload),
    /// It depends on what the run finds, or the step can do without. The step itself will ask.
    Perhaps,
}

/// The verbs on each resource, by API group and resource.
type Rules<'a> = BTreeMap<(&'a str, String), BTreeSet<&'a str>>;

/// Collects the rights of one step.
struct Wanted<'a> {
    rights: &'a mut Vec<Right>,
    /// Whether the step runs whatever the steps before it find.
    is_certain: bool,
}

pub(crate) fn of_plan(plan: &[PlannedStep]) -> Vec<Right> {
    let mut rights = Vec::new();
    let conditional: Vec<&PlannedStep> = plan
        .iter()
        .filter(|step| step.keys.contains_key("when") || step.keys.contains_key("requires"))
        .collect();
    for step in plan.iter().filter(|step| step.ends.is_none()) {
        let is_certain = !conditional.iter().any(|outer| step.is_within(outer));
        Wanted {
            rights: &mut rights,
            is_certain,
        }
        .step(step);
    }
    rights
}

impl Wanted<'_> {
    fn add(&mut self, rights: &[Rights<'_>], reach: &Reach, need: Need) {
        for (kind, verbs) in rights {
            let reach = if kind.namespaced {
                reach
            } else {
                &Reach::Cluster
            };
            let need = if self.is_certain { need } else { Need::Perhaps };
            self.rights.extend(verbs.iter().map(|verb| Right {
                kind: (*kind).clone(),
                verb: (*verb).to_owned(),
                reach: reach.clone(),
                need,
            }));
        }
    }

    fn own(&mut self, rights: &[Rights<'_>], need: Need) {
        self.add(&ANCHOR_RIGHTS, &Reach::Own, need);
        self.add(rights, &Reach::Own, need);
    }

    fn everywhere(&mut self, rights: &[Rights<'_>], need: Need) {
        self.add(rights, &Reach::Cluster, need);
    }

    fn step(&mut self, step: &PlannedStep) {
        let with = step.with();
        match step.uses.as_deref().unwrap_or_default() {
            "cluster.nodes" => {
                self.everywhere(&[(&Kind::NODE, &["list"])], Need::Always);
                self.everywhere(&[(&Kind::POD, &["list"])], Need::Perhaps);
            }
            "cluster.deps" => {
                self.own(&POD_RIGHTS, Need::Perhaps);
                for kind in [Kind::NODE, Kind::POD, Kind::GKE_NETWORK] {
                    self.everywhere(&[(&kind, &["list"])], Need::Perhaps);
                }
                self.everywhere(&[(&Kind::CRD, &["get"])], Need::Perhaps);
            }
            "cluster.cordon" | "cluster.uncordon" => {
                self.everywhere(&[(&Kind::NODE, &["get", "list", "patch"])], Need::Always);
                if with.get("drain").is_some_and(|drain| *drain != false) {
                    self.everywhere(&[(&Kind::POD, &["list", "create eviction"])], Need::Always);
                }
            }
            "k8s.compute_domain" => self.domain(Need::Always),
            "k8s.apply" => self.applied(step),
            "k8s.trainjob" => self.launch(step, Some(Workload::TrainJob)),
            _ if launches_nccl(step) => match launch_settings(step)["workload"].text() {
                "trainjob" => self.launch(step, Some(Workload::TrainJob)),
                "job" => self.launch(step, Some(Workload::Job)),
                _ => self.launch(step, None),
            },
            _ if runs_tasks(step) => self.own(&POD_RIGHTS, Need::Always),
            _ => {}
        }
    }

    fn domain(&mut self, need: Need) {
        self.own(
            &[
                (&Kind::COMPUTE_DOMAIN, DOMAIN_VERBS),
                (&Kind::CLAIM_TEMPLATE, TEMPLATE_VERBS),
            ],
            need,
        );
    }

    fn launch(&mut self, step: &PlannedStep, chosen: Option<Workload>) {
        for workload in chosen.map_or(vec![Workload::TrainJob, Workload::Job], |chosen| {
            vec![chosen]
        }) {
            self.own(
                &crate::mpi::rights(workload),
                chosen.map_or(Need::With(workload), |_| Need::Always),
            );
        }
        // Without these a job still runs under Kueue, and says less about why it waits.
        self.own(&[(&Kind::WORKLOAD, &["list", "watch"])], Need::Perhaps);
        self.everywhere(&[(&Kind::RESOURCE_FLAVOR, &["list"])], Need::Perhaps);
        if chosen != Some(Workload::Job) {
            // OpenShift asks this of whoever makes the runtime its TrainJob's blocking owner.
            self.own(
                &[(&Kind::TRAINING_RUNTIME, &["update finalizers"])],
                Need::Perhaps,
            );
        }
        let variant = launch_settings(step)["variant"].text();
        if step.uses.as_deref() != Some("k8s.trainjob")
            && (variant == "nvls" || variant.contains("${{"))
        {
            self.domain(Need::Perhaps);
        }
        let joins_networks = |manifest: &Value| {
            manifest
                .to_string()
                .contains("networking.gke.io/interfaces")
        };
        if step.manifests.is_empty() || step.manifests.iter().any(joins_networks) {
            self.everywhere(&[(&Kind::GKE_NETWORK, &["list"])], Need::Perhaps);
        }
    }

    /// Without a server, the names of these kinds are only a good guess.
    fn applied(&mut self, step: &PlannedStep) {
        self.own(&[], Need::Always);
        let verbs: &[&str] = if step.with()["wait"].is_null() {
            &["create", "get", "delete"]
        } else {
            &["create", "get", "delete", "list", "watch"]
        };
        // The first manifest is the anchor's, in the run's namespace. What only a run can render
        // still has its kind in plain text.
        let home = step
            .manifests
            .first()
            .map(|anchor| &anchor["metadata"]["namespace"]);
        let written = step.with()["manifest"].as_array().map_or(
            std::slice::from_ref(&step.with()["manifest"]),
            Vec::as_slice,
        );
        for object in step
            .manifests
            .get(1..)
            .unwrap_or(written)
            .iter()
            .filter(|object| object["kind"].is_string())
        {
            let namespace = Some(&object["metadata"]["namespace"])
                .filter(|own| Some(*own) != home)
                .and_then(Value::as_str);
            let reach = namespace.map_or(Reach::Own, |name| Reach::Namespace(name.to_owned()));
            self.add(&[(&assumed_kind(object), verbs)], &reach, Need::Perhaps);
            if object["kind"] == "StatefulSet"
                && !object["spec"]["volumeClaimTemplates"].items().is_empty()
            {
                let claims = Kind::local("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
                self.add(&[(&claims, &["list", "delete"])], &reach, Need::Perhaps);
            }
        }
    }
}

/// Whether the step starts nccl-tests from a runtime.
pub(crate) fn launches_nccl(step: &PlannedStep) -> bool {
    runs_tasks(step)
        && step
            .uses
            .as_deref()
            .is_some_and(|uses| uses.starts_with("nccl.") || uses == "k8s.trainjob")
}

/// How a step starts nccl-tests. `nccl.split` keeps these keys under `run`.
pub(crate) fn launch_settings(step: &PlannedStep) -> &Value {
    step.with().get("run").unwrap_or(step.with())
}

/// A step that is given nodes to work on runs pods there.
pub(crate) fn runs_tasks(step: &PlannedStep) -> bool {
    let on_nodes = [
        "cluster.run",
        "k8s.trainjob",
        "gpu.",
        "rdma.",
        "fabric.",
        "nccl.",
    ];
    step.uses.as_deref().is_some_and(|uses| {
        // Without an inventory of NICs, switches are found by the nodes' labels alone.
        let only_reads_labels = uses == "fabric.switches" && step.with().get("inventory").is_none();
        !["nccl.verify", "fabric.roster"].contains(&uses)
            && !only_reads_labels
            && on_nodes.iter().any(|start| uses.starts_with(start))
            && !step.calls_a_workflow()
    })
}

/// Roles that grant `rights` to runs in `namespace` and, for an `account`, its bindings.
pub(crate) fn manifests(
    rights: &[Right],
    name: &str,
    namespace: &str,
    account: Option<&str>,
) -> Vec<Value> {
    const RBAC: &str = "rbac.authorization.k8s.io";
    // By namespace; `None` is the whole cluster.
    let mut roles: BTreeMap<Option<&str>, Rules<'_>> = BTreeMap::new();
    for right in rights {
        let (verb, subresource) = right.verb.split_once(' ').unwrap_or((&right.verb, ""));
        let resource = format!("{}/{subresource}", right.kind.plural)
            .trim_end_matches('/')
            .to_owned();
        let place = match &right.reach {
            Reach::Own => Some(namespace),
            Reach::Namespace(other) => Some(other.as_str()),
            Reach::Cluster => None,
        };
        roles
            .entry(place)
            .or_default()
            .entry((right.kind.group(), resource))
            .or_default()
            .insert(verb);
    }
    let mut objects = Vec::from_iter(account.map(|account| json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": namespace}})));
    for (place, mut rules) in roles.into_iter().rev() {
        if rules.contains_key(&("batch", "jobs".to_owned())) {
            // OpenShift asks this of whoever makes the anchor an object's blocking owner.
            rules
                .entry(("batch", "jobs/finalizers".to_owned()))
                .or_default()
                .insert("update");
        }
        let rules: Vec<Value> = rules.into_iter().map(|((group, resource), verbs)| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})).collect();
        // Two namespaces' runs must not share the name of what belongs to the whole cluster.
        let (kind, metadata) = match place {
            Some(place) => ("Role", json!({"name": name, "namespace": place})),
            None => (
                "ClusterRole",
                json!({"name": format!("{name}-{namespace}")}),
            ),
        };
        objects.push(json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata, "rules": rules}));
        objects.extend(account.map(|account| {
            json!({
                "apiVersion": format!("{RBAC}/v1"),
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": metadata["name"]},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
            })
        }));
    }
    objects
}
