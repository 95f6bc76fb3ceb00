//! Prints the verdict on saved output of `sacct`.

use flow_sbatch::inspect::{InspectedJob, Inspection, inspect};
use flow_slurm_client::Mib;
use serde_json::json;

use super::judgement::Judgement;
use crate::render::Table;

/// The verdict on `text`, if `sacct` printed it.
pub(super) fn judge(text: &str) -> Option<Judgement> {
    let Inspection {
        status,
        summary,
        jobs,
        findings,
    } = inspect(text)?;
    Some(Judgement {
        tool: Some("sacct"),
        status,
        summary,
        facts: json!({ "jobs": jobs }),
        findings,
        text: table(&jobs),
    })
}

fn table(jobs: &[InspectedJob]) -> String {
    if jobs.is_empty() {
        return String::new();
    }
    let mut table = Table::headed(["JOB", "OUTCOME", "REQUEST", "PEAK", "WHY"]);
    let size = |mib: Option<Mib>| mib.map_or("-".to_owned(), |mib| mib.to_string());
    for job in jobs {
        table.row([
            &*job.id,
            &job.outcome_in_words(),
            &size(job.request_mib),
            &size(job.peak_mib),
            job.explanation(),
        ]);
    }
    table.to_string()
}
