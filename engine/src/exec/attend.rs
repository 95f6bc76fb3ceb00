//! Supervises a command from its start to its exit, on a separate thread.
//!
//! Starting a process blocks the calling thread, and so can a slow disk. The run has only one
//! thread, so either would delay every other step.

use std::io;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use super::output::{Captured, Pipes};
use crate::Evidence;

/// How long a pipe may stay open after the command has exited. A process that it left in the
/// background can hold one for ever.
const LINGER: Duration = Duration::from_millis(250);

/// How often a command whose pipes are open is asked whether it has exited.
const TICK: Duration = Duration::from_millis(50);

pub(super) struct Exited {
    pub(super) status: ExitStatus,
    pub(super) stdout: Captured,
    pub(super) stderr: Captured,
}

/// Copies its standard output and error to `evidence` until it exits.
pub(super) fn attend(mut child: Child, evidence: [Evidence; 2]) -> io::Result<Exited> {
    let mut pipes = Pipes::of(&mut child, evidence);
    let mut exited_at = None;
    // The pipes are read once more after the deadline, in case this thread was stalled until then.
    let mut is_last = false;
    while pipes.are_open() && !is_last {
        is_last = exited_at.is_some_and(|at: Instant| at.elapsed() > LINGER);
        pipes.copy(TICK)?;
        if pipes.are_open() && exited_at.is_none() && child.try_wait()?.is_some() {
            exited_at = Some(Instant::now());
        }
    }
    let status = child.wait()?;
    let [stdout, stderr] = pipes.take();
    if pipes.are_open() {
        // This avoids tokio's blocking pool, because work there stops a rehearsal's clock from
        // skipping ahead.
        std::thread::Builder::new()
            .spawn(move || while pipes.are_open() && pipes.copy(TICK).is_ok() {})?;
    }
    Ok(Exited {
        status,
        stdout,
        stderr,
    })
}
