//! A Slurm that exists only in memory, on tokio's clock, for rehearsals and tests.
//!
//! It takes the commands that `flow` would run and prints what Slurm would print, so everything
//! above the transport is the real code. It runs no script: a [`Workload`] says what a task needs.
//! Jobs do not compete for nodes.

mod task;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use flow_slurm_client::{
    Command, DELIMITER, Error, Indices, JobId, Mib, Minutes, Sink, Stream, Transport, hostlist,
    sacct,
};
use futures::future::BoxFuture;
use tokio::time::Instant;

use self::task::Task;
use crate::sbatch::{Form, Memory, Options, directives};

const DEFAULT_MEMORY: Memory = Memory {
    per: Form::Cpu,
    mib: Mib(1024),
};
const LONGEST_TIME: Minutes = Minutes(7 * 24 * 60);

/// What a task does.
#[derive(Clone, Debug)]
pub(crate) struct Workload {
    /// Memory on each node. None fits in any request.
    pub(crate) needs: Option<Mib>,
    pub(crate) runs_for: Duration,
    pub(crate) exit_code: u8,
    pub(crate) stdout: String,
}

/// A node of a rehearsed cluster.
#[derive(Clone, Debug)]
pub struct SimulatedNode {
    /// Its name.
    pub name: String,
    /// Its memory.
    pub memory: Mib,
    /// What it does with a job.
    pub health: Health,
}

/// What a rehearsed node does with a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// It runs it.
    Good,
    /// It takes no job.
    Unavailable,
    /// It fails under the job that it takes.
    Fails,
}

/// The cluster.
pub(crate) struct Simulated {
    nodes: Vec<SimulatedNode>,
    workload: Box<dyn Fn(Option<u32>) -> Workload + Send + Sync>,
    born: Instant,
    tasks: Mutex<Vec<Task>>,
}

fn row(cells: &[&str]) -> String {
    cells.join(&DELIMITER.to_string()) + "\n"
}

impl Simulated {
    /// `workload` is asked about each task, with its index in an array.
    pub(crate) fn new(
        nodes: Vec<SimulatedNode>,
        workload: impl Fn(Option<u32>) -> Workload + Send + Sync + 'static,
    ) -> Self {
        Self {
            nodes,
            workload: Box::new(workload),
            born: Instant::now(),
            tasks: Mutex::default(),
        }
    }

    fn answer(&self, command: &Command) -> Result<String, String> {
        let tasks = &mut *self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        let args: Vec<&str> = command.args.iter().map(String::as_str).collect();
        let is_named = |task: &Task| {
            args.iter()
                .flat_map(|arg| arg.split(','))
                .any(|arg| arg.parse() == Ok(task.id.job()))
        };
        let named = tasks.iter_mut().filter(|task| is_named(task));
        Ok(match (command.program.as_str(), args.as_slice()) {
            ("sbatch", _) => return self.sbatch(command, tasks),
            ("scontrol", ["release", _]) => stamp(named.map(|task| &mut task.released)),
            ("scancel", _) => stamp(named.map(|task| &mut task.cancelled)),
            ("scontrol", ["show", "config"]) => {
                "AccountingStorageType = accounting_storage/slurmdbd\n".to_owned()
            }
            ("scontrol", _) => named.map(|task| show_job(task)).collect(),
            ("sacct", [.., sacct::COLUMNS]) => {
                let header = row(&sacct::COLUMNS.split(',').collect::<Vec<_>>());
                named.fold(header, |text, task| text + &self.account(task))
            }
            ("squeue", _) => {
                let queued = |task: &Task| {
                    row(&[
                        &task.id.to_string(),
                        task.state().0,
                        &task.node_list(),
                        task.state().1,
                        &task.comment,
                    ])
                };
                tasks.iter().map(queued).collect()
            }
            ("sinfo", _) => self.nodes.iter().map(|node| sinfo(node, tasks)).collect(),
            ("head", _) => (self.workload)(None).stdout,
            _ => String::new(),
        })
    }

    fn sbatch(&self, command: &Command, tasks: &mut Vec<Task>) -> Result<String, String> {
        let mut flags = Options::default();
        let mut words = command.args.iter().cloned();
        while let Some(word) = words.next()
            && flags.take(&word, &mut words)?
        {}
        let options = directives(command.stdin.as_deref().unwrap_or_default())
            .map_err(|(_, cause)| cause)?
            .under(&flags);
        let count = |name| {
            options.get(name).and_then(|value| {
                value
                    .rsplit(':')
                    .next()?
                    .split('-')
                    .next()?
                    .parse::<u64>()
                    .ok()
            })
        };
        let wanted = usize::try_from(count("nodes").unwrap_or(1)).unwrap_or(usize::MAX);
        let excluded = hostlist::expand(options.get("exclude").unwrap_or_default())
            .map_err(|error| error.to_string())?;
        let job = tasks.last().map_or(1, |last| last.id.job() + 1);
        let ids = match options.get("array") {
            Some(array) => array
                .parse::<Indices>()?
                .tasks
                .into_iter()
                .map(|task| (JobId::Task(job, task), Some(task)))
                .collect(),
            None => vec![(JobId::Plain(job), None)],
        };
        for (id, index) in ids {
            let mut task = Task {
                id,
                comment: options.get("comment").unwrap_or_default().to_owned(),
                memory: Memory::in_options(&options)?.unwrap_or(DEFAULT_MEMORY),
                cpus: count("cpus-per-task")
                    .unwrap_or(1)
                    .saturating_mul(count("ntasks-per-node").unwrap_or(1)),
                gpus: ["gpus-per-node", "gres", "gpus"]
                    .into_iter()
                    .find_map(count)
                    .unwrap_or(0),
                limit: options
                    .get("time")
                    .and_then(|time| time.parse().ok())
                    .unwrap_or(LONGEST_TIME)
                    .min(LONGEST_TIME),
                nodes: Vec::new(),
                workload: (self.workload)(index),
                submitted: Instant::now(),
                released: None,
                cancelled: None,
            };
            let fitting = self
                .nodes
                .iter()
                .filter(|node| node.memory >= task.given() && !excluded.contains(&node.name));
            if fitting.clone().count() < wanted {
                return Err("sbatch: error: Batch job submission failed: Requested node configuration is not available".into());
            }
            if options.has("test-only") {
                return Ok(String::new());
            }
            let free: Vec<SimulatedNode> = fitting
                .filter(|node| node.health != Health::Unavailable)
                .take(wanted)
                .cloned()
                .collect();
            task.nodes = if free.len() == wanted {
                free
            } else {
                Vec::new()
            };
            if let (Mib(0), Some(node)) = (task.memory.mib, task.nodes.first()) {
                task.memory = Memory {
                    per: Form::Node,
                    mib: node.memory,
                };
            }
            tasks.push(task);
        }
        Ok(format!("{job}\n"))
    }

    /// The job's row and its batch step's, in the order of [`sacct::COLUMNS`].
    fn account(&self, task: &Task) -> String {
        let (state, given, nodes) = (task.state().0, task.given(), task.nodes.len().max(1) as u64);
        let end = task
            .fate()
            .map(|(_, at)| at)
            .filter(|at| *at <= Instant::now());
        let time = |at: Option<Instant>| {
            at.map_or("Unknown".to_owned(), |at| {
                (at - self.born).as_secs().to_string()
            })
        };
        let exit = match state {
            "OUT_OF_MEMORY" => "0:125".to_owned(),
            "FAILED" => format!("{}:0", task.workload.exit_code),
            _ => "0:0".to_owned(),
        };
        let tres = format!(
            "cpu={},gres/gpu={},mem={}M,node={nodes}",
            task.cpus * nodes,
            task.gpus * nodes,
            given.0 * nodes
        );
        let elapsed = end
            .zip(task.started())
            .map_or(0, |(end, start)| (end - start).as_secs())
            .to_string();
        let line = |id: &str, state: &str, max_rss: &str| {
            let (nodes, limit) = (nodes.to_string(), task.limit.0.to_string());
            let times = [time(Some(task.submitted)), time(task.started()), time(end)];
            row(&[
                id,
                "",
                state,
                &exit,
                "0:0",
                "",
                max_rss,
                &tres,
                &nodes,
                "",
                &task.node_list(),
                "main",
                &elapsed,
                &limit,
                &times[0],
                &times[1],
                &times[2],
                "",
            ])
        };
        let peak = task
            .workload
            .needs
            .map_or(String::new(), |needs| format!("{}M", needs.min(given).0));
        let step_state = if matches!(state, "TIMEOUT" | "NODE_FAIL") {
            "CANCELLED"
        } else {
            state
        };
        let ran = task
            .started()
            .is_some_and(|start| start <= end.unwrap_or_else(Instant::now));
        let batch = ran.then(|| line(&format!("{}.batch", task.id), step_state, &peak));
        line(&task.id.to_string(), state, "") + &batch.unwrap_or_default()
    }
}

/// Marks things as having happened now, unless they already have. It prints nothing.
fn stamp<'a>(times: impl Iterator<Item = &'a mut Option<Instant>>) -> String {
    for time in times {
        time.get_or_insert_with(Instant::now);
    }
    String::new()
}

fn show_job(task: &Task) -> String {
    let array = match task.id {
        JobId::Task(job, index) => format!(" ArrayJobId={job} ArrayTaskId={index}"),
        _ => String::new(),
    };
    let key = if task.memory.per == Form::Cpu {
        "MinMemoryCPU"
    } else {
        "MinMemoryNode"
    };
    format!(
        "JobId={}{array} JobState={} NodeList={} {key}={}\n",
        task.id.job(),
        task.state().0,
        task.node_list(),
        task.memory.mib
    )
}

fn sinfo(node: &SimulatedNode, tasks: &[Task]) -> String {
    let lost_under = |task: &Task| {
        task.state().0 == "NODE_FAIL" && task.nodes.iter().any(|own| own.name == node.name)
    };
    let state = match node.health {
        Health::Fails if tasks.iter().any(lost_under) => "down*",
        Health::Unavailable => "allocated",
        _ => "idle",
    };
    row(&[
        &node.name,
        "main*",
        state,
        "128",
        &node.memory.0.to_string(),
        "(null)",
        "(null)",
        &LONGEST_TIME.to_string(),
        "none",
    ])
}

impl Transport for Simulated {
    fn run<'a>(
        &'a self,
        command: &'a Command,
        sink: Sink<'a>,
    ) -> BoxFuture<'a, Result<i32, Error>> {
        let (stream, text, code) = match self.answer(command) {
            Ok(text) => (Stream::Stdout, text, 0),
            Err(text) => (Stream::Stderr, text, 1),
        };
        for line in text.split_inclusive('\n') {
            sink(stream, line);
        }
        Box::pin(async move { Ok(code) })
    }
}
