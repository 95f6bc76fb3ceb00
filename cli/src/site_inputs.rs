//! Looks for names in `[targets.NAME.inputs]` that no playbook has.
//!
//! The table serves all playbooks, so a name that this run does not use is normal. But a misspelt
//! threshold must not be dropped without a word.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use flow_engine::document::Document;
use flow_engine::text::printable;
use flow_engine::{Diagnostics, Files, SiteInputs, Snapshot, Source, suggestion};
use indexmap::IndexMap;

use crate::global::say;

/// A file of more bytes than this is data, and is not searched for inputs.
const LARGEST: u64 = 1 << 20;

/// Refuses a name that looks like a misspelling of one of this workflow's inputs. Any other unknown
/// name only gets a warning, since it may be for a playbook in a folder that is not searched.
pub(crate) fn check_names(
    site: &SiteInputs,
    snapshot: &Snapshot,
    files: &Files,
) -> Result<(), Diagnostics> {
    let unused = site.unused(snapshot);
    if unused.is_empty() {
        return Ok(());
    }
    let known: BTreeSet<String> = candidates(files).iter().flat_map(declared_in).collect();
    let mut misspelt = Vec::new();
    for (name, mistake) in unused {
        if known.contains(name) {
            continue;
        }
        match suggestion(name, snapshot.input_names()).filter(|hint| hint.ends_with('?')) {
            Some(hint) => misspelt.push(mistake.with_hint(hint)),
            None => say(&printable(&format!(
                "warning: {mistake}, so its value is not used"
            ))),
        }
    }
    if misspelt.is_empty() {
        Ok(())
    } else {
        Err(Diagnostics(misspelt))
    }
}

/// The shipped playbooks and the project's own, and all parts and checks.
fn candidates(files: &Files) -> Vec<Arc<Source>> {
    let is_document = |path: &Path| {
        let extension = path.extension().unwrap_or_default();
        ["yaml", "yml", "toml"].iter().any(|one| extension == *one)
    };
    let shipped = files.embedded_paths().into_iter();
    let named = (shipped
        .filter(|path| !path.contains('/'))
        .map(str::to_owned))
    .chain(files.list("parts"))
    .chain(files.list("checks"))
    .filter(|path| is_document(Path::new(path)))
    .flat_map(|path| files.find_all(&path).unwrap_or_default());
    let own = (files.folders_for("parts"))
        .flat_map(|folder| folder.read_dir().into_iter().flatten().flatten())
        .map(|entry| entry.path())
        .filter(|path| is_document(path))
        .filter(|path| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.len() <= LARGEST)
        })
        .filter_map(|path| Source::read(&path).ok());
    named.chain(own).collect()
}

/// The inputs that a workflow declares or renames, or the parameters of a check.
fn declared_in(source: &Arc<Source>) -> Vec<String> {
    let Ok(document) = Document::parse(source) else {
        return Vec::new();
    };
    let entries = (0_usize..).map(|index| index.to_string());
    let renamed = entries
        .take_while(|index| document.has(&["include", index]))
        .flat_map(|index| {
            let names =
                document.read_at::<IndexMap<String, String>>(&["include", &index, "rename"]);
            names.unwrap_or_default().into_values()
        });
    let own = document.keys(&["inputs"]).chain(document.keys(&["params"]));
    own.map(str::to_owned).chain(renamed).collect()
}
