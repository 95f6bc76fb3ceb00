//! Containers' output, as a kubelet keeps and serves it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::watch;

/// The output of each pod that has started, by the pod's name. Clones share it.
#[derive(Clone, Default)]
pub struct Logs(Arc<Mutex<HashMap<String, watch::Receiver<Vec<u8>>>>>);

/// A running container's output. Dropping it ends the log.
pub(super) struct Output(watch::Sender<Vec<u8>>);

impl Output {
    pub(super) fn print(&self, bytes: &[u8]) {
        self.0.send_modify(|log| log.extend(bytes));
    }
}

impl Logs {
    fn locked(&self) -> MutexGuard<'_, HashMap<String, watch::Receiver<Vec<u8>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn begin(&self, pod: &str) -> Output {
        let (writer, reader) = watch::channel(Vec::new());
        self.locked().insert(pod.to_owned(), reader);
        Output(writer)
    }

    pub(super) fn forget(&self, pod: &str) {
        self.locked().remove(pod);
    }

    /// A pod's log so far and, with `follow`, until its container ends. `None` before it starts.
    pub fn read(&self, pod: &str, follow: bool) -> Option<BoxStream<'static, Vec<u8>>> {
        let mut log = self.locked().get(pod)?.clone();
        let so_far = log.borrow_and_update().clone();
        let rest = stream::unfold((log, so_far.len()), move |(mut log, sent)| async move {
            if !follow {
                return None;
            }
            log.changed().await.ok()?;
            let more = log.borrow_and_update()[sent..].to_vec();
            let sent = sent + more.len();
            Some((more, (log, sent)))
        });
        Some(stream::iter([so_far]).chain(rest).boxed())
    }
}
