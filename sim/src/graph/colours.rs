//! Finds the switches that are cabled alike, so that one can stand for all.

use rustc_hash::FxHashMap;

use super::{Graph, Peer};

/// Scrambles a number, as the last stage of `SplitMix64` does.
#[inline]
pub(crate) fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Gives each switch a colour, counted from 0 in the order of the switches.
///
/// Two switches get the same one if they `start` with the same number, and have links of the same
/// `rates` to switches of the same colours. So all spines of a healthy tree share a colour, and one
/// that has lost a link gets its own.
pub(crate) fn refine(graph: &Graph, rates: &[f64], start: impl Fn(u32) -> u64) -> Vec<u32> {
    let (mut colours, mut count) = number(graph.ids().map(start));
    loop {
        let signature = |id: u32| {
            let links = graph.indices(id).filter(|&index| rates[index] > 0.0);
            let links = links.filter_map(|index| match graph.ports[index].peer {
                Peer::Switch { id, .. } => Some((colours[id as usize], rates[index])),
                Peer::Terminal(_) => None,
            });
            let hashes = links.map(|(far, rate)| mix(mix(rate.to_bits()) ^ u64::from(far)));
            hashes.fold(mix(colours[id as usize].into()), u64::wrapping_add)
        };
        let (finer, finer_count) = number(graph.ids().map(signature));
        if finer_count <= count {
            return colours;
        }
        (colours, count) = (finer, finer_count);
    }
}

/// Numbers the distinct values in the order of their first appearance, and counts them.
fn number(values: impl Iterator<Item = u64>) -> (Vec<u32>, usize) {
    let mut known = FxHashMap::default();
    let numbers = values.map(|value| {
        let next = known.len() as u32;
        *known.entry(value).or_insert(next)
    });
    (numbers.collect(), known.len())
}
