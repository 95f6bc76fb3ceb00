//! What NCCL says of its connections, host by host.

use std::fmt;

use flow_engine::text::shorten;
use flow_hardware::Fabric;

use super::requests::Requests;
use super::{Citation, HostId, Line};

/// At most this many devices are recorded for a host. More would add nothing to the verdict.
const MOST_DEVICES: usize = 64;
const MOST_NETWORKS: usize = 8;
const LONGEST_NAME: usize = 64;

/// What a connection runs over.
#[derive(Clone, Copy)]
pub(crate) enum Via<'a> {
    Net {
        name: &'a str,
        device: u32,
        gpudirect: bool,
    },
    /// In-network reduction.
    CollNet,
    /// NVLink with fabric handles, which can span hosts but need not.
    Mnnvl,
    Local,
}

/// What really carries a network connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Carrier {
    Fabric(Fabric),
    /// InfiniBand or RoCE: the log lacks the list of ports that would tell which.
    Verbs,
    Tcp,
    /// libfabric, where the log does not name its provider.
    Libfabric,
}

impl fmt::Display for Carrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fabric(fabric) => fabric.fmt(f),
            Self::Verbs => f.write_str("InfiniBand or RoCE"),
            Self::Tcp => f.write_str("TCP sockets"),
            Self::Libfabric => f.write_str("libfabric"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layer {
    Ib,
    Roce,
}

/// A verbs port, and the number by which channel lines name it.
pub(crate) struct Port {
    pub(crate) device: u32,
    pub(crate) name: String,
    pub(crate) layer: Layer,
}

/// NCCL's view of a communicator, in which a node is an NVLink domain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Domains {
    pub(crate) ranks: u32,
    pub(crate) count: u32,
    pub(crate) mnnvl: bool,
}

/// The connections of one host over one device.
pub(crate) struct Link {
    pub(crate) name: String,
    pub(crate) device: u32,
    pub(crate) gpudirect: bool,
    pub(crate) citation: Citation,
}

#[derive(Default)]
pub(crate) struct HostNetwork {
    pub(crate) links: Vec<Link>,
    /// libfabric's provider.
    pub(crate) provider: Option<(Carrier, Citation)>,
    pub(crate) ports: Option<(Vec<Port>, Citation)>,
    /// Devices made by fusing ports, each with the name of its first.
    aliases: Vec<(u32, String)>,
    /// How many NICs the host found.
    pub(crate) nics: Option<(u32, Citation)>,
    pub(crate) chose_socket: Option<Citation>,
    pub(crate) no_device: Option<Citation>,
    pub(crate) no_plugin: Option<Citation>,
    /// The line in which libfabric says that it found no device.
    pub(crate) no_provider: Option<Citation>,
    pub(crate) no_verbs_library: Option<Citation>,
}

impl HostNetwork {
    pub(crate) fn add_link(&mut self, line: Line<'_>, name: &str, device: u32, gpudirect: bool) {
        let name = &name[..name.floor_char_boundary(LONGEST_NAME)];
        let same = |link: &&mut Link| link.device == device && link.name == name;
        if let Some(link) = self.links.iter_mut().find(same) {
            link.gpudirect |= gpudirect;
            return;
        }
        // The limit on devices must not hide a connection over another kind of network.
        let is_new = || self.links.iter().all(|link| link.name != name);
        if self.links.len() < MOST_DEVICES
            || (self.links.len() < MOST_DEVICES + MOST_NETWORKS && is_new())
        {
            self.links.push(Link {
                name: name.to_owned(),
                device,
                gpudirect,
                citation: line.cite(),
            });
        }
    }

    pub(crate) fn set_provider(&mut self, line: Line<'_>, name: &str) {
        let carrier = match name {
            "efa" | "efa-direct" => Carrier::Fabric(Fabric::Efa),
            "verbs" => Carrier::Verbs,
            "tcp" | "sockets" | "udp" | "net" => Carrier::Tcp,
            _ => Carrier::Fabric(Fabric::Other),
        };
        // Each rank chooses its own network, and a single rank on TCP counts as a fallback.
        let replaces =
            |(known, _): &(Carrier, _)| carrier == Carrier::Tcp && *known != Carrier::Tcp;
        if self.provider.as_ref().is_none_or(replaces) {
            self.provider = Some((carrier, line.cite()));
        }
    }

    pub(crate) fn set_nics(&mut self, line: Line<'_>, count: u32) {
        self.nics.get_or_insert_with(|| (count, line.cite()));
    }

    pub(crate) fn set_ports(&mut self, line: Line<'_>, mut ports: Vec<Port>) {
        if ports.is_empty() {
            return;
        }
        ports.truncate(MOST_DEVICES);
        let nics = ports.iter().flat_map(|port| port.name.split('+')).count();
        self.set_nics(line, nics.try_into().unwrap_or(u32::MAX));
        self.ports = Some((ports, line.cite()));
    }

    pub(crate) fn add_alias(&mut self, device: u32, port: &str) {
        if self.aliases.len() < MOST_DEVICES
            && self.aliases.iter().all(|(known, _)| *known != device)
        {
            self.aliases
                .push((device, shorten(port, LONGEST_NAME).into_owned()));
        }
    }

    /// The port behind the device number of a channel line.
    pub(crate) fn port(&self, device: u32) -> Option<&Port> {
        let (ports, _) = self.ports.as_ref()?;
        match self.aliases.iter().find(|(alias, _)| *alias == device) {
            Some((_, name)) => ports.iter().find(|port| port.name == *name),
            None => ports.iter().find(|port| port.device == device),
        }
    }

    /// What carries `link`, and a second line that proves it. Verbs plugins have many names, so
    /// an unknown plugin counts as verbs if `lists_ports`, that is, if any host listed RDMA ports.
    pub(crate) fn carrier(&self, link: &Link, lists_ports: bool) -> (Carrier, Option<&Citation>) {
        let name = link.name.to_ascii_lowercase();
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let plain = |carrier| (carrier, None);
        if name == "ofi" || has(&["libfabric"]) {
            return match &self.provider {
                Some((carrier, citation)) => (*carrier, Some(citation)),
                None => plain(Carrier::Libfabric),
            };
        }
        match self.layer(link.device) {
            _ if has(&["fastrak"]) => plain(Carrier::Fabric(Fabric::Tcpxo)),
            _ if has(&["tcpx"]) => plain(Carrier::Fabric(Fabric::Tcpx)),
            _ if has(&["socket", "tcp"]) => plain(Carrier::Tcp),
            Some((Layer::Ib, citation)) => (Carrier::Fabric(Fabric::Ib), Some(citation)),
            Some((Layer::Roce, citation)) => (Carrier::Fabric(Fabric::Roce), Some(citation)),
            // Google's and AMD's plugins drive Ethernet NICs only.
            None if !lists_ports && (name.starts_with("gib") || has(&["-anp", "roce"])) => {
                plain(Carrier::Fabric(Fabric::Roce))
            }
            None if lists_ports
                || name.starts_with("ib")
                || has(&["-ib", "rdma", "spcx", "ucx", "verbs"]) =>
            {
                plain(Carrier::Verbs)
            }
            None => plain(Carrier::Fabric(Fabric::Other)),
        }
    }

    fn layer(&self, device: u32) -> Option<(Layer, &Citation)> {
        let (_, citation) = self.ports.as_ref()?;
        let own = self.port(device).map(|port| port.layer);
        Some((own.or_else(|| self.shared_layer())?, citation))
    }

    /// The link layer of the ports, if they all have the same one.
    fn shared_layer(&self) -> Option<Layer> {
        let (ports, _) = self.ports.as_ref()?;
        let layer = ports.first()?.layer;
        let is_shared = ports.iter().all(|port| port.layer == layer);
        is_shared.then_some(layer)
    }
}

#[derive(Default)]
pub(crate) struct Network {
    hosts: Vec<HostNetwork>,
    pub(crate) requests: Requests,
    /// The NVLink domains of the largest communicator.
    pub(crate) domains: Option<(Domains, Citation)>,
    /// Whether any rank got as far as working connections.
    pub(crate) connected: bool,
    /// A line that shows multi-node NVLink was switched on, whether or not it joined hosts.
    pub(crate) mnnvl: Option<Citation>,
    pub(crate) mnnvl_between_hosts: Option<Citation>,
    pub(crate) collnet: Option<Citation>,
    pub(crate) nvls: Option<Citation>,
    pub(crate) nvls_absent: Option<Citation>,
    pub(crate) nvls_disabled: Option<Citation>,
    pub(crate) nvls_broken: Option<Citation>,
}

impl Network {
    pub(crate) fn host(&mut self, HostId(index): HostId) -> &mut HostNetwork {
        if index >= self.hosts.len() {
            self.hosts.resize_with(index + 1, HostNetwork::default);
        }
        &mut self.hosts[index]
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = (HostId, &HostNetwork)> {
        self.hosts
            .iter()
            .enumerate()
            .map(|(index, host)| (HostId(index), host))
    }

    pub(crate) fn lists_ports(&self) -> bool {
        self.hosts.iter().any(|host| host.ports.is_some())
    }

    /// The fabric that the hosts set out to use. A run that failed early has no connection to
    /// prove it, so this serves only to choose advice.
    pub(crate) fn likely_fabric(&self) -> Option<Fabric> {
        let fabric = |carrier| match carrier {
            Carrier::Fabric(fabric) => Some(fabric),
            _ => None,
        };
        self.hosts.iter().find_map(|host| {
            let by_link = || fabric(host.carrier(host.links.first()?, false).0);
            let by_provider = || fabric(host.provider.as_ref()?.0);
            let by_ports = || match host.shared_layer()? {
                Layer::Ib => Some(Fabric::Ib),
                Layer::Roce => Some(Fabric::Roce),
            };
            by_link().or_else(by_provider).or_else(by_ports)
        })
    }

    pub(crate) fn add_domains(&mut self, line: Line<'_>, domains: Domains) {
        if domains.mnnvl {
            super::note(&mut self.mnnvl, line);
        }
        // If ranks disagree, believe the one that sees more domains: it claims less for NVLink.
        let weight = |domains: &Domains| (domains.ranks, domains.count, !domains.mnnvl);
        if self
            .domains
            .as_ref()
            .is_none_or(|(known, _)| weight(&domains) > weight(known))
        {
            self.domains = Some((domains, line.cite()));
        }
    }
}
