//! NVLinks that are down, slow or noisy.

use flow_checks::{Assessment, figure, warn_above};
use flow_engine::text::some_of;
use flow_engine::{Better, Limits, Problem, Status};

use super::{check, metrics};
use crate::read::nvlink::{FAILED_RECOVERIES, Links};

/// The share by which a link may be slower than the fastest link of similar GPUs.
const SLOWER_THAN_FASTEST: f64 = 0.1;

const FIX: &str =
    "reset the node's GPUs; if the link stays so, have the GPU and its baseboard inspected";

/// Whether the GPU is a PCIe card. A card uses only some of its links if it has a bridge, and none
/// if it has not.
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
pub(crate) fn judge(
    gpus: &[Links],
    expected: usize,
    fastest: Option<f64>,
    assessment: &mut Assessment,
) {
    let enough_links = Limits::at_least(figure(expected as u64));
    let fast_enough = Limits {
        outlier: Some(SLOWER_THAN_FASTEST),
        better: Some(Better::Higher),
        ..Limits::default()
    };
    for links in gpus.iter().filter(|links| expected > 0 || links.up() > 0) {
        let (part, up) = (links.gpu.part(), links.up());
        let counted = assessment.count(&part, &metrics::NVLINKS_UP, Some(up as u64), &enough_links);
        let slowest = links.active.iter().min_by(|a, b| a.1.total_cmp(b.1));
        let slow = slowest.filter(|(_, rate)| {
            let metric = &metrics::NVLINK_RATE;
            assessment.compare(&part, metric, **rate, &fast_enough, fastest) != Status::Pass
        });
        let (reason, summary, evidence) = if counted != Status::Pass {
            let (summary, evidence) = describe_down(links, expected);
            ("nvlink_down", summary, evidence)
        } else if let Some(((link, rate), fastest)) = slow.zip(fastest) {
            let summary = format!("NVLink {link} runs at {rate} GB/s, and others at {fastest}");
            ("nvlink_slow", summary, format!("Link {link}: {rate} GB/s"))
        } else {
            continue;
        };
        let problem = Problem::fail(reason, summary).with_fix(FIX);
        (assessment.findings).push(part.finding(check::NVLINK, problem, &evidence));
    }
}

/// The summary and the evidence for a GPU that has too few links up.
fn describe_down(links: &Links, expected: usize) -> (String, String) {
    if links.up() == 0 {
        let summary = "none of its NVLinks is up".to_owned();
        return (summary, "no active link is listed".to_owned());
    }
    let evidence = if links.inactive.is_empty() {
        "the others are not listed".to_owned()
    } else {
        format!("inactive links: {}", some_of(&links.inactive, 18))
    };
    let summary = format!("{} of its {expected} NVLinks are up", links.up());
    (summary, evidence)
}

/// Judges the error counters, which count from the start of the driver.
///
/// A recovery that failed is a fault whenever it happened. Up to Hopper, `Recovery Errors` does
/// not say how the recovery ended, so the caller decides whether that fails. The hardware corrected
/// all other errors, so they only warn.
pub(crate) fn errors(links: &Links, any_recovery_fails: bool, assessment: &mut Assessment) {
    let counted = || links.errors.iter().filter(|(_, count)| **count > 0);
    let has = |counter: &str| counted().any(|(name, _)| name == counter);
    let limits = if has(FAILED_RECOVERIES) || any_recovery_fails && has("recovery_errors") {
        Limits::at_most(0.0)
    } else {
        warn_above(0.0)
    };
    let part = links.gpu.part();
    let status = assessment.count(&part, &metrics::NVLINK_ERRORS, links.error_total(), &limits);
    if status == Status::Pass {
        return;
    }
    let evidence: Vec<String> = counted()
        .map(|(name, count)| format!("{name}: {count}"))
        .collect();
    let summary = if has(FAILED_RECOVERIES) {
        "an NVLink went down and could not be retrained since the driver started"
    } else {
        "its NVLinks have counted errors since the driver started"
    };
    let problem = Problem::new(status, "nvlink_errors", summary).with_fix(FIX);
    (assessment.findings).push(part.finding(check::NVLINK, problem, &evidence.join("\n")));
}
