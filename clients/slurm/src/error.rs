//! Why a call to Slurm gave no usable answer.

use std::time::Duration;

/// What Slurm's commands say when the controller or the database did not answer.
const NO_ANSWER: [&str; 12] = [
    "timed out",
    "unable to contact",
    "connection refused",
    "connection reset",
    "connect failure",
    "communication",
    "zero bytes",
    "try again",
    "temporarily",
    "standby mode",
    "unexpected message",
    "problem talking to the database",
];

/// A call that failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The program is not installed, or its folder is missing. Nothing ran.
    #[error("cannot run `{program}`: {cause}")]
    CannotStart {
        /// The program.
        program: String,
        /// What the system said.
        cause: String,
    },
    /// The call was abandoned. It may still have had its effect.
    #[error("`{program}` gave no answer in {} s", limit.as_secs())]
    TimedOut {
        /// The program.
        program: String,
        /// How long it was given.
        limit: Duration,
    },
    /// ssh failed, before or after the command ran.
    #[error("ssh to {host} failed: {cause}")]
    Ssh {
        /// The host as the user named it.
        host: String,
        /// What ssh said.
        cause: String,
    },
    /// The program ran, and exited with an error.
    #[error("`{program}` failed: {message}")]
    Failed {
        /// The program.
        program: String,
        /// What it said.
        message: String,
    },
    /// Slurm turned the job down. Nothing was submitted.
    #[error("Slurm refused the job: {0}")]
    Refused(String),
    /// The site runs without slurmdbd.
    #[error("this cluster keeps no accounting")]
    NoAccounting,
}

impl Error {
    /// Whether the same call may well succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::TimedOut { .. } | Self::Ssh { .. } => true,
            Self::Failed { message, .. } => {
                let message = message.to_lowercase();
                NO_ANSWER.iter().any(|sign| message.contains(sign))
            }
            Self::CannotStart { .. } | Self::Refused(_) | Self::NoAccounting => false,
        }
    }
}
