//! What `cluster.run` expects of each node's output.

use flow_engine::{Check, Limits, Measurement, Problem, Status};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// A condition on one node's output. A value that is missing, or of the wrong type, is an `error`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Expectation {
    /// The name of its row in the report, and of its measurements.
    name: String,
    /// With `parse: json`, where the value is: `disk.free`, or `gpus.0.name`. Default: all of the
    /// output, without the white space around it.
    field: Option<String>,
    /// The lowest number that passes.
    at_least: Option<f64>,
    /// The highest number that passes.
    at_most: Option<f64>,
    /// The unit of the number.
    unit: Option<String>,
    /// The one value that passes.
    equals: Option<Value>,
    /// Text that the value must hold.
    contains: Option<String>,
}

impl Expectation {
    pub(super) fn validate(&self, parses: bool) -> Result<(), String> {
        let name = &self.name;
        let kinds = [
            self.is_range(),
            self.equals.is_some(),
            self.contains.as_ref().is_some_and(|text| !text.is_empty()),
        ];
        if kinds.into_iter().filter(|given| *given).count() != 1 {
            return Err(format!(
                "`{name}` needs one of: `at_least` or `at_most`, `equals`, `contains`"
            ));
        }
        if self.field.is_some() && !parses {
            return Err(format!(
                "`{name}` reads a `field`, which needs `parse: json`"
            ));
        }
        Ok(())
    }

    fn is_range(&self) -> bool {
        self.at_least.or(self.at_most).is_some()
    }

    /// The value that it judges; null if there is none.
    pub(super) fn read(&self, output: &Value) -> Value {
        let value = match &self.field {
            Some(field) => output.pointer(&format!(
                "/{}",
                field
                    .replace('~', "~0")
                    .replace('/', "~1")
                    .replace('.', "/")
            )),
            None => Some(output),
        };
        // Plain output is always text, so there a number or a boolean is read from it.
        let wants_text =
            self.contains.is_some() || self.equals.as_ref().is_some_and(Value::is_string);
        match value {
            Some(Value::String(text)) if self.field.is_none() && !wants_text => {
                text.parse().unwrap_or_else(|_| text.as_str().into())
            }
            value => value.cloned().unwrap_or_default(),
        }
    }

    /// The limits that it puts on a number, if it is about one.
    fn limits(&self) -> Option<Limits> {
        match self.equals.as_ref().and_then(Value::as_f64) {
            Some(wanted) => Some(Limits::between(Some(wanted), Some(wanted))),
            None => (self.is_range()).then(|| Limits::between(self.at_least, self.at_most)),
        }
    }

    /// The value as a measurement, if this expectation is about a number.
    pub(super) fn measurement(&self, value: &Value) -> Option<Measurement> {
        let (limits, unit) = (self.limits()?, self.unit.as_deref().unwrap_or_default());
        Some(Measurement::new(&self.name, value.as_f64(), unit).judged(&limits, None))
    }

    fn row(&self, value: &Value) -> Check {
        let judged = |holds: Option<bool>, expected: String| {
            let status = holds.map_or(Status::Error, |holds| {
                if holds { Status::Pass } else { Status::Fail }
            });
            Check::judged(
                &self.name,
                status,
                value.as_str().map_or_else(
                    || value.clone(),
                    |text| flow_engine::text::shorten(text, 200).into(),
                ),
                expected,
            )
        };
        let row = match (&self.equals, &self.contains) {
            (Some(wanted), _) if let Some(limits) = self.limits() => Check {
                status: limits.judge(value.as_f64(), None).status,
                ..judged(None, wanted.to_string())
            },
            (Some(wanted), _) => judged(
                (!value.is_null()).then(|| value == wanted),
                wanted.to_string(),
            ),
            (_, Some(part)) => judged(
                value.as_str().map(|text| text.contains(part)),
                format!("text with {part:?}"),
            ),
            _ => Check::number(&self.name, value.as_f64(), self.at_least, self.at_most),
        };
        Check {
            unit: self.unit.clone(),
            ..row
        }
    }

    pub(super) fn judge(&self, value: &Value) -> Result<(), Problem> {
        let row = self.row(value);
        let message = format!(
            "{} is {}, and should be {}",
            self.name,
            row.measured(),
            row.limit()
        );
        match row.status {
            Status::Pass => Ok(()),
            Status::Fail => Err(Problem::fail("expectation", message)),
            _ => Err(Problem::error("unmeasured", message)),
        }
    }

    /// The row of the node that did worst.
    pub(super) fn worst_row<'a>(&self, values: impl Iterator<Item = &'a Value>) -> Option<Check> {
        let margin = |row: &Check| {
            let value = row.value.as_f64().unwrap_or_default();
            self.at_least
                .map_or(f64::INFINITY, |low| value - low)
                .min(self.at_most.map_or(f64::INFINITY, |high| high - value))
        };
        values.map(|value| self.row(value)).max_by(|a, b| {
            a.status
                .cmp(&b.status)
                .then(margin(b).total_cmp(&margin(a)))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_value_of_the_right_type_can_pass() {
        for (mut rule, output, want) in [
            (json!({"at_least": 40}), json!("41.5"), Status::Pass),
            (json!({"at_least": 40}), json!("9.5"), Status::Fail),
            (json!({"at_most": 40}), json!(""), Status::Error),
            (json!({"at_most": 40}), json!("NaN"), Status::Error),
            (
                json!({"field": "a.0", "at_most": 40}),
                json!({"a": [3]}),
                Status::Pass,
            ),
            (
                json!({"field": "a", "at_most": 40}),
                json!({"a": "3"}),
                Status::Error,
            ),
            (
                json!({"field": "b", "equals": true}),
                json!({"a": true}),
                Status::Error,
            ),
            (json!({"equals": 8}), json!("8.0"), Status::Pass),
            (json!({"equals": "8"}), json!("8.0"), Status::Fail),
            (json!({"contains": "ok"}), json!("all ok"), Status::Pass),
            (
                json!({"field": "a", "contains": "1"}),
                json!({"a": 1}),
                Status::Error,
            ),
        ] {
            rule["name"] = json!("it");
            let expectation: Expectation = serde_json::from_value(rule.clone()).unwrap();
            assert_eq!(
                expectation.row(&expectation.read(&output)).status,
                want,
                "{rule} of {output}"
            );
        }
    }
}
