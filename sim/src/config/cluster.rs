//! The settings of a fabric whose shape comes from a node type or from real cabling.

use super::keys::Keys;
use super::shape::Layout;
use crate::cluster::{Cluster, Design, Nodes};
use crate::error::Error;
use crate::graph::MAX_RADIX;

/// What today's InfiniBand and RoCE fabrics have, in place of CODES's defaults.
const DEFAULTS: [(&str, &str); 7] = [
    ("packet_size", "4096"),
    ("chunk_size", "4096"),
    ("vc_size", "131072"),
    ("cn_vc_size", "131072"),
    ("router_delay", "130"),
    // Twenty metres of fibre.
    ("link_delay", "100"),
    // Only its link limits a NIC.
    ("cn_bandwidth", "100000"),
];

/// The keys that would describe another shape.
const SHAPE_KEYS: [&str; 10] = [
    "terminals",
    "switch_count",
    "num_levels",
    "num_rails",
    "ft_type",
    "nw-lp",
    "server",
    "repetitions",
    "modelnet_fattree",
    "fattree_switch",
];

pub(super) fn read(keys: &mut Keys, cluster: &Cluster) -> Result<(Layout, Option<Nodes>), Error> {
    if let Some(key) = SHAPE_KEYS.into_iter().find(|key| keys.has(key)) {
        let message = format!(
            "`{key}` cannot be set, because the fabric's shape follows from its nodes or its cabling"
        );
        return Err(keys.error(key, message));
    }
    for (key, value) in DEFAULTS {
        keys.fill_in(key, value);
    }
    let design = Design {
        radix: keys.first_count("switch_radix", 2..=MAX_RADIX)?,
        tapering: keys.number("tapering", 0.001..=MAX_RADIX.into())?,
        rate: keys.number("link_bandwidth", 0.001..=100_000.0)?,
    };
    let (graph, mut nodes) = cluster.build(design, &mut keys.notes)?;
    if let Some(Nodes { kind, .. }) = &mut nodes {
        let joined = keys.count("nvlink_nodes", 1..=1024)?;
        kind.nvlink_nodes = joined.unwrap_or(kind.nvlink_nodes);
    }
    Ok((Layout::irregular(graph, 1), nodes))
}
