//! Reaches a cluster's nodes, and holds the steps that choose them and launch work on them.
//!
//! A [`Site`] is where a run goes. Behind it is one back end of the `seam`: Kubernetes or Slurm,
//! each real or rehearsed. The `k8s.*` steps use the Kubernetes back end directly.

mod kubernetes;
mod labels;
mod node;
mod platform;
mod review;
mod runtime;
mod seam;
mod site;
mod slurm;
mod steps;
mod sweep;
mod target;
mod task;

use std::rc::Rc;

use flow_engine::Registry;

pub use flow_kube_client::Selector;
pub use kubernetes::failed_to;
pub use labels::LEAF_LABEL;
pub use node::Node;
pub use runtime::Runtime;
pub use site::{NodeFilter, Site};
pub use steps::{CUT_SHORT, Trial};
pub use sweep::{Sweep, Trace, is_run_id};
pub use target::{PodSettings, Target, Toleration};
pub use task::{Command, CommandOutput, Pair, PairOutput, SERVER, Task, TaskOutput, Work};

/// Adds this crate's step types, and the removers of what they make.
pub fn register(registry: &mut Registry, site: &Rc<Site>) {
    registry.add(steps::Nodes(Rc::clone(site)));
    registry.add(steps::NcclRun(Rc::clone(site)));
    registry.add(steps::TrainJob(Rc::clone(site)));
    registry.add(steps::ComputeDomain(Rc::clone(site)));
    registry.add(steps::Apply(Rc::clone(site)));
    registry.add(steps::Run(Rc::clone(site)));
    registry.add(steps::Deps(Rc::clone(site)));
    registry.add(steps::Cordon(Rc::clone(site)));
    registry.add(steps::Uncordon(Rc::clone(site)));
    kubernetes::register(registry, site);
    slurm::register(registry, site);
}
