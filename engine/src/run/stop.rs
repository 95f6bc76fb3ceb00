//! Stops the steps inside a group, or a whole run, and tells them why.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use crate::workflow::MOST_STEPS;
use crate::{Duration, Problem, Status};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Interrupted,
    /// The journal cannot be written, for this reason.
    Unrecorded(String),
    /// The step at this path ran out of time.
    Timeout(String, Duration),
    /// The `for_each` of the step at this path would take the run past the limit on steps.
    TooManySteps(String),
}

impl Cause {
    /// How a step ends that was stopped while it worked.
    pub(super) fn problem(&self) -> Problem {
        match self {
            Self::Interrupted => {
                Problem::new(Status::Cancelled, "interrupted", "the run was interrupted")
            }
            Self::Unrecorded(why) => super::shared::unrecorded(why),
            Self::Timeout(path, limit) => {
                Problem::error("timeout", format!("`{path}` timed out after {limit}"))
            }
            Self::TooManySteps(path) => Problem::error(
                "too_many_steps",
                format!("the `for_each` of `{path}` makes this run more than {MOST_STEPS} steps"),
            ),
        }
    }

    /// How a step ends that had not begun.
    pub(super) fn problem_before_start(&self) -> Problem {
        let problem = self.problem();
        Problem::new(
            Status::Cancelled,
            &problem.reason,
            format!("not started: {}", problem.message),
        )
    }
}

#[derive(Clone)]
pub(super) struct Stop(Arc<Inner>);

struct Inner {
    token: CancellationToken,
    cause: OnceLock<Cause>,
    outer: Option<Stop>,
}

impl Stop {
    /// Stops everything when `interrupt` is cancelled.
    pub(super) fn new(interrupt: CancellationToken) -> Self {
        Self(Arc::new(Inner {
            token: interrupt,
            cause: OnceLock::new(),
            outer: None,
        }))
    }

    /// A child that stops when this one does, and can also be stopped alone.
    pub(super) fn inner(&self) -> Self {
        Self(Arc::new(Inner {
            token: self.0.token.child_token(),
            cause: OnceLock::new(),
            outer: Some(self.clone()),
        }))
    }

    pub(super) fn halt(&self, cause: Cause) {
        self.0.cause.get_or_init(|| cause);
        self.0.token.cancel();
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        let outer = || {
            self.0
                .outer
                .as_ref()
                .map_or(Some(Cause::Interrupted), Self::cause)
        };
        self.0
            .token
            .is_cancelled()
            .then(|| self.0.cause.get().cloned().or_else(outer))
            .flatten()
    }

    /// Runs `work`, and abandons it if this is stopped. If it is already stopped, `work` does not
    /// start.
    pub(super) async fn unless<T>(&self, work: impl Future<Output = T>) -> Result<T, Cause> {
        tokio::select! {
            biased;
            () = self.0.token.cancelled() => Err(self.cause().unwrap_or(Cause::Interrupted)),
            done = work => Ok(done),
        }
    }
}
