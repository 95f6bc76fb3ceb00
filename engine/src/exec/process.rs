//! Starts a command in a process group of its own, and ends all that it started.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use indexmap::IndexMap;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::survivors::{MARK, is_alive, marked_groups};
use crate::{Kept, Remover, StepContext};

/// How long processes get between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Invocation {
    pub(super) argv: Vec<String>,
    pub(super) env: IndexMap<String, String>,
    pub(super) folder: PathBuf,
}

impl Invocation {
    /// Gives the processes of an `undo` a different marker from those of the command that it
    /// undoes.
    pub(super) fn marked_as_undo_of(mut self, command: &Processes) -> Self {
        self.env
            .insert(MARK.to_owned(), format!("{}-undo", command.mark));
        self
    }

    /// Ends the processes that an earlier `flow` started for this invocation before it died.
    pub(super) async fn end_earlier(&self) -> Result<(), String> {
        match self.env.get(MARK) {
            Some(mark) => end(mark, None).await,
            None => Ok(()),
        }
    }

    /// The command gets a process group of its own, so Ctrl-C reaches only `flow`.
    pub(super) fn command(&self) -> Command {
        let (program, arguments) = self
            .argv
            .split_first()
            .map_or(("", &[][..]), |(program, rest)| (program, rest));
        let mut command = Command::new(if program.contains('/') {
            self.folder.join(program)
        } else {
            program.into()
        });
        command
            .args(arguments)
            .envs(&self.env)
            .current_dir(&self.folder)
            .process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }
}

/// All that one command started.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Processes {
    step: String,
    pub(super) mark: String,
}

impl Processes {
    pub(super) fn of(context: &StepContext) -> Self {
        let identity = context.identity();
        Self {
            step: identity.path().to_owned(),
            mark: format!("{}-{}", identity.run_id(), identity.token()),
        }
    }
}

impl fmt::Display for Processes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the processes of `{}`", self.step)
    }
}

/// A command's process group, or `None` if it has none and never will. Whoever sets it first wins:
/// the thread that starts the command, or the cleanup that forbids that.
type Group = Arc<OnceLock<Option<Pid>>>;

/// The process group of each command that this process started, by the command's marker.
#[derive(Default)]
pub(super) struct Reaper(RefCell<HashMap<String, Group>>);

impl Reaper {
    /// Returns a function that starts the command on any thread, unless cleanup has removed the
    /// command first.
    pub(super) fn starter(
        &self,
        invocation: Invocation,
        processes: &Processes,
    ) -> impl FnOnce() -> std::io::Result<Child> + Send + use<> {
        let (group, mark) = (Group::default(), processes.mark.clone());
        self.0.borrow_mut().insert(mark.clone(), Arc::clone(&group));
        move || {
            let mut child = Err(std::io::ErrorKind::Interrupted.into());
            group.get_or_init(|| {
                child = invocation.command().env(MARK, mark).spawn();
                child.as_ref().ok().map(Pid::from_child)
            });
            child
        }
    }

    /// Waits if the command is being started, and prevents it from starting otherwise.
    pub(super) fn forget(&self, processes: &Processes) -> Option<Pid> {
        let group = self.0.borrow_mut().remove(&processes.mark)?;
        *group.get_or_init(|| None)
    }
}

impl Remover for Rc<Reaper> {
    const KIND: &'static str = "exec.processes";
    const DURABLE: bool = false;
    const LOCAL: bool = true;
    type Resource = Processes;

    async fn remove(&self, processes: &Processes) -> Result<(), String> {
        end(&processes.mark, self.forget(processes)).await
    }

    async fn keep(&self, _: &Processes) -> Result<Kept, String> {
        Ok(Kept::No)
    }

    async fn exists(&self, processes: &Processes) -> Result<bool, String> {
        Ok(!marked_groups(&processes.mark).is_empty())
    }
}

/// Ends the process group `known`, and every group that has a process with this marker.
async fn end(mark: &str, known: Option<Pid>) -> Result<(), String> {
    let mut groups = BTreeSet::from_iter(known.map(Pid::as_raw_pid));
    for signal in [Signal::TERM, Signal::KILL] {
        groups.extend(marked_groups(mark));
        for group in groups.iter().copied().filter_map(Pid::from_raw) {
            let _ = kill_process_group(group, signal);
        }
        let deadline = Instant::now()
            + if signal == Signal::TERM {
                GRACE
            } else {
                5 * GRACE
            };
        while !groups.is_empty() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
            groups.retain(|group| is_alive(*group));
        }
    }
    groups.first().map_or(Ok(()), |group| {
        Err(format!("process group {group} outlived SIGKILL"))
    })
}
