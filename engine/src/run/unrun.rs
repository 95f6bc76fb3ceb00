//! Tells which nodes go unmeasured when a step does not run.

use super::Tally;
use super::group::Scope;
use super::tally::node_names;
use crate::Status;
use crate::expr::{Condition, Values};
use crate::workflow::{Body, Step, child_path};

/// What the step at `path` adds to the run's totals if it ends with `status` before it has begun.
pub(super) fn tally(step: &Step, path: &str, status: Status, scope: Scope<'_>) -> Tally {
    let mut tally = Tally::default();
    if status == Status::Skipped {
        tally.skipped_a_measurement = measures_nodes(step);
    } else {
        note_missed(step, path, scope, Some(&scope), &mut tally);
    }
    tally
}

fn measures_nodes(step: &Step) -> bool {
    match &step.body {
        Body::Action(action, _) => action.measures_nodes(),
        body => (body.group()).is_some_and(|group| group.steps.iter().any(measures_nodes)),
    }
}

/// `values` are what the step's expressions would read; `None` inside a workflow that was never
/// called. Where its nodes cannot be worked out, it could have been given any.
fn note_missed(
    step: &Step,
    path: &str,
    scope: Scope<'_>,
    values: Option<&dyn Values>,
    tally: &mut Tally,
) {
    let is_false = |condition: &Condition| {
        values.is_some_and(|values| matches!(condition.expr.truth(values), Ok(false)))
    };
    let mut conditions = step.enabled.iter().chain(&step.when);
    if !scope.around.runner.selection.takes(path) || conditions.any(|one| is_false(one)) {
        return;
    }
    if let Body::Action(action, with) = &step.body
        && action.measures_nodes()
    {
        let given = with.node.get("nodes").zip(values);
        match given.and_then(|(nodes, values)| with.render_part(nodes, values).ok()) {
            Some(nodes) => tally.missed.extend(node_names(&nodes)),
            None => tally.missed_all = true,
        }
    }
    let values = values.filter(|_| !matches!(step.body, Body::Call(..)));
    for inner in step.body.group().iter().flat_map(|group| &group.steps) {
        note_missed(inner, &child_path(path, &inner.name), scope, values, tally);
    }
}
