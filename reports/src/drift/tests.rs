//! Comparisons of made-up fleets, too large or too odd to rehearse.

use flow_engine::{
    Baseline as _, Better, Direction, Drift, Limits, Measurement, Report, Status, Untested,
};

use super::{Baseline, Comparison, notes};
use crate::test_reports::{fleet, report_of};

fn judged(before: &Report, after: &Report) -> (Drift, Option<Status>, String) {
    let comparison = Comparison {
        baseline: Baseline::of(before),
        noise: 0.05,
        allow_partial: false,
    };
    let (drift, problem) = comparison.judge(after);
    let (status, message) = problem
        .map(|problem| (problem.status, problem.message))
        .unzip();
    (drift, status, message.unwrap_or_default())
}

/// A number between -1 and 1 that looks random, and clusters about 0.
fn jitter(node: u32, gpu: u32, night: u32) -> f64 {
    use std::hash::{DefaultHasher, Hash, Hasher};
    let draw = |turn: u32| {
        let mut hasher = DefaultHasher::new();
        (node, gpu, night, turn).hash(&mut hasher);
        f64::from(u16::try_from(hasher.finish() % 2001).unwrap()) / 1000.0 - 1.0
    };
    (0..3).map(draw).sum::<f64>() / 3.0
}

#[test]
fn one_gpu_that_fell_is_named_with_its_part_while_the_fleet_holds() {
    let slow = |node, gpu| {
        if (node, gpu) == (617, 3) {
            440.0
        } else {
            479.0
        }
    };
    let (drift, status, message) = judged(&fleet(0..1000, |_, _| 479.0), &fleet(0..1000, slow));
    assert_eq!(
        (drift.compared, drift.moved.len(), status),
        (8000, 1, Some(Status::Fail))
    );
    assert!(
        message.ends_with("gemm of burn on n-617 gpu3 (SN-617-3)"),
        "{message}"
    );
}

#[test]
fn like_moves_are_summed_up_and_an_unlike_one_keeps_its_line() {
    let later = |node, gpu| {
        let level = if (node, gpu) == (5, 1) { 100.0 } else { 229.0 };
        level + jitter(node, gpu, 0)
    };
    let (drift, _, message) = judged(&fleet(0..1000, |_, _| 479.0), &fleet(0..1000, later));
    let entries: Vec<_> = (drift.moved.iter())
        .map(|moved| (moved.part.as_deref(), moved.count, moved.nodes.len()))
        .collect();
    assert_eq!(entries, [(Some("SN-5-1"), 1, 0), (None, 7999, 1000)]);
    assert!(message.starts_with("8000 measurements fell"), "{message}");
    assert!(message.ends_with("7999 devices of 1000 nodes"), "{message}");
}

#[test]
fn scatter_is_no_alarm_and_hides_no_fall() {
    let night = |night, factor: fn(u32) -> f64| {
        fleet(0..1000, move |node, gpu| {
            400.0 * factor(node) * (1.0 + 0.06 * jitter(node, gpu, night))
        })
    };
    let before = night(0, |_| 1.0);
    assert_eq!(judged(&before, &night(1, |_| 1.0)).1, None);
    assert_eq!(judged(&before, &night(1, |_| 1.06)).1, None);
    let falls: [fn(u32) -> f64; 4] = [
        |node| if node == 9 { 0.7 } else { 1.0 },
        |node| if node < 400 { 0.7 } else { 1.0 },
        |node| if node < 500 { 0.5 } else { 1.0 },
        |_| 0.92,
    ];
    for fall in falls {
        assert_eq!(judged(&before, &night(1, fall)).1, Some(Status::Fail));
    }
}

#[test]
fn a_busy_or_new_node_is_said_once_and_the_others_are_compared() {
    let before = fleet(0..4, |_, _| 479.0);
    let mut after = fleet(1..6, |_, _| 479.0);
    after.roster.unproven.push("n-0".to_owned());
    after.coverage.expected += 1;
    after.coverage.untested.push(Untested {
        node: "n-0".to_owned(),
        reason: "busy".to_owned(),
    });
    let (drift, status, _) = judged(&before, &after);
    assert_eq!((drift.compared, drift.moved.len(), status), (24, 0, None));
    assert_eq!(
        notes(&drift)[1..],
        [
            "only in the earlier run: n-0 (busy)",
            "new since the earlier run: n-4, n-5"
        ]
    );
    after.measurements[0].value = Some(229.0);
    assert_eq!(judged(&before, &after).1, Some(Status::Fail));
}

#[test]
fn a_fleet_that_shrank_is_no_pass_and_nothing_in_it_is_better() {
    let (drift, status, message) = judged(&fleet(0..253, |_, _| 479.0), &fleet(0..8, |_, _| 479.0));
    assert_eq!(
        (
            drift.moved.len(),
            drift.absent_nodes.len(),
            drift.fewer_nodes
        ),
        (0, 245, 245)
    );
    assert_eq!(status, Some(Status::Unsupported));
    assert!(message.contains("245 nodes fewer"), "{message}");
}

#[test]
fn a_fleet_with_new_names_is_compared_by_its_median() {
    let before = fleet(0..4, |_, _| 479.0);
    assert_eq!(judged(&before, &fleet(4..8, |_, _| 478.0)).1, None);
    assert_eq!(
        judged(&before, &fleet(4..8, |_, _| 229.0)).1,
        Some(Status::Fail)
    );
}

#[test]
fn a_figure_that_vanished_from_a_tested_node_is_no_pass() {
    let before = fleet(0..4, |_, _| 479.0);
    let (mut without, mut null, mut none) = (before.clone(), before.clone(), before.clone());
    without.measurements.pop();
    null.measurements[31].value = None;
    none.measurements.clear();
    for (after, named) in [
        (without, "n-3 gpu7 (SN-3-7)"),
        (null, "n-3 gpu7 (SN-3-7)"),
        (none, "32 devices of 4 nodes"),
    ] {
        let (_, status, message) = judged(&before, &after);
        assert_eq!(status, Some(Status::Unsupported));
        assert!(message.ends_with(named), "{message}");
    }
}

#[test]
fn a_replaced_part_is_said_once() {
    let mut before = fleet(0..2, |_, _| 479.0);
    let second_metric = |one: &Measurement| Measurement {
        metric: "copy".to_owned(),
        ..one.clone()
    };
    let copies: Vec<_> = before.measurements.iter().map(second_metric).collect();
    before.measurements.extend(copies);
    let mut after = before.clone();
    for one in after
        .measurements
        .iter_mut()
        .filter(|one| one.part.as_deref() == Some("SN-1-2"))
    {
        one.part = Some("SN-new".to_owned());
    }
    let (drift, status, _) = judged(&before, &after);
    assert_eq!(status, None);
    assert_eq!(
        notes(&drift)[1..],
        ["replaced: n-1 gpu2 (SN-1-2 is now SN-new)"]
    );
}

#[test]
fn only_a_change_that_means_something_has_a_direction() {
    let no_limit = |better| Limits {
        better,
        ..Limits::default()
    };
    let (worse, changed) = (Some(Direction::Worse), Some(Direction::Changed));
    for (unit, limits, values, wanted) in [
        ("C", Limits::at_most(85.0), [40.0, 70.0], None),
        ("errors", Limits::at_most(900.0), [100.0, 300.0], None),
        ("", Limits::at_most(10.0), [0.0, 3.0], None),
        ("W", no_limit(None), [300.0, 100.0], None),
        ("", Limits::at_most(900.0), [100.0, 300.0], worse),
        ("ms", Limits::at_most(9.0), [1.0, 2.0], worse),
        ("µs", no_limit(Some(Better::Lower)), [5.0, 9.0], changed),
        ("IOPS", no_limit(None), [900.0, 400.0], worse),
        ("nodes", Limits::at_most(300.0), [253.0, 8.0], changed),
        ("nodes", Limits::at_least(2.0), [8.0, 253.0], changed),
        ("nodes", Limits::at_least(2.0), [253.0, 8.0], worse),
    ] {
        let [before, after] = values.map(|value| {
            let figure = Measurement::new("figure", Some(value), unit).on_node("n-0");
            report_of(vec![figure.judged(&limits, None)])
        });
        let (drift, ..) = judged(&before, &after);
        let direction = drift.moved.first().map(|moved| moved.direction);
        assert_eq!(direction, wanted, "{values:?} {unit}");
    }
}

#[test]
fn groups_are_matched_by_name_and_one_that_vanished_is_no_pass() {
    let cliques = |figures: &[(&str, f64)]| {
        let one = |(clique, value): &(&str, f64)| {
            Measurement::new("busbw", Some(*value), "GB/s").in_group(*clique)
        };
        report_of(figures.iter().map(one).collect())
    };
    let before = cliques(&[("a", 840.0), ("b", 420.0)]);
    assert_eq!(
        judged(&before, &cliques(&[("b", 420.0), ("a", 840.0)])).1,
        None
    );
    let (_, status, message) = judged(&before, &cliques(&[("a", 600.0), ("b", 420.0)]));
    assert_eq!(status, Some(Status::Fail));
    assert!(message.ends_with("busbw of burn on a"), "{message}");
    assert_eq!(
        judged(&before, &cliques(&[("a", 840.0)])).1,
        Some(Status::Unsupported)
    );
}

#[test]
fn a_step_that_when_skips_on_a_larger_fleet_only_warns() {
    let mut before = fleet(0..16, |_, _| 479.0);
    before.measurements.push(Measurement {
        step: "all-gather/verify".to_owned(),
        ..Measurement::new("busbw", Some(360.0), "GB/s").in_group("h100")
    });
    let skipped = serde_json::json!({
        "path": "all-gather", "status": "skipped", "reason": "when_false", "message": "",
        "duration_s": 0, "outputs": null, "checks": [],
    });
    for (nodes, status) in [(17, Status::Warn), (16, Status::Unsupported)] {
        let mut after = fleet(0..nodes, |_, _| 479.0);
        after
            .steps
            .push(serde_json::from_value(skipped.clone()).unwrap());
        assert_eq!(judged(&before, &after).1, Some(status), "{nodes}");
    }
}
