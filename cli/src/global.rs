//! The flags that every command takes, and the output that they govern.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anstream::{AutoStream, ColorChoice};
use flow_engine::{Diagnostic, Exit, Problem, Store};
use serde::Serialize;
use serde_json::json;

use crate::failure::Failure;
use crate::render::diagnostics;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Global {
    /// How to print results
    #[arg(
        long,
        short = 'o',
        alias = "output",
        global = true,
        value_enum,
        default_value = "text"
    )]
    pub(crate) format: Format,
    /// Where runs are kept [default: $XDG_STATE_HOME/flow]
    #[arg(
        long,
        global = true,
        env = "FLOW_STATE_DIR",
        hide_env_values = true,
        value_name = "DIR"
    )]
    state_dir: Option<PathBuf>,
    /// Say more on standard error
    #[arg(long, global = true)]
    pub(crate) debug: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[value(alias = "table")]
    Text,
    Json,
}

impl Global {
    pub(crate) fn start_logging(&self) {
        use tracing_subscriber::prelude::*;
        if self.debug {
            // Only our own crates: a library's debug lines may hold credentials.
            let ours = tracing_subscriber::filter::Targets::new()
                .with_target("flow", tracing::Level::DEBUG);
            tracing_subscriber::registry()
                .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
                .with(ours)
                .init();
        }
    }

    pub(crate) fn state_dir(&self) -> Result<PathBuf, Failure> {
        let absolute = |name| {
            std::env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let default = || {
            absolute("XDG_STATE_HOME")
                .or_else(|| Some(absolute("HOME")?.join(".local/state")))
                .map(|state| state.join("flow"))
        };
        let chosen = self.state_dir.clone().or_else(default);
        let chosen = chosen.ok_or_else(|| {
            Diagnostic::new("there is no home folder to keep runs in").with_hint("pass --state-dir")
        })?;
        Ok(std::path::absolute(&chosen).unwrap_or(chosen))
    }

    /// The state folder, unless it is the default one.
    pub(crate) fn chosen_state_dir(&self) -> Option<&Path> {
        self.state_dir.as_deref()
    }

    /// The same flags, with absolute paths, for a command that changes its working folder.
    pub(crate) fn anchored(&self) -> Result<Self, Failure> {
        Ok(Self {
            state_dir: self
                .state_dir
                .as_ref()
                .map(|_| self.state_dir())
                .transpose()?,
            ..self.clone()
        })
    }

    /// The same flags with text output. It is for a message after a result, since standard output
    /// must hold only one JSON value.
    pub(crate) fn as_text(&self) -> Self {
        Self {
            format: Format::Text,
            ..self.clone()
        }
    }

    pub(crate) fn store(&self) -> Result<Store, Failure> {
        Ok(Store::new(&self.state_dir()?))
    }

    /// Prints a command's result in the chosen format. `text` may hold styles; they are dropped
    /// for a pipe and under `NO_COLOR`.
    pub(crate) fn emit(
        &self,
        json: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<(), Failure> {
        match self.format {
            Format::Text => print(&text()),
            Format::Json => print_json(json),
        }
    }

    /// Prints why a command gave no result, and returns the exit code for that.
    pub(crate) fn show_failure(&self, failure: Failure) -> Exit {
        let (exit, mut json, found) = match failure {
            Failure::Stopped(exit) => return exit,
            Failure::Invalid(found) => (Exit::Invalid, json!({"status": "invalid"}), found),
            Failure::Problem(Problem {
                status,
                reason,
                message,
                fix,
                ..
            }) => (
                status.into(),
                json!({"status": status, "reason": reason}),
                Diagnostic {
                    hint: fix,
                    ..Diagnostic::new(message)
                }
                .into(),
            ),
        };
        say(&diagnostics::text(&found));
        if self.format == Format::Json {
            json["errors"] = diagnostics::json(&found);
            let _ = print_json(&json);
        }
        exit
    }
}

pub(crate) fn print_json(json: &impl Serialize) -> Result<(), Failure> {
    let mut output = std::io::BufWriter::new(std::io::stdout().lock());
    let printed = serde_json::to_writer_pretty(&mut output, json)
        .map_err(std::io::Error::from)
        .and_then(|()| writeln!(output))
        .and_then(|()| output.flush());
    written(printed)
}

pub(crate) fn print(text: &str) -> Result<(), Failure> {
    written(anstream::stdout().lock().write_all(text.as_bytes()))
}

/// A closed pipe is no error: a reader such as `head` may stop early.
fn written(result: std::io::Result<()>) -> Result<(), Failure> {
    match result {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Problem::error("output_failed", format!("cannot write the result: {error}")).into())
        }
        _ => Ok(()),
    }
}

/// Prints a line of progress or advice. A failed write is ignored, so that the work goes on.
pub(crate) fn say(line: &str) {
    // The line goes out in one write. anstream's own stream would split it at each colour.
    let line = if stderr_has_colour() {
        format!("{line}\n")
    } else {
        format!("{}\n", anstream::adapter::strip_str(line))
    };
    let _ = std::io::stderr().write_all(line.as_bytes());
}

pub(crate) fn stderr_has_colour() -> bool {
    static CHOICE: LazyLock<ColorChoice> = LazyLock::new(|| AutoStream::choice(&std::io::stderr()));
    *CHOICE != ColorChoice::Never
}

/// Runs `work` on one thread. With `virtual_time` the clock skips every wait, for a rehearsal.
pub(crate) fn block_on<T>(
    virtual_time: bool,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Each running command takes one thread, and `--jobs` limits their number.
        .max_blocking_threads(1 << 16)
        .start_paused(virtual_time)
        .build();
    let runtime =
        runtime.map_err(|error| Problem::error("internal", format!("cannot start: {error}")))?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, work);
    // A thread that is stuck, for example in a DNS look-up, must not hold up the exit.
    runtime.shutdown_background();
    result
}
