//! The readers and judges, on text written from each tool's documented format.

mod excerpts;
mod kernel_log;
mod tables;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use flow_checks::pci::Bus;
use flow_checks::{Assessment, Reading};
use flow_engine::Status::{self, Error, Fail, Pass, Unsupported, Warn};
use serde_json::json;

use crate::judge::health;
use crate::judge::xid::{self, LogWindow};
use crate::read::{kernel, nvidia_smi};
use crate::{inspect, scripts};

#[track_caller]
fn read(text: &str) -> Reading {
    inspect(text)
        .next()
        .unwrap_or_else(|| panic!("not recognised: {text}"))
}

#[track_caller]
fn assert_verdict(text: &str, status: Status, reason: &str) {
    let reading = read(text);
    let worst = reading
        .findings
        .iter()
        .find(|finding| finding.status == reading.status);
    let found = worst.map_or("", |finding| finding.reason.as_deref().unwrap());
    assert_eq!((reading.status, found), (status, reason), "{text}");
}

#[test]
#[expect(clippy::too_many_lines, reason = "one table of cases")]
fn each_fault_in_a_csv_cell_is_judged() {
    for (columns, cells, status, reason) in [
        ("pstate", "P0", Pass, ""),
        ("pstate", "[GPU requires reset]", Fail, "recovery_needed"),
        ("pstate", "[Unknown Error]", Fail, "gpu_lost"),
        (
            "remapped_rows.pending",
            "[Insufficient Permissions]",
            Error,
            "query_failed",
        ),
        ("remapped_rows.pending", "1", Fail, "remap_pending"),
        ("remapped_rows.failure", "Yes", Fail, "remap_failed"),
        ("remapped_rows.uncorrectable", "512", Fail, "memory_worn"),
        (
            "retired_pages.sbe, retired_pages.dbe",
            "60, 2",
            Fail,
            "memory_worn",
        ),
        (
            "ecc.errors.uncorrected.aggregate.total",
            "1",
            Warn,
            "ecc_history",
        ),
        (
            "ecc.errors.corrected.aggregate.sram",
            "10001",
            Warn,
            "ecc_corrected",
        ),
        (
            "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded",
            "Yes",
            Fail,
            "ecc_uncorrected",
        ),
        (
            "clocks_event_reasons.active",
            "0x0000000000000117",
            Pass,
            "",
        ),
        (
            "clocks_throttle_reasons.active",
            "0x0000000000000048",
            Fail,
            "throttled",
        ),
        (
            "clocks_event_reasons.sw_thermal_slowdown",
            "Active",
            Fail,
            "throttled",
        ),
        ("temperature.gpu.tlimit", "-1", Fail, "too_hot"),
        (
            "pcie.link.width.current, pcie.link.width.max",
            "8, 16",
            Fail,
            "pcie_narrow",
        ),
        (
            "pcie.link.gen.current, pcie.link.gen.max, pstate, utilization.gpu [%]",
            "1, 5, P8, 0 %",
            Pass,
            "",
        ),
        (
            "pcie.link.gen.current, pcie.link.gen.max, pstate, utilization.gpu [%]",
            "1, 5, P0, 99 %",
            Warn,
            "pcie_slow",
        ),
        (
            "gpu_recovery_action",
            "Drain and Reset",
            Fail,
            "recovery_needed",
        ),
        (
            "fabric.state, fabric.status",
            "In Progress, N/A",
            Fail,
            "fabric_down",
        ),
        (
            "fabric.state, fabric.status, fabric.health.summary",
            "Completed, Success, Unhealthy",
            Fail,
            "fabric_unhealthy",
        ),
        (
            "fabric.state, fabric.status",
            "Completed",
            Error,
            "incomplete_output",
        ),
    ] {
        assert_verdict(
            &format!("index, ecc.errors.uncorrected.volatile.total, {columns}\n0, 0, {cells}\n"),
            status,
            reason,
        );
    }
}

#[test]
fn ecc_that_is_off_is_neither_errors_nor_zero() {
    let text = "ecc.mode.current, ecc.errors.uncorrected.volatile.total\nDisabled, [N/A]\n";
    assert_verdict(text, Warn, "ecc_off");
    assert_eq!(read(text).facts["ecc_uncorrected_volatile"], json!(null));
}

#[test]
fn a_table_may_have_been_through_a_spreadsheet() {
    for text in [
        "Index;Remapped_Rows.Pending\n0;Yes\n;\n",
        "index\tremapped_rows.pending\t\n0\tYes\t\n",
    ] {
        assert_verdict(text, Fail, "remap_pending");
        assert_eq!(read(text).facts["gpus"], 1);
    }
}

#[test]
fn a_slowdown_in_any_sample_counts() {
    let reading = read("index, clocks_event_reasons.active\n0, 0x0\n1, 0x40\n0, 0x0\n1, 0x0\n");
    assert_eq!((reading.status, &reading.facts["gpus"]), (Fail, &json!(2)));
    assert_eq!(reading.findings[0].device.as_deref(), Some("gpu1"));
}

#[test]
fn whole_run_failures_never_pass() {
    for (text, status, reason) in [
        (
            "Unable to determine the device handle for GPU0000:07:00.0: Unknown Error",
            Fail,
            "gpu_lost",
        ),
        (
            "Failed to initialize NVML: Driver/library version mismatch",
            Fail,
            "driver_mismatch",
        ),
        ("No devices were found", Fail, "gpu_missing"),
        (
            "Field \"x\" is not a valid field to query.",
            Error,
            "query_failed",
        ),
        (
            "<?xml version=\"1.0\" ?>\n<nvidia_smi_log><gpu id=\"0\">",
            Error,
            "incomplete_output",
        ),
        ("index, pci.bus_id\n", Error, "incomplete_output"),
    ] {
        assert_verdict(text, status, reason);
    }
    for spelling in [
        "GPU0000:07:00.0:",
        "GPU 0000:07:00.0:",
        "GPU3: 0000:07:00.0:",
    ] {
        let reading = read(&format!(
            "Unable to determine the device handle for {spelling} Unknown Error"
        ));
        assert_eq!(reading.findings[0].details["bus_id"], "0000:07:00.0");
    }
}

#[test]
fn query_text_sums_split_counts_and_names_the_gpu() {
    let gpu = |bus: &str, parity: u32| {
        format!(
            "GPU 00000000:{bus}:00.0\n    Serial Number : 77{bus}\n    GPU UUID : GPU-{bus}\n    ECC Errors\n        Volatile\n            \
             SRAM Correctable : 9\n            SRAM Uncorrectable Parity : {parity}\n            SRAM Uncorrectable SEC-DED : {parity}\n"
        )
    };
    let reading = read(&format!(
        "Driver Version : 570.1\nAttached GPUs : 2\n{}\n{}",
        gpu("18", 0),
        gpu("2A", 2)
    ));
    assert_eq!(reading.facts["ecc_uncorrected_volatile"], 4);
    let [finding] = &reading.findings[..] else {
        panic!("{reading:?}")
    };
    assert_eq!(finding.device.as_deref(), Some("gpu1"));
    assert_eq!(
        [
            &finding.details["uuid"],
            &finding.details["serial"],
            &finding.details["bus_id"]
        ],
        ["GPU-2A", "772A", "00000000:2A:00.0"]
    );
}

#[test]
fn query_text_that_stops_at_a_line_end_is_no_plain_pass() {
    let cut = "Attached GPUs : 1\nGPU 00000000:18:00.0\n    Product Name : NVIDIA A100\n    ECC Errors\n        \
               Volatile\n            DRAM Uncorrectable : 0\n";
    assert_verdict(cut, Warn, "partial_output");
    assert_verdict(&format!("{cut}    Processes : None\n"), Pass, "");
}

#[test]
fn nvlinks_are_held_against_the_model() {
    let gpu = |name: &str, links: &str| format!("GPU 0: {name} (UUID: GPU-1)\n{links}");
    let half = "\t Link 0: 26.562 GB/s\n\t Link 1: <inactive>\n";
    assert_verdict(&gpu("NVIDIA H100 PCIe", half), Pass, "");
    assert_verdict(&gpu("NVIDIA H100 80GB HBM3", half), Fail, "nvlink_down");
    assert_verdict(
        &gpu(
            "NVIDIA B200",
            "NVML: Unable to retrieve Nvlink information as all links are inActive",
        ),
        Fail,
        "nvlink_down",
    );
    assert_verdict(
        &gpu(
            "NVIDIA A100",
            "\t Link 0: Replay Errors: 0\n\t Link 0: CRC Errors: 0\n",
        ),
        Pass,
        "",
    );
    assert_verdict(
        &gpu("NVIDIA A100", "\t Link 0: Recovery Errors: 1\n"),
        Fail,
        "nvlink_errors",
    );
}

#[test]
fn nvlink_5_counts_its_recoveries_once_and_a_sleeping_link_is_up() {
    let b200 = |lines: &[&str]| {
        format!(
            "GPU 0: NVIDIA B200 (UUID: GPU-1)\n\t Link 0: {}\n",
            lines.join("\n\t Link 0: ")
        )
    };
    let noise = [
        "Tx packets: 7",
        "FEC Errors - 0: 3614000",
        "Raw Errors: 90",
        "Symbol BER: 15e-255",
        "Rx Errors: 0",
    ];
    assert_verdict(&b200(&noise), Pass, "");
    let recoveries = |good: u32, bad: u32| {
        b200(&[
            &format!("Link recovery successful events: {good}"),
            &format!("Link recovery failed events: {bad}"),
            &format!("Total link recovery events: {}", good + bad),
        ])
    };
    assert_verdict(&recoveries(0, 0), Pass, "");
    assert_verdict(&recoveries(2, 0), Warn, "nvlink_errors");
    assert_verdict(&recoveries(2, 7), Fail, "nvlink_errors");
    for (bad, is_down) in [(0, false), (7, true)] {
        let findings = format!("{:?}", read(&recoveries(2, bad)).findings);
        assert_eq!(findings.contains("could not be retrained"), is_down);
    }
    assert_eq!(
        read(&recoveries(2, 7)).facts["errors"]["0"],
        json!({"link_recovery_failed_events": 7, "link_recovery_successful_events": 2})
    );
    assert_verdict(
        &b200(&["Total link recovery events: 3"]),
        Warn,
        "nvlink_errors",
    );
    assert_verdict(
        &b200(&["53.125 GB/s\n\t Link 1: <sleep>\n\t Link 2: Sleep"]),
        Pass,
        "",
    );
}

#[test]
fn eight_lanes_only_warn_on_cards_whose_peers_have_no_more() {
    for (rows, status) in [
        ("Tesla T4, 8", Warn),
        ("NVIDIA L4, 8; NVIDIA L4, 8", Warn),
        ("NVIDIA L4, 8; NVIDIA L4, 16", Fail),
        ("NVIDIA L4, 8; NVIDIA L4, 4", Fail),
        ("Tesla T4, 1", Fail),
        ("NVIDIA H100 80GB HBM3, 8", Fail),
    ] {
        let header = "name, pcie.link.width.current, pcie.link.width.max, ecc.errors.uncorrected.volatile.total";
        let text = format!("{header}\n{}, 16, 0\n", rows.replace("; ", ", 16, 0\n"));
        assert_verdict(&text, status, "pcie_narrow");
    }
    let dcgm = |second: &str| {
        let fails = |gpu: u32, words: &str| json!({"entity_id": gpu, "status": "Fail", "warnings": [{"warning": words}]});
        let results = [
            fails(0, "GPU 0 is running at PCI link width 8X, which is below"),
            fails(1, second),
        ];
        let test = json!({"name": "pcie", "results": results, "test_summary": {"status": "Fail"}});
        json!({"DCGM Diagnostic": {"test_categories": [{"tests": [test]}]}}).to_string()
    };
    assert_verdict(
        &dcgm("GPU 1 is running at PCI link width 8X"),
        Warn,
        "pcie_narrow",
    );
    assert_verdict(
        &dcgm("GPU 1 is running at PCI link width 4X"),
        Fail,
        "diag_failed",
    );
    assert_verdict(&dcgm("Found 90 PCIe replays"), Fail, "diag_failed");
}

#[test]
fn ecc_counts_that_a_gpu_should_have_and_withholds_are_no_pass() {
    let counts = "ecc.errors.uncorrected.volatile.total";
    for (text, status) in [
        (format!("index, {counts}\n0, 0\n1, [N/A]\n"), Unsupported),
        (format!("index, {counts}\n0, [N/A]\n"), Unsupported),
        (
            format!("ecc.mode.current, {counts}\nEnabled, [N/A]\n"),
            Unsupported,
        ),
        (format!("ecc.mode.current, {counts}\n[N/A], [N/A]\n"), Warn),
        (
            format!("mig.mode.current, {counts}\nEnabled, [N/A]\n"),
            Warn,
        ),
        (
            format!("name, {counts}\nNVIDIA GeForce RTX 4090, [N/A]\n"),
            Warn,
        ),
        ("index, pstate\n0, P0\n".to_owned(), Warn),
    ] {
        assert_verdict(&text, status, "ecc_unmeasured");
    }
}

#[test]
fn a_users_own_limit_on_corrected_errors_fails() {
    let text =
        "ecc.errors.corrected.aggregate.sram, ecc.errors.uncorrected.aggregate.total\n50, 1\n";
    let gpus = nvidia_smi::read(text).unwrap().gpus;
    for (limits, status) in [
        (json!({}), Warn),
        (json!({"corrected_sram": 50}), Warn),
        (json!({"corrected_sram": 49}), Fail),
    ] {
        let mut assessment = Assessment::default();
        let limits = serde_json::from_value(limits).unwrap();
        health::judge(&gpus, &limits, &mut assessment);
        let (findings, figures) = assessment.into_parts();
        assert_eq!(findings[0].status, status);
        assert_eq!(figures.map(|figure| figure.status).max(), Some(status));
    }
}

#[test]
fn the_figures_of_both_versions_of_dcgm_are_measured_for_each_gpu() {
    let results = json!([
        {"gpu_id": "0", "status": "Pass", "info": "GPU 0 GPU to Host bandwidth:\t\t13.1 GB/s, GPU 0 GPU to Host latency:\t\t2.1 us"},
        {"entity_id": 1, "status": "Fail", "info": ["Host to GPU bandwidth:\t\t27.5 GB/s", "GPU 1 calculated at approximately 850.25 gigaflops during this test"]},
        {"entity_id": 1, "status": "Fail", "info": ["Host to GPU bandwidth:\t\t55.0 GB/s"]},
        {"entity_id": 2, "status": "Skip"},
    ]);
    let tests = json!([{"name": "pcie", "results": results}]);
    let text = json!({"DCGM Diagnostic": {"test_categories": [{"tests": tests}]}}).to_string();
    let known = nvidia_smi::read_csv("index, uuid, serial\n0, GPU-a, 000\n1, GPU-b, 165\n").gpus;
    let mut assessment = Assessment::default();
    let diagnosis = crate::read::dcgm::read(&text).unwrap();
    crate::judge::dcgm::measure(&diagnosis, &known, &mut assessment);
    let figures: Vec<String> = (assessment.into_parts().1)
        .map(|figure| {
            let (part, value) = (figure.part.unwrap(), figure.value.unwrap());
            format!("{part} {} {value} {}", figure.metric, figure.status)
        })
        .collect();
    assert_eq!(
        figures,
        [
            "GPU-a dcgm_failed_tests 0 pass",
            "165 dcgm_failed_tests 1 fail",
            "GPU-a dcgm_d2h 13.1 pass",
            "165 dcgm_h2d 27.5 pass",
            "165 dcgm_gflops 850.25 pass",
        ]
    );
}

#[test]
fn each_xid_has_its_verdict() {
    for (rest, status) in [
        ("79, pid=1, name=x, GPU has fallen off the bus.", Fail),
        ("94, Contained", Warn),
        ("31, pid=1, MMU Fault", Pass),
        ("45, pid=1, Ch 00000008 caused by previous Xid 48", Fail),
        ("145, RLW_RXPIPE Nonfatal XC0 i0 Link -1", Warn),
        ("149, NETIR Fatal XC0 i0 Link 3", Fail),
        (
            "154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)",
            Fail,
        ),
        (
            "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)",
            Pass,
        ),
    ] {
        assert_eq!(
            read(&format!(
                "May 1 10:00:00 n kernel: NVRM: Xid (PCI:0000:9b:00): {rest}"
            ))
            .status,
            status,
            "{rest}"
        );
    }
    assert_verdict(
        "[1.0] nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32",
        Warn,
        "xid",
    );
    assert_verdict(
        "[1.0] nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30",
        Fail,
        "xid",
    );
    let silent = read(
        "[7.1] NVRM: The NVIDIA GPU 0000:18:00.0\n      NVRM: (PCI ID: 10de:2330) installed in this system has\n      NVRM: fallen off the bus and is not responding to commands.",
    );
    assert_eq!(
        (silent.status, &silent.facts["fallen_off_bus"]),
        (Fail, &json!(["0000:18:00.0"]))
    );
}

#[test]
fn an_old_xid_is_only_a_warning() {
    let events = kernel::events("[  100.000000] NVRM: Xid (PCI:0000:9b:00): 119, Timeout");
    for (uptime, status) in [(700.0, Fail), (9000.0, Warn)] {
        let findings = xid::judge(
            &events,
            &[],
            &Bus::default(),
            Some(LogWindow {
                uptime,
                window: 3600.0,
            }),
        );
        assert_eq!(
            (findings[0].status, &findings[0].details["age_s"]),
            (status, &json!(uptime - 100.0))
        );
    }
}

#[test]
fn every_result_of_a_diagnosis_counts() {
    let run = |results| {
        json!({"DCGM Diagnostic": {"test_categories": [{"tests": [{"name": "memory", "results": results}]}]}}).to_string()
    };
    let second_fails =
        run(json!([{"entity_id": 0, "status": "Pass"}, {"entity_id": 1, "status": "FAIL"}]));
    assert_eq!(read(&second_fails).facts["failed_gpus"], json!([1]));
    assert_verdict(
        &second_fails[..second_fails.len() - 9],
        Error,
        "diag_incomplete",
    );
    assert_verdict(
        &run(json!([{"gpu_id": "0", "status": "Skip"}])),
        Unsupported,
        "diag_skipped",
    );
    assert_verdict(
        &run(
            json!([{"entity_id": 0, "status": "Pass", "warnings": [{"warning": "x", "error_severity": 6}]}]),
        ),
        Fail,
        "diag_failed",
    );
    assert_verdict(
        r#"{"DCGM GPU Diagnostic": {"runtime_error": "busy"}}"#,
        Error,
        "diag_incomplete",
    );
}

#[test]
fn a_table_of_either_version_names_the_failed_gpus() {
    let head = "Successfully ran diagnostic for group.\n+----+----+\n| Diagnostic | Result |\n+====+====+\n|----- Hardware -----+-----|\n";
    for rows in [
        "| GPU Memory | Pass - GPUs: 0, 1 |\n|  | Fail - GPU: 2 |\n| Warning | GPU 2 Thermal violatio  |\n|  | ns, 13 seconds  |\n",
        "| memory | Fail |\n|  | GPU0: Pass |\n|  | GPU2: Fail |\n| Warning: GPU2 | Thermal violatio  |\n|  | ns, 13 seconds  |\n|  | GPU3: Pass |\n",
    ] {
        let reading = read(&format!("{head}{rows}+----+----+\n"));
        assert_eq!(
            (&reading.facts["failed_gpus"], &reading.facts["gpus"]),
            (&json!([2]), &json!(3)),
            "{rows}"
        );
        let [finding] = &reading.findings[..] else {
            panic!("{reading:?}")
        };
        assert!(
            finding.evidence[0].ends_with("Thermal violations, 13 seconds"),
            "{finding:?}"
        );
    }
    assert_verdict(
        &format!("{head}| PCIe | Pass - All |\n"),
        Error,
        "diag_incomplete",
    );
}

#[test]
fn amd_gpus_are_counted_by_device_and_their_ras_table_is_read() {
    let partitions: Vec<_> = (0..8)
        .map(|gpu| json!({"gpu": gpu, "bus": {"bdf": format!("0000:0{}:00.{}", gpu / 4, gpu % 4)}}))
        .collect();
    assert_eq!(
        read(&json!({"gpu_data": partitions}).to_string()).facts["gpus"],
        2
    );
    assert_verdict(
        r#"[{"gpu": 0, "ecc": "N/A", "ecc_blocks": {"UMC": {"uncorrectable_count": 1}}}]"#,
        Fail,
        "ecc_uncorrected",
    );
    assert_verdict(
        r#"[{"gpu": 0, "ecc": {"total_uncorrectable_count": 0}, "xgmi_err": "AMDSMI_XGMI_STATUS_ERROR"}]"#,
        Fail,
        "fabric_unhealthy",
    );
    let table = |umc: &str| {
        format!(
            "GPU[0]: \tRAS INFO\n Block Status Correctable Error Uncorrectable Error\n UMC ENABLED {umc}\n ATHUB ENABLED\n"
        )
    };
    assert_verdict(&table("5 0"), Pass, "");
    assert_verdict(&table("0 3"), Fail, "ecc_uncorrected");
    assert_verdict(&table(""), Warn, "ecc_unmeasured");
}

#[test]
fn driver_parameters_that_are_absent_are_not_zero() {
    let reading =
        read("ResmanDebugLevel: 4294967295\nRegistryDwords: \"A=1; PeerMappingOverride=1;\"\n");
    assert_eq!(
        (reading.status, &reading.facts["gpu_initiated_rdma"]),
        (Pass, &json!(null))
    );
    assert_verdict(
        "ModifyDeviceFiles: 1\nNvLinkDisable: 1\n",
        Fail,
        "feature_off",
    );
}

/// Runs one of the scripts in a real shell, with stand-ins for the tools that it calls.
fn run_script(argv: &[String], tools: &[(&str, &str)]) -> (String, Option<i32>) {
    let folder = tempfile::tempdir().unwrap();
    for (name, body) in tools {
        let path = folder.path().join(name);
        std::fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!(
        "{}:{}",
        folder.path().display(),
        std::env::var("PATH").unwrap()
    );
    let output = Command::new(&argv[0])
        .args(&argv[1..])
        .env("PATH", path)
        .current_dir(folder.path())
        .output()
        .unwrap();
    (
        String::from_utf8(output.stdout).unwrap(),
        output.status.code(),
    )
}

// One test, since a script that another thread is still writing cannot be started.
#[test]
fn the_scripts_run_in_a_real_shell() {
    let old_driver = r#"case $1 in --help*) echo '"uuid" or "gpu_uuid"'; echo '"pstate"' ;; *) echo "$1" ;; esac"#;
    let asked = run_script(&scripts::query_argv(), &[("nvidia-smi", old_driver)]);
    assert_eq!(
        asked,
        (
            "--query-gpu=index,pci.bus_id,uuid,pstate\n".to_owned(),
            Some(0)
        )
    );

    let log = "echo '[1.0] NVRM: Xid (PCI:0000:01:00): 13, x'; echo '[2.0] NVRM: Xid (PCI:0000:01:00): 48, y'; echo '[3.0] eth0: up'";
    let (text, code) = run_script(&scripts::kernel_log_argv(), &[("dmesg", log)]);
    assert_eq!(
        (kernel::events(&text).len(), text.lines().count(), code),
        (1, 3, Some(0))
    );
    assert_eq!(
        run_script(
            &scripts::kernel_log_argv(),
            &[("dmesg", "exit 1"), ("journalctl", "exit 0")]
        )
        .1,
        Some(1)
    );

    kernel_log::the_collector_keeps_every_fault_and_little_else();

    let counters = "echo 'GPU 0: NVIDIA B200 (UUID: GPU-1)'; for c in 'Tx packets: 9' 'Rx Errors: 0' 'Tx discards: 2' \
        'Link recovery failed events: 7' 'FEC Errors - 0: 99'; do echo \"  Link 3: $c\"; done";
    let (text, _) = run_script(&scripts::nvlink_errors_argv(), &[("nvidia-smi", counters)]);
    assert_eq!(
        read(&text).facts["errors"],
        json!({"0": {"link_recovery_failed_events": 7, "tx_discards": 2}})
    );

    let guest = |name: &str| {
        let smi = format!(
            "case $1 in -L) echo 'GPU 0: {name} (UUID: GPU-1)' ;; *) echo 'GPU 00000000:02:00.0'; \
            echo '  Virtualization Mode  : VGPU'; echo '  License Status  : Unlicensed' ;; esac"
        );
        nvidia_smi::read(&run_script(&scripts::vgpu_argv(), &[("nvidia-smi", &smi)]).0)
    };
    let gpu = &guest("NVIDIA A10-24Q").unwrap().gpus[0];
    assert_eq!(
        (gpu.vgpu, gpu.license.as_deref()),
        (true, Some("Unlicensed"))
    );
    assert!(guest("NVIDIA A100-SXM4-40GB").is_none());

    let narrow_twice = "echo x >>rounds; n=$(grep -c x rounds); echo \"round $n\"; [ $n -lt 3 ] && echo 'PCI link width 8X'; exit 226";
    let (text, _) = run_script(
        &scripts::load_argv(Duration::from_mins(5), "none", "burn"),
        &[("burn", narrow_twice)],
    );
    assert!(text.starts_with("round 3"), "{text}");

    let third_fails = "echo x >>rounds; n=$(grep -c x rounds); echo \"round $n\"; [ $n -lt 3 ]";
    let hot = "echo 'index, clocks_event_reasons.active'; echo '0, 0x40'";
    let (text, code) = run_script(
        &scripts::load_argv(Duration::from_mins(5), "2", "burn"),
        &[("burn", third_fails), ("nvidia-smi", hot)],
    );
    let (rounds, clocks) = text.split_once(scripts::CLOCKS_MARK).unwrap();
    assert_eq!((rounds.trim(), code), ("round 2\nround 3", Some(1)));
    assert_eq!(
        nvidia_smi::read(clocks).unwrap().gpus[0].clocks.throttling,
        Some(vec!["hw_thermal_slowdown"])
    );
}
