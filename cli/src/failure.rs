//! Why a command gave no result.

use flow_engine::{Diagnostic, Diagnostics, Exit, Problem, StoreError};

#[derive(Debug)]
pub(crate) enum Failure {
    /// A file or an argument is wrong, and nothing was started.
    Invalid(Diagnostics),
    /// The work could not be done. Its status gives the exit code.
    Problem(Problem),
    /// A signal stopped it.
    Stopped(Exit),
}

impl Failure {
    /// A problem that was found before anything started.
    pub(crate) fn refusal(problem: Problem) -> Self {
        Diagnostic {
            hint: problem.fix,
            ..Diagnostic::new(problem.message)
        }
        .into()
    }
}

impl From<Diagnostics> for Failure {
    fn from(found: Diagnostics) -> Self {
        Self::Invalid(found)
    }
}

impl From<Diagnostic> for Failure {
    fn from(found: Diagnostic) -> Self {
        Self::Invalid(found.into())
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NotFound(_) | StoreError::Live(_) => {
                Diagnostic::new(error.to_string()).into()
            }
            StoreError::Unreadable { .. } => {
                Problem::error("state_unreadable", error.to_string()).into()
            }
            StoreError::Io { .. } => Problem::error("state_unusable", error.to_string())
                .with_fix("make room there, or choose another folder with --state-dir")
                .into(),
        }
    }
}
