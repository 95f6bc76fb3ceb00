//! Decides whether a hop is followed by another, and what that one asks for. It does no I/O, so the
//! foreground loop and the watcher always decide alike.

use flow_slurm_client::sacct::Outcome;
use flow_slurm_client::{Indices, Mib, Minutes};

use super::{Chain, Ended, Hop, Stop};
use crate::now;
use crate::policy::{Amount, Bump};
use flow_slurm_client::{Memory, MemoryPer};

/// What the cluster says about the hop that ended, beyond its results.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// The memory that it had, if the site chose it.
    pub(crate) memory: Option<Memory>,
    /// The time limit that it had.
    pub(crate) time: Option<Minutes>,
    /// The largest node that it could run on.
    pub(crate) largest_node: Option<Mib>,
    /// The longest limit that its partitions allow.
    pub(crate) longest_time: Option<Minutes>,
    /// The nodes to blame for a node failure.
    pub(crate) failed_nodes: Vec<String>,
    /// Whether the job ended by being cancelled, as opposed to one task earlier on.
    pub(crate) cancelled: bool,
}

/// The next hop, if any, and the reason if a job or task that has a rule is not resubmitted.
#[derive(Debug, Default)]
pub(crate) struct Next {
    pub(crate) hop: Option<Hop>,
    pub(crate) gave_up: Option<Stop>,
}

impl Chain {
    /// The current hop's results for which the policy has a rule.
    pub(crate) fn covered(&self) -> Vec<&Ended> {
        let has_rule = |ended: &&Ended| match ended.outcome {
            _ if ended.cancelled => false,
            Some(Outcome::Oom) => !self.policy.on_oom.0.is_empty(),
            Some(Outcome::Timeout) => !self.policy.on_timeout.0.is_empty(),
            Some(Outcome::NodeFail) => !self.policy.on_node_fail.0.is_empty(),
            _ => false,
        };
        self.progress
            .current
            .results
            .iter()
            .filter(has_rule)
            .collect()
    }
}

/// Decides what follows the current hop. Call it only if [`Chain::covered`] is not empty.
pub(crate) fn next_hop(chain: &Chain, facts: &Facts) -> Next {
    let (last, covered) = (&chain.progress.current, chain.covered());
    if let Some(stop) = reason_to_stop(chain, facts) {
        return Next {
            hop: None,
            gave_up: Some(stop),
        };
    }
    let mut hop = Hop {
        number: last.number + 1,
        created: now(),
        memory: last.memory,
        time: last.time,
        exclude: last
            .exclude
            .iter()
            .chain(&facts.failed_nodes)
            .cloned()
            .collect(),
        ..Hop::default()
    };
    hop.exclude.sort();
    hop.exclude.dedup();
    let mut gave_up = None;
    let mut again: Vec<&Ended> = Vec::new();
    for outcome in [Outcome::NodeFail, Outcome::Timeout, Outcome::Oom] {
        let ended: Vec<&Ended> = covered
            .iter()
            .copied()
            .filter(|ended| ended.outcome == Some(outcome))
            .collect();
        let Some(first) = ended.first() else { continue };
        let peak = ended
            .iter()
            .filter_map(|ended| ended.measured.peak_mib)
            .max();
        let changed = match outcome {
            Outcome::Oom => {
                more_memory(chain, facts, first, peak).map(|memory| hop.memory = Some(memory))
            }
            Outcome::Timeout => more_time(chain, facts).map(|time| hop.time = Some(time)),
            _ => Ok(()),
        };
        match changed {
            Ok(()) => again.extend(ended),
            Err(stop) => gave_up = Some(stop),
        }
    }
    let tasks = again.iter().filter_map(|ended| ended.task()).collect();
    hop.tasks = last.tasks.as_ref().map(|all| Indices {
        tasks,
        throttle: all.throttle,
    });
    Next {
        hop: (!again.is_empty()).then_some(hop),
        gave_up,
    }
}

/// The reason why nothing of this hop may be resubmitted, if there is one.
fn reason_to_stop(chain: &Chain, facts: &Facts) -> Option<Stop> {
    if facts.cancelled {
        Some(Stop::new("cancelled", "the job was cancelled"))
    } else if chain.job.parts() > 1 {
        Some(Stop::new(
            "heterogeneous",
            "each part of a heterogeneous job has its own request; change that part's by hand",
        ))
    } else if chain.progress.current.number >= chain.policy.max_hops {
        Some(Stop::new(
            "max_hops",
            format!("max_hops is {}", chain.policy.max_hops),
        ))
    } else {
        None
    }
}

/// The next memory request. `peak` is the most that the job was seen to use on a node, so any
/// request below that is sure to run out again.
fn more_memory(
    chain: &Chain,
    facts: &Facts,
    ended: &Ended,
    peak: Option<Mib>,
) -> Result<Memory, Stop> {
    let per_node = ended.measured.request_mib;
    let Memory { per, mib } = (chain.progress.current.memory.or(facts.memory))
        .or(per_node.map(|mib| Memory {
            per: MemoryPer::Node,
            mib,
        }))
        .ok_or_else(|| {
            Stop::new(
                "request_unknown",
                "Slurm no longer says how much memory it had; give --mem",
            )
        })?;
    if mib == Mib(0) {
        return Err(Stop::new(
            "no_node_large_enough",
            "it already had all the memory of its node",
        ));
    }
    let units = ended.measured.on_each_node(per);
    let too_small = mib.max(Mib(peak.unwrap_or_default().0.div_ceil(units)));
    let raised = Memory {
        per,
        mib: raise(&chain.policy.on_oom.0, mib, too_small)?,
    };
    let Some(node) = facts.largest_node else {
        return Ok(raised);
    };
    let ceiling = Mib(node.0 / units);
    if ceiling <= too_small {
        return Err(Stop::new(
            "no_node_large_enough",
            format!("no node could hold {raised}: the largest has {node}"),
        ));
    }
    Ok(Memory {
        per,
        mib: raised.mib.min(ceiling),
    })
}

fn more_time(chain: &Chain, facts: &Facts) -> Result<Minutes, Stop> {
    let time = (chain
        .progress
        .current
        .time
        .or(chain.job.time())
        .or(facts.time))
    .ok_or_else(|| {
        Stop::new(
            "request_unknown",
            "Slurm does not say what its time limit was; give --time",
        )
    })?;
    let raised = raise(&chain.policy.on_timeout.0, time, time)?;
    match facts.longest_time {
        Some(longest) if longest <= time => Err(Stop::new(
            "partition_time_limit",
            format!("the partition allows no more than {longest}"),
        )),
        longest => Ok(longest.map_or(raised, |longest| raised.min(longest))),
    }
}

/// Raises `request` above `too_small`, with the first rule that can do so.
fn raise<A: Amount>(rules: &[Bump<A>], request: A, too_small: A) -> Result<A, Stop> {
    rules
        .iter()
        .find_map(|rule| rule.raise_past(request, too_small))
        .ok_or_else(|| {
            let last = rules.last().map(ToString::to_string).unwrap_or_default();
            let past = if too_small > request {
                format!(" past the measured {too_small}")
            } else {
                String::new()
            };
            Stop::new(
                "cannot_grow",
                format!("the request of {request} cannot grow{past} under {last}"),
            )
        })
}
