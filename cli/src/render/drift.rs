//! How two runs differ.

use anstyle::Style;
use flow_engine::text::{printable, some_of};
use flow_engine::{Changed, Direction, Drift, Status};

use super::{Table, style_of};

/// Past this many moves, the rest are counted. `--format json` has them all.
const SHOWN: usize = 60;

pub(crate) fn text(drift: &Drift) -> String {
    let notes = flow_reports::drift::notes(drift);
    let notes: String = notes
        .iter()
        .map(|note| printable(note).into_owned() + "\n")
        .collect();
    let sections = [moves(drift), notes, ran_on(&drift.changed)];
    let sections: Vec<_> = sections
        .into_iter()
        .filter(|text| !text.is_empty())
        .collect();
    sections.join("\n")
}

fn moves(drift: &Drift) -> String {
    if drift.moved.is_empty() {
        return String::new();
    }
    let (titles, rows) = flow_reports::drift::table(drift);
    let titles: Vec<String> = titles.into_iter().map(str::to_uppercase).collect();
    let mut table = Table::headed(titles.iter().map(String::as_str));
    for (moved, cells) in drift.moved.iter().zip(&rows).take(SHOWN) {
        let style = match moved.direction {
            Direction::Worse => style_of(Status::Fail),
            Direction::Missing => style_of(Status::Unsupported),
            _ => Style::new(),
        };
        table.styled_row(cells.iter().map(|cell| (style, cell.as_str())));
    }
    match rows.len().saturating_sub(SHOWN) {
        0 => table.to_string(),
        more => format!("{table}and {more} more\n"),
    }
}

fn ran_on(changes: &[Changed]) -> String {
    if changes.is_empty() {
        return String::new();
    }
    let values = |values: &[String]| {
        if values.is_empty() {
            "not recorded".to_owned()
        } else {
            some_of(values, 4)
        }
    };
    let mut table = Table::headed(["RAN ON", "BEFORE", "AFTER", "NODES"]);
    for changed in changes {
        table.row([
            changed.what.as_str(),
            &values(&changed.before),
            &values(&changed.after),
            &some_of(&changed.nodes, 4),
        ]);
    }
    table.to_string()
}
