//! `samples/`: saved output of a check's script, with the verdict and the values that it must give.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use flow_cluster::CommandOutput;
use flow_engine::document::Document;
use flow_engine::text::read_text;
use flow_engine::{Diagnostic, Diagnostics, Files, Source, Status};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::definition::CheckFolder;
use super::judge::Judged;
use super::saved::Saved;

const SAMPLES: &str = "samples";
const LARGEST_OUTPUT_MIB: u64 = 32;

/// What one node's saved output must give: `samples/NAME.yaml`, beside the output in `samples/NAME.txt`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SampleFile {
    /// The status that the check must end with.
    status: Status,
    /// The devices that must fail, and no others. Write `node` for a metric of the whole node.
    blames: Option<BTreeSet<String>>,
    /// Values that must be read, by metric: a number, or a map from device to number.
    #[serde(default)]
    values: IndexMap<String, Expected>,
    /// Texts that the findings or the summary must hold.
    #[serde(default)]
    says: Vec<String>,
    /// The file with the output, relative to this one. Default: the file of the same name.
    output: Option<String>,
    /// The script's exit code.
    #[serde(default)]
    exit_code: i32,
    /// The node's type, for thresholds that are a share of one of its figures.
    hardware: Option<String>,
    /// How many GPUs the node has. Default: as its type has, or else up to the highest in the output.
    #[schemars(range(max = 256))]
    gpus: Option<u32>,
    /// The names of the node's NICs. Default: those in the output.
    nics: Option<Vec<String>>,
    /// Thresholds, as a workflow would set them.
    #[serde(default)]
    thresholds: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Expected {
    OfNode(f64),
    ByDevice(IndexMap<String, f64>),
}

/// How one sample came out.
#[derive(Debug)]
pub struct SampleResult {
    /// Its file's name without the ending.
    pub name: String,
    /// What was not as expected. It is empty if the sample passed.
    pub differences: Vec<String>,
}

impl CheckFolder {
    /// Reads and judges every sample. Hardware types are looked up in `files`.
    pub fn test_samples(&self, files: &Files) -> Result<Vec<SampleResult>, Diagnostics> {
        let entries = self.folder().join(SAMPLES).read_dir();
        let paths = entries
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let is_hidden = |path: &PathBuf| stem(path).starts_with('.') || stem(path) == "README";
        let paths: BTreeSet<PathBuf> = paths.filter(|path| !is_hidden(path)).collect();
        let is_sample = |path: &&PathBuf| {
            path.extension()
                .is_some_and(|end| end == "yaml" || end == "yml")
        };
        let (samples, outputs): (Vec<&PathBuf>, Vec<&PathBuf>) = paths.iter().partition(is_sample);
        let mut unused = outputs.clone();
        let mut results = Vec::new();
        for path in samples {
            let document = Document::parse(&Source::read(path)?)?;
            let sample: SampleFile = document.read()?;
            let beside = outputs.iter().find(|output| stem(output) == stem(path));
            let named = sample.output.as_ref().map(|name| path.with_file_name(name));
            let output = named
                .or(beside.map(|path| PathBuf::clone(path)))
                .ok_or_else(|| {
                    let hint = format!("save it as {}", path.with_extension("txt").display());
                    document
                        .mistake(&[], "this sample has no output")
                        .with_hint(hint)
                })?;
            unused.retain(|path| **path != output);
            results.push(SampleResult {
                name: stem(path),
                differences: sample
                    .differences(&self.judge_sample(&sample, &document, &output, files)?),
            });
        }
        // Passing over it would let a sample go untested without a word.
        match unused.first() {
            None => Ok(results),
            Some(path) => Err(
                Diagnostic::new(format!("{} would not be tested", path.display()))
                    .with_hint(format!(
                        "say what it must give in {}, such as `status: pass`",
                        path.with_extension("yaml").display()
                    ))
                    .into(),
            ),
        }
    }

    fn judge_sample(
        &self,
        sample: &SampleFile,
        document: &Document,
        output: &Path,
        files: &Files,
    ) -> Result<Judged, Diagnostic> {
        let text = std::fs::File::open(output).and_then(|file| read_text(file, LARGEST_OUTPUT_MIB));
        let text = text.map_err(|error| {
            document.mistake(
                &["output"],
                format!("cannot read {}: {error}", output.display()),
            )
        })?;
        let hardware = sample
            .hardware
            .as_ref()
            .map(|name| flow_hardware::find(files, name));
        let hardware = (hardware.transpose())
            .map_err(|error| document.mistake(&["hardware"], error.to_string()))?;
        let mut with = self.stand_in_params();
        with.insert("thresholds".to_owned(), sample.thresholds.clone().into());
        let settings = self
            .settings(&with)
            .map_err(|invalid| invalid.in_file(document, &[]))?;
        let saved = Saved {
            node: "sample",
            output: CommandOutput {
                text,
                code: sample.exit_code,
            },
            hardware: hardware.as_ref(),
            gpus: sample.gpus,
            nics: sample.nics.clone(),
        };
        let mut judged = self.judge([saved], &settings);
        // A sample is one node, so this warning would stand in every sample of a node's metric.
        judged.findings.retain(|finding| {
            finding.status != Status::Warn || finding.reason.as_deref() != Some("too_few_peers")
        });
        Ok(judged)
    }
}

fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

impl SampleFile {
    fn differences(&self, judged: &Judged) -> Vec<String> {
        let mut found = Vec::new();
        let summary = judged.summary();
        if judged.status() != self.status {
            found.push(format!(
                "expected {}, got {} ({summary})",
                self.status,
                judged.status()
            ));
        }
        let failures = judged
            .findings
            .iter()
            .filter(|one| one.status == Status::Fail);
        let blamed: BTreeSet<String> = failures
            .map(|one| one.device.clone().unwrap_or_else(|| "node".to_owned()))
            .collect();
        if let Some(blames) = self.blames.as_ref().filter(|blames| **blames != blamed) {
            found.push(format!(
                "expected it to blame {blames:?}, but it blames {blamed:?}"
            ));
        }
        for (metric, expected) in &self.values {
            let wanted: Vec<(Option<&String>, f64)> = match expected {
                Expected::OfNode(value) => vec![(None, *value)],
                Expected::ByDevice(all) => all
                    .iter()
                    .map(|(name, value)| (Some(name), *value))
                    .collect(),
            };
            for (device, value) in wanted {
                let mut all = judged.measurements.iter();
                let read = all.find(|one| one.metric == *metric && one.device.as_ref() == device);
                let read = read.and_then(|one| one.value);
                if read != Some(value) {
                    let place = device.map(|name| format!(" of {name}")).unwrap_or_default();
                    let read = read.map_or("nothing".to_owned(), |read| read.to_string());
                    found.push(format!("{metric}{place}: expected {value}, got {read}"));
                }
            }
        }
        let said = || {
            judged
                .findings
                .iter()
                .map(|one| &one.summary)
                .chain([&summary])
        };
        let unsaid = self
            .says
            .iter()
            .filter(|words| !said().any(|text| text.contains(*words)));
        found.extend(unsaid.map(|words| format!("nothing says {words:?}")));
        found
    }
}
