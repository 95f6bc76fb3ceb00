//! A fabric's config file, whose mistakes become the engine's diagnostics.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use flow_engine::document::Document;
use flow_engine::{Diagnostic, Diagnostics, Source};
use flow_sim::{Cluster, Config, Entry, Error, Fabric, Span, Value, parse_codes};
use serde_json::{Map, Value as Json};

use crate::include;

/// The settings of a fabric, and the file that they came from, if any.
#[derive(Debug)]
pub struct Description {
    file: Option<(PathBuf, Arc<Source>)>,
    config: Config,
}

impl Description {
    /// Reads a CODES config, or YAML or TOML if the name says so, with `overrides` on top.
    pub fn read(
        path: Option<&Path>,
        cluster: &Cluster,
        overrides: &[Entry],
    ) -> Result<Self, Diagnostics> {
        let Some(path) = path else {
            let config = Config::of_cluster(cluster, &[], overrides)
                .map_err(|error| diagnose(None, error))?;
            return Ok(Self { file: None, config });
        };
        let source = Source::read(path)?;
        let locate = |error| diagnose(Some(&source), error);
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let entries = if ["yaml", "yml", "toml", "json"]
            .iter()
            .any(|known| extension == *known)
        {
            let document = Document::parse(&source)?;
            let own = Json::Object(document.read()?);
            entries(&include::resolve(&document, path)?, &[], &|path| {
                // What another file gave is shown at the line that includes it.
                let is_own = path
                    .iter()
                    .try_fold(&own, |block, key| block.get(key))
                    .is_some();
                let path = if is_own || path.first() == Some(&"jobs") {
                    path
                } else {
                    &["include"]
                };
                document.mistake(path, "").place.map(|place| place.span)
            })
        } else {
            parse_codes(source.text()).map_err(locate)?
        };
        let config = Config::of_cluster(cluster, &entries, overrides).map_err(locate)?;
        Ok(Self {
            file: Some((path.to_owned(), source)),
            config,
        })
    }

    /// The checked settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Remarks on settings that were ignored or filled in.
    pub fn notes(&self) -> impl Iterator<Item = Diagnostic> {
        self.config
            .notes()
            .iter()
            .map(|note| self.diagnose(note.clone()))
    }

    /// Routes the fabric. Its tables are looked for in `folder`, as CODES does, and then beside the config.
    pub fn fabric(&self, folder: &Path) -> Result<Fabric, Diagnostic> {
        let beside = self.file.as_ref().and_then(|(path, _)| path.parent());
        Fabric::new(self.config.clone(), &[folder, beside.unwrap_or(folder)])
            .map_err(|error| self.diagnose(error))
    }

    /// Points at the config where the error does.
    pub fn diagnose(&self, error: Error) -> Diagnostic {
        diagnose(self.file.as_ref().map(|(_, source)| source), error)
    }
}

fn diagnose(
    source: Option<&Arc<Source>>,
    Error {
        message,
        hint,
        span,
    }: Error,
) -> Diagnostic {
    let diagnostic = Diagnostic {
        message,
        place: None,
        hint,
    };
    match (source, span) {
        (Some(source), Some(span)) => diagnostic.at(source, span),
        _ => diagnostic,
    }
}

/// The keys of a map at `path`, as CODES would hold them.
pub(crate) fn entries(
    map: &Map<String, Json>,
    path: &[&str],
    locate: &dyn Fn(&[&str]) -> Option<Span>,
) -> Vec<Entry> {
    let text = |value: &Json| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let entry = |(key, value): (&String, &Json)| {
        let path = [path, &[key]].concat();
        let value = match value {
            Json::Null => Value::Text(String::new()),
            Json::Object(inner) => Value::Section(entries(inner, &path, locate)),
            // A list of blocks, such as `jobs`, is a section whose keys are their numbers.
            Json::Array(items) if items.iter().any(Json::is_object) => {
                let numbered = (0_usize..)
                    .map(|index| index.to_string())
                    .zip(items.iter().cloned());
                Value::Section(entries(&numbered.collect(), &path, locate))
            }
            Json::Array(items) => Value::List(items.iter().map(text).collect()),
            scalar => Value::Text(text(scalar)),
        };
        Entry {
            key: key.clone(),
            value,
            span: locate(&path),
        }
    };
    map.iter().map(entry).collect()
}
