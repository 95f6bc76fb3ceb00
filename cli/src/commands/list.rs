//! `flow list`.

use flow_checks::folder::CheckFolders;
use flow_engine::text::printable;
use flow_engine::{Exit, Files, Registry, document};
use serde::Serialize;
use serde_json::Value;

use crate::failure::Failure;
use crate::global::Global;
use crate::render::{HEADING, Table, paint, reference};
use crate::{embedded, loading};

#[derive(Serialize)]
struct Listing {
    playbooks: Vec<Entry>,
    parts: Vec<Entry>,
    steps: Vec<Entry>,
    checks: Vec<Entry>,
    hardware: Vec<Entry>,
    clusters: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    description: String,
}

pub(super) fn run(global: &Global) -> Result<Exit, Failure> {
    let registry = loading::detached_registry(global)?;
    let steps = registry.schemas();
    let listing = Listing {
        playbooks: files_in(""),
        parts: files_in("parts"),
        steps: steps
            .iter()
            .map(|step| Entry {
                name: step.name.clone(),
                description: reference::summary(step),
            })
            .collect(),
        checks: checks(&registry),
        hardware: files_in("hardware"),
        clusters: files_in("clusters"),
    };
    global.emit(&listing, || {
        let sections = [
            ("Playbooks (flow run NAME)", &listing.playbooks),
            ("Parts (include: parts/NAME.yaml)", &listing.parts),
            ("Steps (flow schema NAME)", &listing.steps),
            ("Checks (flow run NAME, flow schema NAME)", &listing.checks),
            ("Hardware", &listing.hardware),
            ("Clusters (--rehearse NAME)", &listing.clusters),
        ];
        sections
            .map(|(title, entries)| section(title, entries))
            .join("\n")
    })?;
    Ok(Exit::Success)
}

/// The shipped check folders and the user's own. One that has mistakes shows the first of them.
fn checks(registry: &Registry) -> Vec<Entry> {
    let (folders, files) = (CheckFolders::new(registry), embedded::files_for(None));
    let entry = |name: String| Entry {
        description: match folders.require(&name, &files) {
            Ok(check) => check.summary().to_owned(),
            Err(mistakes) => mistakes.0.iter().take(1).map(ToString::to_string).collect(),
        },
        name,
    };
    CheckFolders::names(&files).into_iter().map(entry).collect()
}

fn files_in(folder: &str) -> Vec<Entry> {
    let files = Files::new(None, embedded::FILES);
    let describe = |path| {
        let source = files.embedded(path)?;
        let declared = document::Document::parse(&source)
            .ok()?
            .read_at::<Value>(&["description"])
            .ok()?;
        let comment = || {
            source
                .text()
                .lines()
                .filter_map(|line| line.strip_prefix("# "))
                .find(|line| !line.contains("$schema"))
        };
        declared
            .as_str()
            .or_else(comment)
            .map(|text| text.trim().to_owned())
    };
    embedded::named_in(folder)
        .map(|(name, path)| Entry {
            name: name.to_owned(),
            description: describe(path).unwrap_or_default(),
        })
        .collect()
}

fn section(title: &str, entries: &[Entry]) -> String {
    let mut table = Table::indented();
    for entry in entries {
        table.row([&*printable(&entry.name), &printable(&entry.description)]);
    }
    format!("{}\n{table}", paint(HEADING, title))
}
