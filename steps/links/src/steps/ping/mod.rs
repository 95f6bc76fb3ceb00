//! `fabric.ping`: whether every RDMA NIC reaches the others.

mod outputs;

use std::num::{NonZeroU8, NonZeroU16, NonZeroU32};
use std::rc::Rc;

use flow_cluster::{Command, SERVER, Site, Task};
use flow_engine::{
    Duration, Files, Invalid, Outcome, Plan, PlanContext, Problem, Status, StepContext, StepType,
};
use flow_rdma::pair::{fi_pingpong, pingpong};
use flow_rdma::{Inventory, LinkLayer, Rail};

use self::outputs::{Outputs, Tallies, failed, results};
use super::{RDMA_IMAGE, action, gid_index, pair_params, task, words};
use crate::locator::{Kind, Lane, Way};
use crate::pair_test::{
    self, Measure, Member, PairTestRun, PairTool, Participants, Sample, Scripts, Summary,
    Transcript,
};
use crate::switches::{Leaves, Switches};

const PORT: u16 = 18_515;

/// The kinds.
const RAIL: usize = 0;
const CROSS_RAIL: usize = 1;

/// The most failed pings that the outputs list.
const MOST_FAILURES: usize = 2000;

const MOST_TRIES: u8 = 10;

pub(crate) struct Ping(pub(crate) Rc<Site>);

pair_params! {
    /// Pings over RDMA from every NIC, along its rail and to the next rail, and names the NIC or
    /// the switch that does not answer. It uses `ibv_rc_pingpong`, and on EFA `fi_pingpong`.
    struct Params {
        /// `${{ steps.NAME.outputs.inventory }}` of an `rdma.check` step.
        inventory: Vec<Inventory>,
        /// `${{ steps.NAME.outputs.leaves }}` of a `fabric.switches` step.
        #[serde(default)]
        switches: Leaves,
        /// Whether the fabric is built so that a NIC reaches only its own rail. Left out, the
        /// nodes' type says. If neither does and no ping across rails is answered, the step is
        /// `unsupported`.
        rail_only: Option<bool>,
        /// On RoCE, the GID index of every NIC. Left out, each uses its own RoCE v2 GID.
        gid_index: Option<u32>,
        /// How often a ping is tried before it has failed. Default: 3.
        tries: Option<NonZeroU8>,
        /// How many round trips make a ping. Default: 10.
        iterations: Option<NonZeroU32>,
        /// How long one try may take. Default: 10s.
        time_limit: Option<Duration>,
        /// The path MTU, from 256 to 4096. Give 4096 to find a switch that drops large frames.
        /// Default: 1024.
        mtu: Option<NonZeroU16>,
    }
}

struct Pinger<'a> {
    params: &'a Params,
    lanes: Vec<Lane>,
    is_efa: bool,
    host_network: bool,
    declared_rail_only: Option<bool>,
    /// Whether no ping across rails was answered, though nothing declares the fabric rail-only.
    seems_rail_only: bool,
}

impl Params {
    fn tries(&self) -> usize {
        self.tries.map_or(3, NonZeroU8::get).into()
    }

    fn campaigns<'a>(
        &'a self,
        roll: &mut Participants<'a>,
        switches: &'a Switches,
        files: &Files,
    ) -> Vec<(PairTestRun<'a>, Pinger<'a>)> {
        let measure = |name, fix| Measure {
            name,
            unit: "µs",
            limits: None,
            kind: Kind {
                symmetric: true,
                lower_is_better: true,
                outlier: None,
            },
            fix,
        };
        let measures = vec![
            measure(
                "ping along the rail",
                "check its address, GID index and MTU; then reseat or swap its cable, and replace the NIC if the fault stays with it",
            ),
            measure(
                "ping across rails",
                "check the routes or the partition keys that lead from this NIC to the other rails",
            ),
        ];
        let campaign = |members: Vec<Member<'a>>| {
            let rails = members[0].nics.len();
            let described = members[0]
                .node
                .hardware
                .as_ref()
                .and_then(|name| flow_hardware::find(files, name).ok());
            let declared_rail_only = self
                .rail_only
                .or(described.and_then(|hardware| hardware.nics.rail_only));
            let rail_only = declared_rail_only == Some(true);
            let along = (0..rails).map(|rail| Lane {
                kind: RAIL,
                from: rail,
                to: rail,
            });
            let across = (0..rails)
                .filter(|_| rails > 1 && !rail_only)
                .map(|rail| Lane {
                    kind: CROSS_RAIL,
                    from: rail,
                    to: (rail + 1) % rails,
                });
            let lanes: Vec<Lane> = along.chain(across).collect();
            let host_network = super::needs_host_network(&members);
            let is_efa = members
                .iter()
                .flat_map(Member::rails)
                .any(|rail| rail.link_layer == LinkLayer::Efa);
            let campaign = PairTestRun::new(
                members,
                measures.clone(),
                lanes.clone(),
                self.arrangement().pattern(),
                switches,
            );
            (
                campaign,
                Pinger {
                    params: self,
                    lanes,
                    is_efa,
                    host_network,
                    declared_rail_only,
                    seems_rail_only: false,
                },
            )
        };
        roll.by_nic(&self.inventory, switches, |_| None)
            .into_iter()
            .map(campaign)
            .collect()
    }
}

impl Pinger<'_> {
    fn name(lane: usize, attempt: usize) -> String {
        format!("ping{lane}-{}", attempt + 1)
    }

    fn argv(&self, rail: &Rail, port: &str, is_client: bool) -> Vec<String> {
        let iterations = self
            .params
            .iterations
            .map_or(10, NonZeroU32::get)
            .to_string();
        let mut argv;
        if self.is_efa {
            let (domain, port_flag) = (
                format!("{}-rdm", rail.device),
                if is_client { "-P" } else { "-B" },
            );
            argv = words([
                "fi_pingpong",
                "-p",
                "efa",
                "-e",
                "rdm",
                "-d",
                &domain,
                "-I",
                &iterations,
                "-S",
                "4096",
                "-c",
                port_flag,
                port,
            ]);
        } else {
            argv = words([
                "ibv_rc_pingpong",
                "-d",
                &rail.device,
                "-i",
                &rail.port.to_string(),
                "-n",
                &iterations,
                "-c",
                "-p",
                port,
            ]);
            argv.extend(
                gid_index(rail, self.params.gid_index)
                    .into_iter()
                    .flat_map(|index| ["-g".to_owned(), index]),
            );
            argv.extend(
                self.params
                    .mtu
                    .into_iter()
                    .flat_map(|mtu| ["-m".to_owned(), mtu.to_string()]),
            );
        }
        argv.extend(is_client.then(|| SERVER.to_owned()));
        argv
    }
}

impl PairTool for Pinger<'_> {
    fn task(&self) -> Task {
        let image = if self.is_efa { "nccl-efa" } else { RDMA_IMAGE };
        Task {
            rdma: true,
            host_network: self.host_network,
            ..task("ping", self.params.image.as_ref(), image)
        }
    }

    /// A server takes one connection, and may hang after it, so each try has its own.
    fn scripts(&self, client: &Member, server: &Member, lanes: &[usize]) -> Scripts {
        let (tries, limit) = (
            self.params.tries(),
            self.params.time_limit.unwrap_or(Duration::from_secs(10)).0,
        );
        let mut scripts = Scripts::default();
        for attempt in 0..tries {
            for (position, lane) in lanes.iter().enumerate() {
                let Lane { from, to, .. } = self.lanes[*lane];
                let (Some(from), Some(to)) = (client.rail(from), server.rail(to)) else {
                    continue;
                };
                let (name, port) = (
                    Self::name(*lane, attempt),
                    self.params.port(PORT, lane * tries + attempt),
                );
                let mut call = Command::new(&name, self.argv(from, &port, true)).within(limit);
                call = match attempt.checked_sub(1) {
                    None => call.retry_on(["Couldn't connect to", "Connection refused"]),
                    Some(before) => call.unless(Self::name(*lane, before)),
                };
                scripts.add(
                    &name,
                    self.argv(to, &port, false),
                    if position == 0 {
                        call
                    } else {
                        call.with_previous()
                    },
                );
            }
        }
        scripts
    }

    fn read(
        &self,
        transcript: &Transcript,
        lanes: &[usize],
    ) -> Result<Vec<Sample>, (Way, Problem)> {
        let parse = |text: &str| {
            if self.is_efa {
                let run = fi_pingpong::parse(text);
                (run.usec_per_xfer, run.trouble)
            } else {
                let run = pingpong::parse(text);
                (run.iters.and(run.usec_per_iter), run.trouble)
            }
        };
        let sample = |lane: &usize| {
            let made =
                |attempt: &usize| transcript.client.of(&Self::name(*lane, *attempt)).is_some();
            let last = (0..self.params.tries()).rfind(made).unwrap_or(0);
            let judge = |value: Option<f64>| value.map_or(Status::Fail, |_| Status::Pass);
            let mut sample = transcript.sample(&Self::name(*lane, last), *lane, parse, judge)?;
            sample.note.count = Some(last as u64 + 1);
            Ok(sample)
        };
        lanes.iter().map(sample).collect()
    }

    /// Rails that work and never meet may be built so, or be cut off from their spine. No retest
    /// could tell which.
    fn review(&mut self, campaign: &mut PairTestRun) {
        let Tallies { rail, cross_rail } = Tallies::of(campaign, campaign.survey.observations());
        if self.declared_rail_only.is_none()
            && 2 * rail.passed > rail.total
            && cross_rail.passed == 0
            && cross_rail.total > 0
        {
            self.seems_rail_only = true;
            campaign.survey.abandon(CROSS_RAIL);
        }
    }
}

fn rails_never_meet() -> Problem {
    let problem = Problem::unsupported(
        "rail_only_assumed",
        "the rails work, but no ping across rails is answered, and nothing says that the fabric is rail-only",
    );
    problem.with_fix(
        "set `rail_only` to true if it is built so; if its rails should meet, check the spine and the routes between them",
    )
}

impl StepType for Ping {
    const NAME: &'static str = "fabric.ping";
    const VALIDATES_EARLY: bool = true;
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        params.validate_shared()?;
        if params.tries() > MOST_TRIES.into() {
            return Err(Invalid::new(
                "tries",
                format!("`tries` must be at most {MOST_TRIES}"),
            ));
        }
        if params
            .mtu
            .is_some_and(|mtu| !mtu.is_power_of_two() || !(256..=4096).contains(&mtu.get()))
        {
            return Err(Invalid::new(
                "mtu",
                "`mtu` must be 256, 512, 1024, 2048 or 4096",
            ));
        }
        super::validate_seconds("time_limit", params.time_limit)
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let (mut roll, switches) = (params.roll()?, Switches::new(&params.switches));
        let action = action(
            "ping from every RDMA NIC",
            &roll,
            params.arrangement().pattern(),
        );
        pair_test::plan(
            &self.0,
            &mut params.campaigns(&mut roll, &switches, context.files()),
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
                        ..Outputs::default()
                    },
                    problem,
                ));
            }
        };
        let switches = Switches::new(&params.switches);
        let mut campaigns = params.campaigns(&mut roll, &switches, context.files());
        pair_test::run_all(&self.0, &mut campaigns, context).await;
        let mut summary = Summary::of(&roll, campaigns.iter().map(|(campaign, _)| campaign));

        let (mut tallies, mut statuses) = (Tallies::default(), [Status::Pass; 2]);
        let (mut pairs, mut failures) = (Vec::new(), Vec::new());
        for ((campaign, _), verdict) in campaigns.iter().zip(&summary.verdicts) {
            tallies.add(campaign, campaign.survey.observations());
            pairs.extend(results(campaign));
            failures.extend(failed(campaign));
            for (kind, status) in statuses.iter_mut().enumerate() {
                *status = campaign
                    .worst(verdict, kind)
                    .map_or(*status, |(worst, _)| worst.max(*status));
            }
        }
        failures.truncate(MOST_FAILURES);
        let is_declared = |(_, pinger): &(_, Pinger)| pinger.declared_rail_only == Some(true);
        let rail_only = campaigns.iter().any(is_declared);
        let judges_across = !rail_only || !campaigns.iter().all(is_declared);
        for (campaign, _) in campaigns
            .iter()
            .filter(|(_, pinger)| pinger.seems_rail_only)
        {
            let problem = rails_never_meet();
            statuses[CROSS_RAIL] = statuses[CROSS_RAIL].max(problem.status);
            let nodes = campaign.members.iter().map(|member| member.node);
            summary.leave_untested(nodes, &problem.reason);
            summary.problems.push(problem);
        }
        summary.checks.extend([
            tallies
                .rail
                .check("pings along a rail", Some(statuses[RAIL])),
            (tallies.cross_rail).check(
                "pings across rails",
                judges_across.then_some(statuses[CROSS_RAIL]),
            ),
        ]);
        Ok(
            summary.conclude(&roll, "unreachable", context, |sorted| Outputs {
                sorted,
                tallies,
                rail_only,
                pairs,
                failures,
            }),
        )
    }
}
