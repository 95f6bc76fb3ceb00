//! `amd-smi` as JSON or as text, and what `amdgpu` puts in sysfs.

use std::collections::BTreeMap;

use flow_checks::text::{json_documents, number};
use flow_checks::{Fields, pci};
use serde_json::Value;

use crate::gpu::{Clocks, Ecc, Fabric, Gpu, Pcie, Repairs, sum};

/// The causes of a slowdown that are faults. The power cap is not.
const VIOLATIONS: [&str; 4] = ["prochot", "socket_thermal", "vr_thermal", "hbm_thermal"];

/// Reads the output of one command or of several, whose entries are joined by their numbers.
pub(crate) fn read(texts: &[&str]) -> Option<Vec<Gpu>> {
    let mut entries: BTreeMap<u64, Fields> = BTreeMap::new();
    for text in texts {
        let mut found = Vec::new();
        for document in json_documents(text) {
            json_entries(&document, &mut found);
        }
        if found.is_empty() {
            found = text_entries(text);
        }
        for (index, fields) in found {
            entries.entry(index).or_default().merge(fields);
        }
    }
    let gpus: Vec<Gpu> = entries
        .iter()
        .map(|(index, fields)| gpu(*index, fields))
        .collect();
    (!gpus.is_empty()).then(|| devices(gpus))
}

/// The entries are in a list, which newer versions wrap in `gpu_data` or the command's own key.
fn json_entries(value: &Value, found: &mut Vec<(u64, Fields)>) {
    match value {
        Value::Object(map) => match map.get("gpu").and_then(Value::as_u64) {
            Some(index) => found.push((index, Fields::json(value))),
            None => map.values().for_each(|value| json_entries(value, found)),
        },
        Value::Array(items) => items.iter().for_each(|item| json_entries(item, found)),
        _ => {}
    }
}

fn text_entries(text: &str) -> Vec<(u64, Fields)> {
    let heading = |line: &str| line.trim().strip_prefix("GPU: ")?.parse::<u64>().ok();
    let lines: Vec<&str> = text.lines().collect();
    let bodies = lines.split(|line| heading(line).is_some()).skip(1);
    lines
        .iter()
        .copied()
        .filter_map(heading)
        .zip(bodies.map(|body| Fields::indented(body.iter().copied())))
        .collect()
}

/// Keeps one entry for each physical GPU. The other partitions of a GPU are further functions of
/// its PCI address or, if the output has no addresses, entries without any values. A partition that
/// shows uncorrectable errors is kept.
pub(super) fn devices(gpus: Vec<Gpu>) -> Vec<Gpu> {
    let slot = |gpu: &Gpu| Some(gpu.address()?.split_once('.')?.0.to_owned());
    let is_blank = |gpu: &Gpu| {
        gpu.bus_id.is_none()
            && gpu.pcie.width.is_none()
            && gpu.clocks.temperature.is_none()
            && gpu.ecc.uncorrected_volatile.is_none()
    };
    let stride = gpus
        .iter()
        .skip(1)
        .position(|gpu| !is_blank(gpu))
        .map_or(gpus.len(), |gap| gap + 1);
    // Every GPU has the same number of partitions. A single entry without values is therefore a GPU
    // that did not answer.
    let partitioned = gpus.len().is_multiple_of(stride)
        && gpus
            .iter()
            .enumerate()
            .all(|(at, gpu)| is_blank(gpu) != at.is_multiple_of(stride));
    let mut devices: Vec<Gpu> = Vec::new();
    for gpu in gpus {
        let repeats = slot(&gpu).is_some() && devices.iter().any(|known| slot(known) == slot(&gpu));
        let shows_errors = gpu.ecc.uncorrected_volatile > Some(0);
        if shows_errors || !(repeats || partitioned && is_blank(&gpu)) {
            devices.push(gpu);
        }
    }
    devices
}

fn gpu(index: u64, fields: &Fields) -> Gpu {
    let errors = |kind: &str| {
        let ending = format!(".{kind}_count");
        let of_blocks = fields
            .iter()
            .filter(|(path, _)| path.starts_with("ecc_blocks.") && path.ends_with(&ending));
        let total = fields.count(&[
            &format!("ecc.total_{kind}_count"),
            &format!("ecc.total_{kind}"),
            &format!("ecc.{kind}"),
            // Text that has lost its indentation
            &format!("total_{kind}_count"),
        ]);
        total.max(sum(of_blocks.map(|(_, count)| number(count))))
    };
    let pages = |list: &str| {
        let start = format!("{list}.");
        let listed = fields
            .iter()
            .filter(|(path, _)| path.starts_with(&start) && path.ends_with("page_address"))
            .count();
        (listed > 0 || fields.get(&[list]).is_some()).then_some(listed as u64)
    };
    Gpu {
        index: Some(index),
        name: fields.text(&["asic.market_name", "board.product_name"]),
        uuid: fields.text(&["uuid"]),
        serial: fields.text(&["board.product_serial", "asic.asic_serial"]),
        bus_id: fields.text(&["bus.bdf", "bdf"]),
        driver: fields.text(&["driver.version", "driver.driver_version", "driver_version"]),
        vbios: fields.text(&["vbios.part_number", "vbios.version", "ifwi.part_number"]),
        memory_mib: fields.count(&["vram.size", "vram.vram_size_mb"]),
        numa: fields.count(&["numa.node"]),
        ecc: Ecc {
            uncorrected_volatile: errors("uncorrectable"),
            corrected_volatile: errors("correctable"),
            deferred: errors("deferred"),
            ..Ecc::default()
        },
        repairs: Repairs {
            retired_pages: pages("retired"),
            retirement_pending: pages("pending").map(|pages| pages > 0),
            unrepairable: pages("un_res").map(|pages| pages > 0),
            ..Repairs::default()
        },
        clocks: clocks(fields),
        pcie: Pcie {
            width: fields
                .count(&["pcie.width", "pcie.current_width"])
                .filter(|width| *width > 0),
            width_max: fields.count(&["bus.max_pcie_width"]),
            replays: fields.count(&["pcie.replay_count"]),
            ..Pcie::default()
        },
        fabric: Fabric {
            broken: broken_links(fields),
            xgmi_shown: fields
                .get(&["xgmi_err", "link_status", "link_status.0"])
                .is_some(),
            ..Fabric::default()
        },
        ..Gpu::default()
    }
}

fn clocks(fields: &Fields) -> Clocks {
    let temperature = fields.count(&["temperature.hotspot", "temperature.edge"]);
    let limit = fields
        .count(&["limit.slowdown_hotspot_temperature"])
        .filter(|limit| *limit > 0);
    let states = VIOLATIONS.map(|cause| {
        (
            cause,
            fields.flag(&[&format!("throttle.{cause}_violation_status")]),
        )
    });
    let active = states
        .iter()
        .filter(|(_, state)| *state == Some(true))
        .map(|(cause, _)| *cause);
    Clocks {
        throttling: states
            .iter()
            .any(|(_, state)| state.is_some())
            .then(|| active.collect()),
        temperature,
        margin: limit
            .zip(temperature)
            .and_then(|(limit, now)| limit.checked_signed_diff(now)),
        ..Clocks::default()
    }
}

fn broken_links(fields: &Fields) -> Vec<String> {
    let is_broken = |(path, value): &(&str, &str)| {
        let value = value.to_lowercase();
        let clean = Fields::is_absent(&value)
            || value == "0"
            || value.replace('_', " ").contains("no error");
        (*path == "xgmi_err" && !clean)
            || (path.starts_with("link_status") && value.split(' ').any(|state| state == "d"))
    };
    fields
        .iter()
        .filter(is_broken)
        .map(|(path, value)| format!("{path}: {value}"))
        .collect()
}

/// What the driver shows about a GPU in sysfs, on a host without AMD's tools.
pub(crate) fn from_sysfs(index: u64, device: &pci::Device) -> Gpu {
    let text = |file| device.file(file).map(str::to_owned);
    let errors = |kind: &str| {
        let lines = device
            .lines()
            .filter(|(file, _)| file.ends_with("_err_count"));
        sum(lines.map(|(_, line)| number(line.strip_prefix(kind)?)))
    };
    Gpu {
        index: Some(index),
        name: text("product_name"),
        uuid: text("unique_id"),
        serial: text("serial_number"),
        bus_id: Some(device.address.clone()),
        vbios: text("vbios_version"),
        ecc: Ecc {
            uncorrected_volatile: errors("ue:"),
            corrected_volatile: errors("ce:"),
            deferred: errors("de:"),
            ..Ecc::default()
        },
        pcie: Pcie {
            width: device.link().map(|link| link.width.into()),
            width_max: device.best_link().map(|link| link.width.into()),
            ..Pcie::default()
        },
        ..Gpu::default()
    }
}
