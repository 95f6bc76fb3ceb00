//! What can go wrong around a job, as opposed to inside it.

use std::path::{Path, PathBuf};

use flow_engine::Problem;

/// Why `flow` could not submit, follow or size a job.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked for is wrong. Nothing was submitted.
    #[error("{0}")]
    Invalid(String),
    /// What was asked for is wrong, and there is advice on what to do instead.
    #[error("{message}")]
    Mistake {
        /// What is wrong.
        message: String,
        /// What to try.
        hint: String,
    },
    /// A chain could not be followed any further, and its job may still be running.
    #[error("{cause}")]
    LostTrack {
        /// The chain's id.
        chain: String,
        /// What went wrong.
        cause: Box<Self>,
    },
    /// The log at this path is missing on the cluster.
    #[error("the log {0} does not exist")]
    NoLog(String),
    /// A rehearsed job stays in the queue for ever, for this reason of Slurm's.
    #[error("the job would never start on this cluster ({0})")]
    NeverStarts(String),
    /// Slurm gave no usable answer.
    #[error(transparent)]
    Slurm(#[from] flow_slurm_client::Error),
    /// One of `flow`'s own files cannot be read or written.
    #[error("{}: {cause}", path.display())]
    Store {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        let reason = match error {
            Error::Invalid(_) => "invalid_job",
            Error::Mistake { hint, .. } => {
                return Self::error("invalid_job", message).with_fix(hint);
            }
            Error::LostTrack { chain, cause } => {
                return Self::from(*cause).with_fix(format!(
                    "the job may still run; `flow resume {chain}` goes on with it, and `flow cancel {chain}` ends it"
                ));
            }
            Error::NoLog(_) => "no_log",
            Error::NeverStarts(_) => "unschedulable",
            Error::Slurm(flow_slurm_client::Error::Refused(_)) => "refused",
            Error::Slurm(flow_slurm_client::Error::NoAccounting) => {
                return Self::unsupported("no_accounting", message);
            }
            Error::Slurm(_) => "slurm_unreachable",
            Error::Store { .. } => "state_unusable",
        };
        Self::error(reason, message)
    }
}

impl Error {
    pub(crate) fn mistake(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Mistake {
            message: message.into(),
            hint: hint.into(),
        }
    }

    pub(crate) fn store(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::Store {
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
}
