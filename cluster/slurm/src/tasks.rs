//! Runs a task with one process on each node, in as few steps as will do.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use flow_cluster::{Node, Pair, PairOutput, Part, SERVER_GRACE, Task, TaskOutput, Work};
use flow_engine::text::{count, shorten};
use flow_engine::{Problem, StepContext};
use flow_slurm_client::Slurm;
use futures::future::try_join_all;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::allocation::PATIENCE;
use super::problem;
use super::real::diagnose;
use super::srun::Srun;
use super::step::{End, Step};

/// The most nodes in one step. Each is sent the commands of all.
pub(super) const NODES_A_STEP: usize = 100;

/// How long a step may take to start. A container's image is imported first.
pub(super) const START: Duration = Duration::from_mins(2);
const CONTAINER_START: Duration = Duration::from_mins(10);

/// The most that is kept of what one node prints.
const LONGEST_OUTPUT: usize = 4 << 20;

/// A task in an allocation that is held.
pub(super) struct Tasks<'a> {
    pub(super) slurm: &'a Slurm,
    pub(super) job: u64,
    pub(super) task: &'a Task,
    pub(super) image: Option<String>,
    pub(super) context: &'a StepContext,
}

impl Tasks<'_> {
    pub(super) async fn run(
        &self,
        work: &[Work<'_>],
    ) -> Result<Vec<Result<TaskOutput, Problem>>, Problem> {
        self.context.waiting_for(format!(
            "{} on {}",
            self.task.name,
            count(work.len(), "node")
        ));
        let steps = work
            .chunks(NODES_A_STEP)
            .enumerate()
            .map(|(index, work)| self.run_to_end(index, work, Part::Alone));
        Ok(try_join_all(steps).await?.concat())
    }

    pub(super) async fn run_pairs(&self, pairs: &[Pair<'_>]) -> Result<Vec<PairOutput>, Problem> {
        self.context.waiting_for(format!(
            "{} on {}",
            self.task.name,
            count(pairs.len(), "pair")
        ));
        let sinfo = self
            .slurm
            .query("sinfo")
            .args(["--all", "-h", "-N", "-o", "%N %o"]);
        let listing = Slurm::persist(PATIENCE, || self.slurm.read(&sinfo))
            .await
            .map_err(problem)?;
        let addresses: HashMap<&str, &str> = listing
            .lines()
            .filter_map(|line| line.trim().split_once(' '))
            .collect();
        let steps = pairs
            .chunks(NODES_A_STEP)
            .enumerate()
            .map(|(index, pairs)| self.meet(index, pairs, &addresses));
        Ok(try_join_all(steps).await?.concat())
    }

    fn start(&self) -> Duration {
        if self.image.is_some() {
            CONTAINER_START
        } else {
            START
        }
    }

    fn step(&self, index: usize) -> Step {
        Step::new(
            self.slurm,
            self.job,
            format!("{}-{index}", self.task.name),
            self.context,
        )
    }

    async fn srun(&self, step: &Step, work: &[Work<'_>], heard: &Heard) -> Result<(), Problem> {
        let (srun, longest) = Srun::of_task(self.task, self.image.as_deref(), work)?;
        match step
            .run(
                self.slurm,
                srun,
                longest + self.start(),
                self.context,
                |_, line| heard.take(line),
            )
            .await?
        {
            End::Exited(_) => Ok(()),
            End::Silent => step.stop(self.slurm).await,
        }
    }

    async fn run_to_end(
        &self,
        index: usize,
        work: &[Work<'_>],
        part: Part,
    ) -> Result<Vec<Result<TaskOutput, Problem>>, Problem> {
        let heard = Heard::default();
        if !work.is_empty() {
            self.srun(&self.step(index), work, &heard).await?;
        }
        Ok(work
            .iter()
            .map(|work| self.output(&heard, work.node, part))
            .collect())
    }

    async fn meet(
        &self,
        index: usize,
        pairs: &[Pair<'_>],
        addresses: &HashMap<&str, &str>,
    ) -> Result<Vec<PairOutput>, Problem> {
        let servers: Vec<Work<'_>> = pairs
            .iter()
            .map(|pair| pair.server.serving(&pair.client, 2 * self.start()))
            .collect();
        let (step, heard) = (self.step(2 * index), Heard::default());
        let serve = async {
            let served = self.srun(&step, &servers, &heard).await;
            heard.end();
            served
        };
        let call = async {
            let _ = timeout(
                self.start(),
                heard.until(|lines| lines.ended || lines.of_node.len() == pairs.len()),
            )
            .await;
            let started: Vec<bool> = servers
                .iter()
                .map(|server| heard.of(server.node).is_ok())
                .collect();
            let clients = pairs
                .iter()
                .zip(&started)
                .filter(|(_, started)| **started)
                .map(|(pair, _)| {
                    let server = pair.server.node.name.as_str();
                    pair.client
                        .calling(addresses.get(server).unwrap_or(&server))
                });
            let outputs = self
                .run_to_end(2 * index + 1, &clients.collect::<Vec<_>>(), Part::Client)
                .await?;
            if timeout(SERVER_GRACE, heard.until(|lines| lines.ended))
                .await
                .is_err()
            {
                step.stop(self.slurm).await?;
            }
            Ok::<_, Problem>((started, outputs))
        };
        let (started, clients) = tokio::select! {
            called = call => called?,
            // The clients' side ends the wait, also when the servers end first.
            Err(problem) = serve => return Err(problem),
        };
        let mut clients = clients.into_iter();
        let output = |(work, started): (&Work<'_>, bool)| {
            let server = self.output(&heard, work.node, Part::Server);
            match started.then(|| clients.next()).flatten() {
                Some(client) => PairOutput { server, client },
                None => PairOutput::without_server(
                    work.node,
                    server
                        .err()
                        .unwrap_or_else(|| Problem::error("start_timeout", "it started too late")),
                ),
            }
        };
        Ok(servers.iter().zip(started).map(output).collect())
    }

    fn output(&self, heard: &Heard, node: &Node, part: Part) -> Result<TaskOutput, Problem> {
        let printed = heard.of(node)?;
        if let Some(folder) = printed.strip_prefix(Srun::NO_VOLUME) {
            let message = format!("{} has no folder {}", node.name, folder.trim());
            return Err(Problem::error("mount_failed", message)
                .with_fix("check the volume's path, and that its file system is mounted"));
        }
        TaskOutput::store(&printed, part, self.task.evidence(node, part), self.context)
    }
}

/// What one `srun --label` has printed so far.
#[derive(Default)]
struct Heard {
    lines: Mutex<Lines>,
    changed: Notify,
}

#[derive(Default)]
struct Lines {
    /// The node of each label, which its script names before anything else.
    node_of: HashMap<u32, String>,
    of_node: HashMap<String, String>,
    /// The last line that no node's script printed.
    complaint: String,
    known: Option<Problem>,
    ended: bool,
}

impl Heard {
    fn with<T>(&self, act: impl FnOnce(&mut Lines) -> T) -> T {
        act(&mut self.lines.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn take(&self, line: &str) {
        self.with(|lines| lines.take(line));
        self.changed.notify_one();
    }

    fn end(&self) {
        self.with(|lines| lines.ended = true);
        self.changed.notify_one();
    }

    async fn until(&self, reached: impl Fn(&Lines) -> bool) {
        while !self.with(|lines| reached(lines)) {
            self.changed.notified().await;
        }
    }

    fn of(&self, node: &Node) -> Result<String, Problem> {
        self.with(
            |lines| match (lines.of_node.get(&node.name), &lines.known) {
                (Some(text), _) => Ok(text.clone()),
                (None, Some(known)) => Err(known.clone()),
                (None, None) => Err(Problem::error(
                    "no_output",
                    format!("nothing started on {}. {}", node.name, lines.complaint),
                )
                .with_fix("see `scontrol show node`, and the node's slurmd log")),
            },
        )
    }
}

impl Lines {
    fn take(&mut self, line: &str) {
        let labelled = line
            .split_once(": ")
            .and_then(|(label, text)| Some((label.trim().parse().ok()?, text)));
        match labelled {
            Some((label, text))
                if let Some(output) = self
                    .node_of
                    .get(&label)
                    .and_then(|node| self.of_node.get_mut(node)) =>
            {
                if output.len() < LONGEST_OUTPUT {
                    output.push_str(text);
                }
            }
            Some((label, text)) if let Some(node) = text.strip_prefix(Srun::NODE_MARK) => {
                self.node_of.insert(label, node.trim().to_owned());
                self.of_node.insert(node.trim().to_owned(), String::new());
            }
            _ => {
                self.complaint = shorten(line.trim(), 300).into_owned();
                self.known = self.known.take().or_else(|| diagnose(&self.complaint));
            }
        }
    }
}
