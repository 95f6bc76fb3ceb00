//! Adds a step's campaigns up: good and bad nodes, coverage, and the verdict.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use flow_cluster::Node;
use flow_engine::text::{count, some_of};
use flow_engine::{Check, Component, Finding, Outcome, Problem, Status, StepContext};
use schemars::JsonSchema;
use serde::Serialize;

use super::coverage::{Coverage, Share, Untested, advice};
use super::setup::NOT_SET_UP;
use super::{PairTestRun, Participants};
use crate::locator::Verdict;

/// A problem on more nodes than this is not theirs, and makes one finding.
const MOST_NODES_BLAMED: usize = 32;

/// The reason with which a back end says that a node stopped answering.
const NODE_LOST: &str = "node_lost";

/// What every test of links outputs.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub(crate) struct NodeVerdicts {
    /// The nodes that were tested in full, and did not fail.
    good: Vec<String>,
    /// The nodes that have a fault of their own.
    bad: Vec<String>,
    /// The others: behind a bad switch, at a link that the evidence cannot place, or not tested.
    unproven: Vec<String>,
    /// The nodes to go on with, for the `nodes` of later steps: all that no failure touches.
    remaining: Vec<Node>,
    /// What was tested.
    coverage: Coverage,
    /// How many rounds of disjoint pairs it took.
    rounds: usize,
}

impl NodeVerdicts {
    /// The outputs of a step that could not start. Later steps go on with the same nodes.
    pub(crate) fn untested(roll: &Participants) -> Self {
        Self {
            unproven: roll.nodes.iter().map(|node| node.name.clone()).collect(),
            remaining: roll.nodes.iter().copied().cloned().collect(),
            ..Self::default()
        }
    }
}

/// A step's end, but for the outputs of its own.
#[derive(Default)]
pub(crate) struct Summary {
    coverage: Coverage,
    rounds: usize,
    bad: HashSet<String>,
    /// Nodes that suffer from a failure, and may not be at fault.
    touched: HashSet<String>,
    /// A failure that did not come back when its path was measured again.
    lapse: Option<String>,
    pub(crate) checks: Vec<Check>,
    findings: Vec<Finding>,
    pub(crate) problems: Vec<Problem>,
    /// For each campaign, its verdict.
    pub(crate) verdicts: Vec<Verdict>,
}

impl Summary {
    pub(crate) fn of<'a>(
        roll: &Participants,
        campaigns: impl IntoIterator<Item = &'a PairTestRun<'a>>,
    ) -> Self {
        let mut summary = Self::default();
        summary.coverage.untested.clone_from(&roll.untested);
        for campaign in campaigns {
            let verdict = campaign.verdict();
            summary.add_faults(campaign, &verdict);
            summary.add_obstacle(campaign, &verdict);
            summary.add_absent(campaign);
            summary.add_coverage(campaign, &verdict);
            summary.problems.extend(campaign.stopped.clone());
            summary.rounds = summary.rounds.max(campaign.rounds);
            summary.verdicts.push(verdict);
        }
        summary
    }

    fn add_faults(&mut self, campaign: &PairTestRun, verdict: &Verdict) {
        for blame in campaign.blames(verdict) {
            if blame.finding.status == Status::Fail {
                let names = blame
                    .nodes
                    .iter()
                    .map(|node| campaign.name(*node).to_owned());
                if blame.is_theirs {
                    &mut self.bad
                } else {
                    &mut self.touched
                }
                .extend(names);
            }
            self.findings.push(blame.finding);
        }
        self.lapse = self
            .lapse
            .take()
            .or(verdict.lapse.map(|index| campaign.quote(index)));
    }

    fn add_obstacle(&mut self, campaign: &PairTestRun, verdict: &Verdict) {
        if let Some(obstacle) = campaign.obstacle(verdict) {
            let nodes = obstacle
                .nodes
                .iter()
                .map(|node| campaign.members[*node].node);
            self.leave_untested(nodes, NOT_SET_UP);
            self.problems.push(obstacle.problem);
            self.findings.push(obstacle.finding);
        }
    }

    /// Says that a part of the test was not measured on `nodes`. They are unproven, and later
    /// steps still test them.
    pub(crate) fn leave_untested<'a>(
        &mut self,
        nodes: impl Iterator<Item = &'a Node>,
        reason: &str,
    ) {
        let untested = nodes.map(|node| Untested::node(node, reason));
        self.coverage.untested.extend(untested);
    }

    fn add_absent(&mut self, campaign: &PairTestRun) {
        let mut by_reason: BTreeMap<&str, Vec<(&str, &Problem)>> = BTreeMap::new();
        for (node, problem) in &campaign.absent {
            by_reason
                .entry(&problem.reason)
                .or_default()
                .push((campaign.name(*node), problem));
            self.coverage.untested.push(Untested::node(
                campaign.members[*node].node,
                &problem.reason,
            ));
        }
        for (reason, nodes) in by_reason {
            if reason == NODE_LOST {
                self.bad
                    .extend(nodes.iter().map(|(node, _)| (*node).to_owned()));
            }
            let (names, first) = (some_of(nodes.iter().map(|(node, _)| node), 4), nodes[0].1);
            self.problems.push(Problem {
                message: format!("could not test {names}: {first}"),
                ..first.clone()
            });
            let finding = |(node, problem): &(&str, &Problem)| Finding {
                node: Some((*node).to_owned()),
                ..Finding::of(problem, Component::Node)
            };
            self.findings.extend(
                nodes
                    .iter()
                    .filter(|_| nodes.len() <= MOST_NODES_BLAMED)
                    .map(finding),
            );
        }
    }

    fn add_coverage(&mut self, campaign: &PairTestRun, verdict: &Verdict) {
        let coverage = &mut self.coverage;
        for (node, rail) in campaign.survey.nics() {
            let member = &campaign.members[node];
            let problem = campaign.absent.get(&node).or(campaign.stopped.as_ref());
            let reason = problem.map_or(Untested::NO_PARTNER, |problem| &problem.reason);
            match (
                verdict.unproven.contains(&(node, rail)),
                member.device(rail),
            ) {
                (false, device) => coverage.nics.tested += usize::from(device.is_some()),
                (true, Some(device)) => {
                    coverage
                        .untested
                        .push(Untested::nic(member.node, device, reason));
                }
                (true, None) if campaign.absent.contains_key(&node) => {}
                (true, None) => coverage.untested.push(Untested::node(member.node, reason)),
            }
        }
        let met: BTreeSet<_> = campaign
            .results()
            .map(|(seen, _)| {
                (
                    seen.path.from.min(seen.path.to),
                    seen.path.from.max(seen.path.to),
                )
            })
            .collect();
        let missed = campaign.planned.difference(&met);
        coverage
            .untested_pairs
            .extend(missed.map(|(a, b)| [*a, *b].map(|node| campaign.name(node).to_owned())));
        coverage.pairs.expected += campaign.planned.len();
        coverage.pairs.tested += met.len();
        coverage.possible_pairs += campaign.members.len() * (campaign.members.len() - 1) / 2;
    }

    /// Says that no node is proved good.
    pub(crate) fn doubt(&mut self, roll: &Participants) {
        self.touched
            .extend(roll.nodes.iter().map(|node| node.name.clone()));
    }

    /// Adds a row for each measurement that has limits: the worst result that stands.
    pub(crate) fn add_limit_checks<'a>(
        &mut self,
        campaigns: impl ExactSizeIterator<Item = &'a PairTestRun<'a>>,
    ) {
        let several = campaigns.len() > 1;
        for (campaign, verdict) in campaigns.zip(&self.verdicts) {
            let group = if several {
                format!(
                    " ({})",
                    campaign.members[0]
                        .node
                        .hardware
                        .as_deref()
                        .unwrap_or(campaign.name(0))
                )
            } else {
                String::new()
            };
            for (kind, measure) in campaign.measures.iter().enumerate() {
                let (Some(limits), Some((status, value))) =
                    (measure.limits, campaign.worst(verdict, kind))
                else {
                    continue;
                };
                let (at_least, at_most) = if limits.lower_is_better {
                    (None, Some(limits.pass))
                } else {
                    (Some(limits.pass), None)
                };
                let check = Check::number(
                    format!("{}, worst{group}", measure.name),
                    value,
                    at_least,
                    at_most,
                );
                self.checks.push(Check {
                    status,
                    ..check.with_unit(measure.unit)
                });
            }
        }
    }

    /// `reason` is the code for a fault that was found, and `outputs` adds the step's own.
    pub(crate) fn conclude<O>(
        mut self,
        roll: &Participants,
        reason: &str,
        context: &StepContext,
        outputs: impl FnOnce(NodeVerdicts) -> O,
    ) -> Outcome<O> {
        let untested = &self.coverage.untested;
        self.bad.extend(
            untested
                .iter()
                .filter(|part| part.is_broken())
                .map(|part| part.node.clone()),
        );
        let partly: HashSet<&str> = untested.iter().map(|part| part.node.as_str()).collect();
        let mut sorted = NodeVerdicts {
            rounds: self.rounds,
            ..NodeVerdicts::default()
        };
        for node in &roll.nodes {
            let (is_bad, is_touched) = (
                self.bad.contains(&node.name),
                self.touched.contains(&node.name),
            );
            let list = match (is_bad, is_touched || partly.contains(node.name.as_str())) {
                (true, _) => &mut sorted.bad,
                (false, true) => &mut sorted.unproven,
                (false, false) => &mut sorted.good,
            };
            list.push(node.name.clone());
            sorted
                .remaining
                .extend((!is_bad && !is_touched).then(|| (*node).clone()));
        }
        self.count_nodes(roll, context);
        let verdict = self.verdict(reason);
        sorted.coverage = self.coverage;
        Outcome::new(outputs(sorted), verdict)
            .with_checks(self.checks)
            .with_findings(self.findings)
    }

    /// A node that lacks only a broken NIC is tested: that NIC has been reported.
    fn count_nodes(&mut self, roll: &Participants, context: &StepContext) {
        let coverage = &mut self.coverage;
        let mut missed = HashSet::new();
        for part in coverage.untested.iter().filter(|part| !part.is_broken()) {
            context.untested_node(&part.node, &part.reason);
            missed.insert(&part.node);
        }
        let names = || roll.nodes.iter().map(|node| &node.name);
        context.tested_nodes(names().filter(|name| !missed.contains(name)));
        if roll.is_narrowed {
            context.narrow_nodes(names());
        }
        coverage.nodes = Share {
            expected: roll.nodes.len(),
            tested: roll.nodes.len() - missed.len(),
        };
        coverage.nics.expected = coverage.nics.tested
            + coverage
                .untested
                .iter()
                .filter(|part| part.device.is_some())
                .count();
    }

    fn verdict(&mut self, reason: &str) -> Result<String, Problem> {
        let Coverage {
            nodes,
            nics,
            pairs,
            untested,
            ..
        } = &self.coverage;
        let share = |share: &Share, noun| {
            (share.expected > 0)
                .then(|| format!("{} of {}", share.tested, count(share.expected, noun)))
        };
        let shares: Vec<String> = [
            share(nodes, "node"),
            share(nics, "NIC"),
            share(pairs, "pair"),
        ]
        .into_iter()
        .flatten()
        .collect();
        let passing: usize = self.verdicts.iter().map(|verdict| verdict.passing).sum();
        let passing = if passing > 0 {
            format!("; {} did not come back", count(passing, "bad result"))
        } else {
            String::new()
        };
        let tested = format!(
            "tested {} in {}{passing}",
            shares.join(", "),
            count(self.rounds, "round")
        );
        if nodes.expected == 0 {
            return Err(Problem::unsupported(
                "too_few_nodes",
                "no node is left to test",
            ));
        }
        let (broken, skipped): (Vec<_>, Vec<_>) =
            untested.iter().partition(|part| part.is_broken());
        let is_explained = |part: &&Untested| {
            let mut problems = self.problems.iter();
            problems.any(|problem| problem.reason == part.reason)
        };
        if !skipped.iter().all(is_explained) {
            let problem = Problem::unsupported(
                &skipped[0].reason,
                format!("not tested: {}", some_of(&skipped, 4)),
            );
            self.problems
                .push(problem.with_fix(advice(&skipped[0].reason)));
        }
        if !broken.is_empty() {
            self.problems.push(Problem::fail(
                &broken[0].reason,
                format!("cannot carry traffic: {}", some_of(broken, 4)),
            ));
        }
        let faults: Vec<&Finding> = self
            .findings
            .iter()
            .filter(|finding| matches!(finding.status, Status::Warn | Status::Fail))
            .collect();
        if let Some(status) = faults.iter().map(|finding| finding.status).max() {
            let message = format!(
                "found {}: {}",
                count(faults.len(), "fault"),
                some_of(faults.iter().map(|finding| place(finding)), 4)
            );
            self.problems.push(Problem::new(status, reason, message));
        }
        if let Some(lapse) = self.lapse.as_ref().filter(|_| self.problems.is_empty()) {
            let problem = Problem::warn(
                "intermittent",
                format!("a test failed, and then passed: {lapse}"),
            );
            self.problems.push(problem.with_fix(
                "read the error counters at both ends, and test again with a longer `duration`",
            ));
        }
        match self.problems.iter().max_by_key(|problem| problem.status) {
            Some(problem) => Err(Problem {
                message: format!("{problem}; {tested}"),
                ..problem.clone()
            }),
            None => Ok(tested),
        }
    }
}

fn place(finding: &Finding) -> String {
    match (&finding.node, &finding.device, &finding.switch) {
        (Some(node), Some(device), _) => format!("{device} on {node}"),
        (Some(name), None, _) | (None, _, Some(name)) => name.clone(),
        (None, _, None) => "a path".to_owned(),
    }
}

impl PairTestRun<'_> {
    /// The worst result of a kind, leaving out those that a retest has overturned.
    pub(crate) fn worst(&self, verdict: &Verdict, kind: usize) -> Option<(Status, Option<f64>)> {
        let seen = self.survey.observations();
        let good = (0..seen.len())
            .filter(|index| verdict.grades[*index] == Status::Pass)
            .map(|index| (Status::Pass, index));
        let bad = verdict.faults.iter().flat_map(|fault| {
            fault
                .evidence
                .iter()
                .map(|index| (fault.status.min(verdict.grades[*index]), *index))
        });
        let of_kind = good
            .chain(bad)
            .filter(|(_, index)| self.survey.lane(seen[*index].path).kind == kind);
        let score = |index: usize| self.survey.score(&seen[index]);
        let (status, index) =
            of_kind.max_by(|a, b| a.0.cmp(&b.0).then(score(b.1).total_cmp(&score(a.1))))?;
        Some((status, seen[index].value))
    }
}
