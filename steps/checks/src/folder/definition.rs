//! A check folder that has been read and found free of mistakes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use flow_engine::document::Document;
use flow_engine::text::shell_word;
use flow_engine::{Component, Diagnostic, Diagnostics, Load, Source};

use super::file::{CheckFile, Per};
use super::healthy::Template;
use super::location::{Location, Sources};
use super::read::Reader;
use super::validate;

pub(super) const SCRIPT: &str = "run.sh";

/// The files reach a node as one quoted argument of a program, which Linux limits to 128 KiB.
const MOST_KIB: usize = 96;

/// A check, ready to run.
#[derive(Debug)]
pub struct CheckFolder {
    pub(super) file: CheckFile,
    pub(super) document: Document,
    pub(super) reader: Reader,
    /// What a rehearsal prints. `None` if that cannot be worked out from `read`.
    pub(super) template: Option<Template>,
    /// The description, the script and the other files, as they were read.
    pub(super) sources: Sources,
    /// The files that are sent to each node, by their names there. The script comes first.
    pub(super) payload: Vec<(String, Arc<Source>)>,
    folder: PathBuf,
}

impl CheckFolder {
    pub(super) fn load(location: &Location) -> Result<Self, Diagnostics> {
        let (file_name, source) = location.description()?;
        let document = Document::parse(&source)?;
        let file: CheckFile = document.read()?;
        let mut mistakes = validate::mistakes(&file, &document);
        let mut sources = Sources::from([(file_name.to_owned(), source)]);
        let payload = read_payload(location, &file, &document, &mut sources);
        let reader = Reader::new(&file, &document);
        let (payload, reader) = match (payload, reader) {
            (Ok(payload), Ok(reader)) if mistakes.is_empty() => (payload, reader),
            (payload, reader) => {
                mistakes.extend(reader.err().into_iter().chain(payload.err()));
                return Err(Diagnostics(mistakes));
            }
        };
        Ok(Self {
            template: Template::new(&file, &document, &reader)?,
            file,
            document,
            reader,
            sources,
            payload,
            folder: location.path().to_owned(),
        })
    }

    /// The name after `uses`.
    pub fn name(&self) -> &str {
        &self.file.name
    }

    /// The first sentence of its description.
    pub fn summary(&self) -> &str {
        let first_line = self.file.description.lines().next().unwrap_or_default();
        let mut sentences = first_line.split_inclusive(". ");
        sentences.next().unwrap_or_default().trim()
    }

    /// The folder that it was read from.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Each metric's name, and the kind of part that has a value.
    pub fn metrics(&self) -> impl Iterator<Item = (String, Component)> {
        let metrics = self.file.metrics.iter();
        metrics.map(|(name, metric)| (name.clone(), metric.per.component()))
    }

    /// The last word of its name: `scratch` for `site.scratch`.
    pub(super) fn short_name(&self) -> &str {
        self.name().rsplit('.').next().unwrap_or_default()
    }

    pub(super) fn measures(&self, per: Per) -> bool {
        self.file.metrics.values().any(|metric| metric.per == per)
    }

    pub(super) fn load_on_nodes(&self) -> Load {
        match (self.file.task.gpus, self.file.task.rdma) {
            (true, _) => Load::Gpus,
            (false, true) => Load::Network,
            (false, false) => Load::Inspection,
        }
    }
}

fn read_payload(
    location: &Location,
    file: &CheckFile,
    document: &Document,
    sources: &mut Sources,
) -> Result<Vec<(String, Arc<Source>)>, Diagnostic> {
    let script = location.read(SCRIPT)?.ok_or_else(|| {
        document
            .mistake(&["name"], format!("this check has no {SCRIPT}"))
            .with_hint(format!(
                "put the script in {}",
                location.path().join(SCRIPT).display()
            ))
    })?;
    let is_blank = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    if script.text().lines().all(is_blank) {
        let message = "the script has no commands, so it measures nothing";
        return Err(Diagnostic::new(message).at(&script, 0..0));
    }
    if let Some(mistake) = validate::unknown_variable(file, &script) {
        return Err(mistake);
    }
    sources.insert(SCRIPT.to_owned(), Arc::clone(&script));
    let mut payload = vec![(SCRIPT.to_owned(), script)];
    for (index, relative) in file.files.iter().enumerate() {
        let at = |message: String| document.mistake(&["files", &index.to_string()], message);
        let path = Path::new(relative);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if path.is_absolute() {
            return Err(at(format!(
                "`{relative}` is not relative to the check's folder"
            )));
        }
        if payload.iter().any(|(taken, _)| *taken == name) {
            return Err(at(format!(
                "two files would be called `{name}` on the node"
            )));
        }
        let source = location.read(relative)?;
        let source = source.ok_or_else(|| at(format!("there is no file `{relative}`")))?;
        sources.insert(relative.clone(), Arc::clone(&source));
        payload.push((name.into_owned(), source));
    }
    let sizes = payload
        .iter()
        .map(|(_, file)| shell_word(file.text()).len());
    if sizes.sum::<usize>() > MOST_KIB << 10 {
        let message = format!("{SCRIPT} and `files` together are larger than {MOST_KIB} KiB");
        let hint = "put large programs in an image, or install them on the nodes";
        return Err(document.mistake(&["name"], message).with_hint(hint));
    }
    Ok(payload)
}
