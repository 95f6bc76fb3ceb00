//! Which pairs of nodes are tested first, before any retest.

use schemars::JsonSchema;
use serde::Deserialize;

/// Who is tested against whom. Retests follow where a result is bad.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Pattern {
    /// Each node sends to the next, leaf by leaf: two rounds, or three for an odd number of nodes.
    #[default]
    Ring,
    /// Fixed pairs of neighbours, one round each way; then what these have not reached.
    Pairwise,
    /// Each client sends to one server, one at a time.
    Star,
    /// Every pair of nodes: a round for each node.
    Mesh,
}

impl Pattern {
    /// Rounds of disjoint pairs, each as sender and receiver. A star's server is node 0.
    pub(crate) fn rounds(self, nodes: usize) -> Vec<Vec<(usize, usize)>> {
        if nodes < 2 {
            return Vec::new();
        }
        let neighbours = |first: usize| (first..nodes - 1).step_by(2).map(|node| (node, node + 1));
        let closing = (nodes - 1, 0);
        match self {
            Self::Ring if nodes.is_multiple_of(2) => vec![
                neighbours(0).collect(),
                neighbours(1).chain([closing]).collect(),
            ],
            Self::Ring => vec![
                neighbours(0).collect(),
                neighbours(1).collect(),
                vec![closing],
            ],
            Self::Pairwise => vec![
                neighbours(0).collect(),
                neighbours(0).map(|(a, b)| (b, a)).collect(),
            ],
            Self::Star => (1..nodes).map(|client| vec![(client, 0)]).collect(),
            Self::Mesh => round_robin(nodes),
        }
    }
}

/// The circle method: the last seat stays while the others turn. With an odd number of nodes
/// that seat is empty.
fn round_robin(nodes: usize) -> Vec<Vec<(usize, usize)>> {
    let turning = nodes.next_multiple_of(2) - 1;
    let round = |round: usize| {
        let facing = (1..=turning / 2)
            .map(|step| ((round + step) % turning, (round + turning - step) % turning));
        let last = if round.is_multiple_of(2) {
            (round, turning)
        } else {
            (turning, round)
        };
        facing.chain((turning < nodes).then_some(last)).collect()
    };
    (0..turning).map(round).collect()
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Ring => "in a ring",
            Self::Pairwise => "in fixed pairs",
            Self::Star => "in a star",
            Self::Mesh => "in every pair",
        })
    }
}
