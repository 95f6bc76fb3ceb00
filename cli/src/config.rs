//! `flow.toml`: what a site or a project needs, so that workflows need not say it.

use std::path::{Path, PathBuf};

use flow_engine::{Diagnostics, Source, document};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::site::{SiteArgs, Target};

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
    pub(crate) submit: crate::commands::batch::Settings,
    /// The file that this was read from, if there is one.
    #[serde(skip)]
    pub(crate) path: Option<PathBuf>,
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
        let config = document::load(&Source::read(shown)?)?;
        Ok(Self {
            path: Some(path),
            ..config
        })
    }

    /// Adds a target that no file holds, and makes `site` name it.
    pub(crate) fn adopt(&mut self, target: Target, site: &mut SiteArgs) {
        const NAME: &str = "(adopted)";
        self.targets.insert(NAME.to_owned(), target);
        // A target is looked up only where there is a file.
        self.path.get_or_insert_default();
        site.target = Some(NAME.to_owned());
    }
}
