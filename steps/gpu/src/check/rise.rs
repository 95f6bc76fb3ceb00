//! The GPUs' error counters, and their rise between two checks.

use std::collections::BTreeMap;
use std::time::Duration;

use flow_checks::{Counters, Part};
use flow_engine::{Finding, Problem, Status};

use super::collect::Seen;
use crate::gpu::{Gpu, sum};
use crate::judge::check;

const UPTIME: &str = "node/uptime_s";

/// Each counter's name and value, and the verdict if it rises.
fn of_gpu(seen: &Seen, gpu: &Gpu) -> [(&'static str, Option<u64>, Status); 7] {
    let links = seen
        .links
        .iter()
        .flatten()
        .find(|links| links.gpu.index == gpu.index);
    [
        (
            "ecc_uncorrected",
            gpu.ecc
                .uncorrected_aggregate
                .or(gpu.ecc.uncorrected_volatile),
            Status::Fail,
        ),
        ("ecc_corrected", gpu.ecc.corrected_volatile, Status::Warn),
        (
            "remapped_rows",
            sum([
                gpu.repairs.remap_correctable,
                gpu.repairs.remap_uncorrectable,
            ]),
            Status::Fail,
        ),
        ("retired_pages", gpu.repairs.retired_pages, Status::Fail),
        ("throttled_us", gpu.clocks.throttled_us, Status::Fail),
        ("pcie_replays", gpu.pcie.replays, Status::Warn),
        (
            "nvlink_errors",
            links.and_then(|links| sum(links.errors.values().copied().map(Some))),
            Status::Fail,
        ),
    ]
}

/// Indexes shift when a GPU is lost, and addresses do not.
fn key(gpu: &Gpu, counter: &str) -> String {
    format!("{}/{counter}", gpu.address().unwrap_or_default())
}

fn uptime(seen: &Seen) -> Option<u64> {
    Some(Duration::try_from_secs_f64(seen.uptime?).ok()?.as_secs())
}

pub(super) fn counters(seen: &Seen) -> BTreeMap<String, u64> {
    let of_gpus = seen
        .gpus
        .iter()
        .flat_map(|gpu| of_gpu(seen, gpu).map(|(name, value, _)| (key(gpu, name), value)));
    let all = of_gpus.chain([(UPTIME.to_owned(), uptime(seen))]);
    all.filter_map(|(key, value)| Some((key, value.filter(|value| *value > 0)?)))
        .collect()
}

/// The seconds since the earlier check of this node.
pub(super) fn elapsed(seen: &Seen, since: &Counters) -> Option<f64> {
    let before = since.get(&seen.answer.node.name)?.get(UPTIME)?;
    Some(seen.uptime? - Duration::from_secs(*before).as_secs_f64())
}

pub(super) fn judge(seen: &Seen, since: &Counters) -> Vec<Finding> {
    let of_node = |problem| vec![Part::node().finding(check::RISE, problem, "")];
    let Some(before) = since.get(&seen.answer.node.name) else {
        return of_node(Problem::unsupported(
            "rise_unmeasured",
            "`since` has no counters of this node",
        ));
    };
    if elapsed(seen, since).is_some_and(|elapsed| elapsed < 0.0) {
        return of_node(
            Problem::fail("rebooted", "it has rebooted since the earlier check")
                .with_fix("read the last boot's kernel log, and the BMC's event log"),
        );
    }
    let mut findings = Vec::new();
    for gpu in &seen.gpus {
        for (name, now, status) in of_gpu(seen, gpu) {
            let then = before.get(&key(gpu, name)).copied().unwrap_or(0);
            if let Some(now) = now.filter(|now| *now > then) {
                let problem = Problem::new(
                    status,
                    "errors_rose",
                    format!("{name} rose by {}", now - then),
                );
                let fix = if name == "throttled_us" {
                    "check the node's cooling and power"
                } else {
                    "reset the GPU and load it again; replace it if the count rises again"
                };
                findings.push(gpu.part().finding(
                    check::RISE,
                    problem.with_fix(fix),
                    &format!("{name}: {then}, then {now}"),
                ));
            }
        }
    }
    findings
}
