//! `flow clean`: first by the journals, then by the labels on a cluster.

mod cleaned;
mod labels;

use flow_engine::text::printable;
use flow_engine::{Cleanup, Diagnostic, Exit, Problem, RunFolder, Store, StoreError};

use self::cleaned::Cleaned;
use self::labels::{ClusterArgs, Journaled, Search};
use crate::failure::Failure;
use crate::global::{Global, block_on};
use crate::loading;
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
