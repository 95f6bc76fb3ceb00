//! Plans and runs checks on a step's nodes, one check after the other.

use std::collections::HashMap;
use std::rc::Rc;

use flow_cluster::{Node, Site, TaskOutput, Work};
use flow_engine::{
    Files, NodeVerdicts, Outcome, Plan, PlanContext, PlannedOutputs, Problem, Standing, StepContext,
};
use flow_hardware::Hardware;

use super::command::{CHECK, DEVICES};
use super::definition::CheckFolder;
use super::devices::{Devices, Inventory};
use super::file::Per;
use super::judge::{Judged, Subject};
use super::outcome::{self, Outputs};
use super::params::Settings;
use super::read::Unreadable;
use crate::{Part, hardware_of};

/// A check, with what the workflow has set for it.
pub(super) struct Chosen {
    pub(super) check: Rc<CheckFolder>,
    pub(super) settings: Settings,
}

/// What is known of a step's nodes before a check runs on them.
struct Fleet {
    /// The description of each type of node that has one.
    types: HashMap<Option<String>, Option<Hardware>>,
    inventory: Inventory,
    /// The verdicts of earlier steps, and of this step's earlier checks.
    roster: NodeVerdicts,
}

impl Fleet {
    fn new(
        nodes: &[Node],
        files: &Files,
        inventory: Inventory,
        roster: NodeVerdicts,
    ) -> Result<Self, Problem> {
        let mut types = HashMap::new();
        for node in nodes {
            if !types.contains_key(&node.hardware) {
                types.insert(node.hardware.clone(), hardware_of(node, files)?);
            }
        }
        Ok(Self {
            types,
            inventory,
            roster,
        })
    }

    fn hardware(&self, node: &Node) -> Option<&Hardware> {
        self.types.get(&node.hardware)?.as_ref()
    }

    /// A node that offers fewer GPUs than its type has must not pass on the rest.
    fn devices(&self, node: &Node) -> Devices {
        let of_type = self
            .hardware(node)
            .map_or(0, |hardware| hardware.gpus.count.get());
        let gpus = node.gpus.max(of_type.into());
        Devices::expected(&node.name, gpus, &self.inventory, &self.roster)
    }

    fn work<'a>(&self, chosen: &Chosen, nodes: impl Iterator<Item = &'a Node>) -> Vec<Work<'a>> {
        let Chosen { check, settings } = chosen;
        let work = |node| Work {
            node,
            commands: check.commands(settings, self.hardware(node), &self.devices(node)),
        };
        nodes.map(work).collect()
    }

    fn subject<'a>(
        &'a self,
        Chosen { check, settings }: &Chosen,
        node: &'a Node,
        answer: Result<TaskOutput, Problem>,
    ) -> Subject<'a> {
        let mut devices = self.devices(node);
        let evidence = answer.as_ref().ok().map(|output| output.evidence.clone());
        let printed = answer.map_err(Unreadable::from).and_then(|output| {
            match output.of(DEVICES) {
                Some(listing) if listing.code == 0 => devices.add_listing(&listing.text),
                // Without the list, nothing tells which NICs must have a value.
                _ if check.measures(Per::Nic) && !devices.has_inventory => {
                    return Err(Problem::error("no_devices", "its NICs could not be listed").into());
                }
                _ => {}
            }
            let output = output.of(CHECK);
            let missing = || Problem::error("incomplete_log", "the script left no output");
            check.printed(output.ok_or_else(missing)?, settings.time_limit(check))
        });
        let kinds = [&node.hardware, &node.accelerator, &node.product];
        Subject {
            node: &node.name,
            kind: kinds.into_iter().find_map(Option::as_deref),
            hardware: self.hardware(node),
            devices,
            printed,
            evidence,
        }
    }
}

pub(super) fn plan(
    site: &Site,
    checks: &[Chosen],
    nodes: &[Node],
    context: &PlanContext<'_>,
) -> Result<Plan<Outputs>, Problem> {
    let fleet = Fleet::new(
        nodes,
        context.files(),
        Inventory::new(None),
        NodeVerdicts::default(),
    )?;
    let (mut actions, mut manifests) = (Vec::new(), Vec::new());
    for (position, chosen) in checks.iter().enumerate() {
        let task = chosen.check.task(&chosen.settings, position);
        let plan = site.plan_task(&task, &fleet.work(chosen, nodes.iter()), context)?;
        let named = |action: &String| format!("{}: {action}", chosen.check.name());
        actions.extend(plan.actions.iter().map(named));
        manifests.extend(plan.manifests);
    }
    Ok(Plan {
        actions,
        manifests,
        outputs: PlannedOutputs::Unknown,
    })
}

pub(super) async fn run(
    site: &Site,
    checks: &[Chosen],
    nodes: &[Node],
    context: &StepContext,
) -> Result<Outcome<Outputs>, Problem> {
    let inventory = Inventory::new(context.provided("inventory"));
    let mut fleet = Fleet::new(nodes, context.files(), inventory, context.roster().clone())?;
    let mut all = Judged::default();
    let mut left_out = Vec::new();
    for (position, chosen) in checks.iter().enumerate() {
        let Chosen { check, settings } = chosen;
        let can_take = |node: &&Node| fleet.roster.can_take(&node.name, check.load_on_nodes());
        let (takers, others): (Vec<&Node>, Vec<&Node>) = nodes.iter().partition(can_take);
        for node in &others {
            if fleet.roster.standing(&node.name) != Standing::Bad {
                context.untested_node(&node.name, "held_back");
            }
            left_out.push(node.name.as_str());
        }
        let work = fleet.work(chosen, takers.iter().copied());
        let answers = if work.is_empty() {
            let message = format!("there is no node that can run {}", check.name());
            Err(Problem::unsupported("too_few_nodes", message))
        } else {
            site.run_task(&check.task(settings, position), &work, context)
                .await
        };
        let judged = match answers {
            Ok(answers) => {
                context.tested_nodes(takers.iter().map(|node| &node.name));
                let each = takers.iter().zip(answers);
                let subjects = each.map(|(node, answer)| fleet.subject(chosen, node, answer));
                Judged::new(check, settings, &subjects.collect::<Vec<_>>())
            }
            Err(problem) => not_run(check, &takers, problem),
        };
        fleet
            .roster
            .add(&NodeVerdicts::from_findings(&judged.findings));
        all.measurements.extend(judged.measurements);
        all.findings.extend(judged.findings);
        all.not_applicable.extend(judged.not_applicable);
    }
    Ok(outcome::conclude(all, nodes, &left_out, context))
}

/// The result of a check that could be started on none of its nodes.
fn not_run(check: &CheckFolder, nodes: &[&Node], mut problem: Problem) -> Judged {
    let causes = std::mem::take(&mut problem.findings);
    let mut finding = Part::node().finding(check.name(), problem, "");
    finding.nodes = nodes.iter().map(|node| node.name.clone()).collect();
    Judged {
        findings: [finding].into_iter().chain(causes).collect(),
        ..Judged::default()
    }
}
