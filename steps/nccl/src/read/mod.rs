//! Turns a stream of bytes into the [`Facts`] of each run in it, in bounded memory.

mod info;
mod interleaved;
mod json;
mod lines;
mod prefix;
mod report;
mod row;
mod scan;
mod text;
mod utf16;

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

use crate::facts::Facts;
use interleaved::Runs;
use utf16::Utf16;

const GZIP: &[u8] = &[0x1f, 0x8b];
const UTF8_MARK: &[u8] = &[0xef, 0xbb, 0xbf];

/// Hands each run to `found` once it has ended. Runs read before an error are still handed over.
pub(crate) fn read(input: impl Read, found: &mut dyn FnMut(Facts)) -> io::Result<()> {
    let (head, input) = peek(input)?;
    if head.starts_with(GZIP) {
        decode(MultiGzDecoder::new(input), found)
    } else {
        decode(input, found)
    }
}

fn decode(input: impl Read, found: &mut dyn FnMut(Facts)) -> io::Result<()> {
    let (head, mut input) = peek(input)?;
    match head[..] {
        // What PowerShell's `>` writes.
        [0xff, 0xfe, ..] => parse(&mut Utf16::new(input, u16::from_le_bytes), found),
        [0xfe, 0xff, ..] => parse(&mut Utf16::new(input, u16::from_be_bytes), found),
        _ => {
            if head.starts_with(UTF8_MARK) {
                input.read_exact(&mut [0; UTF8_MARK.len()])?;
            }
            parse(&mut input, found)
        }
    }
}

fn parse(input: &mut dyn Read, found: &mut dyn FnMut(Facts)) -> io::Result<()> {
    let (head, input) = peek(input)?;
    let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    if matches!((marks.next(), marks.next()), (Some(b'{'), Some(b'"'))) {
        return json::read(input, found);
    }
    let mut reader = Runs::new(found);
    let result = lines::for_each(input, |line| reader.read(line));
    reader.finish();
    result
}

/// The first bytes of `input`, and all of it again.
fn peek(mut input: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    input.by_ref().take(32).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(input)))
}
