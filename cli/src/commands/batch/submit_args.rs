//! The flags of `flow submit`.

use std::path::PathBuf;

use flow_engine::Diagnostic;
use flow_sbatch::submit::{Choices, RemoteCall};
use flow_sbatch::{EstimateSettings, Rules, Settings};
use flow_slurm_client::{Mib, Workload};

use super::settings::ClusterArgs;

#[derive(Debug, clap::Args)]
#[command(
    override_usage = "flow submit [OPTIONS] [SBATCH FLAGS] SCRIPT [ARGS]...",
    after_help = "Every flag that sbatch has goes to sbatch, -o and -n too; flow's own are long ones only.\n\
                  Whatever follows the script is the script's.\n\n\
                  Example:  flow submit --on-oom 'bump_mem(2x, max=16G)' -p gpu train.sh --epochs 3"
)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) cluster: ClusterArgs,
    /// What to do after running out of memory, such as 'bump_mem(2x, max=16G)'. May be repeated
    #[arg(long, value_name = "RULE")]
    on_oom: Vec<String>,
    /// What to do after running out of time, such as 'bump_time(2x, max=12:00:00)'
    #[arg(long, value_name = "RULE")]
    on_timeout: Vec<String>,
    /// What to do after a node failed: exclude_node
    #[arg(long, value_name = "RULE")]
    on_node_fail: Vec<String>,
    /// The most resubmissions [default: 5]
    #[arg(long, value_name = "N")]
    max_hops: Option<u32>,
    /// Ask for the memory that earlier runs suggest, unless --mem is given
    #[arg(long, overrides_with = "no_estimate")]
    estimate: bool,
    /// Do not, whatever the settings say
    #[arg(long)]
    no_estimate: bool,
    /// Keep the job's history under this name, with every other job of that key
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Run every hop from a copy of the tracked files as they are now
    #[arg(long, overrides_with = "no_snapshot")]
    snapshot: bool,
    /// Do not, whatever the settings say
    #[arg(long)]
    no_snapshot: bool,
    /// Return once the job is submitted, and leave the rules to a watcher job on the cluster
    #[arg(long)]
    pub(super) detach: bool,
    /// The flow that the watcher runs [default: this one, or `flow` over ssh]
    #[arg(long, value_name = "PATH")]
    remote_flow: Option<String>,
    /// An sbatch flag for the watcher job, such as --partition=cpu. May be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    watcher_flag: Vec<String>,
    /// The folder to submit from under --ssh [default: the home folder]
    #[arg(long, value_name = "DIR")]
    remote_dir: Option<String>,
    /// Print the sbatch command, and submit nothing. sbatch's --test-only also asks Slurm
    #[arg(long)]
    dry_run: bool,
    /// Submit a new job even if the same one was interrupted or cut off, and has not ended
    #[arg(long)]
    again: bool,
    /// Commit the edits to tracked files first, as cluv's flag of that name does
    #[arg(long)]
    autocommit: bool,
    #[command(flatten)]
    pub(super) rehearsal: Rehearsal,
    #[command(flatten)]
    pub(super) internal: Calls,
    /// sbatch's flags, the script and its arguments
    #[arg(last = true, hide = true)]
    pub(super) words: Vec<String>,
}

impl Args {
    /// The settings that the flags give.
    pub(super) fn settings(&self) -> Result<Settings, Diagnostic> {
        fn rules<R: std::str::FromStr<Err = String>>(
            flag: &str,
            texts: &[String],
        ) -> Result<Option<Rules<R>>, Diagnostic> {
            let rules = (!texts.is_empty()).then(|| Rules::parse(texts)).transpose();
            rules.map_err(|cause| Diagnostic::new(format!("{flag}: {cause}")))
        }
        let enabled = (self.estimate || self.no_estimate).then_some(self.estimate);
        Ok(Settings {
            on_oom: rules("--on-oom", &self.on_oom)?,
            on_timeout: rules("--on-timeout", &self.on_timeout)?,
            on_node_fail: rules("--on-node-fail", &self.on_node_fail)?,
            max_hops: self.max_hops,
            estimate: EstimateSettings {
                enabled,
                ..EstimateSettings::default()
            },
            snapshot: (self.snapshot || self.no_snapshot).then_some(self.snapshot),
            remote_flow: self.remote_flow.clone(),
            remote_dir: self.remote_dir.clone(),
            ..Settings::default()
        })
    }

    pub(super) fn choices(&self) -> Choices<'_> {
        Choices {
            words: &self.words,
            key: self.key.as_deref(),
            watcher_flags: &self.watcher_flag,
            detach: self.detach,
            dry_run: self.dry_run,
            again: self.again,
            autocommit: self.autocommit,
        }
    }
}

/// The long names of the flags that `flow submit --help` lists.
pub(super) fn own_flags() -> Vec<String> {
    let submit = <Args as clap::Args>::augment_args(clap::Command::new("submit"));
    let listed = submit.get_arguments().filter(|arg| !arg.is_hide_set());
    listed
        .filter_map(|arg| Some(arg.get_long()?.to_owned()))
        .collect()
}

#[derive(Debug, clap::Args)]
pub(super) struct Rehearsal {
    /// Submit nothing: show what the rules would do on this simulated cluster, such as h100-slurm
    #[arg(long, value_name = "CLUSTER", conflicts_with_all = ["ssh", "detach", "dry_run", "autocommit"])]
    pub(super) rehearse: Option<PathBuf>,
    /// Under --rehearse, the memory that the job needs on each node [default: any is enough]
    #[arg(long, value_name = "SIZE", requires = "rehearse")]
    needs_mem: Option<String>,
    /// Under --rehearse, how long the job runs [default: 30s]
    #[arg(long, value_name = "DURATION", requires = "rehearse")]
    runs_for: Option<flow_engine::Duration>,
}

impl Rehearsal {
    pub(super) fn workload(&self) -> Result<Workload, Diagnostic> {
        let needs = self.needs_mem.as_deref().map(str::parse::<Mib>).transpose();
        let default = Workload::default();
        Ok(Workload {
            needs: needs.map_err(|cause| Diagnostic::new(format!("--needs-mem: {cause}")))?,
            runs_for: self.runs_for.map_or(default.runs_for, |time| time.0),
            ..default
        })
    }
}

// The hidden flags through which one `flow` calls another.
#[derive(Debug, clap::Args)]
#[group(multiple = false)]
pub(super) struct Calls {
    /// Print the version of the chain records that this flow reads
    #[arg(long, hide = true)]
    watcher_protocol: bool,
    /// Do what is due for this chain, as its watcher job
    #[arg(long, hide = true)]
    carry: Option<String>,
    /// Store the chain on standard input unless it is here already, carry it, and print it
    #[arg(long, hide = true)]
    take_over: bool,
    /// Print the records of these chains
    #[arg(long, hide = true, value_delimiter = ',')]
    recall: Vec<String>,
    /// Cancel these chains
    #[arg(long, hide = true, value_delimiter = ',')]
    call_off: Vec<String>,
    /// Delete the records of those of these chains that have ended
    #[arg(long, hide = true, value_delimiter = ',')]
    forget: Vec<String>,
}

impl Calls {
    /// The call that was made, if any.
    pub(super) fn call(&self) -> Result<Option<RemoteCall<'_>>, Diagnostic> {
        Ok(Some(match &self.carry {
            Some(id) => RemoteCall::Carry(id),
            None if self.watcher_protocol => RemoteCall::Protocol,
            None if !self.recall.is_empty() => RemoteCall::Recall(&self.recall),
            None if !self.call_off.is_empty() => RemoteCall::Cancel(&self.call_off),
            None if !self.forget.is_empty() => RemoteCall::Forget(&self.forget),
            None if self.take_over => RemoteCall::TakeOver(
                std::io::read_to_string(std::io::stdin())
                    .map_err(|cause| Diagnostic::new(format!("standard input: {cause}")))?,
            ),
            None => return Ok(None),
        }))
    }
}
