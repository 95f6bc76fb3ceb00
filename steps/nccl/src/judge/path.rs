//! Works out what carried a run's data between hosts, from the lines that prove it.

use std::collections::BTreeSet;

use flow_hardware::Fabric;

use super::case::Judgement;
use crate::Transport;
use crate::facts::{Carrier, Citation, Domains, Facts, HostId};

pub(super) struct Path<'a> {
    pub(super) kind: Kind,
    /// Every carrier of network connections, the one on most hosts first.
    pub(super) uses: Vec<Use<'a>>,
    /// Whether NVLink joined hosts, beside or instead of a network.
    pub(super) nvlink: Nvlink,
    pub(super) domains: Option<Domains>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Network(Carrier),
    Nvlink,
    OneHost,
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nvlink {
    BetweenHosts,
    ShownUnused,
    /// It was switched on, and the log does not show how far it reached.
    Unsettled,
    /// The log does not mention it, as before NCCL 2.20 or without INFO lines.
    Unmentioned,
}

/// The hosts whose connections used one kind of network.
pub(super) struct Use<'a> {
    pub(super) carrier: Carrier,
    pub(super) hosts: BTreeSet<HostId>,
    /// One connection of each host, with the line that shows which network its plugin used.
    pub(super) proof: Vec<&'a Citation>,
    /// The first of the ports, where the log names it.
    pub(super) device: Option<&'a str>,
}

impl<'a> Path<'a> {
    pub(super) fn of(case: &Judgement<'a>) -> Self {
        let (facts, extent) = (case.facts, &case.extent);
        let network = &facts.network;
        let domains = network.domains.as_ref().map(|(domains, _)| *domains);
        // NCCL prints channel lines before it connects, and this run never connected.
        let never_connected =
            case.run.failure.is_some() && facts.table.rows == 0 && !network.connected;
        let uses = uses(facts);

        let hosts = extent.hosts.unwrap_or(extent.hosts_named);
        let one_communicator = !extent.is_split()
            && !facts.placement.several_communicators
            && facts.placement.repeated_rank.is_none();
        let nvlink = match domains {
            _ if network.mnnvl_between_hosts.is_some() => Nvlink::BetweenHosts,
            Some(_) if network.mnnvl.is_none() => Nvlink::ShownUnused,
            Some(domains) if domains.mnnvl && one_communicator && domains.count < hosts => {
                Nvlink::BetweenHosts
            }
            Some(domains)
                if extent.hosts == Some(domains.count) || domains.count == domains.ranks =>
            {
                Nvlink::ShownUnused
            }
            _ if network.mnnvl.is_some() => Nvlink::Unsettled,
            _ => Nvlink::Unmentioned,
        };
        let one_domain = domains.is_some_and(|domains| domains.count == 1);
        let on_tcp = uses.iter().find(|used| used.carrier == Carrier::Tcp);
        let kind = match on_tcp.or(uses.first()) {
            Some(_) if never_connected => Kind::Unknown,
            Some(main) => Kind::Network(main.carrier),
            None if nvlink == Nvlink::BetweenHosts && one_domain && one_communicator => {
                Kind::Nvlink
            }
            None if extent.hosts == Some(1) && (one_domain || domains.is_none()) => Kind::OneHost,
            None => Kind::Unknown,
        };
        let uses = if never_connected { Vec::new() } else { uses };
        Self {
            kind,
            uses,
            nvlink,
            domains,
        }
    }

    pub(super) fn transport(&self) -> Transport {
        match self.kind {
            Kind::Network(Carrier::Fabric(fabric)) => fabric.into(),
            Kind::Network(Carrier::Tcp) => Transport::Socket,
            Kind::Nvlink => Transport::NvlinkMultinode,
            Kind::OneHost => Transport::SingleNode,
            Kind::Network(Carrier::Verbs | Carrier::Libfabric) | Kind::Unknown => {
                Transport::Unknown
            }
        }
    }

    pub(super) fn describe(&self) -> String {
        match self.kind {
            Kind::Network(carrier) if self.nvlink == Nvlink::BetweenHosts => {
                format!("NVLink and {carrier}")
            }
            Kind::Network(carrier) => carrier.to_string(),
            Kind::Nvlink => "NVLink between hosts".to_owned(),
            Kind::OneHost => "the links inside one host".to_owned(),
            Kind::Unknown => "an unknown transport".to_owned(),
        }
    }

    pub(super) fn fabric(&self) -> Option<Fabric> {
        match self.kind {
            Kind::Network(Carrier::Fabric(fabric)) => Some(fabric),
            _ => None,
        }
    }
}

fn uses(facts: &Facts) -> Vec<Use<'_>> {
    let mut uses: Vec<Use> = Vec::new();
    let lists_ports = facts.network.lists_ports();
    for (id, host) in facts.network.hosts() {
        for link in &host.links {
            let (carrier, behind) = host.carrier(link, lists_ports);
            let device = host.port(link.device).map(|port| port.name.as_str());
            add(
                &mut uses,
                carrier,
                id,
                device,
                [Some(&link.citation), behind],
            );
        }
    }
    // A host that chose TCP beside others that connected is a fallback, even if its own channel
    // lines are missing. With no connection anywhere, a choice proves nothing.
    if !uses.is_empty() {
        for (id, host) in facts.network.hosts() {
            let on_tcp = host
                .provider
                .as_ref()
                .filter(|(carrier, _)| *carrier == Carrier::Tcp && host.links.is_empty());
            if let Some(choice) = host
                .chose_socket
                .as_ref()
                .or(on_tcp.map(|(_, citation)| citation))
            {
                add(&mut uses, Carrier::Tcp, id, None, [Some(choice), None]);
            }
        }
    }
    // Both ends of a connection use the same protocol, so one host's lines also cover its peers.
    if uses
        .iter()
        .any(|used| matches!(used.carrier, Carrier::Fabric(_)))
    {
        uses.retain(|used| !matches!(used.carrier, Carrier::Verbs | Carrier::Libfabric));
    }
    uses.sort_by_key(|used| std::cmp::Reverse(used.hosts.len()));
    uses
}

fn add<'a>(
    uses: &mut Vec<Use<'a>>,
    carrier: Carrier,
    host: HostId,
    device: Option<&'a str>,
    proof: [Option<&'a Citation>; 2],
) {
    let entry = match uses.iter().position(|used| used.carrier == carrier) {
        Some(at) => &mut uses[at],
        None => uses.push_mut(Use {
            carrier,
            hosts: BTreeSet::new(),
            proof: Vec::new(),
            device,
        }),
    };
    if entry.hosts.insert(host) {
        entry.proof.extend(proof.into_iter().flatten());
    }
}
