//! The operations that nccl-tests measures.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An operation that nccl-tests measures, named as its program is, without `_perf`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Collective {
    /// Every rank gets the sum of all buffers.
    #[default]
    AllReduce,
    /// Every rank gets every rank's part.
    AllGather,
    /// Every rank gets its own part of the sum.
    ReduceScatter,
    /// Every rank sends a part to every other.
    Alltoall,
    /// All-to-all with parts of unequal size.
    Alltoallv,
    /// One rank's buffer goes to all.
    Broadcast,
    /// One rank gets the sum.
    Reduce,
    /// One rank gets every rank's part.
    Gather,
    /// One rank sends a part to each.
    Scatter,
    /// Every rank sends its buffer to the next.
    Sendrecv,
    /// An all-gather by pairwise exchanges.
    Hypercube,
}

impl Collective {
    const ALL: [Self; 11] = [
        Self::AllReduce,
        Self::AllGather,
        Self::ReduceScatter,
        Self::Alltoall,
        Self::Alltoallv,
        Self::Broadcast,
        Self::Reduce,
        Self::Gather,
        Self::Scatter,
        Self::Sendrecv,
        Self::Hypercube,
    ];

    /// The name in reports, and of the program without its `_perf`.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all_reduce",
            Self::AllGather => "all_gather",
            Self::ReduceScatter => "reduce_scatter",
            Self::Alltoall => "alltoall",
            Self::Alltoallv => "alltoallv",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Sendrecv => "sendrecv",
            Self::Hypercube => "hypercube",
        }
    }

    /// The collective that a program such as `/usr/local/bin/all_reduce_perf_mpi` measures.
    pub fn of_program(path: &str) -> Option<Self> {
        let file = path.rsplit('/').next()?;
        let name = file.strip_suffix("_mpi").unwrap_or(file);
        let name = name.strip_suffix("_perf")?;
        Self::ALL.into_iter().find(|known| known.name() == name)
    }

    /// Bus bandwidth divided by algorithm bandwidth, among `ranks` ranks.
    pub fn bus_factor(self, ranks: u32) -> f64 {
        let ranks = f64::from(ranks.max(1));
        let others = (ranks - 1.0) / ranks;
        match self {
            Self::AllReduce => 2.0 * others,
            Self::Broadcast | Self::Reduce | Self::Sendrecv => 1.0,
            _ => others,
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_names_its_collective() {
        for (program, want) in [
            ("all_reduce_perf", Some(Collective::AllReduce)),
            ("/usr/bin/alltoall_perf_mpi", Some(Collective::Alltoall)),
            ("./reduce_perf", Some(Collective::Reduce)),
            ("all_reduce", None),
            ("/all_reduce_perf/mpirun", None),
        ] {
            assert_eq!(Collective::of_program(program), want, "{program}");
        }
    }
}
