//! YAML and TOML, read into one tree that remembers where each value stood.

mod node;
mod number;
mod toml;
mod yaml;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

pub(crate) use self::node::{Entry, Kind, Node, Span};
use crate::shape::Type;
use crate::{Diagnostic, Diagnostics, Source};

/// How deep lists and maps may nest.
const DEEPEST: usize = 100;

/// A parsed file, for callers that point at its values in messages of their own.
#[derive(Debug)]
pub struct Document {
    source: Arc<Source>,
    root: Node,
}

/// Reads a YAML or TOML file as a `T`, reporting every unknown key and wrong type with its place.
pub fn load<T: DeserializeOwned + JsonSchema>(source: &Arc<Source>) -> Result<T, Diagnostics> {
    Document::parse(source)?.read()
}

impl Document {
    /// Parses a file, refusing duplicate keys and numbers that could be read two ways.
    pub fn parse(source: &Arc<Source>) -> Result<Self, Diagnostics> {
        let mut found = Diagnostics::default();
        let root = parse(source, &mut found)?;
        found.or(Self {
            source: Arc::clone(source),
            root,
        })
    }

    /// Checks the whole file against the schema of `T`, then converts it.
    pub fn read<T: DeserializeOwned + JsonSchema>(&self) -> Result<T, Diagnostics> {
        self.read_at(&[])
    }

    /// Like [`Document::read`], for the value at `path` (such as `["tool", "flow"]`) alone.
    pub fn read_at<T: DeserializeOwned + JsonSchema>(
        &self,
        path: &[&str],
    ) -> Result<T, Diagnostics> {
        let empty = Node::empty_map(0..0);
        let node = match self.root.locate(path) {
            (node, true) if node.kind != Kind::Null => node,
            _ => &empty,
        };
        let mismatches = Type::of::<T>().mismatches(node);
        Diagnostics(
            mismatches
                .into_iter()
                .map(|mismatch| mismatch.at(&self.source))
                .collect(),
        )
        .or(())?;
        serde_path_to_error::deserialize(node.to_value()).map_err(|error| {
            let span = node.locate(&segments(error.path())).0.span.clone();
            Diagnostic::new(error.into_inner().to_string())
                .at(&self.source, span)
                .into()
        })
    }

    /// The file, and its value at `path` if it has one.
    pub(crate) fn part(&self, path: &[&str]) -> (&Arc<Source>, Option<&Node>) {
        let (node, is_there) = self.root.locate(path);
        (&self.source, is_there.then_some(node))
    }

    /// The keys of the map at `path`, if there is one.
    pub fn keys(&self, path: &[&str]) -> impl Iterator<Item = &str> + use<'_> {
        let entries = self.part(path).1.map_or(&[][..], Node::entries);
        entries.iter().map(|entry| entry.key.as_str())
    }

    /// Whether there is a value at `path`.
    pub fn has(&self, path: &[&str]) -> bool {
        self.root.locate(path).1
    }

    /// A mistake in the value at `path`, such as `["faults", "0", "node"]`, or in its nearest parent.
    pub fn mistake(&self, path: &[&str], message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).at(&self.source, self.root.locate(path).0.span.clone())
    }
}

/// Gives the tree even if it holds mistakes, which go to `found`, so that checking can go on.
pub(crate) fn parse(source: &Arc<Source>, found: &mut Diagnostics) -> Result<Node, Diagnostic> {
    let parsed = if source.is_toml() {
        toml::parse(source, found)
    } else {
        yaml::parse(source, found)
    };
    parsed.map_err(|mistake| match odd_space(source, &mistake) {
        Some(hint) if mistake.hint.is_none() => mistake.with_hint(hint),
        _ => mistake,
    })
}

/// Text from a web page has spaces that look like any other, and that no parser takes for one.
fn odd_space(source: &Source, mistake: &Diagnostic) -> Option<String> {
    let (last, _) = mistake.place.as_ref()?.line_and_column();
    let lines = (1..=last).zip(source.text().lines());
    let is_odd = |c: &char| c.is_whitespace() && !c.is_ascii();
    let odd = lines.filter_map(|(number, line)| Some((number, line.chars().find(is_odd)?)));
    let (number, space) = odd.last()?;
    Some(format!(
        "line {number} has a no-break or other special space (U+{:04X}); type a plain one",
        u32::from(space)
    ))
}

/// The keys and indices that lead to a value that serde refused.
pub(crate) fn segments(path: &serde_path_to_error::Path) -> Vec<String> {
    use serde_path_to_error::Segment;
    path.iter()
        .filter_map(|segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } => Some(key.clone()),
            Segment::Enum { .. } | Segment::Unknown => None,
        })
        .collect()
}

fn too_deep(source: &Arc<Source>, span: Span) -> Diagnostic {
    Diagnostic::new(format!("lists and maps nest more than {DEEPEST} deep")).at(source, span)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn read(name: &str, text: &str) -> Result<Value, String> {
        load(&Source::new(name, text)).map_err(|found| found.to_string())
    }

    #[test]
    fn yaml_and_toml_give_the_same_values() {
        let want = json!({"a": 1, "b": [true, 0.5, "no", "2026-01-02"], "c": {"on": "é"}});
        assert_eq!(
            read("a.yaml", "a: 1\nb: [true, 0.5, no, 2026-01-02]\nc: {on: é}"),
            Ok(want.clone())
        );
        assert_eq!(
            read(
                "a.toml",
                "a = 1\nb = [true, 0.5, 'no', 2026-01-02]\nc.on = 'é'"
            ),
            Ok(want)
        );
    }

    #[test]
    fn merge_keys_yield_to_the_maps_own() {
        let got = read("a.yaml", "a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}").unwrap();
        assert_eq!(got["b"], json!({"y": 3, "x": 1}));
    }

    #[test]
    fn doubtful_input_is_refused_with_its_place() {
        for (name, text, want) in [
            (
                "a.yaml",
                "é: 1\ndriver: 580.10",
                "a.yaml:2:9: `580.10` would be read as the number 580.1",
            ),
            (
                "a.toml",
                "driver = 580.10",
                "a.toml:1:10: `580.10` would be read as the number 580.1",
            ),
            ("a.yaml", "mode: 0755", "a.yaml:1:7: `0755` could be"),
            (
                "a.yaml",
                "x: .nan",
                "a.yaml:1:4: `.nan` is not a finite number",
            ),
            (
                "a.toml",
                "x = inf",
                "a.toml:1:5: `inf` is not a finite number",
            ),
            (
                "a.yaml",
                "x: 99999999999999999999",
                "a.yaml:1:4: `99999999999999999999` is too large",
            ),
            ("a.yaml", "a: 1\na: 2", "a.yaml:2:1: duplicate key `a`"),
            ("a.toml", "a = 1\na = 2", "a.toml:2:1: duplicate key `a`"),
            (
                "a.yaml",
                "a: 1\n---\nb: 2",
                "a.yaml:2:1: this file holds more than one YAML document",
            ),
            (
                "a.yaml",
                "a: !secret x",
                "the tag `!secret` means nothing here",
            ),
            ("a.yaml", "a: &a [*a]", "refers to itself"),
        ] {
            let got = read(name, text).unwrap_err();
            assert!(got.contains(want), "{got}");
        }
    }

    #[test]
    fn a_no_break_space_is_named() {
        for (name, text) in [("a.yaml", "a:\u{a0}1\nb: 2"), ("a.toml", "a =\u{a0}1")] {
            let found = load::<Value>(&Source::new(name, text)).unwrap_err();
            let hint = found.0[0].hint.as_deref().unwrap();
            assert!(hint.starts_with("line 1 has a no-break"), "{hint}");
        }
    }

    #[test]
    fn aliases_and_nesting_are_bounded() {
        let level = |n: usize| {
            format!(
                "a{n}: &a{n} [{}]\n",
                vec![format!("*a{}", n - 1); 9].join(",")
            )
        };
        let bomb = "a0: &a0 [x]\n".to_owned() + &(1..12).map(level).collect::<String>();
        assert!(
            read("a.yaml", &bomb)
                .unwrap_err()
                .contains("aliases expand")
        );
        let link = |n: usize| format!("a{n}: &a{n} [[[[*a{}]]]]\n", n - 1);
        let chain = "a0: &a0 [x]\n".to_owned() + &(1..99).map(link).collect::<String>();
        assert!(read("a.yaml", &chain).unwrap_err().contains("nest"));
        assert!(
            read("a.yaml", &"- ".repeat(5000))
                .unwrap_err()
                .contains("nest")
        );
    }

    proptest! {
        #[test]
        fn any_json_reads_back_as_itself(keys in prop::collection::vec("\\PC{0,6}", 0..5), number: i64) {
            let value = Value::Object(keys.iter().map(|key| (key.clone(), json!([key, number, null]))).collect());
            prop_assert_eq!(read("a.yaml", &value.to_string()), Ok(value));
        }

        #[test]
        fn every_refusal_names_the_file(text in "[-a-c0-9:=,.&*!|>'\"#é \n\t\\[\\]{}]{0,40}") {
            for name in ["a.yaml", "a.toml"] {
                if let Err(message) = read(name, &text) {
                    prop_assert!(message.starts_with(name), "{}", message);
                }
            }
        }
    }
}
