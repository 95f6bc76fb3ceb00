//! Holds one node's rails against what it should have, and lists them.

use std::collections::BTreeMap;

use flow_checks::pci::Link;
use flow_checks::{Part, majority};
use flow_engine::text::{count, some_of};
use flow_engine::{Component, Finding, Problem, Status};
use flow_hardware::Hardware;

use super::collect::Seen;
use super::pairing::{Layout, assign};
use super::rails::{Expected, Slot};
use crate::port::{Port, check};
use crate::{Inventory, LinkLayer, PairedGpu, Pairing, Rail, counters};

const FIND_NIC: &str = "look for it with `lspci` and in the kernel log; power the node off and on, then reseat or replace it";

/// One node's rails, and the standard that they are held to.
pub(crate) struct Case<'a> {
    pub(crate) seen: &'a Seen,
    pub(crate) slots: &'a [Slot<'a>],
    pub(crate) expected: &'a Expected,
}

/// What the rails of a group show.
#[derive(Default)]
pub(crate) struct Usual {
    /// What the PCIe path of most carries, in Gb/s.
    pcie_gbps: Option<f64>,
    /// The most that it carries on any node, by the NIC's address.
    best_pcie_gbps: BTreeMap<String, f64>,
    firmware: Option<String>,
    /// How many GPUs their nodes should have on the bus.
    gpus: usize,
}

impl Usual {
    pub(crate) fn of(cases: &[Case], hardware: Option<&Hardware>) -> Self {
        let rails = || {
            cases
                .iter()
                .flat_map(|case| case.ports().map(move |port| (case, port)))
        };
        let mut best_pcie_gbps: BTreeMap<String, f64> = BTreeMap::new();
        for (case, port) in rails() {
            if let Some((address, (_, link))) = port.bus_id.clone().zip(case.pcie_path(port)) {
                let best = best_pcie_gbps.entry(address).or_default();
                *best = best.max(link.gbps());
            }
        }
        let shown = cases.iter().map(|case| case.seen.bus.gpus().len()).max();
        let of_type = hardware.map_or(0, |hardware| hardware.gpus.count.get().into());
        Self {
            best_pcie_gbps,
            pcie_gbps: majority(
                rails().filter_map(|(case, port)| Some(case.pcie_path(port)?.1.gbps().to_bits())),
            )
            .map(f64::from_bits),
            firmware: majority(rails().filter_map(|(_, port)| port.firmware.clone())),
            // A bus that shows no GPU on any node is hidden, as in some sandboxes.
            gpus: shown
                .filter(|gpus| *gpus > 0)
                .map_or(0, |gpus| gpus.max(of_type)),
        }
    }
}

impl<'a> Case<'a> {
    fn numbered(&self) -> impl Iterator<Item = (usize, &'a Port)> {
        self.slots
            .iter()
            .enumerate()
            .filter_map(|(rail, slot)| match slot {
                Slot::Filled(port) => Some((rail, *port)),
                Slot::Empty(_) => None,
            })
    }

    pub(super) fn ports(&self) -> impl Iterator<Item = &'a Port> {
        self.numbered().map(|(_, port)| port)
    }

    fn pcie_path(&self, port: &Port) -> Option<(&'a str, Link)> {
        self.seen.bus.slowest_link(self.seen.device_of(port)?)
    }

    pub(crate) fn judge(&self, usual: &Usual) -> Vec<Finding> {
        let mut findings = self.missing();
        for port in self.ports() {
            let crawls = || port.crawls().filter(|_| !self.expected.rate_declared);
            let fault = || port.fault(self.expected.class);
            findings.extend(self.wrong_network(port).or_else(fault).or_else(crawls));
            findings.extend(self.pcie(port, usual));
            findings.extend(unroutable(port));
        }
        findings.extend(self.ports().find_map(|port| {
            let (own, usual) = port
                .firmware
                .as_ref()
                .zip(usual.firmware.as_ref())
                .filter(|(own, usual)| own != usual)?;
            let problem = Problem::warn(
                "firmware_differs",
                format!("its firmware is {own}, and the commonest is {usual}"),
            );
            Some(port.part().finding(
                check::DEVICES,
                problem.with_fix("bring all NICs to one firmware"),
                "",
            ))
        }));
        findings.extend(self.efa_too_slow());
        findings.extend(self.doubtful_spares());
        findings.extend(self.left_out());
        findings
    }

    fn wrong_network(&self, port: &Port) -> Option<Finding> {
        let (own, wanted) = port
            .link_layer
            .zip(self.expected.class.layer)
            .filter(|_| self.expected.is_foreign(port))?;
        let message = format!(
            "port {} is on {}, and the rails on {}",
            port.number,
            own.name(),
            wanted.name()
        );
        let problem = Problem::fail("wrong_link_layer", message).with_fix(
            "set the port's LINK_TYPE with `mlxconfig`, or correct `rdma_type` or `hardware`",
        );
        Some(port.part().finding(check::STATE, problem, ""))
    }

    /// EFA's ports do not show their real rate, so the type's is held against the one asked for.
    fn efa_too_slow(&self) -> Option<Finding> {
        let (own, asked) = self.expected.efa_shortfall.zip(self.expected.efa_gbps)?;
        let message =
            format!("the EFA devices of its type have {own} Gb/s, and `gbps` asks for {asked}");
        let problem = Problem::fail("nic_slow", message).with_fix("correct `gbps` or `hardware`");
        Some(Part::node().finding(check::RATE, problem, ""))
    }

    fn missing(&self) -> Vec<Finding> {
        let found = self.ports().count();
        let summary = format!(
            "{found} of {} found ({})",
            count(self.expected.count, "rail"),
            self.expected.basis
        );
        let listed = self
            .seen
            .ports
            .iter()
            .map(|port| format!("{} {}", port.name(), port.states()));
        let evidence = format!(
            "RDMA ports: {}",
            if self.seen.ports.is_empty() {
                "none".to_owned()
            } else {
                some_of(listed, 12)
            }
        );
        let gone = |(rail, slot): (usize, &Slot)| {
            let Slot::Empty(usual) = slot else {
                return None;
            };
            // The kernel numbers NICs as it finds them, so the lost one's name may have passed to the next.
            let name = Some(usual.device.clone())
                .filter(|name| self.seen.ports.iter().all(|port| port.device != *name));
            let part = Part::new(Component::Nic, name).with("bus_id", usual.bus_id.as_deref());
            let problem = Problem::fail(
                "nic_missing",
                format!(
                    "the NIC of rail {rail}, {} on other nodes, is missing: {summary}",
                    usual.device
                ),
            );
            Some(part.finding(check::DEVICES, problem.with_fix(FIND_NIC), &evidence))
        };
        let mut findings: Vec<Finding> = self.slots.iter().enumerate().filter_map(gone).collect();
        if findings.is_empty() && found < self.expected.count {
            findings.push(Part::node().finding(
                check::DEVICES,
                Problem::fail("nic_missing", summary).with_fix(FIND_NIC),
                &evidence,
            ));
        }
        findings
    }

    /// A path below its peers' is a fault. One that all share is so by design, unless it lost lanes.
    fn pcie(&self, port: &Port, usual: &Usual) -> Option<Finding> {
        let device = self.seen.device_of(port)?;
        let (owner, link) = self.pcie_path(port)?;
        let too_slow = self
            .expected
            .class
            .gbps
            .is_some_and(|gbps| link.gbps() < gbps);
        let narrow = device
            .link()
            .zip(device.best_link())
            .filter(|(now, best)| now.width < best.width);
        let in_same_slot = usual.best_pcie_gbps.get(&device.address);
        let mut peers = usual.pcie_gbps.iter().chain(in_same_slot);
        let status = match (peers.any(|gbps| link.gbps() < *gbps), too_slow, narrow) {
            (true, true, _) | (true, _, Some(_)) | (_, true, Some(_)) => Status::Fail,
            (false, true, None) | (false, false, Some(_)) => Status::Warn,
            (_, false, None) => return None,
        };
        let (reason, what) = match narrow {
            Some((now, best)) => (
                "pcie_narrow",
                format!("its PCIe link has {} of {} lanes", now.width, best.width),
            ),
            None => (
                "pcie_slow",
                format!("its PCIe path is held back at {owner}"),
            ),
        };
        let problem = Problem::new(
            status,
            reason,
            format!("{what}, and carries {:.0} Gb/s", link.gbps()),
        );
        let fix = "power the node off and on; if the link stays so, reseat the NIC or its riser";
        Some(port.part().finding(
            check::PCIE,
            problem.with_fix(fix),
            &format!("{owner}: {} GT/s, x{}", link.speed, link.width),
        ))
    }

    /// With only the majority to go by, half of the rails could be down on every node.
    fn doubtful_spares(&self) -> Option<Finding> {
        if self.expected.declared || self.expected.count >= self.seen.bus.gpus().len() {
            return None;
        }
        let spares = self.spares(|port| self.expected.admits(port) && !port.is_active());
        let problem = Problem::warn(
            "spare_ports",
            format!(
                "ports of the rails' own model are down, and were taken for spares: {}",
                some_of(&spares, 8)
            ),
        );
        (!spares.is_empty()).then(|| {
            Part::node().finding(
                check::STATE,
                problem.with_fix("say how many rails a node has, with `rails` or `hardware`"),
                "",
            )
        })
    }

    /// A count that is too low would leave GPUs' own NICs untested.
    fn left_out(&self) -> Option<Finding> {
        let spares = self.spares(|port| self.expected.could_use(port));
        let is_short = self.expected.declared && self.expected.count < self.seen.bus.gpus().len();
        (is_short && !spares.is_empty()).then(|| {
            let message = format!(
                "with {} ({}), these working ports of the same kind go untested: {}",
                count(self.expected.count, "rail"),
                self.expected.basis,
                some_of(&spares, 8)
            );
            let problem = Problem::warn("ports_left_out", message)
                .with_fix("count them in `rails`, or name the rails with `devices`");
            Part::node().finding(check::DEVICES, problem, "")
        })
    }

    /// The names of the ports that are no rails, and that `counts`.
    fn spares(&self, counts: impl Fn(&Port) -> bool) -> Vec<String> {
        let is_rail = |port: &Port| self.ports().any(|rail| std::ptr::eq(rail, port));
        let ports = self.seen.ports.iter();
        ports
            .filter(|port| counts(port) && !is_rail(port))
            .map(Port::name)
            .collect()
    }

    pub(super) fn counters(
        &self,
        before: Option<&BTreeMap<String, u64>>,
        tolerated: u64,
    ) -> Vec<Finding> {
        let unmeasured = |why: String| {
            vec![
                Part::node().finding(
                    check::COUNTERS,
                    Problem::unsupported("counters_unmeasured", why)
                        .with_fix("leave the check out with `skip: [error_counters]`"),
                    "",
                ),
            ]
        };
        let Some(before) = before else {
            return unmeasured("`since` has no counters of this node".to_owned());
        };
        let mut findings: Vec<Finding> = self
            .ports()
            .filter_map(|port| {
                counters::rise(port, before, tolerated).or_else(|| counters::totals(port))
            })
            .collect();
        let silent: Vec<String> = self
            .ports()
            .filter(|port| port.is_active() && port.counters.is_empty())
            .map(Port::name)
            .collect();
        if !silent.is_empty() {
            findings.extend(unmeasured(format!(
                "no error counters can be read on {}",
                some_of(silent, 8)
            )));
        }
        findings
    }

    pub(crate) fn inventory(&self, node: &str) -> Inventory {
        let layout = Layout::of(self.seen);
        let ports: Vec<&Port> = self.ports().collect();
        let mut rails: Vec<Rail> = self
            .numbered()
            .map(|(rail, port)| self.rail(rail, port))
            .collect();
        for (nic, gpu) in assign(ports.len(), layout.gpus.len(), ports.len(), |nic, gpu| {
            layout.distance(ports[nic], gpu)
        }) {
            let pcie_hops = layout
                .distance(ports[nic], gpu)
                .hops
                .filter(|_| ports[nic].bus_id.is_some());
            rails[nic].gpu = Some(PairedGpu {
                pcie_hops,
                ..paired(&layout, gpu)
            });
        }
        let pairing = match (layout.gpus.is_empty(), layout.flat) {
            (true, _) => Pairing::None,
            (false, true) => Pairing::NumaAffinity,
            (false, false) => Pairing::PcieDistance,
        };
        Inventory {
            node: node.to_owned(),
            pairing,
            flat: layout.flat,
            peermem: self.seen.peermem,
            expected_rails: Some(self.expected.count),
            expected_gbps: self.expected.efa_gbps.or(self.expected.class.gbps),
            rails,
        }
    }

    fn rail(&self, rail: usize, port: &Port) -> Rail {
        let link_layer = port.link_layer.unwrap_or_default();
        Rail {
            rail,
            device: port.device.clone(),
            port: port.number,
            state: port.states(),
            dead: !port.is_active(),
            gbps: self
                .expected
                .efa_gbps
                .or(port.gbps)
                .filter(|_| port.is_active()),
            link_layer,
            gid_index: port.best_gid().filter(|_| link_layer == LinkLayer::Roce),
            bus_id: port.bus_id.clone(),
            guid: port.guid.clone(),
            numa: self
                .seen
                .device_of(port)
                .and_then(flow_checks::pci::Device::numa),
            gpu: None,
        }
    }

    /// A GPU that is gone leaves its NIC to another, and that pair's figures would hide the gap.
    pub(super) fn missing_gpus(&self, usual: &Usual) -> Vec<Finding> {
        let (found, usual) = (self.seen.bus.gpus().len(), usual.gpus);
        let summary = format!("its PCI bus shows {found} of {usual} GPUs, so a NIC lacks its own");
        let problem = Problem::fail("gpu_missing", summary)
            .with_fix("run the playbook `gpu`, which names the one that is gone");
        Vec::from_iter((found < usual).then(|| Part::node().finding(check::PAIRING, problem, "")))
    }

    /// Warns of NICs that are further from their GPUs than the node's others. With a GPU missing,
    /// one NIC is bound to be.
    pub(super) fn far_nics(&self, inventory: &Inventory) -> Vec<Finding> {
        let gpus = self.seen.bus.gpus().len();
        let usual = majority(
            inventory
                .rails
                .iter()
                .filter_map(|rail| rail.gpu.as_ref()?.pcie_hops),
        );
        let far = |(rail, port): (&Rail, &Port)| {
            let gpu = rail
                .gpu
                .as_ref()
                .filter(|_| gpus.is_power_of_two() && self.expected.count <= gpus)?;
            let how = match rail.numa.zip(gpu.numa) {
                Some((own, its)) if own != its => {
                    format!("it is on NUMA node {own}, and gpu{} on {its}", gpu.index)
                }
                _ => format!(
                    "it is {} PCIe hops from gpu{}, and most are {} from theirs",
                    gpu.pcie_hops.filter(|hops| Some(*hops) > usual)?,
                    gpu.index,
                    usual?
                ),
            };
            Some(
                port.part().finding(
                    check::PAIRING,
                    Problem::warn("nic_far", how)
                        .with_fix("check that each GPU's own NIC is there, and in its slot"),
                    "",
                ),
            )
        };
        inventory
            .rails
            .iter()
            .zip(self.ports())
            .filter_map(far)
            .collect()
    }
}

pub(super) fn paired(layout: &Layout, index: usize) -> PairedGpu {
    let gpu = layout.gpus[index];
    PairedGpu {
        index,
        bus_id: gpu.address.clone(),
        amd: gpu.is_amd(),
        numa: gpu.numa(),
        pcie_hops: None,
        loopback_gbps: None,
    }
}

fn unroutable(port: &Port) -> Option<Finding> {
    let lacks = port.is_active()
        && port.link_layer == Some(LinkLayer::Roce)
        && !port.gids.values().any(crate::port::Gid::is_routable);
    let problem = Problem::warn(
        "no_routable_gid",
        "it has no RoCE v2 GID that can be routed",
    )
    .with_fix("give its interface an IP address, unless pods bring their own");
    lacks.then(|| port.part().finding(check::STATE, problem, ""))
}
