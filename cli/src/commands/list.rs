//! `flow list`.

use flow_engine::{Exit, Files, document};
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
    hardware: Vec<Entry>,
    clusters: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    name: &'static str,
    description: String,
}

pub(super) fn run(global: &Global) -> Result<Exit, Failure> {
    let steps = loading::detached_registry(global)?.schemas();
    let listing = Listing {
        playbooks: files_in(""),
        parts: files_in("parts"),
        steps: steps
            .iter()
            .map(|step| Entry {
                name: step.name,
                description: reference::summary(step),
            })
            .collect(),
        hardware: files_in("hardware"),
        clusters: files_in("clusters"),
    };
    global.emit(&listing, || {
        let sections = [
            ("Playbooks (flow run NAME)", &listing.playbooks),
            ("Parts (include: parts/NAME.yaml)", &listing.parts),
            ("Steps (flow schema NAME)", &listing.steps),
            ("Hardware", &listing.hardware),
            ("Clusters (--rehearse NAME)", &listing.clusters),
        ];
        sections
            .map(|(title, entries)| section(title, entries))
            .join("\n")
    })?;
    Ok(Exit::Success)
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
            name,
            description: describe(path).unwrap_or_default(),
        })
        .collect()
}

fn section(title: &str, entries: &[Entry]) -> String {
    let mut table = Table::indented();
    for entry in entries {
        table.row([entry.name, &entry.description]);
    }
    format!("{}\n{table}", paint(HEADING, title))
}
