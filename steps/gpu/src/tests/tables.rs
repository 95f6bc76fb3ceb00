//! The tables that the vendors' tools print without arguments.

use flow_engine::Status::{Fail, Pass, Unsupported, Warn};
use serde_json::json;

use super::{assert_verdict, read};

const BORDER: &str =
    "+-------------------------------+----------------------+----------------------+\n";

/// A healthy GPU 0, and a GPU 1 with these cells. Drivers before 450 have no row for MIG.
fn nvidia(ecc: &str, sensors: &str, mig: Option<&str>) -> String {
    let gpu = |index: u32, ecc: &str, sensors: &str, mig: Option<&str>| {
        let mig = mig
            .map(|mig| format!("|   |   |  {mig} |\n"))
            .unwrap_or_default();
        format!(
            "|   {index}  NVIDIA A100-SXM...  On   | 00000000:0{index}:00.0 Off |  {ecc} |\n\
             |{sensors} |  3MiB / 40960MiB |  0%  Default |\n{mig}{BORDER}"
        )
    };
    format!(
        "| NVIDIA-SMI 535.54.03    Driver Version: 535.54.03    CUDA Version: 12.2 |\n\
         | GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |\n{}{}",
        gpu(0, "0", COOL, mig.map(|_| "Disabled")),
        gpu(1, ecc, sensors, mig)
    )
}

const COOL: &str = " N/A   31C    P0    52W / 400W";

#[test]
fn each_cell_of_nvidias_table_is_judged_in_both_layouts() {
    for mig in [None, Some("Disabled")] {
        for (ecc, sensors, status, reason) in [
            ("0", COOL, Pass, ""),
            ("2", COOL, Fail, "ecc_uncorrected"),
            ("ERR!", COOL, Fail, "gpu_lost"),
            ("Off", COOL, Warn, "ecc_off"),
            ("N/A", COOL, Unsupported, "ecc_unmeasured"),
            ("0", "ERR!  ERR! ERR!   N/A /  N/A", Fail, "gpu_lost"),
            ("0", "ERR!   44C   P0   ERR! / 400W", Fail, "gpu_lost"),
            ("0", " N/A   29C   P0   ERR! / 400W", Warn, "sensor_unread"),
            ("0", " N/A   93C   P0   390W / 400W", Warn, "too_hot"),
        ] {
            assert_verdict(&nvidia(ecc, sensors, mig), status, reason);
        }
    }
    let reading = read(&nvidia("2", COOL, None).repeat(2));
    assert_eq!(
        (&reading.facts["gpus"], &reading.facts["driver"]),
        (&json!(2), &json!("535.54.03"))
    );
    assert_eq!(reading.findings[0].device.as_deref(), Some("gpu1"));
    assert_verdict(
        &nvidia("0", COOL, None).replace("   1  ", "   7  "),
        Warn,
        "partial_output",
    );
}

#[test]
fn under_mig_the_errors_stand_in_the_table_of_its_devices() {
    let split = nvidia("On", COOL, Some("Enabled"));
    assert_verdict(&split, Warn, "ecc_unmeasured");
    for (errors, status, reason) in [(0, Pass, ""), (4, Fail, "ecc_uncorrected")] {
        let device = format!(
            "|  1    9   0   0  |  12MiB /  9728MiB | 14   {errors} |  1   0    0    0    0 |\n"
        );
        assert_verdict(
            &format!("{split}| MIG devices: |\n{device}{BORDER}"),
            status,
            reason,
        );
    }
}

#[test]
fn rocms_table_tells_a_silent_gpu_from_a_partition() {
    let table = |rows: [&str; 3]| {
        format!(
            "Device  Node  IDs  Temp  Power  Partitions  SCLK  MCLK  Fan  Perf  PwrCap  VRAM%  GPU%\n{}\n",
            rows.join("\n")
        )
    };
    let first =
        "0  2  0x740c,  11  41.0°C  130.0W  NPS1, SPX, 0  132Mhz  900Mhz  0%  auto  750.0W  0%  0%";
    let last = first.replacen('0', "2", 1);
    for (second, gpus, status, reason) in [
        (
            "1  44.0c  N/A  800Mhz  1600Mhz  0%  auto  0.0W  0%  0%",
            3,
            Warn,
            "ecc_unmeasured",
        ),
        (
            "1  3  0x740c,  12  N/A  N/A  N/A, N/A, 1  N/A  N/A  0%  n/a  N/A  0%  0%",
            2,
            Warn,
            "ecc_unmeasured",
        ),
        (
            "1  3  0x740c,  12  N/A  N/A  N/A, N/A, 0  None  None  0%  unknown  N/A  0%  0%",
            3,
            Fail,
            "gpu_lost",
        ),
        (
            "1  511.0c  1072.0W  800Mhz  1600Mhz  0%  auto  300.0W  0%  0%",
            3,
            Fail,
            "gpu_lost",
        ),
    ] {
        let text = table([first, second, &last]);
        assert_verdict(&text, status, reason);
        assert_eq!(
            (read(&text).tool, &read(&text).facts["gpus"]),
            ("rocm-smi", &json!(gpus)),
            "{second}"
        );
    }
}

#[test]
fn silent_rows_at_regular_steps_are_partitions_only_if_the_gpu_is_split() {
    for (mode, status, reason) in [("SPX", Fail, "gpu_lost"), ("CPX", Warn, "ecc_unmeasured")] {
        for rows in [2, 8] {
            let mut lines = vec![
                "GPU  Temp  Power  Partitions  SCLK  MCLK  Fan  Perf  VRAM%  GPU%".to_owned(),
                format!("0  41.0°C  130.0W  NPS1, {mode}  132Mhz  900Mhz  0%  auto  0%  0%"),
            ];
            let silent = |at| format!("{at}  N/A  N/A  N/A, N/A  None  None  0%  unknown  0%  0%");
            lines.extend((1..rows).map(silent));
            assert_verdict(&lines.join("\n"), status, reason);
        }
    }
}

#[test]
fn both_tables_of_amd_smi_show_uncorrectable_errors() {
    for (errors, status, reason) in [(0, Pass, ""), (3, Fail, "ecc_uncorrected")] {
        let overview = format!(
            "| 0000:1b:00.0    AMD Instinct MI300X | 0 %      43 °C   {errors}      157/750 W |\n\
             |   5       0       1        SPX/NPS1 | 0 %        N/A      285/196592 MB |\n"
        );
        let monitor = format!(
            "GPU  POWER  GPU_T  GFX_CLK  ENC%  SINGLE_ECC  DOUBLE_ECC  PCIE_BW\n  5  250 W  45 °C  100 MHz  N/A  9  {errors}  N/A Mb/s\n"
        );
        for text in [overview, monitor] {
            assert_verdict(&text, status, reason);
            assert_eq!(read(&text).facts["gpu_list"][0]["index"], 5);
        }
    }
}
