//! Groups a job's ranks into NVLink domains, and finds the NIC that each uses on each rail.

use rustc_hash::FxHashMap;

use crate::cluster::Nodes;
use crate::fabric::Fabric;
use crate::traffic::placement::Seat;

/// What the fabric sees of some ranks: an NVLink domain, or without GPU nodes a single terminal.
#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) gpus: u32,
    /// The terminal that it uses for each rail. If it has fewer than others, they are taken in turn.
    pub(crate) terminals: Vec<u32>,
    /// The ns between a piece's arrival and the sending of the piece that waited for it.
    pub(crate) hold_ns: f64,
}

pub(super) fn members(seats: &[Seat], fabric: &Fabric) -> Vec<Member> {
    let member = |gpus, terminals| Member {
        gpus,
        terminals,
        hold_ns: 0.0,
    };
    let Some(nodes) = &fabric.config.nodes else {
        return seats.iter().map(|seat| member(1, vec![seat.at])).collect();
    };
    let domains = domains(seats, nodes);
    let main = main_island(&domains, fabric);
    let works = |terminal: &u32| fabric.island(0, *terminal) == main && main.is_some();
    let rails = domains.iter().map(|(_, own)| own.len()).max().unwrap_or(0);
    // NCCL does not use a rail that no node has.
    let is_live = |rail: usize| {
        let mut nics = domains.iter().filter_map(|(_, own)| *own.get(rail)?);
        nics.any(|terminal| works(&terminal))
    };
    let live: Vec<bool> = (0..rails).map(is_live).collect();
    let with_nics = |(gpus, own): &(u32, Vec<Option<u32>>)| {
        let working: Vec<u32> = own.iter().flatten().copied().filter(works).collect();
        // A domain without a working NIC keeps a dead one, so that its messages count as unroutable.
        let any = own.iter().flatten().copied().take(1).collect();
        if working.is_empty() {
            return member(*gpus, any);
        }
        // The traffic of a missing NIC crosses NVLink to another, and each takes over at most its share.
        let mut stand_ins = working.iter().copied().cycle();
        let in_use = own.iter().zip(&live).filter(|(_, live)| **live);
        let terminals =
            in_use.filter_map(|(nic, _)| nic.filter(works).or_else(|| stand_ins.next()));
        member(*gpus, terminals.collect())
    };
    domains.iter().map(with_nics).collect()
}

/// The GPUs and the rails of each NVLink domain, in the order of their first ranks.
fn domains(seats: &[Seat], nodes: &Nodes) -> Vec<(u32, Vec<Option<u32>>)> {
    let mut domains: Vec<(u32, Vec<Option<u32>>)> = Vec::new();
    let mut places = FxHashMap::default();
    for seat in seats {
        let rack = seat.at / nodes.kind.nvlink_nodes;
        let place = *places.entry(rack).or_insert(domains.len());
        domains.resize_with(domains.len().max(place + 1), Default::default);
        // GPUs use the NICs beside them.
        let rails = &nodes.each[seat.at as usize].rails;
        let beside = (rails.len() * seat.gpus as usize).div_ceil(nodes.kind.gpus as usize);
        let first_cabled = rails.iter().position(Option::is_some).unwrap_or(0);
        domains[place].0 += seat.gpus;
        domains[place]
            .1
            .extend(&rails[..beside.max(first_cabled + 1)]);
    }
    domains
}

/// The part of the fabric that most of the job's NICs can reach.
fn main_island(domains: &[(u32, Vec<Option<u32>>)], fabric: &Fabric) -> Option<u32> {
    let nics = domains.iter().flat_map(|(_, own)| own.iter().flatten());
    let mut islands: Vec<u32> = nics.filter_map(|&nic| fabric.island(0, nic)).collect();
    islands.sort_unstable();
    let largest = islands
        .chunk_by(|a, b| a == b)
        .max_by_key(|same| same.len());
    largest.map(|same| same[0])
}
