//! Checks that are folders, from the file to the report.

mod commands;
mod mistakes;
mod rehearsal;

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox};

const SCRATCH: &str = "check: 1
name: site.scratch
description: Write speed of the scratch disk.
task: { host: true }              # as cluster.run: host, image, gpus, rdma, limit
params:
  path: { type: string, default: /scratch }   # reaches run.sh as $PARAM_PATH
metrics:
  scratch_write:
    per: node                     # or gpu, nic; one without a value is an error
    unit: GB/s
    at_least: 2                   # or a share of a figure in the hardware file
    outlier: 0.1                  # 10% below the fleet's median fails
    healthy: 5                    # what a rehearsal measures
    fix: check the disk and its mount
";

const GEMM: &str = r"check: 1
name: site.gemm
task: { image: registry.example/gemm:1, gpus: true, limit: 10m }
read: { regex: 'GPU (?<gpu>\d+): (?<tflops>\S+) TFLOPS' }
metrics:
  tflops: { per: gpu, unit: TFLOP/s, at_least: 400, outlier: 0.05, healthy: 700, fix: check its cooling }
rehearsal: { takes: 40s }
";

const SCHEDULERS: [&str; 2] = ["kubernetes", "slurm"];

/// Holds the checks `site.scratch` and `site.gemm`.
fn site() -> Sandbox {
    let sandbox = Sandbox::new();
    add_check(&sandbox, "checks/scratch", SCRATCH);
    add_check(&sandbox, "checks/gemm", GEMM);
    sandbox
}

fn add_check(sandbox: &Sandbox, folder: &str, file: &str) {
    sandbox.write(&format!("{folder}/check.yaml"), file);
    sandbox.write(&format!("{folder}/run.sh"), "measure\n");
}

/// Runs on the nodes `n-0` to `n-2`, and asks for JSON.
fn rehearse(sandbox: &Sandbox, scheduler: &str, faults: &str, arguments: &[&str]) -> Ran {
    let nodes = "nodes: [{ name: n, count: 3, type: hgx-h100-ib }]";
    let cluster = format!("cluster: 1\nscheduler: {scheduler}\n{nodes}\nfaults: [{faults}]\n");
    sandbox.write("c.yaml", cluster);
    sandbox.flow(&[&["run", "--rehearse", "c.yaml", "-o", "json"], arguments].concat())
}

/// The node, the device and the reason of each finding.
fn findings(report: &Value) -> Vec<String> {
    let describe = |finding: &Value| {
        let words = ["node", "device", "reason"].map(|key| finding[key].as_str());
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(describe)
        .collect()
}

fn measurements<'a>(report: &'a Value, metric: &str) -> Vec<&'a Value> {
    let all = report["measurements"].as_array().unwrap().iter();
    all.filter(|one| one["metric"] == metric).collect()
}
