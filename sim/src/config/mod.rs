//! The settings of a fabric, checked against each other.

mod cluster;
mod codes_yaml;
mod grammar;
mod keys;
mod nics;
mod shape;
#[cfg(test)]
mod tests;
mod workload;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use grammar::{Entry, Value, parse_codes};
use keys::Keys;
pub(crate) use nics::{Nics, RailChoice};
pub(crate) use shape::MAX_TERMINAL_LINKS;
use workload::Synthetic;

use crate::cluster::{Cluster, Nodes};
use crate::error::{Error, Span};
use crate::faults::Faults;
use crate::graph::Graph;
use crate::simulation::Method;
use crate::traffic::{Pattern, Traffic};
use crate::units::MAX_NS;

const MAX_CHUNK_BYTES: u32 = 1 << 24;

/// A fabric as its config describes it.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) graph: Arc<Graph>,
    /// Present if the terminals are the NICs of GPU nodes.
    pub(crate) nodes: Option<Arc<Nodes>>,
    /// The ranks of a collective that names none, where the tree has more terminals than were asked for.
    pub(crate) asked_terminals: Option<u32>,
    /// The share of a link's rate that a collective's own data may use.
    pub(crate) efficiency: Option<f64>,
    /// The flows between two NICs under ECMP.
    pub(crate) queue_pairs: u32,
    pub(crate) wires: Wires,
    pub(crate) nics: Nics,
    pub(crate) routing: Routing,
    pub(crate) faults: Faults,
    pub(crate) end_ns: f64,
    pub(crate) synthetic: Synthetic,
    dump: Option<PathBuf>,
    notes: Vec<Error>,
}

/// Links, switches and credit windows.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Wires {
    /// That of the fastest link, in GB/s.
    pub(crate) bandwidth: f64,
    pub(crate) router_delay_ns: f64,
    pub(crate) link_delay_ns: f64,
    pub(crate) chunk_bytes: u32,
    /// The credit window between switches, in bytes.
    pub(crate) switch_window: u32,
    /// The credit window of a terminal's link, in bytes.
    pub(crate) terminal_window: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Routing {
    Adaptive,
    DModK,
    UpDown,
    Ecmp,
    Tables { path: PathBuf, span: Option<Span> },
}

impl Config {
    /// Reads the `entries` of a config file, with `overrides` in place of its own settings.
    pub fn new(entries: &[Entry], overrides: &[Entry]) -> Result<Self, Error> {
        Self::of_cluster(&Cluster::default(), entries, overrides)
    }

    /// The same, for a fabric whose shape may come from its nodes or from its real cabling.
    pub fn of_cluster(
        cluster: &Cluster,
        entries: &[Entry],
        overrides: &[Entry],
    ) -> Result<Self, Error> {
        cluster.check()?;
        let yaml = codes_yaml::lower(entries)?;
        let mut keys = Keys::gather(yaml.as_ref().map_or(entries, |yaml| &yaml.entries))?;
        for entry in overrides {
            keys.replace(entry)?;
        }
        if keys.has("modelnet_order") && keys.list("modelnet_order")? != ["fattree"] {
            return Err(keys.error(
                "modelnet_order",
                "`modelnet_order` must name `fattree` alone: no other network is simulated",
            ));
        }
        let (layout, nodes) = if cluster.is_empty() {
            (shape::read(&mut keys)?, None)
        } else {
            cluster::read(&mut keys, cluster)?
        };
        if nodes.is_none() && keys.has("nvlink_nodes") {
            return Err(keys.error("nvlink_nodes", "`nvlink_nodes` needs `hardware`"));
        }
        let packet_bytes = keys.count("packet_size", 1..=u32::MAX / 8)?.unwrap_or(512);
        let servers = layout.graph.leaves * layout.servers_per_leaf;
        let synthetic = yaml
            .map(|yaml| workload::read(&yaml.workload, &yaml.job, servers, &mut keys.notes))
            .transpose()?;
        let routing = routing(&mut keys)?;
        let queue_pairs = keys.count("qps", 1..=128)?;
        if queue_pairs.is_some() && routing != Routing::Ecmp {
            keys.note(
                "qps",
                "`qps` has no effect, because `routing` is not `ecmp`",
            );
        }
        Ok(Self {
            synthetic: synthetic.unwrap_or_default(),
            wires: wires(&keys, &layout.graph, packet_bytes)?,
            nics: nics::read(&mut keys, &layout, packet_bytes)?,
            routing,
            queue_pairs: queue_pairs.unwrap_or(1),
            efficiency: keys.number("efficiency", 0.01..=1.0)?,
            asked_terminals: keys.count("terminals", 1..=u32::MAX)?,
            faults: faults(&keys, &layout.graph)?,
            end_ns: keys.number("end_time", 1.0..=MAX_NS)?.unwrap_or(100_000.0),
            dump: dump(&keys)?,
            graph: Arc::new(layout.graph),
            nodes: nodes.map(Arc::new),
            notes: keys.notes,
        })
    }

    /// The number of terminals.
    pub fn terminals(&self) -> u32 {
        self.graph.terminals()
    }

    /// The number of switches on each level of one rail, leaves first.
    pub fn switches(&self) -> Vec<u32> {
        self.graph.levels()
    }

    /// The pattern for `traffic` that names none: that of the config's own workload, if it has one.
    pub fn pattern(&self, traffic: &Traffic, method: Method) -> Pattern {
        match (self.synthetic.pattern, &self.nodes) {
            (Some(pattern), _) => pattern,
            _ if traffic.has_stream_options() => Pattern::Uniform,
            _ if method.rank_failures => Pattern::Alltoall,
            (None, Some(_)) => Pattern::Allreduce,
            (None, None) => Pattern::Uniform,
        }
    }

    /// Remarks on settings that were ignored or filled in.
    pub fn notes(&self) -> &[Error] {
        &self.notes
    }

    /// Where `dump_topo` asks for the topology as DOT.
    pub fn dump_path(&self) -> Option<&Path> {
        self.dump.as_deref()
    }
}

fn wires(keys: &Keys, graph: &Graph, packet_bytes: u32) -> Result<Wires, Error> {
    let chunk_bytes = keys
        .count("chunk_size", 1..=MAX_CHUNK_BYTES)?
        .unwrap_or(512);
    let window = |key: &str| {
        let bytes = keys.count(key, 0..=u32::MAX)?.unwrap_or(8 * packet_bytes);
        if bytes >= chunk_bytes {
            return Ok(bytes);
        }
        let message = format!(
            "`{key}` is {bytes} bytes, less than the `chunk_size` of {chunk_bytes}, so nothing could be sent"
        );
        let blamed = if keys.has(key) { key } else { "chunk_size" };
        Err(keys
            .error(blamed, message)
            .hint(format!("set `{key}` to {chunk_bytes} or more")))
    };
    Ok(Wires {
        bandwidth: graph.ports.iter().map(|port| port.rate).fold(0.0, f64::max),
        link_delay_ns: keys.number("link_delay", 0.0..=1e9)?.unwrap_or(0.0),
        router_delay_ns: keys.number("router_delay", 0.0..=1e9)?.unwrap_or(50.0),
        chunk_bytes,
        switch_window: window("vc_size")?,
        terminal_window: window("cn_vc_size")?,
    })
}

fn bandwidth(keys: &Keys, key: &str) -> Result<f64, Error> {
    Ok(keys.number(key, 0.001..=100_000.0)?.unwrap_or(5.0))
}

fn folder(keys: &Keys) -> Result<Option<PathBuf>, Error> {
    Ok(keys
        .text("routing_folder")?
        .filter(|path| !path.is_empty())
        .map(PathBuf::from))
}

fn routing(keys: &mut Keys) -> Result<Routing, Error> {
    let tables = folder(keys)?.map(|path| Routing::Tables {
        path,
        span: keys.span("routing_folder"),
    });
    let options = [
        ("adaptive", &Routing::Adaptive),
        ("static", tables.as_ref().unwrap_or(&Routing::DModK)),
        ("dmodk", &Routing::DModK),
        ("ftree", &Routing::DModK),
        ("updown", &Routing::UpDown),
        ("updn", &Routing::UpDown),
        ("ecmp", &Routing::Ecmp),
    ];
    let routing = keys.choice("routing", &options)?;
    let routing = routing.unwrap_or(&Routing::Adaptive).clone();
    if tables.is_some_and(|tables| tables != routing) && dump(keys)?.is_none() {
        keys.note(
            "routing_folder",
            "the tables of `routing_folder` are not used, because `routing` is not `static`",
        );
    }
    Ok(routing)
}

fn dump(keys: &Keys) -> Result<Option<PathBuf>, Error> {
    if keys.choice(
        "dump_topo",
        &[("0", false), ("1", true), ("false", false), ("true", true)],
    )? != Some(true)
    {
        return Ok(None);
    }
    let name = keys
        .text("dot_file")?
        .filter(|name| !name.is_empty())
        .unwrap_or("fattree");
    Ok(Some(
        folder(keys)?
            .unwrap_or_default()
            .join(format!("{name}.dot")),
    ))
}

fn faults(keys: &Keys, graph: &Graph) -> Result<Faults, Error> {
    let mut faults = Faults::default();
    for part in keys.list("failed")? {
        faults
            .fail(graph, &part)
            .map_err(|error| error.at(keys.span("failed")))?;
    }
    for part in keys.list("slowed")? {
        faults
            .slow(graph, &part)
            .map_err(|error| error.at(keys.span("slowed")))?;
    }
    Ok(faults)
}
