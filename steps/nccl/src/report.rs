//! The verdict on a log, as `flow nccl` prints it and `nccl.verify` outputs it.

use std::fmt;

use flow_engine::{Check, Problem, Status};
use flow_hardware::{Collective, Fabric};
use schemars::JsonSchema;
use serde::Serialize;

/// The verdict on a whole log.
#[derive(Debug, Serialize)]
pub struct Report {
    /// That of its worst run.
    pub status: Status,
    /// Whether the hardware model wrote the log.
    pub simulated: bool,
    /// Why the log as a whole could not be judged: it holds no run, or cannot be read to its end.
    pub error: Option<String>,
    /// Its runs, in order.
    pub runs: Vec<Run>,
    /// How many runs were judged but left out of `runs`, to bound memory. None was the worst.
    pub runs_left_out: u64,
}

/// What one run of an nccl-tests program shows. Bandwidths are in GB/s (10^9 bytes a second),
/// and a field is null where the log does not say.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a separate fact about the run"
)]
pub struct Run {
    /// The verdict on this run.
    pub status: Status,
    /// The operation that was measured.
    pub collective: Option<Collective>,
    /// How many ranks took part.
    pub ranks: Option<u32>,
    /// How many hosts they ran on.
    pub hosts: Option<u32>,
    /// How many complete rows the table has.
    pub rows: u64,
    /// The largest message, in bytes.
    pub max_bytes: Option<u64>,
    /// The highest bus bandwidth of any row.
    pub peak_busbw: Option<f64>,
    /// The footer's mean over all sizes. It depends on the smallest size, and is never judged.
    pub avg_busbw: Option<f64>,
    /// What healthy hardware reaches in such a run.
    pub expected_busbw: Option<f64>,
    /// What its links cannot exceed.
    pub ceiling_busbw: Option<f64>,
    /// How many elements were wrong.
    pub wrong: Option<u64>,
    /// Whether the run reached its footer.
    pub complete: bool,
    /// What carried the data between hosts.
    pub transport: Transport,
    /// The lines that the verdict rests on.
    pub evidence: Vec<Evidence>,
    /// Why the test itself failed.
    pub failure: Option<String>,
    /// All that keeps the run from a plain pass, the worst first.
    pub findings: Vec<Concern>,
    /// Remarks that do not change the verdict.
    pub notes: Vec<String>,
    /// Each measurement with its limit.
    pub checks: Vec<Check>,
    /// Whether the log says that the hardware model wrote it.
    pub simulated: bool,
    /// The version of NCCL or RCCL.
    pub nccl_version: Option<String>,
    /// The run's first line in the log.
    pub first_line: u64,
    /// Its last line.
    pub last_line: u64,
    /// What carried the data, in words, which can say more than `transport`.
    #[serde(skip)]
    pub(crate) carrier: String,
    /// The bus bandwidth by message size, for a chart.
    #[serde(skip)]
    pub(crate) curve: Vec<(u64, f64)>,
    /// Whether its bandwidth was compared with a lower limit.
    #[serde(skip)]
    pub(crate) speed_judged: bool,
    /// Whether it was shown to reach the user's `min_busbw`.
    #[serde(skip)]
    pub(crate) met_minimum: bool,
}

impl Run {
    /// What was measured, in a line.
    pub fn summary(&self) -> String {
        let collective = self.collective.map_or("a collective", Collective::name);
        let count = |number: u32, noun| flow_engine::text::count(number as usize, noun);
        let size = match (self.ranks, self.hosts) {
            (Some(ranks), Some(hosts)) => {
                format!(" of {} on {}", count(ranks, "rank"), count(hosts, "host"))
            }
            (Some(ranks), None) => format!(" of {}", count(ranks, "rank")),
            _ => String::new(),
        };
        let speed = self
            .peak_busbw
            .map_or("no result".to_owned(), |peak| format!("{peak:.2} GB/s"));
        format!("{collective}{size}: {speed} over {}", self.carrier)
    }
}

/// What carried a run's data between hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Transport {
    /// NVLink between hosts, and no network.
    NvlinkMultinode,
    /// InfiniBand.
    Ib,
    /// RDMA over Ethernet.
    Roce,
    /// Amazon's Elastic Fabric Adapter.
    Efa,
    /// Google's GPUDirect-TCPXO.
    Tcpxo,
    /// TCP, on any host.
    Socket,
    /// Another fast network, such as Slingshot or TCPX.
    Other,
    /// Nothing: the run had one host.
    SingleNode,
    /// The log does not prove it.
    Unknown,
}

impl From<Fabric> for Transport {
    fn from(fabric: Fabric) -> Self {
        match fabric {
            Fabric::Ib => Self::Ib,
            Fabric::Roce => Self::Roce,
            Fabric::Efa => Self::Efa,
            Fabric::Tcpxo => Self::Tcpxo,
            Fabric::Tcpx | Fabric::Other => Self::Other,
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A line of the log that proves something.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Evidence {
    /// Its number, from 1.
    pub line: u64,
    /// What it is cited for.
    pub shows: &'static str,
    /// Its text, cut if it is long.
    pub text: String,
}

/// Something that keeps a run from a plain pass.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Concern {
    /// How bad it is.
    pub status: Status,
    /// A stable code for scripts.
    pub reason: &'static str,
    /// What is wrong.
    pub summary: String,
    /// What to do about it.
    pub fix: &'static str,
    /// The hosts at fault, where the log names any.
    pub hosts: Vec<String>,
    /// The NIC at fault, where the log names one.
    pub device: Option<String>,
    /// The lines that show it. Their text is under `evidence`.
    pub lines: Vec<u64>,
    /// Whether the job lacked a tool, a permission or a setting. That says nothing of any node.
    #[serde(skip)]
    pub lies_in_setup: bool,
}

impl Concern {
    /// The summary, and the lines that show it.
    pub fn message(&self) -> String {
        let lines: Vec<String> = self.lines.iter().map(u64::to_string).collect();
        match lines.len() {
            0 => self.summary.clone(),
            1 => format!("{} (line {})", self.summary, lines[0]),
            _ => format!("{} (lines {})", self.summary, lines.join(", ")),
        }
    }
}

impl From<&Concern> for Problem {
    fn from(concern: &Concern) -> Self {
        Self::new(concern.status, concern.reason, concern.message()).with_fix(concern.fix)
    }
}
