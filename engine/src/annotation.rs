//! Remarks that are added to findings once a run is over, from what all its steps found.

use serde_json::Value;

use crate::{Files, Report};

/// Works out remarks on a report's findings. It cannot change a verdict.
pub type Annotator = fn(&Report, &Files) -> Vec<Annotation>;

/// A remark on one finding.
#[derive(Clone, Debug)]
pub struct Annotation {
    /// The finding, by its place among the report's.
    pub finding: usize,
    /// A clause to put at the end of its summary.
    pub clause: String,
    /// A further field of the finding, which says the same for scripts.
    pub detail: (&'static str, Value),
}

impl Annotation {
    pub(crate) fn apply(self, report: &mut Report) {
        let Some(finding) = report.findings.get_mut(self.finding) else {
            return;
        };
        let summary = format!("{}; {}", finding.summary, self.clause);
        // A step's message may quote the finding, which is then not shown a second time.
        let path = finding.details.get("step").and_then(Value::as_str);
        let step = report
            .steps
            .iter_mut()
            .find(|step| Some(&*step.path) == path);
        if let Some(step) = step.filter(|step| !step.message.contains(&summary)) {
            step.message = step.message.replacen(&finding.summary, &summary, 1);
        }
        finding.summary = summary;
        let (key, value) = self.detail;
        finding.details.insert(key.to_owned(), value);
    }
}
