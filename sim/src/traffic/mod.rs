//! What the servers send: the options as users give them, and the checked workload.

mod collective;
mod jobs;
mod matrix;
mod placement;
mod sheet;
mod stream;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::str::FromStr;

pub(crate) use collective::{Algorithm, Collective, Gathered, Handover};
pub use jobs::Job;
pub(crate) use jobs::Jobs;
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
    /// Each rank sends a share to every other.
    Alltoall,
    /// A reduce-scatter around a ring of the ranks.
    ReduceScatter,
    /// An all-reduce on GPU nodes, by a ring or by trees, whichever NCCL would take.
    Allreduce,
}

impl Pattern {
    const NAMES: [(&str, Self); 11] = [
        ("uniform", Self::Uniform),
        ("bisection", Self::Bisection),
        ("permutation", Self::Permutation),
        ("incast", Self::Incast),
        ("matrix", Self::Matrix),
        ("ring-allreduce", Self::RingAllreduce),
        ("tree-allreduce", Self::TreeAllreduce),
        ("allgather", Self::Allgather),
        ("alltoall", Self::Alltoall),
        ("reduce-scatter", Self::ReduceScatter),
        ("allreduce", Self::Allreduce),
    ];

    /// The name that users give it.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    /// Whether ranks send it together, and wait for each other.
    pub(crate) fn is_collective(self) -> bool {
        !self.is_stream() && self != Self::Matrix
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
    /// Bytes in a collective's buffer, as nccl-tests counts them; 16 MiB by default, or 1 GiB on GPU nodes and when failures are ranked.
    pub size: Option<u64>,
    /// Ranks in a collective, one to a GPU or else to a terminal; by default all.
    pub ranks: Option<u32>,
    /// Where the ranks are: `linear` (the default), `spread` over the leaves, `random`, or a file of nodes or terminals.
    pub placement: Option<String>,
    /// In place of `placement`: the names of the nodes, in the order of their ranks.
    pub hosts: Option<Vec<String>>,
    /// Other collectives that share the fabric with this one.
    pub jobs: Vec<Job>,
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
    Jobs(Jobs),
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

    /// Whether it has an option that only applies to servers that send at random times.
    pub(crate) fn has_stream_options(&self) -> bool {
        let rates = [self.arrival_ns, self.load, self.end_ns];
        self.payload.or(self.messages).is_some() || rates.iter().any(Option::is_some)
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
            ("hosts", self.hosts.is_some(), collective),
            ("jobs", !self.jobs.is_empty(), collective),
            (
                "sample_steps",
                self.sample_steps.is_some(),
                matches!(
                    self.pattern,
                    Pattern::RingAllreduce | Pattern::Allgather | Pattern::ReduceScatter
                ),
            ),
        ] {
            if given && !applies {
                return Err(Error::new(format!(
                    "`{name}` does not apply to `{}` traffic",
                    self.pattern.name()
                )));
            }
        }
        if self.hosts.is_some() && self.placement.is_some() {
            return Err(Error::new("give `hosts` or `placement`, not both"));
        }
        if self.sample_steps.is_some() && !self.jobs.is_empty() {
            return Err(Error::new("`sample_steps` applies to one job alone"));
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
        usual_size: u64,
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
            _ => Workload::Jobs(Jobs::place(self, usual_size, fabric)?),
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

/// Reads a size such as `512`, `64K` or `1GiB`. K, M and G are powers of two, as in nccl-tests.
pub fn parse_bytes(text: &str) -> Result<u64, Error> {
    let digits = text.find(|c: char| !c.is_ascii_digit());
    let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
    let units = [
        ["", "B"],
        ["K", "KiB"],
        ["M", "MiB"],
        ["G", "GiB"],
        ["T", "TiB"],
    ];
    let is_unit = |name: &&str| name.eq_ignore_ascii_case(unit.trim());
    let power = units.iter().position(|names| names.iter().any(is_unit));
    let scaled = power.and_then(|power| number.parse::<u64>().ok()?.checked_mul(1 << (10 * power)));
    scaled.ok_or_else(|| {
        Error::new("expected a whole number of bytes, which K, M, G or T may follow")
    })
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
    /// Its collectives, if it has any.
    pub(crate) fn jobs(&self) -> &[Collective] {
        match self {
            Self::Jobs(jobs) => &jobs.each,
            _ => &[],
        }
    }

    /// The size of the message `tag` to a `terminal`.
    #[inline]
    pub(crate) fn bytes_of(&self, terminal: impl FnOnce() -> u32, tag: u32) -> u64 {
        match self {
            Self::Stream(stream) => stream.payload,
            Self::Matrix(messages) => messages[tag as usize].bytes,
            Self::Jobs(jobs) => {
                let (job, member) = jobs.owner(terminal());
                jobs.each[job].bytes_of(member, tag)
            }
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
        let least = match self {
            Self::Stream(stream) => Some(shortest(stream.payload)),
            Self::Matrix(messages) => messages.iter().map(|own| shortest(own.bytes)).min(),
            Self::Jobs(jobs) => {
                let sizes = jobs.each.iter().flat_map(Collective::piece_sizes);
                sizes.map(shortest).min()
            }
        };
        least.unwrap_or(chunk)
    }

    /// The bytes of a run that drains.
    pub(crate) fn total_bytes(&self) -> f64 {
        match self {
            Self::Stream(stream) => stream.total_bytes(),
            Self::Matrix(messages) => messages.iter().map(|message| message.bytes as f64).sum(),
            Self::Jobs(jobs) => {
                let bytes =
                    |job: &Collective| job.messages(job.steps.into()) as f64 * job.piece as f64;
                jobs.each.iter().map(bytes).sum()
            }
        }
    }
}
