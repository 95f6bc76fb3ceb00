//! Finds and reads a workflow, and the files that it calls or includes.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::grammar::{StepKeys, WorkflowKeys};
use super::{SiteInputs, Workflow, names_a_file, read};
use crate::shape::Type;
use crate::{Diagnostic, Diagnostics, Files, Registry, Source};

const DEEPEST_CALL: usize = 16;

/// The folder whose files are also looked for in the project and in the embedded set.
const PARTS: &str = "parts";

/// Where a workflow comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A file.
    File(PathBuf),
    /// A path in the embedded set, such as `gb200-eks.yaml`.
    Embedded(String),
}

/// The text of a workflow and of all that it calls or includes. A resumed run reads this, not the files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// The workflow that was run comes first.
    files: Vec<(Origin, Arc<Source>)>,
    /// For each name that had to be looked up: the file that has it, the name, and what it led to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lookups: Vec<(Origin, String, Origin)>,
    /// The site's values that replaced the defaults of inputs.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub(super) site: Map<String, Value>,
    /// The step types that came from files, as their [`StepFinder`](crate::StepFinder) stores them.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    found_steps: Value,
    /// The inputs of the workflow and of all that it calls.
    #[serde(skip)]
    pub(super) input_names: BTreeSet<String>,
}

impl Snapshot {
    /// Holds one workflow's text, for [`Workflow::load_from`].
    pub fn of(origin: Origin, source: Arc<Source>) -> Self {
        Self {
            files: vec![(origin, source)],
            ..Self::default()
        }
    }

    /// Holds the text of the workflow at `origin`, for [`Workflow::load_from`].
    pub fn read(origin: &Origin, files: &Files) -> Result<Self, Diagnostic> {
        Ok(Self::of(origin.clone(), origin.read(files)?))
    }

    /// Adds the step types that `registry` has found in files. Call it after the preflight, which
    /// finds those that only an input names.
    #[must_use]
    pub fn with_found_steps(&self, registry: &Registry) -> Self {
        Self {
            found_steps: registry.store_found_steps(),
            ..self.clone()
        }
    }

    /// The inputs of the workflow that was just loaded, and of all that it calls.
    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.input_names.iter().map(String::as_str)
    }

    /// The user's files that a shipped playbook took in place of its own parts, if they differ.
    pub fn replaced_parts(&self, files: &Files) -> BTreeSet<&str> {
        let mut replaced = BTreeSet::new();
        for (from, name, found) in &self.lookups {
            let own = self.files.iter().find(|(origin, _)| origin == found);
            if let (Origin::Embedded(_), Some((Origin::File(_), own))) = (from, own)
                && files
                    .embedded(name)
                    .is_some_and(|shipped| shipped.text() != own.text())
            {
                replaced.insert(own.name());
            }
        }
        replaced
    }

    /// The folders of the workflow and of all that it calls or includes. A shipped one has none.
    pub fn folders(&self) -> BTreeSet<Option<PathBuf>> {
        self.files
            .iter()
            .map(|(origin, _)| origin.folder())
            .collect()
    }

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
        let files = files.into();
        let snapshot = Snapshot::read(origin, &files)?;
        Self::load_from(snapshot, &SiteInputs::default(), &files, registry)
    }

    /// Like [`Workflow::load`], for the first workflow of `snapshot`, with a site's values for inputs.
    pub fn load_from(
        snapshot: Snapshot,
        site: &SiteInputs,
        files: &Files,
        registry: &Registry,
    ) -> Result<(Rc<Self>, Snapshot), Diagnostics> {
        let origin = snapshot.origin()?.clone();
        let mut loader = Loader {
            registry,
            site,
            workflow_keys: Type::of::<WorkflowKeys>(),
            step_keys: Type::of::<StepKeys>(),
            found: Diagnostics::default(),
            files: files.beside(origin.folder()),
            snapshot,
            loaded: HashMap::new(),
            calling: Vec::new(),
        };
        let workflow = loader.load(&origin)?;
        loader.found.or(())?;
        let workflow = workflow.ok_or_else(|| Diagnostic::new("the workflow cannot be read"))?;
        Ok((workflow, loader.snapshot))
    }

    /// Reads the workflow of a stored run.
    pub fn load_again(
        snapshot: &Snapshot,
        files: impl Into<Files>,
        registry: &Registry,
    ) -> Result<Rc<Self>, Diagnostics> {
        registry.restore_found_steps(&snapshot.found_steps)?;
        Self::load_from(
            snapshot.clone(),
            &SiteInputs::default(),
            &files.into(),
            registry,
        )
        .map(|(workflow, _)| workflow)
    }
}

pub(super) struct Loader<'a> {
    pub(super) registry: &'a Registry,
    pub(super) site: &'a SiteInputs,
    pub(super) workflow_keys: Type,
    pub(super) step_keys: Type,
    pub(super) found: Diagnostics,
    /// Those of the workflow that is run.
    files: Files,
    pub(super) snapshot: Snapshot,
    /// `None` for a file that could not be parsed.
    loaded: HashMap<Origin, Option<Rc<Workflow>>>,
    /// The chain of calls that is being loaded, each by its [`Origin::identity`] and the name that messages show.
    calling: Vec<(Origin, String)>,
}

impl Loader<'_> {
    /// Whether the workflow being read is the one that is run, and not one that it calls.
    pub(super) fn is_outermost(&self) -> bool {
        self.calling.len() == 1
    }

    /// Loads the workflow that a step calls. An `Err` is a mistake in that step, such as a missing
    /// file. Mistakes in the file itself go to `found`.
    pub(super) fn load(&mut self, origin: &Origin) -> Result<Option<Rc<Workflow>>, Diagnostic> {
        if let Some(loaded) = self.loaded.get(origin) {
            return Ok(loaded.clone());
        }
        let source = self.source(origin)?;
        let identity = origin.identity();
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

    /// The file's text, which is read only once.
    pub(super) fn source(&mut self, origin: &Origin) -> Result<Arc<Source>, Diagnostic> {
        let stored = &mut self.snapshot.files;
        if let Some((_, source)) = stored.iter().find(|(stored, _)| stored == origin) {
            return Ok(Arc::clone(source));
        }
        let source = origin.read(&self.files)?;
        stored.push((origin.clone(), Arc::clone(&source)));
        Ok(source)
    }

    /// The file that `name` means in a `uses` or an `include` of the file `from`.
    pub(super) fn resolve(&mut self, from: &Origin, name: &str) -> Result<Origin, Diagnostic> {
        let mut earlier = self.snapshot.lookups.iter();
        if let Some((.., found)) =
            earlier.find(|(file, written, _)| file == from && written == name)
        {
            return Ok(found.clone());
        }
        let sibling = from.sibling(name);
        let is_stored = self
            .snapshot
            .files
            .iter()
            .any(|(stored, _)| *stored == sibling);
        let found = if !names_a_file(name) {
            self.playbook(name)?
        } else if name.split('/').next() != Some(PARTS) || (is_stored && from.folder().is_some()) {
            return Ok(sibling);
        } else {
            self.part(name, sibling)?
        };
        (self.snapshot.lookups).push((from.clone(), name.to_owned(), found.clone()));
        Ok(found)
    }

    /// The shipped playbooks, each by its name and its path.
    pub(super) fn playbooks(&self) -> Vec<(&'static str, &'static str)> {
        let paths = self.files.embedded_paths().into_iter();
        let at_the_top = paths.filter(|path| !path.contains('/') && names_a_file(path));
        (at_the_top.filter_map(|path| Some((path.rsplit_once('.')?.0, path)))).collect()
    }

    fn playbook(&self, name: &str) -> Result<Origin, Diagnostic> {
        let playbooks = self.playbooks();
        if let Some((_, path)) = playbooks.iter().find(|(bare, _)| *bare == name) {
            return Ok(Origin::Embedded((*path).to_owned()));
        }
        let unknown = Diagnostic::new(format!("no playbook is named `{name}`"));
        let part = format!("{PARTS}/{name}.yaml");
        Err(if self.files.list(PARTS).contains(&part) {
            unknown.with_hint(format!("did you mean `{part}`?"))
        } else {
            unknown.suggesting(name, playbooks.iter().map(|(bare, _)| *bare))
        })
    }

    fn part(&self, name: &str, sibling: Origin) -> Result<Origin, Diagnostic> {
        if matches!(&sibling, Origin::File(path) if path.exists()) {
            return Ok(sibling);
        }
        let embedded = || {
            self.files
                .embedded(name)
                .map(|_| Origin::Embedded(name.to_owned()))
        };
        let found = self.files.own(name).map(Origin::File).or_else(embedded);
        found.ok_or_else(|| {
            let known = self.files.list(PARTS);
            Diagnostic::new(format!(
                "cannot read {name}: it is not beside the workflow, in the project or among the shipped parts"
            ))
            .suggesting(name, known.iter().map(String::as_str))
        })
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

    /// The same for every path that leads to one file.
    pub(super) fn identity(&self) -> Self {
        match self {
            Self::File(path) => Self::File(path.canonicalize().unwrap_or_else(|_| path.clone())),
            Self::Embedded(_) => self.clone(),
        }
    }

    fn read(&self, files: &Files) -> Result<Arc<Source>, Diagnostic> {
        match self {
            Self::File(path) => Source::read(path),
            Self::Embedded(name) => (files.embedded(name))
                .ok_or_else(|| Diagnostic::new(format!("no playbook is named {name}"))),
        }
    }

    /// The workflow that `uses: relative` names from inside this one.
    fn sibling(&self, relative: &str) -> Self {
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
