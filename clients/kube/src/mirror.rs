//! A local copy of some objects, kept current by one watch.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::{Api, ApiError, Backoff, Change, Changes, Json, Object, Query};

/// The server is asked to end each watch after this long, so a longer silence is a dead connection.
pub const WATCH_LIFE: Duration = Duration::from_secs(25);
const LONGEST_SILENCE: Duration = WATCH_LIFE.saturating_add(Duration::from_secs(5));

/// Keeps a server that ends every watch at once from being asked in a tight loop.
const REOPEN_INTERVAL: Duration = Duration::from_millis(250);

/// How many updates may wait for a caller that takes them in batches. A connection by itself holds
/// only one or two, and the watch would fall ever further behind.
const READ_AHEAD: usize = 512;

/// The objects that match a query. It survives ended, stalled and expired watches.
pub struct Mirror {
    /// By name, then namespace.
    objects: BTreeMap<(String, String), Object>,
    updates: Receiver<Result<Update, ApiError>>,
    /// The watcher's task, which ends when this is dropped.
    _reader: JoinSet<()>,
}

enum Update {
    Listed(Vec<Object>),
    Changed(Change),
}

impl Mirror {
    /// Lists the objects. A watch reports only later changes, so check the objects before you wait
    /// for one.
    pub async fn open(api: &Api, query: Query) -> Result<Self, ApiError> {
        let (objects, version) = api.snapshot(&query, |_| true).await?;
        let watcher = Watcher {
            api: api.clone(),
            query,
            version: Some(version),
            changes: None,
            reopen_at: Instant::now(),
        };
        let ((sender, updates), mut reader) = (channel(READ_AHEAD), JoinSet::new());
        reader.spawn(watcher.forward(sender));
        Ok(Self {
            objects: by_key(objects),
            updates,
            _reader: reader,
        })
    }

    /// The objects, in the order of their names.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    /// The object of this name.
    pub fn get(&self, name: &str) -> Option<&Object> {
        let (_, object) = self
            .objects
            .range((name.to_owned(), String::new())..)
            .next()?;
        (object.name() == name).then_some(object)
    }

    /// Waits for changes, applies all that have arrived, and gives them. Safe to cancel.
    pub async fn changed(&mut self) -> Result<Vec<Change>, ApiError> {
        let mut changes = Vec::new();
        let stopped = || ApiError::lost("the watch has stopped");
        let mut next = Some(self.updates.recv().await.ok_or_else(stopped)?);
        while let Some(update) = next {
            self.apply(update?, &mut changes);
            next = self.updates.try_recv().ok();
        }
        Ok(changes)
    }

    fn apply(&mut self, update: Update, changes: &mut Vec<Change>) {
        match update {
            Update::Changed(change) => {
                match &change {
                    Change::Put(object) => self.objects.insert(key(object), object.clone()),
                    Change::Gone(object) => self.objects.remove(&key(object)),
                    Change::Bookmark(_) => None,
                };
                changes.push(change);
            }
            // A deletion during a gap in the watch shows only as absence from the new list.
            Update::Listed(objects) => {
                let before = std::mem::replace(&mut self.objects, by_key(objects));
                let remains = |old: &Object| {
                    self.objects
                        .get(&key(old))
                        .is_some_and(|new| new.uid() == old.uid())
                };
                changes.extend(
                    before
                        .into_values()
                        .filter(|old| !remains(old))
                        .map(Change::Gone),
                );
                changes.extend(self.objects.values().cloned().map(Change::Put));
            }
        }
    }
}

fn key(object: &Object) -> (String, String) {
    (object.name().to_owned(), object.namespace().to_owned())
}

fn by_key(objects: Vec<Object>) -> BTreeMap<(String, String), Object> {
    objects
        .into_iter()
        .map(|object| (key(&object), object))
        .collect()
}

struct Watcher {
    api: Api,
    query: Query,
    /// Where to resume; `None` once the server has forgotten that version.
    version: Option<String>,
    changes: Option<Changes>,
    reopen_at: Instant,
}

impl Watcher {
    async fn forward(mut self, updates: Sender<Result<Update, ApiError>>) {
        loop {
            let update = self.next().await;
            // After an error, the server is left alone until that has been taken.
            let room = if update.is_ok() { 1 } else { READ_AHEAD };
            if updates.send(update).await.is_err() || updates.reserve_many(room).await.is_err() {
                return;
            }
        }
    }

    async fn next(&mut self) -> Result<Update, ApiError> {
        let mut outage: Option<Backoff> = None;
        loop {
            let Some(version) = self.version.clone() else {
                let (objects, version) = self.api.snapshot(&self.query, |_| true).await?;
                self.version = Some(version);
                return Ok(Update::Listed(objects));
            };
            match self.read(&version).await {
                Ok(Some(Change::Bookmark(_)) | None) => outage = None,
                Ok(Some(change)) => return Ok(Update::Changed(change)),
                // The version is too old for this server or, after a failover, too new.
                Err(error)
                    if error.is(410) || error.message.contains("Too large resource version") =>
                {
                    self.version = None;
                }
                Err(error) if error.is_transient() => {
                    outage
                        .get_or_insert_with(|| self.api.backoff())
                        .after(error)
                        .await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The next event, or `None` if the watch ended and must be opened again.
    async fn read(&mut self, version: &str) -> Result<Option<Change>, ApiError> {
        let is_new = self.changes.is_none();
        let mut changes = if let Some(changes) = self.changes.take() {
            changes
        } else {
            sleep_until(self.reopen_at).await;
            self.reopen_at = Instant::now() + REOPEN_INTERVAL;
            self.api.watch(&self.query, version).await?
        };
        let began = Instant::now();
        let Ok(Some(change)) = timeout(LONGEST_SILENCE, changes.next()).await else {
            // A watch that said nothing, and did not end when it was asked to, may be behind a
            // proxy that lets none through. Lists still get there.
            if is_new && !(WATCH_LIFE / 2..LONGEST_SILENCE).contains(&began.elapsed()) {
                self.version = None;
            }
            return Ok(None);
        };
        let change = change?;
        let (Change::Put(object) | Change::Gone(object) | Change::Bookmark(object)) = &change;
        self.version = Some(object["metadata"]["resourceVersion"].text().to_owned());
        self.changes = Some(changes);
        Ok(Some(change))
    }
}
