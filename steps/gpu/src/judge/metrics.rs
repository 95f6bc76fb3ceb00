//! The figures that `gpu.check` and `gpu.diag` measure.
//!
//! A baseline compares only those that are marked as better when higher or lower. Temperatures and
//! counts of corrected errors change from day to day on healthy GPUs, so they are not marked.

use flow_checks::Metric;

use super::check::{COUNT, DIAG, ECC, NVLINK, PCIE, REMAP, THROTTLING};

pub(crate) const GPU_COUNT: Metric = Metric::new(COUNT, "gpu_count", "GPUs").higher_is_better();

/// It belongs to the one check that `skip` cannot leave out, so every GPU's id is in the report.
pub(crate) const TEMPERATURE: Metric = Metric::new(COUNT, "gpu_temperature", "C");
pub(crate) const THERMAL_MARGIN: Metric =
    Metric::new(THROTTLING, "thermal_margin", "C").unless_passing();

pub(crate) const ECC_UNCORRECTED: Metric = Metric::new(ECC, "ecc_uncorrected", "errors");
pub(crate) const ECC_UNCORRECTED_LIFETIME: Metric =
    Metric::new(ECC, "ecc_uncorrected_lifetime", "errors").unless_zero();
pub(crate) const ECC_DEFERRED: Metric = Metric::new(ECC, "ecc_deferred", "errors").unless_zero();
pub(crate) const ECC_CORRECTED_SRAM: Metric =
    Metric::new(ECC, "ecc_corrected_sram", "errors").unless_zero();
pub(crate) const ECC_CORRECTED_DRAM: Metric = Metric::new(ECC, "ecc_corrected_dram", "errors");

pub(crate) const REMAPPED_ROWS: Metric =
    Metric::new(REMAP, "remapped_rows", "rows").lower_is_better();
pub(crate) const RETIRED_PAGES: Metric =
    Metric::new(REMAP, "retired_pages", "pages").lower_is_better();

pub(crate) const PCIE_WIDTH: Metric = Metric::new(PCIE, "pcie_width", "lanes").higher_is_better();
pub(crate) const PCIE_SLOT_WIDTH: Metric =
    Metric::new(PCIE, "pcie_slot_width", "lanes").unless_passing();
/// The highest generation that the GPU and its slot allow. An idle link rests at a lower one.
pub(crate) const PCIE_GENERATION: Metric =
    Metric::new(PCIE, "pcie_generation", "").higher_is_better();
pub(crate) const PCIE_GENERATION_UNDER_LOAD: Metric =
    Metric::new(PCIE, "pcie_generation_under_load", "").unless_passing();

pub(crate) const NVLINKS_UP: Metric = Metric::new(NVLINK, "nvlinks_up", "links").higher_is_better();
pub(crate) const NVLINK_RATE: Metric = Metric::new(NVLINK, "nvlink_rate", "GB/s").unless_passing();
pub(crate) const NVLINK_ERRORS: Metric =
    Metric::new(NVLINK, "nvlink_errors", "errors").unless_zero();

pub(crate) const DCGM_FAILED_TESTS: Metric = Metric::new(DIAG, "dcgm_failed_tests", "tests");

/// The figures in DCGM's `info` messages, each with the words that come before its number.
pub(crate) const DCGM_FIGURES: [(&str, Metric); 4] = [
    (
        "Host to GPU bandwidth:",
        Metric::new(DIAG, "dcgm_h2d", "GB/s").higher_is_better(),
    ),
    (
        "GPU to Host bandwidth:",
        Metric::new(DIAG, "dcgm_d2h", "GB/s").higher_is_better(),
    ),
    (
        "bidirectional bandwidth:",
        Metric::new(DIAG, "dcgm_bidirectional", "GB/s").higher_is_better(),
    ),
    (
        "calculated at approximately",
        Metric::new(DIAG, "dcgm_gflops", "GFLOP/s").higher_is_better(),
    ),
];
