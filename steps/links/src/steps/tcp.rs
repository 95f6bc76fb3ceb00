//! `fabric.tcp`: TCP bandwidth and latency between nodes.

use std::num::NonZeroU8;
use std::rc::Rc;

use flow_cluster::{Command, SERVER, Site, Task};
use flow_engine::{
    Duration, Files, Invalid, Outcome, Plan, PlanContext, Problem, Status, StepContext, StepType,
};
use flow_rdma::pair::iperf3;
use schemars::JsonSchema;
use serde::Serialize;

use super::{action, pair_params, task, words};
use crate::limits::Limits;
use crate::locator::{Kind, Lane, Way};
use crate::pair_test::{
    self, Measure, Member, NodeVerdicts, PairTestRun, PairTool, Participants, Sample, Scripts,
    Summary, Transcript,
};
use crate::switches::{Leaves, Switches};

const PORT: u16 = 5201;

/// The lanes, which are also the kinds. Latency comes first, while no queue has been filled.
const LATENCY: usize = 0;
const BANDWIDTH: usize = 1;
const NAMES: [&str; 2] = ["latency", "bandwidth"];

/// How long a client may take beyond its test.
const SLACK: std::time::Duration = std::time::Duration::from_secs(20);

pub(crate) struct Tcp(pub(crate) Rc<Site>);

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
        /// The `leaves` of a `fabric.switches` step that describes the network under TCP.
        #[serde(default)]
        switches: Leaves,
    }
}

/// What was measured, and what follows for each node.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    #[serde(flatten)]
    sorted: NodeVerdicts,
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

struct Iperf<'a>(&'a Params);

impl Params {
    fn limits(&self, lane: usize) -> Limits {
        if lane == LATENCY {
            Limits::at_most(0.5, 1.0).replaced(self.pass_ms, self.warn_ms)
        } else {
            Limits::at_least(5.0, 1.0).replaced(self.pass_gbps, self.warn_gbps)
        }
    }

    fn campaigns<'a>(
        &'a self,
        roll: &mut Participants<'a>,
        switches: &'a Switches,
    ) -> Vec<(PairTestRun<'a>, Iperf<'a>)> {
        let fix = "check the port's speed, errors and MTU with `ethtool` and `ip -s link`, its cable, any traffic shaping, and the node's load";
        let measure = |lane, name, unit, kind| Measure {
            name,
            unit,
            limits: Some(self.limits(lane)),
            kind,
            fix,
        };
        let measures = vec![
            measure(
                LATENCY,
                "TCP latency",
                "ms",
                Kind {
                    symmetric: true,
                    lower_is_better: true,
                    outlier: None,
                },
            ),
            measure(
                BANDWIDTH,
                "TCP bandwidth",
                "Gb/s",
                Kind {
                    outlier: Some(self.outlier.unwrap_or(0.4)),
                    ..Kind::default()
                },
            ),
        ];
        let lanes = [LATENCY, BANDWIDTH].map(|kind| Lane {
            kind,
            from: 0,
            to: 0,
        });
        // TCP joins any two nodes, so one that is alone of its type joins the first group.
        let company = |hardware| {
            roll.nodes
                .iter()
                .filter(|node| node.hardware == hardware)
                .take(2)
                .count()
                > 1
        };
        let mut types: Vec<_> = roll
            .nodes
            .iter()
            .map(|node| node.hardware.clone())
            .collect();
        types.sort();
        types.dedup();
        types.retain(|hardware| company(hardware.clone()));
        let groups = roll.by_node(switches, |node| {
            types
                .iter()
                .position(|hardware| *hardware == node.hardware)
                .unwrap_or(0)
        });
        let campaign = |members| {
            PairTestRun::new(
                members,
                measures.clone(),
                lanes.to_vec(),
                self.arrangement().pattern(),
                switches,
            )
        };
        groups
            .into_iter()
            .map(|members| (campaign(members), Iperf(self)))
            .collect()
    }
}

impl PairTool for Iperf<'_> {
    fn task(&self) -> Task {
        Task {
            host_network: self.0.host_network,
            ..task("tcp", self.0.image.as_ref(), "iperf3")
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
    ) -> Result<Vec<Sample>, (Way, Problem)> {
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
            let mut sample = transcript.sample(NAMES[*lane], *lane, parse, |value| {
                self.0.limits(*lane).judge(value)
            })?;
            sample.note.count = retransmits.get();
            Ok(sample)
        };
        lanes.iter().map(sample).collect()
    }
}

impl StepType for Tcp {
    const NAME: &'static str = "fabric.tcp";
    const VALIDATES_EARLY: bool = true;
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        params.validate_shared()?;
        params
            .limits(BANDWIDTH)
            .validate("pass_gbps", "warn_gbps")?;
        params.limits(LATENCY).validate("pass_ms", "warn_ms")?;
        super::validate_share("outlier", params.outlier)?;
        super::validate_seconds("duration", params.duration)
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let (mut roll, switches) = (params.roll()?, Switches::new(&params.switches));
        let action = action(
            "measure TCP latency and bandwidth",
            &roll,
            params.arrangement().pattern(),
        );
        pair_test::plan(
            &self.0,
            &mut params.campaigns(&mut roll, &switches),
            action,
            context,
        )
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let mut roll = match params.roll() {
            Ok(roll) => roll,
            Err(problem) => {
                let sorted = params.untested();
                return Ok(Outcome::problem(
                    Outputs {
                        sorted,
                        pairs: Vec::new(),
                    },
                    problem,
                ));
            }
        };
        let switches = Switches::new(&params.switches);
        let mut campaigns = params.campaigns(&mut roll, &switches);
        pair_test::run_all(&self.0, &mut campaigns, context).await;
        let campaigns = || campaigns.iter().map(|(campaign, _)| campaign);
        let mut summary = Summary::of(&roll, campaigns());
        summary.add_limit_checks(campaigns());
        let pairs = campaigns().flat_map(results).collect();
        Ok(
            summary.conclude(&roll, "bad_link", context, |sorted| Outputs {
                sorted,
                pairs,
            }),
        )
    }
}

fn results<'a>(campaign: &'a PairTestRun) -> impl Iterator<Item = PairResult> + 'a {
    campaign.tests().map(|(test, notes)| {
        let on = |lane| test.iter().position(|seen| seen.path.lane == lane);
        PairResult {
            client: campaign.name(test[0].path.from).to_owned(),
            server: campaign.name(test[0].path.to).to_owned(),
            status: test
                .iter()
                .map(|seen| seen.status)
                .fold(Status::Pass, Status::max),
            gbps: on(BANDWIDTH).and_then(|at| test[at].value),
            retransmits: on(BANDWIDTH).and_then(|at| notes[at].count),
            latency_ms: on(LATENCY).and_then(|at| test[at].value),
        }
    })
}
