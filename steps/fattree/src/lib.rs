//! The workflow step that simulates a fat tree, and the reading of a fabric's config in any format.

mod description;
mod include;
mod step;

pub use self::description::Description;

/// Adds `sim.fattree`.
pub fn register(registry: &mut flow_engine::Registry) {
    registry.add(step::FatTree);
}
