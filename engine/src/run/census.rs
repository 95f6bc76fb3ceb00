//! Enforces the limit on the number of steps when the length of a `for_each` is not known until the
//! run.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use crate::workflow::{MOST_STEPS, Step};

/// A nested `for_each` is expanded once for each outer item. After this many expansions, if they
/// made [`FAIR_SAMPLE`] steps, their average is used to predict the size of the rest.
const FAIR_EXPANSIONS: usize = 10;
const FAIR_SAMPLE: usize = 20_000;

/// Counts the steps that `for_each` has made.
#[derive(Default)]
pub(super) struct Census {
    total: Cell<usize>,
    /// For each step, how often it was expanded and how many steps that made.
    by_step: RefCell<HashMap<*const Step, (usize, usize)>>,
}

impl Census {
    /// Counts one expansion of `step`, out of the `copies` that the outer items will cause, and
    /// says whether the predicted total is within the limit. Waiting until the actual count reached
    /// the limit would take minutes and gigabytes.
    pub(super) fn admits(&self, step: &Step, items: usize, copies: usize) -> bool {
        let made = items.saturating_mul(size(step));
        self.total.set(self.total.get().saturating_add(made));
        let mut by_step = self.by_step.borrow_mut();
        let (expansions, steps) = by_step.entry(step).or_default();
        (*expansions, *steps) = (*expansions + 1, steps.saturating_add(made));
        let to_come = if *expansions >= FAIR_EXPANSIONS && *steps >= FAIR_SAMPLE {
            (*steps / *expansions).saturating_mul(copies.saturating_sub(*expansions))
        } else {
            0
        };
        self.total.get().saturating_add(to_come) <= MOST_STEPS
    }
}

/// The step and those inside it, without the items of an inner `for_each`.
fn size(step: &Step) -> usize {
    let inside = step.body.group().into_iter().flat_map(|group| &group.steps);
    let own = |inner: &Step| inner.for_each.as_ref().map_or_else(|| size(inner), |_| 1);
    1 + inside.map(own).sum::<usize>()
}
