//! Tests the links between nodes, and names the part that is at fault.
//!
//! A `survey` decides who meets whom and what the results prove. A `campaign` carries it out on a
//! cluster and puts it into words. Each of the `steps` adds a tool: its commands, and its limits.

mod limits;
mod locator;
mod pair_test;
mod steps;
mod switches;

use std::rc::Rc;

use flow_cluster::Site;
use flow_engine::Registry;

/// Adds this crate's step types.
pub fn register(registry: &mut Registry, site: &Rc<Site>) {
    registry.add(steps::FindSwitches(Rc::clone(site)));
    registry.add(steps::Ping(Rc::clone(site)));
    registry.add(steps::Tcp(Rc::clone(site)));
    registry.add(steps::Rdma(Rc::clone(site)));
    registry.add(steps::Split(Rc::clone(site)));
    registry.add(steps::Roster);
}
