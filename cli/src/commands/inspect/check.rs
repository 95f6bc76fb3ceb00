//! `flow inspect --check`: judges saved output of a check's script.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use flow_checks::folder::{CheckFolders, Judged};
use flow_engine::text::printable;
use flow_engine::{Diagnostic, Exit, Source};
use serde_json::json;

use crate::failure::Failure;
use crate::global::Global;
use crate::render::report::describe_finding;
use crate::render::{Table, paint, style_of};
use crate::{embedded, loading};

/// Each of `outputs` stands for one node, so that they are compared with each other.
pub(super) fn run(
    name: &str,
    outputs: &[Arc<Source>],
    hardware: Option<&str>,
    global: &Global,
) -> Result<Exit, Failure> {
    let folders = CheckFolders::new(&loading::detached_registry(global)?);
    let files = embedded::files_for(None);
    let check = match folders.at(Path::new(name)) {
        Some(check) => check?.into(),
        None => folders.require(name, &files)?,
    };
    let hardware = hardware.map(|name| flow_hardware::find(&files, name));
    let hardware = (hardware.transpose()).map_err(|error| Diagnostic::new(error.to_string()))?;
    let outputs: Vec<_> = outputs.iter().map(|one| (one.name(), one.text())).collect();
    let judged = check.judge_saved(&outputs, hardware.as_ref());
    let json = json!({
        "status": judged.status(),
        "check": check.name(),
        "summary": judged.summary(),
        "measurements": judged.measurements,
        "findings": judged.findings,
    });
    global.emit(&json, || text(&judged))?;
    Ok(judged.status().into())
}

fn text(judged: &Judged) -> String {
    let mut table = Table::indented();
    for row in judged
        .measurements
        .iter()
        .map(flow_engine::Measurement::row)
    {
        let cells = [
            row.name.clone(),
            row.measured(),
            row.limit(),
            row.status.to_string(),
        ];
        table.row(
            cells
                .map(|cell| printable(&cell).into_owned())
                .iter()
                .map(String::as_str),
        );
    }
    let status = paint(style_of(judged.status()), judged.status().name());
    let mut text = format!("{status}  {}\n{table}", printable(&judged.summary()));
    for finding in &judged.findings {
        let _ = writeln!(text, "{}", printable(&describe_finding(finding)));
        if let Some(fix) = &finding.fix {
            let _ = writeln!(text, "  fix: {}", printable(fix));
        }
    }
    text
}
