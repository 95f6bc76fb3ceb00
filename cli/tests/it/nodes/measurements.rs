//! The figures that the node steps record.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::roster::{BURN_IN, H100, rehearse};

fn measurements(report: &Value) -> impl Iterator<Item = &Value> {
    report["measurements"].as_array().unwrap().iter()
}

fn of_metric<'a>(report: &'a Value, metric: &str) -> Vec<&'a Value> {
    let all = measurements(report);
    all.filter(|figure| figure["metric"] == metric).collect()
}

#[test]
fn a_healthy_report_has_every_parts_id_and_a_limit_where_one_applies() {
    let report = rehearse(BURN_IN, H100, "").exited(0).json();
    assert!(measurements(&report).all(|figure| figure["status"] == "pass"));
    for (metric, devices) in [
        ("gpu_temperature", 32),
        ("ecc_uncorrected", 32),
        ("remapped_rows", 32),
        ("pcie_width", 32),
        ("nvlinks_up", 32),
        ("dcgm_failed_tests", 32),
        ("port_rate", 32),
        ("nic_pcie_width", 32),
        ("nic_bad_packets", 32),
    ] {
        let figures = of_metric(&report, metric);
        let parts: BTreeSet<&str> = (figures.iter())
            .filter_map(|figure| figure["part"].as_str())
            .collect();
        assert_eq!((figures.len(), parts.len()), (devices, devices), "{metric}");
    }
    for (metric, value, better) in [
        ("gpu_count", 8.0, "higher"),
        ("nic_count", 8.0, "higher"),
        ("nvlinks_up", 18.0, "higher"),
        ("port_rate", 400.0, "higher"),
    ] {
        let figure = of_metric(&report, metric)[0];
        assert_eq!(
            json!([figure["value"], figure["at_least"], figure["better"]]),
            json!([value, value, better])
        );
    }
    assert!(of_metric(&report, "gpu_temperature")[0]["better"].is_null());
    let speeds = of_metric(&report, "all_reduce_busbw");
    assert_eq!(speeds.len(), 4);
    let (speed, floor) = (speeds[0]["value"].as_f64(), speeds[0]["at_least"].as_f64());
    assert!(floor > Some(300.0) && speed > floor, "{}", speeds[0]);
}

#[test]
fn only_the_figures_of_the_faulty_parts_fail() {
    let faults =
        "{kind: pcie_narrow, node: n-0, device: gpu1}, {kind: nic_down, node: n-1, device: mlx5_5},
        {kind: pcie_narrow, node: n-2, device: mlx5_3}";
    let report = rehearse(BURN_IN, H100, faults).exited(1).json();
    let words = |figure: &Value| {
        let [status, node, device, metric] =
            ["status", "node", "device", "metric"].map(|key| figure[key].as_str().unwrap_or("-"));
        let value = figure["value"].as_f64().unwrap();
        format!("{status} {node} {device} {metric} {value:.0}")
    };
    let missed = measurements(&report).filter(|figure| figure["status"] != "pass");
    assert_eq!(
        missed.map(words).collect::<Vec<_>>(),
        [
            "fail n-0 gpu1 pcie_width 8",
            "fail n-1 - nic_count 7",
            "fail n-1 mlx5_5 port_rate 0",
            "fail n-2 mlx5_3 nic_pcie_rate 252",
            "fail n-2 mlx5_3 nic_pcie_width 8",
        ]
    );
    let narrow = of_metric(&report, "pcie_width")[1];
    assert_eq!(narrow["part"], report["findings"][0]["serial"]);
}

#[test]
fn a_skipped_check_leaves_no_figure_that_could_fail_the_step() {
    let steps = "\n  gpu: {uses: gpu.check, with: {skip: [pcie]}}\n";
    let ran = rehearse(steps, H100, "{kind: pcie_narrow, node: n-0, device: gpu1}");
    let report = ran.exited(0).json();
    assert!(of_metric(&report, "pcie_width").is_empty());
    assert_eq!(of_metric(&report, "gpu_temperature").len(), 32);
}

#[test]
fn each_number_that_a_users_command_must_meet_is_a_figure_of_its_node() {
    let steps = r#"
  disk:
    uses: cluster.run
    with:
      argv: [./disk]
      parse: json
      rehearsal: '{"free": 400, "mount": "rw"}'
      expect:
        - {name: free space, field: free, at_least: 500, unit: GiB}
        - {name: writable, field: mount, equals: rw}
"#;
    let report = rehearse(steps, H100, "").exited(1).json();
    assert_eq!(measurements(&report).count(), 4);
    let figure = of_metric(&report, "free space")[3];
    assert_eq!(
        ["node", "value", "unit", "at_least", "status"].map(|key| figure[key].to_string()),
        ["\"n-3\"", "400.0", "\"GiB\"", "500.0", "\"fail\""]
    );
}
