//! The moved figures as rows of text, for every kind of report.

use flow_engine::{Check, Direction, Moved};

/// The titles of [`cells`].
pub const TITLES: [&str; 6] = ["Step", "Check", "Before", "After", "Change", "Direction"];

/// One row of the table.
pub fn cells(moved: &Moved) -> [String; 6] {
    let value = |check: &Option<Check>| {
        check
            .as_ref()
            .map_or_else(|| "-".to_owned(), Check::measured)
    };
    let change = moved.change.map(|change| {
        format!(
            "{:+.1}% (noise {:.1}%)",
            100.0 * change,
            100.0 * moved.noise
        )
    });
    let direction = match moved.direction {
        Direction::Worse => "worse",
        Direction::Missing => "not measured",
        Direction::Changed => "changed",
        Direction::Better => "better",
        Direction::New => "new",
    };
    [
        moved.step.clone(),
        moved.name.clone(),
        value(&moved.before),
        value(&moved.after),
        change.unwrap_or_default(),
        direction.to_owned(),
    ]
}
