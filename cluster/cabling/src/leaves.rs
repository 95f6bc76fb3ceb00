//! `flow`'s own list of leaves.

use std::collections::HashMap;
use std::sync::Arc;

use flow_engine::document::Document;
use flow_engine::{Diagnostics, Source};
use flow_slurm_client::hostlist;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Cabling, Leaves};

/// A file that names the switches.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    switches: u32,
    leaves: Leaves,
}

pub(crate) fn read(source: &Arc<Source>) -> Result<Cabling, Diagnostics> {
    let document = Document::parse(source)?;
    let file: File = document.read()?;
    if file.switches != 1 {
        return Err(document
            .mistake(&["switches"], "this `flow` reads `switches: 1`")
            .into());
    }
    let mut homes = HashMap::new();
    let mut leaves = Leaves::new();
    for (leaf, entries) in &file.leaves {
        let mistake = |message: String| document.mistake(&["leaves", leaf], message);
        for entry in entries {
            let (nodes, device) = entry.split_at(entry.find('/').unwrap_or(entry.len()));
            for node in hostlist::expand(nodes).map_err(|error| mistake(error.to_string()))? {
                let member = node + device;
                match homes.insert(member.clone(), leaf) {
                    None => leaves.entry(leaf.clone()).or_default().push(member),
                    Some(other) if other == leaf => {}
                    Some(other) => {
                        let message = format!("`{member}` already hangs on `{other}`");
                        return Err(mistake(message).into());
                    }
                }
            }
        }
    }
    Ok(Cabling::of_leaves(&leaves))
}
