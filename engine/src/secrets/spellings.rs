//! The ways in which a secret's text is written once a program has quoted or encoded it.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde_json::Value;

/// A shorter line of a secret, such as a lone brace, reveals nothing, and masking it would damage
/// unrelated text.
const SHORTEST_LINE: usize = 4;

/// Fewer characters of base64 would turn up in other text by chance.
const SHORTEST_BASE64: usize = 8;

/// Each spelling of `value`, with the label that distinguishes its mask from the others. Journals
/// store these masks, so add new spellings at the end of their list.
pub(super) fn of(value: &str) -> Vec<(String, String)> {
    let mut all = vec![
        (value.to_owned(), String::new()),
        (json(value), " as JSON".to_owned()),
        (value.replace('\'', r"'\''"), " quoted".to_owned()),
    ];
    // Messages quote single lines, without the blanks around them.
    let lines = (1..).zip(value.lines().map(str::trim));
    all.extend(
        lines
            .filter(|(_, line)| line.len() >= SHORTEST_LINE)
            .map(|(number, line)| (line.to_owned(), format!(" line {number}"))),
    );
    // A shell's `$(...)` and most readers of files drop the last line end.
    for (text, how) in [(value, ""), (value.trim(), " trimmed")] {
        for (kind, spellings) in [
            ("as JSON", in_json(text)),
            ("quoted", in_quotes(text)),
            ("in a URL", in_urls(text)),
            ("as HTML", in_markup(text)),
            ("as base64", in_base64(text)),
        ] {
            for (number, spelling) in (1..).zip(spellings) {
                // A log in JSON wraps whatever was printed, and a command line quotes it.
                let (wrapped, quoted) = (json(&spelling), spelling.replace('\'', r"'\''"));
                all.push((spelling, format!("{how} {kind} {number}")));
                all.push((wrapped, format!("{how} {kind} {number} as JSON")));
                all.push((quoted, format!("{how} {kind} {number} quoted")));
            }
        }
    }
    all
}

fn json(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Replaces each character for which `escape` has a replacement, and keeps the others.
fn escaped(text: &str, escape: impl Fn(char) -> Option<String>) -> String {
    text.chars().fold(String::new(), |mut all, c| {
        match escape(c) {
            Some(spelt) => all.push_str(&spelt),
            None => all.push(c),
        }
        all
    })
}

/// Libraries differ in what they write as `\uXXXX`: Python all but ASCII, and Go, Gson and .NET
/// some punctuation. PHP writes `\/`.
fn in_json(text: &str) -> Vec<String> {
    let mut all = Vec::new();
    for punctuation in ["", "<>&", "<>&='", "<>&'+\"`"] {
        for (ascii, capitals) in [(false, false), (true, false), (true, true)] {
            let spelt = escaped(text, |c| {
                let is_coded = punctuation.contains(c) || (ascii && !c.is_ascii());
                Some(if is_coded {
                    utf16_escapes(c, capitals)
                } else {
                    json(&c.to_string())
                })
            });
            all.extend([spelt.clone(), spelt.replace('/', r"\/")]);
        }
    }
    all
}

fn utf16_escapes(c: char, capitals: bool) -> String {
    let mut escapes = String::new();
    for unit in c.encode_utf16(&mut [0; 2]) {
        let _ = if capitals {
            write!(escapes, "\\u{unit:04X}")
        } else {
            write!(escapes, "\\u{unit:04x}")
        };
    }
    escapes
}

fn in_quotes(text: &str) -> Vec<String> {
    let backslashed = |special: &str| {
        escaped(text, |c| match c {
            '\n' | '\r' | '\t' => Some(c.escape_default().to_string()),
            _ => special.contains(c).then(|| format!("\\{c}")),
        })
    };
    let bytes = text.as_bytes().escape_ascii().to_string();
    let bytes = bytes.replace("\\\"", "\"");
    vec![
        // Shells: `set -x`, Python's shlex, `declare -p` and `printf %q`.
        text.replace('\'', r"'\''"),
        text.replace('\'', r#"'"'"'"#),
        backslashed("\\\"$`"),
        backslashed(" !\"$&'()*,;<>?[\\]^`{|}"),
        // Python's repr, in either kind of quotes.
        backslashed("\\'"),
        backslashed("\\"),
        // YAML and SQL, CSV, and the environment of a pod.
        text.replace('\'', "''"),
        text.replace('"', "\"\""),
        text.replace('$', "$$"),
        // Our own tables and messages.
        text.escape_debug().to_string(),
        crate::text::printable(text).into_owned(),
        // Python's repr of bytes, in either kind of quotes.
        bytes.clone(),
        bytes.replace(r"\'", "'"),
    ]
}

fn in_urls(text: &str) -> Vec<String> {
    let mut all = Vec::new();
    for kept in ["-._~", "-._~/", "-._~!*'()", "-._*", "-._"] {
        for capitals in [true, false] {
            let mut spelt = String::new();
            for byte in text.bytes() {
                let _ = match char::from(byte) {
                    c if c.is_ascii_alphanumeric() || kept.contains(c) => write!(spelt, "{c}"),
                    _ if capitals => write!(spelt, "%{byte:02X}"),
                    _ => write!(spelt, "%{byte:02x}"),
                };
            }
            all.extend([spelt.clone(), spelt.replace("%20", "+")]);
        }
    }
    all
}

fn in_markup(text: &str) -> Vec<String> {
    let plain = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    [
        ("\"", "'"),
        ("&quot;", "'"),
        ("&quot;", "&#39;"),
        ("&quot;", "&#x27;"),
        ("&quot;", "&apos;"),
        ("&#34;", "&#39;"),
    ]
    .map(|(double, single)| plain.replace('"', double).replace('\'', single))
    .into()
}

/// Base64 works on three bytes at a time, so the spelling depends on how much text came before,
/// as the user's name does in `user:password`. Characters that also depend on that text are left out.
fn in_base64(text: &str) -> Vec<String> {
    let mut all = Vec::new();
    for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        for before in 0..3_usize {
            let bytes = [&[0; 2][..before], text.as_bytes()].concat();
            let coded = alphabet.encode(&bytes);
            let own = coded.get((before * 4).div_ceil(3)..bytes.len() * 4 / 3);
            all.extend(own.map(str::to_owned));
        }
    }
    // The programs `base64` and `openssl` break long lines.
    let whole = all.first().cloned().unwrap_or_default();
    for width in [76, 64] {
        let lines = whole.as_bytes().chunks(width).map(String::from_utf8_lossy);
        all.push(lines.collect::<Vec<_>>().join("\n"));
    }
    all.retain(|spelling| spelling.len() >= SHORTEST_BASE64);
    all
}
