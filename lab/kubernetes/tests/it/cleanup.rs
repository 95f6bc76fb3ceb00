//! Nothing stays behind, however a run ends.

use flow_lab_kubernetes::{Lab, Running, eventually};
use rustix::process::Signal;

use crate::{GB200_PAIR, H100_PAIR, playbook, with_fault};

/// A run that holds all GPUs and a ComputeDomain, and will not end by itself.
fn hanging(arguments: &[&str]) -> (Lab, Running) {
    let lab = Lab::new(&with_fault(GB200_PAIR, "hang"));
    let mut running = lab.start(&[&["gb200-eks", "--only", "nvls"], arguments].concat());
    running.await_progress("all_reduce to end");
    (lab, running)
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn ctrl_c_removes_everything() {
    let (lab, running) = hanging(&[]);
    running.signal(Signal::INT);
    assert_eq!(running.finish().exited(130).json["cleanup"], "clean");
    assert_eq!(lab.contents(), [""; 0]);
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_timeout_removes_everything() {
    let lab = Lab::new(&with_fault(H100_PAIR, "hang"));
    for part in ["parts/nccl-all-reduce", "parts/nccl-all-gather"] {
        let text = std::fs::read_to_string(playbook(part)).unwrap();
        let impatient = text.replace("timeout: 30m", "timeout: 5s");
        lab.write(&format!("{part}.yaml"), &impatient);
    }
    assert_eq!(
        lab.run(&["h100-eks"]).exited(4).step("net/launch")["reason"],
        "timeout"
    );
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn the_lease_is_renewed_while_flow_lives_and_frees_the_gpus_when_it_is_killed() {
    let (lab, running) = hanging(&["--lease", "8s"]);
    let deadline = || {
        lab.objects("jobs")
            .iter()
            .find_map(|job| job["spec"]["activeDeadlineSeconds"].as_u64())
            .expect("the anchor expired")
    };
    eventually("the first lease to be outlived", || deadline() > 18);
    assert_eq!(lab.objects("pods").len(), 3);
    drop(running);
    eventually("the namespace to empty", || lab.contents().is_empty());
}

/// The expired anchor is deleted in the foreground, and Trainer's webhook denies the garbage
/// collector's update of any TrainJob whose runtime went first.
#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn an_expired_run_leaves_no_trainjob_behind_trainers_webhook() {
    let (lab, running) = hanging(&[]);
    let trainjob = lab.kubectl(&["get", "trainjobs", "-o", "name"]);
    let orphan = r#"{"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "metadata": {"name": "orphan"}, "spec": {"runtimeRef": {"name": "gone"}}}"#;
    let create = ["create", "-n", &lab.namespace, "-f", "-"];
    let refusal = String::from_utf8(lab.plane.try_kubectl(&create, orphan).stderr).unwrap();
    assert!(refusal.contains("must be created before"), "{refusal}");
    drop(running);

    // This simulates the expiry of the lease, without waiting for it.
    let anchors = lab.kubectl(&["get", "jobs", "-l", "flow/run,!flow/step", "-o", "name"]);
    let expire = r#"{"spec": {"activeDeadlineSeconds": 1}}"#;
    lab.kubectl(&["patch", anchors.trim(), "-p", expire]);
    eventually("the runtime to go", || {
        lab.objects("trainingruntimes").is_empty()
    });
    let left = lab.objects("trainjobs");
    assert!(
        left.is_empty(),
        "{trainjob} outlived its runtime: {}",
        left[0]["metadata"]
    );
    eventually("the namespace to empty", || lab.contents().is_empty());
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_later_process_cleans_up_from_the_journal_alone() {
    let (lab, running) = hanging(&[]);
    drop(running);
    assert!(!lab.contents().is_empty());
    Running::start(lab.command().arg("clean").env("KUBECONFIG", "/dev/null"))
        .finish()
        .exited(0);
    assert_eq!(lab.contents(), [""; 0]);
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn resume_attaches_to_the_live_job() {
    let (lab, running) = hanging(&[]);
    let pods = || lab.kubectl(&["get", "pods", "-o", "jsonpath={..metadata.uid}"]);
    let before = pods();
    drop(running);
    let mut resumed = Running::start(lab.command().args(["resume", "last"]));
    resumed.await_progress("all_reduce to end");
    assert_eq!(pods(), before);
    resumed.signal(Signal::TERM);
    resumed.finish().exited(143);
    assert_eq!(lab.contents(), [""; 0]);
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn keep_holds_objects_for_a_day_or_until_clean() {
    let lab = Lab::new(GB200_PAIR);
    assert_eq!(
        lab.start(&["gb200-eks", "--keep"]).finish().exited(0).json["cleanup"],
        "kept"
    );
    assert_eq!(lab.objects("trainjobs").len(), 2);
    let deadline = lab
        .objects("jobs")
        .iter()
        .find_map(|job| job["spec"]["activeDeadlineSeconds"].as_u64())
        .unwrap();
    assert!((86_400..87_000).contains(&deadline), "{deadline}");
    lab.flow(&["clean", "last"]).exited(0);
    assert_eq!(lab.contents(), [""; 0]);
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn what_is_deleted_under_a_run_ends_it_with_the_cause() {
    let launcher = "jobset.sigs.k8s.io/replicatedjob-name=launcher";
    let worker = "jobset.sigs.k8s.io/replicatedjob-name=node";
    let anchor = "app.kubernetes.io/managed-by=flow,!flow/step";
    for (kind, selector, reason, text) in [
        (
            "pods",
            launcher,
            "pod_deleted",
            "was deleted before the job",
        ),
        ("pods", worker, "pod_deleted", "was deleted before the job"),
        ("jobsets", "!other", "pod_deleted", "with its Job or JobSet"),
        (
            "trainjobs",
            "flow/run",
            "pod_deleted",
            "and its pods with it",
        ),
        ("jobs", anchor, "lease_expired", "deleted"),
    ] {
        let (lab, running) = hanging(&[]);
        lab.kubectl(&["delete", kind, "-l", selector, "--wait=false"]);
        running
            .finish()
            .exited(4)
            .because("nvls/launch", reason, text);
        assert_eq!(lab.contents(), [""; 0], "{kind} {selector}");
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_finalizer_that_is_never_lifted_is_reported_and_not_stripped() {
    let lab = Lab::new(H100_PAIR);
    let held =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/hold]}}";
    lab.write(
        "w.yaml",
        &format!("flow: 1\nsteps: {{apply: {{uses: k8s.apply, with: {{manifest: {held}}}}}}}"),
    );
    let ran = lab.start(&["w.yaml"]).finish();
    assert_eq!(ran.exited(5).json["cleanup"], "leaked");
    assert!(
        ran.json.to_string().contains("finalizer example.com/hold"),
        "{ran}"
    );
    assert_eq!(lab.contents(), ["configmap/held"]);

    lab.kubectl(&[
        "patch",
        "configmap",
        "held",
        "--type=merge",
        "-p",
        r#"{"metadata": {"finalizers": null}}"#,
    ]);
    lab.flow(&["clean"]).exited(0);
}
