//! The files that one workflow is made of.
//!
//! They count as one long text, one file after the other. So a span alone says which file a value
//! came from, and the rest of the engine need not know that files were included.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use crate::document::Span;
use crate::expr::{Binding, Variable};
use crate::shape::Mismatch;
use crate::workflow::Origin;
use crate::{Diagnostic, Source};

/// What one entry of `include` makes of its file's inputs and steps, by their names in that file.
pub(super) struct Bindings {
    pub(super) inputs: HashMap<String, Binding>,
    pub(super) steps: HashMap<String, String>,
}

#[derive(Default)]
pub(in crate::workflow) struct Sources(Vec<File>);

struct File {
    /// Where it starts in the long text.
    start: usize,
    origin: Origin,
    source: Arc<Source>,
    /// Those of the entries that led to it, outermost first.
    bindings: Vec<Rc<Bindings>>,
}

impl Sources {
    /// Gives the place at which the file starts.
    pub(super) fn add(
        &mut self,
        origin: &Origin,
        source: &Arc<Source>,
        bindings: Vec<Rc<Bindings>>,
    ) -> usize {
        let start = self.length();
        self.0.push(File {
            start,
            origin: origin.clone(),
            source: Arc::clone(source),
            bindings,
        });
        start
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// A line feed follows each file, so that the end of one is not the start of the next.
    pub(super) fn length(&self) -> usize {
        let end = |file: &File| file.start + file.source.text().len() + 1;
        self.0.last().map_or(0, end)
    }

    /// The long text.
    pub(in crate::workflow) fn joined(&self) -> Arc<Source> {
        if let [only] = self.0.as_slice() {
            return Arc::clone(&only.source);
        }
        let texts: Vec<&str> = self.0.iter().map(|file| file.source.text()).collect();
        Source::new("", &texts.join("\n"))
    }

    /// The folders of the files that are on disk.
    pub(in crate::workflow) fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().filter_map(|file| file.origin.folder())
    }

    fn file_at(&self, span: &Span) -> &File {
        &self.0[self.0.partition_point(|file| file.start <= span.start) - 1]
    }

    pub(super) fn are_in_one_file(&self, one: &Span, other: &Span) -> bool {
        self.file_at(one).start == self.file_at(other).start
    }

    /// The file that holds `span`.
    pub(in crate::workflow) fn origin_of(&self, span: &Span) -> &Origin {
        &self.file_at(span).origin
    }

    /// What `variable` stands for where it is written at `span`.
    pub(in crate::workflow) fn bind(&self, variable: &Variable, span: &Span) -> Binding {
        match variable {
            Variable::Input(name) => bind_input(&self.file_at(span).bindings, name),
            Variable::Step(name, field) => Binding::Variable(Variable::Step(
                self.step_name(name, span).to_owned(),
                *field,
            )),
            other => Binding::Variable(other.clone()),
        }
    }

    /// The workflow's own name for the step that is called `name` at `span`.
    pub(in crate::workflow) fn step_name<'a>(&'a self, name: &'a str, span: &Span) -> &'a str {
        bind_step(&self.file_at(span).bindings, name)
    }

    /// Points at the file and the place that the mismatch's span stands for.
    pub(in crate::workflow) fn locate(&self, mut mismatch: Mismatch) -> Diagnostic {
        let file = self.file_at(&mismatch.span);
        let Span { start, end } = mismatch.span;
        mismatch.span = start - file.start..end.saturating_sub(file.start);
        mismatch.at(&file.source)
    }

    /// Such as `parts/gpu.yaml:12`.
    pub(super) fn line_of(&self, span: &Span) -> String {
        let file = self.file_at(span);
        let before = file.source.text().get(..span.start - file.start);
        let line = before.unwrap_or_default().matches('\n').count() + 1;
        format!("{}:{line}", file.source.name())
    }
}

/// Follows the input `name` of an included file out to the workflow itself.
pub(super) fn bind_input(bindings: &[Rc<Bindings>], name: &str) -> Binding {
    let own = Binding::Variable(Variable::Input(name.to_owned()));
    bindings
        .iter()
        .rev()
        .fold(own, |bound, level| match &bound {
            Binding::Variable(Variable::Input(name)) => {
                level.inputs.get(name).cloned().unwrap_or(bound)
            }
            _ => bound,
        })
}

/// Follows the step `name` of an included file out to the workflow itself.
pub(super) fn bind_step<'a>(bindings: &'a [Rc<Bindings>], name: &'a str) -> &'a str {
    (bindings.iter().rev()).fold(name, |name, level| {
        level.steps.get(name).map_or(name, String::as_str)
    })
}
