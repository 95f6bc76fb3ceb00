//! The plugin's output for a terminal.

use anstyle::Style;
use flow_engine::Report;
use flow_engine::text::some_of;
use flow_rhaii::{Cleaned, ResultLine, Tables};

use crate::render::{Table, paint, style_of};

pub(super) fn results(tables: &Tables, run: &Report) -> String {
    let mut lines = vec![format!("Platform: {}\n", tables.platform)];
    if !tables.topology.is_empty() {
        let mut table = Table::headed(Tables::TOPOLOGY_TITLES);
        for row in &tables.topology {
            table.row(row.iter().map(String::as_str));
        }
        lines.push(format!("GPU-NIC topology\n{table}"));
    }
    lines.push(result_table(&tables.results));
    lines.extend(tables.notes.iter().cloned());
    let simulated = if run.simulated {
        " (SIMULATED: no hardware was tested)"
    } else {
        ""
    };
    lines.push(format!(
        "Status: {}{simulated}, run {}\n",
        paint(style_of(run.status), &tables.status),
        run.run
    ));
    lines.join("\n")
}

fn result_table(lines: &[ResultLine]) -> String {
    let mut table = Table::headed(["GROUP", "CHECK", "NODE", "STATUS", "MESSAGE"]);
    let plain = Style::new();
    for line in lines {
        table.styled_row([
            (plain, line.group.as_str()),
            (plain, &line.check),
            (plain, &line.node),
            (style_of(line.status), line.verdict),
            (plain, &line.message),
        ]);
        if let Some(fix) = &line.fix {
            table.row(["", "", "", "", &format!("Fix: {fix}")]);
        }
    }
    table.to_string()
}

pub(super) fn cleaned(cleaned: &Cleaned) -> String {
    let removed = cleaned.removed.iter();
    let mut lines: Vec<String> = removed.map(|what| format!("removed {what}\n")).collect();
    if lines.is_empty() {
        lines.push("nothing to remove\n".to_owned());
    }
    if !cleaned.leftovers.is_empty() {
        let pods = some_of(&cleaned.leftovers, 4);
        lines.push(format!("pods are still there: {pods}; check their nodes\n"));
    }
    if !cleaned.live.is_empty() {
        let runs = cleaned.live.join(", ");
        lines.push(format!("left alone, as they may still be going: {runs}\n"));
    }
    lines.concat()
}
