//! Slurm jobs that size themselves and survive running out of memory.
//!
//! A [`Request`] is resolved in its [`Workplace`] into a [`Job`], and sized from the cluster's
//! [`History`]. A [`Chain`] records that job and its resubmissions, and a [`Driver`] carries the
//! chain forward by its [`Policy`]: in the foreground, in a watcher job, or in a workflow step.

mod chain;
mod code;
mod dependency;
mod driver;
mod error;
mod estimate;
mod files;
mod history;
mod identity;
pub mod inspect;
mod job;
mod logs;
mod policy;
mod settings;
mod sizing;
mod step;
pub mod submit;
mod submit_environment;
mod workplace;

use std::time::Duration;

use flow_slurm_client::{Memory, Options};

pub use chain::{
    Chain, Claim, End, Ended, Hop, Ledger, Progress, Sidecar, Stop, VERSION, Watcher, describe,
};
pub use code::{Code, CodeAtStart, Snapshot, Untracked};
pub use dependency::Waits;
pub use driver::{ChainHost, Driver, Event, JobActivity, Occasion, Overview, UNREACHABLE_FOR};
pub use error::Error;
pub use estimate::{Confidence, Estimate, Subject, Tuning, estimate};
pub use history::{BACKFILL_WINDOW, Backfill, History, Measured, Sample, cluster_name};
pub use identity::Identity;
pub use job::{Job, Request, Resolved};
pub use logs::{Log, LogTail, Shortage};
pub use policy::{Policy, Rules};
pub use settings::{Cluv, EstimateSettings, FromCluv, Safety, Settings};
pub use sizing::{Sizing, Source};
pub use step::{StepSite, register};
pub use submit_environment::SubmitEnvironment;
pub use workplace::{Folder, Workplace};

/// Seconds since 1970.
fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// How long ago `time` was.
fn age(time: i64) -> Duration {
    Duration::from_secs(u64::try_from(now().saturating_sub(time)).unwrap_or(0))
}

/// Reads sbatch's options from a line such as `-N2 --mem=1G`.
#[cfg(test)]
fn options_of(line: &str) -> Options {
    Options::parse(line.split_whitespace()).unwrap()
}
