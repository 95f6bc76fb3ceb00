//! Compares one node's rails with what it should have.

use std::collections::BTreeMap;

use flow_checks::{Assessment, Part, figure, majority};
use flow_engine::text::{count, some_of};
use flow_engine::{Component, Finding, Limits, Problem};
use flow_hardware::Hardware;

use super::collect::NodePorts;
use super::pcie::{self, PeerPaths};
use super::rails::{ExpectedRails, Slot};
use crate::port::{Port, check};
use crate::{LinkLayer, counters, metrics};

/// One lane of SDR InfiniBand. It is the floor for a port that is down, if no other rate is known.
const SLOWEST_LINK_GBPS: f64 = 2.5;

const FIND_NIC: &str = "look for it with `lspci` and in the kernel log; power the node off and on, then reseat or replace it";

/// One node's rails, and what they should be.
pub(crate) struct NodeRails<'a> {
    pub(crate) host: &'a NodePorts,
    pub(crate) slots: &'a [Slot<'a>],
    pub(crate) expected: &'a ExpectedRails,
}

/// What is usual among similar nodes.
#[derive(Default)]
pub(crate) struct PeerValues {
    pcie: PeerPaths,
    firmware: Option<String>,
    /// How many GPUs each should have on its PCI bus.
    pub(super) gpus: usize,
}

impl PeerValues {
    pub(crate) fn of(nodes: &[NodeRails], hardware: Option<&Hardware>) -> Self {
        let ports = nodes.iter().flat_map(NodeRails::ports);
        let shown = nodes.iter().map(|node| node.host.bus.gpus().len()).max();
        let of_type = hardware.map_or(0, |hardware| hardware.gpus.count.get().into());
        Self {
            pcie: PeerPaths::of(nodes),
            firmware: majority(ports.filter_map(|port| port.firmware.as_ref())).cloned(),
            // If no node's bus shows a GPU, the bus is hidden, as it is in some sandboxes.
            gpus: shown
                .filter(|gpus| *gpus > 0)
                .map_or(0, |gpus| gpus.max(of_type)),
        }
    }
}

/// The node's NICs as a whole. A failure of theirs does not keep load from the node's GPUs.
fn all_nics() -> Part {
    Part::new(Component::Nic, None)
}

impl<'a> NodeRails<'a> {
    /// Each port that is there, with the number of its rail.
    pub(super) fn numbered(&self) -> impl Iterator<Item = (usize, &'a Port)> + use<'a> {
        self.slots
            .iter()
            .enumerate()
            .filter_map(|(rail, slot)| match slot {
                Slot::Filled(port) => Some((rail, *port)),
                Slot::Empty(_) => None,
            })
    }

    pub(super) fn ports(&self) -> impl Iterator<Item = &'a Port> + use<'a> {
        self.numbered().map(|(_, port)| port)
    }

    /// Judges the number, state, rate and PCIe path of the rails.
    pub(crate) fn judge(&self, peers: &PeerValues) -> Assessment {
        let mut assessment = Assessment::default();
        let up = self.ports().filter(|port| port.is_active()).count() as u64;
        let enough = Limits::at_least(figure(self.expected.count as u64));
        assessment.count(&Part::node(), &metrics::NIC_COUNT, Some(up), &enough);
        let mut findings = self.missing();
        for port in self.ports() {
            findings.extend(self.judge_port(port, &mut assessment));
            findings.extend(pcie::judge(self, port, &peers.pcie, &mut assessment));
            findings.extend(unroutable(port));
        }
        findings.extend(self.ports().find_map(|port| other_firmware(port, peers)));
        findings.extend(self.efa_too_slow());
        findings.extend(self.doubtful_spares());
        findings.extend(self.left_out());
        assessment.findings = findings;
        assessment
    }

    /// Judges a port's network, state and rate. The rate of a port that is down is 0.
    fn judge_port(&self, port: &Port, assessment: &mut Assessment) -> Option<Finding> {
        let class = self.expected.class;
        let fault = self.wrong_network(port).or_else(|| port.fault(class));
        // If only the peers give the rate, all of them may be slow.
        let abnormal = (fault.is_none() && !self.expected.rate_declared)
            .then(|| port.abnormal_rate())
            .flatten();
        let (gbps, limits) = if !port.is_active() {
            let floor = class.gbps.unwrap_or(SLOWEST_LINK_GBPS);
            (Some(0.0), Limits::at_least(floor))
        } else if abnormal.is_some() {
            (port.gbps, port.normal_rate())
        } else {
            (port.gbps, Limits::between(class.gbps, None))
        };
        if let Some(gbps) = gbps {
            assessment.measure(&port.part(), &metrics::PORT_RATE, gbps, &limits);
        }
        fault.or(abnormal)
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

    /// EFA's ports do not show their real rate, so `gbps` is compared with the rate of the node's type.
    fn efa_too_slow(&self) -> Option<Finding> {
        let (own, asked) = self.expected.efa_shortfall.zip(self.expected.efa_gbps)?;
        let message =
            format!("the EFA devices of its type have {own} Gb/s, and `gbps` asks for {asked}");
        let problem = Problem::fail("nic_slow", message).with_fix("correct `gbps` or `hardware`");
        Some(all_nics().finding(check::RATE, problem, ""))
    }

    fn missing(&self) -> Vec<Finding> {
        let found = self.ports().count();
        let summary = format!(
            "{found} of {} found ({})",
            count(self.expected.count, "rail"),
            self.expected.basis
        );
        let listed = self
            .host
            .ports
            .iter()
            .map(|port| format!("{} {}", port.name(), port.states()));
        let evidence = format!(
            "RDMA ports: {}",
            if self.host.ports.is_empty() {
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
                .filter(|name| self.host.ports.iter().all(|port| port.device != *name));
            let part = Part::new(Component::Nic, name)
                .with("bus_id", usual.bus_id.as_deref())
                .with("share", Some(0.0));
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
            findings.push(all_nics().finding(
                check::DEVICES,
                Problem::fail("nic_missing", summary).with_fix(FIND_NIC),
                &evidence,
            ));
        }
        findings
    }

    /// If every node has 4 of 8 identical ports up, and nothing says how many rails there should be,
    /// the other 4 are taken for spares. They could be dead rails, so this warns.
    fn doubtful_spares(&self) -> Option<Finding> {
        if self.expected.declared || self.expected.count >= self.host.bus.gpus().len() {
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

    /// Warns if `rails` is so low that working NICs next to GPUs go untested.
    fn left_out(&self) -> Option<Finding> {
        let spares = self.spares(|port| self.expected.could_use(port));
        let is_short = self.expected.declared && self.expected.count < self.host.bus.gpus().len();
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

    /// The names of the ports that are not rails, and for which `counts` is true.
    pub(super) fn spares(&self, counts: impl Fn(&Port) -> bool) -> Vec<String> {
        let is_rail = |port: &Port| self.ports().any(|rail| std::ptr::eq(rail, port));
        let ports = self.host.ports.iter();
        ports
            .filter(|port| counts(port) && !is_rail(port))
            .map(Port::name)
            .collect()
    }

    /// Judges the rise of the error counters since `before`, or else their totals.
    pub(super) fn judge_counters(
        &self,
        before: Option<&BTreeMap<String, u64>>,
        tolerated: u64,
        assessment: &mut Assessment,
    ) {
        let unmeasured = |why: String| {
            let problem = Problem::unsupported("counters_unmeasured", why)
                .with_fix("leave the check out with `skip: [error_counters]`");
            Part::node().finding(check::COUNTERS, problem, "")
        };
        let Some(before) = before else {
            let why = "`since` has no counters of this node".to_owned();
            return assessment.findings.push(unmeasured(why));
        };
        for port in self.ports() {
            let finding = counters::rise(port, before, tolerated, assessment)
                .or_else(|| counters::totals(port, assessment));
            assessment.findings.extend(finding);
        }
        let without_counters: Vec<String> = self
            .ports()
            .filter(|port| port.is_active() && port.counters.is_empty())
            .map(Port::name)
            .collect();
        if !without_counters.is_empty() {
            let ports = some_of(without_counters, 8);
            let why = format!("no error counters can be read on {ports}");
            assessment.findings.push(unmeasured(why));
        }
    }
}

fn other_firmware(port: &Port, peers: &PeerValues) -> Option<Finding> {
    let (own, usual) = (port.firmware.as_ref())
        .zip(peers.firmware.as_ref())
        .filter(|(own, usual)| own != usual)?;
    let summary = format!("its firmware is {own}, and the commonest is {usual}");
    let problem =
        Problem::warn("firmware_differs", summary).with_fix("bring all NICs to one firmware");
    Some(port.part().finding(check::DEVICES, problem, ""))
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
