//! Connects the simulator to the rest of `flow`: the step `sim.fattree`, the reading of a fabric's
//! config, nodes and cabling, and the simulated cost of the faults that a run finds.

mod cluster;
mod cost;
mod description;
mod include;
mod step;

pub use self::cluster::{node_type, read_cabling};
pub use self::description::Description;

/// Adds `sim.fattree`, and the cost of slow and missing links to the findings of every run.
pub fn register(registry: &mut flow_engine::Registry) {
    registry.add(step::FatTree);
    registry.add_annotator(cost::annotate);
}
