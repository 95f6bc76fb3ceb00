//! The first signal stops a run and lets it clean up; the second leaves at once.

use std::sync::{Arc, OnceLock};

use flow_engine::{Exit, Problem};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::global::say;
use crate::progress::Progress;

pub(crate) struct Signals {
    pub(crate) interrupt: CancellationToken,
    first: Arc<OnceLock<Exit>>,
}

impl Signals {
    /// Starts to listen. `shown` is the command that cleans up after the run, and the run's progress
    /// display. It is `None` for a run that prints nothing.
    pub(crate) fn listen(shown: Option<(String, Arc<Progress>)>) -> Result<Self, Failure> {
        let heeds_hangup = !hangup_is_ignored();
        let listen = |kind| {
            signal(kind).map_err(|error| {
                Problem::error("internal", format!("cannot listen for signals: {error}"))
            })
        };
        let (mut int, mut term, mut hup) = (
            listen(SignalKind::interrupt())?,
            listen(SignalKind::terminate())?,
            listen(SignalKind::hangup())?,
        );
        let signals = Self {
            interrupt: CancellationToken::new(),
            first: Arc::default(),
        };
        let (interrupt, first) = (signals.interrupt.clone(), Arc::clone(&signals.first));
        tokio::spawn(async move {
            loop {
                let exit = tokio::select! {
                    _ = int.recv() => Exit::Interrupted,
                    _ = term.recv() => Exit::Terminated,
                    _ = hup.recv(), if heeds_hangup => Exit::HungUp,
                };
                if first.set(exit).is_ok() {
                    if let Some((_, progress)) = &shown {
                        progress.line("stopping and cleaning up; Ctrl-C again leaves at once");
                    }
                    interrupt.cancel();
                } else if exit == Exit::Interrupted {
                    if let Some((clean, progress)) = &shown {
                        progress.finish();
                        say(&format!(
                            "left before cleaning up; to remove what remains:\n  {clean}"
                        ));
                    }
                    std::process::exit(Exit::Interrupted as i32);
                }
            }
        });
        Ok(signals)
    }

    /// The exit code for the signal that stopped the run, if one did.
    pub(crate) fn exit(&self) -> Option<Exit> {
        self.first.get().copied()
    }
}

/// Whether `nohup` started this process. It must be asked before a handler is set.
pub(crate) fn hangup_is_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 != 0)
}
