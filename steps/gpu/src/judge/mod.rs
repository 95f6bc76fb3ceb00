//! Turns what the tools reported into findings and measurements. The same functions judge a live
//! node and a saved file.

pub(crate) mod dcgm;
pub(crate) mod health;
pub(crate) mod limits;
pub(crate) mod memory;
pub(crate) mod metrics;
pub(crate) mod nvlink;
pub(crate) mod pcie;
pub(crate) mod smi_errors;
pub(crate) mod version;
pub(crate) mod xid;

/// The names of the checks, which are the rows of a step's report.
pub(crate) mod check {
    pub(crate) const COUNT: &str = "gpu_count";
    pub(crate) const DRIVER: &str = "driver";
    pub(crate) const ECC: &str = "ecc";
    pub(crate) const REMAP: &str = "row_remap";
    pub(crate) const THROTTLING: &str = "throttling";
    pub(crate) const PCIE: &str = "pcie";
    pub(crate) const NVLINK: &str = "nvlink";
    pub(crate) const FABRIC: &str = "fabric";
    pub(crate) const XID: &str = "xid";
    pub(crate) const RISE: &str = "error_rise";
    pub(crate) const DIAG: &str = "dcgm_diag";
    pub(crate) const ALL_REDUCE: &str = "all_reduce";
}

/// What clears most faults of a GPU, and what to do when it does not.
pub(crate) const RESET: &str =
    "drain the node and reset the GPU, or reboot; replace the GPU if this comes back";
pub(crate) const REPLACE: &str = "replace the GPU";
pub(crate) const WATCH: &str = "watch for more, and run the `burn-in` playbook on this node";
pub(crate) const POWER_CYCLE: &str =
    "power the node off and on; if this comes back, reseat or replace the GPU";
