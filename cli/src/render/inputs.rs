//! A playbook's inputs, laid out like a step type's manual page.

use flow_engine::text::printable;
use flow_engine::{InputDescription, Workflow};
use indexmap::IndexMap;
use serde_json::Value;

pub(crate) fn page(workflow: &Workflow, inputs: &IndexMap<&str, InputDescription>) -> String {
    let about = workflow
        .description()
        .map(|about| format!("{}\n\n", about.trim()));
    let lines: Vec<String> = inputs
        .iter()
        .map(|(name, input)| line(name, input))
        .collect();
    let listed = if lines.is_empty() {
        "It has no inputs.\n".to_owned()
    } else {
        format!("Inputs (--set NAME=VALUE):\n\n{}", lines.concat())
    };
    let page = format!(
        "## {}\n\n{}{listed}",
        workflow.name(),
        about.unwrap_or_default()
    );
    printable(&page).into_owned()
}

fn line(name: &str, input: &InputDescription) -> String {
    let mut facts = vec![input.type_name()];
    let options: Vec<String> = input.options.iter().map(quoted).collect();
    if !options.is_empty() {
        facts.push(format!("of {}", options.join(" or ")));
    }
    let is_blank = matches!(
        input.default.to_string().as_str(),
        "null" | "[]" | "{}" | "\"\""
    );
    if input.default_from == "site" {
        facts.push(format!("default {} from flow.toml", quoted(&input.default)));
    } else if !is_blank {
        facts.push(format!("default {}", quoted(&input.default)));
    }
    for (holds, word) in [
        (input.required, "required"),
        (input.threshold, "threshold"),
        (input.secret, "secret"),
    ] {
        facts.extend(holds.then(|| word.to_owned()));
    }
    let about = input
        .description
        .as_ref()
        .map(|about| format!(": {}", about.trim()));
    format!(
        "- `{name}` ({}){}\n",
        facts.join(", "),
        about.unwrap_or_default()
    )
}

fn quoted(value: &Value) -> String {
    match value {
        Value::String(text) if !text.is_empty() => format!("`{text}`"),
        other => format!("`{other}`"),
    }
}
