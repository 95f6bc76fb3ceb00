//! `flow check`.

use std::path::{Path, PathBuf};

use flow_engine::text::printable;
use flow_engine::{Diagnostics, Exit, Given, Registry, Selection};
use serde_json::json;

use crate::failure::Failure;
use crate::global::Global;
use crate::loading::{self, InputArgs, TargetArg};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Workflow files, check folders, or names of playbooks
    #[arg(required = true, value_name = "WORKFLOW")]
    workflows: Vec<PathBuf>,
    #[command(flatten)]
    target: TargetArg,
    #[command(flatten)]
    inputs: InputArgs,
}

pub(super) fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let (registry, given) = (loading::detached_registry(global)?, args.inputs.given()?);
    let mut found = Vec::new();
    for mistakes in args
        .workflows
        .iter()
        .filter_map(|workflow| check(workflow, &args.target, &given, &registry).err())
    {
        // A workflow that several others call is reported once.
        let earlier = found.len();
        for mistake in mistakes.0 {
            if !found[..earlier].contains(&mistake) {
                found.push(mistake);
            }
        }
    }
    if !found.is_empty() {
        return Err(Diagnostics(found).into());
    }
    let names: Vec<_> = args
        .workflows
        .iter()
        .map(|workflow| workflow.to_string_lossy())
        .collect();
    let json = json!({"status": "pass", "workflows": names, "errors": []});
    global.emit(&json, || {
        names
            .iter()
            .map(|name| printable(name).into_owned() + ": ok\n")
            .collect()
    })?;
    Ok(Exit::Success)
}

fn check(
    workflow: &Path,
    target: &TargetArg,
    given: &[Given],
    registry: &Registry,
) -> Result<(), Diagnostics> {
    let workflow = target.load(workflow, registry)?;
    flow_engine::preflight(&workflow, &workflow.inputs(given)?, &Selection::default()).map(drop)
}
