//! Keeps an earlier run's report files from being read as the result of this one.
//!
//! Before a run does anything that can fail, each such file is replaced by a report that says that
//! there is no result. So it makes no difference how the run ends, a kill included.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use flow_engine::{Cleanup, Coverage, Problem, RanOn, Report, Status};
use serde_json::Value;

use super::{Exports, replace};

/// The `reason` of the report that stands in while a run is going.
pub(super) const UNFINISHED: &str = "unfinished";

/// The report files of a run that has no result yet.
pub(crate) struct Pending {
    exports: Exports,
    workflow: String,
    simulated: bool,
}

impl Pending {
    /// Says in the files of `exports` that the run has not ended.
    pub(crate) fn begin(exports: Exports, workflow: &str, simulated: bool) -> Self {
        let pending = Self {
            exports,
            workflow: workflow.to_owned(),
            simulated,
        };
        pending.write(Problem::new(
            Status::Cancelled,
            UNFINISHED,
            "the run has not ended: it is still going, or its process was killed",
        ));
        pending
    }

    /// Says in them why the run never started.
    pub(crate) fn refuse(&self, why: &str) {
        let message = format!("the run did not start: {why}");
        self.write(Problem::error("not_started", message));
    }

    /// Refuses the run of a command line that could not be parsed, and so is searched by hand.
    pub(crate) fn refuse_arguments(arguments: &[OsString]) {
        let has = |word: &str| arguments.iter().any(|argument| argument == word);
        if !has("run") || has("--dry-run") {
            return;
        }
        let value = |flag: &str| {
            let joined = format!("{flag}=");
            let mut rest = arguments.iter().map(|argument| argument.as_bytes());
            let found =
                rest.find(|word| *word == flag.as_bytes() || word.starts_with(joined.as_bytes()))?;
            let path = found
                .strip_prefix(joined.as_bytes())
                .or_else(|| rest.next())?;
            Some(std::ffi::OsStr::from_bytes(path).into())
        };
        let pending = Self {
            exports: Exports {
                html: value("--html"),
                junit: value("--junit"),
                markdown: value("--markdown"),
                prometheus: value("--prometheus"),
            },
            workflow: "unknown".to_owned(),
            simulated: false,
        };
        pending.refuse("its command line is invalid");
    }

    /// Only a file that `flow` wrote is touched: the path may be a slip of the user's.
    fn write(&self, problem: Problem) {
        let report = Report {
            flow: 1,
            run: "none".to_owned(),
            workflow: self.workflow.clone(),
            simulated: self.simulated,
            status: problem.status,
            reason: Some(problem.reason),
            message: Some(problem.message),
            cleanup: Cleanup::Clean,
            leftovers: Vec::new(),
            started_at: format!("{:.0}", jiff::Timestamp::now()),
            duration_s: 0.0,
            cluster_time_s: None,
            tasks: 0,
            coverage: Coverage::default(),
            ran_on: RanOn::new(),
            drift: None,
            steps: Vec::new(),
            findings: Vec::new(),
            measurements: Vec::new(),
            roster: flow_engine::Roster::default(),
            outputs: Value::Null,
        };
        for (path, writer) in self.exports.wanted().filter(|(path, _)| is_report(path)) {
            let text = writer(&report, false);
            // A full or read-only folder takes no draft, but the file itself may be writable.
            if replace(path, |to| fs::write(to, &text)).is_err() {
                let _ = fs::write(path, &text);
            }
        }
    }
}

/// Whether the file at `path` starts as one of our reports does.
fn is_report(path: &Path) -> bool {
    let mut start = Vec::new();
    // Reading a pipe or a terminal would wait.
    let read = path.is_file()
        && File::open(path)
            .and_then(|file| file.take(4096).read_to_end(&mut start))
            .is_ok();
    let start = String::from_utf8_lossy(&start);
    let both = |first: &str, later: &str| start.starts_with(first) && start.contains(later);
    read && (both(
        "<!doctype html>\n<html lang=\"en\">\n",
        "default-src 'none'; style-src",
    ) || both("<?xml", "<testsuites name=\"flow\"")
        || (both("# ", "\n\nRun `") && start.contains("`, begun "))
        || start
            .lines()
            .any(|line| line.starts_with("flow_run_success{")))
}
