//! The playbook that runs one check alone, and the rehearsals with which `flow test` tries it.

use flow_engine::{Better, Files, Status};
use flow_hardware::Hardware;
use serde_json::{Map, Value, json};

use super::definition::CheckFolder;
use super::file::{Metric, Param, ParamKind, Per};

/// The type of node that a check is rehearsed on, if it has the figures that the check needs.
const USUAL_TYPE: &str = "hgx-h100-ib";

/// The factor of the planted fault: the strongest that a rehearsal takes.
const FACTOR: f64 = 0.001;

impl CheckFolder {
    /// A workflow that chooses nodes and runs this check on them. The parameters are its inputs.
    pub fn playbook(&self) -> String {
        let own = |(name, param): (&String, &Param)| (name.clone(), input(param));
        let mut inputs: Map<String, Value> = self.file.params.iter().map(own).collect();
        inputs.insert(
            "thresholds".to_owned(),
            json!({
                "type": "map", "threshold": true, "default": {},
                "description": "Thresholds by metric, such as {NAME: {at_least: 2}}",
            }),
        );
        inputs.insert(
            "time_limit".to_owned(),
            json!({
                "type": "string", "default": self.file.time_limit(),
                "description": "How long the script may take on a node",
            }),
        );
        let passed_on = |name: &String| (name.clone(), json!(format!("${{{{ inputs.{name} }}}}")));
        let with: Map<String, Value> = inputs.keys().map(passed_on).collect();
        inputs.insert(
            "hardware".to_owned(),
            json!({
                "type": "string", "default": "",
                "description": "The nodes' type, if the cluster does not tell",
            }),
        );

        let mut steps = json!({
            "nodes": {"uses": "cluster.nodes", "with": {"hardware": "${{ inputs.hardware }}"}},
        });
        let mut step = json!({"needs": "nodes", "uses": self.name(), "with": with});
        // Only this step can tell the NICs for GPU traffic from those for storage and management.
        if self.measures(Per::Nic) {
            steps["nics"] = json!({"needs": "nodes", "uses": "rdma.check"});
            step["after"] = json!("nics");
        }
        let name = Some(self.short_name()).filter(|name| !["nodes", "nics"].contains(name));
        steps[name.unwrap_or("check")] = step;
        let workflow = json!({
            "flow": 1,
            "name": self.name(),
            "description": self.file.description,
            "inputs": inputs,
            "steps": steps,
            "outputs": "${{ roster.lists }}",
        });
        format!("{workflow:#}\n")
    }

    /// A test file for [`Self::playbook`]: a healthy cluster must pass, and a part on which a metric
    /// is degraded must be named. An `Err` says why the check cannot be rehearsed.
    pub fn rehearsal_tests(&self, files: &Files) -> Result<String, String> {
        let mut types = flow_hardware::all(files);
        types.sort_by_key(|hardware| hardware.name != USUAL_TYPE);
        let lacks = |hardware: &Hardware| {
            let mut metrics = self.file.metrics.values();
            let figure = metrics.find_map(|metric| {
                let thresholds = metric.thresholds();
                let figure = thresholds.missing_figure(Some(hardware))?;
                Some(format!("no hardware type has the figure `{figure}`"))
            });
            figure.or(self.healthy_lines(Some(hardware)).err().map(|(why, _)| why))
        };
        let Some(hardware) = types.iter().find(|hardware| lacks(hardware).is_none()) else {
            return Err(types.first().and_then(lacks).unwrap_or_default());
        };
        let scenario = |status: Status| {
            json!({
                "cluster": {"nodes": [{"name": "node", "count": 3, "type": hardware.name}]},
                "inputs": self.stand_in_params(),
                "status": status,
            })
        };
        let can_fail = (self.file.metrics.values()).any(|metric| metric.thresholds().can_fail());
        let healthy = scenario(if can_fail { Status::Pass } else { Status::Warn });
        let mut scenarios = json!({"healthy": healthy});
        for (name, metric) in &self.file.metrics {
            if !fails_when_degraded(metric, hardware) {
                continue;
            }
            let mut place = json!({"node": "node-1"});
            match metric.per {
                Per::Node => {}
                Per::Gpu => place["device"] = json!("gpu0"),
                Per::Nic => place["device"] = json!(hardware.nics.names().next()),
            }
            let mut degraded = scenario(Status::Fail);
            degraded["findings"] = json!([place]);
            (place["kind"], place["metric"]) = (json!("degraded"), json!(name));
            place["factor"] = json!(FACTOR);
            degraded["faults"] = json!([place]);
            scenarios[format!("degraded {name}")] = degraded;
        }
        Ok(format!(
            "{:#}\n",
            json!({"test": 1, "scenarios": scenarios})
        ))
    }

    /// Any valid value for each required parameter, for tests in which the script does not run.
    pub(super) fn stand_in_params(&self) -> Map<String, Value> {
        let value = |param: &Param| match (param.kind, param.options.iter().flatten().next()) {
            (ParamKind::List, _) => json!([]),
            (_, Some(option)) => option.clone(),
            (ParamKind::String | ParamKind::Duration, None) => json!("1s"),
            (ParamKind::Number | ParamKind::Integer, None) => json!(1),
            (ParamKind::Boolean, None) => json!(true),
        };
        let required = (self.file.params.iter()).filter(|(_, param)| param.default.is_none());
        required
            .map(|(name, param)| (name.clone(), value(param)))
            .collect()
    }
}

fn input(param: &Param) -> Value {
    let kind = match param.kind {
        ParamKind::String | ParamKind::Duration => "string",
        ParamKind::Number => "number",
        ParamKind::Integer => "integer",
        ParamKind::Boolean => "boolean",
        ParamKind::List => "list",
    };
    let mut input = json!({"type": kind, "description": param.description});
    if let Some(default) = &param.default {
        input["default"] = default.clone();
    }
    if let Some(options) = &param.options {
        input["options"] = json!(options);
    }
    input
}

/// Whether a threshold is near enough to the healthy value for the planted fault to cross it.
fn fails_when_degraded(metric: &Metric, hardware: &Hardware) -> bool {
    let limits = metric.thresholds().limits(metric, Some(hardware));
    let healthy = metric
        .healthy
        .as_ref()
        .and_then(|amount| amount.on(Some(hardware)));
    // Only half as far as the fault goes, which leaves room for scatter and rounding.
    let degraded = healthy.map(|healthy| match limits.better {
        Some(Better::Lower) if healthy == 0.0 => 0.5 / FACTOR,
        Some(Better::Lower) if healthy > 0.0 => healthy * 0.5 / FACTOR,
        Some(Better::Lower) => healthy * 2.0 * FACTOR,
        _ if healthy < 0.0 => healthy * 0.5 / FACTOR,
        _ => healthy * 2.0 * FACTOR,
    });
    limits.judge(degraded, healthy).status == Status::Fail
}
