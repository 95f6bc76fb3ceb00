//! Tells a node's accelerator and service from its labels, by the rules of `runtimes/platforms.yaml`.

use std::collections::BTreeMap;

use flow_engine::{Files, Problem, document};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::matches_pattern;
use crate::PROVIDER_LABEL;

const FILE: &str = "runtimes/platforms.yaml";

/// The service of a cluster that no rule names, and of runtimes that fit all.
pub const ANY_SERVICE: &str = "any";

/// The rules. Those of a file beside the workflow come before the shipped ones.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Platforms {
    /// The product names of each family.
    accelerators: IndexMap<String, Vec<String>>,
    /// The names of products that belong to no family.
    other_products: Vec<String>,
    services: IndexMap<String, Signs>,
}

/// Any one of these shows the service.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Signs {
    /// Parts of label keys.
    labels: Vec<String>,
    /// Beginnings of the provider ID.
    providers: Vec<String>,
}

impl Platforms {
    /// Reads the user's rules and the shipped ones.
    pub fn load(files: &Files) -> Result<Self, Problem> {
        let mut all = Self::default();
        for source in [files.find(FILE)?, files.embedded(FILE)]
            .into_iter()
            .flatten()
        {
            let file: Self = document::load(&source)?;
            for (family, products) in file.accelerators {
                all.accelerators.entry(family).or_default().extend(products);
            }
            all.other_products.extend(file.other_products);
            for (service, signs) in file.services {
                all.services.entry(service).or_insert(signs);
            }
        }
        Ok(all)
    }

    /// The family of a product.
    pub fn accelerator(&self, product: &str) -> Option<&str> {
        self.accelerators
            .iter()
            .find(|(_, patterns)| is_among(product, patterns))
            .map(|(family, _)| family.as_str())
    }

    /// Whether a product is known to belong to no family.
    pub fn is_other(&self, product: &str) -> bool {
        is_among(product, &self.other_products)
    }

    /// The first service that a node with these labels shows.
    pub fn service(&self, labels: &BTreeMap<String, String>) -> Option<&str> {
        let shows = |signs: &Signs| {
            let provider = labels.get(PROVIDER_LABEL).map_or("", String::as_str);
            signs
                .providers
                .iter()
                .any(|start| provider.starts_with(start))
                || signs
                    .labels
                    .iter()
                    .any(|part| labels.keys().any(|key| key.contains(part)))
        };
        let found = self.services.iter().find(|(_, signs)| shows(signs));
        found.map(|(service, _)| service.as_str())
    }
}

/// Matches a product however its name is cased and its words are joined.
fn is_among(product: &str, patterns: &[String]) -> bool {
    let plain = |name: &str| name.to_ascii_lowercase().replace([' ', '_'], "-");
    let product = plain(product);
    patterns
        .iter()
        .any(|pattern| matches_pattern(&plain(pattern), &product))
}
