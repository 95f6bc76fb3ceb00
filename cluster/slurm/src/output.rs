//! Sorts what one `srun --label` prints into the output of each node.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use flow_engine::Problem;
use flow_engine::text::shorten;
use tokio::sync::Notify;

use crate::problems::{diagnose, failed_nodes, node_lost};
use crate::srun::Srun;

/// The most that is kept of what one node prints.
const LONGEST_OUTPUT: usize = 4 << 20;

/// What a step has printed so far.
#[derive(Default)]
pub(crate) struct StepOutput {
    lines: Mutex<Lines>,
    changed: Notify,
}

#[derive(Default)]
struct Lines {
    /// The node behind each label. A node's script prints its name before anything else.
    node_of: HashMap<u32, String>,
    of_node: HashMap<String, String>,
    /// The step's nodes that Slurm has given up on.
    lost: HashSet<String>,
    /// The last line that no node's script printed.
    complaint: String,
    /// Why the step could not start on some nodes, if srun has said so.
    cause: Option<Problem>,
    has_ended: bool,
}

impl StepOutput {
    fn lock(&self) -> MutexGuard<'_, Lines> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Lines)) {
        change(&mut self.lock());
        self.changed.notify_one();
    }

    /// Takes one line of srun's output.
    pub(crate) fn add(&self, line: &str) {
        self.change(|lines| lines.add(line));
    }

    /// Records a node that was lost before the step began.
    pub(crate) fn mark_lost(&self, node: &str) {
        self.change(|lines| drop(lines.lost.replace(node.to_owned())));
    }

    /// Records that srun has exited.
    pub(crate) fn mark_ended(&self) {
        self.change(|lines| lines.has_ended = true);
    }

    async fn until(&self, reached: impl Fn(&Lines) -> bool) {
        while !reached(&self.lock()) {
            self.changed.notified().await;
        }
    }

    /// Waits until each of the step's `nodes` has started or is lost, or until srun has exited.
    pub(crate) async fn all_started(&self, nodes: usize) {
        self.until(|lines| {
            let lost = lines.lost.iter();
            let never_started = lost.filter(|node| !lines.of_node.contains_key(*node));
            lines.has_ended || lines.of_node.len() + never_started.count() >= nodes
        })
        .await;
    }

    /// Waits until srun has exited.
    pub(crate) async fn ended(&self) {
        self.until(|lines| lines.has_ended).await;
    }

    pub(crate) fn has_started(&self, node: &str) -> bool {
        self.lock().of_node.contains_key(node)
    }

    /// Takes out what a node printed, and gives it to `read`. If that fails, or the node printed
    /// nothing, the error says what Slurm knows of the cause.
    pub(crate) fn read<T>(
        &self,
        node: &str,
        read: impl FnOnce(&str) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let mut lines = self.lock();
        let result = match (lines.of_node.remove(node), &lines.cause) {
            (Some(text), _) => read(&text),
            (None, Some(cause)) => Err(cause.clone()),
            (None, None) => {
                let message = format!("nothing started on {node}. {}", lines.complaint);
                Err(Problem::error("no_output", message)
                    .with_fix("see `scontrol show node`, and the node's slurmd log"))
            }
        };
        match result {
            Err(_) if lines.lost.contains(node) => Err(node_lost(node)),
            result => result,
        }
    }
}

impl Lines {
    fn add(&mut self, line: &str) {
        let labelled = line
            .split_once(": ")
            .and_then(|(label, text)| Some((label.trim().parse().ok()?, text)));
        match labelled {
            Some((label, text))
                if let Some(output) =
                    (self.node_of.get(&label)).and_then(|node| self.of_node.get_mut(node)) =>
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
                self.lost.extend(failed_nodes(line));
                self.complaint = shorten(line.trim(), 300).into_owned();
                self.cause = self.cause.take().or_else(|| diagnose(&self.complaint));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_node_is_blamed_only_for_output_that_is_missing() {
        let output = StepOutput::default();
        for line in [
            "0: --- flow node n1\n",
            "1: --- flow node n2\n",
            "0: done\n",
            "srun: error: Node failure on n[1-3]\n",
        ] {
            output.add(line);
        }
        let reason = |node| {
            let complete = |text: &str| match text {
                "done\n" => Ok(()),
                _ => Err(Problem::error("incomplete_log", "")),
            };
            (output.read(node, complete).err()).map_or(String::new(), |problem| problem.reason)
        };
        assert_eq!(
            ["n1", "n2", "n3", "n4"].map(reason),
            ["", "node_lost", "node_lost", "no_output"]
        );
    }
}
