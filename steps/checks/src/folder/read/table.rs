//! Reads values from a CSV table, which may have other lines above, below and inside it.

use flow_engine::Diagnostic;
use flow_engine::document::Document;
use indexmap::IndexMap;

use super::{Field, PrintedValue, Unreadable, add_record};
use crate::folder::file::{CheckFile, Per};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

#[derive(Debug)]
pub(in crate::folder) struct Table {
    columns: Vec<Column>,
}

#[derive(Debug)]
struct Column {
    field: Field,
    /// What the header may call it. Letter case does not matter.
    headings: Vec<String>,
    is_required: bool,
    /// The unit of the column's metric.
    unit: String,
}

/// A header line: its separator, its number of cells, and the position of each column in it.
struct Header<'a> {
    separator: u8,
    width: usize,
    /// Each column, its position, and the unit that its heading names in brackets.
    columns: Vec<(&'a Column, usize, Option<String>)>,
}

impl Table {
    /// A table whose headings are the names of the metrics.
    pub(super) fn plain(file: &CheckFile) -> Self {
        let column = |field, headings: &[&str], is_required, unit: &str| Column {
            field,
            headings: headings
                .iter()
                .map(|heading| (*heading).to_owned())
                .collect(),
            is_required,
            unit: unit.to_owned(),
        };
        let has_devices = file.metrics.values().any(|metric| metric.per != Per::Node);
        let devices = ["device", "gpu", "nic", "index"];
        let mut columns = Vec::new();
        columns.extend(has_devices.then(|| column(Field::Device, &devices, true, "")));
        columns.push(column(Field::Part, &["part"], false, ""));
        for (name, metric) in &file.metrics {
            let field = Field::Metric(name.clone(), metric.per);
            columns.push(column(field, &[name], true, &metric.unit));
        }
        Self { columns }
    }

    /// `headings` gives other headings for some columns, or those of `metric` and `value`.
    pub(super) fn with_headings(
        headings: &IndexMap<String, String>,
        file: &CheckFile,
        document: &Document,
    ) -> Result<Self, Diagnostic> {
        let mut columns = Self::plain(file).columns;
        if headings.contains_key("metric") != headings.contains_key("value") {
            let message = "the columns `metric` and `value` go together";
            return Err(document.mistake(&["read", "csv"], message));
        }
        if headings.contains_key("value") {
            columns.retain(|column| !matches!(column.field, Field::Metric(..)));
        }
        for (name, heading) in headings {
            let mistake = |message| document.mistake(&["read", "csv", name], message);
            let field = Field::named(name, file, mistake)?;
            let named = Column {
                headings: vec![heading.trim().to_owned()],
                is_required: true,
                unit: (file.metrics.get(name).map(|metric| metric.unit.clone()))
                    .unwrap_or_default(),
                field,
            };
            match columns
                .iter_mut()
                .find(|column| column.field == named.field)
            {
                Some(column) => *column = named,
                None => columns.push(named),
            }
        }
        Ok(Self { columns })
    }

    /// Whether `output` holds the header.
    pub(super) fn is_in(&self, output: &str) -> bool {
        output.lines().any(|line| self.header(line).is_some())
    }

    pub(super) fn read(&self, output: &str) -> Result<Vec<PrintedValue>, Unreadable> {
        let (mut header, mut values) = (None, Vec::new());
        for line in output.lines().filter(|line| !line.trim().is_empty()) {
            match (self.header(line), &header) {
                (Some(found), _) => header = Some(found),
                (None, Some(header)) => header.read(line, &mut values)?,
                (None, None) => {}
            }
        }
        header.map(|_| values).ok_or_else(|| {
            let message = format!("no line is a header with {}", self.headings().join(", "));
            let fix = "make the script print the header, or name its columns under `read.csv`";
            Unreadable::new("missing_value", message, fix, output)
        })
    }

    fn required(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.is_required)
    }

    fn headings(&self) -> Vec<&str> {
        self.required().map(|column| &*column.headings[0]).collect()
    }

    fn header(&self, line: &str) -> Option<Header<'_>> {
        // Making a CSV parser is slow, and most lines are rows.
        let lower = line.to_lowercase();
        let is_named = |column: &Column| {
            let mut headings = column.headings.iter();
            headings.any(|heading| lower.contains(&heading.to_lowercase()))
        };
        if !self.required().all(is_named) {
            return None;
        }
        SEPARATORS.into_iter().find_map(|separator| {
            let cells = cells(line, separator);
            let mut columns = Vec::new();
            for column in &self.columns {
                match column.find(&cells) {
                    Some((position, unit)) => columns.push((column, position, unit)),
                    None if column.is_required => return None,
                    None => {}
                }
            }
            Some(Header {
                separator,
                width: cells.len(),
                columns,
            })
        })
    }

    pub(super) fn example_lines(&self, file: &CheckFile) -> Vec<String> {
        // `only` is the metric of the columns `metric` and `value`.
        let row = |per: Per, only: Option<&String>| {
            let cell = |column: &Column| match (&column.field, only) {
                (Field::Device, _) if per != Per::Node => "{device}".to_owned(),
                (Field::Part, _) => "{part}".to_owned(),
                (Field::MetricName, Some(name)) => name.clone(),
                (Field::Value, Some(name)) => format!("{{{name}}}"),
                (Field::Metric(name, own), _) if *own == per => format!("{{{name}}}"),
                _ => String::new(),
            };
            self.required().map(cell).collect::<Vec<_>>().join(", ")
        };
        let mut lines = vec![self.headings().join(", ")];
        if self.required().any(|column| column.field == Field::Value) {
            lines.extend((file.metrics.iter()).map(|(name, metric)| row(metric.per, Some(name))));
        } else {
            let is_measured = |per: &Per| file.metrics.values().any(|metric| metric.per == *per);
            lines.extend(
                Per::ALL
                    .into_iter()
                    .filter(is_measured)
                    .map(|per| row(per, None)),
            );
        }
        lines
    }
}

impl Column {
    /// Its position in a header. `nvidia-smi` adds the unit to a heading, as in `power.limit [W]`.
    fn find(&self, cells: &[String]) -> Option<(usize, Option<String>)> {
        self.headings.iter().find_map(|heading| {
            cells.iter().enumerate().find_map(|(position, cell)| {
                if cell.eq_ignore_ascii_case(heading) {
                    return Some((position, None));
                }
                let (name, unit) = cell.strip_suffix(']')?.rsplit_once('[')?;
                (name.trim().eq_ignore_ascii_case(heading))
                    .then(|| (position, Some(unit.to_owned())))
            })
        })
    }
}

impl Header<'_> {
    fn read(&self, line: &str, values: &mut Vec<PrintedValue>) -> Result<(), Unreadable> {
        let cells = cells(line, self.separator);
        let cell = |position: usize| cells.get(position).map_or("", String::as_str);
        // A row has a number for a value, or a word that ends in a digit for a device.
        let is_row = self.columns.iter().any(|(column, position, _)| {
            let text = cell(*position);
            match column.field {
                Field::Device => {
                    let name = text.trim_start_matches("GPU ");
                    name.ends_with(|c: char| c.is_ascii_digit()) && !name.contains(' ')
                }
                Field::Metric(..) | Field::Value => {
                    super::number(text, &column.unit).is_ok()
                        || (cells.len() == self.width && looks_like_value(text))
                }
                Field::Part | Field::MetricName => false,
            }
        });
        if !is_row {
            return Ok(());
        }
        if cells.len() != self.width {
            return Err(Unreadable::new(
                "broken_row",
                format!(
                    "a row has {} cells, but the header has {}",
                    cells.len(),
                    self.width
                ),
                "print whole rows, with a decimal point in numbers and quotes around any separator",
                line,
            ));
        }
        // With the heading's unit after it, a number in another unit than the metric's is refused.
        let texts: Vec<String> = (self.columns.iter())
            .map(|(column, position, unit)| match (cell(*position), unit) {
                (text, Some(unit)) if !column.unit.is_empty() && text.parse::<f64>().is_ok() => {
                    format!("{text} {unit}")
                }
                (text, _) => text.to_owned(),
            })
            .collect();
        let fields = self.columns.iter().map(|(column, ..)| &column.field);
        let record: Vec<(&Field, &str)> = fields.zip(texts.iter().map(String::as_str)).collect();
        add_record(&record, line, values);
        Ok(())
    }
}

/// Whether `text` was meant as a value although it may be none, as `nan` and `4,8` are.
fn looks_like_value(text: &str) -> bool {
    let first = text.split(' ').next().unwrap_or_default();
    first.replace(',', "").parse::<f64>().is_ok()
}

fn cells(line: &str, separator: u8) -> Vec<String> {
    if !line.contains('"') {
        let plain = line.split(char::from(separator));
        return plain.map(|cell| cell.trim().to_owned()).collect();
    }
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .delimiter(separator)
        .trim(csv::Trim::All)
        .from_reader(line.as_bytes());
    let record = reader.records().next().and_then(Result::ok);
    let cells = record.iter().flatten();
    cells
        .map(|cell| cell.trim_matches('"').to_owned())
        .collect()
}
