//! Tests the links between nodes, and names the part that is at fault.
//!
//! `locator` decides which pairs of nodes to test and what their results prove. `pair_test` runs
//! those tests on a cluster and reports them. Each of the `steps` adds one tool, such as iperf3,
//! with its commands and its limits.

mod locator;
mod pair_test;
mod steps;
mod switches;

use std::rc::Rc;

use flow_cluster::Site;
use flow_engine::Registry;

use self::pair_test::PairStep;

/// Adds this crate's step types.
pub fn register(registry: &mut Registry, site: &Rc<Site>) {
    registry.add(steps::FindSwitches(Rc::clone(site)));
    registry.add(PairStep::<steps::Ping>::new(site));
    registry.add(PairStep::<steps::Tcp>::new(site));
    registry.add(PairStep::<steps::Rdma>::new(site));
    registry.add(steps::Split(Rc::clone(site)));
    registry.add(steps::ListRoster);
}
