//! Reads the figures that the steps of release 0.1.0 kept in their outputs.

use std::collections::HashMap;

use flow_engine::{Better, Limits, Measurement, Plot, Report, Status, StepReport};
use indexmap::IndexMap;
use serde_json::Value;

use crate::fleet::{Node, selected_nodes};

/// What one step's figures need from the other steps of its report.
pub(crate) struct Converter<'a> {
    steps: HashMap<&'a str, &'a StepReport>,
    nodes: HashMap<String, Node>,
    /// Each NIC's GUID, by its node and name.
    guids: HashMap<(&'a str, &'a str), &'a str>,
    /// The worst finding of each step on each node and device.
    findings: HashMap<(&'a str, &'a str, Option<&'a str>), Status>,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Each NIC in the outputs of `rdma.check`, with its node and its name.
fn nics(step: &StepReport) -> impl Iterator<Item = (&str, &str, &Value)> {
    items(&step.outputs["inventory"]).iter().flat_map(|node| {
        let rails = items(&node["rails"]).iter();
        rails.filter_map(|nic| Some((node["node"].as_str()?, nic["device"].as_str()?, nic)))
    })
}

/// A figure that is better when higher, if `value` is a number.
fn figure(metric: &str, value: &Value, unit: &str) -> Option<Measurement> {
    Some(Measurement {
        better: Some(Better::Higher),
        ..Measurement::new(metric, Some(value.as_f64()?), unit)
    })
}

/// The limits in the step's first row whose name starts with `row`.
fn limits_of(step: &StepReport, row: &str) -> (Option<f64>, Option<f64>) {
    let found = step.checks.iter().find(|check| check.name.starts_with(row));
    found.map_or((None, None), |check| (check.at_least, check.at_most))
}

impl<'a> Converter<'a> {
    pub(crate) fn new(report: &'a Report) -> Self {
        let guid =
            |(node, device, nic): (_, _, &'a Value)| Some(((node, device), nic["guid"].as_str()?));
        let mut findings = HashMap::new();
        for finding in &report.findings {
            let step = finding.details.get("step").and_then(Value::as_str);
            if let Some((step, node)) = step.zip(finding.node.as_deref()) {
                let place = (step, node, finding.device.as_deref());
                let worst = findings.entry(place).or_insert(finding.status);
                *worst = finding.status.max(*worst);
            }
        }
        let nodes = selected_nodes(report).into_iter();
        Self {
            steps: report
                .steps
                .iter()
                .map(|step| (&*step.path, step))
                .collect(),
            nodes: nodes.map(|node| (node.name.clone(), node)).collect(),
            guids: report
                .steps
                .iter()
                .flat_map(nics)
                .filter_map(guid)
                .collect(),
            findings,
        }
    }

    /// The figures in the outputs of a shipped step. The caller names the step in them.
    pub(crate) fn of_outputs(&self, step: &StepReport) -> Vec<Measurement> {
        match step.uses.as_deref().unwrap_or_default() {
            "gpu.check" => counts(step, "gpu_count", "gpus").collect(),
            "rdma.check" => counts(step, "nic_count", "rails")
                .chain(port_rates(step))
                .collect(),
            "gpu.all_reduce" => self.all_reduce(step),
            "fabric.tcp" => [
                self.tcp(step, ("tcp_bandwidth", "Gb/s"), "gbps", "TCP bandwidth"),
                self.tcp(step, ("tcp_latency", "ms"), "latency_ms", "TCP latency"),
            ]
            .concat(),
            "fabric.rdma" => self.rdma(step),
            "nccl.verify" => self.nccl(step),
            _ => Vec::new(),
        }
    }

    /// The status of the finding, if any, that `step` made on this node and device.
    fn status_at(&self, step: &StepReport, node: &str, device: Option<&str>) -> Option<Status> {
        self.findings.get(&(&*step.path, node, device)).copied()
    }

    /// Judges a link's figure. The row holds no warning threshold, so a miss takes the status of
    /// the finding on that part, or else of the step.
    fn judged(&self, figure: Measurement, limits: &Limits, step: &StepReport) -> Measurement {
        let mut figure = figure.judged(limits, None);
        let node = figure.node.as_deref().unwrap_or_default();
        let found = self.status_at(step, node, figure.device.as_deref());
        figure.status = figure
            .status
            .min(found.unwrap_or(step.status).max(Status::Pass));
        figure
    }

    fn all_reduce(&self, step: &StepReport) -> Vec<Measurement> {
        let nodes = step.outputs["busbw"].as_object().into_iter().flatten();
        let of_node = |(node, value): (&String, &Value)| {
            Some(Measurement {
                status: self.status_at(step, node, None).unwrap_or(Status::Pass),
                ..figure("all_reduce_busbw", value, "GB/s")?.on_node(node)
            })
        };
        nodes.filter_map(of_node).collect()
    }

    /// A node's figure is its best with any partner, in the worse of the two directions. So a slow
    /// partner does not show on a healthy node.
    fn tcp(
        &self,
        step: &StepReport,
        (metric, unit): (&str, &str),
        field: &str,
        row: &str,
    ) -> Vec<Measurement> {
        let (at_least, at_most) = limits_of(step, row);
        let limits = Limits::between(at_least, at_most);
        let [better, worse]: [fn(f64, f64) -> f64; 2] = match limits.better {
            Some(Better::Lower) => [f64::min, f64::max],
            _ => [f64::max, f64::min],
        };
        let mut best: IndexMap<&str, [Option<f64>; 2]> = IndexMap::new();
        for pair in items(&step.outputs["pairs"]) {
            for (way, end) in ["client", "server"].into_iter().enumerate() {
                if let Some((node, value)) = pair[end].as_str().zip(pair[field].as_f64()) {
                    let so_far = &mut best.entry(node).or_default()[way];
                    *so_far = Some(so_far.map_or(value, |other| better(other, value)));
                }
            }
        }
        let of_node = |(node, ways): (&str, [Option<f64>; 2])| {
            let value = ways.into_iter().flatten().reduce(worse);
            self.judged(
                Measurement::new(metric, value, unit).on_node(node),
                &limits,
                step,
            )
        };
        best.into_iter().map(of_node).collect()
    }

    /// Each NIC's bandwidth is in the numbers behind the step's heat maps.
    fn rdma(&self, step: &StepReport) -> Vec<Measurement> {
        let mut figures = Vec::new();
        for map in &step.figures {
            let Plot::Grid { columns, rows } = &map.plot else {
                continue;
            };
            let limits = Limits {
                better: Some(Better::Higher),
                ..Limits::between(map.floor, None)
            };
            for (node, values) in rows {
                for (device, value) in columns
                    .iter()
                    .zip(values)
                    .filter(|(_, value)| value.is_some())
                {
                    let guid = self.guids.get(&(&**node, &**device)).copied();
                    let figure = Measurement::new("rdma_bandwidth", *value, &map.unit);
                    figures.push(self.judged(
                        figure.on_node(node).on_device(device, guid),
                        &limits,
                        step,
                    ));
                }
            }
        }
        figures
    }

    fn nccl(&self, step: &StepReport) -> Vec<Measurement> {
        let runs = items(&step.outputs["runs"]);
        let launchers = step
            .waits_for
            .iter()
            .filter_map(|path| self.steps.get(&**path));
        let mut launches = launchers.map(|launcher| items(&launcher.outputs["job"]["launches"]));
        let launches = launches.find(|launches| launches.len() == runs.len());
        let of_run = |(index, run): (usize, &Value)| {
            let rows = || {
                items(&run["checks"])
                    .iter()
                    .filter(|row| row["unit"] == "GB/s")
            };
            let status = |row: &Value| serde_json::from_value(row["status"].clone()).ok();
            Some(Measurement {
                group: launches.and_then(|launches| self.group_of(&launches[index])),
                at_least: rows()
                    .filter_map(|row| row["at_least"].as_f64())
                    .reduce(f64::max),
                status: rows().filter_map(status).fold(Status::Pass, Status::max),
                ..figure("nccl_busbw", &run["peak_busbw"], "GB/s")?
            })
        };
        runs.iter().enumerate().filter_map(of_run).collect()
    }

    /// The clique of a job within one NVLink domain, or else the type of its nodes.
    fn group_of(&self, launch: &Value) -> Option<String> {
        let node = self.nodes.get(launch["nodes"][0].as_str()?)?;
        let clique = node
            .clique
            .as_ref()
            .filter(|_| launch["nvlink_domains"] == 1);
        clique
            .or(node.hardware.as_ref())
            .or(node.accelerator.as_ref())
            .cloned()
    }
}

/// The number of GPUs or NICs in each node. `field` also names the number that was expected.
fn counts(step: &StepReport, metric: &str, field: &str) -> impl Iterator<Item = Measurement> {
    items(&step.outputs["nodes"])
        .iter()
        .filter_map(move |node| {
            let limits = Limits {
                better: Some(Better::Higher),
                ..Limits::between(node[format!("expected_{field}")].as_f64(), None)
            };
            let count = figure(metric, &node[field], "")?.on_node(node["node"].as_str()?);
            // A node that could not be read shows none.
            (node[field] != 0).then(|| count.judged(&limits, None))
        })
}

fn port_rates(step: &StepReport) -> impl Iterator<Item = Measurement> {
    nics(step).flat_map(|(node, device, nic)| {
        let figures = [
            // For EFA, the inventory holds the rate of the node's type, and not the port's own.
            figure("port_rate", &nic["gbps"], "Gb/s").filter(|_| nic["link_layer"] != "efa"),
            figure("loopback_bandwidth", &nic["gpu"]["loopback_gbps"], "Gb/s"),
        ];
        let placed =
            move |one: Measurement| one.on_node(node).on_device(device, nic["guid"].as_str());
        figures.into_iter().flatten().map(placed)
    })
}
