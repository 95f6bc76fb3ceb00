//! Where each of `nvidia-smi`'s three forms keeps a value: CSV first, then `-q`, then XML.

use flow_checks::Fields;
use flow_checks::text::number;

use crate::gpu::{Clocks, Ecc, Fabric, Gpu, Pcie, Repairs, any, sum};

/// The slowdowns that are faults: the bit in the mask, the name in CSV and XML, and that in `-q`.
const SLOWDOWNS: [(u64, &str, &str); 4] = [
    (0x08, "hw_slowdown", "hw slowdown"),
    (0x20, "sw_thermal_slowdown", "sw thermal slowdown"),
    (
        0x40,
        "hw_thermal_slowdown",
        "hw slowdown.hw thermal slowdown",
    ),
    (
        0x80,
        "hw_power_brake_slowdown",
        "hw slowdown.hw power brake slowdown",
    ),
];
const IDLE: (u64, &str, &str) = (0x01, "gpu_idle", "idle");

const NAMES: [&str; 4] = ["name", "gpu_name", "product name", "product_name"];

/// Parts of the paths that the verdict rests on. Elsewhere a healthy GPU may show an error.
const JUDGED: [&str; 12] = [
    "ecc",
    "remap",
    "retired",
    "pstate",
    "performance",
    "link",
    "clocks_event",
    "clocks event",
    "throttle",
    "fabric.",
    "uuid",
    "recovery",
];

/// `position` is its index unless the fields give one.
pub(super) fn gpu(fields: &Fields, position: u64) -> Gpu {
    let needs_reset = fields.flag(&[
        "reset_status.reset_required",
        "gpu reset status.reset required",
        "gpu_reset_status.reset_required",
    ]);
    let recovery_action = fields.text(&["gpu_recovery_action", "gpu recovery action"]);
    Gpu {
        index: fields.count(&["index"]).or(Some(position)),
        name: fields.text(&NAMES),
        uuid: fields.text(&["uuid", "gpu_uuid", "gpu uuid"]),
        serial: fields.text(&["serial", "gpu_serial", "serial number"]),
        bus_id: fields.text(&["pci.bus_id", "gpu_bus_id"]),
        place: place(fields),
        driver: fields.text(&["driver_version", "kmd_version"]),
        vbios: fields.text(&["vbios_version", "vbios version"]),
        memory_mib: fields.count(&[
            "memory.total",
            "fb memory usage.total",
            "fb_memory_usage.total",
        ]),
        mig: fields.text(&[
            "mig.mode.current",
            "mig mode.current",
            "mig_mode.current_mig",
        ]),
        numa: None,
        ecc: ecc(fields),
        repairs: repairs(fields),
        clocks: clocks(fields),
        pcie: pcie(fields),
        fabric: fabric(fields),
        recovery_action: if needs_reset == Some(true) {
            Some("Reset".to_owned())
        } else {
            recovery_action
        },
        vgpu: fields
            .get(&[
                "gpu virtualization mode.virtualization mode",
                "gpu_virtualization_mode.virtualization_mode",
            ])
            .is_some_and(|mode| mode.eq_ignore_ascii_case("vgpu")),
        license: fields.text(&[
            "vgpu software licensed product.license status",
            "vgpu_software_licensed_product.license_status",
        ]),
        silent_sensor: None,
        errors: errors(fields),
    }
}

fn errors(fields: &Fields) -> Vec<(String, String)> {
    let matters = |(path, value): &(&str, &str)| {
        Fields::is_error(value)
            && (value.contains("reset")
                || value.contains("lost")
                || value.contains("Unknown")
                || JUDGED.iter().any(|part| path.contains(part)))
    };
    fields
        .iter()
        .filter(matters)
        .map(|(path, value)| (path.to_owned(), value.to_owned()))
        .collect()
}

fn place(fields: &Fields) -> Option<String> {
    let part = |key: &str| {
        fields.text(&[
            &format!("platform.{key}"),
            &format!("platform info.{}", key.replace('_', " ")),
            &format!("platforminfo.{key}"),
        ])
    };
    let chassis = part("chassis_serial_number")?;
    Some(format!(
        "chassis {chassis}, slot {}, tray {}, module {}",
        part("slot_number")?,
        part("tray_index")?,
        part("module_id")?
    ))
}

fn ecc(fields: &Fields) -> Ecc {
    // `-q` and XML have no total since Ampere, and newer drivers split SRAM's count in two.
    let parts = |span: &str, memory: &str, kind: &str| {
        let starts = [
            format!("ecc errors.{span}.{memory} {kind}"),
            format!("ecc_errors.{span}.{memory}_{kind}"),
        ];
        let counts = fields
            .iter()
            .filter(|(path, _)| starts.iter().any(|start| path.starts_with(start)));
        sum(counts.map(|(_, count)| number(count)))
    };
    let of = |span: &str, memory: &str, kind: &str| {
        fields
            .count(&[&format!("ecc.errors.{kind}ed.{span}.{memory}")])
            .or_else(|| parts(span, memory, &format!("{kind}able")))
    };
    let total = |span: &str, kind: &str, bits: &str| {
        let paths = [
            format!("ecc.errors.{kind}ed.{span}.total"),
            format!("ecc errors.{span}.{bits} bit.total"),
            format!("ecc_errors.{span}.{bits}_bit.total"),
        ];
        fields
            .count(&paths.each_ref().map(String::as_str))
            .or_else(|| sum([of(span, "sram", kind), of(span, "dram", kind)]))
    };
    let modes = [
        "ecc.mode.current",
        "ecc mode.current",
        "ecc_mode.current_ecc",
    ];
    let is_asked = fields.iter().any(|(path, _)| {
        path.starts_with("ecc") && path.contains("volatile") && path.contains("uncorrect")
    });
    let is_off = modes.iter().any(|path| fields.has(path)) && fields.get(&modes) != Some("Enabled");
    let has_none = fields
        .get(&NAMES)
        .is_some_and(|name| name.contains("GeForce"));
    Ecc {
        expected: is_asked && !is_off && !has_none,
        mode: fields.text(&modes),
        uncorrected_volatile: total("volatile", "uncorrect", "double"),
        uncorrected_aggregate: total("aggregate", "uncorrect", "double"),
        corrected_volatile: total("volatile", "correct", "single"),
        corrected_sram: of("aggregate", "sram", "correct").max(of("volatile", "sram", "correct")),
        corrected_dram: of("aggregate", "dram", "correct").max(of("volatile", "dram", "correct")),
        deferred: None,
        sram_threshold_exceeded: fields.flag(&[
            "ecc.errors.uncorrected.aggregate.sram.thresholdexceeded",
            "ecc errors.aggregate.sram threshold exceeded",
            "ecc_errors.aggregate.sram_threshold_exceeded",
        ]),
    }
}

fn repairs(fields: &Fields) -> Repairs {
    Repairs {
        remap_correctable: fields.count(&[
            "remapped_rows.correctable",
            "remapped rows.correctable error",
            "remapped_rows.remapped_row_corr",
        ]),
        remap_uncorrectable: fields.count(&[
            "remapped_rows.uncorrectable",
            "remapped rows.uncorrectable error",
            "remapped_rows.remapped_row_unc",
        ]),
        remap_pending: fields.flag(&[
            "remapped_rows.pending",
            "remapped rows.pending",
            "remapped_rows.remapped_row_pending",
        ]),
        remap_failure: fields.flag(&[
            "remapped_rows.failure",
            "remapped rows.remapping failure occurred",
            "remapped_rows.remapped_row_failure",
        ]),
        retired_pages: sum([
            fields.count(&[
                "retired_pages.sbe",
                "retired_pages.single_bit_ecc.count",
                "retired pages.single bit ecc",
                "retired_pages.multiple_single_bit_retirement.retired_count",
            ]),
            fields.count(&[
                "retired_pages.dbe",
                "retired_pages.double_bit.count",
                "retired pages.double bit ecc",
                "retired_pages.double_bit_retirement.retired_count",
            ]),
        ]),
        retirement_pending: any([
            fields.flag(&[
                "retired_pages.pending",
                "retired pages.pending page blacklist",
                "retired pages.pending",
                "retired_pages.pending_retirement",
                "retired_pages.pending_blacklist",
            ]),
            fields.flag(&[
                "ecc errors.channel repair pending",
                "ecc_errors.channel_repair_pending",
            ]),
            fields.flag(&[
                "ecc errors.tpc repair pending",
                "ecc_errors.tpc_repair_pending",
            ]),
        ]),
        unrepairable: fields.flag(&[
            "ecc errors.unrepairable memory",
            "ecc_errors.unrepairable_memory",
        ]),
    }
}

/// Whether one reason holds the clocks down. Drivers before 535 say "throttle" for "event".
fn reason(fields: &Fields, (bit, name, words): (u64, &str, &str)) -> Option<bool> {
    let mask = fields.get(&[
        "clocks_event_reasons.active",
        "clocks_throttle_reasons.active",
    ]);
    if let Some(mask) = mask.and_then(|mask| u64::from_str_radix(mask.strip_prefix("0x")?, 16).ok())
    {
        return Some(mask & bit != 0);
    }
    ["event", "throttle"].iter().find_map(|era| {
        fields.flag(&[
            &format!("clocks_{era}_reasons.{name}"),
            &format!("clocks {era} reasons.{words}"),
            &format!("clocks_{era}_reasons.clocks_{era}_reason_{name}"),
        ])
    })
}

pub(super) fn throttling(fields: &Fields) -> Option<Vec<&'static str>> {
    let states = SLOWDOWNS.map(|slowdown| (slowdown.1, reason(fields, slowdown)));
    any(states.map(|(_, state)| state))?;
    Some(
        states
            .iter()
            .filter(|(_, state)| *state == Some(true))
            .map(|(name, _)| *name)
            .collect(),
    )
}

fn clocks(fields: &Fields) -> Clocks {
    let is_fault_counter = |path: &str| {
        path.starts_with("clocks")
            && path.contains("counters.")
            && (path.contains("therm") || path.contains("brak"))
    };
    let margin = fields.get(&[
        "temperature.gpu.tlimit",
        "temperature.gpu t.limit temp",
        "temperature.gpu_temp_tlimit",
    ]);
    let at_full_power = fields
        .get(&["pstate", "performance state", "performance_state"])
        .map(|state| state == "P0");
    let in_use = fields
        .count(&["utilization.gpu", "utilization.gpu_util"])
        .map(|percent| percent > 0);
    Clocks {
        throttling: throttling(fields),
        throttled_us: sum(fields
            .iter()
            .filter(|(path, _)| is_fault_counter(path))
            .map(|(path, _)| fields.count(&[path]))),
        busy: at_full_power
            .zip(in_use)
            .map(|(full, used)| full && used && reason(fields, IDLE) != Some(true)),
        temperature: fields.count(&[
            "temperature.gpu",
            "temperature.gpu current temp",
            "temperature.gpu_temp",
        ]),
        margin: margin.and_then(|margin| margin.split(' ').next()?.parse().ok()),
    }
}

fn pcie(fields: &Fields) -> Pcie {
    Pcie {
        generation: fields.count(&[
            "pcie.link.gen.gpucurrent",
            "pcie.link.gen.current",
            "pci.gpu link info.pcie generation.current",
            "pci.pci_gpu_link_info.pcie_gen.current_link_gen",
        ]),
        generation_max: fields.count(&[
            "pcie.link.gen.max",
            "pci.gpu link info.pcie generation.max",
            "pci.pci_gpu_link_info.pcie_gen.max_link_gen",
        ]),
        width: fields.count(&[
            "pcie.link.width.current",
            "pci.gpu link info.link width.current",
            "pci.pci_gpu_link_info.link_widths.current_link_width",
        ]),
        width_max: fields.count(&[
            "pcie.link.width.max",
            "pci.gpu link info.link width.max",
            "pci.pci_gpu_link_info.link_widths.max_link_width",
        ]),
        replays: fields.count(&["pci.replays since reset", "pci.replay_counter"]),
        chip_to_chip: fields.get(&["c2c.mode", "gpu c2c mode", "c2c_mode"]) == Some("Enabled"),
    }
}

fn fabric(fields: &Fields) -> Fabric {
    let unrouted = fields.flag(&[
        "fabric.health.route_unhealthy",
        "fabric.health.route unhealthy",
    ]) == Some(true);
    Fabric {
        state: fields.text(&["fabric.state"]),
        status: fields.text(&["fabric.status"]),
        health: fields.text(&["fabric.health.summary"]),
        clique_id: fields.count(&["fabric.cliqueid", "fabric.clique id"]),
        degraded: fields.get(&["fabric.health.bandwidth"]) == Some("Degraded"),
        xgmi_shown: false,
        broken: unrouted
            .then(|| "route_unhealthy: True".to_owned())
            .into_iter()
            .collect(),
    }
}
