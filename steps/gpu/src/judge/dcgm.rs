//! The verdict on a run of `dcgmi diag`. Every result counts, and a skipped test proves nothing.

use std::collections::BTreeSet;

use flow_checks::Part;
use flow_checks::text::number;
use flow_engine::text::some_of;
use flow_engine::{Finding, Problem, Status};

use super::{RESET, check, pcie};
use crate::gpu::Gpu;
use crate::read::dcgm::{Diagnosis, Mark, Test, Verdict};

fn status(result: &Verdict) -> Status {
    match result.mark {
        Mark::Fail => Status::Fail,
        _ if result.severe => Status::Fail,
        Mark::Unknown => Status::Error,
        Mark::Skip => Status::Skipped,
        Mark::Pass if result.warnings.is_empty() => Status::Pass,
        Mark::Pass | Mark::Warn => Status::Warn,
    }
}

/// The GPUs that have a result, of any status or of this one.
pub(crate) fn gpus_with(diagnosis: &Diagnosis, wanted: Option<Status>) -> BTreeSet<u64> {
    let results = diagnosis.tests.iter().flat_map(|test| &test.results);
    results
        .filter(|result| wanted.is_none_or(|wanted| status(result) == wanted))
        .flat_map(|result| result.gpus.iter().copied())
        .collect()
}

/// The names of the tests that have a result of this status.
pub(crate) fn tests_with(diagnosis: &Diagnosis, wanted: Status) -> Vec<&str> {
    let has = |test: &&Test| {
        test.results.iter().any(|result| status(result) == wanted)
            || (test.results.is_empty() && wanted == Status::Skipped)
    };
    diagnosis
        .tests
        .iter()
        .filter(has)
        .map(|test| test.name.as_str())
        .collect()
}

/// The lanes that DCGM's `pcie` test complains of, if `warning` is that complaint.
fn lanes(warning: &str) -> Option<u64> {
    number(warning.split_once("PCI link width")?.1)
}

/// Whether DCGM says of every GPU that it tested that it has [`pcie::HALF_WIDTH`] or less.
pub(crate) fn none_is_wider(diagnosis: &Diagnosis) -> bool {
    let is_narrow = |result: &&Verdict| {
        let mut widths = result.warnings.iter().filter_map(|warning| lanes(warning));
        widths.any(|lanes| lanes <= pcie::HALF_WIDTH)
    };
    let results = diagnosis.tests.iter().flat_map(|test| &test.results);
    let narrow: BTreeSet<u64> = results
        .filter(is_narrow)
        .flat_map(|result| result.gpus.iter().copied())
        .collect();
    !narrow.is_empty() && narrow == gpus_with(diagnosis, None) && diagnosis.error.is_none()
}

/// DCGM fails a GPU with fewer than 16 lanes, however it is wired. This passes the results whose
/// only complaint is of `floor` lanes or more, and says whether there were any.
pub(crate) fn accept_width(diagnosis: &mut Diagnosis, floor: u64) -> bool {
    let is_accepted = |warning: &String| lanes(warning).is_some_and(|lanes| lanes >= floor);
    let mut accepted_any = false;
    for test in &mut diagnosis.tests {
        let mut accepted = false;
        for result in &mut test.results {
            if !result.warnings.is_empty() && result.warnings.iter().all(is_accepted) {
                (result.mark, result.severe, accepted) = (Mark::Pass, false, true);
                result.warnings.clear();
            }
        }
        // A test's own line only sums up those of its GPUs.
        test.results
            .retain(|result| !(accepted && result.gpus.is_empty() && result.warnings.is_empty()));
        accepted_any |= accepted;
    }
    accepted_any
}

/// `known` tells the UUIDs and addresses of the GPUs that DCGM only numbers.
pub(crate) fn judge(diagnosis: &Diagnosis, known: &[Gpu]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for finding in diagnosis
        .tests
        .iter()
        .flat_map(|test| judge_test(test, known))
    {
        if !findings
            .iter()
            .any(|seen| (&seen.device, &seen.summary) == (&finding.device, &finding.summary))
        {
            findings.push(finding);
        }
    }
    let skipped = tests_with(diagnosis, Status::Skipped);
    let ran = diagnosis
        .tests
        .iter()
        .flat_map(|test| &test.results)
        .any(|result| result.mark != Mark::Skip);
    let problem = match &diagnosis.error {
        Some(error) => Some(
            Problem::error(
                "diag_incomplete",
                format!("dcgmi diag did not run to its end: {}", error.trim()),
            )
            .with_fix("it needs a running host engine and idle GPUs"),
        ),
        None if !ran => Some(
            Problem::unsupported("diag_skipped", "dcgmi diag ran no test")
                .with_fix("use a version of DCGM that knows these GPUs"),
        ),
        None => (!skipped.is_empty()).then(|| {
            Problem::warn(
                "diag_skipped",
                format!(
                    "dcgmi diag skipped tests: {}",
                    some_of(BTreeSet::from_iter(skipped), 8)
                ),
            )
        }),
    };
    findings.extend(problem.map(|problem| Part::node().finding(check::DIAG, problem, "")));
    findings
}

fn judge_test(test: &Test, known: &[Gpu]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for result in test
        .results
        .iter()
        .filter(|result| status(result) > Status::Pass)
    {
        let status = status(result);
        let what = match status {
            Status::Fail => "failed",
            Status::Warn => "warns",
            _ => "has a result that cannot be read",
        };
        let evidence = if result.warnings.is_empty() {
            format!("{}: {:?}", test.name, result.mark)
        } else {
            result.warnings.join("\n")
        };
        let fix = if result.gpus.is_empty() {
            "follow DCGM's message".to_owned()
        } else {
            format!("follow DCGM's message; else {RESET}")
        };
        let problem = Problem::new(
            status,
            "diag_failed",
            format!("DCGM's test `{}` {what}", test.name),
        )
        .with_fix(fix);
        let gpu = |index: &u64| {
            known
                .iter()
                .find(|gpu| gpu.index == Some(*index))
                .cloned()
                .unwrap_or(Gpu {
                    index: Some(*index),
                    ..Gpu::default()
                })
                .part()
        };
        let mut parts: Vec<Part> = result.gpus.iter().map(gpu).collect();
        // A test's own line only sums up those of its GPUs.
        let explained = result.warnings.is_empty()
            && test
                .results
                .iter()
                .any(|other| !other.gpus.is_empty() && other.mark == result.mark);
        if parts.is_empty() && !explained {
            parts.push(Part::node());
        }
        findings.extend(
            parts
                .iter()
                .map(|part| part.finding(check::DIAG, problem.clone(), &evidence)),
        );
    }
    findings
}
