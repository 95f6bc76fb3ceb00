//! The attempts that failed before `retry` ran their step again. Every report shows them, so that a
//! pass at the second try does not look like a pass at the first.

use flow_engine::{Report, Status, StepReport};

use crate::wording::{describe_check, describe_finding};

/// An attempt after which its step was tried again.
pub struct Retried<'a> {
    /// How the attempt ended.
    pub attempt: &'a StepReport,
    /// Such as `attempt 1 of 3`, or `round 2, attempt 1 of 3`.
    pub which: String,
}

/// Every such attempt of the run, at any depth of groups and rounds.
pub fn retried(report: &Report) -> Vec<Retried<'_>> {
    let mut found = Vec::new();
    // A group's rounds and attempts already hold the steps inside it. Those steps also follow it in
    // the report, and are skipped there so that no attempt is counted twice.
    let mut covered: Option<&str> = None;
    for step in &report.steps {
        let rest = covered.and_then(|group| step.path.strip_prefix(group));
        let is_covered = rest.is_some_and(|rest| rest.starts_with('/'));
        if !(is_covered || (step.rounds.is_empty() && step.attempts.is_empty())) {
            covered = Some(&step.path);
            gather(step, "", &mut found);
        }
    }
    found
}

fn gather<'a>(step: &'a StepReport, within: &str, found: &mut Vec<Retried<'a>>) {
    if !step.rounds.is_empty() {
        for (number, round) in (1..).zip(&step.rounds) {
            gather(round, &format!("{within}round {number}, "), found);
        }
    } else if let Some((last, earlier)) = step.attempts.split_last() {
        for (number, attempt) in (1..).zip(earlier) {
            let which = format!("{within}attempt {number} of {}", step.attempts.len());
            let inside = format!("{which}, ");
            found.push(Retried { attempt, which });
            gather(attempt, &inside, found);
        }
        gather(last, within, found);
    } else {
        for inner in &step.steps {
            gather(inner, within, found);
        }
    }
}

impl Retried<'_> {
    /// The titles of [`Retried::cells`].
    pub const TITLES: [&'static str; 4] = ["Step", "Attempt", "Status", "What happened"];

    /// The attempt as one row of a table.
    pub fn cells(&self) -> [String; 4] {
        [
            self.attempt.path.clone(),
            self.which.clone(),
            self.attempt.status.to_string(),
            self.what_happened(),
        ]
    }

    /// Its problems, with the rows that missed their limits and the parts that it blamed.
    pub fn what_happened(&self) -> String {
        let mut lines = Vec::new();
        describe(self.attempt, &self.attempt.path, &mut lines);
        if lines.is_empty() {
            lines.push(self.attempt.message.clone());
        }
        flow_engine::text::some_of(lines, 10)
    }
}

fn describe(step: &StepReport, top: &str, lines: &mut Vec<String>) {
    let is_own = step.reason.as_deref() != Some(StepReport::INHERITED);
    if is_own && step.status > Status::Pass && step.status != Status::Blocked {
        lines.push(if step.path == top {
            step.message.clone()
        } else {
            format!("{}: {}", step.path, step.message)
        });
        let missed = step.checks.iter().filter(|check| {
            check.status > Status::Pass
                && !check.value.is_null()
                && !step.message.starts_with(&format!("{}: ", check.name))
        });
        lines.extend(missed.map(describe_check));
        let further = step.findings.iter();
        let further = further.filter(|finding| !step.message.contains(&finding.summary));
        lines.extend(further.map(describe_finding));
    }
    for inner in &step.steps {
        describe(inner, top, lines);
    }
}
