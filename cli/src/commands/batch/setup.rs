//! Gathers the settings for one cluster from the flags, `flow.toml` and `pyproject.toml`, and
//! resolves a job with them.

use std::path::{Path, PathBuf};

use flow_engine::document::Document;
use flow_engine::text::printable;
use flow_engine::{Diagnostic, Source};
use flow_sbatch::{
    Cluv, Folder, FromCluv, Options, Request, Resolved, Settings, Workplace, cluster_name,
};
use flow_slurm_client::Slurm;

use super::arguments::JobLine;
use crate::config::Config;
use crate::failure::Failure;
use crate::global::say;

/// Which cluster is meant.
#[derive(Clone, Debug, Default, clap::Args)]
pub(super) struct ClusterArgs {
    /// Run Slurm's commands on this host, through your own ssh configuration
    #[arg(long, value_name = "HOST")]
    pub(super) ssh: Option<String>,
    /// A target of flow.toml, for its ssh host, partition, account, QOS and reservation
    #[arg(long, value_name = "NAME")]
    pub(super) target: Option<String>,
}

/// The nearest `pyproject.toml`.
#[derive(Default)]
pub(super) struct Project {
    folder: PathBuf,
    flow: Config,
    cluv: Option<Cluv>,
}

impl Project {
    pub(super) fn find() -> Result<Self, Failure> {
        let here = std::env::current_dir().unwrap_or_default();
        let Some(path) = here
            .ancestors()
            .map(|folder| folder.join("pyproject.toml"))
            .find(|path| path.is_file())
        else {
            return Ok(Self::default());
        };
        let document = Document::parse(&Source::read(path.strip_prefix(&here).unwrap_or(&path))?)?;
        let (flow, cluv) = (["tool", "flow"], ["tool", "cluv"]);
        Ok(Self {
            folder: path.parent().unwrap_or(&here).to_owned(),
            flow: if document.has(&flow) {
                document.read_at(&flow)?
            } else {
                Config::default()
            },
            cluv: document
                .has(&cluv)
                .then(|| document.read_at(&cluv))
                .transpose()?,
        })
    }

    /// In a cluv project, whether the settings name a script to submit by default.
    pub(super) fn cluv_has_script(&self) -> Option<bool> {
        self.cluv.as_ref().map(Cluv::has_script)
    }

    /// cluv's settings for a cluster, overridden by `[tool.flow]` and then by `flow.toml`.
    pub(super) fn settings(&self, config: &Config, cluster: &str) -> FromCluv {
        let mut all = self
            .cluv
            .clone()
            .map(|cluv| cluv.on(cluster))
            .unwrap_or_default();
        for file in [&self.flow, config] {
            all.settings = all.settings.under(file.submit.clone().on(cluster));
        }
        all
    }
}

/// All that applies on one cluster.
pub(super) struct Setup {
    pub(super) slurm: Slurm,
    /// The name of its history.
    pub(super) cluster: String,
    pub(super) settings: Settings,
    /// Options that beat the script's lines, and those that yield to them.
    overrides: Options,
    defaults: Options,
    /// cluv's default script, and where cluv keeps the project on a cluster.
    cluv_script: Option<String>,
    cluv_folder: Option<String>,
    pub(super) is_cluv: bool,
}

impl Setup {
    /// `flags` are the strongest settings. `cluster` replaces the name that the cluster would get.
    pub(super) fn load(
        args: &ClusterArgs,
        cluster: Option<&str>,
        flags: Settings,
    ) -> Result<Self, Failure> {
        let (config, project) = (Config::find(None)?, Project::find()?);
        let named = args
            .target
            .as_ref()
            .or(config.default_target.as_ref())
            .or(project.flow.default_target.as_ref());
        let known = || config.targets.iter().chain(&project.flow.targets);
        let target = named.map(|name| {
            let missing = || {
                Diagnostic::new(format!("there is no target `{name}`"))
                    .suggesting(name, known().map(|(name, _)| name.as_str()))
            };
            known()
                .find(|(known, _)| *known == name)
                .map(|(_, target)| target)
                .ok_or_else(missing)
        });
        // A default target's partition and account mean nothing on another host.
        let target = target
            .transpose()?
            .filter(|target| args.target.is_some() || args.ssh.is_none() || args.ssh == target.ssh);
        if let Some(name) = args
            .target
            .as_ref()
            .filter(|_| target.is_some_and(|target| !target.is_slurm()))
        {
            return Err(
                Diagnostic::new(format!("the target `{name}` is not a Slurm cluster"))
                    .with_hint("give it `ssh`, `partition` or `slurm = true`")
                    .into(),
            );
        }
        let host = args.ssh.as_deref().or_else(|| target?.ssh.as_deref());
        let cluster = cluster.map_or_else(|| cluster_name(host), str::to_owned);

        let is_cluv = project.cluv.is_some();
        let FromCluv {
            settings,
            overrides,
            script,
            notes,
        } = project.settings(&config, &cluster);
        for text in &notes {
            note(text);
        }
        let from_target = target.map(super::step::options_of).unwrap_or_default();
        let (chosen, by_default) = if args.target.is_some() {
            (from_target, Options::default())
        } else {
            (Options::default(), from_target)
        };
        let settings = settings.under(flags);
        Ok(Self {
            slurm: Slurm::at(host),
            overrides: overrides.under(&chosen),
            defaults: by_default.under(&settings.options.options()),
            cluv_script: script.map(|script| {
                if host.is_some() {
                    script
                } else {
                    project.folder.join(script).display().to_string()
                }
            }),
            cluv_folder: under_home(&project.folder).filter(|_| is_cluv),
            is_cluv,
            cluster,
            settings,
        })
    }

    /// Looks at the cluster's login node, and settles the job.
    pub(super) async fn resolve(&self, line: JobLine) -> Result<(Resolved, Workplace), Failure> {
        let script = line
            .script
            .or_else(|| self.cluv_script.clone().filter(|_| !line.flags.has("wrap")));
        if script.is_none() && !line.flags.has("wrap") {
            return Err(Diagnostic::new("no script was given")
                .with_hint("name a batch script after the flags, or use --wrap COMMAND")
                .into());
        }
        let folder = match (
            self.slurm.host(),
            &self.settings.remote_dir,
            &self.cluv_folder,
        ) {
            (Some(_), Some(dir), _) => Folder::Named(dir.clone()),
            (Some(_), None, Some(dir)) => Folder::IfPresent(dir.clone()),
            _ => Folder::Default,
        };
        let configured = self.defaults.under(&self.overrides).under(&line.flags);
        let place = Workplace::survey(
            &self.slurm,
            &folder,
            script.as_deref(),
            configured.get("chdir"),
        )
        .await?;
        let sent = match (self.slurm.host(), &script, &place.script) {
            (Some(host), Some(name), None) => read_here(name).inspect(|_| {
                note(&format!(
                    "{host} has no {name} in {}; sending the one from here",
                    place.dir
                ));
            }),
            (Some(host), Some(name), Some((path, text))) => {
                if read_here(name).is_some_and(|(_, own)| own != *text) {
                    note(&format!(
                        "{path} on {host} is what runs, and it differs from {name} here"
                    ));
                }
                None
            }
            _ => None,
        };
        let env = self
            .settings
            .env
            .variables()
            .into_iter()
            .map(|(name, value)| (name, place.expand(&value)));
        let request = Request {
            script,
            sent,
            args: line.args,
            flags: line.flags,
            overrides: self.overrides.expanded(&place),
            defaults: self.defaults.expanded(&place),
            env: env.collect(),
            cluster: self.cluster.clone(),
            host: self.slurm.host().map(str::to_owned),
        };
        let resolved = request.resolve(&place)?;
        resolved.notes.iter().for_each(|text| note(text));
        Ok((resolved, place))
    }
}

pub(super) fn note(text: &str) {
    say(&format!("note: {}", printable(text)));
}

fn read_here(name: &str) -> Option<(String, String)> {
    let path = Path::new(name)
        .canonicalize()
        .ok()
        .filter(|path| path.is_file())?;
    Some((
        path.display().to_string(),
        std::fs::read_to_string(&path).ok()?,
    ))
}

/// The same place under the cluster's home folder as `folder` has under ours.
fn under_home(folder: &Path) -> Option<String> {
    Some(format!(
        "~/{}",
        folder
            .strip_prefix(std::env::var_os("HOME")?)
            .ok()?
            .display()
    ))
}
