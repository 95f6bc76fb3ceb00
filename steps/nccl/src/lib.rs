//! Runs nccl-tests, and reads and judges its output.
//!
//! `launch` starts a [`Job`] on the cluster. `read` turns its log into the `facts` of each run, and
//! `judge` compares those with the [`Criteria`] to give a [`Report`]. [`Verify`] is the step that
//! does this in a workflow.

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
pub use judge::{Criteria, Wanted, judge, judge_against};
pub use launch::{CUT_SHORT, Trial, register};
pub use report::{Concern, Evidence, Report, Run, Transport};
pub use verify::Verify;
