//! The progress events that a run sends to its observer. No event contains a secret.

use crate::Status;

/// One piece of news. `path` is a step's.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the variants say what their fields are")]
pub enum Event<'a> {
    /// A step is yet to start, and waits for these steps.
    Pending {
        path: &'a str,
        waits_for: &'a [&'a str],
    },
    /// It began to work, or began another attempt or round.
    Started { path: &'a str },
    /// It now waits for this: a pool, a pod, a retry.
    Waiting { path: &'a str, what: &'a str },
    /// It has something to say that should stay on the screen.
    Note { path: &'a str, text: &'a str },
    /// It ended.
    Ended {
        path: &'a str,
        status: Status,
        message: &'a str,
        duration_s: f64,
    },
    /// Something that the run made is being removed.
    Removing { what: &'a str },
    /// It is gone, or else `error` says why not.
    Removed {
        what: &'a str,
        error: Option<&'a str>,
    },
}

/// Shows a run's progress.
pub trait Observer: Send + Sync {
    /// Receives one event. It must not block for long.
    fn observe(&self, event: Event<'_>);
}
