//! Recognises saved output about RDMA devices and PCIe links, and judges it.

use std::collections::{BTreeMap, BTreeSet};

use flow_checks::pci::{self, Bus};
use flow_checks::{Assessment, Part, Reading};
use flow_engine::text::count;
use flow_engine::{Component, Finding, Problem, Status};
use serde_json::{Value, json};

use crate::family::{PortFamily, full_set};
use crate::port::{Port, check};
use crate::read::{listings, sysfs, verbs};
use crate::{LinkLayer, counters, management, pair};

/// Fewer Ethernet ports than this may be all that a node has for its ordinary network.
const FEWEST_ROCE_RAILS: usize = 4;

type Reader = fn(&str) -> Option<Vec<Port>>;

const READERS: [(&str, Reader); 5] = [
    ("ibstat", verbs::ibstat),
    ("ibstatus", verbs::ibstatus),
    ("ibv_devinfo", verbs::devinfo),
    ("rdma link", listings::rdma_link),
    ("sysfs", sysfs::read),
];

/// Reads and judges `text` as the output of each tool for RDMA or for links that it fits: the
/// likeliest first. `rails` is how many ports should be up at the full rate; without it, the ports
/// themselves must tell.
pub fn inspect(text: &str, rails: Option<usize>) -> impl Iterator<Item = Reading> {
    let of_ports = READERS
        .iter()
        .filter_map(move |(tool, read)| Some(ports(tool, &read(text)?, text, rails)));
    let panicked = || ports("ibstat", &[], text, rails);
    let others = [
        pair::inspect(text),
        gids(text),
        devices(text, rails),
        pci_links(text),
        text.contains("ibpanic:").then(panicked),
    ];
    of_ports.chain(others.into_iter().flatten())
}

/// Whether saved output lists RDMA devices, so that a number of rails can be checked against it.
pub fn lists_devices(text: &str) -> bool {
    flow_checks::saved_output::any_node(text, |text| {
        inspect(text, None)
            .any(|reading| reading.tool == "ibv_devices" || !reading.facts["port_list"].is_null())
    })
}

fn of_node(problem: Problem, evidence: &str) -> Finding {
    Part::node().finding(check::DEVICES, problem, evidence)
}

fn no_devices() -> Finding {
    of_node(
        Problem::fail("no_rdma_devices", "there is no RDMA device")
            .with_fix("load the NICs' drivers; in a pod, ask for the RDMA resource"),
        "",
    )
}

fn ports(tool: &'static str, ports: &[Port], text: &str, rails: Option<usize>) -> Reading {
    let high_totals = |port| counters::totals(port, &mut Assessment::default());
    let mut findings: Vec<Finding> = ports.iter().filter_map(high_totals).collect();
    findings.extend(narrow_links(&Bus::read(text)));
    let stated: Vec<&Port> = ports.iter().filter(|port| port.state.is_some()).collect();
    let mut management_ports = Vec::new();
    for node in by_node(&stated) {
        let (management, others) = management::partition(node.to_vec());
        findings.extend(judge_rails(&others, rails));
        findings.extend(judge_management(&management, &others, rails));
        management_ports.extend(management.into_iter().map(Port::name));
    }
    if let Some(line) = text.lines().find(|line| line.contains("ibpanic:")) {
        findings.push(of_node(
            Problem::fail(
                "nic_unreadable",
                "a device cannot be read, so the list is incomplete",
            )
            .with_fix("look for its driver's lines in the kernel log"),
            line,
        ));
    } else if ports.is_empty() {
        findings.push(no_devices());
    } else if let Some(port) = ports
        .iter()
        .find(|port| port.state.is_none() && port.counters.is_empty())
    {
        findings.push(of_node(
            Problem::error(
                "incomplete_output",
                format!("the output does not show the state of {}", port.name()),
            ),
            "",
        ));
    } else if let [before @ .., last] = ports
        && last.link_layer.is_none()
        && before.iter().any(|port| port.link_layer.is_some())
    {
        let message = format!(
            "the output does not show the link layer of {}, and may be cut",
            last.name()
        );
        findings.push(of_node(Problem::warn("partial_output", message), ""));
    }
    let mut active: BTreeMap<String, usize> = BTreeMap::new();
    for port in ports.iter().filter(|port| port.is_active()) {
        let layer = port.link_layer.map_or("Unknown", LinkLayer::name);
        *active
            .entry(
                port.gbps
                    .map_or(layer.to_owned(), |gbps| format!("{layer} {gbps}")),
            )
            .or_default() += 1;
    }
    let facts = json!({
        "devices": ports.iter().map(|port| &port.device).collect::<BTreeSet<_>>().len(),
        "active": active,
        "not_active": stated.iter().filter(|port| !port.is_active()).map(|port| (port.name(), port.states())).collect::<BTreeMap<_, _>>(),
        "management_ports": management_ports,
        "roce_v2_ipv4_index": ipv4_indexes(ports),
        "port_list": ports,
    });
    Reading::new(tool, facts, findings)
}

/// Splits a file's ports by node. When a port's name is repeated, the next node's listing has begun.
fn by_node<'a, 'p>(ports: &'a [&'p Port]) -> impl Iterator<Item = &'a [&'p Port]> {
    let mut seen = BTreeSet::new();
    ports.chunk_by(move |before, port| {
        seen.insert(before.name());
        let is_same_node = !seen.contains(&port.name());
        if !is_same_node {
            seen.clear();
        }
        is_same_node
    })
}

/// Management ports are not rails. They are reported only if there is no other port, or if all of
/// them are down.
fn judge_management(management: &[&Port], others: &[&Port], rails: Option<usize>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if others.is_empty() {
        let status = rails.map_or(Status::Warn, |_| Status::Fail);
        let problem = Problem::new(
            status,
            "nic_missing",
            "it shows management ports, and no rail",
        );
        let fix = "if the node should have NICs, look for them with `lspci`, and in the kernel log";
        findings.push(of_node(problem.with_fix(fix), ""));
    }
    let bridge = || management.iter().filter(|port| !management::is_smi(port));
    if let Some(port) = bridge().next()
        && bridge().all(|port| !port.is_active())
    {
        let problem = Problem::warn(
            "nvlink_management_down",
            "none of the ports that manage the NVLink switches is active",
        );
        findings.push(of_node(
            problem.with_fix("start nvidia-fabricmanager, which runs their subnet manager"),
            &format!("{}: {}", port.name(), port.states()),
        ));
    }
    findings
}

/// Healthy nodes have ports that are down too. So a port counts as a dead rail only if it has the
/// same model and network as the rails, and the rails that are up are fewer than a full set.
fn judge_rails(ports: &[&Port], rails: Option<usize>) -> Vec<Finding> {
    let Some(family) = PortFamily::of(ports, rails) else {
        return Vec::new();
    };
    let class = family.class;
    let (up, rest): (Vec<&Port>, Vec<&Port>) = ports.iter().partition(|port| class.is_met_by(port));
    let (alike, others): (Vec<&Port>, Vec<&Port>) =
        rest.into_iter().partition(|port| family.has(port));
    // A working port of another model does not replace a rail that is down or slow.
    let up: Vec<&Port> = up
        .into_iter()
        .filter(|port| alike.is_empty() || family.has(port))
        .collect();
    let wanted = rails.unwrap_or_else(|| full_set(up.len() + alike.len()));
    let is_short = up.len() < wanted;
    let is_doubtful = (rails.is_none() && !up.len().is_power_of_two())
        || management::may_inflate_count(&up, wanted);
    let softened = |finding| Finding {
        status: Status::Warn,
        ..finding
    };
    let mut findings: Vec<Finding> = alike
        .iter()
        .filter(|_| is_short || is_doubtful)
        .filter_map(|port| port.fault(class))
        .map(|finding| if is_short { finding } else { softened(finding) })
        .collect();
    if class.layer == Some(LinkLayer::Ib) || up.len() >= FEWEST_ROCE_RAILS {
        findings.extend(up.iter().filter_map(|port| port.abnormal_rate()));
    }
    // These ports are probably meant to work: they have a cable, or they are InfiniBand, which is
    // seldom used for management.
    let is_cabled = |port: &&&Port| {
        !port.is_active()
            && (port.physical_state.as_deref() == Some("LinkUp")
                || (port.link_layer == Some(LinkLayer::Ib) && class.layer != port.link_layer))
    };
    for port in others.iter().filter(|_| rails.is_none()).filter(is_cabled) {
        let outnumbers = others
            .iter()
            .filter(|other| other.link_layer == port.link_layer)
            .count()
            > up.len();
        findings.extend(port.fault(class).map(|finding| {
            if outnumbers {
                finding
            } else {
                softened(finding)
            }
        }));
    }
    if is_short {
        let rate = class
            .gbps
            .map(|gbps| format!(" at {gbps} Gb/s"))
            .unwrap_or_default();
        let fix = if rails.is_some() {
            "look for the others with `lspci`, and in the kernel log"
        } else {
            "if some ports are spare, say how many should be up with `--rails`"
        };
        let summary = format!("{} of {} up{rate}", up.len(), count(wanted, "rail"));
        if up.len() + alike.len() < wanted {
            findings.push(of_node(
                Problem::fail("nic_missing", summary).with_fix(fix),
                "",
            ));
        } else {
            findings
                .iter_mut()
                .filter(|finding| finding.status == Status::Fail)
                .for_each(|finding| finding.evidence.push(format!("{summary}; {fix}")));
        }
    }
    findings
}

fn ipv4_indexes(ports: &[Port]) -> BTreeMap<String, u32> {
    let index = |port: &Port| {
        Some((
            port.name(),
            *port
                .gids
                .iter()
                .find(|(_, gid)| gid.roce_v2 && gid.is_ipv4())?
                .0,
        ))
    };
    ports.iter().filter_map(index).collect()
}

fn gids(text: &str) -> Option<Reading> {
    let ports = listings::show_gids(text)?;
    let indexes = ipv4_indexes(&ports);
    let all = || ports.iter().flat_map(|port| port.gids.values());
    let mut findings = Vec::new();
    if ports.is_empty() {
        findings.push(no_devices());
    } else if all().all(|gid| gid.has_netdev && !gid.is_routable()) {
        findings.push(of_node(
            Problem::warn(
                "no_routable_gid",
                "no device has a RoCE v2 GID that can be routed",
            )
            .with_fix("give the NICs' interfaces IP addresses"),
            "",
        ));
    }
    let facts = json!({
        "gids": all().count(),
        "roce_v2_ipv4_index": indexes,
        "no_ipv4_gid": ports.iter().filter(|port| !port.gids.values().any(crate::port::Gid::is_ipv4)).map(Port::name).collect::<Vec<_>>(),
    });
    Some(Reading::new("show_gids", facts, findings))
}

fn devices(text: &str, rails: Option<usize>) -> Option<Reading> {
    let names = listings::ibv_devices(text)?;
    let finding = match rails {
        _ if names.is_empty() => no_devices(),
        Some(rails) if names.len() < rails => of_node(
            Problem::fail(
                "nic_missing",
                format!(
                    "{} for {}",
                    count(names.len(), "device"),
                    count(rails, "rail")
                ),
            ),
            "",
        ),
        _ => of_node(
            Problem::warn(
                "state_unmeasured",
                "this list does not show whether any port is up",
            )
            .with_fix("save `ibstat` or `ibv_devinfo -v` instead"),
            "",
        ),
    };
    Some(Reading::new(
        "ibv_devices",
        json!({"devices": names.len(), "names": names}),
        vec![finding],
    ))
}

fn narrow_links(bus: &Bus) -> Vec<Finding> {
    let narrow = |device: &pci::Device| {
        let (now, best) = device
            .link()
            .zip(device.best_link())
            .filter(|(now, best)| now.width < best.width)?;
        let problem = Problem::fail(
            "pcie_narrow",
            format!(
                "the PCIe link of {} has {} of {} lanes",
                device.address, now.width, best.width
            ),
        );
        let part = Part::new(Component::Link, None).with("bus_id", Some(device.address.as_str()));
        Some(part.finding(
            check::PCIE,
            problem.with_fix("reseat the card or its riser"),
            "",
        ))
    };
    bus.devices().filter_map(narrow).collect()
}

fn pci_links(text: &str) -> Option<Reading> {
    let bus = Bus::read(text);
    let link = |device: &pci::Device| {
        let (now, best) = (device.link()?, device.best_link());
        let facts = json!({"speed": now.speed, "width": now.width, "max_speed": best.map(|best| best.speed), "max_width": best.map(|best| best.width), "numa": device.numa()});
        Some((device.address.clone(), facts))
    };
    let links: BTreeMap<String, Value> = bus.devices().filter_map(link).collect();
    (!links.is_empty()).then(|| {
        Reading::new(
            "sysfs",
            json!({"devices": links.len(), "links": links}),
            narrow_links(&bus),
        )
    })
}
