//! Reads YAML as kubectl does, which is YAML 1.1: `0755` is 493, and `yes` is true.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use libyaml_safer::{EventData, Parser, ScalarStyle};
use serde_json::{Map, Value};

/// How deep lists and maps may nest, and how many bytes anchors and aliases may copy.
const DEEPEST: usize = 100;
const MOST_COPIED: usize = 8 << 20;

const STANDARD_TAG: &str = "tag:yaml.org,2002:";

/// The documents of a stream; or a line, and what is wrong there.
pub(super) fn documents(text: &str) -> Result<Vec<Value>, (u64, String)> {
    // The parser panics if a file ends within a line of a block.
    let text = format!("{}\n", text.strip_suffix('\n').unwrap_or(text));
    let mut reader = Reader {
        parser: Parser::new(),
        line: 1,
        path: Vec::new(),
        anchors: HashMap::new(),
        copied: 0,
    };
    reader.parser.set_input(text.as_bytes());
    // It also panics on a tag that a comma follows, as in `[!!str, a]`.
    catch_unwind(AssertUnwindSafe(|| reader.stream()))
        .unwrap_or_else(|_| Err("invalid YAML: the parser cannot go on from here".to_owned()))
        .map_err(|why| (reader.line, why))
}

struct Reader<'a> {
    parser: Parser<&'a [u8]>,
    line: u64,
    /// The keys that lead to the value being read, with `-` for an item of a list.
    path: Vec<String>,
    anchors: HashMap<String, Value>,
    copied: usize,
}

impl Reader<'_> {
    fn next(&mut self) -> Result<EventData, String> {
        let event = self.parser.parse().map_err(|error| {
            self.line = error.problem_mark().map_or(self.line, |mark| mark.line + 1);
            format!("invalid YAML: {}", error.problem())
        })?;
        self.line = event.start_mark.line + 1;
        Ok(event.data)
    }

    fn stream(&mut self) -> Result<Vec<Value>, String> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                EventData::StreamEnd => return Ok(documents),
                EventData::StreamStart { .. } | EventData::DocumentStart { .. } => {}
                EventData::DocumentEnd { .. } => self.anchors.clear(),
                event => documents.push(self.value(event)?),
            }
        }
    }

    fn value(&mut self, event: EventData) -> Result<Value, String> {
        if self.path.len() > DEEPEST {
            return Err(too_deep());
        }
        let (anchor, value) = match event {
            EventData::Alias { anchor } => {
                let value = self.anchors.get(&anchor).cloned();
                let value = value.ok_or(
                    "this alias names no anchor; put quotes around text that starts with `*`",
                )?;
                self.charge(&value, self.path.len())?;
                return Ok(value);
            }
            EventData::Scalar {
                anchor,
                tag,
                value,
                style,
                ..
            } => {
                let value = match tag {
                    Some(tag) => tagged(value, &tag)?,
                    None if style != ScalarStyle::Plain => value.into(),
                    None if short_boolean(&value).is_some() && self.takes_only_text() => {
                        value.into()
                    }
                    None => plain(&value)?,
                };
                (anchor, value)
            }
            EventData::SequenceStart { anchor, .. } => (anchor, self.list()?),
            EventData::MappingStart { anchor, .. } => (anchor, self.map()?),
            _ => return Err("invalid YAML: a value is missing".to_owned()),
        };
        if let Some(anchor) = anchor {
            self.charge(&value, 0)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn value_at(&mut self, key: &str, event: EventData) -> Result<Value, String> {
        self.path.push(key.to_owned());
        let value = self.value(event);
        self.path.pop();
        value
    }

    /// Whether the server would refuse a boolean here, so that `command: [yes]` can only mean text.
    fn takes_only_text(&self) -> bool {
        let path: Vec<&str> = self.path.iter().map(String::as_str).collect();
        matches!(
            path[..],
            [.., "metadata", "labels" | "annotations", _]
                | [.., "matchLabels" | "nodeSelector", _]
                | [.., "command" | "args", "-"]
                | [.., "env", "-", "value"]
                | ["data" | "stringData", _]
        )
    }

    /// Counts a copy of `value`, placed at `depth`, against the limits.
    fn charge(&mut self, value: &Value, depth: usize) -> Result<(), String> {
        self.copied += 8 + value.as_str().map_or(0, str::len);
        if depth > DEEPEST {
            return Err(too_deep());
        }
        if self.copied > MOST_COPIED {
            return Err(format!(
                "aliases expand to more than {} MiB",
                MOST_COPIED >> 20
            ));
        }
        match value {
            Value::Array(items) => items
                .iter()
                .try_for_each(|item| self.charge(item, depth + 1)),
            Value::Object(map) => map.iter().try_for_each(|(key, item)| {
                self.copied += key.len();
                self.charge(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }

    fn list(&mut self) -> Result<Value, String> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                EventData::SequenceEnd => return Ok(items.into()),
                event => items.push(self.value_at("-", event)?),
            }
        }
    }

    /// The later of two equal keys wins, whether it is written out or merged in by `<<`.
    fn map(&mut self) -> Result<Value, String> {
        let (mut map, mut written) = (Map::new(), Vec::new());
        loop {
            let event = self.next()?;
            let merges = matches!(&event, EventData::Scalar { value, style: ScalarStyle::Plain, .. } if value == "<<");
            if event == EventData::MappingEnd {
                return Ok(map.into());
            }
            let key = match self.value_at("?", event)? {
                Value::String(text) => text,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => {
                    return Err(
                        "a key must be text; is this a template that was not rendered?".to_owned(),
                    );
                }
            };
            // kubectl takes this too, and silently creates only the second object.
            if self.path.is_empty() && ["apiVersion", "kind"].contains(&key.as_str()) {
                if written.contains(&key) {
                    return Err(format!(
                        "duplicate key `{key}`; is a line `---` missing between two objects?"
                    ));
                }
                written.push(key.clone());
            }
            let event = self.next()?;
            match self.value_at(&key, event)? {
                Value::Array(maps) if merges => {
                    for other in maps.into_iter().rev() {
                        merge(&mut map, other)?;
                    }
                }
                other if merges => merge(&mut map, other)?,
                value => drop(map.insert(key, value)),
            }
        }
    }
}

fn too_deep() -> String {
    format!("lists and maps nest more than {DEEPEST} deep")
}

fn merge(map: &mut Map<String, Value>, other: Value) -> Result<(), String> {
    let Value::Object(other) = other else {
        return Err("`<<` merges maps only".to_owned());
    };
    map.extend(other);
    Ok(())
}

fn tagged(text: String, tag: &str) -> Result<Value, String> {
    let name = tag.strip_prefix(STANDARD_TAG).unwrap_or_default();
    let fits: fn(&Value) -> bool = match name {
        "int" | "float" => Value::is_number,
        "bool" => Value::is_boolean,
        "null" => Value::is_null,
        "binary" => {
            let bytes = STANDARD.decode(text.replace(char::is_whitespace, ""));
            let bytes = bytes.map_err(|_| "this `!!binary` value is not base64")?;
            return Ok(String::from_utf8_lossy(&bytes).into());
        }
        _ => return Ok(text.into()),
    };
    let value = Some(plain(&text)?).filter(fits);
    value.ok_or_else(|| format!("this value is no `!!{name}`"))
}

/// The booleans of YAML 1.1 that are text in YAML 1.2.
fn short_boolean(text: &str) -> Option<bool> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

fn plain(text: &str) -> Result<Value, String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ if let Some(flag) = short_boolean(text) => flag.into(),
        _ if [".inf", ".Inf", ".INF"].contains(&unsigned)
            || [".nan", ".NaN", ".NAN"].contains(&text) =>
        {
            return Err("Kubernetes takes only finite numbers; put quotes around text".to_owned());
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

fn number(text: &str) -> Option<Value> {
    let digits = text.replace('_', "").to_ascii_lowercase();
    let unsigned = digits.strip_prefix(['-', '+']).unwrap_or(&digits);
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    if text.starts_with('_') || text.starts_with("._") || !unsigned.starts_with(is_numeric) {
        return None;
    }
    let prefixes = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)];
    let (rest, radix) = prefixes
        .into_iter()
        .find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    let size = u64::from_str_radix(rest, radix).ok();
    match size.filter(|_| !rest.starts_with('+')) {
        Some(size) if !digits.starts_with('-') => Some(size.into()),
        Some(size) if let Some(negative) = 0_i64.checked_sub_unsigned(size) => {
            Some(negative.into())
        }
        // Go writes a whole number without a fraction, so `replicas: 2.0` is an integer to the server.
        _ => {
            let float = digits
                .parse::<f64>()
                .ok()
                .filter(|float| float.is_finite())?;
            Some(
                float
                    .to_string()
                    .parse::<i64>()
                    .map_or(float.into(), Value::from),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::Object;

    /// Each value is what kubectl 1.32 printed for `kubectl label --local -f FILE -o json`.
    #[test]
    fn values_are_read_as_kubectl_reads_them() {
        for (text, want) in [
            (
                "[0755, 0o17, 0X1f, 0b101, -0755, 1_000, 089, 00, +12]",
                json!([493, 15, 31, 5, -493, 1000, 89, 0, 12]),
            ),
            (
                "[1e3, 1.10, 1., .5, 1e-2, 1_0.5]",
                json!([1000, 1.1, 1, 0.5, 0.01, 10.5]),
            ),
            (
                "[1e, 1:30, 2026-01-02, 1e999, _1, ._5, inf, '0755']",
                json!([
                    "1e",
                    "1:30",
                    "2026-01-02",
                    "1e999",
                    "_1",
                    "._5",
                    "inf",
                    "0755"
                ]),
            ),
            (
                "[y, Yes, ON, n, off, True, yEs, ~, nULL]",
                json!([true, true, true, false, false, true, "yEs", null, "nULL"]),
            ),
            (
                "[!!binary aGk=, !!str 1, !!int '3', !foo 12, !!bool 'yes']",
                json!(["hi", "1", 3, "12", true]),
            ),
            (
                "{1: a, 0755: b, yes: c, 1.10: d}",
                json!({"1": "a", "493": "b", "true": "c", "1.1": "d"}),
            ),
            ("{a: 1, a: 2}", json!({"a": 2})),
            (
                "{a: 1, <<: [{a: 2, b: 3}, {a: 5}], b: 4}",
                json!({"a": 2, "b": 4}),
            ),
            ("{a: &k x, *k : 1}", json!({"a": "x", "x": 1})),
            ("[\na,#c\n-, 'b\nc'\n]", json!(["a", "-", "b c"])),
            ("|\n  no line end", json!("no line end\n")),
        ] {
            assert_eq!(
                Object::documents(&format!("v: {text}")),
                Ok(vec![json!({"v": want})]),
                "{text}"
            );
        }
    }

    #[test]
    fn a_word_stays_text_where_no_boolean_can_be() {
        let read = Object::documents(
            "data: {a: no}\nspec: {tty: yes, command: [yes], env: [{value: on}]}",
        );
        let spec = json!({"tty": true, "command": ["yes"], "env": [{"value": "on"}]});
        assert_eq!(read, Ok(vec![json!({"data": {"a": "no"}, "spec": spec})]));
    }

    #[test]
    fn documents_follow_each_other_in_yaml_and_in_json() {
        for text in [
            "---\na: 1\n...\n--- # next\n{b: 2}",
            "{\"a\": 1}\n{\n\t\"b\": 2}",
        ] {
            assert_eq!(
                Object::documents(text),
                Ok(vec![json!({"a": 1}), json!({"b": 2})])
            );
        }
    }

    #[test]
    fn a_mistake_has_its_line_and_quotes_no_value() {
        let level = |n: usize| format!("&a{n} [{}]", vec![format!("*a{}", n - 1); 9].join(","));
        let bomb = format!(
            "[&a0 x, {}]",
            (1..12).map(level).collect::<Vec<_>>().join(",")
        );
        for (text, want) in [
            ("*hunter2", "names no anchor"),
            ("!!int hunter2", "no `!!int`"),
            ("hunter2: x", "invalid YAML"),
            ("{{ hunter2 }}", "template"),
            ("[!!str, hunter2]", "invalid YAML"),
            (".inf", "finite"),
            (&bomb, "aliases expand"),
            (&"[".repeat(500), "nest"),
        ] {
            let (line, why) = Object::documents(&format!("a: 1\nv: {text}")).unwrap_err();
            assert!(
                line == 2 && why.contains(want) && !why.contains("hunter2"),
                "{text}: {line}: {why}"
            );
        }
    }
}
