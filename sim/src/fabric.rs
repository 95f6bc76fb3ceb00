//! A config with its routes worked out.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use crate::config::{Config, Routing};
use crate::error::Error;
use crate::faults::SLOWEST;
use crate::graph::Graph;
use crate::routing::{Paths, Router, Tables};

/// Finding shortest paths takes a byte for each pair of a switch and a leaf.
const MOST_PATH_BYTES: usize = 1 << 30;

/// A fabric that is ready to carry traffic.
#[derive(Debug)]
pub struct Fabric {
    pub(crate) config: Config,
    pub(crate) router: Router,
    /// Present when a link has failed: for each rail, the switches that can still reach each other.
    islands: Option<Vec<Vec<u32>>>,
    /// By rail. They are worked out on first use, since many runs need none.
    paths: Vec<OnceLock<Paths>>,
}

impl Fabric {
    /// Routes the fabric. A relative path of tables is tried in each of `folders` in turn.
    pub fn new(config: Config, folders: &[&Path]) -> Result<Self, Error> {
        let router = match &config.routing {
            Routing::Adaptive => Router::Adaptive,
            Routing::DModK => Router::DModK,
            Routing::UpDown => Router::UpDown,
            Routing::Ecmp => Router::Ecmp,
            Routing::Tables { path, span } => {
                let found = folders
                    .iter()
                    .map(|folder| folder.join(path))
                    .find(|path| path.exists());
                let tables = Tables::load(found.as_ref().unwrap_or(path), &config);
                Router::Tables(Arc::new(tables.map_err(|error| error.at(span.clone()))?))
            }
        };
        Ok(Self::routed(config, router))
    }

    fn routed(config: Config, router: Router) -> Self {
        let (graph, faults) = (&config.graph, &config.faults);
        let islands = faults.any_failed().then(|| {
            let of_rail = |rail| {
                let rates = faults.rates(graph, rail);
                graph.islands(|port| rates[port] > 0.0)
            };
            (0..graph.rails).map(of_rail).collect()
        });
        let distinct_rails = if islands.is_some() { graph.rails } else { 1 };
        Self {
            paths: (0..distinct_rails).map(|_| OnceLock::new()).collect(),
            config,
            router,
            islands,
        }
    }

    /// The same fabric after a `part` is left with this `share` of its bandwidth. A share of 0
    /// fails it. Parts are named as for the setting `failed`.
    pub fn impaired(&self, part: &str, share: f64) -> Result<Self, Error> {
        let share = if share < SLOWEST { 0.0 } else { share.min(1.0) };
        let mut config = self.config.clone();
        config.faults.apply(&config.graph, part, share)?;
        Ok(self.rerouted(config))
    }

    /// The fabric of a changed `config`. A subnet manager would work out new tables for it, and
    /// d-mod-k stands in for those.
    pub(crate) fn rerouted(&self, config: Config) -> Self {
        let router = match &self.router {
            Router::Tables(_) => Router::DModK,
            router => router.clone(),
        };
        Self::routed(config, router)
    }

    #[inline]
    pub(crate) fn graph(&self) -> &Graph {
        &self.config.graph
    }

    #[inline]
    pub(crate) fn has_failures(&self) -> bool {
        self.islands.is_some()
    }

    /// Whether packets can be routed by arithmetic alone, as in a healthy tree of CODES.
    pub(crate) fn is_regular(&self) -> bool {
        let by_arithmetic = !matches!(self.router, Router::Ecmp | Router::Tables(_));
        by_arithmetic && self.graph().shape.is_some() && !self.has_failures()
    }

    /// Refuses a fabric that is too large to find its paths in.
    pub(crate) fn check_path_memory(&self) -> Result<(), Error> {
        let (switches, leaves) = (self.graph().switches.len(), self.graph().leaves as usize);
        if switches * leaves > MOST_PATH_BYTES {
            return Err(Error::new(format!(
                "a fabric of {switches} switches, {leaves} of them leaves, is too large for failures, ECMP or fluid mode"
            )));
        }
        Ok(())
    }

    pub(crate) fn paths(&self, rail: u32) -> &Paths {
        self.paths[rail as usize % self.paths.len()].get_or_init(|| {
            Paths::of_graph(self.graph(), &self.config.faults.rates(self.graph(), rail))
        })
    }

    /// What the link at a port can still carry, in GB/s. `port` is an index into the graph's ports.
    pub(crate) fn rate(&self, rail: u32, port: usize) -> f64 {
        self.graph().ports[port].rate * self.config.faults.factor(rail, port)
    }

    /// A number that is the same for terminals that can reach each other on a rail. `None` if the
    /// terminal's own link has failed.
    pub(crate) fn island(&self, rail: u32, terminal: u32) -> Option<u32> {
        let Some(islands) = &self.islands else {
            return Some(0);
        };
        let graph = self.graph();
        let works = self.config.faults.works(rail, graph.home_index(terminal));
        works.then(|| islands[rail as usize][graph.home(terminal).0 as usize])
    }

    /// Whether a rail has a route from one terminal to another.
    pub(crate) fn connects(&self, rail: u32, from: u32, to: u32) -> bool {
        let own = self.island(rail, from);
        own.is_some() && own == self.island(rail, to)
    }

    /// The first rail from `rail` on that has a route from one terminal to another.
    pub(crate) fn rail_between(&self, rail: u32, from: u32, to: u32) -> Option<u32> {
        let mut rails = (rail..self.graph().rails).chain(0..rail);
        rails.find(|&rail| self.connects(rail, from, to))
    }

    /// Whether its routes could make links wait for each other in a circle.
    pub(crate) fn can_deadlock(&self) -> bool {
        matches!(&self.router, Router::Tables(tables) if tables.can_deadlock(self.graph()))
    }

    pub(crate) fn servers(&self) -> u32 {
        self.first_server(self.graph().terminals())
    }

    /// The first server of the leaf that starts with this terminal.
    pub(crate) fn first_server(&self, terminal: u32) -> u32 {
        let nics = &self.config.nics;
        terminal * self.nics_per_terminal() / nics.per_leaf * nics.servers_per_leaf
    }

    #[inline]
    pub(crate) fn nics_per_terminal(&self) -> u32 {
        self.config.nics.per_terminal
    }

    /// The terminal of a NIC, and the rail of its first port.
    #[inline]
    pub(crate) fn place_of(&self, nic: u32) -> (u32, u32) {
        match self.nics_per_terminal() {
            1 => (nic, 0),
            nics => (nic / nics, nic % nics),
        }
    }

    /// Whether some port of a NIC has a route to a terminal.
    pub(crate) fn nic_reaches(&self, nic: u32, to: u32) -> bool {
        let (from, first_rail) = self.place_of(nic);
        (0..self.config.nics.ports).any(|port| self.connects(first_rail + port, from, to))
    }

    #[inline]
    pub(crate) fn nic_of(&self, server: u32) -> u32 {
        let nics = &self.config.nics;
        if nics.servers_per_leaf == nics.per_leaf {
            return server;
        }
        server / nics.servers_per_leaf * nics.per_leaf
            + server % nics.servers_per_leaf % nics.per_leaf
    }

    /// What all terminals can send together when nothing is impaired, in GB/s.
    pub(crate) fn capacity(&self) -> f64 {
        let graph = self.graph();
        let rates = (0..graph.terminals()).map(|id| graph.ports[graph.home_index(id)].rate);
        rates.sum::<f64>() * f64::from(graph.rails)
    }
}
