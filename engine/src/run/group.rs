//! Runs the steps of one group, as its schedule releases them.

use std::borrow::Cow;
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use petgraph::Direction::Incoming;
use petgraph::graph::NodeIndex;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use super::census::Census;
use super::clock::Meter;
use super::stop::Stop;
use super::{Ended, Event, Known, Runner, Tally, step};
use crate::expr::{EvalError, StepField, Templated, Values, Variable};
use crate::schedule::{Command, Schedule};
use crate::workflow::{Frame, Group, child_path};
use crate::{Problem, Status, StepReport, Workflow};

/// One use of a workflow: the run's own, or a call.
pub(super) struct Call<'a> {
    pub(super) workflow: &'a Workflow,
    inputs: &'a Map<String, Value>,
    pub(super) pools: Vec<Semaphore>,
}

impl<'a> Call<'a> {
    pub(super) fn new(workflow: &'a Workflow, inputs: &'a Map<String, Value>) -> Self {
        Self {
            workflow,
            inputs,
            pools: workflow
                .pools
                .values()
                .map(|size| Semaphore::new(*size))
                .collect(),
        }
    }
}

/// What a group hands down to its steps.
#[derive(Clone, Copy)]
pub(super) struct Surroundings<'a> {
    pub(super) runner: &'a Runner<'a>,
    pub(super) call: &'a Call<'a>,
    pub(super) item: Option<&'a Value>,
    pub(super) stop: &'a Stop,
    /// The nearest timeout's.
    pub(super) meter: Option<&'a Arc<Meter>>,
    pub(super) census: &'a Census,
    /// How many copies of this step exist: the product of the item counts of all enclosing
    /// `for_each` keys.
    pub(super) copies: usize,
    /// What the steps that have been waited for say about nodes.
    pub(super) known: &'a Arc<Known>,
}

/// A step's position in the workflow, which decides what its expressions can read.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub(super) around: Surroundings<'a>,
    pub(super) frame: &'a Frame<'a, Ended>,
    /// The step's own, once it has them.
    pub(super) outputs: Option<&'a Value>,
}

impl<'a> Scope<'a> {
    /// With `is_again`, gives the scope of a later round or attempt. That replaces the previous
    /// one, so `census` counts its steps from zero.
    pub(super) fn again(self, is_again: bool, census: &'a Census) -> Self {
        let mut scope = self;
        if is_again {
            (scope.around.census, scope.around.copies) = (census, 1);
        }
        scope
    }

    /// The same scope, with other knowledge of the nodes.
    pub(super) fn knowing(mut self, known: &'a Arc<Known>) -> Self {
        self.around.known = known;
        self
    }
}

impl Values for Scope<'_> {
    fn get(&self, variable: &Variable) -> Result<Cow<'_, Value>, EvalError> {
        let found = match variable {
            Variable::Input(name) => self.around.call.inputs.get(name).map(Cow::Borrowed),
            Variable::Item => self.around.item.map(Cow::Borrowed),
            Variable::Outputs => self.outputs.map(Cow::Borrowed),
            Variable::RunId => Some(Cow::Owned(self.around.runner.shared.folder.id().into())),
            Variable::Roster => Some(Cow::Owned(self.around.known.as_value())),
            Variable::Step(name, field) => {
                self.frame
                    .named(name)
                    .map(|Ended { report, .. }| match field {
                        StepField::Outputs => Cow::Borrowed(&report.outputs),
                        StepField::Status => Cow::Owned(report.status.name().into()),
                        StepField::Reason => {
                            Cow::Owned(report.reason.clone().unwrap_or_default().into())
                        }
                        StepField::Message => Cow::Owned(report.message.clone().into()),
                    })
            }
        };
        found.ok_or_else(|| EvalError::Missing(format!("`{variable}` has no value")))
    }
}

/// Runs the group at `path`. Its caller removes what the steps made.
pub(super) fn run<'a>(
    group: &'a Group,
    outer: Option<&'a Frame<'a, Ended>>,
    around: Surroundings<'a>,
    path: &'a str,
    key: &'a str,
) -> LocalBoxFuture<'a, Ended> {
    Box::pin(async move {
        announce(group, around, path);
        let frame = Frame::new(group, outer);
        let scope = Scope {
            around,
            frame: &frame,
            outputs: None,
        };
        let (mut schedule, released) = Schedule::begin(&group.graph);
        let mut released = VecDeque::from(released);
        let mut running = FuturesUnordered::new();
        // For each step that has ended: the node verdicts that it was given, plus those that it
        // added.
        let mut known_after = vec![Arc::clone(around.known); group.steps.len()];
        loop {
            for command in released.drain(..) {
                let (index, obstacle) = match command {
                    Command::Start(index) => (index, None),
                    Command::Withhold {
                        step,
                        needed,
                        status,
                    } => (step, Some((group.steps[needed].name.as_str(), status))),
                };
                let awaited = group
                    .graph
                    .neighbors_directed(NodeIndex::new(index), Incoming);
                let known = together(around.known, awaited.map(|at| &known_after[at.index()]));
                running.push(async move {
                    let (step, scope) = (&group.steps[index], scope.knowing(&known));
                    let ended = step::run(step, obstacle, scope, path, key).await;
                    (index, known.with(&ended.tally.known), ended)
                });
            }
            let Some((index, known, mut ended)) = running.next().await else {
                break;
            };
            known_after[index] = known;
            ended.report.waits_for = group
                .waits_for(index)
                .into_iter()
                .map(|name| child_path(path, name))
                .collect();
            let status = frame.fill(index, ended).report.status;
            released.extend(
                schedule
                    .ended(index, status)
                    .expect("only released steps run"),
            );
        }
        drop(running);
        let outputs = group.outputs.as_ref().map(|outputs| {
            let known = together(around.known, known_after.iter());
            declared_outputs(outputs, scope.knowing(&known))
        });
        let mut ended = combine(path, frame.into_filled().collect(), "step");
        let (outputs, problem) = outputs.unwrap_or_else(|| (Map::new().into(), None));
        ended.report.outputs = outputs;
        if let Some(problem) = problem {
            ended.report.raise(problem);
        }
        ended
    })
}

/// Merges what `steps` know about the nodes. Each of them already includes what the group
/// `inherited`.
fn together<'k>(inherited: &Arc<Known>, steps: impl Iterator<Item = &'k Arc<Known>>) -> Arc<Known> {
    let mut met = HashSet::new();
    let mut distinct =
        steps.filter(|known| !Arc::ptr_eq(known, inherited) && met.insert(Arc::as_ptr(known)));
    let mut all = Arc::clone(distinct.next().unwrap_or(inherited));
    for known in distinct {
        Arc::make_mut(&mut all).add(known);
    }
    all
}

fn announce(group: &Group, around: Surroundings<'_>, path: &str) {
    for (index, step) in group.steps.iter().enumerate() {
        let waits_for = group.waits_for(index);
        around.runner.shared.observer.observe(Event::Pending {
            path: &child_path(path, &step.name),
            waits_for: &waits_for,
        });
    }
}

/// An output that cannot be worked out is null. That is a problem of its own only if every step
/// that it reads passed; otherwise their statuses already say why.
fn declared_outputs(outputs: &Templated, scope: Scope<'_>) -> (Value, Option<Problem>) {
    let mut problem = None;
    let mut render = |node, key: &str| {
        outputs.render_part(node, &scope).unwrap_or_else(|error| {
            let mut read = outputs.expressions_in(node).into_iter().flat_map(|expr| expr.variables());
            let incomplete = |ended: &Ended| ended.report.status != Status::Pass;
            if !read.any(|(variable, _)| matches!(variable, Variable::Step(name, _) if scope.frame.named(name).is_some_and(incomplete))) {
                problem.get_or_insert(error.in_key(key));
            }
            Value::Null
        })
    };
    let rendered = if outputs.is_computed(&outputs.node) {
        render(&outputs.node, "outputs")
    } else {
        let entries = outputs.node.entries().iter();
        entries
            .map(|entry| {
                (
                    entry.key.clone(),
                    render(&entry.value, &format!("outputs.{}", entry.key)),
                )
            })
            .collect()
    };
    (rendered, problem)
}

/// Gives a group the highest status among its `parts`. `noun` is the word for one part in the
/// message.
pub(super) fn combine(path: &str, parts: Vec<Ended>, noun: &str) -> Ended {
    let highest = parts
        .iter()
        .map(|part| part.report.status)
        .max()
        .unwrap_or(Status::Skipped);
    let culprits = parts
        .iter()
        .filter(|part| part.report.status == highest)
        .map(|part| &part.report.path);
    let verdict = match highest {
        Status::Pass => Ok(format!(
            "{} passed",
            crate::text::count(culprits.count(), noun)
        )),
        _ => Err(Problem::new(
            highest,
            StepReport::INHERITED,
            format!("see {}", crate::text::some_of(culprits, 3)),
        )),
    };
    let mut report = StepReport::new(path, verdict);
    let mut tally = Tally::default();
    report.steps.reserve_exact(parts.len());
    for part in parts {
        tally.add(&part.tally);
        report.steps.push(part.report);
    }
    Ended { report, tally }
}
