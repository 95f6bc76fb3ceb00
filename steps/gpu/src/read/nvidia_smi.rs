//! `nvidia-smi` in any form, its CSV, and its error messages.

use std::collections::HashSet;

use flow_checks::Fields;
use flow_checks::text::number;

use super::{nvidia_fields, nvidia_query, nvidia_table, nvidia_xml};
use crate::gpu::Gpu;

/// Messages that mean that `nvidia-smi` failed, for all GPUs or for one.
const FAILURES: [&str; 7] = [
    "Unable to determine the device handle",
    "Failed to initialize NVML",
    "NVIDIA-SMI has failed",
    "NVIDIA-SMI couldn't find",
    "No devices were found",
    "is not a valid field to query",
    "infoROM is corrupted",
];

/// How the columns of `--query-gpu` and `--query-remapped-rows` start.
const COLUMNS: [&str; 19] = [
    "driver_version",
    "pci.",
    "pcie.",
    "ecc.",
    "remapped_rows.",
    "retired_pages.",
    "clocks",
    "temperature.",
    "memory.",
    "utilization.",
    "power.",
    "fabric.",
    "mig.",
    "pstate",
    "gpu_",
    "vbios_version",
    "persistence_mode",
    "uuid",
    "compute_",
];

#[derive(Debug, Default)]
pub(crate) struct SmiOutput {
    pub(crate) gpus: Vec<Gpu>,
    /// How many GPUs it says that the node has.
    pub(crate) attached: Option<usize>,
    /// Its lines that report a failure.
    pub(crate) failures: Vec<String>,
    /// Why some of the text could not be read.
    pub(crate) damage: Option<String>,
    /// Whether the last GPU's section stops before its end.
    pub(super) ends_early: bool,
    /// Whether it is some lines from the middle of the output.
    pub(crate) is_excerpt: bool,
}

impl SmiOutput {
    /// What an excerpt leaves out.
    pub(crate) fn gap(&self) -> Option<String> {
        let shown = self.gpus.len();
        match self.attached {
            Some(attached) if attached > shown => Some(format!(
                "the output shows {shown} of the node's {attached} GPUs"
            )),
            _ => (self.ends_early).then(|| "the output stops inside its last GPU".to_owned()),
        }
    }
}

/// The likeliest of [`forms`].
pub(crate) fn read(text: &str) -> Option<SmiOutput> {
    forms(text).into_iter().next()
}

/// Reads `text` in each form that it holds. The lines that report a failure go with the first.
pub(crate) fn forms(text: &str) -> Vec<SmiOutput> {
    let readers = [
        nvidia_xml::read,
        nvidia_query::read,
        csv,
        nvidia_table::read,
    ];
    let mut forms: Vec<SmiOutput> = readers.iter().filter_map(|read| read(text)).collect();
    forms.sort_by_key(|smi| smi.is_excerpt);
    let failures = failure_lines(text);
    if !failures.is_empty() {
        forms.resize_with(forms.len().max(1), SmiOutput::default);
        forms[0].failures = failures;
    }
    forms
}

/// Reads the answer to a query that `flow` made itself, which is always CSV.
pub(crate) fn read_csv(text: &str) -> SmiOutput {
    SmiOutput {
        failures: failure_lines(text),
        ..csv(text).unwrap_or_default()
    }
}

fn failure_lines(text: &str) -> Vec<String> {
    let mut seen = HashSet::new();
    text.lines()
        .map(str::trim)
        .filter(|line| is_failure(line) && seen.insert(*line))
        .map(str::to_owned)
        .collect()
}

fn is_failure(line: &str) -> bool {
    FAILURES.iter().any(|failure| line.contains(failure))
}

pub(super) fn gpus(sections: &[Fields]) -> Vec<Gpu> {
    let gpu = |(position, fields): (u64, &Fields)| nvidia_fields::gpu(fields, position);
    (0..).zip(sections).map(gpu).collect()
}

/// A spreadsheet may have saved the table with semicolons or tabs.
fn cells(line: &str) -> Vec<&str> {
    let separator = [',', ';']
        .into_iter()
        .find(|c| line.contains(*c))
        .unwrap_or('\t');
    line.split(separator)
        .map(|cell| cell.trim_matches([' ', '\t', '"']))
        .collect()
}

/// The columns' names without their units, if `line` is a header.
fn header(line: &str) -> Option<Vec<&str>> {
    let names: Vec<&str> = cells(line)
        .into_iter()
        .map(|cell| cell.split(" [").next().unwrap_or(cell))
        .collect();
    let is_name = |name: &&str| {
        name.starts_with(char::is_alphabetic)
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._".contains(c))
    };
    let is_known = |name: &&str| {
        COLUMNS
            .iter()
            .any(|start| name.to_lowercase().starts_with(start))
    };
    (names.iter().filter(|name| !name.is_empty()).all(is_name) && names.iter().any(is_known))
        .then_some(names)
}

/// The columns of a table without a header, from the command that was pasted above it.
fn asked_columns(line: &str) -> Option<Vec<&str>> {
    let (_, query) = line
        .split_once("--query-")
        .filter(|_| line.contains("noheader"))?;
    header(query.split_once('=')?.1.split(' ').next()?)
}

/// A `Yes` that is cut short would otherwise read as a value that this GPU does not have.
fn ends_inside_a_flag(text: &str) -> bool {
    let flags = ["Yes", "No", "Active", "Not Active"];
    let last = text.rsplit(['\n', ',']).next().unwrap_or_default().trim();
    let is_cut_row = !text.ends_with('\n') && (!last.is_empty() || text.trim_end().ends_with(','));
    is_cut_row && !flags.contains(&last) && flags.iter().any(|flag| flag.starts_with(last))
}

/// Reads one table or several. Rows of one GPU are joined where they bring new columns.
fn csv(text: &str) -> Option<SmiOutput> {
    let mut columns = None;
    let mut rows = Vec::new();
    let mut damage = None;
    for line in text
        .lines()
        .filter(|line| line.contains(char::is_alphanumeric) && !is_failure(line))
    {
        if line.contains("nvidia-smi ") {
            columns = asked_columns(line).or(columns);
        } else if let Some(names) = header(line) {
            columns = Some(names);
        } else if let Some(names) = &columns {
            let cells = cells(line);
            if cells.len() == names.len() {
                let mut fields = Fields::default();
                names
                    .iter()
                    .zip(cells)
                    .for_each(|(name, cell)| fields.insert(name, cell));
                rows.push(fields);
            } else if cells.len() > 1 || number::<u64>(line).is_some() {
                damage = Some(format!(
                    "a row has {} cells under {} columns",
                    cells.len(),
                    names.len()
                ));
            }
        }
    }
    // A spreadsheet may end every line with an empty cell.
    if columns?.last() != Some(&"") && ends_inside_a_flag(text) {
        damage = Some("the last row stops in the middle of a cell".to_owned());
    }
    let attached = rows.first().and_then(|row| number(row.get(&["count"])?));
    Some(SmiOutput {
        gpus: join_rows(rows),
        attached,
        damage,
        ..SmiOutput::default()
    })
}

/// Merges the rows of each GPU. The last row wins, except that a slowdown in any row is kept.
fn join_rows(rows: Vec<Fields>) -> Vec<Gpu> {
    let mut identities: Vec<Option<String>> = Vec::new();
    let mut joined: Vec<Fields> = Vec::new();
    let mut slowdowns: Vec<Vec<&str>> = Vec::new();
    let identity_of =
        |row: &Fields| row.text(&["pci.bus_id", "gpu_bus_id", "uuid", "gpu_uuid", "index"]);
    for row in rows {
        let identity = identity_of(&row);
        let same = identities
            .iter()
            .position(|known| identity.is_some() && *known == identity);
        let position = same.unwrap_or(joined.len());
        joined.resize_with(joined.len().max(position + 1), Fields::default);
        slowdowns.resize_with(joined.len(), Vec::new);
        slowdowns[position].extend(nvidia_fields::throttling(&row).unwrap_or_default());
        joined[position].merge(row);
        identities.resize(joined.len(), None);
        identities[position] = identity_of(&joined[position]);
    }
    let mut gpus = gpus(&joined);
    for (gpu, mut seen) in gpus
        .iter_mut()
        .zip(slowdowns)
        .filter(|(_, seen)| !seen.is_empty())
    {
        seen.sort_unstable();
        seen.dedup();
        gpu.clocks.throttling = Some(seen);
    }
    gpus
}
