//! What `rdma.check` runs on a node, and what it reads from the answer. It needs no tool but a shell.

use std::collections::BTreeMap;

use flow_checks::Answer;
use flow_checks::pci::{self, Bus};
use flow_cluster::{Command, Task};

use super::RdmaCheck;
use crate::port::Port;
use crate::read::sysfs;
use crate::{LinkLayer, counters, management};

pub(super) const KERNEL: &str = "kernel";
const PORTS: &str = "ports";
const PCI: &str = "pci";
const PEERMEM: &str = "peermem";
const BEFORE: &str = "counters-before";
const AFTER: &str = "counters";

pub(crate) const PORTS_COMMAND: [&str; 5] =
    ["sh", "-c", include_str!("ports.sh"), "flow-ports", "/sys"];
pub(crate) const COUNTERS_COMMAND: [&str; 5] = [
    "sh",
    "-c",
    include_str!("counters.sh"),
    "flow-counters",
    "/sys",
];

/// Only the host's network shows all of its devices, their GIDs and their counters.
pub(super) fn task(params: &RdmaCheck) -> Task {
    Task {
        image: params.image.clone(),
        host_network: true,
        ..Task::new("rdma")
    }
}

pub(super) fn commands(params: &RdmaCheck) -> Vec<Command> {
    let counters = |name| Command::new(name, COUNTERS_COMMAND.into_iter().chain(counters::names()));
    let mut commands = Vec::new();
    if params.since.is_none() {
        let watch = params.watch.0;
        commands.push(counters(BEFORE));
        commands.push(
            Command::new("watch", ["sleep", &watch.as_secs().to_string()])
                .within(watch + std::time::Duration::from_mins(1)),
        );
    }
    commands.extend([
        counters(AFTER),
        Command::new(PORTS, PORTS_COMMAND),
        Command::new(PCI, pci::COMMAND),
        Command::new(PEERMEM, ["cat", "/sys/module/nvidia_peermem/initstate"]),
        Command::new(KERNEL, ["uname", "-r"]),
    ]);
    commands
}

/// One node's RDMA ports and PCI bus, as read from its answer.
pub(crate) struct NodePorts {
    /// The ports that carry RDMA or could, in the order of their PCI addresses.
    pub(super) ports: Vec<Port>,
    /// The names of the ports that only manage NVLink or a subnet.
    pub(super) management: Vec<String>,
    pub(super) bus: Bus,
    /// The counters at the start of the watch.
    pub(super) before: BTreeMap<String, u64>,
    pub(super) peermem: bool,
}

impl NodePorts {
    /// Fails with the name of the command that failed, as one does when a NIC's firmware hangs.
    pub(super) fn read(answer: &Answer) -> Result<Self, &'static str> {
        let text = |command| answer.text(command).ok_or(command);
        let before = if answer.output.of(BEFORE).is_some() {
            text(BEFORE)?
        } else {
            ""
        };
        Ok(Self {
            before: counters::snapshot(&sysfs::read(before).unwrap_or_default()),
            peermem: answer.text(PEERMEM).is_some(),
            ..Self::of(&[text(PORTS)?, text(AFTER)?].join("\n"), text(PCI)?)
        })
    }

    pub(crate) fn of(ports: &str, pci: &str) -> Self {
        let mut ports = sysfs::read(ports).unwrap_or_default();
        ports.retain(carries_rdma);
        // Names sort badly: `mlx5_10` comes before `mlx5_2`.
        ports.sort_by_cached_key(|port| {
            (
                port.bus_id.clone(),
                port.device.len(),
                port.device.clone(),
                port.number,
            )
        });
        let (management, ports) = management::partition(ports);
        Self {
            ports,
            management: management.iter().map(Port::name).collect(),
            bus: Bus::read(pci),
            before: BTreeMap::new(),
            peermem: false,
        }
    }

    pub(super) fn device_of(&self, port: &Port) -> Option<&pci::Device> {
        self.bus.get(port.bus_id.as_ref()?)
    }
}

/// Azure's accelerated networking shows as an active Ethernet device that has no GID.
fn carries_rdma(port: &Port) -> bool {
    let has_gid = port
        .gids
        .values()
        .any(|gid| gid.address.is_some() || gid.has_netdev);
    !port.is_virtual
        && port
            .link_layer
            .is_some_and(|layer| layer != LinkLayer::Roce || has_gid || !port.is_active())
}
