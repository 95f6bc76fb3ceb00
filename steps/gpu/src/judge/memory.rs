//! A GPU's memory: its ECC errors, and the rows or pages that were taken out of use.

use std::collections::HashSet;

use flow_checks::{Assessment, Metric, Part};
use flow_engine::text::some_of;
use flow_engine::{Finding, Limits, Problem, Status};

use super::limits::{GpuLimits, corrected_dram};
use super::{REPLACE, RESET, check, metrics};
use crate::gpu::Gpu;

const WATCH_COUNT: &str = "watch the count, and run the `burn-in` playbook on this node";

/// Something that may be wrong with the memory.
struct Symptom {
    status: Status,
    reason: &'static str,
    message: String,
    fix: &'static str,
    evidence: String,
}

/// A count that has a limit, and how to report it when it misses that.
struct Counter {
    metric: &'static Metric,
    count: Option<u64>,
    limits: Limits,
    reason: &'static str,
    message: fn(u64) -> String,
    fix: &'static str,
    /// The name of the count in the evidence.
    label: &'static str,
}

impl Counter {
    fn measure(self, part: &Part, assessment: &mut Assessment) -> Option<Symptom> {
        let status = assessment.count(part, self.metric, self.count, &self.limits);
        let count = self.count.filter(|_| status != Status::Pass)?;
        Some(Symptom {
            status,
            reason: self.reason,
            message: (self.message)(count),
            fix: self.fix,
            evidence: format!("{}: {count}", self.label),
        })
    }
}

/// A flag of the driver's that fails the GPU when it is set.
fn flag(
    value: Option<bool>,
    label: &str,
    reason: &'static str,
    message: &str,
    fix: &'static str,
) -> Option<Symptom> {
    (value == Some(true)).then(|| Symptom {
        status: Status::Fail,
        reason,
        message: message.to_owned(),
        fix,
        evidence: format!("{label}: Yes"),
    })
}

/// Measures every count, and adds at most one finding for `ecc` and one for `row_remap`.
pub(super) fn judge(gpu: &Gpu, part: &Part, limits: &GpuLimits, assessment: &mut Assessment) {
    let by_check = [
        (check::ECC, ecc(gpu, part, limits, assessment)),
        (check::REMAP, repairs(gpu, part, limits, assessment)),
    ];
    for (check, symptoms) in by_check {
        // Of equally bad symptoms, the first is reported.
        let reversed = symptoms.into_iter().flatten().rev();
        if let Some(worst) = reversed.max_by_key(|symptom| symptom.status) {
            let problem = Problem::new(worst.status, worst.reason, worst.message);
            let finding = part.finding(check, problem.with_fix(worst.fix), &worst.evidence);
            assessment.findings.push(finding);
        }
    }
}

fn ecc(
    gpu: &Gpu,
    part: &Part,
    limits: &GpuLimits,
    assessment: &mut Assessment,
) -> [Option<Symptom>; 6] {
    let ecc = &gpu.ecc;
    let corrected = |metric, count, limits| Counter {
        metric,
        count,
        limits,
        reason: "ecc_corrected",
        message: |errors| format!("{errors} ECC errors were corrected"),
        fix: WATCH_COUNT,
        label: "correctable",
    };
    let mut measure = |counter: Counter| counter.measure(part, assessment);
    [
        flag(
            ecc.sram_threshold_exceeded,
            "SRAM threshold exceeded",
            "ecc_uncorrected",
            "uncorrectable SRAM errors have passed NVIDIA's threshold",
            REPLACE,
        ),
        measure(Counter {
            metric: &metrics::ECC_UNCORRECTED,
            count: ecc.uncorrected_volatile,
            limits: limits.uncorrected(),
            reason: "ecc_uncorrected",
            message: |errors| {
                format!("uncorrectable ECC errors since the driver started: {errors}")
            },
            fix: RESET,
            label: "volatile uncorrectable",
        }),
        measure(Counter {
            metric: &metrics::ECC_DEFERRED,
            count: ecc.deferred,
            limits: limits.uncorrected_earlier(),
            reason: "ecc_deferred",
            message: |errors| {
                format!("uncorrectable ECC errors in data that was not read yet: {errors}")
            },
            fix: RESET,
            label: "deferred",
        }),
        measure(Counter {
            metric: &metrics::ECC_UNCORRECTED_LIFETIME,
            count: ecc.uncorrected_aggregate,
            limits: limits.uncorrected_earlier(),
            reason: "ecc_history",
            message: |errors| format!("uncorrectable ECC errors over the GPU's life: {errors}"),
            fix: WATCH_COUNT,
            label: "aggregate uncorrectable",
        }),
        measure(corrected(
            &metrics::ECC_CORRECTED_SRAM,
            ecc.corrected_sram,
            limits.corrected_sram(),
        )),
        measure(corrected(
            &metrics::ECC_CORRECTED_DRAM,
            corrected_dram(gpu),
            limits.corrected_dram(),
        )),
    ]
}

fn repairs(
    gpu: &Gpu,
    part: &Part,
    limits: &GpuLimits,
    assessment: &mut Assessment,
) -> [Option<Symptom>; 6] {
    let repairs = &gpu.repairs;
    let mut measure = |counter: Counter| counter.measure(part, assessment);
    [
        flag(
            repairs.remap_failure,
            "remapping failure",
            "remap_failed",
            "a bad row of memory could not be remapped",
            REPLACE,
        ),
        flag(
            repairs.unrepairable,
            "unrepairable memory",
            "remap_failed",
            "bad memory cannot be taken out of use",
            REPLACE,
        ),
        measure(Counter {
            metric: &metrics::REMAPPED_ROWS,
            count: repairs.remap_uncorrectable,
            limits: limits.remapped_rows(),
            reason: "memory_worn",
            message: |rows| format!("{rows} rows of memory have been remapped"),
            fix: REPLACE,
            label: "remapped rows, uncorrectable",
        }),
        measure(Counter {
            metric: &metrics::RETIRED_PAGES,
            count: repairs.retired_pages,
            limits: limits.retired_pages(),
            reason: "memory_worn",
            message: |pages| format!("{pages} pages of memory have been retired"),
            fix: REPLACE,
            label: "retired pages",
        }),
        flag(
            repairs.remap_pending,
            "remapped rows, pending",
            "remap_pending",
            "bad rows of memory wait for a reset to be remapped",
            RESET,
        ),
        flag(
            repairs.retirement_pending,
            "retirement pending",
            "remap_pending",
            "bad memory waits for a reset to be retired",
            RESET,
        ),
    ]
}

/// Reports GPUs that show no ECC counts, which is not the same as having no errors. It is only a
/// warning if ECC is off, the GPU has no ECC, or the counts were not asked for.
pub(crate) fn missing_ecc_counts(gpus: &[Gpu]) -> Option<Finding> {
    let is_counted = |gpu: &&Gpu| gpu.ecc.uncorrected_volatile.is_some();
    let is_off = |gpu: &Gpu| gpu.ecc.mode.as_deref() == Some("Disabled");
    let counting_models: HashSet<_> = gpus
        .iter()
        .filter(is_counted)
        .map(|gpu| &gpu.name)
        .collect();
    let is_withheld = |gpu: &&Gpu| {
        (gpu.ecc.expected || counting_models.contains(&gpu.name))
            && !is_off(gpu)
            && !gpu.is_partitioned()
    };
    let uncounted = gpus
        .iter()
        .filter(|gpu| !is_counted(gpu) && gpu.errors.is_empty());
    let (withheld, others): (Vec<&Gpu>, Vec<&Gpu>) = uncounted.partition(is_withheld);
    let (status, uncounted) = if withheld.is_empty() {
        (Status::Warn, others)
    } else {
        (Status::Unsupported, withheld)
    };
    let first = uncounted.first()?;
    let name = |gpu: &&Gpu| {
        gpu.index
            .map_or("a GPU".to_owned(), |index| format!("gpu{index}"))
    };
    let names = some_of(uncounted.iter().map(name), 8);
    let problem = if is_off(first) {
        Problem::warn(
            "ecc_off",
            format!("ECC is off on {names}, so memory errors go uncounted"),
        )
        .with_fix("turn it on with `nvidia-smi -e 1`, and reboot")
    } else {
        let summary =
            format!("no ECC counts are shown for {names}, so memory errors were not measured");
        Problem::new(status, "ecc_unmeasured", summary).with_fix(
            "if the GPU has ECC, read its counts with `nvidia-smi -q` or `amd-smi metric --ecc`",
        )
    };
    let mode = first.ecc.mode.as_deref().unwrap_or("not shown");
    Some(Part::node().finding(check::ECC, problem, &format!("ECC mode: {mode}")))
}
