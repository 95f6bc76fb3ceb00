//! Finds the files that a workflow draws on: the user's own first, then those that ship with `flow`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use include_dir::{Dir, DirEntry};

use crate::{Diagnostic, Source};

/// The contents of `workflows/`, as `include_dir!` gives them.
pub type Embedded = &'static [DirEntry<'static>];

/// The folders that all workflows of a project share. Any other file, such as a batch script,
/// belongs to one workflow and is looked for only beside it.
const SHARED: [&str; 5] = ["checks", "hardware", "parts", "presets", "runtimes"];

/// How many levels of folders [`Files::list`] enters. It also ends a loop of symbolic links.
const DEEPEST: usize = 4;

/// The places in which a workflow's files are looked for.
///
/// `hardware/my-node.yaml` is looked for beside the workflow, then in the project's folders, and
/// last in the embedded set.
#[derive(Clone, Debug, Default)]
pub struct Files {
    folder: Option<PathBuf>,
    /// Searched after `folder`, in this order.
    project: Vec<PathBuf>,
    embedded: Embedded,
}

impl From<Embedded> for Files {
    fn from(embedded: Embedded) -> Self {
        Self::new(None, embedded)
    }
}

impl Files {
    /// Looks in `folder`, then in `embedded`. An embedded playbook has no folder.
    pub fn new(folder: Option<PathBuf>, embedded: Embedded) -> Self {
        Self {
            folder,
            project: Vec::new(),
            embedded,
        }
    }

    /// Also looks in `folders` for checks, hardware, parts, presets and runtimes. They come after
    /// the folders that are searched already, and before the embedded set.
    #[must_use]
    pub fn then_in(mut self, folders: impl IntoIterator<Item = PathBuf>) -> Self {
        for folder in folders {
            let real = folder.canonicalize().ok();
            let mut known = self.folder.iter().chain(&self.project);
            if !known.any(|known| known.canonicalize().ok() == real) {
                self.project.push(folder);
            }
        }
        self
    }

    /// The files of a workflow in `folder` that this one calls. An embedded playbook has no folder
    /// of its own, so it shares its caller's.
    #[must_use]
    pub fn beside(&self, folder: Option<PathBuf>) -> Self {
        let callers = self.folder.iter().chain(&self.project).cloned();
        Self::new(folder.or_else(|| self.folder.clone()), self.embedded).then_in(callers)
    }

    /// The workflow's folder, unless it is embedded.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// A path that a user wrote in the workflow. In an embedded one it starts at the working folder.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        match &self.folder {
            Some(folder) => folder.join(relative),
            None => relative.as_ref().to_owned(),
        }
    }

    /// The user's folders in which `relative` is looked for, nearest first.
    pub fn folders_for(&self, relative: &str) -> impl Iterator<Item = &Path> + use<'_> {
        let top = relative.split('/').next().unwrap_or_default();
        let is_shared = SHARED.contains(&top);
        let project = self.project.iter().filter(move |_| is_shared);
        self.folder.iter().chain(project).map(PathBuf::as_path)
    }

    /// Where the user's own copy of `relative` is, if there is one.
    pub fn own(&self, relative: &str) -> Option<PathBuf> {
        self.own_copies(relative).next()
    }

    fn own_copies(&self, relative: &str) -> impl Iterator<Item = PathBuf> {
        self.folders_for(relative)
            .map(move |folder| folder.join(relative))
            .filter(|path| path.exists())
    }

    /// Reads `relative`, such as `hardware/p5.48xlarge.yaml`, from the first place that has it.
    pub fn find(&self, relative: &str) -> Result<Option<Arc<Source>>, Diagnostic> {
        match self.own(relative) {
            Some(path) => Source::read(&path).map(Some),
            None => Ok(self.embedded(relative)),
        }
    }

    /// Reads `relative` from every place that has it, nearest first, for files that add to each other.
    pub fn find_all(&self, relative: &str) -> Result<Vec<Arc<Source>>, Diagnostic> {
        let own = self.own_copies(relative).map(|path| Source::read(&path));
        own.chain(self.embedded(relative).map(Ok)).collect()
    }

    /// Reads `relative` from the embedded set alone.
    pub fn embedded(&self, relative: &str) -> Option<Arc<Source>> {
        let file = Dir::new("", self.embedded).get_file(relative)?;
        let name = format!("workflows/{relative}");
        Some(Source::new(name, file.contents_utf8()?))
    }

    /// Every file below `directory` in all places, sorted, as [`Files::find`] takes them.
    pub fn list(&self, directory: &str) -> Vec<String> {
        let prefix = format!("{directory}/");
        let embedded = self.embedded_paths().into_iter();
        let mut found: BTreeSet<String> = embedded
            .filter(|path| path.starts_with(&prefix))
            .map(str::to_owned)
            .collect();
        for folder in self.folders_for(directory) {
            walk(&folder.join(directory), directory, DEEPEST, &mut found);
        }
        found.into_iter().collect()
    }

    /// The path of every embedded file, sorted.
    pub fn embedded_paths(&self) -> Vec<&'static str> {
        let mut paths = Vec::new();
        let mut pending = vec![self.embedded];
        while let Some(entries) = pending.pop() {
            for entry in entries {
                match entry {
                    DirEntry::Dir(folder) => pending.push(folder.entries()),
                    DirEntry::File(file) => paths.extend(file.path().to_str()),
                }
            }
        }
        paths.sort_unstable();
        paths
    }
}

fn walk(path: &Path, relative: &str, depth: usize, found: &mut BTreeSet<String>) {
    for entry in path.read_dir().into_iter().flatten().flatten() {
        let name = format!("{relative}/{}", entry.file_name().to_string_lossy());
        if !entry.path().is_dir() {
            found.insert(name);
        } else if depth > 0 {
            walk(&entry.path(), &name, depth - 1, found);
        }
    }
}

#[cfg(test)]
mod tests {
    use include_dir::File;

    use super::*;

    const HARDWARE: Embedded = &[
        DirEntry::File(File::new("hardware/a.yaml", b"embedded")),
        DirEntry::File(File::new("hardware/b.yaml", b"embedded")),
        DirEntry::File(File::new("hardware/c.yaml", b"embedded")),
    ];
    const EMBEDDED: Embedded = &[DirEntry::Dir(Dir::new("hardware", HARDWARE))];

    #[test]
    fn the_nearest_copy_wins_and_only_shared_folders_reach_the_project() {
        let root = tempfile::tempdir().unwrap();
        for path in [
            "own/hardware/a.yaml",
            "project/hardware/a.yaml",
            "project/hardware/b.yaml",
            "project/hardware/d.yaml",
            "project/train.sh",
        ] {
            let file = root.path().join(path);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, path.split('/').next().unwrap()).unwrap();
        }
        let files = Files::new(Some(root.path().join("own")), EMBEDDED)
            .then_in([root.path().join("project"), root.path().join("own/../own")]);
        let text = |files: &Files, path| Some(files.find(path).unwrap()?.text().to_owned());
        for files in [files.beside(None), files.beside(Some("sub".into())), files] {
            assert_eq!(text(&files, "hardware/a.yaml").unwrap(), "own");
            assert_eq!(text(&files, "hardware/b.yaml").unwrap(), "project");
            assert_eq!(text(&files, "hardware/c.yaml").unwrap(), "embedded");
            assert_eq!(text(&files, "train.sh"), None);
            assert_eq!(files.find_all("hardware/a.yaml").unwrap().len(), 3);
            assert_eq!(files.list("hardware").len(), 4);
        }
    }
}
