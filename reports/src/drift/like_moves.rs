//! Sums up many moves that are alike, so that a fleet that fell by half takes one line.

use std::collections::BTreeSet;

use flow_engine::Moved;

/// More moves than this are summed up. It is the number of GPUs in a node.
const MOST_LISTED: usize = 8;

/// Two moves are alike if the ratios of their later to their earlier value are within this factor.
const ALIKE: f64 = 1.15;

/// Sorts the moves of one metric with the largest first, and replaces each crowd of like moves by
/// one entry. A NIC that fell by 50% keeps its own entry beside a thousand that fell by 10%.
pub(super) fn sum_up(mut moves: Vec<Moved>) -> Vec<Moved> {
    moves.sort_by(|a, b| {
        a.direction
            .cmp(&b.direction)
            .then(size(b).total_cmp(&size(a)))
    });
    let (mut summed, mut crowd): (Vec<Moved>, Vec<Moved>) = (Vec::new(), Vec::new());
    for moved in moves {
        let differs = |first: &Moved| {
            first.direction != moved.direction || size(first) > size(&moved) * ALIKE
        };
        if crowd.first().is_some_and(differs) {
            summed.extend(listed_or_summed(std::mem::take(&mut crowd)));
        }
        crowd.push(moved);
    }
    summed.extend(listed_or_summed(crowd));
    summed
}

/// The factor by which a figure rose or fell. All that are beyond 10 count as alike.
fn size(moved: &Moved) -> f64 {
    let ratio = moved.change.map_or(0.0, |change| (1.0 + change).max(0.0));
    ratio.max(ratio.recip()).min(10.0)
}

fn listed_or_summed(crowd: Vec<Moved>) -> Vec<Moved> {
    if crowd.len() <= MOST_LISTED {
        return crowd;
    }
    let middle = &crowd[crowd.len() / 2];
    let shared = |field: fn(&Moved) -> &Option<String>| {
        let is_shared = crowd.iter().all(|moved| field(moved) == field(middle));
        field(middle).clone().filter(|_| is_shared)
    };
    let nodes: BTreeSet<&String> = crowd
        .iter()
        .filter_map(|moved| moved.node.as_ref())
        .collect();
    vec![Moved {
        node: shared(|moved| &moved.node),
        device: shared(|moved| &moved.device),
        group: shared(|moved| &moved.group),
        part: None,
        count: crowd.len(),
        nodes: nodes.into_iter().cloned().collect(),
        ..middle.clone()
    }]
}
