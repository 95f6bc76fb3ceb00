//! A workflow's inputs: how they are declared, and how they get their values.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Workflow;
use super::grammar::{InputKeys, InputType};
use crate::document::{self, Entry, Kind, Node, Span};
use crate::secrets::Secrets;
use crate::shape::{Mismatch, Record, Type};
use crate::{Diagnostic, Diagnostics, Source};

pub(crate) struct Input {
    pub(super) kind: InputType,
    pub(crate) shape: Type,
    pub(crate) default: Option<Value>,
    pub(crate) secret: bool,
    /// Whether `default` is the site's value, and not the one that the workflow declares.
    pub(super) is_from_site: bool,
    pub(super) options: Vec<Value>,
    pub(super) threshold: bool,
    pub(super) description: Option<String>,
    span: Span,
}

/// A source of input values. A later one wins.
#[derive(Clone, Debug)]
pub enum Given {
    /// `--inputs FILE`: a map of values.
    File(Arc<Source>),
    /// `--set NAME=TEXT`, read as the declared type.
    Set(String, String),
}

/// The values of a workflow's inputs.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub(crate) values: Map<String, Value>,
    pub(crate) secrets: Secrets,
}

impl Inputs {
    /// The value of the input `name`.
    pub(crate) fn given(&self, name: &str) -> Option<&Value> {
        self.values.get(name)
    }
}

impl Input {
    /// `None` if its keys are wrong, which the caller reports.
    pub(super) fn declare(entry: &Entry, found: &mut Vec<Mismatch>) -> Option<Self> {
        let keys = InputKeys::deserialize(entry.value.to_value()).ok()?;
        let plain = match keys.r#type {
            InputType::String => Type::Text,
            InputType::Number => Type::NUMBER,
            InputType::Integer => Type::INTEGER,
            InputType::Boolean => Type::Bool,
            InputType::List => Type::list(Type::Any),
            InputType::Map => Type::map(Type::Any),
        };
        let mut shape = plain.clone();
        if let Some((options, node)) = keys.options.clone().zip(entry.value.get("options")) {
            let is_list = keys.r#type == InputType::List;
            found.extend(if is_list { plain } else { Type::list(plain) }.mismatches(node));
            shape = Type::Choice(options.into());
            if is_list {
                shape = Type::list(shape);
            }
        }
        let default = entry.value.get("default");
        match default {
            Some(node) if node.kind == Kind::Null => shape = Type::either([shape, Type::Null]),
            Some(node) if node.text().is_some_and(|text| text.contains("${{")) => {
                found.push(Mismatch::new(
                    &node.span,
                    "a default cannot hold ${{ }}".to_owned(),
                    None,
                ));
            }
            Some(node) => found.extend(shape.mismatches(node)),
            None => {}
        }
        if keys.secret
            && (keys.r#type != InputType::String
                || default
                    .and_then(Node::text)
                    .is_some_and(|text| !text.is_empty()))
        {
            found.push(Mismatch::new(
                &entry.key_span,
                "a secret input must be a string, with no default but an empty one".to_owned(),
                None,
            ));
        }
        Some(Self {
            kind: keys.r#type,
            shape,
            default: default.map(Node::to_value),
            secret: keys.secret,
            is_from_site: false,
            options: keys.options.unwrap_or_default(),
            threshold: keys.threshold,
            description: keys.description,
            span: entry.key_span.clone(),
        })
    }

    /// Stands in for one that could not be read, so that its uses are not reported too.
    pub(super) fn broken(span: Span) -> Self {
        Self {
            kind: InputType::String,
            shape: Type::Any,
            default: Some(Value::Null),
            secret: false,
            is_from_site: false,
            options: Vec::new(),
            threshold: false,
            description: None,
            span,
        }
    }

    /// What is wrong with `value` as the one that an `include` fixes for this input.
    pub(super) fn refusals_of_fixed(&self, value: &Node) -> Vec<Mismatch> {
        let refuse = |message: &str, hint: &str| {
            vec![Mismatch::new(
                &value.span,
                message.to_owned(),
                Some(hint.to_owned()),
            )]
        };
        if self.secret {
            refuse(
                "a secret input cannot be given a fixed value",
                "leave it an input",
            )
        } else if value.to_value().to_string().contains("${{") {
            refuse(
                "the `with` of an `include` holds fixed values, and no ${{ }}",
                "to pass an input on under another name, use `rename`",
            )
        } else {
            self.shape.mismatches(value)
        }
    }

    fn has_default_items(&self) -> bool {
        matches!(&self.default, Some(Value::Array(items)) if !items.is_empty())
    }

    /// Reads the text of a `--set` as this input's type.
    pub(super) fn read(&self, text: &str) -> Result<Value, String> {
        let flow_style = match self.kind {
            InputType::String => None,
            // An unset shell variable must not switch off what the default asks for.
            InputType::List if text.trim().is_empty() && self.has_default_items() => {
                return Err("it is empty; write [] to replace the default with no items".to_owned());
            }
            InputType::List if !text.trim_start().starts_with('[') => Some(format!("[{text}]")),
            _ => Some(text.to_owned()),
        };
        let node = match flow_style {
            None => Node::from_value(&text.into()),
            Some(text) => {
                let mut found = Diagnostics::default();
                let node =
                    document::parse(&Source::new("", &text), &mut found).map_err(|mistake| {
                        match self.kind {
                            InputType::List => {
                                format!("{}; a list is `a,b` or `[a, b]`", mistake.message)
                            }
                            _ => mistake.message,
                        }
                    })?;
                found
                    .0
                    .pop()
                    .map_or(Ok(node), |mistake| Err(mistake.message))?
            }
        };
        match self.shape.mismatches(&node).pop() {
            None => Ok(node.to_value()),
            Some(_) if self.secret => Err(format!("expected {}", self.shape)),
            Some(mismatch) => Err(mismatch.message),
        }
    }
}

impl Workflow {
    /// Gives each input its value: from `given`, else for a secret from `FLOW_INPUT_NAME`, else its
    /// default. One that has none of these is left unknown; see [`Workflow::require`].
    pub fn inputs(&self, given: &[Given]) -> Result<Inputs, Diagnostics> {
        let defaults = self
            .inputs
            .iter()
            .filter_map(|(name, input)| Some((name.clone(), input.default.clone()?)));
        self.bind(defaults.collect(), given)
    }

    /// The inputs of a stored run. Secrets were not stored, and must be given again.
    pub fn inputs_again(
        &self,
        stored: &Map<String, Value>,
        given: &[Given],
    ) -> Result<Inputs, Diagnostics> {
        let is_secret = |name: &str| self.inputs.get(name).is_some_and(|input| input.secret);
        let mut inputs = self.bind(Map::new(), given)?;
        if let Some(name) = inputs.values.keys().find(|name| !is_secret(name)) {
            return Err(Diagnostic::new(format!(
                "`{name}` is not secret, so it keeps the value that the run began with"
            ))
            .into());
        }
        for (name, value) in stored {
            if !is_secret(name) || !Secrets::stands_in(value) {
                inputs
                    .values
                    .insert(name.clone(), inputs.secrets.restore(value.clone()));
            }
        }
        Ok(inputs)
    }

    fn bind(&self, mut values: Map<String, Value>, given: &[Given]) -> Result<Inputs, Diagnostics> {
        let mut found = Diagnostics::default();
        let secret_names = || {
            self.inputs
                .iter()
                .filter(|(_, input)| input.secret)
                .map(|(name, _)| name)
        };
        let from_environment = secret_names().filter_map(|name| {
            Some(Given::Set(
                name.clone(),
                std::env::var(Secrets::variable(name)).ok()?,
            ))
        });
        for one in from_environment.collect::<Vec<_>>().iter().chain(given) {
            let read = match one {
                Given::File(source) => self.read_file(source),
                Given::Set(name, text) => self.read_one(name, text),
            };
            match read {
                Ok(read) => values.extend(read),
                Err(mistakes) => found.0.extend(mistakes.0),
            }
        }
        let secrets = secret_names()
            .filter_map(|name| Some((name.clone(), values.get(name)?.as_str()?.to_owned())));
        found.or(Inputs {
            secrets: Secrets::new(secrets),
            values,
        })
    }

    fn read_one(&self, name: &str, text: &str) -> Result<Map<String, Value>, Diagnostics> {
        let Some(input) = self.inputs.get(name) else {
            let mistake = Diagnostic::new(format!(
                "{} has no input named `{name}`",
                self.source.name()
            ));
            return Err(mistake
                .suggesting(name, self.inputs.keys().map(String::as_str))
                .into());
        };
        let value = (input.read(text)).map_err(|why| {
            self.mistake(&input.span, format!("the value given for `{name}`: {why}"))
        })?;
        Ok(Map::from_iter([(name.to_owned(), value)]))
    }

    fn read_file(&self, source: &Arc<Source>) -> Result<Map<String, Value>, Diagnostics> {
        // A script that failed leaves an empty file. The defaults must not then replace stricter limits.
        if source.text().trim().is_empty() {
            let mistake = Diagnostic::new(format!("{} is empty", source.name()));
            return Err(mistake
                .with_hint("to give no inputs, leave --inputs out, or put a comment in the file")
                .into());
        }
        let mut found = Diagnostics::default();
        let node = document::parse(source, &mut found)?;
        let shape = Type::either([self.parameters(false), Type::Null]);
        found.0.extend(
            shape
                .mismatches(&node)
                .into_iter()
                .map(|mismatch| mismatch.at(source)),
        );
        // A message quotes its line, and a line of this file may hold a secret.
        if self
            .inputs
            .iter()
            .any(|(name, input)| input.secret && node.get(name).is_some())
        {
            found.0 = found
                .0
                .iter()
                .map(|mistake| Diagnostic::new(mistake.to_string()))
                .collect();
        }
        found.or(node
            .entries()
            .iter()
            .map(|entry| (entry.key.clone(), entry.value.to_value()))
            .collect())
    }

    /// Refuses inputs that still lack a value.
    pub fn require(&self, inputs: &Inputs) -> Result<(), Diagnostics> {
        let missing = self
            .inputs
            .iter()
            .filter(|(name, _)| !inputs.values.contains_key(*name))
            .map(|(name, input)| {
                let about = input
                    .description
                    .as_ref()
                    .map(|about| format!(" ({about})"))
                    .unwrap_or_default();
                let hint = if input.secret {
                    format!(
                        "set {}, or pass --set-file {name}=PATH",
                        Secrets::variable(name)
                    )
                } else {
                    format!("pass --set {name}=VALUE")
                };
                self.mistake(
                    &input.span,
                    format!("the input `{name}`{about} needs a value"),
                )
                .with_hint(hint)
            });
        Diagnostics(missing.collect()).or(())
    }

    /// A mistake for each threshold that the user has set and that is not among `read`.
    pub(crate) fn unused_thresholds<'v>(
        &self,
        value_of: impl Fn(&str) -> Option<&'v Value>,
        read: &HashSet<String>,
    ) -> Vec<Diagnostic> {
        let is_unused = |(name, input): &(&String, &Input)| {
            let is_set = |value: &Value| {
                let is_default = |default: &Value| {
                    default == value
                        || default
                            .as_f64()
                            .is_some_and(|number| Some(number) == value.as_f64())
                };
                !input.default.as_ref().is_some_and(is_default)
            };
            input.threshold && !read.contains(*name) && value_of(name).is_some_and(is_set)
        };
        let mistake =
            |(name, input): (&String, &Input)| {
                self.mistake(&input.span, format!(
                "the threshold `{name}` is set, and every step that would use it is left out"
            ))
            .with_hint(format!("run those steps too, or give no `{name}`"))
            };
        self.inputs.iter().filter(is_unused).map(mistake).collect()
    }

    /// The type of a map of input values; if `complete`, those without a default must be in it.
    pub(crate) fn parameters(&self, complete: bool) -> Type {
        let required = self
            .inputs
            .iter()
            .filter(|(_, input)| complete && input.default.is_none());
        Type::Record(Arc::new(Record {
            fields: self
                .inputs
                .iter()
                .map(|(name, input)| (name.clone(), input.shape.clone()))
                .collect(),
            required: required.map(|(name, _)| name.clone()).collect(),
            others: None,
        }))
    }
}
