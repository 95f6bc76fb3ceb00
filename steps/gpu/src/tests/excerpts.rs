//! Some lines of a tool's output, as people paste them.

use flow_engine::Status::{Error, Fail, Pass, Unsupported, Warn};

use super::{assert_verdict, read};

#[test]
fn a_fault_in_some_lines_of_a_query_fails_with_or_without_indentation() {
    for (lines, reason) in [
        (
            "Remapped Rows\n  Correctable Error : 0\n  Pending : Yes   <-- here",
            "remap_pending",
        ),
        (
            "$ nvidia-smi -q | grep Pending\n  Pending : No\n  Pending : Yes\n  Pending : No",
            "remap_pending",
        ),
        ("  Remapping Failure Occurred : Yes", "remap_failed"),
        ("Retired Pages\n  Pending : Yes", "remap_pending"),
        (
            "ECC Errors\n  Volatile\n    DRAM Uncorrectable : 1,024\n  Aggregate\n    DRAM Uncorrectable : 0",
            "ecc_uncorrected",
        ),
        (
            "Volatile\n  Single Bit\n    Total : 0\n  Double Bit\n    Total : 2",
            "ecc_uncorrected",
        ),
        (
            "  SRAM Uncorrectable SEC-DED : 1\n  SRAM Uncorrectable SEC-DED : 5",
            "ecc_uncorrected",
        ),
        (
            "  HW Slowdown : Active\n    HW Thermal Slowdown : Active",
            "throttled",
        ),
        ("Link Width\n  Max : 16x\n  Current : 4x", "pcie_narrow"),
        (
            "Fabric\n  State : In Progress\n  Status : N/A",
            "fabric_down",
        ),
        ("  GPU Recovery Action : Reboot", "recovery_needed"),
        (
            "  Performance State : GPU requires reset",
            "recovery_needed",
        ),
        ("  License Status : Unlicensed (Restricted)", "unlicensed"),
    ] {
        let flat = lines.lines().map(str::trim).collect::<Vec<_>>().join("\n");
        for lines in [lines, &flat] {
            assert_verdict(&format!("We see this:\n```\n{lines}\n```\n"), Fail, reason);
            assert_verdict(&format!("GPU 00000000:07:00.0\n{lines}\n"), Fail, reason);
        }
    }
}

#[test]
fn other_forms_of_nvidia_smi_fail_in_part_too() {
    for (text, reason) in [
        (
            "<remapped_row_pending>Yes</remapped_row_pending>\n<remapped_row_pending>No</remapped_row_pending>",
            "remap_pending",
        ),
        (
            "<nvidia_smi_log><gpu id=\"0\"><ecc_errors><volatile><dram_uncorrectable>2</dram_unc",
            "ecc_uncorrected",
        ),
        (
            "$ nvidia-smi --query-gpu=index,remapped_rows.failure --format=csv,noheader\n0, No\n1, Yes\n",
            "remap_failed",
        ),
        (
            "|ERR!  ERR! ERR!    ERR! / ERR! |   0MiB / 46068MiB |    ERR!      Default |\n",
            "gpu_lost",
        ),
        ("  Link 2: 25 GB/s\n  Link 3: <inactive>\n", "nvlink_down"),
        (
            "  Link 3: Link recovery failed events: 1\n",
            "nvlink_errors",
        ),
    ] {
        assert_verdict(text, Fail, reason);
    }
}

#[test]
fn an_excerpt_that_shows_no_fault_neither_fails_nor_passes() {
    for lines in [
        "Remapped Rows\nCorrectable Error : 3\nPending : No\n",
        "Aggregate\nDRAM Correctable : 7\nDRAM Uncorrectable : 0\n",
        "SW Power Cap : Active\nHW Slowdown : Not Active\nHW Thermal Slowdown : 0 us\n",
        "License Status : Licensed (Expiry: 2030-1-1 0:0:0 GMT)\n",
    ] {
        assert_verdict(lines, Unsupported, "partial_output");
    }
    assert_verdict(
        "| PCIe | Pass - All |\n+---+---+\n",
        Error,
        "diag_incomplete",
    );
}

#[test]
fn a_vgpu_in_its_grace_period_warns_and_keeps_its_own_name() {
    let text = "GPU 00000000:02:00.0\nProduct Name : GRID T4-8Q\nvGPU Software Licensed Product\nProduct Name : NVIDIA RTX Virtual Workstation\n\
                License Status : Unlicensed (Unrestricted)\nVolatile\nDRAM Uncorrectable : 0\nProcesses : None\n";
    assert_verdict(text, Warn, "unlicensed");
    assert_eq!(read(text).facts["name"], "GRID T4-8Q");
}

#[test]
fn a_failed_row_of_dcgm_fails_without_its_table() {
    for (rows, gpu) in [
        (
            "| GPU Memory | Pass - GPUs: 0, 1 |\n| | Fail - GPU: 2 |\n| Warning | GPU 2 Thermal violations |",
            Some("gpu2"),
        ),
        ("|      | Fail - GPU: 2 |", Some("gpu2")),
        ("|      | GPU2: Fail |", Some("gpu2")),
        (
            "| Error | GPU 2 has uncorrectable memory errors and row |\n| | remappings are pending |",
            Some("gpu2"),
        ),
        ("GPU Memory | Fail - GPU: 2", Some("gpu2")),
        ("| Page Retirement/Row Remap | Fail |", None),
    ] {
        assert_verdict(rows, Fail, "diag_failed");
        assert_eq!(read(rows).findings[0].device.as_deref(), gpu, "{rows}");
    }
    for (word, status, reason) in [
        ("Healthy", Pass, ""),
        ("Warning", Warn, "health_watch"),
        ("Failure", Fail, "health_watch"),
    ] {
        assert_verdict(
            &format!("| Health Monitor Report |\n| Overall Health   | {word}  |\n"),
            status,
            reason,
        );
    }
}
