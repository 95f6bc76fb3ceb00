//! `flow sim`.

mod args;
mod files;
mod progress;
mod text;

use std::collections::HashSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use flow_engine::text::printable;
use flow_engine::{Diagnostic, Exit, Problem};
use flow_fattree::Description;
pub(crate) use flow_fattree::register;
use flow_sim::{Report, Simulation, Sweep, Traffic};
use serde::Serialize;
use serde_json::json;

pub(crate) use self::args::Args;
use self::progress::with_progress;
use crate::failure::Failure;
use crate::global::{Format, Global, print, say};

pub(crate) fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let output = Output::new(args, global)?;
    let (cluster, method) = (args.fabric.cluster(warn)?, args.method());
    let description =
        Description::read(args.config.as_deref(), &cluster, &args.fabric.overrides())?;
    description.notes().for_each(warn);
    let exported = export(args, &description)?;
    let traffic = args.traffic.given();
    let is_asked_for = traffic.is_some() || args.sweep.loads.is_some() || method.rank_failures;
    if !exported.is_empty() && !is_asked_for {
        let config = description.config();
        let json = json!({"terminals": config.terminals(), "switches": config.switches(), "files": exported});
        output.emit(&json, || text::exported(config, &exported))?;
        return Ok(Exit::Success);
    }

    let (fabric, mut traffic) = (
        description.fabric(Path::new(""))?,
        traffic.unwrap_or_default(),
    );
    if args.traffic.names_no_pattern() {
        // A sweep sets the load, and so takes the default pattern of traffic that has one.
        let load = args.sweep.loads.as_ref().map(|_| 1.0).or(traffic.load);
        let options = Traffic {
            load,
            ..traffic.clone()
        };
        traffic.pattern = description.config().pattern(&options, method);
    }
    let Some(loads) = &args.sweep.loads else {
        let simulation = Simulation::new(&fabric, &traffic, method)
            .map_err(|error| description.diagnose(error))?;
        simulation.notes().iter().for_each(warn);
        let report = with_progress(|watcher| simulation.run(args.threads, watcher))?;
        output.emit(&report, || text::report(&report))?;
        return Ok(judge(&report, ""));
    };
    let sweep = Sweep::new(&fabric, &traffic, method, &loads.0)
        .map_err(|error| description.diagnose(error))?;
    let curve = with_progress(|watcher| sweep.run(args.threads, watcher))?;
    output.emit(&curve, || text::curve(&curve))?;
    write(args.sweep.csv.as_deref(), curve.csv())?;
    write(args.sweep.svg.as_deref(), curve.svg())?;
    let exits: Vec<Exit> = curve
        .points
        .iter()
        .map(|point| judge(&point.report, &format!("at load {}, ", point.load)))
        .collect();
    let worst = [Exit::Fail, Exit::Error]
        .into_iter()
        .find(|exit| exits.contains(exit));
    Ok(worst.unwrap_or(Exit::Success))
}

/// Prints the result, unless a file was sent to standard output in its place.
struct Output<'a>(Option<&'a Global>);

impl<'a> Output<'a> {
    /// Refuses files that could not be written, before a long run is wasted on them.
    fn new(args: &Args, global: &'a Global) -> Result<Self, Diagnostic> {
        let files = [
            &args.sweep.csv,
            &args.sweep.svg,
            &args.export.dot,
            &args.export.ibsim,
        ];
        let (piped, files): (Vec<_>, Vec<_>) = files
            .into_iter()
            .flatten()
            .partition(|path| is_stdout(path));
        if piped.len() + usize::from(global.format == Format::Json) > 1 {
            return Err(Diagnostic::new("only one result can go to standard output")
                .with_hint("name a file in place of `-`"));
        }
        let config = args
            .config
            .as_ref()
            .and_then(|path| path.canonicalize().ok());
        let inputs = args
            .traffic
            .files()
            .chain(args.fabric.cabling.as_deref())
            .chain(args.fabric.tables.as_deref().map(Path::new));
        let inputs: Vec<_> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
        let mut taken = HashSet::new();
        for file in files {
            let refuse = |why| {
                Err(Diagnostic::new(format!(
                    "cannot write {}: {why}",
                    file.display()
                )))
            };
            if file.is_dir()
                || file
                    .parent()
                    .is_some_and(|folder| !Path::new(".").join(folder).is_dir())
            {
                return refuse("it is not a file in a folder that exists");
            } else if config.is_some() && file.canonicalize().ok() == config {
                return refuse("it is the config");
            } else if file.canonicalize().is_ok_and(|file| inputs.contains(&file)) {
                return refuse("the simulation reads it");
            } else if !taken.insert(std::path::absolute(file).ok()) {
                return refuse("two results would go to it");
            }
        }
        Ok(Self(piped.is_empty().then_some(global)))
    }

    fn emit(&self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<(), Failure> {
        self.0.map_or(Ok(()), |global| global.emit(json, text))
    }
}

/// Writes the topology wherever it is asked for, and gives the files that flags named.
fn export<'a>(args: &'a Args, description: &Description) -> Result<Vec<&'a PathBuf>, Failure> {
    let config = description.config();
    if let Some(path) = config.dump_path() {
        // If the folder cannot be made, writing into it says so.
        let _ = path.parent().map(std::fs::create_dir_all);
        write(Some(path), flow_sim::dot(config))?;
        say(&format!(
            "wrote {}, as `dump_topo` asks",
            printable(&path.to_string_lossy())
        ));
    }
    write(args.export.dot.as_deref(), flow_sim::dot(config))?;
    write(args.export.ibsim.as_deref(), flow_sim::ibsim(config))?;
    Ok(args.export.dot.iter().chain(&args.export.ibsim).collect())
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

fn write(path: Option<&Path>, content: impl Display) -> Result<(), Failure> {
    let Some(path) = path else { return Ok(()) };
    if is_stdout(path) {
        return print(&content.to_string());
    }
    files::replace(path, content).map_err(|error| {
        Problem::error(
            "output_failed",
            format!("cannot write {}: {error}", path.display()),
        )
        .into()
    })
}

/// `which` starts the message, to tell the runs of a sweep apart.
fn judge(report: &Report, which: &str) -> Exit {
    if let Some((_, message)) = report.failure() {
        say(&format!("error: {which}{message}"));
        Exit::Fail
    } else if !report.has_result() {
        say(&format!(
            "error: {which}nothing arrived before the simulation ended; raise --end-ns, or use --messages"
        ));
        Exit::Error
    } else {
        Exit::Success
    }
}

fn warn(remark: impl Display) {
    say(&format!("warning: {}", printable(&remark.to_string())));
}
