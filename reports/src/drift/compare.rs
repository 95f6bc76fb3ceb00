//! Matches the figures of two runs, and finds those that moved.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use flow_engine::{
    Better, Check, Direction, Drift, Moved, Replaced, Report, Status, StepReport, Untested,
};

use super::baseline::{Baseline, Figure};
use super::series::{Place, Series, by_metric, scatter, worst_first};
use super::{direction, like_moves, ran_on};
use crate::fleet::unavailable_nodes;

/// How `later` differs from `before`.
///
/// A figure has moved if it changed by more than the fraction `noise`, and by more than chance
/// explains: three standard deviations of the earlier run's rounds, or the scatter of its peers.
/// The later run's rounds are no excuse, because a part that begins to fail is unsteady too.
pub fn compare(before: &Baseline, later: &Report, noise: f64) -> Drift {
    let after = Baseline::of(later);
    let skipped = later
        .steps
        .iter()
        .filter(|step| step.status == Status::Skipped);
    let mut matcher = Matcher {
        before,
        after: &after,
        least_noise: noise,
        skipped: skipped.map(|step| (&*step.path, step)).collect(),
        unavailable: unavailable_nodes(later)
            .map(|one| (&*one.node, &*one.reason))
            .collect(),
        compared: 0,
        replaced: BTreeMap::new(),
    };
    let (old, new) = (by_metric(&before.figures), by_metric(&after.figures));
    let mut moved = Vec::new();
    for (metric, series) in &old {
        moved.extend(like_moves::sum_up(match new.get(metric) {
            Some(later) => matcher.of_both_runs(series, later),
            None => matcher.vanished(metric.0, series),
        }));
    }
    for (metric, series) in new.iter().filter(|(metric, _)| !old.contains_key(*metric)) {
        moved.extend(like_moves::sum_up(matcher.appeared(metric.0, series)));
    }
    moved.extend(matcher.vanished_steps(later));
    moved.sort_by_key(|moved| moved.direction);
    let new_nodes = after.nodes.difference(&before.nodes);
    Drift {
        baseline: before.run.clone(),
        compared: matcher.compared,
        moved,
        changed: ran_on::changes(&before.ran_on, &after.ran_on),
        fewer_nodes: before.nodes_tested.saturating_sub(after.nodes_tested),
        absent_nodes: matcher.absent_nodes(),
        new_nodes: new_nodes
            .filter(|_| !before.nodes.is_empty())
            .cloned()
            .collect(),
        replaced: matcher.replaced.into_values().collect(),
    }
}

struct Matcher<'a> {
    before: &'a Baseline,
    after: &'a Baseline,
    least_noise: f64,
    /// The steps that the later run skipped, by path.
    skipped: HashMap<&'a str, &'a StepReport>,
    /// The nodes that the later run had to leave out, each with the reason.
    unavailable: HashMap<&'a str, &'a str>,
    compared: usize,
    /// By node and device, since several steps may see the same new part.
    replaced: BTreeMap<(String, String), Replaced>,
}

impl Matcher<'_> {
    /// The moves of a metric that both runs measured.
    fn of_both_runs(&mut self, old: &Series<'_>, new: &Series<'_>) -> Vec<Moved> {
        let owners: HashSet<_> = old.keys().map(|place| (place.node, place.group)).collect();
        let is_paired = new
            .keys()
            .any(|place| owners.contains(&(place.node, place.group)));
        let mut moves = if is_paired {
            self.place_by_place(old, new)
        } else {
            self.compared += 1;
            Vec::from_iter(self.fleet_against_fleet(old, new))
        };
        // A group's figure comes and goes with its nodes, and the report names those by themselves.
        let lacks_nodes = !self.before.nodes.is_subset(&self.after.nodes);
        let has_more_nodes = !self.after.nodes.is_subset(&self.before.good_nodes);
        let was_due = |place: &Place<'_>| match (place.node, place.group) {
            (Some(node), _) => self.after.nodes.contains(node),
            (None, group) => is_paired && !(group.is_some() && lacks_nodes),
        };
        let is_new = |place: &Place<'_>| match (place.node, place.group) {
            (Some(node), _) => self.before.good_nodes.contains(node),
            (None, group) => !(group.is_some() && has_more_nodes),
        };
        for (place, figure) in old {
            if !new.contains_key(place) && was_due(place) {
                moves.extend(self.only_in_one_run(figure, Direction::Missing));
            }
        }
        for (place, figure) in new.iter().filter(|_| is_paired) {
            if !old.contains_key(place) && is_new(place) {
                moves.extend(self.only_in_one_run(figure, Direction::New));
            }
        }
        moves
    }

    fn place_by_place(&mut self, old: &Series<'_>, new: &Series<'_>) -> Vec<Moved> {
        let pairs = || {
            old.iter()
                .filter_map(|(place, old)| Some((*old, *new.get(place)?)))
        };
        let gain = |(old, new): (&Figure, &Figure)| match direction::better(&new.measurement) {
            Some(Better::Lower) => -change(old, new),
            _ => change(old, new),
        };
        let changes = pairs().map(gain).collect();
        let noise = self.least_noise.max(scatter(changes, self.least_noise));
        for (old, new) in pairs() {
            self.compared += 1;
            self.note_replacement(old, new);
        }
        pairs()
            .filter_map(|(old, new)| movement(old, new, noise))
            .collect()
    }

    /// Compares two runs that share no node or group, as when a cloud gives its nodes new names.
    ///
    /// Their medians are compared. But an old report may hold only the worst figure of all its
    /// nodes, and that is compared with the other run's worst.
    fn fleet_against_fleet(&self, old: &Series<'_>, new: &Series<'_>) -> Option<Moved> {
        let better = direction::better(&new.first()?.1.measurement);
        let has_no_place = |place: &Place<'_>| place.node.or(place.group).is_none();
        let only_worst = old.keys().chain(new.keys()).any(has_no_place);
        let [old, new] = [old, new].map(|series| {
            let figures = worst_first(series, better);
            figures[if only_worst { 0 } else { figures.len() / 2 }]
        });
        let mut moved = movement(old, new, self.least_noise)?;
        if !only_worst {
            (moved.node, moved.device, moved.part) = (None, None, None);
        }
        Some(moved)
    }

    fn note_replacement(&mut self, old: &Figure, new: &Figure) {
        let (old, new) = (&old.measurement, &new.measurement);
        if let (Some(node), Some(device), Some(before), Some(after)) =
            (&new.node, &new.device, &old.part, &new.part)
            && before != after
        {
            let replaced = Replaced {
                node: node.clone(),
                device: device.clone(),
                before: before.clone(),
                after: after.clone(),
            };
            self.replaced
                .entry((node.clone(), device.clone()))
                .or_insert(replaced);
        }
    }

    /// The moves of a metric that only the earlier run measured.
    fn vanished(&self, step: &str, old: &Series<'_>) -> Vec<Moved> {
        if self.was_left_out(step) {
            return Vec::new();
        }
        let is_unavailable = |node| self.unavailable.contains_key(node);
        let due = old
            .iter()
            .filter(|(place, _)| !place.node.is_some_and(is_unavailable));
        due.filter_map(|(_, figure)| self.only_in_one_run(figure, Direction::Missing))
            .collect()
    }

    /// The moves of a metric that only the later run measured.
    fn appeared(&self, step: &str, new: &Series<'_>) -> Vec<Moved> {
        let before = self.before;
        // An old release ran this step too, and did not record this metric.
        let was_unrecorded = before.converted_steps.contains(step)
            || (!before.converted_steps.is_empty() && before.steps_without_figures.contains(step));
        let is_news = |place: &Place<'_>| match place.node {
            Some(node) => !was_unrecorded && (before.nodes.contains(node) || !self.keeps_a_node()),
            None => true,
        };
        let news = new.iter().filter(|(place, _)| is_news(place));
        news.filter_map(|(_, figure)| self.only_in_one_run(figure, Direction::New))
            .collect()
    }

    fn keeps_a_node(&self) -> bool {
        !self.before.nodes.is_disjoint(&self.after.nodes)
    }

    /// A step with no figure to compare can still vanish: it judged something then, and nothing now.
    fn vanished_steps(&self, later: &Report) -> Vec<Moved> {
        let ran: HashSet<&str> = (later.steps.iter().filter(|step| step.status.passed()))
            .map(|step| &*step.path)
            .chain(self.after.steps_without_figures.iter().map(String::as_str))
            .chain(later.measurements.iter().map(|one| &*one.step))
            .collect();
        let steps = self.before.steps_without_figures.iter();
        let vanished =
            steps.filter(|step| !ran.contains(step.as_str()) && !self.was_left_out(step));
        vanished
            .map(|step| Moved::new(step, "checks", Direction::Missing))
            .collect()
    }

    /// Whether the user left the step out of the later run, with `if` or `--only`.
    ///
    /// A `when` depends on what a run finds, such as NVLink, so it is not the user's choice. But
    /// if the earlier run did not pass, the step may be a search for a fault that is now repaired.
    fn was_left_out(&self, path: &str) -> bool {
        let groups = path.match_indices(['/', '[']).map(|(at, _)| &path[..at]);
        let skipped: Vec<_> = groups
            .chain([path])
            .filter_map(|path| self.skipped.get(path))
            .collect();
        let by_when = skipped
            .iter()
            .any(|step| step.reason.as_deref() == Some("when_false"));
        !(skipped.is_empty() || (by_when && self.before.passed))
    }

    /// `None` for a figure that wanders. It would not be compared anyway, and some, such as error
    /// counters, are only recorded when they are not zero.
    fn only_in_one_run(&self, figure: &Figure, direction: Direction) -> Option<Moved> {
        direction::better(&figure.measurement)?;
        let mut moved = entry_for(figure, direction, self.least_noise);
        match direction {
            Direction::New => moved.after = Some(row(figure)),
            _ => moved.before = Some(row(figure)),
        }
        Some(moved)
    }

    fn absent_nodes(&self) -> Vec<Untested> {
        let absent: BTreeSet<_> = self.before.nodes.difference(&self.after.nodes).collect();
        let with_reason = |node: &String| Untested {
            node: node.clone(),
            reason: (*self.unavailable.get(&**node).unwrap_or(&Drift::GONE)).to_owned(),
        };
        absent.into_iter().map(with_reason).collect()
    }
}

fn change(old: &Figure, new: &Figure) -> f64 {
    (new.value() - old.value()) / old.value().abs()
}

fn movement(old: &Figure, new: &Figure, least_noise: f64) -> Option<Moved> {
    let noise = least_noise.max(3.0 * old.spread);
    let direction = direction::of(&old.measurement, &new.measurement, noise)?;
    let is_comparable = direction != Direction::Missing;
    Some(Moved {
        before: Some(row(old)),
        after: Some(row(new)),
        change: Some(change(old, new)).filter(|change| change.is_finite() && is_comparable),
        ..entry_for(new, direction, noise)
    })
}

fn entry_for(figure: &Figure, direction: Direction, noise: f64) -> Moved {
    let one = &figure.measurement;
    Moved {
        node: one.node.clone(),
        device: one.device.clone(),
        part: one.part.clone(),
        group: one.group.clone(),
        noise,
        ..Moved::new(&one.step, &one.metric, direction)
    }
}

fn row(figure: &Figure) -> Check {
    Check {
        name: figure.measurement.metric.clone(),
        ..figure.measurement.row()
    }
}
