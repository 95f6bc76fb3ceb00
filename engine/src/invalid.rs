//! Checks a value against a schema outside a workflow, and says where a refused value stands.

use schemars::JsonSchema;
use serde_json::Value;

use crate::document::Document;
use crate::shape::{Type, schema_of};
use crate::{Diagnostic, Invalid};

/// The JSON Schema of `T` in the form that the engine reads: with its parts inlined.
pub fn inline_schema<T: JsonSchema>() -> Value {
    schema_of::<T>()
}

impl Invalid {
    /// Refuses a `value` that does not fit `schema`, in the words that a workflow would get.
    pub fn unless_conforming(value: &Value, schema: &Value) -> Result<(), Self> {
        let mismatch = Type::from_schema(schema).first_mismatch(value);
        mismatch.map_or(Ok(()), |mismatch| Err(mismatch.into()))
    }

    /// The same mistake in a value that lies under `key`, which has dots for deeper keys.
    #[must_use]
    pub fn under(mut self, key: &str) -> Self {
        self.path.splice(..0, key.split('.').map(str::to_owned));
        self
    }

    /// Starts the message with what it is about.
    #[must_use]
    pub fn about(mut self, subject: &str) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    /// Points at the mistake in a file, in which the refused value lies at `path`.
    pub fn in_file(self, document: &Document, path: &[&str]) -> Diagnostic {
        let own = self.path.iter().map(String::as_str);
        let path: Vec<&str> = path.iter().copied().chain(own).collect();
        Diagnostic {
            hint: self.hint.clone(),
            ..document.mistake(&path, &self.message)
        }
    }
}
