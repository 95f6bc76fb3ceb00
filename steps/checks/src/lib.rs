//! What the checks of nodes share.
//!
//! A tool's output becomes a [`Reading`], whose findings each name a [`Part`]. A step is a
//! [`NodeCheckRun`] of its nodes, and ends with a [`Roster`] of the good and the bad.

mod fields;
mod majority;
mod node_check_run;
mod part;
pub mod paste;
pub mod pci;
mod reading;
mod roster;
mod run;
pub mod sysfs;
pub mod text;

pub use fields::Fields;
pub use majority::majority;
pub use node_check_run::{Answer, Counters, NodeCheckRun, given, hardware_of, peers};
pub use part::Part;
pub use reading::Reading;
pub use roster::Roster;

/// Adds this crate's step types.
pub fn register(registry: &mut flow_engine::Registry, site: &std::rc::Rc<flow_cluster::Site>) {
    registry.add(run::Run(std::rc::Rc::clone(site)));
}
