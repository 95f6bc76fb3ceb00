//! Makes sure that each threshold which a user gave is compared with a measurement.

use flow_engine::{Invalid, Problem};

use super::collect::NodeGpus;
use super::{GpuCheck, amd_floor, nvidia_floor, one_day};
use crate::judge::{check, version};

/// A threshold's key, the check that applies it, and whether a node showed a value for it.
type Threshold = (&'static str, &'static str, Box<dyn Fn(&NodeGpus) -> bool>);

/// A playbook may pass a default on as if it were set, so only a value that differs from its default
/// counts as the user's.
fn set_by_user(params: &GpuCheck) -> Vec<Threshold> {
    let is_own = |floor: &str, default: String| {
        let numbers = version::numbers(floor);
        numbers != version::numbers(&default) && numbers.is_some_and(|numbers| !numbers.is_empty())
    };
    let mut all: Vec<Threshold> = Vec::new();
    if is_own(&params.min_driver, nvidia_floor()) {
        all.push(("min_driver", check::DRIVER, Box::new(|node| !node.amd)));
    }
    if is_own(&params.min_amd_driver, amd_floor()) {
        all.push(("min_amd_driver", check::DRIVER, Box::new(|node| node.amd)));
    }
    if params.nvlinks.is_some() {
        let has_links =
            |node: &NodeGpus| node.links.as_ref().is_some_and(|links| !links.is_empty());
        all.push(("nvlinks", check::NVLINK, Box::new(has_links)));
    }
    if params.xid_window != one_day() {
        all.push(("xid_window", check::XID, Box::new(|_| true)));
    }
    for limit in params.limits.set_by_user() {
        let is_shown =
            move |node: &NodeGpus| node.gpus.iter().any(|gpu| (limit.value)(gpu).is_some());
        all.push((limit.key, limit.check, Box::new(is_shown)));
    }
    all
}

/// Refuses a threshold of a check that is left out.
pub(super) fn validate(params: &GpuCheck) -> Result<(), Invalid> {
    match set_by_user(params)
        .into_iter()
        .find(|(_, check, _)| !params.includes(check))
    {
        None => Ok(()),
        Some((key, check, _)) => Err(Invalid::new(
            "skip",
            format!("`{key}` is a limit of the check `{check}`, which `skip` leaves out"),
        )
        .with_hint(format!(
            "take `{check}` out of `skip`, or do not set `{key}`"
        ))),
    }
}

/// The thresholds for which none of the GPUs that answered has a value, each with its check.
pub(super) fn unused(params: &GpuCheck, fleet: &[&NodeGpus]) -> Vec<(&'static str, Problem)> {
    let read = || fleet.iter().filter(|node| !node.gpus.is_empty());
    let is_unused =
        |(.., is_shown): &Threshold| read().next().is_some() && !read().any(|node| is_shown(node));
    let problem = |(key, check, _): Threshold| {
        let summary = format!("`{key}` was not used: none of these GPUs has such a value");
        (
            check,
            Problem::error("limit_unused", summary)
                .with_fix(format!("do not set `{key}` for these nodes")),
        )
    };
    set_by_user(params)
        .into_iter()
        .filter(is_unused)
        .map(problem)
        .collect()
}
