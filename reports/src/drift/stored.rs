//! Keeps a run's baseline in the run's folder, so that `flow resume` compares with the same figures.

use std::path::Path;
use std::{fs, io};

use flow_engine::{Check, RanOn, RunFolder, StoreError, write_atomically};
use serde::{Deserialize, Serialize};

use super::baseline::{Baseline, Figure};
use super::verdict::Comparison;
use crate::upgrade;

const FILE: &str = "baseline.json";
const VERSION: u32 = 1;

/// What a run's journal says about its `--baseline`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredComparison(Form);

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Form {
    /// Release 0.1.0 wrote the baseline's rows and the noise into the journal itself.
    InJournal(Rows, f64),
    /// The figures are in a file beside the journal, because a large fleet has megabytes of them.
    InFile { noise: f64 },
}

#[derive(Debug, Serialize, Deserialize)]
struct Rows {
    run: String,
    measurements: Vec<Row>,
    ran_on: RanOn,
    #[serde(default)]
    nodes_tested: usize,
    #[serde(default)]
    passed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct Row {
    step: String,
    check: Check,
    spread: f64,
}

#[derive(Serialize, Deserialize)]
struct File<B> {
    version: u32,
    baseline: B,
}

impl Comparison {
    /// What to record in the journal. [`Comparison::save`] stores the rest.
    pub fn record(&self) -> StoredComparison {
        StoredComparison(Form::InFile { noise: self.noise })
    }

    /// Writes the baseline's figures into the folder of the run that is compared with them.
    pub fn save(&self, folder: &RunFolder) -> Result<(), StoreError> {
        let path = folder.path().join(FILE);
        let file = File {
            version: VERSION,
            baseline: &self.baseline,
        };
        let bytes = serde_json::to_vec(&file).map_err(io::Error::other);
        let written = bytes.and_then(|bytes| write_atomically(&path, &bytes));
        written.map_err(|source| StoreError::Io { path, source })
    }
}

impl StoredComparison {
    /// The comparison with which the run in `folder` began.
    pub fn load(&self, folder: &RunFolder, allow_partial: bool) -> Result<Comparison, StoreError> {
        let (baseline, noise) = match &self.0 {
            Form::InJournal(rows, noise) => (rows.to_baseline(), *noise),
            Form::InFile { noise } => {
                let path = folder.path().join(FILE);
                (
                    read(&path).map_err(|source| StoreError::Io { path, source })?,
                    *noise,
                )
            }
        };
        Ok(Comparison {
            baseline,
            noise,
            allow_partial,
        })
    }
}

fn read(path: &Path) -> io::Result<Baseline> {
    let file: File<Baseline> = serde_json::from_slice(&fs::read(path)?)?;
    if file.version > VERSION {
        return Err(io::Error::other("a later release of flow wrote it"));
    }
    Ok(file.baseline)
}

impl Rows {
    fn to_baseline(&self) -> Baseline {
        // The journal does not say which type a step has, but each job of NCCL has a transport row.
        let is_nccl = |step: &str| {
            let mut rows = self.measurements.iter();
            rows.any(|row| row.step == step && row.check.name.starts_with("transport"))
        };
        let figure = |row: &Row| {
            let mut measurement = if row.check.name.starts_with("busbw") && !is_nccl(&row.step) {
                flow_engine::Measurement::of_row(&row.check)
            } else {
                upgrade::of_shipped_row(&row.check)
            }?;
            measurement.step.clone_from(&row.step);
            Some(Figure {
                measurement,
                spread: row.spread,
            })
        };
        let steps = || self.measurements.iter().map(|row| row.step.clone());
        let mut baseline = Baseline {
            run: self.run.clone(),
            passed: self.passed,
            figures: self.measurements.iter().filter_map(figure).collect(),
            converted_steps: steps().collect(),
            steps_without_figures: steps().collect(),
            ran_on: self.ran_on.clone(),
            nodes_expected: self.nodes_tested,
            nodes_tested: self.nodes_tested,
            ..Baseline::default()
        };
        for figure in &baseline.figures {
            baseline
                .steps_without_figures
                .remove(&figure.measurement.step);
        }
        baseline
    }
}
