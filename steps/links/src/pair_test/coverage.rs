//! What a step tested, and why it left out the rest.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use flow_cluster::Node;
use flow_engine::text::count;
use flow_engine::{Check, Status, StepContext};
use schemars::JsonSchema;
use serde::Serialize;

use super::{PairTestRun, Participants};
use crate::locator::Verdict;

/// What was tested, out of how much.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub(super) struct Coverage {
    /// The nodes.
    nodes: Share,
    /// Their fabric NICs. A test of whole nodes has none.
    nics: Share,
    /// The pairs of nodes that the pattern and the retests asked for.
    pairs: Share,
    /// How many pairs the full mesh has.
    possible_pairs: usize,
    /// The nodes and NICs that were not tested.
    pub(super) untested: Vec<Untested>,
    /// The pairs that were asked for, and not tested.
    untested_pairs: Vec<[String; 2]>,
}

/// A count, out of how many.
#[derive(Debug, Default, Serialize, JsonSchema)]
struct Share {
    /// How many there are.
    expected: usize,
    /// How many were measured, whether they passed or not.
    tested: usize,
}

/// A node or a NIC that was not tested.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(super) struct Untested {
    /// The node.
    pub(super) node: String,
    /// The NIC. Null for the whole node.
    pub(super) device: Option<String>,
    /// Why, as a snake_case code.
    pub(super) reason: String,
}

impl Coverage {
    /// What is known to be left out before any test has run.
    pub(super) fn before_tests(participants: &Participants) -> Self {
        Self {
            untested: participants.untested.clone(),
            possible_pairs: participants.possible_pairs,
            ..Self::default()
        }
    }

    /// Adds the NICs and the pairs of one group's tests.
    pub(super) fn add(&mut self, run: &PairTestRun, verdict: &Verdict) {
        for (node, rail) in run.locator.nics() {
            let member = &run.members[node];
            let problem = run.absent.get(&node).or(run.stopped.as_ref());
            let reason = problem.map_or(Untested::NO_PARTNER, |problem| &problem.reason);
            let is_unproven = verdict.unproven.contains(&(node, rail));
            match (is_unproven, member.device(rail)) {
                _ if member.is_lent => {}
                (false, device) => self.nics.tested += usize::from(device.is_some()),
                (true, Some(device)) => {
                    let nic = Untested::nic(member.node, device, reason);
                    self.untested.push(nic);
                }
                (true, None) if run.absent.contains_key(&node) => {}
                (true, None) => self.untested.push(Untested::node(member.node, reason)),
            }
        }
        let paths = run.results().map(|(seen, _)| seen.path);
        let met: BTreeSet<_> = paths
            .map(|path| (path.from.min(path.to), path.from.max(path.to)))
            .collect();
        let missed = run.planned.difference(&met);
        self.untested_pairs
            .extend(missed.map(|(a, b)| [*a, *b].map(|node| run.name(node).to_owned())));
        self.pairs.expected += run.planned.len();
        self.pairs.tested += met.len();
    }

    /// What was left out of the nodes that count as untested. A node that lacks only a broken NIC
    /// counts as tested, because that NIC has its own finding.
    fn gaps(&self) -> impl Iterator<Item = &Untested> {
        self.untested.iter().filter(|part| !part.is_broken())
    }

    /// Works out the totals. They count all that was asked for, including withheld nodes.
    pub(super) fn add_up(&mut self, participants: &Participants) {
        let missed: HashSet<&String> = self.gaps().map(|part| &part.node).collect();
        self.nodes = Share {
            expected: participants.nodes.len() + participants.withheld.len(),
            tested: participants.nodes.len() - missed.len(),
        };
        let named = self.untested.iter().filter(|part| part.device.is_some());
        self.nics.expected = self.nics.tested + named.count() + participants.unseen_nics;
    }

    /// Tells the run which nodes were tested.
    pub(super) fn report(&self, participants: &Participants, context: &StepContext) {
        let mut missed = HashSet::new();
        for part in self.gaps() {
            context.untested_node(&part.node, &part.reason);
            missed.insert(&part.node);
        }
        context.tested_nodes(participants.names().filter(|name| !missed.contains(name)));
        if participants.is_narrowed {
            context.narrow_nodes(participants.names());
        }
    }

    /// Names the withheld nodes too. They do not count against this step, since the step that
    /// found their fault has reported it.
    pub(super) fn list_withheld(&mut self, participants: &Participants) {
        let nodes = participants.withheld.iter();
        self.untested
            .extend(nodes.map(|node| Untested::node(node, Untested::FAILED_EARLIER)));
    }

    /// A row such as "2047 of 2048 NICs". The step's problem says why any are missing.
    pub(super) fn row(&self) -> Option<Check> {
        let (name, share, noun) = match self.nics.expected {
            0 => ("nodes tested", &self.nodes, "node"),
            _ => ("NICs tested", &self.nics, "NIC"),
        };
        let status = if share.tested == share.expected {
            Status::Pass
        } else if self.untested.iter().any(Untested::is_broken) {
            Status::Fail
        } else {
            Status::Skipped
        };
        Some(Check::judged(name, status, share.in_words(noun)?, "all"))
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shares = [
            self.nodes.in_words("node"),
            self.nics.in_words("NIC"),
            self.pairs.in_words("pair"),
        ];
        f.write_str(&shares.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl Share {
    fn in_words(&self, noun: &str) -> Option<String> {
        (self.expected > 0).then(|| format!("{} of {}", self.tested, count(self.expected, noun)))
    }
}

impl Untested {
    pub(super) const FAILED_EARLIER: &str = "failed_earlier_check";
    pub(super) const DOWN: &str = "nic_down";
    pub(super) const MISSING: &str = "nic_missing";
    pub(super) const NO_PARTNER: &str = "no_partner";

    pub(super) fn node(node: &Node, reason: &str) -> Self {
        Self {
            node: node.name.clone(),
            device: None,
            reason: reason.to_owned(),
        }
    }

    pub(super) fn nic(node: &Node, device: &str, reason: &str) -> Self {
        Self {
            device: Some(device.to_owned()),
            ..Self::node(node, reason)
        }
    }

    /// Whether it is a NIC that was left out because it is already known to be at fault.
    pub(super) fn is_broken(&self) -> bool {
        [Self::DOWN, Self::MISSING, Self::FAILED_EARLIER].contains(&self.reason.as_str())
    }

    pub(super) fn is_missing(&self) -> bool {
        self.reason == Self::MISSING
    }
}

impl fmt::Display for Untested {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = self
            .device
            .as_ref()
            .map(|device| format!("{device} on "))
            .unwrap_or_default();
        write!(
            f,
            "{device}{} ({})",
            self.node,
            self.reason.replace('_', " ")
        )
    }
}

/// What to do about parts that were left out for `reason`.
pub(super) fn advice(reason: &str) -> &'static str {
    match reason {
        "no_rdma_nic" | "no_inventory" => {
            "see what `net-checks` says of these nodes; a fabric without RDMA is tested by TCP and NCCL alone"
        }
        "no_gpu" => "set `gpudirect` to `off` to test with host memory",
        "image_lacks_efa" => {
            "the default image's perftest cannot use EFA: give an image whose perftest was built against libefa (`tools_image` in the playbooks), or leave this test out with `tests=[tcp]`; NCCL measures EFA too"
        }
        "gpus_unproven" => {
            "these nodes were tested from host memory only; fix what kept their GPUs from being checked, and test again"
        }
        "unknown_rate" => "give the thresholds in Gb/s",
        _ => "choose at least two good nodes of each type",
    }
}
