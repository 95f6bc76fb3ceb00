//! The JSON Schema of a workflow file, for editors.

use serde_json::{Value, json};

use super::grammar::{IncludeEntry, StepKeys, WorkflowKeys};
use crate::Registry;
use crate::shape::schema_of;

/// A schema that completes every key of the language, and each step type's `with`.
pub fn workflow_schema(registry: &Registry) -> Value {
    let types = registry.schemas();
    let steps = json!({"$ref": "#/definitions/step"});

    let mut step = schema_of::<StepKeys>();
    for key in [
        "expect", "for_each", "timeout", "repeat", "retry", "outputs",
    ] {
        allow_expressions(&mut step["properties"][key]);
    }
    step["title"] = "Step".into();
    step["properties"]["steps"]["additionalProperties"] = steps.clone();
    let named = types.iter().map(|one| json!({"const": one.name, "description": one.with.get("description").unwrap_or(&json!(""))}));
    // Any other name may be that of a file, a playbook or one of the user's own checks.
    step["properties"]["uses"]["anyOf"] = named.chain([json!({"type": "string"})]).collect();
    step["allOf"] = types
        .into_iter()
        .map(|mut one| {
            allow_expressions_inside(&mut one.with);
            json!({"if": {"required": ["uses"], "properties": {"uses": {"const": one.name}}}, "then": {"properties": {"with": one.with}}})
        })
        .collect();

    let mut schema = schema_of::<WorkflowKeys>();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Workflow".into();
    schema["properties"]["flow"]["const"] = 1.into();
    schema["anyOf"] =
        json!([{"required": ["steps"]}, {"required": ["include"]}, {"required": ["inputs"]}]);
    schema["properties"]["steps"]["additionalProperties"] = steps.clone();
    allow_expressions(&mut schema["properties"]["outputs"]);
    let mut entry = schema_of::<IncludeEntry>();
    entry["properties"]["steps"]["additionalProperties"] = steps;
    let entry = json!({"anyOf": [{"type": "string"}, entry]});
    schema["properties"]["include"]["anyOf"] = json!([{"type": "array", "items": entry}, entry]);
    schema["definitions"] =
        json!({"step": step, "expression": {"type": "string", "pattern": "\\$\\{\\{"}});
    schema
}

/// Lets `${{ }}` stand for the value, and for each of its parts.
fn allow_expressions(schema: &mut Value) {
    allow_expressions_inside(schema);
    let Some(own) = schema.as_object_mut() else {
        return;
    };
    let description = own.shift_remove("description");
    *schema = json!({"anyOf": [schema.take(), {"$ref": "#/definitions/expression"}]});
    if let Some(description) = description {
        schema["description"] = description;
    }
}

fn allow_expressions_inside(schema: &mut Value) {
    let Some(own) = schema.as_object_mut() else {
        return;
    };
    // A recursive type's reference would dangle here, and any value is near enough for an editor.
    own.retain(|key, _| key != "$ref" && key != "definitions");
    for (key, value) in own {
        match (key.as_str(), value) {
            ("properties", Value::Object(fields)) => {
                fields.values_mut().for_each(allow_expressions);
            }
            ("anyOf" | "oneOf", Value::Array(variants)) => {
                variants.iter_mut().for_each(allow_expressions_inside);
            }
            ("items" | "additionalProperties", value) => allow_expressions(value),
            _ => {}
        }
    }
}
