//! A job, or one task of an array. Times count from the cluster's first job.

use std::sync::Arc;
use std::time::Duration;

use flow_slurm_client::{JobId, Minutes, Options, Workload};
use tokio::sync::Notify;

use super::node::Share;
use super::request::Request;

/// How long the controller remembers a job that has ended: Slurm's default `MinJobAge`.
pub(super) const MIN_JOB_AGE: Duration = Duration::from_mins(5);

/// The states of a job that a rehearsal can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Pending,
    Running,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    NodeFail,
}

impl State {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pending => "PENDING",
            Self::Running => "RUNNING",
            Self::Completed => "COMPLETED",
            Self::Failed => "FAILED",
            Self::Cancelled => "CANCELLED",
            Self::Timeout => "TIMEOUT",
            Self::OutOfMemory => "OUT_OF_MEMORY",
            Self::NodeFail => "NODE_FAIL",
        }
    }

    pub(super) fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

/// What one call of sbatch asked for. The tasks of an array share it.
pub(super) struct Submission {
    pub(super) request: Request,
    pub(super) options: Options,
    pub(super) partition: String,
    pub(super) time_limit: Option<Minutes>,
    /// How many tasks of the array may run at once.
    pub(super) throttle: Option<u32>,
    /// The folder that sbatch ran in.
    pub(super) dir: String,
    pub(super) command_line: String,
    pub(super) at: Duration,
}

impl Submission {
    pub(super) fn name(&self) -> &str {
        let default = if self.options.has("wrap") {
            "wrap"
        } else {
            "sbatch"
        };
        self.options.get("job-name").unwrap_or(default)
    }

    pub(super) fn limit(&self) -> Option<Duration> {
        let minutes = self.time_limit?.0;
        Some(Duration::from_secs(minutes.saturating_mul(60)))
    }
}

/// What a job's script does.
pub(super) enum Script {
    /// A user's script, which does what its workload says.
    Work(Workload),
    /// The script of a run's allocation. It exits once it has had no signal for `lease`, or never.
    Sleep { lease: Option<Duration> },
}

/// A step that `srun` has started and that has not ended.
pub(super) struct Step {
    pub(super) number: u32,
    pub(super) name: String,
    /// The nodes that no other step may use meanwhile. Empty under `--overlap`.
    pub(super) reserved: Vec<usize>,
    /// Tells its `srun` that the step was killed.
    pub(super) killed: Arc<Notify>,
}

pub(super) struct Job {
    pub(super) id: JobId,
    /// Its own number, which differs from its id in an array.
    pub(super) number: u64,
    pub(super) submission: Arc<Submission>,
    pub(super) script: Script,
    pub(super) comment: String,
    pub(super) dependency: String,
    pub(super) state: State,
    /// Why it is pending.
    pub(super) reason: String,
    /// The earliest time at which it may start. `None` while it is held.
    pub(super) eligible: Option<Duration>,
    pub(super) started: Option<Duration>,
    /// When and how it will end, while it runs.
    pub(super) due: Option<(Duration, State)>,
    pub(super) ended: Option<Duration>,
    /// Its nodes by position, in order, and as a host list.
    pub(super) nodes: Vec<usize>,
    pub(super) node_list: String,
    /// What it holds on its first node.
    pub(super) share: Share,
    pub(super) steps: Vec<Step>,
    pub(super) steps_started: u32,
}

impl Job {
    /// A job that has just been submitted, and is held.
    pub(super) fn new(
        id: JobId,
        number: u64,
        submission: &Arc<Submission>,
        script: Script,
    ) -> Self {
        let option = |name| submission.options.get(name).unwrap_or_default().to_owned();
        Self {
            id,
            number,
            submission: Arc::clone(submission),
            script,
            comment: option("comment"),
            dependency: option("dependency"),
            state: State::Pending,
            reason: "JobHeldUser".to_owned(),
            eligible: None,
            started: None,
            due: None,
            ended: None,
            nodes: Vec::new(),
            node_list: String::new(),
            share: Share::default(),
            steps: Vec::new(),
            steps_started: 0,
        }
    }

    /// Lets a held job start, as soon as the scheduler next looks.
    pub(super) fn release(&mut self, now: Duration) {
        if self.state == State::Pending && self.eligible.is_none() {
            self.eligible = Some(now + Duration::from_secs(1));
            self.reason.clear();
        }
    }

    /// Works out when and how the running job will end. A sleeping script starts its lease anew.
    pub(super) fn set_due(&mut self, now: Duration, on_failing_node: bool) {
        let limit = self.submission.limit();
        let by_itself = match &self.script {
            Script::Sleep { lease } => lease.map(|lease| (lease, State::Completed)),
            Script::Work(work) => {
                let runs_for = work.runs_for.min(limit.unwrap_or(Duration::MAX));
                Some(if on_failing_node {
                    (runs_for / 2, State::NodeFail)
                } else if work.needs.is_some_and(|needs| needs.0 > self.share.memory) {
                    (runs_for / 10, State::OutOfMemory)
                } else if work.exit_code == 0 {
                    (work.runs_for, State::Completed)
                } else {
                    (work.runs_for, State::Failed)
                })
            }
        };
        let by_itself = by_itself.map(|(after, state)| (now.saturating_add(after), state));
        let started = self.started.unwrap_or(now);
        let by_limit = limit.map(|limit| (started.saturating_add(limit), State::Timeout));
        self.due = (by_itself.into_iter().chain(by_limit)).min_by_key(|(at, _)| *at);
    }

    /// Whether `name` is this job's id, or that of its array.
    pub(super) fn is_named(&self, name: &JobId) -> bool {
        match name {
            JobId::Plain(number) => self.id.job() == *number || self.number == *number,
            task => self.id == *task,
        }
    }

    /// Whether squeue and scontrol still know it. Accounting always does.
    pub(super) fn is_remembered(&self, now: Duration) -> bool {
        (self.ended).is_none_or(|ended| now.saturating_sub(ended) < MIN_JOB_AGE)
    }

    pub(super) fn elapsed(&self, now: Duration) -> Duration {
        let until = self.ended.unwrap_or(now);
        until.saturating_sub(self.started.unwrap_or(until))
    }

    /// `code:signal`, as Slurm prints it.
    pub(super) fn exit_code(&self) -> String {
        match (self.state, &self.script) {
            (State::OutOfMemory, _) => "0:125".to_owned(),
            (State::Failed, Script::Work(work)) => format!("{}:0", work.exit_code),
            _ => "0:0".to_owned(),
        }
    }

    /// What it holds on all of its nodes, in the notation of `AllocTRES`.
    pub(super) fn resources(&self) -> String {
        let nodes = self.nodes.len() as u64;
        let Share { cpus, memory, gpus } = self.share;
        let gpus = match gpus * nodes {
            0 => String::new(),
            gpus => format!("gres/gpu={gpus},"),
        };
        match nodes {
            0 => String::new(),
            _ => format!(
                "cpu={},{gpus}mem={}M,node={nodes}",
                cpus * nodes,
                memory * nodes
            ),
        }
    }
}
