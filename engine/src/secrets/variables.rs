//! Finds environment variables and credentials among the values of inputs, parameters and outputs.

use serde_json::Value;

/// A name, with its value as text.
pub(crate) type Variable = (String, String);

/// A name that holds one of these words, or a word that ends in one, names a credential.
const CREDENTIALS: [&str; 15] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "credentials",
    "creds",
    "auth",
    "authorization",
    "cookie",
    "apikey",
    "accesskey",
    "webhook",
    "dsn",
];

/// These words mean a credential only after another, as in `API_KEY` and `DB_PASS`.
const QUALIFIED: [&str; 5] = ["key", "pass", "pwd", "pat", "signature"];

/// A name that ends in one of these only says something about a credential, as `TOKEN_FILE` does.
const ABOUT: [&str; 10] = [
    "file", "path", "dir", "sock", "name", "ref", "type", "mode", "size", "timeout",
];

/// A pattern that a part of every credential's name matches, in any case.
pub(super) fn credential_pattern() -> String {
    [&CREDENTIALS[..], &QUALIFIED[..]].concat().join("|")
}

pub(super) fn names_a_credential(name: &str) -> bool {
    // A label, an image or a sentence.
    if name.contains(['/', ' ']) {
        return false;
    }
    let words = words(name);
    let is_credential = |word: &String| CREDENTIALS.iter().any(|end| word.ends_with(end));
    let is_qualified = |pair: &[String]| {
        QUALIFIED.contains(&pair[1].as_str()) && !["public", "topology"].contains(&pair[0].as_str())
    };
    words.last().is_some_and(|last| !ABOUT.contains(&&**last))
        && (words.iter().any(is_credential) || words.windows(2).any(is_qualified))
}

/// The words of `HF_TOKEN`, `--api-key` or `clientSecret`, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower_case = false;
    for c in name.chars() {
        if after_lower_case && c.is_ascii_uppercase() {
            spaced.push(' ');
        }
        after_lower_case = c.is_ascii_lowercase();
        spaced.push(c.to_ascii_lowercase());
    }
    let words = spaced.split(|c: char| !c.is_ascii_alphabetic());
    words
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

/// Finds the entries of each `env` at any depth of `value`, and all values whose key names a
/// credential.
pub(crate) fn variables_in(value: &Value) -> Vec<Variable> {
    let mut found = Vec::new();
    gather(value, None, &mut found);
    found
}

/// `name` is given if all of `value` belongs to a variable or a credential.
fn gather(value: &Value, name: Option<&str>, found: &mut Vec<Variable>) {
    match (value, name) {
        (Value::Array(items), _) => items.iter().for_each(|item| gather(item, name, found)),
        (Value::Object(map), _) => {
            for (key, inner) in map {
                if key == "env" || key == "environment" || key.ends_with("_env") {
                    gather_environment(inner, found);
                } else {
                    let own = names_a_credential(key).then_some(key.as_str());
                    gather(inner, own.or(name), found);
                }
            }
        }
        (Value::String(text), Some(name)) => found.push((name.to_owned(), text.clone())),
        (Value::Number(number), Some(name)) => found.push((name.to_owned(), number.to_string())),
        _ => {}
    }
}

/// An environment is a map, or a list of `NAME=value` or, in a manifest, of `{name, value}`.
fn gather_environment(environment: &Value, found: &mut Vec<Variable>) {
    for (name, value) in environment.as_object().into_iter().flatten() {
        gather(value, Some(name), found);
    }
    for entry in environment.as_array().into_iter().flatten() {
        match entry.as_str().and_then(|text| text.split_once('=')) {
            Some((name, value)) => found.push((name.to_owned(), value.to_owned())),
            None => gather(&entry["value"], entry["name"].as_str(), found),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_told_by_the_words_of_its_name() {
        let credentials =
            "HF_TOKEN PGPASSWORD AWS_ACCESS_KEY_ID --api-key clientSecret DB_PASS Authorization";
        for name in credentials.split(' ') {
            assert!(names_a_credential(name), "{name}");
        }
        let others = "key pass PWD NCCL_IB_PKEY TOKENIZERS_PARALLELISM MAX_TOKENS TOKEN_FILE secretName topologyKey bypass";
        for name in others.split(' ') {
            assert!(!names_a_credential(name), "{name}");
        }
    }
}
