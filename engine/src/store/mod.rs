//! Where runs are kept: a folder each, with a journal, the workflow, evidence and the report.

mod folder;
mod history;
mod journal;

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

pub(crate) use self::folder::Lock;
pub use self::folder::{RunFolder, State};
pub use self::history::History;
pub use self::journal::Header;
pub(crate) use self::journal::{Closed, Held, Journal, Record};
use crate::suggestion;

/// The runs below one state folder.
#[derive(Clone, Debug)]
pub struct Store {
    runs: PathBuf,
}

/// Why a run's folder cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The disk refused.
    #[error("cannot use {}: {source}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A file is damaged, or from a later version.
    #[error("cannot read {}: {why}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        why: String,
    },
    /// No run has that name.
    #[error("{0}")]
    NotFound(String),
    /// Another process holds the run.
    #[error("run {0} is still going, in another process")]
    Live(String),
}

impl StoreError {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io {
            path: path.to_owned(),
            source,
        }
    }

    fn unreadable(path: &Path, why: impl std::fmt::Display) -> Self {
        Self::Unreadable {
            path: path.to_owned(),
            why: why.to_string(),
        }
    }
}

impl Store {
    /// The runs below `state_dir`, which is made when the first one begins.
    pub fn new(state_dir: &Path) -> Self {
        Self {
            runs: std::path::absolute(state_dir)
                .unwrap_or_else(|_| state_dir.to_owned())
                .join("runs"),
        }
    }

    /// Makes a new run's folder, which only this user can read.
    pub(crate) fn create(&self) -> Result<RunFolder, StoreError> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.runs)
            .map_err(StoreError::io(&self.runs))?;
        loop {
            let folder = RunFolder::new(&self.runs, new_id(Timestamp::now()));
            match DirBuilder::new().mode(0o700).create(folder.path()) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => {
                    return made
                        .map_err(StoreError::io(folder.path()))
                        .map(|()| folder.clone());
                }
            }
        }
    }

    /// Every run, oldest first.
    pub fn list(&self) -> Result<Vec<RunFolder>, StoreError> {
        let entries = match self.runs.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(StoreError::io(&self.runs))?,
        };
        let mut ids: Vec<String> = entries
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        ids.sort_unstable();
        Ok(ids
            .into_iter()
            .map(|id| RunFolder::new(&self.runs, id))
            .filter(RunFolder::has_begun)
            .collect())
    }

    /// Finds the run that `name` means: `last`, an id, or a prefix or suffix that matches only one
    /// id.
    pub fn find(&self, name: &str) -> Result<RunFolder, StoreError> {
        let mut all = self.list()?;
        if name == "last" {
            return all.pop().ok_or_else(|| {
                StoreError::NotFound(format!("there are no runs in {}", self.runs.display()))
            });
        }
        let matching: Vec<&RunFolder> = all
            .iter()
            .filter(|run| {
                !name.is_empty() && (run.id().starts_with(name) || run.id().ends_with(name))
            })
            .collect();
        match matching.as_slice() {
            [only] => Ok((*only).clone()),
            [] => {
                let hint = suggestion(name, all.iter().rev().map(RunFolder::id).chain(["last"]))
                    .filter(|hint| hint.ends_with('?'));
                Err(StoreError::NotFound(format!(
                    "no run is named `{name}`; {}",
                    hint.as_deref().unwrap_or("`flow runs` lists them")
                )))
            }
            many => Err(StoreError::NotFound(format!(
                "`{name}` could be any of {} runs",
                many.len()
            ))),
        }
    }
}

/// Such as `20260102-150405-0k7x`. Ids sort by time, to the millisecond, and suit Kubernetes names.
fn new_id(now: Timestamp) -> String {
    let millis = now.subsec_millisecond().unsigned_abs();
    let digits = [
        millis / 36,
        millis % 36,
        fastrand::u32(..36),
        fastrand::u32(..36),
    ];
    let suffix: String = digits
        .into_iter()
        .filter_map(|digit| char::from_digit(digit, 36))
        .collect();
    format!("{}-{suffix}", now.strftime("%Y%m%d-%H%M%S"))
}
