//! Keeps the contents of the step's Secrets out of its plan, its outputs and its messages.

use std::cmp::Reverse;

use flow_engine::Problem;
use flow_kube_client::Json;
use serde_json::Value;

/// Shorter text, such as `1` or a brace, tells nothing and would be hidden all over.
const SHORTEST: usize = 4;

/// Each way in which a value of those Secrets, or a line of one, may be quoted; the longest first.
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn of(objects: &[Value]) -> Self {
        let mut all = Vec::new();
        for value in Value::from(objects).take_secrets() {
            let json = Value::from(value.as_str()).to_string();
            all.push(json[1..json.len() - 1].to_owned());
            all.extend(value.lines().map(|line| line.trim().to_owned()));
        }
        all.retain(|text| text.len() >= SHORTEST);
        all.sort_unstable_by_key(|text| Reverse(text.len()));
        Self(all)
    }

    fn hide_in_text(&self, text: &mut String) {
        for secret in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, "[hidden]");
            }
        }
    }

    /// A webhook or a policy may quote what it refuses.
    pub(super) fn hide_in_problem(&self, mut problem: Problem) -> Problem {
        self.hide_in_text(&mut problem.message);
        problem
    }

    /// Empties the Secrets in `object`, and hides their values where others copy text: in
    /// annotations and in the messages of a status. Its other fields stay usable by later steps.
    pub(super) fn hide_in_object(&self, object: &mut Value) {
        object.take_secrets();
        self.hide_copies(object, false);
    }

    fn hide_copies(&self, value: &mut Value, is_free_text: bool) {
        match value {
            Value::String(text) if is_free_text => self.hide_in_text(text),
            Value::Array(items) => {
                for item in items {
                    self.hide_copies(item, is_free_text);
                }
            }
            Value::Object(map) => {
                for (key, inner) in map {
                    self.hide_copies(
                        inner,
                        is_free_text || key == "annotations" || key == "message",
                    );
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_that_quotes_a_value_in_any_spelling_is_hidden() {
        let secret = json!({"kind": "Secret", "data": {"a": "aHVudGVyMg=="}, "stringData": {"b": "say \"friend\"\nand enter"}});
        let quoted = r#"denied: hunter2, aHVudGVyMg==, "say \"friend\"\nand enter", c2F5ICJmcmllbmQiCmFuZCBlbnRlcg==, and enter"#;
        let hidden = Secrets::of(&[secret]).hide_in_problem(Problem::error("denied", quoted));
        assert_eq!(
            hidden.message,
            r#"denied: [hidden], [hidden], "[hidden]", [hidden], [hidden]"#
        );
    }
}
