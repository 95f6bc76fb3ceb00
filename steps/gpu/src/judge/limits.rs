//! The limits that a user may set on a GPU's counts.

use flow_checks::{figure, none_if_blank, warn_above};
use flow_engine::Limits;
use schemars::JsonSchema;
use serde::Deserialize;

use super::check;
use crate::gpu::Gpu;

/// The counts of corrected errors above which a GPU is worth a warning.
const MANY_CORRECTED_SRAM: f64 = 10_000.0;
const MANY_CORRECTED_DRAM: f64 = 20_000_000.0;

/// Beyond these, a GPU has no spare memory left to put in place of bad memory.
const MOST_REMAPPED_ROWS: u64 = 511;
const MOST_RETIRED_PAGES: u64 = 61;

/// Your own limits on a GPU's counts. A GPU that misses one of them fails.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GpuLimits {
    /// The most uncorrectable ECC errors since the driver started. The default is 0.
    uncorrected: Option<u64>,
    /// The most corrected errors in SRAM. Without it, over 10,000 is a warning.
    corrected_sram: Option<u64>,
    /// The most corrected errors in DRAM. Without it, over 20,000,000 is a warning.
    corrected_dram: Option<u64>,
    /// The most rows remapped for uncorrectable errors. The default is 511.
    remapped_rows: Option<u64>,
    /// The most retired pages. The default is 61.
    retired_pages: Option<u64>,
    /// The fewest PCIe lanes that pass. Without it, or with 0, a GPU needs all the lanes that it and
    /// its slot have.
    #[serde(deserialize_with = "none_if_blank")]
    pub(super) pcie_width: Option<u64>,
}

/// A limit that the user gave.
pub(crate) struct UserLimit {
    /// Its key in the step's `with`.
    pub(crate) key: &'static str,
    /// The check that applies it.
    pub(crate) check: &'static str,
    /// The figure of a GPU that it applies to.
    pub(crate) value: fn(&Gpu) -> Option<u64>,
}

impl GpuLimits {
    pub(super) fn uncorrected(&self) -> Limits {
        Limits::at_most(figure(self.uncorrected.unwrap_or(0)))
    }

    /// For uncorrectable errors that have done no harm since the driver started.
    pub(super) fn uncorrected_earlier(&self) -> Limits {
        warn_above(figure(self.uncorrected.unwrap_or(0)))
    }

    pub(super) fn corrected_sram(&self) -> Limits {
        own_or(self.corrected_sram, warn_above(MANY_CORRECTED_SRAM))
    }

    pub(super) fn corrected_dram(&self) -> Limits {
        own_or(self.corrected_dram, warn_above(MANY_CORRECTED_DRAM))
    }

    pub(super) fn remapped_rows(&self) -> Limits {
        Limits::at_most(figure(self.remapped_rows.unwrap_or(MOST_REMAPPED_ROWS)))
    }

    pub(super) fn retired_pages(&self) -> Limits {
        Limits::at_most(figure(self.retired_pages.unwrap_or(MOST_RETIRED_PAGES)))
    }

    pub(crate) fn set_by_user(&self) -> impl Iterator<Item = UserLimit> {
        let limit =
            |set: Option<u64>, key, check, value| set.map(|_| UserLimit { key, check, value });
        [
            limit(self.uncorrected, "limits.uncorrected", check::ECC, |gpu| {
                gpu.ecc.uncorrected_volatile
            }),
            limit(
                self.corrected_sram,
                "limits.corrected_sram",
                check::ECC,
                |gpu| gpu.ecc.corrected_sram,
            ),
            limit(
                self.corrected_dram,
                "limits.corrected_dram",
                check::ECC,
                corrected_dram,
            ),
            limit(
                self.remapped_rows,
                "limits.remapped_rows",
                check::REMAP,
                |gpu| gpu.repairs.remap_uncorrectable,
            ),
            limit(
                self.retired_pages,
                "limits.retired_pages",
                check::REMAP,
                |gpu| gpu.repairs.retired_pages,
            ),
            limit(
                self.pcie_width,
                "limits.pcie_width",
                check::PCIE,
                super::pcie::width,
            ),
        ]
        .into_iter()
        .flatten()
    }
}

fn own_or(ceiling: Option<u64>, default: Limits) -> Limits {
    ceiling.map_or(default, |ceiling| Limits::at_most(figure(ceiling)))
}

/// AMD's tools give only a total of corrected errors. Nearly all of those are in DRAM.
pub(super) fn corrected_dram(gpu: &Gpu) -> Option<u64> {
    gpu.ecc.corrected_dram.max(gpu.ecc.corrected_volatile)
}
