//! Keeps the values of secret inputs out of everything that is shown or stored.

mod redact;
mod spellings;
mod variables;

use std::borrow::Cow;
use std::sync::{Arc, RwLock};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::redact::Redactor;
pub(crate) use self::variables::{Variable, variables_in};

const MASK_START: &str = "[secret:";

/// What `text::shorten` puts where it cut a text.
const CUT: &str = "…";

/// The shortest prefix of a secret that is masked. A shorter one reveals nothing, and could occur
/// in other text.
const SHORTEST_START: usize = 4;

/// The secrets of a run. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<RwLock<Spellings>>);

/// Each way of writing a secret, beside the mask that stands for it: by first byte, longest first.
/// It is empty while there is no secret.
type Spellings = Vec<Vec<(String, String)>>;

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secrets")
    }
}

impl Secrets {
    pub(crate) fn new(named: impl IntoIterator<Item = (String, String)>) -> Self {
        let secrets = Self::default();
        named
            .into_iter()
            .for_each(|(name, value)| secrets.add(&name, &value));
        secrets
    }

    /// The environment variable that a secret input may come from.
    pub(crate) fn variable(input: &str) -> String {
        format!("FLOW_INPUT_{}", input.to_uppercase())
    }

    /// Whether `value` contains a mask anywhere.
    pub(crate) fn stands_in(value: &Value) -> bool {
        value.to_string().contains(MASK_START)
    }

    pub(crate) fn add(&self, name: &str, value: &str) {
        if self.holds(value) {
            return;
        }
        let mut all = self
            .0
            .write()
            .unwrap_or_else(std::sync::PoisonError::into_inner);
        for (spelling, how) in spellings::of(value) {
            let Some(first) = spelling.bytes().next() else {
                continue;
            };
            all.resize_with(256, Vec::new);
            let alike = &mut all[usize::from(first)];
            let order = |(known, _): &(String, String)| {
                (spelling.len(), &spelling).cmp(&(known.len(), known))
            };
            if let Err(place) = alike.binary_search_by(order) {
                alike.insert(place, (spelling, format!("{MASK_START}{name}{how}]")));
            }
        }
    }

    fn holds(&self, value: &str) -> bool {
        let all = self.all();
        let mut alike = starting_like(&all, value.as_bytes()).iter();
        alike.any(|(known, _)| known == value)
    }

    fn all(&self) -> std::sync::RwLockReadGuard<'_, Spellings> {
        self.0
            .read()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all().is_empty()
    }

    pub(crate) fn mask_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.is_empty() {
            return text.into();
        }
        let (masked, _) = self.mask_bytes(text.as_bytes(), true);
        String::from_utf8_lossy(&masked).into_owned().into()
    }

    /// Masks `bytes`, and returns how many it consumed. Unless this is the `last` chunk, it leaves
    /// out trailing bytes that could be the start of a secret.
    pub(crate) fn mask_bytes(&self, bytes: &[u8], last: bool) -> (Vec<u8>, usize) {
        let all = self.all();
        let mut masked = Vec::with_capacity(bytes.len());
        let mut rest = bytes;
        while let Some(first) = rest.first() {
            let alike = starting_like(&all, rest);
            if !last
                && alike.iter().any(|(secret, _)| {
                    secret.len() > rest.len() && secret.as_bytes().starts_with(rest)
                })
            {
                break;
            }
            if let Some((secret, mask)) = alike
                .iter()
                .find(|(secret, _)| rest.starts_with(secret.as_bytes()))
            {
                masked.extend(mask.as_bytes());
                rest = &rest[secret.len()..];
            } else if let Some(length) = alike.iter().find_map(|(secret, _)| cut(secret, rest)) {
                masked.extend(format!("{MASK_START}cut short]").as_bytes());
                rest = &rest[length..];
            } else {
                masked.push(*first);
                rest = &rest[1..];
            }
        }
        (masked, bytes.len() - rest.len())
    }

    pub(crate) fn mask(&self, value: Value) -> Value {
        if self.is_empty() {
            value
        } else {
            rewrite(value, &|text| self.mask_text(text).into_owned())
        }
    }

    pub(crate) fn restore(&self, value: Value) -> Value {
        let all = self.all();
        let unmask = |text: &str| {
            all.iter()
                .flatten()
                .fold(text.to_owned(), |text, (secret, mask)| {
                    text.replace(mask, secret)
                })
        };
        if all.is_empty() {
            value
        } else {
            rewrite(value, &unmask)
        }
    }
}

fn starting_like<'a>(all: &'a Spellings, text: &[u8]) -> &'a [(String, String)] {
    let alike = text.first().and_then(|first| all.get(usize::from(*first)));
    alike.map_or(&[], Vec::as_slice)
}

/// If `text` begins with a truncated copy of `secret`, as in a shortened message, returns the
/// length of that copy.
fn cut(secret: &str, text: &[u8]) -> Option<usize> {
    let pairs = secret.bytes().zip(text);
    let length = pairs.take_while(|(own, other)| own == *other).count();
    (length >= SHORTEST_START && text[length..].starts_with(CUT.as_bytes())).then_some(length)
}

/// Something with fields that may hold users' text.
pub(crate) trait Texts {
    /// Passes each such field through `change`.
    fn change(&mut self, change: &dyn Fn(Value) -> Value);
}

/// Passes one field through `change`, which must keep its shape.
pub(crate) fn change_field<T: Serialize + DeserializeOwned + Default>(
    field: &mut T,
    change: &dyn Fn(Value) -> Value,
) {
    *field = serde_json::to_value(&*field)
        .map(change)
        .and_then(serde_json::from_value)
        .unwrap_or_default();
}

fn rewrite(value: Value, text: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(own) => text(&own).into(),
        Value::Array(items) => items.into_iter().map(|item| rewrite(item, text)).collect(),
        Value::Object(map) => map
            .into_iter()
            .map(|(key, item)| (text(&key), rewrite(item, text)))
            .collect(),
        // A command's JSON may hold a secret of digits as a number.
        Value::Number(number)
            if text(&number.to_string())
                .strip_prefix(MASK_START)
                .is_some_and(|rest| rest.ends_with(']')) =>
        {
            text(&number.to_string()).into()
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn masks_can_be_undone_with_the_secret() {
        let secrets = Secrets::new([("token".to_owned(), "a\"b".to_owned())]);
        let plain = json!({"a\"b": ["x a\"b y", "a\\\"b"]});
        let masked = secrets.mask(plain.clone());
        assert_eq!(
            masked,
            json!({"[secret:token]": ["x [secret:token] y", "[secret:token as JSON]"]})
        );
        assert_eq!(secrets.restore(masked), plain);
    }

    #[test]
    fn each_line_is_masked_by_itself_too() {
        let secrets = Secrets::new([("key".to_owned(), "{\r\n  first\r\n  last\r\n}".to_owned())]);
        let masked = secrets.mask("{ exited 1: last".into());
        assert_eq!(masked, "{ exited 1: [secret:key line 3]");
        assert_eq!(secrets.restore(masked), "{ exited 1: last");
    }

    #[test]
    fn a_secret_is_masked_and_restored_as_common_tools_escape_it() {
        let secrets = Secrets::new([("x".to_owned(), "k9 \"é/<'$&\\k9".to_owned())]);
        for (tool, printed) in [
            ("Python's json", r#"k9 \"\u00e9/<'$&\\k9"#),
            ("Go's json", r#"k9 \"é/\u003c'$\u0026\\k9"#),
            ("PHP's json", r#"k9 \"\u00e9\/<'$&\\k9"#),
            ("JSON in JSON", r#"k9 \\\"é/<'$&\\\\k9"#),
            ("Python's repr", r#"k9 "é/<\'$&\\k9"#),
            ("Python's bytes", r#"k9 "\xc3\xa9/<\'$&\\k9"#),
            ("printf %q", r#"k9\ \"é/\<\'\$\&\\k9"#),
            ("declare -p", r#"k9 \"é/<'\$&\\k9"#),
            ("a form", "k9+%22%C3%A9%2F%3C%27%24%26%5Ck9"),
            ("Python's html", r"k9 &quot;é/&lt;&#x27;$&amp;\k9"),
            ("base64", "azkgIsOpLzwnJCZcazk="),
            ("base64 after a name", "bWU6azkgIsOpLzwnJCZcazk="),
            ("base64 after a longer name", "eW91Oms5ICLDqS88JyQmXGs5"),
        ] {
            let masked = secrets.mask(printed.into());
            let (before, mask) = masked.as_str().unwrap().split_once(MASK_START).expect(tool);
            let after = mask.split_once(']').unwrap().1;
            assert!(before.len() <= 6 && after.len() <= 2, "{tool}: {masked}");
            assert_eq!(secrets.restore(masked), printed, "{tool}");
        }
    }

    #[test]
    fn the_start_of_a_secret_that_a_message_cut_is_masked() {
        let secrets = Secrets::new([("x".to_owned(), "a-long-token".to_owned())]);
        let message = crate::text::shorten("got a-long-token", 12);
        assert_eq!(secrets.mask_text(&message), "got [secret:cut short]…");
    }

    proptest! {
        #[test]
        fn a_stream_is_masked_wherever_it_is_cut(text in "[ab]{0,24}", size in 1..6_usize) {
            let secrets = Secrets::new([("x".to_owned(), "aab".to_owned())]);
            let (mut masked, mut pending) = (Vec::new(), Vec::new());
            for chunk in text.as_bytes().chunks(size) {
                pending.extend(chunk);
                let (part, used) = secrets.mask_bytes(&pending, false);
                masked.extend(part);
                pending.drain(..used);
            }
            masked.extend(secrets.mask_bytes(&pending, true).0);
            prop_assert_eq!(String::from_utf8(masked).unwrap(), text.replace("aab", "[secret:x]"));
        }
    }
}
