//! `nvidia-smi -q`, whole or in part.
//!
//! Indentation is ignored, because pastes lose it and `grep` drops the headings that give it a
//! meaning. A value's path comes from its key if only one section has that key, and otherwise from
//! the last heading.

use flow_checks::text::number;
use flow_checks::{Fields, pci};

use super::nvidia_smi::{SmiOutput, gpus};

/// The subheadings of each section, by the section's path.
const SUBHEADINGS: [(&str, &[&str]); 4] = [
    ("ecc errors", &["volatile", "aggregate"]),
    ("pci.gpu link info", &["pcie generation", "link width"]),
    ("fabric", &["health"]),
    ("remapped rows", &["bank remap availability histogram"]),
];

/// The keys that only one section has, by its path.
const HOMES: [(&str, &[&str]); 11] = [
    (
        "",
        &[
            "gpu uuid",
            "vbios version",
            "performance state",
            "gpu recovery action",
            "gpu c2c mode",
            "fan speed",
            "compute mode",
            "processes",
        ],
    ),
    ("pci", &["bus id", "replays since reset"]),
    (
        "ecc errors",
        &[
            "channel repair pending",
            "tpc repair pending",
            "unrepairable memory",
        ],
    ),
    ("ecc errors.aggregate", &["sram threshold exceeded"]),
    (
        "remapped rows",
        &[
            "correctable error",
            "uncorrectable error",
            "remapping failure occurred",
        ],
    ),
    (
        "retired pages",
        &["single bit ecc", "double bit ecc", "pending page blacklist"],
    ),
    ("temperature", &["gpu current temp", "gpu t.limit temp"]),
    ("gpu reset status", &["reset required"]),
    ("gpu virtualization mode", &["virtualization mode"]),
    ("vgpu software licensed product", &["license status"]),
    ("fabric.health", &["route unhealthy"]),
];

/// The prefixes of the paths that can show a fault. An excerpt is recognised by one of them.
const TELLING: [&str; 11] = [
    "ecc errors.",
    "remapped rows.",
    "retired pages.",
    "clocks event reasons.",
    "pci.gpu link info.",
    "fabric.state",
    "fabric.health.",
    "gpu recovery action",
    "gpu reset status.",
    "performance state",
    "vgpu software licensed product.license",
];

/// The lines of one GPU.
#[derive(Default)]
struct Section {
    fields: Fields,
    /// The path of the last heading.
    heading: String,
    /// Whether it starts with the GPU's address, as every section of complete output does.
    is_headed: bool,
    /// Whether it holds a value that can show a fault.
    is_telling: bool,
    /// Whether its last part, the processes, has come.
    is_ended: bool,
}

pub(super) fn read(text: &str) -> Option<SmiOutput> {
    // A line such as `Pending : Yes` could come from any tool.
    let knows_pending = ["nvidia-smi", "NVSMI", "emap"]
        .iter()
        .any(|word| text.contains(word));
    let (mut top, mut sections) = (Fields::default(), Vec::new());
    let mut section = Section::default();
    for line in text
        .lines()
        .map(|line| line.trim_matches([' ', '\t', '`', '*']))
    {
        if let Some(bus_id) = line
            .strip_prefix("GPU ")
            .filter(|id| pci::address(id).is_some())
        {
            sections.push(std::mem::take(&mut section));
            section.fields.insert("pci.bus_id", bus_id.trim());
            section.is_headed = true;
            continue;
        }
        let (key, value) = line.split_once(':').unwrap_or((line, ""));
        let (key, value) = (key.trim().to_lowercase(), without_remark(value));
        section.is_ended |= key == "processes";
        if ["driver version", "kmd version", "attached gpus"].contains(&key.as_str()) {
            top.insert(&key, value);
        } else if value.is_empty() {
            section.open(&key);
        } else {
            let path = section.path(&key, value, knows_pending);
            // Without the GPUs' addresses, only a repeated key shows that the next GPU has begun.
            if !section.is_headed && is_telling(&path) && section.fields.has(&path) {
                let heading = section.heading.clone();
                sections.push(std::mem::take(&mut section));
                section.heading = heading;
            }
            let path = section.path(&key, value, knows_pending);
            section.set(&path, value);
        }
    }
    sections.push(section);
    sections.retain(|section| section.is_headed || section.is_telling);
    (!sections.is_empty() || text.contains("NVSMI LOG")).then(|| assemble(&top, sections))
}

fn assemble(top: &Fields, sections: Vec<Section>) -> SmiOutput {
    let is_excerpt = sections.iter().any(|section| !section.is_headed);
    // Unless `-d` chose some of it, a section starts with the product and ends with its processes.
    let ends_early = sections
        .last()
        .is_some_and(|last| last.fields.has("product name") && !last.is_ended);
    let driver = top
        .get(&["driver version", "kmd version"])
        .unwrap_or_default();
    let complete = |Section { mut fields, .. }| {
        fields.insert("driver_version", driver);
        if let Some(bus_id) = fields
            .text(&["pci.bus id"])
            .filter(|_| !fields.has("pci.bus_id"))
        {
            fields.insert("pci.bus_id", &bus_id);
        }
        fields
    };
    let mut gpus = gpus(&sections.into_iter().map(complete).collect::<Vec<_>>());
    // A GPU's place in an excerpt is not its index.
    for gpu in gpus.iter_mut().filter(|_| is_excerpt) {
        gpu.index = None;
    }
    SmiOutput {
        gpus,
        attached: top
            .count(&["attached gpus"])
            .and_then(|count| count.try_into().ok()),
        ends_early,
        is_excerpt,
        ..SmiOutput::default()
    }
}

/// People mark the line that they mean, as in `Yes   <-- here`.
fn without_remark(value: &str) -> &str {
    let value = value.trim();
    let ends = ["  ", "\t", " <", " #", " ←"]
        .into_iter()
        .filter_map(|mark| value.find(mark));
    value[..ends.min().unwrap_or(value.len())].trim_matches(['`', '*'])
}

fn is_telling(path: &str) -> bool {
    TELLING.iter().any(|start| path.starts_with(start))
}

fn under(table: &[(&str, &[&str])], key: &str) -> Option<String> {
    let (parent, _) = table.iter().find(|(_, keys)| keys.contains(&key))?;
    Some(join(parent, key))
}

fn join(parent: &str, key: &str) -> String {
    [parent, key].join(if parent.is_empty() { "" } else { "." })
}

impl Section {
    fn open(&mut self, heading: &str) {
        // Blank lines, `...` and the `--` of `grep` do not end a section.
        if !heading.contains(char::is_alphabetic) {
            return;
        }
        self.heading = match heading {
            "single bit" | "double bit" if self.heading.starts_with("ecc errors.aggregate") => {
                join("ecc errors.aggregate", heading)
            }
            "single bit" | "double bit" => join("ecc errors.volatile", heading),
            "health" if self.heading != "fabric" => heading.to_owned(),
            _ => under(&SUBHEADINGS, heading).unwrap_or_else(|| heading.to_owned()),
        };
    }

    fn path(&self, key: &str, value: &str, knows_pending: bool) -> String {
        let is_count = ["sram ", "dram "]
            .iter()
            .any(|memory| key.starts_with(memory))
            && key.contains("correctable");
        let is_state = ["Active", "Not Active"].contains(&value);
        let heading = self.heading.as_str();
        match key {
            // Later sections have a product and a serial number too.
            "product name" | "serial number" if !self.fields.has(key) => key.to_owned(),
            "hw slowdown" | "sw thermal slowdown" if is_state => join("clocks event reasons", key),
            "hw thermal slowdown" | "hw power brake slowdown" if is_state => {
                join("clocks event reasons.hw slowdown", key)
            }
            "pending"
                if knows_pending
                    && ["Yes", "No"].contains(&value)
                    && heading != "retired pages" =>
            {
                join("remapped rows", key)
            }
            // `grep` leaves each count twice: first the volatile one, then the aggregate.
            _ if is_count
                && !["ecc errors.volatile", "ecc errors.aggregate"].contains(&heading) =>
            {
                let [volatile, aggregate] =
                    ["volatile", "aggregate"].map(|span| format!("ecc errors.{span}.{key}"));
                if self.fields.has(&volatile) {
                    aggregate
                } else {
                    volatile
                }
            }
            _ => under(&HOMES, key).unwrap_or_else(|| join(heading, key)),
        }
    }

    /// A MIG device repeats some of its GPU's keys. The later value must not hide a fault.
    fn set(&mut self, path: &str, value: &str) {
        let is_telling = is_telling(path);
        let shows_fault = |known: &str| {
            ["Yes", "Active"].contains(&known)
                || path.starts_with("ecc") && number::<u64>(known) > number(value).or(Some(0))
        };
        if !(is_telling && self.fields.get(&[path]).is_some_and(shows_fault)) {
            self.fields.insert(path, value);
        }
        self.is_telling |= is_telling;
    }
}
