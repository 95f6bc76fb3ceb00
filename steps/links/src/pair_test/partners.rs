//! Lends healthy partners to nodes that could not take part in their group's main test.
//!
//! A node with a bad GPU is tested from host memory, and needs partners that do the same. Those
//! partners have had their own test, so the second test must not change their verdict.

use std::collections::BTreeSet;

use flow_engine::Status;

use super::{Member, PairTestRun};
use crate::locator::{Fault, Part, Place, Verdict};

/// Two partners can test each other, which shows whether a low figure is the borrower's own.
const PARTNERS: usize = 2;

/// How many places away in the order of the cables a partner may be.
const REACH: usize = 32;

impl<'a> PairTestRun<'a> {
    /// The `borrowers` and, for each, the nearest nodes of this run as partners, in the order of
    /// the cables. A NIC that this run found at fault is not lent.
    pub(crate) fn lend_partners(&self, borrowers: Vec<Member<'a>>) -> Vec<Member<'a>> {
        let verdict = self.verdict();
        let suspects: BTreeSet<&Part> = (verdict.faults.iter())
            .flat_map(|fault| fault.place.parts())
            .collect();
        let is_suspect = |node, rail| suspects.contains(&Part::Nic { node, rail });
        let mut chosen = BTreeSet::new();
        for borrower in &borrowers {
            let near = (self.members).partition_point(|member| member.place < borrower.place);
            let mut candidates: Vec<usize> = (near.saturating_sub(REACH)..near + REACH)
                .filter(|node| *node < self.members.len() && !self.absent.contains_key(node))
                .collect();
            candidates.sort_by_cached_key(|node| {
                let member = &self.members[*node];
                let lacks = |rail: &usize| member.nics[*rail].is_none() || is_suspect(*node, *rail);
                (
                    (0..member.nics.len()).filter(lacks).count(),
                    !member.shares_a_leaf(borrower),
                    member.place.abs_diff(borrower.place),
                )
            });
            chosen.extend(candidates.into_iter().take(PARTNERS));
        }
        let partner = |node: usize| {
            let member = &self.members[node];
            let nics = member.nics.iter().enumerate();
            Member {
                nics: nics
                    .map(|(rail, nic)| nic.filter(|_| !is_suspect(node, rail)))
                    .collect(),
                is_lent: true,
                ..*member
            }
        };
        let mut members = borrowers;
        members.extend(chosen.into_iter().map(partner));
        members.sort_by_key(|member| member.place);
        members
    }

    /// Drops what a verdict says about lent partners alone. A low figure that may just as well be
    /// a partner's only warns.
    pub(super) fn spare_partners(&self, verdict: &mut Verdict) {
        let is_lent = |node: usize| self.members[node].is_lent;
        if !(0..self.members.len()).any(is_lent) {
            return;
        }
        let is_under_test = |part: &&Part| match **part {
            Part::Nic { node, .. } => !is_lent(node),
            Part::Uplinks { leaf } => !self.locator.members(leaf).any(|(node, _)| is_lent(node)),
        };
        verdict.faults.retain(|fault| match fault.place {
            Place::Between(a, b) => !is_lent(a) && !is_lent(b),
            _ => fault.place.parts().iter().any(is_under_test),
        });
        let has_figure = |fault: &Fault| {
            let seen = &self.locator.observations()[fault.evidence[0]];
            seen.value.is_some()
        };
        for fault in &mut verdict.faults {
            if has_figure(fault) && !fault.place.parts().iter().all(is_under_test) {
                fault.status = fault.status.min(Status::Warn);
            }
        }
    }
}

impl Member<'_> {
    fn shares_a_leaf(&self, other: &Self) -> bool {
        let mut rails = self.nics.iter().zip(&other.nics);
        rails.any(|(own, theirs)| own.zip(*theirs).is_some_and(|(a, b)| a.leaf == b.leaf))
    }
}
