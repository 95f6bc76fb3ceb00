//! The GPUs and NICs of one node that must each have a value, with their serial numbers.

use std::collections::HashMap;

use flow_engine::{Component, NodeVerdicts};
use serde::Deserialize;
use serde_json::Value;

use super::file::Per;

/// Prints what [`Devices::add_listing`] reads.
pub(super) const LIST: [&str; 5] = [
    "sh",
    "-c",
    include_str!("devices.sh"),
    "flow-devices",
    "/sys",
];

#[derive(Clone, Debug, Default)]
pub(super) struct Devices {
    pub(super) gpus: Vec<Device>,
    pub(super) nics: Vec<Device>,
    /// NICs that the node has, but that are not measured: those for management, and dead ones.
    other_nics: Vec<String>,
    /// Whether `nics` comes from an earlier step, and so holds only the NICs for GPU traffic.
    pub(super) has_inventory: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Device {
    pub(super) name: String,
    /// Its ids, each with its key in a finding. The one that a technician can best use is first.
    pub(super) ids: Vec<(&'static str, String)>,
}

/// What a device in a script's output turns out to be.
pub(super) enum Found {
    At(usize),
    NotMeasured,
    Unknown,
}

/// As much of an entry of `rdma.check`'s inventory as is needed here.
#[derive(Deserialize)]
struct NodeInventory {
    node: String,
    rails: Vec<Rail>,
}

#[derive(Deserialize)]
struct Rail {
    device: String,
    dead: bool,
    guid: Option<String>,
}

/// The NICs for GPU traffic of each node that an earlier step has looked at.
pub(super) struct Inventory(HashMap<String, Vec<Rail>>);

impl Inventory {
    pub(super) fn new(provided: Option<Value>) -> Self {
        let nodes = provided.and_then(|value| Vec::<NodeInventory>::deserialize(value).ok());
        let entries = nodes.into_iter().flatten();
        Self(entries.map(|entry| (entry.node, entry.rails)).collect())
    }
}

impl Devices {
    /// So many GPUs, and these NICs.
    pub(super) fn named(gpus: u32, nics: impl IntoIterator<Item = String>) -> Self {
        let device = |name| Device {
            name,
            ids: Vec::new(),
        };
        Self {
            gpus: (0..gpus).map(|gpu| device(format!("gpu{gpu}"))).collect(),
            nics: nics.into_iter().map(device).collect(),
            ..Self::default()
        }
    }

    /// What is known of `node` before anything runs on it. NICs that have failed are left out.
    pub(super) fn expected(
        node: &str,
        gpus: u32,
        inventory: &Inventory,
        roster: &NodeVerdicts,
    ) -> Self {
        let mut devices = Self::named(gpus, []);
        devices.has_inventory = inventory.0.contains_key(node);
        for rail in inventory.0.get(node).into_iter().flatten() {
            let has_failed = roster.failed_parts(node).any(|part| {
                part.component == Component::Nic && part.device.as_ref() == Some(&rail.device)
            });
            if rail.dead || has_failed {
                devices.other_nics.push(rail.device.clone());
            } else if devices.nics.iter().all(|nic| nic.name != rail.device) {
                devices.nics.push(Device {
                    name: rail.device.clone(),
                    ids: rail
                        .guid
                        .iter()
                        .map(|guid| ("guid", guid.clone()))
                        .collect(),
                });
            }
        }
        devices
    }

    /// Adds what [`LIST`] printed.
    pub(super) fn add_listing(&mut self, listing: &str) {
        for line in listing.lines() {
            match line.split(',').map(str::trim).collect::<Vec<_>>()[..] {
                ["gpu", index, serial, uuid] => {
                    let gpu = index
                        .parse()
                        .ok()
                        .and_then(|at: usize| self.gpus.get_mut(at));
                    if let Some(gpu) = gpu {
                        let ids = [("serial", serial), ("uuid", uuid)].into_iter();
                        let known = ids.filter(|(_, id)| is_id(id));
                        gpu.ids = known.map(|(key, id)| (key, id.to_owned())).collect();
                    }
                }
                ["nic", name, _] if self.has_inventory => self.other_nics.push(name.to_owned()),
                ["nic", name, guid] => self.nics.push(Device {
                    name: name.to_owned(),
                    ids: Vec::from_iter(is_id(guid).then(|| ("guid", format!("0x{guid}")))),
                }),
                _ => {}
            }
        }
    }

    /// The devices that have a value of their own. A node has none.
    pub(super) fn of(&self, per: Per) -> &[Device] {
        match per {
            Per::Node => &[],
            Per::Gpu => &self.gpus,
            Per::Nic => &self.nics,
        }
    }

    /// Finds a device by its name or one of its ids, or a GPU by its index.
    pub(super) fn find(&self, per: Per, written: &str) -> Found {
        let devices = self.of(per);
        let by_index = gpu_index(written).and_then(|index| usize::try_from(index).ok());
        let by_index = by_index.filter(|index| per == Per::Gpu && *index < devices.len());
        let is_it = |device: &Device| {
            let mut names = device.ids.iter().map(|(_, id)| id).chain([&device.name]);
            names.any(|name| name.eq_ignore_ascii_case(written))
        };
        match by_index.or_else(|| devices.iter().position(is_it)) {
            Some(index) => Found::At(index),
            None if per == Per::Nic && self.other_nics.iter().any(|nic| nic == written) => {
                Found::NotMeasured
            }
            None => Found::Unknown,
        }
    }
}

/// 3 for `gpu3`, `GPU 3`, `3` and `3.0`.
pub(super) fn gpu_index(written: &str) -> Option<u32> {
    let lower = written.trim_end_matches(".0").to_ascii_lowercase();
    lower
        .strip_prefix("gpu")
        .unwrap_or(&lower)
        .trim()
        .parse()
        .ok()
}

/// Tools print `[N/A]` or zeros for an id that a device does not have.
pub(super) fn is_id(text: &str) -> bool {
    !text.starts_with('[') && text != "N/A" && text.contains(|c| c != '0')
}
