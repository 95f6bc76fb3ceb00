//! Renders the pod that does one node's work.

use std::time::Duration;

use flow_cluster::{
    GPU_RESOURCES, Images, Node, Part, RUNNER, Script, Target, Task, Volume, VolumeSource, Work,
};
use flow_engine::{Files, Problem};
use flow_kube_client::{Json, Kind, merge_patch};
use serde_json::{Value, json};

use crate::object_labels::literal;
use crate::{ObjectLabels, volume};

pub(super) const CONTAINER: &str = "probe";

const TASK_LABEL: &str = "flow/task";

/// Where a pod sees the host's files. Nothing can be mounted below the pod's own `/proc`.
const MOUNT: &str = "/host";

/// The beginnings of the resources that grant RDMA devices, the likeliest first, each with whether
/// it counts devices. Of the others, one stands for all of a node's NICs.
const RDMA_RESOURCES: [(&str, bool); 7] = [
    ("vpc.amazonaws.com/efa", true),
    ("rdma/", false),
    ("nvidia.com/roce", false),
    ("nvidia.com/mlnxnics", false),
    ("nvidia.com/rdma-vf", true),
    ("nvidia.com/rdma", false),
    ("nvidia.com/hostdev", true),
];

/// The resource that grants a pod the node's RDMA devices, and how many of it to ask for.
pub(crate) fn rdma_resource<'a>(node: &'a Node, target: &Target) -> Option<(&'a str, u32)> {
    let known = |resource: &str| {
        RDMA_RESOURCES
            .iter()
            .enumerate()
            .find(|(_, (start, _))| resource.starts_with(start))
    };
    let (resource, offered) = match &target.rdma_resource {
        Some(resource) => node.devices.get_key_value(resource)?,
        None => {
            node.devices
                .iter()
                .filter_map(|device| Some((known(device.0)?.0, device)))
                .min()?
                .1
        }
    };
    let counts_devices = known(resource).is_some_and(|(_, (_, counts))| *counts);
    Some((resource, if counts_devices { *offered } else { 1 }))
}

/// The pods of one task.
pub(super) struct Pods<'a> {
    marks: ObjectLabels<'a>,
    pub(super) task: &'a Task,
    image: String,
    /// Whether a queue admits them, after which the scheduler must place them.
    pub(super) are_queued: bool,
}

impl<'a> Pods<'a> {
    pub(super) fn new(
        marks: ObjectLabels<'a>,
        task: &'a Task,
        files: &Files,
    ) -> Result<Self, Problem> {
        let image = Images::load(files, marks.target)?.resolve(
            task.image
                .as_deref()
                .filter(|image| !image.is_empty())
                .unwrap_or("probe"),
        );
        Ok(Self {
            marks,
            task,
            image,
            are_queued: false,
        })
    }

    pub(super) fn selector(&self) -> String {
        format!("{},{TASK_LABEL}={}", self.marks.selector(), self.task.name)
    }

    /// The pod, and the longest that its commands can take.
    pub(super) fn render(
        &self,
        index: usize,
        work: &Work<'_>,
        part: Part,
    ) -> Result<(Value, Duration), Problem> {
        let task = self.task;
        let script = Script::of(work, true, |word| match task.host_folder {
            Some(folder) if word.starts_with(folder) => format!("{MOUNT}{word}"),
            _ => word.to_owned(),
        });
        let mut container = json!({
            "name": CONTAINER,
            "image": self.image,
            "command": ["sh", "-c", literal(RUNNER), "flow"],
            "args": script.lines.iter().map(|line| literal(line)).collect::<Value>(),
        });
        for (name, value) in &task.env {
            container["env"].append(json!({"name": name, "value": literal(value)}));
        }
        let mut pod = json!({
            "metadata": {"labels": {TASK_LABEL: task.name}},
            "spec": {"nodeName": work.node.name, "containers": [container]},
        });
        let volume = task.volume.as_ref().map(Volume::source).transpose()?;
        // A claim may be bound only once the scheduler has placed a pod that uses it.
        if self.are_queued || matches!(volume, Some(VolumeSource::Claim(_))) {
            place_through_scheduler(&mut pod, work.node);
        }
        if let Some(queue) = self.marks.target.queue.as_ref().filter(|_| self.are_queued) {
            pod["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = json!(queue);
        }
        self.add_site_settings(&mut pod, part);
        self.add_access(&mut pod["spec"], work)?;
        if let Some(source) = volume {
            add_volume(&mut pod, work, source)?;
        }
        self.marks.pod(&mut pod);
        let name = self.marks.name(format!("{}-{index}", task.name));
        Ok((self.marks.object(&Kind::POD, &name, &pod), script.limit))
    }

    fn add_site_settings(&self, pod: &mut Value, part: Part) {
        let target = self.marks.target;
        let settings = if part == Part::Alone {
            &target.node_pods
        } else {
            &target.pair_pods
        };
        for (key, value) in &settings.annotations {
            pod["metadata"]["annotations"][key] = json!(value);
        }
        let resources = &mut pod["spec"]["containers"][0];
        for (side, amounts) in [
            ("requests", &settings.requests),
            ("limits", &settings.limits),
        ] {
            for (name, amount) in amounts {
                // A device must have a limit, and only a test of RDMA has a use for one.
                match (name.contains('/'), self.task.rdma) {
                    (false, _) => resources["resources"][side][name] = json!(amount),
                    (true, true) => resources["resources"]["limits"][name] = json!(amount),
                    (true, false) => {}
                }
            }
        }
    }

    fn add_access(&self, spec: &mut Value, work: &Work<'_>) -> Result<(), Problem> {
        let (task, enters_host) = (self.task, work.enters_host());
        let container = &mut spec["containers"][0];
        if task.gpus {
            let (resource, count) = self.gpus(work.node)?;
            container["resources"]["limits"][resource] = json!(count.to_string());
        }
        // With no device plugin, the devices and their addresses can only be had from the host.
        let rdma_from_host = task.rdma && !self.grant_rdma(container, work.node)?;
        // SELinux keeps other pods from the host's files.
        let uses_host_files = task.host_folder.is_some()
            || task
                .volume
                .as_ref()
                .is_some_and(|volume| volume.host_folder().is_ok());
        let is_confined = uses_host_files && work.node.service == "openshift";
        if task.privileged || enters_host || rdma_from_host || is_confined {
            container["securityContext"] = json!({"privileged": true, "runAsUser": 0});
        } else if task.rdma {
            container["securityContext"] = json!({"capabilities": {"add": ["IPC_LOCK"]}});
        }
        if let Some(folder) = enters_host.then_some("/").or(task.host_folder) {
            let path = format!("{MOUNT}{}", folder.trim_end_matches('/'));
            container["volumeMounts"] =
                json!([{"name": "host", "mountPath": path, "readOnly": !enters_host}]);
            spec["volumes"] =
                json!([{"name": "host", "hostPath": {"path": folder, "type": "Directory"}}]);
        }
        if task.gpus {
            // Without NVLink, NCCL joins GPUs through shared memory, and outgrows the default 64 MiB.
            spec["containers"][0]["volumeMounts"]
                .append(json!({"name": "shm", "mountPath": "/dev/shm"}));
            spec["volumes"].append(json!({"name": "shm", "emptyDir": {"medium": "Memory"}}));
        }
        if task.host_network || enters_host || rdma_from_host {
            spec["hostNetwork"] = json!(true);
        }
        if enters_host {
            spec["hostPID"] = json!(true);
        }
        Ok(())
    }

    /// A kubelet starts a pod without a resource that its node lacks, so that is checked here.
    fn gpus<'n>(&self, node: &'n Node) -> Result<(&'n str, u32), Problem> {
        let mut resources = GPU_RESOURCES
            .into_iter()
            .filter(|resource| self.marks.target.takes_gpus(resource));
        let found = resources.find_map(|resource| node.devices.get_key_value(resource));
        found
            .map(|(resource, count)| (resource.as_str(), *count))
            .ok_or_else(|| {
                Problem::error(
                    "no_allocatable_gpus",
                    format!("{} offers no GPUs to pods", node.name),
                )
                .with_fix("check the GPU device plugin on this node")
            })
    }

    /// Asks for the node's RDMA resource, and says whether it has one.
    fn grant_rdma(&self, container: &mut Value, node: &Node) -> Result<bool, Problem> {
        let target = self.marks.target;
        let is_nic = |name: &&str| name.contains('/') && !GPU_RESOURCES.contains(name);
        let asked: Vec<&str> = container["resources"]["limits"]
            .entries()
            .map(|(name, _)| name)
            .filter(is_nic)
            .collect();
        if let Some(lacking) = asked
            .iter()
            .copied()
            .chain(target.rdma_resource.as_deref())
            .find(|name| !node.devices.contains_key(*name))
        {
            let problem = Problem::error(
                "no_rdma_resource",
                format!("{} does not offer the resource {lacking}", node.name),
            );
            return Err(problem
                .with_fix("check the resource's name, and the RDMA device plugin on this node"));
        }
        if !asked.is_empty() {
            return Ok(true);
        }
        let found = rdma_resource(node, target);
        if let Some((resource, count)) = found {
            container["resources"]["limits"][resource] = json!(count.to_string());
        }
        Ok(found.is_some())
    }
}

/// Ties a pod to its node as a DaemonSet does, so that it still goes through the scheduler.
fn place_through_scheduler(pod: &mut Value, node: &Node) {
    let by_name = json!({"key": "metadata.name", "operator": "In", "values": [node.name]});
    let terms = json!({"nodeSelectorTerms": [{"matchFields": [by_name]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    merge_patch(
        pod,
        &json!({"spec": {"nodeName": null, "affinity": affinity}}),
    );
}

fn add_volume(pod: &mut Value, work: &Work<'_>, source: VolumeSource<'_>) -> Result<(), Problem> {
    if let VolumeSource::Claim(claim) = source
        && work.enters_host()
    {
        let message = format!(
            "a command that runs on the host cannot see the claim {claim}, which is mounted in its pod"
        );
        return Err(Problem::unsupported("claim_on_host", message)
            .with_fix("leave out `host: true`, or name a folder in `volume.host`"));
    }
    volume::mount(pod, CONTAINER, source);
    let variable = json!({"name": Volume::VARIABLE, "value": literal(source.path())});
    pod["spec"]["containers"][0]["env"].append(variable);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queued_pod_is_tied_to_its_node_without_naming_it() {
        let target = Target {
            queue: Some("gpus".to_owned()),
            ..Target::default()
        };
        let marks = ObjectLabels {
            target: &target,
            namespace: "checks",
            run: "r".to_owned(),
            step: "s".to_owned(),
            anchor_uid: "u".to_owned(),
        };
        let pods = Pods {
            marks,
            task: &Task::new("t"),
            image: "busybox".to_owned(),
            are_queued: true,
        };
        let work = Work {
            node: &Node {
                name: "gpu17".to_owned(),
                ..Node::default()
            },
            commands: Vec::new(),
        };
        let (pod, _) = pods.render(0, &work, Part::Alone).unwrap();
        assert_eq!(pod["spec"].get("nodeName"), None);
        assert!(
            pod["spec"]["affinity"]
                .to_string()
                .contains(r#""values":["gpu17"]"#)
        );
        assert_eq!(
            pod["metadata"]["labels"]["kueue.x-k8s.io/queue-name"],
            "gpus"
        );
    }

    #[test]
    fn the_rdma_resource_is_detected_unless_the_target_names_one() {
        for (offered, named, want) in [
            (
                &[("vpc.amazonaws.com/efa", 32)][..],
                None,
                Some(("vpc.amazonaws.com/efa", 32)),
            ),
            (
                &[("rdma/hca_shared_devices_a", 1000)],
                None,
                Some(("rdma/hca_shared_devices_a", 1)),
            ),
            (
                &[("nvidia.com/roce", 8), ("rdma/ib", 64)],
                None,
                Some(("rdma/ib", 1)),
            ),
            (
                &[("nvidia.com/roce", 8), ("rdma/ib", 64)],
                Some("nvidia.com/roce"),
                Some(("nvidia.com/roce", 1)),
            ),
            (
                &[("nvidia.com/rdma-vf", 16)],
                None,
                Some(("nvidia.com/rdma-vf", 16)),
            ),
            (
                &[("example.com/nic", 4)],
                Some("example.com/nic"),
                Some(("example.com/nic", 1)),
            ),
            (&[("rdma/ib", 1)], Some("example.com/nic"), None),
            (
                &[("nvidia.com/gpu", 8), ("vpc.amazonaws.com/pod-eni", 9)],
                None,
                None,
            ),
        ] {
            let devices = offered
                .iter()
                .map(|(name, count)| ((*name).to_owned(), *count))
                .collect();
            let node = Node {
                devices,
                ..Node::default()
            };
            let target = Target {
                rdma_resource: named.map(str::to_owned),
                ..Target::default()
            };
            assert_eq!(rdma_resource(&node, &target), want, "{offered:?}");
        }
    }
}
