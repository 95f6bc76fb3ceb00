//! Turns the results of pairs into one figure for each NIC or node, and into rows of the report.
//!
//! A NIC that sent 390 Gb/s to one partner and 195 to a slow one is recorded with 390. Its figure
//! is its best over all partners, so that it stays the same from night to night whoever they are.
//! A NIC that is at fault in one direction only is recorded with its best in that direction.

use std::collections::HashMap;

use flow_engine::{Check, Measurement, Status};

use super::PairTestRun;
use crate::locator::{Part, Verdict};

impl PairTestRun<'_> {
    pub(super) fn measurements(&self, verdict: &Verdict) -> Vec<Measurement> {
        let mut suspects: HashMap<&Part, Status> = HashMap::new();
        for fault in &verdict.faults {
            for part in fault.place.parts() {
                let worst = suspects.entry(part).or_insert(fault.status);
                *worst = fault.status.max(*worst);
            }
        }
        let mut measurements = Vec::new();
        for (kind, metric) in self.metrics.iter().enumerate() {
            let Some(id) = metric.id else { continue };
            let peers = &verdict.peers[kind];
            for (node, rail, index) in self.best_results(kind, verdict) {
                let status = match (
                    verdict.grades[index],
                    suspects.get(&Part::Nic { node, rail }),
                ) {
                    (Status::Pass, _) => Status::Pass,
                    (grade, Some(fault)) => grade.min(*fault),
                    // It only met bad partners or crossed a bad switch, so the figure is not its own.
                    (_, None) => continue,
                };
                let value = self.locator.observations()[index].value;
                let mut measurement = Measurement::new(id, value, metric.unit)
                    .on_node(self.name(node))
                    .judged(&peers.limits, peers.median);
                if let Some(rail) = self.members[node].rail(rail) {
                    measurement = measurement.on_device(&rail.device, rail.guid.as_deref());
                }
                measurements.push(Measurement {
                    status,
                    ..measurement
                });
            }
        }
        measurements
    }

    /// Each NIC as its node and rail, with the position of the result that stands for it.
    fn best_results(&self, kind: usize, verdict: &Verdict) -> Vec<(usize, usize, usize)> {
        let seen = self.locator.observations();
        let score = |index: usize| self.locator.score(&seen[index]);
        let receiving = usize::from(!self.locator.kind(kind).symmetric);
        let rails = self.members.first().map_or(0, |member| member.nics.len());
        let mut best = vec![[None::<usize>; 2]; self.members.len() * rails];
        for (index, path) in seen.iter().map(|one| one.path).enumerate() {
            let lane = self.locator.lane(path);
            let ends = [(path.from, lane.from, 0), (path.to, lane.to, receiving)];
            for (node, rail, direction) in ends.into_iter().filter(|_| lane.kind == kind) {
                let so_far = &mut best[node * rails + rail][direction];
                if so_far.is_none_or(|other| score(index) > score(other)) {
                    *so_far = Some(index);
                }
            }
        }
        // In a ring, a NIC has one partner for each direction. A bad result was retested against
        // others, but a passing one was not, and may only show that partner's speed.
        let result = |(node, rail): (usize, usize)| {
            let directions = best[node * rails + rail].into_iter().flatten();
            let chosen = directions.max_by(|a, b| {
                let worse_grade = verdict.grades[*a].cmp(&verdict.grades[*b]);
                worse_grade.then(score(*a).total_cmp(&score(*b)))
            })?;
            (!self.members[node].is_lent).then_some((node, rail, chosen))
        };
        self.locator.nics().filter_map(result).collect()
    }

    /// The row with the worst result of a kind, if that kind has a limit and a result.
    pub(super) fn worst_row(&self, verdict: &Verdict, kind: usize, suffix: &str) -> Option<Check> {
        let (metric, limits) = (&self.metrics[kind], self.locator.kind(kind).limits);
        limits.at_least.or(limits.at_most)?;
        let (status, value) = self.worst(verdict, kind)?;
        let name = format!("{}, worst{suffix}", metric.name);
        let row = Check::number(name, value, limits.at_least, limits.at_most);
        Some(Check {
            status,
            ..row.with_unit(metric.unit)
        })
    }

    /// The worst result of a kind, leaving out those that a retest has overturned.
    pub(crate) fn worst(&self, verdict: &Verdict, kind: usize) -> Option<(Status, Option<f64>)> {
        let seen = self.locator.observations();
        let good = (0..seen.len())
            .filter(|index| verdict.grades[*index] == Status::Pass)
            .map(|index| (Status::Pass, index));
        let bad = verdict.faults.iter().flat_map(|fault| {
            fault
                .evidence
                .iter()
                .map(|index| (fault.status.min(verdict.grades[*index]), *index))
        });
        let of_kind = good
            .chain(bad)
            .filter(|(_, index)| self.locator.lane(seen[*index].path).kind == kind);
        let score = |index: usize| self.locator.score(&seen[index]);
        let (status, index) =
            of_kind.max_by(|a, b| a.0.cmp(&b.0).then(score(b.1).total_cmp(&score(a.1))))?;
        Some((status, seen[index].value))
    }
}
