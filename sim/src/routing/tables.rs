//! Forwarding tables from outside, and the proof that they deliver.

use std::path::Path;

use super::files;
use crate::config::Config;
use crate::error::Error;
use crate::graph::{Graph, Peer};

const MISSING: u16 = u16::MAX;

/// An InfiniBand subnet has no more unicast addresses than this.
const MAX_TERMINALS: u32 = 49_151;

/// Each switch's port for each terminal. All rails share them.
#[derive(Debug)]
pub(crate) struct Tables {
    terminals: usize,
    ports: Vec<u16>,
}

impl Tables {
    pub(crate) fn load(path: &Path, config: &Config) -> Result<Self, Error> {
        let graph = &*config.graph;
        if graph.terminals() > MAX_TERMINALS {
            let error = Error::new(format!(
                "tables from files serve at most {MAX_TERMINALS} terminals"
            ));
            return Err(error.hint("set `routing` to `dmodk` or `updown`"));
        }
        let terminals = graph.terminals() as usize;
        let mut tables = Self {
            terminals,
            ports: vec![MISSING; graph.switches.len() * terminals],
        };
        files::read(path, graph, &mut tables)?;
        tables.check(config).map_err(|error| Error {
            message: format!("{}: {error}", path.display()),
            ..error
        })?;
        Ok(tables)
    }

    /// Where a terminal has several addresses, its first one counts.
    pub(super) fn enter(&mut self, id: u32, terminal: u32, port: u32) {
        let entry = &mut self.ports[id as usize * self.terminals + terminal as usize];
        if *entry == MISSING {
            *entry = port as u16;
        }
    }

    #[inline]
    pub(crate) fn port(&self, id: u32, terminal: u32) -> u32 {
        self.ports[id as usize * self.terminals + terminal as usize].into()
    }

    /// Whether some route goes down and then up again. Without that, no links can wait for each
    /// other in a circle.
    pub(crate) fn can_deadlock(&self, graph: &Graph) -> bool {
        let turns_up = |id, terminal| {
            let next = |id| {
                let port = self.port(id, terminal);
                match (port != u32::from(MISSING)).then(|| graph.peer(id, port))? {
                    Peer::Switch { id, .. } => Some(id),
                    Peer::Terminal(_) => None,
                }
            };
            // Switches are numbered level by level, from the leaves up.
            let below = next(id).filter(|&below| below < id);
            below.is_some_and(|below| next(below).is_some_and(|after| after > below))
        };
        (1..graph.ids().end).any(|id| (0..graph.terminals()).any(|terminal| turns_up(id, terminal)))
    }

    /// Follows every entry, and every leaf's route whether it has an entry or not. OpenSM leaves
    /// out entries that no terminal's traffic would use, and with failures it must.
    fn check(&self, config: &Config) -> Result<(), Error> {
        let (graph, faults) = (&*config.graph, &config.faults);
        for rail in 0..if faults.any_failed() { graph.rails } else { 1 } {
            let has_senders = |leaf| {
                (0..graph.switch(leaf).terminals)
                    .any(|port| faults.works(rail, graph.index(leaf, port)))
            };
            let senders: Vec<_> = graph
                .ids()
                .map(|id| id < graph.leaves && has_senders(id))
                .collect();
            let mut delivers = vec![false; senders.len()];
            for terminal in 0..graph.terminals() {
                if !faults.works(rail, graph.home_index(terminal)) {
                    continue;
                }
                delivers.fill(false);
                for id in graph.ids() {
                    let listed =
                        !faults.any_failed() && self.port(id, terminal) != u32::from(MISSING);
                    if !delivers[id as usize] && (senders[id as usize] || listed) {
                        for passed in self.follow(config, rail, id, terminal, &delivers)? {
                            delivers[passed as usize] = true;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// The switches passed on the way to a terminal, or to a switch that is known to deliver.
    fn follow(
        &self,
        config: &Config,
        rail: u32,
        start: u32,
        terminal: u32,
        delivers: &[bool],
    ) -> Result<Vec<u32>, Error> {
        let graph = &*config.graph;
        let unreachable = |why: String| {
            Error::new(format!(
                "{} is unreachable from {}: {why}",
                graph.terminal_name(terminal),
                graph.name(start)
            ))
        };
        let mut path = vec![start];
        loop {
            let id = path[path.len() - 1];
            let port = self.port(id, terminal);
            if port == u32::from(MISSING) {
                return Err(unreachable(format!(
                    "{} ({:#018x}) has no entry for it",
                    graph.name(id),
                    graph.guid(id)
                )));
            }
            if !config.faults.works(rail, graph.index(id, port)) {
                let error = unreachable(format!(
                    "the route uses the failed link {}:{}",
                    graph.name(id),
                    graph.port_number(id, port)
                ));
                return Err(error.hint(
                    "export the fabric with its failures by `flow sim --ibsim`, and route that",
                ));
            }
            match graph.peer(id, port) {
                Peer::Terminal(reached) if reached == terminal => return Ok(path),
                Peer::Terminal(other) => {
                    return Err(unreachable(format!(
                        "{} sends it to {}",
                        graph.name(id),
                        graph.terminal_name(other)
                    )));
                }
                Peer::Switch { id: next, .. } if delivers[next as usize] => return Ok(path),
                Peer::Switch { id: next, .. } if path.contains(&next) => {
                    let names: Vec<_> = path
                        .iter()
                        .chain([&next])
                        .map(|&id| graph.name(id))
                        .collect();
                    return Err(Error::new(format!(
                        "the route to {} is a loop: {}",
                        graph.terminal_name(terminal),
                        names.join(" -> ")
                    )));
                }
                Peer::Switch { id: next, .. } => path.push(next),
            }
        }
    }
}
