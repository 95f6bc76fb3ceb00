//! Turns a run's report into the old plugin's results.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use flow_engine::text::some_of;
use flow_engine::{Finding, Status, StepReport};
use flow_kube_client::Json;
use serde_json::{Value, json};

use crate::config::platform;
use crate::report::{
    Cell, DEPS, GPU, Mesh, NICS, NodeReport, PING, RDMA, Report, Results, Row, TCP, Tally, VERSION,
    Verdict,
};

/// The `step` of a result that belongs to the whole run, and not to any step.
const COVERAGE: &str = "coverage";

/// A result's name, with the checks that it stands for.
type Named = (&'static str, &'static [&'static str]);

/// The category and the names of a node's results for a step type. The findings of a check that no
/// name lists go under the last name.
fn layout(step: &str) -> Option<(&'static str, &'static [Named])> {
    Some(match step {
        GPU => (
            "gpu_hardware",
            &[
                ("gpu_driver_version", &["driver"]),
                ("gpu_ecc_status", &["ecc", "row_remap"]),
                ("gpu_health", &[]),
            ],
        ),
        NICS => (
            "networking_rdma",
            &[
                ("rdma_devices_detected", &["devices"]),
                ("gpu_nic_topology", &["pairing"]),
                ("rdma_nic_status", &[]),
            ],
        ),
        PING => ("networking_rdma", &[("rdma_connectivity", &[])]),
        RDMA => ("networking_rdma", &[("rdma_bandwidth", &[])]),
        TCP => ("networking", &[("tcp", &[])]),
        _ => return None,
    })
}

/// The results of `run`, on the platform that `flow` calls `service`.
pub fn results(run: &flow_engine::Report, service: &str, allow_partial: bool) -> Results {
    let timestamp = format!("{:.0}", jiff::Timestamp::now());
    let report = Report {
        flow: VERSION,
        platform: platform(service).to_owned(),
        timestamp,
        simulated: run.simulated,
        ..Report::default()
    };
    let mut builder = Builder {
        results: Results {
            report,
            ..Results::default()
        },
        nodes: BTreeMap::new(),
    };
    for step in &run.steps {
        let findings = flow_reports::wording::findings_of(step, run);
        match step.uses.as_deref() {
            Some(uses)
                if step.status != Status::Skipped
                    && step.reason.as_deref() != Some(StepReport::INHERITED) =>
            {
                builder.add_step(uses, step, &findings);
            }
            _ => {}
        }
    }
    builder.finish(run, allow_partial)
}

/// The steps that say how many nodes, NICs and pairs they tested.
pub(crate) fn covering(run: &flow_engine::Report) -> impl Iterator<Item = &StepReport> {
    run.steps
        .iter()
        .filter(|step| !step.outputs["coverage"].is_null())
}

/// The JSON to print: the old plugin's fields, and those that describe only this run.
pub fn printed_json(results: &Results, run: &flow_engine::Report) -> Value {
    let mut shown = json!(results.report);
    shown["run"] = json!(run.run);
    shown["coverage"] = json!(run.coverage);
    for step in covering(run) {
        shown["coverage"]["steps"][&step.path] = step.outputs["coverage"].clone();
    }
    shown["findings"] = json!(run.findings);
    shown["outputs"] = run.outputs.clone();
    shown
}

struct Builder {
    results: Results,
    nodes: BTreeMap<String, Vec<Row>>,
}

fn row(step: &str, category: &str, name: &str, status: Status, message: impl Into<String>) -> Row {
    Row {
        step: step.to_owned(),
        category: category.to_owned(),
        name: name.to_owned(),
        status: status.into(),
        unmeasured: (Status::Warn < status && status < Status::Fail).then_some(status),
        message: message.into(),
        ..Row::default()
    }
}

/// One result for several findings, if there are any.
fn row_of(step: &str, category: &str, name: &str, findings: &[&Finding]) -> Option<Row> {
    let worst = findings.iter().max_by_key(|finding| finding.status)?;
    let said =
        findings.iter().map(
            |finding| match finding.device.as_ref().or(finding.switch.as_ref()) {
                Some(part) => format!("{part}: {}", finding.summary),
                None => finding.summary.clone(),
            },
        );
    Some(Row {
        remediation: worst.fix.clone(),
        ..row(step, category, name, worst.status, some_of(said, 3))
    })
}

fn status_in(value: &Value) -> Status {
    serde_json::from_value(value["status"].clone()).unwrap_or(Status::Error)
}

impl Builder {
    fn add_step(&mut self, uses: &str, step: &StepReport, findings: &[&Finding]) {
        self.results.tested.entry(uses.to_owned()).or_default();
        let mut worst = self.add_nodes(uses, step, findings);
        let checks = &mut self.results.report.cluster_checks;
        let before = checks.len();
        for finding in findings.iter().filter(|finding| finding.node.is_none()) {
            checks.extend(row_of(
                uses,
                "fabric",
                finding.switch.as_deref().unwrap_or(&step.path),
                &[finding],
            ));
        }
        for found in step.outputs["results"]
            .items()
            .iter()
            .filter(|_| uses == DEPS)
        {
            let check = row(
                uses,
                found["category"].text(),
                found["name"].text(),
                status_in(found),
                found["message"].text(),
            );
            checks.push(Row {
                remediation: found["fix"].as_str().map(str::to_owned),
                ..check
            });
        }
        worst = worst.max(checks[before..].iter().map(|row| row.status).max());
        // If no result so far is as bad as the step, the step itself becomes a result. Otherwise the
        // failure of a step that the old plugin did not have would be lost.
        let is_measurement = uses.starts_with("nccl.") && !step.checks.is_empty();
        if worst < Some(step.status.into()) && (step.status > Status::Pass || is_measurement) {
            let category = uses.split('.').next().unwrap_or(uses);
            checks.push(Row {
                remediation: step.fix.clone(),
                ..row(uses, category, &step.path, step.status, &step.message)
            });
        }
        self.add_pairs(uses, step);
    }

    /// Adds each node's results, and returns the worst of them.
    fn add_nodes(
        &mut self,
        uses: &str,
        step: &StepReport,
        findings: &[&Finding],
    ) -> Option<Verdict> {
        let outputs = &step.outputs;
        let mut of_node: HashMap<&str, Vec<&Finding>> = HashMap::new();
        for finding in findings {
            of_node
                .entry(finding.node.as_deref().unwrap_or_default())
                .or_default()
                .push(finding);
        }
        let by_node = |key: &str| -> HashMap<&str, &Value> {
            outputs[key]
                .items()
                .iter()
                .map(|facts| (facts["node"].text(), facts))
                .collect()
        };
        let (facts, inventory) = (by_node("nodes"), by_node("inventory"));
        let names = |key: &str| outputs[key].items().iter().map(Json::text);
        let good: BTreeSet<&str> = names("good").collect();
        let mut nodes: BTreeSet<&str> = ["good", "bad", "undecided", "unproven"]
            .into_iter()
            .flat_map(names)
            .collect();
        nodes.extend(of_node.keys().filter(|node| !node.is_empty()));
        self.results
            .tested
            .entry(uses.to_owned())
            .or_default()
            .extend(nodes.iter().map(|node| (*node).to_owned()));

        let mut worst = None;
        for node in nodes {
            let found = of_node.get(node).map_or(&[][..], Vec::as_slice);
            let mut rows = match layout(uses) {
                Some(_) if found.is_empty() && !good.contains(node) => unproven(uses, step),
                Some(_) => node_rows(
                    uses,
                    found,
                    facts.get(node).unwrap_or(&&Value::Null),
                    inventory.get(node).unwrap_or(&&Value::Null),
                ),
                None => row_of(
                    uses,
                    uses.split('.').next().unwrap_or(uses),
                    &step.path,
                    found,
                )
                .into_iter()
                .collect(),
            };
            for row in &mut rows {
                node.clone_into(&mut row.node);
                worst = worst.max(Some(row.status));
            }
            self.nodes
                .entry(node.to_owned())
                .or_default()
                .append(&mut rows);
        }
        worst
    }

    fn add_pairs(&mut self, uses: &str, step: &StepReport) {
        let (report, pairs) = (&mut self.results.report, step.outputs["pairs"].items());
        match uses {
            TCP | RDMA => report.job_results.extend(
                pairs
                    .iter()
                    .flat_map(|pair| jobs(uses, pair, status_in(pair).min(step.status))),
            ),
            PING if !pairs.is_empty() => {
                let is_rail_only = step.outputs["rail_only"] == true;
                let matrix = pairs
                    .iter()
                    .map(|pair| cell(pair, is_rail_only, step.status, &report.timestamp))
                    .collect();
                report.pingmesh = Some(Mesh {
                    matrix,
                    ..Mesh::default()
                });
                let counts = |failure: &&Value| !is_rail_only || failure["category"] == "rail";
                for mut failure in step.outputs["failures"]
                    .items()
                    .iter()
                    .filter(counts)
                    .cloned()
                {
                    failure["timestamp"] = json!(report.timestamp);
                    self.results.failures.push(failure);
                }
            }
            _ => {}
        }
    }

    fn finish(mut self, run: &flow_engine::Report, allow_partial: bool) -> Results {
        let status = if allow_partial {
            Status::Warn
        } else {
            Status::Unsupported
        };
        for untested in &run.coverage.untested {
            let rows = self.nodes.entry(untested.node.clone()).or_default();
            if rows.iter().all(|row| row.status < status.into()) {
                let message = format!("not tested: {}", untested.reason.replace('_', " "));
                rows.push(Row {
                    node: untested.node.clone(),
                    ..row(COVERAGE, COVERAGE, "node_tested", status, message)
                });
            }
        }
        self.results
            .tested
            .insert(COVERAGE.to_owned(), self.nodes.keys().cloned().collect());
        let report = &mut self.results.report;
        let timestamp = report.timestamp.clone();
        report.nodes = self
            .nodes
            .into_iter()
            .map(|(node, results)| NodeReport {
                node,
                results,
                timestamp: timestamp.clone(),
                ..NodeReport::default()
            })
            .collect();
        if report.rows().all(|row| row.status < run.status.into()) && run.status != Status::Pass {
            report.cluster_checks.push(row(
                COVERAGE,
                COVERAGE,
                "run",
                run.status,
                run.message.clone().unwrap_or_default(),
            ));
        }
        for row in report.rows_mut() {
            row.timestamp.clone_from(&timestamp);
        }
        report.recount();
        self.results
    }
}

/// The results of a node that is not to blame, and was not shown to be good either.
fn unproven(uses: &str, step: &StepReport) -> Vec<Row> {
    let status = step.status.clamp(Status::Pass, Status::Unsupported);
    let rows = layout(uses)
        .into_iter()
        .flat_map(|(category, names)| names.iter().map(move |(name, _)| (category, name)));
    rows.map(|(category, name)| {
        if status == Status::Pass {
            row(
                uses,
                category,
                name,
                Status::Skipped,
                "not part of this test",
            )
        } else {
            row(
                uses,
                category,
                name,
                status,
                format!("not proven: {}", step.message),
            )
        }
    })
    .collect()
}

fn node_rows(uses: &str, findings: &[&Finding], facts: &Value, inventory: &Value) -> Vec<Row> {
    let (category, names) = layout(uses).unwrap_or_default();
    let place = |finding: &Finding| {
        let check = finding.check.as_deref().unwrap_or_default();
        names
            .iter()
            .position(|(_, checks)| checks.contains(&check))
            .unwrap_or(names.len() - 1)
    };
    // If no device could be read, every result of the node gives the reason for that.
    let is_unread = facts["gpus"]
        .as_u64()
        .or(facts["rails"].as_u64())
        .unwrap_or(0)
        == 0;
    let one = |(index, (name, _)): (usize, &(&str, &[&str]))| {
        let own: Vec<&Finding> = findings
            .iter()
            .filter(|finding| is_unread || place(finding) == index)
            .copied()
            .collect();
        let (found, details) = describe(name, facts, inventory, &own);
        Row {
            details,
            ..row_of(uses, category, name, &own)
                .unwrap_or_else(|| row(uses, category, name, Status::Pass, found))
        }
    };
    names.iter().enumerate().map(one).collect()
}

/// What a result says if it passes, and its `details`.
fn describe(
    name: &str,
    facts: &Value,
    inventory: &Value,
    findings: &[&Finding],
) -> (String, Value) {
    let rails = inventory["rails"].items();
    match name {
        "gpu_driver_version" => {
            let memory = facts["memory_mib"]
                .as_u64()
                .map(|size| format!("{size} MiB"));
            let details = json!({"driver_version": facts["driver"], "gpu_product": facts["product"], "memory_total": memory, "gpu_count": facts["gpus"]});
            (
                format!(
                    "driver {} on {} x {}",
                    facts["driver"].text(),
                    facts["gpus"],
                    facts["product"].text()
                ),
                details,
            )
        }
        "gpu_ecc_status" => (
            "no uncorrected errors".to_owned(),
            json!({"errors": findings.iter().map(|finding| finding.summary.as_str()).collect::<Value>()}),
        ),
        "gpu_health" => (
            format!(
                "{} of {} GPUs are healthy",
                facts["gpus"], facts["expected_gpus"]
            ),
            Value::Null,
        ),
        "rdma_devices_detected" => {
            let devices: Value = rails.iter().map(|rail| rail["device"].clone()).collect();
            (
                format!(
                    "{} of {} fabric ports",
                    facts["rails"], facts["expected_rails"]
                ),
                json!({"rdma_devices": devices, "other_ports": facts["other_ports"]}),
            )
        }
        "rdma_nic_status" => {
            let nic = |rail: &Value| {
                let rate = rail["gbps"].as_f64().map(|gbps| gbps.to_string());
                json!({"name": format!("{}/port{}", rail["device"].text(), rail["port"]), "state": rail["state"], "rate": rate, "link_layer": link_layer(rail)})
            };
            (
                format!("{} ports are active at their rate", rails.len()),
                json!({"nics": rails.iter().map(nic).collect::<Value>()}),
            )
        }
        "gpu_nic_topology" => topology(inventory),
        _ => ("passed with its partners".to_owned(), Value::Null),
    }
}

fn link_layer(rail: &Value) -> &'static str {
    match rail["link_layer"].text() {
        "ib" => "InfiniBand",
        "roce" => "Ethernet",
        _ => "Unknown",
    }
}

fn topology(inventory: &Value) -> (String, Value) {
    let rails = inventory["rails"].items();
    let paired = || {
        rails
            .iter()
            .map(|rail| (rail, &rail["gpu"]))
            .filter(|(_, gpu)| !gpu.is_null())
    };
    let gpus: BTreeMap<Option<u64>, Value> = paired()
        .map(|(_, gpu)| {
            (
                gpu["index"].as_u64(),
                json!({"id": gpu["index"], "numa": gpu["numa"], "pci_addr": gpu["bus_id"]}),
            )
        })
        .collect();
    let pair = |(rail, gpu): (&Value, &Value)| json!({"gpu_id": gpu["index"], "gpu_numa": gpu["numa"], "nic_dev": rail["device"], "nic_numa": rail["numa"], "pcie_hops": gpu["pcie_hops"], "intrahost_bandwidth_gbps": gpu["loopback_gbps"]});
    let nic = |rail: &Value| json!({"dev": rail["device"], "numa": rail["numa"], "pci_addr": rail["bus_id"], "link_layer": link_layer(rail)});
    let strategy = inventory["pairing"]
        .text()
        .replace("loopback_bandwidth", "intra-host_bandwidth");
    let mapping: Vec<String> = paired()
        .map(|(rail, gpu)| format!("{}={}", gpu["bus_id"].text(), rail["bus_id"].text()))
        .collect();
    let details = json!({
        "gpu_nic_pcie_mapping": mapping.join(","),
        "gpu_count": gpus.len(),
        "nic_count": rails.len(),
        "is_flat": inventory["flat"],
        "pairing_strategy": strategy,
        "gpu_list": gpus.into_values().collect::<Value>(),
        "nic_list": rails.iter().map(nic).collect::<Value>(),
        "pairs": paired().map(pair).collect::<Value>(),
    });
    (
        format!("{} GPU-NIC pairs by {strategy}", mapping.len()),
        details,
    )
}

/// A pair's figures. The steps judge a pair as a whole, so all of them have its status.
fn jobs(uses: &str, pair: &Value, status: Status) -> Vec<Row> {
    let figure = |value: &Value, factor: f64, decimals: usize| {
        value
            .as_f64()
            .map(|number| format!("{:.decimals$}", number * factor))
    };
    let job = |name: &str, value: &Value, unit: &str, details: Value| Row {
        node: format!("{} → {}", pair["client"].text(), pair["server"].text()),
        job_name: name.to_owned(),
        role: "client".to_owned(),
        details,
        ..match figure(value, 1.0, if unit == "ms" { 3 } else { 1 }) {
            Some(figure) => row(uses, "", "", status, format!("{figure} {unit}")),
            None => row(
                uses,
                "",
                "",
                if status > Status::Warn {
                    status
                } else {
                    Status::Skipped
                },
                "not measured",
            ),
        }
    };
    if uses == TCP {
        let (gbps, latency) = (&pair["gbps"], &pair["latency_ms"]);
        return vec![
            job(
                "iperf3-tcp",
                gbps,
                "Gb/s",
                json!({"bandwidth_gbps": figure(gbps, 1.0, 1), "retransmits": pair["retransmits"]}),
            ),
            job(
                "tcp-latency",
                latency,
                "ms",
                json!({"latency_ms": figure(latency, 1.0, 3), "latency_us": figure(latency, 1000.0, 0)}),
            ),
        ];
    }
    let (nics, all) = (pair["nics"].items(), &pair["all_gbps"]);
    let alone = nics.iter().map(|nic| {
        let gpu = nic["gpu"]
            .as_u64()
            .map(|index| format!("gpu{index}-"))
            .unwrap_or_default();
        job(
            &format!("ib-bw-{gpu}{}", nic["device"].text().replace('_', "-")),
            &nic["gbps"],
            "Gb/s",
            json!({"bandwidth_gbps": figure(&nic["gbps"], 1.0, 1)}),
        )
    });
    let share = 1.0 / f64::from(u16::try_from(nics.len().max(1)).unwrap_or(u16::MAX));
    let details = json!({"aggregate_bandwidth_gbps": figure(all, 1.0, 1), "per_nic_avg_gbps": figure(all, share, 1), "nic_count": nics.len()});
    alone
        .chain([job("ib-write-bw-wep", all, "Gb/s", details)])
        .collect()
}

fn cell(pair: &Value, is_rail_only: bool, status: Status, timestamp: &str) -> Cell {
    let tally = |key: &str| serde_json::from_value::<Tally>(pair[key].clone()).unwrap_or_default();
    let (rail, xrail) = (
        tally("rail"),
        if is_rail_only {
            Tally::default()
        } else {
            tally("cross_rail")
        },
    );
    let all = Tally {
        passed: rail.passed + xrail.passed,
        total: rail.total + xrail.total,
    };
    Cell {
        node_a: pair["node_a"].text().to_owned(),
        node_b: pair["node_b"].text().to_owned(),
        status: if all.passed < all.total {
            status.into()
        } else {
            Verdict::Pass
        },
        timestamp: timestamp.to_owned(),
        age_s: 0,
        rail,
        xrail,
        all,
    }
}
