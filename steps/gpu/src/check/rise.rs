//! The GPUs' error counters, and their rise between two checks.

use std::collections::BTreeMap;
use std::time::Duration;

use flow_checks::{Assessment, Counters, Metric, Part, warn_above};
use flow_engine::{Limits, Problem, Status};

use super::collect::NodeGpus;
use crate::gpu::{Gpu, sum};
use crate::judge::check;

const UPTIME: &str = "node/uptime_s";

/// Stands among the counters of a node that failed the check which read them.
pub(super) const FAILED: &str = "node/failed";

const RESET_AND_RETRY: &str =
    "reset the GPU and load it again; replace it if the count rises again";

/// A counter that must not rise while a GPU is under load.
struct Counter {
    name: &'static str,
    rise: Metric,
    read: fn(&Gpu, &NodeGpus) -> Option<u64>,
    /// Whether a rise is only a warning, because the hardware corrected these errors.
    only_warns: bool,
    fix: &'static str,
}

const fn rise(name: &'static str, unit: &'static str) -> Metric {
    Metric::new(check::RISE, name, unit).unless_zero()
}

const COUNTERS: [Counter; 7] = [
    Counter {
        name: "ecc_uncorrected",
        rise: rise("ecc_uncorrected_rise", "errors"),
        read: |gpu, _| (gpu.ecc.uncorrected_aggregate).or(gpu.ecc.uncorrected_volatile),
        only_warns: false,
        fix: RESET_AND_RETRY,
    },
    Counter {
        name: "ecc_corrected",
        rise: rise("ecc_corrected_rise", "errors"),
        read: |gpu, _| gpu.ecc.corrected_volatile,
        only_warns: true,
        fix: RESET_AND_RETRY,
    },
    Counter {
        name: "remapped_rows",
        rise: rise("remapped_rows_rise", "rows"),
        read: |gpu, _| {
            sum([
                gpu.repairs.remap_correctable,
                gpu.repairs.remap_uncorrectable,
            ])
        },
        only_warns: false,
        fix: RESET_AND_RETRY,
    },
    Counter {
        name: "retired_pages",
        rise: rise("retired_pages_rise", "pages"),
        read: |gpu, _| gpu.repairs.retired_pages,
        only_warns: false,
        fix: RESET_AND_RETRY,
    },
    Counter {
        name: "throttled_us",
        rise: rise("throttled_us_rise", "us"),
        read: |gpu, _| gpu.clocks.throttled_us,
        only_warns: false,
        fix: "check the node's cooling and power",
    },
    Counter {
        name: "pcie_replays",
        rise: rise("pcie_replays_rise", "replays"),
        read: |gpu, _| gpu.pcie.replays,
        only_warns: true,
        fix: RESET_AND_RETRY,
    },
    Counter {
        name: "nvlink_errors",
        rise: rise("nvlink_errors_rise", "errors"),
        read: nvlink_errors,
        only_warns: false,
        fix: RESET_AND_RETRY,
    },
];

fn nvlink_errors(gpu: &Gpu, node: &NodeGpus) -> Option<u64> {
    let mut all = node.links.iter().flatten();
    all.find(|links| links.gpu.index == gpu.index)?
        .error_total()
}

/// A counter is stored under its GPU's PCI address, because indexes shift when a GPU is lost.
fn key(gpu: &Gpu, counter: &Counter) -> String {
    format!("{}/{}", gpu.address().unwrap_or_default(), counter.name)
}

/// The node's counters that are not zero, and its uptime.
pub(super) fn counters(node: &NodeGpus) -> BTreeMap<String, u64> {
    let uptime = (node.uptime).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let uptime = uptime.map(|uptime| (UPTIME.to_owned(), uptime.as_secs()));
    let mut counters = BTreeMap::from_iter(uptime);
    for gpu in &node.gpus {
        for counter in &COUNTERS {
            let count = (counter.read)(gpu, node).filter(|count| *count > 0);
            counters.extend(count.map(|count| (key(gpu, counter), count)));
        }
    }
    counters
}

/// The seconds since the earlier check of this node.
pub(super) fn elapsed(node: &NodeGpus, since: &Counters) -> Option<f64> {
    let before = since.get(&node.answer.node.name)?.get(UPTIME)?;
    Some(node.uptime? - Duration::from_secs(*before).as_secs_f64())
}

pub(super) fn judge(node: &NodeGpus, since: &Counters, assessment: &mut Assessment) {
    let of_node = |problem| Part::node().finding(check::RISE, problem, "");
    let Some(before) = since.get(&node.answer.node.name) else {
        return assessment.findings.push(of_node(Problem::unsupported(
            "rise_unmeasured",
            "`since` has no counters of this node",
        )));
    };
    if elapsed(node, since).is_some_and(|elapsed| elapsed < 0.0) {
        return assessment.findings.push(of_node(
            Problem::fail("rebooted", "it has rebooted since the earlier check")
                .with_fix("read the last boot's kernel log, and the BMC's event log"),
        ));
    }
    for gpu in &node.gpus {
        let part = gpu.part();
        for counter in &COUNTERS {
            let Some(now) = (counter.read)(gpu, node) else {
                continue;
            };
            let then = before.get(&key(gpu, counter)).copied().unwrap_or(0);
            let (name, rise) = (counter.name, now.saturating_sub(then));
            let limits = if counter.only_warns {
                warn_above(0.0)
            } else {
                Limits::at_most(0.0)
            };
            let status = assessment.count(&part, &counter.rise, Some(rise), &limits);
            if status != Status::Pass {
                let problem = Problem::new(status, "errors_rose", format!("{name} rose by {rise}"));
                assessment.findings.push(part.finding(
                    check::RISE,
                    problem.with_fix(counter.fix),
                    &format!("{name}: {then}, then {now}"),
                ));
            }
        }
    }
}
