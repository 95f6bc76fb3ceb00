//! A workflow's inputs as `flow schema` shows them, each with the default that really applies.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::grammar::InputType;
use super::{Body, Group, Input, Workflow};

/// What a user needs to know of one input.
#[derive(Debug, Serialize)]
pub struct InputDescription {
    r#type: InputType,
    /// What it means.
    pub description: Option<String>,
    /// Whether a run needs a value for it.
    pub required: bool,
    /// The value that applies unless one is given. Null if there is none that can be named.
    pub default: Value,
    /// Who sets that value: `site`, `workflow` or `step`.
    pub default_from: &'static str,
    /// The only values that it, or its items, may have. Empty if any will do.
    pub options: Vec<Value>,
    /// Whether it is kept out of logs and reports.
    pub secret: bool,
    /// Whether it is a limit that measurements are compared with.
    pub threshold: bool,
}

impl InputDescription {
    /// The name of its type, such as `string`.
    pub fn type_name(&self) -> String {
        format!("{:?}", self.r#type).to_lowercase()
    }
}

impl Workflow {
    /// Whether it has an input of this name.
    pub fn has_input(&self, name: &str) -> bool {
        self.inputs.contains_key(name)
    }

    /// Every input, by name.
    pub fn describe_inputs(&self) -> IndexMap<&str, InputDescription> {
        let describe = |name: &str, input: &Input| {
            let (default, default_from) = match &input.default {
                Some(value) if input.is_from_site => (value.clone(), "site"),
                Some(Value::Null) => default_in(&self.root, name, input)
                    .map_or((Value::Null, "workflow"), |value| (value, "step")),
                own => (own.clone().unwrap_or_default(), "workflow"),
            };
            InputDescription {
                r#type: input.kind,
                description: input.description.clone(),
                required: input.default.is_none(),
                default,
                default_from,
                options: input.options.clone(),
                secret: input.secret,
                threshold: input.threshold,
            }
        };
        (self.inputs.iter())
            .map(|(name, input)| (name.as_str(), describe(name, input)))
            .collect()
    }
}

/// The default of the first parameter in `group` that is given the input `name` unchanged.
fn default_in(group: &Group, name: &str, input: &Input) -> Option<Value> {
    group.steps.iter().find_map(|step| match &step.body {
        Body::Action(action, with) => with.keys_set_to(name).into_iter().find_map(|path| {
            let schema = action.schema().with;
            let field = path.into_iter().try_fold(&schema, property)?;
            let declared = field.get("default").filter(|value| !value.is_null());
            declared.cloned().or_else(|| stated_default(field, input))
        }),
        Body::Call(workflow, with) => with.keys_set_to(name).into_iter().find_map(|path| {
            let [name] = path[..] else { return None };
            let input = workflow.inputs.get(name)?;
            let own = input.default.clone().filter(|value| !value.is_null());
            own.or_else(|| default_in(&workflow.root, name, input))
        }),
        Body::Group(inner) => default_in(inner, name, input),
        Body::Check | Body::Broken => None,
    })
}

fn property<'a>(schema: &'a Value, key: &str) -> Option<&'a Value> {
    let mut variants = schema["anyOf"].as_array().into_iter().flatten();
    (schema["properties"].get(key)).or_else(|| variants.find_map(|one| property(one, key)))
}

/// An optional parameter has no default in its schema. Its description ends with a sentence such as
/// "Default: 3." or "Default: 0.4, since rates vary."
fn stated_default(field: &Value, input: &Input) -> Option<Value> {
    let (_, stated) = field["description"].as_str()?.rsplit_once("Default:")?;
    let sentence = stated.trim().strip_suffix('.')?;
    let word = sentence.split(", ").next()?.trim_matches('`');
    input.read(word).ok().filter(|_| !word.contains(' '))
}
