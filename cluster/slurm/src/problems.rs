//! Turns Slurm's errors, and what srun prints, into the problems that a report shows.

use std::path::Path;

use flow_cluster::Target;
use flow_engine::{Duration, Problem};
use flow_slurm_client::{Error, hostlist};

use crate::srun::NOT_INSTALLED;

/// The problem of a call to Slurm that failed.
pub(crate) fn problem(error: Error) -> Problem {
    match error {
        Error::Refused(_) => Problem::error("slurm_refused", error.to_string())
            .with_fix("check the target's partition, account, qos and reservation"),
        Error::CannotStart { .. } => Problem::error("no_slurm", error.to_string())
            .with_fix("run `flow` on a login node, or name one with --ssh HOST"),
        error => Problem::error("slurm_unreachable", error.to_string()),
    }
}

/// A job that printed nothing for too long.
pub(crate) fn hung(stall: std::time::Duration, log: &Path) -> Problem {
    let message = format!(
        "the test hangs: it printed nothing for {}; see {}",
        Duration(stall),
        log.display()
    );
    Problem::error("hang", message)
        .with_fix("look for a rank that never joined, a firewall between the nodes or a dead link")
}

/// An allocation that Slurm did not grant in time.
pub(crate) fn not_granted(target: &Target, why: &str) -> Problem {
    let waited = Duration(target.queue_timeout());
    let message =
        format!("the allocation is unschedulable: Slurm did not grant it in {waited} ({why})");
    Problem::error("unschedulable", message)
        .with_fix("free or reserve the nodes, or raise the target's queue_timeout")
}

/// A node that was usable when the run chose it, and no longer is.
pub(crate) fn node_lost(node: &str) -> Problem {
    Problem::error("node_lost", format!("{node} is down or drained now")).with_fix(
        "`sinfo -R` gives the reason; check the node's power, network and slurmd, then test it again",
    )
}

/// The nodes that a line of srun's says have failed. Empty for any other line.
pub(crate) fn failed_nodes(line: &str) -> Vec<String> {
    let list = line.trim().strip_prefix("srun: error: Node failure on ");
    (list.and_then(|list| hostlist::expand(list).ok())).unwrap_or_default()
}

/// Recognises a line of srun's error output that says why a step could not start.
pub(crate) fn diagnose(line: &str) -> Option<Problem> {
    if let Some((_, missing)) = line.split_once(NOT_INSTALLED) {
        let message = format!("nccl-tests is not installed: there is no{missing}");
        let fix = "name the programs' folder in `slurm.folder`, or a container in `image`";
        Some(Problem::unsupported("no_nccl_tests", message).with_fix(fix))
    } else if line.contains("unrecognized option '--container-") {
        let message = format!("this Slurm cannot start containers: {line}");
        Some(Problem::unsupported("no_containers", message).with_fix(
            "install Pyxis 0.16 or later, give an Apptainer image (.sif), or leave `image` out",
        ))
    } else if line.contains("pyxis: failed to import") {
        let problem = Problem::error("image_pull", format!("the image cannot be pulled: {line}"));
        Some(problem.with_fix("check its name, and Enroot's credentials for its registry"))
    } else if line.contains("FATAL:") && line.contains("could not open image") {
        let problem = Problem::error("image_pull", format!("the image cannot be pulled: {line}"));
        Some(problem.with_fix("check that every node can read the image's file"))
    } else {
        None
    }
}
