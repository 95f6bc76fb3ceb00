//! Treats a command's `undo` as a resource, so that cleanup runs it.

use std::fmt;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use super::output::last_line;
use super::process::Invocation;
use crate::Remover;
use crate::text::shell_line;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Undo {
    /// The token of its step. Two steps with the same `undo` each run theirs.
    pub(super) step: String,
    #[serde(flatten)]
    pub(super) invocation: Invocation,
}

impl fmt::Display for Undo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "what `{}` undoes", shell_line(&self.invocation.argv))
    }
}

pub(super) struct Undoer;

/// Kills an `undo` that is still running when its deadline passes.
struct Unfinished(Option<Pid>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Remover for Undoer {
    const KIND: &'static str = "exec.undo";
    const DEADLINE: Duration = Duration::from_mins(5);
    const LOCAL: bool = true;
    type Resource = Undo;

    async fn remove(&self, undo: &Undo) -> Result<(), String> {
        undo.invocation.end_earlier().await?;
        let mut child = tokio::process::Command::from(undo.invocation.command())
            .stdout(std::process::Stdio::null())
            .spawn()
            .map_err(|error| format!("it cannot start: {error}"))?;
        let mut unfinished =
            Unfinished(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let (mut pipe, mut stderr) = (child.stderr.take(), Vec::new());
        let listen = async {
            while let Some(pipe) = &mut pipe
                && pipe.read_buf(&mut stderr).await.is_ok_and(|read| read > 0)
            {
                stderr.drain(..stderr.len().saturating_sub(4096));
            }
            std::future::pending().await
        };
        let status = tokio::select! {
            biased;
            never = listen => never,
            status = child.wait() => status.map_err(|error| error.to_string())?,
        };
        unfinished.0 = None;
        if status.success() {
            return Ok(());
        }
        Err(format!(
            "it ended with {status}{}",
            last_line(&stderr)
                .map(|line| format!(": {line}"))
                .unwrap_or_default()
        ))
    }
}
