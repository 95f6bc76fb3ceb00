//! The files that `flow init` writes with `--check`, `--hardware` or `--runtime`.

use std::path::PathBuf;

use flow_engine::document::Document;
use flow_engine::{Diagnostic, Files};

use crate::embedded;

/// The schema for editors, which is written beside a copy of a playbook.
pub(super) const SCHEMA: &str = "flow.schema.json";

/// The service of a runtime that serves wherever there is none for the cluster's own.
const ANY_SERVICE: &str = "any";

/// Files to write, and what to tell the user afterwards.
pub(super) struct Starter {
    /// Each one's path below the folder, and its text.
    pub(super) files: Vec<(PathBuf, String)>,
    pub(super) advice: String,
}

/// A check of each GPU, with two samples.
pub(super) fn check(name: &str) -> Result<Starter, Diagnostic> {
    let (name, files) = flow_checks::folder::starter(name)?;
    Ok(Starter {
        files: (files.into_iter().map(|(path, text)| (path.into(), text))).collect(),
        advice: format!(
            "Try it with no cluster:  flow test && flow run {name} --rehearse h100-pair"
        ),
    })
}

/// A copy of the shipped type of that name, or else a commented example.
pub(super) fn hardware(name: &str) -> Result<Starter, Diagnostic> {
    check_name("--hardware", name)?;
    let mut shipped = embedded::named_in("hardware");
    let (name, from) = shipped
        .find(|(shipped, _)| shipped.eq_ignore_ascii_case(name))
        .map_or((name, "templates/hardware.yaml"), |(name, path)| {
            (name, path)
        });
    Ok(Starter {
        files: vec![(format!("hardware/{name}.yaml").into(), text_of(from))],
        advice: format!("Set its figures, then use it:  flow run gpu --set hardware={name}"),
    })
}

/// `name` is a family of GPUs and perhaps a service: `h200`, `h200/eks` or `h200-eks`. The files
/// are copies of those that apply there now, so that at first nothing changes.
pub(super) fn runtime(name: &str) -> Result<Starter, Diagnostic> {
    let files = Files::from(embedded::FILES);
    let platforms = files.embedded("runtimes/platforms.yaml");
    let platforms = platforms.and_then(|source| Document::parse(&source).ok());
    let is_known = |list, name| (platforms.as_ref()).is_some_and(|all| all.has(&[list, name]));
    let name = name.to_ascii_lowercase();
    let is_service =
        |(_, service): &(_, _)| *service == ANY_SERVICE || is_known("services", *service);
    let (accelerator, service) = (name.split_once('/'))
        .or_else(|| name.rsplit_once('-').filter(is_service))
        .unwrap_or((&name, ANY_SERVICE));
    check_name("--runtime", accelerator)?;
    check_name("--runtime", service)?;

    let folder = PathBuf::from(format!("runtimes/{accelerator}/{service}"));
    let mut written: Vec<(PathBuf, String)> = Vec::new();
    for from in [service, ANY_SERVICE] {
        for path in files.list(&format!("runtimes/{accelerator}/{from}")) {
            let to = folder.join(path.rsplit('/').next().unwrap_or_default());
            if written.iter().all(|(taken, _)| *taken != to) {
                written.push((to, text_of(&path)));
            }
        }
    }
    if written.is_empty() {
        written.push((
            folder.join("runtime.yaml"),
            text_of("templates/runtime.yaml"),
        ));
    }
    let place = match service {
        ANY_SERVICE => "wherever the cluster's service has no runtime of its own".to_owned(),
        service => format!("where the cluster's service is {service}"),
    };
    let mut advice = format!("NCCL jobs on {accelerator} GPUs use it {place}.");
    if !is_known("accelerators", accelerator) {
        advice += " No shipped family of GPUs has that name: give it as `accelerator` in your hardware file.";
    }
    Ok(Starter {
        files: written,
        advice,
    })
}

fn text_of(path: &str) -> String {
    let source = Files::from(embedded::FILES).embedded(path);
    source.map_or_else(String::new, |source| own_schema_line(source.text()))
}

/// The name becomes part of a path.
fn check_name(flag: &str, name: &str) -> Result<(), Diagnostic> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(
        Diagnostic::new(format!("{flag}: `{name}` cannot be used as a name"))
            .with_hint("start with a letter or a digit, and use only those, `-`, `_` and `.`"),
    )
}

/// Points an editor at the schema that is written beside the copy.
pub(super) fn own_schema_line(text: &str) -> String {
    let text = text.replace("../schemas/workflow.json", &format!("./{SCHEMA}"));
    text.split_inclusive('\n')
        .filter(|line| !line.contains("../schemas/"))
        .collect()
}
