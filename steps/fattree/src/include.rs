//! The `include` of CODES's YAML: other files, over which the including one is laid.

use std::path::Path;

use flow_engine::document::Document;
use flow_engine::{Diagnostic, Diagnostics, Source};
use serde_json::{Map, Value};

/// The keys of the config at `path`, with those of the files that it includes.
pub(crate) fn resolve(document: &Document, path: &Path) -> Result<Map<String, Value>, Diagnostics> {
    let mut own: Map<String, Value> = document.read()?;
    let names = match own.remove("include") {
        None => return Ok(own),
        Some(Value::Array(names)) => names,
        Some(name) => vec![name],
    };
    let mut whole = Map::new();
    for name in names {
        let name = name
            .as_str()
            .ok_or_else(|| document.mistake(&["include"], "`include` takes the names of files"))?;
        let source = Source::read(&path.with_file_name("").join(name))
            .map_err(|Diagnostic { message, .. }| document.mistake(&["include"], message))?;
        let included = Document::parse(&source)?;
        let keys: Map<String, Value> = included.read()?;
        if keys.contains_key("include") {
            let message = "an included file may not include another";
            return Err(included.mistake(&["include"], message).into());
        }
        lay_over(&mut whole, keys);
    }
    lay_over(&mut whole, own);
    Ok(whole)
}

/// A `topology` or a list of `jobs` replaces the one before it. Other blocks are merged by name.
fn lay_over(base: &mut Map<String, Value>, keys: Map<String, Value>) {
    for (key, value) in keys {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(before)), Value::Object(block)) if key != "topology" => {
                before.extend(block);
            }
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
