//! What `fabric.rdma` outputs.

use flow_engine::Status;
use schemars::JsonSchema;
use serde::Serialize;

use super::Perftest;
use crate::locator::Observation;
use crate::pair_test::{NodeResults, PairTestRun};

/// What was measured, and what follows for each node.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    #[serde(flatten)]
    pub(super) nodes: NodeResults,
    /// Every test, retests included.
    pub(super) pairs: Vec<PairResult>,
}

/// One test of two nodes.
#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct PairResult {
    /// The client.
    pub(super) client: String,
    /// The server.
    pub(super) server: String,
    /// The verdict on this test alone.
    pub(super) status: Status,
    /// Each of the client's NICs by itself.
    pub(super) nics: Vec<NicResult>,
    /// The sum of all NICs at once, in Gb/s. Null unless each gave a result.
    pub(super) all_gbps: Option<f64>,
}

/// One NIC by itself.
#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct NicResult {
    /// The NIC.
    pub(super) device: String,
    /// The index of the GPU whose memory it used. Null for host memory.
    pub(super) gpu: Option<usize>,
    /// Its bandwidth in Gb/s. Null if the test failed.
    pub(super) gbps: Option<f64>,
}

impl Perftest<'_> {
    pub(super) fn result(&self, run: &PairTestRun, test: &[Observation]) -> PairResult {
        let client = &run.members[test[0].path.from];
        let (alone, together) =
            test.split_at(test.partition_point(|seen| seen.path.lane < self.rails));
        let nic = |seen: &Observation| {
            let rail = client.rail(seen.path.lane)?;
            let gpu = rail.gpu.as_ref().filter(|_| self.uses_gpus());
            Some(NicResult {
                device: rail.device.clone(),
                gpu: gpu.map(|gpu| gpu.index),
                gbps: seen.value,
            })
        };
        let all = if self.rails == 1 { alone } else { together };
        PairResult {
            client: client.node.name.clone(),
            server: run.name(test[0].path.to).to_owned(),
            status: run.status_of(test),
            nics: alone.iter().filter_map(nic).collect(),
            all_gbps: all
                .iter()
                .map(|seen| seen.value)
                .sum::<Option<f64>>()
                .filter(|_| all.len() == self.rails),
        }
    }
}
