//! What a node should have: from an input, from its type, or as much as the best of its peers.

use std::collections::BTreeMap;

use flow_checks::{given, majority};
use flow_hardware::Hardware;

use super::Params;
use super::collect::Seen;
use crate::gpu::Gpu;
use crate::judge::{nvlink, pcie};

/// GPUs joined by less than this, in GB/s, are joined by PCIe.
const LEAST_NVLINK: f64 = 100.0;

/// A type's `peak` counts payload, of which a link carries a multiple of this, in GB/s.
const LINK_STEP: f64 = 25.0;

/// The commonest NVIDIA driver and the commonest AMD one.
pub(super) type Drivers = [Option<String>; 2];

pub(super) struct Expected {
    pub(super) gpus: usize,
    /// Who says so.
    pub(super) basis: String,
    /// Whether an input or a type says so, and not only the nodes themselves.
    pub(super) is_stated: bool,
    /// How many of the nodes have each number of GPUs.
    pub(super) nodes_with: BTreeMap<usize, usize>,
    /// The most GPUs that the scheduler offers on any of them.
    pub(super) offered: u32,
    /// Where the GPUs are on most of the nodes that have them all.
    pub(super) addresses: Vec<String>,
    pub(super) nvlinks: usize,
    /// Whether the GPUs are cards, and most nodes have no NVLink bridges between them.
    pub(super) bridges_are_optional: bool,
    /// The rate of the fastest NVLink, in GB/s.
    pub(super) nvlink_rate: Option<f64>,
    pub(super) drivers: Drivers,
    pub(super) vbios: Option<String>,
    pub(super) pcie: pcie::Peers,
}

/// Splits nodes of no known type into models of server: by their GPUs' product name, and then by
/// size. Smaller nodes are a model of their own if there are several, and their GPUs are at other
/// addresses than those of the larger ones.
pub(super) fn by_model(group: Vec<Seen>) -> Vec<Vec<Seen>> {
    let commonest = majority(group.iter().filter_map(Seen::product));
    let mut models = Vec::new();
    for product in split(group, |seen| seen.product().or(commonest.clone())) {
        let largest = product
            .iter()
            .map(Seen::addresses)
            .max_by_key(Vec::len)
            .unwrap_or_default();
        let is_smaller_model =
            |seen: &Seen| is_whole_fraction(seen, largest.len()) && !fits_into(seen, &largest);
        let sizes = nodes_with(product.iter().filter(|seen| is_smaller_model(seen)));
        models.extend(split(product, |seen| {
            Some(seen.gpus.len()).filter(|size| is_smaller_model(seen) && sizes[size] > 1)
        }));
    }
    models
}

fn split<K: Ord>(group: Vec<Seen>, key: impl Fn(&Seen) -> K) -> Vec<Vec<Seen>> {
    let mut parts = BTreeMap::<K, Vec<Seen>>::new();
    for seen in group {
        parts.entry(key(&seen)).or_default().push(seen);
    }
    parts.into_values().collect()
}

fn nodes_with<'a>(group: impl Iterator<Item = &'a Seen<'a>>) -> BTreeMap<usize, usize> {
    let mut nodes = BTreeMap::new();
    for seen in group {
        *nodes.entry(seen.gpus.len()).or_default() += 1;
    }
    nodes
}

/// Whether a node has as many GPUs as a smaller server would, and shows no sign of more.
pub(super) fn is_whole_fraction(seen: &Seen, largest: usize) -> bool {
    let found = seen.gpus.len();
    found.is_power_of_two() && 2 * found <= largest && seen.on_bus.len() <= found
}

pub(super) fn fits_into(seen: &Seen, addresses: &[String]) -> bool {
    seen.addresses()
        .iter()
        .all(|address| addresses.contains(address))
}

pub(super) fn usual_drivers<'a>(fleet: impl Iterator<Item = &'a Seen<'a>> + Clone) -> Drivers {
    [(false, fleet.clone()), (true, fleet)].map(|(amd, fleet)| {
        majority(
            fleet
                .filter(|seen| seen.amd == amd)
                .filter_map(|seen| seen.driver.clone()),
        )
    })
}

impl Expected {
    pub(super) fn of(
        group: &[Seen],
        hardware: Option<&Hardware>,
        params: &Params,
        drivers: &Drivers,
    ) -> Self {
        let gpus = || group.iter().flat_map(|seen| &seen.gpus);
        let links = || group.iter().filter_map(|seen| seen.links.as_deref());
        let offered = group
            .iter()
            .map(|seen| seen.answer.node.gpus)
            .max()
            .unwrap_or(0);
        let (count, basis) = match (given(params.gpus), hardware) {
            (Some(count), _) => (count, "as asked".to_owned()),
            (None, Some(hardware)) => (
                hardware.gpus.count.get().into(),
                format!("as {} has", hardware.name),
            ),
            (None, None) => most_shown(group),
        };
        let whole = group.iter().filter(|seen| seen.gpus.len() == count);
        let nvlink_rate = nvlink::fastest(links().flatten());
        let most_links = links().map(nvlink::expected).max().unwrap_or(0);
        Self {
            gpus: count,
            basis,
            is_stated: given(params.gpus).is_some() || hardware.is_some(),
            nodes_with: nodes_with(group.iter()),
            offered,
            addresses: majority(whole.map(Seen::addresses)).unwrap_or_default(),
            nvlinks: given(params.nvlinks)
                .unwrap_or_else(|| nvlinks(hardware, most_links, nvlink_rate)),
            bridges_are_optional: given(params.nvlinks).is_none()
                && hardware.is_none()
                && links().flatten().all(nvlink::is_card)
                && majority(links().map(nvlink::expected)) == Some(0),
            nvlink_rate,
            drivers: drivers.clone(),
            vbios: majority(gpus().filter_map(|gpu| gpu.vbios.clone())),
            pcie: pcie::Peers {
                width: gpus().filter_map(|gpu| gpu.pcie.width_max).max(),
                generation: gpus().filter_map(|gpu| gpu.pcie.generation_max).max(),
                may_be_half_wired: hardware.is_none() && pcie::none_is_wider(gpus()),
            },
        }
    }
}

/// The most GPUs that any of the nodes shows a sign of, and which sign that is.
fn most_shown(group: &[Seen]) -> (usize, String) {
    let mut most = (1, "as every GPU node has".to_owned());
    let none_answers = group.iter().all(|seen| seen.gpus.is_empty());
    let mut consider = |count: usize, basis: &dyn Fn() -> String| {
        if count > most.0 {
            most = (count, basis());
        }
    };
    for seen in group {
        consider(seen.gpus.len(), &|| {
            format!("as {} has", seen.answer.node.name)
        });
    }
    for seen in group
        .iter()
        .filter(|seen| !seen.gpus.iter().any(Gpu::is_partitioned))
    {
        let node = seen.answer.node;
        // With time slicing a scheduler offers each GPU several times over, and so does a bus with SR-IOV.
        let signs = [
            (node.gpus as usize, "the scheduler says"),
            (seen.on_bus.len(), "the PCI bus shows"),
        ];
        for (count, sign) in signs {
            if count < 2 * seen.gpus.len() || none_answers {
                consider(count, &|| format!("as {sign} of {}", node.name));
            }
        }
    }
    most
}

/// `most` is the most links that a GPU of any of the nodes has, and `rate` that of the fastest.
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
