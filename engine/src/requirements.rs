//! What a step needs from the outside world, such as rights and images.

use std::any::Any;
use std::rc::Rc;

/// What a step declares that it needs. The engine only carries these values from the step type to
/// the plan. The crate that defines a type of requirement is the one that reads it.
#[derive(Clone, Debug, Default)]
pub struct Requirements(Vec<Rc<dyn Any>>);

impl Requirements {
    /// One requirement.
    pub fn of(requirement: impl Any) -> Self {
        Self(vec![Rc::new(requirement)])
    }

    /// These and `others`.
    #[must_use]
    pub fn and(mut self, others: Self) -> Self {
        self.0.extend(others.0);
        self
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The requirements of the type `T`.
    pub fn all<T: Any>(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(|any| any.downcast_ref())
    }
}
