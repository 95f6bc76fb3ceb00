//! What a step tested, and why it left out the rest.

use flow_cluster::Node;
use schemars::JsonSchema;
use serde::Serialize;

/// What was tested, out of how much.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub(super) struct Coverage {
    /// The nodes.
    pub(super) nodes: Share,
    /// Their fabric NICs. A test of whole nodes has none.
    pub(super) nics: Share,
    /// The pairs of nodes that the pattern and the retests asked for.
    pub(super) pairs: Share,
    /// How many pairs the full mesh has.
    pub(super) possible_pairs: usize,
    /// The nodes and NICs that were not tested.
    pub(super) untested: Vec<Untested>,
    /// The pairs that were asked for, and not tested.
    pub(super) untested_pairs: Vec<[String; 2]>,
}

/// A count, out of how many.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub(super) struct Share {
    /// How many there are.
    pub(super) expected: usize,
    /// How many were measured, whether they passed or not.
    pub(super) tested: usize,
}

/// A node or a NIC that was not tested.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(super) struct Untested {
    /// The node.
    pub(super) node: String,
    /// The NIC. Null for the whole node.
    pub(super) device: Option<String>,
    /// Why, as a snake_case code.
    pub(super) reason: String,
}

impl Untested {
    pub(super) const DOWN: &str = "nic_down";
    pub(super) const MISSING: &str = "nic_missing";
    pub(super) const NO_PARTNER: &str = "no_partner";

    pub(super) fn node(node: &Node, reason: &str) -> Self {
        Self {
            node: node.name.clone(),
            device: None,
            reason: reason.to_owned(),
        }
    }

    pub(super) fn nic(node: &Node, device: &str, reason: &str) -> Self {
        Self {
            device: Some(device.to_owned()),
            ..Self::node(node, reason)
        }
    }

    pub(super) fn is_broken(&self) -> bool {
        [Self::DOWN, Self::MISSING].contains(&self.reason.as_str())
    }
}

impl std::fmt::Display for Untested {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let device = self
            .device
            .as_ref()
            .map(|device| format!("{device} on "))
            .unwrap_or_default();
        write!(
            f,
            "{device}{} ({})",
            self.node,
            self.reason.replace('_', " ")
        )
    }
}

pub(super) fn advice(reason: &str) -> &'static str {
    match reason {
        "no_rdma_nic" | "no_inventory" => {
            "see what `net-checks` says of these nodes; a fabric without RDMA is tested by TCP and NCCL alone"
        }
        "no_gpu" => "set `gpudirect` to `off` to test with host memory",
        "image_lacks_efa" => {
            "the default image's perftest cannot use EFA: give an image whose perftest was built against libefa (`tools_image` in the playbooks), or leave this test out with `tests=[tcp]`; NCCL measures EFA too"
        }
        "unknown_rate" => "give the thresholds in Gb/s",
        _ => "choose at least two good nodes of each type",
    }
}
