//! Whether a change in a figure is for the better, for the worse, or means nothing.

use flow_engine::{Better, Direction, Measurement};

const TEMPERATURES: [&str; 7] = ["c", "°c", "degc", "celsius", "f", "°f", "k"];
const COUNTED: [&str; 7] = [
    "count",
    "errors",
    "events",
    "packets",
    "pages",
    "retransmits",
    "rows",
];

/// The way in which a figure went, or `None` if it changed by no more than the fraction `noise` or
/// is of a kind that wanders.
pub(super) fn of(before: &Measurement, after: &Measurement, noise: f64) -> Option<Direction> {
    if before.unit.is_some() && after.unit.is_some() && before.unit != after.unit {
        return Some(Direction::Missing);
    }
    let (old, new) = before.value.zip(after.value)?;
    let better = better(after).or_else(|| better(before).filter(|_| after.node.is_none()))?;
    if (new - old).abs() <= noise * old.abs() || is_counter(before, better) {
        return None;
    }
    let improved = (new > old) == (better == Better::Higher);
    let has_limit = after.at_least.or(after.at_most).is_some();
    Some(match (improved, better) {
        _ if after.status > before.status => Direction::Worse,
        // Fewer failing nodes may only mean that fewer were tested.
        (true, _) if has_unit(after, &["node", "nodes"]) => Direction::Changed,
        (true, _) => Direction::Better,
        // A latency that no limit applies to, such as a ping's, varies too much to fail a run.
        (false, Better::Lower) if !has_limit => Direction::Changed,
        (false, _) => Direction::Worse,
    })
}

/// The way in which a figure improves. `None` for one that wanders, such as a temperature.
pub(super) fn better(figure: &Measurement) -> Option<Better> {
    let unit = figure.unit.as_deref().unwrap_or_default();
    let is_throughput = ["/s", "IOPS", "FLOPS"]
        .iter()
        .any(|end| unit.ends_with(end));
    if has_unit(figure, &TEMPERATURES) {
        None
    } else if is_throughput && (figure.better.is_none() || figure.metric.contains("ceiling")) {
        // The most that the hardware could deliver guards against a false reading. It is no goal.
        Some(Better::Higher)
    } else {
        figure.better
    }
}

/// Whether a node's figure counts errors. Such a count creeps up until the node restarts, so only
/// its limit judges it. Without a unit, a small whole number is taken for one.
fn is_counter(figure: &Measurement, better: Better) -> bool {
    let is_small = figure
        .value
        .is_some_and(|value| value < 10.0 && value.fract() == 0.0);
    figure.node.is_some()
        && better == Better::Lower
        && (has_unit(figure, &COUNTED) || (figure.unit.is_none() && is_small))
}

fn has_unit(figure: &Measurement, units: &[&str]) -> bool {
    let unit = figure.unit.as_deref().unwrap_or_default();
    units.iter().any(|one| one.eq_ignore_ascii_case(unit))
}
