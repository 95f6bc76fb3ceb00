//! What can go wrong around a job, as opposed to inside it.

use std::path::{Path, PathBuf};

/// Why `flow` could not submit, follow or size a job.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked for is wrong. Nothing was submitted.
    #[error("{0}")]
    Invalid(String),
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

impl Error {
    pub(crate) fn store(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::Store {
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
}
