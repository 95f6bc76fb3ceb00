//! Where the files of one check folder are read from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use flow_engine::document::Document;
use flow_engine::{Diagnostic, Files, Source};

/// The folder that holds check folders.
pub(super) const CHECKS: &str = "checks";

/// What a check's description may be called.
const FILE_NAMES: [&str; 3] = ["check.yaml", "check.yml", "check.toml"];

/// The files that make up a check, by their paths from its folder.
pub(super) type Sources = BTreeMap<String, Arc<Source>>;

#[derive(Clone, Debug)]
pub(super) enum Location {
    Disk(PathBuf),
    /// A folder of the set that ships with `flow`.
    Embedded(Files, PathBuf),
    /// The copy that was stored when a run began.
    Stored(Sources),
}

impl Location {
    /// The check folders in each place that `files` searches, nearest place first.
    pub(super) fn by_place(files: &Files) -> Vec<Vec<Self>> {
        let on_disk = files.folders_for(CHECKS).map(|place| {
            let place = place.strip_prefix(".").unwrap_or(place);
            Self::inside(&place.join(CHECKS))
        });
        let paths = files.embedded_paths();
        let shipped: BTreeSet<PathBuf> = (paths.into_iter().map(Path::new))
            .filter(|path| path.starts_with(CHECKS) && path.components().count() > 2)
            .map(|path| path.components().take(2).collect())
            .collect();
        let embedded = |path| Self::Embedded(files.clone(), path);
        on_disk
            .chain([shipped.into_iter().map(embedded).collect()])
            .collect()
    }

    /// The folders directly inside `parent`, in order of name.
    pub(super) fn inside(parent: &Path) -> Vec<Self> {
        let entries = parent.read_dir().into_iter().flatten().flatten();
        let folders: BTreeSet<PathBuf> = entries
            .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
            .map(|entry| entry.path())
            .filter(|path| path.is_dir())
            .collect();
        folders.into_iter().map(Self::Disk).collect()
    }

    /// The check folder that `path` is, or whose `check.yaml` it is.
    pub(super) fn at(path: &Path) -> Option<Self> {
        let holds = |name: &&str| path.join(name).is_file();
        if FILE_NAMES.iter().any(holds) || (path.is_dir() && is_in_checks(path)) {
            return Some(Self::Disk(path.to_owned()));
        }
        let is_description = FILE_NAMES.iter().any(|name| path.ends_with(name));
        // A playbook may be called check.yaml too.
        let is_playbook = || {
            let document = Source::read(path).map(|source| Document::parse(&source));
            matches!(document, Ok(Ok(document)) if document.has(&["flow"]))
        };
        let folder = path.parent().filter(|_| is_description && path.is_file())?;
        let is_here = folder.as_os_str().is_empty();
        let folder = if is_here { Path::new(".") } else { folder };
        (!is_playbook()).then(|| Self::Disk(folder.to_owned()))
    }

    pub(super) fn path(&self) -> &Path {
        match self {
            Self::Disk(path) | Self::Embedded(_, path) => path,
            Self::Stored(_) => Path::new(""),
        }
    }

    /// `None` if there is no such file.
    pub(super) fn read(&self, relative: &str) -> Result<Option<Arc<Source>>, Diagnostic> {
        match self {
            Self::Disk(folder) => {
                let path = folder.join(relative);
                path.is_file().then(|| Source::read(&path)).transpose()
            }
            Self::Embedded(files, folder) => {
                let mut path = folder.clone();
                for part in Path::new(relative).components() {
                    match part {
                        Component::ParentDir => drop(path.pop()),
                        Component::Normal(name) => path.push(name),
                        _ => {}
                    }
                }
                Ok(files.embedded(&path.to_string_lossy()))
            }
            Self::Stored(sources) => Ok(sources.get(relative).cloned()),
        }
    }

    /// The check's description, with the name of its file.
    pub(super) fn description(&self) -> Result<(&'static str, Arc<Source>), Diagnostic> {
        for name in FILE_NAMES {
            if let Some(source) = self.read(name)? {
                return Ok((name, source));
            }
        }
        let message = format!("{} has no check.yaml", self.path().display());
        Err(Diagnostic::new(message).with_hint("`flow init --check NAME` writes one to start from"))
    }

    /// Whether the folder has a description, and so is meant as a check.
    pub(super) fn is_check(&self) -> bool {
        FILE_NAMES
            .iter()
            .any(|name| !matches!(self.read(name), Ok(None)))
    }

    /// The name that the check gives itself, even if its file has mistakes.
    pub(super) fn check_name(&self) -> Option<String> {
        let (_, source) = self.description().ok()?;
        if let Ok(document) = Document::parse(&source) {
            return document.read_at(&["name"]).ok();
        }
        let mut lines = source.text().lines();
        let written = lines.find_map(|line| line.strip_prefix("name:"))?;
        let word = written.split_whitespace().next()?;
        Some(word.trim_matches(['"', '\'']).to_owned())
    }
}

/// Whether the folder lies directly in one called `checks`.
fn is_in_checks(folder: &Path) -> bool {
    let real = folder.canonicalize().unwrap_or_default();
    real.parent().is_some_and(|parent| parent.ends_with(CHECKS))
}
