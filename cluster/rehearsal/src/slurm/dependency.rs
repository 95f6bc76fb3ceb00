//! The value of `--dependency`, such as `afterok:12:13,singleton` or `afterok:12?afterany:14`.

use flow_slurm_client::JobId;

use super::job::{Job, State};

/// Whether a job may start. The order is from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    NeverSatisfied,
    Waiting,
    Satisfied,
}

const KINDS: [&str; 5] = ["after", "afterany", "afterok", "afternotok", "aftercorr"];

/// Splits `afterok:12:13+5` into its kind and its jobs. The delay after `+` is not simulated.
fn parse(condition: &str) -> Option<(&str, Vec<JobId>)> {
    if condition == "singleton" {
        return Some((condition, Vec::new()));
    }
    let (kind, jobs) = condition.split_once(':').unwrap_or(("afterany", condition));
    let jobs = jobs
        .split(':')
        .map(|job| JobId::parse(job.split('+').next()?));
    Some((kind, jobs.collect::<Option<_>>()?)).filter(|_| KINDS.contains(&kind))
}

/// Whether sbatch would take this dependency.
pub(super) fn is_valid(dependency: &str) -> bool {
    let mixes_separators = dependency.contains(',') && dependency.contains('?');
    dependency.is_empty()
        || !mixes_separators && (dependency.split([',', '?'])).all(|one| parse(one).is_some())
}

/// Judges the dependency of `job`. A job that the controller does not know counts as satisfied.
pub(super) fn standing(job: &Job, jobs: &[Job]) -> Standing {
    let conditions = job.dependency.split([',', '?']).filter_map(parse);
    let standings = conditions.map(|(kind, named)| {
        let is_awaited = |other: &&Job| match (kind, &job.id, &other.id) {
            ("singleton", ..) => {
                other.number < job.number && other.submission.name() == job.submission.name()
            }
            ("aftercorr", JobId::Task(_, own), JobId::Task(_, task)) if own != task => false,
            _ => named.iter().any(|name| other.is_named(name)),
        };
        let states: Vec<State> = (jobs.iter().filter(is_awaited))
            .map(|other| other.state)
            .collect();
        let all_completed = states.iter().all(|state| *state == State::Completed);
        match kind {
            _ if states.is_empty() => Standing::Satisfied,
            "after" if !states.contains(&State::Pending) => Standing::Satisfied,
            _ if !states.iter().all(|state| state.has_ended()) => Standing::Waiting,
            "afterok" | "aftercorr" if !all_completed => Standing::NeverSatisfied,
            "afternotok" if all_completed => Standing::NeverSatisfied,
            _ => Standing::Satisfied,
        }
    });
    let combined = if job.dependency.contains('?') {
        standings.max()
    } else {
        standings.min()
    };
    combined.unwrap_or(Standing::Satisfied)
}
