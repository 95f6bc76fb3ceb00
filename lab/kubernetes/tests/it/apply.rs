//! `k8s.apply`.

use flow_lab_kubernetes::{Lab, Ran, Running, eventually};

use crate::H100_PAIR;

fn apply(lab: &Lab, with: &str) -> Ran {
    lab.write(
        "w.yaml",
        &format!("flow: 1\nsteps:\n  apply:\n    uses: k8s.apply\n    with: {with}\n"),
    );
    lab.start(&["w.yaml"]).finish()
}

const JOB: &str = "\
apiVersion: v1
kind: Secret
metadata: {name: token}
stringData: {token: hunter2}
---
apiVersion: batch/v1
kind: Job
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, command: [sleep, SECONDS]}]
";

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn objects_are_created_awaited_and_removed() {
    let lab = Lab::new(H100_PAIR);
    lab.write("job.yaml", &JOB.replace("SECONDS", "'1'"));
    let ran = apply(
        &lab,
        "{file: job.yaml, wait: {kind: Job, condition: Complete}}",
    );
    let objects = &ran.exited(0).step("apply")["outputs"]["objects"];
    assert_eq!(objects[1]["status"]["succeeded"], 1);
    assert!(
        objects[0]["data"].is_null(),
        "a Secret's contents must not reach the report"
    );
    assert_eq!(lab.contents(), [""; 0]);

    lab.write("job.yaml", &JOB.replace("SECONDS", "infinity"));
    apply(
        &lab,
        "{file: job.yaml, wait: {kind: Job, condition: Complete, timeout: 2s}}",
    )
    .exited(4)
    .because("apply", "timeout", "Complete");
    assert_eq!(lab.contents(), [""; 0]);
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn someone_elses_object_is_neither_changed_nor_removed() {
    let lab = Lab::new(H100_PAIR);
    lab.kubectl(&["create", "configmap", "theirs", "--from-literal=a=b"]);
    apply(
        &lab,
        "{manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}}}",
    )
    .exited(4)
    .because("apply", "already_exists", "theirs");
    assert_eq!(lab.contents(), ["configmap/theirs"]);
    assert_eq!(lab.objects("configmaps").last().unwrap()["data"]["a"], "b");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn mistakes_are_named() {
    let lab = Lab::new(H100_PAIR);
    apply(
        &lab,
        "{manifest: {apiVersion: v1, kind: ConfigMap, dta: {}}}",
    )
    .exited(4)
    .because("apply", "invalid_manifest", "unknown field \"dta\"");
    apply(
        &lab,
        "{manifest: {apiVersion: example.com/v1, kind: Widget}}",
    )
    .exited(3)
    .because("apply", "missing_crd", "Widget");
    assert_eq!(lab.contents(), [""; 0]);
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_cluster_wide_object_needs_consent_and_is_removed_too() {
    let lab = Lab::new(H100_PAIR);
    let manifest = "manifest: {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: applied}, value: 7}";
    apply(&lab, &format!("{{{manifest}}}")).exited(3).because(
        "apply",
        "outside_anchor",
        "cluster-wide",
    );
    assert_eq!(
        apply(&lab, &format!("{{{manifest}, unanchored: true}}"))
            .exited(0)
            .step("apply")["outputs"]["objects"][0]["value"],
        7
    );
    assert!(
        !lab.kubectl(&["get", "priorityclasses", "-o", "name"])
            .contains("applied")
    );
}

/// Starts a run that applies `file`, and whose next step waits until the file `go` exists.
/// `rest` holds further steps.
fn holding(lab: &Lab, file: &str, rest: &str, arguments: &[&str]) -> Running {
    let folder = lab.write("m.yaml", file).with_file_name("");
    for mark in ["go", "waiting"] {
        let _ = std::fs::remove_file(folder.join(mark));
    }
    let hold = "touch waiting; for _ in $(seq 1200); do [ -e go ] && break; sleep 0.1; done";
    lab.write(
        "w.yaml",
        &format!(
            "\
flow: 1
steps:
  held:
    steps:
      apply: {{uses: k8s.apply, with: {{file: m.yaml}}}}
      hold: {{needs: apply, uses: exec, with: {{script: '{hold}'}}}}
{rest}"
        ),
    );
    let running = lab.start(&[&["w.yaml"], arguments].concat());
    eventually("the objects", || folder.join("waiting").exists());
    running
}

const SETTINGS: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}";

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_run_whose_objects_were_taken_does_not_pass() {
    let lab = Lab::new(H100_PAIR);
    let again = "  again: {after: held, uses: k8s.apply, with: {file: m.yaml}}";
    for (what, rest, step, reason) in [
        ("configmap/settings", "", "held", "object_deleted"),
        ("jobs --all", again, "again", "lease_expired"),
    ] {
        let running = holding(&lab, SETTINGS, rest, &[]);
        lab.kubectl(
            &["delete"]
                .into_iter()
                .chain(what.split(' '))
                .collect::<Vec<_>>(),
        );
        lab.write("go", "");
        running.finish().exited(4).because(step, reason, "deleted");
        eventually("the namespace to empty", || lab.contents().is_empty());
    }

    // Here the anchor owns nothing that would be missed.
    let with_ttl = JOB
        .split("---")
        .last()
        .unwrap()
        .replace("SECONDS", "infinity")
        .replacen("spec:", "spec:\n  ttlSecondsAfterFinished: 0", 1);
    let running = holding(&lab, &with_ttl, "", &[]);
    lab.kubectl(&["delete", "jobs", "-l", "!flow/step"]);
    lab.write("go", "");
    assert_eq!(running.finish().exited(4).json["reason"], "lease_expired");
}

/// Its first replica finds the claim `data-db-0`, and its second makes `data-db-1`. The file lists
/// the claim `scratch` after the pods that use it.
const DATABASE: &str = "\
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: main, image: busybox}]
      volumes: [{name: scratch, persistentVolumeClaim: {claimName: scratch}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: scratch}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_stateful_sets_new_claims_go_with_its_group_or_the_lease_and_an_older_one_stays() {
    let lab = Lab::new(H100_PAIR);
    let older = DATABASE
        .split("---")
        .last()
        .unwrap()
        .replace("scratch", "data-db-0");
    lab.kubectl(&[
        "create",
        "-f",
        lab.write("older.yaml", &older).to_str().unwrap(),
    ]);
    let claims = || lab.kubectl(&["get", "pvc", "-o", "jsonpath={.items[*].metadata.name}"]);
    let start = |arguments| {
        let running = holding(&lab, DATABASE, "", arguments);
        eventually("the pods", || lab.objects("pods").len() == 2);
        assert_eq!(claims(), "data-db-0 data-db-1 scratch");
        running
    };

    let running = start(&[]);
    lab.write("go", "");
    running.finish().exited(0);
    assert_eq!(claims(), "data-db-0");

    drop(start(&["--lease", "15s"]));
    lab.write("go", "");
    eventually("the lease to run out", || claims() == "data-db-0");
    assert!(lab.objects("pvc")[0]["metadata"]["deletionTimestamp"].is_null());
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn the_anchor_is_admitted_by_a_default_queue_and_still_expires() {
    let kueue = "kueue: {queues: [default], flavors: [{name: plain, quota: {cpu: 1}}]}";
    let lab = Lab::new(&format!("{H100_PAIR}{kueue}\n"));
    eventually("the flavor", || lab.objects("resourceflavors").len() == 1);
    let running = holding(&lab, SETTINGS, "", &["--lease", "15s"]);
    let anchor = &lab.objects("jobs")[0];
    assert_eq!(
        anchor["metadata"]["labels"]["kueue.x-k8s.io/queue-name"],
        "default"
    );
    drop(running);
    lab.write("go", "");
    eventually("the lease to run out", || lab.contents().is_empty());
}
