//! Takes `rdma.check` from the nodes' answers to its outputs.

use std::collections::HashSet;

use flow_checks::{Answer, NodeCheckRun, Part, hardware_of, majority};
use flow_cluster::{Node, Site, Work};
use flow_engine::text::count;
use flow_engine::{Check, Outcome, Problem, Status, StepContext};
use flow_hardware::Hardware;

use super::collect::{self, Seen};
use super::pairing::Layout;
use super::rails::Expected;
use super::verdict::{Case, Usual};
use super::{Coverage, Facts, Outputs, Params, builds, loopback};
use crate::counters;
use crate::port::{Port, check};

/// One run of the step.
pub(super) struct Run<'a> {
    params: &'a Params,
    pub(super) survey: NodeCheckRun<'a>,
    outputs: Outputs,
    /// The nodes whose pairs are to be measured, each with its position in the inventory.
    flat: Vec<(&'a Node, Seen, usize)>,
}

impl<'a> Run<'a> {
    pub(super) fn new(params: &'a Params, context: &'a StepContext) -> Self {
        Self {
            params,
            survey: NodeCheckRun::new(&params.nodes, context),
            outputs: Outputs::default(),
            flat: Vec::new(),
        }
    }

    pub(super) fn judge_group(
        &mut self,
        group: Vec<Answer<'a>>,
        context: &StepContext,
    ) -> Result<(), Problem> {
        let hardware = hardware_of(group[0].node, context.files())?;
        let (answers, seen): (Vec<Answer>, Vec<Seen>) = group
            .into_iter()
            .filter_map(|answer| self.read(answer))
            .unzip();
        let builds = match hardware {
            Some(_) => vec![(0..seen.len()).collect()],
            None => builds::sort(&seen, &self.params.asked()),
        };
        let mut nodes: Vec<_> = answers.into_iter().zip(seen).map(Some).collect();
        for build in builds {
            let (answers, seen): (Vec<_>, _) =
                build.iter().filter_map(|at| nodes[*at].take()).unzip();
            self.judge_alike(&answers, seen, hardware.as_ref(), context);
        }
        Ok(())
    }

    /// Judges nodes that should all have the same NICs.
    fn judge_alike(
        &mut self,
        answers: &[Answer<'a>],
        seen: Vec<Seen>,
        hardware: Option<&Hardware>,
        context: &StepContext,
    ) {
        let group: Vec<&Seen> = seen.iter().collect();
        let Some(expected) = Expected::of(&group, hardware, &self.params.asked()) else {
            let problem = Problem::unsupported(
                "no_rdma_devices",
                "it has no RDMA device, and nothing says that it should",
            );
            let finding = Part::node().finding(
                check::DEVICES,
                problem.with_fix(
                    "if it should, load the NICs' drivers, and set `rails` or `hardware`",
                ),
                "",
            );
            for answer in answers {
                self.survey.unread(answer.node);
                self.survey.report(
                    answer.node,
                    Some(&answer.output.evidence),
                    [finding.clone()],
                );
            }
            return;
        };
        let rails = expected.rails(&group);
        let cases: Vec<Case> = group
            .iter()
            .zip(&rails)
            .map(|(seen, slots)| Case {
                seen,
                slots,
                expected: &expected,
            })
            .collect();
        let usual = Usual::of(&cases, hardware);
        let first = self.outputs.inventory.len();
        for (answer, case) in answers.iter().zip(&cases) {
            self.judge_node(answer, case, &usual, context);
        }
        let listed = answers
            .iter()
            .zip(seen)
            .zip(first..)
            .map(|((answer, seen), at)| (answer.node, seen, at));
        self.flat.extend(listed.filter(|(_, seen, at)| {
            loopback::applies(&self.outputs.inventory[*at], &Layout::of(seen))
        }));
    }

    fn read(&mut self, answer: Answer<'a>) -> Option<(Answer<'a>, Seen)> {
        match Seen::read(&answer) {
            Ok(seen) => Some((answer, seen)),
            Err(command) => {
                self.survey.unread(answer.node);
                let problem = Problem::error(
                    "sysfs_unreadable",
                    format!("its {command} cannot be read from sysfs"),
                )
                .with_fix("look for the NICs' lines in the kernel log");
                self.survey.report(
                    answer.node,
                    Some(&answer.output.evidence),
                    [Part::node().finding(check::DEVICES, problem, &answer.trouble(command))],
                );
                None
            }
        }
    }

    fn judge_node(&mut self, answer: &Answer, case: &Case, usual: &Usual, context: &StepContext) {
        let (params, name) = (self.params, &answer.node.name);
        let inventory = case.inventory(name);
        let before = params
            .since
            .as_ref()
            .map_or(Some(&case.seen.before), |since| since.get(name));
        let findings = [
            case.judge(usual),
            case.counters(before, params.max_errors.unwrap_or(10)),
            case.missing_gpus(usual),
            case.far_nics(&inventory),
        ]
        .concat();
        let wanted = findings
            .into_iter()
            .filter(|finding| params.wants(finding.check.as_deref().unwrap_or_default()));
        self.survey
            .report(answer.node, Some(&answer.output.evidence), wanted);

        let facts = Facts {
            node: name.clone(),
            rails: inventory.live().count(),
            expected_rails: case.expected.count,
            other_ports: case
                .seen
                .ports
                .iter()
                .filter(|port| !case.ports().any(|rail| std::ptr::eq(rail, *port)))
                .map(Port::name)
                .chain(case.seen.management.iter().cloned())
                .collect(),
            firmware: majority(case.ports().filter_map(|port| port.firmware.clone())),
            kernel: answer.line(collect::KERNEL),
        };
        for (what, value) in [("nic_firmware", &facts.firmware), ("kernel", &facts.kernel)] {
            if let Some(value) = value {
                context.ran_on(what, value, [name]);
            }
        }
        let coverage = &mut self.outputs.coverage;
        coverage.tested += inventory.rails.len();
        let absent = (0..case.expected.count)
            .filter(|number| inventory.rails.iter().all(|rail| rail.rail != *number));
        coverage
            .untested
            .extend(absent.map(|number| format!("{name}/rail-{number}")));
        self.outputs
            .counters
            .insert(name.clone(), counters::snapshot(&case.seen.ports));
        self.outputs.nodes.push(facts);
        self.outputs.inventory.push(inventory);
    }

    pub(super) async fn measure_pairs(&mut self, site: &Site, amd: bool) {
        let of_vendor = || {
            self.flat
                .iter()
                .filter(|(_, seen, _)| seen.bus.gpus().iter().any(|gpu| gpu.is_amd()) == amd)
        };
        let work = |(node, seen, at): &(&'a Node, Seen, usize)| Work {
            node,
            commands: vec![loopback::command(
                &self.outputs.inventory[*at],
                &Layout::of(seen),
            )],
        };
        let work: Vec<Work> = of_vendor().map(work).collect();
        let mut answers = self
            .survey
            .ask(site, &loopback::task(&self.params.tools_image, amd), &work)
            .await
            .into_iter()
            .peekable();
        for (node, seen, at) in of_vendor() {
            if let Some(answer) = answers.next_if(|answer| answer.node.name == node.name) {
                let text = answer
                    .output
                    .of(loopback::NAME)
                    .map_or("", |output| &output.text);
                self.survey.report(
                    node,
                    Some(&answer.output.evidence),
                    loopback::pair(&mut self.outputs.inventory[*at], &Layout::of(seen), text),
                );
            }
        }
    }

    pub(super) fn conclude(self) -> Outcome<Outputs> {
        let Self {
            params,
            survey,
            mut outputs,
            ..
        } = self;
        let read: HashSet<&String> = outputs.nodes.iter().map(|facts| &facts.node).collect();
        let unread: Vec<String> = params
            .nodes
            .iter()
            .map(|node| &node.name)
            .filter(|name| !read.contains(name))
            .cloned()
            .collect();
        let expected = || outputs.nodes.iter().map(|facts| facts.expected_rails);
        outputs.coverage.nics =
            expected().sum::<usize>() + unread.len() * majority(expected()).unwrap_or(0);
        outputs.coverage.untested.extend(unread);
        let Coverage { nics, tested, .. } = outputs.coverage;
        let passed = format!(
            "{tested} of {} on {} passed",
            count(nics, "NIC"),
            count(outputs.nodes.len(), "node")
        );
        let outcome = survey.conclude(&params.checks(), passed, |roster| Outputs {
            roster,
            ..outputs
        });
        let status = if tested < nics {
            Status::Warn
        } else {
            Status::Pass
        };
        outcome.with_checks(
            (nics > 0)
                .then(|| Check::judged("NICs checked", status, tested, format!("all {nics}"))),
        )
    }
}
