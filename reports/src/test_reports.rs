//! Made-up reports for this crate's tests.

use std::collections::BTreeSet;
use std::ops::Range;

use flow_engine::{Limits, Measurement, Report};
use serde_json::json;

/// A run that passed, in which the step `burn` measured these figures on good nodes.
pub(crate) fn report_of(mut measurements: Vec<Measurement>) -> Report {
    let nodes: BTreeSet<_> = measurements
        .iter()
        .filter_map(|one| one.node.clone())
        .collect();
    for one in &mut measurements {
        "burn".clone_into(&mut one.step);
    }
    let report = json!({
        "flow": 1, "run": "made-up", "workflow": "w", "simulated": true, "status": "pass",
        "cleanup": "clean", "leftovers": [], "started_at": "", "duration_s": 0, "tasks": 0,
        "coverage": {"expected": nodes.len(), "tested": nodes.len(), "untested": []},
        "roster": {"good": nodes, "bad": [], "unproven": []},
        "ran_on": {}, "steps": [], "findings": [], "outputs": null,
    });
    Report {
        measurements,
        ..serde_json::from_value(report).unwrap()
    }
}

/// Nodes of eight GPUs, whose `gemm` is what `value` gives for the node and the GPU. 50 passes.
pub(crate) fn fleet(nodes: Range<u32>, value: impl Fn(u32, u32) -> f64) -> Report {
    let gpus = nodes.flat_map(|node| (0..8).map(move |gpu| (node, gpu)));
    let figure = |(node, gpu)| {
        Measurement::new("gemm", Some(value(node, gpu)), "TFLOP/s")
            .on_node(format!("n-{node}"))
            .on_device(format!("gpu{gpu}"), Some(&format!("SN-{node}-{gpu}")))
            .judged(&Limits::at_least(50.0), None)
    };
    report_of(gpus.map(figure).collect())
}
