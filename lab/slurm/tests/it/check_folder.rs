//! A user's per-GPU check folder on a real Slurm. The GPUs exist only in Slurm's configuration, so
//! the script makes up their rates.

use flow_lab_slurm::{Accounting, Cluster, Site};
use serde_json::{Value, json};

const CHECK: &str = "check: 1
name: site.rate
task: { gpus: true, limit: 20s }
params:
  words: { type: string }
metrics:
  rate: { per: gpu, unit: GB/s, at_least: 50, outlier: 0.1, healthy: 100, fix: reseat it }
";

const SCRIPT: &str = r#"[ "$PARAM_WORDS" = 'it'\''s $(id); `id`' ]
echo "measuring $FLOW_GPUS GPUs"
for gpu in $(seq 0 $((FLOW_GPUS - 1))); do
  case $SLURMD_NODENAME/$gpu in
    gpu02/5) rate=80 ;;
    gpu03/7) continue ;;
    gpu04/3) false | cat ;;
    *) rate=1.0${gpu}e2 ;;
  esac
  echo "{\"metric\": \"rate\", \"device\": $gpu, \"part\": \"$SLURMD_NODENAME-$gpu\", \"value\": $rate}"
done
"#;

#[test]
fn a_check_folder_names_the_slow_gpu_here_and_through_ssh() {
    let cluster = Cluster::start(Site {
        accounting: Accounting::None,
        nodes: 4,
        gpus: 8,
    });
    let folder = cluster.folder("check-folder");
    folder.write("checks/rate/check.yaml", CHECK);
    folder.write("checks/rate/run.sh", &SCRIPT.replace('\n', "\r\n"));
    let run = [
        "run",
        "site.rate",
        "--set",
        "words=it's $(id); `id`",
        "-o",
        "json",
    ];
    for place in [&["--slurm"][..], &["--ssh", "lab"]] {
        let report = folder.flow(&[&run[..], place].concat()).exited(1).json();
        let findings = report["findings"].as_array().expect("findings").iter();
        let place = |one: &Value| json!([one["node"], one["device"], one["reason"], one["part"]]);
        let mut found: Vec<Value> = findings.map(place).collect();
        found.sort_by_key(ToString::to_string);
        let expected = [
            json!(["gpu02", "gpu5", "outlier", "gpu02-5"]),
            json!(["gpu03", "gpu7", "missing_value", null]),
            json!(["gpu04", null, "exit_code", null]),
        ];
        assert_eq!(found, expected, "{report:#}");
        let roster = json!({"good": ["gpu01"], "bad": ["gpu02"], "unproven": ["gpu03", "gpu04"]});
        assert_eq!(report["roster"], roster);
        assert_eq!(folder.bash("squeue -h -t running,pending"), "");
    }
    let healthy = [&run[..], &["--slurm", "--nodes", "gpu01"]].concat();
    assert_eq!(folder.flow(&healthy).exited(0).json()["status"], "pass");
}
