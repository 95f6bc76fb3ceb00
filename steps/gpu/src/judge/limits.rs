//! The limits that a user may set on a GPU's counts.

use schemars::JsonSchema;
use serde::Deserialize;

use super::check;
use crate::gpu::Gpu;

/// The most that a GPU may show, and the least. A GPU beyond a limit that is given here fails.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// Uncorrectable ECC errors since the driver started. The default is 0.
    pub(super) uncorrected: Option<u64>,
    /// Corrected errors in SRAM. Without it, over 10,000 is `warn`.
    pub(super) corrected_sram: Option<u64>,
    /// Corrected errors in DRAM. Without it, over 20,000,000 is `warn`.
    pub(super) corrected_dram: Option<u64>,
    /// Rows remapped for uncorrectable errors. The default is 511.
    pub(super) remapped_rows: Option<u64>,
    /// Retired pages. The default is 61.
    pub(super) retired_pages: Option<u64>,
    /// The fewest PCIe lanes that pass. 0 means all that the GPU and its slot have.
    pub(crate) pcie_width: u64,
}

/// A limit that the user gave.
pub(crate) struct Given {
    /// Its key in the step's `with`.
    pub(crate) key: &'static str,
    /// The check that applies it.
    pub(crate) check: &'static str,
    /// The value of a GPU that it is held against.
    pub(crate) value: fn(&Gpu) -> Option<u64>,
}

impl Limits {
    pub(crate) fn given(&self) -> impl Iterator<Item = Given> {
        let limit = |set: Option<u64>, key, check, value| set.map(|_| Given { key, check, value });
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
                flow_checks::given(self.pcie_width),
                "limits.pcie_width",
                check::PCIE,
                super::pcie::width,
            ),
        ]
        .into_iter()
        .flatten()
    }
}

/// AMD's tools give only a total, which is nearly all DRAM's.
pub(super) fn corrected_dram(gpu: &Gpu) -> Option<u64> {
    gpu.ecc.corrected_dram.max(gpu.ecc.corrected_volatile)
}
