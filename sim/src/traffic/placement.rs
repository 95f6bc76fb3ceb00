//! Which node or terminal each rank of a collective is on.

use std::path::Path;

use rustc_hash::FxHashMap;

use super::sheet::{lines, whole};
use super::{Traffic, within};
use crate::error::Error;
use crate::fabric::Fabric;
use crate::text::read_text;

const LARGEST_MIB: u64 = 32;

/// Any other placement is the name of a file.
pub(super) const RULES: [&str; 3] = ["linear", "spread", "random"];

/// A GPU node, or in a fabric without those a terminal, and how many ranks are on it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seat {
    pub(crate) at: u32,
    pub(crate) gpus: u32,
}

/// The seats of each job. Jobs whose `ranks` are not given share equally what the others leave.
pub(super) fn place(
    traffic: &Traffic,
    ranks: &[Option<u32>],
    fabric: &Fabric,
) -> Result<Vec<Vec<Seat>>, Error> {
    let config = &fabric.config;
    let per_seat = config.nodes.as_ref().map_or(1, |nodes| nodes.kind.gpus);
    let order = order(traffic, fabric)?;
    let available = order.len() as u32;
    if available * per_seat < 2 {
        return Err(Error::new("a collective needs at least two terminals"));
    }
    let mut claimed = 0;
    for &ranks in ranks.iter().flatten() {
        claimed += within("ranks", ranks, 2, available * per_seat)?.div_ceil(per_seat);
    }
    // A tree may have more terminals than were asked for, and those stay idle.
    let is_listed = traffic
        .placement
        .as_deref()
        .is_some_and(|p| !RULES.contains(&p));
    let asked = config.asked_terminals.filter(|_| !is_listed);
    let wanted = asked.map_or(available, |asked| asked.clamp(2, available));
    let unclaimed = ranks.iter().filter(|ranks| ranks.is_none()).count() as u32;
    let share = wanted.saturating_sub(claimed) / unclaimed.max(1) * per_seat;
    if claimed > available || (unclaimed > 0 && share < 2) {
        return Err(Error::new(format!(
            "these jobs need more than the {} ranks that there is room for",
            available * per_seat
        )));
    }
    let mut order = order.into_iter();
    let seats = |ranks: &Option<u32>| {
        let ranks = ranks.unwrap_or(share);
        let firsts = (0..ranks).step_by(per_seat as usize);
        let seats = firsts.zip(&mut order).map(|(first, at)| Seat {
            at,
            gpus: (ranks - first).min(per_seat),
        });
        seats.collect()
    };
    Ok(ranks.iter().map(seats).collect())
}

/// The nodes or terminals in the order in which they take ranks.
fn order(traffic: &Traffic, fabric: &Fabric) -> Result<Vec<u32>, Error> {
    let (graph, nodes) = (fabric.graph(), fabric.config.nodes.as_deref());
    let count = nodes.map_or(graph.terminals(), |nodes| nodes.each.len() as u32);
    let mut order: Vec<_> = (0..count).collect();
    if let Some(names) = &traffic.hosts {
        let mut seats = NamedSeats::new(fabric, count);
        for name in names {
            seats.add(name).map_err(Error::new)?;
        }
        return Ok(seats.order);
    }
    match traffic.placement.as_deref().unwrap_or("linear") {
        "linear" => {}
        "random" => fastrand::Rng::with_seed(traffic.seed).shuffle(&mut order),
        "spread" => {
            let mut taken = vec![0_u32; graph.leaves as usize];
            let place_on_leaf = |seat: u32| {
                let nic = |nodes: &crate::cluster::Nodes| {
                    *nodes.each[seat as usize]
                        .rails
                        .iter()
                        .flatten()
                        .next()
                        .unwrap_or(&0)
                };
                let taken = &mut taken[graph.home(nodes.map_or(seat, nic)).0 as usize];
                *taken += 1;
                *taken
            };
            let places: Vec<_> = (0..count).map(place_on_leaf).collect();
            order.sort_by_key(|&seat| places[seat as usize]);
        }
        file => return read(Path::new(file), NamedSeats::new(fabric, count)),
    }
    Ok(order)
}

/// Collects seats by their names or numbers.
struct NamedSeats<'a> {
    fabric: &'a Fabric,
    nodes: FxHashMap<&'a str, u32>,
    taken: Vec<bool>,
    order: Vec<u32>,
}

impl<'a> NamedSeats<'a> {
    fn new(fabric: &'a Fabric, count: u32) -> Self {
        let nodes = fabric.config.nodes.iter().flat_map(|nodes| &nodes.each);
        Self {
            fabric,
            nodes: nodes.map(|node| node.name.as_str()).zip(0..).collect(),
            taken: vec![false; count as usize],
            order: Vec::new(),
        }
    }

    fn add(&mut self, name: &str) -> Result<(), String> {
        let graph = self.fabric.graph();
        let (kind, mut seats) = if self.nodes.is_empty() {
            ("terminal", graph.terminals_named(name))
        } else {
            // `ibnetdiscover` prints a node's name without its domain.
            let short = name.split('.').next().unwrap_or(name);
            let node = self.nodes.get(name).or(self.nodes.get(short));
            ("node", Vec::from_iter(node.copied()))
        };
        if seats.is_empty() {
            let number = name.strip_prefix("H_").filter(|_| self.nodes.is_empty());
            let number = whole(
                kind,
                number.unwrap_or(name),
                None,
                self.taken.len() as u64 - 1,
            );
            let has_names = graph.has_own_names() || !self.nodes.is_empty();
            seats.push(match number {
                Err(_) if has_names => return Err(format!("the fabric has no {kind} `{name}`")),
                number => number? as u32,
            });
        }
        for seat in seats {
            if std::mem::replace(&mut self.taken[seat as usize], true) {
                let name = name.strip_prefix("H_").unwrap_or(name);
                return Err(format!("{kind} {name} already has a rank"));
            }
            self.order.push(seat);
        }
        Ok(())
    }
}

fn read(file: &Path, mut seats: NamedSeats) -> Result<Vec<u32>, Error> {
    let text = read_text(file, LARGEST_MIB).map_err(|error| {
        let rules = RULES.join(", ");
        error.hint(format!(
            "a placement is {rules}, or a text file of up to {LARGEST_MIB} MiB"
        ))
    })?;
    for row in lines(&text) {
        for cell in row.cells() {
            let located = |message| Error::on_line(file, row.number, message);
            seats.add(cell).map_err(located)?;
        }
    }
    Ok(seats.order)
}
