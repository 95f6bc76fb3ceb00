//! Which way a row went from one run to the next.

use flow_engine::{Check, Direction};

/// `None` if it stayed within the fraction `noise` of its earlier value.
pub(super) fn of(before: &Check, after: &Check, noise: f64) -> Option<Direction> {
    let (old, new) = (before.value.as_f64(), after.value.as_f64());
    let other_unit = before.unit.is_some() && after.unit.is_some() && before.unit != after.unit;
    if other_unit || (old.is_some() && new.is_none()) {
        return Some(Direction::Missing);
    }
    let rose = match old.zip(new) {
        Some((old, new)) => ((new - old).abs() > noise * old.abs()).then_some(Some(new > old))?,
        None => (before.value != after.value).then_some(None)?,
    };
    let wants_more = more_is_better(after).or_else(|| more_is_better(before));
    let improved = rose.zip(wants_more).map(|(rose, wanted)| rose == wanted);
    Some(match improved {
        _ if after.status > before.status => Direction::Worse,
        Some(false) => Direction::Worse,
        Some(true) => Direction::Better,
        None if after.status < before.status && rose != Some(false) => Direction::Better,
        None => Direction::Changed,
    })
}

/// What the row's limit or, without one, its unit says. `None` if neither tells.
fn more_is_better(check: &Check) -> Option<bool> {
    let limit_is = |sign| (check.expected.as_ref()).is_some_and(|limit| limit.starts_with(sign));
    let is_throughput = (check.unit.as_ref()).is_some_and(|unit| {
        ["B/s", "b/s", "FLOP/s"]
            .iter()
            .any(|end| unit.ends_with(end))
    });
    if check.at_least.is_some() || limit_is("> ") {
        Some(true)
    } else if check.at_most.is_some() || limit_is("< ") {
        // The most that the hardware could deliver is a bound on belief, and not a goal.
        Some(is_throughput && check.name.contains("ceiling"))
    } else {
        is_throughput.then_some(true)
    }
}
