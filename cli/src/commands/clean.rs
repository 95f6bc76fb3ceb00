//! `flow clean`: first by the journals, then by the marks on a cluster.

mod labels;

use std::collections::HashSet;

use flow_engine::text::{count, printable};
use flow_engine::{
    Cleanup, Diagnostic, Exit, Leftover, Problem, Registry, Run, RunFolder, Store, StoreError,
};
use serde::Serialize;

use self::labels::{ClusterArgs, Search};
use crate::failure::Failure;
use crate::global::{Global, block_on};
use crate::loading;
use crate::progress::Progress;
use crate::site::Site;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A run's id, or `last`. Without one: every run of yours that is not still going, and of
    /// other machines' runs those whose lease is out
    run: Option<String>,
    /// List what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Default, Serialize)]
struct Cleaned {
    dry_run: bool,
    /// What was removed, or would be.
    removed: Vec<String>,
    leftovers: Vec<Leftover>,
    /// The runs that were left alone because they are still going.
    live: Vec<String>,
    /// The runs that were left alone because they may be someone else's, or only cut off.
    spared: Vec<Spared>,
    /// The cluster that was searched, if one was.
    searched: Option<String>,
    /// Why the cluster could not be searched to the end.
    search_error: Option<String>,
    /// The runs of which the journal has said all there is to say.
    #[serde(skip)]
    reported: HashSet<String>,
}

#[derive(Serialize)]
struct Spared {
    run: String,
    why: String,
}

/// What this machine knows of a run that was found on a cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Journaled {
    No,
    Live,
    /// Its things have just been listed, or have just refused to go.
    Reported,
    Dead,
}

pub(super) fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    super::batch::spare(args.run.as_deref(), global)?;
    let (store, registry) = (global.store()?, loading::detached_registry(global)?);
    let mut cleaned = Cleaned {
        dry_run: args.dry_run,
        ..Cleaned::default()
    };
    let site = match args.cluster.site() {
        Err(failure) if args.cluster.are_given() => return Err(failure),
        // A mistake in flow.toml must not keep the journals from being used.
        Err(_) => {
            cleaned.search_error =
                Some("flow.toml has a mistake, which `flow plan hello` shows".to_owned());
            None
        }
        Ok(site) => Some(site),
    };
    block_on(false, async {
        let work = Work {
            args,
            store: &store,
            site: site.as_ref(),
        };
        match args.run.as_deref().map(|name| (name, store.find(name))) {
            None => {
                cleaned.by_journals(store.list()?, &registry, global).await;
                work.search(None, &mut cleaned).await;
            }
            Some((_, Ok(folder))) => {
                let id = folder.id().to_owned();
                cleaned.by_journal(folder, &registry, global).await?;
                if args.cluster.are_given() {
                    work.search(Some(&id), &mut cleaned).await;
                }
            }
            Some((name, Err(unknown))) => work.without_journal(name, unknown, &mut cleaned).await?,
        }
        Ok(())
    })?;
    global.emit(&cleaned, || printable(&cleaned.text()).into_owned())?;
    // The default cluster may have nothing to do with `flow`, and be out of reach for good reason.
    let had_to_search = args.cluster.are_given() || store.list().is_ok_and(|runs| runs.is_empty());
    Ok(if Cleanup::of(&cleaned.leftovers) == Cleanup::Leaked {
        Exit::Leaked
    } else if cleaned.search_error.is_some() && had_to_search {
        Exit::Error
    } else {
        Exit::Success
    })
}

struct Work<'a> {
    args: &'a Args,
    store: &'a Store,
    site: Option<&'a Site>,
}

impl Work<'_> {
    /// Searches the cluster, if one is configured, and gives the ids of the runs found there.
    async fn search(&self, name: Option<&str>, cleaned: &mut Cleaned) -> Vec<String> {
        let Some(site) = self.site else {
            return Vec::new();
        };
        let reported = std::mem::take(&mut cleaned.reported);
        let journaled = |id: &str| match self.store.find(id) {
            Err(_) => Journaled::No,
            Ok(folder) if folder.is_live() => Journaled::Live,
            Ok(_) if reported.contains(id) => Journaled::Reported,
            Ok(_) => Journaled::Dead,
        };
        let search = Search {
            cluster: &self.args.cluster,
            name,
            journaled: &journaled,
        };
        search.clean(site, cleaned).await.unwrap_or_else(|problem| {
            cleaned.search_error = (problem.reason != "no_cluster").then_some(problem.message);
            Vec::new()
        })
    }

    /// Cleans the run that `name` means on the cluster, since it means none here.
    async fn without_journal(
        &self,
        name: &str,
        unknown: StoreError,
        cleaned: &mut Cleaned,
    ) -> Result<(), Failure> {
        let means = |run: &RunFolder| run.id().starts_with(name) || run.id().ends_with(name);
        if name == "last" || self.store.list()?.iter().any(means) {
            return Err(unknown.into());
        }
        let found = self.search(Some(name), cleaned).await;
        if let Some(why) = cleaned.search_error.take() {
            return Err(Problem::error(
                "cluster_unsearched",
                format!("{unknown}, and the cluster cannot be searched: {why}"),
            )
            .into());
        }
        match (found.len(), cleaned.live.pop(), &cleaned.searched) {
            (1, None, _) => Ok(()),
            (1, Some(id), _) => Err(StoreError::Live(id).into()),
            (0, _, None) => Err(unknown.into()),
            // It may well have been there, and have expired.
            (0, ..) if flow_cluster::is_run_id(name) => Ok(()),
            (0, _, Some(place)) => {
                Err(Diagnostic::new(format!("no run is named `{name}`, here or in {place}")).into())
            }
            (many, ..) => {
                Err(Diagnostic::new(format!("`{name}` could be any of {many} runs")).into())
            }
        }
    }
}

impl Cleaned {
    async fn by_journals(&mut self, folders: Vec<RunFolder>, registry: &Registry, global: &Global) {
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

    async fn by_journal(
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
    fn add(&mut self, mut things: Vec<String>, left: Vec<Leftover>) {
        things.retain(|what| left.iter().all(|leftover| leftover.what != *what));
        self.removed.extend(things);
        self.leftovers.extend(left);
    }

    fn text(&self) -> String {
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
