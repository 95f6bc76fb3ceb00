//! `flow rbac` and `flow images`: what a workflow asks of a cluster.

use flow_engine::{Exit, Files};
use serde_json::json;

use crate::config::Config;
use crate::embedded;
use crate::failure::Failure;
use crate::global::{Global, say};
use crate::loading::WorkflowArgs;
use crate::render::{Table, plan::yaml};

#[derive(Debug, clap::Args)]
pub(crate) struct RbacArgs {
    /// Also print this ServiceAccount, and bind the roles to it
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    #[command(flatten)]
    workflow: WorkflowArgs,
}

pub(super) fn rbac(args: &RbacArgs, global: &Global) -> Result<Exit, Failure> {
    let loaded = args.workflow.load(global)?;
    let plain = loaded
        .workflow
        .name()
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let objects = flow_kubernetes::roles(
        &loaded.site.0,
        &loaded.plan()?,
        &format!("flow-{plain}"),
        args.service_account.as_deref(),
    )
    .map_err(Failure::refusal)?;
    if objects.is_empty() {
        say("this workflow needs no rights on Kubernetes");
    }
    let documents = || {
        objects
            .iter()
            .map(|object| ["---\n", &yaml(object), "\n"].concat())
            .collect()
    };
    global.emit(
        &json!({"apiVersion": "v1", "kind": "List", "items": objects}),
        documents,
    )?;
    Ok(Exit::Success)
}

pub(super) fn images(args: &WorkflowArgs, global: &Global) -> Result<Exit, Failure> {
    // The plan is made without the mirror, to learn where each image comes from.
    let mirror = args.load(global)?.site.0.target().clone();
    let (mut direct, mut config) = (args.clone(), Config::find(args.workflow.parent())?);
    direct.site.registry = None;
    config
        .targets
        .values_mut()
        .for_each(|target| target.registry = None);
    let loaded = direct.load_with(&config, global)?;
    let files = Files::new(loaded.snapshot.origin()?.folder(), embedded::FILES);
    let images = flow_kubernetes::images(&loaded.plan()?, &files, &mirror)?;

    let mirrored = |image| mirror.registry.as_ref().map(|_| image);
    let json: Vec<_> = images
        .iter()
        .map(|(image, at_mirror)| json!({"image": image, "mirror": mirrored(at_mirror)}))
        .collect();
    global.emit(&json!({"images": json}), || {
        let mut table = Table::default();
        for (image, at_mirror) in &images {
            table.row(
                [image]
                    .into_iter()
                    .chain(mirrored(at_mirror))
                    .map(String::as_str),
            );
        }
        table.to_string()
    })?;
    Ok(Exit::Success)
}
