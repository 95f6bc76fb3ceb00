//! The keys of `slurm.sbatch`.

use flow_engine::{Files, Invalid};
use flow_slurm_client::{Mib, Minutes, Workload};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{Bump, DEFAULT_MAX_HOPS, ExcludeNode, Rules};
use crate::settings::{Scalar, Table};
use crate::{Error, Policy, Request};

/// Runs its arguments, so that no shell ever reads a `command`.
const RUN_ARGUMENTS: &str = "#!/bin/sh\nexec \"$@\"\n";

/// Submits a Slurm batch job, resubmits it as its rules say, and waits for the end.
///
/// It passes only if the job completed and none of its steps ran out of memory. The job is
/// cancelled if the step is stopped, or once `flow` has been gone for the lease. It has a time limit
/// of a day unless it sets one. A rehearsal runs no script: `rehearsal` says how the job behaves.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Params {
    /// The batch script, relative to the workflow file. Its `#SBATCH` lines are honoured.
    pub(super) script: Option<String>,
    /// In place of `script`: a program on the cluster and its arguments. No shell reads them.
    command: Option<Vec<Scalar>>,
    /// Arguments for the script or the command.
    #[serde(default)]
    args: Vec<Scalar>,
    /// sbatch options by name, such as `{ mem: 2G, time: "30" }`. They beat the script's lines.
    #[serde(default)]
    options: Table,
    /// Variables for the job. It also gets `FLOW_HOP`, which counts resubmissions from 0.
    #[serde(default)]
    env: Table,
    /// The folder to submit from. The default is the workflow's or, over ssh, the home folder.
    pub(super) dir: Option<String>,
    /// Rules for running out of memory, such as `["bump_mem(2x, max=16G)", "fail"]`.
    #[serde(default)]
    on_oom: Rules<Bump<Mib>>,
    /// Rules for running out of time, such as `["bump_time(2x, max=12:00:00)", "fail"]`.
    #[serde(default)]
    on_timeout: Rules<Bump<Minutes>>,
    /// `["exclude_node"]` submits the job again, away from a node that failed.
    #[serde(default)]
    on_node_fail: Rules<ExcludeNode>,
    /// The most resubmissions. The default is 5.
    max_hops: Option<u32>,
    /// Ask for the memory that earlier runs suggest, once there are enough of them.
    #[serde(default)]
    pub(super) estimate: bool,
    /// Read the job's standard output as this format, into the output `json`.
    pub(super) parse: Option<Format>,
    /// How the job behaves in a rehearsal.
    #[serde(default)]
    rehearsal: Rehearsal,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Format {
    Json,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Rehearsal {
    /// The memory that it needs on each node, such as `6G`. By default any request is enough.
    needs_mem: Option<Size>,
    /// How long it runs. The default is 30s.
    runs_for: Option<flow_engine::Duration>,
    /// The script's exit code.
    exit_code: u8,
    /// What it prints.
    stdout: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Size(#[schemars(with = "String")] Mib);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self)
    }
}

impl Params {
    /// Gives the key that says what to run.
    pub(super) fn check(&self) -> Result<&'static str, Invalid> {
        if self.options.options().has("test-only") {
            return Err(Invalid::new(
                "options",
                "a step runs its job, so it takes no `test-only`; `flow plan` shows what it would submit",
            ));
        }
        match (&self.script, &self.command) {
            (Some(_), None) => Ok("script"),
            (None, Some(command)) if command.is_empty() => {
                Err(Invalid::new("command", "`command` names no program"))
            }
            (None, Some(_)) => Ok("command"),
            (None, None) => Err(Invalid::new(
                "",
                "`slurm.sbatch` needs `script` or `command`",
            )),
            (Some(_), Some(_)) => Err(Invalid::new(
                "command",
                "`slurm.sbatch` takes `script` or `command`, not both",
            )),
        }
    }

    pub(super) fn request(&self, files: &Files) -> Result<Request, Error> {
        let args: Vec<String> = self
            .command
            .iter()
            .flatten()
            .chain(&self.args)
            .map(ToString::to_string)
            .collect();
        let (name, path, text) = if let Some(name) = &self.script {
            let found = files
                .find(name)
                .map_err(|mistake| Error::Invalid(mistake.message))?;
            let source = found.ok_or_else(|| {
                Error::Invalid(format!("there is no script {name} beside the workflow"))
            })?;
            let beside = files
                .folder()
                .and_then(|folder| folder.join(name).canonicalize().ok());
            (
                name.clone(),
                beside.map_or_else(|| name.clone(), |path| path.to_string_lossy().into_owned()),
                source.text().to_owned(),
            )
        } else {
            let program = args
                .first()
                .and_then(|program| program.rsplit('/').next())
                .unwrap_or_default();
            (
                "command".to_owned(),
                program.to_owned(),
                RUN_ARGUMENTS.to_owned(),
            )
        };
        let mut defaults = crate::Options::default();
        if self.parse.is_some() {
            // Slurm would otherwise mix standard error into what is to be parsed.
            defaults.set("error", "slurm-%j.err");
            // Nor may what an earlier hop printed stand before it.
            defaults.set("open-mode", "truncate");
        }
        Ok(Request {
            script: Some(name),
            sent: Some((path, text)),
            flags: self.options.options(),
            env: self.env.variables(),
            defaults,
            args,
            ..Request::default()
        })
    }

    pub(super) fn policy(&self) -> Policy {
        Policy {
            on_oom: self.on_oom.clone(),
            on_timeout: self.on_timeout.clone(),
            on_node_fail: self.on_node_fail.clone(),
            max_hops: self.max_hops.unwrap_or(DEFAULT_MAX_HOPS),
        }
    }

    pub(super) fn workload(&self) -> Workload {
        let Rehearsal {
            needs_mem,
            runs_for,
            exit_code,
            stdout,
        } = &self.rehearsal;
        Workload {
            needs: needs_mem.as_ref().map(|size| size.0),
            runs_for: runs_for.map_or(Workload::default().runs_for, |time| time.0),
            exit_code: *exit_code,
            stdout: stdout.clone(),
        }
    }
}
