//! What a node should have: what an input says, what its type says, or else as much as the best of
//! the similar nodes has.

use std::collections::BTreeMap;

use flow_checks::{Answer, hardware_of, majority, peers};
use flow_engine::{Files, Problem};
use flow_hardware::Hardware;

use super::GpuCheck;
use super::collect::NodeGpus;
use crate::gpu::Gpu;
use crate::judge::{nvlink, pcie};

/// GPUs joined by less than this, in GB/s, are joined by PCIe.
const LEAST_NVLINK: f64 = 100.0;

/// A link's payload rate is a multiple of this, in GB/s. `nvidia-smi` shows a slightly higher rate,
/// while a type's `peak` counts only payload.
const LINK_STEP: f64 = 25.0;

/// The commonest NVIDIA driver and the commonest AMD one.
pub(super) type Drivers = [Option<String>; 2];

pub(super) struct ExpectedGpus {
    pub(super) gpus: usize,
    /// Where that number comes from, such as "as p5.48xlarge has".
    pub(super) basis: String,
    /// Whether an input or a type says so, and not only the nodes themselves.
    pub(super) is_stated: bool,
    /// How many of the nodes have each number of GPUs.
    pub(super) nodes_with: BTreeMap<usize, usize>,
    /// The most GPUs that the scheduler offers on any of them.
    pub(super) offered: u32,
    /// The GPUs' PCI addresses on most of the nodes that have all their GPUs.
    pub(super) addresses: Vec<String>,
    pub(super) nvlinks: usize,
    /// Whether the GPUs are cards, and most nodes have no NVLink bridges between them.
    pub(super) bridges_are_optional: bool,
    /// The rate of the fastest NVLink, in GB/s.
    pub(super) nvlink_rate: Option<f64>,
    pub(super) drivers: Drivers,
    pub(super) vbios: Option<String>,
    pub(super) best_slot: pcie::BestSlot,
}

/// Nodes that should all have the same GPUs.
pub(super) struct SimilarNodes<'a> {
    pub(super) hardware: Option<Hardware>,
    pub(super) nodes: Vec<NodeGpus<'a>>,
}

/// Reads the answers, and groups them by the nodes' type or, where that is unknown, by their model.
pub(super) fn similar_nodes<'a>(
    answers: Vec<Answer<'a>>,
    files: &Files,
) -> Result<Vec<SimilarNodes<'a>>, Problem> {
    let mut groups = Vec::new();
    for group in peers(answers) {
        let hardware = hardware_of(group[0].node, files)?;
        let nodes: Vec<NodeGpus> = group.into_iter().map(NodeGpus::read).collect();
        if hardware.is_some() {
            groups.push(SimilarNodes { hardware, nodes });
        } else {
            groups.extend(by_model(nodes).into_iter().map(|nodes| SimilarNodes {
                hardware: None,
                nodes,
            }));
        }
    }
    Ok(groups)
}

/// Splits nodes of no known type into models of server: by their GPUs' product name, and then by
/// size. Smaller nodes are a model of their own if there are several, and their GPUs are at other
/// addresses than those of the larger ones.
fn by_model(group: Vec<NodeGpus>) -> Vec<Vec<NodeGpus>> {
    let commonest = majority(group.iter().filter_map(NodeGpus::product));
    let mut models = Vec::new();
    for product in split(group, |node| node.product().or(commonest.clone())) {
        let largest = product
            .iter()
            .map(NodeGpus::addresses)
            .max_by_key(Vec::len)
            .unwrap_or_default();
        let is_smaller_model = |node: &NodeGpus| {
            may_be_smaller_server(node, largest.len()) && !fits_into(node, &largest)
        };
        let sizes = nodes_with(product.iter().filter(|node| is_smaller_model(node)));
        models.extend(split(product, |node| {
            Some(node.gpus.len()).filter(|size| is_smaller_model(node) && sizes[size] > 1)
        }));
    }
    models
}

fn split<K: Ord>(group: Vec<NodeGpus>, key: impl Fn(&NodeGpus) -> K) -> Vec<Vec<NodeGpus>> {
    let mut parts = BTreeMap::<K, Vec<NodeGpus>>::new();
    for node in group {
        parts.entry(key(&node)).or_default().push(node);
    }
    parts.into_values().collect()
}

fn nodes_with<'a>(group: impl Iterator<Item = &'a NodeGpus<'a>>) -> BTreeMap<usize, usize> {
    let mut nodes = BTreeMap::new();
    for node in group {
        *nodes.entry(node.gpus.len()).or_default() += 1;
    }
    nodes
}

/// Whether a node has as many GPUs as a smaller server would, and shows no sign of more.
pub(super) fn may_be_smaller_server(node: &NodeGpus, largest: usize) -> bool {
    let found = node.gpus.len();
    found.is_power_of_two() && 2 * found <= largest && node.on_bus.len() <= found
}

pub(super) fn fits_into(node: &NodeGpus, addresses: &[String]) -> bool {
    node.addresses()
        .iter()
        .all(|address| addresses.contains(address))
}

pub(super) fn commonest_drivers(fleet: &[&NodeGpus]) -> Drivers {
    [false, true].map(|amd| {
        let of_vendor = fleet.iter().filter(|node| node.amd == amd);
        majority(of_vendor.filter_map(|node| node.driver.as_ref())).cloned()
    })
}

impl ExpectedGpus {
    pub(super) fn of(
        group: &[NodeGpus],
        hardware: Option<&Hardware>,
        params: &GpuCheck,
        drivers: &Drivers,
    ) -> Self {
        let gpus = || group.iter().flat_map(|node| &node.gpus);
        let links = || group.iter().filter_map(|node| node.links.as_deref());
        let offered = group
            .iter()
            .map(|node| node.answer.node.gpus)
            .max()
            .unwrap_or(0);
        let (count, basis) = match (params.gpus, hardware) {
            (Some(count), _) => (count, "as asked".to_owned()),
            (None, Some(hardware)) => (
                hardware.gpus.count.get().into(),
                format!("as {} has", hardware.name),
            ),
            (None, None) => most_shown(group),
        };
        let complete = group.iter().filter(|node| node.gpus.len() == count);
        let nvlink_rate = nvlink::fastest(links().flatten());
        let most_links = links().map(nvlink::expected).max().unwrap_or(0);
        Self {
            gpus: count,
            basis,
            is_stated: params.gpus.is_some() || hardware.is_some(),
            nodes_with: nodes_with(group.iter()),
            offered,
            addresses: majority(complete.map(NodeGpus::addresses)).unwrap_or_default(),
            nvlinks: params
                .nvlinks
                .unwrap_or_else(|| nvlinks(hardware, most_links, nvlink_rate)),
            bridges_are_optional: params.nvlinks.is_none()
                && hardware.is_none()
                && links().flatten().all(nvlink::is_card)
                && majority(links().map(nvlink::expected)) == Some(0),
            nvlink_rate,
            drivers: drivers.clone(),
            vbios: majority(gpus().filter_map(|gpu| gpu.vbios.as_ref())).cloned(),
            best_slot: pcie::BestSlot {
                width: gpus().filter_map(|gpu| gpu.pcie.width_max).max(),
                generation: gpus().filter_map(|gpu| gpu.pcie.generation_max).max(),
                may_be_half_wired: hardware.is_none() && pcie::none_is_wider(gpus()),
            },
        }
    }
}

/// The most GPUs that the driver, the scheduler or the PCI bus shows on any of the nodes, and where
/// that number comes from.
fn most_shown(group: &[NodeGpus]) -> (usize, String) {
    let mut most = (1, "as every GPU node has".to_owned());
    let none_answers = group.iter().all(|node| node.gpus.is_empty());
    let mut consider = |count: usize, basis: &dyn Fn() -> String| {
        if count > most.0 {
            most = (count, basis());
        }
    };
    for node in group {
        consider(node.gpus.len(), &|| {
            format!("as {} has", node.answer.node.name)
        });
    }
    for node in group
        .iter()
        .filter(|node| !node.gpus.iter().any(Gpu::is_partitioned))
    {
        let listed = node.answer.node;
        // With time slicing a scheduler offers each GPU several times over, and so does a bus with SR-IOV.
        let signs = [
            (listed.gpus as usize, "the scheduler says"),
            (node.on_bus.len(), "the PCI bus shows"),
        ];
        for (count, sign) in signs {
            if count < 2 * node.gpus.len() || none_answers {
                consider(count, &|| format!("as {sign} of {}", listed.name));
            }
        }
    }
    most
}

/// How many NVLinks a GPU should have up. With a type, that is its `peak` divided by the rate of one
/// link. `most` is the most links that a GPU of any of the nodes has, and `rate` that of the fastest.
fn nvlinks(hardware: Option<&Hardware>, most: usize, rate: Option<f64>) -> usize {
    let Some(peak) = hardware
        .map(|hardware| hardware.gpu_links.peak)
        .filter(|peak| *peak >= LEAST_NVLINK)
    else {
        return most;
    };
    let Some(rate) = rate else {
        return most.max(1);
    };
    let payload = (rate / LINK_STEP).floor().max(1.0) * LINK_STEP;
    (1..=u8::MAX)
        .take_while(|links| f64::from(*links) * payload <= peak)
        .count()
}
