//! NVLinks that are down, slow or noisy.

use flow_engine::text::some_of;
use flow_engine::{Finding, Problem, Status};

use super::check;
use crate::read::nvlink::{FAILED_RECOVERIES, Links};

const FIX: &str =
    "reset the node's GPUs; if the link stays so, have the GPU and its baseboard inspected";

/// Cards in a slot leave links unused: some with a bridge, and all without.
pub(crate) fn is_card(links: &Links) -> bool {
    let name = links.gpu.name.as_deref().unwrap_or_default().to_lowercase();
    ["pcie", "nvl", "rtx", "a40", "a30"]
        .iter()
        .any(|mark| name.contains(mark))
}

/// How many links each of these GPUs should have up, by their model and by each other.
pub(crate) fn expected(gpus: &[Links]) -> usize {
    let should_have = |links: &Links| {
        if is_card(links) {
            links.up()
        } else {
            (links.up() + links.inactive.len()).max(links.all_inactive.into())
        }
    };
    gpus.iter().map(should_have).max().unwrap_or(0)
}

/// The rate of the fastest link of any of these GPUs, in GB/s.
pub(crate) fn fastest<'a>(gpus: impl IntoIterator<Item = &'a Links>) -> Option<f64> {
    gpus.into_iter().filter_map(Links::rate).reduce(f64::max)
}

/// Each GPU should have `expected` links up, at the rate `fastest`.
pub(crate) fn judge(gpus: &[Links], expected: usize, fastest: Option<f64>) -> Vec<Finding> {
    let fastest = fastest.unwrap_or(0.0);
    let judge = |links: &Links| {
        let slow = links.active.iter().find(|(_, rate)| **rate < 0.9 * fastest);
        let (problem, evidence) = if links.up() == 0 && expected > 0 {
            (
                Problem::fail("nvlink_down", "none of its NVLinks is up"),
                "no active link is listed".to_owned(),
            )
        } else if links.up() < expected {
            let inactive = if links.inactive.is_empty() {
                "the others are not listed".to_owned()
            } else {
                format!("inactive links: {}", some_of(&links.inactive, 18))
            };
            (
                Problem::fail(
                    "nvlink_down",
                    format!("{} of its {expected} NVLinks are up", links.up()),
                ),
                inactive,
            )
        } else {
            let (link, rate) = slow?;
            (
                Problem::fail(
                    "nvlink_slow",
                    format!("NVLink {link} runs at {rate} GB/s, and others at {fastest}"),
                ),
                format!("Link {link}: {rate} GB/s"),
            )
        };
        Some(
            links
                .gpu
                .part()
                .finding(check::NVLINK, problem.with_fix(FIX), &evidence),
        )
    };
    gpus.iter().filter_map(judge).collect()
}

/// Judges the counters, which run since the driver started. A recovery that failed is a fault
/// whenever it happened. Up to Hopper, `Recovery Errors` does not tell how the recovery ended, and
/// gets the status `retrained`. The other errors were corrected on the way.
pub(crate) fn errors(links: &Links, retrained: Status) -> Option<Finding> {
    let counted = || links.errors.iter().filter(|(_, count)| **count > 0);
    let status = |name: &str| match name {
        FAILED_RECOVERIES => Status::Fail,
        "recovery_errors" => retrained,
        _ => Status::Warn,
    };
    let status = counted().map(|(name, _)| status(name)).max()?;
    let evidence: Vec<String> = counted()
        .map(|(name, count)| format!("{name}: {count}"))
        .collect();
    let summary = if counted().any(|(name, _)| name == FAILED_RECOVERIES) {
        "an NVLink went down and could not be retrained since the driver started"
    } else {
        "its NVLinks have counted errors since the driver started"
    };
    let problem = Problem::new(status, "nvlink_errors", summary).with_fix(FIX);
    Some(
        links
            .gpu
            .part()
            .finding(check::NVLINK, problem, &evidence.join("\n")),
    )
}
