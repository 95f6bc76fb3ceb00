//! Streams a command's output to its evidence file, keeping a bounded part in memory.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::process::Child;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde_json::Value;

use crate::{Evidence, Problem};

#[derive(Default)]
pub(super) struct Captured {
    bytes: Vec<u8>,
    pub(super) truncated: bool,
    /// Why not all of it is in the evidence.
    pub(super) failure: Option<Problem>,
}

/// Which part of a stream to keep.
#[derive(Clone, Copy)]
enum Keep {
    First(usize),
    Last(usize),
}

impl Captured {
    const HEAD: Keep = Keep::First(1 << 20);
    const TAIL: Keep = Keep::Last(64 << 10);

    fn add(&mut self, chunk: &[u8], keep: Keep) {
        match keep {
            Keep::First(limit) => {
                let room = limit.saturating_sub(self.bytes.len()).min(chunk.len());
                self.bytes.extend(&chunk[..room]);
                self.truncated |= room < chunk.len();
            }
            Keep::Last(limit) => {
                self.bytes.extend(chunk);
                self.bytes.drain(..self.bytes.len().saturating_sub(limit));
            }
        }
    }

    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    pub(super) fn json(&self) -> Result<Value, String> {
        if self.truncated {
            return Err("it is longer than 1 MiB".to_owned());
        }
        serde_json::from_slice(
            self.bytes
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(&self.bytes),
        )
        .map_err(|error| error.to_string())
    }

    pub(super) fn last_line(&self) -> Option<String> {
        last_line(&self.bytes)
    }
}

/// The last line that is not blank, if it is short enough for a message. It is never truncated,
/// because half a secret would not be masked.
pub(super) fn last_line(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    text.lines()
        .map(str::trim)
        .rfind(|line| !line.is_empty())
        .filter(|line| line.len() <= 500)
        .map(str::to_owned)
}

/// A command's standard output and standard error.
pub(super) struct Pipes([Stream; 2]);

struct Stream {
    /// `None` once it has closed.
    pipe: Option<File>,
    evidence: Evidence,
    keep: Keep,
    captured: Captured,
}

impl Pipes {
    pub(super) fn of(child: &mut Child, [stdout, stderr]: [Evidence; 2]) -> Self {
        let stream = |pipe: Option<OwnedFd>, evidence, keep| Stream {
            pipe: pipe.map(File::from),
            evidence,
            keep,
            captured: Captured::default(),
        };
        Self([
            stream(child.stdout.take().map(Into::into), stdout, Captured::HEAD),
            stream(child.stderr.take().map(Into::into), stderr, Captured::TAIL),
        ])
    }

    pub(super) fn are_open(&self) -> bool {
        self.0.iter().any(|stream| stream.pipe.is_some())
    }

    /// Waits up to `patience` for output, and copies one chunk from each pipe that has some.
    pub(super) fn copy(&mut self, patience: Duration) -> io::Result<()> {
        let pipes = self.0.iter().filter_map(|stream| stream.pipe.as_ref());
        let mut polled: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        match poll(&mut polled, Timespec::try_from(patience).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let events: Vec<PollFlags> = polled.iter().map(PollFd::revents).collect();
        let open = self.0.iter_mut().filter(|stream| stream.pipe.is_some());
        for (stream, events) in open.zip(events) {
            if events.contains(PollFlags::IN) {
                stream.copy();
            } else if !events.is_empty() {
                stream.pipe = None;
            }
        }
        Ok(())
    }

    /// What has been kept so far.
    pub(super) fn take(&mut self) -> [Captured; 2] {
        self.0
            .each_mut()
            .map(|stream| std::mem::take(&mut stream.captured))
    }
}

impl Stream {
    fn copy(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        let mut chunk = vec![0; 64 << 10];
        let stored = match pipe.read(&mut chunk) {
            Ok(0) => return self.pipe = None,
            Ok(read) => {
                self.captured.add(&chunk[..read], self.keep);
                self.evidence.append(&chunk[..read])
            }
            Err(error) => Err(Problem::error(
                "evidence_failed",
                format!("cannot read the command's output: {error}"),
            )),
        };
        if let Err(problem) = stored {
            (self.pipe, self.captured.failure) = (None, Some(problem));
        }
    }
}
