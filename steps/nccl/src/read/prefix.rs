//! What launchers put before a line, and what NCCL does.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;

use super::scan::leading_number;

const STREAM_TAGS: [&str; 2] = ["<stdout>:", "<stderr>:"];
/// What a mail or a ticket puts before a quoted line.
const QUOTE: &str = ">";

/// Strips the prefixes of mpirun, srun, kubectl and their like, which stack in any order.
pub(super) fn strip(mut text: &str) -> &str {
    loop {
        text = text.trim_ascii_start();
        match strip_one(text) {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}

fn strip_one(text: &str) -> Option<&str> {
    match text.bytes().next()? {
        b'[' => strip_bracket(text).or_else(|| strip_word(text)),
        b'>' => text.strip_prefix(QUOTE),
        b'(' => strip_task(text).or_else(|| strip_word(text)),
        b'A'..=b'Z' | b'a'..=b'z' => strip_word(text)
            .or_else(|| strip_service(text))
            .or_else(|| strip_syslog(text)),
        _ => strip_word(text),
    }
}

/// `(head, rank=0, pid=7) `, which Ray puts before the output of a task.
fn strip_task(text: &str) -> Option<&str> {
    let (inside, rest) = text.split_once(')')?;
    inside.contains("pid=").then_some(rest)
}

/// `launcher-1  | ` from Docker Compose.
fn strip_service(text: &str) -> Option<&str> {
    text.split_once(' ')?.1.trim_ascii_start().strip_prefix('|')
}

/// `Jan  2 03:04:05 host program[7]: ` from syslog or `journalctl`.
fn strip_syslog(text: &str) -> Option<&str> {
    let (date, rest) = text.split_at_checked("Jan  2 03:04:05 ".len())?;
    let [
        _,
        _,
        _,
        b' ',
        _,
        _,
        b' ',
        _,
        _,
        b':',
        _,
        _,
        b':',
        _,
        _,
        b' ',
    ] = date.as_bytes()
    else {
        return None;
    };
    let (_host, rest) = rest.split_once(' ')?;
    strip_word(rest)
}

/// What a line's prefixes say of the process that printed it, without the time and the stream.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Label {
    hash: u64,
    /// Whether it names a host or a pod. The labels of mpirun and srun number one job's ranks.
    pub(super) names_a_place: bool,
}

impl Label {
    pub(super) fn of(mut text: &str) -> Self {
        let (mut hasher, mut label) = (FxHasher::default(), Self::default());
        loop {
            text = text.trim_ascii_start();
            let Some(rest) = strip_one(text) else {
                return label;
            };
            let prefix = &text[..text.len() - rest.len()];
            let prefix = prefix.split('<').next().unwrap_or(prefix);
            let is_time = prefix.matches(':').count() > 1
                || matches!(prefix.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _]);
            if !is_time && prefix != QUOTE {
                prefix.hash(&mut hasher);
                label.hash = hasher.finish();
                label.names_a_place |= !numbers_a_rank(prefix);
            }
            text = rest;
        }
    }
}

/// `3:`, `P0`, `[3]`, `[1,3]` or Open MPI 5's `[prterun-login-7@1,3]`.
fn numbers_a_rank(prefix: &str) -> bool {
    let numbers = prefix.rsplit('@').next().unwrap_or(prefix);
    let mut characters = numbers.trim_start_matches('P').chars();
    characters.all(|c| c.is_ascii_digit() || "[],:".contains(c))
}

/// `[1,0]<stdout>:`, `[pod/NAME/CONTAINER] `, `[rank3]:` or `[2025-11-19 18:02:33] `.
fn strip_bracket(text: &str) -> Option<&str> {
    let inside = text.strip_prefix('[')?;
    let rest = &inside[inside.bytes().position(|byte| byte == b']')? + 1..];
    let untagged = STREAM_TAGS.iter().find_map(|tag| rest.strip_prefix(tag));
    Some(untagged.or_else(|| rest.strip_prefix(':')).unwrap_or(rest))
}

/// ` 3: ` and `P0  3: ` from srun, `host: ` from pdsh, or a date or a time.
fn strip_word(text: &str) -> Option<&str> {
    let end = memchr::memchr2(b' ', b'\t', text.as_bytes());
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    match word.as_bytes() {
        [_, .., b':'] => Some(rest),
        [b'P', digits @ ..] if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) => {
            Some(rest)
        }
        [_, _, b':', _, _, b':', _, _] | [_, _, b':', _, _, b':', _, _, b'.' | b',', ..] => {
            Some(rest)
        }
        [_, _, _, _, b'-', _, _, b'-', _, _] | [_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..] => {
            // A container runtime's own log file also names the stream.
            let mut streams = [" stdout F", " stderr F", " stdout P"].iter();
            Some(
                streams
                    .find_map(|tag| rest.strip_prefix(tag))
                    .unwrap_or(rest),
            )
        }
        _ => None,
    }
}

/// mpirun tags each piece of a row, and NCCL may stamp the line that interrupts one, so brackets
/// also turn up inside rows. A row has none of its own.
pub(super) fn strip_inner(mut text: &str) -> Cow<'_, str> {
    let mut plain = String::new();
    while let Some(at) = text.find('[') {
        plain.push_str(&text[..at]);
        plain.push(' ');
        text = strip_bracket(&text[at..]).unwrap_or("");
    }
    if plain.is_empty() {
        text.into()
    } else {
        (plain + text).into()
    }
}

/// The `HOST:PID:TID [DEV]` that starts each of NCCL's lines.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Origin<'a> {
    /// All that stands before the host's name.
    pub(super) before: &'a str,
    /// The host's name. After a piece of a row it is joined to that piece's last field.
    pub(super) host: &'a str,
    pub(super) device: Option<u32>,
}

/// Finds the origin in what precedes ` NCCL INFO` or ` NCCL WARN`, reading from the end.
pub(super) fn origin(mut text: &str) -> Option<Origin<'_>> {
    // A warning has its source file in between, which may hold brackets of its own.
    while let Some(open) = text.bytes().rposition(|byte| byte == b'[') {
        let (left, bracket) = text.split_at(open);
        let ids = left.strip_suffix(' ').and_then(strip_id).and_then(strip_id);
        if let Some(left) = ids {
            let is_border = |byte: u8| matches!(byte, b' ' | b'\t' | b':' | b']' | b'#');
            let start = left.bytes().rposition(is_border).map_or(0, |at| at + 1);
            let (before, host) = left.split_at(start);
            let device = leading_number(&bracket[1..]);
            return Some(Origin {
                before,
                host,
                device,
            });
        }
        text = left;
    }
    None
}

/// Strips `:123` from the end.
fn strip_id(text: &str) -> Option<&str> {
    let colon = text.bytes().rposition(|byte| !byte.is_ascii_digit())?;
    (colon + 1 < text.len() && text.as_bytes()[colon] == b':').then(|| &text[..colon])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_are_stripped_however_they_stack() {
        for line in [
            "[1,0]<stdout>:# Using devices",
            "[prterun-a-7@1,0]<stderr>: # Using devices",
            " 0: # Using devices",
            "2026-01-02 03:04:05,678 # Using devices",
            "P1  12: # Using devices",
            "[pod/launcher-0/node] 2026-01-02T03:04:05.123456789Z [1,0]<stdout>:# Using devices",
            "2026-01-02T03:04:05+01:00 stdout F  3: # Using devices",
        ] {
            assert_eq!(strip(line), "# Using devices", "{line}");
        }
        assert_eq!(strip("   8  2 float"), "8  2 float");
    }

    #[test]
    fn an_origin_is_found_behind_anything() {
        for (text, before, host, device) in [
            ("a:1:2 [3]", "", "a", Some(3)),
            (
                "[1,0]<stdout>:a.b:1:2 [0] net.cc:7",
                "[1,0]<stdout>:",
                "a.b",
                Some(0),
            ),
            ("8 2 float sum -1a:1:2 [-1]", "8 2 float sum ", "-1a", None),
            ("a:1:2 [0] x.cc:7 (operator[])", "", "a", Some(0)),
        ] {
            assert_eq!(
                origin(text),
                Some(Origin {
                    before,
                    host,
                    device
                }),
                "{text}"
            );
        }
        assert_eq!(origin("é [0]"), None);
    }
}
