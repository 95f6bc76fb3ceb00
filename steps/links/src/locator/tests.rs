use std::collections::{BTreeSet, HashSet};

use super::*;

const RAILS: usize = 2;

/// A fabric whose truth the locator has to find.
#[derive(Default)]
struct World {
    nodes: usize,
    per_leaf: usize,
    /// Whether the locator is told of the leaves.
    mapped: bool,
    /// Parts with the share of the rate that they keep, one way or both.
    slow: Vec<(Part, Option<Direction>, f64)>,
    /// Pairs of nodes between which nothing passes.
    cut: Vec<(usize, usize)>,
    /// Whether the first result is bad for no lasting reason.
    hiccup: bool,
}

impl World {
    fn new(nodes: usize, per_leaf: usize) -> Self {
        Self {
            nodes,
            per_leaf,
            mapped: true,
            ..Self::default()
        }
    }

    fn with(mut self, part: Part, share: f64) -> Self {
        self.slow.push((part, None, share));
        self
    }

    fn share(&self, Path { from, to, lane }: Path) -> f64 {
        let crosses = from / self.per_leaf != to / self.per_leaf;
        let on_path = |part: Part, direction: Option<Direction>| {
            let ends = [(from, Direction::Out), (to, Direction::In)]
                .into_iter()
                .filter(|(_, end)| direction.is_none_or(|direction| direction == *end));
            ends.map(|(node, _)| node).any(|node| {
                part == nic(node, lane) || (crosses && part == leaf(node / self.per_leaf))
            })
        };
        let shares = self
            .slow
            .iter()
            .filter(|(part, direction, _)| on_path(*part, *direction))
            .map(|(.., share)| *share);
        let is_cut = self.cut.contains(&(from.min(to), from.max(to)));
        shares.fold(if is_cut { 0.0 } else { 1.0 }, f64::min)
    }

    fn locate(&self, pattern: Pattern) -> (FaultLocator, usize) {
        let kind = Kind {
            symmetric: false,
            limits: Limits {
                warn_at_least: Some(0.8),
                outlier: Some(0.05),
                outlier_only_warns: true,
                ..Limits::at_least(0.9)
            },
        };
        let lanes = (0..RAILS)
            .map(|rail| Lane {
                kind: 0,
                from: rail,
                to: rail,
            })
            .collect();
        let ports = (0..self.nodes).map(|node| {
            vec![
                Some(Port {
                    leaf: self.mapped.then_some(node / self.per_leaf)
                });
                RAILS
            ]
        });
        let mut locator = FaultLocator::new(vec![kind], lanes, ports.collect(), pattern);
        let (mut noise, mut round, mut hiccup) = (fastrand::Rng::with_seed(1), 0, self.hiccup);
        while let Some(tests) = locator.next_round() {
            round += 1;
            let mut busy = HashSet::new();
            for Test { from, to, lanes } in tests {
                assert!(
                    busy.insert(from) && busy.insert(to),
                    "a node is in two pairs of one round"
                );
                for path in lanes.into_iter().map(|lane| Path { from, to, lane }) {
                    let share = if std::mem::take(&mut hiccup) {
                        0.3
                    } else {
                        self.share(path)
                    };
                    let value =
                        Some(share * (0.955 + 0.04 * noise.f64())).filter(|value| *value > 0.0);
                    let status = value.map_or(Status::Fail, |_| Status::Pass);
                    locator.record(Observation {
                        path,
                        round,
                        value,
                        status,
                        own_fault: None,
                    });
                }
            }
        }
        (locator, round)
    }

    fn places(&self) -> Vec<Place> {
        self.locate(Pattern::Ring)
            .0
            .verdict()
            .faults
            .into_iter()
            .map(|fault| fault.place)
            .collect()
    }
}

fn nic(node: usize, rail: usize) -> Part {
    Part::Nic { node, rail }
}

fn leaf(leaf: usize) -> Part {
    Part::Uplinks { leaf }
}

#[test]
fn a_healthy_ring_takes_two_rounds_and_one_slow_nic_a_third() {
    let (locator, rounds) = World::new(1000, 16).locate(Pattern::Ring);
    let verdict = locator.verdict();
    assert_eq!(
        (rounds, verdict.faults.len(), verdict.unproven.len()),
        (2, 0, 0)
    );
    assert_eq!(
        World::new(1000, 16)
            .with(nic(500, 1), 0.5)
            .locate(Pattern::Ring)
            .1,
        3
    );
}

#[test]
fn every_pattern_names_a_slow_nic_wherever_it_is() {
    for pattern in [
        Pattern::Ring,
        Pattern::Pairwise,
        Pattern::Star,
        Pattern::Mesh,
    ] {
        for (nodes, bad) in (3..10).flat_map(|nodes| (0..nodes).map(move |bad| (nodes, bad))) {
            let verdict = World::new(nodes, 16)
                .with(nic(bad, 1), 0.5)
                .locate(pattern)
                .0
                .verdict();
            let places: Vec<_> = verdict
                .faults
                .iter()
                .map(|fault| (&fault.place, fault.status))
                .collect();
            assert_eq!(
                places,
                [(&Place::In(nic(bad, 1)), Status::Fail)],
                "{pattern}, node {bad} of {nodes}"
            );
        }
    }
}

#[test]
fn the_mesh_has_every_pair_once() {
    for nodes in 2..12 {
        let pairs: Vec<_> = Pattern::Mesh
            .rounds(nodes)
            .concat()
            .into_iter()
            .map(|(a, b)| (a.min(b), a.max(b)))
            .collect();
        assert_eq!(
            (pairs.len(), pairs.iter().collect::<BTreeSet<_>>().len()),
            (nodes * (nodes - 1) / 2, pairs.len())
        );
    }
}

#[test]
fn a_nic_that_is_slow_one_way_is_named() {
    for direction in [Direction::Out, Direction::In] {
        let world = World {
            slow: vec![(nic(2, 0), Some(direction), 0.5)],
            ..World::new(6, 16)
        };
        assert_eq!(world.places(), [Place::In(nic(2, 0))]);
    }
}

#[test]
fn an_outlier_above_the_threshold_warns() {
    let verdict = World {
        slow: vec![(nic(2, 0), None, 0.92)],
        ..World::new(32, 16)
    }
    .locate(Pattern::Ring)
    .0
    .verdict();
    assert_eq!(
        verdict
            .faults
            .iter()
            .map(|fault| fault.status)
            .collect::<Vec<_>>(),
        [Status::Warn]
    );
}

#[test]
fn a_slow_node_among_four_does_not_pull_the_median_down_to_itself() {
    let world = World::new(4, 16)
        .with(nic(2, 0), 0.92)
        .with(nic(2, 1), 0.92);
    assert_eq!(world.places(), [Place::In(nic(2, 0)), Place::In(nic(2, 1))]);
}

#[test]
fn two_nodes_or_two_leaves_cannot_be_told_apart() {
    assert_eq!(
        World::new(2, 16).with(nic(0, 1), 0.5).places(),
        [Place::Undecided([nic(0, 1), nic(1, 1)].into())]
    );
    assert_eq!(
        World::new(8, 4).with(leaf(0), 0.5).places(),
        [Place::Undecided([leaf(0), leaf(1)].into())]
    );
}

#[test]
fn a_result_that_does_not_come_back_blames_nothing() {
    let verdict = World {
        hiccup: true,
        ..World::new(8, 4)
    }
    .locate(Pattern::Ring)
    .0
    .verdict();
    assert_eq!((verdict.faults.len(), verdict.transient), (0, 1));
    assert!(verdict.intermittent.is_some());
}

#[test]
fn a_bad_path_between_good_nodes_blames_neither() {
    for mapped in [true, false] {
        assert_eq!(
            World {
                mapped,
                cut: vec![(2, 3)],
                ..World::new(8, 16)
            }
            .places(),
            [Place::Between(2, 3)]
        );
    }
}

#[test]
fn a_fleet_that_is_slow_throughout_is_one_fault_and_soon_given_up() {
    let world = (0..40)
        .flat_map(|node| [nic(node, 0), nic(node, 1)])
        .fold(World::new(40, 8), |world, nic| world.with(nic, 0.5));
    assert!(matches!(world.places()[..], [Place::Undecided(_)]));
    assert_eq!(world.locate(Pattern::Ring).1, 4);
}

#[test]
fn without_a_map_a_slow_switch_shows_as_a_group() {
    for slow in [vec![1], vec![0, 3], vec![2, 3]] {
        let world = slow.iter().fold(
            World {
                mapped: false,
                ..World::new(48, 8)
            },
            |world, slow| world.with(leaf(*slow), 0.5),
        );
        let (locator, _) = world.locate(Pattern::Ring);
        let faults = locator.verdict().faults;
        let groups = faults
            .iter()
            .flat_map(|fault| fault.place.parts())
            .map(|part| part.leaf().expect("no NIC is blamed"));
        let groups = groups.map(|group| {
            locator
                .members(group)
                .map(|(node, _)| node)
                .collect::<BTreeSet<_>>()
        });
        let small: BTreeSet<_> = groups.filter(|nodes| nodes.len() < 24).collect();
        assert_eq!(
            small,
            slow.iter()
                .map(|leaf| (8 * leaf..8 * leaf + 8).collect())
                .collect(),
            "leaves {slow:?}"
        );
    }
}

#[test]
fn random_faults_are_all_named_and_nothing_else() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (per_leaf, leaves) = (random.usize(7..12), random.usize(7..10));
        let mut world = World::new(per_leaf * leaves, per_leaf);
        for _ in 0..random.usize(0..=5) {
            let part = if random.bool() {
                nic(random.usize(..world.nodes), random.usize(..RAILS))
            } else {
                leaf(random.usize(..leaves))
            };
            world = world.with(part, 0.85 * random.f64());
        }
        let planted: BTreeSet<Place> = world
            .slow
            .iter()
            .map(|(part, ..)| Place::In(*part))
            .collect();
        assert_eq!(
            world.places().into_iter().collect::<BTreeSet<_>>(),
            planted,
            "seed {seed}"
        );
    }
}
