//! `kubectl flow`: the playbooks under the commands, flags and stored objects of the plugin
//! `kubectl rhaii-validate`, which it replaces.

mod text;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Parser;
use flow_cluster::Target;
use flow_engine::{Diagnostic, Duration, Exit, Given, Origin, Report, Selection, Source, Status};
use flow_rhaii::{Namespace, Settings, Tables};
use serde_json::{Map, Value, json};

use crate::config::Config;
use crate::failure::Failure;
use crate::global::{Global, block_on, say};
use crate::loading::{self, InputArgs, Loaded};
use crate::site::SiteArgs;
use crate::{commands, embedded};

const PROGRAM: &str = "kubectl-flow";

/// Validates the GPUs, NICs and links of a Kubernetes cluster, and stores the report in a ConfigMap.
#[derive(Parser)]
#[command(name = PROGRAM, bin_name = "kubectl flow", version, max_term_width = 100)]
#[command(
    after_help = "The other commands of flow work here too, such as `kubectl flow run burn-in`."
)]
#[command(mut_arg("namespace", |arg| arg.help("The namespace; it is created if it is missing [default: rhaii-validation]")))]
#[command(mut_arg("debug", |arg| arg.help("Say more, and keep the pods until `kubectl flow clean`")))]
struct Args {
    /// What to do
    command: Command,
    /// Test every client against this node, in place of a ring
    #[arg(long, value_name = "NAME")]
    server_node: Option<String>,
    /// The clients of that star [default: all other nodes]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    client_nodes: Vec<String>,
    /// The image of the probes; it needs only a shell
    #[arg(long, env = "RELATED_IMAGE_RHAII_CLUSTER_VALIDATOR")]
    image: Option<String>,
    /// The image with perftest and the verbs tools
    #[arg(
        long,
        value_name = "IMAGE",
        env = "RELATED_IMAGE_RHAII_VALIDATOR_TOOLS"
    )]
    tools_image: Option<String>,
    /// A Secret of type kubernetes.io/dockerconfigjson in the namespace
    #[arg(long, value_name = "NAME")]
    pull_secret: Option<String>,
    /// Settings that override those in the ConfigMap rhaii-validate-config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How long to wait for a pod to start, or for a job in the queue
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Duration>,
    /// Exit 1 on a warning
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    site: SiteArgs,
    #[command(flatten)]
    global: Global,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Command {
    /// Check every GPU
    Gpu,
    /// Check every RDMA NIC, and print the GPU-NIC topology (also: net-checks)
    #[value(alias = "net-checks")]
    RdmaNode,
    /// Check that the NICs reach each other (also: net-ping)
    #[value(alias = "net-ping")]
    RdmaPing,
    /// Measure TCP bandwidth and latency
    Network,
    /// Measure RDMA bandwidth
    RdmaBandwidth,
    /// network and rdma-bandwidth
    NetBandwidth,
    /// rdma-node, rdma-ping and rdma-bandwidth
    Rdma,
    /// rdma and network
    Networking,
    /// Check the CRDs, operators, device plugins and permissions
    Deps,
    /// Everything above, then NCCL
    All,
    /// Remove what ended runs have left, but not the namespace, the config and the report
    Clean,
}

impl Command {
    /// The playbook that it runs and, if it runs only one test of that playbook, which.
    fn playbook(self) -> Option<(&'static str, Option<&'static str>)> {
        Some(match self {
            Self::Gpu => ("gpu", None),
            Self::RdmaNode => ("net-checks", None),
            Self::RdmaPing => ("net-ping", None),
            Self::Network => ("net-bandwidth", Some("tcp")),
            Self::RdmaBandwidth => ("net-bandwidth", Some("rdma")),
            Self::NetBandwidth => ("net-bandwidth", None),
            Self::Rdma => ("networking", Some("rdma")),
            Self::Networking => ("networking", None),
            Self::Deps => ("deps", None),
            Self::All => ("all", None),
            Self::Clean => return None,
        })
    }
}

/// Whether the program was started as the plugin, with one of the plugin's commands.
/// Other commands, such as `kubectl flow show`, are left to `flow` itself.
pub(crate) fn is_called(arguments: &[OsString], flow: fn() -> clap::Command) -> bool {
    let is_plugin = arguments.first().is_some_and(|program| {
        Path::new(program)
            .file_stem()
            .is_some_and(|name| name == PROGRAM)
    });
    let is_flows = |word: &OsString| word != "clean" && flow().find_subcommand(word).is_some();
    is_plugin && !arguments.get(1).is_some_and(is_flows)
}

pub(crate) fn main(arguments: Vec<OsString>) -> Exit {
    let args = Args::parse_from(arguments);
    args.global.start_logging();
    args.run()
        .unwrap_or_else(|failure| args.global.show_failure(failure))
}

impl Args {
    fn run(&self) -> Result<Exit, Failure> {
        let mut config = Config::find(None)?;
        let files = embedded::files_for(None);
        let file = self.config.as_deref().map(Settings::read).transpose()?;
        let own_thresholds = file.as_ref().map(Settings::thresholds).unwrap_or_default();
        let mut site = self.site.clone();
        let named = site.resolve(&config, &files)?.0.target().namespace.clone();
        site.namespace = Some(named.unwrap_or_else(|| flow_rhaii::DEFAULT_NAMESPACE.to_owned()));

        // The cluster's settings and platform decide the run's target, so they are read first, through
        // a connection of their own.
        let first = site.resolve(&config, &files)?.0;
        first.require_cluster().map_err(Failure::refusal)?;
        let Some((playbook, tests)) = self.command.playbook() else {
            return block_on(false, clean(&first, &self.global));
        };
        let (settings, service) = block_on(first.is_rehearsal(), async {
            let stored = match namespace_of(&first).await? {
                Some(namespace) => namespace.settings().await?,
                None => None,
            };
            let settings = Settings::layered(stored, file)?;
            let service = match settings.service() {
                Some(service) => service,
                None => flow_nodes::service(&first, &files).await?,
            };
            Ok((settings, service))
        })?;

        let mut inputs = settings.inputs(&service);
        self.add_inputs(&mut inputs, tests);
        let given = self.inputs.given()?;
        flow_rhaii::fit_thresholds(&mut inputs, &given, &own_thresholds)?;
        site.target = Some(config.adopt(self.target(first.target(), &settings)));
        let loaded = self.load(playbook, (inputs, given), &site, &config)?;
        let prepare = async || match namespace_of(&loaded.site.0).await? {
            Some(namespace) => {
                let on_created = |address: &_| say(&format!("created {address}"));
                Ok(namespace.prepare(&service, on_created).await?)
            }
            None => Ok(()),
        };
        let deliver =
            async |report: &Report, _: &str| self.deliver(report, &loaded, &service).await;
        commands::run::run_for_plugin(&loaded, site, self.strict, &self.global, prepare, deliver)
    }

    fn target(&self, base: &Target, settings: &Settings) -> Target {
        Target {
            service_account: base
                .service_account
                .clone()
                .or_else(|| Some(flow_rhaii::ACCOUNT.to_owned())),
            pull_secret: self
                .pull_secret
                .clone()
                .or_else(|| base.pull_secret.clone()),
            queue_timeout: self.timeout.or(base.queue_timeout),
            start_timeout: self.timeout.or(base.start_timeout),
            ..settings.over(base.clone())
        }
    }

    fn add_inputs(&self, inputs: &mut Map<String, Value>, tests: Option<&str>) {
        let is_star = self.server_node.is_some() || !self.client_nodes.is_empty();
        let given = [
            ("tests", tests.map(|test| json!([test]))),
            ("image", self.image.as_ref().map(|image| json!(image))),
            (
                "tools_image",
                self.tools_image.as_ref().map(|image| json!(image)),
            ),
            ("pattern", is_star.then(|| json!("star"))),
            ("server", self.server_node.as_ref().map(|node| json!(node))),
            ("clients", is_star.then(|| json!(self.client_nodes))),
        ];
        inputs.extend(
            given
                .into_iter()
                .filter_map(|(name, value)| Some((name.to_owned(), value?))),
        );
    }

    /// `inputs` are for all playbooks, and each takes those that it declares. The user's `own` win.
    fn load(
        &self,
        playbook: &str,
        (mut inputs, own): (Map<String, Value>, Vec<Given>),
        site: &SiteArgs,
        config: &Config,
    ) -> Result<Loaded, Failure> {
        let origin = Origin::Embedded(format!("{playbook}.yaml"));
        let (resolved, registry) = loading::set_up(&origin, site, config, &self.global)?;
        let site_inputs = config.site_inputs(self.site.target.as_deref());
        let (workflow, snapshot) = loading::load(&origin, &site_inputs, &registry)?;
        inputs.retain(|name, _| workflow.has_input(name));
        let mut given = vec![Given::File(Source::new(
            "the plugin's settings.json",
            &format!("{:#}", Value::Object(inputs)),
        ))];
        given.extend(own);
        Ok(Loaded {
            inputs: workflow.inputs(&given)?,
            selection: Selection::only(&workflow, &[])?,
            allow_partial: site.allow_partial,
            site: resolved,
            registry,
            workflow,
            snapshot,
        })
    }

    /// Prints this run's results, and merges them into the stored ones.
    async fn deliver(&self, run: &Report, loaded: &Loaded, service: &str) -> Result<(), Failure> {
        let results = flow_rhaii::results(run, service, self.site.allow_partial);
        let json = flow_rhaii::printed_json(&results, run);
        let text = || text::results(&Tables::of(&results, run), run);
        let printed = self.global.emit(&json, text);
        let Some(namespace) = namespace_of(&loaded.site.0).await? else {
            return printed;
        };
        if self.global.debug {
            for command in namespace.log_commands(&run.run).await {
                say(&command);
            }
        }
        // An interrupted run is not stored, because it would replace results with "not measured".
        if run
            .steps
            .iter()
            .all(|step| step.status != Status::Cancelled)
        {
            let SiteArgs {
                nodes,
                selector,
                exclude,
                max_nodes,
                ..
            } = &self.site;
            let on_all_nodes =
                nodes.is_empty() && exclude.is_empty() && selector.is_none() && max_nodes.is_none();
            say(&flow_rhaii::save(&namespace, &results, on_all_nodes).await?);
        }
        printed
    }
}

/// `None` on Slurm, and in a rehearsal: simulated results are never stored.
async fn namespace_of(site: &flow_cluster::Site) -> Result<Option<Namespace<'_>>, Failure> {
    let api = flow_kubernetes::api(site).await?;
    Ok(api.map(|api| Namespace::new(api, site.target())))
}

async fn clean(site: &flow_cluster::Site, global: &Global) -> Result<Exit, Failure> {
    let namespace = namespace_of(site).await?.ok_or_else(|| {
        Diagnostic::new("this command cleans a real Kubernetes cluster")
            .with_hint("use `flow clean`")
    })?;
    let cleaned = namespace.clean(&global.store()?).await?;
    global.emit(&cleaned, || text::cleaned(&cleaned))?;
    Ok(if cleaned.leftovers.is_empty() {
        Exit::Success
    } else {
        Exit::Leaked
    })
}

impl From<flow_rhaii::Error> for Failure {
    fn from(error: flow_rhaii::Error) -> Self {
        match error {
            flow_rhaii::Error::Invalid(mistakes) => Self::Invalid(mistakes),
            flow_rhaii::Error::Cluster(problem) => Self::Problem(problem),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A playbook takes only the inputs that it declares, so a renamed one would be lost silently.
    #[test]
    fn all_declares_every_input_that_a_key_or_a_flag_sets() {
        let global = Args::parse_from(["kubectl-flow", "all"]).global;
        let registry = loading::detached_registry(&global).ok().unwrap();
        let origin = Origin::Embedded("all.yaml".to_owned());
        let (all, _) = flow_engine::Workflow::load(&origin, embedded::FILES, &registry).unwrap();
        let of_flags = [
            "tests",
            "image",
            "tools_image",
            "pattern",
            "server",
            "clients",
        ];
        for input in Settings::input_names().chain(of_flags) {
            assert!(all.has_input(input), "{input}");
        }
    }
}
