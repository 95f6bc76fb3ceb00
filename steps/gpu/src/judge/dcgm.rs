//! The verdict on a run of `dcgmi diag`. Every result counts, and a skipped test proves nothing.

use std::collections::{BTreeMap, BTreeSet};

use flow_checks::text::number;
use flow_checks::{Assessment, Part};
use flow_engine::text::some_of;
use flow_engine::{Finding, Limits, Problem, Status};

use super::{RESET, check, metrics, pcie};
use crate::gpu::Gpu;
use crate::read::dcgm::{DcgmStatus, Diagnosis, Test, TestResult};

fn status(result: &TestResult) -> Status {
    match result.status {
        DcgmStatus::Fail => Status::Fail,
        _ if result.severe => Status::Fail,
        DcgmStatus::Unknown => Status::Error,
        DcgmStatus::Skip => Status::Skipped,
        DcgmStatus::Pass if result.warnings.is_empty() => Status::Pass,
        DcgmStatus::Pass | DcgmStatus::Warn => Status::Warn,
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

/// The link width in `warning`, if it is DCGM's complaint about a narrow PCIe link.
fn lanes(warning: &str) -> Option<u64> {
    number(warning.split_once("PCI link width")?.1)
}

/// Whether DCGM says of every GPU that it tested that it has [`pcie::HALF_WIDTH`] or less.
pub(crate) fn none_is_wider(diagnosis: &Diagnosis) -> bool {
    let is_narrow = |result: &&TestResult| {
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

/// DCGM fails a GPU with fewer than 16 lanes, even if it is wired that way. This turns a result into
/// a pass if its only complaint is a link of `floor` lanes or more. Returns whether it changed any.
pub(crate) fn accept_width(diagnosis: &mut Diagnosis, floor: u64) -> bool {
    let is_accepted = |warning: &String| lanes(warning).is_some_and(|lanes| lanes >= floor);
    let mut accepted_any = false;
    for test in &mut diagnosis.tests {
        let mut accepted = false;
        for result in &mut test.results {
            if !result.warnings.is_empty() && result.warnings.iter().all(is_accepted) {
                (result.status, result.severe, accepted) = (DcgmStatus::Pass, false, true);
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

/// DCGM gives only a GPU's index. Its serial number, UUID and address come from `known`.
fn gpu_part(index: u64, known: &[Gpu]) -> Part {
    let index = Some(index);
    match known.iter().find(|gpu| gpu.index == index) {
        Some(gpu) => gpu.part(),
        None => Gpu {
            index,
            ..Gpu::default()
        }
        .part(),
    }
}

/// Records how many tests each GPU failed, and the figures that DCGM measured on it. DCGM applies
/// its own limits to those, so they get none here. Of several rounds, the lowest figure counts.
pub(crate) fn measure(diagnosis: &Diagnosis, known: &[Gpu], assessment: &mut Assessment) {
    let mut failed_tests = BTreeMap::<u64, BTreeSet<&str>>::new();
    let mut lowest = BTreeMap::<(u64, usize), f64>::new();
    for test in &diagnosis.tests {
        for result in &test.results {
            let status = status(result);
            for gpu in result.gpus.iter().filter(|_| status != Status::Skipped) {
                let failed = (status == Status::Fail).then_some(test.name.as_str());
                failed_tests.entry(*gpu).or_default().extend(failed);
            }
            for (gpu, metric, value) in figures(result) {
                let kept = lowest.entry((gpu, metric)).or_insert(value);
                *kept = kept.min(value);
            }
        }
    }
    for (gpu, failed) in failed_tests {
        let (part, failed) = (gpu_part(gpu, known), Some(failed.len() as u64));
        assessment.count(
            &part,
            &metrics::DCGM_FAILED_TESTS,
            failed,
            &Limits::at_most(0.0),
        );
    }
    for ((gpu, metric), value) in lowest {
        let (part, metric) = (gpu_part(gpu, known), &metrics::DCGM_FIGURES[metric].1);
        assessment.measure(&part, metric, value, &Limits::default());
    }
}

/// Each figure in a result's remarks: its GPU, its position in [`metrics::DCGM_FIGURES`], and its
/// value. DCGM 3 joins the remarks with commas and starts each with `GPU 0`. DCGM 4 lists them, and
/// names the GPU only in the result.
fn figures(result: &TestResult) -> impl Iterator<Item = (u64, usize, f64)> {
    let only_gpu = result.gpus.first().filter(|_| result.gpus.len() == 1);
    let remarks = result.info.iter().flat_map(|info| info.split(", "));
    remarks.filter_map(move |remark| {
        let named = remark.trim_start().strip_prefix("GPU ").and_then(number);
        let mut labels = metrics::DCGM_FIGURES.iter().enumerate();
        let (metric, value) =
            labels.find_map(|(at, (label, _))| Some((at, number(remark.split_once(label)?.1)?)))?;
        Some((named.or(only_gpu.copied())?, metric, value))
    })
}

/// `known` has the serial numbers, UUIDs and addresses of the node's GPUs.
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
        .any(|result| result.status != DcgmStatus::Skip);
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
            format!("{}: {:?}", test.name, result.status)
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
        let mut parts: Vec<Part> = result
            .gpus
            .iter()
            .map(|gpu| gpu_part(*gpu, known))
            .collect();
        // A test's own line only sums up those of its GPUs.
        let explained = result.warnings.is_empty()
            && test
                .results
                .iter()
                .any(|other| !other.gpus.is_empty() && other.status == result.status);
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
