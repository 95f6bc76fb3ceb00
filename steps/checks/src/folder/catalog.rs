//! Finds check folders by name, and remembers those that a run uses.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use flow_engine::{Diagnostic, Diagnostics, Files, Registry, StepType};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::definition::CheckFolder;
use super::list_step::RunChecks;
use super::location::{CHECKS, Location, Sources};
use super::validate::is_check_name;

/// A check's name, and the folder of the workflow that uses it. Two workflows of one run may each
/// have a check of that name beside them.
type Key = (String, Option<PathBuf>);

/// The check folders that workflows can use.
#[derive(Debug)]
pub struct CheckFolders {
    /// The names of the built-in steps, which no folder may take.
    built_in: Vec<String>,
    used: RefCell<BTreeMap<Key, Rc<CheckFolder>>>,
    /// The checks of a resumed run, as they were when it began.
    stored: RefCell<BTreeMap<Key, Sources>>,
}

/// A check in a stored run. Fields may be added to this format, and never changed.
#[derive(Serialize, Deserialize)]
struct StoredCheck {
    name: String,
    beside: Option<PathBuf>,
    files: Sources,
}

impl CheckFolders {
    /// No folder may take the name of a step of `registry`.
    pub fn new(registry: &Registry) -> Self {
        let names = registry.built_in_names().chain([RunChecks::NAME]);
        Self {
            built_in: names.map(str::to_owned).collect(),
            used: RefCell::default(),
            stored: RefCell::default(),
        }
    }

    /// The check called `name`, from the nearest place that has one. Other folders are read only
    /// as far as their names, so their mistakes do not matter.
    pub fn find(&self, name: &str, files: &Files) -> Result<Option<Rc<CheckFolder>>, Diagnostics> {
        let key = (name.to_owned(), files.folder().map(Path::to_owned));
        if let Some(check) = self.used.borrow().get(&key) {
            return Ok(Some(Rc::clone(check)));
        }
        let check = match self.stored.borrow().get(&key) {
            Some(sources) => Some(CheckFolder::load(&Location::Stored(sources.clone()))?),
            None if is_check_name(name) => self.search(name, files)?,
            None => None,
        };
        let check = check.map(Rc::new);
        let found = check.iter().map(|check| (key.clone(), Rc::clone(check)));
        self.used.borrow_mut().extend(found);
        Ok(check)
    }

    /// Like [`Self::find`], but it is a mistake if no check has that name.
    pub fn require(&self, name: &str, files: &Files) -> Result<Rc<CheckFolder>, Diagnostics> {
        self.find(name, files)?.ok_or_else(|| {
            let names = Self::names(files);
            Diagnostic::new(format!("no check folder is named `{name}`"))
                .suggesting(name, names.iter().map(String::as_str))
                .into()
        })
    }

    fn search(&self, name: &str, files: &Files) -> Result<Option<CheckFolder>, Diagnostics> {
        let last_word = name.rsplit('.').next().unwrap_or(name);
        // A folder that is too broken to tell its name is known by the name of the folder.
        let is_meant = |location: &&Location| match location.check_name() {
            Some(own) => own == name,
            None => [last_word, name]
                .iter()
                .any(|word| location.path().ends_with(word)),
        };
        for place in Location::by_place(files) {
            if let Some(location) = place.iter().find(is_meant) {
                return self.load(location, &place).map(Some);
            }
        }
        Ok(None)
    }

    /// Refuses a name that a built-in step has, or one of the `neighbours`.
    fn load(
        &self,
        location: &Location,
        neighbours: &[Location],
    ) -> Result<CheckFolder, Diagnostics> {
        let check = CheckFolder::load(location)?;
        let name = check.name();
        let real = |location: &Location| {
            let path = location.path();
            path.canonicalize().unwrap_or_else(|_| path.to_owned())
        };
        let is_rival = |other: &&Location| {
            real(other) != real(location) && other.check_name().as_deref() == Some(name)
        };
        let owner = if self.built_in.iter().any(|built_in| built_in == name) {
            "a built-in step".to_owned()
        } else if let Some(other) = neighbours.iter().find(is_rival) {
            format!("the check in {}", other.path().display())
        } else {
            return Ok(check);
        };
        let message = format!("`{name}` is already the name of {owner}");
        let mistake = check.document.mistake(&["name"], message);
        Err(mistake.with_hint("give this check another name").into())
    }

    /// The names of all checks, broken ones included.
    pub fn names(files: &Files) -> BTreeSet<String> {
        let all = Location::by_place(files).into_iter().flatten();
        all.filter_map(|location| location.check_name()).collect()
    }

    /// The check in the folder `path`, or whose `check.yaml` that is. `None` if it is neither.
    pub fn at(&self, path: &Path) -> Option<Result<CheckFolder, Diagnostics>> {
        let location = Location::at(path)?;
        let parent = location.path().canonicalize().unwrap_or_default();
        let neighbours = match parent.parent().filter(|parent| parent.ends_with(CHECKS)) {
            Some(parent) => Location::inside(parent),
            None => Vec::new(),
        };
        Some(self.load(&location, &neighbours))
    }

    /// The check folders at `path`: that folder itself, or those in it or in its `checks/`.
    pub fn folders_at(path: &Path) -> Vec<PathBuf> {
        let path = path.strip_prefix(".").unwrap_or(path);
        let here = if path.as_os_str().is_empty() {
            Path::new(".")
        } else {
            path
        };
        if let Some(location) = Location::at(here) {
            return vec![location.path().to_owned()];
        }
        let is_checks = here.canonicalize().is_ok_and(|real| real.ends_with(CHECKS));
        let inside = Location::inside(&if is_checks {
            here.to_owned()
        } else {
            path.join(CHECKS)
        });
        let checks = inside.iter().filter(|location| location.is_check());
        checks.map(|location| location.path().to_owned()).collect()
    }

    /// The text of the checks that have been found so far, to be stored with a run.
    pub(super) fn store(&self) -> Value {
        let stored = |((name, beside), check): (&Key, &Rc<CheckFolder>)| StoredCheck {
            name: name.clone(),
            beside: beside.clone(),
            files: check.sources.clone(),
        };
        let all: Vec<StoredCheck> = self.used.borrow().iter().map(stored).collect();
        let value = (!all.is_empty()).then(|| serde_json::to_value(all).ok());
        value.flatten().unwrap_or_default()
    }

    /// Makes [`Self::find`] give the checks that [`Self::store`] saved, whatever the folders hold now.
    pub(super) fn restore(&self, stored: &Value) -> Result<(), Diagnostic> {
        let all = Option::<Vec<StoredCheck>>::deserialize(stored).map_err(|error| {
            Diagnostic::new(format!("the run's stored checks cannot be read: {error}"))
        })?;
        let entry = |check: StoredCheck| ((check.name, check.beside), check.files);
        *self.stored.borrow_mut() = all.into_iter().flatten().map(entry).collect();
        self.used.borrow_mut().clear();
        Ok(())
    }
}
