//! Nested keys and values, flattened to dotted paths.

use std::collections::BTreeMap;

use serde_json::Value;

/// Values by their full path in lower case, such as `ecc mode.current`.
#[derive(Clone, Debug, Default)]
pub struct Fields(BTreeMap<String, String>);

impl Fields {
    /// Reads lines of `Key : value`, nested by their indentation.
    pub fn indented<'a>(lines: impl IntoIterator<Item = &'a str>) -> Self {
        let mut fields = Self::default();
        let mut above: Vec<(usize, String)> = Vec::new();
        for line in lines.into_iter().filter(|line| !line.trim().is_empty()) {
            let depth = line.len() - line.trim_start().len();
            above.retain(|(outer, _)| *outer < depth);
            let (key, value) = line.split_once(':').unwrap_or((line, ""));
            let path = join(above.last().map_or("", |(_, path)| path), key.trim());
            if !value.trim().is_empty() {
                fields.insert(&path, value);
            }
            above.push((depth, path));
        }
        fields
    }

    /// Flattens JSON. Items of a list are numbered, and `{"value", "unit"}` becomes its value.
    pub fn json(value: &Value) -> Self {
        let mut fields = Self::default();
        fields.add_json("", value);
        fields
    }

    fn add_json(&mut self, path: &str, value: &Value) {
        match value {
            Value::Null => {}
            Value::String(text) => self.insert(path, text),
            Value::Object(map) if map.contains_key("value") && map.contains_key("unit") => {
                self.add_json(path, &map["value"]);
            }
            Value::Object(map) => map
                .iter()
                .for_each(|(key, value)| self.add_json(&join(path, key), value)),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.add_json(&join(path, &index.to_string()), item);
                }
            }
            other => self.insert(path, &other.to_string()),
        }
    }

    /// Sets a value.
    pub fn insert(&mut self, path: &str, value: &str) {
        self.0.insert(path.to_lowercase(), value.trim().to_owned());
    }

    /// Adds the values of `other`, which win over these.
    pub fn merge(&mut self, other: Self) {
        if self.0.is_empty() {
            *self = other;
        } else {
            self.0.extend(other.0);
        }
    }

    /// The first value at any of `paths`. It skips `N/A` and similar words, and text in
    /// brackets, which is an error message.
    pub fn get(&self, paths: &[&str]) -> Option<&str> {
        let mut values = paths.iter().filter_map(|path| self.0.get(*path));
        values
            .find(|value| !Self::is_absent(value) && !Self::is_error(value))
            .map(String::as_str)
    }

    /// Whether `path` is there, even if only with `N/A` or an error.
    pub fn has(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    /// As [`Fields::get`], owned.
    pub fn text(&self, paths: &[&str]) -> Option<String> {
        self.get(paths).map(str::to_owned)
    }

    /// The whole number at any of `paths`, without its unit.
    pub fn count(&self, paths: &[&str]) -> Option<u64> {
        crate::text::number(self.get(paths)?)
    }

    /// The yes or no at any of `paths`.
    pub fn flag(&self, paths: &[&str]) -> Option<bool> {
        match self.get(paths)?.to_lowercase().as_str() {
            "yes" | "true" | "active" | "1" => Some(true),
            "no" | "false" | "not active" | "0" => Some(false),
            _ => None,
        }
    }

    /// All paths and their values, absent ones too.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(path, value)| (path.as_str(), value.as_str()))
    }

    /// Whether `value` means that the device does not have this feature.
    pub fn is_absent(value: &str) -> bool {
        let absent = [
            "",
            "N/A",
            "Not Supported",
            "Requested functionality has been deprecated",
        ];
        let value = value.trim_matches(['[', ']']);
        absent
            .iter()
            .any(|absent| value.eq_ignore_ascii_case(absent))
    }

    /// Whether `value` means that the tool failed to read the field.
    pub fn is_error(value: &str) -> bool {
        let bare = [
            "Unknown Error",
            "GPU requires reset",
            "GPU is lost",
            "Insufficient Permissions",
            "ERR!",
        ];
        !Self::is_absent(value)
            && (value.starts_with('[')
                || bare.iter().any(|error| value.eq_ignore_ascii_case(error)))
    }
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() {
        key.to_owned()
    } else {
        format!("{path}.{key}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_full_path_names_a_value() {
        let text = "MIG Mode\n    Pending : N/A\nRemapped Rows\n    Pending : Yes\nBus Id : 0000:07:00.0\nState : [Odd]";
        let fields = Fields::indented(text.lines());
        assert_eq!(fields.flag(&["remapped rows.pending"]), Some(true));
        assert_eq!(fields.get(&["mig mode.pending", "pending", "state"]), None);
        assert_eq!(fields.get(&["bus id"]), Some("0000:07:00.0"));
    }
}
