//! Compares the facts of each run with what was asked for.

mod bandwidth;
mod case;
mod ending;
mod expectation;
mod launch;
mod nics;
mod path;
mod sockets;
mod sustained;
mod transport;

use std::io::Read;

use flow_engine::Status;
use flow_hardware::Hardware;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::facts::Facts;
use crate::{Launch, Report, Run, read};
use case::Judgement;

/// A report lists this many runs, and after them only those that are worse than all before.
const MOST_RUNS: usize = 8192;

/// What a run must show. Bandwidths are in GB/s.
#[derive(Clone, Debug, Default)]
pub struct Criteria {
    /// What must have carried the data between hosts.
    pub transport: Option<Wanted>,
    /// The lowest bus bandwidth that passes, in place and out of place.
    pub min_busbw: Option<f64>,
    /// Replaces the figure that `hardware` gives.
    pub expected_busbw: Option<f64>,
    /// The share by which a result may miss the expected figure, either way.
    pub tolerance: Option<f64>,
    /// The type of the nodes.
    pub hardware: Option<Hardware>,
    /// The types to compare a launch with when its own is unknown.
    pub known_types: Vec<Hardware>,
}

/// What a run is meant to test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Wanted {
    /// A network other than TCP sockets, with NVLink between hosts unused.
    Net,
    /// NVLink SHARP between hosts, with the network unused.
    Nvls,
}

impl Wanted {
    /// The route that a job of this runtime `variant` tests.
    pub fn of_variant(variant: Option<&str>) -> Self {
        match variant {
            Some(flow_cluster::MpiJob::NVLS) => Self::Nvls,
            _ => Self::Net,
        }
    }

    /// The roster's topic on which the nodes of a failed job on this route are suspected.
    pub fn topic(self) -> &'static str {
        match self {
            Self::Net => "net",
            Self::Nvls => "nvls",
        }
    }
}

/// Judges a log: text or nccl-tests' JSON, plain or gzipped.
pub fn judge(log: impl Read, limits: &Criteria) -> Report {
    judge_against(log, limits, None)
}

/// Like [`judge`], for a log that must be the whole output of `launch`.
pub fn judge_against(log: impl Read, limits: &Criteria, launch: Option<&Launch>) -> Report {
    let mut report = Report {
        status: Status::Pass,
        simulated: false,
        error: None,
        runs: Vec::new(),
        runs_left_out: 0,
    };
    let result = read::read(log, &mut |facts| {
        let run = judge_run(&facts, limits, launch);
        report.simulated |= facts.simulated;
        let status = run.status;
        if report.runs.len() < MOST_RUNS || status > report.status {
            report.runs.push(run);
        } else {
            report.runs_left_out += 1;
        }
        report.status = report.status.max(status);
    });
    // Runs that overlap do not end in the order in which they began.
    report.runs.sort_by_key(|run| run.first_line);
    report.error = match result {
        Err(error) => Some(format!("the log cannot be read to its end: {error}")),
        Ok(()) if report.runs.is_empty() => {
            Some("the log holds no output of nccl-tests or NCCL".to_owned())
        }
        Ok(()) => None,
    };
    if report.error.is_some() {
        report.status = report.status.max(Status::Error);
    }
    report
}

/// The order matters: of two concerns of one status, the earlier is reported as the cause.
fn judge_run(facts: &Facts, limits: &Criteria, launch: Option<&Launch>) -> Run {
    let mut case = Judgement::open(facts, limits, launch);
    ending::judge(&mut case);
    launch::judge(&mut case);
    let path = path::Path::of(&case);
    transport::judge(&mut case, &path);
    nics::judge(&mut case, &path);
    bandwidth::judge(&mut case, &path);
    case.close()
}
