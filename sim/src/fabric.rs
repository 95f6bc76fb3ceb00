//! A config with its routes worked out.

use std::path::Path;

use crate::config::{Config, Routing};
use crate::error::Error;
use crate::routing::{Reach, Router, Tables};

/// A fabric that is ready to carry traffic.
#[derive(Debug)]
pub struct Fabric {
    pub(crate) config: Config,
    pub(crate) router: Router,
    /// Present when a link has failed.
    pub(crate) reach: Option<Reach>,
}

impl Fabric {
    /// Routes the fabric. A relative path of tables is tried in each of `folders` in turn.
    pub fn new(config: Config, folders: &[&Path]) -> Result<Self, Error> {
        let router = match &config.routing {
            Routing::Adaptive => Router::Adaptive,
            Routing::DModK => Router::DModK,
            Routing::UpDown => Router::UpDown,
            Routing::Tables { path, span } => {
                let found = folders
                    .iter()
                    .map(|folder| folder.join(path))
                    .find(|path| path.exists());
                let tables = Tables::load(found.as_ref().unwrap_or(path), &config);
                Router::Tables(tables.map_err(|error| error.at(span.clone()))?)
            }
        };
        let reach = config.faults.any_failed().then(|| Reach::new(&config));
        Ok(Self {
            config,
            router,
            reach,
        })
    }

    /// Whether a rail has a route from one terminal to another.
    pub(crate) fn connects(&self, rail: u32, from: u32, to: u32) -> bool {
        let Some(reach) = &self.reach else {
            return true;
        };
        let [(leaf, port), (far_leaf, far_port)] =
            [from, to].map(|terminal| self.config.shape.home(terminal));
        // Loaded tables were checked to lead everywhere, perhaps by longer paths than the shortest.
        reach.works(rail, leaf, port)
            && reach.works(rail, far_leaf, far_port)
            && (matches!(self.router, Router::Tables(_)) || reach.leads_to(rail, leaf, far_leaf))
    }

    /// Whether its routes could make links wait for each other in a circle.
    pub(crate) fn can_deadlock(&self) -> bool {
        matches!(&self.router, Router::Tables(tables) if tables.can_deadlock(&self.config.shape))
    }

    pub(crate) fn servers(&self) -> u32 {
        self.config.shape.leaves * self.config.nics.servers_per_leaf
    }

    pub(crate) fn nics_per_terminal(&self) -> u32 {
        self.config.nics.per_leaf / self.config.shape.terminals_per_leaf
    }

    /// The terminal of a NIC, and the rail of its first port.
    pub(crate) fn place_of(&self, nic: u32) -> (u32, u32) {
        if self.config.nics.ports == self.config.shape.rails {
            return (nic, 0);
        }
        (
            nic / self.nics_per_terminal(),
            nic % self.nics_per_terminal(),
        )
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
        f64::from(self.config.shape.terminals() * self.config.shape.rails)
            * self.config.wires.bandwidth
    }
}
