//! The table that `nvidia-smi` prints without arguments.
//!
//! ```text
//! |   1  NVIDIA H100 80GB HBM3    On  | 00000000:28:00.0 Off |            0 |   index, name | address | ECC
//! | N/A   33C    P0       71W /  700W |     1MiB /  81559MiB |  0%  Default |   sensors | memory | use
//! |                                   |                      |     Disabled |   MIG, since driver 450
//! ```

use flow_checks::pci;
use flow_checks::text::number;

use super::nvidia_smi::SmiOutput;
use crate::gpu::Gpu;

const ERROR: &str = "ERR!";

pub(super) fn read(text: &str) -> Option<SmiOutput> {
    let mut gpus: Vec<Gpu> = Vec::new();
    let mut driver = None;
    // The position of the GPU whose rows these are, and how many of them have come.
    let mut open: Option<(usize, usize)> = None;
    let (mut has_header, mut is_closed) = (false, false);
    for line in text.lines().map(|line| line.trim_matches([' ', '\t', '`'])) {
        if let Some((_, rest)) = line
            .split_once("Driver Version:")
            .or(line.split_once("KMD Version:"))
        {
            driver = rest.split_whitespace().next();
        }
        has_header |= line.contains("Bus-Id");
        is_closed |= line.starts_with("+-");
        let cells: Vec<Vec<&str>> = line
            .trim_matches('|')
            .split('|')
            .map(|cell| cell.split_whitespace().collect())
            .collect();
        match (&cells[..], open) {
            ([left, middle, right], _) if let Some(gpu) = first_row(left, middle, right) => {
                open = Some((add(&mut gpus, gpu), 1));
                is_closed = false;
            }
            ([left, middle, right], Some((at, 1))) => {
                second_row(&mut gpus[at], left, middle, right);
                open = Some((at, 2));
            }
            ([left, _, mig], Some((at, 2))) if left.is_empty() => {
                note_error(&mut gpus[at], "MIG mode", mig);
                gpus[at].mig = mig
                    .first()
                    .filter(|mode| ["Enabled", "Disabled"].contains(mode))
                    .map(|mode| (*mode).to_owned());
                open = None;
            }
            // `grep` leaves a GPU's second row without its first.
            ([left, middle, right], _)
                if left.contains(&ERROR) && middle.iter().any(|word| word.ends_with("MiB")) =>
            {
                second_row(gpus.push_mut(Gpu::default()), left, middle, right);
            }
            ([ids, memory, counts, _], _) if ids.len() == 4 && memory.contains(&"/") => {
                mig_device(&mut gpus, ids, counts);
            }
            ([only], _) if only.is_empty() => {}
            _ => open = None,
        }
    }
    for gpu in &mut gpus {
        gpu.driver = driver.map(str::to_owned);
    }
    // Rows that were left out show as a gap in the indexes.
    let last = gpus
        .iter()
        .filter_map(|gpu| usize::try_from(gpu.index?).ok())
        .max();
    (!gpus.is_empty()).then(|| SmiOutput {
        attached: last.map(|last| last.saturating_add(1)),
        gpus,
        ends_early: !is_closed,
        is_excerpt: !has_header,
        ..SmiOutput::default()
    })
}

/// Returns the GPU's position. If it is listed again, as under `watch`, its worst values are kept.
fn add(gpus: &mut Vec<Gpu>, gpu: Gpu) -> usize {
    let is_same = |known: &Gpu| (known.index, &known.bus_id) == (gpu.index, &gpu.bus_id);
    let Some(at) = gpus.iter().position(is_same) else {
        gpus.push(gpu);
        return gpus.len() - 1;
    };
    let errors = &mut gpus[at].ecc.uncorrected_volatile;
    *errors = gpu.ecc.uncorrected_volatile.max(*errors);
    for (field, _) in &gpu.errors {
        note_error(&mut gpus[at], field, &[ERROR]);
    }
    at
}

fn first_row(left: &[&str], middle: &[&str], right: &[&str]) -> Option<Gpu> {
    let ([index, name @ .., _persistence], [bus_id, _display], [ecc]) = (left, middle, right)
    else {
        return None;
    };
    let is_address = pci::address(bus_id).is_some();
    let mut gpu = Gpu {
        index: Some(
            index
                .parse()
                .ok()
                .filter(|_| is_address || *bus_id == ERROR)?,
        ),
        name: Some(name.join(" ")).filter(|name| name != ERROR),
        bus_id: is_address.then(|| (*bus_id).to_owned()),
        ..Gpu::default()
    };
    gpu.ecc.uncorrected_volatile = number(ecc);
    // Under MIG the cell says `On`, and the counts are in the table of MIG devices.
    gpu.ecc.mode = match ecc.trim_end_matches('*') {
        "Off" => Some("Disabled".to_owned()),
        "N/A" | ERROR => None,
        _ => Some("Enabled".to_owned()),
    };
    note_error(&mut gpu, "name or persistence mode", left);
    note_error(&mut gpu, "address or display", middle);
    note_error(&mut gpu, "uncorrectable ECC errors", right);
    Some(gpu)
}

fn second_row(gpu: &mut Gpu, left: &[&str], memory: &[&str], usage: &[&str]) {
    let [fan, temperature, state, power @ ..] = left else {
        return;
    };
    gpu.clocks.temperature = number(temperature);
    gpu.memory_mib = memory.last().and_then(|total| number(total));
    // Healthy GPUs show `ERR!` for the fan, or for a moment for the power. Both at once is a hang.
    match (*fan == ERROR, power.contains(&ERROR)) {
        (true, true) => note_error(gpu, "fan and power", power),
        (true, false) => gpu.silent_sensor = Some("fan"),
        (false, true) => gpu.silent_sensor = Some("power"),
        (false, false) => {}
    }
    note_error(gpu, "temperature", &[temperature]);
    note_error(gpu, "performance state", &[state]);
    note_error(gpu, "memory", memory);
    note_error(gpu, "utilization or compute mode", usage);
}

fn mig_device(gpus: &mut [Gpu], ids: &[&str], counts: &[&str]) {
    let index = ids[0].parse().ok();
    if let Some(gpu) = gpus
        .iter_mut()
        .find(|gpu| index.is_some() && gpu.index == index)
        && let [_cores, errors] = counts
    {
        gpu.ecc.uncorrected_volatile = gpu.ecc.uncorrected_volatile.max(number(errors));
        note_error(gpu, "a MIG device's ECC errors", counts);
    }
}

fn note_error(gpu: &mut Gpu, field: &str, words: &[&str]) {
    if words.contains(&ERROR) && gpu.errors.iter().all(|(known, _)| known != field) {
        gpu.errors.push((field.to_owned(), ERROR.to_owned()));
    }
}
