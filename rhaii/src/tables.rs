//! The contents of the plugin's tables: the GPU-NIC topology, and the results.

use flow_engine::Status;
use flow_engine::text::{count, printable, some_of};
use flow_kube_client::Json;
use flow_reports::wording::coverage_line;
use indexmap::IndexMap;
use serde_json::Value;

use crate::convert::covering;
use crate::report::{Report, Results, Row, Summary, Verdict};

/// With more nodes than this, nodes with the same results share their lines.
const FEW: usize = 16;

/// What the plugin prints for a person, before it is laid out.
pub struct Tables {
    /// The platform, as the old plugin names it.
    pub platform: String,
    /// One row for each GPU and its NIC, under [`Tables::TOPOLOGY_TITLES`].
    pub topology: Vec<Vec<String>>,
    /// One line for each result.
    pub results: Vec<ResultLine>,
    /// The lines below the tables: coverage, bad nodes, leftovers and the summary.
    pub notes: Vec<String>,
    /// `READY`, `READY (with warnings)` or `NOT READY`.
    pub status: String,
}

/// One line of the table of results.
pub struct ResultLine {
    /// The category, such as `gpu_hardware`.
    pub group: String,
    /// The result's name.
    pub check: String,
    /// A node, a pair, a number of nodes, or `-` for the whole cluster.
    pub node: String,
    /// The status that gives the line its colour.
    pub status: Status,
    /// `PASS`, `WARN`, `FAIL` or `SKIP`.
    pub verdict: &'static str,
    /// What was found.
    pub message: String,
    /// What to do about it.
    pub fix: Option<String>,
}

impl Tables {
    /// The titles of the topology's columns.
    pub const TOPOLOGY_TITLES: [&str; 8] = [
        "NODE",
        "GPU",
        "GPU NUMA",
        "NIC",
        "NIC NUMA",
        "PCIE HOPS",
        "LOOPBACK Gb/s",
        "PAIRED BY",
    ];

    /// The tables for the `results` of `run`.
    pub fn of(results: &Results, run: &flow_engine::Report) -> Self {
        let report = &results.report;
        Self {
            platform: report.platform.clone(),
            topology: topology(report),
            results: result_lines(report),
            notes: notes(report, run),
            status: report.status.clone(),
        }
    }
}

fn notes(report: &Report, run: &flow_engine::Report) -> Vec<String> {
    let Summary {
        pass,
        warn,
        fail,
        skip,
    } = report.summary;
    let mut lines = Vec::new();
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
    lines
}

fn topology(report: &Report) -> Vec<Vec<String>> {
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
    let mut rows = Vec::new();
    for ((_, lines), nodes) in alike {
        let nodes = some_of(nodes, 1);
        let row = |line: Vec<String>| [nodes.clone()].into_iter().chain(line).collect();
        rows.extend(lines.into_iter().map(row));
    }
    rows
}

fn result_lines(report: &Report) -> Vec<ResultLine> {
    let mut lines = Vec::new();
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
        lines.push(ResultLine {
            group: group.to_owned(),
            check: check.to_owned(),
            node: if node.is_empty() { "-" } else { node }.to_owned(),
            status,
            verdict: word,
            message: message.to_owned(),
            fix: fix.cloned(),
        });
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
    lines
}

fn title(row: &Row) -> (&str, &str) {
    if row.job_name.is_empty() {
        (&row.category, &row.name)
    } else {
        ("bandwidth", &row.job_name)
    }
}
