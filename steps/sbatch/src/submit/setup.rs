//! Combines the settings that apply on one cluster, and resolves a job with them.

use std::path::{Path, PathBuf};

use flow_engine::suggestion;
use flow_slurm_client::{Options, Slurm};

use super::cluv;
use super::context::Console;
use super::job_line::{JobLine, flag_among};
use crate::{Cluv, Error, Folder, FromCluv, Request, Resolved, Settings, Workplace, cluster_name};

/// What the project's files say about its jobs.
#[derive(Default)]
pub struct Project {
    /// The folder of the nearest `pyproject.toml`.
    pub folder: PathBuf,
    /// Its `[tool.cluv]`.
    pub cluv: Option<Cluv>,
    /// Its `[tool.flow.submit]`.
    pub in_pyproject: Settings,
    /// The `[submit]` of `flow.toml`, which wins over both.
    pub in_flow_toml: Settings,
}

impl Project {
    /// The settings for one cluster, from all three tables.
    pub fn settings(&self, cluster: &str) -> FromCluv {
        let mut all = (self.cluv.clone().map(|cluv| cluv.on(cluster))).unwrap_or_default();
        for file in [&self.in_pyproject, &self.in_flow_toml] {
            all.settings = all.settings.under(file.clone().on(cluster));
        }
        all
    }

    /// Reads the job's part of a command line. A cluv project also takes cluv's order of words.
    /// `own_flags` are the long names of `flow submit`'s own flags.
    pub fn read_line(
        &self,
        words: &[String],
        own_flags: &[String],
        console: &dyn Console,
    ) -> Result<JobLine, Error> {
        let mut line = JobLine::parse(words)?;
        if let Some(cluv) = &self.cluv {
            cluv::reorder(&mut line, cluv.has_script(), own_flags, console)?;
        }
        // sbatch may have options that we do not know, but a near miss of one of ours is a typo.
        for name in line.flags.unknown() {
            let hint = suggestion(name, own_flags.iter().map(String::as_str));
            if let Some(hint) = hint.filter(|hint| hint.starts_with("did you mean")) {
                let message = format!("neither flow nor sbatch has the flag `--{name}`");
                return Err(Error::mistake(message, hint));
            }
        }
        Ok(line)
    }
}

impl JobLine {
    /// The first of the script's arguments that looks like a misplaced flag of `flow submit`.
    pub fn misplaced_flag(&self, own_flags: &[String]) -> Option<&str> {
        let mut args = self.args.iter().filter(|_| !self.is_after_dashes);
        args.find_map(|word| flag_among(word, own_flags))
    }
}

/// The cluster that the command line and the targets have chosen.
#[derive(Default)]
pub struct Where {
    /// The ssh host, unless the login node is this machine.
    pub host: Option<String>,
    /// Replaces the name under which the cluster's history and settings are found.
    pub cluster: Option<String>,
    /// The options of a target that `--target` named. They win over the script's own lines.
    pub named_target: Options,
    /// The options of the default target. They apply where the script says nothing.
    pub default_target: Options,
}

/// All that applies to jobs on one cluster.
pub struct Setup {
    /// The cluster.
    pub slurm: Slurm,
    /// The name of its history.
    pub cluster: String,
    /// The settings, with the flags applied.
    pub settings: Settings,
    /// Options that win over the script's lines.
    overrides: Options,
    /// Options that apply where the script says nothing.
    defaults: Options,
    /// cluv's default script.
    cluv_script: Option<String>,
    /// Where cluv keeps the project on a cluster.
    cluv_folder: Option<String>,
    pub(super) is_cluv: bool,
}

impl Setup {
    /// `flags` are the settings from the command line, which win over all others.
    pub fn new(project: &Project, place: Where, flags: Settings, console: &dyn Console) -> Self {
        let host = place.host.as_deref();
        let cluster = place.cluster.unwrap_or_else(|| cluster_name(host));
        let is_cluv = project.cluv.is_some();
        let FromCluv {
            settings,
            overrides,
            script,
            notes,
        } = project.settings(&cluster);
        for text in &notes {
            console.note(text);
        }
        let settings = settings.under(flags);
        Self {
            slurm: Slurm::at(host),
            overrides: overrides.under(&place.named_target),
            defaults: place.default_target.under(&settings.options.options()),
            cluv_script: script.map(|script| match host {
                Some(_) => script,
                None => project.folder.join(script).display().to_string(),
            }),
            cluv_folder: under_home(&project.folder).filter(|_| is_cluv),
            is_cluv,
            cluster,
            settings,
        }
    }

    /// Looks at the cluster's login node, and works out every option of the job.
    pub(super) async fn resolve(
        &self,
        line: JobLine,
        console: &dyn Console,
    ) -> Result<(Resolved, Workplace), Error> {
        let (request, place) = self.request(line, console).await?;
        let resolved = request.resolve(&place)?;
        for text in &resolved.notes {
            console.note(text);
        }
        Ok((resolved, place))
    }

    /// Finds the job's folder and script, and gathers its options from all sources.
    pub(super) async fn request(
        &self,
        line: JobLine,
        console: &dyn Console,
    ) -> Result<(Request, Workplace), Error> {
        let is_wrapped = line.flags.has("wrap");
        let script = (line.script).or_else(|| self.cluv_script.clone().filter(|_| !is_wrapped));
        if script.is_none() && !is_wrapped {
            return Err(Error::mistake(
                "no script was given",
                "name a batch script after the flags, or use --wrap COMMAND",
            ));
        }
        let host = self.slurm.host();
        let folder = match (host, &self.settings.remote_dir, &self.cluv_folder) {
            (Some(_), Some(dir), _) => Folder::Named(dir.clone()),
            (Some(_), None, Some(dir)) => Folder::IfPresent(dir.clone()),
            _ => Folder::Default,
        };
        let configured = self.defaults.under(&self.overrides).under(&line.flags);
        let chdir = configured.get("chdir");
        let place = Workplace::survey(&self.slurm, &folder, script.as_deref(), chdir).await?;
        let sent = (host.zip(script.as_deref()))
            .and_then(|(host, name)| script_to_send(host, name, &place, console));
        let env = self.settings.env.variables().into_iter();
        let request = Request {
            script,
            sent,
            args: line.args,
            flags: line.flags,
            overrides: place.expand_options(&self.overrides),
            defaults: place.expand_options(&self.defaults),
            env: (env.map(|(name, value)| (name, place.expand(&value)))).collect(),
            cluster: self.cluster.clone(),
            host: host.map(str::to_owned),
        };
        Ok((request, place))
    }
}

/// The path and the text of this machine's copy of the script, if `host` has no copy of its own.
fn script_to_send(
    host: &str,
    name: &str,
    place: &Workplace,
    console: &dyn Console,
) -> Option<(String, String)> {
    let here = (Path::new(name).canonicalize().ok()).filter(|path| path.is_file())?;
    // A script is not decoded like other text, because sbatch must get exactly its bytes.
    let own = std::fs::read_to_string(&here).ok()?;
    if let Some((path, text)) = &place.script {
        if own != *text {
            console.note(&format!(
                "{path} on {host} is what runs, and it differs from {name} here"
            ));
        }
        return None;
    }
    console.note(&format!(
        "{host} has no {name} in {}; sending the one from here",
        place.dir
    ));
    Some((here.display().to_string(), own))
}

/// The same place under the cluster's home folder as `folder` has under ours.
fn under_home(folder: &Path) -> Option<String> {
    let relative = folder.strip_prefix(std::env::var_os("HOME")?).ok()?;
    Some(format!("~/{}", relative.display()))
}
