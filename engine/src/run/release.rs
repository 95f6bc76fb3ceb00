//! Removes what a run made: newest first, each within its deadline, going on after a failure.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;

use super::Event;
use super::shared::Shared;
use crate::registry::AnyRemover;
use crate::secrets::Secrets;
use crate::store::{Held, Record};
use crate::{Duration, Kept, Leftover, Lifetime, Problem, Registry, Status};

pub(super) struct Releaser<'a> {
    pub(super) shared: &'a Shared,
    pub(super) registry: &'a Registry,
    keep: bool,
    leftovers: RefCell<Vec<Leftover>>,
}

impl<'a> Releaser<'a> {
    pub(super) fn new(shared: &'a Shared, registry: &'a Registry, keep: bool) -> Self {
        Self {
            shared,
            registry,
            keep,
            leftovers: RefCell::default(),
        }
    }

    pub(super) fn into_leftovers(self) -> Vec<Leftover> {
        self.leftovers.into_inner()
    }

    /// Checks whether something outside the run removed a resource that `holders` relied on. The
    /// check is skipped if their `status` is already so bad that the answer could not make it
    /// worse.
    pub(super) async fn taken(&self, holders: &[&str], status: Status) -> Option<Problem> {
        if status >= Status::Error || self.shared.stop.cause().is_some() {
            return None;
        }
        let all = holders.iter().flat_map(|key| self.shared.held_by(key));
        // A step monitors its own resources, so those are not checked here.
        for held in all.filter(|held| held.lifetime != Lifetime::Step) {
            let answer = self.ask(&held, |remover| remover.taken(&held.resource));
            if let Ok(Some(problem)) = answer.await {
                return Some(problem);
            }
        }
        None
    }

    /// The step or group at `key` has ended.
    pub(super) async fn end_of(&self, key: &str) {
        self.release(self.shared.take(key, |_| true)).await;
    }

    pub(super) async fn everything(&self) {
        self.release(self.shared.take_all()).await;
    }

    /// Removes the resources of the attempt or round at `key` before the next one starts, even
    /// under `--keep`.
    pub(super) async fn superseded(&self, key: &str) {
        let group = key.rsplit_once('/').map_or("", |(group, _)| group);
        self.discard(self.shared.take(group, |held| held.owner == key))
            .await;
    }

    /// Removes resources that no step needs any more.
    pub(super) async fn discard(&self, all: Vec<Held>) {
        for held in in_reverse(all) {
            self.remove(&held, true).await;
        }
    }

    pub(super) async fn release(&self, all: Vec<Held>) {
        for held in in_reverse(all) {
            let kept = if self.keep {
                self.ask(&held, |remover| remover.keep(&held.resource))
                    .await
            } else {
                Ok(Kept::No)
            };
            match kept {
                Ok(Kept::Yes) => self.leave(&held, None),
                Ok(Kept::No) => self.remove(&held, false).await,
                Err(why) => {
                    self.shared
                        .note(&held.owner, &format!("cannot keep {}: {why}", held.what));
                    self.remove(&held, false).await;
                }
            }
        }
    }

    async fn remove(&self, held: &Held, superseded: bool) {
        let what = &self.shared.secrets.mask_text(&held.what);
        self.shared.observer.observe(Event::Removing { what });
        let error = self
            .ask(held, |remover| remover.remove(&held.resource))
            .await
            .err();
        let error = error.map(|error| self.shared.secrets.mask_text(&error).into_owned());
        self.shared.observer.observe(Event::Removed {
            what,
            error: error.as_deref(),
        });
        match error {
            None => self.shared.record(&Record::Removed {
                id: held.id,
                superseded,
            }),
            error => self.leave(held, error),
        }
    }

    fn leave(&self, held: &Held, error: Option<String>) {
        self.leftovers.borrow_mut().push(Leftover {
            what: self.shared.secrets.mask_text(&held.what).into_owned(),
            error,
        });
    }

    /// Calls the remover of `held`, within its deadline.
    pub(super) async fn ask<T, F: Future<Output = Result<T, String>>>(
        &self,
        held: &Held,
        call: impl FnOnce(&'a dyn AnyRemover) -> F,
    ) -> Result<T, String> {
        let remover = self.registry.remover(&held.kind)?;
        if self.shared.secrets.is_empty() && Secrets::stands_in(&held.resource) {
            return Err("it needs a secret input, which was not stored: give that again in its FLOW_INPUT_ variable".to_owned());
        }
        let _real_time = remover.is_local().then(|| self.shared.pacer.real_time());
        match tokio::time::timeout(
            remover.deadline(),
            AssertUnwindSafe(call(remover)).catch_unwind(),
        )
        .await
        {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => Err("flow has a bug, and its remover panicked".to_owned()),
            Err(_) => Err(format!(
                "it was still there after {}",
                Duration(remover.deadline())
            )),
        }
    }
}

/// Resources that last for the whole run are removed last, whenever they were made, because the
/// others may depend on them.
fn in_reverse(mut all: Vec<Held>) -> Vec<Held> {
    all.sort_by_key(|held| (held.lifetime == Lifetime::Run, std::cmp::Reverse(held.id)));
    all
}
