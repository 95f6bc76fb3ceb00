//! The files of `workflows/`, as they were when `flow` was built.

use std::path::{Path, PathBuf};

use flow_engine::{Diagnostic, Embedded, Files, Origin};
use include_dir::{Dir, include_dir};

use crate::config::Config;

const WORKFLOWS: Dir<'static> = include_dir!("$CARGO_MANIFEST_DIR/workflows");

pub(crate) static FILES: Embedded = WORKFLOWS.entries();

/// Where a workflow in `folder` finds its files: beside it, beside `flow.toml`, in the working
/// folder, and then in the embedded set. A shipped playbook has no folder.
pub(crate) fn files_for(folder: Option<PathBuf>) -> Files {
    let config = Config::locate(folder.as_deref());
    let project = config.as_deref().and_then(Path::parent);
    let here = Path::new(".");
    let project = project.filter(|project| here.canonicalize().ok().as_deref() != Some(project));
    Files::new(folder, FILES).then_in(project.into_iter().chain([here]).map(Path::to_owned))
}

/// The files that a command sees in `folder`.
pub(crate) fn behind(folder: impl Into<PathBuf>) -> Files {
    files_for(Some(folder.into()))
}

/// The YAML and TOML files directly in `folder` (such as `clusters`, or empty for the playbooks),
/// each as its bare name and its path.
pub(crate) fn named_in(folder: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    Files::from(FILES)
        .embedded_paths()
        .into_iter()
        .filter(move |path| Path::new(path).parent() == Some(Path::new(folder)))
        .filter_map(|path| {
            let file = path.rsplit('/').next()?;
            Some((
                file.strip_suffix(".yaml").or(file.strip_suffix(".toml"))?,
                path,
            ))
        })
}

/// What `name` means on a command line: a file, or else the embedded `kind` of that name in `folder`.
pub(crate) fn locate(name: &Path, folder: &str, kind: &str) -> Result<Origin, Diagnostic> {
    if name.exists() && !name.is_dir() {
        return Ok(Origin::File(name.to_owned()));
    }
    let text = name.to_string_lossy();
    if let Some((_, path)) = named_in(folder).find(|(bare, _)| *bare == text) {
        return Ok(Origin::Embedded(path.to_owned()));
    }
    let what = if name.is_dir() {
        "is a folder, and no"
    } else {
        "is no file, and no"
    };
    let stem = name.file_stem().unwrap_or_default().to_string_lossy();
    Err(
        Diagnostic::new(format!("`{text}` {what} {kind} has that name"))
            .suggesting(&stem, named_in(folder).map(|(bare, _)| bare)),
    )
}
