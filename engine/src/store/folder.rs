//! The files of one run.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{History, StoreError};
use crate::atomic::write_json;
use crate::{Report, Snapshot};

const JOURNAL: &str = "journal.jsonl";
const WORKFLOW: &str = "workflow.json";
const REPORT: &str = "report.json";
const LOCK: &str = "lock";

/// One run's folder.
#[derive(Clone, Debug)]
pub struct RunFolder {
    id: String,
    path: PathBuf,
}

/// Whether a run is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// A process is working on it.
    Live,
    /// It came to its end, and has a report.
    Ended,
    /// A signal stopped it; it cleaned up, and has a report.
    Interrupted,
    /// Its process died.
    Crashed,
}

/// Keeps other processes out of a run. The kernel lets go of it when this process dies.
#[derive(Debug)]
pub(crate) struct Lock(#[expect(dead_code, reason = "held, never read")] File);

impl RunFolder {
    pub(super) fn new(runs: &Path, id: String) -> Self {
        Self {
            path: runs.join(&id),
            id,
        }
    }

    /// The run's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.path.join(JOURNAL)
    }

    pub(super) fn has_begun(&self) -> bool {
        self.journal().exists()
    }

    pub(crate) fn lock(&self) -> Result<Lock, StoreError> {
        const TRIES: usize = 5;
        let path = self.path.join(LOCK);
        let file = File::create(&path).map_err(StoreError::io(&path))?;
        // `flow runs` takes the lock for an instant to see whether the run is live, so one failed
        // try proves nothing.
        for _ in 0..TRIES {
            match file.try_lock() {
                Ok(()) => return Ok(Lock(file)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(source)) => return Err(StoreError::Io { path, source }),
            }
        }
        Err(StoreError::Live(self.id.clone()))
    }

    /// Whether a process is working on this run.
    pub fn is_live(&self) -> bool {
        File::open(self.path.join(LOCK))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Whether the run is live now and also two seconds later. If `flow` was killed while it
    /// started a command, that child process keeps the lock until it has loaded its own program.
    pub fn stays_live(&self) -> bool {
        (0..100).all(|_| {
            let is_live = self.is_live();
            if is_live {
                std::thread::sleep(Duration::from_millis(20));
            }
            is_live
        })
    }

    /// All that the journal says.
    pub fn history(&self) -> Result<History, StoreError> {
        History::read(&self.journal())
    }

    /// Whether it is over, given its [`RunFolder::history`].
    pub fn state(&self, history: &History) -> State {
        match history.closed {
            _ if self.is_live() => State::Live,
            Some(_) if !self.path.join(REPORT).exists() => State::Crashed,
            Some(closed) if closed.interrupted => State::Interrupted,
            Some(_) => State::Ended,
            None => State::Crashed,
        }
    }

    /// The stored report. For a run that is live or has crashed, builds a report from the steps
    /// that have ended so far.
    pub fn report(&self, history: &History) -> Result<Report, StoreError> {
        let state = self.state(history);
        let mut report = match state {
            State::Live | State::Crashed => history.partial_report(&self.id, state),
            State::Ended | State::Interrupted => self.read(REPORT)?,
        };
        // `flow clean` may have come by since.
        if history.held().is_empty() {
            (report.cleanup, report.leftovers) = (crate::Cleanup::Clean, Vec::new());
        }
        Ok(report)
    }

    /// The workflow as it was when the run began.
    pub fn snapshot(&self) -> Result<Snapshot, StoreError> {
        self.read(WORKFLOW)
    }

    pub(crate) fn write_snapshot(&self, snapshot: &Snapshot) -> Result<(), StoreError> {
        self.write(WORKFLOW, snapshot)
    }

    pub(crate) fn write_report(&self, report: &Report) -> Result<(), StoreError> {
        self.write(REPORT, report)
    }

    /// Deletes the run's record, unless the run is live. The caller must already have dealt with
    /// its leftover resources.
    pub fn delete(self) -> Result<(), StoreError> {
        let _lock = self.lock()?;
        fs::remove_dir_all(&self.path).map_err(StoreError::io(&self.path))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T, StoreError> {
        let path = self.path.join(name);
        let bytes = fs::read(&path).map_err(StoreError::io(&path))?;
        serde_json::from_slice(&bytes).map_err(|error| StoreError::unreadable(&path, error))
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<(), StoreError> {
        let path = self.path.join(name);
        write_json(&path, value).map_err(StoreError::io(&path))
    }

    /// Makes the folder's files findable after a power cut. The journal syncs its own contents.
    pub(super) fn sync(&self) -> std::io::Result<()> {
        std::iter::once(self.path.as_path())
            .chain(self.path.parent())
            .try_for_each(|path| File::open(path)?.sync_all())
    }
}
