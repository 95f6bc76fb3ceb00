//! What every command needs: the state folder, and a way to tell the user what is happening.

use std::path::PathBuf;
use std::time::Duration;

use crate::{Event, History, Ledger};

/// Shows messages to the user. Any text may come from a job or a cluster, and is not yet safe to
/// print on a terminal.
pub trait Console {
    /// Shows something that the user should know, and that does not stop the command.
    fn note(&self, text: &str);
    /// Shows a line as it is.
    fn say(&self, text: &str);
    /// Shows a change in a job's state, `since` the command began to follow it.
    fn progress(&self, since: Duration, text: &str);
    /// Gives a job's id to a script that has called `flow submit`.
    fn job_id(&self, job: u64);
}

/// Shows one of a driver's events on `console`.
pub(super) fn show(console: &dyn Console, since: Duration, event: &Event<'_>) {
    match event {
        Event::Submitted(hop) => console.progress(since, &format!("submitted {hop}")),
        Event::State { text, .. } | Event::Ended(text) => console.progress(since, text),
        Event::Note(text) => console.note(text),
    }
}

/// The surroundings of one command.
#[derive(Clone)]
pub struct Context<'a> {
    /// The folder that holds the chains' records and the clusters' histories.
    pub state_dir: PathBuf,
    /// Where messages go.
    pub console: &'a dyn Console,
}

impl Context<'_> {
    /// The records of the chains.
    pub fn ledger(&self) -> Ledger {
        Ledger::of(&self.state_dir)
    }

    /// The history of the cluster of this name.
    pub fn history(&self, cluster: &str) -> History {
        History::of(&self.state_dir, cluster)
    }

    pub(super) fn note(&self, text: impl AsRef<str>) {
        self.console.note(text.as_ref());
    }

    pub(super) fn notes(&self, texts: impl IntoIterator<Item: AsRef<str>>) {
        texts.into_iter().for_each(|text| self.note(text));
    }
}
