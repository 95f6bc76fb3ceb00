//! `flow.toml`: what a site or a project needs, so that workflows need not say it.

use std::path::{Path, PathBuf};

use flow_cluster::Target;
use flow_engine::document::Document;
use flow_engine::text::printable;
use flow_engine::{Diagnostics, SiteInputs, Source};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::global::say;

const NAME: &str = "flow.toml";

/// The settings of `flow`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    /// The target to use when `--target` names none.
    pub(crate) default_target: Option<String>,
    /// Clusters by name, for `--target`.
    pub(crate) targets: IndexMap<String, Target>,
    /// Defaults for `flow submit`.
    pub(crate) submit: flow_sbatch::Settings,
    /// The file that this was read from, if there is one.
    #[serde(skip)]
    pub(crate) path: Option<PathBuf>,
    /// That file as it was parsed, so that a message can point into it.
    #[serde(skip)]
    document: Option<Document>,
}

impl Config {
    /// The nearest `flow.toml` in or above the working folder, else in or above `fallback`.
    pub(crate) fn locate(fallback: Option<&Path>) -> Option<PathBuf> {
        let starts = [Path::new(".")]
            .into_iter()
            .chain(fallback)
            .filter_map(|start| start.canonicalize().ok());
        let nearest = |start: PathBuf| {
            start
                .ancestors()
                .map(|folder| folder.join(NAME))
                .find(|path| path.is_file())
        };
        starts.into_iter().find_map(nearest)
    }

    /// Reads the file that [`Config::locate`] finds.
    pub(crate) fn find(fallback: Option<&Path>) -> Result<Self, Diagnostics> {
        let Some(path) = Self::locate(fallback) else {
            return Ok(Self::default());
        };
        let shown = std::env::current_dir()
            .ok()
            .and_then(|here| path.strip_prefix(here).ok())
            .unwrap_or(&path);
        let document = Document::parse(&Source::read(shown)?)?;
        let config = document.read()?;
        Ok(Self {
            path: Some(path),
            document: Some(document),
            ..config
        })
    }

    /// The `inputs` of the target that `--target` names, or else of the default target.
    pub(crate) fn site_inputs(&self, target: Option<&str>) -> SiteInputs {
        let chosen = target.or(self.default_target.as_deref());
        let Some((document, name)) = self.document.as_ref().zip(chosen) else {
            self.note_unused_inputs();
            return SiteInputs::default();
        };
        SiteInputs::at(document, &["targets", name, "inputs"])
    }

    /// A site's thresholds must not be dropped unnoticed because no target was chosen.
    fn note_unused_inputs(&self) {
        let mut targets = self.targets.iter();
        if let Some((name, _)) = targets.find(|(_, target)| !target.inputs.is_empty()) {
            say(&printable(&format!(
                "note: no target is chosen, so [targets.{name}.inputs] of {NAME} is not used; \
                 pass --target {name}, or set default_target"
            )));
        }
    }

    /// Adds a target that no file holds, and gives the name by which `--target` finds it.
    pub(crate) fn adopt(&mut self, target: Target) -> String {
        const NAME: &str = "(adopted)";
        self.targets.insert(NAME.to_owned(), target);
        // A target is looked up only where there is a file.
        self.path.get_or_insert_default();
        NAME.to_owned()
    }
}
