//! A comparison in words and table cells, for every kind of report.

use flow_engine::text::{count, some_of};
use flow_engine::{Check, Direction, Drift, Moved};

/// The titles of the table of moves, and one row for each entry of `drift.moved`. It has a column
/// for the place only if some move has one.
pub fn table(drift: &Drift) -> (Vec<&'static str>, Vec<Vec<String>>) {
    const PLACE: usize = 2;
    let mut titles = vec![
        "Step",
        "Check",
        "Where",
        "Before",
        "After",
        "Change",
        "Direction",
    ];
    let mut rows: Vec<Vec<String>> = drift.moved.iter().map(cells).collect();
    if rows.iter().all(|row| row[PLACE].is_empty()) {
        titles.remove(PLACE);
        for row in &mut rows {
            row.remove(PLACE);
        }
    }
    (titles, rows)
}

/// The sentences that go with the table: that nothing moved, and which nodes and parts differ.
pub fn notes(drift: &Drift) -> Vec<String> {
    const NAMED: usize = 10;
    let mut notes = Vec::new();
    if drift.moved.is_empty() {
        let compared = count(drift.compared, "measurement");
        notes.push(format!(
            "none of {compared} moved beyond its noise since run {}",
            drift.baseline
        ));
    }
    if !drift.absent_nodes.is_empty() {
        let absent = drift.absent_nodes.iter();
        let absent = absent.map(|absent| format!("{} ({})", absent.node, absent.reason));
        notes.push(format!(
            "only in the earlier run: {}",
            some_of(absent, NAMED)
        ));
    } else if drift.fewer_nodes > 0 {
        let more = count(drift.fewer_nodes, "node");
        notes.push(format!("run {} tested {more} more", drift.baseline));
    }
    if !drift.new_nodes.is_empty() {
        notes.push(format!(
            "new since the earlier run: {}",
            some_of(&drift.new_nodes, NAMED)
        ));
    }
    if !drift.replaced.is_empty() {
        let parts = drift.replaced.iter().map(|part| {
            format!(
                "{} {} ({} is now {})",
                part.node, part.device, part.before, part.after
            )
        });
        notes.push(format!("replaced: {}", some_of(parts, NAMED)));
    }
    notes
}

/// Such as `rdma_bandwidth of rdma on n-1 mlx5_3 (0xa088c2)`.
pub(super) fn describe(moved: &Moved) -> String {
    match place(moved) {
        place if place.is_empty() => format!("{} of {}", moved.name, moved.step),
        place => format!("{} of {} on {place}", moved.name, moved.step),
    }
}

/// Such as `n-1 mlx5_3 (0xa088c2)` or, for moves that were summed up, `64 devices of 8 nodes`.
fn place(moved: &Moved) -> String {
    if moved.count > 1 {
        let nodes = match moved.nodes.len() {
            0 => return count(moved.count, "result"),
            1..=3 => moved.nodes.join(", "),
            many => count(many, "node"),
        };
        return match &moved.device {
            Some(device) => format!("{device} of {nodes}"),
            None if moved.count == moved.nodes.len() => nodes,
            None => format!("{} of {nodes}", count(moved.count, "device")),
        };
    }
    let part = moved.part.as_ref().map(|part| format!("({part})"));
    let words = [&moved.group, &moved.node, &moved.device, &part];
    words
        .into_iter()
        .flatten()
        .cloned()
        .collect::<Vec<_>>()
        .join(" ")
}

fn cells(moved: &Moved) -> Vec<String> {
    let value = |row: &Option<Check>| row.as_ref().map_or_else(|| "-".to_owned(), Check::measured);
    let noise = 100.0 * moved.noise;
    let change =
        (moved.change).map(|change| format!("{:+.1}% (noise {noise:.1}%)", 100.0 * change));
    let direction = match moved.direction {
        Direction::Worse => "worse",
        Direction::Missing => "not measured",
        Direction::Changed => "changed",
        Direction::Better => "better",
        Direction::New => "new",
    };
    vec![
        moved.step.clone(),
        moved.name.clone(),
        place(moved),
        value(&moved.before),
        value(&moved.after),
        change.unwrap_or_default(),
        direction.to_owned(),
    ]
}
