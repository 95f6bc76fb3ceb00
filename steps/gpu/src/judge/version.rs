//! Driver versions, compared by their dotted numbers.

use flow_checks::Part;
use flow_engine::{Finding, Problem};

use super::check;

/// The numbers of a version, without the zeros that end it: `535.0` equals `535`.
pub(crate) fn numbers(version: &str) -> Option<Vec<u64>> {
    let dotted = version.trim().split('-').next()?;
    let mut numbers: Vec<u64> = dotted
        .split('.')
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    while numbers.last() == Some(&0) {
        numbers.pop();
    }
    Some(numbers)
}

/// Judges a driver against the oldest that is accepted. A floor of `0` accepts any, even none.
pub(crate) fn judge(driver: Option<&str>, floor: &str) -> Option<Finding> {
    let lowest = numbers(floor).filter(|lowest| !lowest.is_empty())?;
    let problem = match driver.and_then(numbers) {
        Some(found) if found >= lowest => return None,
        Some(_) => Problem::fail("old_driver", format!("driver {} is older than {floor}", driver.unwrap_or_default())).with_fix(format!("install driver {floor} or later")),
        None => Problem::unsupported("driver_unknown", format!("the driver's version cannot be read, to compare it with {floor}"))
            .with_fix("a driver that is built into the kernel has no version: set the floor to 0 to accept it"),
    };
    Some(Part::node().with("driver", driver).finding(
        check::DRIVER,
        problem,
        &format!("driver version: {}", driver.unwrap_or("none")),
    ))
}

#[cfg(test)]
mod tests {
    use flow_engine::Status;

    use super::*;

    #[test]
    fn versions_are_neither_text_nor_decimals() {
        for (driver, floor, want) in [
            (Some("535.0"), "535.0.0", None),
            (Some("1000.1"), "535.0", None),
            (Some("535.104.05"), "535.54", None),
            (Some("535.54.03"), "535.104", Some(Status::Fail)),
            (Some("99.1"), "535.0", Some(Status::Fail)),
            (Some("unknown"), "535.0", Some(Status::Unsupported)),
            (None, "0", None),
        ] {
            assert_eq!(
                judge(driver, floor).map(|finding| finding.status),
                want,
                "{driver:?} {floor}"
            );
        }
    }
}
