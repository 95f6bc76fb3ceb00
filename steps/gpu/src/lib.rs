//! Workflow steps that probe GPUs and their driver.
//!
//! `read` turns a tool's text into facts, and `judge` turns those into findings and
//! measurements. The steps and [`inspect`] share both.

mod check;
mod driver;
mod gpu;
mod inspect;
mod judge;
mod load;
mod nvreg;
mod read;
mod scripts;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use flow_checks::NodeStep;
use flow_cluster::Site;
use flow_engine::Registry;

pub use inspect::inspect;

/// Adds this crate's step types.
pub fn register(registry: &mut Registry, site: &Rc<Site>) {
    registry.add(NodeStep::<check::GpuCheck>::new(site));
    registry.add(NodeStep::<load::Diag>::new(site));
    registry.add(NodeStep::<load::AllReduce>::new(site));
    registry.add(NodeStep::<nvreg::Nvreg>::new(site));
}
