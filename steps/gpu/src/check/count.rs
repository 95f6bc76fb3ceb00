//! Whether a node has all of its GPUs, and the scheduler offers them.

use flow_checks::{Part, pci};
use flow_engine::text::count;
use flow_engine::{Finding, Problem, Status};

use super::collect::Seen;
use super::fleet::{Expected, fits_into, is_whole_fraction};
use crate::gpu::Gpu;
use crate::judge::check;

const FIND_GPU: &str = "power the node off and on; if the GPU stays away, reseat or replace it";

/// `told` are the findings in which the tool has itself named lost GPUs.
pub(super) fn judge(seen: &Seen, expected: &Expected, told: &[Finding]) -> Vec<Finding> {
    let found = seen.gpus.len();
    if found >= expected.gpus {
        let doubts = [not_offered(seen, expected), unproven(seen, expected)];
        return doubts.into_iter().flatten().collect();
    }
    if let Some(doubt) = perhaps_smaller(seen, expected) {
        return vec![doubt];
    }
    let present = seen.addresses();
    let places = [&seen.on_bus, &expected.addresses]
        .into_iter()
        .find(|places| {
            places.len() == expected.gpus && present.iter().all(|address| places.contains(address))
        });
    let summary = format!(
        "{found} of {} answer ({})",
        count(expected.gpus, "GPU"),
        expected.basis
    );
    let evidence = format!("found: {}", present.join(", "));
    let Some(places) = places.filter(|_| present.len() == found) else {
        return vec![Part::node().finding(
            check::COUNT,
            Problem::fail("gpu_missing", summary).with_fix(FIND_GPU),
            &evidence,
        )];
    };
    let is_told = |address: &String| {
        told.iter().any(|finding| {
            finding
                .details
                .get("bus_id")
                .and_then(|id| pci::address(id.as_str()?))
                .as_ref()
                == Some(address)
        })
    };
    let finding = |(index, address): (u64, &String)| {
        let how = if seen.on_bus.contains(address) {
            "is on the bus, but the driver does not list it"
        } else {
            "is missing"
        };
        let part = Gpu {
            index: Some(index),
            bus_id: Some(address.clone()),
            ..Gpu::default()
        }
        .part();
        part.finding(
            check::COUNT,
            Problem::fail(
                "gpu_missing",
                format!("the GPU at {address} {how}: {summary}"),
            )
            .with_fix(FIND_GPU),
            &evidence,
        )
    };
    (0..)
        .zip(places)
        .filter(|(_, address)| !present.contains(address) && !is_told(address))
        .map(finding)
        .collect()
}

fn not_offered(seen: &Seen, expected: &Expected) -> Option<Finding> {
    let offered = seen.answer.node.gpus;
    let partitioned = seen.gpus.iter().any(Gpu::is_partitioned);
    if partitioned || offered as usize >= expected.gpus {
        return None;
    }
    let status = if offered < expected.offered {
        Status::Fail
    } else {
        Status::Warn
    };
    let problem = Problem::new(
        status,
        "gpu_not_offered",
        format!(
            "the scheduler offers {offered} of its {}",
            count(seen.gpus.len(), "GPU")
        ),
    );
    Some(Part::node().finding(
        check::COUNT,
        problem.with_fix("read the device plugin's log, or check the node's gres.conf"),
        "",
    ))
}

/// Nodes that agree prove nothing, since all of them may have lost a GPU. Servers are built with 1,
/// 2, 4, 8 or 16, and any other number needs the user's word.
fn unproven(seen: &Seen, expected: &Expected) -> Option<Finding> {
    let found = seen.gpus.len();
    let has = count(found, "GPU");
    let problem = if expected.is_stated {
        return None;
    } else if !found.is_power_of_two() {
        let summary = format!(
            "it has {has}, which few servers are built with, and no type or input tells how many it should have"
        );
        Problem::unsupported("count_unproven", summary)
    } else if expected.nodes_with.values().sum::<usize>() == 1 {
        let summary =
            format!("it has {has}, and no type or other node tells how many it should have");
        Problem::warn("count_unproven", summary)
    } else {
        return None;
    };
    Some(Part::node().finding(
        check::COUNT,
        problem.with_fix("set `hardware` or `gpus`"),
        "",
    ))
}

/// A node with 4 GPUs beside nodes with 8 may be a smaller server: if other nodes have 4 too, or
/// if its GPUs are at other addresses.
fn perhaps_smaller(seen: &Seen, expected: &Expected) -> Option<Finding> {
    let found = seen.gpus.len();
    let has_sign = expected.nodes_with[&found] > 1 || !fits_into(seen, &expected.addresses);
    let summary = format!(
        "it has {found} of {} ({}), and may be a smaller server or have lost the others",
        count(expected.gpus, "GPU"),
        expected.basis
    );
    let problem = Problem::unsupported("count_unproven", summary)
        .with_fix("check each kind of node by itself with `--nodes`, and set `hardware` or `gpus`");
    (!expected.is_stated && is_whole_fraction(seen, expected.gpus) && has_sign)
        .then(|| Part::node().finding(check::COUNT, problem, ""))
}
