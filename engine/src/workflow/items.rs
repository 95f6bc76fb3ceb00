//! The items that a `for_each` gives.

use serde_json::{Map, Value};

use crate::Problem;
use crate::expr::EvalError;

const MOST_ITEMS: usize = 100_000;

/// The most steps that a workflow may have, once every `for_each` is expanded.
pub(crate) const MOST_STEPS: usize = 1_000_000;

/// A list's items, or every combination of a map of lists, with the last key changing fastest.
pub(crate) fn items(value: Value) -> Result<Vec<Value>, Problem> {
    let refuse = |why: String| EvalError::Invalid(why).in_key("for_each");
    let too_many = || refuse(format!("it has more than {MOST_ITEMS} items"));
    let items = match value {
        Value::Array(items) if items.len() > MOST_ITEMS => return Err(too_many()),
        Value::Array(items) => items,
        Value::Object(axes) if axes.is_empty() => Vec::new(),
        Value::Object(axes) => {
            let mut combinations = vec![Map::new()];
            for (key, axis) in &axes {
                let axis = axis
                    .as_array()
                    .ok_or_else(|| refuse(format!("`{key}` is not a list")))?;
                if combinations.len().saturating_mul(axis.len()) > MOST_ITEMS {
                    return Err(too_many());
                }
                let extend = |base: &Map<_, _>, value: &Value| {
                    base.clone()
                        .into_iter()
                        .chain([(key.clone(), value.clone())])
                        .collect()
                };
                combinations = combinations
                    .iter()
                    .flat_map(|base| axis.iter().map(|value| extend(base, value)))
                    .collect();
            }
            combinations.into_iter().map(Value::Object).collect()
        }
        other => {
            return Err(refuse(format!(
                "expected a list or a map of lists, found {other}"
            )));
        }
    };
    if items.is_empty() {
        return Err(Problem::unsupported(
            "empty_list",
            "`for_each` has no items, so nothing was measured",
        ));
    }
    Ok(items)
}
