//! Tests that could not be set up: a device that the pod cannot open, memory that cannot be
//! registered, a closed TCP port. The locator places these just as it places faults, but they
//! are no evidence about hardware.

use std::collections::BTreeSet;

use flow_engine::text::some_of;
use flow_engine::{Component, Finding, Problem, Status};
use flow_rdma::pair::Trouble;

use super::PairTestRun;
use crate::locator::{Fault, Verdict};

/// The reason of such a problem.
pub(super) const NOT_SET_UP: &str = "test_not_set_up";

/// What kept some nodes from being measured.
pub(super) struct Obstacle {
    pub(super) problem: Problem,
    pub(super) finding: Finding,
    pub(super) nodes: BTreeSet<usize>,
}

impl PairTestRun<'_> {
    /// The locator's verdict. A fault whose only evidence is tests that could not be set up is
    /// turned into an `error`.
    pub(super) fn verdict(&self) -> Verdict {
        let mut verdict = self.locator.verdict();
        self.spare_partners(&mut verdict);
        for fault in &mut verdict.faults {
            let trouble = |index: &usize| self.details[*index].trouble.as_ref();
            let mut troubles = fault.evidence.iter().map(trouble);
            if troubles.all(|trouble| trouble.is_some_and(Trouble::is_of_setup)) {
                fault.status = Status::Error;
            }
        }
        verdict
    }

    /// One obstacle for all of the verdict's errors, since they mostly share a cause.
    pub(super) fn obstacle(&self, verdict: &Verdict) -> Option<Obstacle> {
        let errors = || {
            verdict
                .faults
                .iter()
                .filter(|fault| fault.status == Status::Error)
        };
        let nodes: BTreeSet<usize> = errors()
            .flat_map(|fault| self.nodes_of(fault))
            .filter(|node| !self.members[*node].is_lent)
            .collect();
        let first = *errors().next()?.evidence.first()?;
        let trouble = self.details[first].trouble.as_ref()?;
        let names = || nodes.iter().map(|node| self.name(*node));
        let message = format!(
            "the test could not be set up on {}: {}",
            some_of(names(), 4),
            trouble.line
        );
        let problem = Problem::error(NOT_SET_UP, message).with_fix(trouble.fix());
        let finding = Finding {
            nodes: names().map(str::to_owned).collect(),
            node: names()
                .next()
                .filter(|_| nodes.len() == 1)
                .map(str::to_owned),
            evidence: errors()
                .take(6)
                .map(|fault| self.quote(fault.evidence[0]))
                .collect(),
            ..Finding::of(&problem, Component::Node)
        };
        Some(Obstacle {
            problem,
            finding,
            nodes,
        })
    }

    /// The nodes at which a fault was placed, or else both ends of its tests.
    fn nodes_of(&self, fault: &Fault) -> Vec<usize> {
        let parts = fault.place.parts();
        let placed: Vec<usize> = parts.iter().filter_map(|part| part.node()).collect();
        if !placed.is_empty() {
            return placed;
        }
        let path = |index: &usize| self.locator.observations()[*index].path;
        let paths = fault.evidence.iter().map(path);
        paths.flat_map(|path| [path.from, path.to]).collect()
    }
}
