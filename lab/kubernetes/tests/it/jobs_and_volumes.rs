//! `cluster.job` under real Open MPI, and writable volumes under the real scheduler.

use flow_kube_client::Json;
use flow_lab_kubernetes::{Lab, Options, Recording};
use serde_json::{Value, json};

use crate::H100_PAIR;
use crate::rights::as_account;

/// Writes `w.yaml`, whose step `own` follows `cluster.nodes`.
fn write_workflow(lab: &Lab, uses: &str, with: &Value) {
    let own = json!({"needs": "nodes", "uses": uses, "with": with});
    let steps = json!({"nodes": {"uses": "cluster.nodes"}, "own": own});
    lab.write(
        "w.yaml",
        &json!({"flow": 1, "name": "w", "steps": steps}).to_string(),
    );
}

fn lab_with_real_mpi() -> Lab {
    Lab::with(
        H100_PAIR,
        Options {
            real_mpi: true,
            ..Options::default()
        },
    )
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn real_mpi_starts_every_rank_with_its_words_intact() {
    let lab = lab_with_real_mpi();
    let words = r#"a b; $(HOME) $$ "c" 'd'"#;
    for (ranks, workload, count) in [("per_gpu", "trainjob", 16), ("per_node", "job", 2)] {
        // The lab collects the lines that start with `host`.
        let script = r#"printf 'host %s of %s %s %s\n' "$FLOW_RANK" "$FLOW_RANKS" "$1" "$2""#;
        let with = json!({"argv": ["sh", "-c", script, "own", words, ":"], "ranks": ranks, "workload": workload});
        write_workflow(&lab, "cluster.job", &with);
        // After a real start, the launcher's log is the model's, which does not know this program.
        lab.run(&["w.yaml"]).exited(4);
        let mut printed = lab.started().pop().unwrap().hosts;
        let mut wanted: Vec<String> = (0..count)
            .map(|rank| format!("{rank} of {count} {words} :"))
            .collect();
        printed.sort();
        wanted.sort();
        assert_eq!(printed, wanted);
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_rank_that_fails_under_real_mpi_is_named_with_its_node() {
    let lab = lab_with_real_mpi();
    for workload in ["trainjob", "job"] {
        let with = json!({"script": r#"[ "$FLOW_RANK" = 0 ] || exit 7"#, "ranks": "per_node", "workload": workload});
        write_workflow(&lab, "cluster.job", &with);
        let ran = lab.run(&["w.yaml"]);
        ran.exited(1).because("own", "exit_code", "rank 1 on h100-");
        assert_eq!(ran.json["roster"]["unproven"].items().len(), 2, "{ran}");
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_job_passes_with_the_printed_roles_only_if_every_rank_reports() {
    let first = "--- flow rank 0 on a exit 0\n";
    for (log, code) in [
        (format!("{first}--- flow rank 1 on b exit 0\n"), 0),
        (first.to_owned(), 4),
    ] {
        let recording = Some(Recording {
            log: log.into_bytes(),
            code: 0,
        });
        let lab = Lab::with(
            H100_PAIR,
            Options {
                recording,
                ..Options::default()
            },
        );
        let with = json!({"script": "true", "ranks": "per_node", "volume": {"host": "/scratch"}});
        write_workflow(&lab, "cluster.job", &with);
        let [flag, config] = as_account(&lab, &["w.yaml"], &[]);
        lab.start(&["w.yaml", &flag, &config]).finish().exited(code);
        assert_eq!(lab.objects("pods,jobs,trainjobs,trainingruntimes").len(), 0);
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_task_gets_a_folder_or_a_claim_and_a_missing_claim_blames_no_node() {
    let lab = Lab::new(H100_PAIR);
    let check = |volume: Value| {
        let with = json!({"argv": ["nvidia-smi", "-L"], "gpus": true, "volume": volume});
        write_workflow(&lab, "cluster.run", &with);
    };
    check(json!({"host": "/scratch"}));
    lab.run(&["w.yaml"]).exited(0);

    check(json!({"claim": "data"}));
    let ran = lab.run(&["w.yaml"]);
    ran.exited(4).because(
        "own",
        "unschedulable",
        r#"persistentvolumeclaim "data" not found"#,
    );
    assert_eq!(ran.json["roster"]["bad"], json!([]));

    let name = format!("data-{}", lab.namespace);
    let (modes, size) = (json!(["ReadWriteMany"]), json!({"storage": "1Gi"}));
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
        "spec": {"accessModes": modes, "capacity": size, "hostPath": {"path": "/data"}, "claimRef": {"namespace": lab.namespace, "name": "data"}},
    });
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data"},
        "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": name, "storageClassName": ""},
    });
    let file = lab.write("storage.json", &format!("{volume}\n{claim}"));
    lab.kubectl(&["create", "-f", &file.display().to_string()]);
    let is_bound = "--for=jsonpath={.status.phase}=Bound";
    lab.kubectl(&["wait", "pvc/data", is_bound, "--timeout=2m"]);
    lab.start(&["w.yaml"]).finish().exited(0);
    assert_eq!(lab.objects("pods").len(), 0);
    assert_eq!(
        lab.objects("persistentvolumeclaims").len(),
        1,
        "the user's claim stays"
    );
}
