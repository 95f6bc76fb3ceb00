//! `sim.fattree`.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use flow_cabling::{Leaves, Trunk};
use flow_engine::{
    Diagnostic, Diagnostics, Files, Invalid, Outcome, Plan, PlanContext, Problem, StepContext,
    StepType,
};
use flow_sim::{Cluster, Layout, Method, Mode, Report, Simulation, Traffic};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::watch;

use crate::cluster::{found_cabling, node_type, read_cabling};
use crate::description::{Description, entries};

const BETWEEN_REPORTS: Duration = Duration::from_secs(5);

pub(crate) struct FatTree;

/// The share of the simulation that was done when it was last reported.
struct Progress {
    done: f64,
    at: Instant,
}

/// Simulates traffic on a fat tree or on real cabling, on the machine that runs `flow`. It touches
/// no cluster. Fails if failed links or a deadlock keep some message from arriving.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// The fabric's config, relative to the workflow file: a CODES file, YAML or TOML.
    config: Option<PathBuf>,
    /// Settings of the fabric, such as `switch_radix`, in place of the config's or without one. A null is left out.
    #[serde(default)]
    fabric: Map<String, Value>,
    /// The type of the nodes, as `hardware/` names it. A rank is then a GPU.
    hardware: Option<String>,
    /// How many such nodes there are. With real cabling, the default is all that it lists.
    nodes: Option<u32>,
    /// How they are cabled where no real cabling is given: `rail` (the default) or `flat`.
    layout: Option<Layout>,
    /// A file of the real cabling: the output of `ibnetdiscover`, Slurm's `topology.conf`, or a list of leaves.
    cabling: Option<PathBuf>,
    /// In place of `cabling`: the `leaves` of a `fabric.switches` step. If they do not place every
    /// node of `traffic.hosts`, a tree is designed for those nodes, and a note says so.
    leaves: Option<Leaves>,
    /// The `trunks` of that step. Where they list every cable, `switch_radix` and `tapering` are not used.
    #[serde(default)]
    trunks: Vec<Trunk>,
    /// `packet` or `fluid`. The default is `packet`, except for large collectives on GPU nodes.
    mode: Option<Mode>,
    /// Also lists every switch and link by what losing it would cost.
    #[serde(default)]
    rank_failures: bool,
    /// What the servers send.
    #[serde(default)]
    #[schemars(with = "Traffic")]
    traffic: GivenTraffic,
    /// Threads to use; every core by default. The result is the same on any number.
    threads: Option<NonZeroUsize>,
}

/// The step's `traffic`. Without a pattern of its own, it takes that of the config's workload.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
struct GivenTraffic {
    options: Traffic,
    names_pattern: bool,
}

impl TryFrom<Map<String, Value>> for GivenTraffic {
    type Error = serde_json::Error;

    fn try_from(keys: Map<String, Value>) -> Result<Self, Self::Error> {
        Ok(Self {
            names_pattern: keys.contains_key("pattern"),
            options: serde_json::from_value(keys.into())?,
        })
    }
}

impl Params {
    fn method(&self) -> Method {
        Method {
            mode: self.mode,
            rank_failures: self.rank_failures,
            quick: false,
        }
    }

    fn traffic(&self, description: &Description) -> Traffic {
        let mut traffic = self.traffic.options.clone();
        if !self.traffic.names_pattern {
            traffic.pattern = description.config().pattern(&traffic, self.method());
        }
        // The nodes of a designed tree do not have the cluster's names.
        if self.lacks_leaves() {
            traffic.hosts = None;
        }
        traffic
    }

    /// Whether `leaves` was given, but leaves out a node that is needed.
    fn lacks_leaves(&self) -> bool {
        self.leaves.as_ref().is_some_and(|leaves| {
            let members = leaves.values().flatten();
            let placed: HashSet<_> = members.filter_map(|own| own.split('/').next()).collect();
            let mut hosts = self.traffic.options.hosts.iter().flatten();
            placed.is_empty() || hosts.any(|host| !placed.contains(host.as_str()))
        })
    }

    fn cluster(&self, files: &Files) -> Result<Cluster, Diagnostics> {
        let hardware = self.hardware.as_deref().filter(|name| !name.is_empty());
        let cabling = match (&self.cabling, &self.leaves) {
            (Some(_), Some(_)) => {
                return Err(Diagnostic::new("give `cabling` or `leaves`, not both").into());
            }
            (Some(path), None) => Some(read_cabling(&files.path(path), drop)?),
            (None, Some(leaves)) if !self.lacks_leaves() => {
                Some(found_cabling(leaves, &self.trunks))
            }
            (None, _) => None,
        };
        let hosts = self
            .traffic
            .options
            .hosts
            .as_ref()
            .filter(|_| self.lacks_leaves());
        let hosts = hosts.and_then(|hosts| u32::try_from(hosts.len()).ok());
        let is_found = self.leaves.is_some() && cabling.is_some();
        Ok(Cluster {
            node: hardware.map(|name| node_type(files, name)).transpose()?,
            nodes: self.nodes.or(hosts).filter(|_| !is_found),
            layout: self.layout.filter(|_| !is_found),
            cabling,
        })
    }

    fn describe(&self, files: &Files) -> Result<Description, Diagnostics> {
        let config = self.config.as_ref().map(|path| files.path(path));
        let mut settings = self.fabric.clone();
        settings.retain(|_, value| !value.is_null());
        // These two describe the switches above the leaves, where the cluster did not tell of them.
        if !self.lacks_leaves() && self.trunks.iter().any(|trunk| trunk.from_port.is_some()) {
            settings.retain(|key, _| !["switch_radix", "tapering"].contains(&key.as_str()));
        }
        let settings = entries(&settings, &[], &|_| None);
        Description::read(config.as_deref(), &self.cluster(files)?, &settings)
    }
}

impl StepType for FatTree {
    const NAME: &'static str = "sim.fattree";
    type Params = Params;
    type Outputs = Report;

    fn validate(&self, params: &Params, files: &Files) -> Result<(), Invalid> {
        let check = |traffic: &Traffic| {
            let checked = traffic.check();
            checked.map_err(|error| Invalid::new("traffic", error.message))
        };
        if params.traffic.names_pattern {
            check(&params.traffic.options)?;
        }
        // An earlier step may be about to write a file.
        let mut paths = params.config.iter().chain(&params.cabling);
        if paths.any(|path| !files.path(path).exists()) {
            return Ok(());
        }
        let keys = [
            ("config", params.config.is_some()),
            ("cabling", params.cabling.is_some()),
            ("hardware", params.hardware.is_some()),
            ("leaves", params.leaves.is_some()),
            ("fabric", !params.fabric.is_empty()),
        ];
        let Some((key, _)) = keys.into_iter().find(|(_, given)| *given) else {
            return Err(Invalid::new(
                "",
                "give `config`, `fabric`, `hardware` or `cabling`",
            ));
        };
        let description = params.describe(files);
        let description = description.map_err(|why| Invalid::new(key, why.to_string()))?;
        check(&params.traffic(&description))
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Report>, Problem> {
        let files = params.config.iter().chain(&params.cabling);
        let config = files.map(|path| path.display().to_string());
        let config = config.chain(
            params
                .hardware
                .iter()
                .map(|name| format!("of {name} nodes")),
        );
        let settings = params
            .fabric
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| format!("{key}={value}"));
        let fabric: Vec<_> = config.chain(settings).collect();
        let pattern = params
            .describe(context.files())
            .map_or(params.traffic.options.pattern, |description| {
                params.traffic(&description).pattern
            });
        Ok(Plan::action(format!(
            "simulate {} traffic on the fat tree {}",
            pattern.name(),
            fabric.join(" ")
        )))
    }

    async fn run(&self, params: Params, context: &StepContext) -> Result<Outcome<Report>, Problem> {
        let description = params.describe(context.files())?;
        description
            .notes()
            .for_each(|note| context.note(note.to_string()));
        if let Some(path) = &params.cabling {
            read_cabling(&context.files().path(path), |remark| context.note(remark))?;
        }
        if params.lacks_leaves() {
            context.note(
                "the real cabling is not known for every node, so a tree is designed for them",
            );
        }
        let _real_time = context.real_time();
        // When this future is dropped, so is `shown`, and the thread stops at its next report.
        let (progress, mut shown) = watch::channel(Progress {
            done: 0.0,
            at: Instant::now(),
        });
        let own_context = context.clone();
        let work = tokio::task::spawn_blocking(move || {
            simulate(&description, &params, &own_context, &progress)
        });
        context.waiting_for("the simulation");
        let began = Instant::now();
        while shown.changed().await.is_ok() {
            let done = shown.borrow_and_update().done;
            let left = began.elapsed().as_secs_f64() * (1.0 - done) / done;
            if left.is_finite() {
                let percent = done * 100.0;
                context.waiting_for(format!(
                    "the simulation, {percent:.0}% done, about {left:.0} s left"
                ));
            }
        }
        let report = work
            .await
            .map_err(|error| Problem::error("internal", error.to_string()))??;
        Ok(judge(report.ok_or_else(|| {
            Problem::error("internal", "the simulation stopped early")
        })?))
    }
}

fn simulate(
    description: &Description,
    params: &Params,
    context: &StepContext,
    progress: &watch::Sender<Progress>,
) -> Result<Option<Report>, Diagnostic> {
    let folder = context.files().path("");
    let fabric = description.fabric(&folder)?;
    let mut traffic = params.traffic(description);
    traffic.resolve_paths(&folder);
    let simulation = Simulation::new(&fabric, &traffic, params.method())
        .map_err(|error| description.diagnose(error))?;
    for note in simulation.notes() {
        context.note(&note.message);
    }
    Ok(simulation.run(params.threads, &|done| {
        progress.send_if_modified(|shown| {
            let due = shown.at.elapsed() >= BETWEEN_REPORTS;
            if due {
                *shown = Progress {
                    done,
                    at: Instant::now(),
                };
            }
            due
        });
        if progress.is_closed() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }))
}

fn judge(report: Report) -> Outcome<Report> {
    let Report {
        terminals,
        tapering,
        routing,
        ..
    } = &report;
    let switches = report.switches.iter().sum::<u32>() * report.rails;
    let say = |result: String| {
        format!(
            "simulated {terminals} terminals, {switches} switches, tapering {tapering}, {routing} routing: {result}"
        )
    };
    let verdict = match (report.failure(), &report.collective, report.mean_latency_ns) {
        (Some((reason, message)), ..) => Err(Problem::fail(reason, say(message))),
        (_, Some(collective), _) => Ok(say(format!(
            "{} of {} ranks at {:.1} GB/s",
            report.traffic.name(),
            collective.ranks,
            collective.busbw
        ))),
        (.., Some(latency)) => Ok(say(format!(
            "{:.2} of a load of {:.2} arrived, in {latency:.0} ns",
            report.delivered_load, report.offered_load
        ))),
        _ if report.has_result() => Ok(say(format!(
            "{:.2} of a load of {:.2} arrived",
            report.delivered_load, report.offered_load
        ))),
        _ => Err(Problem::error(
            "nothing_arrived",
            "the simulation ended before any packet arrived",
        )
        .with_fix("raise `traffic.end_ns`")),
    };
    Outcome::new(report, verdict)
}
