//! Reads and judges RDMA devices, and pairs them with GPUs.
//!
//! `read` turns a tool's text into ports, and the step in `check` finds the rails among them. The
//! result for each node is an [`Inventory`], from which the tests of links start.

mod check;
mod counters;
mod family;
mod inspect;
mod inventory;
mod management;
mod metrics;
pub mod pair;
mod port;
mod read;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use flow_checks::NodeStep;
use flow_cluster::Site;
use flow_engine::Registry;

pub use inspect::{inspect, lists_devices};
pub use inventory::{Inventory, LinkLayer, PairedGpu, Pairing, Rail};

/// Adds this crate's step types.
pub fn register(registry: &mut Registry, site: &Rc<Site>) {
    registry.add(NodeStep::<check::RdmaCheck>::new(site));
}
