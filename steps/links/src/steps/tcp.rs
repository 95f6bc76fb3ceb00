//! `fabric.tcp`: TCP bandwidth and latency between nodes.

use std::num::NonZeroU8;

use flow_cluster::{Command, ImageChoice, SERVER, Task};
use flow_engine::{Duration, Invalid, Problem, Status};
use flow_rdma::pair::iperf3;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::thresholds::Thresholds;
use super::{pair_params, task, words};
use crate::locator::{Direction, Kind, Lane};
use crate::pair_test::{
    Group, Member, Metric, NodeResults, PairTest, PairTestRun, PairTool, Participants, Sample,
    Scripts, Setting, SharedParams, Transcript,
};
use crate::switches::Leaves;

/// A key of `images.yaml`.
const IMAGE: &str = "iperf3";

const PORT: u16 = 5201;

/// The lanes, which are also the kinds. Latency comes first, while no queue has been filled.
const LATENCY: usize = 0;
const BANDWIDTH: usize = 1;
const NAMES: [&str; 2] = ["latency", "bandwidth"];

/// How long a client may take beyond its test.
const SLACK: std::time::Duration = std::time::Duration::from_secs(20);

pair_params! {
    /// Measures TCP bandwidth and latency between nodes with iperf3, and names the node whose
    /// network port is at fault. Latency is the kernel's mean round trip for paced 64-byte writes.
    struct Params {
        /// The lowest bandwidth that passes, in Gb/s. Default: 5.
        pass_gbps: Option<f64>,
        /// The lowest bandwidth that only warns, in Gb/s. Default: 1, or `pass_gbps` if that is given.
        warn_gbps: Option<f64>,
        /// The longest round trip that passes, in ms. Default: 0.5.
        pass_ms: Option<f64>,
        /// The longest round trip that only warns, in ms. Default: 1, or `pass_ms` if that is given.
        warn_ms: Option<f64>,
        /// The share by which a bandwidth must miss the fleet's median to be an outlier, which
        /// warns. 1 finds none. Default: 0.4, since one stream's rate varies with its CPU core.
        outlier: Option<f64>,
        /// How many streams run at once. Default: 1.
        streams: Option<NonZeroU8>,
        /// How long each bandwidth test lasts, in whole seconds. Default: 5s.
        duration: Option<Duration>,
        /// On Kubernetes, tests the nodes' own network in place of the pods'.
        #[serde(default)]
        host_network: bool,
        /// The `leaves` of a `fabric.switches` step that describes the network that TCP uses.
        /// Default: none, since that is seldom the RDMA fabric.
        #[serde(default)]
        switches: Leaves,
    }
}

/// What was measured, and what follows for each node.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    #[serde(flatten)]
    nodes: NodeResults,
    /// Every test, retests included.
    pairs: Vec<PairResult>,
}

/// One test of two nodes.
#[derive(Debug, Serialize, JsonSchema)]
struct PairResult {
    /// The node that sent.
    client: String,
    /// The node that received.
    server: String,
    /// The verdict on this test alone.
    status: Status,
    /// What arrived, in Gb/s.
    gbps: Option<f64>,
    /// How many segments were sent again.
    retransmits: Option<u64>,
    /// The mean round trip in ms.
    latency_ms: Option<f64>,
}

pub(crate) struct Iperf<'a>(&'a Params);

impl Params {
    fn latency(&self) -> Thresholds {
        Thresholds::new(0.5, 1.0).replaced(self.pass_ms, self.warn_ms)
    }

    fn bandwidth(&self) -> Thresholds {
        Thresholds::new(5.0, 1.0).replaced(self.pass_gbps, self.warn_gbps)
    }

    fn metrics(&self) -> Vec<Metric> {
        let fix = "check the port's speed, errors and MTU with `ethtool` and `ip -s link`, its cable, any traffic shaping, and the node's load";
        let latency = Metric {
            id: Some("tcp_latency"),
            name: "TCP latency",
            unit: "ms",
            kind: Kind {
                symmetric: true,
                limits: self.latency().ceiling(),
            },
            fix,
        };
        let bandwidth = Metric {
            id: Some("tcp_bandwidth"),
            name: "TCP bandwidth",
            unit: "Gb/s",
            kind: Kind {
                symmetric: false,
                limits: self.bandwidth().floor(Some(self.outlier.unwrap_or(0.4))),
            },
            fix,
        };
        vec![latency, bandwidth]
    }
}

impl PairTool for Iperf<'_> {
    fn task(&self) -> Task {
        Task {
            host_network: self.0.host_network,
            ..task("tcp", self.0.image.as_ref(), IMAGE)
        }
    }

    fn scripts(&self, _: &Member, _: &Member, lanes: &[usize]) -> Scripts {
        let duration = self.0.duration.unwrap_or(Duration::from_secs(5)).0;
        let (seconds, streams) = (
            duration.as_secs().to_string(),
            self.0.streams.map_or(1, NonZeroU8::get).to_string(),
        );
        let mut scripts = Scripts::default();
        for lane in lanes {
            let port = self.0.port(PORT, *lane);
            let mut client = words([
                "iperf3",
                "-c",
                SERVER,
                "-p",
                &port,
                "-J",
                "--connect-timeout",
                "5000",
            ]);
            client.extend(match *lane {
                // 100 writes a second, each sent at once and acknowledged before the next.
                LATENCY => words(["-t", "2", "-l", "64", "-b", "51200", "-N"]),
                _ => words(["-t", &seconds, "-O", "1", "-P", &streams]),
            });
            let client = Command::new(NAMES[*lane], client)
                .within(duration + SLACK)
                .retry_on(["Connection refused"]);
            scripts.add(
                NAMES[*lane],
                words(["iperf3", "-s", "-1", "-p", &port]),
                client,
            );
        }
        scripts
    }

    fn read(
        &self,
        transcript: &Transcript,
        lanes: &[usize],
    ) -> Result<Vec<Sample>, (Direction, Problem)> {
        let sample = |lane: &usize| {
            let retransmits = std::cell::Cell::new(None);
            let parse = |text: &str| {
                let run = iperf3::parse(text);
                retransmits.set(retransmits.get().or(run.retransmits));
                let trouble = run.trouble();
                (
                    if *lane == LATENCY {
                        run.rtt_ms
                    } else {
                        run.gbps
                    }
                    .filter(|_| trouble.is_none()),
                    trouble,
                )
            };
            let mut sample = transcript.sample(NAMES[*lane], *lane, parse)?;
            sample.details.count = retransmits.get();
            Ok(sample)
        };
        lanes.iter().map(sample).collect()
    }
}

impl PairTest for Params {
    const NAME: &'static str = "fabric.tcp";
    const WITHOUT_DEFAULT: &'static [&'static str] = &["switches"];
    const ACTION: &'static str = "measure TCP latency and bandwidth";
    const FAULT_REASON: &'static str = "bad_link";
    type Tool<'a> = Iperf<'a>;
    type Outputs = Outputs;

    fn images() -> Vec<ImageChoice> {
        vec![ImageChoice::new(IMAGE)]
    }

    fn shared(&self) -> SharedParams<'_> {
        self.shared_params()
    }

    fn validate(&self) -> Result<(), Invalid> {
        self.bandwidth().validate_floor("pass_gbps", "warn_gbps")?;
        self.latency().validate_ceiling("pass_ms", "warn_ms")?;
        super::validate_share("outlier", self.outlier)?;
        super::validate_seconds("duration", self.duration)
    }

    fn groups<'a>(
        &'a self,
        participants: &mut Participants<'a>,
        setting: &Setting<'a>,
    ) -> Vec<Group<'a, Iperf<'a>>> {
        let mut nodes_by_type: IndexMap<&Option<String>, usize> = IndexMap::new();
        for node in &participants.nodes {
            *nodes_by_type.entry(&node.hardware).or_default() += 1;
        }
        // TCP joins any two nodes, so the only node of its type joins the first group.
        nodes_by_type.retain(|_, nodes| *nodes > 1);
        nodes_by_type.sort_keys();
        let groups = participants.by_node(setting.switches, |node| {
            nodes_by_type.get_index_of(&&node.hardware).unwrap_or(0)
        });
        let lanes = [LATENCY, BANDWIDTH].map(|kind| Lane {
            kind,
            from: 0,
            to: 0,
        });
        let pattern = self.arrangement().pattern();
        let group = |members| Group {
            run: PairTestRun::new(
                members,
                self.metrics(),
                lanes.into(),
                pattern,
                setting.switches,
            ),
            tool: Iperf(self),
        };
        groups.into_iter().map(group).collect()
    }

    fn outputs(nodes: NodeResults, groups: &[Group<'_, Iperf<'_>>]) -> Outputs {
        let pairs = groups.iter().flat_map(|group| results(&group.run));
        Outputs {
            nodes,
            pairs: pairs.collect(),
        }
    }
}

fn results<'a>(run: &'a PairTestRun) -> impl Iterator<Item = PairResult> + 'a {
    run.tests().map(|(test, details)| {
        let on = |lane| test.iter().position(|seen| seen.path.lane == lane);
        PairResult {
            client: run.name(test[0].path.from).to_owned(),
            server: run.name(test[0].path.to).to_owned(),
            status: run.status_of(test),
            gbps: on(BANDWIDTH).and_then(|at| test[at].value),
            retransmits: on(BANDWIDTH).and_then(|at| details[at].count),
            latency_ms: on(LATENCY).and_then(|at| test[at].value),
        }
    })
}
