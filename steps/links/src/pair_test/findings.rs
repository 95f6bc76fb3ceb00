//! Says in words where each fault lies, what shows it, and what to try.

use std::collections::{BTreeMap, BTreeSet};

use flow_engine::text::{count, some_of};
use flow_engine::{Component, Finding, Status};
use flow_rdma::pair::Cause;

use super::{Measure, PairTestRun, Subject};
use crate::locator::{Fault, Piece, Place, Verdict};

/// The most results that a finding quotes.
const MOST_EVIDENCE: usize = 6;

/// The most names in one sentence.
const MOST_NAMES: usize = 6;

/// A finding, and the nodes that it touches.
pub(super) struct Blame {
    pub(super) finding: Finding,
    pub(super) nodes: BTreeSet<usize>,
    /// Whether the fault is the nodes' own. Otherwise they may only suffer from it.
    pub(super) is_theirs: bool,
}

impl PairTestRun<'_> {
    pub(super) fn blames(&self, verdict: &Verdict) -> Vec<Blame> {
        let mut by_node: BTreeMap<usize, Vec<(usize, &Fault)>> = BTreeMap::new();
        let mut blames = Vec::new();
        for fault in verdict
            .faults
            .iter()
            .filter(|fault| fault.status != Status::Error)
        {
            match &fault.place {
                Place::In(Piece::Nic { node, rail }) => {
                    by_node.entry(*node).or_default().push((*rail, fault));
                }
                Place::In(Piece::Uplinks { leaf }) => {
                    blames.push(self.of_leaf(*leaf, fault, verdict));
                }
                Place::Among(pieces) => blames.push(self.undecided(pieces, fault, verdict)),
                Place::Between(a, b) => blames.push(self.of_path(*a, *b, fault, verdict)),
            }
        }
        for (node, faults) in by_node {
            let nics = self.members[node].nics.iter().flatten().count();
            match faults.iter().max_by_key(|(_, fault)| fault.status) {
                Some((_, worst))
                    if self.subject == Subject::Nodes || (nics > 2 && faults.len() == nics) =>
                {
                    blames.push(self.of_node(node, worst, verdict));
                }
                _ => blames.extend(
                    faults
                        .iter()
                        .map(|(rail, fault)| self.of_nic(node, *rail, fault, verdict)),
                ),
            }
        }
        blames
    }

    fn of_nic(&self, node: usize, rail: usize, fault: &Fault, verdict: &Verdict) -> Blame {
        let member = &self.members[node];
        let leaf = member.nics[rail]
            .and_then(|nic| nic.leaf)
            .and_then(|leaf| self.switches.name(leaf));
        let culprit = match (self.first_cause(fault), leaf) {
            (Some(Cause::Memory), _) => "GPUDirect on this node, not the link".to_owned(),
            (_, Some(leaf)) => format!("this NIC or its cable, up to its port on {leaf}"),
            (_, None) => "this NIC or its cable".to_owned(),
        };
        let summary = format!(
            "{} falls short with partners that are known to be good ({}): {culprit}",
            self.nic_name(node, rail),
            self.symptom(fault, verdict)
        );
        let mut finding = self.finding(fault, Component::Nic, summary);
        finding.node = Some(self.name(node).to_owned());
        finding.device = member.device(rail).map(str::to_owned);
        finding.fix = Some(self.own_fix(fault).to_owned());
        if let Some(rail) = member.rail(rail) {
            let details = [
                ("bus_id", rail.bus_id.as_deref()),
                ("guid", rail.guid.as_deref()),
                ("leaf", leaf),
            ];
            finding.details.extend(
                details
                    .into_iter()
                    .filter_map(|(key, value)| Some((key.to_owned(), value?.into()))),
            );
        }
        Blame {
            finding,
            nodes: [node].into(),
            is_theirs: true,
        }
    }

    fn of_node(&self, node: usize, fault: &Fault, verdict: &Verdict) -> Blame {
        let (name, symptom) = (self.name(node), self.symptom(fault, verdict));
        let (summary, fix) = match self.subject {
            Subject::Nodes => (
                format!("{name} falls short with partners that are known to be good ({symptom})"),
                self.own_fix(fault),
            ),
            Subject::Nics => (
                format!(
                    "every NIC of {name} falls short with partners that are known to be good ({symptom}): the cause is in the node"
                ),
                "compare its driver, firmware, nvidia_peermem, ACS and IOMMU settings with those of a good node",
            ),
        };
        let finding = Finding {
            node: Some(name.to_owned()),
            fix: Some(fix.to_owned()),
            ..self.finding(fault, Component::Node, summary)
        };
        Blame {
            finding,
            nodes: [node].into(),
            is_theirs: true,
        }
    }

    fn of_leaf(&self, leaf: usize, fault: &Fault, verdict: &Verdict) -> Blame {
        let (nodes, symptom) = (self.nodes_on(leaf), self.symptom(fault, verdict));
        let finding = if let Some(name) = self.switch_name(leaf) {
            let summary = format!(
                "the uplinks of {name} hold back traffic between good NICs ({symptom}); {} hang on it",
                count(nodes.len(), "node")
            );
            let fix = format!(
                "check the state, rate and error counters of the ports from {name} to the spine, and their cables"
            );
            Finding {
                switch: Some(name.to_owned()),
                fix: Some(fix),
                ..self.finding(fault, Component::Switch, summary)
            }
        } else {
            let summary = format!(
                "{} do well among themselves, but not with the other nodes ({symptom}): probably a switch that they share",
                self.group_name(leaf)
            );
            let fix = if self.survey.is_group(leaf) {
                "check the uplinks of the switch that these nodes share; give `switches` a file or a label to have it named"
            } else {
                "run the playbook `net-bandwidth`, which tells the switches of these nodes apart"
            };
            Finding {
                fix: Some(fix.to_owned()),
                ..self.finding(fault, Component::Link, summary)
            }
        };
        self.suffered(finding, nodes)
    }

    fn of_path(&self, a: usize, b: usize, fault: &Fault, verdict: &Verdict) -> Blame {
        let summary = format!(
            "the path between {} and {} is bad ({}), though each does well with others",
            self.name(a),
            self.name(b),
            self.symptom(fault, verdict)
        );
        let fix = "trace the route between them (ibtracert, traceroute), and read the error counters of each port on it";
        self.suffered(
            Finding {
                fix: Some(fix.to_owned()),
                ..self.finding(fault, Component::Link, summary)
            },
            [a, b].into(),
        )
    }

    fn undecided(&self, pieces: &BTreeSet<Piece>, fault: &Fault, verdict: &Verdict) -> Blame {
        let leaves: Vec<usize> = pieces.iter().filter_map(Piece::leaf).collect();
        // Two groups share one cut, so naming the smaller is only the shorter way to say where.
        if let [a, b] = leaves[..]
            && pieces.len() == 2
            && self.survey.is_group(a)
        {
            return self.of_leaf(
                std::cmp::min_by_key(a, b, |leaf| self.nodes_on(*leaf).len()),
                fault,
                verdict,
            );
        }
        let (mut nodes, mut suspects) = (BTreeSet::new(), Vec::new());
        for piece in pieces {
            match *piece {
                Piece::Nic { node, rail } => {
                    nodes.insert(node);
                    suspects.push(self.nic_name(node, rail));
                }
                Piece::Uplinks { leaf } => {
                    nodes.extend(self.nodes_on(leaf));
                    let name = self.switch_name(leaf);
                    let name = name.map_or_else(|| self.group_name(leaf), str::to_owned);
                    suspects.push(format!("the uplinks of {name}"));
                }
            }
        }
        let (symptom, among) = (self.symptom(fault, verdict), some_of(&suspects, MOST_NAMES));
        let everywhere = self.members.len() > 2
            && leaves.len() < pieces.len()
            && nodes.len() == self.members.len();
        let (summary, fix) = if everywhere {
            let fix = "look for what all nodes share: the threshold, the image, MTU, GID index, GPUDirect, a firewall, or the switch";
            (
                format!(
                    "no partner is known to be good ({symptom}), so the evidence cannot decide between {among}"
                ),
                self.trouble_fix(fault).unwrap_or(fix),
            )
        } else if leaves.len() == pieces.len() {
            (
                format!(
                    "traffic between good NICs is held back ({symptom}), and the evidence cannot decide between {among}"
                ),
                "test again with nodes of one more leaf switch, or read the counters of these uplinks",
            )
        } else {
            (
                format!(
                    "a link is bad ({symptom}), and the evidence cannot decide between {among}"
                ),
                "test again with one more node on the same switch, or swap the cables one at a time",
            )
        };
        let component = if leaves.len() == pieces.len() {
            Component::Switch
        } else {
            Component::Link
        };
        let mut finding = Finding {
            fix: Some(fix.to_owned()),
            ..self.finding(fault, component, summary)
        };
        finding.details.insert("undecided".to_owned(), true.into());
        finding
            .details
            .insert("suspects".to_owned(), suspects.into());
        self.suffered(finding, nodes)
    }

    fn suffered(&self, mut finding: Finding, nodes: BTreeSet<usize>) -> Blame {
        finding.nodes = nodes.iter().map(|node| self.name(*node).into()).collect();
        Blame {
            finding,
            nodes,
            is_theirs: false,
        }
    }

    fn finding(&self, fault: &Fault, component: Component, summary: String) -> Finding {
        let evidence = fault
            .evidence
            .iter()
            .take(MOST_EVIDENCE)
            .map(|index| self.quote(*index))
            .collect();
        Finding {
            evidence,
            ..Finding::new(fault.status, component, summary)
        }
    }

    /// One result, with the file that holds it.
    pub(super) fn quote(&self, index: usize) -> String {
        let (path, note) = (self.survey.observations()[index].path, &self.notes[index]);
        let lane = self.survey.lane(path);
        let (from, to) = (
            self.nic_name(path.from, lane.from),
            self.nic_name(path.to, lane.to),
        );
        format!(
            "{from} to {to}, {}: {} ({})",
            self.measures[lane.kind].name,
            self.result(index),
            note.evidence
        )
    }

    fn result(&self, index: usize) -> String {
        match (
            self.survey.observations()[index].value,
            &self.notes[index].trouble,
        ) {
            (Some(value), _) => self.measure_of(index).amount(value),
            (None, Some(trouble)) => trouble.line.clone(),
            (None, None) => "no result".to_owned(),
        }
    }

    /// The most telling result, beside what it should have been.
    fn symptom(&self, fault: &Fault, verdict: &Verdict) -> String {
        let index = fault.evidence[0];
        let (seen, measure) = (&self.survey.observations()[index], self.measure_of(index));
        let median = verdict.medians[self.survey.lane(seen.path).kind];
        let beside = match (seen.value, measure.limits, median) {
            (Some(_), _, Some(median)) if seen.status == Status::Pass => format!(
                ", an outlier against the fleet's median of {}",
                measure.amount(median)
            ),
            (Some(_), Some(limits), _) => format!(", where {} passes", measure.amount(limits.pass)),
            (Some(_), None, Some(median)) => {
                format!(", against a median of {}", measure.amount(median))
            }
            _ => String::new(),
        };
        format!("{}: {}{beside}", measure.name, self.result(index))
    }

    fn measure_of(&self, index: usize) -> &Measure {
        &self.measures[self
            .survey
            .lane(self.survey.observations()[index].path)
            .kind]
    }

    fn first_cause(&self, fault: &Fault) -> Option<Cause> {
        Some(self.notes[fault.evidence[0]].trouble.as_ref()?.cause)
    }

    fn trouble_fix(&self, fault: &Fault) -> Option<&'static str> {
        let trouble = self.notes[fault.evidence[0]].trouble.as_ref();
        trouble
            .filter(|_| self.subject == Subject::Nics)
            .map(flow_rdma::pair::Trouble::fix)
    }

    /// What to try on a part that is known to be at fault.
    fn own_fix(&self, fault: &Fault) -> &'static str {
        let is_specific = matches!(
            self.first_cause(fault),
            Some(Cause::Device | Cause::Memory | Cause::Addressing)
        );
        self.trouble_fix(fault)
            .filter(|_| is_specific)
            .unwrap_or(self.measure_of(fault.evidence[0]).fix)
    }

    fn nic_name(&self, node: usize, rail: usize) -> String {
        match self.members[node].device(rail) {
            Some(device) => format!("{device} on {}", self.name(node)),
            None => self.name(node).to_owned(),
        }
    }

    fn nodes_on(&self, leaf: usize) -> BTreeSet<usize> {
        self.survey.members(leaf).map(|(node, _)| node).collect()
    }

    fn switch_name(&self, leaf: usize) -> Option<&str> {
        let name = self.switches.name(leaf);
        name.filter(|_| !self.survey.is_group(leaf))
    }

    fn group_name(&self, leaf: usize) -> String {
        let nodes = self.nodes_on(leaf);
        let names: Vec<&str> = nodes.iter().map(|node| self.name(*node)).collect();
        let devices: BTreeSet<&str> = self
            .survey
            .members(leaf)
            .filter_map(|(node, rail)| self.members[node].device(rail))
            .collect();
        let group = format!(
            "the {} {}",
            count(nodes.len(), "node"),
            flow_slurm_client::hostlist::compress(&names)
        );
        if devices.is_empty() || devices.len() >= self.members[0].nics.len() {
            group
        } else {
            format!("{} of {group}", some_of(devices, MOST_NAMES))
        }
    }
}

impl Measure {
    fn amount(&self, value: f64) -> String {
        let decimals = if value < 10.0 { 3 } else { 1 };
        let digits = format!("{value:.decimals$}");
        format!(
            "{} {}",
            digits.trim_end_matches('0').trim_end_matches('.'),
            self.unit
        )
    }
}
