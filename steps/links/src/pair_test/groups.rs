//! Sorts nodes into groups that can be compared, each in the order of its cables.

use std::collections::{HashMap, HashSet};

use flow_checks::majority;
use flow_cluster::Node;
use flow_engine::text::some_of;
use flow_engine::{Invalid, Problem};
use flow_rdma::{Inventory, Rail};
use indexmap::IndexMap;

use super::coverage::Untested;
use super::{Member, Nic};
use crate::locator::Pattern;
use crate::switches::Switches;

/// Who is to meet whom, as a workflow asks for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrangement<'a> {
    pub(crate) pattern: Pattern,
    pub(crate) server: Option<&'a str>,
    pub(crate) clients: &'a [String],
}

/// The nodes that a step is asked to test, and those of their parts that it cannot.
#[derive(Debug)]
pub(crate) struct Participants<'a> {
    pub(crate) nodes: Vec<&'a Node>,
    pub(super) untested: Vec<Untested>,
    /// Whether it holds only a star's server and named clients.
    pub(super) is_narrowed: bool,
    server: Option<&'a str>,
}

impl Arrangement<'_> {
    /// Naming a server or clients asks for a star.
    pub(crate) fn pattern(&self) -> Pattern {
        if self.server.is_some() || !self.clients.is_empty() {
            Pattern::Star
        } else {
            self.pattern
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        // A ring is the default, and so was not asked for.
        if self.pattern != Pattern::Ring && self.pattern != self.pattern() {
            let message = format!(
                "a server or clients ask for a star, not for tests {}",
                self.pattern
            );
            return Err(Invalid::new("pattern", message));
        }
        match self
            .server
            .filter(|server| self.clients.iter().any(|client| client == server))
        {
            Some(server) => Err(Invalid::new(
                "clients",
                format!("`{server}` is the server, and cannot be a client too"),
            )),
            None => Ok(()),
        }
    }
}

impl<'a> Participants<'a> {
    pub(crate) fn of(nodes: &'a [Node], exclude: &[String]) -> Self {
        let excluded: HashSet<&String> = exclude.iter().collect();
        let mut seen = HashSet::new();
        let mut nodes: Vec<&Node> = nodes
            .iter()
            .filter(|node| !excluded.contains(&node.name) && seen.insert(&node.name))
            .collect();
        nodes.sort_by_cached_key(|node| natural(&node.name));
        Self {
            nodes,
            untested: Vec::new(),
            is_narrowed: false,
            server: None,
        }
    }

    /// Narrows the roll to a star's server and clients, if they are named.
    pub(crate) fn arranged(mut self, arrangement: &Arrangement<'a>) -> Result<Self, Problem> {
        let names = || self.nodes.iter().map(|node| node.name.as_str());
        let mut named = arrangement
            .server
            .into_iter()
            .chain(arrangement.clients.iter().map(String::as_str));
        if let Some(name) = named.find(|name| !names().any(|known| known == *name)) {
            let fix = format!(
                "name nodes that are chosen, can take work and have passed the earlier checks: {}",
                some_of(names(), 8)
            );
            return Err(Problem::error(
                "unknown_node",
                format!("`{name}` is not among the nodes to test"),
            )
            .with_fix(fix));
        }
        let is_client = |name: &str| arrangement.clients.iter().any(|client| client == name);
        let server = arrangement
            .server
            .or_else(|| names().find(|name| !is_client(name)));
        self.server = server.filter(|_| arrangement.pattern() == Pattern::Star);
        if !arrangement.clients.is_empty() {
            self.nodes
                .retain(|node| Some(node.name.as_str()) == server || is_client(&node.name));
            self.is_narrowed = true;
        }
        Ok(self)
    }

    /// Groups for a test of whole nodes, by `key`.
    pub(crate) fn by_node<K: std::hash::Hash + Eq>(
        &mut self,
        switches: &Switches,
        key: impl Fn(&'a Node) -> K,
    ) -> Vec<Vec<Member<'a>>> {
        let mut groups: IndexMap<K, Vec<Member>> = IndexMap::new();
        for node in &self.nodes {
            let nics = vec![Some(Nic {
                rail: None,
                leaf: switches.leaf(&node.name, None),
            })];
            groups
                .entry(key(node))
                .or_default()
                .push(Member { node, nics });
        }
        self.finish(groups.into_values().collect())
    }

    /// Groups for a test of NICs, by type of node, of fabric and of rails. Each node has its own names for
    /// its NICs. `obstacle` gives the reason why a live NIC cannot take part.
    pub(crate) fn by_nic(
        &mut self,
        inventory: &'a [Inventory],
        switches: &Switches,
        obstacle: impl Fn(&Rail) -> Option<&'static str>,
    ) -> Vec<Vec<Member<'a>>> {
        let inventory: HashMap<&str, &Inventory> = inventory
            .iter()
            .map(|one| (one.node.as_str(), one))
            .collect();
        let mut groups: IndexMap<_, Vec<(&Node, &[Rail])>> = IndexMap::new();
        for node in &self.nodes {
            let Some(own) = inventory.get(node.name.as_str()) else {
                self.untested.push(Untested::node(node, "no_inventory"));
                continue;
            };
            let rails = own.rails.as_slice();
            let build = (own.expected_rails, own.expected_gbps.map(f64::to_bits));
            match majority(rails.iter().map(|rail| rail.link_layer as u8)) {
                Some(fabric) => groups
                    .entry((&node.hardware, &node.accelerator, fabric, build))
                    .or_default()
                    .push((node, rails)),
                None => self.untested.push(Untested::node(node, "no_rdma_nic")),
            }
        }
        let mut sorted = Vec::new();
        for ((.., (expected_rails, _)), group) in groups {
            let rails = group.iter().flat_map(|(_, rails)| *rails);
            let width = rails.map(|rail| rail.rail + 1).max();
            let width = width.max(expected_rails).unwrap_or(0);
            sorted.push(
                group
                    .into_iter()
                    .map(|(node, rails)| self.member(node, rails, width, switches, &obstacle))
                    .collect(),
            );
        }
        self.finish(sorted)
    }

    fn member(
        &mut self,
        node: &'a Node,
        rails: &'a [Rail],
        width: usize,
        switches: &Switches,
        obstacle: impl Fn(&Rail) -> Option<&'static str>,
    ) -> Member<'a> {
        let mut nics = vec![None; width];
        for rail in rails {
            let reason = match nics.get(rail.rail) {
                _ if rail.dead => Some(Untested::DOWN),
                Some(None) => obstacle(rail),
                _ => Some(Untested::NO_PARTNER),
            };
            match reason {
                Some(reason) => self
                    .untested
                    .push(Untested::nic(node, &rail.device, reason)),
                None => {
                    nics[rail.rail] = Some(Nic {
                        rail: Some(rail),
                        leaf: switches.leaf(&node.name, Some(&rail.device)),
                    });
                }
            }
        }
        for gap in (0..width).filter(|slot| rails.iter().all(|rail| rail.rail != *slot)) {
            self.untested.push(Untested::nic(
                node,
                &format!("rail {gap}"),
                Untested::MISSING,
            ));
        }
        Member { node, nics }
    }

    /// Orders each group, and sets aside the nodes that have nobody to meet.
    fn finish(&mut self, mut groups: Vec<Vec<Member<'a>>>) -> Vec<Vec<Member<'a>>> {
        for lone in groups.extract_if(.., |group| group.len() < 2).flatten() {
            self.untested
                .push(Untested::node(lone.node, Untested::NO_PARTNER));
            let devices = (0..lone.nics.len()).filter_map(|rail| lone.device(rail));
            self.untested.extend(
                devices.map(|device| Untested::nic(lone.node, device, Untested::NO_PARTNER)),
            );
        }
        groups
            .into_iter()
            .map(|group| self.in_cable_order(group))
            .collect()
    }

    /// Nodes that share a leaf come together, so that a ring crosses few uplinks.
    fn in_cable_order(&self, group: Vec<Member<'a>>) -> Vec<Member<'a>> {
        let mut first_on_leaf = HashMap::new();
        let mut placed = Vec::new();
        for (position, member) in group.into_iter().enumerate() {
            let leaves = member.nics.iter().filter_map(|nic| (*nic)?.leaf);
            let first = leaves
                .map(|leaf| *first_on_leaf.entry(leaf).or_insert(position))
                .min();
            let is_client = self.server != Some(member.node.name.as_str());
            placed.push(((is_client, first.unwrap_or(position)), member));
        }
        placed.sort_by_key(|(place, _)| *place);
        placed.into_iter().map(|(_, member)| member).collect()
    }
}

/// Sorts `gpu-2` before `gpu-10`.
fn natural(name: &str) -> Vec<(usize, &[u8])> {
    let runs = name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| {
        (
            if run[0].is_ascii_digit() {
                run.len()
            } else {
                usize::MAX
            },
            run,
        )
    })
    .collect()
}
