//! Reads values from what a check's script printed. Lines that hold no value are passed over.

mod json;
mod pattern;
mod table;

use flow_engine::document::Document;
use flow_engine::text::shorten;
use flow_engine::{Diagnostic, Problem};

use self::pattern::Pattern;
use self::table::Table;
use super::file::{CheckFile, Format, FormatKeys, Per, ReadKeys};

/// Reads one format.
#[derive(Debug)]
pub(super) enum Reader {
    Json,
    Patterns(Vec<Pattern>),
    Table(Table),
}

/// What a script said on one node, before it is compared with the node's devices.
#[derive(Debug, Default)]
pub(super) struct Printed {
    pub(super) values: Vec<PrintedValue>,
    pub(super) notices: Vec<Notice>,
}

#[derive(Debug)]
pub(super) struct PrintedValue {
    pub(super) metric: String,
    pub(super) device: Option<String>,
    pub(super) part: Option<String>,
    /// The value as it was written.
    pub(super) text: String,
    /// The line that holds it, as evidence.
    pub(super) line: String,
}

/// The script's word that something has no value. Without `metric` or `device` it covers them all.
#[derive(Debug)]
pub(super) struct Notice {
    pub(super) metric: Option<String>,
    pub(super) device: Option<String>,
    /// Whether the hardware lacks it by design. Otherwise a tool or a permission is missing.
    pub(super) by_design: bool,
    pub(super) why: String,
    pub(super) fix: Option<String>,
    pub(super) line: String,
}

/// Why none of a node's output can be trusted, and the lines that show it.
#[derive(Debug)]
pub(super) struct Unreadable {
    pub(super) problem: Box<Problem>,
    pub(super) lines: String,
}

impl Unreadable {
    pub(super) fn new(reason: &str, message: String, fix: &str, lines: &str) -> Self {
        Self {
            problem: Box::new(Problem::error(reason, message).with_fix(fix)),
            lines: lines.to_owned(),
        }
    }
}

impl From<Problem> for Unreadable {
    fn from(problem: Problem) -> Self {
        Self {
            problem: Box::new(problem),
            lines: String::new(),
        }
    }
}

/// What a group of a pattern, or a column of a table, holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Device,
    Part,
    /// The name of the metric whose value is in [`Field::Value`].
    MetricName,
    Value,
    /// The value of this metric.
    Metric(String, Per),
}

impl Field {
    /// The meaning of a name that no metric may have.
    pub(super) fn reserved(name: &str) -> Option<Self> {
        match name {
            "device" | "gpu" | "nic" => Some(Self::Device),
            "part" => Some(Self::Part),
            "metric" => Some(Self::MetricName),
            "value" => Some(Self::Value),
            _ => None,
        }
    }

    /// `mistake` points at where `name` is written.
    fn named(
        name: &str,
        file: &CheckFile,
        mistake: impl Fn(String) -> Diagnostic,
    ) -> Result<Self, Diagnostic> {
        let metric = file.metrics.get(name);
        let metric = metric.map(|metric| Self::Metric(name.to_owned(), metric.per));
        Self::reserved(name).or(metric).ok_or_else(|| {
            let known = file.metrics.keys().map(String::as_str);
            mistake(format!("`{name}` is not a metric of this check"))
                .suggesting(name, known.chain(["device", "part"]))
        })
    }
}

/// Adds the values in one match of a pattern, or one row of a table.
fn add_record(cells: &[(&Field, &str)], line: &str, values: &mut Vec<PrintedValue>) {
    let cell = |wanted: Field| {
        let found = cells.iter().find(|(field, _)| **field == wanted);
        let text = found.map(|(_, text)| text.trim());
        text.filter(|text| !text.is_empty()).map(str::to_owned)
    };
    for (field, text) in cells.iter().filter(|(_, text)| !text.trim().is_empty()) {
        let (metric, is_of_device) = match field {
            Field::Metric(name, per) => (name.clone(), *per != Per::Node),
            Field::Value => (cell(Field::MetricName).unwrap_or_default(), true),
            Field::Device | Field::Part | Field::MetricName => continue,
        };
        let device = cell(Field::Device);
        values.push(PrintedValue {
            metric,
            part: cell(Field::Part).filter(|_| is_of_device || device.is_none()),
            device: device.filter(|_| is_of_device),
            text: (*text).to_owned(),
            line: evidence(line),
        });
    }
}

fn evidence(line: &str) -> String {
    shorten(line.trim(), 300).into_owned()
}

/// The number that `text` is, with or without `unit` after it. Otherwise, what is wrong with it.
pub(super) fn number(text: &str, unit: &str) -> Result<f64, String> {
    let text = text.trim();
    let digits = text.strip_suffix(unit).unwrap_or(text).trim_end();
    if digits.is_empty() {
        return Err("the value is empty".to_owned());
    }
    let flaw = match digits.parse::<f64>() {
        Ok(number) if number.is_finite() => return Ok(number),
        Ok(_) => "is not a finite number".to_owned(),
        Err(_) if digits.replace(',', "").parse::<f64>().is_ok() => {
            "has a comma, which could mark decimals or thousands; print a decimal point and no comma"
                .to_owned()
        }
        Err(_) if unit.is_empty() => "is not a number".to_owned(),
        Err(_) => format!("is not a number of {unit}"),
    };
    Err(format!("`{}` {flaw}", shorten(text, 40)))
}

impl Reader {
    pub(super) fn new(file: &CheckFile, document: &Document) -> Result<Self, Diagnostic> {
        let keys = match &file.read {
            None | Some(ReadKeys::Named(Format::Json)) => return Ok(Self::Json),
            Some(ReadKeys::Named(Format::Csv)) => return Ok(Self::Table(Table::plain(file))),
            Some(ReadKeys::Described(keys)) => keys,
        };
        match keys {
            FormatKeys {
                regex: Some(patterns),
                csv: None,
            } => Pattern::all(patterns.all(), file, document).map(Self::Patterns),
            FormatKeys {
                regex: None,
                csv: Some(headings),
            } => Table::with_headings(headings, file, document).map(Self::Table),
            _ => Err(document.mistake(&["read"], "`read` takes either `regex` or `csv`")),
        }
    }

    /// Reads a script's standard output.
    pub(super) fn read(&self, output: &str) -> Result<Printed, Unreadable> {
        // A progress display ends its lines with a carriage return alone.
        let output = output.trim_start_matches('\u{feff}').replace('\r', "\n");
        let output = crate::text::plain(&output);
        let mut printed = json::read(&output, matches!(self, Self::Json))?;
        match self {
            Self::Patterns(patterns) => {
                for line in output.lines() {
                    for pattern in patterns {
                        pattern.read(line, &mut printed.values)?;
                    }
                }
            }
            Self::Table(table) if printed.notices.is_empty() || table.is_in(&output) => {
                printed.values = table.read(&output)?;
            }
            Self::Json | Self::Table(_) => {}
        }
        // A JSON object shows that it is complete by its closing brace. Other lines do so by their end.
        let unfinished = evidence(output.rsplit('\n').next().unwrap_or_default());
        let last = printed.values.last();
        if !matches!(self, Self::Json) && last.is_some_and(|value| value.line == unfinished) {
            return Err(Unreadable::new(
                "cut_off",
                "the last line has no newline, so its value may be cut off".to_owned(),
                "end every line with a newline; if the script does, find what cut its output short",
                &unfinished,
            ));
        }
        Ok(printed)
    }

    /// Lines in this format with placeholders for what varies. `device` is the placeholder of a GPU.
    pub(super) fn example_lines(&self, file: &CheckFile, gpu: &str) -> Vec<String> {
        match self {
            Self::Json => json::example_lines(file),
            Self::Patterns(patterns) => (patterns.iter())
                .flat_map(|pattern| pattern.example_lines(file, gpu))
                .collect(),
            Self::Table(table) => table.example_lines(file),
        }
    }
}
