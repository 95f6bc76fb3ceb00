//! Calls Slurm's commands, here or over ssh, and reads their output.
//!
//! [`Slurm`] is the way in. It speaks through a [`Transport`], so the same parsers read a local
//! cluster, a remote one and a simulated one. Only text output with explicit columns is used,
//! because the schema of `--json` changes with each release.

mod backoff;
mod client;
mod command;
mod control;
mod error;
pub mod hostlist;
mod id;
mod lease;
mod location;
mod nodes;
mod options;
mod process;
mod pulse;
mod queue;
pub mod sacct;
mod ssh;
mod state;
mod submit;
mod tag;
mod units;
mod workload;

pub use backoff::Backoff;
pub use client::Slurm;
pub use command::{Command, Output, Sink, Stream, Transport};
pub use control::{Config, Fields};
pub use error::Error;
pub use id::{Indices, JobId};
pub use lease::{Lease, LeaseState};
pub use location::Location;
pub use nodes::{Node, Switch};
pub use options::{Memory, MemoryPer, Options, directives, option_of_variable};
pub use process::Local;
pub use pulse::SILENCE;
pub use queue::QueuedJob;
pub use ssh::{Ssh, quote};
pub use state::State;
pub use submit::{Sbatch, Script, Tried};
pub use tag::JobTag;
pub use units::{Mib, Minutes};
pub use workload::Workload;

/// Separates columns. Slurm escapes nothing, so it must be a byte that no job name holds.
pub const DELIMITER: char = '\x1f';
