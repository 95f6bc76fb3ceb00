//! Decides which steps of a group start, and when. It has no clock, I/O or `async`: a step's end
//! goes in and commands come out, so a run, a plan and a test share it.

use petgraph::Direction::Incoming;
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use crate::workflow::{Edge, Graph};
use crate::{Problem, Status};

/// What to do with a step whose dependencies have all ended. In both cases, the caller must report
/// the step's end.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Command {
    Start(usize),
    /// It does not run, because of how a step that it needs ended.
    Withhold {
        step: usize,
        needed: usize,
        status: Status,
    },
}

pub(crate) struct Schedule<'a> {
    graph: &'a Graph,
    states: Vec<State>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// With the number of edges whose steps have not ended.
    Waiting(usize),
    Released,
    Ended(Status),
}

/// The caller reported the end of a step that was not running.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct IllegalEnd;

impl<'a> Schedule<'a> {
    pub(crate) fn begin(graph: &'a Graph) -> (Self, Vec<Command>) {
        let states = graph
            .node_indices()
            .map(|node| State::Waiting(graph.edges_directed(node, Incoming).count()));
        let mut schedule = Self {
            graph,
            states: states.collect(),
        };
        let commands = graph
            .node_indices()
            .filter_map(|node| schedule.release(node))
            .collect();
        (schedule, commands)
    }

    pub(crate) fn ended(
        &mut self,
        step: usize,
        status: Status,
    ) -> Result<Vec<Command>, IllegalEnd> {
        if self.states.get(step) != Some(&State::Released) {
            return Err(IllegalEnd);
        }
        self.states[step] = State::Ended(status);
        let mut waiting: Vec<NodeIndex> = self.graph.neighbors(NodeIndex::new(step)).collect();
        waiting.sort_unstable();
        let released = waiting.into_iter().filter_map(|node| {
            if let State::Waiting(left) = &mut self.states[node.index()] {
                *left -= 1;
            }
            self.release(node)
        });
        Ok(released.collect())
    }

    fn release(&mut self, node: NodeIndex) -> Option<Command> {
        let step = node.index();
        if self.states[step] != State::Waiting(0) {
            return None;
        }
        self.states[step] = State::Released;
        let needs = self
            .graph
            .edges_directed(node, Incoming)
            .filter(|edge| *edge.weight() == Edge::Needs);
        let ended = needs.filter_map(|edge| match self.states[edge.source().index()] {
            State::Ended(status) => Some((edge.source().index(), status)),
            _ => None,
        });
        Some(
            obstacle(ended).map_or(Command::Start(step), |(needed, status)| Command::Withhold {
                step,
                needed,
                status,
            }),
        )
    }
}

/// Finds the dependency that keeps a step from running. A skipped dependency takes priority, so
/// that a run skips exactly what its plan does.
pub(crate) fn obstacle<K: Ord + Copy>(
    needed: impl Iterator<Item = (K, Status)>,
) -> Option<(K, Status)> {
    needed
        .filter(|(_, status)| !status.passed())
        .min_by_key(|(key, status)| (*status != Status::Skipped, *key))
}

/// How a step ends when the step `name`, which it needs, ended with `status`.
pub(crate) fn withheld(name: &str, status: Status) -> Problem {
    match status {
        Status::Skipped => Problem::new(
            Status::Skipped,
            "needs_skipped",
            format!("it needs `{name}`, which was skipped"),
        ),
        _ => Problem::new(
            Status::Blocked,
            "needs_not_passed",
            format!("it needs `{name}`, which ended {status}"),
        ),
    }
}

/// How a step ends when the group at `path` ended with `status` before it reached the step.
pub(crate) fn unreached(path: &str, status: Status) -> Problem {
    let status = if matches!(status, Status::Skipped | Status::Cancelled) {
        status
    } else {
        Status::Blocked
    };
    Problem::new(status, "group_not_run", format!("`{path}` did not run"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;

    const STEPS: usize = 12;
    const ENDS: &[Status] = &[
        Status::Pass,
        Status::Pass,
        Status::Pass,
        Status::Warn,
        Status::Fail,
        Status::Error,
        Status::Skipped,
    ];

    /// Runs the graph, ending released steps in the order that `picks` gives, and checks each command.
    fn drive(graph: &Graph, own: &[Status], picks: &[Index]) -> Vec<Option<Status>> {
        let (mut schedule, mut released) = Schedule::begin(graph);
        let mut ended: Vec<Option<Status>> = vec![None; STEPS];
        for pick in picks {
            let (step, status, started) = match released.swap_remove(pick.index(released.len())) {
                Command::Start(step) => (step, own[step], true),
                Command::Withhold { step, status, .. } => {
                    (step, withheld("", status).status, false)
                }
            };
            let edges: Vec<_> = graph
                .edges_directed(NodeIndex::new(step), Incoming)
                .collect();
            let before = |edge: &petgraph::graph::EdgeReference<'_, Edge>| {
                ended[edge.source().index()].expect("released too early")
            };
            let unmet = edges
                .iter()
                .filter(|edge| !before(edge).passed() && *edge.weight() == Edge::Needs)
                .count();
            assert_eq!(started, unmet == 0);
            assert_eq!(ended[step].replace(status), None, "released twice");
            released.extend(schedule.ended(step, status).unwrap());
            assert_eq!(schedule.ended(step, status), Err(IllegalEnd));
        }
        assert_eq!(released, []);
        ended
    }

    proptest! {
        #[test]
        fn every_step_ends_once_and_timing_changes_no_status(
            edges in prop::collection::vec((0..STEPS, 0..STEPS, select(&[Edge::Needs, Edge::After][..])), 0..30),
            own in prop::collection::vec(select(ENDS), STEPS),
            first in prop::collection::vec(any::<Index>(), STEPS),
            second in prop::collection::vec(any::<Index>(), STEPS),
        ) {
            let mut graph = Graph::default();
            let nodes: Vec<_> = (0..STEPS).map(|_| graph.add_node(())).collect();
            for (a, b, edge) in edges.into_iter().filter(|(a, b, _)| a != b) {
                graph.add_edge(nodes[a.min(b)], nodes[a.max(b)], edge);
            }
            let ended = drive(&graph, &own, &first);
            prop_assert!(ended.iter().all(Option::is_some));
            prop_assert_eq!(ended, drive(&graph, &own, &second));
        }
    }
}
