//! One attempt of one job, gathered from its row and the rows of its steps.

use std::collections::HashMap;

use super::table::{self, Malformed, Row, Table, split_id};
use crate::units::{bytes, seconds};
use crate::{Fields, JobId, Mib, Minutes, State, hostlist};

/// Everything in one output of sacct.
#[derive(Clone, Debug)]
pub struct Report {
    /// The attempts, in the order printed. With `--duplicates` an id may have several.
    pub records: Vec<Record>,
    /// Whether it has a `MaxRSS` column.
    pub has_max_rss: bool,
}

/// One attempt of a job, an array task, or a part of a heterogeneous job.
#[derive(Clone, Debug)]
pub struct Record {
    /// Its id.
    pub id: JobId,
    /// The number that its log's name and messages use. It differs from the id in an array.
    pub raw_id: Option<u64>,
    /// The state of the job's own row, if that column and row were saved.
    pub state: Option<State>,
    /// The script's exit code.
    pub exit_code: Option<u32>,
    /// Its nodes.
    pub nodes: Vec<String>,
    /// How many nodes it had.
    pub node_count: Option<u32>,
    /// Its CPUs on all nodes.
    pub cpus: Option<u32>,
    /// Its GPUs on all nodes.
    pub gpus: Option<u32>,
    /// The memory that it was given on each node.
    pub memory: Option<Mib>,
    /// Its time limit.
    pub time_limit: Option<Minutes>,
    /// Its partition.
    pub partition: Option<String>,
    /// How long it ran, in seconds.
    pub elapsed: Option<u64>,
    /// When it was submitted, in seconds since 1970. A saved file gives no zone; UTC is assumed.
    pub submitted: Option<i64>,
    /// When it started, likewise. Slurm also gives a job that was cancelled in the queue a start.
    pub started: Option<i64>,
    /// When it ended, likewise.
    pub ended: Option<i64>,
    /// Its comment and its sbatch command line, either of which may hold a token.
    pub label: String,
    /// The controller describes new jobs to accounting only every five seconds. Until then a job
    /// that has started has its state and steps there, but no owner, partition or command line, and
    /// one task stands for a whole array. Only the `Partition` column shows this.
    pub is_placeholder: bool,
    pub(super) signal: Option<u32>,
    pub(super) derived_signal: Option<u32>,
    pub(super) steps: Vec<Step>,
    /// `MaxRSS` on the job's own row, which only a merged export has.
    pub(super) max_rss: Option<u64>,
    pub(super) has_max_rss: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub(super) name: String,
    pub(super) state: Option<State>,
    pub(super) signal: Option<u32>,
    /// Bytes of the largest task.
    pub(super) max_rss: Option<u64>,
    /// Bytes of all tasks on all nodes.
    pub(super) total_rss: Option<u64>,
    /// The step's own limit on each node.
    pub(super) memory: Option<Mib>,
    pub(super) tasks: Option<u32>,
    pub(super) nodes: Option<u32>,
    pub(super) ran: Option<(i64, i64)>,
}

impl Step {
    pub(super) fn is_extern(&self) -> bool {
        self.name.starts_with('e')
    }

    pub(super) fn is_batch(&self) -> bool {
        self.name.starts_with('b')
    }
}

/// Reads sacct's output with its header: parsable or fixed-width, with any columns in any order.
pub fn parse(text: &str) -> Result<Report, Malformed> {
    let table = table::parse(text)?;
    let mut records: Vec<Record> = Vec::new();
    let mut latest: HashMap<JobId, usize> = HashMap::new();
    for row in &table.rows {
        let cells = Cells { table: &table, row };
        let (id, step) = cells.id()?;
        if step.is_none() || !latest.contains_key(&id) {
            latest.insert(id.clone(), records.len());
            let mut record = cells.record(id.clone())?;
            if step.is_some() {
                // The job's own row was filtered out, and a step's state is not the job's.
                (record.state, record.max_rss, record.is_placeholder) = (None, None, false);
            }
            records.push(record);
        }
        if let Some(name) = step {
            records[latest[&id]].steps.push(cells.step(name)?);
        }
    }
    Ok(Report {
        records,
        has_max_rss: table.has("maxrss"),
    })
}

struct Cells<'a> {
    table: &'a Table,
    row: &'a Row,
}

impl<'a> Cells<'a> {
    fn get(&self, column: &str) -> Option<&'a str> {
        self.table.cell(self.row, column)
    }

    /// A cell that a narrow column has not cut.
    fn whole(&self, column: &str) -> Option<&'a str> {
        self.get(column).filter(|cell| !cell.ends_with('+'))
    }

    fn malformed(&self, cause: String) -> Malformed {
        Malformed {
            line: self.row.line,
            cause,
        }
    }

    fn id(&self) -> Result<(JobId, Option<&'a str>), Malformed> {
        let text = self
            .get("jobid")
            .or_else(|| self.get("jobidraw"))
            .unwrap_or_default();
        split_id(text).ok_or_else(|| {
            let hint = if text.ends_with('+') {
                "; it was cut short, so save the output with `sacct -P`"
            } else {
                ""
            };
            self.malformed(format!("`{text}` is not a job id{hint}"))
        })
    }

    fn record(&self, id: JobId) -> Result<Record, Malformed> {
        let node_count = self.node_count();
        let cpus = self
            .count(&["alloccpus", "ncpus", "reqcpus"])
            .or_else(|| self.tres("cpu")?.parse().ok());
        let (exit_code, signal) = exit_status(self.get("exitcode")).unzip();
        let raw_limit = || self.whole("timelimitraw")?.parse().ok();
        Ok(Record {
            raw_id: self.get("jobidraw").and_then(|raw| raw.parse().ok()),
            state: self.get("state").map(State::parse),
            exit_code,
            signal,
            derived_signal: exit_status(self.get("derivedexitcode")).map(|(_, signal)| signal),
            nodes: self.nodes(),
            node_count,
            cpus,
            gpus: self.tres("gres/gpu").and_then(|gpus| gpus.parse().ok()),
            memory: self.allocated().or_else(|| self.requested(cpus)),
            time_limit: raw_limit().or_else(|| self.whole("timelimit")?.parse().ok()),
            partition: self.whole("partition").map(str::to_owned),
            elapsed: self
                .whole("elapsedraw")
                .and_then(|raw| raw.parse().ok())
                .or_else(|| seconds(self.whole("elapsed")?)),
            submitted: self.time("submit").or_else(|| self.time("start")),
            started: self.time("start"),
            ended: self.time("end"),
            label: ["comment", "submitline"]
                .map(|column| self.get(column).unwrap_or_default())
                .join(" "),
            is_placeholder: self.table.has("partition") && self.get("partition").is_none(),
            steps: Vec::new(),
            max_rss: self.max_rss()?,
            has_max_rss: self.table.has("maxrss"),
            id,
        })
    }

    fn step(&self, name: &str) -> Result<Step, Malformed> {
        let usage = |column| measured(tres(self.whole(column)?, "mem")?);
        Ok(Step {
            name: name.to_owned(),
            state: self.get("state").map(State::parse),
            signal: exit_status(self.get("exitcode")).map(|(_, signal)| signal),
            max_rss: self.max_rss()?.or_else(|| usage("tresusageinmax")),
            total_rss: usage("tresusageintot"),
            memory: self.allocated(),
            tasks: self.count(&["ntasks"]),
            nodes: self.node_count(),
            ran: self.time("start").zip(self.time("end")),
        })
    }

    fn max_rss(&self) -> Result<Option<u64>, Malformed> {
        match self.whole("maxrss") {
            // Slurm marks a counter that overflowed with `?`.
            Some(text) if !text.ends_with('?') && bytes(text, 1).is_none() => Err(self.malformed(
                format!("MaxRSS is `{text}`, which is not a size such as 165264K"),
            )),
            text => Ok(text.and_then(measured)),
        }
    }

    fn count(&self, columns: &[&str]) -> Option<u32> {
        // Counts of 1024 and more are printed as `1K`.
        let count = columns
            .iter()
            .find_map(|column| bytes(self.whole(column)?, 1))?;
        u32::try_from(count).ok().filter(|&count| count > 0)
    }

    fn tres(&self, name: &str) -> Option<&'a str> {
        tres(
            self.whole("alloctres").or_else(|| self.whole("reqtres"))?,
            name,
        )
    }

    fn nodes(&self) -> Vec<String> {
        let list = self
            .whole("nodelist")
            .filter(|list| !list.starts_with("None"));
        list.and_then(|list| hostlist::expand(list).ok())
            .unwrap_or_default()
    }

    fn node_count(&self) -> Option<u32> {
        self.count(&["nnodes", "allocnodes"])
            .or_else(|| self.tres("node")?.parse().ok())
            .or_else(|| u32::try_from(self.nodes().len()).ok())
            .filter(|&count| count > 0)
    }

    fn per_node(&self, total: u64) -> Option<Mib> {
        (total > 0).then(|| Mib::from_bytes(total / u64::from(self.node_count().unwrap_or(1))))
    }

    fn allocated(&self) -> Option<Mib> {
        self.per_node(bytes(self.tres("mem")?, 1 << 20)?)
    }

    /// `ReqMem` is the total for the job. Before 21.08 it ended in `n` for a node or `c` for a CPU.
    fn requested(&self, cpus: Option<u32>) -> Option<Mib> {
        let text = self.whole("reqmem")?;
        if let Some(per_node) = text.strip_suffix('n') {
            return per_node.parse().ok().filter(|&size| size > Mib(0));
        }
        match text.strip_suffix('c') {
            Some(per_cpu) => self.per_node(bytes(per_cpu, 1 << 20)?.checked_mul(cpus?.into())?),
            None => self.per_node(bytes(text, 1 << 20)?),
        }
    }

    fn time(&self, column: &str) -> Option<i64> {
        let text = self.whole(column)?;
        let in_utc = || format!("{text}Z").parse::<jiff::Timestamp>().ok();
        text.parse().ok().or_else(|| Some(in_utc()?.as_second()))
    }
}

/// Empty or 0 means that nothing was measured.
fn measured(text: &str) -> Option<u64> {
    bytes(text, 1).filter(|&size| size > 0)
}

fn tres<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split(',')
        .find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}

/// Reads `code:signal`.
fn exit_status(text: Option<&str>) -> Option<(u32, u32)> {
    let (code, signal) = text?.split_once(':')?;
    Some((code.parse().ok()?, signal.parse().ok()?))
}

impl Record {
    /// What `scontrol -d show job` knows, for a site whose accounting is missing or late. It has
    /// no steps and no peak.
    pub fn from_controller(fields: &Fields) -> Option<Self> {
        let number = |key| fields.get(key)?.parse::<u64>().ok();
        let count = |key| fields.get(key)?.parse::<u32>().ok();
        let id = match (number("ArrayJobId"), number("HetJobId")) {
            (Some(job), _) => match count("ArrayTaskId") {
                Some(task) => JobId::Task(job, task),
                None => JobId::Tasks(job, fields.get("ArrayTaskId")?.to_owned()),
            },
            (None, Some(job)) => JobId::Part(job, count("HetJobOffset")?),
            (None, None) => JobId::Plain(number("JobId")?),
        };
        let allocated = |name| {
            tres(
                fields.get("AllocTRES").or_else(|| fields.get("TRES"))?,
                name,
            )
        };
        let node_count = count("NumNodes").filter(|&count| count > 0);
        let total = allocated("mem").and_then(|size| size.parse::<Mib>().ok());
        let (exit_code, signal) = exit_status(fields.get("ExitCode")).unzip();
        Some(Self {
            id,
            raw_id: number("JobId"),
            state: fields.get("JobState").map(State::parse),
            exit_code,
            signal,
            derived_signal: exit_status(fields.get("DerivedExitCode")).map(|(_, signal)| signal),
            nodes: hostlist::expand(fields.get("NodeList").unwrap_or_default()).unwrap_or_default(),
            node_count,
            cpus: count("NumCPUs"),
            gpus: allocated("gres/gpu").and_then(|gpus| gpus.parse().ok()),
            memory: total.map(|total| Mib(total.0 / u64::from(node_count.unwrap_or(1)))),
            time_limit: fields.get("TimeLimit").and_then(|limit| limit.parse().ok()),
            partition: fields.get("Partition").map(str::to_owned),
            elapsed: fields.get("RunTime").and_then(seconds),
            submitted: fields.get("SubmitTime").and_then(|time| time.parse().ok()),
            started: fields.get("StartTime").and_then(|time| time.parse().ok()),
            ended: fields.get("EndTime").and_then(|time| time.parse().ok()),
            label: fields.get("Comment").unwrap_or_default().to_owned(),
            is_placeholder: false,
            steps: Vec::new(),
            max_rss: None,
            has_max_rss: false,
        })
    }

    /// Whether any step's row is present. Without them, an OOM inside `srun` can go unseen.
    pub fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Whether the job and all its steps have ended. A step can end seconds after its job.
    pub fn is_settled(&self) -> bool {
        self.state.as_ref().is_some_and(State::has_ended)
            && self
                .steps
                .iter()
                .all(|step| step.state.as_ref().is_none_or(State::has_ended))
    }
}
