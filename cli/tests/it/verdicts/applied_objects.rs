//! What `k8s.apply` takes, shows and leaves behind, and the pods of `cluster.run`.

use std::io::Read;

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const REHEARSE: [&str; 6] = ["run", "w.yaml", "--rehearse", "h100-pair", "-o", "json"];

fn applying(file: &str) -> Sandbox {
    let sandbox =
        Sandbox::with_workflow("\nsteps:\n  apply: {uses: k8s.apply, with: {file: m.yaml}}\n");
    sandbox.write("m.yaml", file);
    sandbox
}

/// The manifests of the last step, without the anchor.
fn planned(sandbox: &Sandbox) -> Vec<Value> {
    let plan = ["plan", "w.yaml", "--rehearse", "h100-pair", "-o", "json"];
    let plan = sandbox.flow(&plan).exited(0).json();
    let step = plan["steps"].as_array().unwrap().last().unwrap();
    step["manifests"].as_array().unwrap()[1..].to_vec()
}

#[test]
fn a_file_is_read_as_kubectl_reads_it() {
    let objects = planned(&applying(
        "\
apiVersion: v1
kind: Pod
metadata: {name: saved, namespace: '', resourceVersion: '812'}
spec:
  hostNetwork: yes
  containers:
  - command: [
    sleep, infinity
    ]
  volumes: [{configMap: {defaultMode: 0440}}]
...
---
apiVersion: v1
kind: ConfigMapList
items: [{metadata: {name: listed}}]
",
    ));
    let spec = json!({
        "hostNetwork": true,
        "containers": [{"command": ["sleep", "infinity"]}],
        "volumes": [{"configMap": {"defaultMode": 0o440}}],
    });
    assert_eq!(objects[0]["spec"], spec);
    assert_eq!(objects[0]["metadata"]["namespace"], "default");
    assert_eq!(objects[0]["metadata"].get("resourceVersion"), None);
    assert_eq!(objects[1]["kind"], "ConfigMap");
}

#[test]
fn no_spelling_of_a_secret_is_shown_or_stored() {
    // The password in base64, and an earlier one that only a tool's annotation still holds.
    const TRACES: [&str; 3] = ["hunter2", "aHVudGVyMg", "swordfish"];
    let annotations = "annotations: {kapp.k14s.io/original: 'password: swordfish'}";
    for manifest in [
        format!("{{apiVersion: v1, kind: Secret, metadata: {{{annotations}}}, data: {{p: aHVudGVyMg==}}}}"),
        "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Secret, stringData: {p: hunter2}}]}".to_owned(),
        "{apiVersion: v1, kind: SecretList, items: [{stringData: {p: hunter2}}]}".to_owned(),
        "{apiVersion: example.com/v1, kind: Bundle, objects: [{kind: Secret, stringData: {p: hunter2}}]}".to_owned(),
    ] {
        let from_file = applying(&format!(
            "{manifest}\n---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{annotations: {{copy: aHVudGVyMg==}}}}}}"
        ));
        let inline = Sandbox::with_workflow(&format!(
            "\nsteps:\n  apply: {{uses: k8s.apply, with: {{manifest: {manifest}}}}}\n"
        ));
        for sandbox in [from_file, inline] {
            let mut shown = String::new();
            for arguments in [
                &["plan", "w.yaml"][..],
                &["plan", "w.yaml", "-o", "json"],
                &REHEARSE,
                &["show", "last", "--bundle", "b.tgz"],
            ] {
                let ran = sandbox.flow(arguments).exited(0);
                shown.extend([ran.stdout, ran.stderr]);
            }
            let bundle = std::fs::File::open(sandbox.path("b.tgz")).unwrap();
            flate2::read::GzDecoder::new(bundle).read_to_string(&mut shown).unwrap();
            shown += &std::fs::read_to_string(sandbox.run_folder().join("journal.jsonl")).unwrap();
            for trace in TRACES {
                assert!(!shown.contains(trace), "{trace} of {manifest}");
            }
        }
    }
}

fn stateful_set(when_deleted: &str) -> Sandbox {
    let spec = json!({
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
    });
    let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec});
    applying(&set.to_string())
}

#[test]
fn a_stateful_sets_own_claims_are_tied_to_the_anchor_and_no_others() {
    let spec = &planned(&stateful_set("Delete"))[0]["spec"];
    let claim = &spec["volumeClaimTemplates"][0]["metadata"];
    assert_eq!(claim["ownerReferences"][0]["name"], "flow-plan");
    assert_eq!(spec["persistentVolumeClaimRetentionPolicy"], json!({}));
}

#[test]
fn claims_that_stay_are_reported() {
    let operated = "{apiVersion: example.com/v1, kind: Store, metadata: {name: db}, spec: {storage: {volumeClaimTemplate: {}}}}";
    for (sandbox, kind) in [
        (stateful_set("Retain"), "StatefulSet"),
        (applying(operated), "Store"),
    ] {
        let step = sandbox.flow(&REHEARSE).exited(0).step("apply");
        let said = format!("will not remove the volume claims of {kind} db");
        assert!(step["message"].as_str().unwrap().contains(&said), "{step}");
        assert!(
            !step["outputs"]["objects"][0]["spec"]
                .to_string()
                .contains("flow/run")
        );
    }
}

#[test]
fn an_object_with_a_time_to_live_may_go_before_its_group_ends() {
    let sandbox = Sandbox::with_workflow(
        "
steps:
  apply:
    uses: k8s.apply
    with:
      manifest:
        apiVersion: batch/v1
        kind: Job
        spec: {parallelism: 0, activeDeadlineSeconds: 1, ttlSecondsAfterFinished: 0}
  nodes: {needs: apply, uses: cluster.nodes}
  later: {uses: cluster.run, with: {nodes: '${{ steps.nodes.outputs.selected }}', argv: [sleep, 60]}}
",
    );
    sandbox.flow(&REHEARSE).exited(0);
}

#[test]
fn a_pod_with_gpus_has_room_for_nccls_shared_memory() {
    let sandbox = Sandbox::with_workflow(
        "
steps:
  nodes: {uses: cluster.nodes}
  check: {uses: cluster.run, with: {nodes: '${{ steps.nodes.outputs.selected }}', gpus: true, host: true, argv: [nvidia-smi]}}
",
    );
    let pod = &planned(&sandbox)[0]["spec"];
    assert_eq!(
        pod["volumes"][1],
        json!({"name": "shm", "emptyDir": {"medium": "Memory"}})
    );
    assert_eq!(
        pod["containers"][0]["volumeMounts"][1]["mountPath"],
        "/dev/shm"
    );
}

#[test]
fn an_applied_trainjob_is_owned_by_its_applied_runtime() {
    let sandbox = applying(
        "\
{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainingRuntime, metadata: {name: mine}}
---
{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, spec: {suspend: true, runtimeRef: {kind: TrainingRuntime, name: mine}}}
",
    );
    let objects = &sandbox.flow(&REHEARSE).exited(0).step("apply")["outputs"]["objects"];
    let owners = objects[1]["metadata"]["ownerReferences"]
        .as_array()
        .unwrap();
    assert_eq!(
        (
            owners.len(),
            &owners[0]["uid"],
            &owners[0]["blockOwnerDeletion"]
        ),
        (1, &objects[0]["metadata"]["uid"], &json!(true))
    );
}

#[test]
fn a_default_queue_admits_the_anchor_even_while_its_quota_is_taken() {
    let sandbox = applying("{apiVersion: v1, kind: ConfigMap}");
    sandbox.write(
        "c.yaml",
        "\
cluster: 1
nodes: [{name: n, count: 2, type: p5.48xlarge}]
kueue: {queues: [default], flavors: [{name: plain, quota: {cpu: 1}}], busy_for: 1h}
",
    );
    sandbox
        .flow(&["run", "w.yaml", "--rehearse", "c.yaml"])
        .exited(0)
        .says("queue to admit the run's anchor");
}
