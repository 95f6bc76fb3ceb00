//! One or more collectives that share a fabric, each on its own nodes.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::collective::{Algorithm, Collective, Request};
use super::placement::{Seat, place};
use super::{MAX_MESSAGE_BYTES, Pattern, Traffic, parse_bytes, within};
use crate::error::Error;
use crate::fabric::Fabric;

const MOST_JOBS: usize = 16;

/// Another collective that runs at the same time, on the nodes that follow the job before it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Job {
    /// Its collective.
    pub pattern: Pattern,
    /// Bytes in its buffer; by default as many as in the first job's.
    pub size: Option<u64>,
    /// Its ranks. Jobs that give no number share the remaining nodes equally.
    pub ranks: Option<u32>,
}

impl FromStr for Job {
    type Err = Error;

    /// Reads `alltoall`, or `alltoall,ranks=256,size=1G`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parts = text.split(',').map(str::trim);
        let pattern = parts.next().and_then(|name| name.parse::<Pattern>().ok());
        let pattern = pattern.filter(|pattern| pattern.is_collective()).ok_or_else(|| {
            Error::new("a job starts with allreduce, ring-allreduce, tree-allreduce, allgather, reduce-scatter or alltoall")
        })?;
        let mut job = Self {
            pattern,
            size: None,
            ranks: None,
        };
        for part in parts {
            match part.split_once('=') {
                Some(("size", size)) => job.size = Some(parse_bytes(size)?),
                Some(("ranks", ranks)) if let Ok(ranks) = ranks.parse() => job.ranks = Some(ranks),
                _ => {
                    return Err(Error::new(
                        "expected a job such as `alltoall,ranks=256,size=1G`",
                    ));
                }
            }
        }
        Ok(job)
    }
}

#[derive(Debug)]
pub(crate) struct Jobs {
    pub(crate) each: Vec<Collective>,
    /// The job and the member that each terminal works for.
    owners: Vec<(u32, u32)>,
}

impl Jobs {
    /// `usual_size` is for a collective that names none.
    pub(super) fn place(
        traffic: &Traffic,
        usual_size: u64,
        fabric: &Fabric,
    ) -> Result<Self, Error> {
        let first = Job {
            pattern: traffic.pattern,
            size: traffic.size,
            ranks: traffic.ranks,
        };
        let jobs: Vec<_> = [first].into_iter().chain(traffic.jobs.clone()).collect();
        within("jobs", jobs.len(), 1, MOST_JOBS)?;
        let sample = traffic.sample_steps;
        let sample_steps = sample.map(|steps| within("sample_steps", steps, 2, u32::MAX));
        let sample_steps = sample_steps.transpose()?;
        let request = |(job, seats): (&Job, Vec<Seat>)| {
            if !job.pattern.is_collective() {
                let name = job.pattern.name();
                return Err(Error::new(format!(
                    "a job is a collective, and `{name}` is none"
                )));
            }
            if job.pattern == Pattern::Allreduce && fabric.config.nodes.is_none() {
                let error = Error::new("`allreduce` chooses as NCCL does, so it needs `hardware`");
                return Err(error.hint("or take `ring-allreduce` or `tree-allreduce`"));
            }
            let size = job.size.or(first.size).unwrap_or(usual_size);
            Ok(Request {
                pattern: job.pattern,
                size: within("size", size, 1, MAX_MESSAGE_BYTES)?,
                seats,
                sample_steps,
            })
        };
        let ranks: Vec<_> = jobs.iter().map(|job| job.ranks).collect();
        let seats = place(traffic, &ranks, fabric)?;
        let requests = jobs.iter().zip(seats).map(request);
        Self::new(requests.collect::<Result<_, _>>()?, fabric)
    }

    pub(crate) fn new(requests: Vec<Request>, fabric: &Fabric) -> Result<Self, Error> {
        let each = requests.into_iter().map(|own| Collective::new(own, fabric));
        let each: Vec<_> = each.collect::<Result<_, _>>()?;
        let mut owners = vec![(0, 0); fabric.graph().terminals() as usize];
        for (job, collective) in (0..).zip(&each) {
            for (member, own) in (0..).zip(&collective.members) {
                for &terminal in &own.terminals {
                    owners[terminal as usize] = (job, member);
                }
            }
        }
        Ok(Self { each, owners })
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.each.iter().map(|job| job.request.clone()).collect()
    }

    /// The index of the job that a terminal works for, and its member there.
    #[inline]
    pub(crate) fn owner(&self, terminal: u32) -> (usize, u32) {
        let (job, member) = self.owners[terminal as usize];
        (job as usize, member)
    }

    /// Whether a terminal sends to all its peers at once, as a NIC does with its queue pairs.
    pub(crate) fn takes_turns(&self, terminal: u32) -> bool {
        self.each[self.owner(terminal).0].algorithm == Algorithm::Alltoall
    }
}
