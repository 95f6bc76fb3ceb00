//! A chain as the report of a run, for `flow show --html` and its like. Each hop is an attempt.

use flow_engine::{Diagnostic, Problem, Report};
use flow_sbatch::{Chain, Ended, Hop, describe};
use serde_json::{Value, json};

use crate::failure::Failure;

/// One hop in words: what it asked for, and how it ended.
fn describe_hop(hop: &Hop) -> String {
    let Some(worst) = Ended::worst(&hop.results) else {
        return format!("hop {} did not run", hop.number);
    };
    let peak = hop
        .results
        .iter()
        .filter_map(|ended| ended.measured.peak_mib)
        .max();
    let peak = peak.map(|peak| format!(" at a peak of {peak}"));
    format!(
        "{hop}: {}{}",
        describe(worst.outcome),
        peak.unwrap_or_default()
    )
}

pub(super) fn of(chain: &Chain, view: &impl serde::Serialize) -> Result<Report, Failure> {
    let id = &chain.id;
    let (Some(end), Some(status)) = (&chain.progress.end, chain.status()) else {
        return Err(
            Diagnostic::new(format!("chain {id} has not ended, so it has no report yet"))
                .with_hint(format!("`flow resume {id}` waits for its end"))
                .into(),
        );
    };
    let hops: Vec<String> = chain.hops().map(describe_hop).collect();
    let step = json!({
        "path": chain.job.name(), "status": status, "reason": end.stop.reason, "message": end.stop.message,
        "duration_s": chain.run_time().as_secs(), "outputs": view, "checks": [],
    });
    let report = json!({
        "flow": 1, "run": id, "workflow": format!("submit {}", chain.job.command()), "simulated": false,
        "status": status, "reason": end.stop.reason, "message": hops.join("; "),
        "cleanup": "clean", "leftovers": [],
        "started_at": jiff::Timestamp::from_second(chain.created()).unwrap_or_default().to_string(),
        "duration_s": chain.run_time().as_secs(), "tasks": chain.hops().map(|hop| hop.results.len()).sum::<usize>(),
        "coverage": flow_engine::Coverage::default(), "ran_on": {}, "steps": [step], "findings": [],
        "outputs": Value::Null,
    });
    serde_json::from_value(report)
        .map_err(|error| Problem::error("internal", error.to_string()).into())
}
