//! `sim.fattree`.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use flow_engine::{
    Diagnostic, Diagnostics, Files, Invalid, Outcome, Plan, PlanContext, Problem, StepContext,
    StepType,
};
use flow_sim::{Report, Simulation, Traffic};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::watch;

use crate::description::{Description, entries};

const BETWEEN_REPORTS: Duration = Duration::from_secs(5);

pub(crate) struct FatTree;

/// The share of the simulation that was done when it was last reported.
struct Progress {
    done: f64,
    at: Instant,
}

/// Simulates traffic on a fat tree, packet by packet, on the machine that runs `flow`. It touches
/// no cluster. Fails if failed links or a deadlock keep some message from arriving.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// The fabric's config, relative to the workflow file: a CODES file, YAML or TOML.
    config: Option<PathBuf>,
    /// Settings of the fabric, such as `switch_radix`, in place of the config's or without one. A null is left out.
    #[serde(default)]
    fabric: Map<String, Value>,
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

impl GivenTraffic {
    fn on(&self, description: &Description) -> Traffic {
        let mut traffic = self.options.clone();
        if !self.names_pattern {
            traffic.pattern = description.config().pattern();
        }
        traffic
    }
}

impl Params {
    fn describe(&self, files: &Files) -> Result<Description, Diagnostics> {
        let config = self.config.as_ref().map(|path| files.path(path));
        let mut settings = self.fabric.clone();
        settings.retain(|_, value| !value.is_null());
        Description::read(config.as_deref(), &entries(&settings, &[], &|_| None))
    }
}

impl StepType for FatTree {
    const NAME: &'static str = "sim.fattree";
    type Params = Params;
    type Outputs = Report;

    fn validate(&self, params: &Params, files: &Files) -> Result<(), Invalid> {
        params
            .traffic
            .options
            .check()
            .map_err(|error| Invalid::new("traffic", error.message))?;
        let key = match &params.config {
            // An earlier step may be about to write it.
            Some(path) if !files.path(path).exists() => return Ok(()),
            Some(_) => "config",
            None if params.fabric.is_empty() => {
                return Err(Invalid::new("", "give `config`, `fabric`, or both"));
            }
            None => "fabric",
        };
        params
            .describe(files)
            .map(drop)
            .map_err(|mistakes| Invalid::new(key, mistakes.to_string()))
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Report>, Problem> {
        let config = params.config.iter().map(|path| path.display().to_string());
        let settings = params
            .fabric
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| format!("{key}={value}"));
        let fabric: Vec<_> = config.chain(settings).collect();
        let pattern = params
            .describe(context.files())
            .map_or(params.traffic.options.pattern, |description| {
                params.traffic.on(&description).pattern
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
        while shown.changed().await.is_ok() {
            let percent = shown.borrow_and_update().done * 100.0;
            context.waiting_for(format!("the simulation, {percent:.0}% done"));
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
    let mut traffic = params.traffic.on(description);
    traffic.resolve_paths(&folder);
    let simulation =
        Simulation::new(&fabric, &traffic).map_err(|error| description.diagnose(error))?;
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
        _ => Err(Problem::error(
            "nothing_arrived",
            "the simulation ended before any packet arrived",
        )
        .with_fix("raise `traffic.end_ns`")),
    };
    Outcome::new(report, verdict)
}
