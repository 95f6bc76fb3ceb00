//! The tables of `rocm-smi` and `amd-smi` without arguments, and that of `amd-smi monitor`.

use std::collections::{BTreeMap, HashSet};

use flow_checks::pci;
use flow_checks::text::number;

use super::amd::devices;
use crate::gpu::Gpu;

/// What the temperature's register reads as, in degrees, when the GPU has left the bus.
const ALL_BITS_SET: u64 = 511;

/// The compute modes in which one GPU shows as several.
const SPLIT_MODES: [&str; 4] = ["DPX", "TPX", "QPX", "CPX"];

/// `rocm-smi`. Its columns differ in every release, so each value is recognised by its unit.
pub(crate) fn concise(text: &str) -> Option<Vec<Gpu>> {
    let is_header = |line: &str| {
        ["Temp", "SCLK", "VRAM%"]
            .iter()
            .all(|name| line.contains(name))
    };
    let mut lines = text.lines().skip_while(|line| !is_header(line));
    lines.next()?;
    let rows = lines.map(|line| line.split_whitespace().collect::<Vec<_>>());
    let (mut gpus, mut clockless) = (Vec::new(), HashSet::new());
    for row in rows.filter(|row| row.len() > 6 && !is_further_partition(row)) {
        let Ok(index) = row[0].parse() else { continue };
        let is_degrees = |word: &&&str| word.ends_with(['C', 'c']) && !word.starts_with("0x");
        let gpu = gpus.push_mut(Gpu {
            index: Some(index),
            ..Gpu::default()
        });
        gpu.clocks.temperature = row.iter().filter(is_degrees).find_map(|word| integer(word));
        if !row.iter().any(|word| word.to_lowercase().ends_with("mhz")) {
            clockless.insert(gpu.index);
        }
    }
    // If no GPU is partitioned, a row without values is a GPU, even if such rows come at regular intervals.
    if SPLIT_MODES.iter().any(|mode| text.contains(mode)) {
        gpus = devices(gpus);
    }
    // The guest of a virtual function sees no sensor on any GPU.
    let some_answer = gpus.iter().any(|gpu| gpu.clocks.temperature.is_some());
    for gpu in &mut gpus {
        if some_answer && gpu.clocks.temperature.is_none() && clockless.contains(&gpu.index) {
            gpu.errors
                .push(("temperature and clocks".to_owned(), "Unknown".to_owned()));
        }
        note_dead_sensor(gpu);
    }
    (!gpus.is_empty()).then(|| worst_samples(gpus))
}

/// One entry for each GPU of a table that was printed again and again, as by `watch`.
fn worst_samples(samples: Vec<Gpu>) -> Vec<Gpu> {
    let badness = |gpu: &Gpu| {
        (
            gpu.errors.len(),
            gpu.ecc.uncorrected_volatile,
            gpu.clocks.temperature,
        )
    };
    let mut worst = BTreeMap::new();
    for gpu in samples {
        let key = (gpu.index, gpu.bus_id.clone());
        if worst
            .get(&key)
            .is_none_or(|known| badness(known) < badness(&gpu))
        {
            worst.insert(key, gpu);
        }
    }
    worst.into_values().collect()
}

/// Whether the partition's id in `NPS1, CPX, 3` is above 0. Only the first shows the sensors.
fn is_further_partition(row: &[&str]) -> bool {
    row.windows(3).any(|words| {
        words[0].ends_with(',')
            && words[1].ends_with(',')
            && words[2].parse::<u64>().is_ok_and(|id| id > 0)
    })
}

fn integer(word: &str) -> Option<u64> {
    number(word.split('.').next()?)
}

fn note_dead_sensor(gpu: &mut Gpu) {
    if let Some(degrees) = gpu
        .clocks
        .temperature
        .take_if(|degrees| *degrees >= ALL_BITS_SET)
    {
        gpu.errors.push((
            "temperature".to_owned(),
            format!("{degrees} C, as when the GPU is lost"),
        ));
    }
}

/// The values of a row, without the units that follow some of them.
fn values(row: &str) -> Vec<&str> {
    let is_unit = |word: &&str| {
        ["%", "W", "MHz", "MB", "GB", "Mb/s"].contains(word)
            || word.ends_with('C') && word.chars().count() <= 3 && number::<u64>(word).is_none()
    };
    row.split_whitespace()
        .filter(|word| !is_unit(word))
        .collect()
}

/// `amd-smi`, which has two rows for each GPU:
///
/// ```text
/// | 0000:1b:00.0    AMD Instinct MI300X | 0 %   43 °C   0     157/750 W |   ... | use, heat, UEC, power
/// |   0       0       1        SPX/NPS1 | 0 %     N/A     285/196592 MB |   index ...
/// ```
pub(crate) fn overview(text: &str) -> Option<Vec<Gpu>> {
    let mut gpus: Vec<Gpu> = Vec::new();
    for line in text.lines().map(str::trim) {
        let [left, right] = line.trim_matches('|').split('|').collect::<Vec<_>>()[..] else {
            continue;
        };
        let (first, name) = left.trim().split_once(' ').unwrap_or_default();
        if pci::address(first).is_some()
            && let [_, temperature, errors, _, ..] = values(right)[..]
        {
            let gpu = gpus.push_mut(Gpu {
                name: Some(name.trim().to_owned()),
                bus_id: Some(first.to_owned()),
                ..Gpu::default()
            });
            gpu.clocks.temperature = integer(temperature);
            gpu.ecc.uncorrected_volatile = number(errors);
            note_dead_sensor(gpu);
        } else if let Some(gpu) = gpus.last_mut().filter(|gpu| gpu.index.is_none()) {
            gpu.index = first.parse().ok();
        }
    }
    let gpus = devices(worst_samples(gpus));
    (!gpus.is_empty()).then_some(gpus)
}

/// `amd-smi monitor`, whose flags choose the columns. Of several samples, the highest counts are kept.
pub(crate) fn monitor(text: &str) -> Option<Vec<Gpu>> {
    const KNOWN: [&str; 4] = ["GPU_T", "GPU_TEMP", "DOUBLE_ECC", "GFX_CLK"];
    let mut gpus = BTreeMap::<u64, Gpu>::new();
    let mut columns: Vec<&str> = Vec::new();
    for line in text.lines() {
        let row = values(line);
        if row.contains(&"GPU") {
            columns = row;
            continue;
        }
        let is_row = row.len() >= columns.len() && KNOWN.iter().any(|name| columns.contains(name));
        let cell =
            |name: &str| integer(row.get(columns.iter().position(|column| *column == name)?)?);
        let Some(index) = cell("GPU").filter(|_| is_row) else {
            continue;
        };
        let gpu = gpus.entry(index).or_default();
        gpu.index = Some(index);
        for (known, now) in [
            (
                &mut gpu.clocks.temperature,
                cell("GPU_T").or(cell("GPU_TEMP")),
            ),
            (&mut gpu.ecc.uncorrected_volatile, cell("DOUBLE_ECC")),
            (&mut gpu.ecc.corrected_volatile, cell("SINGLE_ECC")),
            (&mut gpu.pcie.replays, cell("PCIE_REPLAY")),
        ] {
            *known = now.max(*known);
        }
    }
    let mut gpus = devices(gpus.into_values().collect());
    gpus.iter_mut().for_each(note_dead_sensor);
    (!gpus.is_empty()).then_some(gpus)
}
