//! Steps that choose the nodes to test, check what the cluster has installed, and take bad nodes
//! out of service.

mod cordon;
mod deps;
mod nodes;

use std::rc::Rc;

use flow_cluster::Site;
use flow_engine::{Files, Problem, Registry};
use flow_hardware::Vendor;

/// Adds this crate's step types.
pub fn register(registry: &mut Registry, site: &Rc<Site>) {
    registry.add(nodes::Nodes(Rc::clone(site)));
    registry.add(deps::Deps(Rc::clone(site)));
    registry.add(cordon::Cordon(Rc::clone(site)));
    registry.add(cordon::Uncordon(Rc::clone(site)));
}

/// A site's platform, as `cluster.nodes` would name it, for callers outside a run.
pub async fn service(site: &Site, files: &Files) -> Result<String, Problem> {
    let stated = site.target().service.as_deref();
    if let Some(service) = site.capabilities().service.or(stated) {
        return Ok(service.to_owned());
    }
    let listed = site.cluster().nodes_outside_run().await?;
    Ok(nodes::gpu_nodes(site, files, listed.unwrap_or_default())?.0)
}

/// The makers of the GPUs within the node flags, if the site knows its nodes without asking. Both
/// count for a node that does not show its maker.
pub fn known_vendors(site: &Site, files: &Files) -> Result<Option<Vec<Vendor>>, Problem> {
    let Some(known) = site.known_nodes(files) else {
        return Ok(None);
    };
    let (_, nodes) = nodes::gpu_nodes(site, files, known)?;
    let is_there = |vendor: &Vendor| {
        nodes.iter().any(|listed| {
            site.vendor(&listed.node, files)
                .is_none_or(|own| own == *vendor)
        })
    };
    Ok(Some(
        [Vendor::Nvidia, Vendor::Amd]
            .into_iter()
            .filter(is_there)
            .collect(),
    ))
}
