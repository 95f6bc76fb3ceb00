//! The NICs that carry a node's GPU traffic.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One node's fabric NICs. Ports for storage and management are left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Inventory {
    /// The node's name.
    pub node: String,
    /// How its NICs were paired with its GPUs.
    pub pairing: Pairing,
    /// Whether its PCI bus is flat, as in many virtual machines, and so does not show which NIC is near which GPU.
    #[serde(default)]
    pub flat: bool,
    /// Whether `nvidia_peermem` is loaded. Without it, GPUDirect RDMA takes DMA-BUF.
    #[serde(default)]
    pub peermem: bool,
    /// How many rails it should have.
    #[serde(default)]
    pub expected_rails: Option<usize>,
    /// The rate that each should have, in Gb/s. Null if nothing tells.
    #[serde(default)]
    pub expected_gbps: Option<f64>,
    /// Its NICs, by rail.
    pub rails: Vec<Rail>,
}

impl Inventory {
    /// The rails that can carry traffic.
    pub fn live(&self) -> impl Iterator<Item = &Rail> {
        self.rails.iter().filter(|rail| !rail.dead)
    }
}

/// One port of a fabric NIC.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rail {
    /// Its rail, from 0, in the order of PCI addresses. A NIC that is gone leaves a gap, so that equal
    /// numbers on two nodes are the same rail.
    pub rail: usize,
    /// The device's name on this node, such as `mlx5_3`.
    pub device: String,
    /// The port, from 1.
    pub port: u32,
    /// The port's state, such as `Active/LinkUp` or `Down/Polling`.
    pub state: String,
    /// Whether the port is down. `rdma.check` has then reported it, and link tests leave it out.
    pub dead: bool,
    /// The port's rate in Gb/s. Null if it is dead.
    pub gbps: Option<f64>,
    /// The kind of network.
    pub link_layer: LinkLayer,
    /// On RoCE, the index of its best GID.
    pub gid_index: Option<u32>,
    /// Its PCI address. Null for a software device.
    pub bus_id: Option<String>,
    /// Its node GUID, as `0x` and 16 hex digits.
    pub guid: Option<String>,
    /// Its NUMA node, if known.
    pub numa: Option<u32>,
    /// The GPU nearest to it. Null on a node that shows no GPU.
    pub gpu: Option<PairedGpu>,
}

/// The GPU that a NIC serves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PairedGpu {
    /// Its position among the node's GPUs in PCI order, which is `nvidia-smi`'s index.
    pub index: usize,
    /// Its PCI address, such as `0000:3b:00.0`.
    pub bus_id: String,
    /// Whether AMD made it, so that tools reach it through ROCm rather than CUDA.
    #[serde(default)]
    pub amd: bool,
    /// Its NUMA node, if known.
    pub numa: Option<u32>,
    /// The PCIe hops between it and the NIC. Null on a flat bus.
    pub pcie_hops: Option<usize>,
    /// The loopback bandwidth between it and the NIC in Gb/s, if that was measured.
    pub loopback_gbps: Option<f64>,
}

/// The kind of network behind a port.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    /// InfiniBand.
    #[default]
    Ib,
    /// RDMA over Ethernet.
    Roce,
    /// Amazon's Elastic Fabric Adapter, which has no RC queue pairs.
    Efa,
}

impl LinkLayer {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ib => "InfiniBand",
            Self::Roce => "Ethernet",
            Self::Efa => "EFA",
        }
    }
}

/// How NICs were paired with GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pairing {
    /// By the fewest PCIe hops.
    PcieDistance,
    /// On a flat bus, by NUMA node and then in order.
    NumaAffinity,
    /// On a flat bus, by measured loopback bandwidth.
    LoopbackBandwidth,
    /// The node shows no GPU.
    None,
}
