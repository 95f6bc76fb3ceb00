//! What `flow clean` has removed and left, and how it removes what a journal names.

use std::collections::HashSet;

use flow_engine::text::count;
use flow_engine::{Leftover, Registry, Run, RunFolder, StoreError};
use serde::Serialize;

use crate::global::Global;
use crate::progress::Progress;

#[derive(Default, Serialize)]
pub(super) struct Cleaned {
    pub(super) dry_run: bool,
    /// What was removed, or would be.
    pub(super) removed: Vec<String>,
    pub(super) leftovers: Vec<Leftover>,
    /// The runs that were left alone because they are still going.
    pub(super) live: Vec<String>,
    /// The runs that were left alone because they may be someone else's, or only cut off.
    pub(super) spared: Vec<Spared>,
    /// The cluster that was searched, if one was.
    pub(super) searched: Option<String>,
    /// Why the cluster could not be searched to the end.
    pub(super) search_error: Option<String>,
    /// The runs whose things were already listed from their journals, so a search must not repeat them.
    #[serde(skip)]
    pub(super) reported: HashSet<String>,
}

#[derive(Serialize)]
pub(super) struct Spared {
    pub(super) run: String,
    pub(super) why: String,
}

impl Cleaned {
    pub(super) async fn by_journals(
        &mut self,
        folders: Vec<RunFolder>,
        registry: &Registry,
        global: &Global,
    ) {
        for folder in folders.into_iter().rev() {
            let id = folder.id().to_owned();
            match self.by_journal(folder, registry, global).await {
                Ok(()) => {}
                Err(StoreError::Live(_)) => self.live.push(id),
                Err(error) => self.leftovers.push(Leftover {
                    what: format!("whatever run {id} made"),
                    error: Some(error.to_string()),
                }),
            }
        }
    }

    pub(super) async fn by_journal(
        &mut self,
        folder: RunFolder,
        registry: &Registry,
        global: &Global,
    ) -> Result<(), StoreError> {
        let id = folder.id().to_owned();
        if folder.stays_live() {
            return Err(StoreError::Live(id));
        }
        let history = folder.history()?;
        let held: Vec<String> = history
            .held()
            .into_iter()
            .rev()
            .map(str::to_owned)
            .collect();
        if held.is_empty() {
            return Ok(());
        }
        let mut left = Vec::new();
        if !self.dry_run {
            let progress = Progress::start(global);
            left = flow_engine::clean(Run::reopen(folder)?, registry, progress.clone()).await;
            progress.finish();
        }
        if self.dry_run || !left.is_empty() {
            self.reported.insert(id);
        }
        let first = self.removed.len();
        self.add(held, left);
        if history.header.is_some_and(|header| header.simulated) {
            for what in &mut self.removed[first..] {
                what.push_str(" (of a SIMULATED run)");
            }
        }
        Ok(())
    }

    /// Notes that `things` were removed, but for those that are `left`.
    pub(super) fn add(&mut self, mut things: Vec<String>, left: Vec<Leftover>) {
        things.retain(|what| left.iter().all(|leftover| leftover.what != *what));
        self.removed.extend(things);
        self.leftovers.extend(left);
    }

    pub(super) fn text(&self) -> String {
        let verb = if self.dry_run {
            "would remove"
        } else {
            "removed"
        };
        let mut lines: Vec<String> = self
            .removed
            .iter()
            .map(|what| format!("{verb} {what}\n"))
            .collect();
        lines.extend(self.leftovers.iter().map(|left| {
            format!(
                "could not remove {}: {}\n",
                left.what,
                left.error.as_deref().unwrap_or_default()
            )
        }));
        if lines.is_empty() {
            lines.push(match (&self.searched, &self.search_error) {
                (_, Some(_)) => "the journals name nothing to remove\n".to_owned(),
                (Some(place), None) => format!("nothing to remove, here or in {place}\n"),
                (None, None) => "nothing to remove\n".to_owned(),
            });
        }
        if !self.live.is_empty() {
            lines.push(format!(
                "left {} alone, still going: {}\n",
                count(self.live.len(), "run"),
                self.live.join(", ")
            ));
        }
        lines.extend(self.spared.iter().map(|Spared { run, why }| {
            format!("left run {run} alone: {why}; name it to remove it\n")
        }));
        lines.extend(
            self.search_error
                .iter()
                .map(|why| format!("could not search the cluster: {why}\n")),
        );
        lines.concat()
    }
}
