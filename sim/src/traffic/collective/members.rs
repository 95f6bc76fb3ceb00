//! Groups a job's ranks into NVLink domains, and finds the NIC that each uses on each rail.

use rustc_hash::FxHashMap;

use crate::cluster::Nodes;
use crate::fabric::Fabric;
use crate::traffic::placement::Seat;

/// What the fabric sees of some ranks: an NVLink domain, or without GPU nodes a single terminal.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub(crate) gpus: u32,
    /// The terminal that it uses for each rail. If it has fewer than others, they are taken in turn.
    pub(crate) terminals: Vec<u32>,
    /// The ns between a piece's arrival and the sending of the piece that waited for it.
    pub(crate) hold_ns: f64,
}

/// An NVLink domain: the name of its first node, its GPUs, and the NIC on each of its rails.
#[derive(Default)]
struct Domain<'a> {
    name: &'a str,
    gpus: u32,
    rails: Vec<Option<u32>>,
}

impl Domain<'_> {
    /// Its NICs that are in one part of the fabric.
    fn nics_on(&self, island: Option<u32>, fabric: &Fabric) -> impl Iterator<Item = u32> + Clone {
        let nics = self.rails.iter().flatten().copied();
        nics.filter(move |&nic| island.is_some() && fabric.island(0, nic) == island)
    }
}

/// Adds to `remarks` how the job works round dead and missing NICs.
pub(super) fn members(seats: &[Seat], fabric: &Fabric, remarks: &mut Vec<String>) -> Vec<Member> {
    let member = |gpus, terminals| Member {
        gpus,
        terminals,
        hold_ns: 0.0,
    };
    let Some(nodes) = &fabric.config.nodes else {
        return seats.iter().map(|seat| member(1, vec![seat.at])).collect();
    };
    let domains = domains(seats, nodes);
    let rails = domains.iter().map(|own| own.rails.len()).max().unwrap_or(0);
    let islands = (0..rails).map(|rail| (rail, main_island(&domains, rail, fabric)));
    // A rail is used if every domain can reach it, by its own NIC or by another.
    let (mut used, unused): (Vec<_>, Vec<_>) = islands.partition(|&(_, island)| {
        let reaches = |own: &Domain| own.nics_on(island, fabric).next().is_some();
        domains.iter().all(reaches)
    });
    if used.is_empty() {
        used = unused;
    } else if !unused.is_empty() {
        remarks.push(format!(
            "{} of the {rails} rails cannot join all nodes, so the job uses only the others",
            unused.len()
        ));
    }
    let (mut short, mut cut_off, mut small) = (Vec::new(), Vec::new(), Vec::new());
    let mut members = Vec::new();
    for domain in &domains {
        let (mut terminals, mut moved) = (Vec::new(), 0);
        for &(rail, island) in used.iter().filter(|own| own.0 < domain.rails.len()) {
            let working = domain.nics_on(island, fabric);
            let own = domain.rails[rail].filter(|&nic| working.clone().any(|own| own == nic));
            // The traffic of a dead NIC crosses NVLink to another, and the next dead one's to the next.
            terminals.extend(own.or_else(|| working.cycle().nth(moved)));
            moved += usize::from(own.is_none());
        }
        if terminals.is_empty() {
            // It takes any NIC that is left. If that is dead too, its messages count as unroutable.
            let reachable = used.iter().flat_map(|own| domain.nics_on(own.1, fabric));
            terminals.extend(reachable.take(1));
        }
        if terminals.is_empty() {
            terminals.extend(domain.rails.iter().flatten().take(1));
            cut_off.push(domain.name);
        } else if moved > 0 {
            short.push(domain.name);
        } else if terminals.len() < used.len() {
            small.push(domain.name);
        }
        members.push(member(domain.gpus, terminals));
    }
    let doubled =
        "lacks a working NIC, so another NIC carries that rail's traffic as well as its own";
    for (names, what) in [
        (short, doubled),
        (
            small,
            "brings fewer NICs to the job than others do, so some of them carry several rails",
        ),
        (cut_off, "is cut off from the other nodes"),
    ] {
        if let [first, rest @ ..] = &names[..] {
            let rack = if nodes.kind.nvlink_nodes > 1 {
                "the rack of "
            } else {
                ""
            };
            let more = match rest.len() {
                0 => String::new(),
                more => format!("; the same holds for {more} more"),
            };
            remarks.push(format!("{rack}`{first}` {what}{more}"));
        }
    }
    members
}

/// The NVLink domains, in the order of their first ranks.
fn domains<'a>(seats: &[Seat], nodes: &'a Nodes) -> Vec<Domain<'a>> {
    let mut domains: Vec<Domain> = Vec::new();
    let mut places = FxHashMap::default();
    for seat in seats {
        let node = &nodes.each[seat.at as usize];
        let place = *places
            .entry(seat.at / nodes.kind.nvlink_nodes)
            .or_insert(domains.len());
        if place == domains.len() {
            domains.push(Domain {
                name: &node.name,
                ..Domain::default()
            });
        }
        // GPUs use the NICs beside them.
        let beside = (node.rails.len() * seat.gpus as usize).div_ceil(nodes.kind.gpus as usize);
        let first_cabled = node.rails.iter().position(Option::is_some).unwrap_or(0);
        domains[place].gpus += seat.gpus;
        domains[place]
            .rails
            .extend(&node.rails[..beside.max(first_cabled + 1)]);
    }
    domains
}

/// The part of the fabric that most NICs of one rail can reach.
fn main_island(domains: &[Domain], rail: usize, fabric: &Fabric) -> Option<u32> {
    let nics = domains.iter().filter_map(|own| *own.rails.get(rail)?);
    let mut islands: Vec<u32> = nics.filter_map(|nic| fabric.island(0, nic)).collect();
    islands.sort_unstable();
    let largest = islands
        .chunk_by(|a, b| a == b)
        .max_by_key(|same| same.len());
    largest.map(|same| same[0])
}
