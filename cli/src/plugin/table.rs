//! The plugin's tables: the GPU-NIC topology, and the results.

use anstyle::Style;
use flow_engine::Status;
use flow_engine::text::{count, printable, some_of};
use flow_kube_client::Json;
use indexmap::IndexMap;
use serde_json::Value;

use super::convert::covering;
use super::report::{Report, Row, Summary, Verdict};
use crate::render::report::coverage_line;
use crate::render::{Table, paint, style_of};

/// With more nodes than this, those that are alike share their lines.
const FEW: usize = 16;

pub(super) fn text(report: &Report, run: &flow_engine::Report) -> String {
    let Summary {
        pass,
        warn,
        fail,
        skip,
    } = report.summary;
    let simulated = if report.simulated {
        " (SIMULATED: no hardware was tested)"
    } else {
        ""
    };
    let mut lines = vec![format!("Platform: {}\n", report.platform)];
    lines.extend(topology(report));
    lines.push(results(report));
    let share = |step: &flow_engine::StepReport| {
        let coverage = &step.outputs["coverage"];
        let of = |what: &str| {
            format!(
                "{} of {}",
                coverage[what]["tested"], coverage[what]["expected"]
            )
        };
        match &coverage["nics"] {
            Value::Number(nics) => format!(
                "{}: {} of {nics} NICs tested",
                step.path, coverage["tested"]
            ),
            _ => format!(
                "{}: {} NICs and {} pairs tested",
                step.path,
                of("nics"),
                of("pairs")
            ),
        }
    };
    lines.extend(covering(run).map(share));
    lines.extend(coverage_line(run));
    for (title, key) in [("Bad nodes", "bad_list"), ("Not proven", "unproven")] {
        let names = run.outputs[key].as_str().map_or_else(
            || {
                run.outputs[key]
                    .items()
                    .iter()
                    .map(Json::text)
                    .collect::<Vec<_>>()
                    .join(",")
            },
            str::to_owned,
        );
        lines.extend((!names.is_empty()).then(|| format!("{title}: {}", printable(&names))));
    }
    lines.extend(run.leftovers.iter().filter_map(|left| {
        Some(
            printable(&format!(
                "Could not remove {}: {}",
                left.what,
                left.error.as_ref()?
            ))
            .into_owned(),
        )
    }));
    lines.push(format!(
        "Summary: {pass} PASS, {warn} WARN, {fail} FAIL, {skip} SKIP"
    ));
    lines.push(format!(
        "Status: {}{simulated}, run {}\n",
        paint(style_of(run.status), &report.status),
        run.run
    ));
    lines.join("\n")
}

fn topology(report: &Report) -> Option<String> {
    let shown = |value: &Value| match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other if other.is_f64() => format!("{:.0}", other.as_f64().unwrap_or_default()),
        other => other.to_string(),
    };
    let is_large = report.nodes.len() > FEW;
    let mut alike: IndexMap<(&str, Vec<Vec<String>>), Vec<&str>> = IndexMap::new();
    for row in report
        .rows()
        .filter(|row| !row.details["pairs"].items().is_empty())
    {
        let line = |pair: &Value| {
            let loopback = if is_large {
                &Value::Null
            } else {
                &pair["intrahost_bandwidth_gbps"]
            };
            let cells =
                ["gpu_id", "gpu_numa", "nic_dev", "nic_numa", "pcie_hops"].map(|key| &pair[key]);
            cells
                .into_iter()
                .chain([loopback, &row.details["pairing_strategy"]])
                .map(shown)
                .collect()
        };
        let lines = row.details["pairs"].items().iter().map(line).collect();
        alike
            .entry((if is_large { "" } else { &row.node }, lines))
            .or_default()
            .push(&row.node);
    }
    let mut table = Table::headed([
        "NODE",
        "GPU",
        "GPU NUMA",
        "NIC",
        "NIC NUMA",
        "PCIE HOPS",
        "LOOPBACK Gb/s",
        "PAIRED BY",
    ]);
    for ((_, lines), nodes) in &alike {
        let nodes = some_of(nodes, 1);
        for line in lines {
            table.row([&nodes].into_iter().chain(line).map(String::as_str));
        }
    }
    (!alike.is_empty()).then(|| format!("GPU-NIC topology\n{table}"))
}

fn results(report: &Report) -> String {
    let mut table = Table::headed(["GROUP", "CHECK", "NODE", "STATUS", "MESSAGE"]);
    let mut line = |(group, check): (&str, &str),
                    node: &str,
                    verdict: Verdict,
                    message: &str,
                    fix: Option<&String>| {
        let (status, word) = match verdict {
            Verdict::Skip => (Status::Skipped, "SKIP"),
            Verdict::Pass => (Status::Pass, "PASS"),
            Verdict::Warn => (Status::Warn, "WARN"),
            Verdict::Fail => (Status::Fail, "FAIL"),
        };
        let plain = Style::new();
        table.styled_row([
            (plain, group),
            (plain, check),
            (plain, if node.is_empty() { "-" } else { node }),
            (style_of(status), word),
            (plain, message),
        ]);
        if let Some(fix) = fix {
            table.row(["", "", "", "", &format!("Fix: {fix}")]);
        }
    };
    let is_folded = |row: &&Row| {
        report.nodes.len() > FEW && row.status == Verdict::Pass && !row.node.is_empty()
    };
    let mut passed: IndexMap<(&str, &str), usize> = IndexMap::new();
    for row in report.rows().filter(is_folded) {
        *passed.entry(title(row)).or_default() += 1;
    }
    for (title, number) in passed {
        line(
            title,
            &count(
                number,
                if title.0 == "bandwidth" {
                    "pair"
                } else {
                    "node"
                },
            ),
            Verdict::Pass,
            "",
            None,
        );
    }
    for row in report.rows().filter(|row| !is_folded(row)) {
        line(
            title(row),
            &row.node,
            row.status,
            &row.message,
            row.remediation.as_ref(),
        );
    }
    for (name, class) in report.pingmesh.iter().flat_map(|mesh| &mesh.summary) {
        line(
            ("networking_rdma", name),
            "",
            class.status,
            &class.message,
            None,
        );
    }
    table.to_string()
}

fn title(row: &Row) -> (&str, &str) {
    if row.job_name.is_empty() {
        (&row.category, &row.name)
    } else {
        ("bandwidth", &row.job_name)
    }
}
