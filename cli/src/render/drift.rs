//! How two runs differ.

use anstyle::Style;
use flow_engine::text::{count, some_of};
use flow_engine::{Direction, Drift, Status};
use flow_reports::drift::{TITLES, cells};

use super::{Table, style_of};

pub(crate) fn text(drift: &Drift) -> String {
    let mut parts = Vec::new();
    if drift.moved.is_empty() {
        parts.push(format!(
            "none of {} moved beyond its noise since run {}\n",
            count(drift.compared, "measurement"),
            drift.baseline
        ));
    } else {
        let titles = TITLES.map(str::to_uppercase);
        let mut table = Table::headed(titles.iter().map(String::as_str));
        for moved in &drift.moved {
            let style = match moved.direction {
                Direction::Worse => style_of(Status::Fail),
                Direction::Missing => style_of(Status::Unsupported),
                _ => Style::new(),
            };
            table.styled_row(cells(moved).iter().map(|cell| (style, cell.as_str())));
        }
        parts.push(table.to_string());
    }
    if drift.fewer_nodes > 0 {
        parts.push(format!(
            "run {} tested {} more\n",
            drift.baseline,
            count(drift.fewer_nodes, "node")
        ));
    }
    if !drift.changed.is_empty() {
        let mut table = Table::headed(["RAN ON", "BEFORE", "AFTER", "NODES"]);
        let values = |values: &[String]| {
            if values.is_empty() {
                "not recorded".to_owned()
            } else {
                some_of(values, 4)
            }
        };
        for changed in &drift.changed {
            table.row([
                changed.what.as_str(),
                &values(&changed.before),
                &values(&changed.after),
                &some_of(&changed.nodes, 4),
            ]);
        }
        parts.push(table.to_string());
    }
    parts.join("\n")
}
