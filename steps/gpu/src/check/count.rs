//! Whether a node has all of its GPUs, and the scheduler offers them.

use flow_checks::{Assessment, Part, figure, pci};
use flow_engine::text::count;
use flow_engine::{Finding, Limits, Problem, Status};

use super::collect::NodeGpus;
use super::fleet::{ExpectedGpus, fits_into, may_be_smaller_server};
use crate::gpu::Gpu;
use crate::judge::{check, metrics};

const FIND_GPU: &str = "power the node off and on; if the GPU stays away, reseat or replace it";

/// Measures the number of GPUs. The findings that `assessment` has so far may already name lost
/// GPUs, from the error messages of `nvidia-smi`. Those GPUs are not reported again.
pub(super) fn judge(node: &NodeGpus, expected: &ExpectedGpus, assessment: &mut Assessment) {
    let may_be_smaller = perhaps_smaller(node, expected);
    let floor = Some(figure(expected.gpus as u64)).filter(|_| may_be_smaller.is_none());
    let found = Some(node.gpus.len() as u64);
    let limits = Limits::between(floor, None);
    let status = assessment.count(&Part::node(), &metrics::GPU_COUNT, found, &limits);
    let findings = if let Some(doubt) = may_be_smaller {
        vec![doubt]
    } else if status == Status::Pass {
        let doubts = [not_offered(node, expected), unproven(node, expected)];
        doubts.into_iter().flatten().collect()
    } else {
        missing(node, expected, &assessment.findings)
    };
    assessment.findings.extend(findings);
}

/// One finding for each missing GPU if their addresses can be told, and otherwise one for the node.
fn missing(node: &NodeGpus, expected: &ExpectedGpus, reported: &[Finding]) -> Vec<Finding> {
    let found = node.gpus.len();
    let present = node.addresses();
    let places = [&node.on_bus, &expected.addresses]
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
    let is_reported = |address: &String| {
        reported.iter().any(|finding| {
            finding
                .details
                .get("bus_id")
                .and_then(|id| pci::address(id.as_str()?))
                .as_ref()
                == Some(address)
        })
    };
    let finding = |(index, address): (u64, &String)| {
        let how = if node.on_bus.contains(address) {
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
        .filter(|(_, address)| !present.contains(address) && !is_reported(address))
        .map(finding)
        .collect()
}

fn not_offered(node: &NodeGpus, expected: &ExpectedGpus) -> Option<Finding> {
    let offered = node.answer.node.gpus;
    let partitioned = node.gpus.iter().any(Gpu::is_partitioned);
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
            count(node.gpus.len(), "GPU")
        ),
    );
    Some(Part::node().finding(
        check::COUNT,
        problem.with_fix("read the device plugin's log, or check the node's gres.conf"),
        "",
    ))
}

/// If every node has 7 GPUs, each of them may have lost one. Servers are built with 1, 2, 4, 8 or
/// 16, so the user has to confirm any other number.
fn unproven(node: &NodeGpus, expected: &ExpectedGpus) -> Option<Finding> {
    let found = node.gpus.len();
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
fn perhaps_smaller(node: &NodeGpus, expected: &ExpectedGpus) -> Option<Finding> {
    let found = node.gpus.len();
    let is_plausible = !expected.is_stated
        && may_be_smaller_server(node, expected.gpus)
        && (expected.nodes_with[&found] > 1 || !fits_into(node, &expected.addresses));
    if !is_plausible {
        return None;
    }
    let summary = format!(
        "it has {found} of {} ({}), and may be a smaller server or have lost the others",
        count(expected.gpus, "GPU"),
        expected.basis
    );
    let problem = Problem::unsupported("count_unproven", summary)
        .with_fix("check each kind of node by itself with `--nodes`, and set `hardware` or `gpus`");
    Some(Part::node().finding(check::COUNT, problem, ""))
}
