//! Small readers for tools' text.

use std::borrow::Cow;
use std::str::FromStr;

use serde_json::Value;

/// Removes what a terminal or a paste adds: escape sequences, carriage returns and hard spaces.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(['\u{1b}', '\r', '\u{a0}']) {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    // Line by line, so that a sequence which was cut off cannot swallow the lines after it.
    for line in text.split_inclusive('\n') {
        let content = line.trim_end_matches(['\r', '\n']);
        plain.extend(anstream::adapter::strip_str(content));
        if content.len() < line.len() {
            plain.push('\n');
        }
    }
    plain.replace('\r', "\n").replace('\u{a0}', " ").into()
}

/// The number that `text` starts with: 16 of `16x`, 1200 of `1.2e3`, 1024 of `1,024 MiB`. None is
/// negative. `1,5` and `0x10` give `None`, because their first digits are not their value.
pub fn number<T: FromStr>(text: &str) -> Option<T> {
    let text = text.trim_start();
    let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let belongs = |at: usize, c: char| match c {
        '0'..='9' => true,
        '.' | ',' => starts_with_digit(&text[at + 1..]),
        'e' | 'E' => at > 0 && starts_with_digit(text[at + 1..].trim_start_matches(['+', '-'])),
        '+' | '-' => text[..at].ends_with(['e', 'E']),
        _ => false,
    };
    let end = text.char_indices().find(|(at, c)| !belongs(*at, *c));
    let written = &text[..end.map_or(text.len(), |(at, _)| at)];
    let is_hex = text
        .strip_prefix("0x")
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_hexdigit()));
    let digits = without_thousands(written).filter(|_| !is_hex)?;
    let value = digits
        .parse::<f64>()
        .ok()
        .filter(|value| value.is_finite())?;
    // Integer types refuse `1.2e3` and `12.0`, but take the same values written out.
    digits.parse().or_else(|_| value.to_string().parse()).ok()
}

/// `None` if a comma does not stand between groups of three digits.
fn without_thousands(written: &str) -> Option<Cow<'_, str>> {
    let Some((first, rest)) = written.split_once(',') else {
        return Some(written.into());
    };
    let is_group = |group: &str| group.len() == 3 && group.bytes().all(|b| b.is_ascii_digit());
    let (whole, fraction) = rest.split_once('.').unwrap_or((rest, ""));
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && !first.contains('.')
        && !fraction.contains(',')
        && whole.split(',').all(is_group);
    is_grouped.then(|| written.replace(',', "").into())
}

/// The JSON documents that start a line of `text`, whatever text surrounds them.
pub fn json_documents(text: &str) -> Vec<Value> {
    let mut documents = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        if opens_json(rest) {
            let mut stream = serde_json::Deserializer::from_str(rest).into_iter();
            match stream.next() {
                Some(Ok(document)) => documents.push(document),
                // The objects inside a broken document must not be mistaken for complete documents.
                _ => return Vec::new(),
            }
            rest = rest[stream.byte_offset()..].trim_start();
        } else {
            rest = rest
                .split_once('\n')
                .map_or("", |(_, rest)| rest.trim_start());
        }
    }
    documents
}

fn opens_json(text: &str) -> bool {
    let inside = text.strip_prefix('[').map_or(text, str::trim_start);
    inside.starts_with('{')
}

/// Cuts the JSON and the `nvidia-smi` XML documents out of `text`, and gives them and the rest.
/// A broken document extends to the end of the text.
pub(crate) fn split_documents(mut text: &str) -> (Vec<&str>, String) {
    const XML_END: &str = "</nvidia_smi_log>";
    let (mut documents, mut rest) = (Vec::new(), String::new());
    while let Some(line) = text.split_inclusive('\n').next() {
        let length = if line.contains("<nvidia_smi_log") {
            text.find(XML_END).map(|end| end + XML_END.len())
        } else if !line.trim().is_empty() && opens_json(text.trim_start()) {
            let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
            matches!(stream.next(), Some(Ok(_))).then(|| stream.byte_offset())
        } else {
            rest.push_str(line);
            text = &text[line.len()..];
            continue;
        };
        let (document, after) = text.split_at(length.unwrap_or(text.len()));
        documents.push(document);
        text = after;
    }
    (documents, rest)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_plain_number_is_a_measurement() {
        for (text, want) in [
            ("16x", Some(16.0)),
            (" 2.5 Gb/sec", Some(2.5)),
            ("1.2e3", Some(1200.0)),
            ("15E-3 s", Some(0.015)),
            ("1,024 MiB", Some(1024.0)),
            ("12,345,678.5", Some(12_345_678.5)),
            ("79, pid=1", Some(79.0)),
            ("48.", Some(48.0)),
            ("4 errors", Some(4.0)),
            ("4errors", Some(4.0)),
            ("1,5", None),
            ("0,125", None),
            ("1.024,5", None),
            ("1.2.3", None),
            ("0x10", None),
            ("1e999", None),
            ("-1", None),
            ("inf", None),
            ("[N/A]", None),
            ("", None),
        ] {
            assert_eq!(number::<f64>(text), want, "{text}");
        }
    }

    #[test]
    fn a_count_may_be_written_as_a_spreadsheet_does() {
        for (text, want) in [
            ("1.2E+07", Some(12_000_000)),
            ("2.0", Some(2)),
            ("18446744073709551615", Some(u64::MAX)),
            ("2.5", None),
        ] {
            assert_eq!(number::<u64>(text), want, "{text}");
        }
    }

    #[test]
    fn json_is_found_between_warnings_and_never_in_a_cut_document() {
        assert_eq!(
            json_documents("WARNING: x\n[1.5] boot\n{\"a\": 1}\nbye"),
            [json!({"a": 1})]
        );
        assert!(json_documents("[\n{\"gpu\": 0},\n{\"gpu\": 1}\n,{").is_empty());
    }

    #[test]
    fn terminal_marks_are_removed() {
        assert_eq!(plain("\u{1b}[4mGPU0\u{1b}[0m\r\nx\ry"), "GPU0\nx\ny");
    }
}
