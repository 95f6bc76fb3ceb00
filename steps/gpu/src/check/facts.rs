//! The summary of each node in the outputs of `gpu.check`.

use flow_checks::majority;
use flow_engine::StepContext;
use schemars::JsonSchema;
use serde::Serialize;

use super::collect::{self, NodeGpus};
use super::fleet::ExpectedGpus;

/// What one node has. A value that is null could not be read.
#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct Facts {
    /// Its name.
    node: String,
    /// How many GPUs answered.
    pub(super) gpus: usize,
    /// How many it should have.
    expected_gpus: usize,
    /// The GPUs' product name.
    product: Option<String>,
    /// The memory of each, in MiB.
    memory_mib: Option<u64>,
    /// The GPU driver's version.
    driver: Option<String>,
    /// The GPUs' VBIOS version.
    firmware: Option<String>,
    /// The kernel's release.
    kernel: Option<String>,
}

impl Facts {
    pub(super) fn of(node: &NodeGpus, expected: &ExpectedGpus) -> Self {
        Self {
            node: node.answer.node.name.clone(),
            gpus: node.gpus.len(),
            expected_gpus: expected.gpus,
            product: node.product(),
            memory_mib: node.gpus.iter().filter_map(|gpu| gpu.memory_mib).min(),
            driver: node.driver.clone(),
            firmware: majority(node.gpus.iter().filter_map(|gpu| gpu.vbios.as_ref())).cloned(),
            kernel: node.answer.line(collect::KERNEL),
        }
    }

    /// Notes the node's versions in the report, for `flow diff`.
    pub(super) fn record_versions(&self, context: &StepContext) {
        for (what, value) in [
            ("driver", &self.driver),
            ("firmware", &self.firmware),
            ("kernel", &self.kernel),
        ] {
            if let Some(value) = value {
                context.ran_on(what, value, [&self.node]);
            }
        }
    }
}
