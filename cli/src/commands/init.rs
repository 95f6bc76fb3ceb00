//! `flow init`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flow_engine::text::{printable, shell_word};
use flow_engine::{Diagnostic, Exit, Files, Problem, Source};
use indexmap::IndexMap;
use serde_json::json;

use super::test::{Suite, tests_of};
use crate::failure::Failure;
use crate::global::Global;
use crate::{embedded, loading};

const SCHEMA: &str = "flow.schema.json";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A playbook from `flow list`
    playbook: String,
    /// The folder to write into
    #[arg(default_value = ".")]
    folder: PathBuf,
}

pub(super) fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let Some((_, name)) = embedded::named_in("").find(|(bare, _)| *bare == args.playbook) else {
        let unknown = Diagnostic::new(format!("no playbook is named `{}`", args.playbook));
        return Err(unknown
            .suggesting(&args.playbook, embedded::named_in("").map(|(bare, _)| bare))
            .into());
    };
    let playbook = args.folder.join(name);
    let mut files: IndexMap<PathBuf, String> = with_companions(name)
        .into_iter()
        .map(|(path, text)| (args.folder.join(path), own_schema_line(text.text())))
        .collect();
    // What it calls may be there from another playbook, and may have been changed since.
    let own = [
        playbook.clone(),
        tests_of(&playbook),
        tests_of(&playbook).with_extension("plan"),
    ];
    if let Some(taken) = own.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(
            Diagnostic::new(format!("{} is there already", taken.display()))
                .with_hint("name another folder, or move it away")
                .into(),
        );
    }
    files.insert(
        args.folder.join(SCHEMA),
        format!(
            "{:#}\n",
            flow_engine::workflow_schema(&loading::detached_registry(global)?)
        ),
    );
    files.retain(|path, _| path.symlink_metadata().is_err());
    for (path, text) in &files {
        let written = fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))
            .and_then(|()| fs::write(path, text));
        written.map_err(|error| {
            Problem::error(
                "output_failed",
                format!("cannot write {}: {error}", path.display()),
            )
        })?;
    }
    Suite::read(&playbook, global)?.plan(true, global)?;
    let written: Vec<&PathBuf> = files.keys().chain(own.last()).collect();
    global.emit(&json!({"written": written}), || {
        let lines: Vec<String> = written
            .iter()
            .map(|path| format!("wrote {}\n", path.display()))
            .collect();
        printable(&format!(
            "{}\nTest it with no cluster:  flow test {}\n",
            lines.concat(),
            shell_word(&playbook.to_string_lossy())
        ))
        .into_owned()
    })?;
    Ok(Exit::Success)
}

/// The embedded file `name`, its tests, and the files beside it that it names, such as playbooks that it calls.
fn with_companions(name: &'static str) -> IndexMap<&'static str, Arc<Source>> {
    let tests = tests_of(Path::new(name));
    let files = Files::from(embedded::FILES);
    let all: Vec<_> = (files.embedded_paths().into_iter())
        .filter_map(|path| Some((path, files.embedded(path)?)))
        .collect();
    let mut wanted: IndexMap<_, _> = all
        .iter()
        .filter(|(path, _)| *path == name || Path::new(path) == tests)
        .cloned()
        .collect();
    let names = |text: &str, path: &str| {
        text.split(|c: char| c.is_whitespace() || "\"',[]{}".contains(c))
            .any(|word| word.trim_start_matches("./") == path)
    };
    while let Some((path, source)) = all.iter().find(|(path, _)| {
        !wanted.contains_key(path) && wanted.values().any(|source| names(source.text(), path))
    }) {
        wanted.insert(*path, Arc::clone(source));
    }
    wanted
}

/// Points an editor at the schema that is written beside the copy.
fn own_schema_line(text: &str) -> String {
    let text = text.replace("../schemas/workflow.json", &format!("./{SCHEMA}"));
    text.split_inclusive('\n')
        .filter(|line| !line.contains("../schemas/"))
        .collect()
}
