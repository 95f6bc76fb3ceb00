//! The signals that make `flow submit` leave its job.

use flow_engine::{Exit, Problem};
use flow_sbatch::submit::Interrupts;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(super) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// None under `nohup`.
    hangup: Option<Signal>,
}

impl Signals {
    pub(super) fn listen() -> Result<Self, Problem> {
        let listen = |kind| {
            signal(kind).map_err(|error| {
                Problem::error("internal", format!("cannot listen for signals: {error}"))
            })
        };
        Ok(Self {
            hangup: (!crate::signals::hangup_is_ignored())
                .then(|| listen(SignalKind::hangup()))
                .transpose()?,
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
        })
    }
}

impl Interrupts for Signals {
    async fn next(&mut self) -> Exit {
        tokio::select! {
            _ = self.interrupt.recv() => Exit::Interrupted,
            _ = self.terminate.recv() => Exit::Terminated,
            Some(()) = async { self.hangup.as_mut()?.recv().await } => Exit::HungUp,
        }
    }

    async fn next_ctrl_c(&mut self) {
        self.interrupt.recv().await;
    }
}
