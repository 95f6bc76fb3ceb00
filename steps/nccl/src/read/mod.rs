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

use std::io::{self, Cursor, Read};

use flow_engine::text::open_text;

use crate::facts::Facts;
use interleaved::Runs;

/// Hands each run to `found` once it has ended. Runs read before an error are still handed over.
pub(crate) fn read(input: impl Read, found: &mut dyn FnMut(Facts)) -> io::Result<()> {
    parse(&mut open_text(input)?, found)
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
