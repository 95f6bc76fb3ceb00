//! How much memory a job used. `MaxRSS` is one task's peak, but a request is for a whole node.

use super::record::{Record, Step};
use crate::Mib;

/// A job's measured memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The largest single task: the highest `MaxRSS`.
    pub task: Mib,
    /// The largest step on one node: all its tasks there together.
    pub step: Mib,
    /// All that one node held: the steps that ran at the same time, and the batch script.
    pub node: Mib,
}

impl Step {
    /// Bytes on its fullest node.
    pub(super) fn on_a_node(&self, job_nodes: Option<u32>) -> Option<u64> {
        let nodes = self.nodes.or(job_nodes).unwrap_or(1);
        let largest = self.max_rss?;
        let all_as_large = self
            .tasks
            .map(|tasks| largest.saturating_mul(tasks.div_ceil(nodes).into()));
        // The total over all nodes is an upper bound for one, and exact when there is only one.
        let estimate = match (all_as_large, self.total_rss) {
            (Some(estimate), Some(total)) => estimate.min(total),
            (None, Some(total)) => total / u64::from(nodes),
            (estimate, None) => estimate.unwrap_or(largest),
        };
        Some(estimate.max(largest))
    }
}

impl Record {
    /// What the job used, if anything was measured.
    pub fn usage(&self) -> Option<Usage> {
        let steps = || self.steps.iter().filter(|step| !step.is_extern());
        let on_a_node = |step: &Step| step.on_a_node(self.node_count);
        let task = steps()
            .filter_map(|step| step.max_rss)
            .max()
            .or(self.max_rss)?;
        let step = steps().filter_map(on_a_node).max().unwrap_or(task);
        let batch = steps()
            .filter(|step| step.is_batch())
            .filter_map(on_a_node)
            .max()
            .unwrap_or(0);
        let node = batch.saturating_add(self.most_at_once()).max(step);
        Some(Usage {
            task: Mib::from_bytes(task),
            step: Mib::from_bytes(step),
            node: Mib::from_bytes(node),
        })
    }

    /// The most tasks in any `srun` step, if that column was saved.
    pub fn tasks(&self) -> Option<u32> {
        self.srun_steps().filter_map(|step| step.tasks).max()
    }

    fn srun_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps
            .iter()
            .filter(|step| !step.is_batch() && !step.is_extern())
    }

    /// Bytes on a node from `srun` steps. Steps that overlap in time are taken to be spread evenly.
    fn most_at_once(&self) -> u64 {
        let job_nodes = self.node_count.unwrap_or(1);
        let mut most = 0;
        let mut changes = Vec::new();
        for step in self.srun_steps() {
            let Some(size) = step.on_a_node(self.node_count) else {
                continue;
            };
            most = most.max(size);
            if let Some((start, end)) = step.ran.filter(|(start, end)| start < end) {
                let share = i128::from(size) * i128::from(step.nodes.unwrap_or(job_nodes))
                    / i128::from(job_nodes);
                changes.extend([(start, share), (end, -share)]);
            }
        }
        // Within one second, a step that ends sorts before one that starts.
        changes.sort_unstable();
        let mut held = 0;
        for (_, change) in changes {
            held += change;
            most = most.max(u64::try_from(held).unwrap_or(0));
        }
        most
    }
}

#[cfg(test)]
mod tests {
    use crate::sacct::parse;

    #[test]
    fn a_node_holds_all_its_tasks_and_the_script() {
        let header = "JobID|NNodes|NTasks|MaxRSS|TRESUsageInTot|Start|End";
        for (why, rows, want) in [
            (
                "four tasks",
                "1|1|||||\n1.batch|1|1|10M|||\n1.0|1|4|100M|||",
                (100, 400, 410),
            ),
            (
                "two nodes",
                "1|2|||||\n1.batch|1|1|10M|||\n1.0|2|4|100M|||",
                (100, 200, 210),
            ),
            (
                "one large rank",
                "1|1|||||\n1.0|1|4|100M|mem=130M||",
                (100, 130, 130),
            ),
            (
                "steps in turn",
                "1|1|||||\n1.0|1|1|100M||0|5\n1.1|1|1|50M||5|9",
                (100, 100, 100),
            ),
            (
                "steps at once",
                "1|1|||||\n1.0|1|1|100M||0|5\n1.1|1|1|50M||1|9",
                (100, 100, 150),
            ),
        ] {
            let usage = parse(&format!("{header}\n{rows}")).unwrap().records[0]
                .usage()
                .unwrap();
            assert_eq!((usage.task.0, usage.step.0, usage.node.0), want, "{why}");
        }
    }

    #[test]
    fn a_request_is_read_for_one_node() {
        for (cells, want) in [("3000M|2|2", 1500), ("2Gn|2|8", 2048), ("50Mc|2|8", 200)] {
            let report = parse(&format!("JobID|ReqMem|NNodes|AllocCPUS\n1|{cells}")).unwrap();
            assert_eq!(report.records[0].memory.unwrap().0, want, "{cells}");
        }
    }
}
