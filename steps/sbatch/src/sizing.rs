//! From an estimate to the request that is made.

use flow_slurm_client::{Mib, Node, Slurm};

use crate::estimate::{Estimate, Subject, estimate};
use crate::{Error, History, Resolved, Tuning};
use flow_slurm_client::{Memory, MemoryPer};

/// A job's memory, and how it was arrived at.
#[derive(Debug)]
pub struct Sizing {
    /// What the history says.
    pub estimate: Estimate,
    /// What to ask for. None leaves it to the site.
    pub request: Option<Memory>,
    /// Where the request comes from.
    pub source: Source,
    /// What limited the estimate.
    pub notes: Vec<String>,
}

/// Where a memory request comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// A flag, which beats any estimate.
    CommandLine,
    /// The estimate.
    History,
    /// The script, the settings or the site.
    ColdStart,
}

impl Sizing {
    /// The request and where it comes from, on one line.
    pub fn explain(&self) -> String {
        let request = self
            .request
            .map_or("the site's default memory".to_owned(), |memory| {
                memory.to_string()
            });
        let (confidence, why) = (self.estimate.confidence, &self.estimate.message);
        let line = match self.source {
            Source::CommandLine => format!("{request}, as given on the command line"),
            Source::History if self.estimate.mem_mib.is_none() => format!("{request}: {why}"),
            Source::History => format!(
                "{request}, estimated with {} confidence: {why}",
                confidence.name()
            ),
            Source::ColdStart => format!("{request}, the cold start: {why}"),
        };
        self.notes
            .iter()
            .fold(line, |line, note| format!("{line}; {note}"))
    }
}

impl History {
    /// Reads what accounting has gained since the last time. If that fails, it gives a note and no
    /// error, because an estimate can still be made.
    pub async fn top_up(&self, slurm: &Slurm) -> Option<String> {
        match self.catch_up(slurm).await {
            Ok(()) => None,
            Err(Error::Slurm(flow_slurm_client::Error::NoAccounting)) => {
                Some("this cluster keeps no accounting, so no peak is ever measured; only OOMs that flow saw, and imported runs, are known".into())
            }
            Err(error) => Some(format!("using only the stored history, because accounting could not be read: {error}")),
        }
    }
}

impl Resolved {
    /// Sizes the job from its history, in the form of request that it uses.
    pub async fn size(
        &self,
        slurm: &Slurm,
        history: &History,
        tuning: Tuning,
    ) -> Result<Sizing, Error> {
        let job = &self.job;
        let subject = Subject {
            identity: job.identity.clone(),
            alias: self.cluv_key.clone(),
            // Without `--nodes`, Slurm may spread tasks over any number.
            nodes: job
                .option("nodes")
                .map_or((!job.has("ntasks")).then_some(1), |nodes| {
                    nodes.parse().ok()
                }),
        };
        let estimate = estimate(&history.samples()?, &subject, tuning);
        let mut sizing = Sizing {
            request: job.memory,
            source: Source::ColdStart,
            notes: Vec::new(),
            estimate,
        };
        if self.memory_is_fixed {
            sizing.source = Source::CommandLine;
            return Ok(sizing);
        }
        let Some(mut per_node) = sizing.estimate.mem_mib.or(sizing.estimate.at_least_mib) else {
            return Ok(sizing);
        };
        let per = job.memory.map_or(MemoryPer::Node, |memory| memory.per);
        let counted = |run: &&crate::Sample| match per {
            MemoryPer::Node => true,
            MemoryPer::Cpu => run.measured.cpus.is_some(),
            MemoryPer::Gpu => run.measured.gpus.is_some(),
        };
        let Some(units) = sizing
            .estimate
            .runs
            .iter()
            .rev()
            .find(counted)
            .map(|run| run.measured.on_each_node(per))
        else {
            sizing.notes.push(format!(
                "the estimate is not used, because the history lacks the counts that --{} needs",
                per.option()
            ));
            return Ok(sizing);
        };
        if job.parts() > 1 {
            sizing
                .notes
                .push("a heterogeneous job is never resized".into());
            return Ok(sizing);
        }

        let mut mib = Mib(per_node.0.div_ceil(units));
        let nodes = job.cluster_of(slurm).nodes().await.unwrap_or_default();
        let largest = nodes
            .iter()
            .filter(|node| is_in(node, job.option("partition")))
            .map(|node| node.memory)
            .max();
        if let Some(largest) = largest.filter(|largest| largest.0 < mib.0.saturating_mul(units)) {
            sizing.notes.push(format!(
                "the estimate of {per_node} is cut to the largest node, which has {largest}"
            ));
            per_node = largest;
            mib = Mib(per_node.0 / units);
        }
        let only_raises = sizing.estimate.at_least_mib.is_some();
        if !(only_raises
            && job
                .memory
                .is_some_and(|cold| cold.mib >= mib || cold.mib == Mib(0)))
        {
            (sizing.request, sizing.source) = (Some(Memory { per, mib }), Source::History);
        }
        Ok(sizing)
    }
}

/// Whether a job that names these partitions, or none, could run on the node.
pub(crate) fn is_in(node: &Node, partitions: Option<&str>) -> bool {
    partitions.map_or(node.in_default_partition, |names| {
        names.split(',').any(|name| name == node.partition)
    })
}
