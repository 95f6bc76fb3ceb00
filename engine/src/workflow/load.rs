//! Finds and reads a workflow, and the workflows that it calls.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::grammar::{StepKeys, WorkflowKeys};
use super::{Workflow, read};
use crate::shape::Type;
use crate::{Diagnostic, Diagnostics, Files, Registry, Source};

const DEEPEST_CALL: usize = 16;

/// Where a workflow comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A file.
    File(PathBuf),
    /// A path in the embedded set, such as `gb200-eks.yaml`.
    Embedded(String),
}

/// The text of a workflow and of all that it calls. A resumed run reads this, not the files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// The workflow that was run comes first.
    files: Vec<(Origin, Arc<Source>)>,
}

impl Snapshot {
    /// Where the workflow that was run came from.
    pub fn origin(&self) -> Result<&Origin, Diagnostic> {
        self.files
            .first()
            .map(|(origin, _)| origin)
            .ok_or_else(|| Diagnostic::new("the stored run holds no workflow"))
    }
}

impl Workflow {
    /// Reads and checks a workflow, and gives every mistake in it and in those that it calls.
    pub fn load(
        origin: &Origin,
        files: impl Into<Files>,
        registry: &Registry,
    ) -> Result<(Rc<Self>, Snapshot), Diagnostics> {
        let mut loader = Loader::new(Snapshot::default(), files.into(), registry);
        let workflow = loader.load_root(origin)?;
        Ok((workflow, loader.snapshot))
    }

    /// Reads the workflow of a stored run.
    pub fn load_again(
        snapshot: &Snapshot,
        files: impl Into<Files>,
        registry: &Registry,
    ) -> Result<Rc<Self>, Diagnostics> {
        Loader::new(snapshot.clone(), files.into(), registry).load_root(snapshot.origin()?)
    }
}

pub(super) struct Loader<'a> {
    pub(super) registry: &'a Registry,
    pub(super) workflow_keys: Type,
    pub(super) step_keys: Type,
    pub(super) found: Diagnostics,
    files: Files,
    snapshot: Snapshot,
    /// `None` for a file that could not be parsed.
    loaded: HashMap<Origin, Option<Rc<Workflow>>>,
    /// The chain of calls that is being loaded, each by its one true name.
    calling: Vec<(Origin, String)>,
}

impl<'a> Loader<'a> {
    fn new(snapshot: Snapshot, files: Files, registry: &'a Registry) -> Self {
        Self {
            registry,
            workflow_keys: Type::of::<WorkflowKeys>(),
            step_keys: Type::of::<StepKeys>(),
            found: Diagnostics::default(),
            files,
            snapshot,
            loaded: HashMap::new(),
            calling: Vec::new(),
        }
    }

    fn load_root(&mut self, origin: &Origin) -> Result<Rc<Workflow>, Diagnostics> {
        let workflow = self.load(origin)?;
        std::mem::take(&mut self.found).or(())?;
        workflow.ok_or_else(|| Diagnostic::new("the workflow cannot be read").into())
    }

    /// An `Err` is the caller's mistake; the file's own go to `found`.
    pub(super) fn load(&mut self, origin: &Origin) -> Result<Option<Rc<Workflow>>, Diagnostic> {
        if let Some(loaded) = self.loaded.get(origin) {
            return Ok(loaded.clone());
        }
        let source = self.source(origin)?;
        let identity = match origin {
            Origin::File(path) => {
                Origin::File(path.canonicalize().unwrap_or_else(|_| path.clone()))
            }
            Origin::Embedded(_) => origin.clone(),
        };
        if let Some(start) = self
            .calling
            .iter()
            .position(|(other, _)| *other == identity)
        {
            let chain: Vec<&str> = self.calling[start..]
                .iter()
                .chain([&self.calling[start]])
                .map(|(_, name)| name.as_str())
                .collect();
            return Err(Diagnostic::new(format!(
                "these workflows form a cycle: {}",
                chain.join(" -> ")
            )));
        }
        if self.calling.len() > DEEPEST_CALL {
            return Err(Diagnostic::new(format!(
                "workflows call each other more than {DEEPEST_CALL} deep"
            )));
        }
        self.calling.push((identity, source.name().to_owned()));
        let files = self.files.beside(origin.folder());
        let workflow = read::workflow(self, origin, &source, files).map(Rc::new);
        self.calling.pop();
        self.loaded.insert(origin.clone(), workflow.clone());
        Ok(workflow)
    }

    fn source(&mut self, origin: &Origin) -> Result<Arc<Source>, Diagnostic> {
        if let Some((_, source)) = self
            .snapshot
            .files
            .iter()
            .find(|(stored, _)| stored == origin)
        {
            return Ok(Arc::clone(source));
        }
        let source = match origin {
            Origin::File(path) => Source::read(path)?,
            Origin::Embedded(name) => self
                .files
                .embedded(name)
                .ok_or_else(|| Diagnostic::new(format!("no playbook is named {name}")))?,
        };
        self.snapshot
            .files
            .push((origin.clone(), Arc::clone(&source)));
        Ok(source)
    }
}

impl Origin {
    /// The folder at which its relative paths start, unless it is embedded.
    pub fn folder(&self) -> Option<PathBuf> {
        match self {
            Self::File(path) => Some(
                path.parent()
                    .filter(|parent| !parent.as_os_str().is_empty())
                    .unwrap_or(Path::new("."))
                    .to_owned(),
            ),
            Self::Embedded(_) => None,
        }
    }

    /// The workflow that `uses: relative` names from inside this one.
    pub(super) fn sibling(&self, relative: &str) -> Self {
        let relative = relative.strip_prefix("./").unwrap_or(relative);
        match self {
            Self::File(path) => Self::File(path.with_file_name("").join(relative)),
            Self::Embedded(name) => Self::Embedded(
                Path::new(name)
                    .with_file_name(relative)
                    .display()
                    .to_string(),
            ),
        }
    }
}
