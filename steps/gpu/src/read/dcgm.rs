//! `dcgmi diag`, as JSON of versions 3 and 4 and as a table.

use flow_checks::text::{json_documents, number};
use serde_json::Value;

const TOP_KEYS: [&str; 2] = ["DCGM Diagnostic", "DCGM GPU Diagnostic"];

/// How `dcgmi` says outside its table that the run did not start.
const REFUSALS: [&str; 3] = [
    "Unable to complete diagnostic",
    "Unable to connect to host engine",
    "connection to the specified host",
];

/// The names of tests in the table: those of version 3, then those of version 4.
const TESTS: [&str; 22] = [
    "Denylist",
    "NVML Library",
    "CUDA Main Library",
    "Permissions and OS Blocks",
    "Persistence Mode",
    "Page Retirement/Row Remap",
    "Graphics Processes",
    "Inforom",
    "PCIe",
    "GPU Memory",
    "Diagnostic",
    "Targeted Stress",
    "Targeted Power",
    "Memory Bandwidth",
    "software",
    "memory",
    "pcie",
    "diagnostic",
    "memory_bandwidth",
    "nvbandwidth",
    "targeted_stress",
    "targeted_power",
];

#[derive(Debug, Default)]
pub(crate) struct Diagnosis {
    pub(crate) version: Option<String>,
    pub(crate) tests: Vec<Test>,
    /// How many GPUs the header lists.
    pub(crate) detected: Option<usize>,
    /// Why the run did not start, or its output cannot be read to the end.
    pub(crate) error: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Test {
    pub(crate) name: String,
    pub(crate) results: Vec<TestResult>,
}

#[derive(Debug)]
pub(crate) struct TestResult {
    pub(crate) status: DcgmStatus,
    /// Empty when it is about the node, or all of its GPUs.
    pub(crate) gpus: Vec<u64>,
    pub(crate) warnings: Vec<String>,
    /// DCGM's remarks, such as the bandwidths that it measured. They are read only from JSON.
    pub(crate) info: Vec<String>,
    /// Whether DCGM rates an error as one that takes the GPU out of use: isolate, or reset.
    pub(crate) severe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DcgmStatus {
    Pass,
    Warn,
    Fail,
    Skip,
    Unknown,
}

impl DcgmStatus {
    fn read(text: &str) -> Self {
        let text = text.trim().to_lowercase();
        let statuses = [
            ("pass", Self::Pass),
            ("warn", Self::Warn),
            ("fail", Self::Fail),
            ("skip", Self::Skip),
            ("not run", Self::Skip),
            ("not_run", Self::Skip),
        ];
        statuses
            .iter()
            .find(|(word, _)| text.starts_with(word))
            .map_or(Self::Unknown, |(_, status)| *status)
    }

    fn on(self, gpus: Vec<u64>) -> TestResult {
        TestResult {
            status: self,
            gpus,
            warnings: Vec::new(),
            info: Vec::new(),
            severe: false,
        }
    }
}

pub(crate) fn read(text: &str) -> Option<Diagnosis> {
    let failed = |error: &str| Diagnosis {
        error: Some(error.to_owned()),
        ..Diagnosis::default()
    };
    if TOP_KEYS
        .iter()
        .any(|key| text.contains(&format!("\"{key}\"")))
    {
        let runs = json_documents(text)
            .into_iter()
            .map(|document| json(&document));
        let all = runs.reduce(|mut all, run| {
            all.tests.extend(run.tests);
            Diagnosis {
                error: all.error.or(run.error),
                ..all
            }
        });
        return Some(all.unwrap_or_else(|| failed("the JSON is broken or cut short")));
    }
    table(text).or_else(|| {
        text.lines()
            .find(|line| REFUSALS.iter().any(|refusal| line.contains(refusal)))
            .map(failed)
    })
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value
        .as_array()
        .into_iter()
        .flatten()
        .filter(|item| !item.is_null())
}

fn json(document: &Value) -> Diagnosis {
    let top = TOP_KEYS
        .iter()
        .find_map(|key| document.get(key))
        .unwrap_or(document);
    let text = |key: &str| {
        [top, document, &document["metadata"]]
            .iter()
            .find_map(|at| at[key].as_str())
            .map(str::to_owned)
    };
    let test = |test: &Value| {
        let mut results: Vec<TestResult> = items(&test["results"]).map(verdict).collect();
        // The summary may hold a failure that belongs to no GPU.
        let summary = test.get("test_summary").map(verdict);
        results.extend(summary.filter(|summary| {
            !summary.warnings.is_empty()
                || results.iter().all(|result| result.status != summary.status)
        }));
        Test {
            name: test["name"].as_str().unwrap_or("unnamed").to_owned(),
            results,
        }
    };
    let tests = items(&top["test_categories"]).flat_map(|category| items(&category["tests"]));
    Diagnosis {
        version: text("version"),
        tests: tests.map(test).collect(),
        detected: None,
        error: text("runtime_error"),
    }
}

fn verdict(result: &Value) -> TestResult {
    let of_gpu = result["entity_group"]
        .as_str()
        .is_none_or(|group| group == "GPU");
    let ids = ["entity_id", "gpu_id", "gpu_ids"]
        .iter()
        .find_map(|key| result.get(key))
        .filter(|_| of_gpu);
    let warnings = match &result["warnings"] {
        Value::Array(warnings) => warnings.iter().collect(),
        Value::Null => Vec::new(),
        one => vec![one],
    };
    let words = |warning: &&Value| {
        warning["warning"]
            .as_str()
            .or(warning.as_str())
            .map_or_else(|| warning.to_string(), str::to_owned)
    };
    TestResult {
        status: DcgmStatus::read(result["status"].as_str().unwrap_or_default()),
        gpus: ids.map(|ids| numbers(&ids.to_string())).unwrap_or_default(),
        info: (items(&result["info"]).chain([&result["info"]]))
            .filter_map(|info| info.as_str().map(str::to_owned))
            .collect(),
        severe: warnings
            .iter()
            .any(|warning| matches!(warning["error_severity"].as_u64(), Some(2 | 6))),
        warnings: warnings
            .iter()
            .map(words)
            .filter(|words| !words.is_empty())
            .collect(),
    }
}

fn numbers(text: &str) -> Vec<u64> {
    text.split(|c: char| !c.is_ascii_digit())
        .filter_map(number)
        .collect()
}

/// The two cells of a row. The outer bars are optional: a table copied from Markdown has none.
fn cells(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_matches([' ', '\t', '`']);
    let (left, right) = line.strip_prefix('|').unwrap_or(line).split_once('|')?;
    let right = right.trim_end_matches('|');
    // A message is cut into rows in mid-word, so its spaces count: only the margins go.
    Some((
        left.trim(),
        right
            .strip_prefix(' ')
            .unwrap_or(right)
            .strip_suffix("  ")
            .unwrap_or(right.trim()),
    ))
}

/// Whether a right cell is a verdict on some GPUs: `Fail - GPU: 0`, `Pass - All` or `GPU2: Fail`.
fn is_verdict(right: &str) -> bool {
    let right = right.trim();
    let is_status = |word| DcgmStatus::read(word) != DcgmStatus::Unknown;
    let of_some = right.split_once(" - ").is_some_and(|(word, gpus)| {
        word.len() == 4 && is_status(word) && (gpus.starts_with("GPU") || gpus.starts_with("All"))
    });
    let of_one = right
        .strip_prefix("GPU")
        .and_then(|rest| rest.split_once(": "));
    of_some || of_one.is_some_and(|(index, word)| index.parse::<u64>().is_ok() && is_status(word))
}

/// Whether only `dcgmi diag` prints a row like this, so that it identifies an excerpt.
fn is_own_row(left: &str, right: &str) -> bool {
    let is_test = TESTS.contains(&left) && ["Pass", "Fail", "Warn", "Skip"].contains(&right.trim());
    let is_message = (left.starts_with("Error") || left.starts_with("Warning"))
        && [left, right].iter().any(|cell| named_gpu(cell).is_some());
    is_test || is_message || is_verdict(right)
}

fn named_gpu(text: &str) -> Option<u64> {
    number(text.split_once("GPU")?.1.split(',').next()?)
}

fn table(text: &str) -> Option<Diagnosis> {
    let is_header = |left: &str, right: &str| left == "Diagnostic" && right.trim() == "Result";
    let starts = |line: &&str| {
        cells(line).is_some_and(|(left, right)| is_header(left, right) || is_own_row(left, right))
    };
    let mut lines = text.lines().skip_while(|line| !starts(line)).peekable();
    let (left, right) = cells(lines.peek()?)?;
    let has_header = is_header(left, right);
    let mut table = Table::default();
    let mut closed = false;
    for line in lines {
        if let Some((left, right)) = cells(line) {
            table.row(left, right);
        }
        if line.trim_start().starts_with(['|', '+']) {
            closed = line.trim().ends_with("-+") && !line.contains(char::is_alphabetic);
        }
    }
    if !has_header {
        table.diagnosis.error = Some("the start of the table is missing".to_owned());
    } else if !closed {
        table.diagnosis.error = Some("the table is cut short".to_owned());
    }
    Some(table.diagnosis)
}

#[derive(Default)]
struct Table {
    diagnosis: Diagnosis,
    /// What a row with an empty left cell continues.
    open: Open,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Open {
    #[default]
    Nothing,
    Test,
    /// The last warning of the result at this position.
    Warning(usize),
}

impl Table {
    fn row(&mut self, left: &str, right: &str) {
        let (scope, word) = match right.split_once(": ") {
            Some((entity, word)) if !entity.contains(' ') => (entity, word),
            _ => (right, right),
        };
        let status = DcgmStatus::read(word);
        let gpus = if scope.contains("GPU") {
            numbers(scope)
        } else {
            Vec::new()
        };
        match (left, self.open) {
            // In version 4, the next GPU's verdict follows the message about the one before.
            ("", _) if is_verdict(right) || scope != right && status != DcgmStatus::Unknown => {
                self.add(status, gpus, right);
                self.open = Open::Test;
            }
            ("", Open::Nothing) => {}
            ("", Open::Warning(at)) => {
                if let Some(warning) = self.test().results[at].warnings.last_mut() {
                    warning.push_str(right);
                }
            }
            ("", Open::Test) => self.add(status, gpus, right),
            _ if left.starts_with("Warning") || left.starts_with("Error") => self.warn(left, right),
            _ if status != DcgmStatus::Unknown && !left.starts_with("Info") => {
                self.diagnosis.tests.push(Test {
                    name: left.to_owned(),
                    results: vec![status.on(gpus)],
                });
                self.open = Open::Test;
            }
            _ => {
                match left {
                    "DCGM Version" => self.diagnosis.version = Some(right.trim().to_owned()),
                    "GPU Device IDs Detected" => {
                        self.diagnosis.detected = Some(right.split(',').count());
                    }
                    _ => {}
                }
                self.open = Open::Nothing;
            }
        }
    }

    fn test(&mut self) -> &mut Test {
        let tests = &mut self.diagnosis.tests;
        if tests.is_empty() {
            tests.push(Test {
                name: "unnamed".to_owned(),
                results: Vec::new(),
            });
        }
        let last = tests.len() - 1;
        &mut tests[last]
    }

    fn add(&mut self, status: DcgmStatus, gpus: Vec<u64>, text: &str) {
        let results = &mut self.test().results;
        match results.last_mut() {
            Some(last) if status == DcgmStatus::Unknown => last.gpus.extend(numbers(text)),
            _ => results.push(status.on(gpus)),
        }
    }

    fn warn(&mut self, left: &str, text: &str) {
        let results = &mut self.test().results;
        let named = [left, text].iter().find_map(|text| named_gpu(text));
        let about = |result: &TestResult| named.is_some_and(|gpu| result.gpus.contains(&gpu));
        let at = results.iter().rposition(about).or_else(|| {
            results
                .iter()
                .rposition(|result| result.status != DcgmStatus::Pass)
        });
        let at = at.unwrap_or_else(|| {
            let status = if left.starts_with("Error") {
                DcgmStatus::Fail
            } else {
                DcgmStatus::Warn
            };
            results.push(status.on(Vec::new()));
            results.len() - 1
        });
        // Version 3 fails a software test as a whole, and names the GPU only in the message.
        if results[at].gpus.is_empty() {
            results[at].gpus.extend(named);
        }
        if left.starts_with("Error") {
            results[at].status = DcgmStatus::Fail;
        }
        results[at].warnings.push(text.to_owned());
        self.open = Open::Warning(at);
    }
}
