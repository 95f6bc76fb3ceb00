//! A site's values for inputs, which replace the defaults of every workflow that has those inputs.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::{Input, Snapshot};
use crate::document::{Document, Entry, Node};
use crate::secrets::Secrets;
use crate::{Diagnostic, Diagnostics, Source};

/// A table of values by input name, such as `[targets.NAME.inputs]` of `flow.toml`.
#[derive(Clone, Debug, Default)]
pub struct SiteInputs(Vec<(Entry, Arc<Source>)>);

impl SiteInputs {
    /// The table at `path` of `document`. It is empty if there is none.
    pub fn at(document: &Document, path: &[&str]) -> Self {
        let (source, table) = document.part(path);
        let entries = table.map_or(&[][..], Node::entries).iter();
        Self(
            entries
                .map(|entry| (entry.clone(), Arc::clone(source)))
                .collect(),
        )
    }

    /// Each name that no workflow of `snapshot` has, and a mistake that says so at its place.
    pub fn unused(&self, snapshot: &Snapshot) -> Vec<(&str, Diagnostic)> {
        let unused = self
            .0
            .iter()
            .filter(|(entry, _)| !snapshot.site.contains_key(&entry.key));
        unused
            .map(|(entry, source)| {
                let message = format!("no playbook has an input named `{}`", entry.key);
                let mistake = Diagnostic::new(message).at(source, entry.key_span.clone());
                (entry.key.as_str(), mistake)
            })
            .collect()
    }

    /// Makes the values the defaults of `inputs`, which are those of the file `workflow`. They go
    /// through `stored`, which is all that a resumed run has.
    pub(super) fn apply(
        &self,
        workflow: &str,
        inputs: &mut IndexMap<String, Input>,
        stored: &mut Map<String, Value>,
        found: &mut Diagnostics,
    ) {
        for (Entry { key, value, .. }, source) in &self.0 {
            let Some(input) = inputs.get(key) else {
                continue;
            };
            if input.secret {
                // No span, since a message would quote the line that holds the secret.
                let message = format!("{} cannot hold the secret input `{key}`", source.name());
                let hint = format!("set the variable {} instead", Secrets::variable(key));
                found.push(Diagnostic::new(message).with_hint(hint));
                continue;
            }
            for mut mismatch in input.shape.mismatches(value) {
                mismatch.message = format!("the input `{key}` of {workflow}: {}", mismatch.message);
                found.push(mismatch.at(source));
            }
            stored.insert(key.clone(), value.to_value());
        }
        for (name, value) in stored.iter() {
            if let Some(input) = inputs.get_mut(name) {
                (input.default, input.is_from_site) = (Some(value.clone()), true);
            }
        }
    }
}
