//! The kernel's messages that report a fault without an Xid.
//!
//! A node hands the same patterns to `grep -E`, so they use only what that and the `regex` crate
//! have in common. A corrected error or a line of a healthy boot must match none of them.

use std::sync::LazyLock;

use flow_engine::Component;
use flow_engine::Status::{self, Fail, Warn};
use regex::RegexSet;

use crate::judge::{POWER_CYCLE, REPLACE, RESET, WATCH};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Message {
    pub(crate) status: Status,
    pub(crate) reason: &'static str,
    pub(crate) meaning: &'static str,
    pub(crate) fix: &'static str,
    pattern: &'static str,
}

/// A driver, or another part of the kernel.
struct Source {
    /// Each of its lines holds one of these.
    marks: &'static [&'static str],
    /// The kind of part that its lines are about.
    component: Component,
    /// The first that matches counts.
    messages: &'static [Message],
}

/// The reason code of `API mismatch`. On a live node, `nvidia-smi` shows whether it still applies.
pub(crate) const DRIVER_MISMATCH: &str = "driver_mismatch";

const CHECK_SLOT: &str = "power the node off and on; if this comes back, reseat the device at this address or below it, or its riser";
const RESET_NIC: &str =
    "power the node off and on; if this comes back, update the NIC's firmware or replace the NIC";
const COOL_NIC: &str = "check the NIC's slot, its transceiver and the airflow";
const RESET_SWITCH: &str = "power the node off and on; if this comes back, replace the baseboard";
const READ_BMC: &str = "read the BMC's event log, which names the part";

const fn message(
    status: Status,
    reason: &'static str,
    meaning: &'static str,
    fix: &'static str,
    pattern: &'static str,
) -> Message {
    Message {
        status,
        reason,
        meaning,
        fix,
        pattern,
    }
}

/// This source is tried first, because its lines start with the name of the device's own driver.
static PCIE: Source = Source {
    marks: &[
        "AER",
        "DPC",
        "PCIe Bus Error",
        "pciehp",
        "power state",
        "giving up",
    ],
    component: Component::Node,
    messages: &[
        message(
            Fail,
            "pcie_error",
            "a fatal PCIe error",
            CHECK_SLOT,
            "Uncorrect(ed|able) [(]Fatal[)]|DPC:? (containment event|.*ERR_(NON)?FATAL|unmasked uncorrectable)",
        ),
        message(
            Fail,
            "pcie_error",
            "the device did not recover from a PCIe error",
            CHECK_SLOT,
            "AER: ([Dd]evice recovery|subordinate device reset) failed|(nvidia|amdgpu|mlx5_core|vfio-pci) .*AER: can.t recover",
        ),
        message(
            Fail,
            "pcie_error",
            "the device does not answer on the PCIe bus",
            CHECK_SLOT,
            "(nvidia|amdgpu|mlx5_core|vfio-pci) .*(change power state.*inaccessible|not ready [0-9]+ms after .*giving up)",
        ),
        message(
            Warn,
            "pcie_error",
            "an uncorrectable PCIe error that left the link working",
            WATCH,
            "Uncorrect(ed|able) [(]Non-Fatal[)]",
        ),
        message(
            Warn,
            "pcie_link_down",
            "a PCIe slot lost its link",
            "unless a device was unplugged on purpose, reseat the one in this slot",
            "pciehp.*Link Down([^/]|$)",
        ),
    ],
};

static NVSWITCH: Source = Source {
    marks: &["nvidia-nvswitch"],
    component: Component::Node,
    messages: &[
        message(
            Fail,
            "nvswitch_failed",
            "the driver could not start an NVSwitch",
            RESET_SWITCH,
            "nvswitch.*(Failed to (initialize|enable PCI|map BAR|request memory|register device)|Failed during device post init|SOE init failed|probe .*failed with error)",
        ),
        message(
            Fail,
            "nvswitch_failed",
            "the driver switched off an NVSwitch's interrupts",
            RESET_SWITCH,
            "Interrupts disabled to avoid a storm",
        ),
        message(
            Warn,
            "nvswitch_excluded",
            "an NVSwitch is excluded from use",
            "check the driver's NvSwitchBlacklist option",
            "Blacklisted nvswitch",
        ),
        message(
            Fail,
            DRIVER_MISMATCH,
            "the fabric manager and the driver differ in version",
            "install the fabric manager of the driver's version",
            "nvswitch: Version mismatch",
        ),
    ],
};

static NVIDIA: Source = Source {
    marks: &["NVRM", "nvidia"],
    component: Component::Gpu,
    messages: &[
        message(
            Fail,
            "gpu_init_failed",
            "the driver could not start the GPU",
            POWER_CYCLE,
            "RmInitAdapter failed|rm_init_adapter failed|Cannot initialize GSP|WPR2 already up|failed to wait for GFW|No interrupts of any type|Failed to copy vbios|Max GSP-RM boot attempts exceeded",
        ),
        message(
            Fail,
            "gpu_init_failed",
            "the driver could not take the GPU",
            "read the NVRM lines before this one: the BIOS may give the GPU no address space, or the driver may not support it",
            "nvidia(: probe of| [0-9a-f:.]+: probe with).* failed|NVIDIA probe routine failed|I/O region assigned to your NVIDIA device is invalid|None of the NVIDIA devices were initialized",
        ),
        message(
            Fail,
            "gpu_init_failed",
            "the GPU does not work with NVIDIA's proprietary kernel modules",
            "install the open kernel modules of the NVIDIA driver",
            "requires use of the NVIDIA open kernel modules",
        ),
        message(
            Fail,
            "gpu_lost",
            "the GPU does not answer",
            POWER_CYCLE,
            "GPU lost from the bus|NV_ERR_GPU_IS_LOST|Timeout after .* waiting for RPC response|GSP-CrashCat",
        ),
        message(
            Fail,
            "recovery_needed",
            "the driver asks for a reset or a reboot",
            RESET,
            "NV_ERR_RESET_REQUIRED|uvm encountered global fatal error|GPU is likely in a bad state",
        ),
        message(
            Fail,
            "gpu_power",
            "the GPU's power cables are not connected",
            "check the GPU's power cables",
            "necessary power cables",
        ),
        message(
            Fail,
            "nvlink_down",
            "the GPU's NVLinks did not come up",
            RESET,
            "Failed to update Rx Detect Link mask|postRxDetLinkMask failed",
        ),
        message(
            Fail,
            DRIVER_MISMATCH,
            "a program's NVIDIA libraries and the loaded driver differ in version",
            "reboot the node to load the driver that is installed, or fix the libraries of the program's image",
            "NVRM: API mismatch",
        ),
        message(
            Warn,
            "gpu_slow_to_answer",
            "the GPU's system processor was late to answer",
            WATCH,
            "GSP RM heartbeat timed out",
        ),
        message(
            Warn,
            "gpu_hung",
            "the GPU hung, which an application can cause too",
            WATCH,
            "GPU is probably locked|Error while waiting for GPU progress",
        ),
        message(
            Warn,
            "driver_not_bound",
            "the NVIDIA driver was given no GPU, or not all",
            "see which driver holds them with `lspci -k`",
            "NVIDIA probe routine was not called|No NVIDIA (GPU|graphics adapter) found",
        ),
        message(
            Warn,
            "peermem_error",
            "nvidia-peermem met an invalid context, which can stall GPUDirect RDMA",
            "update the NVIDIA driver",
            "peermem.*detected invalid context",
        ),
    ],
};

static AMDGPU: Source = Source {
    marks: &["amdgpu", "kfd"],
    component: Component::Gpu,
    messages: &[
        message(
            Fail,
            "ecc_uncorrected",
            "an uncorrectable hardware error",
            RESET,
            "uncorrectable hardware error ?[(]|[1-9][0-9]* (new )?uncorrectable hardware error|Uncorrectable error detected in UMC|[Pp]oison (is consumed|consumption)",
        ),
        message(
            Fail,
            "reset_failed",
            "a reset of the GPU failed",
            POWER_CYCLE,
            "(GPU|ASIC|[Mm]ode ?[12]) reset([(][0-9]+[)])? failed|GPU Recovery Failed|GPU reset end with ret = -|resume of IP block .*failed|amdgpu_device_ip_resume failed|PSP resume failed",
        ),
        message(
            Fail,
            "gpu_init_failed",
            "the driver could not start the GPU",
            POWER_CYCLE,
            "Fatal error during GPU init|_init of IP block .*failed|amdgpu_device_ip_init failed|amdgpu.*probe .*failed with error|PSP (load [a-z_]+|firmware loading) failed|kfd.*NOT added due to errors",
        ),
        message(
            Fail,
            "gpu_lost",
            "the GPU does not answer",
            POWER_CYCLE,
            "device lost from bus|PCI error: detected callback|SMU: (I.m not done with your previous command|No response|response:0xFFFFFFFF)",
        ),
        message(
            Fail,
            "memory_worn",
            "too many pages of the GPU's memory are bad",
            REPLACE,
            "bad pages .*reaches threshold|RAS records.* exceed threshold",
        ),
        message(
            Fail,
            "too_hot",
            "the GPU passed its critical temperature",
            "check the node's fans, airflow and heat sinks",
            "GPU over temperature|Critical Temperature Fault",
        ),
        message(
            Warn,
            "ecc_deferred",
            "an uncorrectable error in data that was not read yet",
            RESET,
            "[1-9][0-9]* (new )?deferred hardware error|Poison is created",
        ),
        message(
            Warn,
            "gpu_hung",
            "the GPU hung or was reset, which an application can cause too",
            WATCH,
            "ring [^ ]+ (timeout|test failed)|GPU reset begin|MES failed to respon|qcm fence wait loop timeout|ib ring test failed|IB test failed on|might be in (an )?unrecoverable state",
        ),
        message(
            Warn,
            "throttled",
            "the GPU was throttled",
            "check the node's cooling and power",
            "GPU is throttled",
        ),
        message(
            Warn,
            "xgmi_error",
            "an XGMI link error",
            WATCH,
            "(XGMI|WAFL) PCS .*Err",
        ),
    ],
};

static MLX5: Source = Source {
    marks: &["mlx5"],
    component: Component::Nic,
    messages: &[
        message(
            Warn,
            "xid",
            "High Temperature",
            COOL_NIC,
            "mlx5.*High [Tt]emperature",
        ),
        message(
            Warn,
            "xid",
            "insufficient power on the PCIe slot",
            COOL_NIC,
            "insufficient power on the PCIe slot",
        ),
        message(
            Fail,
            "nic_failed",
            "the NIC's firmware crashed or stopped answering",
            RESET_NIC,
            "health compromised|Fatal error ([0-9]+ )?detected|firmware internal error|unrecoverable hardware error|PCI slot .*is unavailable|health recovery (failed|flow aborted)|Health issue observed.*(ERROR|CRITICAL|ALERT|EMERGENCY)",
        ),
        message(
            Fail,
            "nic_failed",
            "the driver could not start the NIC",
            RESET_NIC,
            "mlx5_core.*probe .*failed with error|mlx5_(load|init)_one failed|Firmware over .* initializing state, aborting|pre-initializing state, aborting",
        ),
        message(
            Warn,
            "nic_timeout",
            "a command to the NIC timed out",
            RESET_NIC,
            "timeout. Will cause a leak|mlx5.*TX timeout",
        ),
        message(
            Warn,
            "nic_cable",
            "the NIC reports a bad cable or transceiver",
            COOL_NIC,
            "Port module event.*Cable error",
        ),
    ],
};

/// These only warn, because such a NIC often serves the host and is not a rail.
static OTHER_NICS: Source = Source {
    marks: &["bnxt", "mlx4"],
    component: Component::Nic,
    messages: &[message(
        Warn,
        "nic_failed",
        "the NIC's firmware crashed or stopped answering",
        RESET_NIC,
        "bnxt.*(FW STALL Detected|Fatal firmware reset event)|mlx4_core.*Internal error detected",
    )],
};

static HOST: Source = Source {
    marks: &["Hardware Error", "EDAC", "Kernel panic", "mce: ", "BUG"],
    component: Component::Node,
    messages: &[
        message(
            Fail,
            "host_error",
            "a fatal hardware error, or an uncorrectable one in the host's memory",
            READ_BMC,
            "event severity: fatal|EDAC .*: [1-9][0-9]* UE |Uncorrected hardware memory error|Machine Check Exception",
        ),
        message(
            Fail,
            "kernel_panic",
            "the kernel panicked",
            "read the lines before this one, and the BMC's event log",
            "Kernel panic - not syncing",
        ),
        message(
            Warn,
            "host_error",
            "an uncorrectable hardware error that the kernel survived",
            READ_BMC,
            "event severity: recoverable",
        ),
        message(
            Warn,
            "kernel_oops",
            "the kernel or a driver crashed",
            "reboot the node; the call trace after this line names the driver",
            "BUG: (kernel NULL pointer|unable to handle)|kernel BUG at ",
        ),
    ],
};

static SOURCES: [&Source; 7] = [
    &PCIE,
    &NVSWITCH,
    &NVIDIA,
    &AMDGPU,
    &MLX5,
    &OTHER_NICS,
    &HOST,
];

/// The patterns of each of [`SOURCES`], compiled.
static SETS: LazyLock<[RegexSet; 7]> = LazyLock::new(|| {
    SOURCES.map(|source| RegexSet::new(source.patterns()).expect("the patterns are valid"))
});

impl Source {
    fn patterns(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.messages.iter().map(|message| message.pattern)
    }
}

pub(crate) fn patterns() -> impl Iterator<Item = &'static str> {
    SOURCES.iter().flat_map(|source| source.patterns())
}

/// The fault that `line` reports, and the kind of part that has it.
pub(crate) fn recognise(line: &str) -> Option<(Component, &'static Message)> {
    let is_marked = |source: &Source| source.marks.iter().any(|mark| line.contains(mark));
    let sources = SOURCES.into_iter().enumerate();
    sources
        .filter(|(_, source)| is_marked(source))
        .find_map(|(at, source)| {
            let first = SETS[at].matches(line).into_iter().next()?;
            Some((source.component, &source.messages[first]))
        })
}
