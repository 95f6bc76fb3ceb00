//! The course of every check of nodes: ask them all, gather findings, and conclude.

use std::collections::{BTreeMap, BTreeSet};

use flow_cluster::{Node, Site, Task, TaskOutput, Work};
use flow_engine::text::{count, some_of};
use flow_engine::{Check, Files, Finding, Outcome, Problem, Status, StepContext};
use flow_hardware::{Hardware, LookupError};

use crate::{Part, Roster};

/// The check that a node fails by not answering.
const ANSWER: &str = "answer";

/// Error counters by node, then by `DEVICE/COUNTER`. Those at zero are left out.
pub type Counters = BTreeMap<String, BTreeMap<String, u64>>;

/// One step's look at its nodes.
pub struct NodeCheckRun<'a> {
    nodes: &'a [Node],
    context: &'a StepContext,
    findings: Vec<Finding>,
    /// The nodes on which every check could be tried.
    read: BTreeSet<&'a str>,
    /// Why no node was asked.
    refusal: Option<Problem>,
}

/// What one node printed.
#[derive(Clone, Debug)]
pub struct Answer<'a> {
    /// The node.
    pub node: &'a Node,
    /// Its commands' output.
    pub output: TaskOutput,
}

impl Answer<'_> {
    /// What a command printed, if it ended well.
    pub fn text(&self, command: &str) -> Option<&str> {
        self.output
            .of(command)
            .filter(|output| output.code == 0)
            .map(|output| output.text.as_str())
    }

    /// The one line that a command printed, if it ended well.
    pub fn line(&self, command: &str) -> Option<String> {
        self.text(command)?.lines().next().map(str::to_owned)
    }

    /// Why a command gave nothing to judge.
    pub fn trouble(&self, command: &str) -> String {
        match self.output.of(command) {
            None => "it did not run".to_owned(),
            Some(output) if output.timed_out() => "it did not end in time".to_owned(),
            Some(output) => format!("exit code {}\n{}", output.code, output.text),
        }
    }
}

impl<'a> NodeCheckRun<'a> {
    /// A survey with no findings yet.
    pub fn new(nodes: &'a [Node], context: &'a StepContext) -> Self {
        let refusal = nodes
            .is_empty()
            .then(|| Problem::unsupported("too_few_nodes", "there is no node to check"));
        Self {
            nodes,
            context,
            findings: Vec::new(),
            read: BTreeSet::new(),
            refusal,
        }
    }

    /// Runs a task, and gives the answers. A node that gives none is a finding, and untested.
    pub async fn ask(&mut self, site: &Site, task: &Task, work: &[Work<'a>]) -> Vec<Answer<'a>> {
        let results = match work {
            [] => Ok(Vec::new()),
            work => site.run_task(task, work, self.context).await,
        };
        let mut answers = Vec::new();
        match results {
            Err(problem) => self.refusal = Some(problem),
            Ok(results) => {
                for (Work { node, .. }, result) in work.iter().zip(results) {
                    match result {
                        Ok(output) => answers.push(Answer { node, output }),
                        Err(problem) => self.unanswered(node, problem),
                    }
                }
            }
        }
        self.context
            .tested_nodes(answers.iter().map(|answer| &answer.node.name));
        self.read
            .extend(answers.iter().map(|answer| answer.node.name.as_str()));
        answers
    }

    /// Says that a node's answer held nothing for most checks to look at, so that it passes none.
    pub fn unread(&mut self, node: &Node) {
        self.read.remove(node.name.as_str());
    }

    fn unanswered(&mut self, node: &Node, mut problem: Problem) {
        problem
            .fix
            .get_or_insert_with(|| "check that the node is up, then run again on it".to_owned());
        self.report(node, None, [Part::node().finding(ANSWER, problem, "")]);
    }

    /// Adds a node's findings, with the evidence file that backs them. One that says that something
    /// went unmeasured takes the node out of the run's coverage.
    pub fn report(
        &mut self,
        node: &Node,
        file: Option<&str>,
        findings: impl IntoIterator<Item = Finding>,
    ) {
        for mut finding in findings {
            if matches!(finding.status, Status::Error | Status::Unsupported) {
                self.context.untested_node(&node.name, reason(&finding));
            }
            finding.node = Some(node.name.clone());
            finding.evidence.extend(file.map(str::to_owned));
            self.findings.push(finding);
        }
    }

    /// Adds a finding that is about the whole step, and counts against no node.
    pub fn remark(&mut self, check: &str, problem: Problem) {
        self.findings.push(Part::node().finding(check, problem, ""));
    }

    /// Ends the step, with a row for each of `checks` that counts the nodes which pass it.
    /// `passed` says what was found, should nothing be wrong.
    pub fn conclude<O>(
        self,
        checks: &[&str],
        passed: String,
        outputs: impl FnOnce(Roster) -> O,
    ) -> Outcome<O> {
        let mut roster = Roster::new(self.nodes, &self.findings);
        if let Some(refusal) = self.refusal {
            roster.undecided.append(&mut roster.good);
            roster.good_list.clear();
            return Outcome::problem(outputs(roster), refusal).with_findings(self.findings);
        }
        let rows: Vec<Check> = [ANSWER]
            .iter()
            .chain(checks)
            .filter_map(|check| self.row(check))
            .collect();
        Outcome::new(outputs(roster), self.problem().map_or(Ok(passed), Err))
            .with_checks(rows)
            .with_findings(self.findings)
    }

    /// `None` if the check reached no node.
    fn row(&self, check: &str) -> Option<Check> {
        let findings = || {
            self.findings
                .iter()
                .filter(|finding| finding.check.as_deref() == Some(check))
        };
        let status = findings()
            .map(|finding| finding.status)
            .fold(Status::Pass, Status::max);
        let troubled: BTreeSet<&str> = findings()
            .filter_map(|finding| finding.node.as_deref())
            .collect();
        let total = self.read.union(&troubled).count();
        let row = Check::judged(
            check,
            status,
            total - troubled.len(),
            format!("all {total}"),
        );
        (total > 0).then(|| row.with_unit("nodes"))
    }

    fn problem(&self) -> Option<Problem> {
        let worst = self
            .findings
            .iter()
            .rev()
            .max_by_key(|finding| finding.status)?;
        let alike = self
            .findings
            .iter()
            .filter(|finding| finding.status == worst.status);
        let nodes: BTreeSet<&str> = alike
            .filter_map(|finding| finding.node.as_deref())
            .collect();
        let place = [&worst.node, &worst.device]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(" ");
        let colon = if place.is_empty() { "" } else { ": " };
        let more = match self.findings.len() - 1 {
            0 => String::new(),
            more => format!(
                "; {} ({}: {})",
                count(more, "more finding"),
                worst.status,
                some_of(nodes, 8)
            ),
        };
        Some(Problem::new(
            worst.status,
            reason(worst),
            format!("{place}{colon}{}{more}", worst.summary),
        ))
    }
}

fn reason(finding: &Finding) -> &str {
    finding.reason.as_deref().unwrap_or_default()
}

/// Splits answers into groups of nodes of one type, which can be held against each other.
pub fn peers(answers: Vec<Answer<'_>>) -> Vec<Vec<Answer<'_>>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for answer in answers {
        let node = answer.node;
        let kind = node
            .hardware
            .as_ref()
            .or(node.accelerator.as_ref())
            .or(node.product.as_ref());
        groups.entry(kind).or_default().push(answer);
    }
    groups.into_values().collect()
}

/// The description of a node's type, if there is one.
pub fn hardware_of(node: &Node, files: &Files) -> Result<Option<Hardware>, Problem> {
    match node
        .hardware
        .as_ref()
        .map(|name| flow_hardware::find(files, name))
    {
        None | Some(Err(LookupError::Unknown { .. })) => Ok(None),
        Some(found) => Ok(Some(found?)),
    }
}

/// A parameter's value, unless it is `""` or 0, which a playbook passes on for an unset input.
pub fn given<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}
