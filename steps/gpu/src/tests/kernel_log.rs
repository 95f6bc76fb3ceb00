//! Kernel messages without an Xid, and the formats of the log.

use flow_checks::pci::Bus;
use flow_engine::Component::{self, Gpu, Nic, Node};
use flow_engine::Status::{self, Fail, Pass, Warn};

use super::{assert_verdict, read, run_script};
use crate::judge::xid::{self, LogWindow};
use crate::read::kernel;
use crate::scripts;

/// Messages about the device at 0000:3b:00.0, which `@` stands for.
const FAULTS: [(Status, Component, &str); 36] = [
    (
        Fail,
        Gpu,
        "nvidia @: not ready 65535ms after FLR; giving up",
    ),
    (
        Fail,
        Gpu,
        "NVRM: GPU @: Failed to copy vbios to system memory.",
    ),
    (Fail, Gpu, "amdgpu @: amdgpu: PSP load sos failed!"),
    (
        Fail,
        Gpu,
        "amdgpu @: amdgpu: amdgpu_device_ip_resume failed (-5).",
    ),
    (Warn, Gpu, "amdgpu @: amdgpu: ib ring test failed (-110)."),
    (
        Warn,
        Gpu,
        "amdgpu @: amdgpu: The cp might be in an unrecoverable state",
    ),
    (
        Warn,
        Nic,
        "bnxt_en @: QPLIB: bnxt_re_is_fw_stalled: FW STALL Detected.",
    ),
    (Warn, Nic, "mlx4_core @: Internal error detected:"),
    (
        Fail,
        Gpu,
        "NVRM: GPU @: RmInitAdapter failed! (0x24:0x72:1500)",
    ),
    (
        Fail,
        Gpu,
        "NVRM: GPU @: GPU does not have the necessary power cables connected.",
    ),
    (Fail, Gpu, "NVRM: GPU @: GPU has fallen off the bus."),
    (Fail, Gpu, "nvidia: probe of @ failed with error -1"),
    (
        Fail,
        Gpu,
        "nvidia @: probe with driver nvidia failed with error -1",
    ),
    (
        Fail,
        Gpu,
        "nvidia @: Unable to change power state from D3cold to D0, device inaccessible",
    ),
    (
        Fail,
        Gpu,
        "nvidia @: AER: can't recover (no error_detected callback)",
    ),
    (
        Fail,
        Node,
        "nvidia-nvswitch: probe of @ failed with error -5",
    ),
    (
        Fail,
        Gpu,
        "amdgpu @: amdgpu: socket: 1, die: 0, 10 new uncorrectable hardware errors detected in umc block",
    ),
    (
        Fail,
        Gpu,
        "amdgpu @: {4}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!",
    ),
    (Fail, Gpu, "amdgpu @: amdgpu: GPU reset(7) failed"),
    (
        Fail,
        Gpu,
        "amdgpu @: amdgpu: ASIC reset failed with error, -62 for drm dev",
    ),
    (Fail, Gpu, "amdgpu @: amdgpu: Fatal error during GPU init"),
    (Fail, Gpu, "amdgpu @: amdgpu: device lost from bus!"),
    (
        Warn,
        Gpu,
        "amdgpu @: amdgpu: ring comp_1.0.0 timeout, signaled seq=4, emitted seq=6",
    ),
    (
        Warn,
        Gpu,
        "amdgpu @: amdgpu: 3 deferred hardware errors detected in umc block",
    ),
    (
        Fail,
        Node,
        "pcieport 0000:00:01.0: AER: Uncorrected (Fatal) error received: @",
    ),
    (
        Fail,
        Node,
        "pcieport 0000:00:01.0: AER: Uncorrectable (Fatal) error message received from @",
    ),
    (
        Fail,
        Node,
        "pcieport @: DPC: containment event, status:0x1f01 source:0x0000",
    ),
    (
        Fail,
        Node,
        "nvme @: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible",
    ),
    (
        Warn,
        Node,
        "pcieport @: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Transaction Layer",
    ),
    (Warn, Node, "pcieport @: pciehp: Slot(4): Link Down"),
    (
        Fail,
        Nic,
        "mlx5_core @: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible",
    ),
    (
        Fail,
        Nic,
        "mlx5_core @: poll_health:801:(pid 0): device's health compromised - reached miss count",
    ),
    (
        Fail,
        Nic,
        "mlx5_core @: poll_health:803:(pid 0): Fatal error 1 detected",
    ),
    (Fail, Nic, "mlx5_core: probe of @ failed with error -110"),
    (
        Warn,
        Nic,
        "mlx5_core @: print_health_info:431:(pid 0): Health issue observed, High temperature, severity(2) CRITICAL:",
    ),
    (
        Warn,
        Nic,
        "mlx5_core @: Port module event[error]: module 0, Cable error, Power budget exceeded",
    ),
];

const HARMLESS: &str = "\
acpi PNP0A08:00: _OSC: platform does not support [SHPCHotplug AER DPC]
pcieport 0000:00:01.0: AER: enabled with IRQ 26
pcieport 0000:00:01.0: DPC: error containment capabilities: Int Msg #0, RPExt+ PoisonedTLP+
pcieport 0000:00:01.0: AER: Multiple Corrected error received: 0000:3b:00.0
nvidia 0000:3b:00.0: PCIe Bus Error: severity=Correctable, type=Physical Layer, (Receiver ID)
pcieport 0000:00:01.0: pciehp: Slot(4): Link Down/Up ignored
{1}[Hardware Error]: event severity: corrected
EDAC MC0: 1 CE memory read error on CPU_SrcID#0
nvidia: module verification failed: signature and/or required key missing - tainting kernel
NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.105.08
nvidia-nvswitch2: open (major=510)
nvidia 0000:3b:00.0: not ready 1023ms after FLR; waiting
kfd kfd: amdgpu: added device 1002:74a1
amdgpu 0000:3b:00.0: amdgpu: PSP is resuming...
amdgpu 0000:3b:00.0: amdgpu: RAS INFO: ras initialized successfully, hardware ability[7fff]
amdgpu 0000:3b:00.0: amdgpu: socket: 1, die: 0, 0 new uncorrectable hardware errors detected in umc block
amdgpu 0000:3b:00.0: amdgpu: 12 correctable hardware errors detected in umc block, no user action is needed.
amdgpu 0000:3b:00.0: amdgpu: ring sdma0 uses VM inv eng 12 on hub 0
amdgpu 0000:3b:00.0: amdgpu: [gfxhub0] no-retry page fault (src_id:0 ring:24 vmid:3 pasid:32769)
mlx5_core 0000:5e:00.0: Port module event: module 0, Cable unplugged
mlx5_core 0000:5e:00.0 ens1np0: Link down";

const ADDRESS: &str = "0000:3b:00.0";

fn stamped(stamp: &str, lines: &str) -> String {
    lines.lines().flat_map(|line| [stamp, line, "\n"]).collect()
}

#[test]
fn each_message_blames_its_part_and_harmless_ones_blame_none_in_every_format() {
    for stamp in [
        "[   12.500000] ",
        "[Tue Jan 21 04:40:44 2025] ",
        "[Di Jan 21 04:40:44 2025] ",
        "[Jan21 04:40] ",
        "[  +0.000004] ",
        "<6>[   12.500000] ",
        "kern  :err   : [   12.500000] ",
        "2025-01-21T04:40:44,285060+00:00 ",
        "3,901,12500000,-;",
        "Jan 21 04:40:44 n1 kernel: ",
        "2025-01-21T04:40:44.285060+00:00 n1 kernel: [   12.500000] ",
        "",
    ] {
        let healthy = read(&stamped(stamp, HARMLESS));
        assert_eq!((healthy.tool, healthy.status), ("dmesg", Pass), "{stamp}");
        for (status, component, message) in FAULTS {
            let line = format!("{stamp}{}", message.replace('@', ADDRESS));
            let [finding] = &read(&line).findings[..] else {
                panic!("{line}")
            };
            assert_eq!(
                (
                    finding.status,
                    finding.component,
                    finding.details["bus_id"].as_str()
                ),
                (status, component, Some(ADDRESS)),
                "{line}"
            );
        }
    }
}

#[test]
fn a_message_without_an_address_counts_unless_another_names_the_device() {
    let unnamed = "[9.0] NVRM: RmInitAdapter: Cannot initialize GSP firmware RM\n";
    assert_verdict(unnamed, Fail, "gpu_init_failed");
    let named = read(&format!(
        "{unnamed}[9.1] NVRM: GPU {ADDRESS}: rm_init_adapter failed"
    ));
    assert_eq!(named.findings.len(), 1);
    let other = format!(
        "[9.1] NVRM: GPU {ADDRESS}: rm_init_adapter failed\n[9.2] NVRM: Failed to update Rx Detect Link mask!"
    );
    assert_eq!(read(&other).findings.len(), 2);
    assert_verdict(
        "[9.0] nvidia-nvswitch1: Failed to initialize device : -19",
        Fail,
        "nvswitch_failed",
    );
    assert_verdict(
        "[9.0] {2}[Hardware Error]: event severity: fatal",
        Fail,
        "host_error",
    );
}

#[test]
fn a_nic_that_recovered_warns_until_it_crashes_again() {
    let crash = format!("[5.0] mlx5_core {ADDRESS}: Fatal error 1 detected\n");
    let recovered = format!("{crash}[6.0] mlx5_core {ADDRESS}: health recovery succeeded\n");
    assert_verdict(&recovered, Warn, "nic_failed");
    assert_verdict(&format!("{recovered}{crash}"), Fail, "nic_failed");
}

#[test]
fn an_error_of_a_port_counts_against_the_only_device_below_it() {
    let bus = Bus::read(
        "0000:3b:00.0/path:/sys/devices/pci0000:30/0000:30:01.0/0000:32:00.0/0000:3b:00.0\n\
         0000:3b:00.0/vendor:0x10de\n\
         0000:3c:00.0/path:/sys/devices/pci0000:30/0000:30:01.0/0000:32:01.0/0000:3c:00.0\n\
         0000:3c:00.0/vendor:0x15b3\n",
    );
    for (port, component, blamed) in [
        ("0000:32:00.0", Gpu, "0000:3b:00.0"),
        ("0000:32:01.0", Nic, "0000:3c:00.0"),
        ("0000:30:01.0", Node, "0000:30:01.0"),
        ("0000:80:01.0", Node, "0000:80:01.0"),
    ] {
        let line = format!("pcieport {port}: DPC: ERR_FATAL detected");
        let finding = &xid::judge(&kernel::events(&line), &[], &bus, None)[0];
        assert_eq!(
            (finding.component, finding.details["bus_id"].as_str()),
            (component, Some(blamed))
        );
    }
}

#[test]
fn a_log_that_lost_a_part_of_the_window_warns() {
    let clock = LogWindow {
        uptime: 9000.0,
        window: 3600.0,
    };
    for (oldest, warns) in [
        ("[ 0.0] Linux", false),
        ("[ 5000.0] x", false),
        ("[ 8000.0] x", true),
        ("", true),
    ] {
        let start = kernel::start(
            &format!("9000.0 1.0\noldest line: {oldest}\n"),
            clock.uptime,
        );
        assert_eq!(
            xid::wrapped(start.unwrap(), clock).is_some(),
            warns,
            "{oldest}"
        );
    }
}

/// A part of the one test that runs scripts.
pub(super) fn the_collector_keeps_every_fault_and_little_else() {
    let collect = |dmesg: &str, journal: &str| {
        let [dmesg, journal] = [dmesg, journal].map(|log| format!("cat <<'END'\n{log}END"));
        run_script(
            &scripts::kernel_log_argv(),
            &[("dmesg", &dmesg), ("journalctl", &journal)],
        )
        .0
    };
    let faults = FAULTS
        .map(|(.., message)| message.replace('@', ADDRESS))
        .join("\n");
    let (harmless, faults) = (
        stamped("[    0.500000] ", HARMLESS),
        stamped("[  700.000000] ", &faults),
    );
    let kept = collect(&format!("{harmless}{faults}"), "");
    assert_eq!(kernel::events(&kept), kernel::events(&faults));
    assert_eq!(kept.lines().count(), FAULTS.len() + 2, "{kept}");

    let wrapped = "[  900.000000] veth1: entered promiscuous mode\n";
    assert_eq!(kernel::start(&collect(wrapped, ""), 1000.0), Some(900.0));
    let filled = collect(wrapped, &format!("{harmless}{faults}"));
    assert_eq!(
        (
            kernel::start(&filled, 1000.0),
            kernel::events(&filled).len()
        ),
        (Some(0.5), FAULTS.len())
    );
}

#[test]
fn messages_that_never_name_a_device_count_too() {
    for (message, status, reason) in [
        (
            "NVRM: installed in this system requires use of the NVIDIA open kernel modules.",
            Fail,
            "gpu_init_failed",
        ),
        (
            "kfd kfd: amdgpu: device 1002:74a1 NOT added due to errors",
            Fail,
            "gpu_init_failed",
        ),
        (
            "NVRM: RC watchdog: GPU is probably locked!",
            Warn,
            "gpu_hung",
        ),
        (
            "BUG: kernel NULL pointer dereference, address: 0000000000000008",
            Warn,
            "kernel_oops",
        ),
    ] {
        assert_verdict(&stamped("[9.0] ", message), status, reason);
    }
}
