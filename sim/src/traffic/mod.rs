//! What the servers send: the options as users give them, and the checked workload.

mod collective;
mod matrix;
mod placement;
mod sheet;
mod stream;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::str::FromStr;

pub(crate) use collective::{Collective, Gathered};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use stream::Stream;

use crate::error::Error;
use crate::fabric::Fabric;
use crate::units::{MAX_NS, NEVER, Ticks, ticks};

const MAX_MESSAGE_BYTES: u64 = 1 << 40;

/// Who sends to whom.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// Each message goes to a random server.
    #[default]
    Uniform,
    /// Each server sends to the one half the fabric away.
    Bisection,
    /// Each server sends to one other, drawn once, and receives from one.
    Permutation,
    /// Every server sends to the same one.
    Incast,
    /// The messages listed in a file.
    Matrix,
    /// An all-reduce around a ring of the ranks.
    RingAllreduce,
    /// An all-reduce up and down two binary trees of the ranks.
    TreeAllreduce,
    /// An all-gather around a ring of the ranks.
    Allgather,
    /// Each rank sends a share to every other, one after another.
    Alltoall,
}

impl Pattern {
    const NAMES: [(&str, Self); 9] = [
        ("uniform", Self::Uniform),
        ("bisection", Self::Bisection),
        ("permutation", Self::Permutation),
        ("incast", Self::Incast),
        ("matrix", Self::Matrix),
        ("ring-allreduce", Self::RingAllreduce),
        ("tree-allreduce", Self::TreeAllreduce),
        ("allgather", Self::Allgather),
        ("alltoall", Self::Alltoall),
    ];

    /// The name that users give it.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    pub(crate) fn is_stream(self) -> bool {
        matches!(
            self,
            Self::Uniform | Self::Bisection | Self::Permutation | Self::Incast
        )
    }
}

impl FromStr for Pattern {
    type Err = Error;

    /// Also takes CODES's numbers, and any way of hyphenating a name.
    fn from_str(text: &str) -> Result<Self, Error> {
        let bare = |name: &str| name.replace(['-', '_'], "");
        match (
            text,
            Self::NAMES
                .iter()
                .find(|(name, _)| bare(name) == bare(text)),
        ) {
            ("1", _) => Ok(Self::Uniform),
            ("2", _) => Ok(Self::Bisection),
            (_, Some(&(_, pattern))) => Ok(pattern),
            _ => Err(Error::new(format!(
                "the patterns are {}",
                Self::NAMES.map(|(name, _)| name).join(", ")
            ))),
        }
    }
}

/// What the servers send. An option that the pattern does not use is refused.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Traffic {
    /// Who sends to whom; `uniform` by default.
    pub pattern: Pattern,
    /// Bytes in a message; 512 by default.
    pub payload: Option<u64>,
    /// Mean gap between one server's messages, in ns; 1000 by default.
    pub arrival_ns: Option<f64>,
    /// In place of `arrival_ns`: what a terminal offers, as a share of its links' bandwidth.
    pub load: Option<f64>,
    /// Simulated time at which to stop, in ns, with traffic still under way.
    pub end_ns: Option<f64>,
    /// Messages from each server. The run then goes on until all have arrived.
    pub messages: Option<u64>,
    /// The server that an incast is aimed at; 0 by default.
    pub receiver: Option<u32>,
    /// The file of the `matrix` pattern.
    pub matrix: Option<PathBuf>,
    /// Bytes in a collective's buffer, as nccl-tests counts them; 16 MiB by default.
    pub size: Option<u64>,
    /// Ranks in a collective, one to a terminal; by default every terminal.
    pub ranks: Option<u32>,
    /// Where the ranks are: `linear` (the default), `spread` over the leaves, `random`, or a file of terminal numbers.
    pub placement: Option<String>,
    /// Simulate this many steps of a ring, and extend their steady rate to the rest.
    pub sample_steps: Option<u32>,
    /// Seed of every random draw; 0 by default.
    pub seed: u64,
}

/// One message, as its NIC first sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub(crate) created: Ticks,
    pub(crate) bytes: u64,
    pub(crate) nic: u32,
    /// The receiving terminal.
    pub(crate) to: u32,
    /// Tells it from the other messages on their way to that terminal.
    pub(crate) tag: u32,
    pub(crate) queue: u8,
    pub(crate) priority: u8,
}

/// Traffic that was checked against a fabric.
#[derive(Debug)]
pub(crate) enum Workload {
    Stream(Stream),
    /// Each message's tag is its index.
    Matrix(Vec<Message>),
    Collective(Collective),
}

impl Traffic {
    /// Takes the paths in it as relative to `folder`.
    pub fn resolve_paths(&mut self, folder: &std::path::Path) {
        self.matrix = self.matrix.take().map(|path| folder.join(path));
        if let Some(file) = self
            .placement
            .as_mut()
            .filter(|name| !placement::RULES.contains(&name.as_str()))
        {
            *file = folder.join(&file).to_string_lossy().into_owned();
        }
    }

    /// Refuses options that the pattern does not use, or that contradict each other.
    pub fn check(&self) -> Result<(), Error> {
        let stream = self.pattern.is_stream();
        let matrix = self.pattern == Pattern::Matrix;
        let collective = !stream && !matrix;
        for (name, given, applies) in [
            ("payload", self.payload.is_some(), stream),
            ("arrival_ns", self.arrival_ns.is_some(), stream),
            ("load", self.load.is_some(), stream),
            ("messages", self.messages.is_some(), stream),
            ("end_ns", self.end_ns.is_some(), !collective),
            (
                "receiver",
                self.receiver.is_some(),
                self.pattern == Pattern::Incast,
            ),
            ("matrix", self.matrix.is_some(), matrix),
            ("size", self.size.is_some(), collective),
            ("ranks", self.ranks.is_some(), collective),
            ("placement", self.placement.is_some(), collective),
            (
                "sample_steps",
                self.sample_steps.is_some(),
                matches!(self.pattern, Pattern::RingAllreduce | Pattern::Allgather),
            ),
        ] {
            if given && !applies {
                return Err(Error::new(format!(
                    "`{name}` does not apply to `{}` traffic",
                    self.pattern.name()
                )));
            }
        }
        if self.messages.is_some() && self.end_ns.is_some() {
            return Err(Error::new(
                "give `messages`, to run until they have all arrived, or `end_ns`, but not both",
            ));
        }
        Ok(())
    }

    /// Adds to `notes` what it ignores in the files that it reads.
    pub(crate) fn workload(
        &self,
        fabric: &Fabric,
        notes: &mut Vec<Error>,
    ) -> Result<Workload, Error> {
        self.check()?;
        Ok(match (self.pattern, &self.matrix) {
            (Pattern::Matrix, Some(file)) => Workload::Matrix(matrix::read(file, fabric, notes)?),
            (Pattern::Matrix, None) => {
                return Err(Error::new(
                    "`matrix` traffic needs a file, given as `matrix`",
                ));
            }
            (pattern, _) if pattern.is_stream() => Workload::Stream(Stream::new(self, fabric)?),
            _ => Workload::Collective(Collective::new(self, fabric)?),
        })
    }

    /// When the run stops, or `NEVER` if it goes on until the fabric has drained.
    pub(crate) fn end(&self, fabric: &Fabric) -> Result<Ticks, Error> {
        Ok(match self.end_ns {
            Some(end) => ticks(within("end_ns", end, 1.0, MAX_NS)?),
            None if self.pattern.is_stream() && self.messages.is_none() => {
                ticks(fabric.config.end_ns)
            }
            None => NEVER,
        })
    }
}

fn within<T: Copy + PartialOrd + std::fmt::Display>(
    name: &str,
    value: T,
    least: T,
    most: T,
) -> Result<T, Error> {
    if value >= least && value <= most {
        Ok(value)
    } else {
        Err(Error::new(format!(
            "`{name}` must be from {least} to {most}, not {value}"
        )))
    }
}

impl Workload {
    #[inline]
    pub(crate) fn bytes_of(&self, tag: u32) -> u64 {
        match self {
            Self::Stream(stream) => stream.payload,
            Self::Matrix(messages) => messages[tag as usize].bytes,
            Self::Collective(collective) => collective.piece,
        }
    }

    /// The shortest chunk that any message is cut into.
    pub(crate) fn shortest_chunk(&self, fabric: &Fabric) -> u64 {
        let (packet, chunk) = (
            fabric.config.nics.packet_bytes,
            u64::from(fabric.config.wires.chunk_bytes),
        );
        let last = |bytes: u64, unit: u64| (bytes - 1) % unit + 1;
        let shortest =
            |bytes: u64| last(bytes.min(packet), chunk).min(last(last(bytes, packet), chunk));
        match self {
            Self::Matrix(messages) => messages
                .iter()
                .map(|message| shortest(message.bytes))
                .min()
                .unwrap_or(chunk),
            _ => shortest(self.bytes_of(0)),
        }
    }

    /// The bytes of a run that drains.
    pub(crate) fn total_bytes(&self) -> f64 {
        match self {
            Self::Stream(stream) => stream.total_bytes(),
            Self::Matrix(messages) => messages.iter().map(|message| message.bytes as f64).sum(),
            Self::Collective(collective) => collective.messages() as f64 * collective.piece as f64,
        }
    }
}
