//! Connects `flow_sbatch` to the terminal: its messages, and its errors.

use std::time::Duration;

use flow_engine::text::printable;
use flow_engine::{Diagnostic, Problem};
use flow_sbatch::Error;
use flow_sbatch::submit::{Console, Context};

use crate::failure::Failure;
use crate::global::{Format, Global, print, say};
use crate::render::elapsed;

/// Prints messages on standard error.
pub(super) struct Terminal {
    /// Whether each job's id goes to standard output. Under `-o json` only the result does.
    prints_ids: bool,
}

impl Terminal {
    pub(super) fn of(global: &Global) -> &'static Self {
        match global.format {
            Format::Text => &Self { prints_ids: true },
            Format::Json => &Self { prints_ids: false },
        }
    }
}

impl Console for Terminal {
    fn note(&self, text: &str) {
        note(text);
    }

    fn say(&self, text: &str) {
        say(&printable(text));
    }

    fn progress(&self, since: Duration, text: &str) {
        say(&format!(
            "{:>6}  {}",
            elapsed(since.as_secs_f64()),
            printable(text)
        ));
    }

    fn job_id(&self, job: u64) {
        if self.prints_ids {
            let _ = print(&format!("{job}\n"));
        }
    }
}

pub(super) fn note(text: &str) {
    say(&format!("note: {}", printable(text)));
}

pub(super) fn context(global: &Global) -> Result<Context<'static>, Failure> {
    Ok(Context {
        state_dir: global.state_dir()?,
        console: Terminal::of(global),
    })
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Mistake { message, hint } => Diagnostic::new(message).with_hint(hint).into(),
            Error::Invalid(_) | Error::Slurm(flow_slurm_client::Error::Refused(_)) => {
                Diagnostic::new(error.to_string()).into()
            }
            Error::Slurm(flow_slurm_client::Error::CannotStart { ref program, .. })
                if matches!(program.as_str(), "sbatch" | "sacct") =>
            {
                let hint = "run flow on a login node of the cluster, or reach one with --ssh HOST";
                Diagnostic::new(error.to_string()).with_hint(hint).into()
            }
            _ => Problem::from(error).into(),
        }
    }
}
