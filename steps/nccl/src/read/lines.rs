//! Splits a stream into clean lines: no colour codes, no carriage returns, plain spaces, valid UTF-8.

use std::io::{self, ErrorKind, Read};

use anstream::adapter::strip_str;
use memchr::{memchr3_iter, memmem, memrchr2};

use crate::facts::Line;

/// A line longer than this is read in pieces, so that no input can make memory grow.
const BUFFER: usize = 128 << 10;
const ESCAPE: u8 = 0x1b;
const NO_BREAK_SPACE: &str = "\u{a0}";

/// Lines are numbered as `grep -n` does it: a carriage return ends a line but does not count.
pub(super) fn for_each(mut input: impl Read, mut visit: impl FnMut(Line<'_>)) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER];
    let (mut filled, mut number) = (0, 1);
    let result = loop {
        let fresh = match input.read(&mut buffer[filled..]) {
            Ok(0) => break Ok(()),
            Ok(count) => filled..filled + count,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => break Err(error),
        };
        filled = fresh.end;
        let whole_lines = match memrchr2(b'\n', b'\r', &buffer[fresh.clone()]) {
            Some(last) => fresh.start + last + 1,
            None if filled == BUFFER => filled,
            None => continue,
        };
        split(&buffer[..whole_lines], &mut number, &mut visit);
        buffer.copy_within(whole_lines..filled, 0);
        filled -= whole_lines;
    };
    split(&buffer[..filled], &mut number, &mut visit);
    result
}

fn split(bytes: &[u8], number: &mut u64, visit: &mut impl FnMut(Line<'_>)) {
    // One check of the whole block is much faster than one for each line.
    let lossy;
    let block = if let Ok(block) = str::from_utf8(bytes) {
        block
    } else {
        lossy = String::from_utf8_lossy(bytes);
        &lossy
    };
    // A log that was copied from a web page has no-break spaces.
    let respaced;
    let block = if memmem::find(block.as_bytes(), NO_BREAK_SPACE.as_bytes()).is_some() {
        respaced = block.replace(NO_BREAK_SPACE, " ");
        &respaced
    } else {
        block
    };
    // Few lines have colour codes, so only those pay for stripping them.
    let mut emit = |text: &str, number: u64, coloured: bool| {
        if coloured {
            let text = &strip_str(text).to_string();
            visit(Line { number, text });
        } else if !text.is_empty() {
            visit(Line { number, text });
        }
    };
    let (mut start, mut coloured) = (0, false);
    for at in memchr3_iter(b'\n', b'\r', ESCAPE, block.as_bytes()) {
        let byte = block.as_bytes()[at];
        if byte == ESCAPE {
            coloured = true;
        } else {
            emit(&block[start..at], *number, coloured);
            (start, coloured) = (at + 1, false);
            *number += u64::from(byte == b'\n');
        }
    }
    emit(&block[start..], *number, coloured);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(bytes: &[u8]) -> Vec<(u64, String)> {
        let mut lines = Vec::new();
        for_each(bytes, |line| {
            lines.push((line.number, line.text.to_owned()));
        })
        .unwrap();
        lines
    }

    #[test]
    fn lines_are_cleaned_and_numbered_as_grep_does() {
        let got = lines(b"a\r\n\n\x1b[1;32mb\x1b(B\x1b[m\xff\n10%\rc");
        let want = [(1, "a"), (3, "b\u{fffd}"), (4, "10%"), (4, "c")];
        assert_eq!(got, want.map(|(number, text)| (number, text.to_owned())));
    }

    #[test]
    fn an_endless_line_does_not_disturb_the_next() {
        let got = lines(("x".repeat(3 * BUFFER + 5) + "\nend").as_bytes());
        assert!(got.iter().all(|(_, text)| text.len() <= BUFFER));
        assert_eq!(got.last(), Some(&(2, "end".to_owned())));
    }
}
