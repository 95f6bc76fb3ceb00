//! The PCIe path from a NIC to the CPU.

use std::collections::BTreeMap;

use flow_checks::pci::Link;
use flow_checks::{Assessment, majority};
use flow_engine::{Finding, Limits, Problem, Status};

use super::verdict::NodeRails;
use crate::metrics;
use crate::port::{Port, check};

/// The bandwidth of the PCIe paths of the rails on similar nodes, in Gb/s.
#[derive(Default)]
pub(super) struct PeerPaths {
    commonest: Option<f64>,
    /// The highest on any node, by the NIC's PCI address.
    best_by_slot: BTreeMap<String, f64>,
}

impl PeerPaths {
    pub(super) fn of(nodes: &[NodeRails]) -> Self {
        let (mut all, mut best_by_slot) = (Vec::new(), BTreeMap::new());
        for node in nodes {
            for port in node.ports() {
                if let Some((address, (_, link))) = port.bus_id.clone().zip(path(node, port)) {
                    let best: &mut f64 = best_by_slot.entry(address).or_default();
                    *best = best.max(link.gbps());
                    all.push(link.gbps().to_bits());
                }
            }
        }
        Self {
            commonest: majority(all).map(f64::from_bits),
            best_by_slot,
        }
    }

    fn expected_at(&self, address: &str) -> Option<f64> {
        let in_same_slot = self.best_by_slot.get(address).copied();
        in_same_slot
            .into_iter()
            .chain(self.commonest)
            .reduce(f64::max)
    }
}

/// The slowest link between a port's NIC and the CPU, with the address of the device that has it.
fn path<'a>(node: &NodeRails<'a>, port: &Port) -> Option<(&'a str, Link)> {
    node.host.bus.slowest_link(node.host.device_of(port)?)
}

/// There are three signs of a bad path: the NIC has lost lanes, the path is slower than the port,
/// and the path is slower than its peers'. Any two of them fail the NIC. Either of the first two
/// alone may be how the server was built, so it only warns.
pub(super) fn judge(
    node: &NodeRails,
    port: &Port,
    peers: &PeerPaths,
    assessment: &mut Assessment,
) -> Option<Finding> {
    let device = node.host.device_of(port)?;
    let (owner, link) = path(node, port)?;
    let (now, best) = (device.link(), device.best_link());
    let lanes = |link: Option<Link>| link.map(|link| f64::from(link.width));
    let (port_rate, peer_rate) = (node.expected.class.gbps, peers.expected_at(&device.address));
    let misses = |value: Option<f64>, floor| {
        Limits::between(floor, None).judge(value, None).status == Status::Fail
    };
    let signs = [
        misses(lanes(now), lanes(best)),
        misses(Some(link.gbps()), port_rate),
        misses(Some(link.gbps()), peer_rate),
    ];
    let fails = signs.iter().filter(|sign| **sign).count() >= 2;
    let limits = |floor| Limits {
        warn_at_least: (!fails).then_some(0.0),
        ..Limits::between(floor, None)
    };

    let part = port.part();
    let least_rate = port_rate.into_iter().chain(peer_rate.filter(|_| fails));
    let rate_limits = limits(least_rate.reduce(f64::max));
    let mut status = assessment.measure(&part, &metrics::PCIE_RATE, link.gbps(), &rate_limits);
    if let Some(width) = lanes(now) {
        let limits = limits(lanes(best));
        status = status.max(assessment.measure(&part, &metrics::PCIE_WIDTH, width, &limits));
    }
    if status == Status::Pass {
        return None;
    }
    let (reason, what) = match now.zip(best).filter(|_| signs[0]) {
        Some((now, best)) => (
            "pcie_narrow",
            format!("its PCIe link has {} of {} lanes", now.width, best.width),
        ),
        None => ("pcie_slow", format!("its PCIe path is slowest at {owner}")),
    };
    let summary = format!("{what}, and carries {:.0} Gb/s", link.gbps());
    let fix = "power the node off and on; if the link stays so, reseat the NIC or its riser";
    let share = port_rate.map(|rate| (link.gbps() / rate).min(1.0));
    Some(part.with("share", share).finding(
        check::PCIE,
        Problem::new(status, reason, summary).with_fix(fix),
        &format!("{owner}: {} GT/s, x{}", link.speed, link.width),
    ))
}
