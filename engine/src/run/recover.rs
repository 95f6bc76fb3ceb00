//! Picks up after a process that died: `flow resume` and `flow clean`.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::release::Releaser;
use super::shared::Shared;
use super::{Observer, Run, is_within};
use crate::registry::AnyRemover;
use crate::secrets::{Secrets, Texts};
use crate::store::{Held, Record};
use crate::{History, Leftover, Lifetime, Registry};

/// Removes all resources that a run still owns, and returns those that could not be removed.
pub async fn clean(run: Run, registry: &Registry, observer: Arc<dyn Observer>) -> Vec<Leftover> {
    let Run {
        folder,
        journal,
        header,
        history,
        _lock,
    } = run;
    let masked = header
        .inputs
        .iter()
        .filter(|(_, value)| Secrets::stands_in(value));
    let given =
        masked.map(|(name, _)| Some((name.clone(), std::env::var(Secrets::variable(name)).ok()?)));
    let secrets = Secrets::new(given.collect::<Option<Vec<_>>>().unwrap_or_default());
    let shared = Shared::new(
        folder,
        journal,
        history.next_id,
        secrets,
        observer,
        CancellationToken::new(),
        false,
    );
    let releaser = Releaser::new(&shared, registry, false);
    releaser.release(unmasked(&history, &shared.secrets)).await;
    releaser.into_leftovers()
}

/// Returns the history with only the steps whose results are still valid, and removes the resources
/// that those do not need.
///
/// A step that ended is kept, unless its group is unfinished and has lost a resource that one of
/// its steps made (through an expired lease, Ctrl-C or `flow clean`). Such a group runs again.
pub(super) async fn recover(mut history: History, releaser: &Releaser<'_>) -> History {
    let shared = releaser.shared;
    if history.header.is_none() {
        return history;
    }
    shared.record(&Record::Resumed);
    let group_of = |key: &str| {
        key.rsplit_once('/')
            .map_or("", |(group, _)| group)
            .to_owned()
    };
    let mut again: BTreeSet<String> = history.bereft.iter().map(|owner| group_of(owner)).collect();
    let (mut wanted, mut stale, mut over) = (Vec::new(), Vec::new(), Vec::new());
    for held in unmasked(&history, &shared.secrets) {
        let made_whole = history.ended.contains_key(&held.owner);
        let reattaches = releaser
            .registry
            .remover(&held.kind)
            .is_ok_and(AnyRemover::reattaches);
        if held.lifetime != Lifetime::Run && history.is_over(held.holder()) {
            over.push(held);
        } else if held.lifetime != Lifetime::Run && !made_whole {
            if reattaches {
                wanted.push(held);
            } else {
                stale.push(held);
            }
        } else if releaser
            .ask(&held, |remover| remover.exists(&held.resource))
            .await
            == Ok(false)
        {
            again.extend((held.lifetime == Lifetime::Group).then(|| held.holder().to_owned()));
            stale.push(held);
        } else {
            wanted.push(held);
        }
    }
    again.retain(|group| !history.is_over(group));
    for key in again {
        shared.note(&key, "what its steps had made is gone, so it runs again");
        stale.extend(wanted.extract_if(.., |held| {
            held.lifetime != Lifetime::Run && is_within(&held.owner, &key)
        }));
        let record = Record::Restarted { key };
        shared.record(&record);
        history.apply(record);
    }
    releaser.discard(stale).await;
    releaser.release(over).await;
    for held in wanted {
        shared.adopt(held);
    }
    if !shared.secrets.is_empty() {
        let ended = history.ended.values_mut().map(|ended| &mut ended.report);
        for report in ended.chain(history.warned.values_mut()) {
            report.change(&|value| shared.secrets.restore(value));
        }
    }
    history
}

fn unmasked(history: &History, secrets: &Secrets) -> Vec<Held> {
    history
        .held
        .values()
        .map(|held| Held {
            resource: secrets.restore(held.resource.clone()),
            ..held.clone()
        })
        .collect()
}
