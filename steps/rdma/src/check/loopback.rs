//! Pairs NICs with GPUs by measured bandwidth, where the PCI bus does not tell which are near.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use flow_checks::{Assessment, Part};
use flow_cluster::{Command, Task};
use flow_engine::{Component, Limits, Problem};

use super::pairing::assign;
use crate::port::check;
use crate::{Inventory, LinkLayer, PairedGpu, Pairing, Rail, metrics};

pub(super) const NAME: &str = "loopback";
const SCRIPT: &str = include_str!("loopback.sh");

/// The longest that one test can take, with its retries.
const LONGEST_TEST: Duration = Duration::from_secs(45);

/// The key in `images.yaml` of the image with perftest for these GPUs.
pub(super) fn default_image(amd: bool) -> &'static str {
    if amd { "rdma-tools-rocm" } else { "rdma-tools" }
}

pub(super) fn task(tools_image: Option<&str>, amd: bool) -> Task {
    let name = if amd { "loopback-rocm" } else { NAME };
    let image = tools_image.unwrap_or(default_image(amd)).to_owned();
    Task {
        image: Some(image),
        gpus: true,
        rdma: true,
        host_network: true,
        ..Task::new(name)
    }
}

/// Whether there is a pairing to choose, and a way to measure it. EFA has no RC queue pairs, which
/// the test needs.
pub(super) fn is_possible(inventory: &Inventory, gpus: &[PairedGpu]) -> bool {
    gpus.len() > 1
        && inventory
            .live()
            .any(|rail| rail.link_layer != LinkLayer::Efa)
}

/// What perftest calls each GPU. CUDA's ordinals need not follow the bus, so NVIDIA's go by address.
fn gpu_names(gpus: &[PairedGpu]) -> Vec<String> {
    let name = |gpu: &PairedGpu| {
        if gpu.amd {
            gpu.index.to_string()
        } else {
            gpu.bus_id.clone()
        }
    };
    gpus.iter().map(name).collect()
}

pub(super) fn command(inventory: &Inventory, gpus: &[PairedGpu]) -> Command {
    let rounds = u32::try_from(inventory.rails.len() + gpus.len()).unwrap_or(u32::MAX);
    Command::new(NAME, argv(inventory, gpus)).within(LONGEST_TEST.saturating_mul(rounds))
}

pub(super) fn argv(inventory: &Inventory, gpus: &[PairedGpu]) -> [String; 7] {
    let memory = if gpus.iter().any(|gpu| gpu.amd) {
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
        &gpu_names(gpus).join(" "),
    ]
    .map(str::to_owned)
}

/// Gives each NIC the GPU with which it was fastest, from the lines `DEVICE/PORT GPU GBPS` of `text`.
/// If any pair was not measured, the pairing by NUMA node is kept, and a finding says so.
pub(super) fn pair(inventory: &mut Inventory, gpus: &[PairedGpu], text: &str) -> Assessment {
    let mut assessment = Assessment::default();
    let row = |line| match str::split_whitespace(line).collect::<Vec<_>>()[..] {
        [nic, gpu, gbps] => Some((
            (nic, gpu),
            flow_checks::text::number::<f64>(gbps).filter(|gbps| *gbps > 0.0)?,
        )),
        _ => None,
    };
    let measured: HashMap<(&str, &str), f64> = text.lines().filter_map(row).collect();
    let names = gpu_names(gpus);
    let of_rail = |rail: &Rail| {
        let nic = format!("{}/{}", rail.device, rail.port);
        names
            .iter()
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
        let finding =
            Part::node().finding(check::PAIRING, problem.with_fix(fix), &failed.join("\n"));
        assessment.findings.push(finding);
        return assessment;
    }
    // The bits of positive numbers sort as the numbers do. A dead NIC takes the GPU that is left.
    let slowness = |nic: usize, gpu: usize| Reverse(gbps[nic][gpu].map(f64::to_bits));
    for (nic, gpu) in assign(gbps.len(), gpus.len(), gbps.len(), slowness) {
        let (rail, loopback_gbps) = (&mut inventory.rails[nic], gbps[nic][gpu]);
        rail.gpu = Some(PairedGpu {
            loopback_gbps,
            ..gpus[gpu].clone()
        });
        // It has no limit here, because `fabric.rdma` judges the NIC's bandwidth.
        if let Some(gbps) = loopback_gbps {
            let part = Part::new(Component::Nic, Some(rail.device.clone()));
            let part = part.with_id(rail.guid.as_deref());
            assessment.measure(&part, &metrics::LOOPBACK, gbps, &Limits::default());
        }
    }
    inventory.pairing = Pairing::LoopbackBandwidth;
    assessment
}
