//! Reads `flow.toml` and `pyproject.toml`, and finds the cluster that the flags mean.

use std::path::PathBuf;

use flow_cluster::Target;
use flow_engine::document::Document;
use flow_engine::{Diagnostic, Source};
use flow_sbatch::submit::{Project, Where};
use flow_slurm_client::Options;
use indexmap::IndexMap;

use crate::config::Config;
use crate::failure::Failure;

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

/// What `flow.toml` and the nearest `pyproject.toml` say. Where both have a key, `flow.toml` wins.
pub(super) struct Configured {
    pub(super) project: Project,
    default_target: Option<String>,
    targets: IndexMap<String, Target>,
}

impl Configured {
    pub(super) fn find() -> Result<Self, Failure> {
        Self::with(&Config::find(None)?)
    }

    /// `config` is what `flow.toml` says.
    pub(super) fn with(config: &Config) -> Result<Self, Failure> {
        let (mut project, mut in_pyproject) = (Project::default(), Config::default());
        let here = std::env::current_dir().unwrap_or_default();
        let mut candidates = here.ancestors().map(|folder| folder.join("pyproject.toml"));
        if let Some(path) = candidates.find(|path| path.is_file()) {
            let source = Source::read(path.strip_prefix(&here).unwrap_or(&path))?;
            let document = Document::parse(&source)?;
            let (flow, cluv) = (["tool", "flow"], ["tool", "cluv"]);
            if document.has(&flow) {
                in_pyproject = document.read_at(&flow)?;
            }
            if document.has(&cluv) {
                project.cluv = Some(document.read_at(&cluv)?);
            }
            project.folder = path.parent().map(PathBuf::from).unwrap_or_default();
        }
        (project.in_pyproject, project.in_flow_toml) = (in_pyproject.submit, config.submit.clone());
        let mut targets = in_pyproject.targets;
        targets.extend(config.targets.clone());
        Ok(Self {
            project,
            default_target: config
                .default_target
                .clone()
                .or(in_pyproject.default_target),
            targets,
        })
    }

    /// The cluster that `args` choose. `cluster` replaces the name that it would get.
    pub(super) fn choose(
        &self,
        args: &ClusterArgs,
        cluster: Option<&str>,
    ) -> Result<Where, Diagnostic> {
        let find = |name: &String| {
            self.targets.get(name).ok_or_else(|| {
                Diagnostic::new(format!("there is no target `{name}`"))
                    .suggesting(name, self.targets.keys().map(String::as_str))
            })
        };
        let mut place = Where {
            host: args.ssh.clone(),
            cluster: cluster.map(str::to_owned),
            ..Where::default()
        };
        if let Some(name) = &args.target {
            let target = find(name)?;
            if !target.is_slurm() {
                return Err(
                    Diagnostic::new(format!("the target `{name}` is not a Slurm cluster"))
                        .with_hint("give it `ssh`, `partition` or `slurm = true`"),
                );
            }
            place.host = place.host.or(target.ssh.clone());
            place.named_target = options_of(target);
        } else if let Some(target) = self.default_target.as_ref().map(find).transpose()?
            // The default target's partition and account mean nothing on another host.
            && (args.ssh.is_none() || args.ssh == target.ssh)
        {
            place.host.clone_from(&target.ssh);
            place.default_target = options_of(target);
        }
        Ok(place)
    }
}

/// The keys of a target that are options of sbatch.
pub(super) fn options_of(target: &Target) -> Options {
    let mut options = Options::default();
    for (name, value) in [
        ("partition", &target.partition),
        ("account", &target.account),
        ("qos", &target.qos),
        ("reservation", &target.reservation),
    ] {
        if value.is_some() {
            options.add(name, value.clone());
        }
    }
    options
}
