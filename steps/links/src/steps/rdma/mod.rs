//! `fabric.rdma`: the RDMA bandwidth of each GPU and NIC, and of all NICs at once.

mod outputs;

use std::num::{NonZeroU16, NonZeroU32};
use std::rc::Rc;

use flow_cluster::{Command, SERVER, Site, Task};
use flow_engine::{
    Duration, Files, Invalid, Outcome, Plan, PlanContext, Problem, StepContext, StepType,
};
use flow_rdma::pair::perftest;
use flow_rdma::{Inventory, LinkLayer, Rail};
use schemars::JsonSchema;
use serde::Deserialize;

use self::outputs::Outputs;
use super::{RDMA_IMAGE, action, gid_index, pair_params, task, validate_share, words};
use crate::limits::Limits;
use crate::locator::{Kind, Lane, Way};
use crate::pair_test::{
    self, Measure, Member, PairTestRun, PairTool, Participants, Sample, Scripts, Summary,
    Transcript,
};
use crate::switches::{Leaves, Switches};

/// Above the ports of the pings, so that both steps can run on one host network.
const PORT: u16 = 19_515;

/// Indices into `measures` and `limits`: one NIC alone, or all at once.
const ALONE: usize = 0;
const TOGETHER: usize = 1;

/// How long a client may take beyond its test, most of it to make a GPU context.
const SLACK: std::time::Duration = std::time::Duration::from_secs(30);

/// perftest does not fall back by itself, and only the node knows which way it has.
const PEERMEM_OR_DMABUF: &str = r#"for module in /sys/module/*nv*_peer*mem; do [ -d "$module" ] && exec "$0" "$@"; done; exec "$0" "$@" --use_cuda_dmabuf"#;

pub(crate) struct Rdma(pub(crate) Rc<Site>);

pair_params! {
    /// Measures RDMA bandwidth between nodes with perftest: for each NIC from the memory of its
    /// GPU, then for all NICs at once. It names the NIC or the switch that is slow. On EFA it
    /// needs an `image` whose perftest was built against libefa, except on Slurm.
    struct Params {
        /// `${{ steps.NAME.outputs.inventory }}` of an `rdma.check` step.
        inventory: Vec<Inventory>,
        /// `${{ steps.NAME.outputs.leaves }}` of a `fabric.switches` step.
        #[serde(default)]
        switches: Leaves,
        /// The share of the port's rate from which a NIC passes. Default: 0.9.
        pass_share: Option<f64>,
        /// The share below which it fails. Default: 0.8, or `pass_share` if that is given.
        warn_share: Option<f64>,
        /// In place of `pass_share`, for one NIC by itself, in Gb/s. 0 counts as left out. Without
        /// a warning mark, a NIC below it fails.
        pass_gbps: Option<f64>,
        /// In place of `warn_share`, for one NIC by itself, in Gb/s.
        warn_gbps: Option<f64>,
        /// In place of `pass_share`, for all NICs at once, in Gb/s. Each must carry its equal part.
        all_pass_gbps: Option<f64>,
        /// In place of `warn_share`, for all NICs at once, in Gb/s.
        all_warn_gbps: Option<f64>,
        /// The share by which a result must miss the fleet's median to be an outlier, which warns.
        /// 1 finds none. Default: 0.05.
        outlier: Option<f64>,
        /// How the NIC reaches the GPU's memory.
        #[serde(default)]
        gpudirect: GpuDirect,
        /// The RDMA operation.
        #[serde(default)]
        operation: Operation,
        /// On RoCE, the GID index of every NIC. Left out, each uses its own RoCE v2 GID.
        gid_index: Option<u32>,
        /// How many queue pairs each NIC uses. Default: 4.
        qps: Option<NonZeroU16>,
        /// The size of a message in bytes. Default: 1048576.
        message_size: Option<NonZeroU32>,
        /// How long each test lasts, in whole seconds. Default: 5s.
        duration: Option<Duration>,
    }
}

/// How a NIC reaches a GPU's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum GpuDirect {
    /// Through the peer memory module where it is loaded, and else through dmabuf.
    #[default]
    Auto,
    /// Through the peer memory module.
    Peermem,
    /// Through dmabuf.
    Dmabuf,
    /// Not at all: the tests use host memory.
    Off,
}

/// An RDMA operation.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Operation {
    /// `ib_write_bw`.
    #[default]
    Write,
    /// `ib_read_bw`, for the first EFA devices, which cannot write.
    Read,
}

/// Lanes `0..rails` are the NICs by themselves, and the next as many are the NICs together.
struct Perftest<'a> {
    params: &'a Params,
    rails: usize,
    /// For each kind, the limits of one NIC.
    limits: [Limits; 2],
    is_amd: bool,
    host_network: bool,
}

impl Params {
    fn shares(&self) -> Limits {
        Limits::at_least(0.9, 0.8).replaced(self.pass_share, self.warn_share)
    }

    /// The figures that replace the shares, for each kind.
    fn figures(&self) -> [(Option<f64>, Option<f64>); 2] {
        let given = |figure: Option<f64>| figure.filter(|figure| *figure != 0.0);
        [
            (self.pass_gbps, self.warn_gbps),
            (self.all_pass_gbps, self.all_warn_gbps),
        ]
        .map(|(pass, warn)| (given(pass), given(warn)))
    }

    /// The limits of one NIC of `rate` Gb/s, when `nics` share the kind's figures.
    fn limits(&self, kind: usize, rate: Option<f64>, nics: f64) -> Option<Limits> {
        let (shares, (pass, warn)) = (self.shares(), self.figures()[kind]);
        let (pass, warn) = (
            pass.map(|figure| figure / nics),
            warn.map(|figure| figure / nics),
        );
        let is_hard = pass.is_some() && self.warn_share.is_none();
        let margin = if is_hard {
            1.0
        } else {
            shares.warn / shares.pass
        };
        let pass = pass.or_else(|| Some((rate? * shares.pass).max(warn.unwrap_or(0.0))))?;
        Some(Limits::at_least(pass, warn.unwrap_or(pass * margin)))
    }

    /// Refuses a share that figures in Gb/s replace in both tests.
    fn validate_shares_count(&self) -> Result<(), Invalid> {
        let [(pass, warn), (all_pass, all_warn)] = self.figures();
        for (key, share, figures) in [
            ("pass_share", self.pass_share, pass.and(all_pass)),
            ("warn_share", self.warn_share, warn.and(all_warn)),
        ] {
            if share.and(figures).is_some() {
                let message = format!(
                    "`{key}` would go unused, since thresholds in Gb/s replace it in both tests"
                );
                return Err(Invalid::new(key, message).with_hint("give the share or the figures"));
            }
        }
        Ok(())
    }

    fn campaigns<'a>(
        &'a self,
        site: &Site,
        roll: &mut Participants<'a>,
        switches: &'a Switches,
    ) -> Vec<(PairTestRun<'a>, Perftest<'a>)> {
        // The pinned images have no libefa, so their perftest lacks SRD. Slurm runs the nodes' own.
        let lacks_efa = super::given(self.image.as_ref()).is_none() && site.always_uses_images();
        let has_figures = self.figures().iter().all(|(pass, _)| pass.is_some());
        let obstacle = |rail: &Rail| match (&rail.gpu, rail.gbps) {
            _ if lacks_efa && rail.link_layer == LinkLayer::Efa => Some("image_lacks_efa"),
            (None, _) if self.gpudirect != GpuDirect::Off => Some("no_gpu"),
            (_, rate) if !has_figures && rate.is_none_or(|rate| rate <= 0.0) => {
                Some("unknown_rate")
            }
            _ => None,
        };
        roll.by_nic(&self.inventory, switches, obstacle)
            .into_iter()
            .map(|members| self.campaign(members, switches))
            .collect()
    }

    fn campaign<'a>(
        &'a self,
        members: Vec<Member<'a>>,
        switches: &'a Switches,
    ) -> (PairTestRun<'a>, Perftest<'a>) {
        let rails = members[0].nics.len();
        let nics = || members.iter().flat_map(Member::rails);
        // A port that came up at half its rate must not pass for filling that half.
        let usual = flow_checks::majority(nics().filter_map(|rail| rail.gbps).map(f64::to_bits));
        let first = self
            .inventory
            .iter()
            .find(|one| one.node == members[0].node.name);
        let expected = first.and_then(|inventory| inventory.expected_gbps);
        let rate = usual
            .map(f64::from_bits)
            .into_iter()
            .chain(expected)
            .reduce(f64::max);
        let sharers = [1.0, u32::try_from(rails).map_or(f64::MAX, f64::from)];
        let mut limits = [ALONE, TOGETHER].map(|kind| {
            self.limits(kind, rate, sharers[kind])
                .unwrap_or(Limits::at_least(f64::MAX, f64::MAX))
        });
        // A node's only NIC is tested once, so the figures for all at once apply to that test.
        if rails == 1 && self.figures()[TOGETHER] != (None, None) {
            let [alone, together] = limits;
            limits[ALONE] =
                Limits::at_least(alone.pass.max(together.pass), alone.warn.max(together.warn));
        }
        let host_network = super::needs_host_network(&members);
        let is_amd = nics().any(|rail| rail.gpu.as_ref().is_some_and(|gpu| gpu.amd));
        let kind = Kind {
            outlier: Some(self.outlier.unwrap_or(0.05)),
            ..Kind::default()
        };
        let measure = |index: usize, name, fix| Measure {
            name,
            unit: "Gb/s",
            limits: Some(limits[index]),
            kind,
            fix,
        };
        let measures = vec![
            measure(
                ALONE,
                "RDMA bandwidth",
                "read its error counters and its PCIe width, and its GPU's; then reseat or swap its cable, and replace the NIC if the fault stays with it",
            ),
            measure(
                TOGETHER,
                "RDMA bandwidth a NIC with all at once",
                "look for a PCIe switch or a CPU link that it shares with other NICs, and for heat or too little power under load",
            ),
        ];
        let kinds = [ALONE, TOGETHER].into_iter().take(rails.min(2));
        let lanes = kinds
            .flat_map(|kind| {
                (0..rails).map(move |rail| Lane {
                    kind,
                    from: rail,
                    to: rail,
                })
            })
            .collect();
        let campaign = PairTestRun::new(
            members,
            measures,
            lanes,
            self.arrangement().pattern(),
            switches,
        );
        (
            campaign,
            Perftest {
                params: self,
                rails,
                limits,
                is_amd,
                host_network,
            },
        )
    }
}

impl Perftest<'_> {
    fn duration(&self) -> std::time::Duration {
        self.params.duration.unwrap_or(Duration::from_secs(5)).0
    }

    fn name(&self, lane: usize) -> String {
        format!(
            "{}{}",
            if lane < self.rails { "rail" } else { "all" },
            lane % self.rails
        )
    }

    fn argv(&self, rail: &Rail, port: &str) -> Vec<String> {
        let params = self.params;
        let program = match params.operation {
            Operation::Write => "ib_write_bw",
            Operation::Read => "ib_read_bw",
        };
        let (qps, size) = (
            params.qps.map_or(4, NonZeroU16::get),
            params.message_size.map_or(1 << 20, NonZeroU32::get),
        );
        let mut argv = words([
            program,
            "-d",
            &rail.device,
            "-i",
            &rail.port.to_string(),
            "-p",
            port,
            "-F",
            "--report_gbits",
        ]);
        argv.extend(words([
            "-q",
            &qps.to_string(),
            "-s",
            &size.to_string(),
            "-D",
            &self.duration().as_secs().to_string(),
        ]));
        argv.extend(
            gid_index(rail, params.gid_index)
                .into_iter()
                .flat_map(|index| ["-x".to_owned(), index]),
        );
        if rail.link_layer == LinkLayer::Efa {
            argv.extend(words(["-c", "SRD"]));
        }
        let Some(gpu) = rail
            .gpu
            .as_ref()
            .filter(|_| params.gpudirect != GpuDirect::Off)
        else {
            return argv;
        };
        // CUDA numbers GPUs its own way, so it gets the bus id.
        argv.push(if gpu.amd {
            format!("--use_rocm={}", gpu.index)
        } else {
            format!("--use_cuda_bus_id={}", gpu.bus_id)
        });
        match params.gpudirect {
            GpuDirect::Dmabuf => argv.push(format!(
                "--use_{}_dmabuf",
                if gpu.amd { "rocm" } else { "cuda" }
            )),
            GpuDirect::Auto if !gpu.amd => {
                argv = [words(["sh", "-c", PEERMEM_OR_DMABUF]), argv].concat();
            }
            _ => {}
        }
        argv
    }
}

impl PairTool for Perftest<'_> {
    fn task(&self) -> Task {
        let image = if self.is_amd {
            "rdma-tools-rocm"
        } else {
            RDMA_IMAGE
        };
        Task {
            rdma: true,
            host_network: self.host_network,
            gpus: self.params.gpudirect != GpuDirect::Off,
            ..task("rdma", self.params.image.as_ref(), image)
        }
    }

    fn scripts(&self, client: &Member, server: &Member, lanes: &[usize]) -> Scripts {
        // To measure one NIC under full load, all must run.
        let is_loaded = lanes.iter().any(|lane| *lane >= self.rails);
        let alone = lanes.iter().copied().filter(|lane| *lane < self.rails);
        let together = (self.rails..2 * self.rails).filter(|_| is_loaded);
        let (mut scripts, mut starts_with_previous) = (Scripts::default(), false);
        for lane in alone.chain(together) {
            let (Some(from), Some(to)) = (
                client.rail(lane % self.rails),
                server.rail(lane % self.rails),
            ) else {
                continue;
            };
            let (name, port) = (self.name(lane), self.params.port(PORT, lane));
            let argv = self
                .argv(from, &port)
                .into_iter()
                .chain([SERVER.to_owned()]);
            let call = Command::new(&name, argv)
                .within(self.duration() + SLACK)
                .retry_on(["Couldn't connect to"]);
            scripts.add(
                &name,
                self.argv(to, &port),
                if starts_with_previous {
                    call.with_previous()
                } else {
                    call
                },
            );
            starts_with_previous = lane >= self.rails;
        }
        scripts
    }

    fn read(
        &self,
        transcript: &Transcript,
        lanes: &[usize],
    ) -> Result<Vec<Sample>, (Way, Problem)> {
        let parse = |text: &str| {
            let run = perftest::parse(text);
            (run.gbps, run.trouble)
        };
        let sample = |lane: &usize| {
            transcript.sample(&self.name(*lane), *lane, parse, |gbps| {
                self.limits[lane / self.rails].judge(gbps)
            })
        };
        lanes.iter().map(sample).collect()
    }
}

impl StepType for Rdma {
    const NAME: &'static str = "fabric.rdma";
    const VALIDATES_EARLY: bool = true;
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        params.validate_shared()?;
        for (key, share) in [
            ("pass_share", params.pass_share),
            ("warn_share", params.warn_share),
            ("outlier", params.outlier),
        ] {
            validate_share(key, share)?;
        }
        params.shares().validate("pass_share", "warn_share")?;
        let keys = [
            ("pass_gbps", "warn_gbps"),
            ("all_pass_gbps", "all_warn_gbps"),
        ];
        for ((pass, warn), (pass_key, warn_key)) in params.figures().into_iter().zip(keys) {
            Limits::at_least(pass.unwrap_or(f64::MAX), warn.unwrap_or(f64::MIN_POSITIVE))
                .validate(pass_key, warn_key)?;
        }
        params.validate_shares_count()?;
        super::validate_seconds("duration", params.duration)
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let (mut roll, switches) = (params.roll()?, Switches::new(&params.switches));
        let action = action(
            "measure the RDMA bandwidth of each NIC, and of all at once,",
            &roll,
            params.arrangement().pattern(),
        );
        pair_test::plan(
            &self.0,
            &mut params.campaigns(&self.0, &mut roll, &switches),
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
        let mut campaigns = params.campaigns(&self.0, &mut roll, &switches);
        pair_test::run_all(&self.0, &mut campaigns, context).await;
        let mut pairs = Vec::new();
        for (campaign, perftest) in &campaigns {
            pairs.extend(
                campaign
                    .tests()
                    .map(|(test, _)| perftest.result(campaign, test)),
            );
            if campaign.results().next().is_some() {
                context.figure(perftest.figure(campaign));
            }
        }
        let campaigns = || campaigns.iter().map(|(campaign, _)| campaign);
        let mut summary = Summary::of(&roll, campaigns());
        summary.add_limit_checks(campaigns());
        Ok(
            summary.conclude(&roll, "bad_link", context, |sorted| Outputs {
                sorted,
                pairs,
            }),
        )
    }
}
