//! A chain as users see it, in JSON and as text.

use std::fmt::Write;
use std::path::PathBuf;

use flow_engine::Status;
use flow_engine::text::{printable, shell_line, some_of};
use flow_sbatch::{Chain, Ended, Hop, LogTail, describe};
use flow_slurm_client::sacct::Outcome;
use flow_slurm_client::{Indices, MemoryPer, Mib, Minutes, Slurm};
use serde::Serialize;

use crate::failure::Failure;
use crate::global::{Global, say};
use crate::render::{Table, elapsed, indent, paint, style_of};

/// Rows shown for one hop of an array. Those that did not complete come first.
const MOST_TASKS: usize = 10;

#[derive(Serialize)]
pub(super) struct View<'a> {
    chain: &'a str,
    /// The latest job.
    job: Option<u64>,
    name: &'a str,
    script: &'a str,
    key: &'a str,
    cluster: &'a str,
    /// Null until it has ended.
    status: Option<Status>,
    /// Null if it ended unseen.
    outcome: Option<Outcome>,
    reason: Option<&'a str>,
    message: Option<String>,
    watched: bool,
    /// Present only under `--rehearse`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    simulated: bool,
    /// The folder with its copy of the tracked files.
    snapshot: Option<String>,
    #[serde(flatten)]
    end_of_log: LogTail,
    hops: Vec<HopView<'a>>,
    /// The log of the job or task that decides the outcome.
    #[serde(skip)]
    log: Option<&'a str>,
}

#[derive(Serialize)]
struct HopView<'a> {
    hop: u32,
    job: Option<u64>,
    mem_mib: Option<Mib>,
    mem_per: Option<MemoryPer>,
    time_min: Option<Minutes>,
    exclude: &'a [String],
    tasks: Option<&'a Indices>,
    /// The worst of its results.
    outcome: Option<Outcome>,
    results: &'a [Ended],
    /// The commit that it ran: as it found it or, until it has ended, as it was submitted.
    commit: Option<&'a str>,
    /// The tracked files that differed from that commit.
    edits: Vec<&'a String>,
    /// The tracked files that changed between the chain's submission and this hop's start.
    changed: Vec<&'a String>,
    args: &'a [String],
    dir: PathBuf,
    #[serde(skip)]
    request: String,
}

impl<'a> HopView<'a> {
    fn of(hop: &'a Hop, chain: &'a Chain) -> Self {
        let without_results = chain
            .progress
            .end
            .as_ref()
            .map_or(Some(Outcome::Live), |end| {
                end.outcome.filter(|_| hop.job.is_some())
            });
        Self {
            hop: hop.number,
            job: hop.job,
            mem_mib: hop.memory.map(|memory| memory.mib),
            mem_per: hop.memory.map(|memory| memory.per),
            time_min: hop.time.or(chain.job.time()),
            exclude: &hop.exclude,
            tasks: hop.tasks.as_ref(),
            outcome: Ended::worst(&hop.results).map_or(without_results, |worst| worst.outcome),
            results: &hop.results,
            commit: (hop.code.as_ref().map(|code| &*code.commit)).or(chain.job.commit.as_deref()),
            edits: match &hop.code {
                Some(code) => code.edits.iter().collect(),
                None => chain
                    .code
                    .iter()
                    .flat_map(|code| code.edits.keys())
                    .collect(),
            },
            changed: hop.code.iter().flat_map(|code| &code.changed).collect(),
            args: &chain.job.args,
            dir: chain.job.workdir(),
            request: hop.request(),
        }
    }

    /// The commit and its edits, in words.
    fn code(&self) -> Option<String> {
        let edits = match &self.edits[..] {
            [] => String::new(),
            edits => format!(", with edits to {}", some_of(edits, 5)),
        };
        Some(format!("commit {:.12}{edits}", self.commit?))
    }

    fn add_rows(&self, table: &mut Table) {
        let number = self.hop.to_string();
        if self.results.is_empty() {
            let (job, state) = self.job.map_or(("-".to_owned(), "not submitted"), |job| {
                (job.to_string(), describe(self.outcome))
            });
            table.row([&number, &job, &self.request, state]);
        }
        let mut results: Vec<&Ended> = self.results.iter().collect();
        results.sort_by_key(|ended| ended.outcome == Some(Outcome::Completed));
        for (index, ended) in results.iter().take(MOST_TASKS).enumerate() {
            let peak = ended
                .measured
                .peak_mib
                .map(|peak| peak.to_string())
                .unwrap_or_default();
            let took = ended
                .measured
                .elapsed_s
                .map(|seconds| elapsed(std::time::Duration::from_secs(seconds).as_secs_f64()));
            let (number, request) = if index == 0 {
                (&*number, &*self.request)
            } else {
                ("", "")
            };
            table.row([
                number,
                &ended.id,
                request,
                describe(ended.outcome),
                &peak,
                &took.unwrap_or_default(),
                &ended.node_list,
            ]);
        }
        if let Some(more @ 1..) = results.len().checked_sub(MOST_TASKS) {
            table.row(["", &format!("{more} more")]);
        }
    }
}

impl<'a> View<'a> {
    /// `now` says what a chain that has not ended is doing.
    pub(super) fn of(chain: &'a Chain, now: Option<String>) -> Self {
        let end = chain.progress.end.as_ref();
        Self {
            chain: &chain.id,
            job: chain.latest_job(),
            name: chain.job.name(),
            script: chain.job.script_name(),
            key: &chain.job.identity.key,
            cluster: &chain.job.cluster,
            status: chain.status(),
            outcome: end.map_or(Some(Outcome::Live), |end| end.outcome),
            reason: end.map(|end| end.stop.reason.as_str()),
            message: end.map(|end| end.stop.message.clone()).or(now),
            watched: chain.watcher.is_some(),
            simulated: false,
            snapshot: chain.snapshot_folder(),
            end_of_log: LogTail::default(),
            hops: chain.hops().map(|hop| HopView::of(hop, chain)).collect(),
            log: Ended::worst(chain.results()).and_then(|worst| worst.log.as_deref()),
        }
    }

    /// Like [`Self::of`], with the end of the log if the chain has failed.
    pub(super) async fn with_log(chain: &'a Chain, now: Option<String>) -> Self {
        let mut view = Self::of(chain, now);
        let slurm = Slurm::at(chain.job.host.as_deref());
        view.end_of_log = chain.end_of_log(&slurm).await.unwrap_or_default();
        if let Some((message, cause)) = view.message.as_mut().zip(view.end_of_log.cause) {
            let _ = write!(message, "; {}", cause.advice());
        }
        view
    }

    /// A chain that ran on a simulated cluster, and so has no log.
    pub(super) fn rehearsed(chain: &'a Chain) -> Self {
        Self {
            cluster: "a SIMULATED cluster",
            simulated: true,
            log: None,
            ..Self::of(chain, None)
        }
    }

    /// The end of a failed job's log goes to standard error, with the other messages about the job.
    pub(super) fn emit(&self, global: &Global) -> Result<(), Failure> {
        if !self.end_of_log.log_tail.is_empty() {
            let lines = self.end_of_log.log_tail.join("\n").replace('\t', "    ");
            say(&format!(
                "the log ends with:\n{}",
                indent(&printable(&lines), "  | ").trim_end()
            ));
        }
        global.emit(self, || self.text())
    }

    pub(super) fn text(&self) -> String {
        let mut table =
            Table::headed(["HOP", "JOB", "REQUEST", "OUTCOME", "PEAK", "TOOK", "NODES"]);
        self.hops.iter().for_each(|hop| hop.add_rows(&mut table));
        let status = self.status.map_or("live".to_owned(), |status| {
            paint(style_of(status), status.name())
        });
        let line = format!(
            "{} ({} on {}): {}",
            self.chain,
            self.name,
            self.cluster,
            self.message.as_deref().unwrap_or("has not ended")
        );
        let mut text = format!("{table}{status}  {}\n", printable(&line));
        if let Some(first) = self.hops.first() {
            let command = format!("{} {}", self.script, shell_line(first.args));
            let line = format!("{} in {}", command.trim_end(), first.dir.display());
            let _ = writeln!(text, "command: {}", printable(&line));
        }
        for same in self
            .hops
            .chunk_by(|a, b| (a.code(), &a.changed) == (b.code(), &b.changed))
        {
            let since = match same[0].hop {
                0 => String::new(),
                hop => format!(" from hop {hop}"),
            };
            if let Some(code) = same[0].code() {
                let _ = writeln!(text, "code{since}: {}", printable(&code));
            }
        }
        if let Some(snapshot) = &self.snapshot {
            let _ = writeln!(text, "snapshot: {}", printable(snapshot));
        }
        if let Some(log) = self.log {
            let _ = writeln!(text, "log: {}", printable(log));
        }
        text
    }
}
