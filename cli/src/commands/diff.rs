//! `flow diff`, and the baseline of `flow run`.

use std::path::Path;

use flow_engine::{Diagnostic, Exit, Report};
use flow_reports::drift::{Baseline, compare};

use crate::failure::Failure;
use crate::global::Global;
use crate::render;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The earlier run: its id, or a file from `flow show RUN -o json`
    before: String,
    /// The later run, likewise
    #[arg(default_value = "last")]
    after: String,
    #[command(flatten)]
    noise: Noise,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub(super) struct Noise {
    /// A measurement has moved if it changed by more than this many percent
    #[arg(long = "noise", value_name = "PERCENT", default_value = "5", value_parser = fraction)]
    pub(super) fraction: f64,
}

fn fraction(percent: &str) -> Result<f64, &'static str> {
    let percent = percent
        .trim_end_matches('%')
        .parse::<f64>()
        .ok()
        .filter(|percent| (0.0..100.0).contains(percent));
    percent
        .map(|percent| percent / 100.0)
        .ok_or("expected a number from 0 to below 100")
}

pub(super) fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let (before, after) = (report(&args.before, global)?, report(&args.after, global)?);
    let drift = compare(&Baseline::of(&before), &after, args.noise.fraction);
    let simulated = before.simulated || after.simulated;
    let mut json = serde_json::to_value(&drift).unwrap_or_default();
    json["run"] = after.run.as_str().into();
    json["simulated"] = simulated.into();
    let name = |report: &Report| {
        format!(
            "{} ({}{})",
            report.run,
            report.status,
            if report.simulated { ", SIMULATED" } else { "" }
        )
    };
    let heading = flow_engine::text::printable(&format!("{} -> {}", name(&before), name(&after)))
        .into_owned();
    global.emit(&json, || {
        format!("{heading}\n\n{}", render::drift::text(&drift))
    })?;
    Ok(Exit::Success)
}

/// The baseline that `name` means, which is refused if it could show nothing. `simulated` says
/// whether the run that is to be compared with it is a rehearsal.
pub(super) fn baseline(name: &str, simulated: bool, global: &Global) -> Result<Baseline, Failure> {
    let report = report(name, global)?;
    let baseline = Baseline::of(&report);
    if report.simulated && !simulated {
        return Err(Diagnostic::new(format!(
            "the baseline {name} is a rehearsal, and says nothing of real hardware"
        ))
        .into());
    }
    if baseline.is_empty() {
        return Err(Diagnostic::new(format!("the baseline {name} holds no measurement")).into());
    }
    Ok(baseline)
}

/// The report that `name` means: a stored run, or a saved file.
fn report(name: &str, global: &Global) -> Result<Report, Failure> {
    let path = Path::new(name);
    if !path.is_file() && path.extension().is_none() && !name.contains('/') {
        let folder = global.store()?.find(name)?;
        return Ok(folder.report(&folder.history()?)?);
    }
    Ok(flow_reports::read_saved(path)?)
}
