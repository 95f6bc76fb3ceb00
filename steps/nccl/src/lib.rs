//! Reads and judges the output of nccl-tests.
//!
//! `read` turns a stream into the `facts` of each run, `judge` holds them against [`Limits`],
//! and the result is a [`Report`]. [`Verify`] is the step that does this for a launched [`Job`].

mod facts;
mod job;
mod judge;
mod launch;
mod read;
mod report;
#[cfg(test)]
mod tests;
mod verify;

pub use flow_hardware::Collective;
pub use job::{Job, Launch};
pub use judge::{Limits, Wanted, judge, judge_against};
pub use launch::{CUT_SHORT, Trial, register};
pub use report::{Concern, Evidence, Report, Run, Transport};
pub use verify::Verify;
