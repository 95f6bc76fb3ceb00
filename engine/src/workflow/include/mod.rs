//! `include`: makes one workflow of a file and the files that it includes.

mod merge;
mod order;
mod sources;

use std::rc::Rc;
use std::sync::Arc;

pub(super) use self::order::chain;
pub(super) use self::sources::Sources;
use self::sources::{Bindings, bind_input, bind_step};
use super::load::Loader;
use super::{Input, Origin};
use crate::document::{self, Entry, Kind, Node, Span};
use crate::expr::{Binding, Variable};
use crate::shape::Mismatch;
use crate::{Source, suggestion};

const DEEPEST: usize = 16;
const MOST_FILES: usize = 1000;
const MOST_MIB: usize = 64;

/// What a file declares, together with all that it includes.
#[derive(Clone, Default)]
pub(super) struct Declared {
    pub(super) inputs: Vec<Entry>,
    pub(super) pools: Vec<Entry>,
    pub(super) outputs: Option<Node>,
    /// The names of the top-level steps.
    steps: Vec<String>,
}

/// The steps of one file, or of one `steps` entry of an `include`.
pub(super) struct Section {
    pub(super) steps: Vec<Entry>,
    /// The `if` of each `include` entry that led here.
    pub(super) conditions: Vec<Node>,
}

/// A file that has been included, and how.
struct Included {
    identity: Origin,
    /// The entry that names it.
    entry: Node,
    declared: Declared,
    bindings: Vec<Rc<Bindings>>,
    conditions: Vec<Node>,
}

pub(super) struct Splicer<'a, 'r> {
    loader: &'a mut Loader<'r>,
    pub(super) sources: Sources,
    /// In the order in which they are to run.
    pub(super) sections: Vec<Section>,
    pub(super) found: Vec<Mismatch>,
    included: Vec<Included>,
    /// The files that are being read, outermost first, each with the name that messages show.
    open: Vec<(Origin, String)>,
    /// The `rename` and `with` of the entries that led to the file being read.
    bindings: Vec<Rc<Bindings>>,
    conditions: Vec<Node>,
}

impl<'a, 'r> Splicer<'a, 'r> {
    pub(super) fn new(loader: &'a mut Loader<'r>) -> Self {
        Self {
            loader,
            sources: Sources::default(),
            sections: Vec::new(),
            found: Vec::new(),
            included: Vec::new(),
            open: Vec::new(),
            bindings: Vec::new(),
            conditions: Vec::new(),
        }
    }

    /// Reads the workflow's own file. Gives its top-level keys and what it declares, or `None` if
    /// it or a file that it includes cannot be used.
    pub(super) fn workflow(
        &mut self,
        origin: &Origin,
        source: &Arc<Source>,
    ) -> Option<(Node, Declared)> {
        let (root, declared) = self.file(origin, source)?;
        if self.sections.is_empty() {
            if self.found.is_empty() {
                let span = root
                    .entries()
                    .first()
                    .map_or(&root.span, |key| &key.key_span);
                self.refuse(span, "`steps` is missing".to_owned(), None);
            }
            return None;
        }
        self.refuse_repeated_steps();
        Some((root, declared))
    }

    fn refuse(&mut self, span: &Span, message: String, hint: Option<String>) {
        self.found.push(Mismatch::new(span, message, hint));
    }

    fn file(&mut self, origin: &Origin, source: &Arc<Source>) -> Option<(Node, Declared)> {
        let found = &mut self.loader.found;
        let mut root = document::parse(source, found)
            .map_err(|mistake| found.push(mistake))
            .ok()?;
        let start = self.sources.add(origin, source, self.bindings.clone());
        root.shift(start);
        self.check_kind(&root, start)?;
        let (steps, outputs) = (root.take("steps"), root.take("outputs"));
        let is_included = !self.open.is_empty();
        let mut mismatches = self.loader.workflow_keys.mismatches(&root);
        // The workflow's own file says which version of the language its parts are in.
        mismatches.retain(|mismatch| !is_included || mismatch.message != "`flow` is missing");
        let has_bad_entry = (mismatches.iter())
            .any(|mismatch| mismatch.path.first().is_some_and(|key| key == "include"));
        self.found.extend(mismatches);
        if has_bad_entry {
            return None;
        }
        self.open
            .push((origin.identity(), source.name().to_owned()));
        let include = root.take("include").filter(|node| node.kind != Kind::Null);
        let entries = include.as_ref().map_or(&[][..], Node::one_or_many);
        // Collected first, so that a missing file does not hide the mistakes of the next one.
        let parts: Vec<_> = entries
            .iter()
            .map(|entry| self.entry(origin, entry))
            .collect();
        self.open.pop();
        let steps = steps.map_or_else(Vec::new, |steps| self.section(steps));
        let mut own = |key| root.take(key).map_or_else(Vec::new, Node::into_entries);
        let own = Declared {
            inputs: own("inputs"),
            pools: own("pools"),
            outputs,
            steps,
        };
        let declared = self.merge(parts.into_iter().collect::<Option<_>>()?, own);
        Some((root, declared))
    }

    /// Refuses a file that is no workflow, or is one of another version.
    fn check_kind(&mut self, root: &Node, start: usize) -> Option<()> {
        let mut keys = ["flow", "steps", "include"].into_iter();
        let declares_inputs = !self.open.is_empty() && root.get("inputs").is_some();
        if !declares_inputs && keys.all(|key| root.get(key).is_none()) {
            let hint = "a workflow is a map with `flow: 1` and `steps`".to_owned();
            self.refuse(
                &(start..start),
                "this is not a workflow".to_owned(),
                Some(hint),
            );
            return None;
        }
        let is_other = |version: &&Node| version.to_value().as_u64().is_some_and(|one| one != 1);
        if let Some(version) = root.get("flow").filter(is_other) {
            let message = "this `flow` reads version 1 of the workflow language only";
            self.refuse(&version.span, message.to_owned(), None);
            return None;
        }
        Some(())
    }

    /// Adds the steps as a section, and gives their names as the file has them.
    fn section(&mut self, steps: Node) -> Vec<String> {
        self.found.extend(lacks_steps(&steps));
        let mut steps = steps.into_entries();
        let rename = |step: &mut Entry| {
            let new = bind_step(&self.bindings, &step.key).to_owned();
            std::mem::replace(&mut step.key, new)
        };
        let names = steps.iter_mut().map(rename).collect();
        let conditions = self.conditions.clone();
        self.sections.push(Section { steps, conditions });
        names
    }

    /// One entry of the `include` of the file at `origin`.
    fn entry(&mut self, origin: &Origin, entry: &Node) -> Option<Declared> {
        let key = |key| entry.get(key).filter(|node| node.kind != Kind::Null);
        let file = key("file").or(entry.text().map(|_| entry));
        let outer_conditions = self.conditions.len();
        self.conditions.extend(key("if").cloned());
        let declared = match (file, key("steps")) {
            (Some(file), None) => {
                self.bindings.push(Rc::new(bindings_of(entry)));
                let declared = self.included_file(origin, file);
                self.bindings.pop();
                declared.map(|declared| self.as_seen_from_outside(declared, entry, file))
            }
            (None, Some(steps))
                if key("rename")
                    .or(key("rename_steps"))
                    .or(key("with"))
                    .is_none() =>
            {
                Some(Declared {
                    steps: self.section(steps.clone()),
                    ..Declared::default()
                })
            }
            _ => {
                let message = "an entry of `include` has either `file` or `steps`";
                let hint = "`rename`, `rename_steps` and `with` stand only beside `file`";
                self.refuse(&entry.span, message.to_owned(), Some(hint.to_owned()));
                None
            }
        };
        self.conditions.truncate(outer_conditions);
        declared
    }

    fn included_file(&mut self, from: &Origin, file: &Node) -> Option<Declared> {
        let opened = (self.loader.resolve(from, file.text()?))
            .and_then(|origin| Ok((self.loader.source(&origin)?, origin)));
        let (source, origin) = match opened {
            Ok(opened) => opened,
            Err(mistake) if mistake.place.is_some() => {
                self.loader.found.push(mistake);
                return None;
            }
            Err(mistake) => {
                self.refuse(&file.span, mistake.message, mistake.hint);
                return None;
            }
        };
        let identity = origin.identity();
        if let Some(earlier) = self
            .included
            .iter()
            .find(|one| self.repeats(one, &identity))
        {
            let declared = earlier.declared.clone();
            // Two files may share a part. One list that names it twice means to run it twice.
            if !declared.steps.is_empty()
                && self
                    .sources
                    .are_in_one_file(&earlier.entry.span, &file.span)
            {
                let place = self.sources.line_of(&earlier.entry.span);
                let message = format!("{} is already included, at {place}", source.name());
                let hint = "to run its steps again, give them new names with `rename_steps`";
                self.refuse(&file.span, message, Some(hint.to_owned()));
            }
            return Some(declared);
        }
        if let Some(message) = self.obstacle(&identity) {
            self.refuse(&file.span, message, None);
            return None;
        }
        let (_, declared) = self.file(&origin, &source)?;
        self.included.push(Included {
            identity,
            entry: file.clone(),
            declared: declared.clone(),
            bindings: self.bindings.clone(),
            conditions: self.conditions.clone(),
        });
        Some(declared)
    }

    /// Whether including `identity` here would add nothing to what `earlier` did.
    fn repeats(&self, earlier: &Included, identity: &Origin) -> bool {
        let (then, now) = (&earlier.bindings, &self.bindings);
        let means_the_same =
            |input: &Entry| bind_input(then, &input.key) == bind_input(now, &input.key);
        let keeps_its_name = |step: &String| bind_step(then, step) == bind_step(now, step);
        let holds_here_too = |condition: &Node| {
            (self.conditions.iter()).any(|own| own.to_value() == condition.to_value())
        };
        earlier.identity == *identity
            && earlier.declared.inputs.iter().all(means_the_same)
            && earlier.declared.steps.iter().all(keeps_its_name)
            && earlier.conditions.iter().all(holds_here_too)
    }

    /// Why the file `identity` cannot be included here, if it cannot.
    fn obstacle(&self, identity: &Origin) -> Option<String> {
        if let Some(start) = self.open.iter().position(|(open, _)| open == identity) {
            let cycle = self.open[start..].iter().chain([&self.open[start]]);
            let names: Vec<&str> = cycle.map(|(_, name)| name.as_str()).collect();
            return Some(format!(
                "these files include each other in a cycle: {}",
                names.join(" -> ")
            ));
        }
        if self.open.len() > DEEPEST {
            return Some(format!("files include each other more than {DEEPEST} deep"));
        }
        (self.sources.count() > MOST_FILES || self.sources.length() > MOST_MIB << 20).then(|| {
            format!("this workflow includes more than {MOST_FILES} files or {MOST_MIB} MiB")
        })
    }

    /// Applies the new names and fixed values of `entry` to what its `file` declares.
    fn as_seen_from_outside(
        &mut self,
        mut declared: Declared,
        entry: &Node,
        file: &Node,
    ) -> Declared {
        let entries = |key| entry.get(key).map_or(&[][..], Node::entries);
        let (renamed, fixed) = (entries("rename"), entries("with"));
        let find = |entries: &[Entry], key: &str| entries.iter().position(|one| one.key == key);
        for named in renamed.iter().chain(fixed) {
            if find(&declared.inputs, &named.key).is_none() {
                let file = file.text().unwrap_or_default();
                let known = declared.inputs.iter().map(|input| input.key.as_str());
                let message = format!("{file} has no input named `{}`", named.key);
                self.refuse(&named.key_span, message, suggestion(&named.key, known));
            }
        }
        for named in fixed {
            let Some(at) = find(&declared.inputs, &named.key) else {
                continue;
            };
            if find(renamed, &named.key).is_some() {
                let message = format!("`{}` is in both `with` and `rename`", named.key);
                self.refuse(&named.key_span, message, None);
            }
            if let Some(input) = Input::declare(&declared.inputs.remove(at), &mut self.found) {
                self.found.extend(input.refusals_of_fixed(&named.value));
            }
        }
        for input in &mut declared.inputs {
            if let Some(at) = find(renamed, &input.key) {
                let new = &renamed[at].value;
                new.text().unwrap_or_default().clone_into(&mut input.key);
                input.key_span = new.span.clone();
            }
        }
        let renamed = entries("rename_steps");
        for named in renamed
            .iter()
            .filter(|named| !declared.steps.contains(&named.key))
        {
            let file = file.text().unwrap_or_default();
            let message = format!("{file} has no step named `{}`", named.key);
            let hint = suggestion(&named.key, declared.steps.iter().map(String::as_str));
            self.refuse(&named.key_span, message, hint);
        }
        for step in &mut declared.steps {
            if let Some(new) = find(renamed, step).and_then(|at| renamed[at].value.text()) {
                new.clone_into(step);
            }
        }
        declared
    }
}

fn bindings_of(entry: &Node) -> Bindings {
    let entries = |key| entry.get(key).map_or(&[][..], Node::entries).iter();
    let names =
        |key| entries(key).filter_map(|one| Some((one.key.clone(), one.value.text()?.to_owned())));
    let renamed = names("rename").map(|(old, new)| (old, Binding::Variable(Variable::Input(new))));
    let fixed = entries("with").map(|one| (one.key.clone(), Binding::Value(one.value.to_value())));
    Bindings {
        inputs: renamed.chain(fixed).collect(),
        steps: names("rename_steps").collect(),
    }
}

/// The mistake in the value of a `steps` key that holds no step.
pub(super) fn lacks_steps(steps: &Node) -> Option<Mismatch> {
    let found = match &steps.kind {
        Kind::Map(entries) if entries.is_empty() => "an empty one".to_owned(),
        Kind::Map(_) => return None,
        _ => steps.describe(),
    };
    let message = format!("expected a map of steps by name, found {found}");
    Some(Mismatch::new(&steps.span, message, None))
}
