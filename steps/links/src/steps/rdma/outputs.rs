//! What `fabric.rdma` outputs, and its picture.

use flow_engine::{Figure, Plot, Status};
use schemars::JsonSchema;
use serde::Serialize;

use super::{ALONE, GpuDirect, Perftest};
use crate::locator::Observation;
use crate::pair_test::{NodeVerdicts, PairTestRun};

/// What was measured, and what follows for each node.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    #[serde(flatten)]
    pub(super) sorted: NodeVerdicts,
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
    /// The index of the GPU whose memory it used.
    pub(super) gpu: Option<usize>,
    /// Its bandwidth in Gb/s. Null if the test failed.
    pub(super) gbps: Option<f64>,
}

impl Perftest<'_> {
    pub(super) fn result(&self, campaign: &PairTestRun, test: &[Observation]) -> PairResult {
        let client = &campaign.members[test[0].path.from];
        let (alone, together) =
            test.split_at(test.partition_point(|seen| seen.path.lane < self.rails));
        let nic = |seen: &Observation| {
            let rail = client.rail(seen.path.lane)?;
            let gpu = rail
                .gpu
                .as_ref()
                .filter(|_| self.params.gpudirect != GpuDirect::Off);
            Some(NicResult {
                device: rail.device.clone(),
                gpu: gpu.map(|gpu| gpu.index),
                gbps: seen.value,
            })
        };
        let all = if self.rails == 1 { alone } else { together };
        PairResult {
            client: client.node.name.clone(),
            server: campaign.name(test[0].path.to).to_owned(),
            status: test
                .iter()
                .map(|seen| seen.status)
                .fold(Status::Pass, Status::max),
            nics: alone.iter().filter_map(nic).collect(),
            all_gbps: all
                .iter()
                .map(|seen| seen.value)
                .sum::<Option<f64>>()
                .filter(|_| all.len() == self.rails),
        }
    }

    /// Each NIC's best result in its worse direction, so that a bad partner does not show on it.
    pub(super) fn figure(&self, campaign: &PairTestRun) -> Figure {
        let mut best = vec![vec![[None::<f64>; 2]; self.rails]; campaign.members.len()];
        for (seen, _) in campaign
            .results()
            .filter(|(seen, _)| seen.path.lane < self.rails)
        {
            for (way, node) in [seen.path.from, seen.path.to].into_iter().enumerate() {
                let cell = &mut best[node][seen.path.lane][way];
                *cell = Some(cell.unwrap_or(0.0).max(seen.value.unwrap_or(0.0)));
            }
        }
        let column = |rail| {
            campaign
                .members
                .iter()
                .find_map(|member| member.device(rail))
                .unwrap_or_default()
                .to_owned()
        };
        let worse = |ways: [Option<f64>; 2]| ways.into_iter().flatten().reduce(f64::min);
        let row = |(node, nics): (usize, Vec<_>)| {
            (
                campaign.name(node).to_owned(),
                nics.into_iter().map(worse).collect(),
            )
        };
        Figure {
            title: "RDMA bandwidth of each NIC".to_owned(),
            unit: "Gb/s".to_owned(),
            floor: Some(self.limits[ALONE].pass),
            ceiling: None,
            plot: Plot::Grid {
                columns: (0..self.rails).map(column).collect(),
                rows: best.into_iter().enumerate().map(row).collect(),
            },
        }
    }
}
