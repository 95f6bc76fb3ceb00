//! Pairs NICs with GPUs by measured bandwidth, where the PCI bus does not tell which are near.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use flow_checks::{Part, given};
use flow_cluster::{Command, Task};
use flow_engine::{Finding, Problem};

use super::pairing::{Layout, assign};
use super::verdict::paired;
use crate::port::check;
use crate::{Inventory, LinkLayer, PairedGpu, Pairing, Rail};

pub(super) const NAME: &str = "loopback";
const SCRIPT: &str = include_str!("loopback.sh");

/// The longest that one test can take, with its retries.
const LONGEST_TEST: Duration = Duration::from_secs(45);

pub(super) fn task(tools_image: &str, amd: bool) -> Task {
    let (name, image) = if amd {
        ("loopback-rocm", "rdma-tools-rocm")
    } else {
        (NAME, "rdma-tools")
    };
    let image = given(tools_image.to_owned()).unwrap_or_else(|| image.to_owned());
    Task {
        image: Some(image),
        gpus: true,
        rdma: true,
        host_network: true,
        ..Task::new(name)
    }
}

/// Whether there is anything to choose, and a way to measure it: EFA has no RC queue pairs.
pub(super) fn applies(inventory: &Inventory, layout: &Layout) -> bool {
    inventory.flat
        && layout.gpus.len() > 1
        && inventory
            .live()
            .any(|rail| rail.link_layer != LinkLayer::Efa)
}

/// What perftest calls each GPU. CUDA's ordinals need not follow the bus.
fn gpu_names(layout: &Layout) -> Vec<String> {
    layout
        .gpus
        .iter()
        .enumerate()
        .map(|(index, gpu)| {
            if gpu.is_amd() {
                index.to_string()
            } else {
                gpu.address.clone()
            }
        })
        .collect()
}

pub(super) fn command(inventory: &Inventory, layout: &Layout) -> Command {
    let rounds = u32::try_from(inventory.rails.len() + layout.gpus.len()).unwrap_or(u32::MAX);
    Command::new(NAME, argv(inventory, layout)).within(LONGEST_TEST.saturating_mul(rounds))
}

pub(super) fn argv(inventory: &Inventory, layout: &Layout) -> [String; 7] {
    let memory = if layout.gpus.iter().any(|gpu| gpu.is_amd()) {
        "--use_rocm"
    } else {
        "--use_cuda_bus_id"
    };
    let nic = |rail: &Rail| {
        format!(
            "{}:{}:{}",
            rail.device,
            rail.port,
            rail.gid_index
                .map(|index| index.to_string())
                .unwrap_or_default()
        )
    };
    let nics: Vec<String> = inventory.live().map(nic).collect();
    [
        "sh",
        "-c",
        SCRIPT,
        "flow-loopback",
        memory,
        &nics.join(" "),
        &gpu_names(layout).join(" "),
    ]
    .map(str::to_owned)
}

/// Pairs by the lines `DEVICE/PORT GPU GBPS` of `text`. Unless every pair was measured, the
/// pairing stays a guess, and the finding says so.
pub(super) fn pair(inventory: &mut Inventory, layout: &Layout, text: &str) -> Option<Finding> {
    let row = |line| match str::split_whitespace(line).collect::<Vec<_>>()[..] {
        [nic, gpu, gbps] => Some((
            (nic, gpu),
            flow_checks::text::number::<f64>(gbps).filter(|gbps| *gbps > 0.0)?,
        )),
        _ => None,
    };
    let measured: HashMap<(&str, &str), f64> = text.lines().filter_map(row).collect();
    let gpus = gpu_names(layout);
    let of_rail = |rail: &Rail| {
        let nic = format!("{}/{}", rail.device, rail.port);
        gpus.iter()
            .map(|gpu| measured.get(&(nic.as_str(), gpu.as_str())).copied())
            .collect()
    };
    let gbps: Vec<Vec<Option<f64>>> = inventory.rails.iter().map(of_rail).collect();
    if inventory
        .rails
        .iter()
        .zip(&gbps)
        .any(|(rail, row)| !rail.dead && row.contains(&None))
    {
        let failed: Vec<&str> = text
            .lines()
            .filter(|line| row(line).is_none())
            .take(4)
            .collect();
        let problem = Problem::unsupported(
            "pairing_unmeasured",
            "the bus is flat and the loopback test failed, so NICs were paired with GPUs by NUMA node alone",
        );
        let fix = "set `tools_image` to one whose perftest can use GPU memory, or set `loopback` to false";
        return Some(Part::node().finding(
            check::PAIRING,
            problem.with_fix(fix),
            &failed.join("\n"),
        ));
    }
    // The bits of positive numbers sort as the numbers do. A dead NIC takes the GPU that is left.
    let slowness = |nic: usize, gpu: usize| Reverse(gbps[nic][gpu].map(f64::to_bits));
    for (nic, gpu) in assign(gbps.len(), gpus.len(), gbps.len(), slowness) {
        inventory.rails[nic].gpu = Some(PairedGpu {
            loopback_gbps: gbps[nic][gpu],
            ..paired(layout, gpu)
        });
    }
    inventory.pairing = Pairing::LoopbackBandwidth;
    None
}
