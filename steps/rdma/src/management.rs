//! Ports that look like InfiniBand rails, and never carry traffic between nodes.
//!
//! An HGX B200 or B300 board has a ConnectX-7 that serves only to manage its NVLink switches. It
//! shows as four InfiniBand devices at 100 Gb/s, on a subnet of their own inside the node.

use std::collections::BTreeMap;

use crate::LinkLayer;
use crate::port::Port;

/// The board ids (PSIDs) of that bridge on B200 and on B300.
const BOARDS: [&str; 2] = ["MT_0000001121", "NVD0000000079"];

const PORTS: usize = 4;
const GBPS: f64 = 100.0;

/// The bridge's subnet holds only its ports, the NVLink switches and the GPUs.
const HIGHEST_LID: u32 = 16;

/// A node with the bridge has eight rails, of which one may be gone.
const FEWEST_RAILS: usize = 7;

/// Splits one node's ports into those for management and the others, each in their order.
pub(crate) fn partition<P: std::borrow::Borrow<Port>>(ports: Vec<P>) -> (Vec<P>, Vec<P>) {
    let all: Vec<&Port> = ports.iter().map(P::borrow).collect();
    let mut is_bridge = bridge(&all).into_iter();
    ports
        .into_iter()
        .partition(|port| is_bridge.next() == Some(true) || is_smi(port.borrow()))
}

/// A ConnectX-8 has a second device, such as `smi0`, for the subnet manager's packets.
pub(crate) fn is_smi(port: &Port) -> bool {
    let number = port.device.strip_prefix("smi");
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Whether the count of ports that are `up` may reach `wanted` only because it includes the
/// bridge's four ports. Some listings show too little to identify them.
pub(crate) fn may_inflate_count(up: &[&Port], wanted: usize) -> bool {
    let is_suspect =
        |port: &&&Port| port.gbps.is_none() && port.model.is_none() && port.sm_lid == Some(1);
    up.iter().filter(is_suspect).count() >= PORTS && up.len() < wanted + PORTS
}

/// For each port, whether it belongs to the bridge. Each tool shows different signs of that.
fn bridge(ports: &[&Port]) -> Vec<bool> {
    let mut cards: BTreeMap<&str, (usize, bool)> = BTreeMap::new();
    for (port, card) in ports.iter().filter_map(|port| Some((port, card(port)?))) {
        let (count, all_fit) = cards.entry(card).or_insert((0, true));
        (*count, *all_fit) = (*count + 1, *all_fit && fits(port));
    }
    // No NIC has more than two InfiniBand ports.
    let by_card = |port: &Port| {
        let of_card = card(port).and_then(|card| cards.get(card));
        matches!(of_card, Some((3..=PORTS, true)))
    };
    let by_board = |port: &Port| port.board.as_deref().is_some_and(|id| BOARDS.contains(&id));
    let stands_out = four_stand_out(ports);
    ports
        .iter()
        .map(|port| by_board(port) || by_card(port) || (stands_out && is_candidate(port)))
        .collect()
}

/// What the devices of one card share: a GUID, a PCI slot, or a name such as `ibp115s0f0` up to
/// its function's number.
fn card(port: &Port) -> Option<&str> {
    let slot = || Some(port.bus_id.as_deref()?.split_once('.')?.0);
    let stem = || {
        let (stem, function) = port.device.rsplit_once('f')?;
        (stem.starts_with("ib") && function.parse::<u8>().is_ok()).then_some(stem)
    };
    port.system_guid.as_deref().or_else(slot).or_else(stem)
}

fn fits(port: &Port) -> bool {
    port.link_layer == Some(LinkLayer::Ib)
        && port.gbps.is_none_or(|gbps| gbps <= GBPS)
        && (port.model.is_none() || port.connectx() == Some(7))
}

/// Whether a port of an unknown card has the bridge's rate or, where no rate is shown, its LIDs.
fn is_candidate(port: &Port) -> bool {
    let is_alike = match port.gbps {
        Some(gbps) => gbps >= GBPS && port.lanes.is_none_or(|lanes| lanes == 2),
        None => port.sm_lid == Some(1) && port.lid.is_some_and(|lid| lid <= HIGHEST_LID),
    };
    card(port).is_none() && fits(port) && is_alike
}

/// Whether exactly four ports are candidates, and the other ports show that they are not rails.
fn four_stand_out(ports: &[&Port]) -> bool {
    let (four, others): (Vec<&Port>, Vec<&Port>) =
        ports.iter().partition(|port| is_candidate(port));
    let could_be_rail =
        |port: &&&Port| !port.is_active() || port.gbps.is_none_or(|gbps| gbps > GBPS);
    let is_own_subnet = |port: &&Port| port.lanes.is_some() && port.sm_lid == Some(1);
    let hosts_manager = four.iter().any(|port| port.lid == Some(1));
    four.len() == PORTS
        && (others.iter().filter(could_be_rail).count() >= FEWEST_RAILS
            || (hosts_manager && four.iter().all(is_own_subnet)))
}
