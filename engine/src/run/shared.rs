//! What a run shares with its steps: the journal, the things that it holds, and its observer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

use super::clock::Pacer;
use super::stop::{Cause, Stop};
use super::{Event, Observer};
use crate::secrets::Secrets;
use crate::store::{Held, Journal, Record};
use crate::{Problem, RunFolder, StepReport};

pub(super) struct Shared {
    pub(super) folder: RunFolder,
    pub(super) secrets: Secrets,
    pub(super) stop: Stop,
    pub(super) pacer: Pacer,
    pub(super) keep: bool,
    pub(super) observer: Arc<dyn Observer>,
    journal: Mutex<Journal>,
    ledger: Mutex<Ledger>,
}

/// The resources that may exist, oldest first, grouped by the key of the step or group whose end
/// removes them.
struct Ledger {
    next_id: u64,
    by_holder: HashMap<String, Vec<Held>>,
}

/// A step that panicked must not keep the others from cleaning up.
pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn unrecorded(why: &str) -> Problem {
    Problem::error(
        "journal_failed",
        format!("the run cannot be recorded: {why}"),
    )
    .with_fix("make room in the state folder, or choose another with --state-dir")
}

impl Shared {
    pub(super) fn new(
        folder: RunFolder,
        journal: Journal,
        next_id: u64,
        secrets: Secrets,
        observer: Arc<dyn Observer>,
        interrupt: CancellationToken,
        keep: bool,
    ) -> Arc<Self> {
        let ledger = Mutex::new(Ledger {
            next_id,
            by_holder: HashMap::new(),
        });
        Arc::new(Self {
            folder,
            secrets,
            stop: Stop::new(interrupt),
            keep,
            pacer: Pacer::default(),
            observer,
            journal: Mutex::new(journal),
            ledger,
        })
    }

    /// A record that cannot be written stops the run.
    pub(super) fn record(&self, record: &Record) {
        let _ = self.append(record, false);
    }

    fn append(&self, record: &Record, sync: bool) -> Result<(), Problem> {
        locked(&self.journal).append(record, sync).map_err(|error| {
            let why = format!("{}: {error}", self.folder.journal().display());
            self.stop.halt(Cause::Unrecorded(why.clone()));
            unrecorded(&why)
        })
    }

    /// Gives `held` an id and records it in the journal, unless it is already there.
    pub(super) fn hold(&self, mut held: Held, sync: bool) -> Result<u64, Problem> {
        let mut ledger = locked(&self.ledger);
        let twins = ledger.by_holder.get(held.holder()).into_iter().flatten();
        if let Some(twin) = twins.into_iter().find(|other| {
            other.kind == held.kind && other.what == held.what && other.resource == held.resource
        }) {
            return Ok(twin.id);
        }
        held.id = ledger.next_id;
        ledger.next_id += 1;
        let masked = Held {
            what: self.secrets.mask_text(&held.what).into_owned(),
            resource: self.secrets.mask(held.resource.clone()),
            ..held.clone()
        };
        self.append(&Record::Owned(masked), sync)?;
        drop(ledger);
        let id = held.id;
        self.adopt(held);
        Ok(id)
    }

    /// Takes charge of something that is in the journal already.
    pub(super) fn adopt(&self, held: Held) {
        locked(&self.ledger)
            .by_holder
            .entry(held.holder().to_owned())
            .or_default()
            .push(held);
    }

    pub(super) fn held_by(&self, holder: &str) -> Vec<Held> {
        locked(&self.ledger)
            .by_holder
            .get(holder)
            .cloned()
            .unwrap_or_default()
    }

    /// Takes out and returns the resources of `holder` that `wanted` selects, oldest first.
    pub(super) fn take(&self, holder: &str, wanted: impl Fn(&Held) -> bool) -> Vec<Held> {
        let mut ledger = locked(&self.ledger);
        let Some(all) = ledger.by_holder.get_mut(holder) else {
            return Vec::new();
        };
        let taken = all.extract_if(.., |held| wanted(held)).collect();
        if all.is_empty() {
            ledger.by_holder.remove(holder);
        }
        taken
    }

    pub(super) fn take_all(&self) -> Vec<Held> {
        locked(&self.ledger)
            .by_holder
            .drain()
            .flat_map(|(_, held)| held)
            .collect()
    }

    pub(super) fn waiting(&self, path: &str, what: &str) {
        self.observer.observe(Event::Waiting {
            path,
            what: &self.secrets.mask_text(what),
        });
    }

    pub(super) fn note(&self, path: &str, text: &str) {
        self.observer.observe(Event::Note {
            path,
            text: &self.secrets.mask_text(text),
        });
    }

    pub(super) fn ended(&self, report: &StepReport) {
        let message = &self.secrets.mask_text(&report.message);
        self.observer.observe(Event::Ended {
            path: &report.path,
            status: report.status,
            message,
            duration_s: report.duration_s,
        });
    }
}
