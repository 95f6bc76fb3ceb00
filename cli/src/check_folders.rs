//! Lets a check folder stand where a command takes a playbook, and looks after `degraded` faults.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use flow_checks::folder::{CheckFolder, CheckFolders};
use flow_engine::text::printable;
use flow_engine::{Diagnostic, Diagnostics, Files, Origin, Registry, Snapshot, Source, suggestion};
use flow_model::Model;

use crate::embedded;
use crate::global::say;

/// The origin of the playbook that runs one check alone. No file is there: [`playbook`] makes its
/// text. `argument` is a check's name, its folder, or what [`playbook_path`] gave.
pub(crate) fn origin(argument: &Path) -> Result<Option<Origin>, Diagnostics> {
    // Names that clash with built-in steps are refused when the playbook is made.
    let folders = CheckFolders::new(&Registry::default());
    if let Some(check) = folders.at(argument) {
        return Ok(Some(Origin::File(playbook_path(&check?)?)));
    }
    let name = argument.file_name().unwrap_or_default().to_string_lossy();
    let origin = if argument.components().count() == 1 {
        Origin::Embedded(format!("{name}.yaml"))
    } else {
        Origin::File(argument.to_owned())
    };
    let files = embedded::files_for(origin.folder());
    let is_check = !argument.is_file() && folders.find(&name, &files)?.is_some();
    Ok(is_check.then_some(origin))
}

/// Makes `unknown` suggest a check, if one has a name like `argument`.
pub(crate) fn suggest(argument: &Path, unknown: Diagnostic) -> Diagnostic {
    let names = CheckFolders::names(&embedded::files_for(None));
    let written = argument.to_string_lossy();
    let near = |name: &str| suggestion(name, names.iter().map(String::as_str));
    let mut hints = [near(&written), near(&format!("site.{written}"))]
        .into_iter()
        .flatten();
    let is_sure = (unknown.hint.as_ref()).is_some_and(|hint| hint.ends_with('?'));
    Diagnostic {
        hint: hints
            .find(|hint| hint.ends_with('?'))
            .filter(|_| !is_sure)
            .or(unknown.hint),
        ..unknown
    }
}

/// The check's name in the folder that holds `checks/`, from where a workflow would find it.
pub(crate) fn playbook_path(check: &CheckFolder) -> Result<PathBuf, Diagnostic> {
    let real = check.folder().canonicalize().unwrap_or_default();
    let root = [check.folder(), &real].into_iter().find_map(|folder| {
        let checks = folder.parent().filter(|parent| parent.ends_with("checks"));
        checks?.parent()
    });
    let root = root.ok_or_else(|| {
        let folder = check.folder().display();
        Diagnostic::new(format!("no workflow would find the check in {folder}"))
            .with_hint("move its folder into one called checks")
    })?;
    let is_here = root.as_os_str().is_empty();
    Ok(if is_here { Path::new(".") } else { root }.join(check.name()))
}

/// The text of the playbook at `origin`, if that stands for a check.
pub(crate) fn playbook(
    origin: &Origin,
    files: &Files,
    registry: &Registry,
) -> Result<Option<Snapshot>, Diagnostics> {
    let name = match origin {
        Origin::File(path) if !path.exists() => path.file_name().and_then(|name| name.to_str()),
        Origin::File(_) => None,
        Origin::Embedded(path) => path.strip_suffix(".yaml"),
    };
    let check = CheckFolders::new(registry).find(name.unwrap_or_default(), files)?;
    Ok(check.map(|check| {
        let name = format!("the playbook for {}", check.name());
        Snapshot::of(origin.clone(), Source::new(name, &check.playbook()))
    }))
}

/// Refuses a `degraded` fault whose metric no check and no built-in step has.
pub(crate) fn verify_faults(
    model: &Model,
    snapshot: &Snapshot,
    registry: &Registry,
) -> Result<(), Diagnostics> {
    if !model.has_degraded_faults() {
        return Ok(());
    }
    let folders = CheckFolders::new(registry);
    let (mut metrics, mut broken) = (BTreeSet::new(), BTreeMap::new());
    let outermost = embedded::files_for(snapshot.origin()?.folder());
    for files in (snapshot.folders().into_iter()).map(|folder| outermost.beside(folder)) {
        for name in CheckFolders::names(&files) {
            match folders.require(&name, &files) {
                Ok(check) => metrics.extend(check.metrics()),
                Err(mistakes) => drop(broken.insert(name, mistakes.0)),
            }
        }
    }
    let mut mistakes = model.impossible_faults(&Vec::from_iter(metrics));
    if mistakes.is_empty() {
        return Ok(());
    }
    // The metric may be one of a check that cannot be read.
    mistakes.extend(broken.into_values().flatten());
    Err(Diagnostics(mistakes))
}

/// Says which `degraded` faults changed nothing in a rehearsal that has ended.
pub(crate) fn warn_of_unused_faults(model: Option<&Model>) {
    for fault in model.into_iter().flat_map(Model::unused_faults) {
        say(&printable(&format!("warning: {fault}")));
    }
}
