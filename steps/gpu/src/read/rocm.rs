//! `rocm-smi`: its JSON, its `GPU[n] : key: value` lines, and its table of RAS counts.

use std::collections::BTreeMap;

use flow_checks::Fields;
use flow_checks::text::{json_documents, number};

use crate::gpu::{Clocks, Ecc, Gpu, Pcie, sum};

const MIB: u64 = 1 << 20;

pub(crate) fn read(text: &str) -> Option<Vec<Gpu>> {
    let mut cards: BTreeMap<u64, Fields> = BTreeMap::new();
    let mut driver = None;
    for document in json_documents(text) {
        for (key, value) in document.as_object().into_iter().flatten() {
            if let Some(index) = key.strip_prefix("card").and_then(number) {
                cards.entry(index).or_default().merge(Fields::json(value));
            } else if key == "system" {
                driver = Fields::json(value).text(&["driver version"]);
            }
        }
    }
    let mut current = None;
    for line in text.lines().map(str::trim) {
        if let Some((index, rest)) = line
            .strip_prefix("GPU[")
            .and_then(|rest| rest.split_once(']'))
        {
            current = number(index);
            let (key, value) = rest
                .trim_start_matches([' ', '\t', ':'])
                .split_once(": ")
                .unwrap_or_default();
            cards.entry(current?).or_default().insert(key.trim(), value);
        } else if let Some(version) = line.strip_prefix("Driver version:") {
            driver = Some(version.trim().to_owned());
        } else if let Some(index) = current
            // A block that is switched off may show counts that mean nothing.
            && let [block, "ENABLED", correctable, uncorrectable] = line.split_whitespace().collect::<Vec<_>>()[..]
        {
            let card = cards.entry(index).or_default();
            card.insert(&format!("ce.{block}"), correctable);
            card.insert(&format!("ue.{block}"), uncorrectable);
        }
    }
    let gpus: Vec<Gpu> = cards
        .iter()
        .map(|(index, card)| Gpu {
            driver: driver.clone(),
            ..gpu(*index, card)
        })
        .collect();
    (!gpus.is_empty()).then(|| super::amd::devices(gpus))
}

fn gpu(index: u64, card: &Fields) -> Gpu {
    let errors = |kind: &str| {
        sum(card
            .iter()
            .filter(|(path, _)| path.starts_with(kind))
            .map(|(_, count)| number(count)))
    };
    let link = card.get(&["pcie clock level"]);
    Gpu {
        index: Some(index),
        name: card.text(&["card series", "device name"]),
        uuid: card.text(&["unique id"]),
        serial: card.text(&["serial number"]),
        bus_id: card.text(&["pci bus"]),
        vbios: card.text(&["vbios version"]),
        memory_mib: card
            .count(&["vram total memory (b)"])
            .map(|bytes| bytes / MIB),
        numa: card.count(&["(topology) numa node"]),
        ecc: Ecc {
            uncorrected_volatile: errors("ue."),
            corrected_volatile: errors("ce."),
            ..Ecc::default()
        },
        clocks: Clocks {
            temperature: card
                .get(&["temperature (sensor junction) (c)"])
                .and_then(|degrees| number(degrees.split('.').next()?)),
            ..Clocks::default()
        },
        pcie: Pcie {
            width: link.and_then(|link| number(link.rsplit_once(" x")?.1)),
            replays: card.count(&["pcie replay count"]),
            ..Pcie::default()
        },
        ..Gpu::default()
    }
}
